//! What the engine keeps about a parent between passes, and when it looks again. All of it may be lost
//! at any time; that costs requests, never correctness.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::fight::Fights;
use super::queue::Schedule;
use super::standing::Standing;
use crate::cluster::{Interest, back_off};
use crate::driver::backend::live::{Remembered, Traces};
use crate::driver::{Action, Report};
use crate::object::revision;
use crate::plan::PassCache;
use crate::rule::Rule;
use crate::telemetry::counts::{Ceded, Counted};
use crate::telemetry::failures::Logged;

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(300);
/// After this many writing passes in quick succession, whatever their cause, the parent is paced.
const BURST: u32 = 20;
const PACE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct ParentState {
    pub uid: String,
    pub pass_cache: PassCache,
    pub replies: HashMap<u64, Remembered>,
    /// A hash of the troubles last logged, so that a retry does not repeat them.
    pub troubles: u64,
    pub counted: Option<Counted>,
    pub logged: Option<Box<Logged>>,
    pub ceded: Option<Box<Ceded>>,
    pub fights: Fights,
    /// The parent is older than the caches, and no pass has yet shown that it is still there.
    pub is_unfamiliar: bool,
    pub standing: Standing,
    /// This keeps it among the [waiting parents](super::WaitingParents).
    pub ticket: Option<Arc<()>>,
    interests: Vec<Interest>,
    failures: u32,
    conflicts: u32,
    writes: Streak,
}

/// How often something has happened with no long gap.
#[derive(Default)]
struct Streak {
    count: u32,
    last: Option<Instant>,
}

impl Streak {
    fn note(&mut self, happened: bool, now: Instant, gap: Duration) -> u32 {
        if !happened {
            return 0;
        }
        let continues = self.last.replace(now).is_some_and(|last| now - last < gap);
        self.count = if continues { self.count.saturating_add(1) } else { 1 };
        self.count
    }
}

impl ParentState {
    pub fn of(uid: &str) -> Self {
        Self { uid: uid.into(), ..Self::default() }
    }

    /// Takes in a finished pass. Also says whether it was a round of a fight.
    pub fn learn(&mut self, rule: &Rule, report: &mut Report, traces: Traces) -> (Schedule, bool) {
        let now = Instant::now();
        let next_round = self.fights.note(rule, report, now);
        let verdict = &mut report.verdict;
        self.pass_cache = std::mem::take(&mut verdict.pass_cache);
        // The new interests were taken first, so a watch that both need never stops.
        self.interests = traces.interests;
        self.interests.shrink_to_fit();
        self.replies = traces.replies;
        let has_failed = verdict.failures.iter().any(|failure| !failure.needs_attention());
        self.failures = if has_failed { self.failures.saturating_add(1) } else { 0 };
        self.conflicts = if verdict.stale { self.conflicts.saturating_add(1) } else { 0 };

        let did = |action| report.changes.iter().any(|change| change.action == action);
        let is_hasty = self.writes.note(!report.changes.is_empty(), now, PACE * 2) > BURST;
        let not_before = next_round.or(is_hasty.then(|| now + PACE));

        let mut echoes = traces.revisions;
        if verdict.read_status && did(Action::WroteStatus) && self.failures == 0 {
            // That write is news to the next pass; but a status that feeds on itself is paced.
            echoes.retain(|echo| *echo != revision(report.parent.resource_version()) || is_hasty);
        }
        let waits = [
            (self.failures > 0).then(|| back_off(self.failures, FIRST_RETRY, LONGEST_RETRY)),
            (self.conflicts > 0)
                .then(|| back_off(self.conflicts, Duration::from_millis(10), Duration::from_secs(2))),
            verdict.wake_at.map(|at| {
                Duration::try_from(at.duration_since(Timestamp::now())).unwrap_or_default()
                    + Duration::from_millis(5)
            }),
            (is_hasty && verdict.read_status).then_some(PACE),
            rule.resync,
        ];
        let waits = waits.into_iter().flatten().filter_map(|wait| now.checked_add(wait));
        // One pass must report a fight, and another its end.
        let fight = next_round.or(self.fights.failure(now).map(|(_, ends)| ends));
        let again_at = waits.chain(self.replies.values().map(|reply| reply.until)).chain(fight).min();
        (Schedule { again_at, not_before, echoes, ..Schedule::default() }, next_round.is_some())
    }
}
