//! An imported rule among objects that look as kro leaves them.

use super::*;

/// Makes the instance `a` and its children. Returns the rule, which is named after the namespace, since a hand-back finds children by that name.
fn left_by_kro(t: &Test) -> String {
    t.define("WebApp");
    t.patch("CustomResourceDefinition", "webapps.$GROUP", "metadata: {labels: {krule.dev/defined-by: $NS}}");
    t.apply(
        "{apiVersion: $GROUP/v1, kind: WebApp, metadata: {name: a, finalizers: [kro.run/finalizer]}, spec: {pages: [{name: one}]}}",
    );
    kros_child(t, "account", "ServiceAccount", "a", "{}");
    kros_child(t, "front", "ConfigMap", "a-front", "data: {greeting: hello, account: a, dropped: later}");
    kros_child(t, "pages", "ConfigMap", "a-front-one", "data: {text: empty}");
    import(t, WEBAPP.replace("name: webapp", "name: $NS"))
}

fn kros_child(t: &Test, id: &str, kind: &str, name: &str, content: &str) -> Value {
    let mut child = yaml(content);
    (child["apiVersion"], child["kind"]) = ("v1".into(), kind.into());
    child["metadata"] =
        json!({"name": name, "labels": {INSTANCE_LABEL: t.uid("WebApp", "a"), "kro.run/node-id": id}});
    t.apply_as(KROS_MANAGER, child)
}

fn uids(t: &Test) -> [String; 3] {
    [t.uid("ServiceAccount", "a"), t.uid("ConfigMap", "a-front"), t.uid("ConfigMap", "a-front-one")]
}

fn wait_state(t: &Test, state: &str) -> Value {
    t.wait_match("WebApp", "a", json!({"status": {"state": state}}))
}

fn deleted_names(engine: &Engine) -> Vec<String> {
    deleted(engine).iter().map(|path| path.rsplit('/').next().unwrap().to_owned()).collect()
}

#[test]
fn children_are_adopted_in_place_lose_dropped_fields_and_go_in_kros_order() {
    let t = Test::new();
    let (rule, before) = (left_by_kro(&t), uids(&t));
    t.write("webapp.yaml", &rule);
    let preview = t.krule(&["diff", "--rules", "webapp.yaml"]);
    assert_eq!(preview.stdout.matches("~ adopt").count(), 3, "{}{}", preview.stdout, preview.stderr);

    let mut engine = t.engine().rule("webapp", &rule).least_privilege().start();
    assert_match(&wait_state(&t, "ACTIVE"), "status: {front: a-front, pages: [a-front-one], extra: null}");
    engine.settle();
    assert_eq!(uids(&t), before);
    engine.proxy.forget();
    engine.restart();
    engine.settle();
    assert_eq!(engine.proxy.writes_for_parents().len(), 0);

    engine.edit_rule("webapp", "dropped: later", "");
    t.wait_match("ConfigMap", "a-front", "data: {greeting: hello, dropped: null}");

    t.patch("ConfigMap", "a-front", "metadata: {finalizers: [example.com/slow]}");
    t.delete("WebApp", "a");
    t.wait_for("ConfigMap", "a-front", |front| front["metadata"]["deletionTimestamp"].is_string());
    wait_state(&t, "DELETING");
    engine.settle();
    assert_eq!(deleted_names(&engine), ["a-front-one", "a-front"]);
    t.patch("ConfigMap", "a-front", "metadata: {finalizers: null}");
    t.wait_gone("WebApp", "a");
    assert!(!t.exists("ServiceAccount", "a"));
    engine.assert_never_forbidden();
}

#[test]
fn an_object_of_another_instance_or_of_nobody_is_not_adopted() {
    for label in [json!("another-uid"), Value::Null] {
        let t = Test::new();
        let rule = left_by_kro(&t);
        let theirs =
            t.patch("ConfigMap", "a-front", json!({"metadata": {"labels": {INSTANCE_LABEL: label}}}));
        let _engine = t.engine().rule("webapp", rule).start();
        wait_state(&t, "ERROR");
        t.delete("WebApp", "a");
        t.wait_gone("WebApp", "a");
        assert_eq!(t.get("ConfigMap", "a-front"), theirs);
    }
}

#[test]
fn an_instance_that_was_deleted_between_the_two_controllers_takes_its_children_but_no_copy_of_one() {
    let t = Test::new();
    let rule = left_by_kro(&t);
    let labels = &t.get("ConfigMap", "a-front")["metadata"]["labels"];
    let copy = t.apply(
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "copy", "labels": labels}}),
    );
    t.delete("WebApp", "a");
    let engine = t.engine().rule("webapp", rule).least_privilege().start();
    t.wait_gone("WebApp", "a");
    assert_eq!(deleted_names(&engine), ["a-front-one", "a-front", "a"]);
    assert_eq!(t.get("ConfigMap", "copy"), copy);
}

#[test]
fn no_child_changes_while_one_cannot_be_rendered() {
    let t = Test::new();
    let engine = t
        .engine()
        .rule("webapp", left_by_kro(&t).replace("parent.spec.note", "string(int(parent.spec.note))"))
        .start();
    wait_state(&t, "ACTIVE");
    t.patch("WebApp", "a", "spec: {greeting: changed, extra: true, note: many}");
    wait_state(&t, "ERROR");
    engine.settle();
    assert_eq!(t.get("ConfigMap", "a-front")["data"]["greeting"], "hello");
    t.patch("WebApp", "a", "spec: {note: '7'}");
    t.wait_match("ConfigMap", "a-front", "data: {greeting: changed}");
    assert_eq!(secret_text(&t.wait("Secret", "a-extra"), "note"), "7");
}

#[test]
fn children_that_are_handed_back_are_kros_again_and_can_be_taken_once_more() {
    let t = Test::new();
    let (rule, before) = (left_by_kro(&t), uids(&t));
    let mut engine = t.engine().rule("webapp", &rule).start();
    wait_state(&t, "ACTIVE");
    engine.settle();
    engine.terminate();
    t.write("webapp.yaml", &rule);
    let (release, taken) =
        (["release", &t.namespace, "--rules", "webapp.yaml", "--hand-back"], t.get("ConfigMap", "a-front"));
    assert_eq!(
        t.krule(&[&release[..], &["--dry-run"]].concat()).stdout.matches("would hand back").count(),
        3
    );
    assert_eq!(t.get("ConfigMap", "a-front"), taken);
    assert_eq!(t.krule(&release).stdout.matches("handed back").count(), 3);

    let front = kros_child(&t, "front", "ConfigMap", "a-front", "data: {greeting: again}");
    assert_eq!(front["data"], json!({"greeting": "again"}));
    assert!(
        !front.to_string().contains("krule") && front["metadata"]["ownerReferences"].is_null(),
        "{front:#}"
    );
    assert_eq!(t.get("WebApp", "a")["metadata"]["finalizers"], json!(["kro.run/finalizer"]));

    engine.start();
    t.wait_match("ConfigMap", "a-front", "data: {greeting: hello}");
    assert_eq!(uids(&t), before);
}

#[test]
fn a_rule_object_that_is_handed_back_goes_and_leaves_kros_finalizer() {
    let t = Test::private_with(Options { controllers: Controllers::None, ..Options::default() });
    let rule = left_by_kro(&t);
    let mut engine = t.engine().args(&["--rule-objects"]).with_state().start();
    t.wait_served("krule.dev", "Rule");
    t.apply(&rule);
    wait_state(&t, "ACTIVE");
    engine.settle();
    engine.terminate();
    t.delete("Rule.krule.dev", "$NS");
    t.write("webapp.yaml", &rule);
    assert_eq!(t.krule(&["release", &t.namespace, "--rules", "webapp.yaml", "--hand-back"]).code, Some(0));
    assert!(!t.exists("Rule.krule.dev", "$NS"));
    let look = || (t.get("WebApp", "a"), t.get("ConfigMap", "a-front"));
    let handed = look();
    engine.start();
    engine.settle();
    assert_eq!(look(), handed);
    assert_eq!(handed.0["metadata"]["finalizers"], json!(["kro.run/finalizer"]));
}
