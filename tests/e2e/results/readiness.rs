use super::*;

#[test]
fn a_custom_resource_is_awaited_only_if_its_schema_declares_conditions() {
    let t = Test::new();
    define_with_status(&t, "Reporter", json!({"conditions": standard_conditions()}));
    t.define("Setting");
    let engine = start(
        &t,
        "children:
           setting: {template: {apiVersion: $GROUP/v1, kind: Setting, metadata: {name: a}}}
           reporter: {after: [children.setting], template: {apiVersion: $GROUP/v1, kind: Reporter, metadata: {name: a}}}
           next: {after: [children.reporter], template: {apiVersion: v1, kind: ConfigMap, metadata: {name: next}}}",
    );
    widget(&t, "{}");
    t.wait("Reporter", "a");
    wait_ready(&t, "status: 'False'");
    engine.settle();
    assert!(!t.exists("ConfigMap", "next"));

    let report = |name: &str| {
        let condition = json!({"type": name, "status": "True", "reason": "Why", "message": "because", "lastTransitionTime": "t"});
        t.patch_status("Reporter", "a", json!({"conditions": [condition]}));
    };
    report("Stalled");
    assert_has(&wait_ready(&t, "status: 'False', reason: Why"), "because");
    report("Ready");
    wait_ready(&t, "status: 'True'");
    assert!(t.exists("ConfigMap", "next"));
}

#[test]
fn a_roll_out_past_its_deadline_is_a_failure_and_the_status_still_follows_it() {
    let t = Test::new();
    let status =
        READY.replacen('{', "{fields: {available: '{{children.web.status.availableReplicas}}'}, ", 1);
    let _engine = start(&t, &format!("{{children: {{web: {{template: {DEPLOYMENT}}}}}, status: {status}}}"));
    widget(&t, "{}");
    t.wait("Deployment", "web");
    t.patch_status("Deployment", "web", rolled_out(1));
    t.wait_match("Widget", "a", "status: {available: 1, conditions: [{status: 'True'}]}");
    let stuck = "{availableReplicas: 0, conditions: [{type: Progressing, status: 'False', reason: ProgressDeadlineExceeded}]}";
    t.patch_status("Deployment", "web", stuck);
    t.wait_match(
        "Widget",
        "a",
        "status: {available: null, conditions: [{status: 'False', reason: ProgressDeadlineExceeded}]}",
    );
}
