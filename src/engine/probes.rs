//! Answers the admin routes from the supervisor's snapshot.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use crate::cluster::{Subscription, WatchState};
use crate::controller::Services;
use crate::lifecycle::Snapshot;
use crate::telemetry::admin::Subject;
use crate::telemetry::metrics::Metrics;
use crate::telemetry::status::Status;

pub struct Probes {
    pub services: Arc<Services>,
    pub snapshot: watch::Receiver<Snapshot>,
    /// When the present reading of the rule files began.
    pub listing_since: watch::Receiver<Option<Instant>>,
    pub stuck_after: Duration,
    pub has_synced: AtomicBool,
    /// With `--rule-objects`, this watches them. Whoever waits for the pod may apply a Rule next.
    pub rule_objects: Option<Subscription>,
}

impl Subject for Probes {
    fn metrics(&self) -> &Metrics {
        &self.services.metrics
    }

    fn status(&self) -> Status {
        self.snapshot.borrow().status(&self.services.leadership)
    }

    /// Stays true from the first sync on, so that a reload does not take the pod out of service.
    fn is_ready(&self) -> bool {
        let is_served = |watch: &Subscription| match watch.state() {
            WatchState::Syncing => false,
            WatchState::Synced => true,
            WatchState::Failed(error) => !error.is_not_served(),
        };
        let is_synced = self.snapshot.borrow().is_synced() && self.rule_objects.iter().all(is_served);
        self.has_synced.fetch_or(is_synced, Ordering::Relaxed) || is_synced
    }

    fn stall(&self) -> Option<String> {
        match self.listing_since.borrow().map(|since| since.elapsed()) {
            Some(time) if time > self.stuck_after => {
                Some(format!("reading the rule files has taken {} s", time.as_secs()))
            }
            _ => self.snapshot.borrow().stall(self.stuck_after),
        }
    }
}
