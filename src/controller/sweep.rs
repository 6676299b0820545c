//! Tracks which parents have yet to have a pass since all were last woken.

use std::collections::HashSet;

use crate::object::Name;

/// It goes by name, since a count of passes would let a busy parent stand in for one that still waits.
#[derive(Default)]
pub(super) struct Sweep {
    round: u64,
    /// They are unknown until the parents have been listed.
    left: Option<HashSet<Name>>,
}

impl Sweep {
    pub fn begin(&mut self, parents: Option<HashSet<Name>>) {
        *self = Self { round: self.round + 1, left: parents };
    }

    /// Names the parents of a sweep that began before they were listed.
    pub fn learn(&mut self, parents: impl FnOnce() -> HashSet<Name>) {
        self.left.get_or_insert_with(parents);
    }

    pub fn round(&self) -> u64 {
        self.round
    }

    /// A pass counts only for the round in which it began.
    pub fn note_pass(&mut self, parent: &Name, round: u64) {
        if let Some(left) = self.left.as_mut().filter(|_| round == self.round)
            && left.remove(parent)
            && left.is_empty()
        {
            left.shrink_to_fit();
        }
    }

    pub fn is_done(&self) -> bool {
        self.left.as_ref().is_some_and(HashSet::is_empty)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_ends_once_each_listed_parent_has_had_a_pass_of_this_round() {
        let [a, b] = ["a", "b"].map(|name| Name::new("default", name));
        let mut sweep = Sweep::default();
        let earlier = sweep.round();
        sweep.begin(None);
        assert!(!sweep.is_done());
        sweep.learn(|| [a.clone(), b.clone()].into());
        sweep.note_pass(&a, sweep.round());
        sweep.note_pass(&a, sweep.round());
        sweep.note_pass(&b, earlier);
        assert!(!sweep.is_done());
        sweep.learn(|| unreachable!());
        sweep.note_pass(&b, sweep.round());
        assert!(sweep.is_done());
    }
}
