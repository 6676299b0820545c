//! The parents or the children of one kind, and who hears of changes to them.
//!
//! Lists, watch events and the replies to our own writes arrive in any order. A list makes every entry
//! [stale](Origin::Stale). From then on an entry is replaced only by a newer one, and a reply counts only if its
//! request began after that list and the watch has not passed it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;

use super::{Event, EventHandler, Moment, Priority, Role, Store, WatchState};
use crate::cluster::header::Header;
use crate::object::tracking::{self, Owner, RULE_LABEL};
use crate::object::{Name, Object, Packed, Packer, Selector};

struct Entry {
    revision: u64,
    origin: Origin,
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

pub struct Subscriber {
    /// The rule's names, former ones included.
    names: Vec<String>,
    finalizers: Vec<String>,
    selector: Selector,
    handler: Weak<dyn EventHandler>,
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
}

impl Subscriber {
    pub fn new(names: Vec<String>, selector: Selector, handler: Weak<dyn EventHandler>) -> Self {
        Self {
            finalizers: names.iter().map(|name| tracking::finalizer(name)).collect(),
            names,
            selector,
            handler,
        }
    }

    fn wants(&self, parent: &Header) -> bool {
        self.selector.matches(|key| parent.label(key))
            || self.finalizers.iter().any(|name| parent.has_finalizer(name))
            || parent.label(tracking::HELD).is_some_and(|rule| self.names.iter().any(|name| name == rule))
    }

    /// Whether it wants all that the other does, whatever the objects are.
    fn covers(&self, other: &Self) -> bool {
        self.selector.is_empty() || self.names == other.names && self.selector == other.selector
    }

    fn tell(&self, tell: impl FnOnce(&dyn EventHandler)) {
        if let Some(handler) = self.handler.upgrade() {
            tell(&*handler);
        }
    }
}

impl Entry {
    fn has_header(&self, test: impl FnOnce(&Header) -> bool) -> bool {
        self.packed.json().is_ok_and(|json| Header::parse(&json).is_ok_and(|header| test(&header)))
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
    }
}

impl Cache {
    /// `size` may count other caches too.
    pub fn new(role: Role, size: Gauge) -> Self {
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
            self.remove_where(|cache, _, entry| !entry.has_header(|header| cache.wants(header)));
            self.has_passed_over |= self.entries.len() < before;
        }
    }

    fn covers(&self, subscriber: &Subscriber) -> bool {
        self.subscribers.values().any(|known| known.covers(subscriber))
    }

    /// The versions of a rule share a handler during a roll-out, and may differ in their selectors.
    fn is_wanted_for(&self, subscriber: &Subscriber, header: &Header) -> bool {
        self.subscribers
            .values()
            .any(|other| other.handler.ptr_eq(&subscriber.handler) && other.wants(header))
    }

    fn wants(&self, header: &Header) -> bool {
        match self.role {
            Role::Parents => self.subscribers.values().any(|subscriber| subscriber.wants(header)),
            _ => header.label(RULE_LABEL).is_some(),
        }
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
        let is_wanted = |entry: &Entry| {
            subscriber.selector.is_empty() || entry.has_header(|header| subscriber.wants(header))
        };
        let mut names: Vec<Name> =
            self.entries.iter().filter(|(_, entry)| is_wanted(entry)).map(|(name, _)| name.clone()).collect();
        names.sort();
        names
    }

    pub fn children_of(&self, rule: &str, parent: &Name) -> Vec<(Name, Arc<Packed>)> {
        let owner: Arc<str> = format!("{rule}/{parent}").into();
        let owned =
            self.by_owner.range((owner.clone(), Name::from(""))..).take_while(|(found, _)| *found == owner);
        owned.filter_map(|(_, name)| Some((name.clone(), self.get(name)?))).collect()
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
            self.entries.get(name).is_some_and(|entry| entry.has_header(|header| header.uid == uid));
        if is_cached && began > self.list_began {
            self.deleted.insert(uid.into());
            self.remove(name, 0);
        }
    }

    fn begin_list(&mut self) {
        self.list_began = Moment::now();
        self.entries.values_mut().for_each(|entry| entry.origin = Origin::Stale);
        self.seen.clear();
        self.deleted.clear();
    }

    fn listed(&mut self, header: &Header, json: &[u8]) {
        // After a restore, one revision can stand for two contents. A new default in a CRD has the same effect.
        let is_same = |entry: &Entry| {
            entry.revision == header.revision()
                && entry.packed.json().is_ok_and(|known| is_same_object(&known, json))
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
        let is_known =
            |entry: &&mut Entry| entry.origin != Origin::Stale && revision != 0 && entry.revision >= revision;
        if let Some(entry) = self.entries.get_mut(&name).filter(is_known) {
            if origin == Origin::Informer {
                entry.origin = origin;
            }
            return;
        }
        if self.deleted.contains(&*header.uid) {
            return;
        }
        if !self.wants(header) {
            self.has_passed_over = self.role == Role::Parents;
            return self.remove(&name, revision);
        }
        let marked = header.owner().and_then(Owner::parse).filter(|_| self.role == Role::Children);
        let family = marked.as_ref().map_or(String::new(), |owner| format!("{}/{}", owner.rule, owner.step));
        let before = self.take(&name).and_then(|entry| entry.owner);
        // A child that has lost its annotation stays with its parent, which puts it back.
        let owner =
            marked.map(|owner| format!("{}/{}", owner.rule, owner.parent).into()).or_else(|| before.clone());
        self.by_owner.extend(owner.clone().map(|owner| (owner, name.clone())));
        let packed = self.packer.pack(&family, json);
        self.entries.insert(name.clone(), Entry { revision, origin, owner: owner.clone(), packed });
        self.size.inc();
        for owner in owner.iter().chain(before.iter().filter(|before| Some(*before) != owner.as_ref())) {
            self.wake_owner(owner, priority.max(Priority::Affected), revision);
        }
        for subscriber in self.subscribers.values().filter(|_| self.role == Role::Parents) {
            subscriber.tell(|handler| match subscriber.wants(header) {
                true => handler.wake(&name, priority, revision),
                false if self.is_wanted_for(subscriber, header) => {}
                false => handler.lose(&name),
            });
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
            (Some(Entry { owner: Some(owner), .. }), _) => {
                self.wake_owner(&owner, Priority::Affected, revision)
            }
            (Some(_), Role::Parents) => {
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
        for subscriber in
            self.subscribers.values().filter(|subscriber| subscriber.names.iter().any(|name| name == rule))
        {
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

/// An item of a list of a built-in kind lacks the `kind` and `apiVersion` that open the same object elsewhere.
fn is_same_object(cached: &[u8], listed: &[u8]) -> bool {
    cached.trim_ascii_end().ends_with(listed.get(1..).unwrap_or(listed))
}
