//! Helm cannot run `krule rbac`, so the chart carries its output, with placeholders for what values choose.

use super::{CHART, bundled, rule_flags};
use crate::rbac::{objects_of, offline};
use crate::support::*;

const UPDATE: &str = "KRULE_UPDATE_CHART=1 cargo test --test e2e chart::roles";
const WATCHED: &str = "<watched>";
/// This is the watched namespace that has the rules' records. It sorts before all others, as that one does.
const HOME: &str = "<home>";

/// The rule's roles, as namespace and `rules`. The namespace of a ClusterRole is empty.
fn roles(output: &Output) -> Vec<(String, Value)> {
    let roles = objects_of(output).into_iter().filter(|object| object["rules"].is_array());
    roles
        .map(|role| {
            (role["metadata"]["namespace"].as_str().unwrap_or_default().into(), role["rules"].clone())
        })
        .collect()
}

fn generate(name: &str, params: &serde_json::Map<String, Value>) -> String {
    let file = format!("rules/{name}.yaml");
    let run = |arguments: &[String]| {
        offline(&rule_flags(name).iter().chain(arguments).map(String::as_str).collect::<Vec<_>>())
    };
    // The params that matter are those that show in the roles.
    let mut arguments = Vec::new();
    // A rule refuses a namespace that could not exist, so a valid name stands in for each placeholder.
    let stand_in = |at: usize| format!("a-param-{at}-x");
    for (at, param) in params.keys().enumerate() {
        let setting = format!("--set={name}.{param}={}", stand_in(at));
        if run(std::slice::from_ref(&setting)).stdout.contains(&stand_in(at)) {
            arguments.push(setting);
        }
    }
    let unconfined = roles(&run(&arguments));
    arguments.extend([HOME, WATCHED].map(|namespace| format!("--namespace={namespace}")));
    let mut confined = roles(&run(&arguments));
    let watched = confined.iter().find(|(namespace, _)| namespace == WATCHED).map(|(_, rules)| rules.clone());
    for (_, rules) in confined.iter_mut().filter(|(namespace, _)| namespace == HOME) {
        let is_shared = |rule: &Value| watched.iter().any(|rules| rules.as_array().unwrap().contains(rule));
        rules.as_array_mut().unwrap().retain(|rule| !is_shared(rule));
    }
    let named: Vec<&String> =
        unconfined.iter().map(|(namespace, _)| namespace).filter(|name| !name.is_empty()).collect();
    arguments.extend(named.iter().map(|namespace| format!("--namespace={namespace}")));
    let mut if_watched = roles(&run(&arguments));
    if_watched.retain(|(namespace, _)| named.contains(&namespace) && namespace != "default");

    let entries = |roles: &[(String, Value)], condition: &str| {
        let mut text = String::new();
        for (namespace, rules) in roles {
            text += &format!("  - namespace: {namespace:?}\n{condition}    rules:\n");
            rules.as_array().unwrap().iter().for_each(|rule| text += &format!("      - {rule}\n"));
        }
        params
            .keys()
            .enumerate()
            .fold(text, |text, (at, param)| text.replace(&stand_in(at), &format!("<params.{param}>")))
    };
    format!(
        "# What `krule rbac` derives from {file}. To renew it:\n# {UPDATE}\nunconfined:\n{}confined:\n{}{}",
        entries(&unconfined, ""),
        entries(&confined, ""),
        entries(&if_watched, "    onlyIfWatched: true\n"),
    )
}

#[test]
fn the_charts_roles_are_those_of_the_bundled_rules() {
    let folder = project_path(CHART).join("roles");
    for (name, params) in bundled() {
        let (path, wanted) = (folder.join(format!("{name}.yaml")), generate(&name, &params));
        if std::env::var_os("KRULE_UPDATE_CHART").is_some() {
            std::fs::write(&path, &wanted).unwrap();
        }
        assert_eq!(
            std::fs::read_to_string(&path).unwrap_or_default(),
            wanted,
            "{path:?} is stale. Run: {UPDATE}"
        );
    }
    assert_eq!(folder.read_dir().unwrap().count(), bundled().len(), "{folder:?} has a file for no rule");
}
