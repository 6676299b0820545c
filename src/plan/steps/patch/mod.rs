//! A patch sets fields on an object that is not a child.
//!
//! # Data model
//!
//! | Thing | What it says | Where it is |
//! |---|---|---|
//! | [`Author`] | The rule, step and parent, and so the field manager | In the record |
//! | The manager's field set | Which fields the patch holds | The target's `managedFields` |
//! | [`Record`] | Its drawn values, and what each field was before | An annotation on the target |
//!
//! A pass takes up to four steps, each of which it can tell from the target alone:
//!
//! 1. **Restore** puts back the former values of the fields that are no longer wanted.
//! 2. **Disown** removes those that were absent before, and hands the others back to their managers.
//! 3. A **rehearsal**, which is a dry run, shows what the wanted fields would displace.
//! 4. The **apply** sets them, and records in the same write what it has displaced.
//!
//! # Invariants
//!
//! - Each write names the target's version, so none creates the target or displaces what was not recorded.
//! - An apply never drops a field. The server would also remove what nobody owns around it, such as the keys of a
//!   Secret that were written through `stringData`.
//! - Only what the record names is undone, only while no other manager has it, and only if the step could have set it.
//! - A parent holds its finalizer before another object gets fields that must go with it.

mod fields;
mod loss;
mod owners;
pub mod removal;
mod settable;
mod undo;

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

use crate::expr::{Root, Scope, merge};
use crate::object::patch::{Author, Record, parent_id};
use crate::object::{Object, ObjectKey, field_path, hash_of};
use crate::plan::destroy::confirm;
use crate::plan::destroy::{Evidence, Loss, Permit, holds, writers};
use crate::plan::finalize::finalizer;
use crate::plan::pass::{Content, Halt, Pass};
use crate::plan::scope::StepScope;
use crate::plan::scope::Trail;
use crate::plan::steps::child::apply;
use crate::plan::steps::target;
use crate::plan::walk::{Evaluated, judge};
use crate::plan::{
    Element, FIELD_CONFLICT, Failure, Operation, Stage, Verb, Written, differs, gate, nesting,
};
use crate::rule::{ElementId, Patch, Step, StepId};
use fields::Wanted;
use settable::Settable;

/// One patch on one target.
struct Site<'s> {
    scope: &'s StepScope<'s>,
    at: StepId,
    patch: &'s Patch,
    author: Author,
}

/// What a patch wants, and the version of its target that this was worked out from. A second rendering would draw
/// other values than were rehearsed.
struct Draft {
    wanted: Wanted,
    live: Arc<Object>,
}

/// What the patches have worked out in this pass.
#[derive(Clone, Default)]
pub struct Patches {
    drafts: RefCell<HashMap<(StepId, ObjectKey), Arc<Draft>>>,
}

impl super::Action for Patch {
    fn run(&self, scope: &StepScope, step: &Step, id: ElementId) -> Result<Evaluated, Halt> {
        patch(scope.pass, scope, step, self, id)
    }

    fn prune(&self, scope: &StepScope, at: StepId, _: &[Element]) -> Vec<Halt> {
        removal::prune_patch(scope.pass, scope, at, self)
    }
}

fn patch(
    pass: &Pass,
    scope: &StepScope,
    step: &Step,
    patch: &Patch,
    id: ElementId,
) -> Result<Evaluated, Halt> {
    let key = target::aim(pass, scope, &patch.target, id)?;
    let site = Site { scope, at: id.step, patch, author: author(pass, &step.name, &key) };
    let ran = converge_patch(pass, &site, &key).map_err(|halt| apply::masked(scope, &key, halt));
    let live = ran.as_ref().ok().cloned();
    let ran = ran.and_then(|object| judge(scope, step, Content::Object(object)));
    let (element, content) = ran.or_else(|halt| pass.halted(step, halt))?;
    Ok((Element { key: Some(key), child: live, ..element }, content))
}

fn author(pass: &Pass, step: &str, target: &ObjectKey) -> Author {
    let parent = Some(pass.facts.parent.key()).filter(|parent| parent != target);
    Author { rule: pass.rule.name.clone(), step: step.into(), parent: parent.as_ref().map(parent_id) }
}

fn converge_patch(pass: &Pass, site: &Site, key: &ObjectKey) -> Result<Arc<Object>, Halt> {
    let known = pass.progress.patches.drafts.borrow().get(&(site.at, key.clone())).cloned();
    let draft = match known {
        Some(draft) => draft,
        None => {
            let draft = Arc::new(draft(pass, site, key)?);
            pass.progress.patches.drafts.borrow_mut().insert((site.at, key.clone()), draft.clone());
            draft
        }
    };
    let Draft { wanted, live } = &*draft;
    let manifest = wanted.manifest(&wanted.record, live);
    let settable = Settable::of(pass, &site.author, live).unwrap_or_default();
    let undone = undo::plan(
        live,
        &wanted.record.author,
        wanted.earlier.as_ref(),
        site.patch.keep,
        &manifest,
        &settable,
    );
    if !undone.is_empty() && is_withheld(pass, Some(site.at), live, wanted.earlier.as_ref()) {
        return Ok(live.clone());
    }
    let renewed = wanted.earlier.iter().filter(|_| wanted.is_renewal).flat_map(|earlier| &earlier.drawn);
    let renewed: Vec<_> = renewed.filter(|address| wanted.record.drawn.contains(address)).cloned().collect();
    let loss = Loss::of(Some(live), &manifest, &undone.result(live.value()), &[], &renewed);
    let Some(permit) =
        loss::ask(pass, Some(site.at), live, &site.author, loss, || wanted.evidence(pass, site, live))?
    else {
        return Ok(live.clone());
    };
    let left = loss::left_unasked(pass, live, wanted.earlier.as_ref(), &undone, || {
        wanted.evidence(pass, site, live)
    });
    let amended = removal::carry_out(pass, Some(site.at), live, &site.author, undone, permit, left)?;
    let object = apply_fields(pass, site, wanted, &amended, permit)?;
    if differs(live, &object, "") {
        pass.progress.slots[site.at].wrote.set(Some("updated"));
        look_again_if_reflexive(site.scope, &site.patch.fields);
    }
    holds::lift(pass, Some(site.at), &object, &loss::holder(pass, &site.author))
}

fn draft(pass: &Pass, site: &Site, key: &ObjectKey) -> Result<Draft, Halt> {
    let &Site { scope, at, patch, .. } = site;
    let live = target::target(pass, scope, &patch.target, key, false)?;
    let live = live.ok_or_else(|| Halt::blocked(format!("{key} does not exist")))?;
    nesting::check_object(&live)?;
    if site.author.parent.is_some() && !patch.keep {
        finalizer::hold_parent(pass)?;
        // A parent that has been let go could not take the fields back.
        if live.applied_fields(&site.author.manager()).is_none() {
            confirm::confirm_parent(pass, Some(at))?;
        }
    }
    let owners = owners::owners(pass, &live, &site.author);
    let wanted = fields::wanted(pass, site, &live, &owners)?;
    // Another step may be about to give up a field that this one takes over.
    if owners.has_sibling && !is_met(pass, &wanted.manifest(&wanted.record, &live), &live, &site.author) {
        target::wait_for_other_steps(pass, at)?;
    }
    Ok(Draft { wanted, live })
}

/// Tells whether the patch holds just these fields, or what the server has made of them before.
fn is_met(pass: &Pass, manifest: &Value, live: &Object, author: &Author) -> bool {
    let held = owners::held_by(live, &author.manager());
    let fingerprint = hash_of((manifest, &held));
    let is_known = pass.facts.pass_cache.converged.contains(fingerprint);
    if is_known {
        pass.progress.cache.next().converged.insert(fingerprint);
    }
    is_known || held == *manifest
}

fn apply_fields(
    pass: &Pass,
    site: &Site,
    wanted: &Wanted,
    live: &Arc<Object>,
    permit: Permit,
) -> Result<Arc<Object>, Halt> {
    let (manager, manifest) = (site.author.manager(), wanted.manifest(&wanted.record, live));
    if wanted.is_empty() || is_met(pass, &manifest, live, &site.author) {
        return Ok(live.clone());
    }
    let rehearsed = send(
        pass,
        Some(site.at),
        live,
        Operation::Fields { permit, stage: Stage::Rehearse, manager: manager.clone(), body: manifest },
    )?;
    let owners = owners::owners(pass, live, &site.author);
    let (undo, conflict) = undo::displaced(live, &rehearsed, &owners, &wanted.record);
    let is_forced = conflict.is_some();
    if let Some((path, owner)) = conflict.filter(|_| !site.patch.force) {
        let message = format!(
            "{owner} has set `{}` of {} to another value. Remove it there, or add `force: true`",
            field_path::describe(&path),
            live.key()
        );
        return Err(Failure::new(Verb::Update, FIELD_CONFLICT, message).into());
    }
    if wanted.is_renewal && due(site, &rehearsed)?.is_some() {
        return Err(Failure::render("`replaceWhen` would hold for the new values too").into());
    }
    let is_change = differs(live, &rehearsed, "");
    if is_change && is_withheld(pass, Some(site.at), live, wanted.earlier.as_ref()) {
        return Ok(live.clone());
    }
    let mut record =
        Record { undo: if site.patch.keep { Vec::new() } else { undo }, ..wanted.record.clone() };
    let [before, after] = [live, &rehearsed].map(|object| owners::held_by(object, &manager));
    if is_change || wanted.earlier.is_none() {
        record.written_by = gate::next_mark(pass, site.at, Some(live), record.written_by.take());
    }
    if before != after {
        record.stamp.clone_from(&wanted.stamp);
        if let Some(unasked) = &mut record.unasked {
            let evidence = if wanted.earlier.is_some() && !is_forced {
                wanted.evidence(pass, site, live)
            } else {
                Evidence::of_new_patch()
            };
            writers::note_write(unasked, live, &before, &after, &evidence);
        }
    }
    let manifest = wanted.manifest(&record, live);
    let object = match record == wanted.record && before == after {
        true => live.clone(),
        false => send(
            pass,
            Some(site.at),
            live,
            Operation::Fields {
                permit,
                stage: Stage::Apply,
                manager: manager.clone(),
                body: manifest.clone(),
            },
        )?,
    };
    // The reply is as near as the server will come, even where it has respelt a value.
    let fingerprint = hash_of((&manifest, owners::held_by(&object, &manager)));
    pass.progress.cache.next().converged.insert(fingerprint);
    Ok(object)
}

/// Tells whether a change to the fields must wait for a roll-out, and if so notes it.
fn is_withheld(pass: &Pass, at: Option<StepId>, target: &Arc<Object>, record: Option<&Record>) -> bool {
    let may_go = gate::may_change(pass, at, || record?.written_by.clone());
    if !may_go {
        gate::withhold(pass, at, &target.key(), Some(target));
    }
    !may_go
}

/// Returns what `replaceWhen` has read, if it holds.
fn due(site: &Site, target: &Object) -> Result<Option<Trail>, Halt> {
    let Some(test) = &site.patch.replace_when else { return Ok(None) };
    let scope = site.scope.with(&[(&Root::Subject, target.value())]);
    Ok(scope.holds(Some(test))?.then(|| scope.trail()))
}

fn send(
    pass: &Pass,
    at: Option<StepId>,
    live: &Arc<Object>,
    operation: Operation,
) -> Result<Arc<Object>, Halt> {
    match pass.write(at, live, operation, false)? {
        Written::Stored(object) => Ok(object.clone()),
        _ => Err(pass.stale()),
    }
}

/// What a tree makes of `self` may have changed with its own write, whose echo starts no pass.
pub fn look_again_if_reflexive(scope: &StepScope, tree: &crate::expr::Tree) {
    if tree.lasting_reads().any(|path| path.root == Root::Subject) {
        scope.wake_at(scope.pass.facts.now);
    }
}

impl Wanted {
    /// A patch that sets nothing leaves no mark.
    fn manifest(&self, record: &Record, target: &Object) -> Value {
        let mut manifest = self.fields.clone();
        if !self.is_empty() {
            merge(&mut manifest, record.marks(target));
        }
        manifest
    }
}
