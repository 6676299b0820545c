//! The objects of the in-memory server, indexed so that no request looks at all of them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use crate::object::{Kind, Name, Object, ObjectKey, Query, Target, hash_of, items};

#[derive(Clone, Default)]
pub struct Store {
    objects: BTreeMap<ObjectKey, Arc<Object>>,
    /// The key is the hash of a [`Tag`]. Each reader tests what it finds, so a collision does no harm.
    index: HashMap<u64, BTreeSet<ObjectKey>>,
}

/// Something by which an object can be found.
#[derive(Clone, Copy, Hash)]
pub enum Tag<'a> {
    Name(&'a str),
    Namespace(&'a str),
    Uid(&'a str),
    Owner(&'a str),
    LabelValue(&'a str),
}

fn tags_of(object: &Object) -> Vec<u64> {
    let (name, metadata) = (object.name(), &object.value()["metadata"]);
    let owners = items(&metadata["ownerReferences"]).iter().filter_map(|owner| owner["uid"].as_str());
    let labels = metadata["labels"].as_object().into_iter().flatten().filter_map(|(_, value)| value.as_str());
    let own = [Tag::Name(name.name()), Tag::Namespace(name.namespace()), Tag::Uid(object.uid())];
    own.into_iter().chain(owners.map(Tag::Owner)).chain(labels.map(Tag::LabelValue)).map(hash_of).collect()
}

fn first_of(kind: &Kind) -> ObjectKey {
    ObjectKey { kind: kind.clone(), name: Name::new("", "") }
}

impl Store {
    pub fn get(&self, key: &ObjectKey) -> Option<&Arc<Object>> {
        self.objects.get(key)
    }

    pub fn insert(&mut self, key: ObjectKey, object: Arc<Object>) {
        self.remove(&key);
        tags_of(&object)
            .into_iter()
            .for_each(|tag| _ = self.index.entry(tag).or_default().insert(key.clone()));
        self.objects.insert(key, object);
    }

    pub fn remove(&mut self, key: &ObjectKey) -> Option<Arc<Object>> {
        let gone = self.objects.remove(key)?;
        tags_of(&gone).iter().for_each(|tag| _ = self.index.get_mut(tag).map(|keys| keys.remove(key)));
        Some(gone)
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.objects.values()
    }

    pub fn of_kind<'a>(&'a self, kind: &'a Kind) -> impl Iterator<Item = &'a Arc<Object>> {
        self.objects
            .range(first_of(kind)..)
            .take_while(move |(key, _)| key.kind == *kind)
            .map(|(_, object)| object)
    }

    /// Lists the objects that may have this tag, in the order of their keys.
    pub fn tagged<'a>(&'a self, tag: Tag) -> impl Iterator<Item = &'a Arc<Object>> + use<'a> {
        self.index.get(&hash_of(tag)).into_iter().flatten().filter_map(|key| self.get(key))
    }

    /// Lists the objects of a kind that may have all these tags. It goes by the rarest.
    pub fn candidates<'a>(
        &'a self,
        kind: &'a Kind,
        tags: impl IntoIterator<Item = Tag<'a>>,
    ) -> Vec<&'a Arc<Object>> {
        match tags
            .into_iter()
            .map(|tag| self.index.get(&hash_of(tag)))
            .min_by_key(|keys| keys.map(BTreeSet::len))
        {
            None => self.of_kind(kind).collect(),
            Some(keys) => {
                let keys = keys.into_iter().flat_map(|keys| keys.range(first_of(kind)..));
                keys.take_while(|key| key.kind == *kind).filter_map(|key| self.get(key)).collect()
            }
        }
    }
}

/// Lists the tags that every answer to a query has. A conversion between versions changes none of them.
pub fn tags_for(query: &Query) -> Vec<Tag<'_>> {
    let mut tags = Vec::from_iter((!query.namespace.is_empty()).then_some(Tag::Namespace(&query.namespace)));
    match &query.target {
        Target::Name(name) => tags.push(Tag::Name(name)),
        Target::Selector(selector) => tags.extend(selector.required_values().map(Tag::LabelValue)),
    }
    tags
}
