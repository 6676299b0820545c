//! Which of the values that a tree reads can end up in its result.
//!
//! A value that is only tested, counted or passed to `reveal` does not flow.

use super::{Path, Segment};

#[derive(Clone, Debug)]
pub struct Flow {
    pub path: Path,
    /// Without this, it flows into some list or map, and may or may not be in the part of that which is asked for.
    pub is_certain: bool,
}

/// Collects the flows into one part of a result.
pub(super) struct Tracer<'a> {
    /// The way from the result down to that part.
    pub part: &'a [Segment],
    pub is_certain: bool,
    pub found: &'a mut Vec<Flow>,
}

impl Tracer<'_> {
    pub fn add(&mut self, path: &Path) {
        self.found.push(Flow { path: path.join(self.part, path.span), is_certain: self.is_certain });
    }

    /// Adds what flows into a value that was traced whole.
    pub fn add_all(&mut self, flows: &[Flow]) {
        let is_certain = self.is_certain && self.part.is_empty();
        self.found.extend(
            flows.iter().map(|flow| Flow { is_certain: is_certain && flow.is_certain, ..flow.clone() }),
        );
    }

    /// Follows a value of which this part is wanted.
    pub fn with<'b>(&'b mut self, part: &'b [Segment]) -> Tracer<'b> {
        Tracer { part, is_certain: self.is_certain, found: self.found }
    }

    /// Follows a value that may play no part.
    pub fn in_doubt(&mut self) -> Tracer<'_> {
        Tracer { part: &[], is_certain: false, found: self.found }
    }

    /// Follows a value that stands at some unknown place in the result.
    pub fn inside(&mut self) -> Tracer<'_> {
        if self.part.is_empty() { self.with(&[]) } else { self.in_doubt() }
    }
}

pub(super) fn trace(part: &[Segment], follow: impl FnOnce(&mut Tracer)) -> Vec<Flow> {
    let mut found = Vec::new();
    follow(&mut Tracer { part, is_certain: true, found: &mut found });
    found
}
