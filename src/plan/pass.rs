//! The working state of one call to `plan`, and what carries over to the next.

use std::cell::{Cell, OnceCell, RefCell};
use std::sync::Arc;

use serde_json::Value;

use super::cache::Caching;
use super::destroy::Rulings;
use super::gate::Withholding;
use super::record::{self, Memory};
use super::scope::{Evaluations, Trail};
use super::status::Observed;
use super::steps::call::Calls;
use super::steps::child::{self, Children};
use super::steps::patch::Patches;
use super::steps::target::Targets;
use super::{
    Effect, Element, Event, Facts, Failure, Found, Objects, Obstacle, Operation, Question, Read, Secrets,
    State, Verb, Write, WriteKind, Written,
};
use crate::object::{ApiError, ErrorClass, Kind, KindInfo, Name, Object, ObjectKey};
use crate::plan::steps::target;
use crate::rule::{PerStep, Rule, StepId};

/// Working out the spellings of one secret counts for this much against the limit on a pass's work.
const WORK_PER_SECRET: usize = 100;

/// The work cannot go on until an effect has ended.
pub struct Pending;

/// Why a step, or one element of it, has no value.
#[derive(Clone)]
pub enum Halt {
    Pending,
    Blocked(Obstacle, String),
    Idle(String),
    Failed(Failure),
}

impl Halt {
    pub fn blocked(why: impl Into<String>) -> Self {
        Self::Blocked(Obstacle::Other, why.into())
    }
}

impl From<Pending> for Halt {
    fn from(_: Pending) -> Self {
        Self::Pending
    }
}

impl From<Failure> for Halt {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

/// A step's value. Objects are shared, since they can be large.
#[derive(Clone)]
pub enum Content {
    Value(Value),
    Object(Arc<Object>),
    List(Arc<Found>),
}

impl Content {
    pub const NULL: Self = Self::Value(Value::Null);

    pub fn get(&self) -> &Value {
        match self {
            Self::Value(value) => value,
            Self::Object(object) => object.value(),
            Self::List(found) => found.list(),
        }
    }

    pub fn into_value(self) -> Value {
        match self {
            Self::Value(value) => value,
            Self::Object(object) => Arc::unwrap_or_clone(object).into_value(),
            Self::List(found) => found.iter().map(|object| object.to_value()).collect(),
        }
    }
}

#[derive(Clone)]
pub struct Settled {
    pub state: State,
    pub content: Content,
    pub elements: Vec<Element>,
}

impl Settled {
    pub fn failures(&self) -> impl Iterator<Item = &Failure> {
        self.elements.iter().filter_map(|element| element.failure.as_ref())
    }
}

#[derive(Clone, Default)]
pub struct Slot {
    pub cached: OnceCell<Settled>,
    /// A var or lookup is settled a second time, from uncached reads, for a `$once` that draws.
    pub uncached: OnceCell<Settled>,
    /// The step has read a secret value.
    pub tainted: Cell<bool>,
    /// For a child, this is the last thing that the pass did to it.
    pub wrote: Cell<Option<&'static str>>,
    /// This is what all the step's elements have read.
    pub trail: RefCell<Trail>,
    /// The step's `each` has this many elements.
    pub elements: Cell<usize>,
}

/// What the calls to `plan` within one pass have worked out so far. Each part of the planner has its own share, and
/// only that part can look inside.
#[derive(Clone, Default)]
pub struct Progress {
    pub(super) slots: PerStep<Slot>,
    pub(super) children: Children,
    pub(super) patches: Patches,
    pub(super) memory: Memory,
    pub(super) calls: Calls,
    pub(super) targets: Targets,
    pub(super) guard: Rulings,
    pub(super) gate: Withholding,
    pub(super) cache: Caching,
    pub(super) scope: Evaluations,
    /// This is the verdict on the steps. It is fixed when the status is sent, since the reply must not change it.
    pub(super) observed: OnceCell<Observed>,
    pub(super) warnings: RefCell<Vec<Event>>,
    pub(super) is_unmatched: Cell<bool>,
    /// `parent.when` has failed, so no step may act.
    pub(super) is_undecided: Cell<bool>,
    pub(super) stale: Cell<bool>,
}

impl Progress {
    pub fn new(rule: &Rule) -> Self {
        Self { slots: rule.steps.map(|_| Slot::default()), cache: Caching::new(rule), ..Self::default() }
    }
}

pub fn without_pending(halts: Vec<Halt>) -> Result<Vec<Halt>, Pending> {
    if halts.iter().any(|halt| matches!(halt, Halt::Pending)) { Err(Pending) } else { Ok(halts) }
}

pub struct Pass<'a> {
    pub rule: &'a Rule,
    pub facts: &'a Facts,
    pub progress: &'a Progress,
    budget: Option<usize>,
    pub parent_name: Name,
    pub deleting: Value,
    /// This is the parent with its [doubles](super::fractions), if it has any.
    pub typed_parent: OnceCell<Option<Value>>,
    /// These steps were already found to be waiting, so that each is tried once per call.
    pub pending: RefCell<Vec<(StepId, bool)>>,
    effects: RefCell<Vec<(Option<StepId>, Effect)>>,
    /// Deletions wait until nothing else can be done, by when any step that wants the object has claimed it.
    deferred: RefCell<Vec<(Option<StepId>, Effect)>>,
    secrets: RefCell<Option<(usize, Arc<Secrets>)>>,
}

impl<'a> Pass<'a> {
    pub fn new(rule: &'a Rule, facts: &'a Facts, progress: &'a Progress, budget: Option<usize>) -> Self {
        Self {
            rule,
            facts,
            progress,
            // A test that explains itself cannot be taken up again, so it is never cut short.
            budget: budget.filter(|_| !facts.explain),
            parent_name: facts.parent.name(),
            deleting: facts.parent.is_deleting().into(),
            typed_parent: OnceCell::new(),
            pending: RefCell::default(),
            effects: RefCell::default(),
            deferred: RefCell::default(),
            secrets: RefCell::default(),
        }
    }

    pub fn is_over_budget(&self) -> bool {
        self.budget.is_some_and(|budget| self.progress.scope.spent.get() > budget)
    }

    pub fn into_effects(self) -> Vec<(Option<StepId>, Effect)> {
        let mut effects = self.effects.take();
        effects.extend(record::awaited_write(&self).map(|write| (None, write)));
        if !effects.is_empty() || !self.facts.busy.is_empty() {
            return effects;
        }
        let mut deferred = self.deferred.take();
        // A step that waits for its turn has work to do before anything goes.
        let is_turn = |(_, effect): &(_, Effect)| matches!(effect, Effect::Ask(Question::Turn(_)));
        if let Some(first) = deferred.iter().position(is_turn) {
            return vec![deferred.swap_remove(first)];
        }
        // A step may have claimed an object after another gave it up, earlier in this same call.
        deferred.retain(|(_, effect)| match effect {
            Effect::Write(Write { key, .. }) | Effect::Ask(Question::MayDestroy { key, .. }) => {
                !child::is_claimed(&self, key) || self.facts.parent.is_deleting()
            }
            _ => true,
        });
        deferred
    }

    pub fn take_effects(&self) -> Vec<(Option<StepId>, Effect)> {
        self.effects.take()
    }

    pub fn is_deleting(&self) -> bool {
        self.deleting == true
    }

    /// Tells whether the pass cleans up in order to let the parent go.
    pub fn is_leaving(&self) -> bool {
        self.is_deleting() || self.progress.is_unmatched.get() || self.facts.farewell.is_some()
    }

    pub fn ask(&self, step: Option<StepId>, effect: Effect) -> Pending {
        self.effects.borrow_mut().push((step, effect));
        Pending
    }

    /// Asks for an effect now, or with `deferred` once nothing else can be done.
    pub fn schedule(&self, step: Option<StepId>, effect: Effect, deferred: bool) -> Pending {
        if deferred { &self.deferred } else { &self.effects }.borrow_mut().push((step, effect));
        Pending
    }

    pub fn warn(&self, reason: &str, message: &str) {
        let event = Event { warning: true, reason: reason.into(), message: self.secrets().mask(message) };
        let mut warnings = self.progress.warnings.borrow_mut();
        if !warnings.contains(&event) {
            warnings.push(event);
        }
    }

    pub fn kind(&self, kind: &Kind) -> Result<&'a KindInfo, ApiError> {
        self.facts.kinds.get(kind).ok_or_else(|| ApiError::not_served(kind))?.as_ref().map_err(Clone::clone)
    }

    pub fn read(
        &self,
        step: Option<StepId>,
        read: Read,
    ) -> Result<Result<&'a Arc<Found>, &'a ApiError>, Pending> {
        self.facts.reads.get(&read).map(Result::as_ref).ok_or_else(|| self.ask(step, Effect::Read(read)))
    }

    /// Reads as [`Self::read`] does, but any error is the step's failure.
    pub fn get(&self, step: Option<StepId>, read: Read) -> Result<&'a Objects, Halt> {
        Ok(self.read(step, read)?.map_err(|error| Failure::api(Verb::Get, error))?)
    }

    /// Asks the backend, or gives its answer. An error is the step's failure, with this verb.
    pub fn answer(
        &self,
        step: Option<StepId>,
        question: Question,
        verb: Verb,
        deferred: bool,
    ) -> Result<bool, Halt> {
        match self.facts.answers.get(&question) {
            Some(answer) => Ok(answer.clone().map_err(|error| Failure::api(verb, &error))?),
            None => Err(self.schedule(step, Effect::Ask(question), deferred).into()),
        }
    }

    pub fn written(&self, key: &ObjectKey, write_kind: WriteKind) -> Option<&'a Result<Written, ApiError>> {
        self.facts.writes.get(&(key.clone(), write_kind))
    }

    /// Writes to the parent, or gives the outcome of having done so.
    pub fn write_parent(&self, operation: Operation) -> Result<(), Halt> {
        self.write(None, &target::newest(self, &self.facts.parent), operation, false).map(|_| ())
    }

    /// Writes to a live object, or gives the outcome of having done so.
    pub fn write(
        &self,
        step: Option<StepId>,
        live: &Arc<Object>,
        operation: Operation,
        deferred: bool,
    ) -> Result<&'a Written, Halt> {
        let (key, write_kind) = (live.key(), operation.write_kind());
        match self.written(&key, write_kind) {
            Some(outcome) => self
                .guarded(outcome, if write_kind == WriteKind::Remove { Verb::Delete } else { Verb::Update }),
            None => {
                let write = Write { key, live: Some(live.clone()), operation };
                Err(self.schedule(step, Effect::Write(write), deferred).into())
            }
        }
    }

    /// A secret that is found late must still be masked in what is said next, so this is rebuilt as they grow.
    pub fn secrets(&self) -> Arc<Secrets> {
        let known = self.progress.scope.secrets.borrow().len();
        let mut built = self.secrets.borrow_mut();
        match &*built {
            Some((count, secrets)) if *count == known => secrets.clone(),
            _ => {
                self.progress.scope.spent.update(|spent| spent.saturating_add(known * WORK_PER_SECRET));
                built.insert((known, Arc::new(Secrets::of(self.rule, self.facts, self.progress)))).1.clone()
            }
        }
    }

    /// Charges a failure to a step, and masks it.
    pub fn charge(&self, step: &str, failure: Failure) -> Failure {
        if failure.source.is_empty() {
            let message = self.secrets().mask(&failure.message);
            return Failure { step: step.into(), source: step.into(), message, ..failure };
        }
        Failure { step: step.into(), ..failure }
    }

    /// Returns the outcome of a guarded write. A conflict is no failure: the pass runs again.
    pub fn guarded(&self, outcome: &'a Result<Written, ApiError>, verb: Verb) -> Result<&'a Written, Halt> {
        outcome.as_ref().map_err(|error| match error.class {
            ErrorClass::Conflict => self.stale(),
            _ => Failure::api(verb, error).into(),
        })
    }

    pub fn stale(&self) -> Halt {
        self.progress.stale.set(true);
        Halt::blocked("an object changed during the pass")
    }
}
