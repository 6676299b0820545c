//! Removes children, but only on proof that they are no longer wanted, and only if the guard lets them go.

use std::sync::Arc;

use super::ownership::Ownership;
use crate::expr::Root;
use crate::object::hold::Act;
use crate::object::provenance::Provenance;
use crate::object::{ErrorClass, Kind, Object, ObjectKey};
use crate::plan::destroy::cause::Decision;
use crate::plan::destroy::guard::Ruling;
use crate::plan::pass::{Halt, Pass, Pending};
use crate::plan::scope::Reader;
use crate::plan::{CONTESTED, Element, Failure, Operation, State, Verb, WriteKind, Written};
use crate::rule::{Child, StepId, StepKind};

/// Some of the live objects that a step has made.
pub struct Made<'a> {
    pub ours: Vec<&'a Arc<Object>>,
    /// This is set if another parent's child has the step's `owns` labels too.
    pub shared: Option<Failure>,
}

impl<'a> Pass<'a> {
    pub fn made_by(
        &self,
        reader: &Reader,
        step: &str,
        child: &Child,
        accept: impl Fn(&Object) -> bool,
    ) -> Result<Made<'a>, Halt> {
        let mut made = Made { ours: Vec::new(), shared: None };
        match (&child.owns, self.kind(&child.place.kind)) {
            (_, Err(error)) if error.class == ErrorClass::NotServed => {}
            (None, _) => {
                made.ours =
                    self.ours(&child.place.kind, |object| object.step() == Some(step) && accept(object))?;
            }
            (Some(_), _) => {
                for object in self.labelled(reader, child)?.iter().filter(|object| accept(object)) {
                    match self.ownership(reader, child, object)? {
                        Ownership::Ours => made.ours.push(object),
                        Ownership::Shared(other) => {
                            let message = format!(
                                "{} has this step's `owns` labels, and belongs to {other}. Give each parent labels of its own",
                                object.key()
                            );
                            made.shared.get_or_insert(Failure::new(Verb::Delete, CONTESTED, message));
                        }
                        Ownership::Free | Ownership::Foreign => {}
                    }
                }
            }
        }
        Ok(made)
    }

    /// Removes what the step at `at` made and no longer yields. Returns what stood in the way.
    pub fn prune(&self, reader: &Reader, at: StepId, elements: &[Element]) -> Result<Vec<Halt>, Pending> {
        let step = &self.rule.steps[at];
        // A lone child that has been renamed keeps its old object until the new one exists.
        let proves = |element: &Element| match element.state {
            State::Skipped | State::Ready | State::Unready => true,
            State::Idle | State::Held | State::Failed => element.key.is_some() && step.each.is_some(),
        };
        if !elements.iter().all(proves) {
            return Ok(Vec::new());
        }
        without_pending(match &step.action {
            StepKind::Child(child) => self.prune_children(reader, at, child),
            StepKind::Patch(patch) => self.prune_patch(reader, at, patch),
            StepKind::Delete(delete) => self.prune_delete(reader, at, delete, elements),
            StepKind::Var(_) | StepKind::Lookup(_) | StepKind::Check(_) | StepKind::Call(_) => Vec::new(),
        })
    }

    fn prune_children(&self, reader: &Reader, at: StepId, child: &Child) -> Vec<Halt> {
        let step = &self.rule.steps[at];
        let made = self.made_by(reader, &step.name, child, |object| self.is_unwanted(object));
        let confirmed = made.and_then(|made| {
            if made.ours.iter().any(|object| self.written(&object.key(), WriteKind::Remove).is_none()) {
                self.confirm_lookups(Some(at), step)?;
            }
            Ok(made)
        });
        match confirmed {
            Ok(Made { ours, shared }) => {
                let halts = ours.into_iter().filter_map(|object| self.give_up(at, child, object).err());
                halts.chain(shared.filter(|_| !self.is_deleting()).map(Halt::from)).collect()
            }
            Err(halt) => vec![halt],
        }
    }

    /// Tells whether the step's `keepWhile` holds for a child that it no longer wants.
    pub fn is_kept(&self, at: StepId, child: &Child, object: &Object) -> Result<bool, Halt> {
        let Some(test) = &child.keep_while else { return Ok(false) };
        let holds = |uncached| {
            Reader::new(self, Some(at), uncached).with(&[(&Root::Subject, object.value())]).holds(Some(test))
        };
        // The first read starts the watches, and the second makes sure that no late cache lets the child go.
        Ok(holds(false)? || holds(true)?)
    }

    pub fn give_up(&self, at: StepId, child: &Child, object: &Arc<Object>) -> Result<(), Halt> {
        if self.is_kept(at, child, object)? {
            // A parent that is leaving must stay in sight until the child can go.
            return if self.progress.is_unmatched.get() {
                Err(Halt::held("`keepWhile` holds"))
            } else {
                Ok(())
            };
        }
        if is_to_stay(Some(child), object) {
            return self.release(Some(at), object, true);
        }
        let sources = self.progress.slots[at].sources.borrow().clone();
        let cause = self.cause(child, Decision::Existence(at), &sources, object);
        if self.guard(at, child, object, Act::Delete, cause)? == Ruling::Go {
            self.remove(Some(at), object, Operation::Delete, true)?;
        }
        Ok(())
    }

    /// Removes the children of retired steps.
    pub fn prune_retired(&self) -> Vec<Halt> {
        let mut halts = Vec::new();
        for retired in &self.rule.retired {
            match self.ours(&retired.kind, |object| {
                object.step() == Some(&retired.step) && self.is_unwanted(object)
            }) {
                Ok(ours) => {
                    let remove = |object| self.remove(None, object, Operation::Delete, true).err();
                    halts.extend(ours.into_iter().filter_map(remove));
                }
                Err(halt) => halts.push(halt),
            }
        }
        halts
    }

    /// Returns children of steps that the rule has dropped without retiring them.
    pub fn strays(&self) -> Vec<(String, ObjectKey)> {
        let is_known = |step: &str, kind: &Kind| {
            self.rule.child(step).is_some_and(|(_, child)| child.place.kind == *kind)
                || self.rule.retired.iter().any(|retired| retired.step == step && retired.kind == *kind)
        };
        let claims = self.progress.claims.borrow();
        let is_stray = |object: &Object| {
            object.step().is_some_and(|step| !is_known(step, &object.kind()))
                && !claims.contains_key(&object.key())
        };
        let strays =
            self.rule.tracked_kinds().into_iter().flat_map(|kind| self.ours(kind, is_stray)).flatten();
        strays.filter_map(|object| Some((object.step()?.to_owned(), object.key()))).collect()
    }

    fn is_unwanted(&self, object: &Object) -> bool {
        !object.is_deleting() && !self.progress.claims.borrow().contains_key(&object.key())
    }

    /// Deletes or releases an object, or gives the outcome of having done so.
    pub fn remove(
        &self,
        step: Option<StepId>,
        object: &Arc<Object>,
        operation: Operation,
        deferred: bool,
    ) -> Result<&'a Written, Halt> {
        if self.written(&object.key(), WriteKind::Remove).is_none() {
            self.confirm_parent(step)?;
        }
        let deleter = step.filter(|_| matches!(operation, Operation::Delete));
        let written = self.write(step, object, operation, deferred)?;
        if let Some(at) = deleter {
            self.progress.slots[at].wrote.update(|wrote| wrote.or(Some("deleted")));
        }
        Ok(written)
    }
}

/// Tells whether a child has `onDelete: orphan`, by its step as it is now or as it was when the child was last
/// wanted.
pub fn is_to_stay(child: Option<&Child>, object: &Object) -> bool {
    child.is_some_and(|child| child.orphan)
        || Provenance::of(object).is_some_and(|provenance| provenance.orphan)
}

pub fn without_pending(halts: Vec<Halt>) -> Result<Vec<Halt>, Pending> {
    if halts.iter().any(|halt| matches!(halt, Halt::Pending)) { Err(Pending) } else { Ok(halts) }
}
