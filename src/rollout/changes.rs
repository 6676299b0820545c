//! What a version changes in a parent, or would change.

use std::collections::{BTreeMap, HashMap};

use super::health::{Health, mark_on, problem_with};
use super::{Coverage, aspect};
use crate::driver::{Action, Change, Report};
use crate::object::hold::{Cause, Hold};
use crate::object::version_mark::VersionMark;
use crate::object::{Activity, Name, Object, ObjectKey};
use crate::plan::Obstacle;
use crate::rule::{Rule, StepId};

/// This stands for the step of a write that has none, such as one to the status.
const NO_STEP: &str = "parent";

/// The key is an [aspect].
pub type Changes = BTreeMap<String, Touch>;

#[derive(Clone)]
pub struct Touch {
    pub was: Was,
    pub mark: Option<VersionMark>,
}

/// What an object was before the change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Was {
    Absent,
    Inert,
    /// It runs nothing, before the change or after it.
    Idle,
    Running,
    Ailing,
    /// The guard keeps the change from it.
    Held,
}

impl Touch {
    /// Names what a change to this aspect proves, if it goes well. To update a step's objects is not to create them.
    pub fn proof(&self, aspect: &str) -> String {
        format!("{}{}", aspect::step(aspect), if self.was == Was::Absent { "+" } else { "" })
    }
}

/// What the preflight expects of a version.
#[derive(Default)]
pub struct Forecast {
    pub(super) parents: HashMap<Name, Foreseen>,
    pub coverage: Coverage,
}

pub(super) struct Foreseen {
    pub changes: Changes,
    /// A parent has this if it needs no change, and is unwell after an earlier roll-out.
    pub health: Option<Box<Health>>,
}

impl Forecast {
    /// Takes in a shadow pass of the version.
    pub fn note(&mut self, rule: &Rule, report: &Report) {
        let changes = made(rule, report);
        let health = changes.is_empty().then(|| Health::of(rule, rule, report));
        let health = health.filter(|health| !health.marks.is_empty()).map(Box::new);
        self.parents.insert(report.parent.name(), Foreseen { changes, health });
        self.coverage.note(rule, report);
    }

    pub fn add(&mut self, more: Self) {
        self.parents.extend(more.parents);
        self.coverage.add(&more.coverage);
    }

    pub fn has_changes(&self) -> bool {
        self.parents.values().any(|foreseen| !foreseen.changes.is_empty())
    }
}

/// Lists what a pass has written, what the guard has kept it from writing, and the calls that a preview has left out.
pub(super) fn made(rule: &Rule, report: &Report) -> Changes {
    let is_real = |change: &&Change| match (change.action, &change.before, &change.after) {
        // A shadow pass does not take out a field that a manifest has dropped, so only the hash shows that.
        (Action::Marked, Some(before), Some(after)) => {
            before.annotation(&rule.hash_annotation) != after.annotation(&rule.hash_annotation)
        }
        (action, ..) => !matches!(action, Action::Marked | Action::Held),
    };
    let plain = |was| Touch { was, mark: None };
    let written = |change: &Change| match change.action {
        Action::AddedFinalizer | Action::RemovedFinalizer | Action::WroteStatus => {
            (aspect::of_failure(NO_STEP, None), plain(Was::Inert))
        }
        _ => touch(rule, change.step, &change.key, change.before.as_deref(), change.after.as_deref()),
    };
    let held = report.verdict.holds.iter().filter(|(_, hold)| is_for_a_change(hold));
    let held = held.map(|(key, _)| (aspect::of_object(NO_STEP, key), plain(Was::Held)));
    let calls = report.verdict.steps.iter().filter(|outcome| {
        outcome.elements.iter().any(|element| element.obstacle == Some(Obstacle::CallWithheld))
    });
    let calls =
        calls.map(|outcome| (aspect::of_failure(&rule.steps[outcome.step].id, None), plain(Was::Absent)));
    // Of two writes to one object, the first has found it as it was.
    report.changes.iter().filter(is_real).rev().map(written).chain(held).chain(calls).collect()
}

pub(super) fn withheld(rule: &Rule, report: &Report) -> Changes {
    let writes = report.verdict.withheld.iter();
    writes.map(|write| touch(rule, write.step, &write.key, write.live.as_deref(), None)).collect()
}

fn is_for_a_change(hold: &Hold) -> bool {
    matches!(hold.cause, Cause::Rule | Cause::Order)
}

fn touch(
    rule: &Rule,
    at: Option<StepId>,
    key: &ObjectKey,
    before: Option<&Object>,
    after: Option<&Object>,
) -> (String, Touch) {
    let step = at.map(|at| &rule.steps[at]);
    let stays_idle = after.is_none_or(|after| Activity::of(after) == Activity::Idle);
    let was = match before.map(|before| (Activity::of(before), problem_with(before))) {
        None if after.is_some() && stays_idle => Was::Idle,
        None => Was::Absent,
        Some((_, Some(_))) => Was::Ailing,
        Some((Activity::Inert, _)) => Was::Inert,
        Some((Activity::Idle, _)) if stays_idle => Was::Idle,
        Some(_) => Was::Running,
    };
    let mark = before.and_then(|before| mark_on(rule, step, before));
    (aspect::of_object(step.map_or(NO_STEP, |step| &step.id), key), Touch { was, mark })
}
