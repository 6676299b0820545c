//! What the state hears, and what it asks for.

use std::sync::Arc;

use tokio::time::Instant;

use crate::controller::{Proposal, Term};
use crate::lifecycle::Rules;
use crate::lifecycle::notice::Notice;
use crate::lifecycle::refusal::Refusal;
use crate::lifecycle::source::Listing;
use crate::lifecycle::store::Archive;
use crate::rollout::{Outlook, Plan};
use crate::rule::Rule;
use crate::yaml::Diagnostic;

pub type Verdict = Result<Outlook, Refusal>;

pub enum Event {
    /// The source held this at some time after `began`.
    Listed {
        listing: Listing,
        began: Instant,
    },
    Judged {
        attempt: Attempt,
        verdict: Verdict,
    },
    Proposed(Proposal),
    /// The cluster holds this, or never will.
    Saved(Arc<Archive>),
    /// `krule resume` has asked to go on past the halt of this number.
    Resumed {
        rule: String,
        halt: u64,
    },
    Elected(Term),
    /// These are the plans that the leaders before this term have saved.
    Restored(Term, Vec<Plan>),
    /// The [deadline](super::State::deadline) has come.
    Tick,
}

pub enum Command {
    /// List the source, whether or not it has changed.
    List,
    /// Judge a candidate, with what was kept of the earlier attempts on it.
    Judge(JudgeRequest),
    /// End the attempt on this rule's candidate, and drop what was kept of the earlier ones.
    Withdraw(String),
    /// Run this plan, in place of the one of its name if there is one.
    Start(Arc<Plan>),
    /// Go on to this plan, whose newest version runs already.
    Pace(Arc<Plan>),
    Stop(String),
    /// Stop this rule and keep its caches, since another version of it is about to start.
    Suspend(String),
    /// Read the saved versions.
    Restore(Term),
    /// Save this as soon as the process leads, in place of all that is still unsaved.
    Save(Arc<Archive>),
    /// Let passes run in this term.
    Lead(Term),
    Report(Notice),
    /// End the process, because the first verdicts have left no rule to run.
    GiveUp,
}

/// It tells a verdict that is awaited from one on a candidate that has been withdrawn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Attempt(pub(super) u64);

/// All that a verdict needs to know of the other rules.
pub struct JudgeRequest {
    pub attempt: Attempt,
    pub rule: Arc<Rule>,
    /// The last good version that it would replace, which may have another name.
    pub predecessor: Option<Arc<Rule>>,
    /// This is the present plan of its own name.
    pub plan: Option<Arc<Plan>>,
    /// The rules that are meant to run beside it.
    pub listed: Arc<Rules>,
    /// What it writes that another rule writes already.
    pub clashes: Vec<Diagnostic>,
    /// Whether some version of it runs, under any of its names.
    pub is_running: bool,
    /// Its file is new or has been saved again, so the parents that were in its way before no longer count.
    pub is_fresh: bool,
}
