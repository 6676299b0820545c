//! Converts between byte offsets and the protocol's positions, whose columns count UTF-16 units.

use gen_lsp_types::{Position, Range};

use crate::yaml::{Span, line_at};

/// A position past the end of its line or of the text stands for that end.
pub fn offset_of(text: &str, position: Position) -> usize {
    let start: usize = text.split_inclusive('\n').take(position.line as usize).map(str::len).sum();
    let mut units = 0;
    let before = text[start..].chars().take_while(|letter| {
        units += letter.len_utf16();
        *letter != '\n' && units <= position.character as usize
    });
    start + before.map(char::len_utf8).sum::<usize>()
}

pub fn range_of(text: &str, span: Span) -> Range {
    let position = |offset: usize| {
        let offset = text.floor_char_boundary(offset);
        let line = memchr::memchr_iter(b'\n', &text.as_bytes()[..offset]).count();
        let character = text[line_at(text, offset).start..offset].encode_utf16().count();
        Position { line: line as u32, character: character as u32 }
    };
    Range { start: position(span.start), end: position(span.end) }
}

pub fn is_in_name(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

pub fn touches(span: Span, offset: usize) -> bool {
    (span.start..=span.end).contains(&offset)
}

/// Finds each of a path's names, in order, in what is written at `span`. It passes over filters, whose paths are their own.
pub fn places_of<'n>(text: &str, span: Span, names: impl IntoIterator<Item = &'n str>) -> Vec<Option<Span>> {
    let (written, mut done) = (text.get(span.start..span.end).unwrap_or_default(), 0);
    let place = |name: &str| {
        let start = written[done..].match_indices(name).map(|(at, _)| done + at).find(|&at| {
            let (before, after) = (&written[..at], &written[at + name.len()..]);
            let depth = before.matches('[').count().saturating_sub(before.matches(']').count());
            let is_key =
                depth == 0 || depth == 1 && before.trim_end_matches(['\'', '"', '\\', '?']).ends_with('[');
            is_key && !before.ends_with(is_in_name) && !after.starts_with(is_in_name)
        })?;
        done = start + name.len();
        Some(Span { start: span.start + start, end: span.start + done })
    };
    names.into_iter().map(place).collect()
}

/// Returns where a name stands in a scalar, without the quotes around it.
pub fn place_of(text: &str, span: Span, name: &str) -> Option<Span> {
    places_of(text, span, [name]).pop().flatten()
}
