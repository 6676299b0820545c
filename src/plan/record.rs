//! A pass's view of its parent's [record](crate::object::parent_record).
//!
//! Steps [`edit`] the record in memory, and [`save`] it before the act that needs it. The edits of all the steps that
//! are ready go in one write, so a parent with a thousand targets does not write a thousand times.

use std::cell::{Cell, Ref, RefCell};
use std::sync::Arc;

use serde_json::Value;

use super::destroy::Permit;
use super::pass::{Halt, Pass};
use super::{Effect, Failure, Operation, Read, Verb, Write, WriteKind, Written};
use crate::object::parent_record::{self, ParentRecord};
use crate::object::{ApiError, ErrorClass, Object, ObjectKey, Query};
use crate::rule::StepId;

#[derive(Clone, Default)]
pub struct Memory {
    record: RefCell<Option<ParentRecord>>,
    stored: RefCell<Option<Arc<Object>>>,
    /// These count edits: all so far, those that are stored, and those in the write that is under way.
    edits: Cell<u32>,
    saved: Cell<u32>,
    sending: Cell<Option<u32>>,
    /// A step waits for a write, in this call to `plan`.
    is_awaited: Cell<bool>,
}

pub fn key(pass: &Pass) -> ObjectKey {
    parent_record::key(&pass.rule.name, &pass.facts.parent.key(), &pass.facts.books.home)
}

/// Returns the record with this pass's edits. A parent that has none has an empty one.
pub fn read<'a>(pass: &Pass<'a>) -> Result<Ref<'a, ParentRecord>, Halt> {
    let memory = &pass.progress.memory;
    if memory.record.borrow().is_none() {
        let record = load(pass)?;
        memory.record.replace(Some(record));
    }
    Ref::filter_map(memory.record.borrow(), Option::as_ref).map_err(|_| pass.stale())
}

fn load(pass: &Pass) -> Result<ParentRecord, Halt> {
    let (memory, own) = (&pass.progress.memory, key(pass));
    let cached = match &pass.facts.records {
        None => return Ok(ParentRecord::default()),
        // A rule that has stopped needing records has also stopped being granted them.
        Some(Err(error)) if error.class == ErrorClass::Forbidden && !pass.rule.needs_records() => {
            return Ok(ParentRecord::default());
        }
        Some(found) => found.as_ref().map_err(|error| Failure::api(Verb::Get, error))?,
    };
    let keys = pass
        .rule
        .names()
        .map(|name| parent_record::key(name, &pass.facts.parent.key(), &pass.facts.books.home));
    let mut found = Vec::new();
    for key in keys {
        found.extend(match pass.is_leaving() {
            // Letting a parent go cannot be undone, so no cache is believed then.
            true => fetch(pass, None, &key)?,
            false => cached.iter().find(|object| object.key() == key),
        });
    }
    let Some(object) = found.first() else { return Ok(ParentRecord::default()) };
    let mut record = ParentRecord::of(object).ok_or_else(|| {
        let message = format!(
            "{} is damaged, or is from a later release of krule. Restore it, or delete it",
            object.key()
        );
        Failure::new(Verb::Get, "InvalidRecord", message)
    })?;
    if object.key() == own {
        memory.stored.replace(Some((*object).clone()));
    } else {
        // The rule has been renamed, and the record under its former name goes once this one is stored.
        record.discarded.insert(object.key());
        memory.edits.set(1);
    }
    Ok(record)
}

/// `change` says whether it has changed anything.
pub fn edit(pass: &Pass, change: impl FnOnce(&mut ParentRecord) -> bool) -> Result<(), Halt> {
    drop(read(pass)?);
    let memory = &pass.progress.memory;
    if memory.record.borrow_mut().as_mut().is_some_and(change) {
        memory.edits.update(|edits| edits + 1);
    }
    Ok(())
}

/// Waits until the cluster has every edit so far.
pub fn save(pass: &Pass) -> Result<(), Halt> {
    let memory = &pass.progress.memory;
    let outcome = |edits| Some((edits, pass.written(&key(pass), WriteKind::Record(edits))?));
    if let Some((edits, outcome)) = memory.sending.get().and_then(outcome) {
        memory.stored.replace(stored_by(pass, outcome, Verb::Update)?);
        memory.saved.set(edits);
        memory.sending.set(None);
    }
    // Edits can cancel each other out.
    let is_as_stored = || {
        let stored =
            memory.stored.borrow().as_deref().map_or(Some(ParentRecord::default()), ParentRecord::of);
        memory
            .record
            .borrow()
            .as_ref()
            .zip(stored)
            .is_some_and(|(record, stored)| record.says_the_same_as(&stored))
    };
    if memory.sending.get().is_none()
        && (memory.saved == memory.edits || !memory.is_awaited.get() && is_as_stored())
    {
        memory.saved.set(memory.edits.get());
        return Ok(());
    }
    memory.is_awaited.set(true);
    Err(Halt::Pending)
}

/// Nothing can be created in a namespace that is being deleted, so its parents are cleaned up from memory.
fn stored_by<'a>(
    pass: &Pass<'a>,
    outcome: &'a Result<Written, ApiError>,
    verb: Verb,
) -> Result<Option<Arc<Object>>, Halt> {
    if pass.is_leaving()
        && outcome.as_ref().is_err_and(|error| error.class == ErrorClass::NamespaceTerminating)
    {
        return Ok(None);
    }
    Ok(if let Written::Stored(object) = pass.guarded(outcome, verb)? { Some(object.clone()) } else { None })
}

/// Returns the write that steps wait for. While that is under way, the driver passes over the repeated request.
pub(super) fn awaited_write(pass: &Pass) -> Option<Effect> {
    let memory = &pass.progress.memory;
    let record = memory.record.borrow();
    let record = record.as_ref().filter(|_| memory.is_awaited.take())?;
    let edits = memory.sending.get().unwrap_or(memory.edits.get());
    memory.sending.set(Some(edits));
    let marks = (!record.is_empty()).then(|| record.marks(&pass.rule.name, &pass.facts.parent.key()));
    let (live, operation) = (memory.stored.borrow().clone(), Operation::Record { edits, marks });
    Some(Effect::Write(Write { key: key(pass), live, operation }))
}

/// Stores what is left to store, and deletes the parts that nothing refers to any more.
pub fn close(pass: &Pass) -> Result<(), Halt> {
    save(pass)?;
    let discarded = pass
        .progress
        .memory
        .record
        .borrow()
        .iter()
        .flat_map(|record| record.discarded.clone())
        .collect::<Vec<_>>();
    let delete = |key: &ObjectKey| {
        let found = fetch(pass, None, key)?.and_then(|object| Some((object, Permit::for_own(object)?)));
        found.map_or(Ok(()), |(object, permit)| {
            pass.write(None, object, Operation::Delete(permit), false).map(|_| ())
        })
    };
    // The results are collected first, so that all the requests are asked for at once.
    discarded.iter().map(delete).collect::<Vec<_>>().into_iter().collect::<Result<(), Halt>>()?;
    if !discarded.is_empty() {
        edit(pass, |record| !std::mem::take(&mut record.discarded).is_empty())?;
    }
    save(pass)
}

/// Returns an object as the server has it now.
pub fn fetch<'a>(
    pass: &Pass<'a>,
    at: Option<StepId>,
    key: &ObjectKey,
) -> Result<Option<&'a Arc<Object>>, Halt> {
    match pass.facts.newest.get(key) {
        Some(written) => Ok(Some(written)),
        None => Ok(pass.get(at, Read { query: Query::one(key), fresh: true, watch: None })?.first()),
    }
}

/// Returns the value in a part, if that exists.
pub fn load_part(pass: &Pass, at: Option<StepId>, key: &ObjectKey) -> Result<Option<Value>, Halt> {
    Ok(fetch(pass, at, key)?.and_then(|part| parent_record::value_in(part)))
}

/// Makes sure of a part. The record names it first, so that no crash leaves one behind that nothing knows of.
pub fn store_part(pass: &Pass, at: Option<StepId>, key: &ObjectKey, value: &Value) -> Result<(), Halt> {
    match pass.written(key, WriteKind::Apply) {
        Some(outcome) => stored_by(pass, outcome, Verb::Create).map(|_| ()),
        None if fetch(pass, at, key)?.is_some() => Ok(()),
        None => {
            let operation = Operation::Create(parent_record::part(key, &pass.rule.name, value));
            Err(pass.ask(at, Effect::Write(Write { key: key.clone(), live: None, operation })).into())
        }
    }
}
