//! Runs the versions of rules that are in service: one runner for each, with its queue and its passes.

mod fight;
mod health;
mod leader;
mod leftovers;
mod pacing;
mod parent_state;
mod queue;
mod reconcile;
mod runner;
pub mod shards;
mod standing;
mod sweep;
mod versions;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, watch};
use tokio_util::task::TaskTracker;

pub use health::{Health, objection};
pub use leader::{Leadership, Term};
pub use pacing::Proposal;
pub use queue::Queue;
pub use reconcile::LEFT_IN_PLACE;
pub use runner::{Runner, RunnerState};
pub use standing::WaitingParents;

use crate::cluster::{Clusters, Recorder};
use crate::connectors::Connectors;
use crate::object::Name;
use crate::plan::Peers;
use crate::telemetry::metrics::Metrics;
use crate::telemetry::traces::Tracer;
use crate::webhook::Webhook;

/// What every pass uses, whatever its rule.
pub struct Services {
    pub leadership: Leadership,
    /// The process contends for this Lease.
    pub lease: Option<Name>,
    pub registry: shards::ShardRegistry,
    /// These are the rules that are in service or offered.
    pub peers: watch::Sender<Peers>,
    pub waiting: WaitingParents,
    pub clusters: Clusters,
    pub connectors: Arc<Connectors>,
    pub webhook: Option<Arc<Webhook>>,
    pub recorder: Recorder,
    pub metrics: Metrics,
    pub tracer: Option<Tracer>,
    /// How many passes of one rule run at a time.
    pub workers: usize,
    /// A pass needs one of these besides a worker of its own rule.
    pub shared_workers: Arc<Semaphore>,
    pub pass_timeout: Duration,
    /// The passes under way, which shutdown waits for.
    pub passes: TaskTracker,
}
