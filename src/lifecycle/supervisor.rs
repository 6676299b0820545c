//! The one task that owns the state of the rules, and carries out its commands.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Weak};

use futures::FutureExt;
use futures::future::OptionFuture;
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

use super::crd;
use super::judge::{Evidence, judge};
use super::refusal::Refusal;
use super::snapshot::{RuleView, Snapshot};
use super::source::{Archive, Listing, RuleSource, Saved};
use super::state::{Attempt, Case, Command, Event, RuleState, State};
use crate::controller::{Queue, Runner, Services, Term};
use crate::driver::backend::live::Binding;
use crate::object::ApiError;
use crate::rule::Rule;

/// Why the supervisor cannot go on.
pub enum Ending {
    NoRules,
    /// The source or one of the tasks has failed in a way that nothing here can mend.
    Defect,
}

/// Dropping it stops every rule. Passes that have begun run on.
pub struct Supervisor {
    services: Arc<Services>,
    saved: Option<Saved>,
    running: BTreeMap<String, Running>,
    /// A suspended rule's caches are kept for its next version.
    suspended: HashMap<String, Arc<Binding>>,
    /// A queue outlives its runner while a pass is under way, so that the next runner waits for that pass.
    queues: HashMap<String, Weak<Queue>>,
    candidates: HashMap<String, Hearing>,
    tasks: JoinSet<Done>,
    relist: Arc<Notify>,
    unsaved: watch::Sender<Archive>,
    snapshot: watch::Sender<Snapshot>,
}

struct Running {
    runner: Runner,
    _crd_keeper: AbortOnDropHandle<()>,
}

enum Hearing {
    UnderWay(Attempt, AbortHandle),
    Over(Evidence),
}

enum Done {
    Judged { name: String, attempt: Attempt, verdict: Result<(), Refusal>, evidence: Box<Evidence> },
    Restored(Term, Listing),
    SourceFailed,
}

impl Supervisor {
    /// It hands what is to be saved to `unsaved`, and publishes to `snapshot`.
    pub fn new(
        services: Arc<Services>,
        saved: Option<Saved>,
        unsaved: watch::Sender<Archive>,
        snapshot: watch::Sender<Snapshot>,
    ) -> Self {
        let (running, suspended, queues, candidates, tasks, relist) = Default::default();
        Self { services, saved, running, suspended, queues, candidates, tasks, relist, unsaved, snapshot }
    }

    /// Starts from the versions that were `saved`, and from a `first` listing of the source. While a later one
    /// is under way, `listing_since` says when it began.
    pub async fn run(
        mut self,
        saved: Listing,
        (source, first): (impl RuleSource, Listing),
        listing_since: watch::Sender<Option<Instant>>,
    ) -> Ending {
        let (sender, mut listings) = mpsc::channel(1);
        self.tasks.spawn(follow(source, self.relist.clone(), listing_since, sender));
        let mut terms = self.services.leadership.elections();
        let mut state = State::new(&saved, Instant::now());
        let mut event = Event::Listed { listing: first, began: Instant::now() };
        loop {
            let commands = state.step(event, Instant::now());
            if let Err(ending) = self.carry_out(commands, &state) {
                return ending;
            }
            let deadline = OptionFuture::from(state.deadline(Instant::now()).map(sleep_until));
            event = tokio::select! {
                Some(listed) = listings.recv() => listed,
                Ok(()) = terms.changed() => Event::Elected(*terms.borrow_and_update()),
                Some(()) = deadline => Event::Tick,
                Some(done) = self.tasks.join_next() => match done {
                    Ok(Done::Judged { name, attempt, verdict, evidence }) => {
                        self.keep(&name, attempt, *evidence);
                        Event::Judged { attempt, verdict }
                    }
                    Ok(Done::Restored(term, saved)) => Event::Restored(term, saved),
                    Err(error) if error.is_cancelled() => Event::Tick,
                    Ok(Done::SourceFailed) | Err(_) => return Ending::Defect,
                },
            };
        }
    }

    fn carry_out(&mut self, commands: Vec<Command>, state: &State) -> Result<(), Ending> {
        let (mut notices, mut outcome) = (Vec::new(), Ok(()));
        // A successor subscribes to the caches and takes over the queue before these let go of them.
        let mut stopped = Vec::new();
        for command in commands {
            match command {
                Command::List => self.relist.notify_one(),
                Command::Judge(case) => self.hear(case),
                Command::Withdraw(name) => {
                    if let Some(Hearing::UnderWay(_, task)) = self.candidates.remove(&name) {
                        task.abort();
                    }
                }
                Command::Start(rule) => self.start(rule, state),
                Command::Stop(name) => stopped.extend(self.stop(&name)),
                Command::Suspend(name) => {
                    let caches = self.stop(&name);
                    self.suspended.extend(caches.map(|caches| (name, caches)));
                }
                Command::Restore(term) => _ = self.tasks.spawn(restore(self.saved.clone(), term)),
                Command::Save(archive) => _ = self.unsaved.send_replace(archive),
                Command::Lead(term) => self.services.leadership.prepare(term),
                Command::Report(notice) => notices.push(notice),
                Command::GiveUp => outcome = Err(Ending::NoRules),
            }
        }
        // Whoever reads a line in the log must find the same at `/rules`.
        self.publish(state);
        notices.into_iter().for_each(|notice| notice.give(&self.services.metrics));
        outcome
    }

    fn hear(&mut self, case: Case) {
        let (name, attempt, services) = (case.rule.name.clone(), case.attempt, self.services.clone());
        let mut evidence = match self.candidates.remove(&name) {
            Some(Hearing::Over(evidence)) => Box::new(evidence),
            _ => Box::default(),
        };
        let running = case.predecessor.as_ref().and_then(|old| self.running.get(&old.name));
        let queue = running.map(|running| running.runner.worksite().queue.clone());
        let key = name.clone();
        let task = self.tasks.spawn(async move {
            let verdict = AssertUnwindSafe(judge(case, &services, queue, &mut evidence)).catch_unwind().await;
            let panicked =
                |_| Err(ApiError::internal("the attempt panicked, which is a defect in krule").into());
            Done::Judged { name, attempt, verdict: verdict.unwrap_or_else(panicked), evidence }
        });
        self.candidates.insert(key, Hearing::UnderWay(attempt, task));
    }

    /// A task may have ended just before its candidate was withdrawn.
    fn keep(&mut self, name: &str, attempt: Attempt, evidence: Evidence) {
        let is_awaited =
            |hearing: &&mut Hearing| matches!(hearing, Hearing::UnderWay(awaited, _) if *awaited == attempt);
        if let Some(hearing) = self.candidates.get_mut(name).filter(is_awaited) {
            *hearing = Hearing::Over(evidence);
        }
    }

    fn start(&mut self, rule: Arc<Rule>, state: &State) {
        let name = rule.name.clone();
        let running = match self.running.entry(name.clone()) {
            Entry::Occupied(running) => {
                running.get().runner.replace(rule);
                running.into_mut()
            }
            Entry::Vacant(place) => {
                self.queues.retain(|_, queue| queue.strong_count() > 0);
                let queue =
                    rule.names().find_map(|name| self.queues.remove(name)?.upgrade()).unwrap_or_default();
                let runner = Runner::start(rule, queue, self.services.clone());
                let keeper = tokio::spawn(crd::keep(runner.worksite().versions()));
                place.insert(Running { runner, _crd_keeper: AbortOnDropHandle::new(keeper) })
            }
        };
        self.suspended.remove(&name);
        // A saved version that starts in place of a refused one has nothing to learn from the evidence.
        if state.rules().get(&name).is_some_and(RuleState::is_current)
            && let Some(Hearing::Over(evidence)) = self.candidates.remove(&name)
        {
            evidence.hand_over(&running.runner.worksite().binding());
        }
    }

    /// Gives the rule's subscriptions to the caches.
    fn stop(&mut self, name: &str) -> Option<Arc<Binding>> {
        let Some(Running { runner, .. }) = self.running.remove(name) else {
            return self.suspended.remove(name);
        };
        self.queues.insert(name.into(), Arc::downgrade(&runner.worksite().queue));
        Some(runner.worksite().binding())
    }

    fn publish(&self, state: &State) {
        let view = |(name, rule): (&String, &RuleState)| RuleView {
            name: name.clone(),
            is_current: rule.is_current(),
            refusal: rule.refusal().cloned(),
            worksite: self.running.get(name).map(|running| running.runner.worksite().clone()),
        };
        let rules =
            state.rules().iter().map(view).filter(|view| view.worksite.is_some() || view.refusal.is_some());
        self.snapshot.send_replace(Snapshot { rules: rules.collect(), is_settled: state.is_settled() });
    }
}

/// Lists the source whenever it changes, or is asked to.
async fn follow(
    mut source: impl RuleSource,
    relist: Arc<Notify>,
    listing_since: watch::Sender<Option<Instant>>,
    events: mpsc::Sender<Event>,
) -> Done {
    loop {
        tokio::select! {
            () = source.changed() => {}
            () = relist.notified() => {}
        }
        let began = Instant::now();
        listing_since.send_replace(Some(began));
        let Ok(listing) = source.list().await else { return Done::SourceFailed };
        listing_since.send_replace(None);
        _ = events.send(Event::Listed { listing, began }).await;
    }
}

async fn restore(saved: Option<Saved>, term: Term) -> Done {
    let listing = OptionFuture::from(saved.map(async |mut saved| saved.list().await)).await.transpose();
    let listing = listing.inspect_err(|error| warn!(%error, "saved rules ignored"));
    Done::Restored(term, listing.ok().flatten().unwrap_or_default())
}
