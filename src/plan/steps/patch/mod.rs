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
//! - Only what the record names is undone, and only while no other manager has it.
//! - A parent holds its finalizer before another object gets fields that must go with it.

mod fields;
mod owners;
mod removal;
mod undo;

use std::sync::Arc;

use serde_json::Value;

use crate::expr::{Root, Scope, merge};
use crate::object::patch::{Author, Record, parent_id};
use crate::object::{Object, ObjectKey, field_path, hash_of};
use crate::plan::destroy::guard::Ruling;
use crate::plan::pass::{Content, Halt, Pass};
use crate::plan::scope::Reader;
use crate::plan::walk::{Evaluated, judge};
use crate::plan::{Element, FIELD_CONFLICT, Failure, Operation, Stage, Verb, Written, differs, nesting};
use crate::rule::{ElementId, Patch, Step, StepId};
use fields::Wanted;

/// One patch on one target.
struct Site<'s> {
    reader: &'s Reader<'s>,
    at: StepId,
    patch: &'s Patch,
    author: Author,
}

/// What a patch wants, and the version of its target that this was worked out from. A second rendering would draw
/// other values than were rehearsed.
pub struct Draft {
    wanted: Wanted,
    live: Arc<Object>,
}

impl<'a> Pass<'a> {
    pub fn patch(
        &self,
        reader: &Reader,
        step: &Step,
        patch: &Patch,
        id: ElementId,
    ) -> Result<Evaluated, Halt> {
        let key = self.aim(reader, &patch.target, id)?;
        let site = Site { reader, at: id.step, patch, author: self.author(&step.name, &key) };
        let ran = self.converge_patch(&site, &key).map_err(|halt| self.masked(reader, &key, halt));
        let live = ran.as_ref().ok().cloned();
        let ran = ran.and_then(|object| judge(reader, step, Content::Object(object)));
        let (element, content) = ran.or_else(|halt| self.halted(step, halt))?;
        Ok((Element { key: Some(key), child: live, ..element }, content))
    }

    fn author(&self, step: &str, target: &ObjectKey) -> Author {
        let parent = Some(self.facts.parent.key()).filter(|parent| parent != target);
        Author { rule: self.rule.name.clone(), step: step.into(), parent: parent.as_ref().map(parent_id) }
    }

    fn converge_patch(&self, site: &Site, key: &ObjectKey) -> Result<Arc<Object>, Halt> {
        let known = self.progress.drafts.borrow().get(&(site.at, key.clone())).cloned();
        let draft = match known {
            Some(draft) => draft,
            None => {
                let draft = Arc::new(self.draft(site, key)?);
                self.progress.drafts.borrow_mut().insert((site.at, key.clone()), draft.clone());
                draft
            }
        };
        let Draft { wanted, live } = &*draft;
        let manifest = wanted.manifest(&wanted.record, live);
        let undone =
            undo::plan(live, &wanted.record.author, wanted.earlier.as_ref(), site.patch.keep, &manifest);
        let replaced = Some(&manifest).filter(|_| !wanted.is_renewal);
        if self.rule_on_loss(Some(site.at), live, wanted.earlier.as_ref(), &undone, replaced)? != Ruling::Go {
            return Ok(live.clone());
        }
        let amended = self.carry_out(Some(site.at), live, &site.author, undone)?;
        let object = self.apply_fields(site, wanted, &amended)?;
        if differs(live, &object, "") {
            self.progress.slots[site.at].wrote.set(Some("updated"));
            self.look_again_if_reflexive(site.reader, &site.patch.fields);
        }
        self.lift_hold(Some(site.at), &object, &self.holder(site.at))
    }

    fn draft(&self, site: &Site, key: &ObjectKey) -> Result<Draft, Halt> {
        let &Site { reader, at, patch, .. } = site;
        let live = self.target(reader, &patch.target, key, false)?;
        let live = live.ok_or_else(|| Halt::held(format!("{key} does not exist")))?;
        nesting::check_object(&live)?;
        if site.author.parent.is_some() && !patch.keep {
            self.hold_parent()?;
            // A parent that has been let go could not take the fields back.
            if live.applied_fields(&site.author.manager()).is_none() {
                self.confirm_parent(Some(at))?;
            }
        }
        let owners = self.owners(&live, &site.author);
        let wanted = self.wanted(site, &live, &owners)?;
        // Another step may be about to give up a field that this one takes over.
        if owners.has_sibling && !self.is_met(&wanted.manifest(&wanted.record, &live), &live, &site.author) {
            self.wait_for_other_steps(at)?;
        }
        Ok(Draft { wanted, live })
    }

    /// Tells whether the patch holds just these fields, or what the server has made of them before.
    fn is_met(&self, manifest: &Value, live: &Object, author: &Author) -> bool {
        let held = owners::held_by(live, &author.manager());
        let fingerprint = hash_of((manifest, &held));
        let is_known = self.facts.pass_cache.has_accepted(fingerprint);
        if is_known {
            self.progress.pass_cache.borrow_mut().accept(fingerprint);
        }
        is_known || held == *manifest
    }

    fn apply_fields(&self, site: &Site, wanted: &Wanted, live: &Arc<Object>) -> Result<Arc<Object>, Halt> {
        let (manager, manifest) = (site.author.manager(), wanted.manifest(&wanted.record, live));
        if wanted.is_empty() || self.is_met(&manifest, live, &site.author) {
            return Ok(live.clone());
        }
        let rehearsed = self.send(Some(site.at), live, Stage::Rehearse, &manager, manifest)?;
        let owners = self.owners(live, &site.author);
        let (undo, conflict) = undo::displaced(live, &rehearsed, &owners, &wanted.record);
        if let Some((path, owner)) = conflict.filter(|_| !site.patch.force) {
            let message = format!(
                "{owner} has set `{}` of {} to another value. Remove it there, or add `force: true`",
                field_path::describe(&path),
                live.key()
            );
            return Err(Failure::new(Verb::Update, FIELD_CONFLICT, message).into());
        }
        if wanted.is_renewal && self.is_due(site, &rehearsed)? {
            return Err(Failure::render("`replaceWhen` would hold for the new values too").into());
        }
        let record =
            Record { undo: if site.patch.keep { Vec::new() } else { undo }, ..wanted.record.clone() };
        let manifest = wanted.manifest(&record, live);
        let [before, after] = [live, &rehearsed].map(|object| owners::held_by(object, &manager));
        let object = match record == wanted.record && before == after {
            true => live.clone(),
            false => self.send(Some(site.at), live, Stage::Apply, &manager, manifest.clone())?,
        };
        // The reply is as near as the server will come, even where it has respelt a value.
        let fingerprint = hash_of((&manifest, owners::held_by(&object, &manager)));
        self.progress.pass_cache.borrow_mut().accept(fingerprint);
        Ok(object)
    }

    fn is_due(&self, site: &Site, target: &Object) -> Result<bool, Halt> {
        let Some(test) = &site.patch.replace_when else { return Ok(false) };
        site.reader.with(&[(&Root::Subject, target.value())]).holds(Some(test))
    }

    fn send(
        &self,
        at: Option<StepId>,
        live: &Arc<Object>,
        stage: Stage,
        manager: &str,
        body: Value,
    ) -> Result<Arc<Object>, Halt> {
        match self.write(at, live, Operation::Fields { stage, manager: manager.into(), body }, false)? {
            Written::Stored(object) => Ok(object.clone()),
            _ => Err(self.stale()),
        }
    }

    /// What a tree makes of `self` may have changed with its own write, whose echo starts no pass.
    pub fn look_again_if_reflexive(&self, reader: &Reader, tree: &crate::expr::Tree) {
        if tree.lasting_reads().any(|path| path.root == Root::Subject) {
            reader.wake_at(self.facts.now);
        }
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
