//! Gives a rule's children back to the controller that its `takeOver` names.

mod apply_sets;

use std::sync::Arc;

use futures::{StreamExt, stream};
use serde_json::{Map, Value, json};

use super::crd::CRDS;
use super::release::{CONCURRENCY, MAX_CONFLICTS};
use super::store::layout;
use crate::cluster::{Cluster, MERGE_PATCH, Url, hand_over};
use crate::object::provenance::Provenance;
use crate::object::{ApiError, ErrorClass, Kind, Object, ObjectKey, depth, items, tracking};
use crate::rule::Rule;
use crate::rule::define::PRESERVE;
use crate::schema::{self, DEFINED_BY_LABEL};

pub struct HandBack<'a> {
    pub cluster: &'a Cluster,
    pub rule: &'a Rule,
    /// The field manager that the children's fields go to.
    pub heir: &'a str,
    pub dry_run: bool,
}

impl HandBack<'_> {
    pub async fn children(&self) -> Result<Vec<(Url, Arc<Object>)>, ApiError> {
        let selector =
            format!("{} in ({})", tracking::RULE_LABEL, Vec::from_iter(self.rule.names()).join(","));
        let is_no_copy =
            |object: &Object| Provenance::of(object).is_none_or(|provenance| provenance.describes(object));
        let mut found = Vec::new();
        for kind in self.rule.tracked_kinds() {
            let info = match self.cluster.kind(kind).await {
                Err(error) if error.class == ErrorClass::NotServed => continue,
                info => info?,
            };
            let children = self.cluster.metadata(kind, &info, &selector, is_no_copy).await?;
            found.extend(children.into_iter().map(|child| (Url::object(kind, &info, &child.name()), child)));
        }
        Ok(found)
    }

    pub async fn each(&self, children: Vec<(Url, Arc<Object>)>) -> Vec<(ObjectKey, Result<(), ApiError>)> {
        let one = async |(url, child): (Url, Arc<Object>)| match self.write(&url, child.clone()).await {
            Err(error) if error.class == ErrorClass::NotFound => (child.key(), Ok(())),
            outcome => (child.key(), outcome),
        };
        stream::iter(children).map(one).buffered(CONCURRENCY).collect().await
    }

    /// Takes the rule's label off the CRD that it defines, and the types that krule has derived for its status. The heir may
    /// have other types, and take that for a breaking change. Returns the CRD's name, if it was the rule's.
    pub async fn crd(&self) -> Result<Option<String>, ApiError> {
        let Some(wanted) = schema::definition(self.rule) else { return Ok(None) };
        let name = wanted["metadata"]["name"].as_str().unwrap_or_default();
        let (api, url) = (self.cluster.api(), Url::path(CRDS).join(name));
        let mut crd = match api.get(&url).await {
            Err(error) if error.class == ErrorClass::NotFound => return Ok(None),
            reply => depth::parse_bounded(&reply?).map_err(ApiError::unavailable)?,
        };
        if !crd["metadata"]["labels"][DEFINED_BY_LABEL].as_str().is_some_and(|rule| self.rule.is_named(rule))
        {
            return Ok(None);
        }
        let status = crd.pointer_mut("/spec/versions/0/schema/openAPIV3Schema/properties/status");
        if let Some(status) =
            status.and_then(Value::as_object_mut).filter(|status| status.contains_key(PRESERVE))
        {
            status.remove("properties");
        }
        let metadata = json!({
            "resourceVersion": crd["metadata"]["resourceVersion"],
            "labels": {DEFINED_BY_LABEL: null},
            "annotations": {tracking::HASH_ANNOTATION: null},
        });
        let patch = json!({"metadata": metadata, "spec": {"versions": crd["spec"]["versions"]}});
        api.patch(&self.for_write(&url), MERGE_PATCH, &patch).await?;
        Ok(Some(name.into()))
    }

    /// Takes the rule out of each saved state. A later take-over would otherwise begin with this version, and undo what the heir
    /// has changed meanwhile.
    pub async fn forget_versions(&self) -> Result<(), ApiError> {
        let (api, kind) = (self.cluster.api(), Kind::new("v1", "ConfigMap"));
        let info = self.cluster.kind(&kind).await?;
        for found in
            self.cluster.metadata(&kind, &info, &format!("{}=state", layout::LABEL), |_| true).await?
        {
            let url = Url::object(&kind, &info, &found.name());
            let state = depth::parse_bounded(&api.get(&url).await?).map_err(ApiError::unavailable)?;
            let keys = state["data"].as_object().into_iter().flat_map(Map::keys);
            let own =
                keys.filter(|key| key.split_once('.').is_some_and(|(rule, _)| self.rule.is_named(rule)));
            let removed: Map<_, _> = own.map(|key| (key.clone(), Value::Null)).collect();
            if !removed.is_empty() {
                api.patch(&self.for_write(&url), MERGE_PATCH, &json!({"data": removed})).await?;
            }
        }
        Ok(())
    }

    async fn write(&self, url: &Url, mut child: Arc<Object>) -> Result<(), ApiError> {
        let (api, mut conflicts) = (self.cluster.api(), 0);
        loop {
            match api.patch(&self.for_write(url), MERGE_PATCH, &self.patch(&child)).await {
                Err(error) if error.class == ErrorClass::Conflict && conflicts < MAX_CONFLICTS => {
                    conflicts += 1
                }
                outcome => return outcome.map(|_| ()),
            }
            child = Object::parse(&child.kind(), &api.get(url).await?).map_err(ApiError::unavailable)?.into();
        }
    }

    fn for_write(&self, url: &Url) -> Url {
        url.clone().dry_run_if(self.dry_run)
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
