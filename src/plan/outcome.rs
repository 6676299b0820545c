//! What the planner concluded. Every text here has had its secrets masked.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{PassCache, Secrets, Withheld};
use crate::object::hold::Hold;
use crate::object::{ApiError, Kind, Object, ObjectKey, denial};
use crate::rule::StepId;

/// The reason of the failure that reports the children which the guard holds.
pub const HELD: &str = "Held";
/// The reason of the failure that reports another writer who wants the same object.
pub const CONTESTED: &str = "Contested";
/// The reason of the failure that reports somebody else's value in a field that a patch sets.
pub const FIELD_CONFLICT: &str = "FieldConflict";
/// The reason of the failure of CEL that reads a field which is not there.
pub const MISSING_FIELD: &str = "MissingField";
pub const RENDER_FAILED: &str = "RenderFailed";

/// The states are in rising order of concern. A step with `each` is in the highest state of its elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Skipped,
    Ready,
    Idle,
    Unready,
    /// It waits for another step. Users read this as "held".
    Blocked,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Get,
    Create,
    Update,
    Delete,
    Render,
    Check,
    Call,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// The step that failed, or `parent`, `status`, `events` or `finalizer`.
    pub step: String,
    /// Where the failure began: the same step, or a var or lookup that it read.
    pub source: String,
    pub verb: Verb,
    pub reason: String,
    pub message: String,
    /// If an expression failed on a value that it took from a step, this is that step.
    pub failed_on: Option<StepId>,
}

/// What keeps an element in the state [`State::Blocked`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// The backend did not make the element's call.
    CallWithheld,
    /// A child that the step must wait for is not ready.
    UnreadyChild,
    /// The child is not created until a roll-out reaches its parent.
    Staged,
    Other,
}

/// One run of a step.
#[derive(Clone, Debug)]
pub struct Element {
    pub state: State,
    /// The child that it stands for, once that is known.
    pub key: Option<ObjectKey>,
    /// This is that child as the pass left it, if it exists.
    pub child: Option<Arc<Object>>,
    /// This names the test that decided the state, or what the element waits for. It is empty when there is
    /// nothing to say.
    pub why: String,
    /// A held element has one, so that no caller needs to read `why`.
    pub obstacle: Option<Obstacle>,
    /// For `explain` only, this lists each path that the deciding test read, and what it saw.
    pub saw: Vec<(String, Option<Value>)>,
    pub failure: Option<Failure>,
}

#[derive(Clone, Debug)]
pub struct StepOutcome {
    pub step: StepId,
    pub state: State,
    pub elements: Vec<Element>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub warning: bool,
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    /// The rule has no business with this parent.
    #[default]
    Ignored,
    Paused,
    Reconciled,
    /// Its namespace is being deleted, and it will be next. Until then nothing is written or reported.
    NamespaceTerminating,
    /// The parent is being deleted, and is kept for these reasons.
    Finalizing(Vec<String>),
    Released,
}

#[derive(Default)]
pub struct Verdict {
    pub phase: Phase,
    /// The steps that ran, in file order. Vars and lookups that nothing read are absent.
    pub steps: Vec<StepOutcome>,
    /// The failures are in file order.
    pub failures: Vec<Failure>,
    /// The steps that are unready, held or failed.
    pub waiting: Vec<String>,
    /// These are the rule's own events. With `None`, the default ones apply.
    pub events: Option<Vec<Event>>,
    /// A time that a test compared with `now` will pass at this moment.
    pub wake_at: Option<Timestamp>,
    /// Something changed under the pass, so it must run again.
    pub stale: bool,
    /// The pass read the parent's status, so its own write to that is a change of input.
    pub read_status: bool,
    /// Children, with their step's name, that the rule no longer has an entry for.
    pub strays: Vec<(String, ObjectKey)>,
    /// The children that the guard keeps. Each step that has any is among the failures.
    pub holds: Vec<(ObjectKey, Hold)>,
    /// These writes wait for a roll-out to reach the parent.
    pub withheld: Vec<Withheld>,
    /// These tell what was left undone without being a failure.
    pub warnings: Vec<Event>,
    pub pass_cache: PassCache,
    /// These mask anything else that is shown of this pass.
    pub secrets: Secrets,
}

impl State {
    pub fn is_waiting(self) -> bool {
        self >= Self::Unready
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Skipped => "skipped",
            Self::Ready => "ready",
            Self::Idle => "idle",
            Self::Unready => "unready",
            Self::Blocked => "held",
            Self::Failed => "failed",
        }
    }
}

impl Verb {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Get => "get",
            Self::Create => "create",
            Self::Update => "update",
            Self::Delete => "delete",
            Self::Render => "render",
            Self::Check => "check",
            Self::Call => "call",
        }
    }
}

impl Failure {
    pub fn denial(&self) -> Option<&str> {
        denial(&self.reason, &self.message).filter(|_| self.verb != Verb::Call)
    }

    /// Returns a failure that has yet to be charged to a step.
    pub(super) fn new(verb: Verb, reason: &str, message: impl Into<String>) -> Self {
        Self {
            step: String::new(),
            source: String::new(),
            verb,
            reason: reason.into(),
            message: message.into(),
            failed_on: None,
        }
    }

    pub(super) fn render(message: impl Into<String>) -> Self {
        Self::new(Verb::Render, RENDER_FAILED, message)
    }

    pub(super) fn api(verb: Verb, error: &ApiError) -> Self {
        Self::new(verb, &error.reason, &error.message)
    }

    /// Tells whether the guard holds something, or another writer undoes it. Neither is cured by trying again.
    pub fn needs_attention(&self) -> bool {
        [HELD, CONTESTED].contains(&self.reason.as_str()) && !matches!(self.verb, Verb::Check | Verb::Call)
    }

    /// Words it for a place that names the step already.
    pub fn without_step(&self) -> String {
        match self.source == self.step {
            true => format!("{}: {}", self.reason, self.message),
            false => format!("{} failed: {}", self.source, self.message),
        }
    }

    /// Tells whether the cause is that the cluster does not serve one of these kinds.
    pub fn lacks_one_of(&self, kinds: &[Kind]) -> bool {
        ["KindNotServed", "VersionNotServed"].contains(&self.reason.as_str())
            && kinds.iter().any(|kind| self.message.contains(&format!("serve {kind}")))
    }

    pub fn is_hold(&self) -> bool {
        self.needs_attention() && self.reason == HELD
    }

    pub fn to_event(&self) -> Event {
        Event { warning: true, reason: self.reason.clone(), message: self.to_string() }
    }

    /// Returns what `error` holds in a rule.
    pub fn to_value(&self) -> Value {
        let Self { step, source, verb, reason, message, .. } = self;
        json!({"step": step, "source": source, "verb": verb.as_str(), "reason": reason, "message": message})
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.source == self.step {
            write!(f, "{}: {}", self.step, self.message)
        } else {
            write!(f, "{}: {}: {}", self.step, self.source, self.message)
        }
    }
}

impl Element {
    pub fn new(state: State) -> Self {
        Self {
            state,
            key: None,
            child: None,
            why: String::new(),
            obstacle: None,
            saw: Vec::new(),
            failure: None,
        }
    }
}
