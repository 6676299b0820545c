//! Runs the [`Pacer`] of a rule for as long as a roll-out is under way, and hands its proposals to the supervisor.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until};

use super::Queue;
use super::versions::ActiveVersions;
use crate::cluster::{EventHandler, Priority};
use crate::driver::Report;
use crate::driver::backend::live::Binding;
use crate::object::Name;
use crate::rollout::{HealthObservation, Pacer, PacerAction, Plan};
use crate::rule::Rule;

/// A parent that goes starts no pass, so the pacer counts them again this often while it waits.
const CENSUS_EVERY: Duration = Duration::from_secs(1);
/// A step looks at every parent, so the observations of this long share one.
const STEP_EVERY: Duration = Duration::from_millis(4);

pub struct Proposal {
    /// The proposal is void if the plan is no longer this one.
    pub basis: Arc<Plan>,
    pub next: Arc<Plan>,
}

#[derive(Default)]
pub struct RolloutTask {
    pacer: Mutex<Option<Pacer>>,
    sighted: Notify,
    /// The pacer has seen all that there is, and waits for parents or for the clock.
    is_waiting: AtomicBool,
}

impl RolloutTask {
    pub fn see(&self, rule: &Rule, report: &Report, has_called: bool) {
        self.show(|newest| HealthObservation::of(rule, newest, report, has_called));
    }

    /// Takes in a pass that ended with no report.
    pub fn see_defect(&self, binding: &Binding, name: &Name, cause: &str) {
        if let Ok(Some(parent)) = binding.parents.get(name) {
            self.show(|_| HealthObservation::failed(&binding.rule, parent, cause));
        }
    }

    fn show(&self, observation: impl FnOnce(&Rule) -> HealthObservation) {
        let mut pacer = self.pacer.lock();
        if let Some(pacer) = pacer.as_mut().filter(|pacer| pacer.plan().progress.halt.is_none()) {
            pacer.see(observation(&pacer.plan().newest), Instant::now());
            self.stir();
        }
    }

    pub fn stir(&self) {
        self.is_waiting.store(false, Ordering::Relaxed);
        self.sighted.notify_one();
    }

    pub fn is_waiting(&self) -> bool {
        self.is_waiting.load(Ordering::Relaxed)
    }

    /// Runs for one term.
    pub async fn run(
        &self,
        mut changes: watch::Receiver<Arc<ActiveVersions>>,
        queue: &Queue,
        proposals: &mpsc::UnboundedSender<Proposal>,
    ) -> Infallible {
        *self.pacer.lock() = None;
        loop {
            let active = changes.borrow_and_update().clone();
            self.take_up(&active, queue);
            let propose = async {
                if active.plan.is_staged() && active.plan.progress.halt.is_none() {
                    _ = proposals
                        .send(Proposal { basis: active.plan.clone(), next: self.next(&active, queue).await });
                } else {
                    self.is_waiting.store(true, Ordering::Relaxed);
                }
                std::future::pending().await
            };
            tokio::select! {
                biased;
                Ok(()) = changes.changed() => {}
                never = propose => return never,
            }
        }
    }

    fn take_up(&self, ActiveVersions { plan, forecast, .. }: &ActiveVersions, queue: &Queue) {
        let mut pacer = self.pacer.lock();
        let moved = match pacer
            .as_mut()
            .filter(|pacer| plan.is_staged() && Arc::ptr_eq(&pacer.plan().newest, &plan.newest))
        {
            Some(pacer) => pacer.follow(plan.clone()),
            None => {
                *pacer = plan.is_staged().then(|| Pacer::new(plan.clone(), forecast.clone()));
                Vec::new()
            }
        };
        moved.iter().for_each(|name| queue.wake(name, Priority::Affected, 0));
    }

    async fn next(&self, active: &ActiveVersions, queue: &Queue) -> Arc<Plan> {
        let mut census_due = Instant::now();
        loop {
            let now = Instant::now();
            // A cache that is being filled lacks parents, and the roll-out would seem to be over.
            let step = self.pacer.lock().as_mut().filter(|_| active.unsynced().is_none()).map(|pacer| {
                if now >= census_due {
                    census_due = now + CENSUS_EVERY;
                    let wanted = pacer.take_census(active.names(), |name| active.parent(name));
                    wanted.iter().for_each(|name| queue.wake(name, Priority::Backlog, 0));
                }
                pacer.step(now)
            });
            let until = match step {
                Some(PacerAction::Propose(plan)) => return plan,
                Some(PacerAction::Wait(until)) => until.map_or(census_due, |until| until.min(census_due)),
                None => now + CENSUS_EVERY / 10,
            };
            self.is_waiting.store(active.unsynced().is_none(), Ordering::Relaxed);
            sleep(STEP_EVERY).await;
            tokio::select! {
                () = self.sighted.notified() => {}
                () = sleep_until(until) => {}
            }
        }
    }
}
