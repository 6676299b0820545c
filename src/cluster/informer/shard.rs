//! Keeps other shards' children out of this one's caches.
//!
//! A child has no label for its shard, so the server sends them all. One whose parent is not cached here is only
//! noted by name. If that parent moves here, its first pass reads those children from the server.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use super::{Role, SharedCache};
use crate::cluster::Cluster;
use crate::object::{Name, hash_of};

/// What one cache of a shard needs from the others.
#[derive(Clone)]
pub struct Shard(pub Weak<Cluster>);

/// The revision of each child that was passed over, by a hash of its `rule/parent` and its name.
#[derive(Default)]
pub struct PassedOver(BTreeMap<(u64, Name), u64>);

impl Shard {
    fn caches(&self, role: Role) -> Vec<Arc<SharedCache>> {
        let Some(cluster) = self.0.upgrade() else { return Vec::new() };
        let caches = cluster.caches.lock();
        caches
            .iter()
            .filter(|((_, found), _)| *found == role)
            .filter_map(|(_, cache)| cache.upgrade())
            .collect()
    }

    /// A parent of any kind will do, since a child that is kept in vain costs only memory.
    pub fn has_parent(&self, name: &Name) -> bool {
        self.caches(Role::Parents).iter().any(|parents| parents.has(name))
    }

    /// Children that were listed before their parents would each have to be read again.
    pub async fn wait_for_parents(&self) {
        for parents in self.caches(Role::Parents) {
            _ = parents.synced().await;
        }
    }

    /// The caller may hold no cache's lock.
    pub fn evict_children_of(&self, parents: &[Name]) {
        for children in self.caches(Role::Children) {
            parents.iter().for_each(|parent| children.evict_children_of(parent));
        }
    }
}

impl PassedOver {
    pub fn insert(&mut self, owner: &str, name: Name, revision: u64) {
        self.0.insert((hash_of(owner), name), revision);
    }

    pub fn remove(&mut self, owner: &str, name: &Name) {
        self.0.remove(&(hash_of(owner), name.clone()));
    }

    /// Removes a child only if it is still at this revision, and says whether it was.
    pub fn remove_at(&mut self, owner: &str, name: &Name, revision: u64) -> bool {
        let key = (hash_of(owner), name.clone());
        self.0.get(&key) == Some(&revision) && self.0.remove(&key).is_some()
    }

    pub fn of(&self, owner: &str) -> Vec<(Name, u64)> {
        let owner = hash_of(owner);
        let found = self.0.range((owner, Name::from(""))..).take_while(|((found, _), _)| *found == owner);
        found.map(|((_, name), revision)| (name.clone(), *revision)).collect()
    }
}
