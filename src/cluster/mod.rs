//! All talk with Kubernetes: discovery, shared watches, reads, guarded writes and events.
//!
//! Caches may lag, so no write trusts one: each carries the version that it was planned against, and its
//! reply goes straight into the caches.

mod api;
mod bulk_read;
mod client;
mod coalesce;
mod discovery;
mod events;
mod fence;
mod header;
mod lease;
mod lookups;
mod ownership;
mod repair;
mod store;
mod stream;
mod write;

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

pub use api::{APPLY, Api, MERGE_PATCH, Url};
pub use bulk_read::Answers;
pub use coalesce::let_replies_gather;
pub use events::Recorder;
pub use fence::WriteFence;
pub use lease::{Lease, lease_name};
pub use lookups::Interest;
pub use ownership::inherit;
pub use store::Subscription;

use crate::object::{ApiError, ErrorClass, Kind, KindInfo, Name, Selector};
use crate::rule::Rule;
use discovery::Discovery;
use lookups::Lookups;
use store::{Role, Store};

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

/// Why a parent should be looked at again, in falling order of urgency.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// The parent itself was edited.
    Edited,
    /// Something that it reads or owns has changed.
    Affected,
    /// It is one of many: a list, a reload, a timer.
    Backlog,
}

/// Hears which parents need a pass. It is called under locks, so it only takes note.
pub trait EventHandler: Send + Sync {
    /// `revision` is that of the write behind this, or 0, so that a pass can ignore its own echo.
    fn wake(&self, parent: &Name, priority: Priority, revision: u64);
    /// The parent is gone, or no longer matches.
    fn lose(&self, parent: &Name);
    fn wake_all(&self);
}

/// One identity's view of a cluster. Rules that share it share its watches.
pub struct Cluster {
    api: Api,
    options: Options,
    discovery: Discovery,
    stores: Mutex<HashMap<(Kind, Role), Weak<Store>>>,
    lookups: Lookups,
}

impl Cluster {
    pub fn new(config: kube::Config, options: Options, fence: WriteFence) -> Result<Arc<Self>, ApiError> {
        Ok(Arc::new(Self {
            api: Api::new(config, fence)?,
            options,
            discovery: Discovery::default(),
            stores: Mutex::default(),
            lookups: Lookups::default(),
        }))
    }

    pub fn api(&self) -> &Api {
        &self.api
    }

    pub async fn kind(&self, kind: &Kind) -> Result<KindInfo, ApiError> {
        self.discovery.find(&self.api, kind).await
    }

    /// Asks the server again, for when a remembered answer will not do.
    pub async fn rediscover(&self, kind: &Kind) -> Result<KindInfo, ApiError> {
        self.discovery.forget(kind);
        self.kind(kind).await
    }

    /// A 404 does not tell a kind that is gone from one that has moved to another version, so discovery must.
    pub async fn explain_absence<T>(&self, kind: &Kind, result: Result<T, ApiError>) -> Result<T, ApiError> {
        if !result.as_ref().is_err_and(|error| error.class == ErrorClass::NotServed) {
            return result;
        }
        self.discovery.forget_success(kind).await;
        self.kind(kind).await?;
        Err(ApiError::unavailable(format!("the cluster lists {kind}, and does not serve it")))
    }

    /// Follows the parents that match, and those that still hold one of the rule's own finalizers.
    pub fn parents(self: &Arc<Self>, rule: &Rule, handler: Weak<dyn EventHandler>) -> Subscription {
        let names = rule.names().map(Into::into).collect();
        self.store(&rule.parent.kind, Role::Parents).subscribe(names, rule.parent.selector.clone(), handler)
    }

    /// Follows the objects that carry tracking labels.
    pub fn children(
        self: &Arc<Self>,
        kind: &Kind,
        rule: &Rule,
        handler: Weak<dyn EventHandler>,
    ) -> Subscription {
        let names = rule.names().map(Into::into).collect();
        self.store(kind, Role::Children).subscribe(names, Selector::default(), handler)
    }

    fn store(self: &Arc<Self>, kind: &Kind, role: Role) -> Arc<Store> {
        let mut stores = self.stores.lock();
        stores.retain(|_, store| store.strong_count() > 0);
        let slot = stores.entry((kind.clone(), role)).or_default();
        let store = slot.upgrade().unwrap_or_else(|| Store::start(self.clone(), kind.clone(), role));
        *slot = Arc::downgrade(&store);
        store
    }

    fn stores_of(&self, kind: &Kind) -> impl Iterator<Item = Arc<Store>> {
        let stores = self.stores.lock();
        [Role::Parents, Role::Children]
            .map(|role| stores.get(&(kind.clone(), role)).and_then(Weak::upgrade))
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

/// The pause before the next try, after this many failures in a row.
pub fn back_off(failures: u32, first: Duration, longest: Duration) -> Duration {
    first.saturating_mul(1 << failures.saturating_sub(1).min(20)).min(longest)
}

/// The configuration under which a rule's requests are made.
pub fn acting_for(rule: &Rule, mut config: kube::Config) -> kube::Config {
    if let Some((namespace, name)) = &rule.service_account {
        config.auth_info.impersonate = Some(format!("system:serviceaccount:{namespace}:{name}"));
        config.auth_info.impersonate_groups = None;
    }
    config
}
