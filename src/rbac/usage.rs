//! Finds which vars and lookups can run at all, and which of them through the caches.

use std::collections::{BTreeSet, HashSet};

use crate::expr::{Path, Tree};
use crate::rule::{Rule, Step, StepId};

/// This tells which vars and lookups a rule can run.
pub struct Usage {
    pub used: BTreeSet<StepId>,
    /// The rest are read only for a `$once` that draws, which asks the server and starts no watch.
    pub watched: BTreeSet<StepId>,
}

impl Usage {
    pub fn of(rule: &Rule) -> Self {
        let (lazy, eager): (Vec<_>, Vec<_>) = rule.steps.iter().partition(|step| step.section.is_lazy());
        // Equal paths can stand in several places, so reads are told apart by address.
        let by_lazy_steps: HashSet<*const Path> =
            lazy.iter().flat_map(|step| step.reads()).map(std::ptr::from_ref).collect();
        let uncached: HashSet<*const Path> = rule
            .steps
            .iter()
            .filter_map(Step::template)
            .flat_map(Tree::uncached_reads)
            .map(std::ptr::from_ref)
            .collect();
        let reached = |with_uncached: bool| {
            let reads = rule.reads().into_iter().filter(|path| {
                let address = std::ptr::from_ref(*path);
                !by_lazy_steps.contains(&address) && (with_uncached || !uncached.contains(&address))
            });
            let named = eager.iter().flat_map(|step| &step.after).copied();
            lazy_closure(rule, reads.filter_map(|path| rule.step_of(path)).chain(named).collect())
        };
        Self { used: reached(true), watched: reached(false) }
    }
}

fn lazy_closure(rule: &Rule, mut open: Vec<StepId>) -> BTreeSet<StepId> {
    let mut seen = BTreeSet::new();
    while let Some(at) = open.pop() {
        if let Some(step) = rule.steps.get(at).filter(|step| step.section.is_lazy())
            && seen.insert(at)
        {
            open.extend(rule.dependencies(step));
        }
    }
    seen
}
