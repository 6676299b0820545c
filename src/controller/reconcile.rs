//! One pass over one parent, and all that follows from it: logs, events and the next wake-up.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use jiff::Timestamp;
use parking_lot::Mutex;
use ring::rand::{SystemRandom, generate};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;
use tracing::{error, info, warn};

use super::pacing::RolloutTask;
use super::parent_state::ParentState;
use super::queue::Schedule;
use super::standing::{Course, Withdrawn};
use super::{Services, leftovers};
use crate::cluster::is_new_warning;
use crate::driver::backend::live::{Binding, Live};
use crate::driver::{self, Action, Report, SERVER_WARNING};
use crate::object::{ApiError, Name, Object};
use crate::plan::{Eligibility, Facts, Farewell, Phase, eligibility};
use crate::rule::Rule;
use crate::telemetry::counts::ParentCounts;
use crate::telemetry::failures::FailureLog;
use crate::telemetry::status::LastError;

/// A pass that takes longer than this gives its worker to the next parent, and runs on beside it.
const SLOW: Duration = Duration::from_secs(2);
const RETRY_AFTER_DEFECT: Duration = Duration::from_secs(30);
const RETRY_AFTER_OUTAGE: Duration = Duration::from_secs(2);
pub const LEFT_IN_PLACE: &str =
    "left in place: its step is gone from the rule; name it under `retired` to delete it";

/// What a rule's passes have found.
#[derive(Default)]
pub struct RuleStats {
    pub counts: Arc<ParentCounts>,
    pub failures: Arc<FailureLog>,
    pub last_error: Mutex<Option<LastError>>,
    pub rollout: RolloutTask,
    /// This is when this process began to run the passes.
    pub led_since: Mutex<Timestamp>,
}

impl RuleStats {
    fn note(&self, parent: &Name, message: String) {
        let time = format!("{:.0}", Timestamp::now());
        *self.last_error.lock() = Some(LastError { time, parent: parent.to_string(), message });
    }
}

/// Returns no state for a parent that the rule can forget.
pub async fn run(
    course: &Course<'_>,
    services: &Services,
    stats: &RuleStats,
    name: &Name,
    state: ParentState,
    worker: [OwnedSemaphorePermit; 2],
) -> (Option<ParentState>, Schedule) {
    let binding = course.binding;
    let outcome =
        AssertUnwindSafe(reconcile(course, services, stats, name, state, worker)).catch_unwind().await;
    let cause = match outcome {
        Ok(Ok(done)) => return done,
        Ok(Err(error)) => error.message,
        Err(_) => "the pass panicked, which is a defect in krule".into(),
    };
    error!(rule = binding.rule.name, parent = %name, error = cause, "failed");
    services.metrics.defect(&binding.rule.name);
    stats.rollout.see_defect(course, name, &cause);
    stats.note(name, cause);
    (
        Some(ParentState::default()),
        Schedule { again_at: Some(Instant::now() + RETRY_AFTER_DEFECT), ..Schedule::default() },
    )
}

async fn reconcile(
    course: &Course<'_>,
    services: &Services,
    stats: &RuleStats,
    name: &Name,
    mut state: ParentState,
    worker: [OwnedSemaphorePermit; 2],
) -> Result<(Option<ParentState>, Schedule), ApiError> {
    let (binding, started) = (course.binding, std::time::Instant::now());
    let rule = &*binding.rule;
    let cached = binding.parents.get(name)?;
    let is_unseen = cached
        .as_ref()
        .is_none_or(|parent| eligibility(rule, &rule.with_defaults(parent)) == Eligibility::Ignored);
    // It is boxed, so that other passes do not carry its future.
    let left = match is_unseen {
        true => Box::pin(leftovers::find(binding, name)).await,
        false => Ok(None),
    };
    let (mut parent, farewell) = match (left, cached) {
        (Ok(Some((parent, farewell))), _) => (parent, Some(farewell)),
        (Ok(None), Some(parent)) => (parent, None),
        (left, _) => {
            stats.rollout.see_nothing(course, name);
            let again_at = left.is_err().then(|| Instant::now() + RETRY_AFTER_OUTAGE);
            return Ok((
                again_at.map(|_| ParentState::default()),
                Schedule { again_at, ..Schedule::default() },
            ));
        }
    };
    if let Some(ceded) = cede(rule, services, stats, &parent) {
        stats.rollout.see_nothing(course, name);
        return Ok((Some(ceded), Schedule::default()));
    }
    // A time has only whole seconds, so a parent of the very second in which the caches started counts as older.
    if state.uid != parent.uid() || state.ceded.is_some() {
        state = ParentState::of(parent.uid());
        state.is_unfamiliar = parent.created_at().is_none_or(|time| time <= *stats.led_since.lock());
    }
    let now = Instant::now();
    if let Some(resumes) = state.fights.pause(rule, &parent, now) {
        return Ok((Some(state), Schedule { again_at: Some(resumes), ..Schedule::default() }));
    }
    // It is boxed, so that passes with nothing to take back do not carry a second pass's future.
    let mut withdrawn = match course.active.plan.abandoned.is_empty() || farewell == Some(Farewell::Gone) {
        true => Withdrawn::default(),
        false => Box::pin(course.withdraw(services, name, &mut state.standing)).await,
    };
    for (binding, report) in &withdrawn.reports {
        log_changes(&binding.rule, name, report);
        send_events(binding, services, report);
        parent =
            course.binding.parents.get(name)?.filter(|newer| newer.uid() == parent.uid()).unwrap_or(parent);
    }
    let staging = if farewell.is_none() { Some(course.staging(&parent, state.standing).await) } else { None };
    let seed = generate(&SystemRandom::new())
        .map_err(|_| ApiError::internal("the system has no source of randomness"))?;
    let facts = Facts {
        pass_cache: std::mem::take(&mut state.pass_cache),
        is_unfamiliar: state.is_unfamiliar,
        staging,
        farewell,
        peers: services.peers.borrow().below(rule),
        fight: state.fights.failure(now).map(|(failure, _)| failure.clone()),
        ..Facts::new(parent.clone(), Timestamp::now(), seed.expose())
    };
    let mut backend = Live::new(binding, &parent, &state.replies, services.pass_timeout);
    backend.is_farewell = farewell.is_some();
    let yield_worker = async {
        _ = tokio::time::timeout(SLOW, backend.calling.notified()).await;
        drop(worker);
        std::future::pending().await
    };
    let mut report = tokio::select! {
        biased;
        report = driver::run(rule, &backend, facts) => report,
        never = yield_worker => never,
    };
    let mut traces = backend.into_traces();
    if report.verdict.phase != Phase::Ignored {
        services.metrics.pass(rule, &report, &traces.calls, started.elapsed());
        services.tracer.iter().for_each(|tracer| tracer.record(rule, &report, started));
    }
    let has_strayed = farewell.is_none() && course.learn(&mut state.standing, &mut report);
    state.ticket = (!report.verdict.withheld.is_empty()).then(|| services.waiting.enter(&report.parent));
    if farewell.is_some() {
        stats.rollout.see_nothing(course, name);
    } else if !has_strayed {
        stats.rollout.see(course, &report, &traces.calls, withdrawn.is_unfinished);
    }
    send_events(binding, services, &report);
    // What an abandoned version has left undone is counted, logged and retried with the parent's own troubles.
    traces.interests.append(&mut withdrawn.interests);
    for (_, Report { verdict, .. }) in withdrawn.reports {
        report.verdict.failures.extend(verdict.failures);
        report.verdict.holds.extend(verdict.holds);
        report.verdict.stale |= verdict.stale;
        if withdrawn.is_unfinished && report.verdict.phase == Phase::Ignored {
            report.verdict.phase = verdict.phase;
        }
    }
    if !report.verdict.stale {
        state.counted = stats.counts.count(&report);
        stats.failures.note(&report, &mut state.logged);
        state.is_unfamiliar = false;
    }
    if let Some(failure) = report.verdict.failures.first() {
        stats.note(name, failure.to_string());
    }
    let (mut schedule, is_fighting) = state.learn(rule, &mut report, traces);
    schedule.again_at = has_strayed.then_some(now).or(schedule.again_at);
    let is_held = |name: &str| name == rule.finalizer_name();
    schedule.leaves_traces = report.parent.finalizers().any(is_held) || rule.needs_records();

    log_changes(rule, name, &report);
    if let Some((failure, _)) = state.fights.failure(now).filter(|_| is_fighting) {
        warn!(rule = rule.name, parent = %name, detail = failure.message, "contested");
        services.metrics.fight(&rule.name);
    }
    log_troubles(rule, name, &report, &mut state.troubles);
    Ok((Some(state).filter(|_| !matches!(report.verdict.phase, Phase::Ignored | Phase::Released)), schedule))
}

fn send_events(binding: &Binding, services: &Services, report: &Report) {
    for event in report.events() {
        services.recorder.send(&binding.cluster, &binding.rule.field_manager(), &report.parent, event);
    }
}

/// Gives the state of a parent that is left to another shard.
fn cede(rule: &Rule, services: &Services, stats: &RuleStats, parent: &Arc<Object>) -> Option<ParentState> {
    let older_shards = services.registry.as_ref()?.borrow().clone();
    let keeper = rule.names().find_map(|name| older_shards.keeper_of(name, parent))?;
    let (ceded, is_first) = stats.counts.cede(keeper);
    if is_first {
        warn!(rule = rule.name, parent = %parent.name(), keeper, "shards overlap");
    }
    let mut state = ParentState::of(parent.uid());
    state.ceded = Some(Box::new(ceded));
    Some(state)
}

fn log_changes(rule: &Rule, parent: &Name, report: &Report) {
    for change in &report.changes {
        let action = change.action.as_str();
        match change.action {
            Action::AddedFinalizer | Action::RemovedFinalizer | Action::WroteStatus => {
                info!(rule = rule.name, %parent, "{action}")
            }
            _ => {
                let object = report.verdict.secrets.mask(&change.key.to_string());
                info!(rule = rule.name, %parent, step = change.step.map(|at| &rule.steps[at].id), object, "{action}")
            }
        }
    }
}

/// Says what is wrong when it first is, and not again on each retry.
fn log_troubles(rule: &Rule, parent: &Name, report: &Report, logged: &mut u64) {
    let verdict = &report.verdict;
    for warning in verdict.warnings.iter().filter(|warning| warning.reason == SERVER_WARNING) {
        // The message starts with the name of the object.
        if warning.message.split_once(": ").is_some_and(|(_, text)| is_new_warning(text)) {
            warn!(rule = rule.name, %parent, detail = warning.message, "the API server warns");
        }
    }
    let undone = || verdict.warnings.iter().filter(|warning| warning.reason != SERVER_WARNING);
    if verdict.stale {
        return;
    }
    let held = if let Phase::Finalizing(reasons) = &verdict.phase { reasons.as_slice() } else { &[] };
    let mut hasher = DefaultHasher::new();
    (held, &verdict.strays).hash(&mut hasher);
    undone().for_each(|warning| warning.message.hash(&mut hasher));
    verdict.failures.iter().for_each(|failure| (&failure.step, &failure.message).hash(&mut hasher));
    if std::mem::replace(logged, hasher.finish()) == *logged {
        return;
    }
    for failure in &verdict.failures {
        let source = Some(&failure.source).filter(|source| **source != failure.step);
        warn!(rule = rule.name, %parent, step = failure.step, source, reason = failure.reason, error = failure.message, "failed");
    }
    for warning in undone() {
        warn!(rule = rule.name, %parent, reason = warning.reason, detail = warning.message, "left undone");
    }
    if !held.is_empty() {
        info!(rule = rule.name, %parent, by = held.join("; "), "deletion held");
    }
    for (step, object) in &verdict.strays {
        let object = verdict.secrets.mask(&object.to_string());
        warn!(rule = rule.name, %parent, step, object, "{LEFT_IN_PLACE}");
    }
}
