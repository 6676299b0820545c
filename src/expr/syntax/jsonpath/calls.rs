//! Finds the calls of helpers in a test or query.
//!
//! The parser knows the RFC's functions alone. So each other call is cut out before parsing, and a path of the same
//! length stands in for it.

use std::ops::Range;

use super::parse::{blank_strings, is_name};

pub const OWN_FUNCTIONS: [&str; 5] = ["length", "count", "value", "match", "search"];

/// The places of one call's parts.
pub(super) struct Site {
    pub name: Range<usize>,
    pub arguments: Vec<Range<usize>>,
    pub end: usize,
}

/// Returns the text without its outermost calls, and those in order.
pub(super) fn cut_out(text: &str) -> (String, Vec<Site>) {
    let (bare, mut rest, mut sites, mut done) = (blank_strings(text), String::new(), Vec::new(), 0);
    for (open, _) in bare.match_indices('(') {
        let start = bare[..open].trim_end_matches(is_name).len();
        let name = &bare[start..open];
        let is_call = start >= done
            && name.starts_with(char::is_alphabetic)
            && !OWN_FUNCTIONS.contains(&name)
            && !bare[..start].ends_with(['.', '$', '@']);
        if let Some((arguments, end)) = is_call.then(|| arguments(&bare, open)).flatten() {
            rest.extend([&text[done..start], "@.", &"_".repeat(end - start - 2)]);
            sites.push(Site { name: start..open, arguments, end });
            done = end;
        }
    }
    (rest + &text[done..], sites)
}

/// Returns the arguments after the parenthesis at `open`, and where the call ends.
fn arguments(bare: &str, open: usize) -> Option<(Vec<Range<usize>>, usize)> {
    let (mut arguments, mut start, mut depth) = (Vec::new(), open + 1, 0usize);
    for (at, byte) in bare.bytes().enumerate().skip(open + 1) {
        match (byte, depth) {
            (b'(' | b'[', _) => depth += 1,
            (b')' | b']', 1..) => depth -= 1,
            (b')', 0) if arguments.is_empty() && bare[start..at].trim().is_empty() => {
                return Some((arguments, at + 1));
            }
            (b',' | b')', 0) => {
                arguments.push(start..at);
                start = at + 1;
                if byte == b')' {
                    return Some((arguments, at + 1));
                }
            }
            _ => {}
        }
    }
    None
}
