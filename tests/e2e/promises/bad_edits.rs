//! Promise 6: a bad edit to a rule changes nothing.

use super::*;

#[test]
fn the_last_good_version_keeps_working_and_other_rules_never_notice() {
    let t = Test::new();
    t.define("Gadget");
    let gadgets = rule("other", format!("{COPY}    parent: {{apiVersion: $GROUP/v1, kind: Gadget}}"));
    let engine = demo(&t, COPY).rule("other", gadgets).start();
    widget(&t, "a", "data: {k: v}");
    parent(&t, "Gadget", "g", "data: {k: v}");
    t.wait("ConfigMap", "g");
    wait_done(&t, "a");
    engine.settle();
    let (version, other) = (engine.rule("demo")["version"].clone(), engine.rule("other"));

    let good = rule("demo", COPY).to_string();
    for bad in [&good[..good.len() / 2], "", &good.replace("parent.spec", "prent.spec")] {
        engine.assert_quiet(|| engine.reload("demo", bad));
        assert_eq!(engine.rule("demo")["version"], version);
        t.patch("ConfigMap", "a", "data: {k: edited}");
        t.wait_match("ConfigMap", "a", "data: {k: v}");
    }
    assert_eq!(engine.rule("other"), other);
    assert_no_deletes(&engine);
}

#[test]
fn a_pass_uses_one_version_of_its_rule() {
    let t = Test::new();
    let spec = r#"
        labels: {edition: old}
        children:
          first: {template: {apiVersion: v1, kind: ConfigMap, metadata: {name: first}}}
          second: {after: [children.first], template: {apiVersion: v1, kind: ConfigMap, metadata: {name: second}}}
    "#;
    let engine = demo(&t, spec).start();
    let create = engine.proxy.on("PATCH", "/configmaps/first").once().hold();
    widget(&t, "a", "{}");
    create.wait();
    engine.edit_rule("demo", r#""old""#, r#""new""#);
    create.release();
    t.wait_match("ConfigMap", "second", "metadata: {labels: {edition: new}}");
    let writes = engine.proxy.find("WRITE", "/configmaps/");
    let editions: Vec<&Value> =
        writes.iter().map(|write| &write.body["metadata"]["labels"]["edition"]).collect();
    assert_eq!(editions, ["old", "old", "new", "new"]);
}
