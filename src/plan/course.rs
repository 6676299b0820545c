//! The course of a pass: whether the parent is ours, then finalizer, steps and status.

use std::sync::Arc;

use super::pass::without_pending;
use super::pass::{Halt, Pass, Pending, Settled};
use super::{Event, Failure, Phase, StepOutcome, Verdict, WriteKind, gate, nesting, record};
use crate::expr::{Path, Test};
use crate::plan::destroy::{holds, orphaning};
use crate::plan::finalize;
use crate::plan::finalize::finalizer;
use crate::plan::finalize::{farewell, unmatch, withdraw};
use crate::plan::status;
use crate::plan::steps::call::remembered;
use crate::plan::steps::child::marks;
use crate::plan::steps::child::prune;
use crate::plan::steps::child::terminating;
use crate::plan::steps::patch::removal;
use crate::rule::StepId;

use super::parent::{self, Eligibility, Match, eligibility};

pub fn conclude<'a>(pass: &'a Pass<'a>) -> Result<Verdict, Pending> {
    let (mut failures, mut events) = (Vec::new(), pass.rule.events.as_ref().map(|_| Vec::new()));
    let was_released = pass.is_leaving()
        && matches!(pass.written(&pass.facts.parent.key(), WriteKind::Finalizers), Some(Ok(_)));
    let phase = match eligibility(pass.rule, &pass.facts.parent) {
        _ if let Some(farewell) = pass.facts.farewell => farewell::bid(pass, farewell, &mut failures)?,
        Eligibility::Ignored if pass.facts.withdrawal.is_some() => Phase::Ignored,
        Eligibility::Paused if pass.facts.withdrawal.is_some() => Phase::Paused,
        _ if pass.facts.withdrawal.is_some() => withdraw::withdraw(pass, &mut failures)?,
        _ if was_released => {
            // The parent is gone, so a sentinel that cannot be removed is nobody's failure.
            if pass.is_deleting() {
                note(pass, "finalizer", orphaning::remove_sentinels(pass), &mut Vec::new())?;
            }
            Phase::Released
        }
        // Our own status write may have made the parent stop matching.
        _ if pass.progress.observed.get().is_some() => reconcile(pass, &mut failures, &mut events)?,
        Eligibility::Ignored => Phase::Ignored,
        Eligibility::Paused => Phase::Paused,
        Eligibility::Undecided if pass.is_deleting() => {
            note(pass, "parent", check_match(pass), &mut failures)?;
            Phase::Finalizing(failures.iter().map(Failure::to_string).collect())
        }
        Eligibility::Undecided => {
            pass.progress.is_undecided.set(true);
            reconcile(pass, &mut failures, &mut events)?
        }
        Eligibility::Unmatched => {
            pass.progress.is_unmatched.set(true);
            unmatch::unmatch(pass, &mut failures)?
        }
        Eligibility::Deleting { matching } => {
            let phase = finalize::finalize(pass, matching, &mut failures)?;
            if matching && matches!(phase, Phase::Finalizing(_)) && pass.rule.reports_deletion() {
                let status = status::observe(pass, failures.clone())?.status;
                note(
                    pass,
                    "status",
                    status.map_or(Ok(()), |status| status::write_status(pass, &status)),
                    &mut failures,
                )?;
            }
            phase
        }
        Eligibility::Live => reconcile(pass, &mut failures, &mut events)?,
    };
    let outcome = |(step, _, settled): (StepId, _, &Settled)| StepOutcome {
        step,
        state: settled.state,
        elements: settled.elements.clone(),
    };
    remembered::carry_over(pass);
    let pass_cache = pass.progress.cache.finish(&pass.facts.pass_cache);
    if phase == Phase::NamespaceTerminating {
        let secrets = Arc::unwrap_or_clone(pass.secrets());
        return Ok(Verdict { phase, events: Some(Vec::new()), pass_cache, secrets, ..Verdict::default() });
    }
    let (waiting, failures) = (pass.waiting(&failures), pass.failures(&failures));
    let warnings = pass.progress.warnings.take();
    // A rule's own events replace the default ones, but not those that call for a person.
    if let Some(events) =
        events.as_mut().filter(|_| pass.rule.events.as_ref().is_some_and(|own| !own.is_empty()))
    {
        events.extend(failures.iter().filter(|failure| failure.needs_attention()).map(Failure::to_event));
        events.extend(warnings.iter().cloned());
    }
    Ok(Verdict {
        steps: pass.settled().map(outcome).collect(),
        waiting,
        failures,
        holds: holds::all(pass).into_iter().map(|(_, key, hold)| (key, hold)).collect(),
        withheld: gate::withheld(pass),
        warnings,
        strays: if phase == Phase::Reconciled
            && pass.facts.withdrawal.is_none()
            && pass.facts.farewell.is_none()
        {
            prune::strays(pass)
        } else {
            Vec::new()
        },
        phase,
        events,
        wake_at: pass.progress.scope.wake_at.get(),
        stale: pass.progress.stale.get(),
        read_status: pass.progress.scope.read_status.get()
            || pass.rule.parent.when.iter().flat_map(Test::reads).any(Path::reaches_parent_status),
        pass_cache,
        secrets: Arc::unwrap_or_clone(pass.secrets()),
    })
}

fn reconcile<'a>(
    pass: &'a Pass<'a>,
    failures: &mut Vec<Failure>,
    events: &mut Option<Vec<Event>>,
) -> Result<Phase, Pending> {
    let needs_finalizer = pass.rule.always_finalizes()
        || pass.facts.parent.finalizers().any(|name| finalizer::is_former(pass, name));
    let is_undecided = pass.progress.is_undecided.get();
    if needs_finalizer && !is_undecided && !note(pass, "finalizer", finalizer::hold_parent(pass), failures)? {
        return Ok(Phase::Reconciled);
    }
    let observed = match pass.progress.observed.get() {
        Some(observed) => observed,
        None => {
            pass.settle_all()?;
            if terminating::has_met_termination(pass)? {
                return Ok(Phase::NamespaceTerminating);
            }
            if is_undecided {
                note(pass, "parent", check_match(pass), failures)?;
            } else {
                tidy_up(pass, failures)?;
            }
            failures.extend(holds::failures(pass).into_iter().chain(pass.facts.fight.clone()));
            let observed = status::observe(pass, std::mem::take(failures))?;
            pass.progress.observed.get_or_init(|| observed)
        }
    };
    failures.clone_from(&observed.failures);
    events.clone_from(&observed.events);
    if matches!(pass.written(&pass.facts.parent.key(), WriteKind::Remove), Some(Ok(_))) {
        return Ok(Phase::Reconciled);
    }
    // A stale pass runs again at once, and its "held" would only flicker in the status. The status of a parent that waits
    // for a roll-out would tell of children that it does not have. But only the status keeps what a call has done.
    let is_due =
        !pass.progress.stale.get() && gate::withheld(pass).is_empty() || pass.facts.has_acted(pass.rule);
    if let Some(status) = observed.status.as_ref().filter(|_| is_due) {
        note(pass, "status", status::write_status(pass, status), failures)?;
    }
    // The events and the conditions must tell that the status was refused.
    if let Some(refusal) = failures.get(observed.failures.len()) {
        let again = status::observe(pass, failures.clone())?;
        if let Some(status) = again.status.as_ref().filter(|_| refusal.reason == "Invalid") {
            status::write_conditions(pass, status)?;
        }
        *events = again.events;
    }
    Ok(Phase::Reconciled)
}

fn check_match(pass: &Pass) -> Result<(), Halt> {
    match parent::matches(pass.rule, &pass.facts.parent) {
        Match::Failed(message) => {
            Err(Failure::render(format!("`parent.when` cannot be evaluated: {message}")).into())
        }
        Match::Yes | Match::No | Match::Misread => Ok(()),
    }
}

/// Does what follows from all the steps together.
fn tidy_up(pass: &Pass, failures: &mut Vec<Failure>) -> Result<(), Pending> {
    note(pass, "parent", nesting::check_object(&pass.facts.parent).map_err(Halt::from), failures)?;
    for (part, halts) in [
        ("finalizer", marks::unlink_orphans(pass)),
        ("retired", prune::prune_retired(pass)),
        ("patches", removal::remove_patches(pass, false)),
        ("calls", remembered::review(pass)),
    ] {
        for halt in without_pending(halts)? {
            note(pass, part, Err(halt), failures)?;
        }
    }
    note(pass, "record", record::close(pass), failures)?;
    note(pass, "finalizer", orphaning::leave_a_trace(pass), failures)?;
    note(pass, "parent", holds::lift_from_parent(pass), failures).map(|_| ())
}

/// Records a failure that belongs to no step, and says whether all went well.
pub fn note(
    pass: &Pass,
    part: &str,
    result: Result<(), Halt>,
    failures: &mut Vec<Failure>,
) -> Result<bool, Pending> {
    match result {
        Ok(()) => return Ok(true),
        Err(Halt::Pending) => return Err(Pending),
        Err(Halt::Failed(failure)) => failures.push(pass.charge(part, failure)),
        Err(Halt::Blocked(..) | Halt::Idle(_)) => {}
    }
    Ok(false)
}
