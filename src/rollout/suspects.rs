//! Finds the unwell parents that a roll-out has changed without the plan's knowledge, as after a lost or rewound state.
//! They must get well before any other parent is touched, so a halt outlives its plan.

use std::collections::{BTreeMap, BTreeSet};

use super::aspect::{self, READY};
use super::batch::{Chosen, Worth};
use super::changes::Was;
use super::health::Health;
use super::pacer::{Pacer, Parent, Present};
use crate::object::Name;
use crate::object::version_mark::VersionMark;

/// What the parents that have yet to be changed are like.
#[derive(Default)]
struct Behind<'p> {
    /// These are the marks of their healthy objects, by the step that would change them.
    marks: BTreeMap<&'p str, Vec<(&'p Name, &'p VersionMark)>>,
    /// Some parent could change in any step.
    is_unforeseen: bool,
    /// These families of aspects are unwell in all of them, and so are no sign of the change.
    ailments: Option<BTreeSet<&'p str>>,
}

impl Pacer {
    pub(super) fn suspects(&self, present: &Present) -> Vec<Chosen> {
        let waiting = || {
            let is_open = |rank| !self.plan.progress.excused.contains(rank);
            self.parents
                .iter()
                .filter(move |(_, parent)| !self.plan.covers(parent.seat) && is_open(&parent.seat.rank))
        };
        let unwell = |(name, parent)| Some((name, parent, self.health_if_marked(name, parent, present)?));
        let unwell: Vec<(&Name, &Parent, &Health)> = waiting().filter_map(unwell).collect();
        if unwell.is_empty() {
            return Vec::new();
        }
        let mut behind = Behind::default();
        for (name, parent) in waiting() {
            let is_at_risk = matches!(self.worth(name, parent), Some(Worth::Steps(_) | Worth::Owed));
            let Some((_, before)) = parent.before.as_ref().filter(|_| is_at_risk) else { continue };
            let changes = self.foreseen(name, parent);
            behind.is_unforeseen |= changes.is_none();
            for (object, touch) in changes.into_iter().flatten().filter(|(_, touch)| touch.was != Was::Ailing)
            {
                behind
                    .marks
                    .entry(aspect::step(object))
                    .or_default()
                    .extend(touch.mark.iter().map(|mark| (name, mark)));
            }
            let is_common = |family: &&str| behind.ailments.as_ref().is_none_or(|all| all.contains(family));
            behind.ailments = Some(before.ailments().map(aspect::family).filter(is_common).collect());
        }
        let suspect = |(name, parent, health): (&Name, &Parent, &Health)| {
            let baseline = behind.baseline_of(name, health, present.newest)?;
            Some((
                name.clone(),
                parent.seat,
                Some(baseline).filter(|_| !self.baselines.contains_key(&parent.seat.rank)),
            ))
        };
        unwell.into_iter().filter_map(suspect).collect()
    }

    /// Returns a parent's health, if it is unwell and has a mark that is later than the plan knows of.
    fn health_if_marked<'p>(
        &'p self,
        name: &Name,
        parent: &'p Parent,
        present: &Present,
    ) -> Option<&'p Health> {
        let foreseen = self.forecast.parents.get(name).and_then(|foreseen| foreseen.health.as_deref());
        let is_news = |(_, mark): &(_, VersionMark)| mark.is_later_than(parent.fallback.1, present.clock);
        let mut known = parent.before.iter().map(|(_, health)| health).chain(foreseen);
        known.find(|health| health.marks.iter().any(is_news))
    }
}

impl Behind<'_> {
    /// Returns `None` unless this parent has a change that the others lack, and a problem that may have come of it.
    fn baseline_of(&self, parent: &Name, health: &Health, newest: &str) -> Option<String> {
        let is_ahead = |(step, mark): &&(String, VersionMark)| {
            // No roll-out would have gone on to a further parent while this one was unwell from it.
            let is_older = |(name, other): &(&Name, &VersionMark)| {
                *name == parent
                    || other.version != mark.version && (other.since < mark.since || !other.watched)
            };
            let others = self.marks.get(step.as_str());
            (others.is_some() || self.is_unforeseen)
                && (mark.version == newest || others.into_iter().flatten().all(is_older))
        };
        let changed: BTreeSet<&str> =
            health.marks.iter().filter(is_ahead).map(|(step, _)| step.as_str()).collect();
        let is_changed = |name: &str| changed.contains(aspect::step(name));
        // A change to something that has no health of its own can show only in the parent's other objects.
        let has_health = health.running.iter().chain(health.problems.keys()).any(|name| is_changed(name));
        let is_unrelated = |name: &&str| {
            let is_common = self.ailments.as_ref().is_some_and(|all| all.contains(aspect::family(name)));
            is_common
                || (aspect::is_failure(name) || aspect::is_object(name) && has_health) && !is_changed(name)
        };
        let unrelated: Vec<_> = health.ailments().filter(is_unrelated).collect();
        let baseline = aspect::baseline(unrelated.iter().copied().chain(unrelated.first().map(|_| READY)));
        let is_unwell = health.problems.keys().any(|name| !aspect::is_excused(&baseline, name));
        (is_unwell && !changed.is_empty()).then_some(baseline)
    }
}
