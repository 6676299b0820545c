//! `rules/nats.yaml`, held to what argo-events' EventBus controller does.

mod children;
mod deletion;
mod failures;
mod recorded;
mod requests;
mod take_over;
mod updates;

use crate::support::*;

/// The children of the bus `a`, in the order in which they are made.
const SERVICE: &str = "eventbus-a-stan-svc";
const CONFIG_MAP: &str = "eventbus-a-stan-configmap";
const SERVER: &str = "eventbus-a-server";
const CLIENT: &str = "eventbus-a-client";
const STATEFUL_SET: &str = "eventbus-a-stan";
const CHILDREN: [(&str, &str); 5] = [
    ("Service", SERVICE),
    ("ConfigMap", CONFIG_MAP),
    ("Secret", SERVER),
    ("Secret", CLIENT),
    ("StatefulSet", STATEFUL_SET),
];
const SETTINGS: &str = "argo-events-controller-config";

/// Every engine of these tests. The controller's configuration is the example's, unless the test has its own.
fn start(t: &Test) -> Engine<'_> {
    if !t.exists("ConfigMap", SETTINGS) {
        configure(t, read_yaml("examples/nats/config.yaml").remove(0));
    }
    t.engine().rule_file("rules/nats.yaml").set("nats.namespace=$NS").least_privilege().start()
}

fn configure(t: &Test, mut settings: Value) {
    settings["metadata"]["namespace"] = json!("$NS");
    t.apply(settings);
}

fn apply_bus(t: &Test, name: &str, spec: impl Document) -> Value {
    let (metadata, spec) = (json!({"name": name}), yaml(spec));
    // An apply would turn a map that it empties into null.
    if t.exists("EventBus", name) {
        return t.json_patch("EventBus", name, json!([{"op": "replace", "path": "/spec", "value": spec}]));
    }
    t.apply(
        json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "EventBus", "metadata": metadata, "spec": spec}),
    )
}

fn apply_native(t: &Test, name: &str, native: impl Document) -> Value {
    apply_bus(t, name, json!({"nats": {"native": yaml(native)}}))
}

/// Applies a new native bus, and waits until it is deployed.
#[track_caller]
fn deploy(t: &Test, name: &str, native: impl Document) -> Value {
    apply_native(t, name, native);
    wait_reason(t, name, "Succeeded")
}

#[track_caller]
fn wait_reason(t: &Test, name: &str, reason: &str) -> Value {
    t.wait_condition("EventBus", name, json!({"type": "Deployed", "reason": reason}))
}

#[track_caller]
fn wait_failure(t: &Test, name: &str, reason: &str, message: &str) -> Value {
    let deployed = json!({"type": "Deployed", "status": "False", "reason": reason, "message": message});
    let bus = t.wait_condition("EventBus", name, deployed);
    assert_match(condition(&bus, "Configured"), "{status: 'True', reason: null}");
    bus
}

/// The objects that a bus controls, in the order of [`CHILDREN`].
fn children(t: &Test, bus: &str) -> Vec<Value> {
    let of_kind = |kind: &'static str| {
        let mut found = t.list(kind);
        found.retain(|object| object["metadata"]["ownerReferences"][0]["name"] == bus);
        found.iter_mut().for_each(|object| object["kind"] = json!(kind));
        found.into_iter().rev()
    };
    ["Service", "ConfigMap", "Secret", "StatefulSet"].into_iter().flat_map(of_kind).collect()
}

fn child_names(t: &Test, bus: &str) -> Vec<String> {
    children(t, bus).iter().map(|child| child["metadata"]["name"].as_str().unwrap().into()).collect()
}

/// The token of the bus `a`, after asserting that both Secrets hold it.
#[track_caller]
fn token(t: &Test) -> String {
    let client = secret_text(&t.get("Secret", CLIENT), "client-auth");
    let token = client.strip_prefix("token: \"").and_then(|rest| rest.strip_suffix('"')).unwrap();
    let server = secret_text(&t.get("Secret", SERVER), "auth");
    assert_eq!(server, format!("authorization {{\n  token: \"{token}\"\n}}"));
    token.into()
}

fn stan_config(t: &Test, bus: &str) -> String {
    t.get("ConfigMap", &format!("eventbus-{bus}-stan-configmap"))["data"]["stan-config"]
        .as_str()
        .unwrap()
        .into()
}

/// Labels or annotations, without the engine's own.
fn unmarked(map: &Value) -> Value {
    let entries = map.as_object().into_iter().flatten();
    entries
        .filter(|(key, _)| !key.starts_with("krule.dev/"))
        .map(|(key, value)| (key, value.clone()))
        .collect()
}

/// Makes a failing bus be tried again now, not when its back-off ends.
fn retry(t: &Test, name: &str) {
    let version = t.get("EventBus", name)["metadata"]["resourceVersion"].take();
    t.patch("EventBus", name, json!({"metadata": {"annotations": {"retry": version}}}));
}
