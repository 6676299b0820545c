//! A parent's health as one pass has found it, by [aspect].

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::aspect::{self, READY, TEST};
use crate::driver::{Action, Report};
use crate::object::patch::Record;
use crate::object::provenance::Provenance;
use crate::object::version_mark::VersionMark;
use crate::object::{Activity, Object, ObjectKey, Readiness, hash_of};
use crate::plan::{Failure, Phase, State, Verb};
use crate::rule::{Constants, Rule, Section, Step};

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

#[derive(Clone, Default)]
pub struct Health {
    /// No version would write anything for this parent.
    pub is_left_alone: bool,
    /// The key is an [aspect]. One that is well has no entry.
    pub problems: BTreeMap<String, Problem>,
    /// These objects run nothing, or not what their spec says.
    pub idle: BTreeSet<String>,
    /// These objects are workloads that run their spec, and are healthy.
    pub running: BTreeSet<String>,
    /// A parent with a problem lists here, by step, the marks of the roll-outs that have watched it.
    pub marks: Vec<(String, VersionMark)>,
    pub is_held: bool,
    /// These checks stand behind a write that waits for the roll-out, and the parent may never have passed them.
    pub unpassed: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    pub severity: Severity,
    pub cause: String,
    /// This is a hash of the UID of the object that has it, if one does.
    pub object: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// The object is healthy, and the rule has yet to replace its pods.
    Outdated,
    /// The API server has failed, which says little of the parent.
    Passing,
    Unready,
    Failed,
}

impl Health {
    pub fn of(rule: &Rule, newest: &Rule, report: &Report) -> Self {
        let (verdict, mut health) = (&report.verdict, Self::default());
        if verdict.phase != Phase::Reconciled {
            health.is_left_alone = !matches!(verdict.phase, Phase::Ignored | Phase::Released);
            return health;
        }
        let objects = objects(rule, report);
        let replaces_pods = rule.deletes().any(|(_, delete)| delete.target.place.kind.is("", "Pod"));
        let mut is_paused = false;
        for (name, (_, object)) in &objects {
            let problem = |severity, why| Problem {
                severity,
                cause: format!("{}: {why}", object.key()),
                object: Some(hash_of(object.uid())),
            };
            match (problem_with(object), Activity::of(object)) {
                (Some((severity, why)), _) => {
                    _ = health.problems.insert(name.clone(), problem(severity, why))
                }
                (None, Activity::Outdated) if replaces_pods => {
                    let why = "its pods have not all been replaced".into();
                    health.problems.insert(name.clone(), problem(Severity::Outdated, why));
                }
                (None, Activity::Idle | Activity::Outdated) => {
                    is_paused |= object.readiness() != Readiness::Ready
                        && !object.kind().is("", "PersistentVolumeClaim");
                    health.idle.insert(name.clone());
                }
                (None, Activity::Running) => _ = health.running.insert(name.clone()),
                (None, Activity::Inert) => {}
            }
        }
        health.note_steps(rule, report);
        if !verdict.withheld.is_empty() {
            health.unpassed = unpassed_checks(rule, report);
        }
        // A hold is the guard at work, which loses nothing and has its own way out.
        health.is_held = !verdict.holds.is_empty();
        let unready = |cause: String| Problem { severity: Severity::Unready, cause, object: None };
        if !report.is_ready() && !health.is_held && !is_paused {
            health
                .problems
                .insert(READY.into(), unready(format!("it waits for {}", verdict.waiting.join(", "))));
        }
        if let Some(test) = newest.pacing.as_ref().and_then(|pacing| pacing.healthy.as_ref())
            && !test.eval(&Constants::new(&newest.params, report.parent.value())).unwrap_or(false)
        {
            health.problems.insert(TEST.into(), unready(format!("`{}` does not hold", test.text())));
        }
        for Problem { cause, .. } in health.problems.values_mut() {
            *cause = verdict.secrets.mask(cause);
            cause.truncate(cause.floor_char_boundary(MAX_CAUSE_BYTES));
        }
        if !health.problems.is_empty() {
            let marks = objects
                .values()
                .filter_map(|(step, object)| Some((step, mark_on(rule, Some(step), object)?)));
            health.marks =
                marks.filter(|(_, mark)| mark.watched).map(|(step, mark)| (step.id.clone(), mark)).collect();
        }
        health
    }

    /// Adds the failures, and the children that await their first status.
    fn note_steps(&mut self, rule: &Rule, report: &Report) {
        let mut failed = BTreeSet::new();
        for outcome in
            report.verdict.steps.iter().filter(|outcome| !rule.steps[outcome.step].section.is_lazy())
        {
            let step = &rule.steps[outcome.step];
            for element in &outcome.elements {
                failed.extend(element.failure.as_ref().map(|_| &step.id));
                match (&element.failure, element.child.as_ref().map(|child| (child.key(), child.readiness())))
                {
                    (_, Some((_, Readiness::Failed { .. }))) => {}
                    (Some(failure), _) => self.note_failure(&step.id, element.key.as_ref(), failure),
                    (None, Some((key, Readiness::Silent)))
                        if step.ready.is_none() && element.state == State::Unready =>
                    {
                        let problem = Problem {
                            severity: Severity::Unready,
                            cause: format!("{key}: {}", element.why),
                            object: element.child.as_ref().map(|child| hash_of(child.uid())),
                        };
                        self.problems.insert(aspect::of_object(&step.id, &key), problem);
                    }
                    (None, _) => {}
                }
            }
        }
        for failure in report.verdict.failures.iter().filter(|failure| !failed.contains(&failure.step)) {
            self.note_failure(&failure.step, None, failure);
        }
    }

    fn note_failure(&mut self, step: &str, key: Option<&ObjectKey>, failure: &Failure) {
        let is_passing =
            !matches!(failure.verb, Verb::Call | Verb::Check) && PASSING.contains(&failure.reason.as_str());
        let severity = if is_passing { Severity::Passing } else { Severity::Failed };
        if !failure.is_hold() {
            let problem = || Problem { severity, cause: failure.to_string(), object: None };
            self.problems.entry(aspect::of_failure(step, key)).or_insert_with(problem);
        }
    }

    /// Lists the aspects that a change could not make worse.
    pub fn ailments(&self) -> impl Iterator<Item = &str> {
        let ailing = self.problems.iter().filter(|(_, problem)| problem.severity > Severity::Outdated);
        ailing.map(|(aspect, _)| aspect.as_str())
    }

    pub fn is_in_doubt(&self) -> bool {
        self.problems.values().any(|problem| problem.severity == Severity::Passing)
    }

    /// Tells whether it has workloads, and all of them are unhealthy.
    pub fn is_down(&self) -> bool {
        self.running.is_empty() && self.ailments().any(aspect::is_object)
    }
}

/// Returns the parent's children and targets by aspect. The children of a step that could not run count too.
fn objects<'r>(rule: &'r Rule, report: &'r Report) -> BTreeMap<String, (&'r Step, &'r Arc<Object>)> {
    let tracked = report.children.iter().filter(|child| !child.is_deleting());
    let tracked = tracked.filter_map(|child| Some((&rule.steps[rule.child(child.step()?)?.0], child)));
    let seen = report.verdict.steps.iter().flat_map(|outcome| {
        outcome
            .elements
            .iter()
            .filter_map(|element| Some((&rule.steps[outcome.step], element.child.as_ref()?)))
    });
    let removals =
        report.changes.iter().filter(|change| matches!(change.action, Action::Deleted | Action::Released));
    let removed: BTreeSet<_> = removals.map(|change| &change.key).collect();
    let all = tracked.filter(|(_, child)| !removed.contains(&child.key())).chain(seen);
    all.map(|(step, object)| (aspect::of_object(&step.id, &object.key()), (step, object))).collect()
}

/// Lists the blocked checks that a missing child stands behind. A child that exists, or a patch that may, shows that
/// the parent has passed the checks before it.
fn unpassed_checks(rule: &Rule, report: &Report) -> Vec<String> {
    let with_children: BTreeSet<_> =
        report.children.iter().filter_map(|child| Some(rule.child(child.step()?)?.0)).collect();
    let writing = rule.steps.entries().filter(|(_, step)| step.section.writes_its_value()).map(|(at, _)| at);
    let (missing, present): (Vec<_>, Vec<_>) =
        writing.partition(|at| rule.steps[*at].section == Section::Children && !with_children.contains(at));
    let [missing, present] = [missing, present].map(|mut rest| {
        let mut earlier = BTreeSet::new();
        while let Some(step) = rest.pop().map(|at| &rule.steps[at]) {
            rest.extend(step.after.iter().chain(&step.guards).filter(|at| earlier.insert(**at)));
        }
        earlier
    });
    let blocked = report.verdict.steps.iter().filter(|outcome| outcome.state == State::Blocked);
    blocked
        .filter(|outcome| missing.contains(&outcome.step) && !present.contains(&outcome.step))
        .map(|outcome| &rule.steps[outcome.step])
        .filter(|step| step.section == Section::Checks)
        .map(|step| aspect::of_failure(&step.id, None))
        .collect()
}

/// Judges an object by its kind, whatever its step's `ready` says.
pub fn problem_with(object: &Object) -> Option<(Severity, String)> {
    match (object.readiness(), Activity::of(object)) {
        (Readiness::Failed { cause, .. }, _) => Some((Severity::Failed, cause)),
        (Readiness::Ready | Readiness::Silent, _) | (_, Activity::Idle) => None,
        // Its readiness asks for updated pods, which say nothing of its health.
        (_, Activity::Outdated) if object.kind().is("apps", "DaemonSet") => {
            let unavailable =
                object.value()["status"]["numberUnavailable"].as_i64().filter(|count| *count > 0);
            unavailable.map(|count| (Severity::Unready, format!("status.numberUnavailable is {count}")))
        }
        (Readiness::Unready(why), _) => Some((Severity::Unready, why)),
    }
}

pub fn mark_on(rule: &Rule, step: Option<&Step>, object: &Object) -> Option<VersionMark> {
    match step.filter(|step| step.section == Section::Patches) {
        Some(step) => {
            let is_own =
                |record: &Record| rule.is_named(&record.author.rule) && record.author.step == step.name;
            Record::all(object)
                .into_iter()
                .filter(is_own)
                .filter_map(|record| record.written_by)
                .max_by_key(|mark| mark.since)
        }
        None => Provenance::of(object)?.written_by,
    }
}
