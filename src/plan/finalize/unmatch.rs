//! Cleans up after a parent that has stopped matching.

use crate::object::tracking;
use crate::plan::parent::is_to_clean_up;
use crate::plan::pass::{Halt, Pass, Pending};
use crate::plan::scope::Reader;
use crate::plan::steps::child::prune::without_pending;
use crate::plan::{Failure, Operation, Phase};

impl<'a> Pass<'a> {
    pub fn unmatch(&'a self, failures: &mut Vec<Failure>) -> Result<Phase, Pending> {
        let is_tracked = is_to_clean_up(self.rule, &self.facts.parent);
        // A named finalizer stays, since the controller that now has the parent may share it.
        let has_own_finalizer = self.facts.parent.finalizers().any(|name| self.rule.owns_finalizer(name));
        if is_tracked && !has_own_finalizer && self.has_left_nothing() {
            return Ok(Phase::Ignored);
        }
        let mut halts = if is_tracked { without_pending(self.give_up_all())? } else { Vec::new() };
        failures.extend(self.hold_failures());
        halts.extend(self.lift_orphaned_hold().err());
        // The finalizer is all that keeps the parent in sight, so it stays while anything is held.
        let is_done = halts.is_empty() && failures.is_empty();
        if is_done && is_tracked && has_own_finalizer {
            let kept = self.facts.parent.finalizers().filter(|name| !self.rule.owns_finalizer(name));
            halts.extend(self.write_parent(Operation::Finalizers(kept.map(Into::into).collect())).err());
        }
        let phase = if is_done && halts.is_empty() { Phase::Released } else { Phase::Reconciled };
        for halt in halts {
            self.note("finalizer", Err(halt), failures)?;
        }
        Ok(phase)
    }

    /// A child that the cache lacks so far wakes the parent when it arrives.
    fn has_left_nothing(&self) -> bool {
        let has_none = |kind| self.ours(kind, |_| true).is_ok_and(|ours| ours.is_empty());
        self.facts.parent.label(tracking::HELD).is_none()
            && self.rule.tracked_kinds().into_iter().all(has_none)
    }

    fn give_up_all(&self) -> Vec<Halt> {
        let (reader, mut halts) = (Reader::new(self, None, false), self.remove_patches(true));
        halts.extend(self.prune_retired());
        for (at, child) in self.rule.children().filter_map(|(step, _)| self.rule.child(&step.name)) {
            match self.made_by(&reader, &self.rule.steps[at].name, child, |object| !object.is_deleting()) {
                Ok(made) => halts
                    .extend(made.ours.into_iter().filter_map(|object| self.give_up(at, child, object).err())),
                Err(halt) => halts.push(halt),
            }
        }
        halts
    }
}
