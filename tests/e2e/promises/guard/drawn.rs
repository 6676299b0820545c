//! Drawn values, and the files whose loss of a line would lose them.

use std::io::Write;

use super::*;

const HEAD: &str = r#"
apiVersion: krule.dev/v1
kind: Rule
metadata: {name: demo}
spec:
  parent: {apiVersion: $GROUP/v1, kind: Widget}
  children:
    login:
      template:
        apiVersion: v1
        kind: Secret
        metadata: {name: "{{parent.metadata.name}}"}
        stringData:
          user: admin
"#;
const LAST_LINE: &str = "          password: {$once: \"{{random 16}}\"}\n";

fn with_passwords<'t>(t: &'t Test, last_line: &str) -> (Engine<'t>, Vec<String>) {
    t.define("Widget");
    let engine = t.engine().rule("demo", [HEAD, last_line].concat()).start();
    for name in ["a", "b"] {
        widget(t, name, "{}");
    }
    engine.settle();
    (engine, passwords(t))
}

#[track_caller]
fn passwords(t: &Test) -> Vec<String> {
    ["a", "b"].map(|name| secret_text(&t.get("Secret", name), "password")).into()
}

#[test]
#[cfg(target_os = "linux")]
fn a_file_is_not_read_while_its_writer_has_it_open() {
    let t = Test::new();
    let (mut engine, drawn) = with_passwords(&t, LAST_LINE);
    let version = engine.rule("demo")["version"].clone();
    engine.proxy.forget();
    for is_restarted in [false, true] {
        let mut file = std::fs::File::create(engine.rule_path("demo")).unwrap();
        file.write_all(t.expand(HEAD).as_bytes()).unwrap();
        if is_restarted {
            engine.spawn();
        }
        engine.wait_log("waiting for a writer");
        file.write_all(LAST_LINE.as_bytes()).unwrap();
        drop(file);
        wait_until("the whole file", || engine.rule("demo"), |rule| rule["version"] == version);
        engine.settle();
    }
    assert_eq!((engine.proxy.writes().len(), engine.logs("rule refused").len()), (0, 0));
    assert_eq!(passwords(&t), drawn);
}

#[test]
fn a_drawn_value_outlives_any_version_that_lacks_it() {
    let t = Test::new();
    let (mut engine, drawn) = with_passwords(&t, LAST_LINE);
    for last_line in [
        "",
        "          password: fixed\n",
        "          password: \"{{parent.metadata.name}}\"\n",
        "          passwrod: {$once: \"{{random 16}}\"}\n",
    ] {
        engine.reload("demo", [HEAD, last_line].concat());
        assert_contains(
            engine.rule("demo")["error"].as_str().unwrap(),
            "drop a generated value from 2 children",
        );
        engine.restart();
        engine.settle();
        assert_eq!((passwords(&t), held(&t, "Secret")), (drawn.clone(), 2), "{last_line}");

        engine.reload("demo", [HEAD, LAST_LINE].concat());
        engine.settle();
        assert_eq!((passwords(&t), held(&t, "Secret")), (drawn.clone(), 0), "{last_line}");
    }
}

#[test]
fn a_secret_with_a_drawn_value_is_held_like_a_claim_until_its_loss_is_approved() {
    let t = Test::new();
    let (mut engine, drawn) = with_passwords(&t, LAST_LINE);
    engine.write_rule("demo", HEAD.replace("name}}", "name}}-login"));
    engine.restart();
    engine.settle();
    assert_eq!((passwords(&t), held(&t, "Secret")), (drawn, 2));

    engine.write_rule("demo", HEAD);
    engine.restart();
    engine.settle();
    approve_all(&t, "Secret");
    t.wait_match("Secret", "a", "{data: {password: null}, metadata: {labels: {krule.dev/held: null}}}");
}

#[test]
fn a_parent_may_give_up_its_drawn_value_and_a_rule_may_change_how_the_next_is_drawn() {
    let t = Test::new();
    let last_line = "          password: {$if: '!$.parent.spec.open', $value: {$once: \"{{random 16}}\"}}\n";
    let (engine, drawn) = with_passwords(&t, last_line);
    engine.edit_rule("demo", "random 16", "random 32");
    engine.settle();
    assert_eq!((passwords(&t), &engine.rule("demo")["current"]), (drawn.clone(), &json!(true)));
    widget(&t, "a", "open: true");
    t.wait_match("Secret", "a", "data: {password: null}");
    assert_eq!(secret_text(&t.get("Secret", "b"), "password"), drawn[1]);
}
