//! What follows from a change to a bus, to its children or to the controller's configuration.

use super::*;

#[test]
fn scaling_changes_the_peers_and_restarts_no_pod() {
    let t = Test::new();
    let engine = start(&t);
    let status = deploy(&t, "a", "{}")["status"].take();
    let before = t.get("StatefulSet", STATEFUL_SET);
    let writes = engine.writes_after(|| apply_native(&t, "a", "{replicas: 5, maxMsgs: 0}"));
    assert_eq!(writes.len(), 2, "{writes:#?}");
    let after = t.wait_match("StatefulSet", STATEFUL_SET, "spec: {replicas: 5}");
    assert_eq!(after["spec"]["template"], before["spec"]["template"]);
    let config = stan_config(&t, "a");
    assert_eq!((config.matches("nats://").count(), config.matches("\"eventbus-a-stan-").count()), (5, 5));
    assert!(config.contains("max_msgs: 0\n"), "{config}");
    assert_eq!(t.get("EventBus", "a")["status"], status);
}

#[test]
fn the_parents_labels_go_to_three_children() {
    let t = Test::new();
    let engine = start(&t);
    deploy(&t, "a", "auth: token");
    t.patch("EventBus", "a", "metadata: {labels: {team: a, controller: x}, annotations: {note: x}}");
    let pods = t.wait_match("StatefulSet", STATEFUL_SET, "metadata: {labels: {team: a}}");
    assert_match(
        &pods["spec"]["template"],
        "metadata: {labels: {team: null, controller: eventbus-controller}}",
    );
    for child in children(&t, "a") {
        let labels =
            json!({"team": (child["kind"] != "Secret").then_some("a"), "controller": "eventbus-controller"});
        assert_match(&child["metadata"], json!({"labels": labels, "annotations": {"note": null}}));
    }
    let writes = engine.writes_after(|| t.patch("EventBus", "a", "metadata: {labels: {team: null}}"));
    assert_eq!(writes.len(), 3, "{writes:#?}");
    children(&t, "a").iter().for_each(|child| assert_match(child, "metadata: {labels: {team: null}}"));
}

#[test]
fn turning_auth_off_and_on_draws_a_new_token() {
    let t = Test::new();
    let _engine = start(&t);
    deploy(&t, "a", "auth: token");
    let first = token(&t);
    apply_native(&t, "a", "auth: none");
    t.wait_match("EventBus", "a", "status: {config: {nats: {auth: none, accessSecret: null}}}");
    assert!(!t.exists("Secret", CLIENT));
    assert_match(&t.get("Secret", SERVER), "{metadata: {annotations: {strategy: none}}, data: {auth: ''}}");
    apply_native(&t, "a", "auth: token");
    t.wait_match("EventBus", "a", "status: {config: {nats: {auth: token}}}");
    assert_ne!(token(&t), first);
    assert_match(&t.get("StatefulSet", STATEFUL_SET), "metadata: {generation: 1}");
}

#[test]
fn the_token_outlives_either_secret() {
    let t = Test::new();
    let mut engine = start(&t);
    deploy(&t, "a", "auth: token");
    let first = token(&t);
    for name in [CLIENT, SERVER] {
        t.delete("Secret", name);
        t.wait("Secret", name);
        assert_eq!(token(&t), first, "after the loss of {name}");
    }
    engine.writes_after(|| t.patch("Secret", CLIENT, r#"stringData: {client-auth: 'token: "other"'}"#));
    assert_eq!(token(&t), first, "the server's wins");

    t.patch("Secret", SERVER, "stringData: {auth: no token here}");
    t.wait_condition("EventBus", "a", "{type: Deployed, status: 'False'}");
    t.delete("Secret", SERVER);
    wait_reason(&t, "a", "Succeeded");
    assert_eq!(token(&t), first);

    engine.terminate();
    t.delete("Secret", CLIENT);
    t.delete("Secret", SERVER);
    engine.start();
    t.wait("Secret", CLIENT);
    assert_ne!(token(&t), first);
}

#[test]
fn hand_edits_are_undone() {
    let t = Test::new();
    let _engine = start(&t);
    deploy(&t, "a", "{}");
    let config = stan_config(&t, "a");
    t.patch("StatefulSet", STATEFUL_SET, "{metadata: {labels: {theirs: kept}}, spec: {replicas: 1}}");
    t.wait_match("StatefulSet", STATEFUL_SET, "{metadata: {labels: {theirs: kept}}, spec: {replicas: 3}}");
    t.patch("ConfigMap", CONFIG_MAP, "{metadata: {annotations: null}, data: {stan-config: edited}}");
    t.wait_match("ConfigMap", CONFIG_MAP, json!({"data": {"stan-config": config}}));
    t.patch("Service", SERVICE, "{metadata: {annotations: null}, spec: {selector: {owner-name: b}}}");
    t.wait_match("Service", SERVICE, "spec: {selector: {owner-name: a}}");
    t.patch("StatefulSet", STATEFUL_SET, "{metadata: {annotations: null}, spec: {replicas: 9}}");
    t.wait_match("StatefulSet", STATEFUL_SET, "spec: {replicas: 3}");
}

#[test]
fn a_dropped_setting_leaves_the_pods() {
    let t = Test::new();
    let _engine = start(&t);
    deploy(&t, "a", "{serviceAccountName: bus, nodeSelector: {pool: bus}}");
    apply_native(&t, "a", "{}");
    let bare = "spec: {template: {spec: {serviceAccountName: null, nodeSelector: null}}}";
    t.wait_match("StatefulSet", STATEFUL_SET, bare);
}

#[test]
fn going_exotic_deletes_the_children() {
    let t = Test::new();
    let _engine = start(&t);
    deploy(&t, "a", "auth: token");
    apply_bus(&t, "a", "nats: {exotic: {url: u, clusterID: c}}");
    let bus = wait_reason(&t, "a", "Skipped");
    assert_eq!(bus["status"]["config"], yaml("nats: {url: u, clusterID: c}"));
    assert_eq!(child_names(&t, "a"), [""; 0]);
}

#[test]
fn the_images_follow_the_controllers_configuration() {
    let t = Test::new();
    let _engine = start(&t);
    let set = |text: &str| t.patch("ConfigMap", SETTINGS, json!({"data": {"controller-config.yaml": text}}));
    let entry = |version: &str, image: &str| {
        format!("{{version: {version}, natsStreamingImage: {image}, metricsExporterImage: {image}-metrics}}")
    };
    let other = entry("0.21.0", "old");
    set(&format!("eventBus: {{nats: {{versions: [{other}]}}}}"));
    apply_native(&t, "a", "auth: token");
    let wait_unbuilt =
        || wait_failure(&t, "a", "BuildStatefulSetFailed", "Failed to build a statefulset spec");
    wait_unbuilt();
    assert_eq!(child_names(&t, "a"), [SERVICE, CONFIG_MAP, SERVER, CLIENT]);

    let versions = [other, entry("0.22.1", "first"), entry("0.22.1", "second")].join(", ");
    set(&format!("eventBus: {{nats: {{versions: [{versions}]}}}}"));
    wait_reason(&t, "a", "Succeeded");
    let pods = t.get("StatefulSet", STATEFUL_SET);
    assert_match(&pods["spec"]["template"], "spec: {containers: [{image: first}, {image: first-metrics}]}");

    set("not: [yaml");
    wait_unbuilt();
    assert_eq!(t.get("StatefulSet", STATEFUL_SET), pods);
}
