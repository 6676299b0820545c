//! Tells a tool in which order a roll-out that has yet to begin would reach the parents.

use jiff::Timestamp;
use serde::Serialize;
use tokio::time::Instant;

use super::pacer::{Pacer, PacerAction, Present};

/// It lists only the parents that the change touches.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RolloutOrder {
    /// The first batch is these parents, which must stay healthy.
    pub first: Vec<String>,
    /// These go along with the first batch, and cannot halt it.
    pub unwatched: Vec<String>,
    pub later: Vec<String>,
    pub largest_batch: usize,
}

impl Pacer {
    pub fn foresee(&mut self) -> RolloutOrder {
        let plan = self.plan.clone();
        let present = Present {
            now: Instant::now(),
            clock: Timestamp::now(),
            newest: &plan.newest.version,
            stable: &plan.stable().version,
            is_offered: true,
            is_waiting: &|_| false,
        };
        let next = match self.step(&present) {
            PacerAction::Propose(next) => next,
            PacerAction::Wait(_) => plan.clone(),
        };
        let largest_batch =
            plan.newest.pacing.as_ref().map_or(0, |pacing| pacing.largest_batch(self.parents.len()));
        let mut order = RolloutOrder { largest_batch, ..RolloutOrder::default() };
        for (name, parent) in self.in_order(|_| true) {
            let is_watched = next.progress.watched.values().any(|ranks| ranks.contains(&parent.seat.rank));
            let is_touched = self.foreseen(name, parent).is_some_and(|changes| !changes.is_empty());
            let group = match !next.is_staged() || next.covers(parent.seat) {
                true if is_watched => &mut order.first,
                _ if !is_touched => continue,
                true => &mut order.unwatched,
                false => &mut order.later,
            };
            group.push(name.to_string());
        }
        order
    }
}
