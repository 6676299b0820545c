//! Takes back the patches that are no longer wanted, if the guard agrees.

use std::sync::Arc;

use serde_json::{Value, json};

use super::loss;
use super::settable::Settable;
use super::undo::{self, Undoing};
use crate::object::patch::{self, Author, Record};
use crate::object::stamp::Unasked;
use crate::object::tracking::UNASKED_ANNOTATION;
use crate::object::version_mark::VersionMark;
use crate::object::{Object, merge_patch_between};
use crate::plan::destroy::confirm;
use crate::plan::destroy::{Evidence, Loss, Permit, holds};
use crate::plan::pass::{Halt, Pass};
use crate::plan::scope::StepScope;
use crate::plan::steps::child::prune;
use crate::plan::steps::patch::owners;
use crate::plan::steps::target;
use crate::plan::{Failure, Operation, Stage, Verb};
use crate::rule::{Patch, StepId};

/// Returns the objects that this parent's patches can be on, of those that the step reaches.
fn patched(pass: &Pass, scope: &StepScope, patch: &Patch) -> Result<Vec<Arc<Object>>, Halt> {
    let label = patch::label(&patch::parent_id(&pass.facts.parent.key()));
    target::marked_targets(pass, scope, &patch.target, json!({label: "true"}))
}

/// Removes the step's fields from each target that it has not claimed in this pass.
pub fn prune_patch(pass: &Pass, scope: &StepScope, at: StepId, patch: &Patch) -> Vec<Halt> {
    if patch.keep {
        return Vec::new();
    }
    let step = &pass.rule.steps[at];
    let remove = |target: Arc<Object>| {
        let is_claimed = target::is_claimed(pass, at, &target.key());
        let author = Some(super::author(pass, &step.name, &target.key())).filter(|_| !is_claimed)?;
        remove_patch(pass, Some(at), &target, &author).err()
    };
    patched(pass, scope, patch)
        .map_or_else(|halt| vec![halt], |targets| targets.into_iter().filter_map(remove).collect())
}

/// Removes the step's fields wherever they were last written no later than this mark.
pub fn withdraw_patch(pass: &Pass, at: StepId, patch: &Patch, mark: &VersionMark) -> Vec<Halt> {
    let remove = |target: Arc<Object>| {
        let author = super::author(pass, &pass.rule.steps[at].name, &target.key());
        let record = Record::all(&target).into_iter().find(|record| record.author == author)?;
        let is_later = record.written_by.is_some_and(|last| last.is_later_than(mark.since, pass.facts.now));
        (!is_later).then(|| remove_patch(pass, None, &target, &author).err())?
    };
    patched(pass, &StepScope::new(pass, None, false), patch)
        .map_or_else(|halt| vec![halt], |targets| targets.into_iter().filter_map(remove).collect())
}

/// Removes the patches of steps that the rule has dropped or renamed, or with `all`, those of every step.
pub fn remove_patches(pass: &Pass, all: bool) -> Vec<Halt> {
    let (scope, mut halts, mut targets) =
        (StepScope::new(pass, None, false), Vec::new(), vec![target::newest(pass, &pass.facts.parent)]);
    for (.., patch) in pass.rule.patches().filter(|(.., patch)| patch.target.name.is_some() && !patch.keep) {
        match patched(pass, &scope, patch) {
            Ok(found) => targets.extend(found),
            Err(halt) => halts.push(halt),
        }
    }
    targets.sort_by_key(|target| target.key());
    targets.dedup_by_key(|target| target.key());
    // A step that waits or fails may be about to take the fields over.
    let is_settled = pass.settled().all(|(at, _, settled)| {
        !settled.state.is_waiting() || pass.rule.patches().all(|(patch, ..)| patch != at)
    });
    // A parent that is going needs none of its own fields put back.
    for target in
        targets.iter().filter(|target| !pass.is_deleting() || target.key() != pass.facts.parent.key())
    {
        for Record { author, .. } in
            Record::all(target).iter().filter(|record| owners::is_ours(pass, &record.author, target))
        {
            let step = pass
                .rule
                .patches()
                .find(|(_, step, _)| step.name == author.step && owners::is_current(pass, author, target));
            let is_due = step.map_or(all || is_settled, |(.., patch)| all && !patch.keep);
            // Each removal needs the reply to the one before.
            if is_due && let Err(halt) = remove_patch(pass, step.map(|(at, ..)| at), target, author) {
                halts.push(halt);
                break;
            }
        }
    }
    halts
}

fn remove_patch(pass: &Pass, at: Option<StepId>, target: &Arc<Object>, author: &Author) -> Result<(), Halt> {
    let live = target::newest(pass, target);
    let record = Record::all(&live).into_iter().find(|record| record.author == *author && !record.keep);
    let Some(record) = record else { return Ok(()) };
    let Some(settable) = Settable::of(pass, author, &live) else {
        // Without the rule's record, a step that has been dropped cannot be told from one that never was.
        return pass
            .facts
            .books
            .record
            .as_ref()
            .map(|_| ())
            .map_err(|error| Failure::api(Verb::Get, error).into());
    };
    if super::is_withheld(pass, at, &live, Some(&record)) {
        return Ok(());
    }
    if author.parent.is_some() {
        confirm::confirm_parent(pass, at)?;
    }
    if let Some(at) = at.filter(|_| !pass.is_leaving()) {
        confirm::confirm_lookups(pass, Some(at), &pass.rule.steps[at])?;
    }
    let undoing = undo::plan(&live, author, Some(&record), false, &json!({}), &settable);
    let loss = Loss::of(Some(&live), &Value::Null, &undoing.result(live.value()), &[], &[]);
    let evidence = || match pass.rule.patches().find(|(step, ..)| Some(*step) == at) {
        Some((at, _, patch)) => Evidence::of_change(
            pass,
            &patch.basis,
            &prune::trail_of(pass, at),
            &loss::witness(pass, &live, author, Some(&record)),
        ),
        None => Evidence::of_dropped_step(pass),
    };
    let Some(permit) = loss::ask(pass, at, &live, author, loss, evidence)? else { return Ok(()) };
    if let Some(at) = at {
        pass.progress.slots[at].wrote.set(Some("updated"));
    }
    let left = loss::left_unasked(pass, &live, Some(&record), &undoing, evidence);
    let live = holds::lift(pass, at, &live, &loss::holder(pass, author))?;
    carry_out(pass, at, &live, author, undoing, permit, left).map(|_| ())
}

/// Returns the target as it is after the undoing.
pub(super) fn carry_out(
    pass: &Pass,
    at: Option<StepId>,
    live: &Arc<Object>,
    author: &Author,
    undoing: Undoing,
    permit: Permit,
    left: Unasked,
) -> Result<Arc<Object>, Halt> {
    if undoing.is_empty() {
        return Ok(live.clone());
    }
    let (manager, restored) = (author.manager(), undoing.restored(live.value()));
    let send = |live: &Arc<Object>, stage, mut body: Value| {
        if !left.is_empty() {
            body["metadata"]["annotations"][UNASKED_ANNOTATION] = json!(left).to_string().into();
        }
        super::send(pass, at, live, Operation::Fields { permit, stage, manager: manager.clone(), body })
    };
    let live = match restored == *live.value() {
        true => live.clone(),
        false => send(live, Stage::Restore, merge_patch_between(live.value(), &restored))?,
    };
    let mut body = merge_patch_between(live.value(), &undoing.removed(live.value()));
    body["metadata"]["managedFields"] = undoing.entries(&live, &manager).into();
    send(&live, Stage::Disown, body)
}
