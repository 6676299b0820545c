//! Lists the calls that have run once in an annotation of their parent, for when the parent's record is missing.
//!
//! After a restore of the parent alone, the list shows which calls have been made, although not what they answered.
//!
//! A namespace that is being deleted loses the record before the calls are undone. For that, the list also has an
//! encrypted copy of each entry and its result. Only the deletion of that very parent believes it, since a restored
//! parent may bring back the copy of a call that has been undone.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::entries;
use crate::object::items;
use crate::object::parent_record::Called;
use crate::object::patch::parent_id;
use crate::object::tracking::{self, CALLED_PREFIX};
use crate::plan::pass::{Halt, Pass};
use crate::plan::{Operation, Purpose, record};

/// The copies may take up so many bytes, since all of an object's annotations must fit in 256 KiB.
const MAX_COPY_BYTES: usize = 96 * 1024;

#[derive(Clone, PartialEq)]
pub(super) struct Listed {
    pub nonce: String,
    /// This is empty if there is none.
    copy: String,
}

fn annotation(rule: &str) -> String {
    format!("{CALLED_PREFIX}{}", tracking::hash(rule))
}

fn owner(pass: &Pass) -> String {
    tracking::hash(&parent_id(&pass.facts.parent.key()))
}

/// Returns the list by ID. A copy of the parent under another name has the list of the original, which does not count.
pub(super) fn read(pass: &Pass) -> BTreeMap<String, Listed> {
    let parse = |rule| serde_json::from_str::<Value>(pass.facts.parent.annotation(&annotation(rule))?).ok();
    let lists: Vec<Value> =
        pass.rule.names().filter_map(parse).filter(|list| list["of"] == owner(pass)).collect();
    let split = |text: &Value| {
        let mut parts = text.as_str()?.split('.').map(String::from);
        Some((parts.next()?, Listed { nonce: parts.next()?, copy: parts.next().unwrap_or_default() }))
    };
    lists.iter().flat_map(|list| items(&list["calls"])).filter_map(split).collect()
}

fn context(pass: &Pass, id: &str) -> String {
    [pass.facts.parent.uid(), id].join("/")
}

/// Returns the entry and the content of its part.
fn open(pass: &Pass, id: &str, listed: &Listed) -> Option<(Called, Value)> {
    serde_json::from_slice(&pass.facts.books.decrypt(&context(pass, id), &listed.copy)?).ok()
}

/// Puts back what the record of a parent that is being deleted has lost.
pub(super) fn recover(pass: &Pass) -> Result<(), Halt> {
    let calls = &pass.progress.calls;
    if !pass.is_deleting() || calls.recovered.borrow().is_some() {
        return Ok(());
    }
    drop(record::read(pass)?);
    let mut contents = Vec::new();
    for (id, listed) in read(pass) {
        let Some((entry, content)) = open(pass, &id, &listed) else { continue };
        if !record::read(pass)?.calls.contains_key(&id) && !calls.forgotten.borrow().contains(&id) {
            entries::set(pass, &id, Some(entry))?;
        }
        contents.push(content);
    }
    calls.recovered.replace(Some(contents));
    Ok(())
}

/// Returns the copy that an entry should have.
fn copy_of(pass: &Pass, id: &str, entry: &Called, old: Option<&Listed>) -> Result<String, Halt> {
    // What changes from pass to pass is left out, since each change is a write to the parent.
    let lasting = Called { deadline: 0, has_stood: false, is_due: false, stamp: None, ..entry.clone() };
    let old = old.filter(|old| old.nonce == entry.nonce);
    let is_current = || old.and_then(|old| open(pass, id, old)).is_some_and(|(copied, _)| copied == lasting);
    let content = match pass.rule.cleans_up_calls() && !pass.is_deleting() && !is_current() {
        true => entries::load(pass, None, entry)?,
        false => None,
    };
    let encrypt =
        |content| pass.facts.books.encrypt(&context(pass, id), json!([lasting, content]).to_string());
    Ok(content.and_then(encrypt).or_else(|| Some(old?.copy.clone())).unwrap_or_default())
}

/// Brings the list up to date.
pub(super) fn write(pass: &Pass) -> Result<(), Halt> {
    let (before, recorded) = (read(pass), record::read(pass)?.calls.clone());
    let mut calls = before.clone();
    calls.retain(|id, _| !pass.progress.calls.forgotten.borrow().contains(id));
    // The results are collected first, so that all the parts are asked for at once.
    let copies: Vec<_> =
        recorded.iter().map(|(id, entry)| copy_of(pass, id, entry, before.get(id))).collect();
    let mut room = MAX_COPY_BYTES;
    for ((id, entry), copy) in recorded.into_iter().zip(copies) {
        let copy = Some(copy?).filter(|copy| copy.len() <= room).unwrap_or_default();
        room -= copy.len();
        calls.insert(id, Listed { nonce: entry.nonce, copy });
    }
    if calls == before {
        return Ok(());
    }
    let spell = |(id, Listed { nonce, copy }): (&String, &Listed)| {
        format!("{id}.{nonce}.{copy}").trim_end_matches('.').to_owned()
    };
    let list = json!({"of": owner(pass), "calls": calls.iter().map(spell).collect::<Vec<_>>()}).to_string();
    let text = |rule| Value::from((rule == pass.rule.name && !calls.is_empty()).then_some(&*list));
    let annotations: Map<_, _> = pass.rule.names().map(|rule| (annotation(rule), text(rule))).collect();
    pass.write_parent(Operation::Patch(Purpose::Mark, json!({"metadata": {"annotations": annotations}})))
}
