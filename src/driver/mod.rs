//! Runs one pass: starts the effects that the planner needs, records each outcome as a fact, and plans
//! again. The backend decides whether those effects are real.

pub mod backend;
pub mod books;
mod insist;
mod offload;
mod report;
#[cfg(test)]
pub mod simulation;
#[cfg(test)]
mod twins;
mod warnings;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::{Either, ready};
use futures::stream::{self, FuturesUnordered};
use futures::{FutureExt, StreamExt};
use serde_json::Value;

pub use report::{Action, Change, Report, Timing};
pub use warnings::SERVER_WARNING;

use crate::object::{
    ApiError, ConditionSchema, ErrorClass, Kind, KindInfo, Name, Object, ObjectKey, Query, parent_record,
    topology,
};
use crate::plan::{
    self, Call, Effect, Eligibility, Facts, Found, Next, Objects, Progress, Question, Read, Reply, Write,
    WriteKind, Written,
};
use crate::rule::define::values::numbers_in;
use crate::rule::{Rule, StepId};
use books::Bookkeeper;

/// This many effects of one step run at a time.
const STEP_CONCURRENCY: usize = 8;
/// One pass tries this often again to write a child that keeps changing under it.
const MAX_CONFLICTS: u8 = 3;

pub trait Backend: Sync {
    fn kind(&self, kind: &Kind) -> impl Future<Output = Result<KindInfo, ApiError>> + Send;
    /// Returns the objects whose tracking labels name the rule and this parent.
    fn children(&self, kind: &Kind, parent: &Name) -> impl Future<Output = Result<Objects, ApiError>> + Send;
    /// Returns the objects sorted by namespace and name. A missing object is an empty list.
    fn read(&self, read: &Read) -> impl Future<Output = Result<Arc<Found>, ApiError>> + Send;
    fn write(&self, write: &Write) -> impl Future<Output = Result<Written, ApiError>> + Send;
    fn call(&self, call: &Call) -> impl Future<Output = Reply> + Send;
    /// Returns what a custom kind's schema says of its conditions, or `None` while that is not known yet.
    fn conditions(&self, _: &Kind) -> impl Future<Output = Option<Arc<ConditionSchema>>> + Send {
        ready(Some(Arc::default()))
    }
    /// Returns what a custom kind's schema says of merging, or `None` while that is not known yet.
    fn topology(&self, _: &Kind) -> impl Future<Output = Option<Arc<Value>>> + Send {
        ready(Some(Arc::default()))
    }
    /// Returns where a custom kind has fields of the type `number`, or `None` while that is not known yet.
    fn numbers(&self, _: &Kind) -> impl Future<Output = Option<Arc<Value>>> + Send {
        ready(Some(Arc::default()))
    }
    /// Returns this parent's children of a kind that the rule no longer makes, and so does not watch.
    fn former_children(
        &self,
        kind: &Kind,
        parent: &Name,
    ) -> impl Future<Output = Result<Objects, ApiError>> + Send {
        self.children(kind, parent)
    }
    /// Hands over what the API server has warned of in its replies to writes.
    fn take_warnings(&self) -> Vec<(ObjectKey, String)> {
        Vec::new()
    }
    fn bookkeeper(&self) -> &Bookkeeper;
    /// Reads from the API server, and has the parent woken when the answer changes. Only an engine can do that.
    fn watch(&self, _: Query) -> impl Future<Output = Option<Result<Arc<Found>, ApiError>>> + Send {
        ready(None)
    }
    /// Returns at least the metadata of every object of this kind that the rule has made for any parent, from no
    /// cache.
    fn bulk_read(&self, _: &Kind) -> impl Future<Output = Result<Objects, ApiError>> + Send {
        ready(Ok(Objects::new()))
    }
    /// Tells whether the namespace is being deleted. The rule may create objects of this kind there.
    fn is_terminating(&self, _: &Kind, _namespace: &str) -> impl Future<Output = bool> + Send {
        ready(false)
    }
    /// Once a pass has run this long, its steps start nothing more.
    fn time_limit(&self) -> Duration {
        Duration::MAX
    }
    /// Once a pass has done this much work, the rest of its planning is offloaded.
    fn inline_work(&self) -> usize {
        offload::INLINE_WORK
    }
}

enum Outcome {
    Read(Read, Result<Arc<Found>, ApiError>),
    Write(Write, Result<Written, ApiError>),
    Call(Call, Reply),
    Answer(Question, Result<bool, ApiError>),
}

/// Two steps may ask for the same read, or for the finalizer; it is done once.
#[derive(PartialEq, Eq, Hash)]
enum Shared {
    Read(Read),
    Write(ObjectKey, WriteKind),
    Question(Question),
}

/// `facts` holds the parent, the time, the seed and the pass cache.
pub async fn run(rule: &Rule, backend: &impl Backend, mut facts: Facts) -> Report {
    let (began, limit) = (Instant::now(), backend.time_limit());
    facts.parent = rule.with_defaults(&facts.parent);
    let is_idle =
        matches!(plan::eligibility(rule, &facts.parent), Eligibility::Ignored | Eligibility::Paused);
    if !is_idle || facts.farewell.is_some() {
        gather(rule, backend, &mut facts).await;
        if let Err(kind) = gather_fractions(rule, backend, &mut facts).await {
            let message = format!("the cluster has not published the schema of {kind} yet");
            return cut_short(facts, Vec::new(), "Unavailable", &message);
        }
        // Marks that were made without the books would outlast the fault.
        let needs_books = || rule.orders().next().is_some() || rule.patches().next().is_some();
        let record = facts.books.record.as_ref().err().filter(|_| needs_books());
        if let Some(error) = record.or(facts.books.key.as_ref().err()).filter(|error| error.is_inconclusive())
        {
            let (reason, message) = (error.reason.clone(), format!("cannot read the rule's record: {error}"));
            return cut_short(facts, Vec::new(), &reason, &message);
        }
    }
    let progress = Progress::new(rule);
    let mut pass =
        Ledger { rule, facts, started: HashSet::new(), conflicts: HashMap::new(), changes: Vec::new() };
    let mut running = FuturesUnordered::new();
    let mut idle_rounds = 0;
    let mut timings = BTreeMap::new();
    let mut budget = Some(backend.inline_work());
    loop {
        pass.facts.elapsed = Duration::from_secs(began.elapsed().as_secs());
        let next = match budget {
            Some(_) => plan::plan(rule, &pass.facts, &progress, budget),
            None => {
                let turn = offload::turn_beside(&mut running, |batch| pass.finish(batch, &mut timings)).await;
                turn.run(|| plan::plan(rule, &pass.facts, &progress, None))
            }
        };
        let effects = match next {
            Next::OverBudget => {
                budget = None;
                continue;
            }
            Next::Effects(effects) => effects,
            Next::Done(verdict) => {
                let (parent, children) = parent_and_children(pass.facts);
                let mut report =
                    Report { parent, verdict: *verdict, children, changes: pass.changes, timings };
                warnings::add(rule, &mut report, backend.take_warnings());
                return report;
            }
        };
        let has_acted = pass.facts.has_acted(rule);
        for (step, effects) in pass.admit(effects) {
            let started = Instant::now();
            // What belongs to no step is still done, so that the status can say what happened.
            let start = move |effect| match step.is_some() && began.elapsed() > limit {
                true => Either::Left(ready(refuse(effect, limit))),
                false => Either::Right(perform(rule, backend, effect, has_acted)),
            };
            let outcomes = stream::iter(effects).map(start).buffered(STEP_CONCURRENCY);
            running.push(outcomes.collect::<Vec<_>>().map(move |outcomes| (step, started, outcomes)));
        }
        // One idle round is normal: a deletion was called off because another step claimed the object.
        idle_rounds = if running.is_empty() { idle_rounds + 1 } else { 0 };
        if idle_rounds > rule.steps.len() + 1 {
            // The planner waits for nothing, and the pass would spin for ever.
            return cut_short(
                pass.facts,
                pass.changes,
                "Stalled",
                "the pass could not go on, which is a defect in krule",
            );
        }
        let mut finished = running.next().await;
        while let Some(batch) = finished {
            pass.finish(batch, &mut timings);
            finished = running.next().now_or_never().flatten();
        }
    }
}

async fn gather(rule: &Rule, backend: &impl Backend, facts: &mut Facts) {
    for kind in rule.kinds() {
        facts.kinds.insert(kind.clone(), backend.kind(kind).await);
    }
    let judged = rule.children().filter(|(step, _)| step.ready.is_none()).map(|(_, child)| &child.place.kind);
    for kind in judged.chain(rule.cases().next().map(|_| &rule.parent.kind)) {
        let schema = match rule.parent.definition.as_ref().filter(|_| *kind == rule.parent.kind) {
            Some(definition) => Some(Arc::new(ConditionSchema::of(&definition.schema))),
            None if kind.is_custom() && facts.kinds.get(kind).is_some_and(Result::is_ok) => {
                backend.conditions(kind).await
            }
            None => None,
        };
        facts.conditions.extend(schema.map(|schema| (kind.clone(), schema)));
    }
    let served: Vec<_> =
        rule.optional_kinds().filter(|kind| facts.kinds.get(kind).is_some_and(Result::is_ok)).collect();
    facts.books = backend.bookkeeper().open(&served).await;
    let parent = facts.parent.name();
    for kind in rule.patches().map(|(.., patch)| &patch.target.place.kind).filter(|kind| kind.is_custom()) {
        let topology = match rule.parent.definition.as_ref().filter(|_| *kind == rule.parent.kind) {
            Some(definition) => Some(Arc::new(topology::distil(&definition.schema, &Value::Null))),
            None if facts.kinds.get(kind).is_some_and(Result::is_ok) => backend.topology(kind).await,
            None => None,
        };
        facts.topologies.extend(topology.map(|topology| (kind.clone(), topology)));
    }
    if facts.books.has_parent_records(rule) || facts.farewell == Some(plan::Farewell::Release) {
        facts.records = Some(backend.children(&parent_record::kind(), &parent).await);
    }
    let by_name = |children: Objects| children.into_iter().map(|child| (child.name(), child)).collect();
    for kind in rule.tracked_kinds() {
        let children = backend.children(kind, &parent).await;
        facts.children.insert(kind.clone(), children.map(by_name));
    }
    // No garbage collection would remove a dropped step's children that have no owner reference.
    let (books, is_leaving) = (facts.books.clone(), facts.parent.is_deleting());
    for kind in books
        .record
        .iter()
        .filter(|_| is_leaving)
        .flat_map(|record| record.former_kinds(&rule.tracked_kinds()))
    {
        match backend.former_children(&kind, &parent).await {
            // The rule's roles may have lost this kind with the step, and that must not keep every parent from going.
            Err(error) if !error.is_inconclusive() => {}
            children => _ = facts.children.insert(kind, children.map(by_name)),
        }
    }
}

/// Fails with a kind whose schema is not known yet.
async fn gather_fractions(rule: &Rule, backend: &impl Backend, facts: &mut Facts) -> Result<(), Kind> {
    let kinds = if rule.divides { rule.kinds() } else { Vec::new() };
    for kind in
        kinds.into_iter().filter(|kind| kind.is_custom() && facts.kinds.get(kind).is_some_and(Result::is_ok))
    {
        let numbers = match rule.parent.definition.as_ref().filter(|_| *kind == rule.parent.kind) {
            Some(definition) => Arc::new(numbers_in(&definition.schema)),
            None => backend.numbers(kind).await.ok_or_else(|| kind.clone())?,
        };
        facts.fractions.extend((!numbers.is_null()).then(|| (kind.clone(), numbers)));
    }
    Ok(())
}

async fn perform(rule: &Rule, backend: &impl Backend, effect: Effect, has_acted: bool) -> Outcome {
    match effect {
        Effect::Read(read) => {
            let found = backend.read(&read).await;
            Outcome::Read(read, found)
        }
        Effect::Write(write) => {
            let written = backend.write(&write).await;
            if has_acted && written.as_ref().is_err_and(|error| error.class == ErrorClass::Conflict) {
                // The planner still hears of the conflict, so that another pass sees the parent as it now is.
                Box::pin(insist::write_fields(backend, &write)).await;
            }
            Outcome::Write(write, written)
        }
        Effect::Call(call) => {
            let reply = backend.call(&call).await;
            Outcome::Call(call, reply)
        }
        Effect::Ask(question) => {
            // It is boxed, so that passes which ask nothing do not carry these futures.
            let answer = Box::pin(answer(rule, backend, &question)).await;
            Outcome::Answer(question, answer)
        }
    }
}

async fn answer(rule: &Rule, backend: &impl Backend, question: &Question) -> Result<bool, ApiError> {
    let bookkeeper = backend.bookkeeper();
    match question {
        Question::MayDestroy { uid, .. } => bookkeeper.spend(rule, backend, uid).await,
        Question::IsApproved { name, digest, is_newer } => {
            bookkeeper.is_approved(backend, name, digest, *is_newer).await
        }
        Question::WasServed(kind) => bookkeeper.was_served(backend, kind).await,
        Question::IsTerminating { kind, namespace } => Ok(backend.is_terminating(kind, namespace).await),
        Question::Turn(_) => Ok(true),
    }
}

/// Ends a pass that the planner cannot conclude.
fn cut_short(mut facts: Facts, changes: Vec<Change>, reason: &str, message: &str) -> Report {
    let failure = plan::Failure {
        step: "parent".into(),
        source: "parent".into(),
        verb: plan::Verb::Render,
        reason: reason.into(),
        message: message.into(),
        failed_on: None,
    };
    let verdict = plan::Verdict {
        phase: plan::Phase::Reconciled,
        waiting: vec![failure.step.clone()],
        failures: vec![failure],
        pass_cache: std::mem::take(&mut facts.pass_cache),
        ..plan::Verdict::default()
    };
    let (parent, children) = parent_and_children(facts);
    Report { parent, verdict, children, changes, timings: BTreeMap::new() }
}

fn parent_and_children(facts: Facts) -> (Arc<Object>, Objects) {
    (facts.parent, facts.children.into_values().flatten().flat_map(BTreeMap::into_values).collect())
}

fn refuse(effect: Effect, limit: Duration) -> Outcome {
    let (code, message) =
        ("PassTimedOut".to_owned(), format!("the pass ran past `--pass-timeout` ({limit:?})"));
    let error = ApiError { reason: code.clone(), ..ApiError::unavailable(&message) };
    match effect {
        Effect::Read(read) => Outcome::Read(read, Err(error)),
        Effect::Write(write) => Outcome::Write(write, Err(error)),
        Effect::Call(call) => Outcome::Call(call, Reply::Failed { code, message, result: None }),
        Effect::Ask(question) => Outcome::Answer(question, Err(error)),
    }
}

/// What has been started and what has come of it.
struct Ledger<'a> {
    rule: &'a Rule,
    facts: Facts,
    started: HashSet<Shared>,
    conflicts: HashMap<ObjectKey, u8>,
    changes: Vec<Change>,
}

impl Ledger<'_> {
    /// Groups new effects by step, so that a step with many elements is planned again once, not once for each.
    fn admit(&mut self, effects: Vec<(Option<StepId>, Effect)>) -> BTreeMap<Option<StepId>, Vec<Effect>> {
        let mut groups: BTreeMap<Option<StepId>, Vec<Effect>> = BTreeMap::new();
        for (step, effect) in effects {
            let is_new = match &effect {
                Effect::Read(read) => self.started.insert(Shared::Read(read.clone())),
                Effect::Write(write) => {
                    self.started.insert(Shared::Write(write.key.clone(), write.operation.write_kind()))
                }
                Effect::Call(_) => true,
                Effect::Ask(question) => self.started.insert(Shared::Question(question.clone())),
            };
            if is_new {
                self.facts.busy.extend(step);
                groups.entry(step).or_default().push(effect);
            }
        }
        groups
    }

    /// Takes in the outcomes of the effects that one step started together.
    fn finish(
        &mut self,
        (step, started, outcomes): (Option<StepId>, Instant, Vec<Outcome>),
        timings: &mut BTreeMap<StepId, Timing>,
    ) {
        if let Some(step) = step {
            self.facts.busy.remove(&step);
            let ended = Instant::now();
            let timing = timings.entry(step).or_insert(Timing { started, ended, busy: Duration::ZERO });
            (timing.ended, timing.busy) = (ended, timing.busy + (ended - started));
        }
        for outcome in outcomes {
            match outcome {
                Outcome::Read(read, found) => {
                    self.started.remove(&Shared::Read(read.clone()));
                    self.facts.reads.insert(read, found);
                }
                Outcome::Write(write, written) => self.record_write(step, write, written),
                Outcome::Call(Call { aside: Some(aside), .. }, reply) => {
                    _ = self.facts.asides.insert(aside, reply)
                }
                Outcome::Call(call, reply) => _ = self.facts.replies.insert(call.id, reply),
                Outcome::Answer(question, answer) => _ = self.facts.answers.insert(question, answer),
            }
        }
    }

    fn record_write(&mut self, step: Option<StepId>, write: Write, written: Result<Written, ApiError>) {
        let write_kind = write.operation.write_kind();
        self.started.remove(&Shared::Write(write.key.clone(), write_kind));
        match &written {
            Err(error) if error.class == ErrorClass::Conflict && write_kind == WriteKind::Apply => {
                let conflicts = self.conflicts.entry(write.key.clone()).or_default();
                *conflicts += 1;
                if *conflicts <= MAX_CONFLICTS {
                    let query = Query::one(&write.key);
                    self.facts.reads.retain(|read, _| !(read.fresh && read.query == query));
                    self.facts.doubted.insert(write.key);
                    return;
                }
            }
            Err(_) => {}
            Ok(written) => {
                if let Written::Stored(object) = written {
                    self.facts.newest.insert(write.key.clone(), object.clone());
                }
                if let (
                    WriteKind::Finalizers | WriteKind::Status | WriteKind::Conditions,
                    Written::Stored(parent),
                ) = (write_kind, written)
                {
                    self.facts.parent = self.rule.with_defaults(parent);
                }
                // No report, diff or event shows a record.
                if !parent_record::is_key(&write.key) {
                    self.changes.push(Change::of(self.rule, step, &write, written));
                }
            }
        }
        self.facts.writes.insert((write.key, write_kind), written);
    }
}
