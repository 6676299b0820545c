//! The engine's ten promises, one module each, held against a real API server behind a faulty network.
//! `docs/guarantees.md` states them.

mod bad_edits;
mod blindness;
mod cel;
mod deletion;
mod durability;
mod guard;
mod identity;
mod isolation;
mod limits;
mod loading;
mod memory;
mod nesting;
mod ownership;
mod quiet;
mod repair;
mod secrets;
mod untrusted_parents;

use crate::support::*;

const STATUS: &str = r#"
    conditions:
      Ready:
        - {when: $.error, status: "False", reason: "{{error.reason}}", message: "{{error.message}}",
           observedGeneration: "{{parent.metadata.generation}}"}
        - {when: $.ready, status: "True", reason: Done, observedGeneration: "{{parent.metadata.generation}}"}
        - {status: Unknown, reason: Waiting, observedGeneration: "{{parent.metadata.generation}}"}
"#;

/// Makes the ConfigMap of the parent's name, with the parent's `spec.data`.
const COPY: &str = r#"
    children:
      copy:
        template: {apiVersion: v1, kind: ConfigMap, metadata: {name: "{{parent.metadata.name}}"},
                   data: "{{parent.spec.data}}"}
"#;

/// A rule with this `spec`. By default its parents are Widgets, and it gives them a Ready condition.
fn rule(name: &str, spec: impl Document) -> Value {
    let mut whole = json!({"parent": {"apiVersion": "$GROUP/v1", "kind": "Widget"}, "status": yaml(STATUS)});
    let fields = whole.as_object_mut().unwrap();
    fields.extend(yaml(spec).as_object().unwrap().clone());
    fields.retain(|_, value| !value.is_null());
    json!({"apiVersion": "krule.dev/v1", "kind": "Rule", "metadata": {"name": name}, "spec": whole})
}

/// Defines Widget, and describes an engine that runs this `spec` as the rule `demo`.
fn demo<'t>(t: &'t Test, spec: &str) -> EngineBuilder<'t> {
    t.define("Widget");
    t.engine().rule("demo", rule("demo", spec))
}

fn parent(t: &Test, kind: &str, name: &str, spec: impl Document) -> Value {
    t.apply(json!({"apiVersion": "$GROUP/v1", "kind": kind, "metadata": {"name": name}, "spec": yaml(spec)}))
}

fn widget(t: &Test, name: &str, spec: impl Document) -> Value {
    parent(t, "Widget", name, spec)
}

fn config_map(t: &Test, name: &str, data: impl Document) -> Value {
    t.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": yaml(data)}))
}

/// Waits until a Widget's current generation is reported with this reason. Returns the message.
#[track_caller]
fn wait_reason(t: &Test, name: &str, reason: &str) -> String {
    let generation = t.get("Widget", name)["metadata"]["generation"].clone();
    let pattern = json!({"type": "Ready", "reason": reason, "observedGeneration": generation});
    condition(&t.wait_condition("Widget", name, pattern), "Ready")["message"]
        .as_str()
        .unwrap_or_default()
        .into()
}

#[track_caller]
fn wait_done(t: &Test, name: &str) {
    wait_reason(t, name, "Done");
}

/// Starts a pass without changing what the Widget asks for.
fn nudge(t: &Test, name: &str) {
    let version = t.get("Widget", name)["metadata"]["resourceVersion"].clone();
    t.patch("Widget", name, json!({"metadata": {"annotations": {"nudge": version}}}));
}

#[track_caller]
fn assert_quiet_restart(engine: &mut Engine) {
    engine.settle();
    engine.terminate();
    let before = engine.proxy.writes().len();
    engine.start();
    engine.settle();
    let writes = engine.proxy.writes().split_off(before);
    assert!(writes.is_empty(), "the engine wrote after a restart: {writes:#?}");
}

#[track_caller]
fn assert_no_deletes(engine: &Engine) {
    let deletes = engine.proxy.find("DELETE", "");
    assert!(deletes.is_empty(), "the engine deleted: {deletes:#?}");
}

/// A control plane of the test's own, without the controller manager, which takes seconds to start.
fn bare_cluster(api_server_flags: &[&str]) -> Test {
    let api_server_flags = api_server_flags.iter().map(ToString::to_string).collect();
    Test::private_with(Options { controllers: Controllers::None, api_server_flags, ..Options::default() })
}
