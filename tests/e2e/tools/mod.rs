//! The rule author's commands: `render`, `test`, `diff`, `explain` and `tree`, and the tutorial that shows them.

mod diff;
mod explain;
mod on_call;
mod render;
mod rule_tests;
mod tree;
mod tutorial;
mod verdict;

use crate::support::*;

const RULE: &str = r#"
    apiVersion: krule.dev/v1
    kind: Rule
    metadata: {name: site}
    spec:
      parent: {apiVersion: $GROUP/v1, kind: Site, selector: {matchExpressions: [{key: skip, operator: DoesNotExist}]}}
      params: {port: 80}
      maxReloadDeletions: 1
      lookups:
        login: {apiVersion: v1, kind: Secret, name: login}
      children:
        web:
          ready: $.self.status.readyReplicas > 0 || !$.parent.spec.strict
          template:
            apiVersion: apps/v1
            kind: Deployment
            metadata: {name: "{{parent.metadata.name}}"}
            spec:
              replicas: 1
              selector: {matchLabels: {site: "{{parent.metadata.name}}"}}
              template:
                metadata: {labels: {site: "{{parent.metadata.name}}"}}
                spec:
                  containers: [{name: web, image: web, args: ["--port={{params.port}}"]}]
        notes:
          after: [children.web]
          when: $.parent.spec.notes
          template: {apiVersion: v1, kind: ConfigMap, metadata: {name: "{{parent.metadata.name}}"}}
        copy:
          template:
            {apiVersion: v1, kind: Secret, metadata: {name: "{{parent.metadata.name}}"}, data: "{{lookups.login.data}}"}
"#;
const LOGIN: &str =
    "{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {password: hunter-two}}";

fn site(name: &str, spec: &str) -> String {
    format!("{{apiVersion: $GROUP/v1, kind: Site, metadata: {{name: {name}}}, spec: {spec}}}")
}

/// Lets an engine converge these sites, and stops it. Its rule is in `site.yaml`.
fn converged(sites: &[(&str, &str)]) -> Test {
    let t = Test::new();
    t.define("Site");
    t.apply(LOGIN);
    for (name, spec) in sites {
        t.apply(site(name, spec));
    }
    t.engine().rule("site", RULE).start().settle();
    t.write("site.yaml", RULE);
    t
}

#[track_caller]
fn assert_shows(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

/// Returns a kubeconfig that may read these resources of every group, and write nothing.
fn reader(t: &Test, resources: &str) -> String {
    let role = format!(
        "{{kind: ClusterRole, rules: [{{apiGroups: ['*'], resources: [{resources}], verbs: [get, list, watch]}}]}}"
    );
    t.kubeconfig_for(&t.service_account(role)).to_str().unwrap().into()
}

/// Runs a command in the test's namespace, whose name then reads `NS`.
fn run(t: &Test, arguments: &[&str]) -> Output {
    let Output { code, stdout, stderr } = t.krule(&[arguments, &["-n", "$NS"]].concat());
    let [stdout, stderr] =
        [stdout, stderr].map(|text| text.replace(&t.group, "GROUP").replace(&t.namespace, "NS"));
    Output { code, stdout, stderr }
}
