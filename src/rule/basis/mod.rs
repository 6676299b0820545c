//! Works out what each decision rests on: whether a child exists, what it holds, and what a patch or delete does.
//!
//! Objects store the digests, and later releases compare them, so what goes into one must never change.

mod fields;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde_json::{Value, json};

use super::graph::closure;
use super::parts::Expression;
use super::reader::given;
use super::{Call, Part, PerStep, Rule, Section, Step, StepId, StepKind};
use crate::expr::budget::Budget;
use crate::expr::{Language, Path, Root, Segment, Test, Tree, sha256_hex};
use crate::yaml::Node;
pub use fields::of_fields;
use fields::{contains, written_at};

pub const DIGEST_DIGITS: usize = 12;

#[derive(Default)]
pub struct Basis {
    /// A hash of the text that takes part, of the params that it reads, and of the parent's defined defaults.
    pub digest: String,
    /// The digest covers a value from `--set`, so it may be stored or shown only under a key.
    pub covers_setting: bool,
    /// A hash of the checks that the step waits for, and of the vars and lookups that those read.
    pub checks: String,
    /// The lookups, calls and children that take part, by position, and what is read of each.
    pub sources: BTreeMap<StepId, Vec<Vec<Segment>>>,
    /// These are the paths that it reads in the parent, but for those that no edit can change.
    pub parent_paths: Vec<Vec<Segment>>,
    pub reads_parent_identity: bool,
    /// One of those paths may lead to a secret.
    pub reads_parent_secret: bool,
    pub reads_clock: bool,
    /// This tells whether it reads the live object, which any writer can change.
    pub reads_self: bool,
    /// This is its name, if the decision is a [standing order](super::orders).
    pub order: Option<String>,
}

impl Basis {
    /// Tells whether an edit to the parent can change the outcome.
    pub fn reads_parent(&self) -> bool {
        !self.parent_paths.is_empty()
    }

    /// Tells whether it reads a part of the parent that can change while its generation does not.
    pub fn reads_beyond_spec(&self) -> bool {
        let is_spec = |path: &Vec<Segment>| matches!(path.first(), Some(Segment::Key(key)) if key != "metadata" && key != "status");
        !self.parent_paths.iter().all(is_spec)
    }

    fn ordering(self, is_order: bool, name: String) -> Self {
        Self { order: is_order.then_some(name), ..self }
    }
}

/// Returns a short hash for storing in marks.
pub fn digest(value: &Value) -> String {
    digest_of_text(&value.to_string())
}

fn digest_of_text(text: &str) -> String {
    sha256_hex(text.as_bytes()).chars().take(DIGEST_DIGITS).collect()
}

pub fn link(rule: &mut Rule, budget: &Budget) {
    let linker = Linker::new(rule);
    let with_checks = |at| {
        // A large param or check is hashed again for each step that rests on it.
        budget.spend(linker.units.take(), rule.steps[at].span)?;
        let checks = linker.checks(at);
        Some(linker.bases_of(at).map(|basis| Basis { checks: checks.clone(), ..basis }))
    };
    let bases = rule.steps.ids().map_while(with_checks).collect::<Vec<_>>();
    let clean_up = linker.clean_up();
    for (step, [main, content, replacement]) in rule.steps.iter_mut().zip(bases) {
        match &mut step.action {
            StepKind::Child(child) => {
                (child.existence, child.content, child.replacement) = (main, content, replacement)
            }
            StepKind::Patch(patch) => (patch.basis, patch.replacement) = (main, replacement),
            StepKind::Delete(delete) => delete.basis = main,
            StepKind::Call(call) => {
                call.once.iter_mut().zip([main]).for_each(|(once, main)| once.basis = main)
            }
            StepKind::Var(_) | StepKind::Lookup(_) | StepKind::Check(_) => {}
        }
    }
    if let Some(finalizer) = &mut rule.finalizer {
        finalizer.basis = clean_up;
    }
}

struct Linker<'a> {
    rule: &'a Rule,
    /// This has a hash of each step's text.
    texts: PerStep<String>,
    /// This is the text that decides which parents match.
    matching: Value,
    dependencies: PerStep<BTreeSet<StepId>>,
    /// This is the work that the file's budget has yet to be charged for.
    units: Cell<usize>,
}

fn below<'n>(node: Option<&'n Node>, path: &[&str]) -> Option<&'n Node> {
    path.iter().fold(node, |node, key| given(node?, key))
}

fn text(node: Option<&Node>, path: &[&str]) -> Option<Value> {
    below(node, path).map(Node::to_value)
}

/// Returns assertions without their reasons and messages.
fn without_wording(mut assertions: Value) -> Value {
    for assertion in assertions.as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut) {
        assertion.retain(|key, _| key != "reason" && key != "message");
        for (key, inner) in assertion.iter_mut() {
            let inner = if key == "$use" {
                inner.get_mut("template")
            } else {
                Some(inner).filter(|_| key == "assert")
            };
            inner.into_iter().for_each(|inner| *inner = without_wording(inner.take()));
        }
    }
    assertions
}

fn node_of<'r>(rule: &'r Rule, step: &Step) -> Option<&'r Node> {
    below(Some(&rule.document), &["spec", step.section.key(), &step.name])
}

impl<'a> Linker<'a> {
    fn new(rule: &'a Rule) -> Self {
        let texts = rule.steps.map(|step| digest(&json!(text(node_of(rule, step), &[]))));
        let matching = json!([rule.parent.selector.to_string(), rule.parent.when.as_ref().map(Test::text)]);
        let dependencies = rule.steps.map(|step| rule.dependencies(step));
        Self { rule, texts, matching, dependencies, units: Cell::default() }
    }

    fn charged_digest(&self, value: &Value) -> String {
        let text = value.to_string();
        let values = memchr::memchr3_iter(b',', b'{', b'[', text.as_bytes()).count();
        self.units.update(|units| units + values + text.len() / 32);
        digest_of_text(&text)
    }

    /// Returns the step, and all that it waits for.
    fn awaited(&self, at: StepId) -> BTreeSet<StepId> {
        closure(at, |at| self.dependencies[at].iter().copied())
    }

    /// Returns the bases of whether a step acts, of its child's content, and of its `replaceWhen`.
    fn bases_of(&self, at: StepId) -> [Basis; 3] {
        let (step, none) = (&self.rule.steps[at], Basis::default);
        let named = |part: &str| format!("{}.{part}", step.id);
        match &step.action {
            StepKind::Child(child) => {
                let mut existence = self.by_items(self.existence(step), step, existence_rank);
                let content = self.by_items(self.content(step), step, content_rank);
                let is_timed = [
                    existence.reads_clock,
                    content.reads_clock && (child.recreate || child.template.draws()),
                ];
                // A child that only this test keeps has long been asked to go, so an edit of the test must not let it.
                if let Some(test) = &child.keep_while {
                    existence = self.following(existence, test.text().into(), test.reads());
                }
                let replacement =
                    self.replacement(step, "template", &child.template, child.replace_when.as_ref());
                [
                    self.order(existence, is_timed[0], named("when")),
                    self.order(content, is_timed[1], named("template")),
                    self.order(replacement, child.replace_when.is_some(), named("replaceWhen")),
                ]
            }
            StepKind::Patch(patch) => {
                let (Basis { digest, covers_setting, .. }, draws) = (self.whole(at), patch.fields.draws());
                let paths = ranked(self.rule, step, |part| existence_rank(part).or(content_rank(part)));
                let read =
                    self.with_matching(Value::Null, paths.flat_map(Expression::lasting_reads).collect());
                let is_timed = read.reads_clock && draws;
                let mut replacement =
                    self.replacement(step, "fields", &patch.fields, patch.replace_when.as_ref());
                // With `onDelete: keep`, values stay on the targets that `when` leaves out.
                if let Some(test) = &step.when {
                    replacement = self.following(replacement, test.text().into(), test.reads());
                }
                [
                    Basis { digest, covers_setting, ..read }.ordering(is_timed, named("when")),
                    none(),
                    self.order(replacement, patch.replace_when.is_some() && draws, named("replaceWhen")),
                ]
            }
            StepKind::Delete(_) => {
                [self.with_labels(self.whole(at)).ordering(true, step.id.clone()), none(), none()]
            }
            StepKind::Call(Call { once: Some(once), .. }) => {
                let parts: [&[&str]; 3] = [&["each"], &["as"], &["once", "key"]];
                let own = json!(parts.map(|path| text(node_of(self.rule, step), path)));
                [
                    self.basis(own, step.each.iter().chain(&once.key).flat_map(Tree::reads).collect()),
                    none(),
                    none(),
                ]
            }
            StepKind::Var(_) | StepKind::Lookup(_) | StepKind::Check(_) | StepKind::Call(_) => {
                Default::default()
            }
        }
    }

    fn checks(&self, at: StepId) -> String {
        let rule = self.rule;
        if rule.steps[at].kind().is_none() || rule.steps[at].section.is_lazy() {
            return String::new();
        }
        let checks =
            self.awaited(at).into_iter().filter(|&at| matches!(rule.steps[at].action, StepKind::Check(_)));
        let read = |at: StepId| {
            let steps = rule.steps[at].reads().into_iter().filter_map(|path| rule.step_of(path));
            steps.filter(|&at| rule.steps[at].section.is_lazy())
        };
        let steps: BTreeSet<StepId> =
            checks.flat_map(|check| closure(check, read).into_iter().chain([check])).collect();
        // A check's wording decides nothing.
        let deciding = |at: StepId| match rule.steps[at].section {
            Section::Checks => {
                let part = |key| text(node_of(rule, &rule.steps[at]), &[key]);
                let assertions = part("assert").map(without_wording);
                ["when", "each", "require"].map(part).into_iter().chain(assertions.map(Some)).collect()
            }
            _ => json!(self.texts[at]),
        };
        let texts: BTreeMap<_, _> = steps.iter().map(|&at| (&rule.steps[at].id, deciding(at))).collect();
        if texts.is_empty() { String::new() } else { self.charged_digest(&json!(texts)) }
    }

    fn matching_reads(&self) -> &'a [Path] {
        self.rule.parent.when.as_ref().map_or(&[][..], Test::reads)
    }

    /// Adds the labels that `parent.selector` reads.
    fn with_labels(&self, mut basis: Basis) -> Basis {
        let label = |key: &str| ["metadata", "labels", key].map(|key| Segment::Key(key.into())).into();
        basis.parent_paths.extend(self.rule.parent.selector.keys().map(label));
        basis
    }

    /// Under `onUnmatch: delete`, whether the parent matches is a part of the decision.
    fn with_matching(&self, own: Value, mut paths: Vec<&'a Path>) -> Basis {
        if !self.rule.parent.cleans_up_on_unmatch {
            return self.basis(own, paths);
        }
        paths.extend(self.matching_reads());
        self.with_labels(self.basis(json!([own, self.matching]), paths))
    }

    fn existence(&self, step: &'a Step) -> Basis {
        let parts: [&[&str]; 6] = [
            &["when"],
            &["each"],
            &["as"],
            &["owns"],
            &["template", "metadata", "name"],
            &["template", "metadata", "namespace"],
        ];
        let own = json!(parts.map(|path| text(node_of(self.rule, step), path)));
        self.with_matching(own, ranked(self.rule, step, existence_rank).flat_map(Expression::reads).collect())
    }

    /// Makes the digest follow one more text and what that reads, and leaves the rest of the basis as it is.
    fn following(&self, mut basis: Basis, text: Value, reads: &'a [Path]) -> Basis {
        let more = self.basis(text, reads.iter().collect());
        basis.digest = digest(&json!([basis.digest, more.digest]));
        basis.covers_setting |= more.covers_setting;
        basis
    }

    /// An order's approval must not reach the parents that a later edit lets in.
    fn order(&self, basis: Basis, is_order: bool, name: String) -> Basis {
        match is_order {
            true => self.following(basis, self.matching.clone(), self.matching_reads()).ordering(true, name),
            false => basis,
        }
    }

    /// A step that loops over a call reads only what it reads of each item. The rest of a reply may never be the same twice.
    fn by_items(&self, mut basis: Basis, step: &'a Step, rank: fn(Part) -> Option<u8>) -> Basis {
        let Some((list, _)) = step.each.as_ref().and_then(Tree::alias).map(|each| unalias(self.rule, each))
        else {
            return basis;
        };
        let call = self.rule.step_of(&list).filter(|&at| self.rule.steps[at].section == Section::Calls);
        let (whole, paths) =
            (list.segments.get(1..).unwrap_or_default(), call.and_then(|at| basis.sources.get_mut(&at)));
        if let Some(paths) = paths
            && let Some(position) = paths.iter().position(|path| path == whole)
        {
            let reads = ranked(self.rule, step, rank)
                .flat_map(Expression::reads)
                .filter(|path| path.root == step.item);
            // No item has an empty key, so that path reads the length alone.
            let inner = reads.map(|path| path.segments.clone()).chain([vec![Segment::Key("".into())]]);
            paths.splice(position..=position, inner.map(|inner| [whole, &[Segment::Any], &inner].concat()));
        }
        basis
    }

    fn content(&self, step: &'a Step) -> Basis {
        let (node, spec) = (node_of(self.rule, step), given(&self.rule.document, "spec"));
        let parts =
            [(node, "each"), (node, "as"), (node, "template"), (spec, "labels"), (spec, "annotations")];
        let paths: Vec<_> =
            ranked(self.rule, step, content_rank).flat_map(Expression::lasting_reads).collect();
        let reads_self = paths.iter().any(|path| path.root == Root::Subject);
        let texts = parts
            .map(|(node, key)| text(node, &[key]))
            .into_iter()
            .chain(text(spec, &["takeOver"]).map(Some));
        Basis { reads_self, ..self.basis(texts.collect(), paths) }
    }

    /// Whatever a step waits for decides too, since a check that is taken out lets it loose on more objects.
    fn whole(&self, at: StepId) -> Basis {
        let rule = self.rule;
        let steps = self.awaited(at);
        let own: BTreeMap<_, _> = steps.iter().map(|&at| (&rule.steps[at].id, &self.texts[at])).collect();
        let paths = steps.iter().flat_map(|&at| rule.steps[at].reads()).chain(self.matching_reads());
        self.basis(json!([own, self.matching]), paths.collect())
    }

    /// The parts of the step's own `tree` that the test reads back as `self` decide too, and no other part does.
    fn replacement(&self, step: &'a Step, key: &str, tree: &'a Tree, test: Option<&'a Test>) -> Basis {
        let Some(test) = test else { return Basis::default() };
        let (node, mut paths) = (node_of(self.rule, step), Vec::from_iter(test.reads()));
        let read_back = test.reads().iter().filter(|path| path.root == Root::Subject);
        let parts: Vec<&Node> =
            read_back.filter_map(|path| written_at(below(node, &[key])?, &path.segments)).collect();
        let is_inside = |path: &&Path| parts.iter().any(|part| contains(part, path));
        paths.extend(tree.reads().iter().filter(is_inside));
        let each = step
            .each
            .as_ref()
            .filter(|_| paths.iter().any(|path| path.root == step.item || path.root == Root::Index));
        paths.extend(each.iter().flat_map(|each| each.reads()));
        let parts: Vec<Value> = parts.iter().map(|part| part.to_value()).collect();
        self.basis(json!([test.text(), each.and(text(node, &["each"])), parts]), paths)
    }

    fn clean_up(&self) -> Basis {
        let lookups = self.rule.finalizer.iter().flat_map(|finalizer| &finalizer.delete);
        let trees = lookups.flat_map(|lookup| lookup.place.namespace.iter().chain(&lookup.selector));
        let paths: Vec<&Path> = trees.flat_map(Tree::reads).collect();
        let own = text(Some(&self.rule.document), &["spec", "finalizer", "delete"]);
        // A selector that names the parent is carried out on the proof of that parent's deletion.
        let is_order = self.rule.finalizer.iter().flat_map(|finalizer| &finalizer.delete).any(|lookup| {
            !self
                .basis(Value::Null, lookup.selector.iter().flat_map(Tree::reads).collect())
                .reads_parent_identity
        });
        self.basis(json!(own), paths).ordering(is_order, "finalizer.delete".into())
    }

    /// Follows `open` through every step that it reads.
    fn basis(&self, own: Value, mut open: Vec<&'a Path>) -> Basis {
        let (rule, texts) = (self.rule, &self.texts);
        let (mut basis, mut parts, mut visited) = (Basis::default(), BTreeMap::new(), BTreeSet::new());
        let mut read_in_parent = HashSet::new();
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
                    parts
                        .entry(path.to_string())
                        .or_insert_with(|| param(&rule.params, &path.segments).clone());
                    basis.covers_setting |= rule.set_params.iter().any(|keys| path.may_reach(keys));
                }
                (None, Root::Parent) if !read_in_parent.insert(path.segments.clone()) => {}
                (None, Root::Parent) => {
                    let schema =
                        rule.parent.definition.as_ref().map_or(&Value::Null, |define| &define.schema);
                    defaults(schema, &path.segments, "parent", &mut parts);
                    match identity(&path.segments) {
                        Some(field) => basis.reads_parent_identity |= field != "namespace",
                        None => {
                            basis.reads_parent_secret |= rule.parent.is_secret(&path.segments);
                            basis.parent_paths.push(path.segments);
                        }
                    }
                }
                (None, Root::Now) => basis.reads_clock = true,
                _ => {}
            }
        }
        // The same text means another thing in another language.
        if rule.language == Language::Cel {
            parts.insert("language".into(), json!(["cel", rule.keeps_nulls]));
        }
        let kind = &rule.parent.kind;
        Basis { digest: self.charged_digest(&json!([kind.api_version(), kind.name(), own, parts])), ..basis }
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

/// Returns the field of the parent's identity that a path leads to. No edit changes one of those.
fn identity(segments: &[Segment]) -> Option<&str> {
    let [Segment::Key(metadata), Segment::Key(field)] = segments else { return None };
    (metadata == "metadata" && ["name", "namespace", "uid"].contains(&field.as_str())).then_some(field)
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
