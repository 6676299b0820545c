//! Gives a rule's children back to the controller that its `takeOver` names.

use std::sync::Arc;

use futures::{StreamExt, stream};
use serde_json::{Map, Value, json};

use super::release::{CONCURRENCY, MAX_CONFLICTS};
use crate::cluster::{Cluster, MERGE_PATCH, Url, hand_over};
use crate::object::provenance::Provenance;
use crate::object::{ApiError, ErrorClass, Kind, KindInfo, Object, ObjectKey, items, tracking};
use crate::rule::Rule;

pub struct HandBack<'a> {
    pub cluster: &'a Cluster,
    pub rule: &'a Rule,
    /// The field manager that the children's fields go to.
    pub heir: &'a str,
    pub dry_run: bool,
}

impl HandBack<'_> {
    pub async fn of_kind(&self, kind: &Kind) -> Result<Vec<(ObjectKey, Result<(), ApiError>)>, ApiError> {
        let info = match self.cluster.kind(kind).await {
            Err(error) if error.class == ErrorClass::NotServed => return Ok(Vec::new()),
            info => info?,
        };
        let selector =
            format!("{} in ({})", tracking::RULE_LABEL, Vec::from_iter(self.rule.names()).join(","));
        let is_no_copy =
            |object: &Object| Provenance::of(object).is_none_or(|provenance| provenance.describes(object));
        let children = self.cluster.metadata(kind, &info, &selector, is_no_copy).await?;
        let outcomes = stream::iter(children).map(|child| self.one(kind, &info, child));
        Ok(outcomes.buffered(CONCURRENCY).collect().await)
    }

    async fn one(
        &self,
        kind: &Kind,
        info: &KindInfo,
        child: Arc<Object>,
    ) -> (ObjectKey, Result<(), ApiError>) {
        let outcome = match self.write(&Url::object(kind, info, &child.name()), child.clone()).await {
            Err(error) if error.class == ErrorClass::NotFound => Ok(()),
            outcome => outcome,
        };
        (child.key(), outcome)
    }

    async fn write(&self, url: &Url, mut child: Arc<Object>) -> Result<(), ApiError> {
        let (api, mut conflicts) = (self.cluster.api(), 0);
        while !self.dry_run {
            match api.patch(url, MERGE_PATCH, &self.patch(&child)).await {
                Err(error) if error.class == ErrorClass::Conflict && conflicts < MAX_CONFLICTS => {
                    conflicts += 1
                }
                outcome => return outcome.map(|_| ()),
            }
            child = Object::parse(&child.kind(), &api.get(url).await?).map_err(ApiError::unavailable)?.into();
        }
        Ok(())
    }

    /// One write moves the fields and removes the marks, so a child is never half handed back.
    fn patch(&self, child: &Object) -> Value {
        let metadata = &child.value()["metadata"];
        let removed = |field: &str| -> Map<String, Value> {
            let keys = metadata[field].as_object().into_iter().flat_map(Map::keys);
            let is_own = |key: &&String| tracking::is_child_mark(key) || **key == self.rule.hash_annotation;
            keys.filter(is_own).map(|key| (key.clone(), Value::Null)).collect()
        };
        let is_templated =
            child.step().and_then(|step| self.rule.child(step)).is_some_and(|(_, step)| step.sets_owners);
        let owners = items(&metadata["ownerReferences"])
            .iter()
            .filter(|owner| is_templated || owner["controller"] != true);
        json!({"metadata": {
            "resourceVersion": metadata["resourceVersion"],
            "labels": removed("labels"),
            "annotations": removed("annotations"),
            "ownerReferences": Some(Vec::from_iter(owners)).filter(|owners| !owners.is_empty()),
            "managedFields": hand_over(child, self.heir),
        }})
    }
}
