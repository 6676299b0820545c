//! Promise 4: an object that this parent does not control is never written.

use super::*;

#[test]
fn an_object_that_appears_just_before_the_create_is_left_alone() {
    let t = Test::new();
    let engine = demo(&t, COPY).start();
    let create = engine.proxy.on("PATCH", "/configmaps/a?").once().hold();
    widget(&t, "a", "data: {k: ours}");
    create.wait();
    let theirs = config_map(&t, "a", "k: theirs");
    create.release();
    wait_reason(&t, "a", "NotOwned");
    assert_eq!(t.get("ConfigMap", "a"), theirs);

    t.delete("ConfigMap", "a");
    t.wait_match("ConfigMap", "a", "data: {k: ours}");
}

#[test]
fn an_object_swapped_in_before_an_update_or_a_delete_is_left_alone() {
    let t = Test::new();
    let engine = demo(&t, &COPY.replace("copy:", "copy:\n        when: $.parent.spec.data")).start();
    for (name, verb, edit, outcome) in
        [("a", "PATCH", "data: {k: new}", "NotOwned"), ("b", "DELETE", "{}", "Done")]
    {
        widget(&t, name, "data: {k: ours}");
        wait_done(&t, name);
        let write = engine.proxy.on(verb, "/configmaps/").once().hold();
        widget(&t, name, edit);
        write.wait();
        t.delete("ConfigMap", name);
        let theirs = config_map(&t, name, "k: theirs");
        write.release();
        wait_reason(&t, name, outcome);
        assert_eq!(t.get("ConfigMap", name), theirs);
    }
}

#[test]
fn a_late_update_does_not_bring_a_deleted_child_back() {
    let t = Test::new();
    let engine = demo(&t, COPY).start();
    widget(&t, "a", "data: {k: old}");
    wait_done(&t, "a");
    let update = engine.proxy.on("PATCH", "/configmaps/").once().hold();
    widget(&t, "a", "data: {k: new}");
    update.wait();
    engine.kill();
    t.delete("ConfigMap", "a");
    update.release();
    eventually("the update to be answered", || engine.proxy.is_answered());
    assert!(!t.exists("ConfigMap", "a"));
}

#[test]
fn adopt_takes_a_free_object_but_not_another_parents() {
    let t = Test::new();
    let spec = r#"
        children:
          shared:
            adopt: true
            template: {apiVersion: v1, kind: ConfigMap, metadata: {name: shared}, data: {by: "{{parent.metadata.name}}"}}
    "#;
    let engine = demo(&t, spec).start();
    let uid = config_map(&t, "shared", "theirs: x")["metadata"]["uid"].clone();
    widget(&t, "a", "{}");
    wait_done(&t, "a");
    widget(&t, "b", "{}");
    wait_reason(&t, "b", "NotOwned");
    t.delete("Widget", "b");
    engine.settle();
    assert_match(
        &t.get("ConfigMap", "shared"),
        json!({"metadata": {"uid": uid}, "data": {"by": "a", "theirs": "x"}}),
    );
}

#[test]
fn late_writes_to_a_parent_neither_revive_it_nor_reach_its_namesake() {
    let t = Test::new();
    let engine = demo(&t, "{finalizer: {}, status: {fields: {uid: '{{parent.metadata.uid}}'}}}").start();
    let finalizer = engine.proxy.on("PATCH", "/widgets/a?").once().hold();
    widget(&t, "a", "{}");
    finalizer.wait();
    t.delete("Widget", "a");
    finalizer.release();
    engine.settle();
    assert!(!t.exists("Widget", "a"));

    let status = engine.proxy.on("PATCH", "/widgets/b/status?").once().hold();
    widget(&t, "b", "{}");
    status.wait();
    engine.kill();
    t.patch("Widget", "b", "metadata: {finalizers: null}");
    t.delete("Widget", "b");
    let namesake = widget(&t, "b", "{}");
    status.release();
    eventually("the status write to be answered", || engine.proxy.is_answered());
    assert_eq!(t.get("Widget", "b"), namesake);
}

#[test]
fn orphans_stay_orphans_and_a_restored_parent_takes_them_back() {
    let t = Test::new();
    let spec = r#"
        parent: {apiVersion: v1, kind: ConfigMap}
        status: null
        children:
          secret: {template: {apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {token: {$once: "{{random 32}}"}}}}
    "#;
    let engine = t.engine().rule("demo", rule("demo", spec)).start();
    config_map(&t, "a", "{}");
    let secret = t.wait("Secret", "a");
    engine.settle();

    // The engine sees the child lose its owner, and does not see that the parent is gone.
    let late = engine.proxy.on("WATCH", "/configmaps?").hold_events();
    let passes = engine.rule("demo")["passes"].clone();
    t.delete_with("Orphan", "ConfigMap", "a");
    t.wait_gone("ConfigMap", "a");
    eventually("a pass", || engine.rule("demo")["passes"] != passes);
    late.release();
    engine.settle();
    assert_eq!(engine.proxy.find("WRITE", "/secrets/").len(), 1);
    assert_match(&t.get("Secret", "a"), "metadata: {ownerReferences: null}");

    let owner = config_map(&t, "a", "{}")["metadata"]["uid"].clone();
    let metadata = json!({"uid": secret["metadata"]["uid"], "ownerReferences": [{"uid": owner}]});
    t.wait_match("Secret", "a", json!({"metadata": metadata, "data": secret["data"]}));
}

#[test]
fn a_mirror_of_a_child_is_not_a_child() {
    let t = Test::new();
    let other = t.make_namespace("$NS-other");
    let engine = demo(&t, &format!("{COPY}    finalizer: {{}}")).namespace(&other).start();
    widget(&t, "a", "data: {k: v}");
    let marks = t.wait("ConfigMap", "a")["metadata"].clone();
    let metadata = json!({"name": "a", "namespace": other, "labels": marks["labels"], "annotations": marks["annotations"]});
    let mirror = t.apply_as("mirror", json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}));
    engine.settle();
    t.delete("Widget", "a");
    t.wait_gone("Widget", "a");
    assert_eq!(t.get("ConfigMap", "$NS-other/a"), mirror);
}

#[test]
fn a_shared_finalizer_is_left_on_a_parent_that_does_not_match() {
    let t = Test::new();
    let spec = "{parent: {apiVersion: $GROUP/v1, kind: Widget, selector: {by: us}}, finalizer: {name: example.com/shared}}";
    let mut engine = demo(&t, spec).start();
    t.apply("{apiVersion: $GROUP/v1, kind: Widget, metadata: {name: a, labels: {by: us}}}");
    wait_done(&t, "a");
    engine.assert_quiet(|| {
        t.patch("Widget", "a", "metadata: {labels: {by: them}}");
        t.delete("Widget", "a");
    });
    assert_quiet_restart(&mut engine);
    assert_match(&t.get("Widget", "a"), "metadata: {finalizers: [example.com/shared]}");
}
