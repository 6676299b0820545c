//! Chooses the next batch, once the last one has passed.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use super::aspect::{self, READY, TEST};
use super::changes::{Changes, Touch, Was};
use super::health::Health;
use super::order::{Cursor, Seat};
use super::pacer::{PATIENCE, Pacer, PacerAction, Parent, Present};
use super::plan::{NAMED_PARENTS, Plan, Stage};
use super::trial::Turn;
use crate::object::Name;
use crate::rule::{Pacing, Rule};

/// What a parent has to lose.
pub(super) enum Worth {
    /// The change does not touch it, or only what is broken already. It moves along unwatched.
    Nothing,
    /// The change could break it, unless it has [proved good](Touch::proof) in these steps.
    Steps(BTreeSet<String>),
    /// The plan has watched it since an earlier change.
    Owed,
}

/// A parent that is to be watched, with a baseline unless the plan has one for it.
pub(super) type Chosen = (Name, Seat, Option<String>);

impl Pacer {
    /// A batch has as many parents with something to lose as its size allows, and all others that lie between them.
    pub(super) fn next_batch(&mut self, pacing: &Pacing, present: &Present) -> PacerAction {
        let proofs: BTreeSet<String> = self.proofs().collect();
        let proven: BTreeSet<String> = self.plan.progress.proven.union(&proofs).cloned().collect();
        let mut size = (self.plan.progress.size << u8::from(!proofs.is_empty()))
            .clamp(1, pacing.largest_batch(self.parents.len()));
        // Only a pass of each parent can show which of them have had a change that the plan does not know of.
        let is_thorough = self.parents.values().all(|parent| parent.turn == Turn::Unknown);
        let (mut chosen, mut has_canary, mut is_full) = (Vec::<Chosen>::new(), false, false);
        let (mut has_unready, mut goes_ahead) = (false, false);
        for (name, parent) in self.in_order(|parent| !self.plan.covers(parent.seat)) {
            is_full |= chosen.len() >= size
                || chosen.first().is_some_and(|(_, first, _)| first.wave != parent.seat.wave);
            // Any move covers the parents that have been created behind the cursor, so they must all be watched.
            let is_behind = self.plan.covers(Seat { created: i64::MIN, ..parent.seat });
            if is_full && !is_behind && !is_thorough {
                break;
            }
            let Some(worth) = self.worth(name, parent) else {
                return PacerAction::Wait(parent.in_doubt_since.map(|since| since + PATIENCE));
            };
            let is_canary =
                matches!(&worth, Worth::Steps(steps) if steps.iter().any(|step| !proven.contains(step)));
            if is_canary && has_canary && !is_full && !is_behind {
                (is_full, size) = (true, 1);
            }
            if is_full && !is_behind {
                continue;
            }
            has_canary |= is_canary;
            // An unready parent may not have reached the canary's step, and would run that untried as soon as it recovers.
            goes_ahead |= is_canary && has_unready;
            match worth {
                Worth::Nothing => {
                    has_unready |= parent.before.iter().any(|(_, health)| health.problems.contains_key(READY))
                }
                Worth::Steps(_) => {
                    chosen.push((name.clone(), parent.seat, Some(self.baseline(name, parent))))
                }
                Worth::Owed => chosen.push((name.clone(), parent.seat, None)),
            }
        }
        let Some((_, last, _)) = chosen.last() else { return self.conclude(present) };
        let suspects = self.suspects(present);
        let (last, is_recalled) = (*last, !suspects.is_empty());
        let (size, chosen) = if is_recalled { (1, suspects) } else { (size, chosen) };
        let mut plan = match is_recalled || goes_ahead {
            true => self.moved_to(None, &chosen, present),
            false => self.moved_to(Some(last), &[], present),
        };
        (plan.progress.size, plan.progress.proven) = (size, proven);
        plan.progress.batch = chosen.iter().take(NAMED_PARENTS).map(|(name, ..)| name.to_string()).collect();
        self.parents.values_mut().for_each(|parent| parent.turn = Turn::Unknown);
        for (name, seat, baseline) in chosen {
            if let Some(parent) = self.parents.get_mut(&name) {
                parent.turn = if is_recalled || baseline.is_none() { Turn::Again } else { Turn::First };
            }
            if let Some(baseline) = baseline {
                plan.progress.watched.entry(baseline).or_default().insert(seat.rank);
            }
        }
        PacerAction::Propose(plan.into())
    }

    /// Lists the steps that the last batch has proved good.
    fn proofs(&self) -> impl Iterator<Item = String> {
        let tried = self.parents.iter().filter(|(_, parent)| parent.turn != Turn::Unknown);
        tried
            .filter_map(|(name, parent)| Some(parent.after.as_ref()?.proven(self.foreseen(name, parent))))
            .flatten()
    }

    /// Ends the roll-out, unless the guard holds a part of the change.
    fn conclude(&self, present: &Present) -> PacerAction {
        let has_hold = |changes: &Changes| changes.values().any(|touch| touch.was == Was::Held);
        let is_held = |(name, parent): &(&Name, &Parent)| {
            let was_held = parent.before.as_ref().is_some_and(|(_, health)| health.is_held);
            match parent.after.as_ref().and_then(|trial| Some((&trial.changed, trial.health.as_ref()?))) {
                _ if was_held => false,
                Some((changed, health)) => health.is_held && has_hold(changed),
                None => self.plan.progress.held > 0 || self.foreseen(name, parent).is_some_and(has_hold),
            }
        };
        let held: Vec<_> = self.parents.iter().filter(is_held).collect();
        if held.is_empty() {
            return PacerAction::Propose(self.plan.completed(present, self.coverage.untried()).into());
        }
        let waiting = self.parents.values().map(|parent| parent.seat).filter(|seat| !self.plan.covers(*seat));
        let is_counted = held.iter().all(|(_, parent)| parent.after.is_some());
        let mut plan = match waiting.max() {
            Some(last) => self.moved_to(Some(last), &[], present),
            None if is_counted && held.len() != self.plan.progress.held => self.moved_to(None, &[], present),
            None => return PacerAction::Wait(None),
        };
        (plan.progress.batch, plan.progress.held) = (Vec::new(), if is_counted { held.len() } else { 0 });
        PacerAction::Propose(plan.into())
    }

    /// Returns the plan with its cursor at `last` and these parents `ahead` of that. It lacks the batch that has passed,
    /// and the versions that no parent runs.
    fn moved_to(&self, last: Option<Seat>, ahead: &[Chosen], present: &Present) -> Plan {
        let mut plan = Plan::clone(&self.plan);
        let youngest = self.parents.values().map(|parent| parent.seat.created).max().unwrap_or_default();
        let mut newest = Stage { mark: Some(plan.next_mark(present)), ..plan.progress.newest.clone() };
        newest.cursor = last.map(|last| Cursor::moved(newest.cursor, last, youngest)).or(newest.cursor);
        newest.ahead.extend(ahead.iter().map(|(_, seat, _)| seat.rank));
        let waiting: Vec<_> = self.parents.values().filter(|parent| !newest.covers(parent.seat)).collect();
        let recount = |(at, (rule, stage)): (usize, (&Arc<Rule>, &Stage))| {
            let is_served = |parent: &&&Parent| {
                Arc::ptr_eq(&parent.fallback.0, rule) && parent.fallback.1 == stage.since()
            };
            let parents = waiting.iter().filter(is_served).count();
            (at == 0 || parents > 0).then(|| (rule.clone(), Stage { parents, ..stage.clone() }))
        };
        let stages = self.plan.older.iter().zip(&self.plan.progress.older).enumerate();
        (plan.older, plan.progress.older) = stages.filter_map(recount).unzip();
        plan.progress.newest = Stage { parents: self.parents.len() - waiting.len(), ..newest };
        let untried = self.parents.values().filter(|parent| !self.plan.covers(parent.seat));
        let untried: HashSet<u64> = untried.map(|parent| parent.seat.rank).collect();
        plan.progress.watched.retain(|_, ranks| {
            ranks.retain(|rank| untried.contains(rank));
            !ranks.is_empty()
        });
        plan.progress.held = 0;
        plan
    }

    /// Returns what the newest version would change in a parent, if that is known.
    pub(super) fn foreseen<'p>(&'p self, name: &Name, parent: &'p Parent) -> Option<&'p Changes> {
        let by_preflight = self.forecast.parents.get(name).map(|foreseen| &foreseen.changes);
        parent
            .withheld
            .as_ref()
            .filter(|withheld| !withheld.is_empty())
            .or(by_preflight)
            .or(parent.withheld.as_ref())
    }

    /// Returns `None` until a pass has shown the parent's health.
    pub(super) fn worth(&self, name: &Name, parent: &Parent) -> Option<Worth> {
        let foreseen = self.foreseen(name, parent);
        let (is_owed, is_known) =
            (self.baselines.contains_key(&parent.seat.rank), parent.in_doubt_since.is_none());
        if foreseen.is_some_and(Changes::is_empty) && is_known
            || self.plan.progress.excused.contains(&parent.seat.rank)
        {
            return Some(if is_owed { Worth::Owed } else { Worth::Nothing });
        }
        let (_, before) = parent.before.as_ref().filter(|_| is_known)?;
        if is_owed {
            return Some(Worth::Owed);
        }
        if before.is_left_alone || before.problems.contains_key(TEST) {
            return Some(Worth::Nothing);
        }
        let Some(foreseen) = foreseen else {
            return Some(if before.is_down() { Worth::Nothing } else { Worth::Steps(BTreeSet::new()) });
        };
        let is_at_risk = |(name, touch): &(&String, &Touch)| match touch.was {
            _ if was_ailing(name, touch, before) => false,
            Was::Held => false,
            Was::Inert => !before.is_down(),
            Was::Absent | Was::Idle | Was::Running | Was::Ailing => true,
        };
        let at_risk: Vec<_> = foreseen.iter().filter(is_at_risk).collect();
        let runs =
            |(name, touch): &&(&String, &Touch)| touch.was != Was::Idle || before.running.contains(*name);
        let steps = at_risk.iter().filter(runs).map(|(name, touch)| touch.proof(name));
        Some(if at_risk.is_empty() { Worth::Nothing } else { Worth::Steps(steps.collect()) })
    }

    fn baseline(&self, name: &Name, parent: &Parent) -> String {
        let Some((_, before)) = &parent.before else { return aspect::baseline([]) };
        let changes = self.foreseen(name, parent).into_iter().flatten();
        let ailing = changes.filter(|(name, touch)| was_ailing(name, touch, before));
        let excused = ailing.map(|(name, _)| name).chain(&before.unpassed);
        aspect::baseline(before.ailments().chain(excused.map(String::as_str)))
    }
}

/// A forecast may be old, so only the parent's last pass counts. A new object is unwell if its step's objects are, since
/// it may only be one of them under a new name.
fn was_ailing(name: &str, touch: &Touch, before: &Health) -> bool {
    let is_kin = |known: &str| touch.was == Was::Absent && aspect::family(known) == aspect::family(name);
    before.ailments().any(|known| known == name || is_kin(known))
}
