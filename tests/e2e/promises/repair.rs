//! Promise 2: the rule's fields are put back, and everybody else's are left alone.

use std::time::Duration;

use super::*;

const WEB: &str = r#"
    children:
      deployment:
        ready: true
        template:
          apiVersion: apps/v1
          kind: Deployment
          metadata: {name: web}
          spec:
            replicas: {$once: 1}
            strategy: {type: "{{default parent.spec.strategy 'RollingUpdate'}}"}
            selector: {matchLabels: {app: web}}
            template:
              metadata: {labels: {app: web}}
              spec:
                containers:
                  - {name: web, image: "{{parent.spec.image}}", env: [{name: A, value: a}, {name: B, value: b}]}
      service:
        template: {apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{name: http, port: 80}]}}
"#;
const CONTAINER: &str = "/spec/template/spec/containers/0";

#[track_caller]
fn wait_container(t: &Test, pattern: &str) -> Value {
    t.wait_match(
        "Deployment",
        "web",
        json!({"spec": {"template": {"spec": {"containers": [yaml(pattern)]}}}}),
    )
}

#[test]
fn edits_are_undone_and_other_writers_fields_stay() {
    let t = Test::new();
    let mut engine = demo(&t, COPY).start();
    widget(&t, "a", "data: {one: '1', two: '2'}");
    t.wait("ConfigMap", "a");
    for edit in ["data: {one: edited, theirs: x}", "data: {two: null}", "data: {one: null, two: null}"] {
        t.patch("ConfigMap", "a", edit);
        t.wait_match("ConfigMap", "a", "data: {one: '1', two: '2', theirs: x}");
    }
    widget(&t, "a", "data: {one: '1'}");
    t.wait_match("ConfigMap", "a", "data: {one: '1', two: null, theirs: x}");
    engine.assert_quiet(|| t.patch("ConfigMap", "a", "{metadata: {labels: {theirs: x}}, data: {theirs: z}}"));

    engine.terminate();
    t.patch("ConfigMap", "a", "data: {one: edited}");
    engine.start();
    t.wait_match("ConfigMap", "a", "data: {one: '1', theirs: z}");
}

#[test]
fn a_fight_is_slowed_and_reported_and_no_event_is_dropped() {
    let t = Test::new();
    let spec = COPY.replace("copy:", "copy:\n        ready: $.self.data.ready");
    let engine = demo(&t, &spec).start();
    widget(&t, "a", "data: {k: ours}");
    t.wait("ConfigMap", "a");
    // The first rounds wait for the repair, so that the fight happens however fast this machine is.
    for round in 0..200 {
        t.patch("ConfigMap", "a", "data: {k: theirs}");
        if round < 6 {
            t.wait_match("ConfigMap", "a", "data: {k: ours}");
        }
    }
    t.patch("ConfigMap", "a", "data: {ready: 'true'}");
    wait_done(&t, "a");
    t.wait_match("ConfigMap", "a", "data: {k: ours}");
    assert_contains(t.wait_event("Widget", "a", "Contested")["message"].as_str().unwrap(), "ConfigMap");
    let repairs = engine.logs(r#""message":"repaired""#).len();
    let writes = engine.proxy.find("WRITE", "/configmaps/").len();
    assert!(repairs < 20 && writes < 70, "{repairs} repairs in {writes} writes");
}

#[test]
fn new_values_for_a_secret_are_updates_and_only_drift_is_a_repair() {
    let t = Test::new();
    let engine = demo(&t, &COPY.replace("ConfigMap", "Secret")).start();
    for value in ["b25l", "dHdv", "b25l"] {
        widget(&t, "a", json!({"data": {"k": value}}));
        t.wait_match("Secret", "a", json!({"data": {"k": value}}));
    }
    t.patch("Secret", "a", "stringData: {k: theirs}");
    engine.wait_log(r#""message":"repaired""#);
    t.wait_match("Secret", "a", "data: {k: b25l}");
    let count = |did| engine.logs(&format!(r#""message":"{did}""#)).len();
    assert_eq!((count("updated"), count("repaired")), (2, 1));
}

#[test]
fn an_autoscalers_replicas_survive_a_new_image_even_on_a_stale_cache() {
    let t = Test::new();
    let engine = demo(&t, WEB).start();
    widget(&t, "a", "image: v1");
    wait_done(&t, "a");
    engine.assert_quiet(|| t.patch_as("autoscaler", "Deployment", "web", "spec: {replicas: 5}"));
    widget(&t, "a", "image: v2");
    assert_eq!(wait_container(&t, "image: v2")["spec"]["replicas"], 5);

    engine.proxy.on("WATCH", "/deployments?").hold_events();
    t.patch_as("autoscaler", "Deployment", "web", "spec: {replicas: 7}");
    widget(&t, "a", "image: v3");
    assert_eq!(wait_container(&t, "image: v3")["spec"]["replicas"], 7);
    let stored =
        engine.proxy.find("WRITE", "/deployments/").into_iter().filter(|write| write.status < Some(300));
    assert_eq!(stored.map(|write| write.body["spec"]["replicas"].clone()).collect::<Vec<_>>(), [1, 5, 7]);
}

#[test]
fn edits_that_make_every_apply_invalid_are_undone_in_place() {
    let t = Test::new();
    let mut engine = demo(&t, WEB).start();
    widget(&t, "a", "image: v1");
    wait_done(&t, "a");

    t.json_patch("Service", "web", "[{op: replace, path: /spec/ports/0/port, value: 81}]");
    t.wait_match("Service", "web", "spec: {ports: [{name: http, port: 80}]}");

    let env = format!("{CONTAINER}/env");
    let from = json!({"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}});
    let edit = json!([
        {"op": "replace", "path": format!("{env}/0"), "value": from},
        {"op": "add", "path": format!("{env}/-"), "value": {"name": "THEIRS", "value": "x"}},
    ]);
    t.json_patch("Deployment", "web", edit);
    wait_container(&t, "env: [{name: A, value: a, valueFrom: null}, {name: B}, {name: THEIRS}]");

    t.json_patch(
        "Deployment",
        "web",
        json!([{"op": "move", "from": format!("{env}/1"), "path": format!("{env}/0")}]),
    );
    wait_container(&t, "env: [{name: A}, {name: THEIRS}, {name: B}]");

    widget(&t, "a", "{image: v1, strategy: Recreate}");
    t.wait_match("Deployment", "web", "spec: {strategy: {type: Recreate, rollingUpdate: null}}");
    wait_done(&t, "a");
    assert_no_deletes(&engine);
    assert_quiet_restart(&mut engine);
}

#[test]
fn a_child_that_lost_its_marks_is_repaired_in_place() {
    let t = Test::new();
    let mut engine = demo(&t, COPY).start();
    widget(&t, "a", "data: {one: '1', two: '2'}");
    // A version mark has the time of its write.
    let timeless = |mut child: Value| {
        if let Some(mark) = child.pointer_mut("/metadata/annotations/krule.dev~1provenance") {
            *mark = serde_json::from_str(mark.as_str().unwrap()).unwrap();
            mark["writtenBy"] = mark["writtenBy"]["version"].take();
            mark["addedBy"] = Value::Null;
        }
        child
    };
    let original = timeless(t.wait("ConfigMap", "a"));
    let is_whole = |child: &Value| {
        let child = timeless(child.clone());
        let managers = child["metadata"]["managedFields"].as_array().into_iter().flatten();
        let same = |field| child["metadata"][field] == original["metadata"][field];
        ["uid", "labels", "annotations", "ownerReferences"].into_iter().all(same)
            && managers.into_iter().any(|entry| entry["manager"] == "krule/demo")
    };
    for is_running in [true, false] {
        for loss in ["labels: null", "annotations: null", "ownerReferences: null", "managedFields: [{}]"] {
            engine.settle();
            if !is_running {
                engine.terminate();
            }
            assert!(!is_whole(&t.patch("ConfigMap", "a", json!({"metadata": yaml(loss)}))));
            if !is_running {
                engine.start();
            }
            t.wait_for("ConfigMap", "a", is_whole);
        }
    }
    // The server gave every field to `before-first-apply` as well, which would keep this one for ever.
    widget(&t, "a", "data: {one: '1'}");
    t.wait_match("ConfigMap", "a", "data: {two: null}");
    assert_eq!(t.names("ConfigMap"), ["a"]);
}

#[test]
fn fields_of_an_earlier_controller_are_taken_over() {
    let t = Test::new();
    let mut engine = demo(&t, COPY).build();
    let uid = widget(&t, "a", "data: {one: '1', two: '2'}")["metadata"]["uid"].clone();
    let owner =
        json!({"apiVersion": "$GROUP/v1", "kind": "Widget", "name": "a", "uid": uid, "controller": true});
    let earlier = t.create_as(
        "earlier",
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "ownerReferences": [owner]},
               "data": {"one": "1", "two": "2", "obsolete": "x"}}),
    );
    t.patch_as("person", "ConfigMap", "a", "data: {theirs: x}");
    engine.start();
    t.wait_match("ConfigMap", "a", "data: {two: '2', obsolete: null, theirs: x}");
    widget(&t, "a", "data: {one: '1'}");
    let child = t.wait_match("ConfigMap", "a", "data: {two: null, theirs: x}");
    assert_eq!(child["metadata"]["uid"], earlier["metadata"]["uid"]);
    assert_quiet_restart(&mut engine);
}

#[test]
fn a_take_over_is_finished_although_another_writer_comes_between() {
    let t = Test::new();
    let engine = demo(&t, &COPY.replace("copy:", "copy:\n        adopt: true")).start();
    config_map(&t, "a", "{one: '1', two: '2'}");
    let applied =
        engine.proxy.on("PATCH", "force=true").when(|write| write.body["metadata"]["uid"].is_string());
    let applied = applied.once().hold_reply();
    widget(&t, "a", "data: {one: '1', two: '2'}");
    applied.wait();
    t.patch_as("other", "ConfigMap", "a", "data: {theirs: x}");
    applied.release();
    wait_done(&t, "a");
    widget(&t, "a", "data: {one: '1'}");
    t.wait_match("ConfigMap", "a", "data: {two: null, theirs: x}");
}

#[test]
fn silent_and_expired_watches_are_replaced_and_lost_changes_made_good() {
    let t = Test::new();
    let mut engine = demo(&t, COPY).start();
    widget(&t, "a", "data: {k: v}");
    wait_done(&t, "a");
    engine.settle();
    let lost = engine.proxy.on("WATCH", "").drop_events();
    t.delete("ConfigMap", "a");
    widget(&t, "b", "data: {k: v}");
    lost.wait_hits(2);
    lost.release();
    engine.proxy.expire_watches("/configmaps?");
    t.wait("ConfigMap", "a");
    engine.proxy.expire_watches("/widgets?");
    wait_done(&t, "b");

    engine.terminate();
    engine = t.engine().rule("demo", rule("demo", COPY)).args(&["--watch-timeout", "1s"]).build();
    // Held before it is silenced, so that no renewal can slip the deletion through.
    let held = engine.proxy.on("WATCH", "/configmaps?").once().hold_events();
    engine.start();
    engine.settle();
    t.delete("ConfigMap", "a");
    held.wait();
    engine.proxy.silence_watches("/configmaps?");
    t.wait("ConfigMap", "a");
}

#[test]
fn a_lookup_that_changed_unseen_is_read_again_after_its_watch_expires() {
    let t = Test::new();
    let spec = r#"
        lookups: {source: {apiVersion: v1, kind: ConfigMap, name: source}}
        children:
          copy: {template: {apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: "{{lookups.source.data}}"}}
    "#;
    let engine = demo(&t, spec).start();
    config_map(&t, "source", "k: one");
    widget(&t, "a", "{}");
    wait_done(&t, "a");
    let late = engine.proxy.on("WATCH", "/configmaps?").once().delay_events(Duration::from_millis(200));
    config_map(&t, "source", "k: two");
    late.wait();
    t.wait_for("Secret", "a", |secret| secret_text(secret, "k") == "two");

    let lost = engine.proxy.on("WATCH", "/configmaps?").once().drop_events();
    config_map(&t, "source", "k: three");
    lost.wait();
    engine.proxy.expire_watches("/configmaps?");
    t.wait_for("Secret", "a", |secret| secret_text(secret, "k") == "three");
}

#[test]
fn other_writers_conditions_and_finalizers_survive_a_race() {
    let t = Test::new();
    let engine = demo(&t, "finalizer: {}").start();
    let status = engine.proxy.on("PATCH", "/widgets/a/status?").once().hold();
    let finalizer = engine.proxy.on("PATCH", "/widgets/a?").once().hold();
    widget(&t, "a", "{}");
    finalizer.wait();
    t.patch("Widget", "a", "metadata: {finalizers: [example.com/theirs]}");
    finalizer.release();
    status.wait();
    t.patch_status("Widget", "a", "conditions: [{type: Theirs, status: 'True'}]");
    status.release();
    let expected = "{metadata: {finalizers: [example.com/theirs, krule.dev/demo]},
                     status: {conditions: [{type: Theirs}, {type: Ready}]}}";
    t.wait_match("Widget", "a", expected);
}
