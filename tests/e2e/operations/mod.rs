//! Running in production: leases, shards, safe reload, saved state, metrics, traces and `krule release`.

mod cost;
mod leases;
mod release;
mod safe_reload;
mod seeing;
mod shards;
mod state;

use crate::support::*;

/// Each Widget gets a ConfigMap of its name, and one more unless it says `plain`.
const RULE: &str = "
apiVersion: krule.dev/v1
kind: Rule
metadata: {name: widget}
spec:
  parent: {apiVersion: $GROUP/v1, kind: Widget}
  params: {by: nobody}
  events: []
  maxReloadDeletions: 2
  children:
    main:
      template:
        apiVersion: v1
        kind: ConfigMap
        metadata: {name: '{{parent.metadata.name}}'}
        data: {size: 'is {{parent.spec.size}}', by: '{{params.by}}', edition: first}
    extra:
      when: '!$.parent.spec.plain'
      template: {apiVersion: v1, kind: ConfigMap, metadata: {name: '{{parent.metadata.name}}-extra'}}
";

/// An edit that makes the rule fail for a Widget with no `colour`.
const NEEDS_COLOUR: (&str, &str) = ("edition: first", "edition: 'in {{parent.spec.colour}}'");

fn with_widgets(names: &[&str]) -> Test {
    let t = Test::new();
    t.define("Widget");
    names.iter().for_each(|name| widget(&t, name, json!({"size": 1})));
    t
}

fn widget(t: &Test, name: &str, spec: Value) {
    t.apply(json!({"apiVersion": "$GROUP/v1", "kind": "Widget", "metadata": {"name": name}, "spec": spec}));
}

/// The rule with more keys in its `spec`.
fn rule_with(keys: &str) -> String {
    RULE.replace("  children:\n", &format!("  {keys}\n  children:\n"))
}

/// The engine's writes to anything but its Lease.
fn work(engine: &Engine) -> Vec<Request> {
    engine.proxy.writes().into_iter().filter(|write| !write.path.contains("/leases")).collect()
}

fn cached(kind: &str, role: &str) -> String {
    format!(r#"krule_cached_objects{{kind="{kind}",role="{role}"}}"#)
}

#[track_caller]
fn refusal(engine: &Engine) -> String {
    let rule = engine.rule("widget");
    assert_eq!(rule["current"], false, "{rule}");
    rule["error"].as_str().unwrap().into()
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in: {text}");
    }
}
