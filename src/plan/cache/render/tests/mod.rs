mod marks;

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::driver::Report;
use crate::driver::backend::memory::World;
use crate::driver::backend::server::Server;
use crate::object::{Kind, Name, ObjectKey};
use crate::rule::{Rule, files};
use crate::ruletest::Script;

const RULE: &str = r#"
apiVersion: krule.dev/v1
kind: Rule
metadata: {name: a}
spec:
  parent: {apiVersion: a.b/v1, kind: A}
  params: {size: param-1}
  labels: {tier: label-1}
  annotations: {team: "{{parent.spec.team}}"}
  vars:
    inner: "{{parent.spec.deep.text}} var-1"
    outer: "{{vars.inner}}"
    isLate: {$if: $.now > $.parent.spec.due, $value: late, $else: early}
    probe: seen
    spec: "{{parent.spec}}"
    whole: "{{parent}}"
  lookups:
    early: {apiVersion: v1, kind: ConfigMap, name: source}
    late: {apiVersion: v1, kind: ConfigMap, name: source}
    secret: {apiVersion: v1, kind: Secret, name: source}
  checks:
    found: {require: $.lookups.early}
  children:
    other:
      template: {apiVersion: v1, kind: ConfigMap, metadata: {name: other}, data: {a: "{{parent.spec.other}} other-1"}}
    child:
      template:
        apiVersion: v1
        kind: ConfigMap
        metadata: {name: child, labels: {probe: "{{vars.probe}}"}}
        data: {a: VALUE}
"#;

const OBJECTS: &str = r#"
apiVersion: a.b/v1
kind: A
metadata: {name: parent, namespace: default}
spec: {team: red, other: x, deep: {text: x}, list: [{name: a, on: true}], due: "2000-01-01T00:00:00Z"}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: source}, data: {a: x}}
---
{apiVersion: v1, kind: Secret, metadata: {name: source}, stringData: {a: hunter22}}
"#;

#[derive(Debug)]
enum Change {
    Rule(&'static str, &'static str),
    Spec(Value),
    Status(Value),
    Data(&'static str, &'static str),
    Time,
}

struct Fixture {
    world: World,
    text: String,
}

fn key(api_version: &str, kind: &str, name: &str) -> ObjectKey {
    ObjectKey { kind: Kind::new(api_version, kind), name: Name::new("default", name) }
}

impl Fixture {
    fn settled(text: &str, value: &str) -> Self {
        let mut server = Server::new(Timestamp::UNIX_EPOCH);
        server.load(&files::objects_from("objects.yaml", OBJECTS.as_bytes()).ok().unwrap()).unwrap();
        let mut case = Self { world: World::new(server, [0; 32]), text: text.replace("VALUE", value) };
        let rule = case.rule();
        case.world.settle(&[rule], &Script::default()).unwrap();
        case
    }

    fn rule(&self) -> Arc<Rule> {
        let loaded = files::load_bytes("rule.yaml", self.text.as_bytes(), &[]);
        assert!(loaded.problems.is_empty(), "{}", loaded.problems[0].render(false));
        loaded.rules[0].clone()
    }

    fn pass_after(&mut self, change: &Change) -> Report {
        let (server, parent) = (&mut self.world.server, key("a.b/v1", "A", "parent"));
        match change {
            Change::Rule(from, to) => self.text = self.text.replace(from, to),
            Change::Spec(spec) => _ = server.patch(&parent, &json!({"spec": spec})).unwrap(),
            Change::Status(status) => _ = server.patch(&parent, &json!({"status": status})).unwrap(),
            Change::Data(name, text) => {
                server.patch(&key("v1", "ConfigMap", name), &json!({"data": {"a": text}})).unwrap();
            }
            Change::Time => server.now = "2001-01-01T00:00:00Z".parse().unwrap(),
        }
        let parent = server.get(&parent).unwrap().clone();
        let report = self.world.pass(&self.rule(), parent, &Script::default());
        assert!(report.verdict.failures.is_empty(), "{}", report.verdict.failures[0]);
        report
    }

    /// Only the child's template reads the var `probe`.
    fn renders_after(&mut self, change: &Change) -> bool {
        let (report, rule) = (self.pass_after(change), self.rule());
        report.verdict.steps.iter().any(|outcome| rule.steps[outcome.step].name == "probe")
    }

    fn child(&self, name: &str) -> String {
        self.world.server.get(&key("v1", "ConfigMap", name)).unwrap().value().to_string()
    }
}

#[test]
fn a_change_to_anything_that_a_child_reads_reaches_it() {
    let deep = || Change::Spec(json!({"deep": {"text": "fresh"}}));
    let list = || Change::Spec(json!({"list": [{"name": "fresh", "on": true}]}));
    for (value, change) in [
        ("'{{parent.spec.deep.text}}'", deep()),
        ("'{{vars.outer}}'", deep()),
        ("'{{toJson parent.spec}}'", deep()),
        ("'{{vars.spec.deep.text}}'", deep()),
        ("'{{toJson vars.spec}}'", deep()),
        ("{$first: '$.vars.spec..text'}", deep()),
        ("'{{vars.spec.list.[0].name}}'", list()),
        ("'{{default vars.spec.added \"none\"}}'", Change::Spec(json!({"added": "fresh"}))),
        ("'{{default vars.whole.status.a \"none\"}}'", Change::Status(json!({"a": "fresh"}))),
        ("'{{default vars.spec.other \"fresh\"}}'", Change::Rule("{{parent.spec}}", "{{parent.spec.deep}}")),
        ("'{{#with parent.spec.deep}}{{text}}{{/with}}'", deep()),
        ("'{{lookup parent.spec.deep \"text\"}}'", deep()),
        ("{$if: \"$.parent.spec.deep.text == 'x'\", $value: stale, $else: fresh}", deep()),
        ("{$first: '$.parent.spec..text'}", deep()),
        ("{$first: '$.parent.spec.list[?@.on == true].name'}", list()),
        (
            "{$if: '$.parent.spec.list[?$.parent.spec.flag]', $value: fresh, $else: stale}",
            Change::Spec(json!({"flag": 1})),
        ),
        ("'{{parent.spec.list.[0].name}}'", list()),
        ("'{{#each parent.spec.list}}{{name}}{{/each}}'", list()),
        ("'{{default parent.spec.added \"none\"}}'", Change::Spec(json!({"added": "fresh"}))),
        ("{$once: '{{parent.spec.added}}'}", Change::Spec(json!({"added": "fresh"}))),
        ("'{{default parent.status.a \"none\"}}'", Change::Status(json!({"a": "fresh"}))),
        ("'{{lookups.early.data.a}}'", Change::Data("source", "fresh")),
        ("'{{lookups.late.data.a}}'", Change::Data("source", "fresh")),
        (
            "{$once: \"{{#if (eq lookups.late.data.a 'y')}}fresh{{random 8}}{{/if}}\"}",
            Change::Data("source", "y"),
        ),
        ("'{{children.other.data.a}}'", Change::Spec(json!({"other": "fresh"}))),
        ("{$if: \"$.vars.isLate == 'late'\", $value: fresh, $else: stale}", Change::Time),
        ("fresh", Change::Data("child", "drifted")),
        ("x", Change::Spec(json!({"team": "fresh"}))),
        ("x", Change::Rule("label-1", "fresh")),
        ("x", Change::Rule("  params:", "  hashAnnotation: fresh\n  params:")),
        ("text-1", Change::Rule("text-1", "fresh")),
        ("'{{vars.outer}}'", Change::Rule("var-1", "fresh")),
        ("'{{params.size}}'", Change::Rule("param-1", "fresh")),
    ] {
        let mut case = Fixture::settled(RULE, value);
        let report = case.pass_after(&change);
        assert!(!report.changes.is_empty(), "{value}, {change:?}");
        assert!(case.child("child").contains("fresh"), "{value}, {change:?}: {}", case.child("child"));
    }
}

/// The edit keeps the step's digest, as a forgotten input would.
#[test]
#[cfg(debug_assertions)]
#[should_panic(expected = "the render cache is wrong about element 0 of children.child")]
fn a_debug_build_notices_a_wrong_hit() {
    let mut case = Fixture::settled(RULE, "x");
    let before = case.rule();
    case.text = case.text.replace("    child:\n", "    child:\n      protect: true\n");
    let mut rule = Arc::into_inner(case.rule()).unwrap();
    rule.steps.iter_mut().zip(&before.steps).for_each(|(step, before)| step.digest = before.digest);
    let parent = case.world.server.get(&key("a.b/v1", "A", "parent")).unwrap().clone();
    case.world.pass(&Arc::new(rule), parent, &Script::default());
}

#[test]
fn a_once_that_takes_up_a_default_of_the_server_leaves_no_write_for_a_restart() {
    let mut case = Fixture::settled(RULE, "x");
    let schema = json!({"properties": {"spec": {"properties": {"size": {"default": 3}}}}});
    case.world.server.define(&json!({"kind": "CustomResourceDefinition", "spec": {
        "group": "a.b", "names": {"kind": "B"}, "versions": [{"name": "v1", "schema": {"openAPIV3Schema": schema}}],
    }}));
    case.text += "    defaulted:\n      template: {apiVersion: a.b/v1, kind: B, metadata: {name: b}, \
        spec: {a: 1, size: {$once: '{{parent.spec.absent}}'}}}\n";
    let rule = case.rule();
    case.world.settle(&[rule], &Script::default()).unwrap();
    case.world = World::new(case.world.server.clone(), [0; 32]);
    let changes = case.pass_after(&Change::Time).changes;
    assert!(changes.is_empty(), "{changes:?}");
}

#[test]
fn an_element_is_rendered_again_when_its_item_changes() {
    let rule = RULE.replace("    child:\n", "    child:\n      each: '{{parent.spec.list}}'\n");
    let mut case = Fixture::settled(&rule, "'{{item.name}}'");
    case.pass_after(&Change::Spec(json!({"list": [{"name": "fresh"}]})));
    assert!(case.child("child").contains("fresh"));
}

#[test]
fn no_other_change_renders_it() {
    let mut case =
        Fixture::settled(RULE, "'{{vars.outer}} {{vars.spec.due}} {{lookups.early.data.a}} {{params.size}}'");
    for change in [
        Change::Time,
        Change::Spec(json!({"other": "y"})),
        Change::Status(json!({"a": 1})),
        Change::Rule("other-1", "other-2"),
        Change::Data("other", "drifted"),
    ] {
        assert!(!case.renders_after(&change), "{change:?}");
    }
    assert!(case.child("other").contains("y other-2"));
    assert!(case.renders_after(&Change::Rule("var-1", "var-2")));
    assert!(!case.renders_after(&Change::Time), "the reply to a write is remembered too");
}

const QUOTING_STATUS: &str =
    "  status: {conditions: {A: [{status: 'True', message: '{{children.child.data.a}}'}]}}\n";

#[test]
fn a_secret_in_an_unchanged_child_stays_masked() {
    let rule = format!("{RULE}{QUOTING_STATUS}").replace("$.lookups.early", "$.lookups.secret");
    let mut case = Fixture::settled(&rule, "'{{b64dec lookups.secret.data.a}}'");
    assert_eq!(case.pass_after(&Change::Time).parent.value()["status"]["conditions"][0]["message"], "***");
}

#[test]
fn a_value_that_a_rule_edit_calls_sensitive_is_masked() {
    let rule = format!("{RULE}{QUOTING_STATUS}");
    let mut case = Fixture::settled(&rule, "'{{parent.spec.due}}'");
    let report = case.pass_after(&Change::Rule("kind: A}", "kind: A, sensitive: [spec.due]}"));
    assert_eq!(report.parent.value()["status"]["conditions"][0]["message"], "***");
}

#[test]
fn a_draw_is_tried_again_though_another_child_made_its_uncached_read() {
    let draw = "{$once: \"{{#if (eq lookups.late.data.a 'y')}}fresh{{random 8}}{{/if}}\"}";
    let mut case = Fixture::settled(&RULE.replace("\"{{parent.spec.other}} other-1\"", "VALUE"), draw);
    case.pass_after(&Change::Data("source", "y"));
    assert!(case.child("other").contains("fresh") && case.child("child").contains("fresh"));
}

#[test]
fn a_var_from_before_the_finalizer_was_added_is_not_taken_for_current() {
    let rule = RULE
        .replace("{{parent.spec.deep.text}} var-1", "{{toJson parent.metadata.finalizers}}")
        .replace("$.lookups.early", "\"$.vars.inner != 1\"")
        .replace("{name: child,", "{name: child, namespace: elsewhere,");
    let case = Fixture::settled(&rule, "'{{vars.inner}}'");
    let child = ObjectKey { name: Name::new("elsewhere", "child"), ..key("v1", "ConfigMap", "") };
    assert_eq!(case.world.server.get(&child).unwrap().value()["data"]["a"], r#"["krule.dev/a"]"#);
}

#[test]
fn a_later_pass_still_knows_that_the_status_is_read() {
    let mut case = Fixture::settled(RULE, "'{{default parent.status.a \"none\"}}'");
    assert!(case.pass_after(&Change::Time).verdict.read_status);
}

#[test]
fn a_parent_over_the_limit_of_work_gets_no_further_with_each_pass() {
    let rule = RULE
        .replace("    child:\n", "    child:\n      each: '{{range (default parent.spec.count 0)}}'\n")
        .replace("{name: child,", "{name: 'child-{{item}}',");
    let mut case = Fixture::settled(&rule, "{$if: \"search($.parent.spec.text, 'x$')\", $value: x}");
    let parent = key("a.b/v1", "A", "parent");
    let spec = json!({"spec": {"count": 100, "text": "x".repeat(4_000_000)}});
    case.world.server.patch(&parent, &spec).unwrap();
    for _ in 0..3 {
        let parent = case.world.server.get(&parent).unwrap().clone();
        let report = case.world.pass(&case.rule(), parent, &Script::default());
        assert!(report.verdict.failures.iter().any(|failure| failure.message.contains("units of work")));
    }
}
