//! What one pass tells of a parent's health, and of what it changed.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;

use super::aspect::{self};
use super::changes::{self, Changes, Touch, Was};
use super::health::{Health, Problem, Severity, problem_with};
use crate::driver::{Action, Change, Report};
use crate::object::patch::Record;
use crate::object::provenance::Provenance;
use crate::object::{Activity, Object, hash_of, items, tracking};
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
    /// It has deleted the parent or its last workload, and nobody had asked for that. This says what it has deleted.
    pub(super) loss: Option<String>,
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
    /// This changes when another rule's roll-out writes the parent, or the parent is read in another version of its kind.
    /// Neither is an edit by its author.
    pub marks: u64,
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
            loss: loss(rule, report, health.as_ref()),
            authored: [
                own().find_map(|change| change.before.as_ref()).unwrap_or(&report.parent),
                left.unwrap_or(&report.parent),
            ]
            .map(|parent| Authored::of(rule, &rule.with_defaults(parent))),
            health,
        }
    }

    pub fn failed(rule: &Rule, parent: Arc<Object>, cause: &str, is_covered: bool) -> Self {
        let problem = Problem { severity: Severity::Failed, cause: cause.into(), object: None };
        let problems = [(aspect::of_failure("parent", None), problem)].into();
        Self {
            health: Some(Health { problems, ..Health::default() }),
            ..Self::plain(rule, parent, is_covered)
        }
    }

    /// Returns an observation of a pass that has done nothing, and found nothing wrong.
    pub fn plain(rule: &Rule, parent: Arc<Object>, is_covered: bool) -> Self {
        let (changed, withheld, may_lag, silent, loss) = Default::default();
        let (version, health) = (rule.version.clone(), Some(Health::default()));
        let authored = [Authored::of(rule, &parent); 2];
        Self { parent, version, is_covered, changed, withheld, may_lag, silent, loss, authored, health }
    }
}

impl Authored {
    fn of(rule: &Rule, parent: &Object) -> Self {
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
        let scale = rule.parent.definition.as_ref().and_then(|define| define.scale.as_ref());
        let replicas = scale.and_then(|scale| scale.spec.strip_prefix(".spec.")).unwrap_or("replicas");
        let spec = hash_of((
            hash(value, &|key| ["metadata", "spec", "status"].contains(&key)),
            hash_without(&value["spec"], replicas),
        ));
        let notes = ["labels", "annotations"].map(|field| hash(&metadata[field], &tracking::is_mark));
        let patches = Record::all(parent).into_iter().map(|record| record.written_by);
        let marks: Vec<_> =
            patches.chain([Provenance::of(parent).and_then(|marks| marks.written_by)]).collect();
        let count = replicas.split('.').fold(&value["spec"], |value, key| &value[key]);
        Self { marks: hash_of((marks, &value["apiVersion"])), whole: hash_of((spec, count, notes)), spec }
    }
}

/// Hashes a map without the field at a path such as `pool.size`.
fn hash_without(map: &Value, path: &str) -> u64 {
    let (name, rest) = path.split_once('.').map_or((path, None), |(name, rest)| (name, Some(rest)));
    let others = Vec::from_iter(map.as_object().into_iter().flatten().filter(|(key, _)| *key != name));
    hash_of((others, rest.map(|rest| hash_without(&map[name], rest))))
}

fn loss(rule: &Rule, report: &Report, health: Option<&Health>) -> Option<String> {
    let has_workload = health.is_some_and(|health| {
        health
            .running
            .iter()
            .chain(&health.idle)
            .chain(health.problems.keys())
            .any(|name| aspect::is_object(name))
    });
    let was_serving = |object: &Arc<Object>| {
        Activity::of(object) == Activity::Running
            && problem_with(object).is_none()
            && !object.kind().is("batch", "Job")
    };
    let is_loss = |change: &&Change| {
        (change.action, change.ground, rule.max_reload_deletions)
            == (Action::Deleted, Some(Ground::Counted), None)
            && (change.key == report.parent.key()
                || !has_workload && change.before.as_ref().is_some_and(was_serving))
    };
    let key = &report.changes.iter().find(is_loss)?.key;
    Some(
        report
            .verdict
            .secrets
            .mask(&format!("the change has deleted {key}; if you mean that, write `maxReloadDeletions`")),
    )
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
