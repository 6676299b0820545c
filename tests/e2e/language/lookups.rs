//! Reading other objects, and reaching other namespaces.

use super::*;

#[test]
fn a_named_lookup_fails_holds_or_feeds_its_reader() {
    let t = Test::new();
    let engine = engine(
        &t,
        "
        lookups:
          needed: {$MAP, name: needed, ready: $.self.data.text}
          extra: {$MAP, name: extra, optional: true}
          unserved: {apiVersion: $GROUP/v1, kind: Unserved, optional: true}
          unread: {apiVersion: v1, kind: Secret, name: unread}
        children:
          copy:
            template:
              {$MAP, metadata: {name: copy},
               data: {text: '{{lookups.needed.data.text}}', extra: '{{lookups.extra.data.text}}', unserved: '{{len lookups.unserved}}'}}
        $REPORT
        ",
    )
    .start();
    widget(&t, "{}");
    let missing = "error: {step: children.copy, source: lookups.needed, verb: get, reason: NotFound}";
    wait_status(&t, missing);
    config_map(&t, "metadata: {name: needed}");
    wait_status(&t, "{error: null, waiting: [lookups.needed, children.copy]}");

    config_map(&t, "metadata: {name: needed}, data: {text: one}");
    t.wait_match("ConfigMap", "copy", "data: {text: one, extra: null, unserved: '0'}");
    config_map(&t, "metadata: {name: extra}, data: {text: two}");
    t.wait_match("ConfigMap", "copy", "data: {extra: two}");
    t.delete("ConfigMap", "extra");
    let copy = t.wait_match("ConfigMap", "copy", "data: {extra: null}");

    t.delete("ConfigMap", "needed");
    wait_status(&t, missing);
    assert_eq!(t.get("ConfigMap", "copy"), copy);
    assert!(engine.proxy.find("*", "/secrets").is_empty());
}

#[test]
fn a_list_follows_its_selector() {
    let t = Test::new();
    let _engine = engine(
        &t,
        r#"
        lookups:
          all: {$MAP}
          team: {$MAP, selector: {team: "{{parent.spec.team}}"}}
          others: {$MAP, selector: {matchExpressions: [{key: team, operator: NotIn, values: [red]}]}}
          named: {$MAP, each: [z, b, m], when: $.item != 'b', name: "{{item}}"}
        status:
          fields:
            all: "{{len lookups.all}}"
            team: "{{pluck lookups.team 'metadata.name'}}"
            others: {$all: "$.lookups.others[*].metadata.name"}
            named: "{{pluck lookups.named 'metadata.name'}}"
            error: "{{error.source}}"
        "#,
    )
    .start();
    for (name, team) in [("z", "red"), ("b", "red"), ("m", "blue")] {
        config_map(&t, &format!("metadata: {{name: {name}, labels: {{team: {team}}}}}"));
    }
    widget(&t, "team: red");
    wait_status(&t, "{all: 3, team: [b, z], others: [m], named: [z, m]}");
    t.patch("ConfigMap", "b", "metadata: {labels: {team: blue}}");
    wait_status(&t, "{team: [z], others: [b, m]}");
    widget(&t, "team: blue");
    wait_status(&t, "team: [b, m]");

    // A selector that lacks a value does not widen to everything.
    widget(&t, "{}");
    wait_status(&t, "{team: [b, m], error: lookups.team}");
}

#[test]
fn a_parent_chooses_only_among_the_listed_namespaces() {
    let t = Test::new();
    let [fixed, listed, barred] =
        ["$NS-fixed", "$NS-listed", "$NS-barred"].map(|name| t.make_namespace(name));
    let _engine = engine(
        &t,
        "
        params: {home: $NS-fixed}
        lookups:
          source: {$MAP, namespace: '{{params.home}}', name: source}
        children:
          fixed: {template: {$MAP, metadata: {name: fixed, namespace: $NS-fixed}, data: '{{lookups.source.data}}'}}
          chosen:
            namespaces: [$NS-listed]
            template: {$MAP, metadata: {name: chosen, namespace: '{{parent.spec.namespace}}'}}
        $REPORT
        ",
    )
    .namespace(&fixed)
    .namespace(&listed)
    .namespace(&barred)
    .start();
    config_map(&t, "metadata: {name: source, namespace: $NS-fixed}, data: {text: x}");
    widget(&t, "namespace: $NS-listed");
    wait_status(&t, "ready: true");
    assert_match(
        &t.get("ConfigMap", "$NS-fixed/fixed"),
        "{metadata: {ownerReferences: null}, data: {text: x}}",
    );

    widget(&t, "namespace: $NS-barred");
    wait_status(&t, "error: {step: children.chosen, reason: NamespaceNotAllowed}");
    assert!(t.exists("ConfigMap", "$NS-listed/chosen") && !t.exists("ConfigMap", "$NS-barred/chosen"));

    // Garbage collection does not cross namespaces, so the engine holds the parent and does it.
    assert_match(&t.get("Widget", "a"), "metadata: {finalizers: [krule.dev/test]}");
    t.delete("Widget", "a");
    t.wait_gone("Widget", "a");
    assert!(!t.exists("ConfigMap", "$NS-listed/chosen") && !t.exists("ConfigMap", "$NS-fixed/fixed"));
}

#[test]
fn a_derived_namespace_without_a_list_does_not_load() {
    let t = Test::new();
    t.write(
        "test.yaml",
        rule("children: {c: {template: {$MAP, metadata: {name: c, namespace: '{{parent.spec.to}}'}}}}"),
    );
    let ended = t.krule(&["run", "-n", "$NS", "--rules", "test.yaml"]);
    assert!(ended.code == Some(1) && ended.stderr.contains("namespaces"), "{ended:?}");
}
