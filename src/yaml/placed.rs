//! Finds where each part of a scalar's text is written, whatever its quotes, escapes, folding and indentation.

use std::ops::Range;
use std::rc::Rc;

use super::Span;

/// A scalar's text, or a stretch of it, with its place in the file.
pub struct Scalar<'a> {
    pub text: &'a str,
    pub span: Span,
    /// Where `text` starts in the whole scalar's.
    offset: usize,
    /// These pairs of an offset in the whole text and one in the file are in order, and between two of them the texts agree.
    /// There are none if the text is not what is written.
    anchors: Rc<[(usize, usize)]>,
}

impl<'a> Scalar<'a> {
    /// `written` is what the file has at `span`.
    pub fn new(text: &'a str, span: Span, written: &str) -> Self {
        let anchors = align(text, written).unwrap_or_default();
        Self {
            text,
            span,
            offset: 0,
            anchors: anchors.iter().map(|(at, raw)| (*at, span.start + raw)).collect(),
        }
    }

    pub fn part(&self, range: Range<usize>) -> Span {
        let (start, end) = (self.offset + range.start, self.offset + range.end);
        // Where a line is folded, one offset has two places. A part starts at the later, and ends at the earlier.
        let first = self.anchors.partition_point(|(at, _)| *at <= start).saturating_sub(1);
        let next = self.anchors.partition_point(|(at, _)| *at < end);
        let last = if self.anchors.get(next).is_some_and(|(at, _)| *at == end) {
            next
        } else {
            next.saturating_sub(1)
        };
        let place = |anchor: usize, offset: usize| {
            let (at, place) = self.anchors.get(anchor)?;
            Some((place + offset).saturating_sub(*at).clamp(self.span.start, self.span.end))
        };
        place(first, start)
            .zip(place(last, end))
            .map_or(self.span, |(start, end)| Span { start, end: end.max(start) })
    }

    pub fn slice(&self, range: Range<usize>) -> Self {
        let (text, offset) = (&self.text[range.clone()], self.offset + range.start);
        Self { text, span: self.part(range), offset, anchors: self.anchors.clone() }
    }
}

/// YAML changes only white space, but for quotes and escapes. So the other characters of both texts pair up in order.
fn align(text: &str, written: &str) -> Option<Vec<(usize, usize)>> {
    let solid = |text: &str| text.bytes().filter(|byte| !byte.is_ascii_whitespace()).count();
    // A block scalar may start with a quote too, but then nothing is missing from its text.
    let quote = written.chars().next().filter(|first| "'\"".contains(*first) && solid(written) > solid(text));
    let mut raw = usize::from(quote.is_some());
    let mut anchors = vec![(0, raw)];
    for (at, letter) in text.char_indices().filter(|(_, letter)| !letter.is_ascii_whitespace()) {
        let width = loop {
            match next_letter(written.get(raw..)?, quote)? {
                (Some(found), width) if found.is_ascii_whitespace() => raw += width,
                (found, width) => break found.is_none_or(|found| found == letter).then_some(width)?,
            }
        };
        if let Some(&(before, place)) = anchors.last().filter(|(before, place)| place + at != raw + before) {
            anchors.extend(Some((at, place + at - before)).filter(|(_, end)| *end < raw));
            anchors.push((at, raw));
        }
        raw += width;
        if width != letter.len_utf8() {
            anchors.push((at + letter.len_utf8(), raw));
        }
    }
    Some(anchors)
}

/// Returns the character that is written first, and how many bytes that takes. It does not work out an escape by name, unless that is
/// for white space.
fn next_letter(written: &str, quote: Option<char>) -> Option<(Option<char>, usize)> {
    let mut letters = written.chars();
    Some(match (letters.next()?, quote) {
        ('\'', Some('\'')) => (Some('\''), 2),
        ('\\', Some('"')) => match letters.next()? {
            'n' | 'r' | 't' | 'f' | ' ' | '\t' | '\n' => (Some(' '), 2),
            form @ ('x' | 'u' | 'U') => {
                let width = [('x', 4), ('u', 6)]
                    .into_iter()
                    .find(|(known, _)| *known == form)
                    .map_or(10, |(_, width)| width);
                (u32::from_str_radix(written.get(2..width)?, 16).ok().and_then(char::from_u32), width)
            }
            _ => (None, 2),
        },
        (letter, _) => (Some(letter), letter.len_utf8()),
    })
}
