//! Works out the parent's status and the rule's events from the settled steps.

use serde_json::{Map, Value, json};

use super::pass::{Halt, Pass, Pending};
use super::scope::Reader;
use super::{Event, Failure, MAX_WORK, Operation, WriteKind, nesting};
use crate::expr::{Query, Root, Scope, Segment, Tree};
use crate::object::{hash_of, items};
use crate::rule::{self, Case, Status};

/// The longest message that a standard condition may hold.
const MAX_MESSAGE_BYTES: usize = 32_768;
/// A field of the status lies inside the parent and its `status`.
const FIELD_DEPTH: usize = 2;
/// A field of a condition also lies inside the list of conditions, and one of its items.
const CONDITION_DEPTH: usize = FIELD_DEPTH + 2;

#[derive(Clone)]
pub struct Observed {
    pub status: Option<Value>,
    pub events: Option<Vec<Event>>,
    pub failures: Vec<Failure>,
}

impl<'a> Pass<'a> {
    /// `outside` are the failures so far that belong to no step.
    pub fn observe(&'a self, outside: Vec<Failure>) -> Result<Observed, Pending> {
        // The status must be able to say that the steps ran out of work.
        self.progress.spent.update(|spent| spent.min(MAX_WORK - MAX_WORK / 10));
        // Reading a lookup for the first time may find a failure, which the cases before it must see too.
        let mut failures = outside;
        loop {
            let known = failures.len();
            let (error, waiting) =
                (self.failures(&failures).first().map(Failure::to_value), self.waiting(&failures));
            let (error, ready, waiting) =
                (error.unwrap_or_default(), json!(waiting.is_empty()), json!(waiting));
            let wrote = self
                .rule
                .steps
                .iter()
                .zip(&self.progress.slots)
                .filter_map(|(step, slot)| Some((&step.name, slot.wrote.get()?)));
            let wrote = wrote.map(|(name, wrote)| (name.clone(), Value::from(wrote))).collect();
            let locals = [
                (&Root::Error, &error),
                (&Root::Ready, &ready),
                (&Root::Waiting, &waiting),
                (&Root::Wrote, &wrote),
            ];
            let mut observer =
                Observer { reader: Reader::new(self, None, false).with(&locals), failures: &mut failures };
            let status = self.rule.status.as_ref().map(|status| observer.status(status)).transpose()?;
            let events = self.rule.events.as_ref().map(|events| observer.events(events)).transpose()?;
            if failures.len() == known || known > 0 {
                return Ok(Observed { status, events, failures });
            }
        }
    }

    pub fn write_status(&self, status: &Value) -> Result<(), Halt> {
        let parent = &self.facts.parent;
        // The patch would remove the parts of the status that were left out. Events still tell of the failure.
        if parent.is_cut_below(["status"]) {
            return Ok(());
        }
        let live = parent.value().get("status").cloned().map_or_else(|| json!({}), without_nulls);
        let fingerprint = hash_of((status, &live));
        if self.written(&parent.key(), WriteKind::Status).is_some()
            || *status != live && !self.facts.pass_cache.accepted.contains(&fingerprint)
        {
            self.write_parent(Operation::Status(status.clone()))?;
        }
        // The server may prune or respell what it is sent.
        if *status != live {
            self.progress.pass_cache.borrow_mut().accepted.insert(fingerprint);
        }
        Ok(())
    }
}

struct Observer<'a> {
    reader: Reader<'a>,
    failures: &'a mut Vec<Failure>,
}

impl Observer<'_> {
    /// Returns `None` if the part read something that has no value, and so does not apply.
    fn attempt<T>(&mut self, part: &str, result: Result<T, Halt>) -> Result<Option<T>, Pending> {
        match result {
            Ok(value) => return Ok(Some(value)),
            Err(Halt::Pending) => return Err(Pending),
            Err(Halt::Held(..) | Halt::Idle(_)) => {}
            Err(Halt::Failed(failure)) => {
                let step = if failure.source.is_empty() { part.to_owned() } else { failure.step.clone() };
                let failure = self.reader.pass.charge(&step, failure);
                let known = self.reader.pass.failures(self.failures);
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

    fn status(&mut self, rule: &Status) -> Result<Value, Pending> {
        let live = &self.reader.pass.facts.parent.value()["status"];
        let mut status = live.as_object().cloned().unwrap_or_default();
        for (key, tree) in &rule.fields {
            if let Some(value) =
                self.attempt(&format!("status.fields.{key}"), status_value(&self.reader, tree, FIELD_DEPTH))?
            {
                status.insert(key.clone(), value.unwrap_or_default());
            }
        }
        let mut conditions = items(&live["conditions"]).to_vec();
        for (name, cases) in &rule.conditions {
            for case in cases {
                if let Some(Some(wanted)) =
                    self.attempt(&format!("status.conditions.{name}"), self.case(case))?
                {
                    self.set_condition(&mut conditions, name, wanted);
                    break;
                }
            }
        }
        if conditions != items(&live["conditions"]) {
            status.insert("conditions".into(), conditions.into());
        }
        Ok(without_nulls(status.into()))
    }

    /// Returns the condition's fields, if the case applies. Without a `status`, the condition is to be removed.
    fn case(&self, case: &Case) -> Result<Option<Map<String, Value>>, Halt> {
        let mut fields = Map::new();
        let found = match &case.from {
            Some(from) => match self.current_condition(from)? {
                Some(found) => found,
                None => return Ok(None),
            },
            None => Value::Null,
        };
        let reader = self.reader.with(&[(&Root::Subject, &found)]);
        if !reader.holds(case.when.as_ref())? {
            return Ok(None);
        }
        if case.remove {
            return Ok(Some(fields));
        }
        for key in ["status", "reason", "message"] {
            fields.extend(
                found[key]
                    .as_str()
                    .filter(|text| !text.is_empty())
                    .map(|text| (key.into(), reader.pass.secrets().mask(text).into())),
            );
        }
        for (key, tree) in &case.fields {
            match status_value(&reader, tree, CONDITION_DEPTH)? {
                // Only a rule that spells out an empty text gets one: some schemas require the field.
                Some(value) if value != "" || tree.literal().is_some() => fields.insert(key.clone(), value),
                _ => fields.remove(key),
            };
        }
        let status = match fields.get("status").and_then(Value::as_str) {
            Some("True" | "true") => "True",
            Some("False" | "false") => "False",
            Some("Unknown") => "Unknown",
            _ => return Err(Failure::render("a condition's status must be True, False or Unknown").into()),
        };
        fields.insert("status".into(), status.into());
        if let Some(Value::String(message)) = fields.get_mut("message") {
            message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        }
        Ok(Some(fields))
    }

    /// Returns the condition that `from` finds, unless it speaks of an older generation of its object.
    fn current_condition(&self, from: &Query) -> Result<Option<Value>, Halt> {
        let Some(found) = self.reader.all(from)?.into_iter().next() else { return Ok(None) };
        let generation = from.reads().first().and_then(|path| {
            let mut holder = self.reader.resolve(path, false).ok()?;
            for segment in path.segments.iter().skip(usize::from(path.step().is_some())) {
                holder = match segment {
                    Segment::Key(key) if key == "status" => break,
                    Segment::Key(key) => holder.get(key)?,
                    Segment::Index(index) => holder.get(usize::try_from(*index).ok().or_else(|| {
                        items(holder).len().checked_add_signed(isize::try_from(*index).ok()?)
                    })?)?,
                    Segment::Any | Segment::Unknown => return None,
                };
            }
            holder["metadata"]["generation"].as_i64()
        });
        let is_stale = matches!((found["observedGeneration"].as_i64(), generation), (Some(seen), Some(current)) if seen != current);
        Ok(Some(found).filter(|_| !is_stale))
    }

    fn set_condition(&self, conditions: &mut Vec<Value>, name: &str, mut wanted: Map<String, Value>) {
        let Some(status) = wanted.get("status") else {
            return conditions.retain(|condition| condition["type"] != name);
        };
        let old = conditions.iter_mut().find(|condition| condition["type"] == name);
        let since = old
            .as_ref()
            .filter(|old| old["status"] == *status)
            .and_then(|old| old.get("lastTransitionTime"))
            .cloned();
        let now = || self.reader.pass.facts.now.strftime("%Y-%m-%dT%H:%M:%SZ").to_string().into();
        wanted.insert("lastTransitionTime".into(), since.unwrap_or_else(now));
        wanted.insert("type".into(), name.into());
        match old {
            Some(old) => *old = wanted.into(),
            None => conditions.push(wanted.into()),
        }
    }

    fn events(&mut self, events: &[rule::Event]) -> Result<Vec<Event>, Pending> {
        let mut due = Vec::new();
        for event in events {
            let reader = &self.reader;
            let rendered = reader.holds(event.when.as_ref()).and_then(|holds| {
                let text = |tree| Ok::<_, Halt>(reader.text(tree)?.unwrap_or_default());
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

fn status_value(reader: &Reader, tree: &Tree, depth: usize) -> Result<Option<Value>, Halt> {
    let value = reader.public(tree)?;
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
