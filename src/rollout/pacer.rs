//! Keeps what the passes have shown of each parent, and watches the present batch.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::changes::{Changes, Forecast};
use super::health::Health;
use super::observation::{Authored, HealthObservation};
use super::order::Seat;
use super::plan::{Plan, Regression};
use super::trial::{Finding, Trial, Turn};
use super::{Coverage, aspect};
use crate::object::{Name, Object};
use crate::rule::{Pacing, Rule};

/// A parent that meets faults of the API server is waited for this long, and then taken as it seems.
pub(super) const PATIENCE: Duration = Duration::from_secs(30);
/// A status that is missing, or does not name its generation, gets this long to catch up with a change.
const LAG: Duration = Duration::from_secs(5);

/// A pacer serves one attempt at a roll-out, for one term. All that it knows beyond its plan comes from passes.
pub struct Pacer {
    pub(super) plan: Arc<Plan>,
    pub(super) forecast: Arc<Forecast>,
    pub(super) parents: HashMap<Name, Parent>,
    /// This is the plan's `watched`, by rank.
    pub(super) baselines: HashMap<u64, Arc<str>>,
    pub coverage: Coverage,
    well_since: Option<Instant>,
    /// These parents have lost an object, which no later pass will tell.
    deleted: Vec<(u64, Regression)>,
    /// A parent that the plan says has the change has been found without it.
    is_misled: bool,
    /// These parents' workloads have failed after their own authors' edits.
    passed_over: HashSet<u64>,
    /// The new objects of these steps were waited for once, and got no status.
    statusless: HashSet<String>,
}

/// What the pacer must know of the process that it runs in.
#[derive(Clone, Copy)]
pub struct Present<'a> {
    pub now: Instant,
    pub clock: Timestamp,
    /// These are what marks call the newest and the stable version.
    pub newest: &'a str,
    pub stable: &'a str,
    /// The rule's source holds the newest version, which is therefore no mere relic of an old state.
    pub is_offered: bool,
    /// Tells whether some rule leaves the parent with this hash of its UID as it is, until its turn.
    pub is_waiting: &'a dyn Fn(u64) -> bool,
}

pub enum PacerAction {
    /// Nothing follows until a further observation, or until that time.
    Wait(Option<Instant>),
    Propose(Arc<Plan>),
}

pub(super) struct Parent {
    pub seat: Seat,
    /// It runs this version until its turn, from the stage that has this time.
    pub fallback: (Arc<Rule>, i64),
    was_asked: bool,
    /// This is its last pass before its turn.
    pub before: Option<(Authored, Health)>,
    /// That pass was one of the newest version, which withheld these writes.
    pub withheld: Option<Changes>,
    /// Its passes have met faults of the API server since then.
    pub in_doubt_since: Option<Instant>,
    pub after: Option<Trial>,
    pub turn: Turn,
}

impl Pacer {
    /// A parent that the forecast lacks is taken to change in every part.
    pub fn new(plan: Arc<Plan>, forecast: Arc<Forecast>) -> Self {
        let (parents, well_since, deleted, is_misled, passed_over, statusless) = Default::default();
        let (baselines, coverage) = (baselines(&plan), forecast.coverage.clone());
        Self {
            plan,
            forecast,
            parents,
            baselines,
            coverage,
            well_since,
            deleted,
            is_misled,
            passed_over,
            statusless,
        }
    }

    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    /// Tells whether this is a later plan of the same attempt.
    pub fn can_follow(&self, plan: &Plan) -> bool {
        plan.is_staged()
            && Arc::ptr_eq(&self.plan.newest, &plan.newest)
            && self.plan.progress.attempt == plan.progress.attempt
    }

    /// Takes up such a plan, and returns the parents that it has moved.
    pub fn follow(&mut self, plan: Arc<Plan>) -> Vec<Name> {
        let before = std::mem::replace(&mut self.plan, plan);
        (self.baselines, self.well_since) = (baselines(&self.plan), None);
        if self.plan.progress.halt.is_some() {
            // A halt can last, so all is found out afresh, and a batch with a regression in it proves nothing.
            (self.parents, self.deleted) = Default::default();
        }
        self.in_order(|parent| self.plan.covers(parent.seat) && !before.covers(parent.seat))
            .map(|(name, _)| name.clone())
            .collect()
    }

    /// Brings the list of parents up to date, and returns those that it needs a pass of.
    pub fn take_census(
        &mut self,
        names: HashSet<Name>,
        read: impl Fn(&Name) -> Option<Arc<Object>>,
    ) -> Vec<Name> {
        self.parents.retain(|name, _| names.contains(name));
        for name in names {
            if !self.parents.contains_key(&name) {
                self.parents.extend(read(&name).map(|object| (name, Parent::new(&self.plan, &object))));
            }
        }
        let is_wanted = |name: &Name, parent: &Parent| match self.plan.covers(parent.seat) {
            true => {
                parent.after.is_none()
                    && (self.baselines.contains_key(&parent.seat.rank) || self.plan.progress.held > 0)
            }
            false => self.worth(name, parent).is_none(),
        };
        let unasked =
            self.in_order(|parent| !parent.was_asked).filter(|(name, parent)| is_wanted(name, parent));
        let wanted: Vec<Name> = unasked.map(|(name, _)| name.clone()).collect();
        self.parents.values_mut().for_each(|parent| parent.was_asked = true);
        wanted
    }

    pub fn see(&mut self, observation: HealthObservation, now: Instant) {
        let (name, fresh) = (observation.parent.name(), Parent::new(&self.plan, &observation.parent));
        let (seat, fallback) = (fresh.seat, fresh.fallback.clone());
        let parent = self.parents.entry(name.clone()).or_insert(fresh);
        if parent.seat.rank != seat.rank {
            *parent = Parent::new(&self.plan, &observation.parent);
        }
        (parent.seat, parent.fallback) = (seat, fallback);
        let is_newest = observation.version == self.plan.newest.version;
        if is_newest && observation.is_covered && self.plan.covers(seat) {
            self.is_misled |= !observation.withheld.is_empty();
            if let Some(cause) = observation.loss.clone().filter(|_| self.baselines.contains_key(&seat.rank))
            {
                self.deleted.push((seat.rank, Regression { parent: name.to_string(), cause }));
            }
            let before = parent.before.as_ref().map(|(authored, health)| (*authored, health));
            parent.after.get_or_insert_with(|| Trial::begin(now, before)).see(observation);
        } else if let Some(health) = observation.health {
            if health.is_in_doubt() {
                parent.in_doubt_since.get_or_insert(now);
                if parent.before.as_ref().is_some_and(|(_, known)| !known.is_in_doubt()) {
                    parent.in_doubt_since = None;
                    return;
                }
            } else {
                parent.in_doubt_since = None;
            }
            parent.before = Some((observation.authored[1], health));
            parent.withheld = is_newest.then_some(observation.withheld);
        }
    }

    pub fn step(&mut self, present: &Present) -> PacerAction {
        let plan = self.plan.clone();
        if plan.progress.halt.is_some() {
            return PacerAction::Wait(None);
        }
        for parent in self.parents.values_mut() {
            parent.in_doubt_since.take_if(|since| present.now >= *since + PATIENCE);
        }
        let has_withheld = |parent: &Parent| parent.withheld.as_ref().is_some_and(|all| !all.is_empty());
        // The saved version may be older than what the parents have, and nobody has asked for it.
        let is_relic = !present.is_offered && (self.is_misled || self.parents.values().any(has_withheld));
        match &plan.newest.pacing {
            _ if is_relic => PacerAction::Wait(None),
            None => PacerAction::Propose(plan.completed(present, Default::default()).into()),
            Some(_) if self.is_misled => PacerAction::Propose(plan.restarted().into()),
            Some(pacing) => {
                self.watch_batch(pacing, present).unwrap_or_else(|| self.next_batch(pacing, present))
            }
        }
    }

    /// Returns `None` once the batch has passed.
    fn watch_batch(&mut self, pacing: &Pacing, present: &Present) -> Option<PacerAction> {
        let (mut regressions, mut looks, mut soak, mut is_well) =
            (self.deleted.clone(), Vec::new(), Duration::ZERO, true);
        let mut awaited = HashSet::new();
        for (name, parent) in self.parents.iter_mut().filter(|(_, parent)| self.plan.covers(parent.seat)) {
            let rank = parent.seat.rank;
            let Some(baseline) = self.baselines.get(&rank).filter(|_| !self.passed_over.contains(&rank))
            else {
                continue;
            };
            let Some(trial) = &mut parent.after else {
                is_well = false;
                continue;
            };
            let steps = trial.silent.iter().map(|name| aspect::step(name));
            awaited.extend(steps.filter(|step| !self.statusless.contains(*step)).map(String::from));
            soak = soak.max(pacing.soak).max(if trial.may_lag || !awaited.is_empty() {
                LAG
            } else {
                Duration::ZERO
            });
            // With no proof at all, a second such parent is more likely the change's doing than another typo.
            let may_pass_over = self.passed_over.is_empty() || !self.plan.progress.proven.is_empty();
            match trial.judge(baseline, parent.turn, pacing.deadline, present) {
                Finding::Well => {}
                Finding::Pending(limit) => {
                    is_well = false;
                    looks.extend(limit);
                }
                Finding::Regressed(_, true) if may_pass_over => _ = self.passed_over.insert(rank),
                Finding::Regressed(cause, _) => {
                    regressions.push((rank, Regression { parent: name.to_string(), cause }))
                }
            }
        }
        self.well_since = is_well.then(|| self.well_since.unwrap_or(present.now));
        match self.well_since.map(|since| since.checked_add(soak)) {
            _ if !regressions.is_empty() => {
                Some(PacerAction::Propose(self.plan.halted(regressions, present).into()))
            }
            Some(Some(soaked)) if soaked <= present.now => {
                self.statusless.extend(awaited);
                None
            }
            Some(soaked) => Some(PacerAction::Wait(soaked)),
            None => Some(PacerAction::Wait(looks.into_iter().min())),
        }
    }

    pub(super) fn in_order(
        &self,
        is_wanted: impl Fn(&Parent) -> bool,
    ) -> std::vec::IntoIter<(&Name, &Parent)> {
        let mut found: Vec<_> = self.parents.iter().filter(|(_, parent)| is_wanted(parent)).collect();
        found.sort_unstable_by_key(|(name, parent)| (parent.seat, *name));
        found.into_iter()
    }
}

impl Parent {
    fn new(plan: &Plan, object: &Object) -> Self {
        let (was_asked, before, withheld, in_doubt_since, after, turn) = Default::default();
        let (seat, (rule, stage)) = (Seat::of(&plan.newest, object), plan.fallback_of(object));
        let fallback = (rule.clone(), stage.since());
        Self { seat, fallback, was_asked, before, withheld, in_doubt_since, after, turn }
    }
}

fn baselines(plan: &Plan) -> HashMap<u64, Arc<str>> {
    let by_rank = plan.progress.watched.iter().flat_map(|(baseline, ranks)| {
        let baseline = Arc::<str>::from(baseline.as_str());
        ranks.iter().map(move |rank| (*rank, baseline.clone()))
    });
    by_rank.collect()
}
