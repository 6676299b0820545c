//! The API server stores JSON that is nested far more deeply than krule reads. Such an object fails the
//! parents that depend on it, and nothing else.

use std::collections::HashMap;

use serde_json::value::RawValue;

use super::*;

const LIMIT: &str = "more than 127 levels";

fn nested(levels: usize) -> Value {
    (0..levels).fold(json!(1), |inner, _| json!({"a": inner}))
}

/// Gives an object a `spec.extra` of 200 levels. It goes in stages, since the harness cannot parse it whole.
fn deepen(t: &Test, kind: &str, name: &str) {
    let stage = |at: usize| json!({"op": "add", "path": format!("/spec/extra{}", "/a".repeat(50 * at)), "value": nested(50)});
    t.json_patch(kind, name, (0..4).map(stage).collect::<Value>());
}

fn flatten(t: &Test, kind: &str, name: &str) {
    t.patch(kind, name, json!({"spec": {"extra": null}}));
}

/// Waits until a deep Widget is reported as such, and returns the message.
fn wait_too_deep(t: &Test, name: &str) -> String {
    wait_some("the reason TooDeep", || {
        let fields: HashMap<String, Box<RawValue>> =
            serde_json::from_str(t.get("Widget", name).as_str()?).ok()?;
        let status: Value = serde_json::from_str(fields.get("status")?.get()).ok()?;
        let ready = &status["conditions"][0];
        (ready["reason"] == "TooDeep").then(|| ready["message"].to_string())
    })
}

fn edited(spec: &str) -> String {
    format!("{spec}    labels: {{edition: new}}")
}

#[test]
fn a_deep_parent_fails_alone_and_edits_still_go_live() {
    let t = Test::new();
    let engine = demo(&t, COPY).start();
    for name in ["deep", "plain"] {
        widget(&t, name, "data: {k: v}");
        wait_done(&t, name);
    }
    deepen(&t, "Widget", "deep");
    engine.settle();
    engine.reload("demo", rule("demo", edited(COPY)));
    assert_eq!(engine.rule("demo")["error"], Value::Null);
    t.wait_match("ConfigMap", "plain", "metadata: {labels: {edition: new}}");

    assert_contains(&wait_too_deep(&t, "deep"), LIMIT);
    assert_eq!(engine.wait_log(LIMIT)["reason"], "TooDeep");
    assert_eq!(engine.rule("demo")["lastError"]["parent"], t.expand("$NS/deep"));
    assert_match(&t.get("ConfigMap", "deep"), "{metadata: {labels: {edition: null}}, data: {k: v}}");

    flatten(&t, "Widget", "deep");
    wait_done(&t, "deep");
    t.wait_match("ConfigMap", "deep", "metadata: {labels: {edition: new}}");
    assert_no_deletes(&engine);
}

#[test]
fn a_parent_as_deep_as_the_server_allows_is_reported_and_kept_whole() {
    let t = Test::new();
    let _engine = demo(&t, COPY).start();
    let list = format!("{}{}", "[".repeat(9_000), "]".repeat(9_000));
    let head = t.expand(r#""apiVersion": "$GROUP/v1", "kind": "Widget", "metadata": {"name": "a"}"#);
    t.upload("Widget", "application/json", format!(r#"{{{head}, "spec": {{"extra": {list}}}}}"#));
    assert_contains(&wait_too_deep(&t, "a"), LIMIT);
    assert!(t.get("Widget", "a").as_str().unwrap().contains(&list));
}

#[test]
fn a_deep_status_is_not_written_back_without_its_deep_part() {
    let t = Test::new();
    let engine = demo(&t, COPY).start();
    widget(&t, "a", "data: {k: v}");
    wait_done(&t, "a");
    let stage = |at: usize| json!({"op": "add", "path": format!("/status/extra{}", "/a".repeat(50 * at)), "value": nested(50)});
    let path = format!("{}/status", t.path("Widget", "a"));
    t.request("PATCH", &path, "application/json-patch+json", (0..4).map(stage).collect::<Value>()).ok();
    assert_contains(t.wait_event("Widget", "a", "TooDeep")["message"].as_str().unwrap(), LIMIT);
    engine.settle();
    assert_contains(t.get("Widget", "a").as_str().unwrap(), &nested(200).to_string());
}

#[test]
fn a_deep_parent_is_cleaned_up_unless_that_reads_the_deep_part() {
    let t = Test::new();
    let spec = r#"
        children:
          farewell:
            during: finalize
            onDelete: orphan
            template:
              apiVersion: v1
              kind: ConfigMap
              metadata: {name: "{{parent.metadata.name}}"}
              data: {k: "{{#if parent.spec.whole}}{{toJson parent.spec}}{{else}}{{parent.spec.text}}{{/if}}"}
    "#;
    let _engine = demo(&t, spec).start();
    for (name, spec) in [("part", "text: bye"), ("whole", "whole: true")] {
        widget(&t, name, spec);
        wait_done(&t, name);
        deepen(&t, "Widget", name);
        t.delete("Widget", name);
    }
    t.wait_gone("Widget", "part");
    assert_eq!(t.get("ConfigMap", "part")["data"]["k"], "bye");
    assert_contains(t.wait_event("Widget", "whole", "DeletionHeld")["message"].as_str().unwrap(), LIMIT);
    assert!(!t.exists("ConfigMap", "whole"));
    flatten(&t, "Widget", "whole");
    t.wait_gone("Widget", "whole");
}

#[test]
fn a_deep_child_fails_its_own_step_and_can_still_be_deleted() {
    let t = Test::new();
    t.define("Gadget");
    let spec = r#"
        children:
          gadgets:
            each: "{{parent.spec.names}}"
            template: {apiVersion: $GROUP/v1, kind: Gadget, metadata: {name: "{{item}}"}, spec: {n: "{{parent.spec.n}}"}}
    "#;
    let _engine = demo(&t, spec).start();
    widget(&t, "a", "{names: [deep, plain], n: 1}");
    wait_done(&t, "a");
    deepen(&t, "Gadget", "deep");
    widget(&t, "a", "{names: [deep, plain], n: 2}");
    t.wait_match("Gadget", "plain", "spec: {n: 2}");
    assert_contains(&wait_reason(&t, "a", "TooDeep"), &t.expand("Gadget $NS/deep"));
    widget(&t, "a", "{names: [plain], n: 2}");
    t.wait_gone("Gadget", "deep");
    wait_done(&t, "a");
}

#[test]
fn no_child_or_status_is_written_too_deep_to_be_read_back() {
    let t = Test::new();
    t.define("Gadget");
    let wrapped = |field: &str| {
        (0..30).fold(json!(format!("{{{{parent.spec.{field}}}}}")), |inner, _| json!({"a": inner}))
    };
    let mut status = yaml(STATUS);
    status["fields"] = json!({"copy": wrapped("status")});
    let template = json!({"apiVersion": "$GROUP/v1", "kind": "Gadget", "metadata": {"name": "a"}, "spec": wrapped("child")});
    let _engine =
        demo(&t, &json!({"children": {"gadget": {"template": template}}, "status": status}).to_string())
            .start();
    for field in ["child", "status"] {
        widget(&t, "a", "{}");
        let stage = |path: String| json!({"op": "add", "path": path, "value": nested(55)});
        let stages = [format!("/spec/{field}"), format!("/spec/{field}{}", "/a".repeat(55))].map(stage);
        t.json_patch("Widget", "a", json!(stages));
        assert_contains(&wait_reason(&t, "a", "TooDeep"), LIMIT);
        t.patch("Widget", "a", json!({"spec": {field: null}}));
        wait_done(&t, "a");
    }
}

/// The preflight reads this many objects with one list.
#[test]
fn a_deep_looked_up_object_fails_its_readers_alone() {
    let t = Test::new();
    t.define("Gadget");
    let spec = r#"
    lookups: {own: {apiVersion: $GROUP/v1, kind: Gadget, name: "{{parent.metadata.name}}"}}
    children:
      copy:
        template: {apiVersion: v1, kind: ConfigMap, metadata: {name: "{{parent.metadata.name}}"},
                   data: {k: "{{lookups.own.spec.k}}"}}
"#;
    let engine = demo(&t, spec).start();
    for n in 0..20 {
        parent(&t, "Gadget", &format!("g{n}"), "k: v");
        parent(&t, "Gadget", &format!("g{n}-next"), "k: next");
        widget(&t, &format!("g{n}"), "{}");
    }
    wait_done(&t, "g0");
    deepen(&t, "Gadget", "g0");
    deepen(&t, "Gadget", "g0-next");
    engine.settle();
    engine.reload("demo", rule("demo", spec.replacen("name}}", "name}}-next", 1)));
    assert_eq!(engine.rule("demo")["error"], Value::Null);
    t.wait_match("ConfigMap", "g19", "data: {k: next}");
    assert_contains(&wait_reason(&t, "g0", "TooDeep"), LIMIT);
    flatten(&t, "Gadget", "g0-next");
    t.wait_match("ConfigMap", "g0", "data: {k: next}");
}

#[test]
fn a_deep_parent_does_not_stop_a_change_to_its_defined_kind() {
    let t = Test::new();
    let spec = format!(
        "{COPY}    parent: {{apiVersion: $GROUP/v1, kind: Widget, define: {{spec: {{data: any, extra: any}}}}}}"
    );
    let engine = t.engine().rule("demo", rule("demo", &spec)).start();
    widget(&t, "a", "data: {k: v}");
    wait_done(&t, "a");
    deepen(&t, "Widget", "a");
    engine.reload("demo", rule("demo", spec.replace("extra: any", "extra: string")));
    assert_contains(&engine.rule("demo")["error"].to_string(), "would strand Widget");
    engine.reload("demo", rule("demo", spec.replace("extra: any", "extra: any, added: string")));
    assert_eq!(engine.rule("demo")["error"], Value::Null);
    t.wait_for("CustomResourceDefinition", "widgets.$GROUP", |crd| crd["spec"].to_string().contains("added"));
}

#[test]
fn diff_shows_a_deep_parent_as_failing_beside_the_changes_to_the_rest() {
    let t = Test::new();
    t.define("Widget");
    for name in ["deep", "plain"] {
        widget(&t, name, "data: {k: v}");
    }
    deepen(&t, "Widget", "deep");
    t.write("next.yaml", rule("demo", COPY));
    let diff = t.krule(&["diff", "--rules", "next.yaml", "-n", "$NS"]);
    assert_eq!(diff.code, Some(1), "{diff:?}");
    for part in [LIMIT, &t.expand("ConfigMap $NS/plain")] {
        assert_contains(&diff.stdout, part);
    }
}
