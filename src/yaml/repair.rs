//! Reads around syntax errors, so that one of them does not hide every other mistake in a file.
//!
//! What cannot be read is overwritten with spaces, which keeps all else in its place. The result is fit to be checked, and never to run.

use std::ops::Range;

use super::{Diagnostic, Node, Source, Span, parse};

/// A larger file is not written by hand, and each attempt reads all of it.
const MAX_BYTES: usize = 512 << 10;
const MAX_REPAIRS: usize = 8;

pub struct Repaired {
    pub source: Source,
    pub documents: Vec<Node>,
    pub mistakes: Vec<Diagnostic>,
    /// These are the whole lines that were changed.
    pub lines: Vec<Span>,
}

/// Returns the first mistake if the file cannot be made readable.
pub fn parse_around_mistakes(source: &Source) -> Result<Repaired, Diagnostic> {
    let (mut source, mut mistakes, mut lines) = (source.clone(), Vec::new(), Vec::<Span>::new());
    let mut outcome = parse(&source);
    while let Err(mistake) = outcome {
        let may_try = source.text.len() <= MAX_BYTES && lines.len() < MAX_REPAIRS;
        let Some((next, attempt, range)) =
            may_try.then(|| best_repair(&source, mistake.span.start)).flatten()
        else {
            return Err(mistakes.into_iter().next().unwrap_or(mistake));
        };
        let first = line_at(&source.text, range.start);
        let changed = Span { start: first.start, end: range.end };
        let mistake =
            if mistake.span.start <= first.end { mistake } else { moved_to(&source, first, mistake) };
        // An error right after another is most likely its consequence.
        let gap = lines.last().and_then(|last| source.text.get(last.end..changed.start));
        if gap.is_none_or(|gap| !gap.trim().is_empty()) {
            mistakes.push(mistake);
        }
        lines.push(changed);
        (outcome, source) = (next, attempt);
    }
    outcome.map(|documents| Repaired { source, documents, mistakes, lines })
}

/// A parser stumbles only some lines after an open quote or bracket, or after a key that lacks its colon.
fn moved_to(source: &Source, line: Range<usize>, mistake: Diagnostic) -> Diagnostic {
    let span = Span { start: line.end - source.text[line.clone()].trim_start().len(), end: line.end };
    let stopped = source.line_col(mistake.span.start).0;
    Diagnostic::new(span, format!("{}, on line {stopped}", mistake.message))
        .help("the cause is most likely here: check this line's quotes, brackets, colon and indentation")
}

type Attempt = (Result<Vec<Node>, Diagnostic>, Source, Range<usize>);

/// Finds the least blanking that gets the parser furthest beyond an error.
fn best_repair(source: &Source, error: usize) -> Option<Attempt> {
    let (mut best, mut furthest) = (None, error);
    for range in suspects(&source.text, error) {
        let blanks: String =
            source.text[range.clone()].bytes().map(|byte| if byte == b'\n' { '\n' } else { ' ' }).collect();
        let mut attempt = source.clone();
        attempt.text.replace_range(range.clone(), &blanks);
        match parse(&attempt) {
            Ok(documents) => return Some((Ok(documents), attempt, range)),
            Err(next) if next.span.start > furthest => {
                (furthest, best) = (next.span.start, Some((Err(next), attempt, range)))
            }
            Err(_) => {}
        }
    }
    best
}

/// Returns the line that holds this offset, without its line break.
pub fn line_at(text: &str, offset: usize) -> Range<usize> {
    let offset = text.floor_char_boundary(offset);
    text[..offset].rfind('\n').map_or(0, |at| at + 1)
        ..text[offset..].find('\n').map_or(text.len(), |at| offset + at)
}

/// Returns where the entry or item that starts on this line ends: before the next line that is indented no further than its key.
pub fn end_of_block(text: &str, line: &Range<usize>) -> usize {
    let indent = |line: &str, marks: &[char]| line.len() - line.trim_start_matches(marks).len();
    let own = indent(&text[line.clone()], &[' ', '-']);
    let is_inside = |next: &&str| {
        next.trim().is_empty() || indent(next, &[' ']) > own || next.trim_start().starts_with([']', '}'])
    };
    let inside = text[line.end..].split('\n').skip(1).take_while(is_inside);
    line.end + inside.map(|next| next.len() + 1).sum::<usize>()
}

/// Lists the stretches that may have caused an error, the least first. A parser often stumbles only some lines after an open quote
/// or bracket.
fn suspects(text: &str, error: usize) -> Vec<Range<usize>> {
    let before = |line: &Range<usize>| Some(line_at(text, line.start.checked_sub(1)?));
    let lines = || {
        let lines = std::iter::successors(Some(line_at(text, error)), before);
        lines.filter(|line| !matches!(text[line.clone()].trim_start().chars().next(), None | Some('#')))
    };
    let is_open = |line: &Range<usize>| {
        let count = |marks: &[char]| text[line.clone()].matches(marks).count();
        count(&['"']) % 2 == 1 || count(&['\'']) % 2 == 1 || count(&['[', '{']) > count(&[']', '}'])
    };
    let mut found = Vec::new();
    for line in lines().take(2).chain(lines().filter(is_open).take(3)) {
        let (value, end) =
            (text[line.clone()].find(": ").map(|at| line.start + at + 2), end_of_block(text, &line));
        // Without its key, what is indented below a line would count for the key above.
        found.extend(value.into_iter().flat_map(|start| [start..end, line.clone()]));
        found.push(line.start..end);
    }
    found.sort_by_key(|range| (range.len(), range.start));
    found.dedup();
    found
}
