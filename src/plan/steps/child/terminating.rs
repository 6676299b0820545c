//! Stands back while the parent's namespace is being deleted.
//!
//! The namespace controller removes objects in no particular order, and the API server refuses new ones. So a
//! child or a lookup may vanish before its parent does, and a child for the parent's deletion cannot be made.
//! Rules need no right to read namespaces: a dry run of a create tells as much.

use crate::object::{Kind, ObjectKey, hash_of};
use crate::plan::pass::{Halt, Pass, Pending, Settled};
use crate::plan::{Effect, Element, Question, State};
use crate::rule::{Child, StepId, StepKind};

const TERMINATING: &str = "the namespace is being deleted";

fn bit(key: &ObjectKey) -> u64 {
    1 << (hash_of(key) % u64::from(u64::BITS))
}

impl Pass<'_> {
    pub fn note_existing(&self, key: &ObjectKey) {
        self.progress.pass_cache.borrow_mut().existed |= bit(key);
    }

    /// Tells whether an earlier pass may have seen this child. Only a child that has vanished is worth a request.
    pub fn has_existed(&self, key: &ObjectKey) -> bool {
        self.facts.pass_cache.existed & bit(key) != 0
    }

    /// Holds a write to this object, if it is in the parent's namespace and that is being deleted.
    pub fn stop_if_terminating(&self, at: StepId, key: &ObjectKey) -> Result<(), Halt> {
        if !self.is_deleting() && self.is_at_home(key) && self.is_terminating(Some(at), &key.kind)? {
            return Err(Halt::held(TERMINATING));
        }
        Ok(())
    }

    /// Takes note of a create that was refused for that reason.
    pub fn refused_as_terminating(&self, key: &ObjectKey) {
        if self.is_at_home(key) {
            self.progress.is_terminating.set(true);
            self.note_existing(key);
        }
    }

    /// Tells whether the steps of a live parent have met the deletion of its namespace.
    pub fn has_met_termination(&self) -> Result<bool, Pending> {
        let has_lost_a_lookup = self.facts.pass_cache.existed != 0
            && self.failures(&[]).iter().any(|failure| failure.reason == "NotFound");
        match self.rule.children().find(|(_, child)| self.makes_at_home(child)) {
            Some((_, child)) if has_lost_a_lookup => self.is_terminating(None, &child.place.kind),
            _ => Ok(self.progress.is_terminating.get()),
        }
    }

    /// A child that fails there for a deleted parent can never be made, and would hold the namespace for ever.
    /// Its step becomes idle and not skipped, so that nothing runs which relies on it.
    pub fn skip_if_terminating(&self, at: StepId, mut settled: Settled) -> Result<Settled, Pending> {
        let step = &self.rule.steps[at];
        let StepKind::Child(child) = &step.action else { return Ok(settled) };
        let is_lost = |element: &Element| {
            element.state == State::Failed
                && element.key.as_ref().map_or_else(|| self.makes_at_home(child), |key| self.is_at_home(key))
        };
        if self.is_deleting()
            && settled.elements.iter().any(is_lost)
            && self.is_terminating(Some(at), &child.place.kind)?
        {
            self.warn(
                "StepSkipped",
                &format!("{} is skipped: {TERMINATING}, so its child cannot be made", step.id),
            );
            for element in settled.elements.iter_mut().filter(|element| is_lost(element)) {
                *element =
                    Element { key: element.key.take(), why: TERMINATING.into(), ..Element::new(State::Idle) };
            }
            settled.state =
                settled.elements.iter().map(|element| element.state).fold(State::Idle, State::max);
        }
        Ok(settled)
    }

    fn is_at_home(&self, key: &ObjectKey) -> bool {
        !self.own_namespace().is_empty() && key.name.namespace() == self.own_namespace()
    }

    fn makes_at_home(&self, child: &Child) -> bool {
        !self.own_namespace().is_empty()
            && child.stays_home()
            && self.kind(&child.place.kind).is_ok_and(|info| info.namespaced)
    }

    fn is_terminating(&self, step: Option<StepId>, kind: &Kind) -> Result<bool, Pending> {
        let known = &self.progress.is_terminating;
        if !known.get() {
            let question =
                Question::IsTerminating { kind: kind.clone(), namespace: self.own_namespace().into() };
            let answer =
                self.facts.answers.get(&question).ok_or_else(|| self.ask(step, Effect::Ask(question)))?;
            known.set(*answer == Ok(true));
        }
        Ok(known.get())
    }
}
