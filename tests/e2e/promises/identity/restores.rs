//! Objects that a backup tool brings back, with their marks and with no owner.

use super::*;

const SPEC: &str = r#"
    children:
      data:
        ready: true
        template:
          apiVersion: v1
          kind: PersistentVolumeClaim
          metadata: {name: "{{parent.metadata.name}}"}
          spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
      login:
        template:
          apiVersion: v1
          kind: Secret
          metadata: {name: "{{parent.metadata.name}}"}
          stringData: {password: {$once: "{{random 16}}"}}
"#;
const KINDS: [&str; 2] = ["PersistentVolumeClaim", "Secret"];

/// Creates the object anew under `place`, a namespace and a name, and then puts its `managedFields` back.
fn restore(t: &Test, object: &Value, place: &str) -> Value {
    let ((namespace, name), was) = (place.split_once('/').unwrap(), &object["metadata"]);
    let mut copy = object.clone();
    copy["metadata"] = json!({"namespace": namespace, "name": name, "labels": was["labels"], "annotations": was["annotations"]});
    t.apply_as("backup", copy);
    t.patch(
        object["kind"].as_str().unwrap(),
        place,
        json!({"metadata": {"managedFields": was["managedFields"]}}),
    )
}

#[test]
fn copies_in_another_namespace_are_left_alone_until_their_own_parent_takes_them() {
    for has_provenance in [true, false] {
        let t = Test::new();
        let engine = demo(&t, SPEC).namespace(&t.make_namespace("$NS-copy")).start();
        widget(&t, "a", "{}");
        wait_done(&t, "a");
        let originals = KINDS.map(|kind| t.get(kind, "a"));
        engine.assert_quiet(|| {
            for mut original in originals.clone() {
                if !has_provenance {
                    original["metadata"]["annotations"]
                        .as_object_mut()
                        .unwrap()
                        .remove("krule.dev/provenance");
                }
                restore(&t, &original, "$NS-copy/a");
            }
            nudge(&t, "a");
        });

        let uid = restore(&t, &t.get("Widget", "a"), "$NS-copy/a")["metadata"]["uid"].clone();
        let taken = json!({"metadata": {"ownerReferences": [{"uid": uid}], "labels": {"krule.dev/parent": "$NS-copy.a"}}});
        let [_, login] = KINDS.map(|kind| t.wait_match(kind, "$NS-copy/a", &taken));
        assert_eq!(login["data"], originals[1]["data"]);
        engine.settle();
        assert_no_deletes(&engine);
        assert_eq!(KINDS.map(|kind| t.get(kind, "a")), originals);
    }
}

#[test]
fn a_copy_under_another_name_is_neither_pruned_nor_deleted_with_the_parent() {
    let t = Test::new();
    let spec = SPEC.replace("name}}\"}", "name}}\", namespace: $NS-far}");
    let engine = demo(&t, &spec).namespace(&t.make_namespace("$NS-far")).start();
    widget(&t, "a", "{}");
    wait_done(&t, "a");
    let copy = restore(&t, &t.get("Secret", "$NS-far/a"), "$NS-far/spare");
    engine.assert_quiet(|| nudge(&t, "a"));
    t.delete("Widget", "a");
    t.wait_gone("Widget", "a");
    assert_eq!((t.find("Secret", "$NS-far/a"), t.get("Secret", "$NS-far/spare")), (None, copy));
}

#[test]
fn a_restored_child_that_is_never_updated_goes_with_its_parent() {
    let t = Test::new();
    t.apply(
        "{apiVersion: v1, kind: ConfigMap, data: {k: restored}, metadata: {name: a,
          labels: {krule.dev/rule: demo, krule.dev/parent: $NS.a}, annotations: {krule.dev/owner: demo/copy/$NS/a}}}",
    );
    let mut engine = demo(&t, &COPY.replace("copy:", "copy:\n        update: false")).start();
    t.collect_garbage();
    let uid = widget(&t, "a", "data: {k: new}")["metadata"]["uid"].clone();
    t.wait_match(
        "ConfigMap",
        "a",
        json!({"metadata": {"ownerReferences": [{"uid": uid}]}, "data": {"k": "restored"}}),
    );
    assert_quiet_restart(&mut engine);
    t.delete("Widget", "a");
    t.wait_gone("ConfigMap", "a");
}
