//! What one pass tells of a parent's health, and of what it changed.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use crate::driver::{Action, Change, Report};
use crate::object::{Name, Object, Readiness, items};
use crate::plan::{Element, Failure, Obstacle, Phase, State, Verb};
use crate::rule::{Constants, Rule, Step};

/// A parent's health has these aspects, and one for each child or patch step under the step's id. Their names are saved.
pub(super) const WORKS: &str = "works";
pub(super) const READY: &str = "ready";
const TEST: &str = "healthy";

const CALLS: &str = "calls";
const MAX_CAUSE_BYTES: usize = 400;
/// The API server may give one of these whatever it is asked.
const PASSING: [&str; 7] = [
    "Conflict",
    "InternalError",
    "PassTimedOut",
    "ServiceUnavailable",
    "Timeout",
    "TooManyRequests",
    "Unavailable",
];

/// This has the [parts](changed_parts) of each parent that the preflight expects a version to change.
pub type Forecast = HashMap<Name, BTreeSet<String>>;

#[derive(Clone)]
pub struct HealthObservation {
    pub parent: Arc<Object>,
    pub version: String,
    pub changed: BTreeSet<String>,
    /// It changed a child whose status does not say which generation it speaks of.
    pub may_lag: bool,
    /// A pass that must run again tells nothing of health, and one that left the parent alone finds no aspect.
    pub aspects: Option<Aspects>,
}

/// An aspect that is well has no problem.
pub type Aspects = BTreeMap<String, Option<Problem>>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    pub severity: Severity,
    pub cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// The API server has failed, which says little of the parent.
    Passing,
    Unready,
    Failed,
}

impl HealthObservation {
    /// `rule` made the pass, and `newest` says what else counts as healthy.
    pub fn of(rule: &Rule, newest: &Rule, report: &Report, has_called: bool) -> Self {
        let mut changed = changed_parts(rule, report);
        changed.extend(has_called.then(|| CALLS.into()));
        let aspects = match report.verdict.phase {
            _ if report.verdict.stale => None,
            Phase::Reconciled => Some(aspects(rule, newest, report)),
            _ => Some(Aspects::new()),
        };
        let may_lag = report.changes.iter().any(leaves_status_in_doubt);
        Self { parent: report.parent.clone(), version: rule.version.clone(), changed, may_lag, aspects }
    }

    pub fn failed(rule: &Rule, parent: Arc<Object>, cause: &str) -> Self {
        let problem = Problem { severity: Severity::Failed, cause: cause.into() };
        let aspects = Some(Aspects::from([(WORKS.into(), Some(problem))]));
        Self { parent, version: rule.version.clone(), changed: BTreeSet::new(), may_lag: false, aspects }
    }
}

/// Names the steps whose children a pass has changed, and `parent` or `calls` for the rest of what it did.
pub fn changed_parts(rule: &Rule, report: &Report) -> BTreeSet<String> {
    let is_real = |change: &&Change| match (change.action, &change.before, &change.after) {
        // A shadow pass does not take out a field that a manifest has dropped, so only the hash shows that.
        (Action::Marked, Some(before), Some(after)) => {
            before.annotation(&rule.hash_annotation) != after.annotation(&rule.hash_annotation)
        }
        (action, ..) => !matches!(action, Action::Marked | Action::Held),
    };
    let written = report
        .changes
        .iter()
        .filter(is_real)
        .map(|change| change.step.map_or("parent", |at| &rule.steps[at].id));
    let mut elements = report.verdict.steps.iter().flat_map(|outcome| &outcome.elements);
    let would_call = elements.any(|element| element.obstacle == Some(Obstacle::CallWithheld));
    written.chain(would_call.then_some(CALLS)).map(Into::into).collect()
}

fn leaves_status_in_doubt(change: &Change) -> bool {
    let (Some(before), Some(after)) = (&change.before, &change.after) else { return false };
    let status = &after.value()["status"];
    let mut observers = items(&status["conditions"]).iter().chain([status]);
    change.step.is_some()
        && after.kind().is_custom()
        && status.is_object()
        && before.value()["metadata"]["generation"] != after.value()["metadata"]["generation"]
        && observers.all(|observer| observer["observedGeneration"].is_null())
}

fn aspects(rule: &Rule, newest: &Rule, report: &Report) -> Aspects {
    let verdict = &report.verdict;
    let unready = |cause: String| Problem { severity: Severity::Unready, cause };
    // A hold is the guard at work, which loses nothing and has its own way out.
    let failures = verdict.failures.iter().filter(|failure| !failure.is_hold());
    let mut aspects = Aspects::from([(WORKS.into(), failures.map(problem_of).max())]);
    let is_ready = report.is_ready() || !verdict.holds.is_empty();
    aspects.insert(
        READY.into(),
        (!is_ready).then(|| unready(format!("it waits for {}", verdict.waiting.join(", ")))),
    );
    if let Some(test) = newest.pacing.as_ref().and_then(|pacing| pacing.healthy.as_ref()) {
        let holds = test.eval(&Constants::new(&newest.params, report.parent.value())).unwrap_or(false);
        aspects.insert(TEST.into(), (!holds).then(|| unready(format!("`{}` does not hold", test.text()))));
    }
    for outcome in verdict.steps.iter().filter(|outcome| rule.steps[outcome.step].section.writes_its_value())
    {
        let step = &rule.steps[outcome.step];
        let children = outcome.elements.iter().filter_map(|element| health(step, element));
        aspects.extend(children.max().map(|worst| (step.id.clone(), worst)));
    }
    for Problem { cause, .. } in aspects.values_mut().flatten() {
        *cause = verdict.secrets.mask(cause);
        cause.truncate(cause.floor_char_boundary(MAX_CAUSE_BYTES));
    }
    aspects
}

fn problem_of(failure: &Failure) -> Problem {
    let is_passing =
        !matches!(failure.verb, Verb::Call | Verb::Check) && PASSING.contains(&failure.reason.as_str());
    Problem {
        severity: if is_passing { Severity::Passing } else { Severity::Failed },
        cause: failure.to_string(),
    }
}

/// Judges a child by its kind, whatever its step's `ready` says. It returns `None` if the pass has not seen one.
fn health(step: &Step, element: &Element) -> Option<Option<Problem>> {
    let child = element.child.as_ref()?;
    let (severity, why) = match child.readiness() {
        Readiness::Silent if step.ready.is_none() && element.state == State::Unready => {
            (Severity::Unready, element.why.clone())
        }
        Readiness::Ready | Readiness::Silent => return Some(None),
        Readiness::Unready(why) => (Severity::Unready, why),
        Readiness::Failed { cause, .. } => (Severity::Failed, cause),
    };
    Some(Some(Problem { severity, cause: format!("{}: {why}", child.key()) }))
}
