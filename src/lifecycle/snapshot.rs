//! What the supervisor publishes after each step, and the status that follows from it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::refusal::Refusal;
use super::store::Archive;
use super::summary::{Counts, Phase, Rollout, Summary};
use crate::controller::{Health, Leadership, RunnerState};
use crate::object::Object;
use crate::rollout::Plan;
use crate::telemetry::status::{Cause, RolloutStatus, RuleStatus, RunState, Status};

const GRANT: &str = ". Apply the roles that `krule rbac` prints for this rule";

#[derive(Default)]
pub struct Snapshot {
    pub(super) rules: Vec<RuleView>,
    /// Each Rule object is as it was listed, and comes with the file that shadows it, if one does.
    pub(super) objects: Vec<(Arc<Object>, Option<String>)>,
    /// There is none until some rule has run.
    pub(super) archive: Option<Arc<Archive>>,
    pub(super) is_settled: bool,
    pub(super) may_be_empty: bool,
}

pub(super) struct RuleView {
    pub name: String,
    pub source: String,
    pub is_current: bool,
    /// This is the version that the source holds, if it loads.
    pub offered: Option<String>,
    /// The offered version awaits its first verdict.
    pub is_unjudged: bool,
    pub refusal: Option<Arc<Refusal>>,
    /// This plan is in effect, or will be once it has been saved.
    pub plan: Option<Arc<Plan>>,
    pub is_unsaved: bool,
    pub runner_state: Option<Arc<RunnerState>>,
}

impl Snapshot {
    fn runner_states(&self) -> impl Iterator<Item = &RunnerState> {
        self.rules.iter().filter_map(|rule| rule.runner_state.as_deref())
    }

    /// Names the rules that run, or are about to.
    pub fn rules_in_service(&self) -> BTreeSet<String> {
        let rules = self.rules.iter().filter(|rule| rule.runner_state.is_some() || rule.is_unjudged);
        rules.map(|rule| rule.name.clone()).collect()
    }

    pub fn status(&self, leadership: &Leadership) -> Status {
        let (is_leader, is_leading) = (leadership.fence.is_open(), leadership.term().is_some());
        let is_known = |rule: &&RuleView| rule.runner_state.is_some() || rule.refusal.is_some();
        Status {
            is_leader,
            is_idle: self.is_settled
                && is_leader == is_leading
                && !(is_leading && self.rules.iter().any(|rule| rule.is_unsaved))
                && self.runner_states().all(|runner_state| runner_state.is_idle(is_leader)),
            rules: self.rules.iter().filter(is_known).map(|rule| rule.status(is_leading)).collect(),
        }
    }

    /// Whether some rule runs, and none waits for a list.
    pub fn is_synced(&self) -> bool {
        self.is_settled
            && (self.may_be_empty || self.runner_states().next().is_some())
            && self.runner_states().all(|runner_state| runner_state.health() != Health::Starting)
    }

    /// Says what has been wrong for longer than this, if a restart may cure it.
    pub fn stall(&self, limit: Duration) -> Option<String> {
        self.runner_states().find_map(|runner_state| runner_state.stall(limit))
    }
}

impl RuleView {
    fn status(&self, is_leading: bool) -> RuleStatus {
        let mut status = match &self.runner_state {
            Some(runner_state) => runner_state.status(is_leading),
            None => {
                let cause =
                    |refusal: &Arc<Refusal>| Cause { kind: String::new(), reason: refusal.reason().into() };
                RuleStatus { causes: self.refusal.iter().map(cause).collect(), ..RuleStatus::default() }
            }
        };
        // A standby's roll-outs stand still, and say nothing of the leader's.
        let rollout =
            self.plan.as_ref().filter(|_| is_leading).and_then(|plan| Some((plan, Rollout::of(plan)?)));
        let halt = rollout
            .iter()
            .filter(|(_, rollout)| rollout.halt.is_some())
            .map(|(_, rollout)| rollout.describe(&self.name));
        // A refused edit must not hide that the running version is in trouble too.
        let errors = self.refusal.iter().map(ToString::to_string).chain(halt).chain(status.error.take());
        status.error = errors.reduce(|refusal, trouble| format!("{refusal}\n{trouble}"));
        status.rollout = rollout.map(|(plan, rollout)| {
            let (moved, parents) = rollout.progress();
            RolloutStatus {
                stable: plan.stable().text_version.clone(),
                moved,
                parents,
                is_halted: rollout.halt.is_some(),
            }
        });
        RuleStatus { name: self.name.clone(), is_current: self.is_current, ..status }
    }

    /// It has counts of parents only while those are whole.
    pub(super) fn summary(&self) -> Summary {
        let status =
            self.runner_state.as_ref().map(|runner_state| runner_state.status(true)).unwrap_or_default();
        let has_swept = self.runner_state.as_ref().is_some_and(|runner_state| runner_state.has_swept())
            && status.state != RunState::Starting;
        let rollout = self.plan.as_deref().and_then(Rollout::of);
        let stable = rollout.as_ref().and_then(|rollout| Some(rollout.versions.first()?.version.clone()));
        let summary = Summary {
            source: self.source.clone(),
            running_version: stable.or_else(|| Some(self.plan.as_ref()?.newest.text_version.clone())),
            offered_version: self.offered.clone(),
            rollout,
            held: if has_swept { status.held } else { 0 },
            waiting: if has_swept { status.waiting } else { 0 },
            parents: has_swept.then(|| Counts {
                total: status.parents.iter().sum(),
                ready: status.parents_that_are("ready"),
                failed: status.parents_that_are("failed"),
                held: status.holders,
            }),
            ..Summary::default()
        };
        let held = self.plan.as_ref().map_or(0, |plan| plan.progress.held);
        let (state, message) = match (self.refusal.as_deref(), &summary.rollout) {
            _ if self.is_unjudged => (Phase::Pending, "the offered version is being judged".into()),
            (Some(refusal @ Refusal::Undecided(_)), _) => (Phase::Waiting, refusal.to_string()),
            (Some(refusal @ (Refusal::Broken(_) | Refusal::Invalid(_))), _) => {
                (Phase::Broken, refusal.to_string())
            }
            (Some(refusal), _) => (Phase::Refused, refusal.to_string()),
            (_, Some(rollout)) if rollout.halt.is_some() => (Phase::Halted, rollout.describe(&self.name)),
            _ if matches!(status.state, RunState::Waiting | RunState::Degraded) => {
                let is_denied = status.causes.iter().any(|cause| cause.reason == "Forbidden");
                (Phase::Waiting, status.error.unwrap_or_default() + if is_denied { GRANT } else { "" })
            }
            _ if held > 0 => {
                let cure = format!("Undo the change, or run `krule approve {}`", self.name);
                (
                    Phase::Waiting,
                    format!("the guard holds a part of the change for {held} of the parents. {cure}"),
                )
            }
            (_, Some(rollout)) => (Phase::RollingOut, rollout.describe(&self.name)),
            _ if !has_swept || self.is_unsaved => (Phase::Pending, "its parents are being reconciled".into()),
            _ if !status.denials.is_empty() => {
                (Phase::Waiting, format!("krule {}{GRANT}", status.denials.join(", and ")))
            }
            _ => (Phase::Running, status.error.unwrap_or_default()),
        };
        summary.with(state, message)
    }
}
