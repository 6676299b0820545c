//! All talk with Kubernetes: discovery, shared informers, reads, guarded writes, events and leases.
//!
//! Caches may lag, so no write trusts one: each carries the version that it was planned against, and its
//! reply goes straight into the caches.

mod accounts;
mod api;
mod apply;
mod backoff;
mod bulk_read;
mod client;
mod coalesce;
mod discovery;
mod events;
mod fence;
mod header;
mod informer;
mod kubeconfig;
mod lease;
mod list;
mod ownership;
mod proxy;
mod read;
mod repair;
mod replacement;
mod schemas;
mod single_flight;
mod stats;
mod transport;
mod turns;
mod watch;

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::watch::{Receiver, Sender};

pub use accounts::Clusters;
pub use api::{APPLY, Api, JSON_PATCH, MERGE_PATCH, Url, is_new_warning};
pub use apply::Warnings;
pub use backoff::back_off;
pub use coalesce::let_replies_gather;
pub use events::Recorder;
pub use fence::WriteFence;
pub use informer::{
    Bell, Dependent, EventHandler, Interest, LookupWatch, Moment, Priority, Subscription, WatchState,
};
pub use kubeconfig::Access;
pub use lease::{Lease, SCOPE_ANNOTATION, lease_name};
pub use ownership::{hand_over, inherit};
pub use stats::ApiStats;
pub use turns::Turn;

use crate::object::{
    ApiError, ConditionSchema, ErrorClass, Kind, KindInfo, Object, ObjectKey, Selector, once_backup,
};
use crate::rule::Rule;
use discovery::{Discovery, Served};
use informer::{Lookups, Role, SharedCache, Subscriber};

#[derive(Clone)]
pub struct Options {
    /// The only namespaces to read and write. Empty means all.
    pub namespaces: Vec<String>,
    /// Labels that a parent must have for this process to see it at all.
    pub shard: Option<String>,
    /// How long one watch request lasts. One that stays silent past this is replaced.
    pub watch_timeout: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self { namespaces: Vec::new(), shard: None, watch_timeout: Duration::from_secs(30) }
    }
}

/// Returns the first of the namespaces that an engine is confined to, or `default`.
pub fn home(namespaces: &[String]) -> &str {
    namespaces.iter().min().map_or(once_backup::FALLBACK_NAMESPACE, String::as_str)
}

/// One identity's view of a cluster. Rules that share it share its informers.
pub struct Cluster {
    api: Api,
    options: Options,
    discovery: Discovery,
    schemas: schemas::Schemas<ConditionSchema>,
    caches: Mutex<HashMap<(Kind, Role), Weak<SharedCache>>>,
    topologies: schemas::Schemas<Value>,
    numbers: schemas::Schemas<Value>,
    lookups: Lookups,
    turns: turns::Turns,
    changes: Sender<()>,
}

impl Cluster {
    pub fn new(access: Access, options: Options, fence: WriteFence) -> Arc<Self> {
        let (discovery, schemas, topologies, numbers, caches, lookups, turns, changes) = Default::default();
        Arc::new(Self {
            api: Api::new(access, fence),
            options,
            discovery,
            schemas,
            topologies,
            numbers,
            caches,
            lookups,
            turns,
            changes,
        })
    }

    pub fn api(&self) -> &Api {
        &self.api
    }

    /// Tells whenever the [`WatchState`] of any informer changes, or a kind turns out to be gone.
    pub fn watch_states(&self) -> Receiver<()> {
        self.changes.subscribe()
    }

    async fn served(&self, kind: &Kind) -> Result<Served, ApiError> {
        self.discovery.find(&self.api, kind).await
    }

    pub async fn kind(&self, kind: &Kind) -> Result<KindInfo, ApiError> {
        Ok(self.served(kind).await?.info)
    }

    pub async fn short_names(&self, kind: &Kind) -> Result<Vec<String>, ApiError> {
        discovery::short_names(&self.api, kind).await
    }

    /// Returns `None` for as long as the cluster has not published the kind's schema.
    pub async fn conditions(&self, kind: &Kind) -> Option<Arc<ConditionSchema>> {
        self.schemas.get(&self.api, kind, schemas::conditions).await
    }

    /// Returns what a custom kind's schema says of merging, on the same terms.
    pub async fn topology(&self, kind: &Kind) -> Option<Arc<Value>> {
        self.topologies.get(&self.api, kind, schemas::topology).await
    }

    /// Returns where a custom kind has fields of the type `number`, on the same terms.
    pub async fn numbers(&self, kind: &Kind) -> Option<Arc<Value>> {
        self.numbers.get(&self.api, kind, schemas::numbers).await
    }

    /// A pass that may patch an object holds this from its read on, so that it hears of the patches that overtake it.
    pub fn turn(&self, key: &ObjectKey) -> Arc<Turn> {
        self.turns.of(key)
    }

    /// Tells whether this process sees a parent with these labels.
    pub fn is_in_shard(&self, parent: &Object) -> bool {
        let shard = self.options.shard.as_deref().and_then(|text| text.parse::<Selector>().ok());
        shard.is_none_or(|shard| shard.matches(|key| parent.label(key)))
    }

    /// Asks the server again, for when a remembered answer will not do.
    pub async fn rediscover(&self, kind: &Kind) -> Result<KindInfo, ApiError> {
        self.discovery.forget(kind);
        self.kind(kind).await
    }

    /// A 404 does not tell a kind that is gone from one that has moved to another version, so discovery must.
    async fn explain_absence(&self, kind: &Kind, error: ApiError) -> ApiError {
        if error.class != ErrorClass::NotServed {
            return error;
        }
        if self.discovery.forget_success(kind) {
            self.changes.send_replace(());
        }
        let listed = || ApiError::unavailable(format!("the cluster lists {kind}, and does not serve it"));
        self.kind(kind).await.err().unwrap_or_else(listed)
    }

    /// Follows the parents that match, and those that still hold one of the rule's own finalizers.
    pub fn parents(self: &Arc<Self>, rule: &Arc<Rule>, handler: Weak<dyn EventHandler>) -> Subscription {
        self.cache(&rule.parent.kind, Role::Parents).subscribe(Subscriber::to_parents(rule, handler))
    }

    /// Follows the parents in a former version of their kind, to which `parent.when` cannot be applied.
    pub fn former_parents(
        self: &Arc<Self>,
        kind: &Kind,
        rule: &Rule,
        handler: Weak<dyn EventHandler>,
    ) -> Subscription {
        let names = rule.names().map(Into::into).collect();
        self.cache(kind, Role::Parents).subscribe(Subscriber::new(
            names,
            rule.parent.selector.clone(),
            handler,
        ))
    }

    /// Returns the former version in which a rule's parents must be read, if the cluster does not serve the rule's own yet.
    pub async fn stand_in(&self, rule: &Rule) -> Option<Kind> {
        let (kind, former) = (&rule.parent.kind, &rule.parent.definition.as_ref()?.former);
        former.first()?;
        self.rediscover(kind).await.err().filter(|error| error.class == ErrorClass::VersionNotServed)?;
        for kind in former.iter().map(|version| kind.at(&version.name)) {
            if self.kind(&kind).await.is_ok() {
                return Some(kind);
            }
        }
        None
    }

    /// Follows every object of a kind, on behalf of no rule.
    pub fn follow(self: &Arc<Self>, kind: &Kind, handler: Weak<dyn EventHandler>) -> Subscription {
        self.cache(kind, Role::Parents).subscribe(Subscriber::new(Vec::new(), Selector::default(), handler))
    }

    /// Follows the objects that carry tracking labels.
    pub fn children(
        self: &Arc<Self>,
        kind: &Kind,
        rule: &Rule,
        handler: Weak<dyn EventHandler>,
    ) -> Subscription {
        self.cache(kind, Role::Children).subscribe(Subscriber::to_children(rule, handler))
    }

    fn cache(self: &Arc<Self>, kind: &Kind, role: Role) -> Arc<SharedCache> {
        let mut caches = self.caches.lock();
        caches.retain(|_, cache| cache.strong_count() > 0);
        let slot = caches.entry((kind.clone(), role)).or_default();
        let cache = slot.upgrade().unwrap_or_else(|| SharedCache::start(self, kind, role));
        *slot = Arc::downgrade(&cache);
        cache
    }

    fn caches_of(&self, kind: &Kind) -> impl Iterator<Item = Arc<SharedCache>> {
        let caches = self.caches.lock();
        [Role::Parents, Role::Children]
            .map(|role| caches.get(&(kind.clone(), role))?.upgrade())
            .into_iter()
            .flatten()
    }

    /// The namespaces that must each be asked in order to see all of a kind. `""` is the whole cluster.
    fn scopes(&self, info: &KindInfo) -> Vec<String> {
        if info.namespaced && !self.options.namespaces.is_empty() {
            self.options.namespaces.clone()
        } else {
            vec![String::new()]
        }
    }

    /// Returns the namespaces that it is confined to, if any.
    pub fn namespaces(&self) -> &[String] {
        &self.options.namespaces
    }

    fn check_confinement(&self, namespace: &str) -> Result<(), ApiError> {
        let allowed = &self.options.namespaces;
        if namespace.is_empty() || allowed.is_empty() || allowed.iter().any(|allowed| allowed == namespace) {
            return Ok(());
        }
        let message =
            format!("namespace `{namespace}` is outside those given with `-n`: add `-n {namespace}`");
        Err(ApiError::new(ErrorClass::Forbidden, message))
    }
}
