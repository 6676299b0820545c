//! Finds the objects that patches and deletes act on.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::object::hold::Hold;
use crate::object::tracking::{APPROVED_ANNOTATION, HELD};
use crate::object::{ErrorClass, Object, ObjectKey, Query, Selector};
use crate::plan::pass::{Halt, Pass};
use crate::plan::place;
use crate::plan::scope::StepScope;
use crate::plan::{Effect, Failure, Operation, Purpose, Question, Read, Span, Verb, Watch, Written};
use crate::rule::{ElementId, StepId, Target};

/// The targets of each patch and delete in this pass, each with the index of its element.
#[derive(Clone, Default)]
pub struct Targets {
    claimed: RefCell<HashMap<(StepId, ObjectKey), usize>>,
}

/// Tells whether an element of this step has the object as its target.
pub fn is_claimed(pass: &Pass, at: StepId, key: &ObjectKey) -> bool {
    pass.progress.targets.claimed.borrow().contains_key(&(at, key.clone()))
}

/// Works out an element's target, and claims it for its step.
pub fn aim(pass: &Pass, scope: &StepScope, target: &Target, id: ElementId) -> Result<ObjectKey, Halt> {
    let Target { place, name } = target;
    let name = match name {
        Some(name) => {
            let info = pass.kind(&place.kind).map_err(|error| Failure::api(Verb::Get, &error))?;
            place::name(pass, scope, place, info, name)?
        }
        None => pass.parent_name.clone(),
    };
    let key = ObjectKey { kind: place.kind.clone(), name };
    if *pass.progress.targets.claimed.borrow_mut().entry((id.step, key.clone())).or_insert(id.index)
        != id.index
    {
        let message = format!("two elements have {key} as their target");
        return Err(Failure::new(Verb::Render, "DuplicateTarget", message).into());
    }
    Ok(key)
}

pub fn target(
    pass: &Pass,
    scope: &StepScope,
    target: &Target,
    key: &ObjectKey,
    fresh: bool,
) -> Result<Option<Arc<Object>>, Halt> {
    if *key == pass.facts.parent.key() {
        return Ok(Some(newest(pass, &pass.facts.parent)));
    }
    let read = place::watched(pass, Query::one(key), &target.place);
    let found = pass.get(scope.step, Read { fresh: read.fresh || fresh, ..read })?;
    Ok(found.first().map(|object| newest(pass, object)))
}

/// Returns the objects with these labels that a step could have acted on, whatever its elements are now.
pub fn marked_targets(
    pass: &Pass,
    scope: &StepScope,
    target: &Target,
    labels: Value,
) -> Result<Vec<Arc<Object>>, Halt> {
    if target.name.is_none() {
        return Ok(vec![newest(pass, &pass.facts.parent)]);
    }
    let (place, selector) = (&target.place, Selector::from_value(&labels).map_err(Failure::render)?);
    let info = match pass.kind(&place.kind) {
        Err(error) if error.class == ErrorClass::NotServed => return Ok(Vec::new()),
        info => info.map_err(|error| Failure::api(Verb::Get, &error))?,
    };
    let mut query = Query {
        kind: place.kind.clone(),
        namespace: String::new(),
        target: crate::object::Target::Selector(selector),
    };
    let read = if !info.namespaced || !place.has_one_namespace() {
        Read { query, fresh: false, watch: Some(Watch::Changes(Span::Everywhere)) }
    } else {
        query.namespace = place::home_of(pass, scope, place, info)?;
        place::watched(pass, query, place)
    };
    // Letting a parent go cannot be undone, so no cache is believed then.
    let found = pass.get(scope.step, Read { fresh: pass.is_leaving(), ..read })?;
    Ok(found.iter().map(|object| newest(pass, object)).collect())
}

/// Returns an object as this pass's own writes have left it.
pub fn newest(pass: &Pass, object: &Arc<Object>) -> Arc<Object> {
    pass.facts
        .newest
        .get(&object.key())
        .filter(|newest| newest.uid() == object.uid())
        .unwrap_or(object)
        .clone()
}

/// Lets a step go on only once the others have nothing left to do.
pub fn wait_for_other_steps(pass: &Pass, at: StepId) -> Result<(), Halt> {
    let question = Question::Turn(at);
    match pass.facts.answers.contains_key(&question) {
        true => Ok(()),
        false => Err(pass.schedule(Some(at), Effect::Ask(question), true).into()),
    }
}

/// Returns what a hold on a target has as its [`Hold::by`].
pub fn holder(pass: &Pass, at: StepId) -> String {
    holder_of(pass, &pass.rule.steps[at].id)
}

pub fn holder_of(pass: &Pass, step: &str) -> String {
    format!("{step} of {}", pass.parent_name)
}

/// Ends this holder's hold on a target, if there is one. Returns the target as it then is.
pub fn lift_hold(
    pass: &Pass,
    at: Option<StepId>,
    target: &Arc<Object>,
    holder: &str,
) -> Result<Arc<Object>, Halt> {
    let is_ours = target.label(HELD).is_some_and(|rule| pass.rule.is_named(rule))
        && Hold::of(target).is_some_and(|hold| hold.by.as_deref() == Some(holder));
    if !is_ours {
        return Ok(target.clone());
    }
    let marks = json!({"labels": {HELD: null}, "annotations": {HELD: null, APPROVED_ANNOTATION: null}});
    match pass.write(at, target, Operation::Patch(Purpose::Mark, json!({"metadata": marks})), false)? {
        Written::Stored(lifted) => Ok(lifted.clone()),
        _ => Err(pass.stale()),
    }
}

/// Ends a hold on the parent that no step could renew, since the step is gone or the parent does not match.
pub fn lift_orphaned_hold(pass: &Pass) -> Result<(), Halt> {
    let parent = newest(pass, &pass.facts.parent);
    let Some(holder) = Hold::of(&parent).and_then(|hold| hold.by) else { return Ok(()) };
    let is_renewable = pass.progress.guard.is_holding(&parent.key())
        || !holder.ends_with(&holder_of(pass, ""))
        || !pass.is_leaving() && pass.rule.steps.ids().any(|at| self::holder(pass, at) == holder);
    if is_renewable { Ok(()) } else { lift_hold(pass, None, &parent, &holder).map(|_| ()) }
}
