//! Deletes an object that is not a child, if the guard lets it go.
//!
//! Such an object has no marks to say why it is due. So the cause is told by time: a deletion is the rule's if the
//! rule was [edited](crate::object::edition), and nothing that could have made it due has happened since.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::json;

use crate::object::hold::{Act, Cause, Hold};
use crate::object::tracking::{HELD, MARKS_MANAGER};
use crate::object::{Object, ObjectKey, hash_of};
use crate::plan::destroy::confirm;
use crate::plan::destroy::guard;
use crate::plan::destroy::guard::{Ruling, worth};
use crate::plan::pass::{Content, Halt, Pass};
use crate::plan::scope::StepScope;
use crate::plan::steps::child::prune;
use crate::plan::steps::target;
use crate::plan::walk::Evaluated;
use crate::plan::{Element, Failure, Operation, State, Verb, WriteKind, Written};
use crate::rule::{Delete, ElementId, Step, StepId};

impl super::Action for Delete {
    fn run(&self, scope: &StepScope, step: &Step, id: ElementId) -> Result<Evaluated, Halt> {
        delete(scope.pass, scope, step, self, id)
    }

    fn prune(&self, scope: &StepScope, at: StepId, elements: &[Element]) -> Vec<Halt> {
        prune_delete(scope.pass, scope, at, self, elements)
    }
}

fn delete(
    pass: &Pass,
    scope: &StepScope,
    step: &Step,
    delete: &Delete,
    id: ElementId,
) -> Result<Evaluated, Halt> {
    let key = target::aim(pass, scope, &delete.target, id)?;
    let ran = remove_target(pass, scope, id.step, delete, &key).map(|remains| match remains {
        Some(why) => (Element { why: format!("{key} {why}"), ..Element::new(State::Unready) }, Content::NULL),
        None => (Element::new(State::Ready), Content::NULL),
    });
    let (element, content) = ran.or_else(|halt| pass.halted(step, halt))?;
    Ok((Element { key: Some(key), ..element }, content))
}

/// Says why the target is still there, if it is.
fn remove_target(
    pass: &Pass,
    scope: &StepScope,
    at: StepId,
    delete: &Delete,
    key: &ObjectKey,
) -> Result<Option<&'static str>, Halt> {
    const GOING: &str = "is being deleted";
    let is_parent = *key == pass.facts.parent.key();
    if is_parent && pass.is_deleting() || target::target(pass, scope, &delete.target, key, false)?.is_none() {
        return Ok(None);
    }
    // The target is read before the lookups are, so that they speak of the very object that goes.
    let Some(live) = target::target(pass, scope, &delete.target, key, true)? else { return Ok(None) };
    if pass.written(key, WriteKind::Remove).is_none() {
        if live.is_deleting() {
            return Ok(Some(GOING));
        }
        if crate::plan::steps::child::is_claimed(pass, key) {
            let message = format!("{key} is a child that this rule wants: make its own `when` false");
            return Err(Failure::new(Verb::Delete, "DuplicateTarget", message).into());
        }
        confirm::confirm_lookups(pass, Some(at), &pass.rule.steps[at])?;
        let (cause, worth) =
            (cause_of_deletion(pass, at, delete, &live)?, worth(delete.protect, false, &live, Act::Delete));
        if guard::guard_object(
            pass,
            Some(at),
            &live,
            Act::Delete,
            cause,
            worth,
            Some(target::holder(pass, at)),
        )? != Ruling::Go
        {
            return Ok(Some("is held"));
        }
    }
    Ok(matches!(prune::remove(pass, Some(at), &live, Operation::Delete, true)?, Written::Terminating)
        .then_some(GOING))
}

fn cause_of_deletion(pass: &Pass, at: StepId, delete: &Delete, target: &Arc<Object>) -> Result<Cause, Halt> {
    if pass.is_deleting() {
        return Ok(Cause::Parent);
    }
    if let Some(hold) = Hold::of(target).filter(|hold| hold.by.is_some() && hold.act == Act::Delete) {
        return Ok(hold.cause);
    }
    let events = [last_edit(&pass.facts.parent), creation(target), pass.progress.scope.last_deadline.get()];
    let is_newly_matched = edited_at(pass)?
        .is_some_and(|edit| events.iter().all(|event| *event <= Some(edit)))
        && !pass.facts.pass_cache.first_looks.contains(first_look(pass, at, delete));
    Ok(match is_newly_matched {
        true => Cause::Rule,
        false if pass.progress.slots[at].sources.borrow().is_empty() => Cause::Parent,
        false => Cause::Answer,
    })
}

fn edited_at(pass: &Pass) -> Result<Option<Timestamp>, Halt> {
    let unknown = |error: &crate::object::ApiError| Failure {
        message: format!("cannot record which version of the rule deletes: {error}"),
        ..Failure::api(Verb::Get, error)
    };
    Ok(*pass.facts.edited_at.as_ref().map_err(unknown)?)
}

/// The pass cache has this once the step has dealt with all that was due, so what comes later has another cause.
fn first_look(pass: &Pass, at: StepId, delete: &Delete) -> u64 {
    hash_of((&pass.rule.steps[at].id, &delete.basis.digest))
}

/// Ends the step's holds on what it no longer wants gone.
fn prune_delete(
    pass: &Pass,
    scope: &StepScope,
    at: StepId,
    delete: &Delete,
    elements: &[Element],
) -> Vec<Halt> {
    let held = edited_at(pass)
        .and_then(|_| target::marked_targets(pass, scope, &delete.target, json!({HELD: pass.rule.name})));
    let lift = |target: Arc<Object>| {
        let is_claimed = target::is_claimed(pass, at, &target.key());
        (!is_claimed).then(|| target::lift_hold(pass, Some(at), &target, &target::holder(pass, at)).err())?
    };
    let halts = held.map_or_else(|halt| vec![halt], |held| held.into_iter().filter_map(lift).collect());
    if elements.iter().all(|element| element.state <= State::Unready) {
        pass.progress.cache.next().first_looks.insert(first_look(pass, at, delete));
    }
    halts
}

fn creation(object: &Object) -> Option<Timestamp> {
    object.value()["metadata"]["creationTimestamp"].as_str()?.parse().ok()
}

/// Writes to the status do not count, and nor do krule's own.
fn last_edit(object: &Object) -> Option<Timestamp> {
    let is_krule = |name: &str| name.split('/').next() == Some(MARKS_MANAGER);
    let edits = object
        .managed_entries()
        .into_iter()
        .filter(|entry| entry["subresource"].is_null() && !entry["manager"].as_str().is_some_and(is_krule));
    edits.filter_map(|entry| entry["time"].as_str()?.parse().ok()).chain(creation(object)).max()
}
