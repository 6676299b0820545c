//! Finds the brackets of CEL code without parsing it, and so the `${…}` in a string.

use std::ops::Range;

/// Returns the code with the insides of its strings and comments blanked. An open string is blanked to the end.
pub fn blank_literals(code: &str) -> String {
    letters(code).map(|(_, byte)| char::from(byte)).collect()
}

/// Gives each byte with its offset, as a space if it is inside a string or a comment, or is no ASCII.
fn letters(code: &str) -> impl Iterator<Item = (usize, u8)> {
    let (bytes, mut blank_until, mut closing_until, mut is_comment) = (code.as_bytes(), 0, 0, false);
    bytes.iter().enumerate().map(move |(at, &byte)| {
        is_comment = at >= closing_until && bytes[at..].starts_with(b"//") || is_comment && byte != b'\n';
        let shown = match byte {
            _ if at < blank_until || !byte.is_ascii() => b' ',
            _ if at < closing_until => byte,
            // The brace that ends an expression may follow a comment on the same line.
            b'{' | b'}' if is_comment => byte,
            _ if is_comment => b' ',
            b'"' | b'\'' => {
                (blank_until, closing_until) = string_end(bytes, at);
                byte
            }
            _ => byte,
        };
        (at, shown)
    })
}

/// Returns where the last quote of the string that opens here is, and where the string ends.
fn string_end(bytes: &[u8], open: usize) -> (usize, usize) {
    let is_raw = bytes[..open].last().is_some_and(|prefix| prefix.eq_ignore_ascii_case(&b'r'));
    let triple = [bytes[open]; 3];
    let quote = if bytes[open..].starts_with(&triple) { &triple[..] } else { &triple[..1] };
    let mut at = open + quote.len();
    while at < bytes.len() {
        if bytes[at..].starts_with(quote) {
            return (at + quote.len() - 1, at + quote.len());
        }
        at += if bytes[at] == b'\\' && !is_raw { 2 } else { 1 };
    }
    (bytes.len(), bytes.len())
}

/// Returns the offset of the bracket that closes the one at `open`.
pub fn closing(code: &str, open: usize) -> Option<usize> {
    let opening = *code.as_bytes().get(open)?;
    let end = b")]}"[b"([{".iter().position(|known| *known == opening)?];
    let mut depth = 0usize;
    letters(code.get(open..)?).find_map(|(at, byte)| {
        depth = depth + usize::from(byte == opening) - usize::from(byte == end);
        (depth == 0).then_some(open + at)
    })
}

/// Returns the place of the code in each `${…}`, and where the code of one that is never closed starts.
pub fn expressions(text: &str) -> (Vec<Range<usize>>, Option<usize>) {
    let (mut found, mut done) = (Vec::new(), 0);
    while let Some(start) = text[done..].find("${").map(|at| done + at + 2) {
        let Some(end) = closing(text, start - 1) else { return (found, Some(start)) };
        found.push(start..end);
        done = end + 1;
    }
    (found, None)
}

/// Returns the place of the code, if the text is one `${…}` and nothing else.
pub fn standalone(text: &str) -> Option<Range<usize>> {
    (text.starts_with("${") && closing(text, 1)? + 1 == text.len()).then(|| 2..text.len() - 1)
}
