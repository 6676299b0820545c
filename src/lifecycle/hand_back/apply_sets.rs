//! Keeps a parent's ApplySet annotations complete. They tell the heir in which kinds and namespaces to look for children to prune.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Map, json};

use super::{CONCURRENCY, HandBack};
use crate::cluster::{MERGE_PATCH, Url};
use crate::object::provenance::{self, Provenance};
use crate::object::{ApiError, ErrorClass, Name, Object};

const PART_OF: &str = "applyset.kubernetes.io/part-of";
const LISTS: [&str; 2] =
    ["applyset.kubernetes.io/contains-group-kinds", "applyset.kubernetes.io/additional-namespaces"];

impl HandBack<'_> {
    pub async fn complete_apply_sets(&self, children: &[(Url, Arc<Object>)]) -> Result<(), ApiError> {
        let mut sets = BTreeMap::<Name, [BTreeSet<String>; 2]>::new();
        for (_, child) in children.iter().filter(|(_, child)| child.label(PART_OF).is_some()) {
            let marks = Provenance::of(child);
            let owner = provenance::owner(child, marks.as_ref()).map(|owner| owner.parent);
            // Whoever can write the child can write this name, and it must not address anything else.
            let Some(parent) = owner.filter(|name| Name::is_address(name)) else {
                continue;
            };
            let (parent, name) = (Name::from(parent), child.name());
            let is_far = !["", parent.namespace()].contains(&name.namespace());
            let [kinds, namespaces] = sets.entry(parent).or_default();
            kinds.insert(child.kind().with_group());
            namespaces.extend(is_far.then(|| name.namespace().into()));
        }
        let writes =
            stream::iter(sets).map(async |(parent, lists)| match self.add_to(&parent, lists).await {
                Err(error) if error.class == ErrorClass::NotFound => Ok(()),
                outcome => outcome,
            });
        writes.buffer_unordered(CONCURRENCY).try_collect().await
    }

    async fn add_to(&self, parent: &Name, lists: [BTreeSet<String>; 2]) -> Result<(), ApiError> {
        let (api, kind) = (self.cluster.api(), &self.rule.parent.kind);
        let url = Url::object(kind, &self.cluster.kind(kind).await?, parent);
        let live = Object::parse(kind, &api.get(&url).await?).map_err(ApiError::unavailable)?;
        let whole = |(key, mut list): (&str, BTreeSet<String>)| {
            let known = live.annotation(key).unwrap_or_default().split(',');
            list.extend(known.filter(|entry| !entry.is_empty()).map(Into::into));
            (key.into(), Vec::from_iter(list).join(",").into())
        };
        let annotations: Map<_, _> = LISTS.into_iter().zip(lists).map(whole).collect();
        let patch = json!({"metadata": {"annotations": annotations}});
        api.patch(&self.for_write(&url), MERGE_PATCH, &patch).await.map(|_| ())
    }
}
