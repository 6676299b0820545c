//! An author's edit is no proof for what something else causes at the same time.

use super::*;

const SERVERS: &str = r#"
    children:
      data:
        onImmutable: recreate
        ready: true
        template:
          apiVersion: apps/v1
          kind: StatefulSet
          metadata: {name: "{{parent.metadata.name}}"}
          spec:
            serviceName: "{{default parent.spec.service 'one'}}"
            replicas: 2
            persistentVolumeClaimRetentionPolicy: {whenDeleted: "{{default parent.spec.policy 'Delete'}}", whenScaled: Delete}
            selector: {matchLabels: {app: db}}
            template: {metadata: {labels: {app: db}}, spec: {containers: [{name: db, image: "{{default parent.spec.image 'v1'}}"}]}}
"#;

#[test]
fn a_new_image_does_not_undo_a_scale_up() {
    let t = Test::new();
    let mut engine = fleet(&t, SERVERS, 1);
    engine.kill();
    t.kubectl(&["scale", "-n", "$NS", "statefulset", "w0", "--replicas=4"]);
    widget(&t, "w0", "image: v2");
    engine.start();
    assert_contains(&wait_reason(&t, "w0", "Held"), "scaled down");
    assert_match(&t.get("StatefulSet", "w0"), "spec: {replicas: 4}");
}

#[test]
fn a_new_image_does_not_recreate_what_somebody_has_replaced_by_hand() {
    let t = Test::new();
    let mut engine = fleet(&t, SERVERS, 1);
    engine.kill();
    let mut copy = t.get("StatefulSet", "w0");
    t.delete("StatefulSet", "w0");
    let metadata = copy["metadata"].as_object_mut().unwrap();
    metadata.retain(|key, _| ["name", "labels", "annotations", "ownerReferences"].contains(&key.as_str()));
    copy["spec"]["serviceName"] = json!("two");
    let uid = t.create_as("kubectl-create", copy)["metadata"]["uid"].take();
    engine.start();
    assert_contains(&wait_reason(&t, "w0", "Invalid"), "Another writer changed it");
    widget(&t, "w0", "image: v2");
    wait_reason(&t, "w0", "Held");
    assert_eq!(t.uid("StatefulSet", "w0"), uid);

    widget(&t, "w0", "{image: v2, service: two}");
    wait_done(&t, "w0");
    assert_eq!(t.uid("StatefulSet", "w0"), uid);
}

#[test]
fn a_recreation_takes_the_claims_unless_the_same_edit_asks_to_keep_them_and_diff_says_so() {
    let t = Test::new();
    let mut engine = fleet(&t, SERVERS, 2);
    let sets = living(&t, "StatefulSet");
    engine.kill();
    widget(&t, "w0", "service: two");
    widget(&t, "w1", "{service: two, policy: Retain}");
    let rules = engine.rules_directory().to_str().unwrap();
    assert_contains(&t.krule(&["diff", "--rules", rules, "-n", "$NS"]).stdout, "DELETES CLAIMS");
    engine.start();
    wait_done(&t, "w0");
    wait_reason(&t, "w1", "Held");
    assert_eq!(survivors(&t, "StatefulSet", &sets), 1);
}

/// Gives `spec.FIELD` of every Widget this default, and waits until the Widget `w0` shows it.
fn add_default(t: &Test, field: &str, value: Value) {
    t.define_with("Widget", |spec| {
        let open = |properties| json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": properties});
        let field = json!({field: {"x-kubernetes-preserve-unknown-fields": true, "default": value}});
        spec["versions"][0]["schema"]["openAPIV3Schema"] = open(json!({"spec": open(field)}));
    });
    t.wait_for("Widget", "w0", |widget| widget["spec"][field] == value);
}

#[test]
fn a_new_default_is_told_from_an_edit_beside_it_and_from_a_field_that_its_author_removes() {
    let t = Test::new();
    let spec =
        CLAIM.replace("!$.parent.spec.bare", "$.parent.spec.size != 0 && $.parent.spec.tier != 'free'");
    let mut engine = demo(&t, &spec).start();
    widget(&t, "w0", "size: 1");
    widget(&t, "w1", "{size: 1, tier: gold}");
    ["w0", "w1"].iter().for_each(|name| wait_done(&t, name));
    engine.kill();
    add_default(&t, "tier", json!("free"));
    ["w0", "w1"].iter().for_each(|name| _ = widget(&t, name, "size: 2"));
    engine.start();
    t.wait_gone(PVC, "w1-data");
    wait_reason(&t, "w0", "Held");
    assert_eq!(living(&t, PVC).len(), 1);
}

#[test]
fn an_edit_after_a_harmless_new_default_is_still_proof() {
    let t = Test::new();
    let spec = CLAIM.replace("!$.parent.spec.bare", "!$.parent.spec.bare && $.parent.spec.tier != 'free'");
    let mut engine = demo(&t, &spec).start();
    widget(&t, "w0", "bare: false");
    wait_done(&t, "w0");
    add_default(&t, "tier", json!("gold"));
    engine.restart();
    engine.settle();
    widget(&t, "w0", "bare: true");
    t.wait_gone(PVC, "w0-data");
}

#[test]
fn a_typo_in_a_check_does_not_let_through_the_edit_that_it_had_stopped() {
    let t = Test::new();
    let spec = with_setting(CLAIM, "checks: {sure: {require: '!$.parent.spec.bare || $.parent.spec.sure'}}");
    let mut engine = fleet(&t, &spec, 1);
    widget(&t, "w0", "bare: true");
    wait_reason(&t, "w0", "CheckFailed");
    edit_while_down(&mut engine, &spec.replace("|| $", "|| !$"));
    assert_eq!((living(&t, PVC).len(), held(&t, PVC)), (1, 1));
}
