//! Makes the [`Stamp`] of a decision, and compares one with the present.
//!
//! A stamp is renewed while its object is still wanted, so it is a witness that the rule, the answers and the parent
//! that it records did want the object.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde_json::{Value, json};

use super::{defaults, writers};
use crate::expr::{Segment, merge, overlaps};
use crate::object::stamp::{Birth, Stamp, Writers};
use crate::object::{Object, field_path, field_set, items, tracking};
use crate::plan::pass::Pass;
use crate::plan::scope::{StepScope, Trail};
use crate::plan::{Peers, State};
use crate::rule::basis::{Basis, digest};
use crate::rule::{Child, Section, StepId};

/// A source with more elements than this has one answer for them all, so that a stamp stays small.
const MAX_ELEMENTS: usize = 32;

/// Every element of a step reads the same sources, which may be large, so the hashes are kept for the pass.
#[derive(Clone, Default)]
pub(super) struct Memo {
    /// This is what each lookup and call has asked, by the index of the element.
    questions: HashMap<StepId, BTreeMap<usize, String>>,
    /// These are the hashes of a source's questions and answers, by the digest of the basis that reads it.
    answers: HashMap<(String, StepId), Vec<(String, String)>>,
    parents: HashMap<String, String>,
    pub writers: HashMap<(String, bool), Writers>,
}

pub fn note_question(scope: &StepScope, question: impl FnOnce() -> String) {
    if let Some(at) = scope.step {
        let mut memo = scope.pass.progress.guard.stamps.borrow_mut();
        memo.questions.entry(at).or_default().insert(scope.index(), question());
    }
}

/// Makes the stamp of a decision that has just been worked out. Only a `thorough` one is enough to destroy data.
pub fn of(pass: &Pass, basis: &Basis, trail: &Trail, manager: Option<&str>, thorough: bool) -> Stamp {
    filled_in(pass, basis, outline(pass, basis, trail, manager, thorough))
}

/// Makes all of a stamp that is worth a write, which is all that a pass needs for a child that it leaves alone.
pub fn outline(pass: &Pass, basis: &Basis, trail: &Trail, manager: Option<&str>, thorough: bool) -> Stamp {
    let thorough = thorough && basis.reads_parent();
    Stamp {
        rule: pass.facts.books.digest(basis),
        answers: (thorough && !basis.sources.is_empty())
            .then(|| answers(pass, basis, trail, basis.covers_setting)),
        parent: thorough.then(String::new),
        writers: writers::of(pass, basis, manager, thorough),
        checks: if thorough { basis.checks.clone() } else { String::new() },
        present: None,
        shape: if thorough { defaults::shape(pass, basis) } else { String::new() },
    }
}

pub fn filled_in(pass: &Pass, basis: &Basis, outline: Stamp) -> Stamp {
    let present = outline.parent.as_ref().and_then(|_| defaults::present(pass, basis));
    Stamp { parent: outline.parent.map(|_| parent(pass, basis)), present, ..outline }
}

/// Returns what an object or a value that is made now must remember for these orders. Where it replaces an earlier one,
/// that includes what rules had written to the parent, so that the same write does not make it due again.
pub fn birth<'b>(
    pass: &Pass,
    bases: impl IntoIterator<Item = &'b Basis>,
    manager: Option<&str>,
    is_replacement: bool,
) -> Option<Birth> {
    let orders = bases.into_iter().filter(|basis| basis.order.is_some());
    let writers = orders
        .map(|basis| if is_replacement { writers::of_rules(pass, basis, manager) } else { Writers::new() })
        .reduce(|all, more| all.into_iter().chain(more).collect())?;
    Some(Birth {
        record: pass.facts.books.record.as_ref().map(|record| record.id.clone()).unwrap_or_default(),
        writers,
    })
}

/// Returns a hash of the parent's UID and generation.
pub fn generation(pass: &Pass) -> Option<String> {
    let parent = &pass.facts.parent;
    Some(digest(&json!([parent.uid(), parent.value()["metadata"].get("generation")?])))
}

/// Format 2 stored every digest without a key.
pub(super) fn has_same_rule(pass: &Pass, basis: &Basis, stamp: &Stamp) -> bool {
    // An edit of a check can let through an edit of the parent that it was there to stop.
    (stamp.checks.is_empty() || stamp.checks == basis.checks)
        && (stamp.rule == basis.digest
            || !stamp.rule.is_empty() && stamp.rule == pass.facts.books.digest(basis))
}

/// A question that was not asked then is one that the parent has changed.
pub(super) fn has_same_answers(pass: &Pass, basis: &Basis, trail: &Trail, stamp: &Stamp) -> bool {
    let now = answers(pass, basis, trail, stamp.rule != basis.digest);
    let is_same = |then: &BTreeMap<_, _>| {
        now.iter().all(|(question, answer)| then.get(question).is_none_or(|then| then == answer))
    };
    stamp.answers.as_ref().is_some_and(is_same)
}

/// Tells whether this very parent has been edited in a field that the decision reads. A change to its CRD can prune or
/// default a field with no edit at all.
pub(super) fn is_edited(pass: &Pass, basis: &Basis, stamp: &Stamp, generation: Option<&str>) -> bool {
    let now = Stamp { parent: Some(parent(pass, basis)), ..Stamp::default() };
    let differs = |((uid, fields), (same_uid, then)): ((&str, &str), (&str, &str))| {
        uid == same_uid && (fields != then || fields.is_empty())
    };
    basis.reads_parent()
        && (basis.reads_beyond_spec()
            || generation.is_none()
            || generation != self::generation(pass).as_deref())
        && now.parent().zip(stamp.parent()).is_none_or(differs)
        && !is_pruned(pass, basis)
        && !stamp.present.as_ref().is_some_and(|present| defaults::has_gained_one(pass, basis, present))
}

/// The API server leaves a field in `managedFields` when the CRD starts to prune it, and takes it out for an edit.
pub(super) fn is_pruned(pass: &Pass, basis: &Basis) -> bool {
    let parent = &pass.facts.parent;
    let is_read = |leaf: &[String]| {
        let segments: Vec<_> = leaf
            .iter()
            .map(|member| member.strip_prefix("f:").map_or(Segment::Any, |key| Segment::Key(key.into())))
            .collect();
        basis.parent_paths.iter().any(|path| overlaps(path, &segments))
    };
    let entries = parent
        .managed_entries()
        .into_iter()
        .filter(|entry| entry["apiVersion"] == parent.kind().api_version());
    let mut leaves = entries.flat_map(|entry| field_path::leaves(&entry["fieldsV1"]));
    parent.kind().is_custom()
        && leaves.any(|leaf| field_path::get(parent.value(), &leaf).is_none() && is_read(&leaf))
}

fn parent(pass: &Pass, basis: &Basis) -> String {
    let mut memo = pass.progress.guard.stamps.borrow_mut();
    let hash = || {
        let fields = (!basis.reads_parent_secret)
            .then(|| digest(&read_of(&written_fields(pass), &basis.parent_paths)));
        format!("{}.{}", &digest(&pass.facts.parent.uid().into())[..6], fields.unwrap_or_default())
    };
    memo.parents.entry(basis.digest.clone()).or_insert_with(hash).clone()
}

/// Returns the parent without the defaults that its CRD has gained, which nobody owns.
pub(super) fn written_fields(pass: &Pass) -> Arc<Value> {
    pass.progress.guard.written_fields.get_or_init(|| without_defaults(pass).into()).clone()
}

fn without_defaults(pass: &Pass) -> Value {
    let parent = &pass.facts.parent;
    let is_ours = |entry: &Value| entry["manager"].as_str().is_some_and(tracking::is_own_manager);
    // An object from a file has no such record.
    if !parent.kind().is_custom() || parent.managed_entries().iter().all(is_ours) {
        return parent.value().clone();
    }
    let mut written = fields_of(parent, |_| true);
    written["metadata"] = parent.value()["metadata"].clone();
    written
}

/// Returns the part of an object that these field managers hold.
pub(super) fn fields_of(object: &Object, is_meant: impl Fn(&str) -> bool) -> Value {
    // An empty set would stand for the whole object.
    let mut owned = json!({"f:apiVersion": {}});
    let entries = object.managed_entries().into_iter();
    for mut entry in entries.filter(|entry| entry["manager"].as_str().is_some_and(&is_meant)) {
        merge(&mut owned, entry["fieldsV1"].take());
    }
    field_set::extract(object.value(), &owned)
}

fn answers(pass: &Pass, basis: &Basis, trail: &Trail, is_sealed: bool) -> BTreeMap<String, String> {
    let memo = &mut *pass.progress.guard.stamps.borrow_mut();
    let mut all = BTreeMap::new();
    for (&at, paths) in basis.sources.iter().filter(|(at, _)| trail.sources.contains(at)) {
        let hash = || answers_of(pass, at, memo.questions.get(&at).unwrap_or(&BTreeMap::new()), paths);
        let known = memo.answers.entry((basis.digest.clone(), at)).or_insert_with(hash);
        let seal = |hash: &String| if is_sealed { pass.facts.books.seal(hash) } else { hash.clone() };
        all.extend(known.iter().map(|(question, answer)| (seal(question), seal(answer))));
    }
    all
}

/// Returns the hashes of what a source was asked, each with that of as much of the answer as is read.
fn answers_of(
    pass: &Pass,
    at: StepId,
    asked: &BTreeMap<usize, String>,
    paths: &[Vec<Segment>],
) -> Vec<(String, String)> {
    let (step, slot) = (&pass.rule.steps[at], &pass.progress.slots[at]);
    let elements = slot.cached.get().map_or(&[][..], |settled| &settled.elements);
    let value = slot.cached.get().map_or(&Value::Null, |settled| settled.content.get());
    let hash = |question: Value, value: &Value, paths: &[Vec<Segment>]| {
        let mut read = read_of(value, paths);
        if step.section == Section::Calls {
            drop_headers(&mut read);
        }
        if step.section == Section::Calls && slot.tainted.get() {
            pass.secrets().mask_value(&mut read);
        }
        // Only those who can read an object know its UID, so nobody else can test a guess at what it holds.
        (digest(&json!([step.id, question])), digest(&json!([uids(value), read])))
    };
    let whole = match step.section == Section::Children {
        true => elements.iter().filter_map(|element| Some(element.key.as_ref()?.name.as_str())).collect(),
        // A hash of a secret could be guessed at.
        false if slot.tainted.get() => Value::Null,
        false => json!(BTreeSet::from_iter(asked.values())),
    };
    let (is_askable, mut hashes) = (!whole.is_null(), vec![hash(whole, value, paths)]);
    // When the parent changes one element's question, the answers to the others must still be the same.
    if step.each.is_some() && is_askable && items(value).len() > MAX_ELEMENTS {
        hashes.push(hash(Value::Null, value, paths));
    } else if step.each.is_some() && is_askable {
        let inner: Vec<_> = paths.iter().map(|path| path.get(1..).unwrap_or_default().to_vec()).collect();
        let ran = elements.iter().enumerate().filter(|(_, element)| element.state != State::Skipped);
        for ((index, element), answer) in ran.zip(items(value)) {
            let question =
                element.key.as_ref().map(|key| key.name.as_str()).or(asked.get(&index).map(String::as_str));
            hashes.push(hash(question.into(), answer, &inner));
        }
    }
    hashes
}

/// A reply that is read whole has a new `Date` each time.
fn drop_headers(read: &mut Value) {
    if let Some(reply) = read.as_object_mut().filter(|map| map.contains_key("status")) {
        reply.remove("headers");
    }
    match read {
        Value::Array(list) => list.iter_mut().for_each(drop_headers),
        Value::Object(entry) => entry.get_mut("result").into_iter().for_each(drop_headers),
        _ => {}
    }
}

fn uids(value: &Value) -> Value {
    if value.is_array() { items(value).iter().map(uids).collect() } else { value["metadata"]["uid"].clone() }
}

/// Returns a list of the parts of a value that these paths can reach.
pub(super) fn read_of(value: &Value, paths: &[Vec<Segment>]) -> Value {
    paths.iter().map(|path| project(value, path)).collect()
}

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

/// Tells whether a write to the step's children may do harm, so that their content needs a stamp too.
pub fn tracks_content(child: &Child, peers: &Peers) -> bool {
    child.recreate
        || child.template.draws()
        || child.retains_claims_by_policy
        || peers.have_parents_of(&child.place.kind)
}
