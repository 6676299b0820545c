//! Sums up the last pass of each of a rule's parents.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use parking_lot::Mutex;

use crate::driver::Report;
use crate::plan::{Failure, Phase};

pub(super) const PARENT_STATES: [&str; 5] = ["ready", "unready", "failed", "deleting", "paused"];

/// How many of a rule's parents are in each state, and how many of their children the guard holds.
#[derive(Default)]
pub struct ParentCounts {
    parents: [AtomicI64; PARENT_STATES.len()],
    held: AtomicI64,
    /// So many parents have such children.
    holders: AtomicI64,
    /// So many parents have a write that waits for a roll-out.
    waiting: AtomicI64,
    /// Each permission that a pass has lacked, with the number of such parents.
    denials: Tally,
    /// The selector of each other shard that parents are left to, with their number.
    overlaps: Tally,
}

#[derive(Default)]
struct Tally(Mutex<BTreeMap<String, usize>>);

/// Counts one parent as left to another shard until it is dropped.
pub struct Ceded {
    counts: Arc<ParentCounts>,
    keeper: String,
}

impl Tally {
    /// Says whether this is the first.
    fn add(&self, key: &str) -> bool {
        let mut counts = self.0.lock();
        let count = counts.entry(key.into()).or_default();
        *count += 1;
        *count == 1
    }

    fn remove(&self, key: &str) {
        self.0.lock().retain(|known, count| {
            *count -= usize::from(known == key);
            *count > 0
        });
    }
}

/// Keeps one parent in the counts until it is dropped.
pub struct Counted {
    counts: Arc<ParentCounts>,
    state: usize,
    held: i64,
    is_waiting: bool,
    denials: Box<[String]>,
}

impl ParentCounts {
    pub fn count(self: &Arc<Self>, report: &Report) -> Option<Counted> {
        let state = match &report.verdict.phase {
            Phase::Ignored | Phase::Released => return None,
            Phase::Paused => "paused",
            Phase::Finalizing(_) | Phase::NamespaceTerminating => "deleting",
            Phase::Reconciled if !report.verdict.failures.is_empty() => "failed",
            Phase::Reconciled if report.is_ready() => "ready",
            Phase::Reconciled => "unready",
        };
        let state = PARENT_STATES.iter().position(|known| *known == state)?;
        let held = report.verdict.holds.len().try_into().unwrap_or_default();
        self.parents[state].fetch_add(1, Ordering::Relaxed);
        self.held.fetch_add(held, Ordering::Relaxed);
        self.holders.fetch_add(held.min(1), Ordering::Relaxed);
        let is_waiting = !report.verdict.withheld.is_empty();
        self.waiting.fetch_add(is_waiting.into(), Ordering::Relaxed);
        let denials: BTreeSet<&str> = report.verdict.failures.iter().filter_map(Failure::denial).collect();
        denials.iter().for_each(|denial| _ = self.denials.add(denial));
        Some(Counted {
            counts: self.clone(),
            state,
            held,
            is_waiting,
            denials: denials.into_iter().map(Into::into).collect(),
        })
    }

    pub fn denials(&self) -> Vec<String> {
        self.denials.0.lock().keys().cloned().collect()
    }

    /// Also says whether it is the first parent that is left to this shard.
    pub fn cede(self: &Arc<Self>, keeper: &str) -> (Ceded, bool) {
        (Ceded { counts: self.clone(), keeper: keeper.into() }, self.overlaps.add(keeper))
    }

    pub fn overlaps(&self) -> Vec<(String, usize)> {
        self.overlaps.0.lock().clone().into_iter().collect()
    }

    pub fn held(&self) -> i64 {
        self.held.load(Ordering::Relaxed)
    }

    pub fn holders(&self) -> i64 {
        self.holders.load(Ordering::Relaxed)
    }

    pub fn waiting(&self) -> i64 {
        self.waiting.load(Ordering::Relaxed)
    }

    pub fn read(&self) -> [i64; PARENT_STATES.len()] {
        self.parents.each_ref().map(|count| count.load(Ordering::Relaxed))
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.counts.parents[self.state].fetch_sub(1, Ordering::Relaxed);
        self.counts.held.fetch_sub(self.held, Ordering::Relaxed);
        self.counts.holders.fetch_sub(self.held.min(1), Ordering::Relaxed);
        self.counts.waiting.fetch_sub(self.is_waiting.into(), Ordering::Relaxed);
        self.denials.iter().for_each(|denial| self.counts.denials.remove(denial));
    }
}

impl Drop for Ceded {
    fn drop(&mut self) {
        self.counts.overlaps.remove(&self.keeper);
    }
}
