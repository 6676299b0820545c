//! Takes a roll-out from one plan to the next, by way of the saved state.

use std::sync::Arc;

use super::{Command, LastGood, RuleState, State};
use crate::controller::Proposal;
use crate::lifecycle::notice::Notice;
use crate::lifecycle::store::Archive;
use crate::rollout::Plan;

impl State {
    pub(super) fn take_proposal(&mut self, Proposal { basis, next }: Proposal) {
        self.propose(&basis.newest.name, |plan| Arc::ptr_eq(plan, &basis).then_some(next));
    }

    pub(super) fn resume(&mut self, rule: &str, halt: u64) {
        self.propose(rule, |plan| plan.resumed(halt).map(Arc::new));
    }

    fn propose(&mut self, rule: &str, next: impl FnOnce(&Arc<Plan>) -> Option<Arc<Plan>>) {
        let Some(state) = self.rules.get_mut(rule).filter(|state| state.is_running() && state.next.is_none())
        else {
            return;
        };
        state.next = state.plan().and_then(next);
        self.is_unsaved |= state.next.is_some();
    }

    pub(super) fn follow_saved(&mut self, archive: &Archive) {
        for plan in &archive.plans {
            let Some(state) = self.rules.get_mut(&plan.newest.name) else { continue };
            if let (Some(next), Some(before)) =
                (state.next.take_if(|next| Arc::ptr_eq(next, plan)), state.plan().cloned())
            {
                self.pace(next.clone());
                if before.is_staged() || next.is_staged() {
                    self.report(Notice::Paced(before, next));
                }
            }
        }
    }

    pub(super) fn pace(&mut self, plan: Arc<Plan>) {
        self.rules.entry(plan.newest.name.clone()).or_default().last_good =
            Some(LastGood::Running(plan.clone()));
        self.commands.push(Command::Pace(plan));
    }

    /// Forgets what this process has planned as a standby. Where nothing was saved, the last leader may have finished a
    /// roll-out that has not begun here, and to begin it now would first take every parent back.
    pub(super) fn abandon_unsaved(&mut self, saved: &[Plan]) {
        self.rules.values_mut().for_each(|state| state.next = None);
        let is_saved = |plan: &Plan| saved.iter().any(|other| other.newest.name == plan.newest.name);
        let staged = self.rules.values().filter(|state| state.is_running()).filter_map(RuleState::plan);
        let unbegun = staged.filter(|plan| plan.is_staged() && !plan.has_begun() && !is_saved(plan));
        for rule in unbegun.map(|plan| plan.newest.clone()).collect::<Vec<_>>() {
            self.pace(Arc::new(Plan::unproven(rule)));
        }
    }
}
