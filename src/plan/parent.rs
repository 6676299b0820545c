//! The course of a pass: whether the parent is ours, then finalizer, steps and status.

use std::sync::Arc;

use super::pass::{Halt, Pass, Pending, Settled};
use super::steps::child::prune::without_pending;
use super::{Event, Failure, Operation, Phase, State, StepOutcome, Verdict, WriteKind, nesting};
use crate::expr::{Path, Test};
use crate::object::hold::Hold;
use crate::object::{Object, tracking};
use crate::rule::{Constants, Rule, Step, StepId};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Eligibility {
    Ignored,
    Paused,
    Live,
    /// It no longer matches, and the rule has something to take back.
    Unmatched,
    Deleting {
        matching: bool,
    },
}

/// Tells what a rule has to do with a parent, from the parent alone.
pub fn eligibility(rule: &Rule, parent: &Object) -> Eligibility {
    let matching = rule.parent.selector.matches(|key| parent.label(key)) && passes_test(rule, parent);
    // A named finalizer may be another controller's too, so it is ours only on a parent that matches.
    let is_ours = |name: &str| rule.owns_finalizer(name) || matching && name == rule.finalizer_name();
    let eligibility = match parent.is_deleting() {
        false if matching => Eligibility::Live,
        false if is_to_clean_up(rule, parent) => Eligibility::Unmatched,
        false
            if parent.label(tracking::HELD).is_some_and(|name| rule.is_named(name))
                && Hold::of(parent).is_some_and(|hold| hold.by.is_some()) =>
        {
            Eligibility::Unmatched
        }
        true if parent.finalizers().any(is_ours) => Eligibility::Deleting { matching },
        _ => return Eligibility::Ignored,
    };
    if rule.parent.pausable && parent.annotation(tracking::PAUSED_ANNOTATION) == Some("true") {
        Eligibility::Paused
    } else {
        eligibility
    }
}

fn passes_test(rule: &Rule, parent: &Object) -> bool {
    let scope = Constants::new(&rule.params, parent.value());
    rule.parent.when.as_ref().is_none_or(|when| when.eval(&scope).unwrap_or(false))
}

/// Tells whether a rule needs to see a parent that its selector matches, and that holds none of its own marks.
pub fn may_concern(rule: &Rule, parent: &Arc<Object>) -> bool {
    is_to_clean_up(rule, parent) || passes_test(rule, &rule.with_defaults(parent))
}

/// Under a named finalizer this holds for other controllers' parents too, and only the children tell them apart.
pub fn is_to_clean_up(rule: &Rule, parent: &Object) -> bool {
    rule.parent.cleans_up_on_unmatch
        && parent.finalizers().any(|name| rule.owns_finalizer(name) || name == rule.finalizer_name())
}

impl<'a> Pass<'a> {
    pub fn conclude(&'a self) -> Result<Verdict, Pending> {
        let (mut failures, mut events) = (Vec::new(), self.rule.events.as_ref().map(|_| Vec::new()));
        let was_released = self.is_leaving()
            && matches!(self.written(&self.facts.parent.key(), WriteKind::Finalizers), Some(Ok(_)));
        let phase = match eligibility(self.rule, &self.facts.parent) {
            _ if was_released => Phase::Released,
            // Our own status write may have made the parent stop matching.
            _ if self.progress.observed.get().is_some() => self.reconcile(&mut failures, &mut events)?,
            Eligibility::Ignored => Phase::Ignored,
            Eligibility::Paused => Phase::Paused,
            Eligibility::Unmatched => {
                self.progress.is_unmatched.set(true);
                self.unmatch(&mut failures)?
            }
            Eligibility::Deleting { matching } => self.finalize(matching, &mut failures)?,
            Eligibility::Live => self.reconcile(&mut failures, &mut events)?,
        };
        let outcome = |(step, _, settled): (StepId, _, &Settled)| StepOutcome {
            step,
            state: settled.state,
            elements: settled.elements.clone(),
        };
        let pass_cache = self.progress.pass_cache.take().finish(&self.facts.pass_cache);
        if phase == Phase::NamespaceTerminating {
            let secrets = Arc::unwrap_or_clone(self.secrets());
            return Ok(Verdict {
                phase,
                events: Some(Vec::new()),
                pass_cache,
                secrets,
                ..Verdict::default()
            });
        }
        let (waiting, failures) = (self.waiting(&failures), self.failures(&failures));
        let warnings = self.progress.warnings.take();
        // A rule's own events replace the default ones, but not those that call for a person.
        if let Some(events) =
            events.as_mut().filter(|_| self.rule.events.as_ref().is_some_and(|own| !own.is_empty()))
        {
            events.extend(failures.iter().filter(|failure| failure.needs_attention()).map(Failure::to_event));
            events.extend(warnings.iter().cloned());
        }
        Ok(Verdict {
            steps: self.settled().map(outcome).collect(),
            waiting,
            failures,
            holds: self.holds().into_iter().map(|(_, key, hold)| (key, hold)).collect(),
            warnings,
            strays: if phase == Phase::Reconciled { self.strays() } else { Vec::new() },
            phase,
            events,
            wake_at: self.progress.wake_at.get(),
            stale: self.progress.stale.get(),
            read_status: self.progress.read_status.get()
                || self.rule.parent.when.iter().flat_map(Test::reads).any(Path::reaches_parent_status),
            pass_cache,
            secrets: Arc::unwrap_or_clone(self.secrets()),
        })
    }

    fn reconcile(
        &'a self,
        failures: &mut Vec<Failure>,
        events: &mut Option<Vec<Event>>,
    ) -> Result<Phase, Pending> {
        let needs_finalizer =
            self.rule.always_finalizes() || self.facts.parent.finalizers().any(|name| self.is_former(name));
        if needs_finalizer && !self.note("finalizer", self.hold_parent(), failures)? {
            return Ok(Phase::Reconciled);
        }
        let observed = match self.progress.observed.get() {
            Some(observed) => observed,
            None => {
                self.settle_all()?;
                if self.has_met_termination()? {
                    return Ok(Phase::NamespaceTerminating);
                }
                self.note("parent", nesting::check_object(&self.facts.parent).map_err(Halt::from), failures)?;
                for (part, halts) in [
                    ("finalizer", self.unlink_orphans()),
                    ("retired", self.prune_retired()),
                    ("patches", self.remove_patches(false)),
                ] {
                    for halt in without_pending(halts)? {
                        self.note(part, Err(halt), failures)?;
                    }
                }
                self.note("parent", self.lift_orphaned_hold(), failures)?;
                failures.extend(self.hold_failures().into_iter().chain(self.facts.fight.clone()));
                let observed = self.observe(std::mem::take(failures))?;
                self.progress.observed.get_or_init(|| observed)
            }
        };
        failures.clone_from(&observed.failures);
        events.clone_from(&observed.events);
        if matches!(self.written(&self.facts.parent.key(), WriteKind::Remove), Some(Ok(_))) {
            return Ok(Phase::Reconciled);
        }
        // A stale pass runs again at once, and its "held" would only flicker in the status.
        if let Some(status) = observed.status.as_ref().filter(|_| !self.progress.stale.get()) {
            self.note("status", self.write_status(status), failures)?;
        }
        // The events and the conditions must tell that the status was refused.
        if let Some(refusal) = failures.get(observed.failures.len()) {
            let again = self.observe(failures.clone())?;
            if let Some(status) = again.status.as_ref().filter(|_| refusal.reason == "Invalid") {
                self.write_conditions(status)?;
            }
            *events = again.events;
        }
        Ok(Phase::Reconciled)
    }

    /// Records a failure that belongs to no step, and says whether all went well.
    pub fn note(
        &self,
        part: &str,
        result: Result<(), Halt>,
        failures: &mut Vec<Failure>,
    ) -> Result<bool, Pending> {
        match result {
            Ok(()) => return Ok(true),
            Err(Halt::Pending) => return Err(Pending),
            Err(Halt::Failed(failure)) => failures.push(self.charge(part, failure)),
            Err(Halt::Held(..) | Halt::Idle(_)) => {}
        }
        Ok(false)
    }

    /// Stores the finalizer. It comes before anything that it would have to clean up.
    pub fn hold_parent(&self) -> Result<(), Halt> {
        let (name, held) = (self.rule.finalizer_name(), || self.facts.parent.finalizers());
        if self.is_deleting() || held().any(|held| held == name) && !held().any(|held| self.is_former(held)) {
            return Ok(());
        }
        let others = held().filter(|held| *held != name && !self.is_former(held)).map(Into::into);
        self.write_parent(Operation::Finalizers(others.chain([name.clone()]).collect()))
    }

    /// Tells whether the rule had this finalizer under a former name, and has it no longer.
    fn is_former(&self, finalizer: &str) -> bool {
        let name = finalizer.strip_prefix(tracking::PREFIX);
        self.rule.former_names.iter().any(|former| name == Some(former))
            && finalizer != self.rule.finalizer_name()
    }

    pub fn settled(&self) -> impl Iterator<Item = (StepId, &'a Step, &'a Settled)> {
        let steps = self.rule.steps.entries().zip(&self.progress.slots);
        steps.filter_map(|((at, step), slot)| Some((at, step, slot.cached.get().or(slot.uncached.get())?)))
    }

    /// Returns the failures of steps, then those that belong to none. A var's or lookup's is listed under its
    /// reader.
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
        let mut waiting: Vec<String> = steps.map(|(_, step, _)| step.id.clone()).collect();
        for failure in outside {
            if !waiting.contains(&failure.step) {
                waiting.push(failure.step.clone());
            }
        }
        waiting
    }
}
