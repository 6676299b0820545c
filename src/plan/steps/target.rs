//! Finds the objects that patches and deletes act on.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

use crate::object::tracking::APPROVED_ANNOTATION;
use crate::object::{ErrorClass, Footprint, Object, ObjectKey, Query, Selector};
use crate::plan::pass::{Halt, Pass};
use crate::plan::place;
use crate::plan::scope::StepScope;
use crate::plan::{Failure, Question, Read, Span, Verb, Watch};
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

/// Without `is_read`, only the target's coming, going and status wake the parent, and the caller must [`follow`] its fields.
pub fn target(
    pass: &Pass,
    scope: &StepScope,
    target: &Target,
    key: &ObjectKey,
    fresh: bool,
    is_read: bool,
) -> Result<Option<Arc<Object>>, Halt> {
    if *key == pass.facts.parent.key() {
        return Ok(Some(newest(pass, &pass.facts.parent)));
    }
    let read = place::watched(pass, Query::one(key), &target.place);
    // A roll-out judges the health of a target by its status.
    let read = if is_read { read } else { within(read, &[&["status"]]) };
    let found = pass.get(scope.step, Read { fresh: read.fresh || fresh, ..read })?;
    Ok(found.first().map(|object| newest(pass, object)))
}

/// Has the parent woken when these fields of a target change. Hundreds of parents may each patch a field of one object.
pub fn follow(
    pass: &Pass,
    scope: &StepScope,
    target: &Target,
    live: &Object,
    fields: &Arc<Footprint>,
) -> Result<(), Halt> {
    if live.key() == pass.facts.parent.key() || pass.is_leaving() {
        return Ok(());
    }
    let read = watching(place::watched(pass, Query::one(&live.key()), &target.place), fields.clone());
    // The target may have changed between the first read and this one. A cache may also lack this pass's own write.
    let has_changed =
        |now: &Arc<Object>| fields.differs(live, now) && !pass.facts.newest.contains_key(&live.key());
    if pass.get(scope.step, read)?.first().is_none_or(has_changed) { Err(pass.stale()) } else { Ok(()) }
}

/// Narrows what wakes the parent to these fields, and to the object's being replaced.
fn within(read: Read, fields: &[&[&str]]) -> Read {
    let fields = fields
        .iter()
        .copied()
        .chain([&["metadata", "uid"][..]])
        .map(|keys| keys.iter().map(ToString::to_string).collect());
    watching(read, Arc::new(Footprint(fields.collect())))
}

fn watching(read: Read, fields: Arc<Footprint>) -> Read {
    Read { watch: read.watch.map(|watch| Watch::Fields(watch.span(), fields)), ..read }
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
    let read = within(read, &[&["metadata", "annotations", APPROVED_ANNOTATION]]);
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
    pass.answer(Some(at), Question::Turn(at), Verb::Update, true).map(|_| ())
}
