//! The Helm chart. What needs helm itself is in [`helm`].

mod alerts;
mod helm;
mod image;
mod roles;

use crate::support::*;

const CHART: &str = "deploy/chart";

/// Each bundled rule's name and params.
fn bundled() -> Vec<(String, serde_json::Map<String, Value>)> {
    let rules = read_yaml("rules").into_iter().filter(|document| document["kind"] == "Rule");
    let describe = |rule: Value| {
        let params = rule["spec"]["params"].as_object().cloned().unwrap_or_default();
        (rule["metadata"]["name"].as_str().unwrap().into(), params)
    };
    rules.map(describe).collect()
}

/// The flags that load a bundled rule, with the library that two of them need.
fn rule_flags(name: &str) -> [String; 2] {
    [name, "argo-events"].map(|file| format!("--rules=rules/{file}.yaml"))
}

#[test]
fn the_chart_has_the_crates_version() {
    let version = env!("CARGO_PKG_VERSION");
    assert_match(
        &read_yaml(format!("{CHART}/Chart.yaml"))[0],
        json!({"version": version, "appVersion": version}),
    );
}
