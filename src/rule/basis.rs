//! Works out what each decision rests on: whether a child exists, what it holds, and what a patch or delete does.
//!
//! Objects store the digests, and later releases compare them, so what goes into one must never change.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::graph::closure;
use super::parts::Expression;
use super::reader::given;
use super::{Part, PerStep, Rule, Step, StepId, StepKind};
use crate::expr::{Path, Root, Segment, Test, sha256_hex};
use crate::yaml::Node;

const DIGEST_DIGITS: usize = 12;

#[derive(Default)]
pub struct Basis {
    /// A hash of the text that takes part, of the params that it reads, and of the parent's defined defaults.
    pub digest: String,
    /// The lookups, calls and children that take part, by position, and what is read of each.
    pub sources: BTreeMap<StepId, Vec<Vec<Segment>>>,
    /// This tells whether an edit to the parent can change the outcome.
    pub reads_parent: bool,
    /// This tells whether it reads the clock, or a part of the parent that can change while its generation does
    /// not.
    pub reads_beyond_spec: bool,
    /// This tells whether it reads the live object, which any writer can change.
    pub reads_self: bool,
}

/// Returns a short hash for storing in marks.
pub fn digest(value: &Value) -> String {
    sha256_hex(value.to_string().as_bytes()).chars().take(DIGEST_DIGITS).collect()
}

pub fn link(rule: &mut Rule) {
    let spec = given(&rule.document, "spec");
    let node = |step: &Step| given(given(spec?, step.section.key())?, &step.name);
    let text = |node: Option<&Node>, path: &[&str]| {
        path.iter().fold(node, |node, key| given(node?, key)).map(Node::to_value)
    };
    let texts = rule.steps.map(|step| digest(&json!(text(node(step), &[]))));
    let matching = json!([rule.parent.selector.to_string(), rule.parent.when.as_ref().map(Test::text)]);
    let matching_reads = rule.parent.when.as_ref().map_or(&[][..], Test::reads);
    let bases = |step: &Step| {
        let node = node(step);
        let existence: [&[&str]; 6] = [
            &["when"],
            &["each"],
            &["as"],
            &["owns"],
            &["template", "metadata", "name"],
            &["template", "metadata", "namespace"],
        ];
        let paths = ranked(rule, step, existence_rank).flat_map(Expression::reads);
        let own = json!(existence.map(|path| text(node, path)));
        let existence = if rule.parent.cleans_up_on_unmatch {
            let basis =
                basis(rule, &texts, json!([own, matching]), paths.chain(matching_reads.iter()).collect());
            Basis { reads_parent: true, reads_beyond_spec: true, ..basis }
        } else {
            basis(rule, &texts, own, paths.collect())
        };

        let content =
            [(node, "each"), (node, "as"), (node, "template"), (spec, "labels"), (spec, "annotations")];
        let paths: Vec<_> = ranked(rule, step, content_rank).flat_map(Expression::lasting_reads).collect();
        let reads_self = paths.iter().any(|path| path.root == Root::Subject);
        let content = basis(rule, &texts, json!(content.map(|(node, key)| text(node, &[key]))), paths);
        (existence, Basis { reads_self, ..content })
    };
    let found: Vec<(Basis, Basis)> = rule.children().map(|(step, _)| bases(step)).collect();
    // Whatever such a step waits for decides too, since a check that is taken out lets it loose on more objects.
    let whole = |at: StepId| {
        let steps = closure(at, |at| rule.dependencies(&rule.steps[at]).into_iter());
        let own: BTreeMap<_, _> = steps.iter().map(|&at| (&rule.steps[at].id, &texts[at])).collect();
        let paths = steps.iter().flat_map(|&at| rule.steps[at].reads()).chain(matching_reads);
        basis(rule, &texts, json!([own, matching]), paths.collect())
    };
    let has_target = |at: &StepId| matches!(rule.steps[*at].action, StepKind::Patch(_) | StepKind::Delete(_));
    let others: Vec<Basis> = rule.steps.ids().filter(has_target).map(whole).collect();
    let (mut found, mut others) = (found.into_iter(), others.into_iter());
    for step in rule.steps.iter_mut() {
        match &mut step.action {
            StepKind::Child(child) => (child.existence, child.content) = found.next().unwrap_or_default(),
            StepKind::Patch(patch) => patch.basis = others.next().unwrap_or_default(),
            StepKind::Delete(delete) => delete.basis = others.next().unwrap_or_default(),
            _ => {}
        }
    }
}

/// Places a part among those that decide whether a child exists. Stored stamps depend on this order.
fn existence_rank(part: Part) -> Option<u8> {
    match part {
        Part::Each => Some(0),
        Part::Selector => Some(1),
        Part::Namespace => Some(2),
        Part::Name => Some(3),
        Part::When => Some(4),
        Part::Body | Part::Metadata | Part::Ready | Part::OutcomeTest => None,
    }
}

/// Places a part among those that decide what a child holds. Stored stamps depend on this order too.
fn content_rank(part: Part) -> Option<u8> {
    match part {
        Part::Each => Some(0),
        Part::Metadata => Some(1),
        Part::Body => Some(2),
        Part::When | Part::Name | Part::Namespace | Part::Selector | Part::Ready | Part::OutcomeTest => None,
    }
}

fn ranked<'a>(
    rule: &'a Rule,
    step: &'a Step,
    rank: fn(Part) -> Option<u8>,
) -> impl Iterator<Item = Expression<'a>> {
    let mut ranked: Vec<_> =
        rule.expressions_of(step).filter_map(|(part, expression)| Some((rank(part)?, expression))).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, expression)| expression)
}

/// Follows `open` through every step that it reads. `texts` has a hash of each step's text.
fn basis<'a>(rule: &'a Rule, texts: &PerStep<String>, own: Value, mut open: Vec<&'a Path>) -> Basis {
    let (mut basis, mut parts, mut visited) = (Basis::default(), BTreeMap::new(), BTreeSet::new());
    while let Some(path) = open.pop() {
        let (path, aliases) = unalias(rule, path);
        parts.extend(aliases.into_iter().map(|at| (rule.steps[at].id.clone(), json!(texts[at]))));
        match (rule.step_of(&path), &path.root) {
            (Some(at), _) => {
                let step = &rule.steps[at];
                if step.section.is_source() {
                    basis
                        .sources
                        .entry(at)
                        .or_default()
                        .push(path.segments.iter().skip(1).cloned().collect());
                }
                if visited.insert(at) {
                    parts.insert(step.id.clone(), json!(texts[at]));
                    open.extend(step.reads());
                }
            }
            (None, Root::Params) => {
                _ = parts.insert(path.to_string(), param(&rule.params, &path.segments).clone())
            }
            (None, Root::Parent) => {
                let is_editable = !is_identity(&path.segments);
                let is_spec = matches!(path.segments.first(), Some(Segment::Key(key)) if key != "metadata" && key != "status");
                basis.reads_parent |= is_editable;
                basis.reads_beyond_spec |= is_editable && !is_spec;
                let schema = rule.parent.definition.as_ref().map_or(&Value::Null, |define| &define.schema);
                defaults(schema, &path.segments, "parent", &mut parts);
            }
            (None, Root::Now) => basis.reads_beyond_spec = true,
            _ => {}
        }
    }
    let kind = &rule.parent.kind;
    Basis { digest: digest(&json!([kind.api_version(), kind.name(), own, parts])), ..basis }
}

/// Sees through vars that only give a path a short name, so that they count as far as they are read.
/// Also gives the positions of those vars.
fn unalias(rule: &Rule, path: &Path) -> (Path, Vec<StepId>) {
    let (mut path, mut aliases) = (path.clone(), Vec::new());
    while let Some(at) = rule.step_of(&path)
        && let StepKind::Var(tree) = &rule.steps[at].action
        && let Some(alias) = tree.alias()
    {
        let rest = path.segments.iter().skip(1);
        path = Path { segments: alias.segments.iter().chain(rest).cloned().collect(), ..alias.clone() };
        aliases.push(at);
    }
    (path, aliases)
}

fn param<'a>(value: &'a Value, segments: &[Segment]) -> &'a Value {
    match segments {
        [Segment::Key(key), rest @ ..] if value.is_object() => param(&value[key], rest),
        _ => value,
    }
}

/// Tells whether a path leads to the parent's identity, which no edit changes.
fn is_identity(segments: &[Segment]) -> bool {
    matches!(segments, [Segment::Key(metadata), Segment::Key(field)]
        if metadata == "metadata" && ["name", "namespace", "uid"].contains(&field.as_str()))
}

/// Adds each default on the way along a path, and all below its end. A new one changes what a parent says
/// without any edit to it.
fn defaults(schema: &Value, segments: &[Segment], place: &str, parts: &mut BTreeMap<String, Value>) {
    let Some(keywords) = schema.as_object() else { return };
    parts.extend(keywords.get("default").map(|default| (place.into(), default.clone())));
    let (wanted, rest) = match segments {
        [Segment::Key(key), rest @ ..] => (Some(key), rest),
        [Segment::Index(_) | Segment::Any, rest @ ..] => (None, rest),
        _ => (None, &[][..]),
    };
    let fields = schema["properties"].as_object().into_iter().flatten();
    for (name, field) in fields.filter(|(name, _)| wanted.is_none_or(|wanted| wanted == *name)) {
        defaults(field, rest, &format!("{place}.{name}"), parts);
    }
    for keyword in ["items", "additionalProperties"] {
        defaults(&schema[keyword], rest, &format!("{place}[]"), parts);
    }
}

#[cfg(test)]
mod tests {
    use crate::rule::files;

    const RULE: &str = r#"
apiVersion: krule.dev/v1
kind: Rule
metadata: {name: a}
spec:
  parent:
    apiVersion: a.b/v1
    kind: A
    define: {spec: {disk: {type: boolean, default: true}, size: {type: string, default: 1Gi}}}
  params: {names: {suffix: s1, other: o1}, class: c1, seed: d1}
  vars: {spec: "{{parent.spec}}", names: "{{params.names}}", list: "{{split lookups.list.data.k1 ','}}", unused: u1}
  lookups: {list: {apiVersion: v1, kind: ConfigMap, name: list1}}
  children:
    data:
      when: $.vars.spec.disk
      each: "{{vars.list}}"
      ready: true
      template:
        apiVersion: v1
        kind: ConfigMap
        metadata: {name: "n1-{{item}}-{{vars.names.suffix}}"}
        data: {size: "{{vars.spec.size}}", class: "{{params.class}}", key: {$once: "{{params.seed}}"}}
"#;

    fn digests(text: &str) -> (String, String) {
        let loaded = files::load_bytes("rule.yaml", text.as_bytes(), &[]);
        assert!(loaded.problems.is_empty(), "{}", loaded.problems[0].render(false));
        let (_, child) = loaded.rules[0].children().next().unwrap();
        (child.existence.digest.clone(), child.content.digest.clone())
    }

    /// Children in users' clusters carry these. Other digests would read as an edit of every rule.
    #[test]
    fn the_digests_are_fixed() {
        assert_eq!(digests(RULE), ("0656de1c7be9".into(), "bd834cd61b81".into()));
    }

    /// A stamp holds a hash of what is read of each source, in this order.
    #[test]
    fn the_order_of_what_is_read_of_a_source_is_fixed() {
        let text = r#"
apiVersion: krule.dev/v1
kind: Rule
metadata: {name: a}
spec:
  parent: {apiVersion: a.b/v1, kind: A}
  labels: {a: "{{lookups.it.labels}}"}
  annotations: {a: "{{lookups.it.annotations}}"}
  lookups: {it: {apiVersion: v1, kind: ConfigMap, name: it}}
  children:
    first:
      when: $.lookups.it.when
      each: "{{lookups.it.each}}"
      ready: $.lookups.it.ready
      replaceWhen: $.lookups.it.replaceWhen
      owns: {a: "{{lookups.it.owns}}"}
      namespaces: ["*"]
      template:
        apiVersion: v1
        kind: ConfigMap
        metadata: {name: "{{lookups.it.name}}", namespace: "{{lookups.it.namespace}}"}
    second: {when: $.children.first, template: {apiVersion: v1, kind: ConfigMap, metadata: {name: b}}}
"#;
        let loaded = files::load_bytes("rule.yaml", text.as_bytes(), &[]);
        assert!(loaded.problems.is_empty(), "{}", loaded.problems[0].render(false));
        let read = |basis: &super::Basis| {
            let keys = basis.sources.values().take(1).flatten().flatten();
            let keys =
                keys.filter_map(|key| if let super::Segment::Key(key) = key { Some(&**key) } else { None });
            keys.collect::<Vec<_>>().join(" ")
        };
        let [first, second] = ["first", "second"].map(|name| loaded.rules[0].child(name).unwrap().1);
        assert_eq!(read(&first.existence), "when name namespace owns each");
        assert_eq!(read(&first.content), "namespace name annotations labels each");
        assert_eq!(read(&second.existence), "replaceWhen owns namespace name ready each when");
    }

    #[test]
    fn a_digest_follows_all_that_takes_part_and_nothing_else() {
        let before = digests(RULE);
        for (from, to, existence, content) in [
            ("$.vars.spec.disk", "false", true, false),
            ("default: true", "default: false", true, false),
            ("default: 1Gi", "default: 2Gi", false, true),
            ("n1", "n2", true, true),
            ("s1", "s2", true, true),
            ("k1", "k2", true, true),
            ("list1", "list2", true, true),
            ("a.b/v1", "a.b/v2", true, true),
            ("c1", "c2", false, true),
            ("o1", "o2", false, false),
            ("u1", "u2", false, false),
            ("d1", "d2", false, false),
            ("ready: true", "onImmutable: recreate", false, false),
            ("name: a}", "name: b}", false, false),
        ] {
            let after = digests(&RULE.replace(from, to));
            assert_eq!((after.0 != before.0, after.1 != before.1), (existence, content), "{from} to {to}");
        }
    }
}
