//! Works out the parent's status and the rule's events from the settled steps.

mod condition;
pub mod former;

use serde_json::{Map, Value, json};

use super::pass::{Halt, Pass, Pending};
use super::scope::StepScope;
use super::{Event, Failure, MAX_WORK, Operation, WriteKind, nesting};
use crate::expr::{Root, Tree};
use crate::object::{hash_of, items};
use crate::rule::{self, Section, Status};

/// A field of the status lies inside the parent and its `status`.
const FIELD_DEPTH: usize = 2;
/// A field of a condition also lies inside the list of conditions, and one of its items.
pub const CONDITION_DEPTH: usize = FIELD_DEPTH + 2;

#[derive(Clone)]
pub struct Observed {
    pub status: Option<Value>,
    pub events: Option<Vec<Event>>,
    pub failures: Vec<Failure>,
}

/// `outside` are the failures so far that belong to no step.
pub fn observe<'a>(pass: &'a Pass<'a>, outside: Vec<Failure>) -> Result<Observed, Pending> {
    // The status must be able to say that the steps ran out of work.
    pass.progress.scope.spent.update(|spent| spent.min(MAX_WORK - MAX_WORK / 10));
    // Reading a lookup for the first time may find it failed or unready, which the cases before it must see too.
    let mut failures = outside;
    loop {
        let known = failures.len();
        let (error, waiting) =
            (pass.failures(&failures).first().map(Failure::to_value), pass.waiting(&failures));
        let waited_for = waiting.len();
        let (error, ready, waiting) = (error.unwrap_or_default(), json!(waiting.is_empty()), json!(waiting));
        let wrote = pass
            .rule
            .steps
            .iter()
            .zip(&pass.progress.slots)
            .filter(|(step, _)| step.section == Section::Children || pass.rule.child(&step.name).is_none())
            .filter_map(|(step, slot)| Some((&step.name, slot.wrote.get()?)));
        let wrote = wrote.map(|(name, wrote)| (name.clone(), Value::from(wrote))).collect();
        let locals = [
            (&Root::Error, &error),
            (&Root::Ready, &ready),
            (&Root::Waiting, &waiting),
            (&Root::Wrote, &wrote),
        ];
        let mut observer =
            Observer { scope: StepScope::new(pass, None, false).with(&locals), failures: &mut failures };
        let status = match (&pass.rule.status, former::without_dropped(pass)) {
            (Some(status), cleared) => Some(observer.status(status, cleared)?),
            (None, cleared) => cleared.map(Value::from),
        };
        let events = pass.rule.events.as_ref().map(|events| observer.events(events)).transpose()?;
        if (failures.len() == known || known > 0) && pass.waiting(&failures[..known]).len() == waited_for {
            return Ok(Observed { status, events, failures });
        }
    }
}

pub fn write_status(pass: &Pass, status: &Value) -> Result<(), Halt> {
    let parent = &pass.facts.parent;
    // The patch would remove the parts of the status that were left out. Events still tell of the failure.
    if parent.is_cut_below(["status"]) {
        return Ok(());
    }
    let live = parent.value().get("status").cloned().map_or_else(|| json!({}), without_nulls);
    let fingerprint = std::num::NonZeroU64::new(hash_of((status, &live)) | 1);
    if pass.written(&parent.key(), WriteKind::Status).is_some()
        || *status != live && pass.facts.pass_cache.respelt_status != fingerprint
    {
        pass.write_parent(Operation::Status(WriteKind::Status, status.clone()))?;
    }
    // The server may prune or respell what it is sent.
    if *status != live {
        pass.progress.cache.next().respelt_status = fingerprint;
    }
    Ok(())
}

/// Writes the conditions alone, after the server has refused some other part of this status.
pub fn write_conditions(pass: &Pass, status: &Value) -> Result<(), Pending> {
    let mut live = pass.facts.parent.value()["status"].as_object().cloned().unwrap_or_default();
    let Some(conditions) = status.get("conditions").filter(|&wanted| live.get("conditions") != Some(wanted))
    else {
        return Ok(());
    };
    live.insert("conditions".into(), conditions.clone());
    // The first refusal is the one to report.
    match pass.write_parent(Operation::Status(WriteKind::Conditions, live.into())) {
        Err(Halt::Pending) => Err(Pending),
        _ => Ok(()),
    }
}

pub struct Observer<'a> {
    pub scope: StepScope<'a>,
    failures: &'a mut Vec<Failure>,
}

impl Observer<'_> {
    /// Returns `None` if the part read something that has no value, and so does not apply.
    pub fn attempt<T>(&mut self, part: &str, result: Result<T, Halt>) -> Result<Option<T>, Pending> {
        match result {
            Ok(value) => return Ok(Some(value)),
            Err(Halt::Pending) => return Err(Pending),
            Err(Halt::Blocked(..) | Halt::Idle(_)) => {}
            Err(Halt::Failed(failure)) => {
                let step = if failure.source.is_empty() { part.to_owned() } else { failure.step.clone() };
                let failure = self.scope.pass.charge(&step, failure);
                let known = self.scope.pass.failures(self.failures);
                if !known
                    .iter()
                    .any(|known| known.source == failure.source && known.message == failure.message)
                {
                    self.failures.push(failure);
                }
            }
        }
        Ok(None)
    }

    /// `cleared` stands in for the live status, if that has parts to lose.
    fn status(&mut self, rule: &Status, cleared: Option<Map<String, Value>>) -> Result<Value, Pending> {
        let live = || self.scope.pass.facts.parent.value()["status"].as_object().cloned();
        let mut status = cleared.or_else(live).unwrap_or_default();
        let before = status.get("conditions").map(items).unwrap_or_default().to_vec();
        for (key, tree) in &rule.fields {
            let value = status_value(&self.scope, tree, status.get(key), FIELD_DEPTH);
            if let Some(value) = self.attempt(&format!("status.fields.{key}"), value)? {
                status.insert(key.clone(), value.unwrap_or_default());
            }
        }
        let mut conditions = before.clone();
        for (name, cases) in &rule.conditions {
            self.condition(&mut conditions, name, cases)?;
        }
        if conditions != before {
            status.insert("conditions".into(), conditions.into());
        }
        Ok(without_nulls(status.into()))
    }

    fn events(&mut self, events: &[rule::Event]) -> Result<Vec<Event>, Pending> {
        let mut due = Vec::new();
        for event in events {
            let scope = &self.scope;
            let rendered = scope.holds(event.when.as_ref()).and_then(|holds| {
                let text = |tree| Ok::<_, Halt>(scope.text(tree)?.unwrap_or_default());
                let render = || {
                    Ok(Event {
                        warning: event.warning,
                        reason: text(Some(&event.reason))?,
                        message: text(event.message.as_ref())?,
                    })
                };
                holds.then(render).transpose()
            });
            due.extend(self.attempt("events", rendered)?.flatten());
        }
        Ok(due)
    }
}

pub fn status_value(
    scope: &StepScope,
    tree: &Tree,
    live: Option<&Value>,
    depth: usize,
) -> Result<Option<Value>, Halt> {
    let value = scope.public(tree, live)?;
    value.iter().try_for_each(|value| nesting::check_output("the parent", value, depth))?;
    Ok(value)
}

/// A merge patch cannot store a null, so none may count as a difference.
fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(map) => map
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| (key, without_nulls(value)))
            .collect(),
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        other => other,
    }
}
