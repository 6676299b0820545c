//! Keeps the plans of removed rules for a while, so that putting a rule back is an edit like any other.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::{LastGood, State};
use crate::rollout::Plan;
use crate::rule::Rule;
use crate::schema::clashes;

pub const SHELF_LIFE: Duration = Duration::from_secs(24 * 60 * 60);

impl State {
    pub(super) fn shelve(&mut self, plan: Plan, now: Instant) {
        self.shelf.insert(plan.newest.name.clone(), (Arc::new(Plan { is_shelved: true, ..plan }), now));
    }

    /// A rule for another kind of parent has only the name in common with the removed one. Nor may the removed version
    /// come back if another rule has taken its place meanwhile.
    pub(super) fn take_from_shelf(&mut self, rule: &Rule) {
        let Some((plan, _)) = self.shelf.remove(&rule.name) else { return };
        let is_rival =
            |other: &Arc<Rule>| rule.is_named(&other.name) || !clashes(&plan.newest, other).is_empty();
        let old = &plan.newest.parent.kind;
        if rule.parent.kind.is(old.group(), old.name()) && !self.last_good().values().any(is_rival) {
            let plan = Plan { is_shelved: false, ..Plan::clone(&plan) };
            self.rules.entry(rule.name.clone()).or_default().last_good =
                Some(LastGood::Saved(Arc::new(plan)));
        }
    }

    pub(super) fn clear_shelf(&mut self, now: Instant) {
        let before = self.shelf.len();
        self.shelf.retain(|_, (_, since)| now < *since + SHELF_LIFE);
        self.is_unsaved |= self.shelf.len() < before;
    }
}
