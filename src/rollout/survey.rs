//! Follows the passes between roll-outs. It tells when to start one, when a version has proved to change nothing, and
//! when the abandoned versions have taken back all that they added.
//!
//! Each start of krule may need a survey, so it keeps nothing for a parent that is as it should be.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use super::{Coverage, PacerAction, Plan, Present};
use crate::object::Name;

/// Nothing tells it when a parent goes, or when the rule's source is mended.
const LOOK_EVERY: Duration = Duration::from_secs(1);

pub struct Survey {
    plan: Arc<Plan>,
    is_open: bool,
    has_withheld: bool,
    pub coverage: Coverage,
    /// The last passes of these parents were cut short.
    unseen: HashSet<Name>,
    /// Something has yet to be taken back from these parents.
    unfinished: HashSet<Name>,
}

impl Survey {
    pub fn new(plan: Arc<Plan>) -> Self {
        let (has_withheld, coverage, unseen, unfinished) = Default::default();
        Self { plan, is_open: true, has_withheld, coverage, unseen, unfinished }
    }

    pub fn can_follow(&self, plan: &Plan) -> bool {
        !plan.is_staged() && Arc::ptr_eq(&self.plan.newest, &plan.newest)
    }

    pub fn follow(&mut self, plan: Arc<Plan>) {
        (self.plan, self.is_open) = (plan, true);
    }

    /// Tells whether it needs to hear of every pass, and not only of one that has withheld a write.
    pub fn is_open(&self) -> bool {
        self.is_open
    }

    pub fn has_withheld(&self) -> bool {
        self.has_withheld
    }

    pub fn see(&mut self, name: Name, has_withheld: bool, is_stale: bool, is_unfinished: bool) {
        self.has_withheld |= has_withheld;
        for (set, is_in) in [(&mut self.unseen, is_stale), (&mut self.unfinished, is_unfinished)] {
            _ = if is_in { set.insert(name.clone()) } else { set.remove(&name) };
        }
    }

    /// Returns `None` while it waits for each parent to have a pass.
    pub fn step(
        &mut self,
        present: &Present,
        has_swept: impl Fn() -> bool,
        exists: impl Fn(&Name) -> bool,
    ) -> Option<PacerAction> {
        let (plan, later) = (&self.plan, PacerAction::Wait(Some(present.now + LOOK_EVERY)));
        if self.has_withheld {
            // A saved version may be older than what the parents have, so only an offered one is rolled out.
            return Some(if present.is_offered {
                PacerAction::Propose(plan.restarted().into())
            } else {
                later
            });
        }
        let is_proven = plan.vouches_for(present.newest);
        self.is_open = !is_proven || !plan.abandoned.is_empty();
        if !self.is_open {
            return Some(PacerAction::Wait(None));
        }
        has_swept().then_some(())?;
        self.unseen.retain(&exists);
        self.unfinished.retain(&exists);
        Some(match (is_proven, self.unfinished.is_empty()) {
            _ if !self.unseen.is_empty() => later,
            (false, _) => PacerAction::Propose(plan.completed(present, self.coverage.untried()).into()),
            (true, true) => PacerAction::Propose(plan.without_abandoned().into()),
            (true, false) => later,
        })
    }
}
