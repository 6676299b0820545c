//! An alert on a misspelt metric or label never fires, such a panel stays empty, and nothing else would tell.

use regex::Regex;

use super::CHART;
use crate::standins::web::Web;
use crate::support::*;

/// Returns `/metrics` of an engine that has written, called and failed.
fn exported() -> String {
    let (t, web) = (Test::new(), Web::start());
    t.define("Widget");
    let rule = "
        apiVersion: krule.dev/v1
        kind: Rule
        metadata: {name: widget}
        spec:
          parent: {apiVersion: $GROUP/v1, kind: Widget}
          calls: {ping: {http: {url: URL}}}
          children: {note: {template: {apiVersion: v1, kind: ConfigMap, metadata: {name: note}}}}
          checks: {never: {require: false, after: [calls.ping, children.note]}}";
    let engine = t
        .engine()
        .rule("widget", rule.replace("URL", &web.url("/")))
        .args(&["--allow-calls", "127.0.0.1"])
        .start();
    t.apply("{apiVersion: $GROUP/v1, kind: Widget, metadata: {name: a}}");
    engine.wait_log("CheckFailed");
    engine.get("/metrics").ok().as_str().unwrap().into()
}

/// `text` is a query, and whatever names the labels of its result.
#[track_caller]
fn assert_exported(metrics: &str, text: &str) {
    let sample = |name: regex::Match| {
        let found = metrics.lines().find(|line| line.split(['{', ' ']).next() == Some(name.as_str()));
        found.unwrap_or_else(|| panic!("{text}: there is no {}", name.as_str()))
    };
    let samples: Vec<&str> = Regex::new(r"krule_\w+").unwrap().find_iter(text).map(sample).collect();
    assert!(!samples.is_empty(), "{text} reads no metric");
    let labels = r#"(?:by|on) \(([^)]*)\)|(\w+)(?:!=|=~|=)"|\$labels\.(\w+)|\{\{(\w+)\}\}|, (\w+)\)$"#;
    for found in Regex::new(labels).unwrap().captures_iter(text) {
        for label in found.iter().skip(1).flatten().next().unwrap().as_str().split(',').map(str::trim) {
            let is_from_prometheus = ["", "namespace", "job", "instance"].contains(&label);
            let is_exported = samples.iter().any(|sample| sample.contains(&format!("{label}=")));
            assert!(is_from_prometheus || is_exported, "{text}: no label {label}");
        }
    }
}

#[test]
fn alerts_use_only_series_that_the_engine_exports() {
    let (metrics, operations) = (exported(), std::fs::read_to_string("docs/operations.md").unwrap());
    let alerts = read_yaml(format!("{CHART}/alerts.yaml")).remove(0)["groups"][0]["rules"].take();
    for alert in alerts.as_array().unwrap() {
        assert_exported(
            &metrics,
            &format!("{} {}", alert["expr"].as_str().unwrap(), alert["annotations"]["summary"]),
        );
        assert!(operations.contains(alert["alert"].as_str().unwrap()), "{} has no advice", alert["alert"]);
    }
}

#[test]
fn so_does_the_dashboard() {
    let (metrics, text) = (exported(), std::fs::read_to_string(format!("{CHART}/dashboard.json")).unwrap());
    let dashboard: Value = serde_json::from_str(&text).unwrap();
    let targets =
        dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let queries =
        targets.map(|target| format!("{} {}", target["expr"].as_str().unwrap(), target["legendFormat"]));
    let variables = dashboard["templating"]["list"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|variable| variable["type"] == "query");
    let all: Vec<String> =
        queries.chain(variables.map(|variable| variable["query"].as_str().unwrap().into())).collect();
    all.iter().for_each(|query| assert_exported(&metrics, query));
    assert_eq!(
        all.concat().matches("krule_").count(),
        text.matches("krule_").count(),
        "a series is outside the queries"
    );
}
