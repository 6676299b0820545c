//! JetStream, Kafka and exotic buses, and the hand-over between the two rules on that kind.

use super::*;

fn child_names(t: &Test, bus: &Value) -> Vec<String> {
    children(t, bus).iter().map(|child| name_of(child).into()).collect()
}

#[test]
fn credentials_are_drawn_once_and_either_secret_restores_the_login() {
    let t = Test::new();
    let mut engine = engine(&t).start();
    let writes = engine.writes_after(|| {
        put(&t, "EventBus", "default", JETSTREAM);
        wait_deployed(&t, "EventBus", "default");
    });
    assert_eq!(writes.len(), 7, "the finalizer, five children and the status: {writes:#?}");
    let (server, client) = (t.get("Secret", SERVER), t.get("Secret", CLIENT));
    let login = yaml(secret_text(&client, "client-auth"));
    let user = format!(r#"{{"user": {}, "pass": {}}}"#, login["username"], login["password"]);
    assert_contains(&secret_text(&server, "auth"), &user);

    put(&t, "EventBus", "default", "jetstream: {version: 2.9.16, replicas: 5}");
    t.wait_match("StatefulSet", STATEFUL_SET, "spec: {replicas: 5}");
    assert_restart_is_quiet(&mut engine);
    assert_eq!(t.get("Secret", SERVER)["data"], server["data"]);

    t.delete("Secret", CLIENT);
    assert_eq!(t.wait("Secret", CLIENT)["data"], client["data"]);
    t.delete("Secret", SERVER);
    assert_contains(&secret_text(&t.wait("Secret", SERVER), "auth"), &user);
}

#[test]
fn a_bus_that_changes_type_leaves_nothing_of_the_old_one() {
    let t = Test::new();
    let mut engine = engine(&t).start();
    let nats = ["stan-configmap", "client", "server", "stan-svc", "stan"];
    let jetstream = ["js-config", "js-client-auth", "js-server", "js-svc", "js"];
    let native = "nats: {native: {auth: token}}";
    for (spec, key, names, is_down) in [
        (native, "nats", &nats[..], false),
        (JETSTREAM, "jetstream", &jetstream, false),
        ("kafka: {url: 'kafka:9092'}", "kafka", &[], false),
        (JETSTREAM, "jetstream", &jetstream, false),
        (native, "nats", &nats, true),
        ("jetstreamExotic: {url: 'nats://far:4222'}", "jetstream", &[], true),
    ] {
        if is_down {
            engine.kill();
        }
        let bus = put(&t, "EventBus", "default", spec);
        if is_down {
            engine.start();
        }
        let names: Vec<_> = names.iter().map(|name| format!("eventbus-default-{name}")).collect();
        wait_until(spec, || child_names(&t, &bus), |found| *found == names);
        let bus = t.wait_for("EventBus", "default", |bus| bus["status"]["config"][key].is_object());
        assert_eq!(bus["status"]["config"].as_object().unwrap().len(), 1);
        assert_eq!(bus["metadata"]["finalizers"], json!(["eventbus-controller"]));
    }
    assert_restart_is_quiet(&mut engine);
    // The rule that the bus has left makes no request about it.
    engine.proxy.forget();
    t.patch("EventBus", "default", "metadata: {labels: {a: b}}");
    engine.settle();
    assert!(engine.proxy.requests().iter().all(Request::is_watch), "{:#?}", engine.proxy.requests());
}

#[test]
fn a_mistake_or_a_lost_configuration_leaves_a_running_bus_as_it_is() {
    let t = Test::new();
    let _engine = engine(&t).start();
    put(&t, "EventBus", "default", JETSTREAM);
    let bus = wait_deployed(&t, "EventBus", "default");
    let before = children(&t, &bus);
    for spec in
        ["jetstream: {version: 2.9.16, replicas: 2}", "jetstream: {version: 2.9}", "kafka: {topic: a}"]
    {
        put(&t, "EventBus", "default", spec);
        let invalid = wait_reason(&t, "EventBus", "default", "InvalidSpec");
        assert_eq!(
            (children(&t, &bus), &invalid["status"]["config"]),
            (before.clone(), &bus["status"]["config"])
        );
        put(&t, "EventBus", "default", JETSTREAM);
        wait_deployed(&t, "EventBus", "default");
    }
    t.delete("ConfigMap", SETTINGS);
    wait_reason(&t, "EventBus", "default", "JetStreamStatefulSetFailed");
    assert_eq!(children(&t, &bus), before);
}

/// Makes the claim that the StatefulSet controller would make for the bus `default`.
fn claim_for(t: &Test, stateful_set: &str) {
    let labels = t.wait("StatefulSet", stateful_set)["spec"]["selector"]["matchLabels"].take();
    t.create(json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data", "labels": labels},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
    }));
}

#[test]
fn the_key_of_a_store_lasts_as_long_as_its_claims() {
    let t = Test::new();
    let mut engine = engine(&t).start();
    let bus = put(&t, "EventBus", "default", JETSTREAM);
    claim_for(&t, STATEFUL_SET);
    let key = secret_text(&t.get("Secret", SERVER), "encryption");
    for other in ["{jetstream: {version: 2.9.16}, nats: {}}", "nats: {}", "kafka: {url: 'kafka:9092'}"] {
        put(&t, "EventBus", "default", other);
        wait_until(other, || child_names(&t, &bus), |names| *names == [SERVER]);
        assert_restart_is_quiet(&mut engine);
        put(&t, "EventBus", "default", JETSTREAM);
        t.wait("StatefulSet", STATEFUL_SET);
        assert_eq!(secret_text(&t.get("Secret", SERVER), "encryption"), key, "{other}");
    }
    put(&t, "EventBus", "default", "nats: {}");
    wait_until("the servers to go", || child_names(&t, &bus), |names| *names == [SERVER]);
    t.patch("PersistentVolumeClaim", "data", "metadata: {finalizers: null}");
    t.delete("PersistentVolumeClaim", "data");
    t.wait_gone("Secret", SERVER);
}

#[test]
fn a_typo_that_hides_the_claims_does_not_let_their_key_go() {
    let t = Test::new();
    let mut engine = engine(&t).start();
    let bus = put(&t, "EventBus", "default", JETSTREAM);
    claim_for(&t, STATEFUL_SET);
    put(&t, "EventBus", "default", "kafka: {url: 'kafka:9092'}");
    wait_until("the servers to go", || child_names(&t, &bus), |names| *names == [SERVER]);
    engine.terminate();
    let rule = std::fs::read_to_string("rules/jetstream.yaml").unwrap();
    engine.write_rule("jetstream", rule.replace("controller: eventbus-controller", "controller: eventbus"));
    engine.start();
    t.wait_match("Secret", SERVER, "metadata: {labels: {krule.dev/held: jetstream}}");
}

#[test]
fn a_bus_that_is_deleted_with_cascade_orphan_keeps_its_claims_though_krule_was_down() {
    let native = ("nats: {native: {persistence: {}}}", "eventbus-default-stan");
    for ((spec, stateful_set), retyped) in
        [(native, false), (native, true), ((JETSTREAM, STATEFUL_SET), false)]
    {
        let t = Test::new();
        t.collect_garbage();
        let mut engine = engine(&t).start();
        put(&t, "EventBus", "default", spec);
        claim_for(&t, stateful_set);
        if retyped {
            // This bus has no child left that could lose its owner.
            put(&t, "EventBus", "default", "kafka: {url: 'kafka:9092'}");
            t.wait_gone("StatefulSet", stateful_set);
        }
        engine.settle();
        engine.kill();
        t.delete_with("Orphan", "EventBus", "default");
        t.wait_match("EventBus", "default", "metadata: {finalizers: [eventbus-controller]}");
        engine.start();
        t.wait_gone("EventBus", "default");
        assert_match(&t.get("PersistentVolumeClaim", "data"), "metadata: {deletionTimestamp: null}");
    }
}

#[test]
fn a_deleted_bus_waits_for_its_clients_and_takes_its_claims() {
    let t = Test::new();
    let engine = engine(&t).start();
    put(&t, "EventBus", "default", JETSTREAM);
    put(&t, "EventSource", "a", WEBHOOK);
    put(&t, "Sensor", "a", LOGGER);
    wait_deployed(&t, "EventBus", "default");
    claim_for(&t, STATEFUL_SET);
    t.delete("EventBus", "default");
    for kind in ["EventSource", "Sensor"] {
        let client = wait_deployed(&t, kind, "a");
        assert_eq!(client["metadata"]["finalizers"], json!([format!("{}-controller", kind.to_lowercase())]));
        engine.wait_log(&format!("can not delete an EventBus with 1 {kind}s connected"));
        assert!(t.get("PersistentVolumeClaim", "data")["metadata"]["deletionTimestamp"].is_null());
        t.delete(kind, "a");
        t.wait_gone(kind, "a");
    }
    t.wait_gone("EventBus", "default");
    let claim = t.find("PersistentVolumeClaim", "data");
    assert!(claim.is_none_or(|claim| claim["metadata"]["deletionTimestamp"].is_string()));
}
