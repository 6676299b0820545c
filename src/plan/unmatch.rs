//! Cleans up after a parent that has stopped matching.

use super::pass::{Halt, Pass, Pending};
use super::prune::without_pending;
use super::scope::Reader;
use super::{Failure, Operation, Phase};

impl<'a> Pass<'a> {
    pub fn unmatch(&'a self, failures: &mut Vec<Failure>) -> Result<Phase, Pending> {
        let is_tracked = self.rule.parent.cleans_up_on_unmatch
            && self.facts.parent.finalizers().any(|name| self.rule.owns_finalizer(name));
        let mut halts = if is_tracked { without_pending(self.give_up_all())? } else { Vec::new() };
        failures.extend(self.hold_failures());
        halts.extend(self.lift_orphaned_hold().err());
        // The finalizer is all that keeps the parent in sight, so it stays while anything is held.
        let is_done = halts.is_empty() && failures.is_empty();
        if is_done && is_tracked {
            let kept = self.facts.parent.finalizers().filter(|name| !self.rule.owns_finalizer(name));
            halts.extend(self.write_parent(Operation::Finalizers(kept.map(Into::into).collect())).err());
        }
        let phase = if is_done && halts.is_empty() { Phase::Released } else { Phase::Reconciled };
        for halt in halts {
            self.note("finalizer", Err(halt), failures)?;
        }
        Ok(phase)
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
