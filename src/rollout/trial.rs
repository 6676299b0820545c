//! Judges one parent of a batch by its passes under the newest version.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use super::aspect;
use super::changes::{Changes, Was};
use super::health::{Health, Problem, Severity};
use super::observation::{Authored, HealthObservation};
use super::pacer::Present;

/// A failure halts a roll-out once it has outlasted the first three retries.
const GRACE: Duration = Duration::from_secs(2);

pub struct Trial {
    since: Instant,
    pub changed: Changes,
    pub may_lag: bool,
    /// These new objects have no status so far.
    pub silent: BTreeSet<String>,
    pub health: Option<Health>,
    failing_since: Option<Instant>,
    /// This is the parent as the last whole pass left it, with what was then wrong.
    last: Option<(Authored, Vec<(String, Severity)>)>,
    /// These objects have been written since that pass.
    rewritten: BTreeSet<String>,
    /// An edit of the parent has caused these problems, or could have.
    authors: BTreeSet<String>,
}

/// How a parent has come into the present batch.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Turn {
    /// Another pacer chose it, or none has.
    #[default]
    Unknown,
    /// No roll-out has touched it, so whatever a write finds unhealthy was so before.
    First,
    /// It has had this change or an earlier one, perhaps long ago.
    Again,
}

pub enum Finding {
    Well,
    /// It is unwell, and has until then to recover.
    Pending(Option<Instant>),
    /// It has not recovered. The flag says that its author's own edit may be why.
    Regressed(String, bool),
}

impl Trial {
    /// `before` is the last pass under an older version.
    pub fn begin(now: Instant, before: Option<(Authored, &Health)>) -> Self {
        let (changed, may_lag, silent, health, failing_since, rewritten, authors) = Default::default();
        let last = before.map(|(authored, health)| (authored, severities(health)));
        Self { since: now, changed, may_lag, silent, health, failing_since, last, rewritten, authors }
    }

    pub fn see(&mut self, observation: HealthObservation) {
        let HealthObservation { parent, changed, may_lag, silent, authored: [found, left], health, .. } =
            observation;
        self.rewritten.extend(changed.keys().filter(|name| aspect::is_object(name)).cloned());
        changed.into_iter().for_each(|(name, touch)| _ = self.changed.entry(name).or_insert(touch));
        self.may_lag |= may_lag;
        self.silent.extend(silent);
        if let Some(health) = &health {
            self.silent.retain(|name| !health.running.contains(name) && !health.idle.contains(name));
            self.authors.retain(|name| aspect::is_object(name) || health.problems.contains_key(name));
            if let Some((then, problems)) =
                self.last.take().filter(|(then, _)| *then != found && then.marks == found.marks)
            {
                let earlier =
                    |name: &String| problems.iter().find(|(known, _)| known == name).map(|(_, was)| *was);
                let is_new_failure = |name: &&String| aspect::is_failure(name) && earlier(name).is_none();
                self.authors.extend(health.problems.keys().filter(is_new_failure).cloned());
                // A patch's target may be the parent itself, which its author has then written directly.
                let is_parent =
                    |name: &&String| **name == aspect::of_object(aspect::step(name), &parent.key());
                let written = self.rewritten.iter().chain(self.changed.keys().filter(is_parent));
                let written =
                    written.filter(|name| then.spec != found.spec && earlier(name) != Some(Severity::Failed));
                self.authors.extend(written.cloned());
            }
            self.last = Some((left, severities(health)));
            self.rewritten.clear();
        }
        self.health = health;
    }

    pub fn judge(&mut self, baseline: &str, turn: Turn, deadline: Duration, present: &Present) -> Finding {
        let (Present { now, clock, .. }, Some(health)) = (*present, &self.health) else {
            return Finding::Pending(None);
        };
        let has_failed_for_author = self.authors.iter().any(|name| aspect::is_failure(name));
        let counts = |name: &str| {
            let was_ailing =
                turn == Turn::First && self.changed.get(name).is_some_and(|touch| touch.was == Was::Ailing);
            let is_authors = match aspect::is_failure(name) {
                true => self.authors.contains(name),
                false => has_failed_for_author && !aspect::is_object(name),
            };
            !(aspect::is_excused(baseline, name) || was_ailing || is_authors)
        };
        let problems: Vec<_> = health.problems.iter().filter(|(name, _)| counts(name)).collect();
        // Of equals, a failure tells most, and then an object.
        let weight = |(name, problem): &&(&String, &Problem)| {
            (problem.severity == Severity::Failed, aspect::is_failure(name), aspect::is_object(name))
        };
        let worst = problems.iter().max_by_key(weight).map(|(_, problem)| *problem);
        let is_failing = worst.is_some_and(|worst| worst.severity == Severity::Failed);
        self.failing_since = is_failing.then(|| self.failing_since.unwrap_or(now));
        let Some(worst) = worst else { return Finding::Well };

        // The deadline does not run while a child waits for its turn in its own rule's roll-out.
        if problems.iter().filter_map(|(_, problem)| problem.object).any(present.is_waiting) && !is_failing {
            self.since = now;
            return Finding::Pending(None);
        }
        let written = health.marks.iter().map(|(_, mark)| mark.since).max();
        let written = written
            .filter(|_| turn == Turn::Again && !self.changed.keys().any(|name| aspect::is_object(name)));
        let age = written.and_then(|time| u64::try_from(clock.as_millisecond().saturating_sub(time)).ok());
        let overdue = match age {
            Some(age) => now.checked_add(deadline.saturating_sub(Duration::from_millis(age))),
            None => self.since.checked_add(deadline),
        };
        match overdue.into_iter().chain(self.failing_since.map(|since| since + GRACE)).min() {
            Some(limit) if limit <= now => {
                let mut own =
                    problems.iter().filter(|(name, _)| aspect::is_object(name) || aspect::is_failure(name));
                let is_authors =
                    own.clone().next().is_some() && own.all(|(name, _)| self.authors.contains(*name));
                Finding::Regressed(worst.cause.clone(), is_authors)
            }
            limit => Finding::Pending(limit),
        }
    }

    /// Lists the steps that this parent shows to be good, of those that were changed or that `foreseen` expected to be.
    pub fn proven<'t>(&'t self, foreseen: Option<&'t Changes>) -> impl Iterator<Item = String> {
        let is_whole = |health: &&Health| {
            !health.is_left_alone && !self.authors.iter().any(|name| health.problems.contains_key(name))
        };
        let health = self.health.as_ref().filter(is_whole).filter(|_| !self.changed.is_empty());
        let changes = self.changed.iter().chain(foreseen.into_iter().flatten());
        changes.filter_map(move |(name, touch)| {
            let (health, step) = (health?, aspect::step(name));
            // What has no health of its own is proved by the workloads that use it.
            let is_in_use = !health.running.is_empty() || health.idle.is_empty() && !health.is_down();
            let has_failed =
                health.problems.keys().any(|known| aspect::is_failure(known) && aspect::step(known) == step);
            let is_well =
                !health.problems.contains_key(name) && !health.idle.contains(name) && touch.was != Was::Held;
            (health.running.contains(name) || is_in_use && is_well && !has_failed).then(|| touch.proof(name))
        })
    }
}

fn severities(health: &Health) -> Vec<(String, Severity)> {
    health.problems.iter().map(|(name, problem)| (name.clone(), problem.severity)).collect()
}
