//! Buses that argo-events made.

use super::*;

const TOKEN: &str = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ01";

/// Stores children as argo-events does: by POST, after the bus has been given the finalizer.
pub fn stage(t: &Test, bus: &str, children: impl IntoIterator<Item = Value>) {
    let owner = t.patch_as("argo-events", "EventBus", bus, "metadata: {finalizers: [eventbus-controller]}");
    for mut child in children {
        child["metadata"]["ownerReferences"] = json!([{
            "apiVersion": owner["apiVersion"], "kind": "EventBus", "name": bus, "uid": owner["metadata"]["uid"],
            "controller": true, "blockOwnerDeletion": true,
        }]);
        t.create_as("argo-events", child);
    }
}

/// All of each child that taking it over must not change.
pub fn essence(t: &Test, bus: &str) -> Vec<Value> {
    let essence = |child: Value| {
        let metadata = &child["metadata"];
        json!([
            metadata["uid"],
            metadata["generation"],
            unmarked(&metadata["labels"]),
            unmarked(&metadata["annotations"]),
            child["spec"],
            child["data"],
            child["status"]["updateRevision"],
        ])
    };
    children(t, bus).into_iter().map(essence).collect()
}

fn original_children() -> Vec<Value> {
    let mut children = yaml_all(include_str!("original.yaml"));
    children
        .iter_mut()
        .for_each(|child| child["metadata"]["annotations"]["resource-spec-hash"] = json!("1234"));
    children[2]["stringData"] = json!({"auth": format!("authorization {{\n  token: \"{TOKEN}\"\n}}")});
    children[3]["stringData"] = json!({"client-auth": format!("token: \"{TOKEN}\"")});
    children
}

/// On a cluster of its own, with a StatefulSet controller and without argo-events' other two kinds.
#[test]
fn a_bus_keeps_its_pods_and_token_and_can_be_changed_and_deleted() {
    let t = Test::private_with(Options::default());
    for definition in ["eventsources.argoproj.io", "sensors.argoproj.io"] {
        t.delete("CustomResourceDefinition", definition);
    }
    apply_native(&t, "a", "{auth: token, metadata: {annotations: {old: x}}}");
    let mut original = original_children();
    original[4]["spec"]["template"]["metadata"]["annotations"] = json!({"old": "x"});
    stage(&t, "a", original);
    t.wait_for("StatefulSet", STATEFUL_SET, |pods| pods["status"]["updateRevision"].is_string());
    let mut before = essence(&t, "a");

    let mut engine = start(&t);
    wait_reason(&t, "a", "Succeeded");
    let mut after = essence(&t, "a");
    // The staged ConfigMap has no text, so only its UID compares.
    assert_eq!(after.remove(1)[0], before.remove(1)[0]);
    assert_eq!(after, before);
    assert_eq!(token(&t), TOKEN);
    engine.settle();
    engine.proxy.forget();
    engine.restart();
    engine.settle();
    assert!(engine.proxy.writes().is_empty(), "{:#?}", engine.proxy.writes());

    apply_native(&t, "a", "auth: token");
    t.wait_match("StatefulSet", STATEFUL_SET, "spec: {template: {metadata: {annotations: null}}}");

    t.wait_gone("CustomResourceDefinition", "sensors.argoproj.io");
    t.delete("EventBus", "a");
    t.wait_gone("EventBus", "a");
    t.collect_garbage();
    eventually("the children to go", || children(&t, "a").is_empty());
}

#[test]
fn a_lost_server_secret_is_rebuilt_from_the_original_client_secret() {
    let t = Test::new();
    apply_native(&t, "a", "auth: token");
    stage(&t, "a", original_children().into_iter().filter(|child| child["metadata"]["name"] != SERVER));
    let _engine = start(&t);
    wait_reason(&t, "a", "Succeeded");
    assert_eq!(token(&t), TOKEN);
}

/// The engine deletes only children that it has marked, and it marks only those that the bus wants.
#[test]
fn a_child_that_was_unwanted_before_the_take_over_stays() {
    let t = Test::new();
    apply_native(&t, "a", "auth: none");
    stage(&t, "a", original_children());
    let left = t.get("Secret", CLIENT);
    let _engine = start(&t);
    assert_match(&wait_reason(&t, "a", "Succeeded"), "status: {config: {nats: {accessSecret: null}}}");
    assert_match(&t.get("Secret", SERVER), "data: {auth: ''}");
    assert_eq!(t.get("Secret", CLIENT), left);

    apply_native(&t, "a", "auth: token");
    t.wait_match("EventBus", "a", "status: {config: {nats: {auth: token}}}");
    assert_eq!(token(&t), TOKEN);
}
