//! Tells a pass which version it runs, and how far the plan vouches for that.

use std::sync::Arc;

use super::order::Seat;
use super::plan::{Plan, Stage};
use crate::object::Object;
use crate::object::version_mark::VersionMark;
use crate::plan::{Gate, Staging, Withdrawal};
use crate::rule::Rule;

pub struct Assignment<'p> {
    plan: &'p Plan,
    pub rule: &'p Arc<Rule>,
    /// There is none for a parent that runs the newest version before its turn, behind a closed gate.
    stage: Option<&'p Stage>,
    /// The newest version has been let in.
    pub is_covered: bool,
    is_watched: bool,
}

impl Plan {
    /// `parent` is asked for only during a roll-out. One that `is_astray` does not have the version that the plan says it
    /// has, so that version must leave it alone.
    pub fn assign(&self, parent: impl FnOnce() -> Option<Arc<Object>>, is_astray: bool) -> Assignment<'_> {
        let (rule, stage) = (&self.newest, Some(&self.progress.newest));
        let covered = Assignment { plan: self, rule, stage, is_covered: true, is_watched: false };
        if !self.is_staged() {
            return covered;
        }
        let waiting = |rule, stage| Assignment { rule, stage, is_covered: false, ..covered };
        let Some(parent) = parent() else { return waiting(self.stable(), Some(self.stable_stage())) };
        let (seat, (fallback, stage)) = (Seat::of(&self.newest, &parent), self.fallback_of(&parent));
        match self.covers(seat) {
            true => {
                let is_watched = self.progress.watched.values().any(|ranks| ranks.contains(&seat.rank));
                Assignment { is_watched, ..covered }
            }
            false if is_astray => waiting(&self.newest, None),
            false => waiting(fallback, Some(stage)),
        }
    }

    /// Lists the abandoned versions that will have to take something back from a parent, once the newest has reached it.
    pub fn final_withdrawals(&self, parent: &Object) -> Vec<(&Arc<Rule>, Withdrawal)> {
        let (rule, stage) = (&self.newest, Some(&self.progress.newest));
        Assignment { plan: self, rule, stage, is_covered: true, is_watched: false }.withdrawals(parent)
    }
}

impl<'p> Assignment<'p> {
    /// `present` is the version as this process has it, with the time at which it was loaded. A parent that
    /// `is_admitted` has been seen to run that. One that `is_old` was there before it was loaded.
    pub fn staging(&self, present: VersionMark, is_admitted: bool, is_old: bool) -> Staging {
        let plan = self.plan;
        let vouching = self.stage.filter(|stage| stage.is_of(&present.version));
        // Release 0.2.0 saved its cursors with no mark.
        let is_unmarked = self.is_covered && plan.is_staged() && plan.progress.newest.mark.is_none();
        let is_unpaced = plan.newest.pacing.is_none() && vouching.is_none();
        let abandoned = plan.progress.abandoned.iter().filter_map(|abandoned| abandoned.stage.mark.clone());
        let gate = (!is_admitted && !is_unpaced).then(|| Gate {
            is_open: vouching.is_some() || is_unmarked,
            untried: vouching.map(|stage| stage.untried.clone()).unwrap_or_default(),
            hidden: vouching.map(|stage| stage.hidden.clone()).unwrap_or_default(),
            is_established: self.stage.is_none_or(|stage| stage.mark.is_some() && is_old),
        });
        let mark = vouching.and_then(|stage| stage.mark.clone()).unwrap_or(present);
        Staging {
            mark: VersionMark { watched: self.is_watched, ..mark },
            stable_since: plan.stable_stage().since(),
            is_stable: vouching.is_some_and(|stage| std::ptr::eq(stage, plan.stable_stage())),
            abandoned: abandoned.collect(),
            gate,
        }
    }

    /// Lists the abandoned versions that must take back from this parent what they have added.
    pub fn withdrawals(&self, parent: &Object) -> Vec<(&'p Arc<Rule>, Withdrawal)> {
        let plan = self.plan;
        let is_rolled_back = plan.progress.halt.as_ref().is_some_and(|halt| halt.is_rolled_back);
        let is_due = self.is_covered || is_rolled_back && self.stage.is_some();
        let abandoned = plan.abandoned.iter().zip(&plan.progress.abandoned);
        let others = abandoned.filter(|(rule, _)| is_due && rule.version != self.rule.version);
        others
            .map(|(rule, abandoned)| {
                let withdrawal = Withdrawal {
                    successor: self.rule.clone(),
                    mark: abandoned.stage.mark.clone().unwrap_or_default(),
                    after: abandoned.after,
                    has_reached: abandoned.stage.covers(Seat::of(rule, parent)),
                };
                (rule, withdrawal)
            })
            .collect()
    }
}
