//! One rule writes another's parent, and passes on the reason that it had.

use super::*;

/// Each Site gets a Widget, which the rule `demo` gives a claim unless it says `bare`.
const UPPER: &str = r#"
    parent: {apiVersion: $GROUP/v1, kind: Site}
    lookups: {plan: {apiVersion: v1, kind: ConfigMap, name: plan, optional: true}}
    children:
      widget:
        template:
          apiVersion: $GROUP/v1
          kind: Widget
          metadata: {name: "{{parent.metadata.name}}"}
          spec:
            bare: {$if: "$.parent.spec.disk == false || $.lookups.plan.data.disks != 'yes'", $value: true}
            colour: red
"#;

fn stack<'t>(t: &'t Test, upper: &str, size: usize) -> Engine<'t> {
    t.define("Site");
    config_map(t, "plan", "disks: 'yes'");
    let engine = demo(t, CLAIM).rule("upper", rule("upper", upper)).start();
    (0..size).for_each(|number| _ = parent(t, "Site", &format!("w{number}"), "disk: true"));
    wait_until("the claims", || living(t, PVC).len(), |count| *count == size);
    engine.settle();
    engine
}

#[test]
fn a_typo_in_the_upper_rule_or_an_emptied_key_deletes_no_claim_of_the_lower() {
    let t = Test::new();
    let engine = stack(&t, &with_setting(UPPER, "rollout: false"), 12);
    let claims = living(&t, PVC);
    let expect = |count: usize| {
        wait_until("the holds", || held(&t, PVC), |held| *held == count);
        engine.settle();
        assert_eq!(living(&t, PVC), claims);
    };
    engine.edit_rule("upper", "== false", "!= false");
    expect(12);
    assert_contains(&wait_reason(&t, "w0", "Held"), "because another rule changed its parent");
    engine.edit_rule("upper", "!= false", "== false");
    expect(0);
    config_map(&t, "plan", "disks: ''");
    expect(12);
    config_map(&t, "plan", "disks: 'yes'");
    expect(0);
}

#[test]
fn an_edit_at_the_top_still_goes_through_also_after_an_edit_of_the_rule_and_while_krule_is_down() {
    let t = Test::new();
    let mut engine = stack(&t, UPPER, 3);
    parent(&t, "Site", "w0", "disk: false");
    t.wait_gone(PVC, "w0-data");
    engine.edit_rule("upper", "red", "blue");
    t.wait_match("Widget", "w1", "spec: {colour: blue}");
    parent(&t, "Site", "w1", "disk: false");
    t.wait_gone(PVC, "w1-data");
    assert_quiet_restart(&mut engine);
    engine.kill();
    parent(&t, "Site", "w2", "disk: false");
    engine.start();
    t.wait_gone(PVC, "w2-data");
}

#[test]
fn a_typo_in_a_patch_of_another_rules_parent_is_held_and_its_authors_edit_is_not() {
    let t = Test::new();
    t.define("Site");
    let upper = r#"
        parent: {apiVersion: $GROUP/v1, kind: Site}
        patches:
          bare:
            target: {apiVersion: $GROUP/v1, kind: Widget, name: "{{parent.metadata.name}}"}
            fields: {spec: {bare: "{{eq parent.spec.disk false}}"}}
    "#;
    let engine = demo(&t, CLAIM).rule("upper", rule("upper", upper)).start();
    populate(&t, &engine, 2);
    for name in ["w0", "w1"] {
        parent(&t, "Site", name, "disk: true");
        t.wait_match("Widget", name, "spec: {bare: false}");
    }
    engine.settle();
    parent(&t, "Site", "w0", "disk: false");
    t.wait_gone(PVC, "w0-data");
    engine.edit_rule("upper", "eq parent", "ne parent");
    wait_until("the hold", || held(&t, PVC), |held| *held == 1);
    assert!(living(&t, PVC).into_values().any(|name| name == "w1-data"));
}

#[test]
fn a_config_map_that_is_a_parent_holds_data_even_once_it_no_longer_matches() {
    let t = Test::new();
    let lower = with_setting(
        &CLAIM.replace("parent.spec", "parent.data"),
        "parent: {apiVersion: v1, kind: ConfigMap, selector: {order: db}}\n    status: null",
    );
    let upper = "children: {order: {template: {apiVersion: v1, kind: ConfigMap, \
        metadata: {name: '{{parent.metadata.name}}-order', labels: {order: db}}}}}";
    let mut engine = demo(&t, upper).rule("lower", rule("lower", &lower)).start();
    populate(&t, &engine, 2);
    let orders = living(&t, "ConfigMap");
    wait_until("the claims", || living(&t, PVC).len(), |count| *count == 2);
    assert_contains(&refused(&engine, &upper.replace("-order", "-odrer")), "would delete 2");
    let unlabelled = upper.replace("order: db", "order: bd");
    reload(&engine, &unlabelled);
    edit_while_down(&mut engine, &unlabelled.replace("-order", "-odrer"));
    assert_eq!((survivors(&t, "ConfigMap", &orders), held(&t, "ConfigMap")), (2, 2));
}

#[test]
fn a_forced_patch_that_undoes_an_authors_edit_is_no_proof() {
    let t = Test::new();
    let spec = with_setting(
        CLAIM,
        "parent: {apiVersion: $GROUP/v1, kind: Widget, when: $.parent.spec.size != 0, onUnmatch: delete}",
    );
    let mut engine = fleet(&t, &spec, 1);
    let typo = "patches: {slim: {target: parent, force: true, fields: {spec: {bare: true}}}}";
    edit_while_down(&mut engine, &with_setting(&spec, typo));
    wait_until("the hold", || held(&t, PVC), |held| *held == 1);
    t.patch("Widget", "w0", "spec: {bare: false, size: 2}");
    t.wait_match("Widget", "w0", "spec: {bare: true}");
    engine.settle();
    assert_eq!((living(&t, PVC).len(), held(&t, PVC)), (1, 1));
}

#[test]
fn what_a_patch_wrote_while_the_rule_had_no_children_is_no_proof_once_they_return() {
    let t = Test::new();
    let mut engine = fleet(&t, CLAIM, 1);
    let typo = "patches: {slim: {target: parent, force: true, fields: {spec: {bare: true}}}}";
    // The delete makes the rule one that can destroy, before the step with the claim is back.
    let idle = "deletes: {never: {when: false, target: parent}}";
    for spec in [typo.into(), format!("{{{typo}, {idle}}}"), with_setting(CLAIM, typo)] {
        edit_while_down(&mut engine, &spec);
    }
    assert_eq!((living(&t, PVC).len(), held(&t, PVC)), (1, 1));
}

#[test]
fn a_config_map_that_is_a_parent_in_another_process_holds_data() {
    let t = Test::new();
    config_map(&t, "flags", "{}");
    let lower = "parent: {apiVersion: v1, kind: ConfigMap, selector: {order: db}, when: $.parent.metadata.name != 'w1'}\n    status: null";
    let lower = with_setting(&CLAIM.replace("parent.spec", "parent.data"), lower);
    let _lower = t.engine().rule("lower", rule("lower", &lower)).start();
    let upper = "
        lookups: {flags: {apiVersion: v1, kind: ConfigMap, name: flags, optional: true}}
        children:
          order:
            when: $.lookups.flags
            template: {apiVersion: v1, kind: ConfigMap, metadata: {name: '{{parent.metadata.name}}', labels: {order: db}}}";
    let engine = demo(&t, upper).least_privilege().start();
    populate(&t, &engine, 2);
    t.wait(PVC, "w0-data");
    t.delete("ConfigMap", "flags");
    t.wait_gone("ConfigMap", "w1");
    wait_reason(&t, "w0", "Held");
}

/// Runs the janitor for claims beside the rule `demo`.
fn with_janitor<'t>(t: &'t Test, spec: &str) -> Engine<'t> {
    demo(t, spec).rule_file("examples/janitor/rule.yaml").set(&format!("janitor.kind={PVC}")).start()
}

#[test]
fn a_typo_in_the_time_to_live_that_a_template_gives_needs_approval_for_new_children_too() {
    let t = Test::new();
    let ttl = "annotations: {example.com/ttl: '{{default parent.spec.ttl params.ttl}}'}\n    rollout: false";
    let spec = with_setting(&CLAIM.replace("class: slow", "class: slow, ttl: 7d"), ttl);
    let engine = with_janitor(&t, &spec);
    let is_swept = |name: &str| !engine.proxy.find("DELETE", &format!("/{name}-data?")).is_empty();
    let sweep = |name: &str, spec: &str| {
        widget(&t, name, spec);
        eventually("the janitor", || is_swept(name));
        t.delete("Widget", name);
    };
    sweep("asked", "ttl: 1s");

    reload(&engine, &spec.replace("7d", "1s"));
    widget(&t, "unasked", "{}");
    t.wait_match(PVC, "unasked-data", "metadata: {labels: {krule.dev/held: janitor}}");
    assert!(!is_swept("unasked"));

    let ended = t.krule(&["approve", "demo", "-n", "$NS", "--kind", PVC, "--yes"]);
    assert_contains(&ended.stdout, "children.data.feeds.janitor");
    wait_until(
        "the approval",
        || t.get("ControllerRevision", "krule-rule-demo").to_string(),
        |record| !record.contains("nothing"),
    );
    engine.settle();
    sweep("approved", "{}");
}

#[test]
fn a_patch_that_makes_its_target_the_janitors_is_no_proof() {
    let t = Test::new();
    let spec = "
        parent: {apiVersion: v1, kind: PersistentVolumeClaim}
        status: null
        patches: {ttl: {target: parent, fields: {metadata: {annotations: {example.com/ttl: 1s}}}}}";
    let engine = with_janitor(&t, spec);
    t.apply("{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: a}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}");
    t.wait_match(PVC, "a", "metadata: {labels: {krule.dev/held: janitor}}");
    assert_no_deletes(&engine);
}

#[test]
fn the_generator_in_another_process_takes_no_age_from_a_template_for_proof() {
    let t = Test::new();
    let _generator = t.engine().rule_file("examples/secret-generator/rule.yaml").start();
    let spec = "children: {login: {template: {apiVersion: v1, kind: Secret, metadata: {name: '{{parent.metadata.name}}',
        annotations: {example.com/passwords: token, example.com/rotate-after: 3s}}}}}";
    let _engine = fleet(&t, spec, 1);
    let first = t.wait_for("Secret", "w0", |login| login["data"]["token"].is_string());
    let held = t.wait_match("Secret", "w0", "metadata: {labels: {krule.dev/held: secret-generator}}");
    assert_eq!(held["data"], first["data"]);
}
