//! Tells which steps of a version no parent has been able to run.
//!
//! Such a step may hide a change that no pass has seen, so the gate stays shut for it after the roll-out.

use std::collections::BTreeSet;

use crate::driver::Report;
use crate::plan::{Element, Obstacle, Phase, State};
use crate::rule::Rule;

#[derive(Clone, Default)]
pub struct Coverage {
    ran: BTreeSet<String>,
    obscured: BTreeSet<String>,
}

impl Coverage {
    pub fn note(&mut self, rule: &Rule, report: &Report) {
        for (step, has_run) in steps(rule, report) {
            let set = if has_run { &mut self.ran } else { &mut self.obscured };
            if !set.contains(step) {
                set.insert(step.into());
            }
        }
    }

    pub fn add(&mut self, more: &Self) {
        self.ran.extend(more.ran.iter().cloned());
        self.obscured.extend(more.obscured.iter().cloned());
    }

    pub fn untried(&self) -> BTreeSet<String> {
        self.obscured.difference(&self.ran).cloned().collect()
    }

    /// Tells whether the pass has shown that its parent has all that the version wants.
    pub fn is_whole(rule: &Rule, report: &Report) -> bool {
        let verdict = &report.verdict;
        verdict.phase == Phase::Reconciled
            && !verdict.stale
            && verdict.withheld.is_empty()
            && steps(rule, report).all(|(_, has_run)| has_run)
    }
}

/// Lists the child and patch steps that are due, each with whether it got as far as to compare its objects.
fn steps<'r>(rule: &'r Rule, report: &'r Report) -> impl Iterator<Item = (&'r str, bool)> {
    let has_compared = |element: &Element| {
        element.state <= State::Unready
            || element.child.is_some()
            || element.obstacle == Some(Obstacle::Staged)
    };
    let verdict = &report.verdict;
    let is_due = matches!(verdict.phase, Phase::Reconciled | Phase::Paused);
    let writing = rule.steps.entries().filter(move |(_, step)| is_due && step.section.writes_its_value());
    writing.filter_map(move |(at, step)| {
        let found = verdict.steps.binary_search_by_key(&at, |outcome| outcome.step).ok();
        match found.and_then(|index| verdict.steps.get(index)) {
            Some(outcome) if matches!(outcome.state, State::Skipped | State::Idle) => None,
            outcome => {
                Some((&*step.id, outcome.is_some_and(|outcome| outcome.elements.iter().all(has_compared))))
            }
        }
    })
}
