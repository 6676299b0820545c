//! Runs one rule: hands its queue to workers, and follows whether its kinds can be used.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Poll;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use super::Services;
use super::queue::{Queue, Schedule};
use super::reconcile::{self, RuleStats};
use crate::cluster::{Cluster, EventHandler, Priority};
use crate::connectors::Connectors;
use crate::driver::backend::live::Binding;
use crate::object::{ApiError, KindInfo};
use crate::rule::Rule;
use crate::yaml::{Diagnostic, Span};

/// Passes that may wait on slow servers at once, besides the workers.
const MAX_SLOW_PASSES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    /// The first lists have not all ended.
    Starting,
    /// `missing` says which kinds it cannot use. Steps that need one fail; the rest run.
    Running { missing: Vec<String> },
    /// Its parents cannot be read or written, for this reason. It starts by itself once they can.
    Waiting(String),
}

pub struct Runner {
    shared: Arc<Shared>,
    _tasks: [AbortOnDropHandle<()>; 3],
}

struct Shared {
    binding: watch::Sender<Arc<Binding>>,
    queue: Arc<Queue>,
    services: Arc<Services>,
    stats: RuleStats,
    /// When a pass last ended, or no parent was waiting for one.
    progress: Mutex<Instant>,
    health: Mutex<Health>,
    passes: AtomicU64,
}

impl Runner {
    pub fn start(rule: Arc<Rule>, cluster: Arc<Cluster>, services: Arc<Services>) -> Self {
        let queue = Arc::new(Queue::default());
        let binding = watch::Sender::new(bind(rule, cluster, services.connectors.clone(), &queue));
        let shared = Arc::new(Shared {
            binding,
            queue,
            services,
            stats: RuleStats::default(),
            progress: Mutex::new(Instant::now()),
            health: Mutex::new(Health::Starting),
            passes: AtomicU64::new(0),
        });
        shared.wake_all();
        let tasks = [
            tokio::spawn(dispatch(shared.clone())),
            tokio::spawn(monitor(shared.clone())),
            tokio::spawn(super::define::keep(shared.binding.subscribe())),
        ];
        Self { shared, _tasks: tasks.map(AbortOnDropHandle::new) }
    }

    /// Passes that have begun finish with the old version. Watches that both versions need never stop.
    pub fn replace(&self, rule: Arc<Rule>, cluster: Arc<Cluster>) {
        let binding = bind(rule, cluster, self.binding().connectors.clone(), &self.shared.queue);
        self.shared.binding.send_replace(binding);
        *self.shared.health.lock() = Health::Starting;
        self.shared.wake_all();
    }

    pub fn binding(&self) -> Arc<Binding> {
        self.shared.binding.borrow().clone()
    }

    pub fn queue(&self) -> &Arc<Queue> {
        &self.shared.queue
    }

    pub fn health(&self) -> Health {
        self.shared.health.lock().clone()
    }

    pub fn stats(&self) -> &RuleStats {
        &self.shared.stats
    }

    /// For how long parents have waited with no pass ending.
    pub fn stall(&self) -> Duration {
        self.shared.progress.lock().elapsed()
    }

    pub fn passes(&self) -> u64 {
        self.shared.passes.load(Ordering::Relaxed)
    }
}

fn bind(
    rule: Arc<Rule>,
    cluster: Arc<Cluster>,
    connectors: Arc<Connectors>,
    queue: &Arc<Queue>,
) -> Arc<Binding> {
    Arc::new(Binding::new(rule, cluster, connectors, Arc::<Queue>::downgrade(queue)))
}

impl Shared {
    fn wake_all(&self) {
        let names = self.binding.borrow().parents.names();
        names.iter().for_each(|name| self.queue.wake(name, Priority::Backlog, 0));
        self.queue.wake_all();
    }
}

/// Why a rule cannot run on its parent kind as the cluster serves it.
pub fn objection(rule: &Rule, info: &KindInfo) -> Option<Diagnostic> {
    let status = rule.document.get("spec").and_then(|spec| spec.get("status"));
    let message =
        format!("{} has no status subresource, so the rule cannot write its status", rule.parent.kind);
    let diagnostic = Diagnostic::new(status.map_or(Span::default(), |status| status.span), message);
    (rule.status.is_some() && !info.has_status)
        .then(|| diagnostic.help("add `subresources: {status: {}}` to its CRD, or remove `status`"))
}

async fn dispatch(shared: Arc<Shared>) {
    let workers = shared.services.workers;
    let (workers, passes) =
        (Arc::new(Semaphore::new(workers)), Arc::new(Semaphore::new(workers + MAX_SLOW_PASSES)));
    while let (Ok(place), Ok(worker)) =
        (passes.clone().acquire_owned().await, workers.clone().acquire_owned().await)
    {
        shared.services.leading().await;
        let (name, memory) = shared.queue.next().await;
        let Ok(turn) = shared.services.shared_workers.clone().acquire_owned().await else { return };
        let (shared, worker) = (shared.clone(), [worker, turn]);
        tokio::spawn(async move {
            let (binding, services) = (shared.binding.borrow().clone(), &*shared.services);
            let pass = async {
                match binding.cluster.kind(&binding.rule.parent.kind).await {
                    // The monitor reports this, and wakes every parent once it is cured.
                    Ok(info) if binding.rule.status.is_some() && !info.has_status => {
                        (None, Schedule::default())
                    }
                    _ => reconcile::run(&binding, services, &shared.stats, &name, memory, worker).await,
                }
            };
            let outcome = while_leading(services, pass).await;
            match outcome {
                Some(_) => _ = shared.passes.fetch_add(1, Ordering::Relaxed),
                None => shared.queue.wake(&name, Priority::Backlog, 0),
            }
            let (memory, schedule) = outcome.unwrap_or_default();
            shared.queue.done(&name, memory, schedule);
            drop(place);
        });
    }
}

/// Drops the work as soon as it wakes to find the lease gone, so that a call that was still connecting or
/// waiting its turn is never sent.
async fn while_leading<T>(services: &Services, work: impl Future<Output = T>) -> Option<T> {
    let mut work = Box::pin(work);
    std::future::poll_fn(|context| match services.is_leading() {
        true => work.as_mut().poll(context).map(Some),
        false => Poll::Ready(None),
    })
    .await
}

async fn monitor(shared: Arc<Shared>) {
    let mut versions = shared.binding.subscribe();
    let mut before = Health::Starting;
    let mut passes = 0;
    loop {
        let has_moved = std::mem::replace(&mut passes, shared.passes.load(Ordering::Relaxed)) != passes;
        if has_moved || shared.queue.load().0 == 0 || !shared.services.is_leading() {
            *shared.progress.lock() = Instant::now();
        }
        let binding = versions.borrow_and_update().clone();
        let health = examine(&binding).await;
        let rule = &binding.rule.name;
        if health != before && health != Health::Starting {
            match (&before, &health) {
                (_, Health::Waiting(reason)) => warn!(rule, reason, "rule waiting"),
                (_, Health::Running { missing }) if !missing.is_empty() => {
                    warn!(rule, reason = missing.join("; "), "kinds unavailable")
                }
                (Health::Starting, _) => {}
                _ => info!(rule, "rule running"),
            }
            if std::mem::replace(&mut before, health.clone()) != Health::Starting {
                shared.wake_all();
            }
        }
        let pause =
            if health == Health::Starting { Duration::from_millis(20) } else { Duration::from_secs(1) };
        if !versions.has_changed().unwrap_or(false) {
            *shared.health.lock() = health;
        }
        drop(binding);
        _ = tokio::time::timeout(pause, versions.changed()).await;
    }
}

async fn examine(binding: &Binding) -> Health {
    let (rule, cluster) = (&binding.rule, &binding.cluster);
    match binding.parents.health() {
        None => return Health::Starting,
        Some(Err(error)) => return Health::Waiting(error.message),
        Some(Ok(())) => {}
    }
    if cluster.kind(&rule.parent.kind).await.is_ok_and(|info| objection(rule, &info).is_some()) {
        let info = cluster.rediscover(&rule.parent.kind).await;
        if let Some(objection) = info.ok().and_then(|info| objection(rule, &info)) {
            return Health::Waiting(objection.render(&rule.source, false));
        }
    }
    let mut missing = Vec::new();
    for kind in rule.kinds() {
        match binding.children.get(kind).map(|store| store.health()) {
            Some(None) => return Health::Starting,
            Some(Some(health)) => missing.extend(health.err()),
            None => missing.extend(cluster.kind(kind).await.err().filter(ApiError::is_not_served)),
        }
    }
    Health::Running { missing: missing.into_iter().map(|error| error.message).collect() }
}
