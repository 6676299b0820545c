//! Shows a rule's passes to its [`Pacer`], or between roll-outs to its [`Survey`], and hands the next plan to the supervisor.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until};

use super::Queue;
use super::standing::{Course, WaitingParents};
use super::versions::ActiveVersions;
use crate::cluster::{EventHandler, Priority};
use crate::driver::{Report, books};
use crate::object::{ApiError, Name, Object};
use crate::rollout::{HealthObservation, Pacer, PacerAction, Plan, Present, Survey};
use crate::rule::{Rule, StepId};

/// A parent that goes starts no pass, so the pacer counts them again this often while it waits.
const CENSUS_EVERY: Duration = Duration::from_secs(1);
/// A step looks at every parent, so the observations of this long share one.
const STEP_EVERY: Duration = Duration::from_millis(4);
/// No event tells that the caches have filled, or that a sweep with no parents is over.
const LOOK_EVERY: Duration = Duration::from_millis(50);

pub struct Proposal {
    /// The proposal is void if the plan is no longer this one.
    pub basis: Arc<Plan>,
    pub next: Arc<Plan>,
}

#[derive(Default)]
pub struct RolloutTask {
    watch: Mutex<Watch>,
    sighted: Notify,
    /// The pacer has seen all that there is, and waits for parents or for the clock.
    is_waiting: AtomicBool,
    /// The rule's source holds its newest version.
    pub is_offered: AtomicBool,
}

#[derive(Default)]
enum Watch {
    #[default]
    Nothing,
    Rollout(Box<Pacer>),
    Survey(Survey),
}

impl RolloutTask {
    pub fn see(&self, course: &Course, report: &Report, calls: &[(StepId, bool)], is_unfinished: bool) {
        let (rule, plan, verdict) = (&*course.binding.rule, &course.active.plan, &report.verdict);
        let is_covered = course.assignment.is_covered && plan.is_staged();
        match &mut *self.watch.lock() {
            Watch::Rollout(pacer) if pacer.plan().progress.halt.is_none() => {
                // An earlier plan's gate says nothing of this one's.
                let is_outdated =
                    is_covered && !verdict.withheld.is_empty() && !Arc::ptr_eq(plan, pacer.plan());
                let newest = pacer.plan().newest.clone();
                if rule.version == newest.version {
                    pacer.coverage.note(rule, report);
                }
                if !is_outdated {
                    pacer
                        .see(HealthObservation::of(rule, &newest, report, calls, is_covered), Instant::now());
                }
            }
            Watch::Survey(survey) if survey.can_follow(plan) => {
                if survey.is_open() {
                    survey.coverage.note(rule, report);
                } else if verdict.withheld.is_empty() {
                    return;
                }
                survey.see(report.parent.name(), !verdict.withheld.is_empty(), verdict.stale, is_unfinished);
            }
            _ => return,
        }
        self.stir();
    }

    /// Takes in a pass that ended with no report.
    pub fn see_defect(&self, course: &Course, name: &Name, cause: &str) {
        self.show(course, name, |rule, parent, is_covered| {
            HealthObservation::failed(rule, parent, cause, is_covered)
        });
    }

    /// Takes in a turn in which the parent was none of this version's business.
    pub fn see_nothing(&self, course: &Course, name: &Name) {
        self.show(course, name, HealthObservation::plain);
    }

    fn show(
        &self,
        course: &Course,
        name: &Name,
        observe: impl FnOnce(&Rule, Arc<Object>, bool) -> HealthObservation,
    ) {
        if let Watch::Rollout(pacer) = &mut *self.watch.lock()
            && let Some(parent) = course.active.parent(name)
        {
            pacer.see(observe(&course.binding.rule, parent, course.assignment.is_covered), Instant::now());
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

    /// Tells whether a pass has withheld a write, for which no roll-out has begun yet.
    pub fn is_due(&self) -> bool {
        self.is_offered.load(Ordering::Relaxed)
            && matches!(&*self.watch.lock(), Watch::Survey(survey) if survey.has_withheld())
    }

    /// Forgets the last term. A pass that follows is seen, whether or not the task has run by then.
    pub fn begin(&self, active: &ActiveVersions, queue: &Queue) {
        *self.watch.lock() = Watch::Nothing;
        self.take_up(active, queue);
    }

    /// Starts to watch this plan, and wakes the parents that it moves.
    pub fn take_up(&self, ActiveVersions { plan, forecast, .. }: &ActiveVersions, queue: &Queue) {
        let watch = &mut *self.watch.lock();
        match watch {
            Watch::Rollout(pacer) if pacer.can_follow(plan) => {
                pacer.follow(plan.clone()).iter().for_each(|name| queue.wake(name, Priority::Affected, 0));
            }
            _ if plan.is_staged() => {
                *watch = Watch::Rollout(Pacer::new(plan.clone(), forecast.clone()).into())
            }
            Watch::Survey(survey) if survey.can_follow(plan) => survey.follow(plan.clone()),
            _ => *watch = Watch::Survey(Survey::new(plan.clone())),
        }
        self.stir();
    }

    /// Runs for one term.
    pub async fn run(
        &self,
        mut changes: watch::Receiver<Arc<ActiveVersions>>,
        (queue, waiting): (&Queue, &WaitingParents),
        has_swept: impl Fn() -> bool,
        proposals: &mpsc::UnboundedSender<Proposal>,
    ) -> Infallible {
        loop {
            let active = changes.borrow_and_update().clone();
            let propose = async {
                let next = self.next(&active, (queue, waiting), &has_swept).await;
                _ = proposals.send(Proposal { basis: active.plan.clone(), next });
                std::future::pending().await
            };
            tokio::select! {
                biased;
                Ok(()) = changes.changed() => {}
                never = propose => return never,
            }
        }
    }

    async fn next(
        &self,
        active: &ActiveVersions,
        (queue, waiting): (&Queue, &WaitingParents),
        has_swept: &impl Fn() -> bool,
    ) -> Arc<Plan> {
        let (plan, mut census_due) = (&active.plan, Instant::now());
        loop {
            let books = active.newest.books().await;
            // Without the key, a version with a value from `--set` would pass for another.
            if books.key.as_ref().is_err_and(ApiError::is_inconclusive) {
                self.is_waiting.store(true, Ordering::Relaxed);
                sleep(books::RETRY).await;
                continue;
            }
            let [newest, stable] = [&plan.newest, plan.stable()].map(|rule| books.version_of(rule));
            if plan.is_of_other_than(&newest) {
                return plan.restarted().into();
            }
            let (now, is_offered) = (Instant::now(), self.is_offered.load(Ordering::Relaxed));
            // A cache that is being filled lacks parents, and the roll-out would seem to be over.
            let step = {
                let is_waiting = &|uid| waiting.has(uid);
                let present = Present {
                    now,
                    clock: Timestamp::now(),
                    newest: &newest,
                    stable: &stable,
                    is_offered,
                    is_waiting,
                };
                match &mut *self.watch.lock() {
                    Watch::Rollout(pacer) if plan.progress.halt.is_some() => Some(pacer.step(&present)),
                    Watch::Rollout(pacer) if active.unsynced().is_none() => {
                        if now >= census_due {
                            census_due = now + CENSUS_EVERY;
                            let wanted = pacer.take_census(active.names(), |name| active.parent(name));
                            wanted.iter().for_each(|name| queue.wake(name, Priority::Backlog, 0));
                        }
                        Some(match pacer.step(&present) {
                            PacerAction::Wait(until) => {
                                PacerAction::Wait(until.into_iter().chain([census_due]).min())
                            }
                            proposal => proposal,
                        })
                    }
                    Watch::Survey(survey) => {
                        survey.step(&present, has_swept, |name| active.parent(name).is_some())
                    }
                    Watch::Nothing | Watch::Rollout(_) => None,
                }
            };
            self.is_waiting.store(matches!(step, Some(PacerAction::Wait(_))), Ordering::Relaxed);
            let until = match step {
                Some(PacerAction::Propose(plan)) => return plan,
                Some(PacerAction::Wait(until)) => until,
                None => Some(now + LOOK_EVERY),
            };
            sleep(STEP_EVERY).await;
            tokio::select! {
                () = self.sighted.notified() => {}
                () = sleep_until(until.unwrap_or(now)), if until.is_some() => {}
            }
        }
    }
}
