//! A pass that changes nothing: it reads the caches, pretends that its writes succeed, and makes no call.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;

use crate::cluster::Cluster;
use crate::driver::backend::live::{Binding, Remembered, reply_key};
use crate::driver::backend::server::pretend;
use crate::driver::books::Bookkeeper;
use crate::driver::{self, Backend, Report};
use crate::object::{ApiError, ConditionSchema, Kind, KindInfo, Name, Object, ObjectKey, Query};
use crate::plan::Peers;
use crate::plan::{Call, Facts, Found, Objects, Operation, PassCache, Purpose, Read, Reply, Write, Written};

/// The part of what the controller remembers of a parent that changes what a pass plans.
#[derive(Default)]
pub struct ParentSnapshot {
    pub pass_cache: PassCache,
    pub replies: HashMap<u64, Remembered>,
}

/// What shadow passes read and no cache holds. It is fetched for all parents at once, between rounds.
#[derive(Default)]
pub struct Prefetch {
    answers: Mutex<HashMap<Query, Result<Arc<Found>, ApiError>>>,
    wanted: Mutex<HashSet<Query>>,
}

impl Prefetch {
    /// Fails if the API server did, since that says nothing about the rule.
    pub async fn fetch(&self, cluster: &Cluster) -> Result<(), ApiError> {
        let mut by_kind: HashMap<Kind, Vec<Query>> = HashMap::new();
        for query in self.wanted.lock().drain() {
            by_kind.entry(query.kind.clone()).or_default().push(query);
        }
        for (kind, queries) in by_kind {
            let answers = cluster.fetch_many(&kind, queries).await;
            self.answers
                .lock()
                .extend(answers.into_iter().map(|(query, answer)| (query, answer.map(Found::of))));
        }
        let answers = self.answers.lock();
        let mut errors = answers.values().filter_map(|answer| answer.as_ref().err());
        errors.find(|error| error.is_inconclusive()).cloned().map_or(Ok(()), Err)
    }
}

struct Shadow<'a> {
    binding: &'a Binding,
    parent: &'a Arc<Object>,
    snapshot: &'a ParentSnapshot,
    prefetch: &'a Prefetch,
    written: Mutex<HashMap<ObjectKey, Arc<Object>>>,
    needs_prefetch: Mutex<bool>,
}

/// Returns `None` if it read something that [`Prefetch::fetch`] has yet to get.
pub async fn shadow_pass(
    binding: &Binding,
    parent: &Arc<Object>,
    snapshot: &ParentSnapshot,
    prefetch: &Prefetch,
    peers: &Peers,
) -> Option<Report> {
    let (written, needs_prefetch) = Default::default();
    let backend = Shadow { binding, parent, snapshot, prefetch, written, needs_prefetch };
    // Nothing that is drawn is stored, so any seed will do.
    let facts = Facts {
        peers: peers.below(&binding.rule),
        pass_cache: snapshot.pass_cache.clone(),
        ..Facts::new(parent.clone(), Timestamp::now(), [0; 32])
    };
    let report = driver::run(&binding.rule, &backend, facts).await;
    (!backend.needs_prefetch.into_inner()).then_some(report)
}

impl Backend for Shadow<'_> {
    fn bookkeeper(&self) -> &Bookkeeper {
        &self.binding.bookkeeper
    }

    async fn kind(&self, kind: &Kind) -> Result<KindInfo, ApiError> {
        self.binding.cluster.kind(self.binding.served(kind)).await
    }

    async fn conditions(&self, kind: &Kind) -> Option<Arc<ConditionSchema>> {
        self.binding.cluster.conditions(kind).await
    }

    async fn numbers(&self, kind: &Kind) -> Option<Arc<serde_json::Value>> {
        self.binding.cluster.numbers(kind).await
    }

    async fn topology(&self, kind: &Kind) -> Option<Arc<serde_json::Value>> {
        self.binding.cluster.topology(kind).await
    }

    async fn children(&self, kind: &Kind, parent: &Name) -> Result<Objects, ApiError> {
        self.binding.children_of(kind, parent).await
    }

    async fn read(&self, Read { query, .. }: &Read) -> Result<Arc<Found>, ApiError> {
        let served = &Query { kind: self.binding.served(&query.kind).clone(), ..query.clone() };
        let supplied = self.prefetch.answers.lock().get(served).cloned();
        let known = match supplied {
            _ if *query == Query::one(&self.parent.key()) => Some(Found::of(vec![self.parent.clone()])),
            Some(answer) => Some(answer?),
            None => self.binding.cluster.cached(served),
        };
        let Some(mut known) = known else {
            self.prefetch.wanted.lock().insert(served.clone());
            *self.needs_prefetch.lock() = true;
            return Err(ApiError::unavailable("not read yet"));
        };
        if served != query {
            known = Found::of(
                known.iter().map(|object| self.binding.as_asked(object.clone())).collect::<Result<_, _>>()?,
            );
        }
        let written: Objects =
            self.written.lock().values().filter(|object| query.matches(object)).cloned().collect();
        if written.is_empty() {
            return Ok(known);
        }
        let mut found = known.to_vec();
        for object in written {
            found.retain(|other| other.name() != object.name());
            found.insert(found.partition_point(|other| other.name() < object.name()), object);
        }
        Ok(Found::of(found))
    }

    async fn write(&self, write: &Write) -> Result<Written, ApiError> {
        if let Operation::Delete(_) | Operation::Patch(Purpose::Release, _) = write.operation {
            return Ok(Written::Gone);
        }
        let written = pretend(write, &self.binding.rule.field_manager())?;
        if let Written::Stored(object) = &written {
            self.written.lock().insert(write.key.clone(), object.clone());
        }
        Ok(written)
    }

    async fn call(&self, call: &Call) -> Reply {
        let remembered = self.snapshot.replies.get(&reply_key(&self.binding.rule, call));
        remembered.map_or(Reply::Withheld, |remembered| remembered.reply.clone())
    }
}
