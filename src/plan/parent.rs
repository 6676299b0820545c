//! The course of a pass: whether the parent is ours, then finalizer, steps and status.

use std::sync::Arc;

use super::pass::{Halt, Pass, Pending, Settled};
use super::{Event, Failure, Operation, Phase, State, StepOutcome, Verdict, Way};
use crate::expr::{Path, Test};
use crate::object::{Object, tracking};
use crate::rule::{Constants, Rule, Step};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    Ignored,
    Paused,
    Live,
    Deleting { matching: bool },
}

/// What a rule has to do with a parent, from the parent alone.
pub fn standing(rule: &Rule, parent: &Object) -> Standing {
    let scope = Constants { params: &rule.params, parent: parent.value() };
    let matching = rule.parent.selector.matches(|key| parent.label(key))
        && rule.parent.when.as_ref().is_none_or(|when| when.eval(&scope).unwrap_or(false));
    let holds = |finalizer: String| parent.finalizers().any(|name| name == finalizer);
    // A named finalizer may be another controller's too, so it is ours only on a parent that matches.
    let standing = match parent.is_deleting() {
        false if matching => Standing::Live,
        true if holds(tracking::finalizer(&rule.name)) || matching && holds(rule.finalizer_name()) => {
            Standing::Deleting { matching }
        }
        _ => return Standing::Ignored,
    };
    if rule.parent.pausable && parent.annotation(tracking::PAUSED_ANNOTATION) == Some("true") {
        Standing::Paused
    } else {
        standing
    }
}

impl<'a> Pass<'a> {
    pub fn conclude(&'a self) -> Result<Verdict, Pending> {
        let (mut failures, mut events) = (Vec::new(), self.rule.events.as_ref().map(|_| Vec::new()));
        let was_released = self.is_deleting()
            && matches!(self.written(&self.facts.parent.key(), Way::Finalizers), Some(Ok(_)));
        let phase = match standing(self.rule, &self.facts.parent) {
            _ if was_released => Phase::Released,
            // Our own status write may have made the parent stop matching.
            _ if self.progress.observed.get().is_some() => self.reconcile(&mut failures, &mut events)?,
            Standing::Ignored => Phase::Ignored,
            Standing::Paused => Phase::Paused,
            Standing::Deleting { matching } => self.finalize(matching, &mut failures)?,
            Standing::Live => self.reconcile(&mut failures, &mut events)?,
        };
        let outcome = |(step, _, settled): (usize, _, &Settled)| StepOutcome {
            step,
            state: settled.state,
            elements: settled.elements.clone(),
        };
        Ok(Verdict {
            steps: self.settled().map(outcome).collect(),
            waiting: self.waiting(&failures),
            failures: self.failures(&failures),
            strays: if phase == Phase::Reconciled { self.strays() } else { Vec::new() },
            phase,
            events,
            wake_at: self.progress.wake_at.get(),
            stale: self.progress.stale.get(),
            read_status: self.progress.read_status.get()
                || self.rule.parent.when.iter().flat_map(Test::reads).any(Path::reaches_parent_status),
            hints: self.progress.hints.take(),
            secrets: Arc::unwrap_or_clone(self.secrets()),
        })
    }

    fn reconcile(
        &'a self,
        failures: &mut Vec<Failure>,
        events: &mut Option<Vec<Event>>,
    ) -> Result<Phase, Pending> {
        if self.rule.always_finalizes() && !self.note("finalizer", self.hold_parent(), failures)? {
            return Ok(Phase::Reconciled);
        }
        let observed = match self.progress.observed.get() {
            Some(observed) => observed,
            None => {
                self.settle_all()?;
                for halt in self.prune_retired()? {
                    self.note("retired", Err(halt), failures)?;
                }
                let observed = self.observe(std::mem::take(failures))?;
                self.progress.observed.get_or_init(|| observed)
            }
        };
        failures.clone_from(&observed.failures);
        events.clone_from(&observed.events);
        // A stale pass runs again at once, and its "held" would only flicker in the status.
        if let Some(status) = observed.status.as_ref().filter(|_| !self.progress.stale.get()) {
            self.note("status", self.write_status(status), failures)?;
        }
        // The status cannot tell that it was refused, so the events must.
        if failures.len() > observed.failures.len() {
            *events = self.observe(failures.clone())?.events;
        }
        Ok(Phase::Reconciled)
    }

    /// Records a failure that belongs to no step, and says whether all went well.
    fn note(
        &self,
        part: &str,
        result: Result<(), Halt>,
        failures: &mut Vec<Failure>,
    ) -> Result<bool, Pending> {
        match result {
            Ok(()) => return Ok(true),
            Err(Halt::Pending) => return Err(Pending),
            Err(Halt::Failed(failure)) => failures.push(self.charge(part, failure)),
            Err(Halt::Held(_) | Halt::Idle(_)) => {}
        }
        Ok(false)
    }

    /// Stores the finalizer. It comes before anything that it would have to clean up.
    pub fn hold_parent(&self) -> Result<(), Halt> {
        let name = self.rule.finalizer_name();
        if self.is_deleting() || self.facts.parent.finalizers().any(|held| held == name) {
            return Ok(());
        }
        self.write_parent(Operation::Finalizers(
            self.facts.parent.finalizers().map(Into::into).chain([name]).collect(),
        ))
    }

    pub fn settled(&self) -> impl Iterator<Item = (usize, &'a Step, &'a Settled)> {
        let steps = self.rule.steps.iter().zip(&self.progress.slots).enumerate();
        steps.filter_map(|(at, (step, slot))| Some((at, step, slot.cached.get().or(slot.uncached.get())?)))
    }

    /// The failures of steps, then those that belong to none. A var's or lookup's is listed under its reader.
    pub fn failures(&self, outside: &[Failure]) -> Vec<Failure> {
        let eager = self.settled().filter(|(_, step, _)| !step.section.is_lazy());
        let mut failures: Vec<&Failure> =
            eager.flat_map(|(_, _, settled)| settled.failures()).chain(outside).collect();
        // Thousands of elements can fail in the same words.
        failures.dedup();
        failures.into_iter().cloned().collect()
    }

    pub fn waiting(&self, outside: &[Failure]) -> Vec<String> {
        let steps = self.settled().filter(|(_, step, settled)| match step.section.is_lazy() {
            true => settled.state == State::Unready,
            false => settled.state.is_waiting(),
        });
        let mut waiting: Vec<String> = steps
            .map(|(_, step, _)| &step.id)
            .chain(outside.iter().map(|failure| &failure.step))
            .cloned()
            .collect();
        waiting.dedup();
        waiting
    }
}
