//! Takes back the patches that are no longer wanted, if the guard agrees.

use std::sync::Arc;

use serde_json::{Value, json};

use super::owners::held_by;
use super::undo::{self, Undoing};
use crate::object::hold::{Act, Cause, Hold};
use crate::object::patch::{self, Author, Record};
use crate::object::{Object, drawn, merge_patch_between};
use crate::plan::Stage;
use crate::plan::destroy::guard::{Ruling, Worth};
use crate::plan::pass::{Halt, Pass};
use crate::plan::scope::Reader;
use crate::rule::{Patch, StepId};

impl<'a> Pass<'a> {
    /// Returns the objects that this parent's patches can be on, of those that the step reaches.
    fn patched(&self, reader: &Reader, patch: &Patch) -> Result<Vec<Arc<Object>>, Halt> {
        let label = patch::label(&patch::parent_id(&self.facts.parent.key()));
        self.marked_targets(reader, &patch.target, json!({label: "true"}))
    }

    /// Removes the step's fields from each target that it has not claimed in this pass.
    pub fn prune_patch(&self, reader: &Reader, at: StepId, patch: &Patch) -> Vec<Halt> {
        if patch.keep {
            return Vec::new();
        }
        let step = &self.rule.steps[at];
        let remove = |target: Arc<Object>| {
            let is_claimed = self.progress.targets.borrow().contains_key(&(at, target.key()));
            let author = Some(self.author(&step.name, &target.key())).filter(|_| !is_claimed)?;
            self.remove_patch(Some(at), &target, &author).err()
        };
        self.patched(reader, patch)
            .map_or_else(|halt| vec![halt], |targets| targets.into_iter().filter_map(remove).collect())
    }

    /// Removes the patches of steps that the rule has dropped or renamed, or with `all`, those of every step.
    pub fn remove_patches(&self, all: bool) -> Vec<Halt> {
        let (reader, mut halts, mut targets) =
            (Reader::new(self, None, false), Vec::new(), vec![self.newest(&self.facts.parent)]);
        for (.., patch) in
            self.rule.patches().filter(|(.., patch)| patch.target.name.is_some() && !patch.keep)
        {
            match self.patched(&reader, patch) {
                Ok(found) => targets.extend(found),
                Err(halt) => halts.push(halt),
            }
        }
        targets.sort_by_key(|target| target.key());
        targets.dedup_by_key(|target| target.key());
        // A step that waits or fails may be about to take the fields over.
        let is_settled = self.settled().all(|(at, _, settled)| {
            !settled.state.is_waiting() || self.rule.patches().all(|(patch, ..)| patch != at)
        });
        // A parent that is going needs none of its own fields put back.
        for target in
            targets.iter().filter(|target| !self.is_deleting() || target.key() != self.facts.parent.key())
        {
            for Record { author, .. } in
                Record::all(target).iter().filter(|record| self.is_ours(&record.author, target))
            {
                let step = self
                    .rule
                    .patches()
                    .find(|(_, step, _)| step.name == author.step && self.is_current(author, target));
                let is_due = step.map_or(all || is_settled, |(.., patch)| all && !patch.keep);
                // Each removal needs the reply to the one before.
                if is_due && let Err(halt) = self.remove_patch(step.map(|(at, ..)| at), target, author) {
                    halts.push(halt);
                    break;
                }
            }
        }
        halts
    }

    fn remove_patch(&self, at: Option<StepId>, target: &Arc<Object>, author: &Author) -> Result<(), Halt> {
        let live = self.newest(target);
        let record = Record::all(&live).into_iter().find(|record| record.author == *author && !record.keep);
        let Some(record) = record else { return Ok(()) };
        if author.parent.is_some() {
            self.confirm_parent(at)?;
        }
        if let Some(at) = at.filter(|_| !self.is_leaving()) {
            self.confirm_lookups(Some(at), &self.rule.steps[at])?;
        }
        let undoing = undo::plan(&live, author, Some(&record), false, &json!({}));
        if self.rule_on_loss(at, &live, Some(&record), &undoing, None)? != Ruling::Go {
            return Ok(());
        }
        if let Some(at) = at {
            self.progress.slots[at].wrote.set(Some("updated"));
        }
        let live = self.lift_hold(at, &live, &self.patch_holder(author))?;
        self.carry_out(at, &live, author, undoing).map(|_| ())
    }

    /// Asks the guard, if the undoing or the manifest would lose a value that the patch has drawn.
    pub(super) fn rule_on_loss(
        &self,
        at: Option<StepId>,
        live: &Arc<Object>,
        record: Option<&Record>,
        undoing: &Undoing,
        manifest: Option<&Value>,
    ) -> Result<Ruling, Halt> {
        let Some(record) = record.filter(|record| !record.drawn.is_empty()) else { return Ok(Ruling::Go) };
        let (held, after) =
            (held_by(live, &record.author.manager()), undoing.removed(&undoing.restored(live.value())));
        let is_lost = |address: &String| {
            let wanted =
                manifest.and_then(|manifest| drawn::find(manifest, address)).or(drawn::find(&after, address));
            drawn::find(&held, address).is_some_and(|value| wanted != Some(value))
        };
        if !record.drawn.iter().any(is_lost) {
            return Ok(Ruling::Go);
        }
        let holder = self.patch_holder(&record.author);
        let step = self.rule.patches().find(|(step, ..)| Some(*step) == at);
        let has_asked = at.is_some_and(|at| !self.progress.slots[at].sources.borrow().is_empty());
        let cause = match Hold::of(live).filter(|hold| hold.by.as_ref() == Some(&holder)) {
            _ if self.is_deleting() => Cause::Parent,
            Some(hold) => hold.cause,
            None if step.is_none_or(|(.., patch)| patch.basis.digest != record.basis) => Cause::Rule,
            None if has_asked => Cause::Answer,
            None => Cause::Parent,
        };
        self.guard_object(at, live, Act::DropValue, cause, Worth::Data, Some(holder))
    }

    fn patch_holder(&self, author: &Author) -> String {
        self.holder_of(&format!("patches.{}", author.step))
    }

    /// Returns the target as it is after the undoing.
    pub(super) fn carry_out(
        &self,
        at: Option<StepId>,
        live: &Arc<Object>,
        author: &Author,
        undoing: Undoing,
    ) -> Result<Arc<Object>, Halt> {
        if undoing.disown.is_empty() && undoing.remove.is_empty() {
            return Ok(live.clone());
        }
        let (manager, restored) = (author.manager(), undoing.restored(live.value()));
        let live = match restored == *live.value() {
            true => live.clone(),
            false => {
                self.send(at, live, Stage::Restore, &manager, merge_patch_between(live.value(), &restored))?
            }
        };
        let mut body = merge_patch_between(live.value(), &undoing.removed(live.value()));
        body["metadata"]["managedFields"] = undoing.entries(&live, &manager).into();
        self.send(at, &live, Stage::Disown, &manager, body)
    }
}
