//! Templates that rules share.

use super::*;

const LIBRARY: &str = "
apiVersion: krule.dev/v1
kind: Library
metadata: {name: common}
spec:
  templates:
    greeting:
      args: [name]
      defaults: {word: Hello}
      template: {text: '{{word}}, {{name}}!'}
";

fn user(name: &str) -> String {
    let data = "{$use: common.greeting, $with: {name: '{{parent.metadata.name}}'}}";
    let spec =
        format!("children: {{note: {{template: {{$MAP, metadata: {{name: {name}}}, data: {data}}}}}}}");
    rule(&spec).replace("{name: test}", &format!("{{name: {name}}}"))
}

fn wait_greetings(t: &Test, text: &str) {
    for name in ["one", "two"] {
        t.wait_match("ConfigMap", name, json!({"data": {"text": text}}));
    }
}

#[test]
fn an_edit_to_a_library_is_an_edit_to_each_rule_that_uses_it() {
    let t = Test::new();
    let builder = engine(&t, "events: []").rule("common", LIBRARY);
    let mut engine = builder.rule("one", user("one")).rule("two", user("two")).with_state().start();
    widget(&t, "{}");
    wait_greetings(&t, "Hello, a!");
    let bystander = engine.rule("test")["version"].clone();
    engine.edit_rule("common", "Hello", "Welcome");
    wait_greetings(&t, "Welcome, a!");
    assert_eq!(engine.rule("test")["version"], bystander);

    engine.settle();
    engine.edit_rule("common", "{{name}}", "{{nmae}}");
    let error = engine.rule("two")["error"].as_str().unwrap().to_owned();
    assert!(error.contains("common.yaml:10:") && error.contains("the rule `two` uses"), "{error}");
    // The saved versions need no library.
    engine.kill();
    std::fs::remove_file(engine.rule_path("common")).unwrap();
    t.delete("ConfigMap", "one");
    engine.start();
    wait_greetings(&t, "Welcome, a!");
    assert_contains(engine.rule("one")["error"].as_str().unwrap(), "unknown library `common`");
}

#[test]
fn rule_objects_use_library_objects() {
    let t = Test::private();
    t.define("Widget");
    let files = [("common", LIBRARY.to_owned()), ("one", user("one")), ("two", user("two"))];
    let files = files.map(|(name, text)| t.write(&format!("objects/{name}.yaml"), text));
    let roles = t.krule(&["rbac", "--rules", "objects", "--rule-objects", "--system-namespace", "$NS"]);
    let _engine =
        t.engine().all_namespaces().rbac(roles.stdout).with_state().args(&["--rule-objects"]).start();
    for name in ["rules.krule.dev", "libraries.krule.dev"] {
        t.wait_condition("CustomResourceDefinition", name, "{type: Established, status: 'True'}");
    }
    let apply = |file: &std::path::Path| t.kubectl(&["apply", "-f", file.to_str().unwrap()]);
    widget(&t, "{}");
    apply(&files[1]);
    t.wait_match("Rule.krule.dev", "one", "status: {state: Broken}");
    apply(&files[0]);
    apply(&files[2]);
    wait_greetings(&t, "Hello, a!");
    apply(&t.write("objects/common.yaml", LIBRARY.replace("Hello", "Welcome")));
    wait_greetings(&t, "Welcome, a!");
    t.kubectl(&["wait", "--for=condition=Ready", "rule/one", "rule/two"]);
}
