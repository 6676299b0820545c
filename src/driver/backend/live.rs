//! The backend that acts on a real cluster and makes real calls.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use tracing::warn;

use crate::cluster::{
    Cluster, Dependent, EventHandler, Interest, LookupWatch, Moment, Priority, Subscription, Turn, Warnings,
    back_off, is_new_warning,
};
use crate::connectors::{CallError, Connectors};
use crate::driver::Backend;
use crate::driver::books::Bookkeeper;
use crate::object::Query;
use crate::object::{
    ApiError, ConditionSchema, ErrorClass, Footprint, Kind, KindInfo, Name, Object, ObjectKey, hash_of,
    parent_record, revision,
};
use crate::plan::{Books, Peers, Span};
use crate::plan::{
    Call, Eligibility, Found, Objects, Operation, Read, Reply, Watch, Write, Written, eligibility, footprints,
};
use crate::rule::{Rule, StepId};

/// One version of a rule, with the caches that it needs. A pass holds on to one of these throughout.
pub struct Binding {
    pub rule: Arc<Rule>,
    pub cluster: Arc<Cluster>,
    pub connectors: Arc<Connectors>,
    pub parents: Subscription,
    /// A preview reads this former version of the parents' kind for as long as the cluster lacks the rule's own.
    pub stand_in: Option<Kind>,
    pub children: HashMap<Kind, Subscription>,
    /// A rule that no longer keeps records for its parents follows them only once it finds that it has kept some.
    former_records: OnceLock<Subscription>,
    pub bookkeeper: Arc<Bookkeeper>,
    pub loaded_at: Timestamp,
    handler: Weak<dyn EventHandler>,
    footprints: HashMap<Kind, Arc<Footprint>>,
    /// The informers behind the lookups that passes have made. Parents' interests keep them alive.
    pub lookups: watch::Sender<Vec<(Kind, LookupWatch)>>,
}

impl Binding {
    pub fn new(
        rule: Arc<Rule>,
        cluster: Arc<Cluster>,
        connectors: Arc<Connectors>,
        handler: Weak<dyn EventHandler>,
        bookkeeper: Arc<Bookkeeper>,
        peers: &Peers,
        stand_in: Option<Kind>,
    ) -> Self {
        let parents = match &stand_in {
            Some(kind) => cluster.former_parents(kind, &rule, handler.clone()),
            None => cluster.parents(&rule, handler.clone()),
        };
        let follow = |kind: &Kind| (kind.clone(), cluster.children(kind, &rule, handler.clone()));
        let records = rule.needs_records().then(parent_record::kind);
        let children = rule.tracked_kinds().into_iter().chain(&records).map(follow).collect();
        let lookups = Default::default();
        let footprints =
            footprints(&rule, peers).into_iter().map(|(kind, fields)| (kind, Arc::new(fields))).collect();
        let loaded_at = Timestamp::now();
        Self {
            rule,
            cluster,
            connectors,
            parents,
            stand_in,
            children,
            former_records: OnceLock::new(),
            bookkeeper,
            loaded_at,
            handler,
            footprints,
            lookups,
        }
    }

    /// A binding for a preview, whose caches wake nobody.
    pub fn unheard(
        rule: Arc<Rule>,
        cluster: Arc<Cluster>,
        connectors: Arc<Connectors>,
        peers: &Peers,
        stand_in: Option<Kind>,
    ) -> Self {
        let bookkeeper = Arc::new(Bookkeeper::preview(&rule, cluster.clone(), peers));
        Self::new(rule, cluster, connectors, Weak::<Nobody>::new(), bookkeeper, peers, stand_in)
    }

    /// Returns the version of a kind that the cluster must be asked for.
    pub fn served<'a>(&'a self, kind: &'a Kind) -> &'a Kind {
        self.stand_in.as_ref().filter(|_| *kind == self.rule.parent.kind).unwrap_or(kind)
    }

    /// Returns an object that was read from the cluster as the rule would have got it.
    pub fn as_asked(&self, object: Arc<Object>) -> Result<Arc<Object>, ApiError> {
        let converter = self.rule.converter();
        let Some(converter) = converter.filter(|_| self.stand_in == Some(object.kind())) else {
            return Ok(object);
        };
        let failed = |cause| {
            ApiError::new(ErrorClass::Invalid, format!("{} cannot be converted: {cause}", object.key()))
        };
        converter.current_object(&object).map(Arc::new).map_err(failed)
    }

    pub fn parent(&self, name: &Name) -> Result<Option<Arc<Object>>, ApiError> {
        self.parents.get(name)?.map(|parent| self.as_asked(parent)).transpose()
    }

    /// Returns the rule's books, once they know which of its optional kinds are served.
    pub async fn books(&self) -> Arc<Books> {
        let mut served = Vec::new();
        for kind in self.rule.optional_kinds() {
            served.extend(self.cluster.kind(kind).await.ok().map(|_| kind));
        }
        self.bookkeeper.open(&served).await
    }

    /// The cached objects of this kind whose marks name this parent, and the rule by any of its names.
    pub async fn children_of(&self, kind: &Kind, parent: &Name) -> Result<Objects, ApiError> {
        let cache = match self.children.get(kind) {
            Some(cache) => cache,
            None if *kind == parent_record::kind() => self
                .former_records
                .get_or_init(|| self.cluster.children(kind, &self.rule, self.handler.clone())),
            None => return Err(ApiError::not_served(kind)),
        };
        let mut children = Objects::new();
        for name in self.rule.names() {
            children.extend(cache.children_of(name, parent).await?);
        }
        Ok(children)
    }

    fn note_lookup(&self, kind: &Kind, interest: &Interest) {
        for watch in interest.informers().iter().map(Arc::downgrade) {
            self.lookups.send_if_modified(|known| {
                let is_new = known.iter().all(|(_, known)| !known.ptr_eq(&watch));
                if is_new {
                    known.retain(|(_, known)| known.strong_count() > 0);
                    known.push((kind.clone(), watch));
                }
                is_new
            });
        }
    }
}

enum Nobody {}

impl EventHandler for Nobody {
    fn wake(&self, _: &Name, _: Priority, _: u64) {}
    fn lose(&self, _: &Name) {}
    fn wake_all(&self) {}
}

/// A reply that `every` lets later passes reuse.
#[derive(Clone)]
pub struct Remembered {
    pub reply: Reply,
    pub until: Instant,
    failures: u32,
}

/// What a pass leaves for the next one, and for the queue.
#[derive(Default)]
pub struct Traces {
    pub interests: Vec<Interest>,
    /// By a hash of the call's step and arguments.
    pub replies: HashMap<u64, Remembered>,
    /// The revisions that our own writes made.
    pub revisions: Vec<u64>,
    /// The step of each call that was made, and whether it succeeded.
    pub calls: Vec<(StepId, bool)>,
}

pub struct Live<'a> {
    binding: &'a Binding,
    parent: &'a Object,
    began: Moment,
    earlier: &'a HashMap<u64, Remembered>,
    time_limit: Duration,
    traces: Mutex<Traces>,
    warnings: Warnings,
    has_created: AtomicBool,
    turns: Mutex<Vec<Arc<Turn>>>,
    /// The parent is not in the cache, so a shard's caches lack its children too.
    pub is_farewell: bool,
    /// Signalled when the pass starts to wait for the outside world.
    pub calling: Notify,
}

impl<'a> Live<'a> {
    pub fn new(
        binding: &'a Binding,
        parent: &'a Object,
        earlier: &'a HashMap<u64, Remembered>,
        time_limit: Duration,
    ) -> Self {
        Self {
            binding,
            parent,
            began: Moment::now(),
            earlier,
            time_limit,
            traces: Mutex::default(),
            warnings: Warnings::default(),
            has_created: false.into(),
            turns: Mutex::default(),
            is_farewell: false,
            calling: Notify::new(),
        }
    }

    pub fn into_traces(self) -> Traces {
        self.traces.into_inner()
    }

    async fn fetch_children(&self, kind: &Kind, parent: &Name) -> Result<Objects, ApiError> {
        let mut children = Objects::new();
        for name in self.binding.rule.names() {
            children.extend(self.binding.cluster.fetch_children(kind, name, parent).await?);
        }
        Ok(children)
    }

    async fn dial(&self, call: &Call) -> Reply {
        if !self.binding.cluster.api().fence().is_open() {
            return Reply::Withheld;
        }
        self.calling.notify_one();
        let reply = make_call(&self.binding.connectors, call).await;
        self.traces.lock().calls.push((call.id.step, matches!(reply, Reply::Succeeded(_))));
        reply
    }
}

/// What a reply is remembered under. Versions of a rule agree on it while the call is the same.
pub fn reply_key(rule: &Rule, call: &Call) -> u64 {
    hash_of((rule.steps.get(call.id.step).map(|step| &step.id), &call.arguments, call.every))
}

pub async fn make_call(connectors: &Connectors, call: &Call) -> Reply {
    // Boxed, so that passes with no calls do not carry the connectors' large futures.
    match Box::pin(connectors.call(call.connector, &call.arguments, call.timeout)).await {
        Ok(result) => Reply::Succeeded(result),
        Err(CallError { code, message, result }) => Reply::Failed { code, message, result },
    }
}

/// Whether the rule can make children of this kind that garbage collection does not remove.
fn may_outlive_parent(rule: &Rule, kind: &Kind, info: &KindInfo) -> bool {
    let mut children = rule.children().map(|(_, child)| child).filter(|child| child.place.kind == *kind);
    rule.deletes_in_order()
        || children.any(|child| child.orphan || child.place.namespace.is_some() || !info.namespaced)
}

impl Backend for Live<'_> {
    fn time_limit(&self) -> Duration {
        self.time_limit
    }

    fn bookkeeper(&self) -> &Bookkeeper {
        &self.binding.bookkeeper
    }

    async fn watch(&self, query: Query) -> Option<Result<Arc<Found>, ApiError>> {
        Some(self.read(&Read { query, fresh: true, watch: Some(Watch::Changes(Span::Namespace)) }).await)
    }

    async fn bulk_read(&self, kind: &Kind) -> Result<Objects, ApiError> {
        self.binding.cluster.made_by(&self.binding.rule, kind).await
    }

    async fn is_terminating(&self, kind: &Kind, namespace: &str) -> bool {
        self.binding.cluster.is_terminating(kind, namespace).await
    }

    async fn kind(&self, kind: &Kind) -> Result<KindInfo, ApiError> {
        match self.binding.cluster.kind(kind).await {
            // Letting a parent go must not rest on an old "not served".
            Err(error) if error.is_not_served() && self.parent.is_deleting() => {
                self.binding.cluster.rediscover(kind).await
            }
            info => info,
        }
    }

    async fn conditions(&self, kind: &Kind) -> Option<Arc<ConditionSchema>> {
        self.binding.cluster.conditions(kind).await
    }

    async fn numbers(&self, kind: &Kind) -> Option<Arc<Value>> {
        self.binding.cluster.numbers(kind).await
    }

    async fn topology(&self, kind: &Kind) -> Option<Arc<Value>> {
        self.binding.cluster.topology(kind).await
    }

    fn take_warnings(&self) -> Vec<(ObjectKey, String)> {
        std::mem::take(&mut self.warnings.lock())
    }

    async fn children(&self, kind: &Kind, parent: &Name) -> Result<Objects, ApiError> {
        let rule = &self.binding.rule;
        let is_record = *kind == parent_record::kind() && !rule.tracked_kinds().contains(&kind);
        let mut children =
            if self.is_farewell { Objects::new() } else { self.binding.children_of(kind, parent).await? };
        // The planner itself reads the record of a parent that is leaving.
        if is_record {
            return Ok(children);
        }
        // The cache may lack a child whose create went unanswered, and nothing else would ever remove it.
        if self.is_farewell
            || self.parent.is_deleting() && may_outlive_parent(rule, kind, &self.kind(kind).await?)
            || rule.parent.cleans_up_on_unmatch
                && self.parent.finalizers().any(|name| rule.owns_finalizer(name))
                && eligibility(rule, self.parent) == Eligibility::Unmatched
        {
            let current = self.fetch_children(kind, parent).await?;
            let names: HashSet<Name> = current.iter().map(|child| child.name()).collect();
            children.retain(|child| !names.contains(&child.name()));
            children.extend(current);
        }
        Ok(children)
    }

    async fn former_children(&self, kind: &Kind, parent: &Name) -> Result<Objects, ApiError> {
        self.fetch_children(kind, parent).await.inspect_err(|error| {
            let rule = &self.binding.rule.name;
            if error.class != ErrorClass::NotServed && !error.is_inconclusive() && is_new_warning(&format!("{rule} {kind}")) {
                warn!(rule, %kind, reason = error.reason, "any children of a removed step stay after their parent, unless it owns them");
            }
        })
    }

    async fn read(&self, read: &Read) -> Result<Arc<Found>, ApiError> {
        let (binding, query) = (self.binding, &read.query);
        let interest = match &read.watch {
            Some(watch) => {
                let footprint = match watch {
                    Watch::Changes(_) => None,
                    Watch::Footprint(_) => binding.footprints.get(&query.kind),
                    Watch::Fields(_, fields) => Some(fields),
                };
                let reader = Dependent {
                    handler: binding.handler.clone(),
                    parent: self.parent.name(),
                    footprint: footprint.cloned(),
                };
                binding.cluster.interest(query, watch.span(), reader).await?
            }
            None => None,
        };
        let Some(interest) = interest else { return binding.cluster.fetch(query).await.map(Found::of) };
        binding.note_lookup(&query.kind, &interest);
        let answer = interest.read(read.fresh).await;
        self.traces.lock().interests.push(interest);
        if let (Some(Watch::Fields(..)), Ok(targets)) = (&read.watch, &answer) {
            self.turns.lock().extend(targets.iter().map(|target| binding.cluster.turn(&target.key())));
        }
        answer
    }

    async fn write(&self, write: &Write) -> Result<Written, ApiError> {
        // A write's own preconditions cannot tell that the parent it was planned from has been rolled back.
        self.binding.parents.confirm(self.parent, self.began).await?;
        let written = self
            .binding
            .cluster
            .write(write, &self.binding.rule.field_manager(), false, &self.warnings)
            .await?;
        // The steps of this pass have read the parent as it was before its patch, so that echo is news.
        let is_news = matches!(write.operation, Operation::Fields { .. }) && write.key == self.parent.key();
        if let (Written::Stored(object) | Written::Recreated(object), false) = (&written, is_news) {
            self.traces.lock().revisions.push(revision(object.resource_version()));
        }
        if let (Operation::Record { marks: None, .. }, Some(deleted)) = (&write.operation, &write.live) {
            self.traces.lock().revisions.push(revision(deleted.resource_version()));
        }
        Ok(written)
    }

    async fn call(&self, call: &Call) -> Reply {
        // What a call that runs once has made may be what an earlier reply reported missing.
        if call.once {
            self.has_created.store(true, Ordering::Relaxed);
            self.traces.lock().replies.clear();
        }
        let Some(every) = call.every else { return self.dial(call).await };
        let key = reply_key(&self.binding.rule, call);
        let remembered = match self.earlier.get(&key).filter(|_| !self.has_created.load(Ordering::Relaxed)) {
            Some(earlier) if Instant::now() < earlier.until => earlier.clone(),
            earlier => {
                let reply = self.dial(call).await;
                if matches!(reply, Reply::Withheld) {
                    return reply;
                }
                let failures = if matches!(reply, Reply::Succeeded(_)) {
                    0
                } else {
                    earlier.map_or(1, |earlier| earlier.failures.saturating_add(1))
                };
                let lifetime =
                    if failures == 0 { every } else { back_off(failures, Duration::from_secs(1), every) };
                Remembered { reply, until: Instant::now() + lifetime, failures }
            }
        };
        self.traces.lock().replies.insert(key, remembered.clone());
        remembered.reply
    }
}
