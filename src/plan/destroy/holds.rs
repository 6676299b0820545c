//! Stores, reports and lifts holds.
//!
//! A hold is stored on its object before it is reported. It ends when the object is wanted as it is again, when
//! somebody approves it or its order, or when the rule is given another limit.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::json;

use super::Request;
use crate::object::hold::{Act, Cause, Hold};
use crate::object::tracking::{APPROVED_ANNOTATION, HELD};
use crate::object::{Object, ObjectKey};
use crate::plan::pass::{Halt, Pass};
use crate::plan::steps::child::{self, terminating};
use crate::plan::steps::target;
use crate::plan::{self, Failure, Operation, Purpose, Verb, Written};
use crate::rule::StepId;

/// The holds of one pass by object and [`Hold::by`], each with its step if the rule still has that.
pub(super) type Holds = BTreeMap<(ObjectKey, Option<String>), (Option<StepId>, Hold)>;

/// On whose behalf an object is held.
#[derive(PartialEq, Eq)]
pub enum Holder {
    Child,
    /// It is the target of a patch or a delete. This names the step and the parent.
    Step(String),
    /// The parent's `finalizer.delete` has found it. Nothing is stored, since nobody would be left to lift that.
    Finalizer,
}

impl Holder {
    pub fn step(pass: &Pass, step: &str) -> Self {
        Self::Step(format!("{step} of {}", pass.parent_name))
    }

    pub(super) fn name(&self) -> Option<String> {
        match self {
            Self::Child => None,
            Self::Step(name) => Some(name.clone()),
            Self::Finalizer => Some("finalizer.delete".into()),
        }
    }

    /// Returns the hold that this holder of this rule has on the object. Two rules can have steps of one name.
    pub fn stored(&self, pass: &Pass, object: &Object) -> Option<Hold> {
        let is_ours = object.label(HELD).is_none_or(|rule| pass.rule.is_named(rule));
        Hold::of(object).filter(|hold| is_ours && hold.by == self.name())
    }
}

pub(super) fn store(pass: &Pass, request: &Request, hold: Hold, deferred: bool) -> Result<(), Halt> {
    let &Request { at, object, ref holder, .. } = request;
    if *holder == Holder::Finalizer {
        let cure = match hold.cause {
            Cause::Order => format!("Mend `finalizer.delete`, or run `krule approve {}`", pass.rule.name),
            _ => "Undo the change, or delete it yourself".into(),
        };
        return Err(Failure::new(
            Verb::Delete,
            plan::HELD,
            format!("{} is held: {hold}. {cure}", object.key()),
        )
        .into());
    }
    pass.progress.guard.holds.borrow_mut().insert((object.key(), hold.by.clone()), (at, hold.clone()));
    let stored = holder.stored(pass, object);
    // An object has room for one hold, and two holders must not fight over that.
    let is_taken = stored.is_none() && Hold::of(object).is_some();
    if is_taken || stored.as_ref() == Some(&hold) && object.label(HELD) == Some(&pass.rule.name) {
        return Ok(());
    }
    if let (Some(at), Holder::Child) = (at, holder) {
        terminating::stop_if_terminating(pass, at, &object.key())?;
    }
    let marks = json!({"labels": {HELD: pass.rule.name}, "annotations": {HELD: hold.to_json()}});
    pass.write(at, object, Operation::Patch(Purpose::Hold, json!({"metadata": marks})), deferred).map(|_| ())
}

/// Ends a step's hold on a target, unless this pass has renewed it. Returns the target as it then is.
pub fn lift(
    pass: &Pass,
    at: Option<StepId>,
    target: &Arc<Object>,
    holder: &Holder,
) -> Result<Arc<Object>, Halt> {
    let is_renewed = || pass.progress.guard.holds.borrow().contains_key(&(target.key(), holder.name()));
    if target.label(HELD).is_none() || holder.stored(pass, target).is_none() || is_renewed() {
        return Ok(target.clone());
    }
    let marks = json!({"labels": {HELD: null}, "annotations": {HELD: null, APPROVED_ANNOTATION: null}});
    match pass.write(at, target, Operation::Patch(Purpose::Mark, json!({"metadata": marks})), false)? {
        Written::Stored(lifted) => Ok(lifted.clone()),
        _ => Err(pass.stale()),
    }
}

/// Ends a hold on the parent that no step could renew, since the step is gone or the parent does not match.
pub fn lift_from_parent(pass: &Pass) -> Result<(), Halt> {
    let parent = target::newest(pass, &pass.facts.parent);
    let Some(name) = Hold::of(&parent).and_then(|hold| hold.by) else { return Ok(()) };
    let Some(step) = name.strip_suffix(&format!(" of {}", pass.parent_name)) else { return Ok(()) };
    let is_renewable = !pass.is_leaving() && pass.rule.steps.iter().any(|known| known.id == step);
    if is_renewable { Ok(()) } else { lift(pass, None, &parent, &Holder::step(pass, step)).map(|_| ()) }
}

/// Lists each hold of this pass, with its step.
pub fn all(pass: &Pass) -> Vec<(Option<StepId>, ObjectKey, Hold)> {
    let holds = pass.progress.guard.holds.borrow();
    let current =
        holds.iter().filter(|((key, _), (_, hold))| hold.act != Act::Delete || !child::is_claimed(pass, key));
    let mut holds: Vec<_> = current.map(|((key, _), (at, hold))| (*at, key.clone(), hold.clone())).collect();
    holds.dedup_by(|one, other| one.1 == other.1);
    holds.sort_by_key(|(at, ..)| *at);
    holds
}

/// Returns one failure for each step that has holds. The step keeps its state, so that those after it go on.
pub fn failures(pass: &Pass) -> Vec<Failure> {
    let report = |holds: &[(Option<StepId>, ObjectKey, Hold)]| {
        let ((at, key, hold), others) = holds.split_first()?;
        let more = if others.is_empty() { String::new() } else { format!(", with {} more", others.len()) };
        let name = &pass.rule.name;
        let cure = match hold.cause {
            Cause::Order => "If the order is right, approve it",
            Cause::Parentless => "Restore the parent, or let it go",
            Cause::Unknown => "If it should go, approve that",
            _ => "Undo the change, or let it go",
        };
        let message = format!("{key} is held{more}: {hold}. {cure} with `krule approve {name}`");
        let verb = if hold.act == Act::Delete { Verb::Delete } else { Verb::Update };
        Some(pass.charge(
            at.map_or("patches", |at| &pass.rule.steps[at].id),
            Failure::new(verb, plan::HELD, message),
        ))
    };
    all(pass).chunk_by(|one, other| one.0 == other.0).filter_map(report).collect()
}
