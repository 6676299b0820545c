//! Stand-ins for parents and passes, which the life cycle's simulation uses too.

mod pacing;

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::json;

use super::changes::{Changes, Foreseen, Touch, Was};
use super::health::{Health, Problem, Severity};
use super::*;
use crate::object::Object;
use crate::object::version_mark::VersionMark;
use crate::plan::Staging;
use crate::rule::Rule;

const STEP: &str = "children.web";
const OBJECT: &str = "children.web#1";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Condition {
    Well,
    /// Its workload has no replicas.
    Idle,
    /// Its workload is not ready.
    Sick,
    Failing,
    /// The API server fails its passes.
    Unreachable,
    Paused,
}

/// A parent with one workload.
#[derive(Clone)]
pub struct Site {
    pub parent: Arc<Object>,
    /// The workload was last made from this.
    pub content: Option<String>,
    pub mark: Option<VersionMark>,
    pub condition: Condition,
    /// Another of its steps fails under every version.
    pub has_side_failure: bool,
}

impl Site {
    pub fn new(number: usize, created: i64) -> Self {
        let metadata = json!({
            "name": format!("p{number}"),
            "uid": format!("uid-{number}"),
            "labels": {"tier": if number % 10 == 3 { "dev" } else { "live" }},
            "creationTimestamp": Timestamp::from_second(created).unwrap().to_string(),
        });
        let parent = Arc::new(json!({"apiVersion": "a.b/v1", "kind": "A", "metadata": metadata}).into());
        Self { parent, content: None, mark: None, condition: Condition::Well, has_side_failure: false }
    }

    fn changes(&self, content: &str) -> Changes {
        let was = match self.condition {
            _ if self.content.is_none() => Was::Absent,
            Condition::Sick => Was::Ailing,
            Condition::Idle => Was::Idle,
            _ => Was::Running,
        };
        let is_due = self.content.as_deref() != Some(content) && self.condition != Condition::Paused;
        is_due.then(|| (OBJECT.into(), Touch { was, mark: self.mark.clone() })).into_iter().collect()
    }

    fn health(&self) -> Health {
        let mut health = Health { is_left_alone: self.condition == Condition::Paused, ..Health::default() };
        let mut fail = |aspect: &str, severity| {
            health.problems.insert(
                aspect.into(),
                Problem { severity, cause: format!("{:?}", self.condition), object: None },
            )
        };
        match self.condition {
            Condition::Well | Condition::Idle | Condition::Paused => None,
            Condition::Sick => fail(OBJECT, Severity::Unready),
            Condition::Failing => fail("children.web!1", Severity::Failed),
            Condition::Unreachable => fail("children.web!1", Severity::Passing),
        };
        self.has_side_failure.then(|| fail("children.side!", Severity::Failed));
        health.idle.extend((self.condition == Condition::Idle).then(|| OBJECT.into()));
        health.running.extend((self.condition == Condition::Well).then(|| OBJECT.into()));
        let mark = self.mark.clone().filter(|mark| mark.watched && !health.problems.is_empty());
        health.marks.extend(mark.map(|mark| (STEP.into(), mark)));
        health
    }

    pub fn foresee(&self, content: &str, forecast: &mut Forecast) {
        let changes = self.changes(content);
        let health = Some(self.health()).filter(|health| changes.is_empty() && !health.marks.is_empty());
        forecast.parents.insert(self.parent.name(), Foreseen { changes, health: health.map(Box::new) });
    }

    /// Runs a pass that wants this content. `settle` is told whether it has written, and gives the condition afterwards.
    /// The flag that is returned says that the write was withheld.
    pub fn pass(
        &mut self,
        (rule, is_covered, staging): (&Rule, bool, &Staging),
        content: &str,
        clock: Timestamp,
        settle: impl FnOnce(&Self, bool) -> Condition,
    ) -> (HealthObservation, bool) {
        let (changes, mut seen) =
            (self.changes(content), HealthObservation::plain(rule, self.parent.clone(), is_covered));
        let may_write = match self.content {
            Some(_) => staging.may_change(STEP, self.mark.as_ref(), clock),
            None => staging.may_add(&[], clock),
        };
        let is_written = may_write && !changes.is_empty();
        if is_written {
            self.mark = Some(staging.mark_for(|| self.condition != Condition::Sick, self.mark.as_ref()));
            self.content = Some(content.into());
        }
        *(if may_write { &mut seen.changed } else { &mut seen.withheld }) = changes;
        self.condition = settle(self, is_written);
        seen.health = Some(self.health());
        let is_withheld = !seen.withheld.is_empty();
        (seen, is_withheld)
    }
}
