//! Starting, logging and ending.

use super::*;

fn misspelt(name: &str) -> String {
    rule(name, "{{parnet.kind}}")
}

#[test]
fn a_broken_rule_is_reported_at_the_start_and_the_others_run() {
    let t = with_widget();
    let mixed = format!("{}---\n{}", misspelt("broken"), rule("beside", "x"));
    let engine = t.engine().rule("mixed", mixed).rule("good", rule("good", "x")).start();
    wait_text(&t, "a-good", "x");
    wait_text(&t, "a-beside", "x");
    assert_match(&engine.rule("broken"), "state: broken");
    let reports = engine.logs("mixed.yaml:13:");
    assert_match(&json!(reports), "[{level: ERROR}]");

    engine.edit_rule("mixed", "parnet", "parent");
    wait_text(&t, "a-broken", "Widget");
}

#[test]
fn no_rule_is_exit_1_and_no_cluster_is_exit_2() {
    let t = Test::new();
    t.write("broken/one.yaml", misspelt("one"));
    t.write("empty/notes.txt", "");
    for (rules, complaint) in [("broken", "one.yaml:13:"), ("empty", "no rule"), ("missing", "missing")] {
        let ended = t.krule(&["run", "-n", "$NS", "--rules", rules]);
        assert!(ended.code == Some(1) && ended.stderr.contains(complaint), "{ended:?}");
    }

    t.write("good.yaml", rule("one", "x"));
    let proxy = t.proxy();
    proxy.cut();
    for kubeconfig in [proxy.kubeconfig().to_str().unwrap(), "no-such-kubeconfig"] {
        let ended = t.krule(&["run", "--rules", "good.yaml", "--kubeconfig", kubeconfig]);
        assert!(ended.code == Some(2) && ended.stderr.contains("error: "), "{ended:?}");
    }
}

#[test]
fn the_log_has_one_line_for_each_thing_done() {
    let t = with_widget();
    let status = "  resync: 100ms\n  finalizer: {}\n  status: {fields: {seen: true}}\n";
    let engine = t.engine().rule("one", rule("one", "{{default parent.spec.text 1}}") + status).start();
    t.wait_match("Widget", "a", "status: {seen: true}");
    t.patch("Widget", "a", "spec: {text: two}");
    wait_text(&t, "a-one", "two");
    t.patch("ConfigMap", "a-one", "data: {text: edited}");
    engine.wait_log("repaired");

    let passes = || engine.rule("one")["passes"].as_u64().unwrap();
    let (idle_from, log) = (passes(), engine.log_text());
    eventually("some idle passes", || passes() > idle_from + 3);
    assert_eq!(engine.log_text(), log);

    t.delete("Widget", "a");
    engine.wait_log("removed finalizer");
    assert_eq!(engine.terminate().code(), Some(0));
    let lines = engine.logs(r#""parent":"$NS/a""#);
    let done: Vec<_> = lines.iter().map(|line| line["message"].as_str().unwrap()).collect();
    assert_eq!(
        done,
        ["added finalizer", "created", "wrote status", "updated", "repaired", "removed finalizer"]
    );
    assert_match(&lines[1], "{level: INFO, rule: one, step: children.note}");
    assert!(lines[1]["object"].as_str().unwrap().contains("a-one"));
    assert!(engine.logs("").iter().all(|line| line["timestamp"].is_string()), "{}", engine.log_text());
    assert_eq!(engine.process().stdout(), "");
}

#[test]
fn the_text_log_shows_a_mistake_in_place_with_its_cure() {
    let t = with_widget();
    t.write("one.yaml", rule("one", "x"));
    let mut command = krule();
    command.args(["run", "--rules", "one.yaml", "-n", &t.namespace]);
    let engine = Process::spawn(command.current_dir(t.directory()).env("KUBECONFIG", t.kubeconfig()));
    let created = engine.wait_line(" created ");
    assert!(created.contains(&t.expand("parent=$NS/a")), "{created}");

    t.write("one.yaml", misspelt("one"));
    engine.wait_line("keeping the last good version");
    let lines =
        ["one.yaml:13:", "text: '{{parnet.kind}}'", "^", "`parent`"].map(|part| engine.wait_line(part));
    for line in &lines {
        assert!(line.starts_with("    ") && !line.contains("\\n"), "{}", engine.stderr());
    }
    assert_eq!(lines[1].find("parnet"), lines[2].find('^'), "{}", engine.stderr());

    engine.interrupt();
    assert_eq!(engine.wait_exit().code(), Some(0));
}

#[test]
fn sigterm_ends_it_cleanly_even_in_the_middle_of_a_write() {
    let t = with_widget();
    let mut engine = t.engine().rule("one", rule("one", "x")).build();
    let held = engine.proxy.on("PATCH", "/configmaps/").hold();
    engine.spawn();
    held.wait();
    assert_eq!(engine.terminate().code(), Some(0));
    assert_eq!(engine.logs("").last().unwrap()["message"], "stopped");
    held.abandon();
    engine.start();
    wait_text(&t, "a-one", "x");
}
