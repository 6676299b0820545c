//! Bad specs and refused requests: what the status says, and what is left alone.

use super::*;

#[test]
fn an_invalid_bus_says_why_and_can_be_deleted() {
    let t = Test::new();
    let _engine = start(&t);
    let no_type =
        r#"invalid spec: either "nats", "jetstream", "jetstreamExotic", or "kafka" needs to be specified"#;
    let both = r#""spec.nats.native" and "spec.nats.exotic" can not be defined together"#;
    for (spec, message) in [
        ("{}", no_type),
        ("nats: {native: {}, exotic: {}}", both),
        ("nats: {}", r#"either "native" or "exotic" must be defined"#),
        ("nats: {exotic: {}}", r#""spec.nats.exotic.clusterID" is missing"#),
        ("nats: {exotic: {clusterID: c}}", r#""spec.nats.exotic.url" is missing"#),
        ("nats: {exotic: {clusterID: c, url: ''}}", r#""spec.nats.exotic.url" is missing"#),
    ] {
        apply_bus(&t, "a", spec);
        let conditions = json!([
            {"type": "Configured", "status": "False", "reason": "InvalidSpec", "message": message},
            {"type": "Deployed", "status": "Unknown", "reason": null, "message": null},
        ]);
        let bus = t.wait_match("EventBus", "a", json!({"status": {"conditions": conditions}}));
        assert_eq!(bus["status"]["config"], json!({}));
        assert_match(&bus, "metadata: {finalizers: [eventbus-controller]}");
        assert!(children(&t, "a").is_empty());
        t.delete("EventBus", "a");
        t.wait_gone("EventBus", "a");
    }
}

#[test]
fn a_bad_setting_stops_the_bus_at_its_step() {
    let t = Test::new();
    let _engine = start(&t);
    let duration = ("BuildConfigMapFailed", "Failed to build a configmap spec", 1);
    let auth = ("UnsupportedAuthStrategy", "Unsupported auth strategy", 2);
    let cases = [
        ("maxAge: 1d", duration),
        ("raftHeartbeatTimeout: '72'", duration),
        ("raftElectionTimeout: 1H", duration),
        ("raftLeaseTimeout: ''", duration),
        ("raftCommitTimeout: [1s]", duration),
        ("replicas: many", duration),
        ("auth: basic", auth),
        ("auth: ''", auth),
    ];
    for (index, (native, (reason, message, made))) in cases.into_iter().enumerate() {
        let name = format!("b{index}");
        apply_native(&t, &name, native);
        assert_eq!(wait_failure(&t, &name, reason, message)["status"]["config"], json!({}));
        let kinds: Vec<_> = children(&t, &name).iter().map(|child| child["kind"].clone()).collect();
        assert_eq!(kinds, ["Service", "ConfigMap"][..made], "{native}");
    }
}

#[test]
fn a_bad_edit_leaves_a_healthy_bus_running() {
    let t = Test::new();
    let _engine = start(&t);
    let good = "{auth: token, persistence: {volumeSize: 1Gi}}";
    let config = deploy(&t, "a", good)["status"]["config"].take();
    let before = children(&t, "a");
    for (spec, deployed) in [
        ("nats: {native: {}, exotic: {url: u, clusterID: c}}", "{type: Deployed, status: Unknown}"),
        ("nats: {native: {auth: basic}}", "{type: Deployed, reason: UnsupportedAuthStrategy}"),
        ("{}", "{type: Deployed, status: Unknown}"),
        (
            "nats: {native: {auth: token, persistence: {volumeSize: 2Gi}}}",
            "{type: Deployed, status: 'False', reason: UpdateStatefulSetFailed, message: Failed to update a statefulset}",
        ),
    ] {
        apply_bus(&t, "a", spec);
        let bus = t.wait_condition("EventBus", "a", deployed);
        assert_eq!(condition(&bus, "Configured")["status"] == "False", deployed.contains("Unknown"));
        assert_eq!(bus["status"]["config"], config, "{spec}");
        assert_eq!(children(&t, "a"), before, "{spec}");
    }
    deploy(&t, "a", good);
}

#[test]
fn somebody_elses_object_is_left_alone() {
    let t = Test::new();
    let _engine = start(&t);
    let theirs =
        t.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": CONFIG_MAP}, "data": {"a": "b"}}));
    apply_native(&t, "a", "auth: token");
    wait_failure(&t, "a", "CreateConfigMapFailed", "Failed to create configmap");
    assert_eq!(t.get("ConfigMap", CONFIG_MAP), theirs);
    assert_eq!(child_names(&t, "a"), [SERVICE]);
    t.delete("ConfigMap", CONFIG_MAP);
    wait_reason(&t, "a", "Succeeded");
}

#[test]
fn each_refused_request_has_its_own_words() {
    // For each child: its name in reasons, and the messages for get, create and update.
    const WORDS: [[&str; 4]; 5] = [
        [
            "Service",
            "Get existing service failed",
            "Failed to create a service",
            "Failed to update existing service",
        ],
        [
            "ConfigMap",
            "Failed to get existing configmap",
            "Failed to create configmap",
            "Failed to update existing configmap",
        ],
        [
            "ServerAuthSecret",
            "Failed to get existing server auth secret",
            "Failed to create a server auth secret",
            "Failed to update the server auth secret",
        ],
        [
            "ClientAuthSecret",
            "Failed to get existing client auth secret",
            "Failed to create a client auth secret",
            "Failed to update the client auth secret",
        ],
        [
            "StatefulSet",
            "Failed to get existing statefulset",
            "Failed to create a statefulset",
            "Failed to update a statefulset",
        ],
    ];
    let t = Test::new();
    let engine = start(&t);
    let on = |verb, name| engine.proxy.on(verb, &format!("/{name}?"));
    let refusals = CHILDREN.map(|(_, name)| on("PATCH", name).status(403));
    apply_native(&t, "a", "auth: token");
    for (index, [what, get, create, _]) in WORDS.into_iter().enumerate() {
        wait_failure(&t, "a", &format!("Create{what}Failed"), create);
        assert_eq!(children(&t, "a").len(), index);
        // A child is read from the server only when its name turns out to be taken.
        let name = CHILDREN[index].1;
        let faults = [on("PATCH", name).status(409), on("GET", name).status(403)];
        refusals[index].release();
        retry(&t, "a");
        wait_failure(&t, "a", &format!("Get{what}Failed"), get);
        faults.iter().for_each(Fault::release);
        retry(&t, "a");
    }
    for ((kind, name), [what, _, _, update]) in CHILDREN.into_iter().zip(WORDS) {
        wait_reason(&t, "a", "Succeeded");
        let refusal = on("PATCH", name).status(403);
        t.patch(kind, name, "metadata: {labels: {owner-name: edited}}");
        wait_failure(&t, "a", &format!("Update{what}Failed"), update);
        refusal.release();
    }
    let refusal = engine.proxy.on("DELETE", CLIENT).status(403);
    apply_native(&t, "a", "auth: none");
    wait_failure(&t, "a", "DeleteClientAuthSecretFailed", "Failed to delete the client auth secret");
    refusal.release();
    t.wait_gone("Secret", CLIENT);
    assert!(engine.proxy.find("WRITE", "/events").is_empty());
}
