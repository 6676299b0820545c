//! The four rules that replace argo-events' controller, run together. [`crate::nats`] has the NATS rule alone.

mod buses;
mod recorded;
mod server;
mod take_over;
mod validation;
mod workloads;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;

use crate::support::*;

const RULES: [&str; 5] = ["argo-events", "nats", "jetstream", "eventsource", "sensor"];
const CHILD_KINDS: [&str; 5] = ["ConfigMap", "Deployment", "Secret", "Service", "StatefulSet"];
const SETTINGS: &str = "argo-events-controller-config";
const IMAGE: &str = "example.com/argo-events:v1.9.11";

/// These are the children of the JetStream bus `default`.
const SERVER: &str = "eventbus-default-js-server";
const CLIENT: &str = "eventbus-default-js-client-auth";
const CONFIG: &str = "eventbus-default-js-config";
const STATEFUL_SET: &str = "eventbus-default-js";

const JETSTREAM: &str = "jetstream: {version: 2.9.16}";
const WEBHOOK: &str = "{service: {ports: [{port: 12000}]}, webhook: {a: {endpoint: /a, port: '12000'}}}";
const LOGGER: &str = "{dependencies: [{name: a, eventSourceName: a, eventName: a}], triggers: [{template: {name: a, log: {}}}]}";

/// The controller's configuration is the example's, unless the test has its own.
fn engine(t: &Test) -> EngineBuilder<'_> {
    if !t.exists("ConfigMap", SETTINGS) {
        configure(t, "examples/argo-events/config.yaml");
    }
    let engine = RULES.iter().fold(t.engine(), |engine, name| engine.rule_file(format!("rules/{name}.yaml")));
    let engine = engine.set("nats.namespace=$NS").set("jetstream.namespace=$NS");
    engine.set(&format!("eventsource.image={IMAGE}")).set(&format!("sensor.image={IMAGE}")).least_privilege()
}

fn configure(t: &Test, file: impl AsRef<std::path::Path>) {
    let mut settings = read_yaml(file).remove(0);
    settings["metadata"]["namespace"] = json!("$NS");
    t.apply(settings);
}

/// Creates a parent, or replaces its spec.
fn put(t: &Test, kind: &str, name: &str, spec: impl Document) -> Value {
    let (metadata, spec) = (json!({"name": name}), yaml(spec));
    if t.exists(kind, name) {
        return t.json_patch(kind, name, json!([{"op": "replace", "path": "/spec", "value": spec}]));
    }
    t.create(json!({"apiVersion": "argoproj.io/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec}))
}

#[track_caller]
fn wait_deployed(t: &Test, kind: &str, name: &str) -> Value {
    t.wait_condition(kind, name, "{type: Deployed, status: 'True'}")
}

#[track_caller]
fn wait_reason(t: &Test, kind: &str, name: &str, reason: &str) -> Value {
    t.wait_condition(
        kind,
        name,
        json!({"type": if reason == "InvalidSpec" { "Configured" } else { "Deployed" }, "reason": reason}),
    )
}

/// Returns the objects that a parent controls, by kind and name.
fn children(t: &Test, parent: &Value) -> Vec<Value> {
    let of_kind = |kind: &'static str| {
        let mut found = t.list_in(parent["metadata"]["namespace"].as_str().unwrap(), kind, "");
        found.retain(|object| object["metadata"]["ownerReferences"][0]["uid"] == parent["metadata"]["uid"]);
        for object in &mut found {
            object["kind"] = json!(kind);
            object["apiVersion"] =
                json!(if ["Deployment", "StatefulSet"].contains(&kind) { "apps/v1" } else { "v1" });
        }
        found
    };
    CHILD_KINDS.into_iter().flat_map(of_kind).collect()
}

fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

#[track_caller]
fn deployment_of(t: &Test, parent: &Value) -> Value {
    let mut found = children(t, parent);
    found.retain(|child| child["kind"] == "Deployment");
    assert_eq!(found.len(), 1, "{found:#?}");
    found.remove(0)
}

/// Returns the JSON that a variable of a Deployment's container holds.
fn embedded(deployment: &Value, name: &str) -> Value {
    let variables = deployment["spec"]["template"]["spec"]["containers"][0]["env"].as_array().unwrap();
    decoded(&variables.iter().find(|variable| variable["name"] == name).unwrap()["value"])
}

fn decoded(value: &Value) -> Value {
    serde_json::from_slice(&BASE64_STANDARD.decode(value.as_str().unwrap()).unwrap()).unwrap()
}

#[track_caller]
fn assert_restart_is_quiet(engine: &mut Engine) {
    engine.settle();
    engine.proxy.forget();
    engine.restart();
    engine.settle();
    assert!(engine.proxy.writes().is_empty(), "{:#?}", engine.proxy.writes());
}
