//! Judging an edit before it goes live.

use super::*;
use crate::standins::sink::Sink;
use crate::support::Request;

#[test]
fn an_edit_that_fails_for_a_working_parent_is_refused_until_it_would_not() {
    let t = with_widgets(&["a"]);
    widget(&t, "coloured", json!({"size": 1, "colour": "red"}));
    widget(&t, "failing", json!({}));
    let engine = t.engine().rule("widget", RULE).start();
    let version = engine.rule("widget")["version"].clone();
    engine.assert_quiet(|| engine.edit_rule("widget", NEEDS_COLOUR.0, NEEDS_COLOUR.1));
    assert_has(&refusal(&engine), &["1 parent that works now", "/a: children.main", "parent.spec.colour"]);
    engine.wait_log("rule refused");
    assert_eq!(engine.rule("widget")["version"], version);
    assert_eq!(engine.metric(r#"krule_rule_current{rule="widget"}"#), Some(0.0));
    assert_eq!(engine.metric(r#"krule_reloads_total{rule="widget",result="refused"}"#), Some(1.0));
    t.patch("Widget", "a", "spec: {size: 2}");
    t.wait_match("ConfigMap", "a", "data: {size: is 2, edition: first}");

    // Breaking the parent under both versions hides the harm, and does not cure it.
    t.patch("Widget", "a", "spec: {size: null}");
    engine.wait_log("now fails under either version");
    t.patch("Widget", "a", "spec: {size: 2, colour: blue}");
    engine.settle();
    let file = std::fs::File::options().append(true).open(engine.rule_path("widget")).unwrap();
    file.set_modified(std::time::SystemTime::now()).unwrap();
    t.wait_match("ConfigMap", "a", "data: {edition: in blue}");
    assert_match(&engine.rule("widget"), "{current: true, error: null}");
    assert_eq!(engine.metric(r#"krule_reloads_total{rule="widget",result="applied"}"#), Some(1.0));
}

#[test]
fn only_the_deletions_that_an_edit_causes_count_against_the_limit() {
    let t = with_widgets(&["a", "b", "c", "d"]);
    let engine = t.engine().rule("widget", RULE).start();
    engine.settle();
    // The running version wants this one gone already.
    let denial = engine.proxy.on("DELETE", "/configmaps/d-extra").status(403);
    t.patch("Widget", "d", "spec: {plain: true}");
    denial.wait();

    engine.edit_rule("widget", "'!$.parent.spec.plain'", "false");
    assert_has(&refusal(&engine), &["would delete 3 children", "/a-extra", "`maxReloadDeletions` is 2"]);
    assert!(engine.proxy.find("DELETE", "").iter().all(|request| request.path.ends_with("/d-extra")));
    engine.edit_rule("widget", "maxReloadDeletions: 2", "maxReloadDeletions: 3");
    for name in ["a-extra", "b-extra", "c-extra"] {
        t.wait_gone("ConfigMap", name);
    }
}

#[test]
fn judging_makes_no_request_per_parent_and_no_call() {
    let (t, sink) = (with_widgets(&[]), Sink::start());
    for name in (0..20).map(|number| format!("w{number}")) {
        widget(&t, &name, json!({"size": 1}));
        if name != "w7" {
            t.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}}));
        }
    }
    let rule = rule_with(&format!("calls: {{ask: {{http: {{url: '{}'}}, every: 1h}}}}", sink.url))
        .replace("'!$.parent.spec.plain'", "$.calls.ask.result.body.ok");
    let engine = t.engine().rule("widget", &rule).args(&["--allow-calls", "127.0.0.1"]).start();
    engine.settle();
    engine.proxy.forget();

    // Only the remembered replies can tell what this would delete.
    engine.reload("widget", rule.replace("body.ok", "body.fine"));
    assert_has(&refusal(&engine), &["would delete 20 children"]);
    let requests = || engine.proxy.requests().into_iter().filter(|request| !request.is_watch());
    let is_general = |request: &Request| request.is_for_record() || !request.path.contains("/namespaces/");
    assert!(requests().all(|request| request.is("GET", "") && is_general(&request)));

    let lookup =
        "lookups: {key: {apiVersion: v1, kind: Secret, name: '{{parent.metadata.name}}'}}\n  children:";
    let edited =
        rule.replace("children:", lookup).replace("first", "'{{lookups.key.type}}'").replace("1h", "2h");
    engine.reload("widget", edited);
    assert_has(&refusal(&engine), &["1 parent that works now", "Secret \"w7\" not found"]);
    assert!(engine.proxy.find("GET", "/secrets/").is_empty());
    assert!(engine.proxy.writes().is_empty());
    assert_eq!(sink.received("").len(), 20);
}

#[test]
fn a_verdict_that_waits_holds_up_nothing_and_a_new_child_is_no_failure() {
    let t = with_widgets(&["a"]);
    let other = RULE.replace("name: widget", "name: other").replace("name: '{{", "name: 'other-{{");
    let engine = t.engine().rule("widget", RULE).rule("other", &other).start();
    let list = engine.proxy.on("GET", "/secrets?").hold();
    // The server gives the UID, so no preflight sees one.
    let status = rule_with("status: {fields: {key: 'uid {{children.key.metadata.uid}}'}}");
    let key = "    key: {template: {apiVersion: v1, kind: Secret, metadata: {name: key}}}\n";
    engine.write_rule("widget", status + key);
    list.wait();

    engine.edit_rule("other", "first", "second");
    t.patch("Widget", "a", "spec: {size: 2}");
    t.wait_match("ConfigMap", "other-a", "data: {edition: second, size: is 2}");
    t.wait_match("ConfigMap", "a", "data: {size: is 2}");
    assert_match(&engine.rule("widget"), "{current: false, error: null}");
    list.release();
    let uid = t.wait("Secret", "key")["metadata"]["uid"].as_str().unwrap().to_owned();
    t.wait_match("Widget", "a", format!("status: {{key: uid {uid}}}"));
}

#[test]
fn a_dropped_step_is_reported_and_its_children_stay_until_it_is_retired() {
    let t = with_widgets(&["a"]);
    let step = |name: &str, kind: &str| {
        format!("    {name}: {{template: {{apiVersion: v1, kind: {kind}, metadata: {{name: {name}}}}}}}\n")
    };
    let steps = step("key", "Secret") + &step("spare", "Secret") + &step("note", "ConfigMap");
    let engine = t.engine().rule("widget", format!("{RULE}{steps}")).start();
    engine.assert_quiet(|| engine.reload("widget", RULE));
    let reported = engine.logs("left in place");
    for step in ["key", "spare", "note"] {
        assert_eq!(reported.iter().filter(|line| line["step"] == step).count(), 1, "{step}: {reported:#?}");
    }

    let retired = "retired: {key: {apiVersion: v1, kind: Secret}, note: {apiVersion: v1, kind: ConfigMap}}";
    engine.reload("widget", rule_with(retired).replace("Deletions: 2", "Deletions: 1"));
    assert_has(&refusal(&engine), &["would delete 2 children"]);
    engine.reload("widget", rule_with(retired));
    t.wait_gone("Secret", "key");
    t.wait_gone("ConfigMap", "note");
    engine.settle();
    assert!(t.exists("Secret", "spare") && t.exists("ConfigMap", "a"));
    assert_eq!(
        engine.metric(r#"krule_writes_total{rule="widget",step="retired",action="deleted"}"#),
        Some(2.0)
    );
}
