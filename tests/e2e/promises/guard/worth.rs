//! What may hold data, besides claims and generated values.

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
            serviceName: one
            replicas: "{{default parent.spec.replicas 3}}"
            persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete, whenScaled: Delete}
            selector: {matchLabels: {app: db}}
            template: {metadata: {labels: {app: db}}, spec: {containers: [{name: db, image: db}]}}
"#;

/// A child of this kind while the optional lookup finds its object.
fn switched(lookup: &str, kind: &str) -> String {
    format!(
        "
    lookups: {{switch: {{{lookup}, name: switch, optional: true}}}}
    children:
      data:
        when: $.lookups.switch && !$.parent.spec.bare
        ready: true
        template: {{{kind}, metadata: {{name: '{{{{parent.metadata.name}}}}'}}}}
"
    )
}

#[test]
fn a_stateful_set_that_takes_its_claims_along_is_neither_recreated_nor_scaled_down_by_a_typo() {
    let t = Test::new();
    let mut engine = fleet(&t, SERVERS, 12);
    let sets = living(&t, "StatefulSet");
    for typo in [SERVERS.replace("one", "two"), SERVERS.replace("replicas 3", "replicas 1")] {
        edit_while_down(&mut engine, &typo);
        assert_eq!((living(&t, "StatefulSet"), held(&t, "StatefulSet")), (sets.clone(), 12));
        assert_match(&t.get("StatefulSet", "w0"), "spec: {replicas: 3}");
    }
    edit_while_down(&mut engine, SERVERS);
    widget(&t, "w0", "replicas: 1");
    t.wait_match("StatefulSet", "w0", "spec: {replicas: 1}");
}

#[test]
fn a_custom_child_outlives_the_object_that_a_lookup_found_and_check_says_so_beforehand() {
    let t = Test::new();
    t.define("Database");
    config_map(&t, "switch", "{}");
    let spec = switched("apiVersion: v1, kind: ConfigMap", "apiVersion: $GROUP/v1, kind: Database");
    for (spec, is_noted) in [(spec.clone(), true), (with_key(&spec, "protect: true"), false)] {
        t.write("rule.yaml", rule("demo", spec));
        let checked = t.krule(&["check", "--rules", "rule.yaml"]);
        assert_eq!(
            (checked.code, checked.stderr.contains("`protect: false`")),
            (Some(0), is_noted),
            "{checked:?}"
        );
    }
    let engine = fleet(&t, &spec, 12);
    widget(&t, "w0", "bare: true");
    t.wait_gone("Database", "w0");
    t.delete("ConfigMap", "switch");
    wait_until("the holds", || held(&t, "Database"), |count| *count == 11);
    reload(&engine, &with_key(&spec, "protect: false"));
    assert_eq!(living(&t, "Database").len(), 0);
}

#[test]
fn a_kind_that_is_no_longer_served_at_all_is_a_failure_until_somebody_says_that_it_is_gone() {
    let t = Test::new();
    t.define("Switch");
    parent(&t, "Switch", "switch", "{}");
    let spec = switched("apiVersion: $GROUP/v1, kind: Switch", "apiVersion: v1, kind: ServiceAccount");
    let mut engine = fleet(&t, &spec, 12);
    let children = living(&t, "ServiceAccount");
    let crd = t.expand("switchs.$GROUP");
    t.json_patch(
        "CustomResourceDefinition",
        &crd,
        "[{op: replace, path: /spec/versions/0/served, value: false}]",
    );
    assert_contains(&wait_reason(&t, "w0", "KindNotServed"), "krule approve demo");
    engine.restart();
    engine.settle();
    assert_eq!(living(&t, "ServiceAccount"), children);

    let approved = t.krule(&["approve", "demo", "-n", "$NS", "--yes"]);
    assert_contains(&approved.stdout, "Switch");
    wait_until("the children to go", || living(&t, "ServiceAccount").len(), |count| *count == 0);
}

#[test]
fn what_was_adopted_is_released_for_a_typo_and_deleted_for_its_author() {
    let t = Test::new();
    let spec = "
    children:
      data:
        adopt: true
        when: '!$.parent.spec.bare'
        template: {apiVersion: v1, kind: ConfigMap, metadata: {name: '{{parent.metadata.name}}-data'}}
";
    ["w0-data", "w1-data"].iter().for_each(|name| _ = config_map(&t, name, "theirs: x"));
    let engine = fleet(&t, spec, 3);
    widget(&t, "w0", "bare: true");
    t.wait_gone("ConfigMap", "w0-data");
    reload(&engine, &spec.replace("-data", "-dtaa"));
    assert_match(
        &t.get("ConfigMap", "w1-data"),
        "{metadata: {ownerReferences: null, labels: null}, data: {theirs: x}}",
    );
    assert!(!t.exists("ConfigMap", "w2-data"));
}
