//! The promises, where CEL differs: it fails on a missing field or a wrong type, which JSONPath takes for false.
//! With `KRULE_IN_CEL`, the other modules test the rest.

use super::*;

const PVC: &str = "PersistentVolumeClaim";
const CLAIM: &str =
    "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: '${parent.metadata.name}'},
    spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}";

fn in_cel(spec: impl Document) -> Value {
    let mut whole = rule("demo", "{}");
    restate(&mut whole);
    whole["spec"].as_object_mut().unwrap().extend(yaml(spec).as_object().unwrap().clone());
    whole
}

fn start(t: &Test, spec: impl Document) -> Engine<'_> {
    t.define("Widget");
    t.engine().rule("demo", in_cel(spec)).least_privilege().start()
}

#[test]
fn a_test_that_cannot_be_evaluated_fails_its_parent_and_deletes_nothing() {
    for (test, sound, garbled, reason) in [
        ("parent.spec.it > 0", "it: 20", "it: 20GB", "RenderFailed"),
        ("parent.spec.it", "it: true", "it: 'false'", "RenderFailed"),
        ("quantity(parent.spec.it).sign() > 0", "it: 20Gi", "it: 20GB", "RenderFailed"),
        ("parent.metadata.name.matches(parent.spec.it)", "it: a", "it: '(a'", "RenderFailed"),
        ("now < parent.spec.it", "it: '2999-01-01T00:00:00Z'", "it: next year", "RenderFailed"),
        ("parent.spec.it == 'yes'", "it: 'yes'", "{}", "MissingField"),
    ] {
        let in_step = format!("children: {{data: {{when: \"{test}\", ready: true, template: {CLAIM}}}}}");
        let in_parent = format!(
            "{{parent: {{apiVersion: $GROUP/v1, kind: Widget, when: \"{test}\", onUnmatch: delete}},
              children: {{data: {{ready: true, template: {CLAIM}}}}}}}"
        );
        for (spec, reason) in [(in_step, reason), (in_parent, "RenderFailed")]
            .into_iter()
            .take(if test.starts_with("now") { 1 } else { 2 })
        {
            let t = Test::new();
            let engine = start(&t, spec);
            widget(&t, "a", sound);
            wait_done(&t, "a");
            widget(&t, "a", garbled);
            wait_reason(&t, "a", reason);
            engine.settle();
            assert_no_deletes(&engine);
        }
    }
}

#[test]
fn restating_a_rule_in_cel_and_back_destroys_nothing_and_keeps_generated_values() {
    let t = Test::new();
    let spec = format!(
        "children:
           key: {{template: {{apiVersion: v1, kind: Secret, metadata: {{name: key}}, stringData: {{k: {{$once: '{{{{random 16}}}}'}}}}}}}}
           data: {{when: $.parent.spec.disk, ready: true, template: {}}}",
        CLAIM.replace("${parent.metadata.name}", "{{parent.metadata.name}}")
    );
    let engine = demo(&t, &spec).start();
    widget(&t, "a", "disk: true");
    wait_done(&t, "a");
    let (look, mut restated) =
        (|| (t.uid(PVC, "a"), t.get("Secret", "key")["data"].clone()), rule("demo", &spec));
    let before = look();
    restate(&mut restated);
    for version in [&restated, &rule("demo", &spec), &restated] {
        engine.reload("demo", version);
        engine.settle();
        assert_match(&engine.rule("demo"), "{current: true, error: null}");
        assert_eq!(look(), before);
    }
    widget(&t, "a", "disk: false");
    t.wait_gone(PVC, "a");
}

#[test]
fn a_parent_that_asks_too_much_fails_alone() {
    let t = Test::new();
    let _engine = start(
        &t,
        "checks: {distinct: {require: 'parent.spec.all.all(a, parent.spec.all.exists_one(b, a == b))'}}",
    );
    widget(&t, "large", json!({"all": Vec::from_iter(0..10_000)}));
    widget(&t, "modest", "all: [1, 2]");
    wait_done(&t, "modest");
    assert_contains(&wait_reason(&t, "large", "RenderFailed"), "units of work");
}

#[test]
fn a_role_that_an_expression_names_can_be_bound_with_the_derived_permissions() {
    let t = Test::new();
    let engine = start(
        &t,
        "params: {role: view}
children:
  binding:
    template:
      apiVersion: rbac.authorization.k8s.io/v1
      kind: RoleBinding
      metadata: {name: '${parent.metadata.name}'}
      roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: '${params.role}'}",
    );
    widget(&t, "a", "{}");
    wait_done(&t, "a");
    engine.assert_never_forbidden();
}

#[test]
fn a_library_keeps_its_language_in_a_rule_of_the_other() {
    let t = Test::new();
    t.define("Widget");
    let library = |name: &str, language: &str, default: &str, text: &str| {
        let template = json!({"args": ["name"], "defaults": {"kind": default}, "template": text});
        json!({"apiVersion": "krule.dev/v1", "kind": "Library", "metadata": {"name": name},
               "spec": {"language": language, "templates": {"greeting": template}}})
    };
    let spec = |name: &str| {
        let data = json!({
            "old": {"$use": "old.greeting", "$with": {"name": name}},
            "new": {"$use": "new.greeting", "$with": {"name": name}},
        });
        json!({"children": {"copy": {"template": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}}}})
    };
    let engine = t
        .engine()
        .rule("old", library("old", "handlebars", "{{parent.kind}}", "{{kind}} {{upper name}} ${x}"))
        .rule("new", library("new", "cel", "${parent.kind}", "${kind} ${name.upperAscii()} {{x}}"))
        .rule("demo", rule("demo", spec("{{parent.metadata.name}}")))
        .start();
    widget(&t, "a", "{}");
    t.wait_match("ConfigMap", "a", "data: {old: 'Widget A ${x}', new: 'Widget A {{x}}'}");
    engine.reload("demo", in_cel(spec("${parent.metadata.name}-b")));
    t.wait_match("ConfigMap", "a-b", "data: {old: 'Widget A-B ${x}', new: 'Widget A-B {{x}}'}");
}

#[test]
fn a_child_keeps_the_owners_that_its_template_names_and_goes_with_the_parent() {
    let t = Test::new();
    let _engine = start(
        &t,
        "lookups: {owner: {apiVersion: v1, kind: ConfigMap, name: owner}}
children:
  owned:
    template:
      apiVersion: v1
      kind: Secret
      metadata:
        name: owned
        ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: owner, uid: '${lookups.owner.metadata.uid}'}]",
    );
    config_map(&t, "owner", "{}");
    widget(&t, "a", "{}");
    wait_done(&t, "a");
    assert_match(&t.get("Secret", "owned"), "metadata: {ownerReferences: [{kind: ConfigMap}]}");
    t.delete("Widget", "a");
    t.wait_gone("Widget", "a");
    assert!(!t.exists("Secret", "owned"));
}

#[test]
fn a_sensitive_number_is_masked_where_only_its_value_tells_that_it_flows() {
    let t = Test::new();
    let spec = "{parent: {apiVersion: $GROUP/v1, kind: Widget, sensitive: [spec.pin]},
      status: {fields: {copy: '${parent.spec.transformMap(k, v, v)}'}}}";
    let _engine = start(&t, spec);
    widget(&t, "a", "{pin: 918273645, size: 1024}");
    t.wait_match("Widget", "a", "status: {copy: {pin: '***', size: 1024}}");
}

#[test]
fn check_notes_cel_in_a_rule_that_has_not_chosen_it() {
    let t = Test::new();
    for (text, is_noted) in
        [("'${parent.kind}'", true), ("{$raw: '${parent.kind}'}", false), ("'${HOME}'", false)]
    {
        t.write("rule.yaml", rule("demo", format!("vars: {{a: {text}}}")));
        let ended = t.krule(&["check", "--rules", "rule.yaml"]);
        assert_eq!(
            (ended.code, ended.stderr.contains("add `language: cel`")),
            (Some(0), is_noted),
            "{ended:?}"
        );
    }
}

#[test]
fn a_number_that_is_stored_whole_is_divided_as_a_double() {
    let t = Test::new();
    let spec = "{type: object, properties: {load: {type: number}, count: {type: integer}}}";
    for kind in ["Widget", "Gauge"] {
        t.define_with(kind, |crd| {
            crd["versions"][0]["schema"]["openAPIV3Schema"]["properties"] = json!({"spec": yaml(spec)})
        });
    }
    let spec = "
        lookups: {all: {apiVersion: $GROUP/v1, kind: Gauge, selector: {a: b}}}
        vars: {copy: '${children.gauge}'}
        children:
          gauge:
            ready: self.spec.load / 2 == 3.5
            template: {apiVersion: $GROUP/v1, kind: Gauge, metadata: {name: a, labels: {a: b}}, spec: {load: 7, count: 7}}
        status:
          fields:
            halves: '${[parent.spec.load / 2, vars.copy.spec.load / 2, vars.copy.spec.count / 2] + lookups.all.map(it, it.spec.load / 2)}'
            whole: '${children.gauge.spec}'
            ready: '${ready}'
        ";
    let engine = t.engine().rule("demo", in_cel(spec)).start();
    t.apply("{apiVersion: $GROUP/v1, kind: Widget, metadata: {name: a}, spec: {load: 5}}");
    t.wait_match("Widget", "a", "status: {halves: [2.5, 3.5, 3, 3.5], ready: true}");
    engine.assert_quiet(|| t.patch("Widget", "a", "metadata: {annotations: {note: x}}"));
}
