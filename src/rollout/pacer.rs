//! Watches the present batch, and chooses the next.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::observation::{Aspects, Forecast, HealthObservation, Problem, READY, Severity, WORKS};
use super::order::{Cursor, Seat};
use super::plan::{NAMED_PARENTS, Plan, Regression, Stage};
use crate::object::{Name, Object};
use crate::rule::{Pacing, Rule};

/// A failure halts a roll-out once it has outlasted the first three retries.
const GRACE: Duration = Duration::from_secs(2);
/// A parent that meets only faults of the API server is waited for this long, and then counts as broken.
const PATIENCE: Duration = Duration::from_secs(30);
/// A status that does not name its generation gets this long to catch up with a change.
const LAG: Duration = Duration::from_secs(5);

/// A pacer serves one version for one term. All that it knows beyond its plan comes from passes.
pub struct Pacer {
    plan: Arc<Plan>,
    forecast: Arc<Forecast>,
    parents: HashMap<Name, Parent>,
    /// This is the plan's `watched`, by rank.
    baselines: HashMap<u64, Arc<str>>,
    well_since: Option<Instant>,
}

pub enum PacerAction {
    /// Nothing follows until a further observation, or until that time.
    Wait(Option<Instant>),
    Propose(Arc<Plan>),
}

struct Parent {
    seat: Seat,
    fallback: Arc<Rule>,
    was_asked: bool,
    /// This is its health under an older version.
    before: Option<Aspects>,
    /// Its passes have met faults of the API server since then.
    in_doubt_since: Option<Instant>,
    after: Option<Trial>,
    /// This says why this pacer put it into the batch.
    worth: Option<Worth>,
}

/// What a parent's passes under the newest version have shown.
struct Trial {
    since: Instant,
    changed: BTreeSet<String>,
    may_lag: bool,
    aspects: Option<Aspects>,
    failing_since: Option<Instant>,
}

/// What a parent can prove of an edit.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Worth {
    Nothing,
    /// Some of what the edit changes is healthy, and some is not.
    Partial,
    Full,
    /// An earlier edit has reached it, so all that was well before that must be well again.
    Owed,
}

impl Pacer {
    /// A parent that the forecast lacks is taken to change in every part.
    pub fn new(plan: Arc<Plan>, forecast: Arc<Forecast>) -> Self {
        Self { baselines: baselines(&plan), plan, forecast, parents: HashMap::new(), well_since: None }
    }

    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    /// Takes up a later plan for the same version, and returns the parents that it has moved.
    pub fn follow(&mut self, plan: Arc<Plan>) -> Vec<Name> {
        let before = std::mem::replace(&mut self.plan, plan);
        (self.baselines, self.well_since) = (baselines(&self.plan), None);
        if self.plan.progress.halt.is_some() {
            // A halt can last, so all is found out afresh, and a batch with a regression in it proves nothing.
            self.parents.clear();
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
            true => self.baselines.contains_key(&parent.seat.rank) && parent.after.is_none(),
            false => self.worth(name, parent).is_none(),
        };
        let unasked =
            self.in_order(|parent| !parent.was_asked).filter(|(name, parent)| is_wanted(name, parent));
        let wanted: Vec<Name> = unasked.map(|(name, _)| name.clone()).collect();
        self.parents.values_mut().for_each(|parent| parent.was_asked = true);
        wanted
    }

    pub fn see(&mut self, observation: HealthObservation, now: Instant) {
        let HealthObservation { parent: object, version, changed, may_lag, aspects } = observation;
        let fresh = Parent::new(&self.plan, &object);
        let (seat, fallback) = (fresh.seat, fresh.fallback.clone());
        let parent = self.parents.entry(object.name()).or_insert(fresh);
        if parent.seat.rank != seat.rank {
            *parent = Parent::new(&self.plan, &object);
        }
        (parent.seat, parent.fallback) = (seat, fallback);
        let severity = aspects
            .as_ref()
            .map(|aspects| aspects.get(WORKS).and_then(|works| Some(works.as_ref()?.severity)));
        if version == self.plan.newest.version && self.plan.covers(seat) {
            let begin = || Trial {
                since: now,
                changed: BTreeSet::new(),
                may_lag,
                aspects: None,
                failing_since: None,
            };
            let trial = parent.after.get_or_insert_with(begin);
            trial.changed.extend(changed);
            (trial.may_lag, trial.aspects) = (trial.may_lag || may_lag, aspects);
        } else if severity == Some(Some(Severity::Passing)) {
            parent.in_doubt_since.get_or_insert(now);
        } else if aspects.is_some() {
            (parent.before, parent.in_doubt_since) = (aspects, None);
        }
    }

    pub fn step(&mut self, now: Instant) -> PacerAction {
        let plan = self.plan.clone();
        let Some(pacing) = plan.newest.pacing.as_ref().filter(|_| plan.progress.halt.is_none()) else {
            return PacerAction::Wait(None);
        };
        for parent in self.parents.values_mut() {
            if parent.in_doubt_since.is_some_and(|since| now >= since + PATIENCE) {
                parent.before.get_or_insert_default();
            }
        }
        self.watch_batch(pacing, now).unwrap_or_else(|| self.next_batch(pacing))
    }

    /// Returns `None` once the batch has passed.
    fn watch_batch(&mut self, pacing: &Pacing, now: Instant) -> Option<PacerAction> {
        let (mut regressions, mut looks, mut soak, mut is_well) =
            (Vec::new(), Vec::new(), Duration::ZERO, true);
        for (name, parent) in self.parents.iter_mut().filter(|(_, parent)| self.plan.covers(parent.seat)) {
            let Some(baseline) = self.baselines.get(&parent.seat.rank) else { continue };
            // Only this pacer can know what the edit has changed in a parent.
            let knows_changes = parent.worth.is_some_and(|worth| worth != Worth::Owed);
            let Some(trial) = parent.after.as_mut().filter(|trial| trial.aspects.is_some()) else {
                is_well = false;
                continue;
            };
            soak = soak.max(pacing.soak).max(if trial.may_lag { LAG } else { Duration::ZERO });
            let problem = trial.problem(baseline, knows_changes);
            let is_failing = problem.as_ref().is_some_and(|problem| problem.severity == Severity::Failed);
            trial.failing_since = is_failing.then(|| trial.failing_since.unwrap_or(now));
            let Some(Problem { cause, .. }) = problem else { continue };
            is_well = false;
            let limits =
                [trial.since.checked_add(pacing.deadline), trial.failing_since.map(|since| since + GRACE)];
            match limits.into_iter().flatten().min() {
                Some(limit) if limit <= now => {
                    regressions.push((parent.seat.rank, Regression { parent: name.to_string(), cause }));
                }
                limit => looks.extend(limit),
            }
        }
        self.well_since = is_well.then(|| self.well_since.unwrap_or(now));
        match self.well_since.map(|since| since.checked_add(soak)) {
            _ if !regressions.is_empty() => Some(PacerAction::Propose(self.plan.halted(regressions).into())),
            Some(Some(soaked)) if soaked <= now => None,
            Some(soaked) => Some(PacerAction::Wait(soaked)),
            None => Some(PacerAction::Wait(looks.into_iter().min())),
        }
    }

    /// A batch has as many parents that can prove something as its size allows, and all others that lie between them.
    fn next_batch(&mut self, pacing: &Pacing) -> PacerAction {
        let size = (self.plan.progress.size << u8::from(self.has_proof()))
            .clamp(1, pacing.largest_batch(self.parents.len()));
        let mut chosen: Vec<(Name, Seat, Worth)> = Vec::new();
        for (name, parent) in self.in_order(|parent| !self.plan.covers(parent.seat)) {
            let is_full = chosen.len() >= size
                || chosen.first().is_some_and(|(_, first, _)| first.wave != parent.seat.wave);
            // Any move covers the parents that have been created behind the cursor, so they must all be watched.
            if is_full && !self.plan.covers(Seat { created: i64::MIN, ..parent.seat }) {
                break;
            }
            match self.worth(name, parent) {
                None => return PacerAction::Wait(parent.in_doubt_since.map(|since| since + PATIENCE)),
                Some(Worth::Nothing) => {}
                Some(worth) => chosen.push((name.clone(), parent.seat, worth)),
            }
        }
        let Some((_, last, _)) = chosen.last() else {
            return PacerAction::Propose(Plan::at_once(self.plan.newest.clone()).into());
        };
        let youngest = self.parents.values().map(|parent| parent.seat.created).max().unwrap_or_default();
        let mut plan = self.moved_to(Cursor::moved(self.plan.progress.newest.cursor, *last, youngest));
        plan.progress.size = size;
        plan.progress.batch = chosen.iter().take(NAMED_PARENTS).map(|(name, ..)| name.to_string()).collect();
        self.parents.values_mut().for_each(|parent| parent.worth = None);
        for (name, seat, worth) in chosen {
            let Some(parent) = self.parents.get_mut(&name) else { continue };
            parent.worth = Some(worth);
            if worth != Worth::Owed {
                let well = parent.before.iter().flatten().filter(|(_, problem)| problem.is_none());
                let baseline = well.map(|(aspect, _)| aspect.as_str()).collect::<Vec<_>>().join(" ");
                plan.progress.watched.entry(baseline).or_default().insert(seat.rank);
            }
        }
        PacerAction::Propose(plan.into())
    }

    /// Returns the plan with this cursor, without the batch that has passed and the versions that no parent runs.
    fn moved_to(&self, cursor: Cursor) -> Plan {
        let mut plan = Plan::clone(&self.plan);
        let waiting = || self.parents.values().filter(|parent| !cursor.covers(parent.seat));
        let recount = |(rule, stage): (&Arc<Rule>, &Stage)| {
            let parents = waiting().filter(|parent| Arc::ptr_eq(&parent.fallback, rule)).count();
            (stage.cursor.is_none() || parents > 0).then(|| (rule.clone(), Stage { parents, ..*stage }))
        };
        (plan.older, plan.progress.older) =
            self.plan.older.iter().zip(&self.plan.progress.older).filter_map(recount).unzip();
        plan.progress.newest =
            Stage { cursor: Some(cursor), parents: self.parents.len() - waiting().count() };
        let untried = self.parents.values().filter(|parent| !self.plan.covers(parent.seat));
        let untried: HashSet<u64> = untried.map(|parent| parent.seat.rank).collect();
        plan.progress.watched.retain(|_, ranks| {
            ranks.retain(|rank| untried.contains(rank));
            !ranks.is_empty()
        });
        plan
    }

    /// A partial proof counts only where no better one is to come.
    fn has_proof(&self) -> bool {
        let was_changed = |trial: &Trial| {
            !trial.changed.is_empty() && trial.aspects.as_ref().is_some_and(|all| !all.is_empty())
        };
        let tried = self.parents.values().filter(|parent| parent.after.as_ref().is_some_and(was_changed));
        let mut untried = self.parents.iter().filter(|(_, parent)| !self.plan.covers(parent.seat));
        match tried.filter_map(|parent| parent.worth).max() {
            None | Some(Worth::Nothing) => false,
            Some(Worth::Partial) => untried
                .all(|(name, parent)| self.worth(name, parent).is_some_and(|worth| worth < Worth::Full)),
            Some(Worth::Full | Worth::Owed) => true,
        }
    }

    /// Returns `None` until a pass has shown the parent's health.
    fn worth(&self, name: &Name, parent: &Parent) -> Option<Worth> {
        let foreseen = self.forecast.get(name);
        if self.baselines.contains_key(&parent.seat.rank) {
            return Some(Worth::Owed);
        }
        if foreseen.is_some_and(BTreeSet::is_empty) || self.plan.progress.excused.contains(&parent.seat.rank)
        {
            return Some(Worth::Nothing);
        }
        let before = parent.before.as_ref()?;
        let is_ailing = |aspect: &String| before.get(aspect).is_some_and(Option::is_some);
        let is_broken = before.is_empty()
            || before.keys().any(|aspect| !is_step(aspect) && aspect != READY && is_ailing(aspect));
        let changed: Vec<&String> = match foreseen {
            Some(parts) => parts.iter().filter(|part| is_step(part)).collect(),
            None => before.keys().filter(|aspect| is_step(aspect)).collect(),
        };
        Some(match changed.iter().filter(|step| is_ailing(step)).count() {
            _ if is_broken => Worth::Nothing,
            0 => Worth::Full,
            ailing if ailing < changed.len() => Worth::Partial,
            _ => Worth::Nothing,
        })
    }

    fn in_order(&self, is_wanted: impl Fn(&Parent) -> bool) -> std::vec::IntoIter<(&Name, &Parent)> {
        let mut found: Vec<_> = self.parents.iter().filter(|(_, parent)| is_wanted(parent)).collect();
        found.sort_unstable_by_key(|(name, parent)| (parent.seat, *name));
        found.into_iter()
    }
}

impl Parent {
    fn new(plan: &Plan, object: &Object) -> Self {
        let (was_asked, before, in_doubt_since, after, worth) = Default::default();
        let (seat, fallback) = (Seat::of(&plan.newest, object), plan.fallback_of(object).clone());
        Self { seat, fallback, was_asked, before, in_doubt_since, after, worth }
    }
}

impl Trial {
    /// Returns the worst of what was well before and is not now. Of equals, a child's tells most.
    fn problem(&self, baseline: &str, knows_changes: bool) -> Option<Problem> {
        let counts = |aspect: &&str| !is_step(aspect) || !knows_changes || self.changed.contains(*aspect);
        let ailing = baseline.split(' ').filter(counts).filter_map(|aspect| {
            let problem = self.aspects.as_ref()?.get(aspect)?.as_ref()?;
            Some(((problem.severity == Severity::Failed, aspect == WORKS, is_step(aspect)), problem))
        });
        ailing.max().map(|(_, problem)| problem.clone())
    }
}

fn is_step(aspect: &str) -> bool {
    aspect.contains('.')
}

fn baselines(plan: &Plan) -> HashMap<u64, Arc<str>> {
    let by_rank = plan.progress.watched.iter().flat_map(|(baseline, ranks)| {
        let baseline = Arc::<str>::from(baseline.as_str());
        ranks.iter().map(move |rank| (*rank, baseline.clone()))
    });
    by_rank.collect()
}
