//! What is suggested, and what hovering says.

use super::*;

const CHILD: &str = "  children:\n    web:\n      template:\n        apiVersion: apps/v1\n        kind: Deployment\n        metadata: {name: a}\n";

fn project() -> Project {
    let library = format!(
        "{LIBRARY}    port: {{args: [number], defaults: {{title: web}}, template: {{port: '{{{{number}}}}'}}}}\n"
    );
    Project::new(&[("lib.yaml", &library)])
}

fn labels(project: &mut Project, name: &str, text: &str) -> Vec<String> {
    let items = project.ask("completion", name, text, json!({})).unwrap();
    items.as_array().unwrap().iter().map(|item| item["label"].as_str().unwrap().into()).collect()
}

/// Each row has the text after the rule's head, a name that must be offered, and one that must not.
#[track_caller]
pub fn assert_offers(rows: &[(&str, &str, &str)]) {
    let (mut project, mut wrong) = (project(), Vec::new());
    for (text, right, unfit) in rows {
        let labels = labels(&mut project, "a.yaml", &format!("{HEAD}{}", text.replace("CHILD\n", CHILD)));
        if !right.is_empty() && !labels.contains(&right.to_string()) || labels.contains(&unfit.to_string()) {
            wrong.push(format!("{text}\n  wants {right} and not {unfit}, but has {labels:?}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn keys_and_values_follow_the_format_and_the_manifests_schema() {
    assert_offers(&[
        ("  ¦", "children", "parent"),
        ("  chi¦\n  vars: {}", "children", "templates"),
        ("  lookups:\n    a:\n      ¦", "optional", "$if"),
        ("  lookups: {a: {apiVersion: v1, ¦", "selector", "apiVersion"),
        ("  lookups: {a: {apiVersion: v1, kind: ¦}}", "Secret", "Deployment"),
        ("  lookups: {a: {kind: Deployment, apiVersion: ¦}}", "apps/v1", "v1"),
        ("  checks:\n    a:\n      assert:\n        - req¦", "require", "during"),
        ("  calls:\n    a:\n      http:\n        ¦", "url", "timeout"),
        ("CHILD\n      onDelete: ¦", "orphan", "fail"),
        ("CHILD\n    two: {after: [¦]}", "children.web", "children.two"),
        ("CHILD\n        ¦", "spec", "kind"),
        ("CHILD\n        spec:\n          ¦", "replicas", "ports"),
        ("CHILD\n        spec:\n          $¦\n          replicas: 1", "$merge", "replicas"),
        ("CHILD\n        spec: {strategy: {type: ¦}}", "Recreate", "Always"),
        (
            "CHILD\n        spec:\n          template:\n            spec:\n              containers:\n                - im¦\n                  name: a",
            "image",
            "name",
        ),
        (
            "CHILD\n        spec: {template: {spec: {containers: [{$each: [1], $value: {imagePullPolicy: ¦",
            "IfNotPresent",
            "Recreate",
        ),
        ("CHILD\n        spec: {$if: true, $else: {pau¦", "paused", "kind"),
        (
            "  patches:\n    a:\n      target: parent\n      fields:\n        spec:\n          ¦",
            "tolerations",
            "replicas",
        ),
        ("  status:\n    fields:\n      ¦", "podIP", "spec"),
        ("  vars:\n    a: {$use: ¦}", "lib.port", "port"),
        ("  vars:\n    a: {$use: lib.port, $with: {¦}}", "title", "$if"),
        ("  vars: {a: 1} # {{parent.¦", "", "spec"),
    ]);
}

#[test]
fn paths_follow_their_types_while_braces_and_quotes_are_open() {
    assert_offers(&[
        ("  vars:\n    a: \"{{parent.spec.¦}}\"", "nodeName", "upper"),
        ("  vars:\n    a: \"é😀 {{parent.spec.¦", "nodeName", "upper"),
        ("  vars:\n    a: {{parent.¦\n    b: 1", "status", "vars"),
        ("  vars:\n    a: {b: [1, 'it''s {{upper (trim parent.metadata.na¦\n    c: 1", "namespace", "spec"),
        ("  vars:\n    a: {b: 1,\n        c: \"{{parent.¦\n    d: 1", "spec", "b"),
        (
            "  vars:\n    a: |\n      {{#each parent.spec.containers as |one|}}\n      {{one.¦",
            "image",
            "nodeName",
        ),
        ("  vars:\n    a: '{{#with parent.spec}}{{¦'", "nodeName", "image"),
        ("  vars:\n    a: '{{#with parent.spec}}{{else}}{{¦'", "parent", "nodeName"),
        ("  vars:\n    a: '{{¦'", "b64enc", "item"),
        ("  vars:\n    a: '{{upper ¦'", "params", "b64enc"),
        ("  vars:\n    a: '{{upper (¦'", "trim", "nodeName"),
        ("  vars:\n    a: '{{#¦'", "each", "upper"),
        ("  vars:\n    a: \"{{join parent.spec '¦\"", "", "parent"),
        ("  vars:\n    a: '{{parent.kind}} ¦'", "", "parent"),
        ("  vars:\n    one: 1\n    a: '{{vars.¦'", "one", "parent"),
        ("  params: {image: {tag: a}}\n  vars:\n    a: '{{params.image.¦'", "tag", "image"),
        ("  vars:\n    a: {$let: {pod: '{{parent.spec}}'}, $value: '{{¦", "pod", "item"),
        ("  vars:\n    a: {$let: {pod: {size: 1}}, $value: '{{pod.¦", "size", "pod"),
        (
            "  vars:\n    a: {$each: '{{default parent.spec.volumes []}}', $as: disk, $value: '{{disk.¦",
            "emptyDir",
            "ports",
        ),
        ("  vars:\n    a: {$each: '{{parent.metadata.labels}}', $value: '{{item.¦", "key", "name"),
        ("  vars:\n    a: {$use: lib.port, $with: {title: '{{parent.¦", "spec", "number"),
        (
            "  vars:\n    a: '{{parent.metadata.labels.tier}}'\n    b: '{{parent.metadata.labels.¦'",
            "tier",
            "name",
        ),
        ("  vars:\n    a: '{{parent.spec.containers.¦", "length", "image"),
        ("  checks:\n    a:\n      assert:\n        - when: $.parent.¦", "spec", "length"),
        ("CHILD\n      when: $.¦", "lookups", "upper"),
        ("CHILD\n      when: ¦", "$.parent", "spec"),
        ("CHILD\n      when: $.deleting && cont¦", "contains", "spec"),
        ("CHILD\n      ready: \"!$.self.status.¦", "readyReplicas", "podIP"),
        ("CHILD\n      each: '{{parent.spec.containers}}'\n      when: length($.item.¦", "image", "replicas"),
        (
            "CHILD\n      when: $.parent.spec.containers[?@.name == 'a.b' && @.ports[?match(@.¦",
            "containerPort",
            "image",
        ),
        ("CHILD\n      when: $.parent.spec.containers[?@.name == 'a'].¦", "image", "containers"),
        ("CHILD\n  status:\n    fields:\n      message: '{{children.web.status.¦", "replicas", "podIP"),
        ("  status:\n    conditions:\n      Ready:\n        - message: '{{error.¦", "step", "spec"),
        ("  params: {a: [1\n  vars:\n    a: \"{{parent.¦", "spec", "vars"),
    ]);
}

#[test]
fn a_library_completes_as_its_users_see_it_or_else_by_itself() {
    let mut project = Project::new(&[(
        "a.yaml",
        &format!("{HEAD}  vars: {{a: {{$use: lib.used, $with: {{pod: '{{{{parent.spec}}}}'}}}}}}\n"),
    )]);
    for (template, right) in [
        ("used: {args: [pod], template: '{{pod.¦'}", "nodeName"),
        ("unused: {args: [size], template: '{{¦'}", "size"),
        ("unused: {defaults: {port: {number: 1}}, template: [{require: $.¦}]}", "port"),
        ("unused: {¦}", "defaults"),
    ] {
        let labels = labels(&mut project, "lib.yaml", &format!("{LIBRARY}    {template}\n"));
        assert!(labels.contains(&right.into()), "{template}: {labels:?}");
    }
    let test = "apiVersion: krule.dev/v1\nkind: RuleTest\ncases:\n  - name: one\n    ";
    assert!(labels(&mut project, "a.test.yaml", &format!("{test}¦")).contains(&"expect".into()));
    assert!(
        labels(&mut project, "a.test.yaml", &format!("{test}given: [{{apiVersion: v1, kind: Secret, ¦"))
            .contains(&"stringData".into())
    );
}

#[test]
fn a_suggestion_replaces_what_was_typed_and_brings_its_brackets_or_colon() {
    let mut project = project();
    for (typed, label, result) in [
        ("  vars: {a: \"😀{{parent.me¦}}\"}", "metadata", "  vars: {a: \"😀{{parent.metadata}}\"}"),
        (
            "  params: {a.b: 1}\n  vars: {a: '{{params.¦}}'}",
            "a.b",
            "  params: {a.b: 1}\n  vars: {a: '{{params.[a.b]}}'}",
        ),
        (
            "  params: {a-b: 1}\n  checks:\n    a:\n      require: $.params.a¦",
            "a-b",
            "  params: {a-b: 1}\n  checks:\n    a:\n      require: $.params['a-b']",
        ),
        (
            "  checks:\n    a:\n      require: $.parent.sp¦",
            "spec",
            "  checks:\n    a:\n      require: $.parent.spec",
        ),
        (
            "  params: {a-b: 1}\n  checks: {a: {require: '$.params.¦'}}",
            "a-b",
            "  params: {a-b: 1}\n  checks: {a: {require: '$.params[\"a-b\"]'}}",
        ),
        (
            "  params: {a-b: 1}\n  checks: {a: {require: \"$.params['a-¦']\"}}",
            "a-b",
            "  params: {a-b: 1}\n  checks: {a: {require: \"$.params['a-b']\"}}",
        ),
        (
            "  params: {a.b: 1}\n  vars: {a: '{{params.[a.¦]}}'}",
            "a.b",
            "  params: {a.b: 1}\n  vars: {a: '{{params.[a.b]}}'}",
        ),
        ("  vars: {a: '{{parent.me¦tadat.name}}'}", "metadata", "  vars: {a: '{{parent.metadata.name}}'}"),
        (
            "  status: {conditions: {A: [{status: ¦}]}}",
            "True",
            "  status: {conditions: {A: [{status: \"True\"}]}}",
        ),
        ("  lookups: {a: {\"ki¦\"}}", "kind", "  lookups: {a: {\"kind\"}}"),
        ("  chi¦", "children", "  children: "),
        ("  chi¦: {}", "children", "  children: {}"),
        ("  vars: {a: {$use: lib.p¦}}", "lib.port", "  vars: {a: {$use: lib.port}}"),
    ] {
        let text = format!("{HEAD}{typed}").replace('\n', "\r\n");
        let items = project.ask("completion", "a.yaml", &text, json!({})).unwrap();
        let item = items.as_array().unwrap().iter().find(|item| item["label"] == label).expect(typed);
        assert_eq!(
            applied(&text.replace(CURSOR, ""), &[item["textEdit"].clone()]).replace('\r', ""),
            format!("{HEAD}{result}")
        );
    }
}

#[test]
fn hovering_gives_a_type_and_a_description() {
    let mut project = project();
    let defined = HEAD.replace(
        "v1, kind: Pod",
        "a.test/v1, kind: A, define: {spec: {size: {type: string, enum: [s, m], description: How large.}}}",
    );
    for (text, parts) in [
        (
            format!("{HEAD}  vars: {{a: '{{{{parent.spec.node¦Name}}}}'}}"),
            ["`nodeName`: string", "scheduled"],
        ),
        (
            format!("{defined}  checks: {{a: {{require: $.parent.spec.si¦ze}}}}"),
            ["How large.", "One of `s`, `m`"],
        ),
        (format!("{HEAD}  vars: {{a: '{{{{jo¦in parent.spec 1}}}}'}}"), ["`join list", "\n\n"]),
        (format!("{HEAD}{CHILD}      ado¦pt: true"), ["`adopt`", "Take over"]),
        (format!("{HEAD}{CHILD}        spec: {{repl¦icas: 1}}"), ["`replicas`: integer", "pods"]),
        (format!("{HEAD}{CHILD}        spec: {{$i¦f: true}}"), ["`$if`", "only if"]),
        (format!("{HEAD}{CHILD}  vars: {{a: '{{{{children.w¦eb}}}}'}}"), ["`web`", "Deployment"]),
        (format!("{HEAD}  vars: {{a: {{$use: lib.po¦rt}}}}"), ["port(", "number, title"]),
    ] {
        let hover = project.ask("hover", "a.yaml", &text, json!({})).unwrap();
        parts
            .iter()
            .for_each(|part| assert_contains(hover["contents"]["value"].as_str().expect(&text), part));
    }
}
