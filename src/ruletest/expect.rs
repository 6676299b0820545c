//! What a step came to, in the terms of each key of `expect`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use base64::prelude::*;
use serde_json::{Map, Value, json};

use super::matching::{as_text, narrow};
use super::names::Names;
use crate::driver::Action;
use crate::driver::backend::memory::Passed;
use crate::driver::backend::server::{BOOKKEEPING, Server};
use crate::object::fields::is_empty;
use crate::object::parent_record;
use crate::object::tracking::{self, RULE_LABEL};
use crate::object::{Object, ObjectKey, items};
use crate::plan::{Phase, State};
use crate::rule::{Rule, Section};
use crate::yaml::suggest;

pub struct Observed<'a> {
    pub server: &'a Server,
    pub rules: &'a [Arc<Rule>],
    pub names: &'a Names,
    pub passes: Vec<Passed>,
    pub calls: Vec<Value>,
    /// The error is raised only by an expectation that needs a parent.
    pub parent: Result<ObjectKey, String>,
}

impl Observed<'_> {
    /// Applies [`narrow`] to what the step came to.
    pub fn narrowed(&self, expected: &Value) -> Result<Value, String> {
        let each = expected.as_object().into_iter().flatten();
        each.map(|(key, wanted)| Ok((key.clone(), self.part(key, wanted)?))).collect()
    }

    /// Returns what is recorded for a step that expects nothing yet.
    pub fn everything(&self) -> Value {
        let none = |key: &str| if key == "children" { json!({}) } else { Value::Null };
        let keys = ["children", "status", "deleted", "events", "calls", "errors", "held"];
        let parts = keys.into_iter().filter_map(|key| Some((key, self.part(key, &none(key)).ok()?)));
        parts.filter(|(key, part)| *key == "children" || !is_empty(part)).collect()
    }

    pub fn notes(&self) -> Vec<String> {
        self.last_passes()
            .flat_map(|passed| &passed.report.verdict.failures)
            .map(ToString::to_string)
            .collect()
    }

    fn part(&self, key: &str, wanted: &Value) -> Result<Value, String> {
        let actual = match key {
            "children" => return self.children(wanted),
            "objects" => return self.objects(wanted).map(|objects| objects.into_iter().collect()),
            "created" => return self.changed(&[Action::Created, Action::Recreated], wanted),
            "updated" => return self.changed(&[Action::Updated, Action::Repaired], wanted),
            "deleted" => return self.changed(&[Action::Deleted, Action::Recreated], wanted),
            "status" => {
                let parent = self.server.get(&self.parent.clone()?);
                parent.map(|parent| parent.value()["status"].clone()).unwrap_or_default()
            }
            "states" => self.states(wanted)?,
            "held" => {
                let held =
                    self.parent_passes()?.into_iter().find_map(|passed| match &passed.report.verdict.phase {
                        Phase::Finalizing(reasons) => Some(reasons.join("; ")),
                        _ => None,
                    });
                held.into()
            }
            "events" => self.events(),
            "calls" => self.calls.clone().into(),
            "errors" => {
                let failures = self.last_passes().flat_map(|passed| &passed.report.verdict.failures);
                failures.map(crate::plan::Failure::to_value).collect()
            }
            _ => return Err(format!("`{key}` cannot be expected")),
        };
        Ok(narrow(&actual, wanted))
    }

    /// Returns the last pass of each rule over each parent.
    fn last_passes(&self) -> impl Iterator<Item = &Passed> {
        let passes =
            self.passes.iter().map(|passed| ((&passed.rule.name, passed.report.parent.key()), passed));
        passes.collect::<BTreeMap<_, _>>().into_values()
    }

    fn parent_passes(&self) -> Result<Vec<&Passed>, String> {
        let parent = self.parent.clone()?;
        Ok(self.last_passes().filter(|passed| passed.report.parent.key() == parent).collect())
    }

    fn objects(&self, wanted: &Value) -> Result<Map<String, Value>, String> {
        let found = |(name, wanted): (&String, &Value)| {
            let actual = match self.names.resolve(name)?.and_then(|key| self.server.get(key)) {
                None => Value::Null,
                Some(object) if wanted.is_null() => self.brief(object),
                Some(object) => narrow(&readable(object), wanted),
            };
            Ok((name.clone(), actual))
        };
        wanted.as_object().into_iter().flatten().map(found).collect()
    }

    fn children(&self, wanted: &Value) -> Result<Value, String> {
        let steps = self.last_passes().flat_map(|Passed { rule, report }| {
            report
                .verdict
                .steps
                .iter()
                .filter(|outcome| rule.steps[outcome.step].section == Section::Children)
        });
        let made = steps
            .flat_map(|step| &step.elements)
            .filter(|element| matches!(element.state, State::Ready | State::Unready));
        let made: BTreeSet<&ObjectKey> = made.filter_map(|element| element.key.as_ref()).collect();
        let is_child = |object: &&Arc<Object>| {
            made.contains(&object.key())
                || self.rules.iter().any(|rule| {
                    // One that has been released keeps its manager, but not its label.
                    let is_marked = object.annotation(tracking::OWNER_ANNOTATION).is_some();
                    object.label(RULE_LABEL) == Some(&rule.name) && !parent_record::is_key(&object.key())
                        || !is_marked && object.applied_fields(&rule.field_manager()).is_some()
                })
        };
        let mut unnamed: BTreeMap<ObjectKey, _> =
            self.server.objects().filter(is_child).map(|object| (object.key(), object)).collect();
        let mut actual = Map::new();
        for (name, found) in self.objects(wanted)? {
            if self.names.resolve(&name)?.and_then(|key| unnamed.remove(key)).is_some() {
                actual.insert(name, found);
            } else if wanted[&name].is_null() {
                actual.insert(name, Value::Null);
            }
        }
        actual.extend(unnamed.into_iter().map(|(key, object)| (self.names.of(&key), self.brief(object))));
        Ok(actual.into())
    }

    /// The changes are a set, so the order of the expectation is kept and does not count.
    fn changed(&self, ways: &[Action], wanted: &Value) -> Result<Value, String> {
        let changes = self.passes.iter().flat_map(|passed| &passed.report.changes);
        let mut unnamed: BTreeSet<&ObjectKey> =
            changes.filter(|change| ways.contains(&change.action)).map(|change| &change.key).collect();
        let mut actual = Vec::new();
        for name in items(wanted) {
            if self.names.resolve(&as_text(name))?.is_some_and(|key| unnamed.remove(key)) {
                actual.push(name.clone());
            }
        }
        actual.extend(unnamed.into_iter().map(|key| self.names.of(key).into()));
        Ok(actual.into())
    }

    fn states(&self, wanted: &Value) -> Result<Value, String> {
        let known = || self.rules.iter().flat_map(|rule| &rule.steps).map(|step| step.id.as_str());
        if let Some((id, _)) =
            wanted.as_object().into_iter().flatten().find(|(id, _)| known().all(|known| known != *id))
        {
            let cure =
                suggest(id, known()).unwrap_or_else(|| "write SECTION.NAME, as in children.service".into());
            return Err(format!("the rule has no step `{id}`: {cure}"));
        }
        let states = self.parent_passes()?.into_iter().flat_map(|Passed { rule, report }| {
            let outcomes = report.verdict.steps.iter();
            outcomes.filter_map(|outcome| {
                Some((rule.steps.get(outcome.step)?.id.clone(), outcome.state.as_str()))
            })
        });
        Ok(states.collect())
    }

    /// An event that a later pass repeats counts once, as it does in a cluster.
    fn events(&self) -> Value {
        let mut events = Vec::new();
        for Passed { report, .. } in &self.passes {
            for event in report.events() {
                let kind = if event.warning { "Warning" } else { "Normal" };
                let event = (
                    report.parent.key(),
                    json!({"type": kind, "reason": event.reason, "message": event.message}),
                );
                if !events.contains(&event) {
                    events.push(event);
                }
            }
        }
        events.into_iter().map(|(_, event)| event).collect()
    }

    /// Returns an object without what its name says, and what the engine and the server add to every one.
    fn brief(&self, object: &Object) -> Value {
        let mut value = readable(object);
        let mut retain = |pointer: &str, keep: &dyn Fn(&str) -> bool| {
            if let Some(map) = value.pointer_mut(pointer).and_then(Value::as_object_mut) {
                map.retain(|key, value| keep(key) && !value.as_object().is_some_and(Map::is_empty));
            }
        };
        let is_authored = |key: &str| {
            !key.starts_with(tracking::PREFIX) && self.rules.iter().all(|rule| rule.hash_annotation != key)
        };
        retain("/metadata/labels", &is_authored);
        retain("/metadata/annotations", &is_authored);
        retain("/metadata", &|key| {
            !BOOKKEEPING.contains(&key) && !["name", "namespace", "ownerReferences"].contains(&key)
        });
        let is_secret = object.kind().is("", "Secret");
        retain("", &|key| !(["apiVersion", "kind"].contains(&key) || is_secret && key == "data"));
        value
    }
}

/// A Secret also shows its values decoded, as `stringData`.
fn readable(object: &Object) -> Value {
    let mut value = object.value().clone();
    if let Some(data) = object.value()["data"].as_object().filter(|_| object.kind().is("", "Secret")) {
        let decode = |data: &Value| String::from_utf8(BASE64_STANDARD.decode(data.as_str()?).ok()?).ok();
        value["stringData"] =
            data.iter().filter_map(|(key, data)| Some((key.clone(), decode(data)?))).collect();
    }
    value
}
