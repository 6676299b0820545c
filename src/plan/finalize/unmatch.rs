//! Cleans up after a parent that has stopped matching.

use crate::object::tracking;
use crate::plan::course;
use crate::plan::destroy::holds;
use crate::plan::parent::is_to_clean_up;
use crate::plan::pass::without_pending;
use crate::plan::pass::{Halt, Pass, Pending};
use crate::plan::scope::StepScope;
use crate::plan::steps::child::ownership;
use crate::plan::steps::child::prune;
use crate::plan::steps::patch::removal;
use crate::plan::{Failure, Operation, Phase, gate, record};

pub fn unmatch<'a>(pass: &'a Pass<'a>, failures: &mut Vec<Failure>) -> Result<Phase, Pending> {
    let is_tracked = is_to_clean_up(pass.rule, &pass.facts.parent);
    // A named finalizer stays, since the controller that now has the parent may share it.
    let has_own_finalizer = pass.facts.parent.finalizers().any(|name| pass.rule.owns_finalizer(name));
    if is_tracked && !has_own_finalizer && has_left_nothing(pass) {
        return Ok(Phase::Ignored);
    }
    let mut halts = if is_tracked { without_pending(give_up_all(pass))? } else { Vec::new() };
    halts.extend(record::close(pass).err());
    failures.extend(holds::failures(pass));
    halts.extend(holds::lift_from_parent(pass).err());
    // The finalizer is all that keeps the parent in sight, so it stays while anything is held.
    let is_done = halts.is_empty() && failures.is_empty() && gate::withheld(pass).is_empty();
    // What a call has made outside the cluster goes only with the parent.
    let has_calls = record::read(pass).is_ok_and(|record| !record.calls.is_empty());
    if is_done && is_tracked && has_own_finalizer && !has_calls {
        let kept = pass.facts.parent.finalizers().filter(|name| !pass.rule.owns_finalizer(name));
        halts.extend(pass.write_parent(Operation::Finalizers(kept.map(Into::into).collect())).err());
    }
    let phase = if is_done && halts.is_empty() { Phase::Released } else { Phase::Reconciled };
    for halt in halts {
        course::note(pass, "finalizer", Err(halt), failures)?;
    }
    Ok(phase)
}

/// A child that the cache lacks so far wakes the parent when it arrives.
fn has_left_nothing(pass: &Pass) -> bool {
    let has_none = |kind| ownership::ours(pass, kind, |_| true).is_ok_and(|ours| ours.is_empty());
    pass.facts.parent.label(tracking::HELD).is_none()
        && pass.rule.tracked_kinds().into_iter().all(has_none)
        && pass.facts.records.iter().flatten().all(Vec::is_empty)
}

pub(super) fn give_up_all(pass: &Pass) -> Vec<Halt> {
    let (scope, mut halts) = (StepScope::new(pass, None, false), removal::remove_patches(pass, true));
    halts.extend(prune::prune_retired(pass));
    for (at, child) in pass.rule.children().filter_map(|(step, _)| pass.rule.child(&step.name)) {
        match prune::made_by(pass, &scope, &pass.rule.steps[at].name, child, |object| !object.is_deleting()) {
            Ok(made) => halts.extend(
                made.ours.into_iter().filter_map(|object| prune::give_up(pass, at, child, object).err()),
            ),
            Err(halt) => halts.push(halt),
        }
    }
    halts
}
