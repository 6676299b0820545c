//! The rule format, one statement at a time, against a real API server.

mod assertions;
mod children;
mod claims;
mod deletes;
mod leaving;
mod leftovers;
mod libraries;
mod lookups;
mod once;
mod parents;
mod patches;
mod status;
mod steps;
mod values;

use crate::support::*;

/// Copies what the engine knows of a pass into the status, for a test to read.
const REPORT: &str = "status: {fields: {ready: '{{ready}}', waiting: '{{waiting}}', error: '{{error}}'}}";

/// The rule `test`, from its `spec`. The parent is a Widget unless the spec names one.
/// `$MAP` is short for a ConfigMap's `apiVersion` and `kind`, and `$REPORT` for [`REPORT`].
fn rule(spec: &str) -> String {
    let mut spec = spec.text().replace("$MAP", "apiVersion: v1, kind: ConfigMap").replace("$REPORT", REPORT);
    if !spec.lines().any(|line| line.starts_with("parent:")) {
        spec.insert_str(0, "parent: {apiVersion: $GROUP/v1, kind: Widget}\n");
    }
    let spec = spec.replace('\n', "\n  ");
    format!("apiVersion: krule.dev/v1\nkind: Rule\nmetadata: {{name: test}}\nspec:\n  {spec}\n")
}

fn engine<'t>(t: &'t Test, spec: &str) -> EngineBuilder<'t> {
    t.define("Widget");
    t.engine().rule("test", rule(spec))
}

/// Makes the Widget `a`, or replaces its spec.
fn widget(t: &Test, spec: &str) -> Value {
    if t.exists("Widget", "a") {
        return t.json_patch("Widget", "a", json!([{"op": "replace", "path": "/spec", "value": yaml(spec)}]));
    }
    t.apply(
        json!({"apiVersion": "$GROUP/v1", "kind": "Widget", "metadata": {"name": "a"}, "spec": yaml(spec)}),
    )
}

#[track_caller]
fn wait_status(t: &Test, pattern: &str) -> Value {
    t.wait_match("Widget", "a", json!({"status": yaml(pattern)}))["status"].take()
}

/// Returns what a backup of the object alone would hold, with or without its `managedFields`.
fn backup(t: &Test, kind: &str, name: &str, has_managers: bool) -> Value {
    let mut saved = t.get(kind, name);
    let is_dropped = |key: &str| {
        ["uid", "resourceVersion", "creationTimestamp"].contains(&key)
            || key == "managedFields" && !has_managers
    };
    saved["metadata"].as_object_mut().unwrap().retain(|key, _| !is_dropped(key));
    saved
}

/// Lists the parents' records and their parts.
fn records(t: &Test) -> Vec<String> {
    let names = ["ControllerRevision", "Secret"].into_iter().flat_map(|kind| t.names(kind));
    names.filter(|name| name.starts_with("krule-parent-") || name.starts_with("krule-part-")).collect()
}

fn delete_records(t: &Test) {
    for name in records(t) {
        t.delete(if t.exists("Secret", &name) { "Secret" } else { "ControllerRevision" }, &name);
    }
}

fn config_map(t: &Test, rest: &str) -> Value {
    t.apply(format!("{{apiVersion: v1, kind: ConfigMap, {rest}}}"))
}
