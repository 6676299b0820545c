//! Works out, for each rule, how the listing differs from its last good version.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::{Candidate, Command, Edit, State};
use crate::lifecycle::Rules;
use crate::lifecycle::notice::Notice;
use crate::lifecycle::refusal::Refusal;
use crate::lifecycle::rename::predecessor;
use crate::lifecycle::source::{Listing, is_object};
use crate::rule::Rule;
use crate::rule::files::{Problem, duplicate};

/// Some editors remove a file a moment before they write it anew.
pub(super) const REMOVAL_GRACE: Duration = Duration::from_millis(300);

impl State {
    pub(super) fn take_listing(&mut self, listing: Listing, began: Instant, now: Instant) {
        let before = std::mem::replace(&mut self.listing, listing);
        self.listed_at = began;
        let has_changed =
            before.0.len() != self.listing.0.len() || self.listing.news(&before).next().is_some();
        if has_changed {
            let problems = self.listing.news(&before).flat_map(|entry| &entry.loaded.problems).cloned();
            let problems = problems.chain(choose(&self.listing, &self.last_good()).1);
            self.commands.extend(problems.map(|problem| Command::Report(Notice::Mistake(problem))));
        }
        for state in self.rules.values_mut() {
            if let Edit::Candidate(candidate) = &mut state.edit {
                candidate.note_listing(&self.listing, has_changed, now);
            }
        }
    }

    pub(super) fn compare_with_listing(&mut self, now: Instant) {
        let last_good = self.last_good();
        let listed = Arc::new(choose(&self.listing, &last_good).0);
        self.listed = listed.clone();
        listed.values().for_each(|rule| self.compare_listed(rule, now));
        let broken = self.listing.0.iter().flat_map(|entry| &entry.loaded.broken);
        let others = self.rules.keys().chain(broken).filter(|name| !listed.contains_key(*name));
        for name in others.cloned().collect::<BTreeSet<_>>() {
            self.compare_unlisted(&name, &last_good, now);
        }
    }

    fn compare_listed(&mut self, rule: &Arc<Rule>, now: Instant) {
        self.take_from_shelf(rule);
        let state = self.rules.entry(rule.name.clone()).or_default();
        let is_same =
            |known: &Arc<Rule>| known.version == rule.version && known.source.name == rule.source.name;
        let edit = match &state.edit {
            Edit::Candidate(candidate) if Arc::ptr_eq(&candidate.rule, rule) => return,
            _ if state.is_running() && state.last_good().is_some_and(is_same) => Edit::None,
            _ => {
                let saved_at = self.listing.saved_at(rule);
                Edit::Candidate(Candidate::new(rule.clone(), saved_at, state.refusal().cloned(), now))
            }
        };
        self.set_edit(&rule.name, edit);
    }

    fn compare_unlisted(&mut self, name: &str, last_good: &Rules, now: Instant) {
        let rule = last_good.get(name);
        if let Some(problems) = self.listing.fault_of(name, rule.map(|rule| rule.source.name.as_str())) {
            return self.note_fault(name, Refusal::Broken(problems));
        }
        let Some(rule) = rule else {
            self.set_edit(name, Edit::None);
            self.rules.remove(name);
            return;
        };
        let carries_on = |other: &&Arc<Rule>| {
            predecessor(other, last_good, &self.listed).is_some_and(|old| old.name == name)
        };
        let successor = self.listed.values().find(carries_on).map(|successor| successor.name.clone());
        match (successor, self.rules.get(name).map(|state| &state.edit)) {
            (Some(successor), _) => self.set_edit(name, Edit::Renamed(successor)),
            (None, Some(Edit::Gone(since))) if self.listed_at >= *since + REMOVAL_GRACE => {
                let plan = self.rules.get(name).and_then(|state| state.next_plan().or(state.plan())).cloned();
                self.remove(rule.clone());
                plan.into_iter().for_each(|plan| self.shelve(Arc::unwrap_or_clone(plan), now));
            }
            (None, Some(Edit::Gone(_))) => {}
            (None, _) => self.set_edit(name, Edit::Gone(self.listed_at)),
        }
    }

    fn note_fault(&mut self, name: &str, fault: Refusal) {
        let state = self.rules.entry(name.into()).or_default();
        match (&state.edit, state.last_good().cloned()) {
            (Edit::Broken(known), _) if known.to_string() == fault.to_string() => return,
            (Edit::Broken(_), _) | (_, None) => {}
            (_, Some(rule)) => self.report(Notice::Kept(rule)),
        }
        self.report(Notice::Broken(name.into()));
        self.set_edit(name, Edit::Broken(Arc::new(fault)));
    }

    pub(super) fn set_edit(&mut self, name: &str, edit: Edit) {
        let before = self.rules.get_mut(name).map(|state| std::mem::replace(&mut state.edit, edit));
        if let Some(Edit::Candidate(_)) = before {
            self.commands.push(Command::Withdraw(name.into()));
        }
    }

    /// When the source must be listed again, to see whether a rule is still missing.
    pub(super) fn next_listing(&self) -> Option<Instant> {
        let due = self.rules.values().filter_map(|state| match state.edit {
            Edit::Gone(since) => Some(since + REMOVAL_GRACE),
            _ => None,
        });
        due.filter(|due| Some(*due) > self.asked_at).min()
    }
}

/// Of two files with one rule's name, that of the last good version wins, and the other is a problem. Any file wins
/// over an object.
fn choose(listing: &Listing, last_good: &Rules) -> (Rules, Vec<Problem>) {
    let is_shadowed = |rule: &Rule| {
        let origin = last_good.get(&rule.name).map(|known| known.source.name.as_str());
        is_object(&rule.source.name) && listing.file_of(&rule.name, origin).is_some()
    };
    let mut rules: Vec<&Arc<Rule>> = listing.rules().filter(|rule| !is_shadowed(rule)).collect();
    rules.sort_by_key(|rule| {
        last_good.get(&rule.name).is_none_or(|known| known.source.name != rule.source.name)
    });
    let (mut chosen, mut duplicates) = (Rules::new(), Vec::new());
    for rule in rules {
        let first = chosen.entry(rule.name.clone()).or_insert_with(|| rule.clone());
        if !Arc::ptr_eq(first, rule) {
            duplicates.push(duplicate(rule, first));
        }
    }
    (chosen, duplicates)
}
