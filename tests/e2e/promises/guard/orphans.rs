//! Children that were asked to outlive their parent.

use super::*;

const FAR: &str = r#"
    children:
      data:
        template: {apiVersion: v1, kind: ConfigMap, metadata: {name: "{{parent.metadata.name}}", namespace: $NS-far}}
"#;

#[test]
fn on_delete_orphan_holds_however_it_came_to_the_step() {
    let orphan = |spec: &str| with_key(spec, "onDelete: orphan");
    let fixed = with_key(CLAIM, "update: false");
    let stopped =
        with_setting(&orphan(CLAIM), "lookups: {gone: {apiVersion: v1, kind: ConfigMap, name: gone}}");
    for (before, after) in [
        (fixed.clone(), orphan(&fixed)),
        (CLAIM.into(), orphan(CLAIM).replace("\"!$.parent.spec.bare\"", "false")),
        (CLAIM.into(), with_key(&stopped, "after: [lookups.gone]")),
        (CLAIM.into(), orphan(CLAIM).replace("slow", "immutable")),
        (orphan(CLAIM), COPY.into()),
        (orphan(CLAIM), CLAIM.replace("      data:\n", "      other:\n").replace("-data", "-other")),
    ] {
        let t = Test::new();
        let mut engine = fleet(&t, &before, 1);
        let uid = t.uid(PVC, "w0-data");
        edit_while_down(&mut engine, &after);
        t.delete("Widget", "w0");
        t.wait_gone("Widget", "w0");
        engine.settle();
        // With no owner reference, garbage collection has no claim on it either.
        let kept = json!({"metadata": {"uid": uid, "ownerReferences": null, "deletionTimestamp": null}});
        assert!(is_match(&t.get(PVC, "w0-data"), kept), "{after}");
    }
}

#[test]
fn cascade_orphan_is_honoured_though_krule_was_down_and_a_plain_deletion_is_too() {
    let t = Test::new();
    let mut engine = demo(&t, FAR).namespace(&t.make_namespace("$NS-far")).least_privilege().start();
    t.collect_garbage();
    for name in ["kept", "gone", "foreground"] {
        widget(&t, name, "{}");
        wait_done(&t, name);
    }
    engine.kill();
    t.delete_with("Orphan", "Widget", "kept");
    t.delete("Widget", "gone");
    t.delete_with("Foreground", "Widget", "foreground");
    for name in ["kept", "foreground"] {
        t.wait_match("Widget", name, "metadata: {finalizers: [krule.dev/demo]}");
    }
    engine.start();
    for name in ["kept", "gone", "foreground"] {
        t.wait_gone("Widget", name);
    }
    assert_eq!(
        ["kept", "gone", "foreground"].map(|name| t.exists("ConfigMap", &format!("$NS-far/{name}"))),
        [true, false, false]
    );
    wait_until(
        "the sentinels to go",
        || t.names("ControllerRevision"),
        |names| *names == ["krule-rule-demo"],
    );
}

#[test]
fn roles_that_lack_the_sentinel_make_no_child_that_could_not_be_orphaned() {
    let t = Test::new();
    let role = "
        kind: ClusterRole
        rules: [{apiGroups: [$GROUP, ''], resources: [widgets, widgets/status, configmaps, events], verbs: ['*']}]";
    let _engine = demo(&t, FAR).namespace(&t.make_namespace("$NS-far")).rbac(role).start();
    widget(&t, "a", "{}");
    assert_contains(&wait_reason(&t, "a", "Forbidden"), "controllerrevisions");
    assert!(!t.exists("ConfigMap", "$NS-far/a"));
    t.delete("Widget", "a");
    t.wait_gone("Widget", "a");
}
