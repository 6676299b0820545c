//! The editor's features in a rule whose language is CEL.

use super::completion::assert_offers;
use super::*;

const CEL: &str = "  language: cel\n";

#[test]
fn names_fields_and_functions_are_offered_while_brackets_are_open() {
    let values = [
        ("${¦}", "parent", "spec"),
        ("é ${parent.spec.¦", "nodeName", "size"),
        ("${1} and ${'a' + parent.metadata.?na¦}", "namespace", "parent"),
        ("${size(¦", "b64enc", "lowerAscii"),
        ("${base64.¦", "encode", "parent"),
        ("${parent.spec.nodeName.¦", "startsWith", "filter"),
        ("${parent.spec.containers.¦", "filter", "startsWith"),
        ("${parent.spec.containers[0].¦", "image", "nodeName"),
        ("${parent.spec.containers.map(c, ¦", "c", "image"),
        ("${parent.spec.containers.map(c, c.ports.exists(p, p.name in [1, 2] && p.¦", "hostPort", "image"),
        ("${parent.spec.containers.map(c, c.name) + ¦", "parent", "c"),
        ("${parent.spec.containers.filter(c, c.name == ',').map(d, {'a': d.¦", "image", "c"),
        ("${parent.spec.containers.filter(c, true)[0].¦", "image", "nodeName"),
        ("${cel.bind(s, parent.spec, s.¦", "nodeName", "s"),
        ("${parent['spec']['¦", "nodeName", "orValue"),
        ("${'parent.¦", "", "spec"),
        ("${1} parent.¦", "", "spec"),
    ];
    let values = values.map(|(value, right, unfit)| (format!("  vars:\n    a: \"{value}\"\n"), right, unfit));
    let others = [
        ("  checks:\n    a:\n      require: has(parent.spec.¦", "nodeName", "$.parent"),
        ("  checks:\n    a:\n      require: ¦", "has", "$.parent"),
        ("  vars: {one: 1}\n  checks: {a: {require: 1 < vars.¦}}", "one", "filter"),
        ("CHILD\n      ready: self.status.¦", "readyReplicas", "spec"),
        ("CHILD\n      onDelete: ¦", "orphan", "parent"),
        ("CHILD\n    two: {after: [children.¦]}", "children.web", "web"),
        ("CHILD\n        spec:\n          ¦", "replicas", "parent"),
        ("CHILD\n        spec:\n          replicas: ${parent.¦\n          paused: true", "spec", "replicas"),
        ("  vars:\n    a: {$use: lib.¦}", "lib.port", "port"),
    ];
    let rows = values.into_iter().chain(others.map(|(text, right, unfit)| (text.into(), right, unfit)));
    let rows: Vec<_> = rows.map(|(text, right, unfit)| (format!("{CEL}{text}"), right, unfit)).collect();
    assert_offers(&rows.iter().map(|(text, right, unfit)| (&**text, *right, *unfit)).collect::<Vec<_>>());
}

#[test]
fn a_key_that_is_no_word_is_written_in_brackets() {
    let mut project = Project::new(&[]);
    for (typed, result) in [("params.a¦", "params['a-b']"), ("params.?¦", "params[?'a-b']")] {
        let around = |code| format!("{HEAD}{CEL}  params: {{a-b: 1}}\n  vars:\n    a: ${{{code}}}\n");
        let items = project.ask("completion", "a.yaml", &around(typed), json!({})).unwrap();
        let item = items.as_array().unwrap().iter().find(|item| item["label"] == "a-b").expect(typed);
        assert_eq!(applied(&around(typed).replace(CURSOR, ""), &[item["textEdit"].clone()]), around(result));
    }
}

#[test]
fn hovering_explains_fields_variables_and_functions() {
    let mut project = Project::new(&[]);
    for (code, part) in [
        ("parent.spec.?node¦Name", "`nodeName`: string"),
        ("parent.spec.containers.map(c, c.im¦age)", "`image`: string"),
        ("'a'.sp¦lit('')", "text.split(separator, [limit])"),
    ] {
        let text = format!("{HEAD}{CEL}  vars:\n    a: ${{{code}}}\n");
        let hover = project.ask("hover", "a.yaml", &text, json!({})).unwrap();
        assert_contains(hover["contents"]["value"].as_str().expect(code), part);
    }
}

#[test]
fn a_rename_changes_each_use_and_no_text_that_looks_like_one() {
    let marked = format!(
        r#"{HEAD}{CEL}  params: {{«size»: 1}}
  vars:
    «title»: "é ${{params.«size»}} ${{params[?'«size»'].orValue(1)}} ${{'params.size'}} size"
    list: >-
      ${{[1].map(«n», [«n»].map(n, n)[«n»] + size(vars.«title»))}}
  checks:
    a: {{require: "has(params.«size») && vars.?«title».hasValue()"}}
"#
    );
    let (mut project, plain) = (Project::new(&[]), |text: &str| text.replace(['«', '»'], ""));
    for (start, _) in marked.match_indices('«') {
        let name = marked[start..].split('»').next().unwrap();
        let text = plain(&format!("{}{CURSOR}{}", &marked[..start], &marked[start..]));
        let renamed = project.ask("rename", "a.yaml", &text, json!({"newName": "renamed"})).expect(&text);
        let edits = renamed["changes"][uri(&project.path("a.yaml"))].as_array().unwrap();
        assert_eq!(applied(&plain(&marked), edits), plain(&marked.replace(&format!("{name}»"), "renamed")));
    }
}
