//! Frees the parents of a rule that no longer runs: takes its patches back, and removes its finalizers.

use std::sync::Arc;

use futures::{StreamExt, stream};
use serde_json::{Value, json};

use crate::cluster::{Cluster, MERGE_PATCH, Url};
use crate::object::{ApiError, ErrorClass, Kind, KindInfo, Object, ObjectKey, items, tracking};
use crate::rule::Rule;

pub(super) const CONCURRENCY: usize = 8;
pub(super) const MAX_CONFLICTS: usize = 20;

type Freed = (ObjectKey, Result<Vec<String>, ApiError>);

pub struct Release {
    pub cluster: Arc<Cluster>,
    pub name: String,
    pub rule: Option<Arc<Rule>>,
    pub dry_run: bool,
}

impl Release {
    /// Takes back the patches of the parents of a kind that have these labels, and frees them. Returns how many held a
    /// finalizer.
    pub async fn free_all(&self, kind: &Kind, selector: &str) -> Result<usize, ApiError> {
        let info = self.cluster.kind(kind).await?;
        for taken in self.take_back(kind, &info, selector, &self.recorded_parents().await?).await? {
            if let Some(failure) = taken.failures.iter().find(|failure| !failure.needs_attention()) {
                return Err(ApiError::unavailable(format!("{}: {failure}", taken.parent)));
            }
        }
        let outcomes = self.free_each(kind, &info, selector).await?.into_iter();
        outcomes.map(|(_, removed)| Ok(usize::from(!removed?.is_empty()))).sum()
    }

    /// Gives each object that has any finalizer, with those that it removed from that.
    pub async fn free_each(
        &self,
        kind: &Kind,
        info: &KindInfo,
        selector: &str,
    ) -> Result<Vec<Freed>, ApiError> {
        let found = self
            .cluster
            .metadata(kind, info, selector, |object| object.finalizers().next().is_some())
            .await?;
        Ok(stream::iter(found)
            .map(|object| self.free(kind, info, object))
            .buffered(CONCURRENCY)
            .collect()
            .await)
    }

    async fn free(&self, kind: &Kind, info: &KindInfo, object: Arc<Object>) -> Freed {
        let mut metadata = object.value()["metadata"].clone();
        metadata["managedFields"] = object.managed_entries().into();
        let outcome = match self.remove_ours(&Url::object(kind, info, &object.name()), metadata).await {
            Err(error) if error.class == ErrorClass::NotFound => Ok(Vec::new()),
            outcome => outcome,
        };
        (object.key(), outcome)
    }

    async fn remove_ours(&self, url: &Url, mut metadata: Value) -> Result<Vec<String>, ApiError> {
        let (api, mut conflicts) = (self.cluster.api(), 0);
        loop {
            let names = items(&metadata["finalizers"]).iter().filter_map(Value::as_str).map(String::from);
            let (ours, kept): (Vec<String>, Vec<String>) =
                names.partition(|name| self.is_ours(name, &metadata));
            if ours.is_empty() || self.dry_run {
                return Ok(ours);
            }
            let patch =
                json!({"metadata": {"finalizers": kept, "resourceVersion": metadata["resourceVersion"]}});
            match api.patch(url, MERGE_PATCH, &patch).await {
                Err(error) if error.class == ErrorClass::Conflict && conflicts < MAX_CONFLICTS => {
                    conflicts += 1
                }
                outcome => return outcome.map(|_| ours),
            }
            let object: Value =
                serde_json::from_slice(&api.get(url).await?).map_err(ApiError::unavailable)?;
            metadata = object["metadata"].clone();
        }
    }

    fn is_ours(&self, finalizer: &str, metadata: &Value) -> bool {
        // What the rule holds by apply is in a child's template, and no hold on a parent.
        let was_added_by_rule = |entry: &Value| {
            entry["manager"] == tracking::field_manager(&self.name)
                && entry["operation"] == "Update"
                && entry["fieldsV1"]["f:metadata"]["f:finalizers"][format!("v:{}", json!(finalizer))]
                    .is_object()
        };
        let is_named_by_rule = |rule: &Arc<Rule>| {
            rule.finalizer_name() == finalizer
                && rule.parent.selector.matches(|key| metadata["labels"][key].as_str())
        };
        finalizer == tracking::finalizer(&self.name)
            || self.rule.as_ref().is_some_and(|rule| rule.owns_finalizer(finalizer))
            || items(&metadata["managedFields"]).iter().any(was_added_by_rule)
            // `when` reads more than metadata, and a parent that it leaves out is another controller's.
            || self.rule.as_ref().filter(|rule| rule.parent.when.is_none()).is_some_and(is_named_by_rule)
    }
}
