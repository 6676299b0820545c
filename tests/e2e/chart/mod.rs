//! The Helm chart. What needs helm itself is in [`helm`].

mod helm;
mod image;
mod monitoring;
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

#[test]
fn the_chart_has_its_own_copy_of_each_bundled_rule() {
    let files = |folder: &str| {
        assert!(!project_path(folder).is_symlink());
        let paths = std::fs::read_dir(project_path(folder)).unwrap().map(|entry| entry.unwrap().path());
        let rules = paths.filter(|path| !path.to_str().unwrap().ends_with(".test.yaml"));
        let read = rules.map(|path| (path.file_name().unwrap().to_owned(), std::fs::read(path).unwrap()));
        read.collect::<std::collections::BTreeMap<_, _>>()
    };
    assert!(files("rules") == files(&format!("{CHART}/rules")), "run deploy/copy-rules");
}
