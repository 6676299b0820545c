//! Keeps the calls that run once in their parent's record.
//!
//! Each has an entry from before its request is sent. The parts of its reply that the rule reads go into a Secret, since
//! krule cannot know which of them are secret. Tenants can write Secrets, so the entry holds a digest of that one.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value, json};

use super::list;
use crate::expr::{Segment, sha256_hex};
use crate::object::parent_record::{Called, PartKind};
use crate::object::patch::parent_id;
use crate::object::{ObjectKey, tracking};
use crate::plan::pass::{Halt, Pass};
use crate::plan::record;
use crate::rule::once::Once;
use crate::rule::{Step, StepId};

/// What the calls that run once have worked out in this pass, by their IDs.
#[derive(Clone, Default)]
pub struct Calls {
    pub(super) attempts: RefCell<HashMap<String, Attempt>>,
    /// The element with this index has this key.
    pub(super) wanted: RefCell<HashMap<String, usize>>,
    pub(super) forgotten: RefCell<HashSet<String>>,
    /// These are the contents of parts that the parent's list has supplied, once it has been looked at.
    pub(super) recovered: RefCell<Option<Vec<Value>>>,
    /// `find` has found nothing for these calls, after so many replies in a row that told nothing.
    pub(super) misses: RefCell<HashMap<String, u32>>,
    unstored: RefCell<HashMap<String, Option<Unstored>>>,
}

#[derive(Clone)]
pub(super) enum Attempt {
    /// The request is about to be sent, or has been. If it surely has no effect, the entry goes back to `before`.
    Sending { sent: Box<Called>, before: Option<Box<Called>> },
    /// This is the content of the part.
    Answered(Value),
}

/// What a pass has learnt of one request, in case its write to the record has failed.
#[derive(Clone)]
pub struct Unstored {
    id: String,
    /// The entry is like this while nothing more is stored. Any later request changes its deadline.
    sent: Called,
    pub(super) news: News,
}

#[derive(Clone)]
pub(super) enum News {
    NoEffect { before: Option<Box<Called>> },
    Answered(Value),
}

pub(super) fn id(pass: &Pass, step: &str, key: &Value) -> String {
    tracking::hash(&json!([parent_id(&pass.facts.parent.key()), step, key]).to_string())
}

/// Returns a fresh text that nobody can foresee.
pub(super) fn draw(pass: &Pass, id: &str, purpose: &str) -> String {
    tracking::hash(&json!([pass.facts.seed, id, purpose]).to_string())
}

/// Returns what templates read as `once`. The idempotency key covers the parent, so a forged list cannot name another's.
pub(super) fn local(pass: &Pass, entry: &Called) -> Value {
    let identity = json!([parent_id(&pass.facts.parent.key()), entry.nonce]).to_string();
    json!({"key": entry.key, "idempotencyKey": sha256_hex(identity.as_bytes()).chars().take(32).collect::<String>()})
}

/// Tells whether a person has named the call in this annotation of the parent.
pub(super) fn is_named_in(pass: &Pass, annotation: &str, entry: &Called) -> bool {
    let names = pass.facts.parent.annotation(annotation).unwrap_or_default();
    names
        .split(|letter: char| !letter.is_ascii_alphanumeric())
        .any(|name| !name.is_empty() && name == entry.nonce)
}

pub(super) fn has_any(pass: &Pass, step: &Step, once: &Once) -> Result<bool, Halt> {
    list::recover(pass)?;
    let is_own = |entry: &Called| entry.step == step.name || is_renamed(pass, entry, once);
    Ok(record::read(pass)?.calls.values().any(is_own) || !list::read(pass).is_empty())
}

/// Tells whether the parent lists a call, or this pass has forgotten one.
pub(super) fn has_traces(pass: &Pass) -> bool {
    !pass.progress.calls.forgotten.borrow().is_empty() || !list::read(pass).is_empty()
}

fn is_renamed(pass: &Pass, entry: &Called, once: &Once) -> bool {
    entry.text == once.text && pass.rule.once_calls().all(|(at, ..)| pass.rule.steps[at].name != entry.step)
}

/// Returns the entry for a key. One that the step had under a former name is taken over, and so is the only one of a step
/// that has gained or lost its `key`.
pub(super) fn get(pass: &Pass, step: &Step, once: &Once, key: &Value) -> Result<Option<Called>, Halt> {
    let id = id(pass, &step.name, key);
    let known = record::read(pass)?.calls.get(&id).cloned();
    if known.is_some() || pass.progress.calls.forgotten.borrow().contains(&id) {
        return Ok(known);
    }
    let is_it = |(_, entry): &(&String, &Called)| match entry.step == step.name {
        true => step.each.is_none() && entry.key.is_null() != key.is_null(),
        false => entry.key == *key && is_renamed(pass, entry, once),
    };
    let former = (record::read(pass)?.calls.iter().filter(is_it).max_by_key(|(_, entry)| entry.deadline))
        .map(|(id, entry)| (id.clone(), entry.clone()));
    let own = |entry: Called| Called {
        step: step.name.clone(),
        key: key.clone(),
        text: once.text.clone(),
        is_cleaned_up: entry.is_cleaned_up || once.is_cleaned_up,
        ..entry
    };
    let entry = match &former {
        Some((former, entry)) => set(pass, former, None).map(|()| Some(own(entry.clone())))?,
        None => list::read(pass)
            .remove(&id)
            .map(|listed| own(Called { nonce: listed.nonce, ..Called::default() })),
    };
    // A record made from the list alone would be in the way of the real one, which may be about to be restored.
    if former.is_some() || pass.is_deleting() {
        entry.iter().try_for_each(|entry| set(pass, &id, Some(entry.clone())))?;
    }
    Ok(entry)
}

pub(super) fn set(pass: &Pass, id: &str, entry: Option<Called>) -> Result<(), Halt> {
    let mut forgotten = pass.progress.calls.forgotten.borrow_mut();
    _ = if entry.is_none() { forgotten.insert(id.into()) } else { forgotten.remove(id) };
    record::edit(pass, |record| {
        if record.calls.get(id) == entry.as_ref() {
            return false;
        }
        let kept = entry.as_ref().and_then(|entry| part_key(pass, entry));
        let old = match entry {
            Some(entry) => record.calls.insert(id.into(), entry),
            None => record.calls.remove(id),
        };
        record.discarded.extend(old.and_then(|old| part_key(pass, &old)));
        kept.map(|kept| record.discarded.remove(&kept));
        true
    })
}

fn part_key(pass: &Pass, entry: &Called) -> Option<ObjectKey> {
    let digest = entry.outcome.as_ref().filter(|digest| !digest.is_empty())?;
    Some(PartKind::Secret.key(record::key(pass).name.namespace(), &json!([entry.nonce, digest])))
}

/// Returns the content of the part for a call's value. Its salt keeps a reader of the record from testing a guess.
pub(super) fn content(pass: &Pass, id: &str, once: &Once, value: &Value) -> Value {
    if once.read.is_empty() && !once.is_cleaned_up {
        return Value::Null;
    }
    // A later version of the rule may come to need the ID, and nothing could then fetch it.
    let keys = |keys: &[&str]| keys.iter().map(|key| Segment::Key((*key).into())).collect::<Vec<_>>();
    let always = [keys(&["error"]), keys(&["result", "body", "id"])];
    let paths: Vec<&[Segment]> = once.read.iter().chain(&always).map(Vec::as_slice).collect();
    json!({"salt": draw(pass, id, "salt"), "value": project(value, &paths)})
}

/// Keeps the parts of a value that these paths can reach.
fn project(value: &Value, paths: &[&[Segment]]) -> Value {
    let is_key = |path: &&[Segment]| matches!(path.first(), Some(Segment::Key(_)));
    let Some(map) = value.as_object().filter(|_| paths.iter().all(is_key)) else { return value.clone() };
    let kept = map.iter().filter_map(|(key, inner)| {
        let below = paths.iter().filter(|path| matches!(&path[0], Segment::Key(name) if name == key));
        let below: Vec<_> = below.map(|path| &path[1..]).collect();
        (!below.is_empty()).then(|| (key.clone(), project(inner, &below)))
    });
    kept.collect::<Map<_, _>>().into()
}

pub(super) fn value_of(content: &Value) -> Value {
    content.get("value").cloned().unwrap_or_else(|| json!({"result": {}, "error": null}))
}

/// Stores an outcome.
pub(super) fn store(pass: &Pass, at: StepId, id: &str, entry: &Called, content: &Value) -> Result<(), Halt> {
    let digest = if content.is_null() { String::new() } else { tracking::hash(&content.to_string()) };
    let entry = Called { outcome: Some(digest), misses: 0, ..entry.clone() };
    pass.progress.calls.attempts.borrow_mut().insert(id.into(), Attempt::Answered(content.clone()));
    note(pass, id, &entry, Some(News::Answered(content.clone())));
    set(pass, id, Some(entry.clone()))?;
    record::save(pass)?;
    part_key(pass, &entry).iter().try_for_each(|key| record::store_part(pass, Some(at), key, content))?;
    note(pass, id, &entry, None);
    Ok(())
}

/// Returns the content of the entry's part, unless the outcome is unknown, or the part has been lost or changed.
pub(super) fn load(pass: &Pass, at: Option<StepId>, entry: &Called) -> Result<Option<Value>, Halt> {
    let Some(key) = part_key(pass, entry) else { return Ok(entry.outcome.as_ref().map(|_| Value::Null)) };
    let is_it = |content: &Value| entry.outcome == Some(tracking::hash(&content.to_string()));
    let recovered = || pass.progress.calls.recovered.borrow().iter().flatten().find(|it| is_it(it)).cloned();
    Ok(record::load_part(pass, at, &key)?.filter(is_it).or_else(recovered))
}

/// Notes for the next pass what this one knows of a request. With no news, the record has all that is known.
pub(super) fn note(pass: &Pass, id: &str, sent: &Called, news: Option<News>) {
    let unstored = news.map(|news| Unstored { id: id.into(), sent: sent.clone(), news });
    pass.progress.calls.unstored.borrow_mut().insert(id.into(), unstored);
}

/// Returns what an earlier pass knew of this very request.
pub(super) fn unstored<'a>(pass: &Pass<'a>, id: &str, entry: &Called) -> Option<&'a News> {
    let is_it = |known: &&Unstored| {
        known.id == id && (&known.sent.nonce, known.sent.deadline) == (&entry.nonce, entry.deadline)
    };
    pass.facts.pass_cache.unstored.iter().find(is_it).map(|known| &known.news)
}

pub fn carry_over(pass: &Pass) {
    let noted = pass.progress.calls.unstored.borrow();
    let earlier = pass.facts.pass_cache.unstored.iter().filter(|known| !noted.contains_key(&known.id));
    pass.progress.cache.next().unstored = earlier.chain(noted.values().flatten()).cloned().collect();
}

/// Returns an entry with no step or key for each call that the parent lists, and that no step has asked for. Nothing
/// tells whether such a call needs cleaning up, so each is taken to.
pub(super) fn only_listed(pass: &Pass) -> Result<Vec<(String, Called)>, Halt> {
    let (record, calls) = (record::read(pass)?, &pass.progress.calls);
    let is_known = |id: &String| {
        record.calls.contains_key(id)
            || calls.forgotten.borrow().contains(id)
            || calls.wanted.borrow().contains_key(id)
    };
    let unknown = list::read(pass).into_iter().filter(|(id, _)| !is_known(id));
    Ok(unknown
        .map(|(id, listed)| (id, Called { nonce: listed.nonce, is_cleaned_up: true, ..Called::default() }))
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_read_is_kept() {
        let value = json!({"a": {"b": 1, "c": 2}, "list": [{"x": 1, "y": 2}], "d": 3});
        let key = |key: &str| Segment::Key(key.into());
        for (paths, expected) in [
            (vec![vec![key("a"), key("b")], vec![key("absent")]], json!({"a": {"b": 1}})),
            (vec![vec![key("a"), key("b")], vec![key("a")]], json!({"a": value["a"]})),
            (vec![vec![key("list"), Segment::Any, key("x")]], json!({"list": value["list"]})),
            (vec![vec![key("a"), Segment::Unknown]], json!({"a": value["a"]})),
            (vec![vec![]], value.clone()),
        ] {
            assert_eq!(project(&value, &paths.iter().map(Vec::as_slice).collect::<Vec<_>>()), expected);
        }
    }
}
