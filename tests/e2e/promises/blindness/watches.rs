//! Kinds that cannot be watched, for a time or at all.

use super::*;

const SPEC: &str = r#"
    lookups: {source: {apiVersion: v1, kind: Secret, name: source}}
    children:
      copy: {template: {apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {k: "{{b64dec lookups.source.data.k}}"}}}
"#;

fn source(t: &Test, text: &str) {
    t.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "source"}, "stringData": {"k": text}}));
}

#[test]
fn a_kind_with_no_watch_verb_is_read_on_each_pass() {
    let t = Test::new();
    let mut engine = demo(&t, SPEC).build();
    engine.proxy.on("GET", "/api/v1").when(|request| request.path == "/api/v1").rewrite(|discovery| {
        let resources = discovery["resources"].as_array_mut().unwrap();
        resources.iter_mut().find(|resource| resource["name"] == "secrets").unwrap()["verbs"] =
            json!(["get", "list"]);
    });
    let watches = engine.proxy.on("WATCH", "/secrets?").status(405);
    engine.start();
    source(&t, "one");
    widget(&t, "a", "{}");
    wait_done(&t, "a");
    source(&t, "two");
    nudge(&t, "a");
    t.wait_match("ConfigMap", "a", "data: {k: two}");
    assert_eq!((watches.hits(), wait_state(&engine, "running")), (0, String::new()));
}

#[test]
fn a_rule_is_not_running_while_a_watch_of_its_parents_children_or_lookups_is_refused() {
    let t = Test::new();
    let engine = demo(&t, SPEC).start();
    source(&t, "one");
    widget(&t, "a", "{}");
    for (kind, role, state) in [
        ("Widget", "parents", "waiting"),
        ("ConfigMap", "children", "degraded"),
        ("Secret", "lookups", "degraded"),
    ] {
        wait_done(&t, "a");
        let collection = format!("/{}s?", kind.to_lowercase());
        let refused = engine.proxy.on("WATCH", &collection).status(403);
        engine.proxy.close_watches(&collection);
        assert_contains(&wait_state(&engine, state), kind);
        let why =
            format!(r#"krule_rule_state{{rule="demo",state="{state}",kind="{kind}",reason="Forbidden"}}"#);
        assert_eq!(
            (engine.metric(&why), engine.metric(r#"krule_rule_running{rule="demo"}"#)),
            (Some(1.0), Some(0.0))
        );
        let failures =
            format!(r#"krule_watch_failures_total{{kind="{kind}",role="{role}",reason="Forbidden"}}"#);
        assert!(engine.metric(&failures) > Some(0.0));
        source(&t, kind);
        refused.release();
        t.wait_match("ConfigMap", "a", json!({"data": {"k": kind}}));
        wait_state(&engine, "running");
    }
    assert!(engine.metric(r#"krule_api_requests_total{verb="watch",code="403"}"#) >= Some(3.0));
    assert!(engine.metric(r#"krule_api_request_duration_seconds_count{verb="patch"}"#) >= Some(3.0));
}

#[test]
fn an_outage_is_reported_and_fails_no_probe_since_a_restart_would_not_help() {
    let t = Test::new();
    let engine = demo(&t, COPY).args(&["--stuck-after", "1s"]).start();
    widget(&t, "a", "{}");
    wait_done(&t, "a");
    engine.proxy.cut();
    assert_contains(&wait_state(&engine, "waiting"), "cannot reach the API server");
    assert_eq!(["/healthz", "/readyz"].map(|probe| engine.get(probe).status), [200, 200]);
    widget(&t, "b", "{}");
    engine.proxy.heal();
    wait_done(&t, "b");
}

#[test]
fn lists_are_paged() {
    let t = Test::new();
    for n in 0..501 {
        t.upload(
            "ConfigMap",
            "application/json",
            format!(r#"{{"metadata": {{"name": "n{n}", "labels": {{"n": "n"}}}}}}"#),
        );
    }
    let spec = r#"
        lookups: {all: {apiVersion: v1, kind: ConfigMap, selector: {n: n}}}
        status: {fields: {count: "{{len lookups.all}}"}}
    "#;
    let engine = demo(&t, spec).start();
    widget(&t, "a", "{}");
    t.wait_match("Widget", "a", "status: {count: 501}");
    assert!(engine.proxy.requests().iter().any(|request| request.parameter("continue").is_some()));
    assert!(engine.proxy.find("GET", "/widgets?").iter().all(|list| list.parameter("limit").is_some()));
}
