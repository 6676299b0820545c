//! The state of every rule, as a pure function from events to commands.
//!
//! A step first takes in its event, and then works out afresh what follows from the whole state. So the order in
//! which events arrive cannot leave a rule behind.

mod candidates;
mod edits;
mod messages;
mod rollouts;
mod shelf;

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::time::Instant;

use candidates::Candidate;
pub use messages::{Attempt, Command, Event, JudgeRequest, Verdict};
pub use shelf::SHELF_LIFE;

use super::Rules;
use super::notice::Notice;
use super::refusal::Refusal;
use super::source::Listing;
use super::store::Archive;
use crate::controller::Term;
use crate::rollout::Plan;
use crate::rule::Rule;

pub struct State {
    rules: BTreeMap<String, RuleState>,
    listing: Listing,
    listed_at: Instant,
    /// The version of each rule that the listing holds.
    listed: Arc<Rules>,
    /// When a listing was last asked for.
    asked_at: Option<Instant>,
    takeover: Option<Takeover>,
    last_attempt: Attempt,
    has_run: bool,
    is_unsaved: bool,
    /// The rules that have been removed since the saved versions were read.
    removed: BTreeSet<String>,
    /// These are the plans of removed rules, each with the time at which it came here.
    shelf: BTreeMap<String, (Arc<Plan>, Instant)>,
    /// What the present step has asked for so far.
    commands: Vec<Command>,
}

#[derive(Default)]
pub struct RuleState {
    last_good: Option<LastGood>,
    /// This plan follows that one as soon as it has been saved.
    next: Option<Arc<Plan>>,
    edit: Edit,
}

enum LastGood {
    Running(Arc<Plan>),
    /// It comes from `--state`, and runs only once the source has proved to hold nothing better.
    Saved(Arc<Plan>),
}

/// How the source differs from the last good version.
#[derive(Default)]
enum Edit {
    #[default]
    None,
    Candidate(Candidate),
    Broken(Arc<Refusal>),
    /// It is not listed, and the rule of this name seems to carry it on.
    Renamed(String),
    /// It has been missing since the listing that began then.
    Gone(Instant),
}

/// A standby may have come to other verdicts than the leader did, so it starts its term from the saved versions.
enum Takeover {
    Restoring(Term),
    /// The listing must be later than the saved versions, or it could undo an edit that the last leader applied.
    Listing {
        term: Term,
        saved: Vec<Plan>,
        since: Instant,
    },
}

impl RuleState {
    pub fn plan(&self) -> Option<&Arc<Plan>> {
        self.last_good.as_ref().map(|(LastGood::Running(plan) | LastGood::Saved(plan))| plan)
    }

    pub fn next_plan(&self) -> Option<&Arc<Plan>> {
        self.next.as_ref()
    }

    fn last_good(&self) -> Option<&Arc<Rule>> {
        self.plan().map(|plan| &plan.newest)
    }

    fn is_running(&self) -> bool {
        matches!(self.last_good, Some(LastGood::Running(_)))
    }

    /// Whether the source holds nothing else under this name than what runs.
    pub fn is_current(&self) -> bool {
        !matches!(self.edit, Edit::Candidate(_) | Edit::Broken(_))
    }

    /// Why the source's version is not what runs.
    pub fn refusal(&self) -> Option<&Arc<Refusal>> {
        match &self.edit {
            Edit::Candidate(candidate) => candidate.refusal.as_ref(),
            Edit::Broken(refusal) => Some(refusal),
            Edit::None | Edit::Renamed(_) | Edit::Gone(_) => None,
        }
    }

    /// Returns the version that the source holds, if it loads.
    pub fn offered(&self) -> Option<&Arc<Rule>> {
        match &self.edit {
            Edit::Candidate(candidate) => Some(&candidate.rule),
            Edit::None => self.last_good(),
            Edit::Broken(_) | Edit::Renamed(_) | Edit::Gone(_) => None,
        }
    }

    pub fn is_settled(&self) -> bool {
        match &self.edit {
            Edit::Candidate(candidate) => candidate.is_judged,
            Edit::Gone(_) => false,
            Edit::None | Edit::Broken(_) | Edit::Renamed(_) => true,
        }
    }
}

impl State {
    /// The first event must be a listing.
    pub fn new(saved: Vec<Plan>, now: Instant) -> Self {
        let (rules, listing, listed, asked_at, takeover, last_attempt, has_run, is_unsaved, commands) =
            Default::default();
        let mut state = Self {
            rules,
            listing,
            listed_at: now,
            listed,
            asked_at,
            takeover,
            last_attempt,
            has_run,
            is_unsaved,
            removed: BTreeSet::new(),
            shelf: BTreeMap::new(),
            commands,
        };
        state.restore(saved, now);
        state
    }

    pub fn step(&mut self, event: Event, now: Instant) -> Vec<Command> {
        let mut term = None;
        match event {
            Event::Listed { listing, began } => {
                let is_answered = |takeover: &mut Takeover| matches!(takeover, Takeover::Listing { since, .. } if *since <= began);
                if let Some(Takeover::Listing { term: prepared, saved, .. }) =
                    self.takeover.take_if(is_answered)
                {
                    self.restore(saved, now);
                    (term, self.is_unsaved) = (Some(prepared), true);
                }
                self.take_listing(listing, began, now);
            }
            Event::Judged { attempt, verdict } => self.take_verdict(attempt, verdict, now),
            Event::Elected(term) => {
                self.takeover = Some(Takeover::Restoring(term));
                self.commands.push(Command::Restore(term));
            }
            Event::Restored(term, saved) => {
                if matches!(self.takeover, Some(Takeover::Restoring(awaited)) if awaited == term) {
                    self.takeover = Some(Takeover::Listing { term, saved, since: now });
                    self.ask_for_listing(now);
                }
            }
            Event::Proposed(proposal) => self.take_proposal(proposal),
            Event::Saved(archive) => self.follow_saved(&archive),
            Event::Resumed { rule, halt } => self.resume(&rule, halt),
            Event::Tick => {}
        }
        self.clear_shelf(now);
        self.compare_with_listing(now);
        self.start_saved_versions();
        self.start_attempts(now);
        if self.next_listing().is_some_and(|due| due <= now) {
            self.ask_for_listing(now);
        }
        if std::mem::take(&mut self.is_unsaved) {
            self.commands.push(Command::Save(Arc::new(self.archive())));
        }
        self.commands.extend(term.map(Command::Lead));
        if !self.has_run && self.is_settled() && !self.listing.awaits_writer() {
            self.commands.push(Command::GiveUp);
        }
        std::mem::take(&mut self.commands)
    }

    /// When the next [`Event::Tick`] is due.
    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        self.next_attempt(now).into_iter().chain(self.next_listing()).min()
    }

    pub fn listing(&self) -> &Listing {
        &self.listing
    }

    pub fn rules(&self) -> &BTreeMap<String, RuleState> {
        &self.rules
    }

    /// Whether every edit has had a first verdict, and every removal has been carried out.
    pub fn is_settled(&self) -> bool {
        self.rules.values().all(RuleState::is_settled)
    }

    fn last_good(&self) -> Rules {
        self.rules
            .iter()
            .filter_map(|(name, state)| Some((name.clone(), state.last_good()?.clone())))
            .collect()
    }

    fn report(&mut self, notice: Notice) {
        self.commands.push(Command::Report(notice));
    }

    fn ask_for_listing(&mut self, now: Instant) {
        self.asked_at = Some(now);
        self.commands.push(Command::List);
    }

    /// Makes the saved plans the ones that the source is judged against.
    fn restore(&mut self, saved: Vec<Plan>, now: Instant) {
        self.removed.clear();
        self.abandon_unsaved(&saved);
        for plan in saved {
            let name = plan.newest.name.clone();
            if plan.is_shelved && self.rules.get(&name).is_none_or(|state| state.last_good.is_none()) {
                self.shelve(plan, now);
                continue;
            }
            self.shelf.remove(&name);
            let (plan, state) =
                (Plan { is_shelved: false, ..plan }, self.rules.entry(name.clone()).or_default());
            match state.last_good().filter(|known| known.version == plan.newest.version).cloned() {
                Some(newest) if state.is_running() => self.pace(Arc::new(Plan { newest, ..plan })),
                Some(_) => state.last_good = Some(LastGood::Saved(Arc::new(plan))),
                None => {
                    if state.is_running() {
                        self.commands.push(Command::Suspend(name.clone()));
                    }
                    state.last_good = Some(LastGood::Saved(Arc::new(plan)));
                    self.set_edit(&name, Edit::None);
                }
            }
        }
    }

    fn start_saved_versions(&mut self) {
        let is_due = |state: &RuleState| match &state.edit {
            Edit::Renamed(successor) => self.rules.get(successor).is_some_and(RuleState::is_settled),
            _ => state.is_settled(),
        };
        let due = self.rules.values().filter(|state| !state.is_running() && is_due(state));
        for plan in due.filter_map(RuleState::plan).cloned().collect::<Vec<_>>() {
            self.report(Notice::FellBack(plan.newest.clone()));
            self.start(plan);
        }
    }

    fn start(&mut self, plan: Arc<Plan>) {
        let rule = plan.newest.clone();
        let state = self.rules.entry(rule.name.clone()).or_default();
        let is_reload =
            state.is_running() || state.last_good().is_some_and(|saved| saved.version != rule.version);
        (state.last_good, state.next) = (Some(LastGood::Running(plan.clone())), None);
        (self.has_run, self.is_unsaved) = (true, true);
        self.commands.push(Command::Start(plan));
        self.report(Notice::Started { rule, is_reload });
    }

    fn remove(&mut self, rule: Arc<Rule>) {
        self.rules.remove(&rule.name);
        self.removed.insert(rule.name.clone());
        self.is_unsaved = true;
        self.commands.push(Command::Stop(rule.name.clone()));
        let heir = self.listed.values().find(|heir| heir.is_named(&rule.name)).map(|heir| heir.name.clone());
        self.report(Notice::Removed { rule, heir });
    }

    fn archive(&self) -> Archive {
        // A saved version that this process cannot use may be of use to the next. That of a removed rule must not
        // stay as it was, even if a faulty file has its name again, or the next process would bring it back.
        Archive {
            plans: self
                .rules
                .values()
                .filter_map(|state| state.next_plan().or(state.plan()))
                .chain(self.shelf.values().map(|(plan, _)| plan))
                .cloned()
                .collect(),
            spared: self.rules.keys().filter(|name| !self.removed.contains(*name)).cloned().collect(),
        }
    }
}
