//! The parents or the children of one kind, and who hears of changes to them.
//!
//! Lists, watch events and the replies to our own writes arrive in any order. A list makes every entry
//! [stale](Origin::Stale). From then on an entry is replaced only by a newer one, and a reply counts only if its
//! request began after that list and the watch has not passed it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;

use super::shard::{PassedOver, Shard};
use super::subscriber::{Candidate, Signature};
use super::{Event, Moment, Priority, Role, Store, Subscriber, WatchState};
use crate::cluster::header::Header;
use crate::object::tracking::{Owner, RULE_LABEL};
use crate::object::{Name, Object, Packed, Packer};

struct Entry {
    revision: u64,
    origin: Origin,
    /// Our own write has made this parent unwanted. It stays until the watch has that write too, or an earlier event
    /// would bring it back as it was.
    is_parting: bool,
    signature: Signature,
    /// For a child, this is `rule/namespace/name` of its parent.
    owner: Option<Arc<str>>,
    packed: Arc<Packed>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    /// It is from before the latest list began, and so its revision may belong to a history that was undone.
    Stale,
    /// The latest list had it, or the watch after that.
    Informer,
    Reply,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct SubscriberId(Moment);

pub struct Cache {
    role: Role,
    entries: HashMap<Name, Entry>,
    by_owner: BTreeSet<(Arc<str>, Name)>,
    packer: Packer,
    size: Gauge,
    list_began: Moment,
    /// For each scope, the newest revision that its list or watch has given. It is empty during a list.
    seen: HashMap<String, u64>,
    /// The UIDs of objects that we deleted, whose earlier events may still be on their way.
    deleted: HashSet<String>,
    subscribers: BTreeMap<SubscriberId, Subscriber>,
    /// Some parent was not kept, because no subscriber wanted it.
    has_passed_over: bool,
    shard: Option<Shard>,
    /// In a shard, these parents have gone since the last event, and their children are yet to follow.
    departed: Vec<Name>,
    others_children: PassedOver,
}

/// A child that is not cached, and its last known revision.
type Missing = (Name, u64);

impl Entry {
    fn satisfies(&self, test: impl FnOnce(&Header, &Candidate) -> bool) -> bool {
        let json = self.packed.json().unwrap_or_default();
        Header::parse(&json).is_ok_and(|header| test(&header, &Candidate::new(&header, &json)))
    }
}

impl Store for Mutex<Cache> {
    fn handle(&self, event: Event) {
        let mut cache = self.lock();
        match event {
            Event::ListBegan => cache.begin_list(),
            Event::Listed(header, json) => cache.listed(header, json),
            Event::ListEnded(revisions) => cache.end_list(revisions),
            Event::Applied { scope, header, json } => {
                cache.advance(scope, header);
                cache.put(header, json, Origin::Informer, Priority::Edited);
            }
            Event::Deleted { scope, header } => {
                cache.advance(scope, header);
                cache.deleted.remove(&*header.uid);
                if let Some(owner) = header.owner().and_then(Owner::parse).filter(|_| cache.shard.is_some()) {
                    cache.others_children.remove(&owner_key(owner.rule, owner.parent), &header.name());
                }
                cache.remove_unless_newer(header);
            }
            Event::StateChanged(_, WatchState::Failed(error)) if error.is_not_served() => {
                cache.remove_where(|_, _, _| true);
                cache.wake_all();
            }
            Event::StillNotServed => cache.remove_where(|_, _, _| true),
            // Passes fail for as long as the informer does, and each must say so, and then that it is over.
            Event::StateChanged(WatchState::Failed(_), WatchState::Failed(_)) => {}
            Event::StateChanged(WatchState::Failed(_), _) | Event::StateChanged(_, WatchState::Failed(_)) => {
                cache.wake_all();
            }
            Event::StateChanged(..) => {}
        }
        let departed = std::mem::take(&mut cache.departed);
        if let Some(shard) = cache.shard.clone().filter(|_| !departed.is_empty()) {
            // The caches of children look into this one.
            drop(cache);
            shard.evict_children_of(&departed);
        }
    }
}

impl Cache {
    /// `size` may count other caches too.
    pub fn new(role: Role, size: Gauge, shard: Option<Shard>) -> Self {
        let (entries, by_owner, packer, list_began, seen, deleted, subscribers, has_passed_over) =
            Default::default();
        Self {
            role,
            entries,
            by_owner,
            packer,
            size,
            list_began,
            seen,
            deleted,
            subscribers,
            has_passed_over,
            shard,
            departed: Vec::new(),
            others_children: PassedOver::default(),
        }
    }

    /// Also says whether the informer must list again to serve this subscriber.
    pub fn subscribe(&mut self, subscriber: Subscriber) -> (SubscriberId, bool) {
        let (id, needs_list) =
            (SubscriberId(Moment::now()), self.has_passed_over && !self.covers(&subscriber));
        self.subscribers.insert(id, subscriber);
        (id, needs_list)
    }

    /// Drops the parents that no other subscriber wants.
    pub fn unsubscribe(&mut self, id: SubscriberId) {
        let Some(gone) = self.subscribers.remove(&id) else { return };
        if self.role == Role::Parents && !self.subscribers.is_empty() && !self.covers(&gone) {
            let before = self.entries.len();
            self.remove_where(|cache, _, entry| {
                (entry.is_parting || gone.may_want(entry.signature))
                    && !entry.satisfies(|_, parent| cache.subscribers.values().any(|each| each.wants(parent)))
            });
            self.has_passed_over |= self.entries.len() < before;
        }
    }

    fn covers(&self, subscriber: &Subscriber) -> bool {
        self.subscribers.values().any(|known| known.covers(subscriber))
    }

    pub fn get(&self, name: &Name) -> Option<Arc<Packed>> {
        self.entries.get(name).map(|entry| entry.packed.clone())
    }

    /// Whether a list since `read_at` has shown that this version of an object is no longer part of its history.
    pub fn has_undone(&self, name: &Name, revision: u64, read_at: Moment) -> bool {
        self.list_began > read_at && self.entries.get(name).is_none_or(|entry| entry.revision < revision)
    }

    pub fn wanted_by(&self, id: SubscriberId) -> Vec<Name> {
        let Some(subscriber) = self.subscribers.get(&id) else { return Vec::new() };
        // Each entry is wanted by somebody, so often none has to be unpacked.
        let wants_all = self.subscribers.values().all(|other| subscriber.covers(other));
        let is_wanted = |entry: &Entry| {
            wants_all && !entry.is_parting
                || subscriber.may_want(entry.signature)
                    && entry.satisfies(|_, parent| subscriber.wants(parent))
        };
        let mut names: Vec<Name> =
            self.entries.iter().filter(|(_, entry)| is_wanted(entry)).map(|(name, _)| name.clone()).collect();
        names.sort();
        names
    }

    pub fn parents_named(&self, id: SubscriberId) -> Vec<Name> {
        let Some(subscriber) = self.subscribers.get(&id) else { return Vec::new() };
        let owners = self.by_owner.iter().filter_map(|(owner, _)| owner.split_once('/'));
        let mut parents: Vec<_> =
            owners.filter(|(rule, _)| subscriber.is_named(rule)).map(|(_, parent)| parent).collect();
        parents.dedup();
        parents.into_iter().map(Name::from).collect()
    }

    /// Fails with the children that must be [recovered](Self::recover) first. The owner is `rule/parent`.
    pub fn children_of(&self, owner: &str) -> Result<Vec<(Name, Arc<Packed>)>, Vec<Missing>> {
        let missing = self.shard.as_ref().map(|_| self.others_children.of(owner));
        match missing.filter(|missing| !missing.is_empty()) {
            Some(missing) => Err(missing),
            None => {
                Ok(self.owned_by(owner).filter_map(|name| Some((name.clone(), self.get(name)?))).collect())
            }
        }
    }

    fn owned_by<'a>(&'a self, owner: &'a str) -> impl Iterator<Item = &'a Name> {
        let from = self.by_owner.range((Arc::from(owner), Name::from(""))..);
        from.take_while(move |(found, _)| **found == *owner).map(|(_, name)| name)
    }

    /// Drops the children of a parent that has left this shard.
    pub fn evict_children_of(&mut self, parent: &Name) {
        if self.shard.as_ref().is_none_or(|shard| shard.has_parent(parent)) {
            return;
        }
        let rules = self.subscribers.values().flat_map(|subscriber| &subscriber.names);
        for owner in rules.map(|rule| owner_key(rule, parent.as_str())).collect::<Vec<_>>() {
            for name in self.owned_by(&owner).cloned().collect::<Vec<_>>() {
                if let Some(entry) = self.take(&name) {
                    self.others_children.insert(&owner, name, entry.revision);
                }
            }
        }
    }

    /// Takes in what a read that `began` then has found of a child that was missing.
    pub fn recover(
        &mut self,
        began: Moment,
        owner: &str,
        (name, missed): Missing,
        found: Option<(Header, &[u8])>,
    ) {
        // An event or a list that came during the read knows better.
        if began < self.list_began || !self.others_children.remove_at(owner, &name, missed) {
            return;
        }
        match found {
            Some((header, json)) if header.revision() > self.seen(&name) => {
                self.put(&header, json, Origin::Reply, Priority::Backlog)
            }
            Some((header, json)) if header.revision() == missed => {
                self.put(&header, json, Origin::Informer, Priority::Backlog)
            }
            _ => {}
        }
    }

    /// Takes in the reply to a request of our own, so that no later pass sees an older object.
    pub fn record(&mut self, began: Moment, object: &Object, header: &Header, json: &[u8]) {
        let (name, revision) = (object.name(), header.revision());
        if began < self.list_began {
            return;
        }
        if revision > self.seen(&name) {
            self.put(header, json, Origin::Reply, Priority::Edited);
        }
        let is_same =
            |entry: &&Entry| entry.origin != Origin::Stale && revision != 0 && entry.revision == revision;
        if let Some(entry) = self.entries.get(&name).filter(is_same) {
            entry.packed.learn(object);
        }
    }

    pub fn record_deletion(&mut self, began: Moment, name: &Name, uid: &str) {
        let is_cached =
            self.entries.get(name).is_some_and(|entry| entry.satisfies(|header, _| header.uid == uid));
        if is_cached && began > self.list_began {
            self.deleted.insert(uid.into());
            self.remove(name, 0);
        }
    }

    fn begin_list(&mut self) {
        self.list_began = Moment::now();
        self.entries.values_mut().for_each(|entry| entry.origin = Origin::Stale);
        self.seen.clear();
        self.others_children = PassedOver::default();
        self.deleted.clear();
    }

    fn listed(&mut self, header: &Header, json: &[u8]) {
        // After a restore, one revision can stand for two contents. A new default in a CRD has the same effect.
        let is_same = |entry: &Entry| {
            entry.revision == header.revision() && !entry.is_parting && entry.packed.is_same_as(json)
        };
        match self.entries.get_mut(&header.name()) {
            Some(entry) if is_same(entry) => entry.origin = Origin::Informer,
            _ => self.put(header, json, Origin::Informer, Priority::Backlog),
        }
    }

    /// A list sends no deletions, so what it left out is dropped here, unless we have written it since.
    fn end_list(&mut self, revisions: Vec<(String, u64)>) {
        self.seen = revisions.into_iter().collect();
        self.remove_where(|cache, name, entry| match entry.origin {
            Origin::Stale => true,
            Origin::Reply => entry.revision <= cache.seen(name),
            Origin::Informer => false,
        });
        // No event would end the entry of an object that went before the list was taken.
        self.deleted.clear();
    }

    fn seen(&self, name: &Name) -> u64 {
        self.seen.get("").or_else(|| self.seen.get(name.namespace())).copied().unwrap_or(0)
    }

    fn advance(&mut self, scope: &str, header: &Header) {
        if let Some(seen) = self.seen.get_mut(scope) {
            *seen = header.revision().max(*seen);
        }
    }

    fn put(&mut self, header: &Header, json: &[u8], origin: Origin, priority: Priority) {
        let (name, revision) = (header.name(), header.revision());
        let is_known = |entry: &&mut Entry| {
            let has_parted = entry.is_parting && origin == Origin::Informer && entry.revision == revision;
            entry.origin != Origin::Stale && revision != 0 && entry.revision >= revision && !has_parted
        };
        if let Some(entry) = self.entries.get_mut(&name).filter(is_known) {
            if origin == Origin::Informer {
                entry.origin = origin;
            }
        } else if !self.deleted.contains(&*header.uid) {
            match self.role {
                Role::Parents => self.put_parent(name, header, json, origin, priority),
                _ => self.put_child(name, header, json, origin, priority),
            }
        }
    }

    fn put_parent(&mut self, name: Name, header: &Header, json: &[u8], origin: Origin, priority: Priority) {
        let (parent, revision) = (Candidate::new(header, json), header.revision());
        let signature = Signature::of(header.words());
        let (wanting, others): (Vec<_>, Vec<_>) =
            self.subscribers.values().partition(|each| each.may_want(signature) && each.wants(&parent));
        let is_parting = wanting.is_empty();
        self.has_passed_over |= is_parting;
        if is_parting && !(origin == Origin::Reply && self.entries.contains_key(&name)) {
            return self.remove(&name, revision);
        }
        let entry = Entry {
            revision,
            origin,
            is_parting,
            signature,
            owner: None,
            packed: self.packer.pack("", json),
        };
        if self.entries.insert(name.clone(), entry).is_none() {
            self.size.inc();
        }
        wanting.iter().for_each(|each| each.tell(|handler| handler.wake(&name, priority, revision)));
        for other in others.iter().filter(|other| !wanting.iter().any(|each| each.shares_handler(other))) {
            other.tell(|handler| handler.lose(&name));
        }
    }

    fn put_child(&mut self, name: Name, header: &Header, json: &[u8], origin: Origin, priority: Priority) {
        let (marked, revision) = (header.owner().and_then(Owner::parse), header.revision());
        if header.label(RULE_LABEL).is_none() {
            return self.remove(&name, revision);
        }
        let owner = marked.as_ref().map(|owner| owner_key(owner.rule, owner.parent));
        if let (Some(shard), Some(marked), Some(owner)) = (&self.shard, &marked, &owner) {
            if !shard.has_parent(&marked.parent.into()) {
                self.remove(&name, revision);
                return self.others_children.insert(owner, name, revision);
            }
            self.others_children.remove(owner, &name);
        }
        let family = marked.map_or(String::new(), |owner| format!("{}/{}", owner.rule, owner.step));
        let before = self.take(&name).and_then(|entry| entry.owner);
        // A child that has lost its annotation stays with its parent, which puts it back.
        let owner = owner.or_else(|| before.clone());
        self.by_owner.extend(owner.clone().map(|owner| (owner, name.clone())));
        let packed = self.packer.pack(&family, json);
        self.entries.insert(
            name,
            Entry {
                revision,
                origin,
                is_parting: false,
                signature: Signature::default(),
                owner: owner.clone(),
                packed,
            },
        );
        self.size.inc();
        for owner in owner.iter().chain(before.iter().filter(|before| Some(*before) != owner.as_ref())) {
            self.wake_owner(owner, priority.max(Priority::Affected), revision);
        }
    }

    fn remove_unless_newer(&mut self, header: &Header) {
        let name = header.name();
        if self.entries.get(&name).is_some_and(|entry| entry.revision <= header.revision()) {
            self.remove(&name, header.revision());
        }
    }

    fn remove_where(&mut self, test: impl Fn(&Self, &Name, &Entry) -> bool) {
        let found = self.entries.iter().filter(|(name, entry)| test(self, name, entry));
        for name in found.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.remove(&name, 0);
        }
    }

    fn remove(&mut self, name: &Name, revision: u64) {
        match (self.take(name), self.role) {
            (Some(Entry { owner: Some(owner), revision: last, .. }), _) => {
                // A pass that makes and deletes a record, as each failed call does, knows the echo by this revision.
                let revision = if crate::object::parent_record::is_name(name) { last } else { revision };
                self.wake_owner(&owner, Priority::Affected, revision)
            }
            (Some(_), Role::Parents) => {
                self.departed.extend(self.shard.as_ref().map(|_| name.clone()));
                self.subscribers.values().for_each(|subscriber| subscriber.tell(|handler| handler.lose(name)))
            }
            _ => {}
        }
    }

    fn take(&mut self, name: &Name) -> Option<Entry> {
        let entry = self.entries.remove(name)?;
        if let Some(owner) = &entry.owner {
            self.by_owner.remove(&(owner.clone(), name.clone()));
        }
        self.size.dec();
        Some(entry)
    }

    fn wake_owner(&self, owner: &str, priority: Priority, revision: u64) {
        let Some((rule, parent)) = owner.split_once('/') else { return };
        for subscriber in self.subscribers.values().filter(|subscriber| subscriber.is_named(rule)) {
            subscriber.tell(|handler| handler.wake(&parent.into(), priority, revision));
        }
    }

    fn wake_all(&self) {
        self.subscribers.values().for_each(|subscriber| subscriber.tell(|handler| handler.wake_all()));
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        self.size.dec_by(self.entries.len().try_into().unwrap_or_default());
    }
}

fn owner_key(rule: &str, parent: &str) -> Arc<str> {
    [rule, parent].join("/").into()
}
