//! The backend that reads a real cluster and changes nothing: writes are server-side dry runs, and only
//! `readOnly` calls are made. A dry run needs the rights for the write itself, so one that is denied is worked out locally.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::mem::{Discriminant, discriminant};
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;

use super::live::{Binding, make_call};
use super::server::pretend;
use crate::cluster::{Cluster, Warnings};
use crate::connectors::Connectors;
use crate::driver::books::Bookkeeper;
use crate::driver::{self, Backend, Report};
use crate::object::{
    ApiError, ConditionSchema, ErrorClass, Kind, KindInfo, Name, Object, ObjectKey, Query, parent_record,
};
use crate::plan::Peers;
use crate::plan::{Call, Facts, Found, Objects, Operation, Presume, Read, Reply, Withdrawal, Write, Written};
use crate::rule::Rule;

/// A running controller may write to the same objects meanwhile.
const TRIES: usize = 3;

/// A kind, a namespace and an operation: what a permission covers.
type Request = (Kind, String, Discriminant<Operation>);

pub struct DryRun {
    /// Its caches may cover only some namespaces.
    binding: Binding,
    /// Reaches any namespace.
    pub cluster: Arc<Cluster>,
    /// Many parents read the same objects.
    answers: Mutex<HashMap<Query, Result<Objects, ApiError>>>,
    namespaces: Vec<String>,
    pub bookkeeper: Bookkeeper,
    peers: Peers,
    pub presume: Presume,
    pub explain: bool,
    pub makes_calls: bool,
    /// Without this, every write is worked out locally.
    pub asks_server: bool,
    /// The requests are made as the user. What the rule's own ServiceAccount is denied, the engine would be denied too.
    pub is_guest: bool,
    /// The server would judge objects of these kinds by a CRD that is about to change.
    pub pending: Vec<Kind>,
    /// The server has denied these dry runs, by kind, namespace and sort of write.
    denied: Mutex<HashMap<Request, String>>,
}

impl DryRun {
    /// Covers the parents in `namespaces`, or all of them if it is empty. The rule's record is in `home`. `connect` gives a view of
    /// some namespaces under the rule's account.
    pub fn new(
        rule: Arc<Rule>,
        connect: impl Fn(&[String]) -> Arc<Cluster>,
        namespaces: &[String],
        connectors: Arc<Connectors>,
        peers: &Peers,
        home: String,
        stand_in: Option<Kind>,
    ) -> Self {
        let caches = connect(Self::cached_namespaces(&rule, namespaces));
        Self {
            cluster: connect(&[]),
            bookkeeper: Bookkeeper::preview(&rule, connect(&[home]), peers),
            peers: peers.below(&rule),
            is_guest: true,
            binding: Binding::unheard(rule, caches, connectors, peers, stand_in),
            answers: Mutex::default(),
            namespaces: namespaces.into(),
            presume: Presume::Nothing,
            explain: false,
            makes_calls: true,
            asks_server: true,
            pending: Vec::new(),
            denied: Mutex::default(),
        }
    }

    /// Returns the namespaces that hold the parents of these and their children, or none for all.
    pub fn cached_namespaces<'n>(rule: &Rule, namespaces: &'n [String]) -> &'n [String] {
        let stays_home = !rule.parent.kind.is("", "Namespace")
            && rule.retired.is_empty()
            && rule.children().all(|(_, child)| child.place.namespace.is_none());
        if stays_home { namespaces } else { &[] }
    }

    pub fn rule(&self) -> &Arc<Rule> {
        &self.binding.rule
    }

    /// Lists the permissions for whose lack a write was not tried on the server.
    pub fn denials(&self) -> BTreeSet<String> {
        self.denied.lock().values().cloned().collect()
    }

    /// Only the server knows a kind's defaults and spellings, so an unchanged manifest must not seem to undo them.
    async fn pretend(&self, write: &Write) -> Result<Written, ApiError> {
        let rule = self.rule();
        match (&write.operation, &write.live) {
            // A pass learns only from the conflict that somebody else has an object of this name.
            (Operation::Apply { .. }, None)
                if self.fetch(&Query::one(&write.key)).await.is_ok_and(|found| !found.is_empty()) =>
            {
                Err(ApiError::new(ErrorClass::Conflict, format!("{} exists already", write.key)))
            }
            (Operation::Apply { manifest, repair: false, .. }, Some(live))
                if !live.is_secret()
                    && live.rule().is_some()
                    && live.annotation(&rule.hash_annotation).is_some_and(|hash| {
                        manifest["metadata"]["annotations"][&rule.hash_annotation] == hash
                    }) =>
            {
                Ok(Written::Stored(live.clone()))
            }
            _ => pretend(write, &rule.field_manager()),
        }
    }

    pub async fn parents(&self) -> Result<Vec<Name>, ApiError> {
        self.binding.parents.synced().await?;
        let mut names = self.binding.parents.names();
        names.retain(|name| {
            self.namespaces.is_empty()
                || name.namespace().is_empty()
                || self.namespaces.iter().any(|namespace| namespace == name.namespace())
        });
        Ok(names)
    }

    /// The cache lacks a parent that the rule's selector leaves out.
    pub async fn parent(&self, name: &Name) -> Result<Option<Arc<Object>>, ApiError> {
        if let Some(parent) = self.binding.parent(name)? {
            return Ok(Some(parent));
        }
        let key = ObjectKey { kind: self.rule().parent.kind.clone(), name: name.clone() };
        Ok(self.fetch(&Query::one(&key)).await?.pop())
    }

    pub async fn kind(&self, kind: &Kind) -> Result<KindInfo, ApiError> {
        self.cluster.kind(self.binding.served(kind)).await
    }

    async fn fetch(&self, query: &Query) -> Result<Objects, ApiError> {
        let served = Query { kind: self.binding.served(&query.kind).clone(), ..query.clone() };
        let found = self.cluster.fetch(&served).await?;
        if served == *query {
            Ok(found)
        } else {
            found.into_iter().map(|object| self.binding.as_asked(object)).collect()
        }
    }

    /// What a pass over this parent would do; `None` if it does not exist.
    pub async fn pass(&self, name: &Name, seed: [u8; 32]) -> Result<Option<Report>, ApiError> {
        self.pass_as(name, seed, None).await
    }

    /// With a withdrawal, the rule is an abandoned version, which takes back what it has added.
    pub async fn pass_as(
        &self,
        name: &Name,
        seed: [u8; 32],
        withdrawal: Option<Withdrawal>,
    ) -> Result<Option<Report>, ApiError> {
        let mut last = None;
        for _ in 0..TRIES {
            let Some(parent) = self.parent(name).await? else { return Ok(None) };
            let facts = Facts {
                presume: self.presume,
                peers: self.peers.clone(),
                explain: self.explain,
                withdrawal: withdrawal.clone(),
                ..Facts::new(parent.clone(), Timestamp::now(), seed)
            };
            let backend = Pass {
                preview: self,
                parent,
                new_namespaces: Mutex::default(),
                amended: Mutex::default(),
                warnings: Warnings::default(),
            };
            if !last.insert(driver::run(self.rule(), &backend, facts).await).verdict.stale {
                break;
            }
        }
        Ok(last)
    }
}

struct Pass<'a> {
    preview: &'a DryRun,
    parent: Arc<Object>,
    /// Those that this pass would create.
    new_namespaces: Mutex<Vec<String>>,
    /// This pass would have patched each of these.
    amended: Mutex<HashSet<ObjectKey>>,
    warnings: Warnings,
}

impl Backend for Pass<'_> {
    fn bookkeeper(&self) -> &Bookkeeper {
        &self.preview.bookkeeper
    }

    async fn is_terminating(&self, kind: &Kind, namespace: &str) -> bool {
        self.preview.cluster.is_terminating(kind, namespace).await
    }

    async fn kind(&self, kind: &Kind) -> Result<KindInfo, ApiError> {
        self.preview.kind(kind).await
    }

    async fn conditions(&self, kind: &Kind) -> Option<Arc<ConditionSchema>> {
        self.preview.cluster.conditions(kind).await
    }

    async fn numbers(&self, kind: &Kind) -> Option<Arc<serde_json::Value>> {
        self.preview.cluster.numbers(kind).await
    }

    async fn topology(&self, kind: &Kind) -> Option<Arc<serde_json::Value>> {
        self.preview.cluster.topology(kind).await
    }

    fn take_warnings(&self) -> Vec<(ObjectKey, String)> {
        std::mem::take(&mut self.warnings.lock())
    }

    async fn children(&self, kind: &Kind, parent: &Name) -> Result<Objects, ApiError> {
        self.preview.binding.children_of(kind, parent).await
    }

    async fn read(&self, Read { query, fresh, .. }: &Read) -> Result<Arc<Found>, ApiError> {
        if *query == Query::one(&self.parent.key()) {
            return Ok(Found::of(vec![self.parent.clone()]));
        }
        let known = self.preview.answers.lock().get(query).filter(|_| !fresh).cloned();
        if let Some(answer) = known {
            return answer.map(Found::of);
        }
        let answer = self.preview.fetch(query).await;
        self.preview.answers.lock().insert(query.clone(), answer.clone());
        answer.map(Found::of)
    }

    async fn write(&self, write: &Write) -> Result<Written, ApiError> {
        // The server could not try a write out on the result of another dry run.
        let is_repeated = matches!(write.operation, Operation::Fields { .. })
            && !self.amended.lock().insert(write.key.clone());
        let is_unserved = *self.preview.binding.served(&write.key.kind) != write.key.kind;
        let name = &write.key.name;
        let sort = (write.key.kind.clone(), name.namespace().to_owned(), discriminant(&write.operation));
        let is_pending =
            self.preview.pending.iter().any(|kind| kind.is(write.key.kind.group(), write.key.kind.name()));
        let may_ask =
            self.preview.asks_server && !is_pending && !self.preview.denied.lock().contains_key(&sort);
        if is_repeated || is_unserved || !may_ask || parent_record::is_key(&write.key) {
            return self.preview.pretend(write).await;
        }
        let written = self
            .preview
            .cluster
            .write(write, &self.preview.rule().field_manager(), true, &self.warnings)
            .await;
        if let Some(denial) =
            written.as_ref().err().and_then(ApiError::denial).filter(|_| self.preview.is_guest)
        {
            self.preview.denied.lock().insert(sort, denial.into());
            return self.preview.pretend(write).await;
        }
        let mut new_namespaces = self.new_namespaces.lock();
        match (&write.operation, &write.live, &written) {
            (Operation::Apply { .. }, None, Ok(_)) if write.key.kind.is("", "Namespace") => {
                new_namespaces.push(name.name().into());
            }
            // The server cannot try an object out in a namespace that it has only tried out.
            (Operation::Apply { manifest, .. }, None, Err(error))
                if error.class == ErrorClass::NotFound
                    && new_namespaces.iter().any(|namespace| namespace == name.namespace()) =>
            {
                return Ok(Written::Stored(Arc::new(manifest.clone().into())));
            }
            _ => {}
        }
        written
    }

    async fn call(&self, call: &Call) -> Reply {
        if call.read_only && self.preview.makes_calls {
            make_call(&self.preview.binding.connectors, call).await
        } else {
            Reply::Withheld
        }
    }
}
