//! Which version each parent of a rule runs, and how far the newest has come.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::order::{Cursor, Seat};
use crate::object::Object;
use crate::rule::Rule;

/// A status names this many parents, so that it stays small however many there are.
pub(super) const NAMED_PARENTS: usize = 5;

#[derive(Clone)]
pub struct Plan {
    pub newest: Arc<Rule>,
    /// These versions still have parents, and the first is the stable one. With none, no roll-out is under way.
    pub older: Vec<Arc<Rule>>,
    pub progress: Progress,
}

/// This is saved as JSON, so a later release must read all that this one writes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Progress {
    /// There is one for each of the older versions.
    pub(super) older: Vec<Stage>,
    pub(super) newest: Stage,
    /// The last batch was allowed this many parents.
    pub(super) size: usize,
    /// These are the ranks of the parents that have yet to prove healthy, under the names of what was well with them
    /// before. One that the cursor does not cover is left over from an earlier edit.
    pub(super) watched: BTreeMap<String, BTreeSet<u64>>,
    /// These are the first few parents of the batch.
    pub batch: Vec<String>,
    pub halt: Option<Halt>,
    /// `krule resume` has gone past the parents of these ranks.
    pub(super) excused: BTreeSet<u64>,
    /// The count tells one halt from the next, so that `krule resume` ends only the one that it has seen.
    pub(super) halts: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Stage {
    pub cursor: Option<Cursor>,
    /// So many parents ran this version when a cursor last moved.
    pub parents: usize,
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

impl Plan {
    pub fn at_once(rule: Arc<Rule>) -> Self {
        Self { newest: rule, older: Vec::new(), progress: Progress::default() }
    }

    /// Returns `None` unless the progress has a stage for each version.
    pub fn resumed_from(older: Vec<Arc<Rule>>, newest: Arc<Rule>, progress: Progress) -> Option<Self> {
        (progress.older.len() == older.len()).then_some(Self { newest, older, progress })
    }

    pub fn is_staged(&self) -> bool {
        !self.older.is_empty()
    }

    /// Tells whether this roll-out, or one that it has replaced, has moved any parent.
    pub fn has_begun(&self) -> bool {
        self.progress.halt.is_some() || self.stages().any(|(_, stage)| stage.cursor.is_some())
    }

    pub fn stable(&self) -> &Arc<Rule> {
        self.older.first().unwrap_or(&self.newest)
    }

    pub fn versions(&self) -> impl DoubleEndedIterator<Item = &Arc<Rule>> {
        self.older.iter().chain([&self.newest])
    }

    fn stages(&self) -> impl DoubleEndedIterator<Item = (&Arc<Rule>, &Stage)> {
        self.older.iter().zip(&self.progress.older).chain([(&self.newest, &self.progress.newest)])
    }

    /// Lists each version with the number of its parents, oldest first.
    pub fn census(&self) -> impl Iterator<Item = (&Arc<Rule>, usize)> {
        self.stages().map(|(rule, stage)| (rule, stage.parents))
    }

    pub fn version_of(&self, parent: &Object) -> &Arc<Rule> {
        self.first_to_cover(parent, 0)
    }

    /// Returns the version that a parent runs until the newest reaches it.
    pub(super) fn fallback_of(&self, parent: &Object) -> &Arc<Rule> {
        self.first_to_cover(parent, 1)
    }

    fn first_to_cover(&self, parent: &Object, skipped: usize) -> &Arc<Rule> {
        let mut stages = self.stages().rev().skip(skipped);
        let found = stages
            .find(|(rule, stage)| stage.cursor.is_some_and(|cursor| cursor.covers(Seat::of(rule, parent))));
        found.map_or(self.stable(), |(rule, _)| rule)
    }

    pub(super) fn covers(&self, seat: Seat) -> bool {
        self.progress.newest.cursor.is_some_and(|cursor| cursor.covers(seat))
    }

    /// Tells whether an edit to this version could go in batches. Going back to the stable one never does.
    pub fn can_stage(&self, rule: &Rule) -> bool {
        let (old, new) = (&self.newest.parent.kind, &rule.parent.kind);
        rule.pacing.is_some()
            && rule.name == self.newest.name
            && rule.version != self.stable().version
            && old.is(new.group(), new.name())
    }

    /// Returns the plan that follows once this version is approved. `is_noticeable` says that it changes some parent.
    pub fn after_edit(&self, rule: Arc<Rule>, is_noticeable: bool) -> Self {
        if rule.version == self.newest.version {
            return Self { newest: rule, ..self.clone() };
        }
        if !self.can_stage(&rule) || !is_noticeable && !self.has_begun() {
            return Self::at_once(rule);
        }
        let kept = self.stages().enumerate().filter(|(at, (_, stage))| *at == 0 || stage.cursor.is_some());
        let (older, stages) = kept.map(|(_, (rule, stage))| (rule.clone(), stage.clone())).unzip();
        // The parents that the last edit has harmed must get well under this one.
        let (watched, halts) = (self.progress.watched.clone(), self.progress.halts);
        Self {
            newest: rule,
            older,
            progress: Progress { older: stages, watched, halts, ..Progress::default() },
        }
    }

    pub(super) fn halted(&self, mut regressions: Vec<(u64, Regression)>) -> Self {
        let (mut plan, is_rolled_back) =
            (self.clone(), self.newest.pacing.as_ref().is_some_and(|pacing| pacing.rolls_back));
        regressions.sort_by(|one, other| one.1.parent.cmp(&other.1.parent));
        let (ranks, mut examples): (_, Vec<_>) = regressions.into_iter().unzip();
        examples.truncate(NAMED_PARENTS);
        let progress = &mut plan.progress;
        (progress.halts, progress.size) = (progress.halts + 1, 1);
        progress.halt = Some(Halt { number: progress.halts, is_rolled_back, ranks, examples });
        if is_rolled_back {
            let parents = self.census().map(|(_, parents)| parents).sum();
            (progress.older, progress.newest) = (vec![Stage { cursor: None, parents }], Stage::default());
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
