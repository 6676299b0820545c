//! The objects in a store, and who hears of changes to them.
//!
//! Lists, watch events and the replies to our own writes arrive in any order. Revisions put them right:
//! an entry is only ever replaced by a newer one, and a reply counts only while the watch is behind it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Weak};

use super::Role;
use crate::cluster::header::Header;
use crate::cluster::{EventHandler, Priority};
use crate::object::tracking::{self, Owner, RULE_LABEL};
use crate::object::{Name, Object, Packed, Packer, Selector};

struct Entry {
    revision: u64,
    /// For a child: `rule/namespace/name` of its parent.
    owner: Option<Arc<str>>,
    packed: Arc<Packed>,
}

struct Subscriber {
    /// The rule's names, and the finalizer of each.
    names: Vec<String>,
    finalizers: Vec<String>,
    selector: Selector,
    handler: Weak<dyn EventHandler>,
}

pub struct Contents {
    role: Role,
    entries: HashMap<Name, Entry>,
    by_owner: BTreeSet<(Arc<str>, Name)>,
    packer: Packer,
    /// For each watched namespace (`""` for all), the newest revision that its list or watch has given.
    seen: HashMap<String, u64>,
    /// Objects that we deleted, by UID, whose earlier events may still be on their way.
    deleted: HashMap<String, Name>,
    subscribers: BTreeMap<u64, Subscriber>,
    next_id: u64,
    /// Some parent was not kept, because no subscriber wanted it.
    passed_over: bool,
}

impl Subscriber {
    fn wants(&self, parent: &Header) -> bool {
        self.selector.matches(|key| parent.label(key))
            || self.finalizers.iter().any(|name| parent.has_finalizer(name))
    }

    fn tell(&self, tell: impl FnOnce(&dyn EventHandler)) {
        if let Some(handler) = self.handler.upgrade() {
            tell(&*handler);
        }
    }
}

fn is_in(scope: &str, name: &Name) -> bool {
    scope.is_empty() || name.namespace() == scope
}

impl Contents {
    pub fn new(role: Role) -> Self {
        Self {
            role,
            entries: HashMap::new(),
            by_owner: BTreeSet::new(),
            packer: Packer::default(),
            seen: HashMap::new(),
            deleted: HashMap::new(),
            subscribers: BTreeMap::new(),
            next_id: 0,
            passed_over: false,
        }
    }

    /// Also says whether the store must list again to serve this subscriber.
    pub fn subscribe(
        &mut self,
        names: Vec<String>,
        selector: Selector,
        handler: Weak<dyn EventHandler>,
    ) -> (u64, bool) {
        let is_served = self
            .subscribers
            .values()
            .any(|known| known.selector.is_empty() || known.names == names && known.selector == selector);
        self.next_id += 1;
        let finalizers = names.iter().map(|name| tracking::finalizer(name)).collect();
        self.subscribers.insert(self.next_id, Subscriber { names, finalizers, selector, handler });
        (self.next_id, self.passed_over && !is_served)
    }

    pub fn unsubscribe(&mut self, id: u64) {
        self.subscribers.remove(&id);
    }

    pub fn get(&self, name: &Name) -> Option<Arc<Packed>> {
        self.entries.get(name).map(|entry| entry.packed.clone())
    }

    pub fn wanted_by(&self, id: u64) -> Vec<Name> {
        let Some(subscriber) = self.subscribers.get(&id) else { return Vec::new() };
        let is_wanted = |entry: &Entry| {
            subscriber.selector.is_empty()
                || entry
                    .packed
                    .json()
                    .is_ok_and(|json| Header::parse(&json).is_ok_and(|header| subscriber.wants(&header)))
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

    pub fn listed(&mut self, header: &Header, json: &[u8]) {
        self.put(header, json, Priority::Backlog);
    }

    /// A list sends no deletions, so what it left out is dropped here, unless we wrote it since.
    pub fn list_ended(&mut self, scope: &str, revision: u64, present: &HashSet<Name>) {
        let absent = self.entries.iter().filter(|(name, entry)| {
            is_in(scope, name) && !present.contains(name) && entry.revision <= revision
        });
        for name in absent.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.remove(&name, 0);
        }
        self.deleted.retain(|_, name| !is_in(scope, name) || present.contains(name));
        self.seen.insert(scope.into(), revision);
    }

    pub fn watched(&mut self, scope: &str, header: &Header, json: &[u8], is_deleted: bool) {
        if let Some(seen) = self.seen.get_mut(scope) {
            *seen = header.revision().max(*seen);
        }
        if is_deleted {
            self.deleted.remove(&*header.uid);
            self.remove_unless_newer(header);
        } else {
            self.put(header, json, Priority::Edited);
        }
    }

    pub fn record(&mut self, object: &Object, header: &Header, json: &[u8]) {
        let (name, revision) = (object.name(), header.revision());
        let seen = self.seen.get("").or_else(|| self.seen.get(name.namespace()));
        if revision > seen.copied().unwrap_or(0) {
            self.put(header, json, Priority::Edited);
        }
        if let Some(entry) =
            self.entries.get(&name).filter(|entry| revision != 0 && entry.revision == revision)
        {
            entry.packed.learn(object);
        }
    }

    pub fn record_deletion(&mut self, name: &Name, uid: &str) {
        let json = self.entries.get(name).and_then(|entry| entry.packed.json().ok());
        if json.is_some_and(|json| Header::parse(&json).is_ok_and(|header| header.uid == uid)) {
            self.deleted.insert(uid.into(), name.clone());
            self.remove(name, 0);
        }
    }

    pub fn clear(&mut self) {
        for name in self.entries.keys().cloned().collect::<Vec<_>>() {
            self.remove(&name, 0);
        }
        self.deleted.clear();
    }

    /// Every pass that failed for want of this store can now go on.
    pub fn recovered(&self) {
        self.subscribers.values().for_each(|subscriber| subscriber.tell(|handler| handler.wake_all()));
    }

    fn put(&mut self, header: &Header, json: &[u8], priority: Priority) {
        let (name, revision) = (header.name(), header.revision());
        let is_old = revision != 0 && self.entries.get(&name).is_some_and(|entry| entry.revision >= revision);
        if is_old || self.deleted.contains_key(&*header.uid) {
            return;
        }
        let is_wanted = match self.role {
            Role::Parents => self.subscribers.values().any(|subscriber| subscriber.wants(header)),
            Role::Children => header.label(RULE_LABEL).is_some(),
        };
        if !is_wanted {
            self.passed_over = self.role == Role::Parents;
            return self.remove_unless_newer(header);
        }
        let marked = header.owner().and_then(Owner::parse).filter(|_| self.role == Role::Children);
        let family = marked.as_ref().map_or(String::new(), |owner| format!("{}/{}", owner.rule, owner.step));
        let before = self.take(&name).and_then(|entry| entry.owner);
        // A child that has lost its annotation stays with its parent, which puts it back.
        let owner =
            marked.map(|owner| format!("{}/{}", owner.rule, owner.parent).into()).or_else(|| before.clone());
        self.by_owner.extend(owner.clone().map(|owner| (owner, name.clone())));
        self.entries.insert(
            name.clone(),
            Entry { revision, owner: owner.clone(), packed: self.packer.pack(&family, json) },
        );
        match self.role {
            Role::Parents => self.subscribers.values().for_each(|subscriber| {
                subscriber.tell(|handler| {
                    if subscriber.wants(header) {
                        handler.wake(&name, priority, revision)
                    } else {
                        handler.lose(&name)
                    }
                });
            }),
            Role::Children => {
                for owner in
                    owner.iter().chain(before.iter().filter(|before| Some(*before) != owner.as_ref()))
                {
                    self.wake_owner(owner, priority.max(Priority::Affected), revision);
                }
            }
        }
    }

    fn remove_unless_newer(&mut self, header: &Header) {
        let name = header.name();
        if self.entries.get(&name).is_some_and(|entry| entry.revision <= header.revision()) {
            self.remove(&name, header.revision());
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
}
