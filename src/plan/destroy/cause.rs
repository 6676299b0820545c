//! Tells why a child would go, by elimination.
//!
//! A child's [`Stamp`] records all that a decision rested on, but for the parent: a digest of the rule, and the
//! answers that it read. If the digest differs, the cause is the rule. If a question that was asked both then
//! and now has another answer, the cause is that answer. Only the parent is left. So an edit to a parent
//! renews no stamp, and where several things have changed, the one that destroys least is blamed.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::guard::makes_data;
use crate::expr::Segment;
use crate::object::hold::{Act, Cause, Hold};
use crate::object::provenance::{Provenance, Stamp};
use crate::object::{Object, items, tracking};
use crate::plan::pass::Pass;
use crate::plan::scope::StepScope;
use crate::rule::basis::{Basis, digest};
use crate::rule::{Child, Section, StepId};

/// One of the two things that the step at this position decides about a child.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Decision {
    Existence(StepId),
    Content(StepId),
}

impl Decision {
    pub fn basis(self, child: &Child) -> &Basis {
        match self {
            Self::Existence(_) => &child.existence,
            Self::Content(_) => &child.content,
        }
    }

    /// Tells whether a ruling can turn on which of the parent and an answer has changed.
    pub fn needs_answers(self, child: &Child) -> bool {
        let basis = self.basis(child);
        basis.reads_parent && !basis.sources.is_empty() && makes_data(child)
    }
}

pub fn note_question(pass: &Pass, scope: &StepScope, question: impl FnOnce() -> String) {
    if let Some(at) = scope.step {
        pass.progress.guard.questions.borrow_mut().entry(at).or_default().insert(question());
    }
}

/// Makes the stamp for a decision that `scope` has just worked out.
pub fn stamp(pass: &Pass, scope: &StepScope, child: &Child, decision: Decision) -> Stamp {
    let answers = decision.needs_answers(child).then(|| answers(pass, child, decision, &scope.sources()));
    Stamp { rule: decision.basis(child).digest.clone(), answers }
}

/// Tells why a decision, which read `sources`, no longer comes out as it did for this object.
pub fn cause(
    pass: &Pass,
    child: &Child,
    decision: Decision,
    sources: &BTreeSet<StepId>,
    object: &Object,
) -> Cause {
    if pass.is_deleting() {
        return Cause::Parent;
    }
    let basis = decision.basis(child);
    let has_asked = sources.iter().any(|at| basis.sources.contains_key(at));
    // What caused a hold can seep into the parent, as a default does when its status is written.
    let is_same_decision = |hold: &Hold| {
        hold.by.is_none() && (hold.act == Act::Delete) == matches!(decision, Decision::Existence(_))
    };
    if let Some(hold) = Hold::of(object).filter(is_same_decision)
        && (hold.cause != Cause::Answer || has_asked)
    {
        return hold.cause;
    }
    let Some(provenance) = Provenance::of(object).filter(|provenance| provenance.describes(object)) else {
        return Cause::Unknown;
    };
    let is_unedited = !basis.reads_beyond_spec
        && provenance.generation.is_some()
        && provenance.generation == generation(pass);
    let stamp = match decision {
        Decision::Existence(_) => Some(provenance.existence),
        Decision::Content(_) => provenance.content,
    };
    let Some(stamp) = stamp.filter(|stamp| stamp.rule == basis.digest) else { return Cause::Rule };
    let has_same_answers = |earlier: BTreeMap<String, String>| {
        let answers = answers(pass, child, decision, sources);
        answers.iter().all(|(question, answer)| earlier.get(question).is_none_or(|earlier| earlier == answer))
    };
    if has_asked && !stamp.answers.is_some_and(has_same_answers) {
        return Cause::Answer;
    }
    // A change to the parent's CRD can prune or default a field with no edit at all.
    if is_unedited { Cause::Unknown } else { Cause::Parent }
}

/// Returns what [`Provenance::generation`] would now be.
pub fn generation(pass: &Pass) -> Option<String> {
    let parent = &pass.facts.parent;
    Some(digest(&json!([parent.uid(), parent.value()["metadata"].get("generation")?])))
}

fn answers(
    pass: &Pass,
    child: &Child,
    decision: Decision,
    sources: &BTreeSet<StepId>,
) -> BTreeMap<String, String> {
    let read = decision.basis(child).sources.iter().filter(|(at, _)| sources.contains(at));
    // Every element of a step reads the same sources, which may be large.
    let mut known = pass.progress.guard.answers.borrow_mut();
    read.map(|(&at, paths)| known.entry((decision, at)).or_insert_with(|| answer(pass, at, paths)).clone())
        .collect()
}

/// Returns the hashes of what a source was asked, and of as much of its answer as is read.
fn answer(pass: &Pass, at: StepId, paths: &[Vec<Segment>]) -> (String, String) {
    let (step, slot) = (&pass.rule.steps[at], &pass.progress.slots[at]);
    let settled = slot.cached.get();
    let value = settled.map_or(&Value::Null, |settled| settled.content.get());
    let names =
        settled.iter().flat_map(|settled| &settled.elements).filter_map(|element| element.key.as_ref());
    let question = match step.section {
        Section::Children => json!(names.map(|key| key.name.as_str()).collect::<Vec<_>>()),
        // A hash of a secret could be guessed at.
        _ if slot.tainted.get() => Value::Null,
        _ => json!(pass.progress.guard.questions.borrow().get(&at).cloned().unwrap_or_default()),
    };
    let mut read: Value = paths.iter().map(|path| project(value, path)).collect();
    if step.section == Section::Calls && slot.tainted.get() {
        pass.secrets().mask_value(&mut read);
    }
    // Only those who can read an object know its UID, so nobody else can test a guess at what it holds.
    (digest(&json!([step.id, question])), digest(&json!([uids(value), read])))
}

fn uids(value: &Value) -> Value {
    if value.is_array() { items(value).iter().map(uids).collect() } else { value["metadata"]["uid"].clone() }
}

/// Returns the part of a value that a path can reach.
fn project(value: &Value, path: &[Segment]) -> Value {
    match (value, path) {
        (Value::Object(_), [Segment::Key(key), rest @ ..]) => project(&value[key], rest),
        (Value::Array(list), [Segment::Any, rest @ ..]) => {
            list.iter().map(|item| project(item, rest)).collect()
        }
        _ => without_bookkeeping(value),
    }
}

/// A lookup may find the child itself, whose stamp would otherwise be outdated by its own renewal.
fn without_bookkeeping(value: &Value) -> Value {
    let counts = |key: &str| {
        !["resourceVersion", "generation", "observedGeneration"].contains(&key) && !tracking::is_mark(key)
    };
    match value {
        Value::Object(map) => {
            let kept = map.iter().filter(|(key, _)| counts(key));
            kept.map(|(key, value)| (key.clone(), without_bookkeeping(value))).collect()
        }
        Value::Array(list) => list.iter().map(without_bookkeeping).collect(),
        other => other.clone(),
    }
}
