//! Deletes an object that is not a child. Such a step is a standing order, so the guard needs its approval.

use std::sync::Arc;

use serde_json::json;

use crate::object::hold::Act;
use crate::object::tracking::HELD;
use crate::object::{Object, ObjectKey};
use crate::plan::destroy::confirm;
use crate::plan::destroy::holds::{self, Holder};
use crate::plan::destroy::{self, Evidence, Request, Ruling, Witness};
use crate::plan::pass::{Content, Halt, Pass};
use crate::plan::scope::StepScope;
use crate::plan::steps::target;
use crate::plan::walk::Evaluated;
use crate::plan::{Element, Failure, Operation, State, Verb, WriteKind, Written};
use crate::rule::{Delete, ElementId, Step, StepId};

impl super::Action for Delete {
    fn run(&self, scope: &StepScope, step: &Step, id: ElementId) -> Result<Evaluated, Halt> {
        delete(scope.pass, scope, step, self, id)
    }

    fn prune(&self, scope: &StepScope, at: StepId, _: &[Element]) -> Vec<Halt> {
        lift_holds(scope.pass, scope, at, self)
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
    if is_parent && pass.is_deleting()
        || target::target(pass, scope, &delete.target, key, false, true)?.is_none()
    {
        return Ok(None);
    }
    // The target is read before the lookups are, so that they speak of the very object that goes.
    let Some(live) = target::target(pass, scope, &delete.target, key, true, true)? else { return Ok(None) };
    if let Some(outcome) = pass.written(key, WriteKind::Remove) {
        pass.progress.slots[at].wrote.set(outcome.as_ref().ok().map(|_| "deleted"));
        return Ok(matches!(pass.guarded(outcome, Verb::Delete)?, Written::Terminating).then_some(GOING));
    }
    if live.is_deleting() {
        return Ok(Some(GOING));
    }
    if super::child::is_claimed(pass, key) {
        let message = format!("{key} is a child that this rule wants: make its own `when` false");
        return Err(Failure::new(Verb::Delete, "DuplicateTarget", message).into());
    }
    let step = &pass.rule.steps[at];
    confirm::confirm_lookups(pass, Some(at), step)?;
    let holder = Holder::step(pass, &step.id);
    let witness = Witness { object: Some(&live), hold: holder.stored(pass, &live), ..Witness::default() };
    let evidence = Evidence::of_order(pass, &delete.basis, &scope.trail(), &witness);
    let request = Request { at: Some(at), object: &live, act: Act::Delete, protect: delete.protect, holder };
    match destroy::ask(pass, request, &evidence)? {
        Ruling::Go(permit) => {
            pass.write(Some(at), &live, Operation::Delete(permit), true).map(|_| Some(GOING))
        }
        Ruling::Leave => Ok(None),
        Ruling::Hold | Ruling::Report => Ok(Some("is held")),
    }
}

/// Ends the step's holds on what it no longer wants gone.
fn lift_holds(pass: &Pass, scope: &StepScope, at: StepId, delete: &Delete) -> Vec<Halt> {
    let held = target::marked_targets(pass, scope, &delete.target, json!({HELD: pass.rule.name}));
    let holder = Holder::step(pass, &pass.rule.steps[at].id);
    let lift = |target: Arc<Object>| {
        let is_claimed = target::is_claimed(pass, at, &target.key());
        (!is_claimed).then(|| holds::lift(pass, Some(at), &target, &holder).err())?
    };
    held.map_or_else(|halt| vec![halt], |held| held.into_iter().filter_map(lift).collect())
}
