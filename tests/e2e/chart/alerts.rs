//! An alert on a misspelt metric or label never fires, and nothing else would tell.

use regex::Regex;

use super::CHART;
use crate::support::*;

#[test]
fn alerts_use_only_series_that_the_engine_exports() {
    let t = Test::new();
    t.define("Widget");
    let rule = "
        apiVersion: krule.dev/v1
        kind: Rule
        metadata: {name: widget}
        spec:
          parent: {apiVersion: $GROUP/v1, kind: Widget}
          checks: {never: {require: false}}";
    let engine = t.engine().rule("widget", rule).start();
    t.apply("{apiVersion: $GROUP/v1, kind: Widget, metadata: {name: a}}");
    engine.settle();
    let metrics = engine.get("/metrics").ok();
    let operations = std::fs::read_to_string("docs/operations.md").unwrap();

    let metric = Regex::new(r"krule_\w+").unwrap();
    let word = Regex::new(r"\w+").unwrap();
    let labels = Regex::new(r"(?:by|on) \(([^)]*)\)|\{(\w+)!?=|\$labels\.(\w+)").unwrap();
    let alerts = read_yaml(format!("{CHART}/alerts.yaml")).remove(0)["groups"][0]["rules"].take();
    for alert in alerts.as_array().unwrap() {
        let text = format!("{} {}", alert["expr"].as_str().unwrap(), alert["annotations"]["summary"]);
        let sample = |name: regex::Match| {
            let mut lines = metrics.as_str().unwrap().lines();
            let found = lines.find(|line| line.split(['{', ' ']).next() == Some(name.as_str()));
            found.unwrap_or_else(|| panic!("{}: there is no {}", alert["alert"], name.as_str()))
        };
        let samples: Vec<&str> = metric.find_iter(&text).map(sample).collect();
        assert!(!samples.is_empty(), "{} reads no metric", alert["alert"]);
        for found in labels.captures_iter(&text) {
            for label in word.find_iter(found.iter().skip(1).flatten().next().unwrap().as_str()) {
                let is_from_prometheus = ["namespace", "job", "instance"].contains(&label.as_str());
                let is_exported =
                    samples.iter().any(|sample| sample.contains(&format!("{}=", label.as_str())));
                assert!(is_from_prometheus || is_exported, "{}: no label {}", alert["alert"], label.as_str());
            }
        }
        assert!(operations.contains(alert["alert"].as_str().unwrap()), "{} has no advice", alert["alert"]);
    }
}
