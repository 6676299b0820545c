//! Which objects a rule handles, and with what settings.

use super::*;

#[test]
fn a_parent_that_stops_matching_is_left_as_it_is() {
    let t = Test::new();
    let engine = engine(
        &t,
        "
        parent: {apiVersion: $GROUP/v1, kind: Widget, selector: {managed: x}, when: $.parent.spec.size > 0}
        children:
          note: {template: {$MAP, metadata: {name: note}, data: {size: '{{parent.spec.size}}'}}}
        $REPORT
        ",
    )
    .start();
    let label = |value: Value| t.patch("Widget", "a", json!({"metadata": {"labels": {"managed": value}}}));
    engine.assert_quiet(|| widget(&t, "size: 1"));
    label(json!("x"));
    wait_status(&t, "ready: true");
    engine.assert_quiet(|| widget(&t, "size: 0"));
    engine.assert_quiet(|| (label(Value::Null), widget(&t, "size: 2")));
    assert_match(&t.get("ConfigMap", "note"), "data: {size: '1'}");
    label(json!("x"));
    t.wait_match("ConfigMap", "note", "data: {size: '2'}");
}

#[test]
fn a_paused_parent_gets_no_write_unless_the_rule_forbids_pausing() {
    let t = Test::new();
    let engine = engine(
        &t,
        "
        finalizer: {}
        children:
          note: {template: {$MAP, metadata: {name: note}, data: {size: '{{parent.spec.size}}'}}}
        status: {fields: {size: '{{parent.spec.size}}'}}
        ",
    )
    .start();
    let pause =
        |value| t.patch("Widget", "a", json!({"metadata": {"annotations": {"krule.dev/paused": value}}}));
    widget(&t, "size: 1");
    wait_status(&t, "size: 1");
    engine.assert_quiet(|| (pause("true"), widget(&t, "size: 2")));
    engine.assert_quiet(|| t.delete("ConfigMap", "note"));
    pause("false");
    t.wait_match("ConfigMap", "note", "data: {size: '2'}");
    wait_status(&t, "size: 2");

    engine.assert_quiet(|| (pause("true"), t.delete("Widget", "a")));
    engine.edit_rule("test", "kind: Widget", "kind: Widget, pausable: false");
    t.wait_gone("Widget", "a");
}

#[test]
fn set_overrides_a_param_with_the_type_of_its_default() {
    let t = Test::new();
    let builder = engine(
        &t,
        "
        parent: {apiVersion: $GROUP/v1, kind: '{{params.kind}}', when: $.parent.spec.size >= $.params.least}
        params: {kind: Nothing, least: 9, version: latest, debug: false, zones: [a], poll: 1h, kept: as it is}
        resync: '{{params.poll}}'
        status: {fields: {params: '{{params}}'}}
        ",
    );
    let settings = ["kind=Widget", "least=2", "version=1.10", "debug=true", "zones=[b, c]", "poll=100ms"];
    let engine =
        settings.iter().fold(builder, |builder, setting| builder.set(&format!("test.{setting}"))).start();
    widget(&t, "size: 2");
    wait_status(&t, "params: {least: 2, version: '1.10', debug: true, zones: [b, c], kept: as it is}");
    eventually("resyncs", || engine.rule("test")["passes"].as_u64() > Some(6));

    let rules = engine.rules_directory().to_str().unwrap();
    for (setting, complaint) in [("test.least=few", "the type of the default"), ("test.laest=1", "`least`")] {
        let ended = t.krule(&["run", "-n", "$NS", "--rules", rules, "--set", setting]);
        assert!(ended.code == Some(1) && ended.stderr.contains(complaint), "{ended:?}");
    }
}

#[test]
fn parents_and_children_may_be_cluster_scoped() {
    let t = Test::new();
    t.define_cluster_scoped("Fleet");
    t.define_cluster_scoped("Badge");
    let badge = "badge: {template: {apiVersion: $GROUP/v1, kind: Badge, metadata: {name: '{{parent.metadata.name}}'}}}";
    let fleet = format!(
        "
        parent: {{apiVersion: $GROUP/v1, kind: Fleet}}
        children:
          {badge}
          note: {{template: {{$MAP, metadata: {{name: note, namespace: $NS}}}}}}
          homeless: {{template: {{$MAP, metadata: {{name: homeless}}}}}}
        $REPORT
        "
    );
    let fleet = rule(&fleet).replace("name: test", "name: fleet");
    let _engine = engine(&t, &format!("children: {{{badge}}}")).rule("fleet", fleet).start();

    t.apply("{apiVersion: $GROUP/v1, kind: Fleet, metadata: {name: f}}");
    let status = "{waiting: [children.homeless], error: {verb: render}}";
    t.wait_match("Fleet", "f", format!("{{metadata: {{finalizers: null}}, status: {status}}}"));
    for (kind, name) in [("Badge", "f"), ("ConfigMap", "note")] {
        assert_match(&t.get(kind, name), "metadata: {ownerReferences: [{kind: Fleet, name: f}]}");
    }

    // A namespaced parent cannot be the owner, so the engine deletes this child itself.
    widget(&t, "{}");
    assert_match(&t.wait("Badge", "a"), "metadata: {ownerReferences: null}");
    t.delete("Widget", "a");
    t.wait_gone("Widget", "a");
    assert!(!t.exists("Badge", "a"));
}

#[test]
fn a_namespace_parent_is_the_default_namespace() {
    let t = Test::new();
    let spec = "
        parent: {apiVersion: v1, kind: Namespace, selector: {tenant: $NS}}
        lookups:
          wishes: {$MAP, name: wishes}
        children:
          quota: {template: {apiVersion: v1, kind: ResourceQuota, metadata: {name: quota}, spec: {hard: '{{lookups.wishes.data}}'}}}
        ";
    let engine = t.engine().rule("test", rule(spec)).all_namespaces().start();
    t.apply("{apiVersion: v1, kind: Namespace, metadata: {name: $NS-tenant, labels: {tenant: $NS}}}");
    config_map(&t, "metadata: {name: wishes, namespace: $NS-tenant}, data: {cpu: 2000m}");
    let expected =
        "{metadata: {ownerReferences: [{kind: Namespace, name: $NS-tenant}]}, spec: {hard: {cpu: '2'}}}";
    t.wait_match("ResourceQuota", "$NS-tenant/quota", expected);
    assert!(!t.exists("ResourceQuota", "quota"));
    engine.assert_quiet(|| t.patch("Namespace", "$NS-tenant", "metadata: {labels: {other: x}}"));
}
