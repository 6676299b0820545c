//! Takes back from one parent what an abandoned version of its rule has added.
//!
//! The pass is one of the abandoned version, since only that knows where its objects are and may have the rights for them.
//! Whatever its successor has a step for is left to that step.

use std::sync::Arc;

use crate::object::Object;
use crate::object::hold::Act;
use crate::object::provenance::Provenance;
use crate::object::version_mark::VersionMark;
use crate::plan::destroy::{Evidence, holds};
use crate::plan::parent::{Eligibility, eligibility};
use crate::plan::pass::{Halt, Pass, Pending, without_pending};
use crate::plan::scope::StepScope;
use crate::plan::status::{self, former};
use crate::plan::steps::child::{change, marks, prune};
use crate::plan::steps::patch::removal;
use crate::plan::{Failure, Operation, Phase, course, record};
use crate::rule::{Child, Patch, Rule, Step, StepId};

#[derive(Clone)]
pub struct Withdrawal {
    /// The parent runs this version now.
    pub successor: Arc<Rule>,
    /// This is the abandoned version's last mark.
    pub mark: VersionMark,
    /// Its roll-out began after this time. An earlier mark is from a time when it was the stable version.
    pub after: i64,
    /// The roll-out is known to have reached this parent. On the others, only marks tell what it has done.
    pub has_reached: bool,
}

pub fn withdraw<'a>(pass: &'a Pass<'a>, failures: &mut Vec<Failure>) -> Result<Phase, Pending> {
    let Some(withdrawal) = &pass.facts.withdrawal else { return Ok(Phase::Ignored) };
    let is_served = |rule: &&Rule| eligibility(rule, &pass.facts.parent) != Eligibility::Ignored;
    let successor = Some(&*withdrawal.successor).filter(is_served);
    let mut halts = Vec::new();
    for (at, child) in pass.rule.children().filter_map(|(step, _)| pass.rule.child(&step.name)) {
        halts.extend(withdraw_children(pass, withdrawal, at, child, successor));
    }
    for (at, step, patch) in pass.rule.patches() {
        if !patch.keep && !successor.is_some_and(|successor| has_patch(successor, step, patch)) {
            halts.extend(removal::withdraw_patch(pass, at, patch, &withdrawal.mark));
        }
    }
    let mut halts = without_pending(halts)?;
    halts.extend(record::close(pass).err());
    failures.extend(holds::failures(pass));
    let is_done = halts.is_empty() && failures.is_empty();
    for halt in halts {
        course::note(pass, "rollout", Err(halt), failures)?;
    }
    if withdrawal.has_reached {
        if let Some(status) = former::withdrawn(pass, successor) {
            course::note(pass, "status", status::write_status(pass, &status), failures)?;
        }
        if is_done {
            course::note(pass, "finalizer", withdraw_finalizer(pass, successor), failures)?;
        }
    }
    Ok(if is_done && failures.is_empty() { Phase::Released } else { Phase::Reconciled })
}

fn withdraw_children<'a>(
    pass: &'a Pass<'a>,
    withdrawal: &Withdrawal,
    at: StepId,
    child: &Child,
    successor: Option<&Rule>,
) -> Vec<Halt> {
    let step = &pass.rule.steps[at];
    // A step that has only been renamed still wants the same objects.
    let is_heir = |(other_step, other): &(&Step, &Child)| {
        other.place.kind.is(child.place.kind.group(), child.place.kind.name())
            && (other_step.name == step.name || other.existence.digest == child.existence.digest)
    };
    let heir = successor.and_then(|successor| successor.children().find(is_heir)).map(|(_, heir)| heir);
    let keeps_adopted =
        heir.is_some_and(|heir| heir.adopt && heir.existence.digest == child.existence.digest);
    let is_due = |object: &Object| {
        let is_added = |mark: &VersionMark| withdrawal.mark.includes(mark) && mark.since > withdrawal.after;
        let marks = Provenance::of(object).filter(|marks| marks.added_by.as_ref().is_some_and(is_added));
        !object.is_deleting()
            && marks.is_some_and(|marks| if marks.adopted { !keeps_adopted } else { heir.is_none() })
    };
    if heir.is_some() && (keeps_adopted || !child.adopt) {
        return Vec::new();
    }
    let take_back = |object: &Arc<Object>| {
        if Provenance::of(object).is_some_and(|marks| marks.adopted) {
            return marks::disown(pass, at, object);
        }
        if prune::is_to_stay(Some(child), object) {
            return marks::release(pass, Some(at), object, false);
        }
        let request = change::request(at, child, object, Act::Delete);
        prune::remove(pass, request, &Evidence::of_dropped_step(pass), false).map(|_| ())
    };
    match prune::made_by(pass, &StepScope::new(pass, None, false), &step.name, child, is_due) {
        Ok(made) => made.ours.into_iter().filter_map(|object| take_back(object).err()).collect(),
        Err(halt) => vec![halt],
    }
}

/// Tells whether the rule has a step that will find this one's fields, and take them off if it does not want them.
fn has_patch(rule: &Rule, step: &Step, patch: &Patch) -> bool {
    let aim = |patch: &Patch| {
        let namespace = patch.target.place.namespace.as_ref().map(|tree| tree.literal().cloned());
        (patch.target.place.kind.with_group(), patch.target.name.is_some(), namespace)
    };
    rule.patches().any(|(_, other_step, other)| other_step.name == step.name && aim(other) == aim(patch))
}

/// Every version lets go of a parent that holds the rule's default finalizer, but none knows another's named one.
fn withdraw_finalizer(pass: &Pass, successor: Option<&Rule>) -> Result<(), Halt> {
    let (name, parent) = (pass.rule.finalizer_name(), &pass.facts.parent);
    let is_known = |successor: &Rule| successor.owns_finalizer(&name) || successor.finalizer_name() == name;
    let keys = ["f:metadata", "f:finalizers", &format!("v:\"{name}\"")];
    if successor.is_some_and(is_known) || !parent.is_written_by(&pass.rule.field_manager(), &keys) {
        return Ok(());
    }
    pass.write_parent(Operation::Finalizers(
        parent.finalizers().filter(|held| *held != name).map(Into::into).collect(),
    ))
}
