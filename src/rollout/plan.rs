//! Which version each parent of a rule runs, and how far the newest has come.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::order::{Cursor, Seat};
use super::pacer::Present;
use crate::object::Object;
use crate::object::version_mark::VersionMark;
use crate::rule::Rule;

/// A status names this many parents, so that it stays small however many there are.
pub(super) const NAMED_PARENTS: usize = 5;
/// The state holds the text of each, so the oldest is forgotten after so many further ones have been abandoned.
const MAX_ABANDONED: usize = 8;

#[derive(Clone)]
pub struct Plan {
    pub newest: Arc<Rule>,
    /// These versions still have parents, and the first is the stable one. With none, no roll-out is under way.
    pub older: Vec<Arc<Rule>>,
    /// These versions never became stable, and what they have added may not all have been taken back yet.
    pub abandoned: Vec<Arc<Rule>>,
    /// This was the stable version before. It is kept while the newest has a change that no parent could try.
    pub previous: Option<Arc<Rule>>,
    pub progress: Progress,
    /// The rule has been removed, and the plan is only kept in case it comes back.
    pub is_shelved: bool,
}

/// This is saved as JSON, so a later release must read all that this one writes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Progress {
    /// There is one for each of the older versions.
    pub(super) older: Vec<Stage>,
    pub(super) newest: Stage,
    /// There is one for each of the abandoned versions.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) abandoned: Vec<Abandoned>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) previous: Option<Stage>,
    /// The last batch was allowed this many parents.
    pub(super) size: usize,
    /// These are the ranks of the parents that have yet to prove healthy, under their [baselines](super::aspect).
    /// One that the cursor does not cover is left over from an earlier change.
    pub(super) watched: BTreeMap<String, BTreeSet<u64>>,
    /// Some batch has proved these steps good.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) proven: BTreeSet<String>,
    /// These are the first few parents of the batch.
    pub batch: Vec<String>,
    /// Every parent has had its turn, and the guard holds a part of the change for so many.
    pub held: usize,
    pub halt: Option<Halt>,
    /// `krule resume` has gone past the parents of these ranks.
    pub(super) excused: BTreeSet<u64>,
    /// The count tells one halt from the next, so that `krule resume` ends only the one that it has seen.
    pub(super) halts: u64,
    /// The roll-out of this text has been begun again so often.
    pub attempt: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Stage {
    pub cursor: Option<Cursor>,
    /// The parents of these ranks were found to have the change already, and are covered whatever the cursor says.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub ahead: BTreeSet<u64>,
    /// So many parents ran this version when a cursor last moved.
    pub parents: usize,
    /// This is the version that was let in. The text alone does not tell, since `--set` and the release count too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mark: Option<VersionMark>,
    /// No parent could run these steps during its roll-out.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub untried: BTreeSet<String>,
    /// These of them differ from the version before.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub hidden: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Abandoned {
    pub stage: Stage,
    /// This was the time in the stable version's mark.
    pub after: i64,
}

/// What the preflight has found out about an approved version.
#[derive(Default)]
pub struct Outlook {
    /// It changes some parent that the version before can serve meanwhile.
    pub is_noticeable: bool,
    /// The preflight has seen every parent, so the version may have this mark if it needs no roll-out.
    pub mark: Option<VersionMark>,
    pub untried: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Halt {
    pub number: u64,
    pub is_rolled_back: bool,
    pub ranks: BTreeSet<u64>,
    pub examples: Vec<Regression>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Regression {
    pub parent: String,
    pub cause: String,
}

impl Stage {
    pub fn covers(&self, seat: Seat) -> bool {
        self.cursor.is_some_and(|cursor| cursor.covers(seat)) || self.ahead.contains(&seat.rank)
    }

    fn has_moved(&self) -> bool {
        self.cursor.is_some() || !self.ahead.is_empty()
    }

    pub fn since(&self) -> i64 {
        self.mark.as_ref().map_or(0, |mark| mark.since)
    }

    pub fn is_of(&self, version: &str) -> bool {
        self.mark.as_ref().is_some_and(|mark| mark.version == version)
    }
}

impl Plan {
    /// Returns a plan in which nothing vouches for the version, so that its gate is closed.
    pub fn unproven(rule: Arc<Rule>) -> Self {
        let (older, abandoned, previous, progress, is_shelved) = Default::default();
        Self { newest: rule, older, abandoned, previous, progress, is_shelved }
    }

    /// Takes versions in the order of [`Self::texts`]. Returns `None` unless the progress has a stage for each.
    pub fn resumed_from(mut older: Vec<Arc<Rule>>, progress: Progress) -> Option<Self> {
        let previous = progress.previous.as_ref().and_then(|_| older.pop());
        (older.len() == progress.older.len() + 1 + progress.abandoned.len()).then_some(())?;
        let abandoned = older.split_off(progress.older.len() + 1);
        Some(Self { newest: older.pop()?, older, abandoned, previous, progress, is_shelved: false })
    }

    pub fn is_staged(&self) -> bool {
        !self.older.is_empty()
    }

    /// Tells whether this roll-out, or one that it has replaced, has moved any parent.
    pub fn has_begun(&self) -> bool {
        self.progress.halt.is_some() || self.stages().any(|(_, stage)| stage.has_moved())
    }

    pub fn stable(&self) -> &Arc<Rule> {
        self.older.first().unwrap_or(&self.newest)
    }

    pub(super) fn stable_stage(&self) -> &Stage {
        self.progress.older.first().unwrap_or(&self.progress.newest)
    }

    pub fn versions(&self) -> impl DoubleEndedIterator<Item = &Arc<Rule>> {
        self.older.iter().chain([&self.newest])
    }

    /// Lists all the versions that must be saved.
    pub fn texts(&self) -> impl Iterator<Item = &Arc<Rule>> {
        self.versions().chain(&self.abandoned).chain(&self.previous)
    }

    fn stages(&self) -> impl DoubleEndedIterator<Item = (&Arc<Rule>, &Stage)> {
        self.older.iter().zip(&self.progress.older).chain([(&self.newest, &self.progress.newest)])
    }

    /// Lists each version with the number of its parents, oldest first.
    pub fn census(&self) -> impl Iterator<Item = (&Arc<Rule>, usize)> {
        self.stages().map(|(rule, stage)| (rule, stage.parents))
    }

    /// Returns the version that a parent runs until the newest reaches it.
    pub(super) fn fallback_of(&self, parent: &Object) -> (&Arc<Rule>, &Stage) {
        let mut stages = self.stages().rev().skip(1);
        let found = stages.find(|(rule, stage)| stage.has_moved() && stage.covers(Seat::of(rule, parent)));
        found.unwrap_or((self.stable(), self.stable_stage()))
    }

    pub(super) fn covers(&self, seat: Seat) -> bool {
        self.progress.newest.covers(seat)
    }

    /// Returns the plan that follows once this version is approved. Going back to the stable one takes no batches.
    pub fn after_edit(&self, rule: Arc<Rule>, outlook: &Outlook) -> Self {
        if rule.version == self.newest.version {
            return Self { newest: rule, ..self.clone() };
        }
        let (old, new) = (&self.newest.parent.kind, &rule.parent.kind);
        if rule.name != self.newest.name || !old.is(new.group(), new.name()) {
            return Self::unproven(rule);
        }
        let plan = Self { previous: None, ..self.abandoning() };
        if rule.version == self.stable().version {
            return plan.alone(rule, self.stable_stage().clone());
        }
        if rule.pacing.is_none() || !outlook.is_noticeable && !self.has_begun() {
            return plan.with_stable(rule, outlook.mark.clone(), outlook.untried.clone());
        }
        Self { newest: rule, ..plan.restarted() }
    }

    /// Returns the plan in which the newest version starts again from the first parent. A rule with no roll-out gets one.
    pub fn restarted(&self) -> Self {
        if let (Some(rule), Some(stage)) = (&self.previous, &self.progress.previous) {
            // The roll-out that had a hidden change is open again, and has covered every parent so far.
            let newest = Stage { cursor: Some(Cursor::EVERYBODY), ..self.progress.newest.clone() };
            let progress =
                Progress { older: vec![stage.clone()], newest, previous: None, ..self.progress.clone() };
            return Self { older: vec![rule.clone()], previous: None, progress, ..self.clone() }.restarted();
        }
        let kept = self.stages().enumerate().filter(|(at, (_, stage))| *at == 0 || stage.has_moved());
        let (older, stages) = kept.map(|(_, (rule, stage))| (rule.clone(), stage.clone())).unzip();
        // The parents that the last change has harmed must get well under this one.
        let Progress { watched, halts, attempt, abandoned, .. } = self.progress.clone();
        let progress = Progress {
            older: stages,
            watched,
            halts,
            attempt: attempt + 1,
            abandoned,
            ..Progress::default()
        };
        Self { older, progress, ..self.clone() }
    }

    /// Tells whether the roll-out under way is of this text with other params from `--set`, or on another release.
    pub fn is_of_other_than(&self, version: &str) -> bool {
        self.is_staged() && self.progress.newest.mark.is_some() && !self.progress.newest.is_of(version)
    }

    /// Tells whether no roll-out is under way, and this very version is known to be good.
    pub fn vouches_for(&self, version: &str) -> bool {
        !self.is_staged() && self.progress.newest.is_of(version)
    }

    /// Returns the plan in which the newest version is the stable one.
    pub fn completed(&self, present: &Present, untried: BTreeSet<String>) -> Self {
        self.with_stable(self.newest.clone(), Some(self.next_mark(present)), untried)
    }

    fn with_stable(&self, rule: Arc<Rule>, mark: Option<VersionMark>, untried: BTreeSet<String>) -> Self {
        let is_changed =
            |id: &&String| rule.pacing.is_some() && rule.digests_of(id) != self.stable().digests_of(id);
        let hidden: BTreeSet<_> = untried.iter().filter(is_changed).cloned().collect();
        let before = (!hidden.is_empty()).then(|| (self.stable().clone(), self.stable_stage().clone()));
        let mut plan = self.alone(rule, Stage { mark, untried, hidden, ..Stage::default() });
        (plan.previous, plan.progress.previous) = before.unzip();
        plan
    }

    pub fn without_abandoned(&self) -> Self {
        let progress = Progress { abandoned: Vec::new(), ..self.progress.clone() };
        Self { abandoned: Vec::new(), progress, ..self.clone() }
    }

    fn alone(&self, rule: Arc<Rule>, stage: Stage) -> Self {
        let (newest, abandoned) = (Stage { parents: 0, ..stage }, self.progress.abandoned.clone());
        let progress = Progress { newest, abandoned, ..Progress::default() };
        Self { abandoned: self.abandoned.clone(), progress, ..Self::unproven(rule) }
    }

    /// Returns the plan in which each version after the stable one is abandoned, if it has reached any parent.
    fn abandoning(&self) -> Self {
        let mut all: Vec<_> =
            self.abandoned.iter().cloned().zip(self.progress.abandoned.iter().cloned()).collect();
        for (rule, stage) in self.stages().skip(1).filter(|(_, stage)| stage.has_moved()) {
            let version = stage.mark.as_ref().map(|mark| &mark.version);
            all.retain(|(known, other)| {
                known.version != rule.version
                    || other.stage.mark.as_ref().map(|mark| &mark.version) != version
            });
            all.push((rule.clone(), Abandoned { stage: stage.clone(), after: self.stable_stage().since() }));
        }
        let (abandoned, stages) = all.drain(all.len().saturating_sub(MAX_ABANDONED)..).unzip();
        Self { abandoned, progress: Progress { abandoned: stages, ..self.progress.clone() }, ..self.clone() }
    }

    /// A clock that has been set back must not make a version older than the one before.
    pub(super) fn next_mark(&self, present: &Present) -> VersionMark {
        let abandoned = self.progress.abandoned.iter().map(|abandoned| &abandoned.stage);
        let latest = self.stages().map(|(_, stage)| stage).chain(abandoned).map(Stage::since).max();
        let mark = VersionMark::new(present.newest.into(), present.clock);
        VersionMark { since: mark.since.max(latest.unwrap_or(0).saturating_add(1)), ..mark }
    }

    pub(super) fn halted(&self, mut regressions: Vec<(u64, Regression)>, present: &Present) -> Self {
        // Without the version that the parents had, there is nothing to go back to.
        let is_at_hand = self.stable_stage().is_of(present.stable) && present.stable != present.newest;
        let is_rolled_back =
            is_at_hand && self.newest.pacing.as_ref().is_some_and(|pacing| pacing.rolls_back);
        let mut plan = if is_rolled_back { self.abandoning() } else { self.clone() };
        regressions.sort_by(|one, other| one.1.parent.cmp(&other.1.parent));
        let (ranks, mut examples): (_, Vec<_>) = regressions.into_iter().unzip();
        examples.truncate(NAMED_PARENTS);
        let progress = &mut plan.progress;
        (progress.halts, progress.size) = (progress.halts + 1, 1);
        progress.halt = Some(Halt { number: progress.halts, is_rolled_back, ranks, examples });
        progress.proven.clear();
        if is_rolled_back {
            let parents = self.census().map(|(_, parents)| parents).sum();
            progress.older = vec![Stage { parents, ..self.stable_stage().clone() }];
            progress.newest = Stage { mark: progress.newest.mark.take(), ..Stage::default() };
            plan.older.truncate(1);
        }
        plan
    }

    /// Returns the plan that goes on past the halt of this number, if that is the present one.
    pub fn resumed(&self, number: u64) -> Option<Self> {
        let mut plan = self.clone();
        let halt = plan.progress.halt.take().filter(|halt| halt.number == number)?;
        plan.progress.watched.values_mut().for_each(|ranks| ranks.retain(|rank| !halt.ranks.contains(rank)));
        plan.progress.excused.extend(halt.ranks);
        Some(plan)
    }
}
