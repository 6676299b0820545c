//! What the supervisor publishes after each step, and the status that follows from it.

use std::sync::Arc;
use std::time::Duration;

use super::refusal::Refusal;
use crate::controller::{Health, Leadership, Worksite};
use crate::telemetry::status::{Cause, RuleStatus, Status};

#[derive(Default)]
pub struct Snapshot {
    /// The rules that run, and those whose sources are known to be wrong.
    pub(super) rules: Vec<RuleView>,
    pub(super) is_settled: bool,
}

pub(super) struct RuleView {
    pub name: String,
    pub is_current: bool,
    pub refusal: Option<Arc<Refusal>>,
    pub worksite: Option<Arc<Worksite>>,
}

impl Snapshot {
    fn worksites(&self) -> impl Iterator<Item = &Worksite> {
        self.rules.iter().filter_map(|rule| rule.worksite.as_deref())
    }

    pub fn status(&self, leadership: &Leadership) -> Status {
        let (is_leader, is_leading) = (leadership.fence.is_open(), leadership.term().is_some());
        Status {
            is_leader,
            is_idle: self.is_settled
                && is_leader == is_leading
                && self.worksites().all(|worksite| worksite.is_idle(is_leader)),
            rules: self.rules.iter().map(|rule| rule.status(is_leading)).collect(),
        }
    }

    /// Whether some rule runs, and none waits for a list.
    pub fn is_synced(&self) -> bool {
        self.is_settled
            && self.worksites().next().is_some()
            && self.worksites().all(|worksite| worksite.health() != Health::Starting)
    }

    /// Says what has been wrong for longer than this, if a restart may cure it.
    pub fn stall(&self, limit: Duration) -> Option<String> {
        self.worksites().find_map(|worksite| worksite.stall(limit))
    }
}

impl RuleView {
    fn status(&self, is_leading: bool) -> RuleStatus {
        let mut status = match &self.worksite {
            Some(worksite) => worksite.status(is_leading),
            None => {
                let cause =
                    |refusal: &Arc<Refusal>| Cause { kind: String::new(), reason: refusal.reason().into() };
                RuleStatus { causes: self.refusal.iter().map(cause).collect(), ..RuleStatus::default() }
            }
        };
        // A refused edit must not hide that the running version is in trouble too.
        let errors = self.refusal.iter().map(ToString::to_string).chain(status.error.take());
        status.error = errors.reduce(|refusal, trouble| format!("{refusal}\n{trouble}"));
        RuleStatus { name: self.name.clone(), is_current: self.is_current, ..status }
    }
}
