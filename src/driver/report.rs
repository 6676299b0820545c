//! What a pass did, as data. Logs, events, metrics and diffs all derive from it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::object::{Object, ObjectKey};
use crate::plan::{self, Event, Operation, Phase, Verdict, Write, Written};
use crate::rule::Rule;

pub struct Report {
    /// The parent as the pass left it.
    pub parent: Arc<Object>,
    pub verdict: Verdict,
    /// Every write that succeeded, in order.
    pub changes: Vec<Change>,
    /// By position, for the steps that read, wrote or called.
    pub timings: BTreeMap<usize, Timing>,
}

pub struct Timing {
    pub started: Instant,
    pub ended: Instant,
    /// The part of that time in which effects of the step were under way.
    pub busy: Duration,
}

#[derive(Debug)]
pub struct Change {
    /// The position of the step that asked for it.
    pub step: Option<usize>,
    pub key: ObjectKey,
    pub did: Did,
    pub before: Option<Arc<Object>>,
    pub after: Option<Arc<Object>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Did {
    Created,
    Updated,
    /// Undid another writer's edit.
    Repaired,
    /// Changed nothing but the engine's own labels, annotations or field ownership.
    Marked,
    Recreated,
    Deleted,
    Released,
    AddedFinalizer,
    RemovedFinalizer,
    WroteStatus,
}

impl Did {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Created => "created",
            Self::Updated => "updated",
            Self::Repaired => "repaired",
            Self::Marked => "marked",
            Self::Recreated => "recreated",
            Self::Deleted => "deleted",
            Self::Released => "released",
            Self::AddedFinalizer => "added finalizer",
            Self::RemovedFinalizer => "removed finalizer",
            Self::WroteStatus => "wrote status",
        }
    }
}

impl Change {
    pub(super) fn of(rule: &Rule, step: Option<usize>, write: &Write, written: &Written) -> Self {
        let after = match written {
            Written::Stored(object) | Written::Recreated(object) => Some(object.clone()),
            Written::Terminating | Written::Gone => None,
        };
        let did = match (&write.operation, &write.live, written) {
            (Operation::Apply { .. }, None, _) => Did::Created,
            (Operation::Apply { repair, .. }, Some(before), Written::Stored(after)) => {
                match (plan::differs(before, after, &rule.hash_annotation), repair) {
                    (false, _) => Did::Marked,
                    (true, true) => Did::Repaired,
                    (true, false) => Did::Updated,
                }
            }
            (Operation::Apply { .. }, _, Written::Recreated(_)) => Did::Recreated,
            (Operation::Apply { .. } | Operation::Delete, ..) => Did::Deleted,
            (Operation::Release, ..) => Did::Released,
            (Operation::Finalizers(_), Some(parent), _) if parent.is_deleting() => Did::RemovedFinalizer,
            (Operation::Finalizers(_), ..) => Did::AddedFinalizer,
            (Operation::Status(_), ..) => Did::WroteStatus,
        };
        Self { step, key: write.key.clone(), did, before: write.live.clone(), after }
    }
}

impl Report {
    pub fn is_ready(&self) -> bool {
        self.verdict.phase == Phase::Reconciled && self.verdict.waiting.is_empty()
    }

    /// The rule's own events, or else the default ones.
    pub fn events(&self) -> Vec<Event> {
        if let Some(events) = &self.verdict.events {
            return events.clone();
        }
        let changes = self.changes.iter().filter_map(|change| {
            let reason = match change.did {
                Did::Created => "Created",
                Did::Updated | Did::Repaired => "Updated",
                Did::Recreated => "Recreated",
                Did::Deleted => "Deleted",
                _ => return None,
            };
            Some(Event {
                warning: false,
                reason: reason.into(),
                message: self.verdict.secrets.mask(&format!("{reason} {}", change.key)),
            })
        });
        let failures = self.verdict.failures.iter();
        let failures = failures.map(|failure| Event {
            warning: true,
            reason: failure.reason.clone(),
            message: failure.to_string(),
        });
        let held = match &self.verdict.phase {
            Phase::Held(reasons) => {
                Some(Event { warning: false, reason: "DeletionHeld".into(), message: reasons.join("; ") })
            }
            _ => None,
        };
        changes.chain(failures).chain(held).collect()
    }
}
