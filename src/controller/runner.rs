//! Runs one rule: hands its queue to workers, and follows its health.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use super::health::{Discovered, Health, Trouble, objection};
use super::pacing::Proposal;
use super::queue::{Queue, Schedule, Work};
use super::reconcile::{self, RuleStats};
use super::standing::Course;
use super::sweep::Sweep;
use super::versions::ActiveVersions;
use super::{Services, Term};
use crate::cluster::{EventHandler, Priority, WatchState};
use crate::driver::backend::live::Binding;
use crate::driver::books::{self, Bookkeeper, Past};
use crate::rollout::{Forecast, Plan};
use crate::rule::Rule;
use crate::telemetry::failures::FailureLog;
use crate::telemetry::status::{Cause, RuleStatus, RunState};

/// This many passes may wait on slow servers at once, besides those that hold a worker.
const MAX_SLOW_PASSES: usize = 1024;
const REDISCOVER_EVERY: Duration = Duration::from_secs(1);

/// Dropping it stops the rule. Passes that have begun run on.
pub struct Runner {
    runner_state: Arc<RunnerState>,
    _tasks: [AbortOnDropHandle<()>; 2],
}

/// What a runner shares with its passes, and with those who ask how it is doing.
pub struct RunnerState {
    pub queue: Arc<Queue>,
    active: watch::Sender<Arc<ActiveVersions>>,
    /// This is the newest active version, for those who need not hear of each batch.
    binding: watch::Sender<Arc<Binding>>,
    services: Arc<Services>,
    stats: RuleStats,
    bookkeeper: Arc<Bookkeeper>,
    /// There is none until discovery has been asked for the present version.
    discovered: Mutex<Option<Discovered>>,
    needs_restart_since: Mutex<Option<Instant>>,
    /// Whether the queue holds all that needs a pass, which a standby's does not.
    is_queue_whole: AtomicBool,
    is_stopped: AtomicBool,
    has_kept_books: AtomicBool,
    passes: AtomicU64,
    sweep: Mutex<Sweep>,
}

impl Runner {
    /// The queue may still have passes of an earlier runner under way.
    pub fn start(
        plan: Arc<Plan>,
        forecast: Option<Forecast>,
        queue: Arc<Queue>,
        services: Arc<Services>,
        proposals: mpsc::UnboundedSender<Proposal>,
        past: Past,
    ) -> Self {
        let bookkeeper = Arc::new(Bookkeeper::new(&plan.newest, services.clusters.of(&plan.newest), past));
        let active = Arc::new(ActiveVersions::new(plan, forecast, None, |rule| {
            bind(rule, &services, &queue, &bookkeeper)
        }));
        let (stats, discovered, needs_restart_since, is_queue_whole, is_stopped, passes, sweep) =
            Default::default();
        let runner_state = Arc::new(RunnerState {
            queue,
            binding: watch::Sender::new(active.newest.clone()),
            active: watch::Sender::new(active),
            services,
            stats,
            bookkeeper,
            discovered,
            needs_restart_since,
            is_queue_whole,
            is_stopped,
            has_kept_books: false.into(),
            passes,
            sweep,
        });
        runner_state.tell_bookkeeper(&runner_state.active());
        let tasks = [
            tokio::spawn(runner_state.clone().dispatch(proposals)),
            tokio::spawn(runner_state.clone().monitor()),
        ];
        Self { runner_state, _tasks: tasks.map(AbortOnDropHandle::new) }
    }

    /// Passes that have begun finish with the version that they have. Watches that both plans need never stop.
    pub fn replace(&self, plan: Arc<Plan>, forecast: Option<Forecast>) {
        let (runner_state, before) = (&self.runner_state, self.runner_state.active());
        let active = ActiveVersions::new(plan, forecast, Some(&before), |rule| {
            bind(rule, &runner_state.services, &runner_state.queue, &runner_state.bookkeeper)
        });
        if !Arc::ptr_eq(&active.newest, &before.newest) {
            *runner_state.discovered.lock() = None;
            runner_state.binding.send_replace(active.newest.clone());
        }
        // The pacer wakes the parents that its cursor moves.
        let is_rolled_back = active.plan.progress.halt.as_ref().is_some_and(|halt| halt.is_rolled_back);
        let is_same = !before.plan.is_staged() && Arc::ptr_eq(&active.newest, &before.newest);
        let moves_all = !active.plan.is_staged() && !is_same || is_rolled_back;
        runner_state.tell_bookkeeper(&active);
        let active = Arc::new(active);
        runner_state.active.send_replace(active.clone());
        runner_state.stats.rollout.take_up(&active, &runner_state.queue);
        if moves_all {
            runner_state.wake_all();
        }
    }

    pub fn runner_state(&self) -> &Arc<RunnerState> {
        &self.runner_state
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        self.runner_state.is_stopped.store(true, Ordering::Relaxed);
        self.runner_state.queue.clear();
    }
}

fn bind(
    rule: Arc<Rule>,
    services: &Services,
    queue: &Arc<Queue>,
    bookkeeper: &Arc<Bookkeeper>,
) -> Arc<Binding> {
    let cluster = services.clusters.of(&rule);
    Arc::new(Binding::new(
        rule,
        cluster,
        services.connectors.clone(),
        Arc::<Queue>::downgrade(queue),
        bookkeeper.clone(),
        &services.peers.borrow(),
        None,
    ))
}

impl RunnerState {
    /// The newest version.
    pub fn binding(&self) -> Arc<Binding> {
        self.binding.borrow().clone()
    }

    pub fn versions(&self) -> watch::Receiver<Arc<Binding>> {
        self.binding.subscribe()
    }

    fn active(&self) -> Arc<ActiveVersions> {
        self.active.borrow().clone()
    }

    fn is_synced(&self) -> bool {
        self.active().unsynced().is_none()
    }

    fn wake_all(&self) {
        let (is_synced, parents) = (self.is_synced(), self.active().names());
        let mut names = Vec::from_iter(parents.iter().cloned());
        names.sort();
        // The lock keeps a reader from seeing the new sweep beside a queue that is still empty.
        let mut sweep = self.sweep.lock();
        sweep.begin(is_synced.then_some(parents));
        names.iter().for_each(|name| self.queue.wake(name, Priority::Backlog, 0));
        self.queue.wake_all();
        // What a parent has left behind is all that tells of it. A standby has passed over the events of those objects.
        for cache in self.binding().children.values() {
            cache
                .parents_named()
                .iter()
                .filter(|name| names.binary_search(name).is_err())
                .for_each(|name| self.queue.wake(name, Priority::Backlog, 0));
        }
    }

    /// Whether the parents have had their passes since all were last woken, so that the counts of them are whole.
    pub fn has_swept(&self) -> bool {
        self.has_had_all_passes() && !self.stats.rollout.is_due()
    }

    /// There is no log while some parent has yet to have a pass.
    pub fn failures(&self) -> Option<Arc<FailureLog>> {
        self.has_had_all_passes().then(|| self.stats.failures.clone())
    }

    /// Says whether the rule's source holds the newest version.
    pub fn note_offer(&self, is_offered: bool) {
        self.stats.rollout.is_offered.store(is_offered, Ordering::Relaxed);
    }

    fn has_had_all_passes(&self) -> bool {
        let mut sweep = self.sweep.lock();
        if self.is_synced() && self.queue.load() == (0, 0) {
            sweep.begin(Some(Default::default()));
        }
        sweep.is_done()
            && self.is_queue_whole.load(Ordering::Relaxed)
            && !self.is_stopped.load(Ordering::Relaxed)
    }

    async fn dispatch(self: Arc<Self>, proposals: mpsc::UnboundedSender<Proposal>) {
        let workers = self.services.workers;
        let (workers, places) =
            (Arc::new(Semaphore::new(workers)), Arc::new(Semaphore::new(workers + MAX_SLOW_PASSES)));
        let (leadership, mut last_term) = (&self.services.leadership, None);
        loop {
            let term = tokio::select! {
                biased;
                term = leadership.leading() => term,
                never = self.stand_by() => match never {},
            };
            if last_term.replace(term) != Some(term) {
                self.bookkeeper.forget();
                *self.stats.led_since.lock() = Timestamp::now();
            }
            self.stats.rollout.begin(&self.active(), &self.queue);
            self.wake_all();
            self.queue.note_progress();
            self.is_queue_whole.store(true, Ordering::Relaxed);
            // A term that begins while the queue is empty wakes nothing else here.
            let mut elections = leadership.elections();
            let pacing = self.stats.rollout.run(
                self.active.subscribe(),
                (&self.queue, &self.services.waiting),
                || self.has_had_all_passes(),
                &proposals,
            );
            tokio::select! {
                _ = elections.changed() => {}
                never = self.follow_registry() => match never {},
                never = self.keep_books() => match never {},
                _ = self.lead(term, &workers, &places) => {}
                never = pacing => match never {},
            }
            self.is_queue_whole.store(false, Ordering::Relaxed);
        }
    }

    /// Keeps the queue empty. A new leader looks at every parent anyway.
    async fn stand_by(&self) -> std::convert::Infallible {
        loop {
            self.queue.next().await.skip();
            tokio::task::coop::consume_budget().await;
        }
    }

    fn tell_bookkeeper(&self, active: &ActiveVersions) {
        let versions = active.bindings().map(|binding| binding.rule.clone()).collect();
        self.bookkeeper.follow(versions, active.newest.cluster.clone(), &self.services.peers.borrow());
    }

    /// Keeps the rule's record up to date even while it has no parents, and its children's marks while other rules come
    /// and go.
    async fn keep_books(&self) -> std::convert::Infallible {
        let (mut versions, mut peers) = (self.active.subscribe(), self.services.peers.subscribe());
        let (mut known_peers, mut known_fault) = (None, None);
        loop {
            let active = versions.borrow_and_update().clone();
            let rule = &active.newest.rule;
            let below = peers.borrow_and_update().below(rule).fingerprint();
            self.tell_bookkeeper(&self.active());
            let books = active.newest.books().await;
            let fault = books.record.as_ref().err().or(books.key.as_ref().err()).map(ToString::to_string);
            if let Some(error) = fault.as_ref().filter(|_| fault != known_fault) {
                warn!(
                    rule = rule.name,
                    error, "cannot keep the rule's record: apply the roles from `krule rbac`"
                );
            }
            if known_peers.replace(below).is_some_and(|known| known != below)
                || known_fault.is_some() && fault.is_none()
            {
                self.wake_all();
            }
            known_fault = fault;
            self.has_kept_books.store(true, Ordering::Relaxed);
            tokio::select! {
                _ = versions.changed() => {}
                _ = peers.changed() => {}
                () = sleep(books::RETRY), if known_fault.is_some() => {}
            }
        }
    }

    /// Looks at the parents again whenever some of them may have changed hands.
    async fn follow_registry(&self) -> std::convert::Infallible {
        if let Some(mut registry) = self.services.registry.as_ref().map(watch::Sender::subscribe) {
            let mut before = registry.borrow().clone();
            while registry.changed().await.is_ok() {
                let now = registry.borrow_and_update().clone();
                let was_heeded = before.term == now.term;
                if was_heeded && now.claims_more_than(&before) || !self.stats.counts.overlaps().is_empty() {
                    self.wake_all();
                }
                before = now;
            }
        }
        std::future::pending().await
    }

    /// Ends with the term.
    async fn lead(
        self: &Arc<Self>,
        term: Term,
        workers: &Arc<Semaphore>,
        places: &Arc<Semaphore>,
    ) -> Option<()> {
        let services = &self.services;
        if let Some(registry) = &services.registry {
            registry.subscribe().wait_for(|older_shards| older_shards.term == Some(term)).await.ok()?;
        }
        loop {
            let place = places.clone().acquire_owned().await.ok()?;
            let worker = workers.clone().acquire_owned().await.ok()?;
            self.synced().await;
            let work = self.queue.next().await;
            let turn = services.shared_workers.clone().acquire_owned().await.ok()?;
            services.leadership.term().filter(|now| *now == term)?;
            let (this, active) = (self.clone(), self.active());
            if self.is_synced() {
                self.sweep.lock().learn(|| self.active().names());
                services.passes.spawn(async move {
                    this.services.leadership.during(term, this.pass(&active, work, [worker, turn])).await;
                    drop(place);
                });
            }
        }
    }

    async fn synced(&self) {
        while let Some(binding) = self.active().unsynced().cloned() {
            let (mut changes, mut states) = (self.active.subscribe(), binding.cluster.watch_states());
            if self.active().unsynced().is_some_and(|still| Arc::ptr_eq(still, &binding)) {
                tokio::select! {
                    _ = changes.changed() => {}
                    _ = states.changed() => {}
                }
            }
            self.queue.note_progress();
        }
    }

    async fn pass(&self, active: &ActiveVersions, mut work: Work, worker: [OwnedSemaphorePermit; 2]) {
        let state = work.take_state();
        let (assignment, binding) = active.assign(&work.parent, state.standing.is_astray);
        let course = Course { active, assignment, binding, led_since: *self.stats.led_since.lock() };
        let (rule, round) = (&binding.rule, self.sweep.lock().round());
        let (state, schedule) = match binding.cluster.kind(&rule.parent.kind).await {
            // The monitor reports this, and wakes every parent once it is cured.
            Ok(info) if !info.has_status && objection(rule, &info).is_some() => {
                self.stats.rollout.see_defect(&course, &work.parent, "its kind has no status subresource");
                (None, Schedule::default())
            }
            _ => reconcile::run(&course, &self.services, &self.stats, &work.parent, state, worker).await,
        };
        self.passes.fetch_add(1, Ordering::Relaxed);
        self.sweep.lock().note_pass(&work.parent, round);
        // The next runner on this queue must not inherit what was counted and rendered for this one.
        work.finish(state.filter(|_| !self.is_stopped.load(Ordering::Relaxed)), schedule);
    }

    /// Asks discovery about each version, and logs each change of health.
    async fn monitor(self: Arc<Self>) {
        let (mut versions, mut logged) = (self.versions(), Health::Starting);
        loop {
            let binding = versions.borrow_and_update().clone();
            let (mut states, mut lookups) = (binding.cluster.watch_states(), binding.lookups.subscribe());
            let mut is_final = true;
            if binding.parents.state() == WatchState::Synced {
                let discovered = Discovered::ask(&binding).await;
                if versions.has_changed().unwrap_or(false) {
                    continue;
                }
                is_final = discovered.is_final();
                let before = self.discovered.lock().replace(discovered.clone());
                if before.is_some_and(|before| before != discovered) {
                    self.wake_all();
                }
            }
            self.note_health(&binding.rule, &mut logged);
            tokio::select! {
                _ = versions.changed() => {}
                _ = states.changed() => {}
                _ = lookups.changed() => {}
                () = sleep(REDISCOVER_EVERY), if !is_final => {}
            }
        }
    }

    fn note_health(&self, rule: &Rule, logged: &mut Health) {
        let health = self.health();
        let mut since = self.needs_restart_since.lock();
        *since = health.needs_restart().then(|| since.unwrap_or_else(Instant::now));
        if health == Health::Starting || health == *logged {
            return;
        }
        let rule = &rule.name;
        match (&health, health.explain()) {
            (Health::Waiting(_), reason) => warn!(rule, reason, "rule waiting"),
            (Health::Degraded(_), reason) => warn!(rule, reason, "rule degraded"),
            (_, Some(reason)) => warn!(rule, reason, "kinds unavailable"),
            _ if *logged == Health::Starting => {}
            _ => info!(rule, "rule running"),
        }
        *logged = health;
    }

    pub fn health(&self) -> Health {
        let binding = self.binding();
        let health = Health::of(&binding, self.discovered.lock().as_ref());
        // What is created once the rule is said to run must be newer than its record. A standby writes none.
        let awaits_record = !self.has_kept_books.load(Ordering::Relaxed)
            && binding.cluster.api().fence().is_open()
            && binding.rule.orders().next().is_some();
        if awaits_record && matches!(health, Health::Running(_)) { Health::Starting } else { health }
    }

    pub fn is_idle(&self, is_leader: bool) -> bool {
        let (queued, running) = self.queue.load();
        match self.health() {
            Health::Starting => false,
            _ if !is_leader => true,
            Health::Waiting(_) if !self.is_synced() => running == 0,
            _ => {
                self.is_queue_whole.load(Ordering::Relaxed)
                    && (queued, running) == (0, 0)
                    && self.stats.rollout.is_waiting()
                    && self.bookkeeper.has_opened()
            }
        }
    }

    /// Says what has been wrong for longer than this, if a restart may cure it. Failing passes do not count.
    pub fn stall(&self, limit: Duration) -> Option<String> {
        let (binding, health) = (self.binding(), self.health());
        let (name, since) = (&binding.rule.name, *self.needs_restart_since.lock());
        if let Some(time) =
            since.map(|since| since.elapsed()).filter(|time| *time > limit && health.needs_restart())
        {
            return Some(format!(
                "rule {name} has been blind for {} s: {}",
                time.as_secs(),
                health.explain()?
            ));
        }
        let time = self.queue.stall();
        (time > limit && self.services.leadership.term().is_some() && self.is_synced()).then(|| {
            format!("parents of rule {name} are waiting, and no pass has ended for {} s", time.as_secs())
        })
    }

    /// A standby knows nothing of the states of the parents.
    pub fn status(&self, is_leading: bool) -> RuleStatus {
        let (health, counts) = (self.health(), Some(&self.stats.counts).filter(|_| is_leading));
        let cause = |Trouble { kind, error }: &Trouble| Cause {
            kind: kind.name().into(),
            reason: error.reason.clone(),
        };
        let overlaps = counts.map(|counts| counts.overlaps()).unwrap_or_default();
        let status = RuleStatus {
            version: Some(self.binding().rule.text_version.clone()),
            state: match health {
                Health::Starting => RunState::Starting,
                Health::Running(_) => RunState::Running,
                Health::Degraded(_) => RunState::Degraded,
                Health::Waiting(_) => RunState::Waiting,
            },
            causes: health.troubles().iter().map(cause).collect(),
            error: health.explain(),
            last_error: self.stats.last_error.lock().clone(),
            passes: self.passes.load(Ordering::Relaxed),
            queue_depth: if is_leading { self.queue.load().0 } else { 0 },
            parents: counts.map(|counts| counts.read()).unwrap_or_default(),
            held: counts.map_or(0, |counts| counts.held()),
            waiting: counts.map_or(0, |counts| counts.waiting()),
            holders: counts.map_or(0, |counts| counts.holders()),
            denials: counts.map(|counts| counts.denials()).unwrap_or_default(),
            ..RuleStatus::default()
        };
        status.with_overlaps(&overlaps)
    }
}
