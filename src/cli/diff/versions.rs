//! The two sides of one change, cut down to what a reader cares about.

use serde_json::{Map, Value, json};

use crate::cli::masking;
use crate::driver::{Action, Change};
use crate::object::field_set::extract;
use crate::object::tracking::is_mark;
use crate::object::{Object, fields, items};
use crate::plan::worth;
use crate::plan::{MASK, Secrets};
use crate::rule::{Rule, StepId};

/// Null stands for a side that there is nothing to show of.
pub struct Versions {
    pub before: Value,
    pub after: Value,
}

impl Versions {
    pub fn of(rule: &Rule, change: &Change) -> Self {
        let (before, after) = (change.before.as_deref(), change.after.as_deref());
        let [before, after] = match change.action {
            Action::Updated | Action::Repaired => {
                [before, after].map(|side| side.map(|object| whole(rule, object)))
            }
            Action::Created | Action::Recreated => {
                [before, after].map(|side| side.map(|object| applied(rule, object)))
            }
            Action::WroteStatus => [before, after].map(|side| side.map(status)),
            Action::Marked
            | Action::Held
            | Action::Deleted
            | Action::Released
            | Action::AddedFinalizer
            | Action::RemovedFinalizer => [None, None],
        };
        Self { before: before.unwrap_or_default(), after: after.unwrap_or_default() }
    }

    /// Hides secret values, but not that they differ. `step` writes the object now. `former` has written it under the running
    /// version, which may have read secrets that the edited one does not.
    pub fn mask(
        &mut self,
        secrets: &Secrets,
        step: Option<(&Rule, StepId)>,
        former: Option<(&Rule, StepId)>,
    ) {
        let plain = [self.before.clone(), self.after.clone()];
        for (rule, step) in step.into_iter().chain(former) {
            masking::mask_derived(&mut self.before, rule, step);
        }
        step.into_iter().for_each(|(rule, step)| masking::mask_derived(&mut self.after, rule, step));
        masking::mask(&mut self.before, secrets);
        masking::mask(&mut self.after, secrets);
        tell_apart([&plain[0], &plain[1]], &mut self.before, &mut self.after);
    }

    /// Each place at which the sides differ, with both values.
    pub fn differences(&self) -> String {
        let mut found = String::new();
        list_differences("", &self.before, &self.after, &mut found);
        found
    }
}

/// Tells whether the change makes a StatefulSet delete some of its claims.
pub fn deletes_claims(change: &Change) -> bool {
    let Some(before) = &change.before else { return false };
    let replicas = |object: &Object| object.value()["spec"]["replicas"].as_i64();
    match (change.action, &change.after) {
        (Action::Recreated | Action::Deleted, _) => worth::deletes_claims(before.value(), "whenDeleted"),
        (_, Some(after)) => {
            replicas(after) < replicas(before) && worth::deletes_claims(after.value(), "whenScaled")
        }
        _ => false,
    }
}

/// Whether the change makes a workload replace its pods.
pub fn restarts_pods(change: &Change) -> bool {
    let (Some(before), after) = (&change.before, &change.after) else { return false };
    let (kind, old) = (before.kind(), &before.value()["spec"]);
    let has_pods = old["template"]["spec"]["containers"].is_array();
    match (change.action, after) {
        (Action::Recreated, _) => has_pods || kind.is("", "Pod"),
        (Action::Updated | Action::Repaired, Some(after)) => {
            let new = &after.value()["spec"];
            let rolls_out = new["updateStrategy"]["type"] != "OnDelete"
                && new["paused"] != true
                && !["Job", "ReplicaSet", "ReplicationController"].contains(&kind.name());
            let pod_changes = kind.is("", "Pod") && old["containers"] != new["containers"];
            pod_changes || has_pods && rolls_out && old["template"] != new["template"]
        }
        _ => false,
    }
}

/// All but the status and the marks, so that what the server would default shows too.
fn whole(rule: &Rule, object: &Object) -> Value {
    let mut value = object.value().clone();
    if let Some(fields) = value.as_object_mut() {
        fields.remove("status");
    }
    without_marks(rule, value)
}

/// Only what the rule sets: the rest of a new object, such as its cluster IP, would differ on a real run.
fn applied(rule: &Rule, object: &Object) -> Value {
    let set = object.applied_fields(&rule.field_manager()).and_then(|set| serde_json::from_str(set).ok());
    let mut value = set.map_or_else(|| object.value().clone(), |set| extract(object.value(), &set));
    if let Some(metadata) = value.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|key, _| !["name", "namespace", "ownerReferences"].contains(&key.as_str()));
    }
    if let Some(fields) = value.as_object_mut() {
        fields.extend(["apiVersion", "kind"].map(|key| (key.into(), object.value()[key].clone())));
    }
    without_marks(rule, value)
}

fn without_marks(rule: &Rule, mut value: Value) -> Value {
    masking::tidy(&mut value);
    if let Some(metadata) = value.get_mut("metadata").and_then(Value::as_object_mut) {
        for map in metadata.values_mut().filter_map(Value::as_object_mut) {
            map.retain(|key, _| !is_mark(key) && *key != rule.hash_annotation);
        }
        metadata.retain(|_, field| !fields::is_empty(field));
    }
    if let Some(fields) = value.as_object_mut() {
        fields.retain(|key, field| key != "metadata" || !fields::is_empty(field));
    }
    value
}

fn status(parent: &Object) -> Value {
    let mut status = parent.value().get("status").cloned().unwrap_or_else(|| Map::new().into());
    let conditions = status.get_mut("conditions").and_then(Value::as_array_mut);
    for condition in conditions.into_iter().flatten().filter_map(Value::as_object_mut) {
        condition.remove("lastTransitionTime");
    }
    json!({"status": status})
}

/// Where a secret value changes, the old one is secret too, although nothing that the pass read holds it.
fn tell_apart([old, new]: [&Value; 2], before: &mut Value, after: &mut Value) {
    match (before, after) {
        (Value::Object(before), Value::Object(after)) => {
            for (key, before) in before {
                if let Some(after) = after.get_mut(key) {
                    tell_apart([&old[key], &new[key]], before, after);
                }
            }
        }
        (Value::Array(before), Value::Array(after)) => {
            let namesake = |item: &Value| items(new).iter().position(|other| other["name"] == item["name"]);
            for (at, before) in before.iter_mut().enumerate() {
                let partner = if old[at]["name"].is_string() { namesake(&old[at]) } else { Some(at) };
                if let Some((to, after)) = partner.and_then(|to| Some((to, after.get_mut(to)?))) {
                    tell_apart([&old[at], &new[to]], before, after);
                }
            }
        }
        (Value::String(before), Value::String(after)) if old != new && new != after => {
            // With every secret in it known, the rest of the old text can stay.
            let is_safe = before != after && before.matches(MASK).count() >= after.matches(MASK).count();
            if !is_safe {
                (*before, *after) = (format!("{MASK} (before)"), format!("{after} (after)"));
            }
        }
        _ => {}
    }
}

fn list_differences(path: &str, before: &Value, after: &Value, found: &mut String) {
    match (before, after) {
        _ if before == after => {}
        (Value::Object(old), Value::Object(new)) => {
            for key in old.keys().chain(new.keys().filter(|key| !old.contains_key(*key))) {
                list_differences(&format!("{path}.{key}"), &before[key], &after[key], found);
            }
        }
        (Value::Array(old), Value::Array(new)) => {
            for at in 0..old.len().max(new.len()) {
                list_differences(&format!("{path}[]"), &before[at], &after[at], found);
            }
        }
        // Files in ConfigMaps differ between parents in many lines that an edit does not touch.
        (Value::String(old), Value::String(new)) if old.contains('\n') => {
            let lines = similar::TextDiff::from_lines(old, new);
            let changed = lines.iter_all_changes().filter(|line| line.tag() != similar::ChangeTag::Equal);
            found.extend(changed.map(|line| format!("{path} {} {line}", line.tag())));
        }
        _ => *found += &format!("{path} {before} {after}\n"),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::yaml::from_str;

    #[test]
    fn only_a_rolled_out_pod_template_restarts_pods() {
        let workload = |kind: &str, image: &str, rest: &str| {
            let pod = format!("{{spec: {{containers: [{{image: {image}}}]}}}}");
            let text = format!("{{apiVersion: apps/v1, kind: {kind}, spec: {{template: {pod}, {rest}}}}}");
            Some(Arc::new(Object::from(from_str(&text).unwrap())))
        };
        for (kind, action, image, rest, expected) in [
            ("Deployment", Action::Updated, "b", "", true),
            ("Deployment", Action::Updated, "a", "replicas: 2", false),
            ("Deployment", Action::Updated, "b", "paused: true", false),
            ("StatefulSet", Action::Repaired, "b", "updateStrategy: {type: OnDelete}", false),
            ("StatefulSet", Action::Recreated, "a", "", true),
            ("ReplicaSet", Action::Updated, "b", "", false),
        ] {
            let (before, after) = (workload(kind, "a", ""), workload(kind, image, rest));
            let change = Change {
                is_tidying: false,
                step: None,
                key: after.as_ref().unwrap().key(),
                action,
                intent: 0,
                ground: None,
                before,
                after,
            };
            assert_eq!(restarts_pods(&change), expected, "{kind} {action:?} {rest}");
        }
    }

    #[test]
    fn a_replaced_secret_value_is_hidden_and_still_shows_as_changed() {
        let env = |pairs: &[(&str, &str)]| {
            pairs.iter().map(|(name, value)| json!({"name": name, "value": value})).collect::<Value>()
        };
        let (old, new) = (env(&[("A", "old"), ("B", "x")]), env(&[("B", "y"), ("A", "new")]));
        let (mut before, mut after) = (old.clone(), env(&[("B", "y"), ("A", MASK)]));
        tell_apart([&old, &new], &mut before, &mut after);
        assert_eq!(before, env(&[("A", "*** (before)"), ("B", "x")]));
        assert_eq!(after, env(&[("B", "y"), ("A", "*** (after)")]));
    }
}
