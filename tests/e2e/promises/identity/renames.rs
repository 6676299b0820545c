//! A rule gets another name, or another kind of parent.

use super::*;

const SPEC: &str = r#"
    parent: {apiVersion: $GROUP/v1, kind: Widget, define: {}}
    children:
      far:
        template:
          apiVersion: v1
          kind: Secret
          metadata: {name: "{{parent.metadata.name}}", namespace: $NS-far}
          stringData: {password: {$once: "{{random 16}}"}}
      near:
        template: {apiVersion: v1, kind: ConfigMap, metadata: {name: "{{parent.metadata.name}}"}, data: {a: b, c: d}}
"#;

fn is_saved(state: &Value, prefix: &str) -> bool {
    state["data"].as_object().unwrap().keys().any(|key| key.starts_with(prefix) && key.ends_with(".yaml"))
}

fn started(t: &Test) -> Engine<'_> {
    let engine = t.engine().rule("demo", rule("old", SPEC)).namespace(&t.make_namespace("$NS-far"));
    let engine = engine.args(&["--state", "$NS/state"]).start();
    widget(t, "a", "{}");
    wait_done(t, "a");
    t.wait_for("ConfigMap", "state", |state| is_saved(state, "old."));
    engine.settle();
    engine
}

#[test]
fn a_rename_is_refused_until_former_names_takes_everything_over() {
    for is_restarted in [false, true] {
        let t = Test::new();
        let mut engine = started(&t);
        let secret = t.get("Secret", "$NS-far/a");
        let mut edit = |rule: Value| {
            if is_restarted {
                engine.kill();
                engine.write_rule("demo", rule);
                engine.start();
            } else {
                engine.reload("demo", rule);
            }
            engine.settle();
            json!(engine.rules())
        };
        assert_contains(&edit(rule("new", SPEC)).to_string(), "formerNames: [old]");
        t.delete("ConfigMap", "a");
        t.wait_match("ConfigMap", "a", "metadata: {labels: {krule.dev/rule: old}}");

        let rules = edit(rule("new", SPEC.replace(", c: d", "") + "    formerNames: [old]\n"));
        assert_match(&rules, "[{name: new, current: true, state: running}]");
        let taken = t.wait_match("Secret", "$NS-far/a", "metadata: {labels: {krule.dev/rule: new}}");
        assert_match(&taken, json!({"metadata": {"uid": secret["metadata"]["uid"]}, "data": secret["data"]}));
        assert!(!taken["metadata"]["managedFields"].to_string().contains("krule/old"), "{taken}");
        t.wait_match("ConfigMap", "a", "data: {a: b, c: null}");
        t.wait_match("Widget", "a", "metadata: {finalizers: [krule.dev/new]}");
        t.wait_match(
            "CustomResourceDefinition",
            "widgets.$GROUP",
            "metadata: {labels: {krule.dev/defined-by: new}}",
        );
        t.wait_for("ConfigMap", "state", |state| is_saved(state, "new.") && !is_saved(state, "old."));
        assert_quiet_restart(&mut engine);

        t.delete("Widget", "a");
        t.wait_gone("Widget", "a");
        assert!(!t.exists("Secret", "$NS-far/a"));
    }
}

#[test]
fn a_parent_that_was_deleted_under_the_former_name_is_cleaned_up_under_the_new() {
    let t = Test::new();
    let mut engine = started(&t);
    engine.kill();
    t.delete("Widget", "a");
    engine.write_rule("demo", rule("new", format!("{SPEC}    formerNames: [old]\n")));
    engine.start();
    t.wait_gone("Widget", "a");
    assert!(!t.exists("Secret", "$NS-far/a"));
}

#[test]
fn another_kind_of_parent_is_refused_and_takes_no_child_of_the_old_kind() {
    let t = Test::new();
    t.define("Gadget");
    let engine = started(&t);
    let secret = t.get("Secret", "$NS-far/a");
    parent(&t, "Gadget", "a", "{}");
    let other = rule("old", SPEC.replace("Widget, define: {}", "Gadget"));
    engine.reload("demo", &other);
    assert_contains(engine.rule("old")["error"].as_str().unwrap(), "parents of the kind Widget");
    drop(engine);

    // No preflight stands before a process that has no state.
    let engine = t.engine().rule("demo", other).namespace("$NS-far").start();
    t.wait_condition("Gadget", "a", "{type: Ready, reason: NotOwned}");
    t.delete("Gadget", "a");
    t.wait_gone("Gadget", "a");
    engine.settle();
    assert_eq!(t.get("Secret", "$NS-far/a"), secret);
}

#[test]
fn a_finalizer_may_get_another_name_only_if_the_old_one_is_still_removed() {
    let t = Test::new();
    let engine = started(&t);
    let named = |name: &str| rule("old", format!("{SPEC}    finalizer: {{name: example.com/{name}}}\n"));
    engine.reload("demo", named("first"));
    t.wait_for("Widget", "a", |widget| {
        widget["metadata"]["finalizers"].as_array().unwrap().contains(&json!("example.com/first"))
    });
    for next in [named("second"), rule("old", SPEC)] {
        engine.reload("demo", next);
        engine.settle();
        assert_contains(
            engine.rule("old")["error"].as_str().unwrap(),
            "strand the finalizer `example.com/first`",
        );
        engine.reload("demo", named("first"));
    }
    t.delete("Widget", "a");
    t.wait_gone("Widget", "a");
}
