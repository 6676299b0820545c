//! Removes children, but only on proof that they are no longer wanted.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::pass::{Halt, Pass, Pending};
use super::scope::Reader;
use super::{Effect, Element, Failure, Operation, State, Verb, Way, Write, Written};
use crate::object::{ErrorClass, Kind, Name, Object, ObjectKey};
use crate::rule::{Child, Section, Step};

impl<'a> Pass<'a> {
    /// `None` for a kind that is not served, and so has no objects.
    pub fn tracked(&self, kind: &Kind) -> Result<Option<&'a BTreeMap<Name, Arc<Object>>>, Halt> {
        match self.facts.children.get(kind) {
            Some(Ok(children)) => Ok(Some(children)),
            Some(Err(error)) if error.class != ErrorClass::NotServed => {
                Err(Failure::api(Verb::Get, error).into())
            }
            _ => Ok(None),
        }
    }

    /// This parent's tracked children of one kind.
    pub fn ours(&self, kind: &Kind) -> Result<impl Iterator<Item = &'a Arc<Object>>, Halt> {
        Ok(self
            .tracked(kind)?
            .into_iter()
            .flat_map(BTreeMap::values)
            .filter(|object| self.is_free_of_others(object) && !self.is_copy(object)))
    }

    /// Tools that mirror an object into other namespaces copy our marks with it, but not our field manager.
    fn is_copy(&self, object: &Object) -> bool {
        !object.has_controller()
            && object.applied_fields(&self.rule.field_manager()).is_none()
            && !object.managed_entries().is_empty()
    }

    /// The live objects that a step has made.
    pub fn made_by(&self, reader: &Reader, step: &Step, child: &Child) -> Result<Vec<&'a Arc<Object>>, Halt> {
        Ok(match (&child.owns, self.kind(&child.place.kind)) {
            (_, Err(error)) if error.class == ErrorClass::NotServed => Vec::new(),
            (Some(_), _) => {
                self.owned(reader, child)?.iter().filter(|object| self.is_free_of_others(object)).collect()
            }
            (None, _) => {
                self.ours(&child.place.kind)?.filter(|object| object.step() == Some(&step.name)).collect()
            }
        })
    }

    /// Removes what a step made and no longer yields. Returns what stood in the way.
    pub fn prune(
        &self,
        reader: &Reader,
        step: &Step,
        child: &Child,
        elements: &[Element],
    ) -> Result<Vec<Halt>, Pending> {
        // A lone child that has been renamed keeps its old object until the new one exists.
        let proves = |element: &Element| match element.state {
            State::Skipped | State::Ready | State::Unready => true,
            State::Idle | State::Held | State::Failed => element.key.is_some() && step.each.is_some(),
        };
        if !elements.iter().all(proves) {
            return Ok(Vec::new());
        }
        let confirmed = self.made_by(reader, step, child).and_then(|made| {
            let is_due = |object: &&Arc<Object>| {
                self.is_unwanted(object) && self.written(&object.key(), Way::Remove).is_none()
            };
            if made.iter().any(is_due) {
                self.confirm_lookups(reader.step, step, child)?;
            }
            Ok(made)
        });
        match confirmed {
            Ok(made) => self.remove_unclaimed(reader.step, made, child.orphan),
            Err(Halt::Pending) => Err(Pending),
            Err(halt) => Ok(vec![halt]),
        }
    }

    /// Removes the children of retired steps.
    pub fn prune_retired(&self) -> Result<Vec<Halt>, Pending> {
        let mut halts = Vec::new();
        for retired in &self.rule.retired {
            match self.ours(&retired.kind) {
                Ok(ours) => {
                    let made = ours.filter(|object| object.step() == Some(&retired.step)).collect();
                    halts.extend(self.remove_unclaimed(None, made, false)?);
                }
                Err(halt) => halts.push(halt),
            }
        }
        Ok(halts)
    }

    /// Children of steps that the rule has dropped without retiring them.
    pub fn strays(&self) -> Vec<(String, ObjectKey)> {
        let is_known = |step: &str, kind: &Kind| {
            let current =
                self.rule.position(Section::Children, step).and_then(|at| self.rule.steps[at].kind());
            current == Some(kind)
                || self.rule.retired.iter().any(|retired| retired.step == step && retired.kind == *kind)
        };
        let claims = self.progress.claims.borrow();
        let children = self
            .rule
            .tracked_kinds()
            .into_iter()
            .flat_map(|kind| self.ours(kind).into_iter().flatten().map(move |object| (kind, object)));
        let strays = children.filter_map(|(kind, object)| {
            Some((object.step().filter(|step| !is_known(step, kind))?.to_owned(), object.key()))
        });
        strays.filter(|(_, key)| !claims.contains_key(key)).collect()
    }

    fn is_unwanted(&self, object: &Object) -> bool {
        !object.is_deleting() && !self.progress.claims.borrow().contains_key(&object.key())
    }

    fn remove_unclaimed(
        &self,
        step: Option<usize>,
        made: Vec<&Arc<Object>>,
        orphan: bool,
    ) -> Result<Vec<Halt>, Pending> {
        let unwanted = made.into_iter().filter(|object| self.is_unwanted(object));
        let operation = || if orphan { Operation::Release } else { Operation::Delete };
        let halts: Vec<Halt> =
            unwanted.filter_map(|object| self.remove(step, object, operation(), true).err()).collect();
        if halts.iter().any(|halt| matches!(halt, Halt::Pending)) { Err(Pending) } else { Ok(halts) }
    }

    /// Deletes or releases an object, or gives the outcome of having done so.
    pub fn remove(
        &self,
        step: Option<usize>,
        object: &Arc<Object>,
        operation: Operation,
        deferred: bool,
    ) -> Result<&'a Written, Halt> {
        let key = object.key();
        if let Some(outcome) = self.written(&key, Way::Remove) {
            let written = self.guarded(outcome, Verb::Delete)?;
            if let (Some(at), Operation::Delete) = (step, operation) {
                let wrote = &self.progress.slots[at].wrote;
                wrote.set(wrote.get().or(Some("deleted")));
            }
            return Ok(written);
        }
        self.confirm_parent(step)?;
        let effect = Effect::Write(Write { key, live: Some(object.clone()), operation });
        Err(if deferred { self.defer(step, effect) } else { self.ask(step, effect) }.into())
    }
}
