//! A shared cache of parents or children of one kind. It lives, and its watches run, for as long as
//! some rule subscribes to it.

mod contents;
mod follow;

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

use super::api::malformed;
use super::header::Header;
use super::{Cluster, EventHandler};
use crate::object::{ApiError, Kind, Name, Object, ObjectKey, Packed, Selector};
use crate::plan::Objects;
use contents::Contents;

/// How long a pass waits for a first list before it fails and is tried again.
const SYNC_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Parents,
    Children,
}

/// `None` until the first list has ended, one way or the other.
type Health = Option<Result<(), ApiError>>;

pub struct Store {
    shared: Arc<Shared>,
    /// What the server filters its lists and watches by.
    shard: Selector,
    _follower: AbortOnDropHandle<()>,
}

struct Shared {
    kind: Kind,
    role: Role,
    contents: Mutex<Contents>,
    health: watch::Sender<Health>,
    /// A new subscriber wants objects that were passed over.
    relist: Notify,
}

pub struct Subscription {
    store: Arc<Store>,
    id: u64,
}

impl Store {
    pub fn start(cluster: Arc<Cluster>, kind: Kind, role: Role) -> Arc<Self> {
        let contents = Mutex::new(Contents::new(role));
        let shared = Arc::new(Shared {
            kind,
            role,
            contents,
            health: watch::Sender::new(None),
            relist: Notify::new(),
        });
        let shard = cluster.options.shard.as_deref().filter(|_| role == Role::Parents);
        let shard = shard.and_then(|text| text.parse().ok()).unwrap_or_default();
        let follower = AbortOnDropHandle::new(tokio::spawn(follow::follow(cluster, shared.clone())));
        Arc::new(Self { shared, shard, _follower: follower })
    }

    /// `names` are the rule's, former ones included.
    pub fn subscribe(
        self: Arc<Self>,
        names: Vec<String>,
        selector: Selector,
        handler: Weak<dyn EventHandler>,
    ) -> Subscription {
        let (id, needs_relist) = self.shared.contents.lock().subscribe(names, selector, handler);
        if needs_relist {
            self.shared.health.send_replace(None);
            self.shared.relist.notify_one();
        }
        Subscription { store: self, id }
    }

    /// Takes in the reply to a request of our own, so that no later pass sees an older object.
    pub fn record(&self, object: &Object, header: &Header, json: &[u8]) {
        // No watch event would ever take another shard's parent out again.
        if self.shard.matches(|key| header.label(key)) {
            self.shared.contents.lock().record(object, header, json);
        }
    }

    pub fn record_deletion(&self, object: &Object) {
        self.shared.contents.lock().record_deletion(&object.name(), object.uid());
    }
}

impl Subscription {
    pub fn health(&self) -> Health {
        self.store.shared.health.borrow().clone()
    }

    pub async fn synced(&self) -> Result<(), ApiError> {
        if let Some(health) = self.health() {
            return health;
        }
        _ = tokio::time::timeout(
            SYNC_TIMEOUT,
            self.store.shared.health.subscribe().wait_for(Option::is_some),
        )
        .await;
        let late = || {
            Err(ApiError::unavailable(format!("the first list of {} has not ended", self.store.shared.kind)))
        };
        self.health().unwrap_or_else(late)
    }

    pub fn get(&self, name: &Name) -> Result<Option<Arc<Object>>, ApiError> {
        let packed = self.store.shared.contents.lock().get(name);
        packed.map(|packed| self.unpack(name.clone(), packed)).transpose()
    }

    fn unpack(&self, name: Name, packed: Arc<Packed>) -> Result<Arc<Object>, ApiError> {
        packed
            .unpack(ObjectKey { kind: self.store.shared.kind.clone(), name })
            .map(Arc::new)
            .map_err(malformed)
    }

    /// The parents that this subscriber follows.
    pub fn names(&self) -> Vec<Name> {
        self.store.shared.contents.lock().wanted_by(self.id)
    }

    pub async fn children_of(&self, rule: &str, parent: &Name) -> Result<Objects, ApiError> {
        self.synced().await?;
        let packed = self.store.shared.contents.lock().children_of(rule, parent);
        packed.into_iter().map(|(name, packed)| self.unpack(name, packed)).collect()
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.store.shared.contents.lock().unsubscribe(self.id);
    }
}
