//! Takes back the patches that are no longer wanted, if the guard agrees.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::json;

use super::holding::Holding;
use super::write::{Draft, Marks};
use super::{loss, store};
use crate::expr::Scope;
use crate::object::parent_record::Patched;
use crate::object::patch::{self, Author, Record};
use crate::object::version_mark::VersionMark;
use crate::object::{ErrorClass, Object, ObjectKey, Query, drawn, field_path};
use crate::plan::destroy::{Evidence, confirm, holds};
use crate::plan::pass::{Halt, Pass, Settled};
use crate::plan::scope::StepScope;
use crate::plan::steps::child::{apply, prune};
use crate::plan::steps::target;
use crate::plan::{Failure, Farewell, Read, Verb, record};
use crate::rule::{Patch, StepId};

/// The patches of one parent, by target and manager. The target is there if a search has found it.
type Found = BTreeMap<(ObjectKey, String), (Author, Option<Arc<Object>>)>;

/// Returns the objects that this parent's marks are on, of those that the step reaches.
fn marked(pass: &Pass, scope: &StepScope, patch: &Patch) -> Result<Vec<Arc<Object>>, Halt> {
    let label = patch::label(&patch::parent_id(&pass.facts.parent.key()));
    target::marked_targets(pass, scope, &patch.target, json!({label: "true"}))
}

/// Lists the patches in the parent's record that `accept` wants.
fn recorded(pass: &Pass, accept: impl Fn(&Patched) -> bool) -> Result<Found, Halt> {
    let record = record::read(pass)?;
    let found = record.patches.values().filter(|entry| accept(entry)).map(|entry| {
        let author = Author { rule: entry.rule.clone(), ..super::author(pass, &entry.step, &entry.target) };
        ((entry.target.clone(), author.manager()), (author, None))
    });
    Ok(found.collect())
}

/// Lists wherever a step has patched, by the record and by the marks, since either may have been lost.
fn of_step(pass: &Pass, scope: &StepScope, at: StepId, patch: &Patch) -> Result<Found, Halt> {
    let (name, kind) = (&pass.rule.steps[at].name, &patch.target.place.kind);
    let mut found = recorded(pass, |entry| {
        entry.rule == pass.rule.name && entry.step == *name && entry.target.kind.is(kind.group(), kind.name())
    })?;
    for target in marked(pass, scope, patch)? {
        let author = super::author(pass, name, &target.key());
        found.insert((target.key(), author.manager()), (author, Some(target)));
    }
    // The record may name the target's kind at a version that the step has since left.
    Ok(found
        .into_iter()
        .map(|((key, manager), patch)| ((ObjectKey { kind: kind.clone(), ..key }, manager), patch))
        .collect())
}

/// Removes the step's fields from each target that it has not claimed in this pass.
pub fn prune_patch(pass: &Pass, scope: &StepScope, at: StepId, patch: &Patch) -> Vec<Halt> {
    if patch.keep {
        return Vec::new();
    }
    let mut found = match of_step(pass, scope, at, patch) {
        Ok(found) => found,
        Err(halt) => return vec![halt],
    };
    found.retain(|(key, _), _| !target::is_claimed(pass, at, key));
    remove_each(pass, found, |_, _| Some(at), |_| true)
}

/// Removes the step's fields wherever they were last written no later than this mark.
pub fn withdraw_patch(pass: &Pass, at: StepId, patch: &Patch, mark: &VersionMark) -> Vec<Halt> {
    let is_due = |copy: &Record| {
        !copy.written_by.as_ref().is_some_and(|last| last.is_later_than(mark.since, pass.facts.now))
    };
    of_step(pass, &StepScope::new(pass, None, false), at, patch)
        .map_or_else(|halt| vec![halt], |found| remove_each(pass, found, |_, _| None, is_due))
}

/// Removes the patches of steps that the rule has dropped or renamed, or with `all`, those of every step.
pub fn remove_patches(pass: &Pass, all: bool) -> Vec<Halt> {
    // A step that waits or fails may be about to take the fields over.
    let is_waiting = |(at, _, settled): (StepId, _, &Settled)| {
        settled.state.is_waiting() && pass.rule.patches().any(|(patch, ..)| patch == at)
    };
    if !all && pass.settled().any(is_waiting) {
        return Vec::new();
    }
    let (scope, mut halts) = (StepScope::new(pass, None, false), Vec::new());
    let mut found = match recorded(pass, |_| true) {
        Ok(found) => found,
        Err(halt) => return vec![halt],
    };
    let mut targets = vec![target::newest(pass, &pass.facts.parent)];
    let is_searchable = |patch: &Patch| patch.target.name.is_some() && !patch.keep;
    for (.., patch) in pass.rule.patches().filter(|(.., patch)| is_searchable(patch)) {
        match marked(pass, &scope, patch) {
            Ok(more) => targets.extend(more),
            Err(halt) => halts.push(halt),
        }
    }
    for target in targets {
        for author in super::ours_on(pass, &target) {
            found.insert((target.key(), author.manager()), (author, Some(target.clone())));
        }
    }
    // The record may name a target in another version than the marks have been found in.
    let marked: BTreeSet<_> = found
        .iter()
        .filter(|(_, (_, target))| target.is_some())
        .map(|((key, _), (author, _))| store::id(author, key))
        .collect();
    found.retain(|(key, _), (author, target)| target.is_some() || !marked.contains(&store::id(author, key)));
    found.retain(|(key, _), (author, _)| {
        super::step_of(pass, author, key).is_none_or(|(_, patch)| all && !patch.keep)
    });
    halts.extend(remove_each(
        pass,
        found,
        |author, key| super::step_of(pass, author, key).map(|(at, _)| at),
        |_| true,
    ));
    halts
}

fn remove_each(
    pass: &Pass,
    found: Found,
    step: impl Fn(&Author, &ObjectKey) -> Option<StepId>,
    is_due: impl Fn(&Record) -> bool,
) -> Vec<Halt> {
    let (mut halts, mut busy) = (Vec::new(), None);
    for ((key, _), (author, target)) in found {
        // Each removal from one target needs the reply to the one before.
        if busy.as_ref() == Some(&key) {
            continue;
        }
        let at = step(&author, &key);
        if let Err(halt) = remove_patch(pass, at, &key, target, &author, &is_due) {
            busy = matches!(halt, Halt::Pending).then(|| key.clone());
            halts.push(apply::masked(&StepScope::new(pass, at, false), &key, halt));
        }
    }
    halts
}

fn remove_patch(
    pass: &Pass,
    at: Option<StepId>,
    key: &ObjectKey,
    target: Option<Arc<Object>>,
    author: &Author,
    is_due: &impl Fn(&Record) -> bool,
) -> Result<(), Halt> {
    let (removals, id) = (&pass.progress.patches.removals, store::id(author, key));
    let known = removals.borrow().get(&id).cloned();
    let draft = match known {
        Some(draft) => draft,
        None => {
            let Some(draft) = draft(pass, at, key, target, author)? else { return Ok(()) };
            removals.borrow_mut().entry(id).or_insert(Arc::new(draft)).clone()
        }
    };
    let Draft { holding: holding @ Holding { live, copy, .. }, change, .. } = &*draft;
    let is_change = change.result != *live.value();
    if !copy.as_ref().is_none_or(is_due) || is_change && super::is_withheld(pass, at, live, copy.as_ref()) {
        return Ok(());
    }
    if author.parent.is_some() || pass.facts.farewell.is_some() {
        confirm::confirm_parent(pass, at)?;
    }
    if let Some(at) = at.filter(|_| !pass.is_leaving()) {
        confirm::confirm_lookups(pass, Some(at), &pass.rule.steps[at])?;
    }
    let evidence = || match pass.rule.patches().find(|(step, ..)| Some(*step) == at) {
        _ if pass.facts.farewell == Some(Farewell::Gone) => Evidence::of_absent_parent(),
        Some((at, _, patch)) if pass.facts.farewell != Some(Farewell::Release) => {
            let witness = loss::witness(pass, live, author, copy.as_ref());
            Evidence::of_change(pass, &patch.basis, &prune::trail_of(pass, at), &witness)
        }
        _ => Evidence::of_dropped_step(pass),
    };
    let Some(permit) = loss::ask(pass, at, live, author, super::loss_of(&draft, &[]), evidence)? else {
        return Ok(());
    };
    if let Some(at) = at.filter(|_| is_change) {
        pass.progress.slots[at].wrote.set(Some("updated"));
    }
    let unasked = loss::left_unasked(pass, holding, change, true, evidence);
    let bare = || Record { author: author.clone(), ..Record::default() };
    let record = (!change.claims.is_empty()).then(|| Record {
        basis: String::new(),
        undo: Vec::new(),
        ..copy.clone().unwrap_or_else(bare)
    });
    let after = draft.carry_out(pass, at, &Marks { record, unasked }, permit)?;
    holds::lift(pass, at, &after, &loss::holder(pass, author)).map(|_| ())
}

/// Returns `None` if there is nothing to take off the target.
fn draft(
    pass: &Pass,
    at: Option<StepId>,
    key: &ObjectKey,
    target: Option<Arc<Object>>,
    author: &Author,
) -> Result<Option<Draft>, Halt> {
    let is_parent = key.is_same_object(&pass.facts.parent.key());
    // A parent that is going needs none of its own fields put back.
    let is_going = is_parent && (pass.is_deleting() || pass.facts.is_parent_gone());
    let live = match target {
        _ if is_going => None,
        None if !is_parent => {
            match pass.read(at, Read { query: Query::one(key), fresh: true, watch: None })? {
                Err(error) if error.class == ErrorClass::NotServed => None,
                found => found.map_err(|error| Failure::api(Verb::Get, error))?.first().cloned(),
            }
        }
        target => target.or_else(|| Some(pass.facts.parent.clone())),
    };
    let Some(live) = live.map(|live| target::newest(pass, &live)) else {
        let entry = record::read(pass)?.patches.get(&store::id(author, key)).cloned();
        if entry.is_some() && pass.facts.is_parent_gone() {
            confirm::confirm_parent(pass, at)?;
        }
        let until = entry.map(|entry| store::forget(pass, author, &entry)).transpose()?.flatten();
        until.into_iter().for_each(|until| StepScope::new(pass, None, false).wake_at(until));
        return Ok(None);
    };
    let mut holding = Holding::of(pass, &live, author)?;
    let is_unknown = holding.copy.is_none() && holding.entry.is_none() && holding.owners.applied().is_none();
    if is_unknown || holding.copy.as_ref().is_some_and(|copy| copy.keep) {
        return Ok(None);
    }
    let live = holding.live.clone();
    // With the rule gone, nobody could approve the loss of a generated value, so that stays.
    if let Some(copy) = holding.copy.as_mut().filter(|_| pass.facts.farewell == Some(Farewell::Release)) {
        let generated: Vec<_> =
            std::mem::take(&mut copy.drawn).iter().filter_map(|at| drawn::find(live.value(), at)).collect();
        holding.claims.retain(|path, _| {
            field_path::get(live.value(), path).is_none_or(|value| !generated.contains(&value))
        });
    }
    super::plan(pass, at, holding, &[], false).map(Some)
}
