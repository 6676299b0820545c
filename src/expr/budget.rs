//! Bounds what compiling one file may cost. Each part is charged before it is compiled.
//!
//! A unit stands for about 64 bytes of memory or a microsecond of work, whichever a part needs more of.

use std::cell::Cell;

use crate::yaml::Span;

pub const MAX_UNITS: usize = 3_000_000;

#[derive(Default)]
pub struct Budget {
    spent: Cell<usize>,
    exceeded_at: Cell<Option<Span>>,
}

impl Budget {
    /// Returns `None` once the limit is passed. Nothing is then reported but [the place](Self::exceeded_at).
    pub fn spend(&self, units: usize, span: Span) -> Option<()> {
        self.spent.update(|spent| spent.saturating_add(units));
        if self.spent.get() <= MAX_UNITS {
            return Some(());
        }
        self.exceeded_at.update(|first| first.or(Some(span)));
        None
    }

    pub fn exceeded_at(&self) -> Option<Span> {
        self.exceeded_at.get()
    }
}

/// For each tag, the parser counts the lines before it.
pub(super) fn of_template(text: &str) -> usize {
    let tags = text.matches("{{").count();
    let in_tags: usize = text.split("{{").skip(1).map(|tag| tag.find("}}").unwrap_or(tag.len())).sum();
    text.len() / 4 + 2 * in_tags + tags.saturating_mul(20 + text.len() / 1024)
}

/// The parser builds a tree of several levels for each token. It only scans the insides of strings.
pub(super) fn of_cel(code: &str) -> usize {
    let parsed = super::cel_scan::blank_literals(code).bytes().filter(|byte| *byte != b' ').count();
    // That tree is in memory all at once, which counts for a long expression.
    20 + code.len() / 2 + 4 * (parsed + parsed.saturating_sub(1000))
}

/// The parser backtracks, so each level of brackets can triple its work.
pub(super) fn of_json_path(code: &str) -> usize {
    let (mut depth, mut units) = (0_u32, 20_usize);
    for byte in code.bytes() {
        match byte {
            b'(' | b'[' => depth += 1,
            b')' | b']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        units = units.saturating_add(2 + 3_usize.saturating_pow(depth) / 8);
    }
    units
}
