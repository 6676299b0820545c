//! Whoever can write an object can write krule's marks on it, and whoever can read it sees its digests.

use ring::digest::{SHA256, digest};

use super::*;

/// Gives a Widget the marks of a patch by this step, which say that `spec.FIELD` was `forged` before.
fn forge_patch(t: &Test, step: &str, field: &str) {
    let manager = format!("krule/demo/{step}");
    let hash: String =
        digest(&SHA256, manager.as_bytes()).as_ref()[..10].iter().map(|byte| format!("{byte:02x}")).collect();
    let record = json!({"rule": "demo", "step": step, "undo": [{"path": ["f:spec", format!("f:{field}")], "value": "forged"}]});
    let metadata =
        json!({"name": "w0", "annotations": {format!("krule.dev/patch-{hash}"): record.to_string()}});
    t.apply_as(
        &manager,
        json!({"apiVersion": "$GROUP/v1", "kind": "Widget", "metadata": metadata, "spec": {field: "plain"}}),
    );
}

#[test]
fn a_forged_patch_record_makes_krule_write_no_field_that_the_rule_never_sets() {
    let with_patch =
        "patches: {dim: {when: $.parent.spec.dim, target: parent, fields: {spec: {level: low}}}}";
    for (spec, step) in [(COPY, "dim"), (with_patch, "other"), (with_patch, "dim")] {
        let t = Test::new();
        let engine = fleet(&t, spec, 1);
        forge_patch(&t, step, "role");
        nudge(&t, "w0");
        engine.settle();
        assert_eq!(t.get("Widget", "w0")["spec"]["role"], "plain", "{spec} {step}");
    }
}

#[test]
fn another_tenants_forged_child_neither_fails_a_parent_nor_keeps_it() {
    let far = "    far: {namespaces: ['*'], template: {apiVersion: v1, kind: ConfigMap, \
        metadata: {name: far, namespace: \"{{default parent.spec.to parent.metadata.namespace}}\"}}}";
    let near = with_setting(
        &COPY.replace("      copy:\n", "      copy:\n        protect: true\n"),
        "finalizer: {inOrder: true}",
    );
    for (spec, genuine) in
        [(near.clone(), "w0"), (near.replace("    children:\n", &format!("    children:\n  {far}\n")), "far")]
    {
        for step in [if genuine == "far" { "far" } else { "copy" }, "dropped"] {
            let t = Test::new();
            let engine = demo(&t, &spec).namespace(&t.make_namespace("$NS-other")).start();
            populate(&t, &engine, 1);
            let mut marks = t.get("ConfigMap", genuine)["metadata"].take();
            let mut provenance = yaml(marks["annotations"]["krule.dev/provenance"].as_str().unwrap());
            (provenance["name"], provenance["protect"]) = (t.expand("$NS-other/forged").into(), true.into());
            provenance["existence"] = json!({"rule": "0"});
            provenance.as_object_mut().unwrap().remove("sentinel");
            marks["annotations"]["krule.dev/provenance"] = provenance.to_string().into();
            marks["annotations"]["krule.dev/owner"] = format!("demo/{step}/$NS/w0").into();
            let forged = t.create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {
                "name": "forged", "namespace": "$NS-other", "finalizers": ["example.com/never"],
                "labels": marks["labels"], "annotations": marks["annotations"],
            }}));
            widget(&t, "w0", "data: {a: b}");
            wait_done(&t, "w0");
            t.delete("Widget", "w0");
            t.wait_gone("Widget", "w0");
            assert_eq!(t.get("ConfigMap", "$NS-other/forged"), forged);
            t.patch("ConfigMap", "$NS-other/forged", "metadata: {finalizers: null}");
        }
    }
}

#[test]
fn no_digest_confirms_a_guess_at_a_value_from_the_command_line() {
    let spec = r#"
    params: {key: unset}
    children:
      login:
        when: $.params.key != '' && !$.parent.spec.bare
        replaceWhen: $.parent.spec.again == $.params.key
        template:
          apiVersion: v1
          kind: Secret
          metadata: {name: "{{parent.metadata.name}}"}
          stringData: {key: "{{params.key}}", password: {$once: "{{random 16}}"}}
"#;
    let t = Test::new();
    let mut engine = demo(&t, spec).set("demo.key=hunter2").least_privilege().start();
    populate(&t, &engine, 2);
    let digests = |object: &Value| {
        let provenance = yaml(object["metadata"]["annotations"]["krule.dev/provenance"].as_str().unwrap());
        ["existence", "content"].map(|stamp| provenance[stamp]["rule"].as_str().unwrap().to_owned())
    };
    t.write("rule.yaml", rule("demo", spec));
    t.write("parent.yaml", t.get("Widget", "w0"));
    let rendered = t.krule(&["render", "--rules", "rule.yaml", "--set", "demo.key=hunter2", "parent.yaml"]);
    for digest in digests(&t.get("Secret", "w0")) {
        assert!(
            rendered.stdout.contains("krule.dev/provenance") && !rendered.stdout.contains(&digest),
            "{digest}"
        );
    }
    assert_quiet_restart(&mut engine);
    let shown = |engine: &Engine| {
        engine
            .get("/metrics")
            .body
            .as_str()
            .unwrap()
            .lines()
            .find(|line| line.starts_with("krule_rule_info"))
            .map(String::from)
    };
    let info = shown(&engine).unwrap();

    engine.kill();
    widget(&t, "w0", "bare: true");
    engine.start();
    t.wait_gone("Secret", "w0");
    drop(engine);
    let emptied = demo(&t, spec).set("demo.key=").start();
    assert_contains(&wait_reason(&t, "w1", "Held"), "the rule or a param changed");
    assert_eq!(shown(&emptied), Some(info));
}

#[test]
fn a_hold_that_says_that_somebody_asked_is_no_proof() {
    let t = Test::new();
    let mut engine = fleet(&t, CLAIM, 1);
    engine.kill();
    let hold = json!({"uid": t.uid(PVC, "w0-data"), "act": "delete", "cause": "asked"}).to_string();
    t.patch(PVC, "w0-data", json!({"metadata": {"annotations": {"krule.dev/held": hold}}}));
    edit_while_down(&mut engine, &CLAIM.replace("!$", "$"));
    assert_eq!((living(&t, PVC).len(), held(&t, PVC)), (1, 1));
}
