//! Says when a candidate is judged, and what follows from its verdict.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use super::{Attempt, Command, Edit, JudgeRequest, RuleState, State, Verdict};
use crate::lifecycle::notice::Notice;
use crate::lifecycle::refusal::Refusal;
use crate::lifecycle::rename::predecessor;
use crate::lifecycle::source::Listing;
use crate::rollout::{Outlook, Plan};
use crate::rule::Rule;
use crate::schema::clashes;
use crate::yaml::Diagnostic;

/// The cluster may change in a refused version's favour, and a mounted file cannot be saved again.
const FIRST_RETRY: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
/// How long the first verdict on a new rule may hold up that on the next.
const TURN: Duration = Duration::from_secs(2);

/// A version that loads, and has not been approved.
pub struct Candidate {
    pub rule: Arc<Rule>,
    /// Until its first verdict, this is what was wrong with the file before.
    pub refusal: Option<Arc<Refusal>>,
    pub is_judged: bool,
    saved_at: Option<SystemTime>,
    /// How often it has been refused since its file was last saved.
    refusals: u32,
    /// When the next attempt may begin. There is none while that depends on the verdict that is awaited.
    due: Option<Instant>,
    awaited: Option<Awaited>,
}

struct Awaited {
    attempt: Attempt,
    since: Instant,
    predecessor: Option<Arc<Rule>>,
}

impl Candidate {
    pub fn new(
        rule: Arc<Rule>,
        saved_at: Option<SystemTime>,
        refusal: Option<Arc<Refusal>>,
        now: Instant,
    ) -> Self {
        Self { rule, refusal, is_judged: false, saved_at, refusals: 0, due: Some(now), awaited: None }
    }

    /// An edit to any rule may clear its way, and saving its own file asks for a fresh verdict.
    pub fn note_listing(&mut self, listing: &Listing, has_changed: bool, now: Instant) {
        let saved_at = listing.saved_at(&self.rule);
        if std::mem::replace(&mut self.saved_at, saved_at) != saved_at {
            (self.refusals, self.due) = (0, Some(now));
        } else if has_changed {
            self.due = Some(now);
        }
    }
}

impl RuleState {
    fn candidate(&self) -> Option<&Candidate> {
        if let Edit::Candidate(candidate) = &self.edit { Some(candidate) } else { None }
    }

    fn candidate_mut(&mut self) -> Option<&mut Candidate> {
        if let Edit::Candidate(candidate) = &mut self.edit { Some(candidate) } else { None }
    }

    /// The candidate of a rule that is new, and has had no verdict.
    fn newcomer(&self) -> Option<&Candidate> {
        self.candidate().filter(|candidate| self.last_good.is_none() && !candidate.is_judged)
    }
}

impl State {
    pub(super) fn start_attempts(&mut self, now: Instant) {
        for name in self.rules.keys().cloned().collect::<Vec<_>>() {
            if self.turn_of(&name).is_some_and(|turn| turn <= now) {
                self.start_attempt(&name, now);
            }
        }
    }

    pub(super) fn next_attempt(&self, now: Instant) -> Option<Instant> {
        self.rules.keys().filter_map(|name| self.turn_of(name)).min().map(|turn| turn.max(now))
    }

    /// When this rule's candidate may be judged. There is no such time while it must wait for some verdict.
    fn turn_of(&self, name: &str) -> Option<Instant> {
        let state = self.rules.get(name)?;
        let candidate = state.candidate().filter(|candidate| candidate.awaited.is_none())?;
        if state.newcomer().is_none() {
            return candidate.due;
        }
        // New rules take turns, since each reads whole schemas. Of two that clash, the first by name must win in
        // every process, however long its verdict takes.
        let earlier = self.rules.iter().take_while(|(other, _)| *other != name);
        earlier.filter_map(|(_, state)| state.newcomer()).try_fold(candidate.due?, |turn, other| {
            let since = other.awaited.as_ref()?.since;
            clashes(&candidate.rule, &other.rule).is_empty().then(|| turn.max(since + TURN))
        })
    }

    fn start_attempt(&mut self, name: &str, now: Instant) {
        let Some(candidate) = self.rules.get(name).and_then(RuleState::candidate) else { return };
        let (rule, attempt) = (candidate.rule.clone(), Attempt(self.last_attempt.0 + 1));
        let predecessor = predecessor(&rule, &self.last_good(), &self.listed).cloned();
        let case = JudgeRequest {
            attempt,
            plan: self.rules.get(name).and_then(RuleState::plan).cloned(),
            listed: self.listed.clone(),
            clashes: self.clashes(&rule, predecessor.as_deref()),
            is_running: rule.names().any(|name| self.rules.get(name).is_some_and(RuleState::is_running)),
            is_fresh: candidate.refusals == 0,
            predecessor: predecessor.clone(),
            rule: rule.clone(),
        };
        if let Some(candidate) = self.rules.get_mut(name).and_then(RuleState::candidate_mut) {
            (candidate.due, candidate.awaited) = (None, Some(Awaited { attempt, since: now, predecessor }));
        }
        self.last_attempt = attempt;
        self.commands.push(Command::Judge(case));
    }

    pub(super) fn take_verdict(&mut self, attempt: Attempt, verdict: Verdict, now: Instant) {
        let found = self.rules.values_mut().filter_map(RuleState::candidate_mut).find_map(|candidate| {
            Some((candidate.awaited.take_if(|awaited| awaited.attempt == attempt)?, candidate.rule.clone()))
        });
        let Some((awaited, rule)) = found else { return };
        let predecessor = predecessor(&rule, &self.last_good(), &self.listed).cloned();
        let version = |rule: &Option<Arc<Rule>>| rule.as_ref().map(|rule| rule.version.clone());
        // Another rule may have started meanwhile, which the verdict knows nothing of.
        let clashes = self.clashes(&rule, predecessor.as_deref());
        let Some(candidate) = self.rules.get_mut(&rule.name).and_then(RuleState::candidate_mut) else {
            return;
        };
        let refusal = match verdict {
            _ if version(&predecessor) != version(&awaited.predecessor) => return candidate.due = Some(now),
            Ok(outlook) if clashes.is_empty() => return self.approve(rule, predecessor, &outlook),
            Ok(_) => Arc::new(Refusal::invalid(&rule, clashes)),
            Err(refusal) => Arc::new(refusal),
        };
        let is_first = candidate.refusals == 0;
        let said = candidate.refusal.replace(refusal.clone()).filter(|_| !is_first);
        let pause = FIRST_RETRY.saturating_mul(1 << candidate.refusals.min(16)).min(LONGEST_RETRY);
        candidate.due.get_or_insert(now + pause);
        (candidate.refusals, candidate.is_judged) = (candidate.refusals.saturating_add(1), true);
        if said.is_none_or(|said| said.to_string() != refusal.to_string()) {
            self.report(Notice::Refused { rule, refusal, is_first });
        }
    }

    fn approve(&mut self, rule: Arc<Rule>, predecessor: Option<Arc<Rule>>, outlook: &Outlook) {
        if let Some(renamed) = predecessor.filter(|old| old.name != rule.name) {
            self.remove(renamed);
        }
        let plan = match self.rules.get(&rule.name).and_then(RuleState::plan) {
            Some(before) => before.after_edit(rule.clone(), outlook),
            None => Plan::unproven(rule.clone()),
        };
        self.start(Arc::new(plan));
        self.set_edit(&rule.name, Edit::None);
    }

    /// A last good version keeps what it writes, unless its source gives that up. So one edit can move a field
    /// between two rules, or rename a rule.
    fn clashes(&self, rule: &Rule, predecessor: Option<&Rule>) -> Vec<Diagnostic> {
        let claims = self.rules.iter().filter(|(name, _)| predecessor.is_none_or(|old| old.name != **name));
        let claims = claims.filter_map(|(name, state)| {
            let holder = state.last_good().filter(|holder| !clashes(rule, holder).is_empty())?;
            self.listed.get(name).or(matches!(state.edit, Edit::Broken(_)).then_some(holder))
        });
        claims.flat_map(|other| clashes(rule, other)).collect()
    }
}
