//! Knows the children that an earlier controller made for this parent by the labels that it gave them.

use std::sync::Arc;

use jiff::SignedDuration;
use serde_json::{Map, Value};

use super::manifest::into_map;
use crate::expr::Scope;
use crate::object::{ErrorClass, Object, Query, Target};
use crate::plan::pass::{Halt, Pass};
use crate::plan::place::{narrow_selector, own_namespace};
use crate::plan::scope::StepScope;
use crate::plan::{Failure, Read, Verb};
use crate::rule::{Step, StepId, StepKind};

/// A leftover has none of krule's labels, so no informer tells when it has gone.
const LEFTOVER_POLL: SignedDuration = SignedDuration::from_secs(2);

/// Returns the labels that a child of this step keeps for the earlier controller's tools.
pub fn labels(scope: &StepScope, step: &Step) -> Result<Map<String, Value>, Halt> {
    let Some(take_over) = &scope.pass.rule.take_over else { return Ok(Map::new()) };
    let mut labels = Map::new();
    for tree in take_over.labels.iter().chain([&take_over.selector]) {
        labels.extend(into_map(scope.value(tree)?, "`takeOver`'s labels")?);
    }
    labels.extend(take_over.step_label.clone().map(|key| (key, step.name.as_str().into())));
    Ok(labels)
}

pub fn was_made_for_parent(pass: &Pass, object: &Object) -> Result<bool, Halt> {
    let Some(take_over) = &pass.rule.take_over else { return Ok(false) };
    let selector = narrow_selector(&StepScope::new(pass, None, false), Some(&take_over.selector))?;
    Ok(selector.matches(|key| object.label(key)))
}

/// Lists the earlier controller's children that no step has taken, each with its step. No owner reference leads to them,
/// so they would outlive the parent.
pub fn leftovers<'a>(pass: &Pass<'a>) -> Result<Vec<(StepId, &'a Arc<Object>)>, Halt> {
    let Some(take_over) = &pass.rule.take_over else { return Ok(Vec::new()) };
    let selector = narrow_selector(&StepScope::new(pass, None, false), Some(&take_over.selector))?;
    let of_step = |(at, step): (StepId, &Step)| {
        let StepKind::Child(child) = &step.action else { return Ok(Vec::new()) };
        let info = match pass.kind(&child.place.kind) {
            Err(error) if error.class == ErrorClass::NotServed => return Ok(Vec::new()),
            info => info.map_err(|error| Failure::api(Verb::Get, &error))?,
        };
        let namespace = if info.namespaced && child.stays_home() { own_namespace(pass) } else { "" };
        let query = Query {
            kind: child.place.kind.clone(),
            namespace: namespace.into(),
            target: Target::Selector(selector.clone()),
        };
        // A tool that copies an object copies its labels too, but writes under its own name.
        let is_left = |object: &&Arc<Object>| {
            !child.orphan
                && object.rule().is_none()
                && (!object.has_controller() || object.is_controlled_by(pass.facts.parent.uid()))
                && object.managed_entries().iter().any(|entry| entry["manager"] == *take_over.field_manager)
        };
        let found = pass.get(None, Read { query, fresh: true, watch: None })?.iter().filter(is_left);
        Ok::<_, Halt>(found.map(|object| (at, object)).collect())
    };
    // Every list is asked for before the first is awaited.
    let lists: Vec<_> = pass.rule.steps.entries().map(of_step).collect();
    let mut found = lists.into_iter().collect::<Result<Vec<_>, _>>()?.concat();
    let is_named = |at: StepId, object: &Object| {
        take_over.step_label.as_ref().and_then(|key| object.label(key)) == Some(&pass.rule.steps[at].name)
    };
    // Steps of one kind all find the same objects.
    found.sort_by_cached_key(|(at, object)| (object.key(), !is_named(*at, object)));
    found.dedup_by_key(|(_, object)| object.key());
    if let Some(soon) = pass.facts.now.checked_add(LEFTOVER_POLL).ok().filter(|_| !found.is_empty()) {
        StepScope::new(pass, None, false).wake_at(soon);
    }
    Ok(found)
}
