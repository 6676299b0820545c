//! An engine with lagging caches and a faulty network, around the real planner and driver.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::task::Poll;

use jiff::Timestamp;
use parking_lot::Mutex;

use super::losses::History;
use super::model::{self, child_key, parent_key};
use super::promises::{Deed, Evidence, check_converged};
use super::rooms::Rooms;
use super::scenario::{Drift, Event, Fault, Move, Request, Start};
use super::targets;
use super::version::{Edit, Version};
use crate::driver::backend::server::Server;
use crate::driver::books::{Bookkeeper, InMemory, Past};
use crate::driver::{self, Backend};
use crate::object::tracking::{OWNER_ANNOTATION, Owner, RULE_LABEL};
use crate::object::{ApiError, ErrorClass, Kind, KindInfo, Name, Object, ObjectKey};
use crate::plan::Peers;
use crate::plan::table::{Outcome, Situation};
use crate::plan::{Call, Facts, Found, Objects, PassCache, Read, Reply, Write, Written};
use crate::rule::Rule;

const MAX_ROUNDS: usize = 8;

pub type Guard = fn(Situation) -> Outcome;

pub struct Simulation {
    server: Server,
    version: Version,
    guard: Guard,
    history: History,
    /// What the watches have delivered, and the replies to the engine's own writes.
    cache: BTreeMap<ObjectKey, Arc<Object>>,
    /// The cluster as the watches behind lookups last saw it.
    lookups: Server,
    pass_cache: HashMap<String, PassCache>,
    bookkeeper: Arc<Bookkeeper>,
    records: Arc<InMemory>,
    standby: Standby,
    rooms: Rooms,
    passes: u32,
    /// Those that the server did not refuse as invalid, whether or not they succeeded.
    writes: usize,
    has_swept: bool,
    broken: Option<String>,
}

/// The replica that does not lead. It follows the same rule files.
struct Standby {
    cache: BTreeMap<ObjectKey, Arc<Object>>,
    lookups: Server,
    pass_cache: HashMap<String, PassCache>,
    bookkeeper: Arc<Bookkeeper>,
}

impl Simulation {
    pub fn play((start, steps): &(Start, Vec<Move>), guard: Guard) -> Result<(), String> {
        let (history, cache, pass_cache, passes, writes, broken) = Default::default();
        let (mut version, records) =
            (Version::default(), Arc::new(InMemory(Mutex::new(Server::new(Timestamp::UNIX_EPOCH)))));
        // The call gives every parent a finalizer, which would hide a missing one, so only some runs start with it.
        if start[0].len() % 2 == 1 {
            version.toggle(Edit::Book);
        }
        if start[1].len() % 2 == 1 {
            version.toggle(Edit::Cel);
        }
        let bookkeeper = || Arc::new(Bookkeeper::new(&version.rule(), records.clone(), Past::New));
        let server = model::cluster(start);
        let lookups = server.clone();
        let cache_of = |object: &Arc<Object>| (object.key(), object.clone());
        let standby = Standby {
            cache: server.objects().map(cache_of).collect(),
            lookups: server.clone(),
            pass_cache: HashMap::new(),
            bookkeeper: bookkeeper(),
        };
        let mut this = Self {
            standby,
            bookkeeper: bookkeeper(),
            records,
            server,
            version,
            guard,
            history,
            cache,
            lookups,
            pass_cache,
            passes,
            writes,
            rooms: Rooms::default(),
            has_swept: false,
            broken,
        };
        this.history.note_version(&this.version);
        this.history.note(&this.server);
        this.restart();
        for step in [Move::Pass("a", Vec::new())].iter().chain(steps).chain([&Move::Settle]) {
            this.take(step)?;
            this.history.check_nothing_is_lost(&this.server)?;
        }
        Ok(())
    }

    fn take(&mut self, step: &Move) -> Result<(), String> {
        match step {
            Move::Pass(parent, faults) => self.pass(parent, faults)?,
            Move::Event(event) => self.happen(event),
            Move::React(event, faults) => {
                self.happen(event);
                match *event {
                    Event::Configure(_) | Event::Pool(_) | Event::ServePools(_) | Event::Handle(_) => {
                        self.deliver_lookups()
                    }
                    Event::Busy(..) | Event::Scale(_) => self.deliver(|kind| kind.name() == "Worker"),
                    Event::Drift(parent, child, _) => {
                        self.deliver(|kind| *kind == child_key(parent, child).kind)
                    }
                    Event::Approve => self.deliver(|kind| kind.name() != "Widget"),
                    _ => self.deliver(|kind| kind.name() == "Widget"),
                }
                self.pass("a", faults)?;
            }
            Move::DeliverLookups => self.deliver_lookups(),
            Move::Deliver(kind) => self.deliver(|each| each.name() == *kind),
            Move::Settle => self.settle()?,
            Move::Reload(edit) => {
                self.version.toggle(*edit);
                self.has_swept |= *edit == Edit::Sweep;
                self.history.note_version(&self.version);
                self.keep_books();
            }
            Move::Restart => self.restart(),
            Move::Restore(backup) => {
                self.settle()?;
                if targets::can_restore(&self.server) {
                    targets::restore(&mut self.server, *backup);
                    self.restart();
                }
            }
            Move::Failover { is_late } => self.fail_over(*is_late),
        }
        Ok(())
    }

    fn happen(&mut self, event: &Event) {
        if let Event::Drift(parent, child, Drift::Delete | Drift::Usurp | Drift::Impersonate) = *event
            && let Some(child) = self.server.get(&child_key(parent, child))
        {
            self.history.excuse(child);
        }
        event.happen(&mut self.server);
        self.history.note(&self.server);
    }

    fn deliver(&mut self, covers: impl Fn(&Kind) -> bool) {
        self.cache.retain(|key, _| !covers(&key.kind));
        let objects = self.server.objects().map(|object| (object.key(), object.clone()));
        self.cache.extend(objects.filter(|(key, _)| covers(&key.kind)));
    }

    fn deliver_lookups(&mut self) {
        self.lookups = self.server.clone();
    }

    fn keep_books(&self) {
        self.bookkeeper.follow(vec![self.version.rule()], self.records.clone(), &Peers::default());
        futures::executor::block_on(self.bookkeeper.open(&[]));
    }

    fn restart(&mut self) {
        self.pass_cache.clear();
        self.bookkeeper = Arc::new(Bookkeeper::new(&self.version.rule(), self.records.clone(), Past::New));
        self.keep_books();
        self.deliver(|_| true);
        self.deliver_lookups();
    }

    fn fail_over(&mut self, is_late: bool) {
        std::mem::swap(&mut self.cache, &mut self.standby.cache);
        std::mem::swap(&mut self.lookups, &mut self.standby.lookups);
        std::mem::swap(&mut self.pass_cache, &mut self.standby.pass_cache);
        std::mem::swap(&mut self.bookkeeper, &mut self.standby.bookkeeper);
        self.bookkeeper.forget();
        self.keep_books();
        if !is_late {
            self.deliver(|_| true);
            self.deliver_lookups();
        }
    }

    fn settle(&mut self) -> Result<(), String> {
        for _ in 0..MAX_ROUNDS {
            let writes = self.writes;
            model::collect_garbage(&mut self.server);
            self.deliver(|_| true);
            self.deliver_lookups();
            self.pass("a", &[])?;
            self.pass("b", &[])?;
            if self.writes == writes {
                self.history.note_settled(&self.version, &self.server);
                check_converged(&self.version, &self.server, &self.history)?;
                self.rooms.check_converged(&self.server, self.version.has(Edit::Book))?;
                targets::note_settled(&mut self.server);
                return targets::check_converged(&self.version, &self.server, self.has_swept);
            }
        }
        Err(format!("promise 1: it still writes after {MAX_ROUNDS} rounds"))
    }

    fn pass(&mut self, name: &str, faults: &[(Request, usize, Fault)]) -> Result<(), String> {
        let Some(parent) = self.cache.get(&parent_key(name)).cloned() else { return Ok(()) };
        self.passes += 1;
        // Each pass begins after the deadline of every request before it.
        let (now, mut seed) = (Timestamp::from_second(i64::from(self.passes) * 2).unwrap(), [0; 32]);
        seed[..4].copy_from_slice(&self.passes.to_be_bytes());
        let (rule, uid) = (self.version.rule(), parent.uid().to_owned());
        let pass_cache = self.pass_cache.remove(&uid).unwrap_or_default();
        // Passes are offloaded at all sorts of points, which must change nothing.
        let inline_work = self.passes as usize * 37 % 256;
        let facts = Facts { pass_cache, guard: self.guard, ..Facts::new(parent.clone(), now, seed) };
        let (mut evidence, bookkeeper) = (Evidence::default(), self.bookkeeper.clone());
        evidence.note(&self.server, name);
        let state = Mutex::new(PassState { simulation: self, evidence, requests: [0; 4], is_dead: false });
        let backend = Faulty {
            state,
            rule: &rule,
            bookkeeper,
            inline_work,
            faults,
            parent: name,
            is_deleting: parent.is_deleting(),
        };
        let verdict = futures::executor::block_on(driver::run(&rule, &backend, facts)).verdict;
        let is_dead = backend.state.into_inner().is_dead;
        if let Some(stalled) = verdict.failures.iter().find(|failure| failure.reason == "Stalled") {
            return Err(stalled.to_string());
        }
        if verdict.warnings.iter().any(|warning| warning.reason == "LeftBehind") {
            self.rooms.warned.insert(name.into());
        }
        self.pass_cache.insert(uid, verdict.pass_cache);
        if is_dead {
            self.restart();
        }
        self.broken.take().map_or(Ok(()), Err)
    }

    fn refresh(&mut self, key: &ObjectKey) {
        match self.server.get(key) {
            Some(object) => self.cache.insert(key.clone(), object.clone()),
            None => self.cache.remove(key),
        };
    }
}

struct PassState<'a> {
    simulation: &'a mut Simulation,
    evidence: Evidence,
    /// How many of each sort have been made.
    requests: [usize; 4],
    is_dead: bool,
}

struct Faulty<'a> {
    state: Mutex<PassState<'a>>,
    rule: &'a Rule,
    bookkeeper: Arc<Bookkeeper>,
    inline_work: usize,
    faults: &'a [(Request, usize, Fault)],
    parent: &'a str,
    is_deleting: bool,
}

impl Faulty<'_> {
    /// Does `work` as the faults allow, and tells it whether its answer will arrive.
    async fn request<T>(
        &self,
        sort: Request,
        work: impl FnOnce(&mut PassState, bool) -> Result<T, ApiError>,
    ) -> Result<T, ApiError> {
        let number = {
            let mut state = self.state.lock();
            state.requests[sort as usize] += 1;
            state.requests[sort as usize] - 1
        };
        let fault =
            self.faults.iter().find(|(of, at, _)| (*of, *at) == (sort, number)).map(|(.., fault)| fault);
        let mut turns = if matches!(fault, Some(Fault::Slow)) { 8 } else { 0 };
        std::future::poll_fn(|context| {
            context.waker().wake_by_ref();
            turns -= 1;
            if turns < 0 { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        let (state, lost) = (&mut *self.state.lock(), Err(ApiError::unavailable("the connection was reset")));
        match fault {
            _ if state.is_dead => lost,
            Some(Fault::Refused) => lost,
            Some(fault @ (Fault::Unanswered | Fault::Killed)) => {
                state.is_dead = matches!(fault, Fault::Killed);
                _ = work(state, false);
                lost
            }
            Some(Fault::Raced(event)) => {
                state.simulation.happen(event);
                state.evidence.note(&state.simulation.server, self.parent);
                work(state, true)
            }
            Some(Fault::Slow) | None => work(state, true),
        }
    }
}

impl Backend for Faulty<'_> {
    fn inline_work(&self) -> usize {
        self.inline_work
    }

    fn bookkeeper(&self) -> &Bookkeeper {
        &self.bookkeeper
    }

    async fn kind(&self, kind: &Kind) -> Result<KindInfo, ApiError> {
        let server = &self.state.lock().simulation.server;
        model::check_served(server, kind).map(|()| server.kind(kind))
    }

    async fn bulk_read(&self, kind: &Kind) -> Result<Objects, ApiError> {
        self.request(Request::Children, |PassState { simulation, .. }, _| {
            Ok(simulation
                .server
                .of_kind(kind)
                .filter(|object| object.label(RULE_LABEL).is_some())
                .cloned()
                .collect())
        })
        .await
    }

    async fn children(&self, kind: &Kind, parent: &Name) -> Result<Objects, ApiError> {
        let is_child = |object: &&Arc<Object>| {
            let owner = object.annotation(OWNER_ANNOTATION).and_then(Owner::parse);
            object.label(RULE_LABEL).is_some() && owner.is_some_and(|owner| owner.parent == parent.as_str())
        };
        self.request(Request::Children, |PassState { simulation, .. }, _| {
            let cached =
                simulation.cache.iter().filter(|(key, _)| key.kind == *kind).map(|(_, object)| object);
            // As on a cluster, no cache is believed about the children of a parent that is to be let go.
            Ok(match self.is_deleting {
                true => simulation.server.of_kind(kind).filter(is_child).cloned().collect(),
                false => cached.filter(is_child).cloned().collect(),
            })
        })
        .await
    }

    async fn read(&self, Read { query, fresh, .. }: &Read) -> Result<Arc<Found>, ApiError> {
        self.request(Request::Read, |PassState { simulation, .. }, _| {
            let server = if *fresh { &simulation.server } else { &simulation.lookups };
            model::check_served(server, &query.kind)?;
            Ok(Found::of(server.find(query)))
        })
        .await
    }

    async fn write(&self, write: &Write) -> Result<Written, ApiError> {
        self.request(Request::Write, |PassState { simulation, evidence, .. }, is_answered| {
            let (key, version) = (&write.key, &simulation.version);
            let before = simulation.server.get(key).cloned();
            if before.as_ref().map(|live| live.version_hash())
                == write.live.as_ref().map(|live| live.version_hash())
            {
                model::check_mutable(write)?;
            }
            simulation.writes += 1;
            let written = simulation.server.write(write, &self.rule.field_manager());
            if written.is_ok() {
                let deed = Deed {
                    version,
                    parent: self.parent,
                    key,
                    before: before.as_deref(),
                    server: &simulation.server,
                    evidence,
                };
                simulation.broken = simulation.broken.take().or(deed.check(&mut simulation.history).err());
            }
            let is_parent_stale = *key == parent_key(self.parent)
                && written.as_ref().is_err_and(|error| error.class == ErrorClass::Conflict);
            if is_answered && (written.is_ok() || is_parent_stale) {
                simulation.refresh(key);
            }
            written
        })
        .await
    }

    async fn call(&self, call: &Call) -> Reply {
        let reply = self.request(Request::Call, |PassState { simulation, evidence, .. }, _| {
            Ok(simulation.rooms.answer(call, evidence).unwrap_or_else(|broken| {
                simulation.broken.get_or_insert(broken);
                Reply::Withheld
            }))
        });
        let lost = |error: ApiError| Reply::Failed {
            code: "ConnectionFailed".into(),
            message: error.message,
            result: None,
        };
        reply.await.unwrap_or_else(lost)
    }
}
