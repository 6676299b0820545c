//! The backend that acts on a [`Server`] in memory, and a loop that runs rules on it until all is quiet.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use serde_json::Value;

use super::server::Server;
use crate::driver::books::{Bookkeeper, InMemory, Past};
use crate::driver::{self, Backend, Report};
use crate::object::tracking::{self, PARENT_LABEL, RULE_LABEL};
use crate::object::{
    ApiError, ConditionSchema, Kind, KindInfo, Name, Object, Target, hash_of, parent_record,
};
use crate::plan::Peers;
use crate::plan::{
    self, Call, Eligibility, Facts, Found, Objects, Operation, PassCache, Presume, Read, Reply, Verb, Write,
    Written,
};
use crate::rule::define::values::numbers_in;
use crate::rule::{Rule, Step, files};

/// Rules that still write after this many passes over each parent never settle.
const MAX_ROUNDS: usize = 25;

/// All that lies beyond the objects: the replies to calls, and the requests that the server refuses.
pub trait Outside: Sync {
    fn reply(&self, step: &Step, call: &Call) -> Reply;
    /// `verb` is `None` for discovery, and `name` is `None` for a list.
    fn admit(&self, verb: Option<Verb>, kind: &Kind, name: Option<&str>) -> Result<(), ApiError>;
}

/// Results that `every` lets later passes reuse, by step and arguments, with the time that they lapse.
type Results = HashMap<(String, Value), (Reply, Timestamp)>;

/// A cluster with an engine in it.
pub struct World {
    pub server: Server,
    pub presume: Presume,
    pub explain: bool,
    seed: [u8; 32],
    /// The key is the rule's name and the parent's UID.
    parent_states: HashMap<(String, String), (PassCache, Results)>,
    /// The records are as old as this world, so all that is created in it is newer.
    pub records: Arc<InMemory>,
    /// The key is the rule's name.
    bookkeepers: HashMap<String, Bookkeeper>,
    /// This is what a saved state would say of each rule.
    pub past: Past,
    peers: Peers,
}

pub struct Passed {
    pub rule: Arc<Rule>,
    pub report: Report,
}

impl World {
    /// Every `random` derives from `seed`.
    pub fn new(server: Server, seed: [u8; 32]) -> Self {
        Self {
            records: Arc::new(InMemory(Mutex::new(Server::new(server.now)))),
            server,
            presume: Presume::Nothing,
            explain: false,
            seed,
            parent_states: HashMap::new(),
            bookkeepers: HashMap::new(),
            past: Past::New,
            peers: Peers::default(),
        }
    }

    /// Makes the server validate, and teaches it the kinds that these rules define and the CRDs that lie among them.
    pub fn learn(&mut self, rules: &[Arc<Rule>], paths: &[PathBuf]) {
        self.server.is_strict = true;
        // The rules have loaded, so their files can be read.
        let beside = paths.iter().filter_map(|path| files::objects_in(path).ok()).flatten();
        let defined = rules.iter().filter_map(|rule| crate::schema::definition(rule));
        beside.chain(defined).for_each(|object| self.server.define(&object));
    }

    /// Passes over every parent until a whole round writes nothing, and returns all the passes in order.
    pub fn settle(&mut self, rules: &[Arc<Rule>], outside: &dyn Outside) -> Result<Vec<Passed>, String> {
        let mut passes: Vec<Passed> = Vec::new();
        self.peers = Peers::new(rules);
        // A rule has its record from its start, whether or not it has parents.
        for rule in rules {
            finish(self.bookkeeper(rule).open(&[]));
        }
        for _ in 0..MAX_ROUNDS {
            let before = self.state();
            for rule in rules {
                let keys: Vec<_> =
                    self.server.of_kind(&rule.parent.kind).map(|parent| parent.key()).collect();
                for key in keys {
                    let parent = self.server.get(&key).cloned();
                    if let Some(parent) =
                        parent.filter(|parent| plan::eligibility(rule, parent) != Eligibility::Ignored)
                    {
                        passes.push(Passed { rule: rule.clone(), report: self.pass(rule, parent, outside) });
                    }
                }
            }
            if self.state() == before {
                return Ok(passes);
            }
        }
        let last = passes.iter().rev().find_map(|passed| Some((passed, passed.report.changes.last()?)));
        let last = last.map(|(passed, change)| {
            let change = format!("{} {}", change.action.as_str(), change.key);
            format!("; last, {}: {}", passed.rule.name, passed.report.verdict.secrets.mask(&change))
        });
        Err(format!("the rules still write after {MAX_ROUNDS} passes{}", last.unwrap_or_default()))
    }

    /// A call that fails is put on record and taken off again in each pass, which changes nothing.
    fn state(&self) -> u64 {
        let version = |object: &Arc<Object>| match parent_record::is_key(&object.key()) {
            true => hash_of(&object.value()["metadata"]["annotations"]),
            false => object.version_hash(),
        };
        hash_of(self.server.objects().map(version).collect::<Vec<_>>())
    }

    /// Forgets what earlier passes learnt, as a restart would.
    #[cfg(any(test, feature = "internals"))]
    pub fn forget(&mut self) {
        self.parent_states.clear();
        self.bookkeepers.clear();
    }

    fn bookkeeper(&mut self, rule: &Arc<Rule>) -> &Bookkeeper {
        let new = || Bookkeeper::new(rule, self.records.clone(), self.past.clone());
        let bookkeeper = self.bookkeepers.entry(rule.name.clone()).or_insert_with(new);
        bookkeeper.follow(vec![rule.clone()], self.records.clone(), &self.peers);
        bookkeeper
    }

    pub fn pass(&mut self, rule: &Arc<Rule>, parent: Arc<Object>, outside: &dyn Outside) -> Report {
        self.bookkeeper(rule);
        let next = digest(&SHA256, &self.seed);
        self.seed.iter_mut().zip(next.as_ref()).for_each(|(byte, next)| *byte = *next);
        let (pass_cache, results) =
            self.parent_states.entry((rule.name.clone(), parent.uid().into())).or_default();
        let facts = Facts {
            pass_cache: std::mem::take(pass_cache),
            presume: self.presume,
            peers: self.peers.below(rule),
            explain: self.explain,
            ..Facts::new(parent, self.server.now, self.seed)
        };
        let (server, bookkeeper) = (Mutex::new(&mut self.server), &self.bookkeepers[&rule.name]);
        let backend = Fixtures { rule, server, results: Mutex::new(results), bookkeeper, outside };
        let mut report = finish(driver::run(rule, &backend, facts));
        *pass_cache = std::mem::take(&mut report.verdict.pass_cache);
        report
    }
}

struct Fixtures<'a> {
    rule: &'a Rule,
    server: Mutex<&'a mut Server>,
    results: Mutex<&'a mut Results>,
    bookkeeper: &'a Bookkeeper,
    outside: &'a dyn Outside,
}

impl Backend for Fixtures<'_> {
    fn bookkeeper(&self) -> &Bookkeeper {
        self.bookkeeper
    }

    async fn kind(&self, kind: &Kind) -> Result<KindInfo, ApiError> {
        self.outside.admit(None, kind, None)?;
        Ok(self.server.lock().kind(kind))
    }

    async fn conditions(&self, kind: &Kind) -> Option<Arc<ConditionSchema>> {
        Some(Arc::new(self.server.lock().schema(kind).map(ConditionSchema::of).unwrap_or_default()))
    }

    async fn numbers(&self, kind: &Kind) -> Option<Arc<Value>> {
        Some(Arc::new(self.server.lock().schema(kind).map(numbers_in).unwrap_or_default()))
    }

    async fn topology(&self, kind: &Kind) -> Option<Arc<Value>> {
        Some(self.server.lock().topology(kind))
    }

    async fn children(&self, kind: &Kind, parent: &Name) -> Result<Objects, ApiError> {
        self.outside.admit(Some(Verb::Get), kind, None)?;
        let label = tracking::parent_label(parent);
        let server = self.server.lock();
        Ok(self
            .rule
            .names()
            .flat_map(|rule| server.labelled(kind, &[(RULE_LABEL, rule), (PARENT_LABEL, &label)]))
            .collect())
    }

    async fn read(&self, read: &Read) -> Result<Arc<Found>, ApiError> {
        let name = if let Target::Name(name) = &read.query.target { Some(name.as_str()) } else { None };
        self.outside.admit(Some(Verb::Get), &read.query.kind, name)?;
        Ok(Found::of(self.server.lock().find(&read.query)))
    }

    async fn write(&self, write: &Write) -> Result<Written, ApiError> {
        let verb = match (&write.operation, &write.live) {
            (Operation::Delete(_), _) => Verb::Delete,
            (_, None) => Verb::Create,
            (_, Some(_)) => Verb::Update,
        };
        self.outside.admit(Some(verb), &write.key.kind, Some(write.key.name.name()))?;
        self.server.lock().write(write, &self.rule.field_manager())
    }

    async fn call(&self, call: &Call) -> Reply {
        let Some(step) = self.rule.steps.get(call.id.step) else { return Reply::Withheld };
        let (now, key) = (self.server.lock().now, (step.id.clone(), call.arguments.clone()));
        let mut results = self.results.lock();
        if let Some((reply, _)) = results.get(&key).filter(|(_, until)| now < *until) {
            return reply.clone();
        }
        if call.once {
            results.clear();
        }
        let reply = self.outside.reply(step, call);
        if let (Reply::Succeeded(_), Some(every)) = (&reply, call.every) {
            results.insert(key, (reply.clone(), now.checked_add(every).unwrap_or(Timestamp::MAX)));
        }
        reply
    }
}

/// Inside a task, tokio lets a future use its primitives only so often before it must yield, which here it never could.
fn finish<T>(work: impl Future<Output = T>) -> T {
    futures::executor::block_on(tokio::task::unconstrained(work))
}
