//! A check's list of assertions. The verdicts rest on the parent alone, so `krule render` shows them.

use super::*;

const RULE: &str = r#"
apiVersion: krule.dev/v1
kind: Library
metadata: {name: lib}
spec:
  templates:
    short:
      args: [text]
      template: [{require: len($.text) < 4, message: "{{text}} is too long"}]
---
apiVersion: krule.dev/v1
kind: Rule
metadata: {name: test}
spec:
  parent: {apiVersion: example.com/v1, kind: Widget, sensitive: [spec.pin]}
  checks:
    spec:
      reason: Outer
      require: "!$.parent.spec.broken"
      assert:
        - {require: $.parent.spec.ports, reason: NoPorts, message: it has no ports}
        - each: "{{parent.spec.ports}}"
          as: port
          when: "!$.port.skip"
          let: {at: "port {{index}}"}
          reason: BadPort
          assert:
            - {require: $.port.number > 0, message: "{{at}} has no number"}
            - {each: "{{default port.tags []}}", require: $.item != 'x', message: "{{at}}, tag {{index}}"}
            - {when: $.port.name, $use: lib.short, $with: {text: "{{port.name}}"}}
        - let: {login: {pin: "a{{default parent.spec.pin ''}}"}}
          require: $.login.pin != 'a0000'
          message: "{{login.pin}} is too easy"
        - require: "!$.parent.spec.last"
  status: {fields: {verdict: {$if: $.error, $value: "{{error.reason}}: {{error.message}}", $else: fine}}}
"#;

#[test]
fn the_first_assertion_that_fails_gives_the_failure() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("rule.yaml"), RULE).unwrap();
    for (spec, verdict) in [
        ("ports: [{number: 1, name: web}]", "fine"),
        ("{broken: true}", "Outer: `!$.parent.spec.broken` does not hold"),
        // The next assertion could not even be evaluated.
        ("{}", "NoPorts: it has no ports"),
        ("{last: true, ports: [{skip: true}, {number: 1}, {}, {}]}", "BadPort: port 2 has no number"),
        ("ports: [{number: 1}, {number: 1, tags: [a, b, x]}, {}]", "BadPort: port 1, tag 2"),
        ("ports: [{number: 1, name: long}]", "BadPort: long is too long"),
        ("{ports: [{number: 1}], pin: '0000'}", "Outer: *** is too easy"),
        ("{ports: [{number: 1}], pin: '4711', last: true}", "Outer: `!$.parent.spec.last` does not hold"),
    ] {
        let parent = json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "a"}, "spec": yaml(spec)});
        std::fs::write(folder.path().join("parent.json"), parent.to_string()).unwrap();
        let ended = output(
            krule().args(["render", "-o=json", "--rules=rule.yaml", "parent.json"]).current_dir(&folder),
        );
        let rendered: Value = serde_json::from_str(&ended.stdout).expect(&ended.stderr);
        assert_eq!(rendered["items"][0]["status"]["verdict"], verdict, "{spec}");
    }
}
