//! The one task that owns the state of the rules, and carries out its commands.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Weak};

use futures::FutureExt;
use futures::future::OptionFuture;
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::crd;
use super::judge::{Evidence, Judge, judge};
use super::snapshot::{RuleView, Snapshot};
use super::source::{Listing, RuleSource};
use super::state::{Attempt, Command, Event, JudgeRequest, RuleState, State, Verdict};
use super::store::{Archive, Store};
use crate::controller::{Proposal, Queue, Runner, Services, Term};
use crate::driver::backend::live::Binding;
use crate::object::{ApiError, Object};
use crate::plan::Peers;
use crate::rollout::Plan;

/// Why the supervisor cannot go on.
pub enum Ending {
    NoRules,
    /// The source or one of the tasks has failed in a way that nothing here can mend.
    Defect,
}

/// Dropping it stops every rule. Passes that have begun run on.
pub struct Supervisor {
    services: Arc<Services>,
    store: Option<Arc<Store>>,
    running: BTreeMap<String, Running>,
    /// A suspended rule's caches are kept for its next version.
    suspended: HashMap<String, Arc<Binding>>,
    /// A queue outlives its runner while a pass is under way, so that the next runner waits for that pass.
    queues: HashMap<String, Weak<Queue>>,
    candidates: HashMap<String, Hearing>,
    tasks: JoinSet<Done>,
    relist: Arc<Notify>,
    proposals: (mpsc::UnboundedSender<Proposal>, mpsc::UnboundedReceiver<Proposal>),
    archive: Option<Arc<Archive>>,
    snapshot: watch::Sender<Snapshot>,
    may_be_empty: bool,
}

struct Running {
    runner: Runner,
    _crd_keeper: AbortOnDropHandle<()>,
}

enum Hearing {
    UnderWay(Attempt, AbortHandle),
    Over(Box<Evidence>),
}

enum Done {
    Judged { name: String, attempt: Attempt, verdict: Verdict, evidence: Box<Evidence> },
    Restored(Term, Vec<Plan>),
    SourceFailed,
}

impl Supervisor {
    /// It publishes to `snapshot`. With `may_be_empty`, it goes on although no rule runs.
    pub fn new(
        services: Arc<Services>,
        store: Option<Arc<Store>>,
        snapshot: watch::Sender<Snapshot>,
        may_be_empty: bool,
    ) -> Self {
        let (running, suspended, queues, candidates, tasks, relist, archive) = Default::default();
        let proposals = mpsc::unbounded_channel();
        Self {
            services,
            store,
            running,
            suspended,
            queues,
            candidates,
            tasks,
            relist,
            proposals,
            archive,
            snapshot,
            may_be_empty,
        }
    }

    /// Starts from the plans that were `saved`, and from a `first` listing of the source. While a later one
    /// is under way, `listing_since` says when it began. `news` comes from the keeper of the state.
    pub async fn run(
        mut self,
        saved: Vec<Plan>,
        (source, first): (impl RuleSource, Listing),
        listing_since: watch::Sender<Option<Instant>>,
        mut news: mpsc::UnboundedReceiver<Event>,
    ) -> Ending {
        let (sender, mut listings) = mpsc::channel(1);
        self.tasks.spawn(follow(source, self.relist.clone(), listing_since, sender));
        let mut terms = self.services.leadership.elections();
        let in_service = saved.iter().filter(|plan| !plan.is_shelved).flat_map(Plan::texts);
        let mut booked = self.services.clusters.book_parents(in_service.chain(first.rules()));
        let mut state = State::new(saved, Instant::now());
        let mut event = Event::Listed { listing: first, began: Instant::now() };
        loop {
            let commands = state.step(event, Instant::now());
            if let Err(ending) = self.carry_out(commands, &state) {
                return ending;
            }
            if state.is_settled() {
                booked.clear();
            }
            let deadline = OptionFuture::from(state.deadline(Instant::now()).map(sleep_until));
            event = tokio::select! {
                Some(listed) = listings.recv() => listed,
                Ok(()) = terms.changed() => Event::Elected(*terms.borrow_and_update()),
                Some(proposal) = self.proposals.1.recv() => Event::Proposed(proposal),
                Some(event) = news.recv() => event,
                Some(()) = deadline => Event::Tick,
                Some(done) = self.tasks.join_next() => match done {
                    Ok(Done::Judged { name, attempt, verdict, evidence }) => {
                        self.keep(&name, attempt, evidence);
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
        let (mut notices, mut outcome, mut prepared) = (Vec::new(), Ok(()), None);
        // A successor subscribes to the caches and takes over the queue before these let go of them.
        let mut stopped = Vec::new();
        // A rule must know of the others before its first pass, also of those that have yet to start.
        let in_service = state.rules().values().filter_map(RuleState::plan).flat_map(|plan| plan.versions());
        self.services.peers.send_if_modified(|known| {
            known.replace_with(Peers::new(in_service.chain(state.listing().rules())))
        });
        for command in commands {
            match command {
                Command::List => self.relist.notify_one(),
                Command::Judge(case) => self.hear(case),
                Command::Withdraw(name) => {
                    if let Some(Hearing::UnderWay(_, task)) = self.candidates.remove(&name) {
                        task.abort();
                    }
                }
                Command::Start(plan) => self.start(plan, state),
                Command::Pace(plan) => {
                    self.running
                        .get(&plan.newest.name)
                        .into_iter()
                        .for_each(|running| running.runner.replace(plan.clone(), None));
                }
                Command::Stop(name) => stopped.extend(self.stop(&name)),
                Command::Suspend(name) => {
                    let caches = self.stop(&name);
                    self.suspended.extend(caches.map(|caches| (name, caches)));
                }
                Command::Restore(term) => {
                    let names = state.listing().names().into_iter().chain(state.rules().keys().cloned());
                    self.tasks.spawn(restore(self.store.clone(), term, names.collect()));
                }
                Command::Save(archive) => self.archive = Some(archive),
                Command::Lead(term) => prepared = Some(term),
                Command::Report(notice) => notices.push(notice),
                Command::GiveUp if self.may_be_empty => {}
                Command::GiveUp => outcome = Err(Ending::NoRules),
            }
        }
        // Whoever reads a line in the log must find the same at `/rules`.
        self.publish(state);
        // Whoever finds that this process leads must find the plans of this term.
        prepared.into_iter().for_each(|term| self.services.leadership.prepare(term));
        notices.into_iter().for_each(|notice| notice.give(&self.services.metrics));
        outcome
    }

    fn hear(&mut self, case: JudgeRequest) {
        let (name, attempt, services) = (case.rule.name.clone(), case.attempt, self.services.clone());
        let mut evidence = match self.candidates.remove(&name) {
            Some(Hearing::Over(evidence)) => evidence,
            _ => Box::default(),
        };
        let running = case.predecessor.as_ref().and_then(|old| self.running.get(&old.name));
        let queue = running.map(|running| running.runner.runner_state().queue.clone());
        let key = name.clone();
        let task = self.tasks.spawn(async move {
            let verdict = AssertUnwindSafe(judge(case, Judge::of(&services), queue, &mut evidence))
                .catch_unwind()
                .await;
            let panicked =
                |_| Err(ApiError::internal("the attempt panicked, which is a defect in krule").into());
            Done::Judged { name, attempt, verdict: verdict.unwrap_or_else(panicked), evidence }
        });
        self.candidates.insert(key, Hearing::UnderWay(attempt, task));
    }

    /// A task may have ended just before its candidate was withdrawn.
    fn keep(&mut self, name: &str, attempt: Attempt, evidence: Box<Evidence>) {
        let is_awaited =
            |hearing: &&mut Hearing| matches!(hearing, Hearing::UnderWay(awaited, _) if *awaited == attempt);
        if let Some(hearing) = self.candidates.get_mut(name).filter(is_awaited) {
            *hearing = Hearing::Over(evidence);
        }
    }

    fn start(&mut self, plan: Arc<Plan>, state: &State) {
        let name = plan.newest.name.clone();
        // A saved version that starts in place of a refused one has nothing to learn from the evidence.
        let is_approved = state.rules().get(&name).is_some_and(RuleState::is_current);
        let mut evidence = match is_approved.then(|| self.candidates.remove(&name)).flatten() {
            Some(Hearing::Over(evidence)) => Some(evidence),
            _ => None,
        };
        let forecast = evidence.as_mut().and_then(|evidence| evidence.forecast.take());
        let running = match self.running.entry(name.clone()) {
            Entry::Occupied(running) => {
                running.get().runner.replace(plan, forecast);
                running.into_mut()
            }
            Entry::Vacant(place) => {
                self.queues.retain(|_, queue| queue.strong_count() > 0);
                let queue = plan
                    .newest
                    .names()
                    .find_map(|name| self.queues.remove(name)?.upgrade())
                    .unwrap_or_default();
                let past = self.store.as_ref().map(|store| store.past_of(&plan.newest)).unwrap_or_default();
                let runner = Runner::start(
                    plan,
                    forecast,
                    queue,
                    self.services.clone(),
                    self.proposals.0.clone(),
                    past,
                );
                let keeper =
                    tokio::spawn(crd::keep(runner.runner_state().versions(), self.services.webhook.clone()));
                place.insert(Running { runner, _crd_keeper: AbortOnDropHandle::new(keeper) })
            }
        };
        self.suspended.remove(&name);
        evidence
            .into_iter()
            .for_each(|evidence| evidence.hand_over(&running.runner.runner_state().binding()));
    }

    /// Gives the rule's subscriptions to the caches.
    fn stop(&mut self, name: &str) -> Option<Arc<Binding>> {
        let Some(Running { runner, .. }) = self.running.remove(name) else {
            return self.suspended.remove(name);
        };
        self.queues.insert(name.into(), Arc::downgrade(&runner.runner_state().queue));
        Some(runner.runner_state().binding())
    }

    fn publish(&self, state: &State) {
        for (name, Running { runner, .. }) in &self.running {
            runner.runner_state().note_offer(state.rules().get(name).is_some_and(RuleState::is_current));
        }
        let origin = |name: &str| Some(state.rules().get(name)?.plan()?.newest.source.name.as_str());
        let view = |(name, rule): (&String, &RuleState)| {
            let faulty = || Some(state.listing().fault_of(name, origin(name))?.first()?.file().to_owned());
            let offering = rule.offered().map(|offered| offered.source.name.clone()).or_else(faulty);
            RuleView {
                name: name.clone(),
                source: offering.or_else(|| origin(name).map(Into::into)).unwrap_or_default(),
                is_current: rule.is_current(),
                offered: rule.offered().map(|offered| offered.text_version.clone()),
                is_unjudged: !rule.is_settled(),
                refusal: rule.refusal().cloned(),
                plan: rule.next_plan().or(rule.plan()).cloned(),
                is_unsaved: rule.next_plan().is_some(),
                runner_state: self.running.get(name).map(|running| running.runner.runner_state().clone()),
            }
        };
        let with_file = |object: Arc<Object>| {
            let file = state.listing().file_of(object.name().as_str(), origin(object.name().as_str()));
            (object, file)
        };
        self.snapshot.send_replace(Snapshot {
            rules: state.rules().iter().map(view).collect(),
            objects: state
                .listing()
                .0
                .iter()
                .filter_map(|entry| entry.object.clone())
                .map(with_file)
                .collect(),
            archive: self.archive.clone(),
            is_settled: state.is_settled(),
            may_be_empty: self.may_be_empty,
        });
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

async fn restore(store: Option<Arc<Store>>, term: Term, names: BTreeSet<String>) -> Done {
    let Some(store) = store else { return Done::Restored(term, Vec::new()) };
    Done::Restored(
        term,
        store.load(&names).await.inspect_err(|error| store.warn_once(error)).unwrap_or_default(),
    )
}
