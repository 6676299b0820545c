//! A cache that rules share, and one rule's view of it.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::cache::{Cache, SubscriberId};
use super::shard::Shard;
use super::{ApiSource, Informer, Moment, Role, Subscriber, WatchState};
use crate::cluster::Cluster;
use crate::cluster::api::malformed;
use crate::cluster::header::Header;
use crate::object::{ApiError, ErrorClass, Kind, Name, Object, ObjectKey, Packed, Query, Selector, revision};
use crate::plan::Objects;

/// So many children of a parent that has moved to this shard are read at a time.
const CONCURRENT_READS: usize = 8;

/// It lives, and its informer runs, for as long as some rule subscribes to it.
pub struct SharedCache {
    cluster: Arc<Cluster>,
    kind: Kind,
    /// The server filters the lists and watches by this.
    shard: Selector,
    informer: Informer<Mutex<Cache>>,
}

pub struct Subscription {
    shared: Arc<SharedCache>,
    id: SubscriberId,
}

impl SharedCache {
    pub fn start(cluster: &Arc<Cluster>, kind: &Kind, role: Role) -> Arc<Self> {
        let shard = cluster.options.shard.as_deref().filter(|_| role == Role::Parents);
        let shard = shard.and_then(|text| text.parse().ok()).unwrap_or_default();
        let source = ApiSource { cluster: cluster.clone(), kind: kind.clone(), role, scope: None };
        let stats = cluster.api.stats();
        let others = cluster.options.shard.as_ref().map(|_| Shard(Arc::downgrade(cluster)));
        let cache = Mutex::new(Cache::new(role, stats.cached(kind, role), others));
        let informer = Informer::start(source, cache, stats.watch(kind, role), cluster.changes.clone());
        Arc::new(Self { cluster: cluster.clone(), kind: kind.clone(), shard, informer })
    }

    pub fn subscribe(self: Arc<Self>, subscriber: Subscriber) -> Subscription {
        let (id, needs_list) = self.informer.store().lock().subscribe(subscriber);
        if needs_list {
            self.informer.relist();
        }
        Subscription { shared: self, id }
    }

    /// Takes in the reply to a request that began at that moment.
    pub fn record(&self, began: Moment, object: &Object, header: &Header, json: &[u8]) {
        // No watch event would ever take another shard's parent out again.
        if self.shard.matches(|key| header.label(key)) {
            self.informer.store().lock().record(began, object, header, json);
        }
    }

    pub fn record_deletion(&self, began: Moment, object: &Object) {
        self.informer.store().lock().record_deletion(began, &object.name(), object.uid());
    }

    pub async fn synced(&self) -> Result<(), ApiError> {
        self.informer.synced().await
    }

    pub fn has(&self, name: &Name) -> bool {
        self.informer.store().lock().get(name).is_some()
    }

    pub fn evict_children_of(&self, parent: &Name) {
        self.informer.store().lock().evict_children_of(parent);
    }

    /// Reads a child that was passed over at this revision, since its parent was in another shard.
    async fn recover(&self, owner: &str, name: Name, revision: u64) -> Result<(), ApiError> {
        let (began, key) = (Moment::now(), ObjectKey { kind: self.kind.clone(), name });
        let json = self.cluster.fetch_with(&Query::one(&key), None, |json| Ok(json.to_vec())).await?.pop();
        let found =
            json.as_deref().map(|json| Header::parse(json).map(|header| (header, json))).transpose()?;
        self.informer.store().lock().recover(began, owner, (key.name, revision), found);
        Ok(())
    }
}

impl Subscription {
    fn cache(&self) -> parking_lot::MutexGuard<'_, Cache> {
        self.shared.informer.store().lock()
    }

    pub fn state(&self) -> WatchState {
        self.shared.informer.state()
    }

    pub async fn synced(&self) -> Result<(), ApiError> {
        self.shared.synced().await
    }

    pub fn get(&self, name: &Name) -> Result<Option<Arc<Object>>, ApiError> {
        let packed = self.cache().get(name);
        packed.map(|packed| self.unpack(name.clone(), packed)).transpose()
    }

    /// Fails with a conflict if the cluster has gone back to before this object, as it was read at that moment.
    pub async fn confirm(&self, object: &Object, read_at: Moment) -> Result<(), ApiError> {
        self.synced().await?;
        if self.cache().has_undone(&object.name(), revision(object.resource_version()), read_at) {
            return Err(ApiError::new(ErrorClass::Conflict, "the parent is no longer as the pass found it"));
        }
        Ok(())
    }

    fn unpack(&self, name: Name, packed: Arc<Packed>) -> Result<Arc<Object>, ApiError> {
        packed.unpack(ObjectKey { kind: self.shared.kind.clone(), name }).map(Arc::new).map_err(malformed)
    }

    /// The parents that this subscriber follows.
    pub fn names(&self) -> Vec<Name> {
        self.cache().wanted_by(self.id)
    }

    /// The parents that this subscriber's children name.
    pub fn parents_named(&self) -> Vec<Name> {
        self.cache().parents_named(self.id)
    }

    pub async fn children_of(&self, rule: &str, parent: &Name) -> Result<Objects, ApiError> {
        let owner = format!("{rule}/{parent}");
        // A list that begins during the reads makes them void, so they get a second try.
        for _ in 0..3 {
            self.synced().await?;
            let children = self.cache().children_of(&owner);
            match children {
                Ok(packed) => {
                    return packed.into_iter().map(|(name, packed)| self.unpack(name, packed)).collect();
                }
                Err(missing) => {
                    let reads = stream::iter(missing)
                        .map(|(name, revision)| self.shared.recover(&owner, name, revision));
                    // It is boxed, so that every other pass does not carry these futures.
                    Box::pin(reads.buffer_unordered(CONCURRENT_READS).try_collect::<()>()).await?;
                }
            }
        }
        Err(ApiError::new(ErrorClass::Conflict, "the parent has left this shard"))
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.cache().unsubscribe(self.id);
    }
}
