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
    t.write("webapp.yaml", rule.replace("dropped: later", ""));
    let preview = t.krule(&["diff", "--rules", "webapp.yaml", "--system-namespace", "$NS"]);
    assert_contains(&preview.stdout, "-   dropped: later");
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
    t.patch("ConfigMap", "a-front", "metadata: {finalizers: [example.com/slow]}");
    let engine = t.engine().rule("webapp", rule).least_privilege().start();
    wait_state(&t, "DELETING");
    t.wait_for("ConfigMap", "a-front", |front| front["metadata"]["deletionTimestamp"].is_string());
    engine.settle();
    t.patch("ConfigMap", "a-front", "metadata: {finalizers: null}");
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
    t.wait_event("WebApp", "a", "RenderFailed");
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
        4
    );
    assert_eq!(t.get("ConfigMap", "a-front"), taken);
    assert_eq!(t.krule(&release).stdout.matches("handed back").count(), 4);
    let crd = t.get("CustomResourceDefinition", "webapps.$GROUP");
    let schema = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    assert_match(schema, "properties: {status: {properties: null}}");
    assert_match(&crd, "metadata: {labels: null}");
    assert_match(
        &t.get("WebApp", "a"),
        "{metadata: {annotations: {applyset.kubernetes.io/contains-group-kinds: 'ConfigMap,ServiceAccount'}},
          status: {state: ACTIVE, front: a-front}}",
    );

    let front = kros_child(&t, "front", "ConfigMap", "a-front", "data: {greeting: again}");
    assert_eq!(front["data"], json!({"greeting": "again"}));
    assert!(
        !front.to_string().contains("krule") && front["metadata"]["ownerReferences"].is_null(),
        "{front:#}"
    );
    assert_eq!(t.get("WebApp", "a")["metadata"]["finalizers"], json!(["kro.run/finalizer"]));

    t.patch("CustomResourceDefinition", "webapps.$GROUP", "metadata: {labels: {krule.dev/defined-by: $NS}}");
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

#[test]
fn a_suspended_instance_is_left_alone_until_it_is_resumed_or_deleted() {
    let t = Test::new();
    let rule = left_by_kro(&t);
    let suspend = |value: Value| {
        t.patch("WebApp", "a", json!({"metadata": {"annotations": {"kro.run/reconcile": value}}}))
    };
    suspend("Suspended".into());
    t.patch("WebApp", "a", "spec: {pages: []}");
    let edited = t.patch("ConfigMap", "a-front", "data: {greeting: by hand}");
    let engine = t.engine().rule("webapp", rule).start();
    engine.settle();
    assert_eq!((t.get("ConfigMap", "a-front"), deleted(&engine).len()), (edited, 0));
    suspend(Value::Null);
    t.wait_match("ConfigMap", "a-front", "data: {greeting: hello}");
    suspend("disabled".into());
    t.delete("WebApp", "a");
    t.wait_gone("WebApp", "a");
    assert!(!t.exists("ConfigMap", "a-front-one"));
}

#[test]
fn what_was_taken_over_is_guarded_like_the_rules_own_children_and_a_hold_stops_the_hand_back() {
    let t = Test::new();
    left_by_kro(&t);
    let claim = "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}";
    let more = format!(
        "    - {{id: flags, externalRef: {{apiVersion: v1, kind: ConfigMap, metadata: {{name: flags}}}}}}
    - {{id: disk, includeWhen: ['${{flags.data.is == \"up\"}}'], template: {{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {{name: disk}}, {claim}}}}}
    - {{id: cache, includeWhen: ['${{flags.data.is == \"up\"}}'], template: {{apiVersion: v1, kind: ConfigMap, metadata: {{name: cache}}}}}}"
    );
    let rule = import(&t, WEBAPP.replace("name: webapp", "name: $NS") + &more);
    t.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: flags}, data: {is: up}}");
    kros_child(&t, "disk", "PersistentVolumeClaim", "disk", claim);
    kros_child(&t, "cache", "ConfigMap", "cache", "{}");
    let engine = t.engine().rule("webapp", &rule).start();
    wait_state(&t, "ACTIVE");
    t.patch("ConfigMap", "flags", "data: {is: down}");
    t.wait_gone("ConfigMap", "cache");
    t.wait_match("PersistentVolumeClaim", "disk", "metadata: {labels: {krule.dev/held: $NS}}");
    engine.terminate();
    t.write("webapp.yaml", &rule);
    let ended = t.krule(&["release", &t.namespace, "--rules", "webapp.yaml", "--hand-back"]);
    assert_eq!((ended.code, &*ended.stdout), (Some(1), ""));
    assert_contains(&ended.stderr, "PersistentVolumeClaim");
}

#[test]
fn a_deployment_tools_marks_stay_on_the_children_that_the_definition_gives_them() {
    let t = Test::new();
    let mark = "argocd.argoproj.io/tracking-id";
    let rule = left_by_kro(&t).replace(
        "name: ${parent.metadata.name}-front",
        "name: ${parent.metadata.name}-front\n          annotations: ${parent.metadata.annotations}",
    );
    t.patch("WebApp", "a", json!({"metadata": {"annotations": {mark: "shop"}}}));
    let _engine = t.engine().rule("webapp", rule).start();
    t.wait_match("ConfigMap", "a-front", json!({"metadata": {"annotations": {mark: "shop"}}}));
}

#[test]
fn a_second_take_over_never_runs_the_version_that_was_handed_back() {
    let t = Test::new();
    let rule = left_by_kro(&t);
    let mut engine = t.engine().rule("webapp", &rule).with_state().start();
    wait_state(&t, "ACTIVE");
    engine.settle();
    engine.terminate();
    let saved = || t.get("ConfigMap", "krule-state")["data"].to_string().contains("dropped: later");
    assert!(saved());
    t.write("webapp.yaml", &rule);
    assert_eq!(t.krule(&["release", &t.namespace, "--rules", "webapp.yaml", "--hand-back"]).code, Some(0));
    assert!(!saved());
    kros_child(&t, "front", "ConfigMap", "a-front", "data: {greeting: hello, account: a, dropped: newer}");
    t.patch("CustomResourceDefinition", "webapps.$GROUP", "metadata: {labels: {krule.dev/defined-by: $NS}}");
    engine.write_rule("webapp", rule.replace("dropped: later", "dropped: newer"));
    engine.start();
    t.wait_match(
        "ConfigMap",
        "a-front",
        "{metadata: {labels: {krule.dev/rule: $NS}}, data: {dropped: newer}}",
    );
}

#[test]
fn a_child_that_is_restored_before_its_parent_stays() {
    let t = Test::new();
    let engine = t.engine().rule("webapp", left_by_kro(&t)).start();
    wait_state(&t, "ACTIVE");
    let mut saved = t.patch("ConfigMap", "a-front", "data: {filled: by another}");
    t.delete("WebApp", "a");
    t.wait_gone("WebApp", "a");
    (saved["metadata"]["uid"], saved["metadata"]["resourceVersion"]) = (Value::Null, Value::Null);
    let restored = t.create(saved)["metadata"]["uid"].clone();
    engine.settle();
    t.apply("{apiVersion: $GROUP/v1, kind: WebApp, metadata: {name: a}}");
    wait_state(&t, "ACTIVE");
    assert_match(
        &t.get("ConfigMap", "a-front"),
        json!({"metadata": {"uid": restored}, "data": {"filled": "by another"}}),
    );
}
