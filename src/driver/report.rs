//! What a pass did, as data. Logs, events, metrics and diffs all derive from it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::object::hold::Act;
use crate::object::{Object, ObjectKey, field_path, hash_of, items, sentinel};
use crate::plan::{
    self, Event, Failure, Ground, Objects, Operation, Permit, Phase, Purpose, Stage, Verdict, Write, Written,
};
use crate::rule::{Rule, StepId};

pub struct Report {
    /// The parent as the pass left it.
    pub parent: Arc<Object>,
    pub verdict: Verdict,
    /// These are the tracked children as the pass found them, also those of steps that could not run.
    pub children: Objects,
    /// Every write that succeeded, in order.
    pub changes: Vec<Change>,
    /// Only the steps that read, wrote or called have a timing.
    pub timings: BTreeMap<StepId, Timing>,
}

pub struct Timing {
    pub started: Instant,
    pub ended: Instant,
    /// The part of that time in which effects of the step were under way.
    pub busy: Duration,
}

#[derive(Debug)]
pub struct Change {
    /// This is the step that asked for the write.
    pub step: Option<StepId>,
    pub key: ObjectKey,
    pub action: Action,
    /// A hash of what was asked for. It is the same again only if the write has to be made again.
    pub intent: u64,
    /// This is why the guard let the write go, if it needed a permit.
    pub ground: Option<Ground>,
    /// The write only follows up a patch.
    pub is_tidying: bool,
    pub before: Option<Arc<Object>>,
    pub after: Option<Arc<Object>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Action {
    Created,
    Updated,
    /// The write undid another writer's edit.
    Repaired,
    /// The write changed nothing but the engine's own labels, annotations or field ownership.
    Marked,
    /// The write recorded that the guard holds the child.
    Held,
    Recreated,
    Deleted,
    Released,
    AddedFinalizer,
    RemovedFinalizer,
    WroteStatus,
}

impl Action {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Created => "created",
            Self::Updated => "updated",
            Self::Repaired => "repaired",
            Self::Marked => "marked",
            Self::Held => "held",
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
    pub(super) fn of(rule: &Rule, step: Option<StepId>, write: &Write, written: &Written) -> Self {
        let after = match written {
            Written::Stored(object) | Written::Recreated(object) => Some(object.clone()),
            Written::Terminating | Written::Gone => None,
        };
        let action = match (&write.operation, &write.live, written) {
            (Operation::Create(_) | Operation::CreateByName(_) | Operation::Patch(Purpose::Mark, _), ..) => {
                Action::Marked
            }
            (Operation::Delete(_), ..) if step.is_none() && sentinel::is_key(&write.key) => Action::Marked,
            (Operation::Apply { .. }, None, _) => Action::Created,
            (Operation::Apply { repair, .. }, Some(before), Written::Stored(after)) => {
                match (plan::differs(before, after, &rule.hash_annotation), repair) {
                    (false, _) => Action::Marked,
                    (true, true) => Action::Repaired,
                    (true, false) => Action::Updated,
                }
            }
            (Operation::Fields { .. }, Some(before), Written::Stored(after))
                if plan::differs(before, after, "") =>
            {
                Action::Updated
            }
            (Operation::Fields { .. } | Operation::Record { .. }, ..) => Action::Marked,
            (_, _, Written::Recreated(_)) => Action::Recreated,
            (Operation::Apply { .. } | Operation::Recreate { .. } | Operation::Delete(_), ..) => {
                Action::Deleted
            }
            (Operation::Patch(Purpose::Hold, _), ..) => Action::Held,
            (Operation::Patch(Purpose::Release, _), ..) => Action::Released,
            (Operation::Finalizers(names), Some(parent), _)
                if parent.is_deleting() || !names.contains(&rule.finalizer_name()) =>
            {
                Action::RemovedFinalizer
            }
            (Operation::Finalizers(_), ..) => Action::AddedFinalizer,
            (Operation::Status(..), ..) => Action::WroteStatus,
        };
        let intent = hash_of((action, intent(rule, write)));
        Self {
            step,
            key: write.key.clone(),
            action,
            intent,
            ground: write.operation.permit().map(Permit::ground),
            is_tidying: matches!(write.operation, Operation::Fields { stage: Stage::Tidy, .. }),
            before: write.live.clone(),
            after,
        }
    }

    /// Returns what the write did that cannot be undone.
    pub fn act(&self) -> Option<Act> {
        match self.action {
            Action::Deleted => Some(Act::Delete),
            Action::Recreated => Some(Act::Recreate),
            Action::Updated | Action::Repaired
                if self.ground.is_some_and(|ground| ground != Ground::Harmless) =>
            {
                Some(Act::DropValue)
            }
            _ => None,
        }
    }
}

fn intent(rule: &Rule, write: &Write) -> u64 {
    match (&write.operation, &write.live) {
        // Its `$once` values are drawn anew each time.
        (Operation::Apply { manifest, .. }, None) => {
            hash_of(&manifest["metadata"]["annotations"][&rule.hash_annotation])
        }
        (
            Operation::Apply { manifest, .. }
            | Operation::Recreate { manifest, .. }
            | Operation::Create(manifest)
            | Operation::CreateByName(manifest),
            _,
        ) => hash_of(manifest),
        (Operation::Patch(_, patch), _) => hash_of(patch),
        // Its marks have the time of the write.
        (Operation::Fields { body, author, .. }, _) => {
            let mut fields = body.clone();
            author.mark_paths().iter().for_each(|path| field_path::remove(&mut fields, path));
            hash_of(if fields == json!({"metadata": {"annotations": {}}}) { body } else { &fields })
        }
        (Operation::Delete(_) | Operation::Finalizers(_) | Operation::Record { .. }, _) => 0,
        (Operation::Status(_, status), _) => {
            let conditions: Vec<_> =
                items(&status["conditions"]).iter().map(|each| without(each, "lastTransitionTime")).collect();
            hash_of((without(status, "conditions"), conditions))
        }
    }
}

fn without<'a>(map: &'a Value, key: &str) -> Vec<(&'a String, &'a Value)> {
    map.as_object().into_iter().flatten().filter(|(name, _)| *name != key).collect()
}

impl Report {
    pub fn is_ready(&self) -> bool {
        self.verdict.phase == Phase::Reconciled && self.verdict.waiting.is_empty()
    }

    /// Returns the rule's own events, or else the default ones.
    pub fn events(&self) -> Vec<Event> {
        if let Some(events) = &self.verdict.events {
            return events.clone();
        }
        let changes = self.changes.iter().filter_map(|change| {
            let reason = match change.action {
                Action::Created => "Created",
                Action::Updated | Action::Repaired => "Updated",
                Action::Recreated => "Recreated",
                Action::Deleted => "Deleted",
                _ => return None,
            };
            Some(Event {
                warning: false,
                reason: reason.into(),
                message: self.verdict.secrets.mask(&format!("{reason} {}", change.key)),
            })
        });
        let failures = self.verdict.failures.iter().map(Failure::to_event);
        let held = match &self.verdict.phase {
            // A pass that has met a conflict is repeated at once.
            Phase::Finalizing(reasons) if !self.verdict.stale => {
                Some(Event { warning: false, reason: "DeletionHeld".into(), message: reasons.join("; ") })
            }
            _ => None,
        };
        changes.chain(failures).chain(self.verdict.warnings.iter().cloned()).chain(held).collect()
    }
}
