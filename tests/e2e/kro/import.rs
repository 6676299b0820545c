//! What `krule import kro` prints, refuses and notes.

use super::*;

/// A definition with this schema and one resource, which is a ConfigMap unless it says otherwise.
fn definition(schema: &str, resource: &str) -> String {
    format!(
        "apiVersion: kro.run/v1alpha1
kind: ResourceGraphDefinition
metadata: {{name: demo}}
spec:
  schema: {{group: $GROUP, apiVersion: v1, kind: Demo, {schema}}}
  resources:
    - {resource}
"
    )
}

fn config_map(metadata: &str, data: &str) -> String {
    format!(
        "{{id: page, template: {{apiVersion: v1, kind: ConfigMap, metadata: {{name: a, {metadata}}}, data: {data}}}}}"
    )
}

#[test]
fn the_rule_keeps_the_order_and_the_expressions_of_its_definition() {
    let t = Test::new();
    let rule = import(&t, WEBAPP.replace("$GROUP", "example.com"));
    insta::assert_snapshot!(rule);
    t.write("rule.yaml", &rule);
    assert_eq!(t.krule(&["check", "--rules", "rule.yaml"]).code, Some(0));
}

#[test]
fn what_cannot_be_carried_over_is_an_error_with_its_line_and_cure() {
    let t = Test::new();
    let (plain, reading) =
        (config_map("", "{}"), |code: &str| config_map("", &format!("{{k: \"${{{code}}}\"}}")));
    let looped = format!(
        "{}\n    - {}",
        reading("other.data.k"),
        reading("page.data.k").replace("id: page", "id: other")
    );
    for (schema, resource, line, cause, cure) in [
        ("spec: {a: strng}", &plain, 5, "unknown type `strng`", "`string`"),
        ("spec: {a: string | requird=true}", &plain, 5, "unknown marker `requird`", "`required`"),
        ("spec: {a: integer | default=many}", &plain, 5, "`default` takes JSON", "write a field"),
        ("types: {A: {b: A}}, spec: {a: A}", &plain, 5, "itself", "object"),
        ("sepc: {}", &plain, 5, "unknown key `sepc`", "`spec`"),
        (
            "status: {conditions: ['${schema.spec.made}']}",
            &plain,
            5,
            "under its type",
            "runtime.newCondition",
        ),
        ("spec: {a: string}", &reading("shema.spec.a"), 7, "unknown name `shema`", "`schema`"),
        ("spec: {size: string}", &reading("schema.spec.siez"), 7, "`siez`", "`size`"),
        ("spec: {a: string}", &reading("schema.spec.a.lowerAsci()"), 7, "`lowerAsci`", "`lowerAscii`"),
        ("", &reading("[1].map(parent, schema.metadata.name)[0]"), 7, "would hide", "another name"),
        ("", &plain.replace("id: page", "id: page, includeWhen: ['yes']"), 7, "exactly one", "remove"),
        ("", &"{id: page}".to_owned(), 7, "either a template or a reference", "`externalRef`"),
        (
            "",
            &config_map("ownerReferences: [{uid: other, controller: true}]", "{}"),
            7,
            "only the parent",
            "remove this line",
        ),
        ("", &looped, 7, "read each other", "remove one"),
    ] {
        t.write("bad.yaml", format!("{}---\n{WEBAPP}", definition(schema, resource)));
        let ended = t.krule(&["import", "kro", "bad.yaml"]);
        assert_eq!((ended.code, &*ended.stdout), (Some(1), ""), "{cause}");
        for part in [&format!("bad.yaml:{line}:"), cause, cure] {
            assert_contains(&ended.stderr, part);
        }
    }
}

#[test]
fn files_without_a_definition_and_definitions_of_one_kind_are_refused() {
    let t = Test::new();
    for (text, cause) in [
        ("{apiVersion: v1, kind: ConfigMap}".to_owned(), "found no ResourceGraphDefinition"),
        (format!("{WEBAPP}---\n{}", WEBAPP.replace("name: webapp", "name: again")), "import only one"),
    ] {
        t.write("bad.yaml", text);
        let ended = t.krule(&["import", "kro", "bad.yaml"]);
        assert_eq!((ended.code, &*ended.stdout), (Some(1), ""));
        assert_contains(&ended.stderr, cause);
    }
}

#[test]
fn a_definition_as_an_editor_or_kubectl_saves_it_gives_the_same_rule() {
    let t = Test::new();
    let clean = import(&t, WEBAPP);
    let indented = WEBAPP.replace('\n', "\n  ");
    for saved in [
        format!("\u{feff}{}", WEBAPP.replace('\n', "\r\n")),
        format!("---\n# A comment\n{WEBAPP}---\n{{apiVersion: v1, kind: Namespace}}\n---\n"),
        format!("apiVersion: v1\nkind: List\nitems:\n- {indented}status: {{state: Active}}\n"),
    ] {
        assert_eq!(import(&t, saved), clean);
    }
}

#[test]
fn a_namespace_that_a_parent_chooses_is_allowed_and_noted_as_are_weak_and_shown_secrets() {
    let t = Test::new();
    let secret = r#"{id: key, template: {apiVersion: v1, kind: Secret, metadata: {name: key},
        stringData: {v: "${page.metadata.resourceVersion}", k: "${random.seededString(8, schema.metadata.uid)}"}}}"#;
    let resources = format!("{}\n    - {secret}", config_map("namespace: '${schema.spec.to}'", "{}"));
    t.write("noted.yaml", definition("spec: {to: string}, status: {key: '${key.data.k}'}", &resources));
    let ended = t.krule(&["import", "kro", "noted.yaml"]);
    for note in [
        "can choose the namespace that `page` writes to",
        "weak as a password",
        "restarts its pods once",
        "`status.key` shows a secret",
    ] {
        assert_contains(&ended.stderr, note);
        assert_contains(&ended.stdout, note);
    }
    let other = t.make_namespace("$NS-other");
    let _engine = t.engine().rule("demo", &ended.stdout).namespace(&other).start();
    t.apply(
        json!({"apiVersion": "$GROUP/v1", "kind": "Demo", "metadata": {"name": "a"}, "spec": {"to": other}}),
    );
    t.wait("ConfigMap", &format!("{other}/a"));
    t.wait_match(
        "Demo",
        "a",
        json!({"status": {"state": "ACTIVE", "key": t.wait("Secret", "key")["data"]["k"]}}),
    );
}

#[test]
fn the_crd_takes_defaults_and_refuses_by_the_markers() {
    let t = Test::new();
    let schema = r#"types: {Port: {number: integer | required=true minimum=1, name: string | default="http"}},
      spec: {ports: "[]Port", tags: "[]string | uniqueItems=true", tier: 'string | enum="a,b"', limits: "map[string]float",
             host: 'string | pattern="^[\w-.]+$"',
             even: 'integer | validation="self % 2 == 0"', tls: {secure: boolean | default=true}}"#;
    let _engine = t.engine().rule("demo", import(&t, definition(schema, &config_map("", "{}")))).start();
    let given =
        |spec: &str| format!("{{apiVersion: $GROUP/v1, kind: Demo, metadata: {{name: a}}, spec: {spec}}}");
    assert_eq!(
        t.apply(given("{ports: [{number: 80}], limits: {cpu: 0.5}}"))["spec"],
        yaml("{ports: [{number: 80, name: http}], limits: {cpu: 0.5}, tls: {secure: true}}")
    );
    for spec in [
        "{ports: [{}]}",
        "{ports: [{number: 0}]}",
        "{tags: [a, a]}",
        "{tier: c}",
        "{host: é}",
        "{even: 1}",
        "{limits: {cpu: x}}",
    ] {
        assert!(t.try_apply_as("user", given(spec)).status >= 400, "{spec}");
    }
}

#[test]
fn with_a_cluster_its_definitions_are_read_and_its_plural_is_kept() {
    let t = Test::private_with(Options { controllers: Controllers::None, ..Options::default() });
    t.define_with("ResourceGraphDefinition", |spec| {
        (spec["group"], spec["scope"]) = ("kro.run".into(), "Cluster".into());
        spec["versions"][0]["name"] = "v1alpha1".into();
    });
    t.define_with("WebApp", |spec| spec["names"]["plural"] = "webapplications".into());
    t.patch(
        "CustomResourceDefinition",
        "webapplications.$GROUP",
        "metadata: {labels: {kro.run/owned: 'true'}}",
    );
    t.apply(WEBAPP);
    let ended = t.krule(&["import", "kro", "--cluster"]);
    assert_eq!(ended.code, Some(0), "{}", ended.stderr);
    assert_eq!(yaml(&ended.stdout)["spec"]["parent"]["define"]["plural"], "webapplications");
}
