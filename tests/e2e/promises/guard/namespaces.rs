//! The deletion of a parent's namespace.

use super::*;

#[test]
fn a_child_for_the_parents_deletion_does_not_hold_the_namespace() {
    let t = Test::new();
    let home = t.make_namespace("$NS-home");
    let spec = "children: {last: {during: finalize, template: {apiVersion: v1, kind: ConfigMap, metadata: {name: last}}}}";
    let engine = demo(&t, spec).namespace(&home).start();
    t.apply("{apiVersion: $GROUP/v1, kind: Widget, metadata: {name: a, namespace: $NS-home}}");
    t.wait_match("Widget", "$NS-home/a", "metadata: {finalizers: [krule.dev/demo]}");
    t.delete("Namespace", &home);
    t.wait_gone("Widget", "$NS-home/a");
    assert_contains(&engine.wait_log("is skipped").to_string(), "children.last");
    t.wait_gone("Namespace", &home);
}

#[test]
fn a_child_or_a_lookup_that_goes_before_its_parent_causes_no_write_and_no_warning() {
    // With no namespace controller, the test chooses what goes first.
    let t = bare_cluster(&[]);
    config_map(&t, "source", "{k: v}");
    let spec = COPY.replace("parent.spec.data", "lookups.source.data");
    let engine = fleet(
        &t,
        &with_setting(&spec, "lookups: {source: {apiVersion: v1, kind: ConfigMap, name: source}}"),
        2,
    );
    t.delete("Namespace", "$NS");
    eventually("admission to know", || {
        let probe = "{apiVersion: v1, kind: Secret, metadata: {name: probe}}";
        t.request("POST", "/api/v1/namespaces/$NS/secrets?dryRun=All", "application/json", probe).status
            == 403
    });
    engine.assert_quiet(|| t.delete("ConfigMap", "w0"));
    engine.assert_quiet(|| t.delete("ConfigMap", "source"));
    assert_eq!(engine.logs(r#""level":"WARN""#), [] as [Value; 0]);
}
