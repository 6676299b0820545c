//! What one pass tells of a parent's health, and of what it changed.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;

use super::aspect::{self};
use super::changes::{self, Changes, Touch, Was};
use super::health::{Health, Problem, Severity};
use crate::driver::{Action, Change, Report};
use crate::object::{Object, hash_of, items, tracking};
use crate::plan::Ground;
use crate::rule::{Rule, StepId};

#[derive(Clone)]
pub struct HealthObservation {
    pub parent: Arc<Object>,
    pub version: String,
    /// The plan that the pass ran under has let its version reach this parent.
    pub is_covered: bool,
    pub(super) changed: Changes,
    pub(super) withheld: Changes,
    /// It has changed something that will take a moment to show in any status.
    pub(super) may_lag: bool,
    /// It has created these objects of custom kinds, which may yet get a status.
    pub(super) silent: BTreeSet<String>,
    /// It has deleted the parent, and nobody had asked for that.
    pub(super) has_deleted_parent: bool,
    /// These are the parent as the pass found it, and as it left it.
    pub(super) authored: [Authored; 2],
    /// A pass that must run again tells nothing of health.
    pub(super) health: Option<Health>,
}

/// Hashes of what a parent's author writes.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Authored {
    pub whole: u64,
    /// This leaves out the metadata and the number of replicas, which other controllers change too.
    pub spec: u64,
}

impl HealthObservation {
    /// `rule` made the pass and these calls, and `newest` says what else counts as healthy.
    pub fn of(
        rule: &Rule,
        newest: &Rule,
        report: &Report,
        calls: &[(StepId, bool)],
        is_covered: bool,
    ) -> Self {
        let mut changed = changes::made(rule, report);
        let called = calls.iter().map(|(at, _)| aspect::of_failure(&rule.steps[*at].id, None));
        changed.extend(called.map(|aspect| (aspect, Touch { was: Was::Absent, mark: None })));
        let health = (!report.verdict.stale).then(|| Health::of(rule, newest, report));
        // The status of a pod's workload goes on saying that all is well, unless it has pods to replace.
        let is_replacing =
            health.iter().flat_map(|health| health.problems.keys()).any(|name| aspect::is_object(name));
        let restarts = |change: &Change| change.action == Action::Deleted && change.key.kind.is("", "Pod");
        let own = || report.changes.iter().filter(|change| change.key == report.parent.key());
        let left = own().filter_map(|change| change.after.as_ref()).next_back();
        Self {
            parent: report.parent.clone(),
            version: rule.version.clone(),
            is_covered,
            changed,
            withheld: changes::withheld(rule, report),
            may_lag: report.changes.iter().any(|change| may_lag(change) || restarts(change) && !is_replacing),
            silent: report.changes.iter().filter_map(|change| silent(rule, change)).collect(),
            has_deleted_parent: own()
                .any(|own| own.action == Action::Deleted && own.ground == Some(Ground::Counted)),
            authored: [
                own().find_map(|change| change.before.as_ref()).unwrap_or(&report.parent),
                left.unwrap_or(&report.parent),
            ]
            .map(|parent| Authored::of(&rule.with_defaults(parent))),
            health,
        }
    }

    pub fn failed(rule: &Rule, parent: Arc<Object>, cause: &str, is_covered: bool) -> Self {
        let problem = Problem { severity: Severity::Failed, cause: cause.into() };
        let problems = [(aspect::of_failure("parent", None), problem)].into();
        Self {
            health: Some(Health { problems, ..Health::default() }),
            ..Self::plain(rule, parent, is_covered)
        }
    }

    /// Returns an observation of a pass that has done nothing, and found nothing wrong.
    pub fn plain(rule: &Rule, parent: Arc<Object>, is_covered: bool) -> Self {
        let (changed, withheld, may_lag, silent, has_deleted_parent) = Default::default();
        let (version, health) = (rule.version.clone(), Some(Health::default()));
        let authored = [Authored::of(&parent); 2];
        Self {
            parent,
            version,
            is_covered,
            changed,
            withheld,
            may_lag,
            silent,
            has_deleted_parent,
            authored,
            health,
        }
    }
}

impl Authored {
    fn of(parent: &Object) -> Self {
        let hash = |map: &Value, is_left_out: &dyn Fn(&str) -> bool| {
            hash_of(
                map.as_object()
                    .into_iter()
                    .flatten()
                    .filter(|(key, _)| !is_left_out(key))
                    .collect::<Vec<_>>(),
            )
        };
        let (value, metadata) = (parent.value(), &parent.value()["metadata"]);
        let spec = hash_of((
            hash(value, &|key| ["metadata", "spec", "status"].contains(&key)),
            hash(&value["spec"], &|key| key == "replicas"),
        ));
        let notes = ["labels", "annotations"].map(|field| hash(&metadata[field], &tracking::is_mark));
        Self { whole: hash_of((spec, &value["spec"]["replicas"], notes)), spec }
    }
}

fn silent(rule: &Rule, change: &Change) -> Option<String> {
    let is_new = matches!(change.action, Action::Created | Action::Recreated);
    let at = change.step.filter(|_| is_new && change.key.kind.is_custom())?;
    Some(aspect::of_object(&rule.steps[at].id, &change.key))
}

fn may_lag(change: &Change) -> bool {
    let (Some(before), Some(after)) = (&change.before, &change.after) else { return false };
    let status = &after.value()["status"];
    let mut observers = items(&status["conditions"]).iter().chain([status]);
    change.step.is_some()
        && after.kind().is_custom()
        && status.is_object()
        && before.value()["metadata"]["generation"] != after.value()["metadata"]["generation"]
        && observers.all(|observer| observer["observedGeneration"].is_null())
}
