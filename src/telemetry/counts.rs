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
    /// Each permission that a pass has lacked, with the number of such parents.
    denials: Mutex<BTreeMap<String, usize>>,
}

/// Keeps one parent in the counts until it is dropped.
pub struct Counted {
    counts: Arc<ParentCounts>,
    state: usize,
    held: i64,
    denials: Box<[String]>,
}

impl ParentCounts {
    pub fn count(self: &Arc<Self>, report: &Report) -> Option<Counted> {
        let state = match &report.verdict.phase {
            Phase::Ignored | Phase::Released => return None,
            Phase::Paused => "paused",
            Phase::Held(_) | Phase::NamespaceTerminating => "deleting",
            Phase::Reconciled if !report.verdict.failures.is_empty() => "failed",
            Phase::Reconciled if report.is_ready() => "ready",
            Phase::Reconciled => "unready",
        };
        let state = PARENT_STATES.iter().position(|known| *known == state)?;
        let held = report.verdict.holds.len().try_into().unwrap_or_default();
        self.parents[state].fetch_add(1, Ordering::Relaxed);
        self.held.fetch_add(held, Ordering::Relaxed);
        self.holders.fetch_add(held.min(1), Ordering::Relaxed);
        let denials: BTreeSet<&str> = report.verdict.failures.iter().filter_map(Failure::denial).collect();
        denials.iter().for_each(|denial| *self.denials.lock().entry((*denial).into()).or_default() += 1);
        Some(Counted {
            counts: self.clone(),
            state,
            held,
            denials: denials.into_iter().map(Into::into).collect(),
        })
    }

    pub fn denials(&self) -> Vec<String> {
        self.denials.lock().keys().cloned().collect()
    }

    pub fn held(&self) -> i64 {
        self.held.load(Ordering::Relaxed)
    }

    pub fn holders(&self) -> i64 {
        self.holders.load(Ordering::Relaxed)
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
        for denial in &self.denials {
            self.counts.denials.lock().retain(|known, parents| {
                *parents -= usize::from(known == denial);
                *parents > 0
            });
        }
    }
}
