//! Deletes an object that is not a child, if the guard lets it go.
//!
//! Such an object has no marks to say why it is due. So the cause is told by time: a deletion is the rule's if the
//! rule was [edited](crate::object::edition), and nothing that could have made it due has happened since.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::json;

use crate::object::hold::{Act, Cause, Hold};
use crate::object::tracking::{HELD, MARKS_MANAGER};
use crate::object::{Object, ObjectKey, hash_of};
use crate::plan::destroy::guard::{Ruling, worth};
use crate::plan::pass::{Content, Halt, Pass};
use crate::plan::scope::Reader;
use crate::plan::walk::Evaluated;
use crate::plan::{Element, Failure, Operation, State, Verb, WriteKind, Written};
use crate::rule::{Delete, ElementId, Step, StepId};

impl Pass<'_> {
    pub fn delete(
        &self,
        reader: &Reader,
        step: &Step,
        delete: &Delete,
        id: ElementId,
    ) -> Result<Evaluated, Halt> {
        let key = self.aim(reader, &delete.target, id)?;
        let ran = self.remove_target(reader, id.step, delete, &key).map(|remains| match remains {
            Some(why) => {
                (Element { why: format!("{key} {why}"), ..Element::new(State::Unready) }, Content::NULL)
            }
            None => (Element::new(State::Ready), Content::NULL),
        });
        let (element, content) = ran.or_else(|halt| self.halted(step, halt))?;
        Ok((Element { key: Some(key), ..element }, content))
    }

    /// Says why the target is still there, if it is.
    fn remove_target(
        &self,
        reader: &Reader,
        at: StepId,
        delete: &Delete,
        key: &ObjectKey,
    ) -> Result<Option<&str>, Halt> {
        const GOING: &str = "is being deleted";
        let is_parent = *key == self.facts.parent.key();
        if is_parent && self.is_deleting() || self.target(reader, &delete.target, key, false)?.is_none() {
            return Ok(None);
        }
        // The target is read before the lookups are, so that they speak of the very object that goes.
        let Some(live) = self.target(reader, &delete.target, key, true)? else { return Ok(None) };
        if self.written(key, WriteKind::Remove).is_none() {
            if live.is_deleting() {
                return Ok(Some(GOING));
            }
            if self.progress.claims.borrow().contains_key(key) {
                let message = format!("{key} is a child that this rule wants: make its own `when` false");
                return Err(Failure::new(Verb::Delete, "DuplicateTarget", message).into());
            }
            self.confirm_lookups(Some(at), &self.rule.steps[at])?;
            let (cause, worth) = (
                self.cause_of_deletion(at, delete, &live)?,
                worth(delete.protect, false, &live, Act::Delete),
            );
            if self.guard_object(Some(at), &live, Act::Delete, cause, worth, Some(self.holder(at)))?
                != Ruling::Go
            {
                return Ok(Some("is held"));
            }
        }
        Ok(matches!(self.remove(Some(at), &live, Operation::Delete, true)?, Written::Terminating)
            .then_some(GOING))
    }

    fn cause_of_deletion(&self, at: StepId, delete: &Delete, target: &Arc<Object>) -> Result<Cause, Halt> {
        if self.is_deleting() {
            return Ok(Cause::Parent);
        }
        if let Some(hold) = Hold::of(target).filter(|hold| hold.by.is_some() && hold.act == Act::Delete) {
            return Ok(hold.cause);
        }
        let events = [last_edit(&self.facts.parent), creation(target), self.progress.last_deadline.get()];
        let is_newly_matched =
            self.edited_at()?.is_some_and(|edit| events.iter().all(|event| *event <= Some(edit)))
                && !self.facts.pass_cache.has_accepted(self.first_look(at, delete));
        Ok(match is_newly_matched {
            true => Cause::Rule,
            false if self.progress.slots[at].sources.borrow().is_empty() => Cause::Parent,
            false => Cause::Answer,
        })
    }

    fn edited_at(&self) -> Result<Option<Timestamp>, Halt> {
        let unknown = |error: &crate::object::ApiError| Failure {
            message: format!("cannot record which version of the rule deletes: {error}"),
            ..Failure::api(Verb::Get, error)
        };
        Ok(*self.facts.edited_at.as_ref().map_err(unknown)?)
    }

    /// The pass cache has this once the step has dealt with all that was due, so what comes later has another cause.
    fn first_look(&self, at: StepId, delete: &Delete) -> u64 {
        hash_of((&self.rule.steps[at].id, &delete.basis.digest))
    }

    /// Ends the step's holds on what it no longer wants gone.
    pub fn prune_delete(
        &self,
        reader: &Reader,
        at: StepId,
        delete: &Delete,
        elements: &[Element],
    ) -> Vec<Halt> {
        let held = self
            .edited_at()
            .and_then(|_| self.marked_targets(reader, &delete.target, json!({HELD: self.rule.name})));
        let lift = |target: Arc<Object>| {
            let is_claimed = self.progress.targets.borrow().contains_key(&(at, target.key()));
            (!is_claimed).then(|| self.lift_hold(Some(at), &target, &self.holder(at)).err())?
        };
        let halts = held.map_or_else(|halt| vec![halt], |held| held.into_iter().filter_map(lift).collect());
        if elements.iter().all(|element| element.state <= State::Unready) {
            self.progress.pass_cache.borrow_mut().accept(self.first_look(at, delete));
        }
        halts
    }
}

fn creation(object: &Object) -> Option<Timestamp> {
    object.value()["metadata"]["creationTimestamp"].as_str()?.parse().ok()
}

/// Writes to the status do not count, and nor do krule's own.
fn last_edit(object: &Object) -> Option<Timestamp> {
    let is_krule = |name: &str| name.split('/').next() == Some(MARKS_MANAGER);
    let edits = object
        .managed_entries()
        .into_iter()
        .filter(|entry| entry["subresource"].is_null() && !entry["manager"].as_str().is_some_and(is_krule));
    edits.filter_map(|entry| entry["time"].as_str()?.parse().ok()).chain(creation(object)).max()
}
