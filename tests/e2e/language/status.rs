//! What a rule writes to its parent: fields, conditions and the finalizer.

use super::*;

#[test]
fn a_field_is_replaced_whole_kept_or_removed() {
    let t = Test::new();
    let _engine = engine(
        &t,
        "
        children:
          note: {template: {$MAP, metadata: {name: note}, data: {text: 'is {{parent.spec.text}}'}}}
        status:
          fields: {map: '{{parent.spec.map}}', text: '{{children.note.data.text}}'}
          conditions:
            Noted:
              - {when: $.children.note, status: 'True', reason: Made}
              - {status: 'False', reason: Unreadable}
        ",
    )
    .start();
    widget(&t, "{map: {a: 1, b: 2}, text: here}");
    wait_status(&t, "{map: {a: 1, b: 2}, text: is here, conditions: [{reason: Made}]}");
    t.patch_status("Widget", "a", "{theirs: kept, map: {c: 3}}");
    widget(&t, "map: {b: 2}");
    wait_status(
        &t,
        "{map: {a: null, b: 2, c: null}, text: is here, theirs: kept, conditions: [{reason: Unreadable}]}",
    );
    widget(&t, "text: back");
    wait_status(&t, "{map: null, text: is back, theirs: kept}");
}

#[test]
fn the_first_case_that_applies_sets_a_condition() {
    const LONG_AGO: &str = "2020-01-01T00:00:00Z";
    let t = Test::new();
    let engine = engine(
        &t,
        "
        status:
          conditions:
            Sized:
              - {when: $.parent.spec.size == 0, status: null}
              - {when: $.parent.spec.size > 9, status: 'False', reason: Big, severity: Warning}
              - {when: $.parent.spec.size > 0, status: 'True', reason: 'Size{{parent.spec.size}}', observedGeneration: '{{parent.metadata.generation}}'}
        ",
    )
    .start();
    widget(&t, "{}");
    let theirs = json!({"type": "Theirs", "status": "False"});
    let old = json!({"type": "Sized", "status": "True", "message": "old", "lastTransitionTime": LONG_AGO});
    engine.assert_quiet(|| t.patch_status("Widget", "a", json!({"conditions": [theirs, old]})));

    widget(&t, "size: 1");
    let sized = "{reason: Size1, observedGeneration: 2, message: null}";
    let status = wait_status(&t, &format!("conditions: [{theirs}, {sized}]"));
    assert_eq!(status["conditions"][1]["lastTransitionTime"], LONG_AGO);

    widget(&t, "size: 10");
    let status =
        wait_status(&t, "conditions: [{}, {status: 'False', severity: Warning, observedGeneration: null}]");
    assert!(status["conditions"][1]["lastTransitionTime"].as_str() > Some(LONG_AGO));

    widget(&t, "size: 0");
    assert_eq!(wait_status(&t, "conditions: [{}]")["conditions"][0], theirs);
}

#[test]
fn a_finalizer_holds_then_deletes_then_lets_go() {
    let t = Test::new();
    let engine = engine(
        &t,
        "
        lookups:
          users: {$MAP, selector: {uses: '{{parent.metadata.name}}'}}
        finalizer:
          name: example.com/widget
          holdWhile: $.lookups.users
          message: '{{len lookups.users}} still uses it'
          delete: [{$MAP, selector: {scratch: '{{parent.metadata.name}}'}}]
        ",
    )
    .start();
    config_map(&t, "metadata: {name: user, labels: {uses: a}}");
    config_map(&t, "metadata: {name: scratch-a, labels: {scratch: a}}");
    config_map(&t, "metadata: {name: scratch-b, labels: {scratch: b}}");
    t.apply("{apiVersion: $GROUP/v1, kind: Widget, metadata: {name: a, finalizers: [example.com/theirs]}}");
    t.wait_match("Widget", "a", "metadata: {finalizers: [example.com/theirs, example.com/widget]}");
    t.delete("Widget", "a");
    engine.wait_log("1 still uses it");
    assert_match(&t.wait_event("Widget", "a", "DeletionHeld"), "message: 1 still uses it");
    assert!(t.exists("ConfigMap", "scratch-a"));
    t.delete("ConfigMap", "user");
    t.wait_match("Widget", "a", "metadata: {finalizers: [example.com/theirs]}");
    assert_eq!(t.names("ConfigMap"), ["scratch-b"]);
}
