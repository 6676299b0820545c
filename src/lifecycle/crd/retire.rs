//! Leaves nothing that names a version before that version goes.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tracing::info;

use super::Definer;
use super::document::{Crd, parse};
use super::migrate::Purpose;
use crate::cluster::{MERGE_PATCH, Url};
use crate::object::tracking::{MARKS_MANAGER, RULE_LABEL};
use crate::object::{ApiError, ErrorClass, Object, items, sentinel};

impl Definer<'_> {
    pub(super) async fn retire(self, mut live: Crd, versions: &[String]) -> Result<Crd, ApiError> {
        if versions.is_empty() {
            return Ok(live);
        }
        let retired: Vec<Value> =
            versions.iter().map(|version| live.kind(version).api_version().into()).collect();
        self.repoint_dependents(&live, &retired).await?;
        // While a version is served, a client could put it into `managedFields` again.
        let mut all = live.0["spec"]["versions"].clone();
        for version in all
            .as_array_mut()
            .into_iter()
            .flatten()
            .filter(|it| versions.iter().any(|name| it["name"] == *name))
        {
            version["served"] = false.into();
        }
        live = self.patch(&self.unchanged(&live).await?, json!({"spec": {"versions": all}})).await?;
        self.await_unserved(&live, versions).await;
        self.rewrite_all(&live, Purpose::Retirement).await?;
        info!(rule = self.rule.name, crd = live.name(), versions = versions.join(", "), "version retired");
        Ok(live)
    }

    async fn await_unserved(self, live: &Crd, versions: &[String]) {
        let gone = async {
            for version in versions {
                while self.cluster.rediscover(&live.kind(version)).await.is_ok() {
                    sleep(Duration::from_millis(50)).await;
                }
            }
        };
        _ = timeout(super::SERVING_TIMEOUT, gone).await;
    }

    /// The garbage collector cannot follow an owner reference to a version that is not served, and would leave the dependent
    /// for good. A pass puts most of these right, but not a sentinel, nor the children of a parent that is paused.
    async fn repoint_dependents(self, live: &Crd, retired: &[Value]) -> Result<(), ApiError> {
        let is_stale = |owner: &Value| {
            owner["kind"] == self.rule.parent.kind.name() && retired.contains(&owner["apiVersion"])
        };
        let has_stale =
            |object: &Object| items(&object.value()["metadata"]["ownerReferences"]).iter().any(is_stale);
        let selector = format!("{RULE_LABEL} in ({})", self.rule.names().collect::<Vec<_>>().join(","));
        let mut dependents = Vec::new();
        for kind in self.rule.tracked_kinds() {
            let info = match self.cluster.kind(kind).await {
                Err(error) if error.class == ErrorClass::NotServed => continue,
                info => info?,
            };
            let found = self.cluster.metadata(kind, &info, &selector, has_stale).await?;
            dependents.extend(found.iter().map(|child| Url::object(kind, &info, &child.name())));
        }
        dependents.extend(self.sentinels(live).await?);
        for url in dependents {
            let mut object = match self.cluster.api().get(&url).await {
                Err(error) if error.class == ErrorClass::NotFound => continue,
                reply => parse(&reply?)?["metadata"].take(),
            };
            let mut owners = object["ownerReferences"].take();
            let stale: Vec<_> =
                owners.as_array_mut().into_iter().flatten().filter(|owner| is_stale(owner)).collect();
            if !stale.is_empty() {
                stale
                    .into_iter()
                    .for_each(|owner| owner["apiVersion"] = live.kind(live.storage()).api_version().into());
                let patch = json!({"metadata": {"ownerReferences": owners, "resourceVersion": object["resourceVersion"]}});
                self.cluster
                    .api()
                    .patch(&url.with("fieldManager", MARKS_MANAGER), MERGE_PATCH, &patch)
                    .await?;
            }
        }
        Ok(())
    }

    /// Lists where the parents' sentinels would be.
    async fn sentinels(self, live: &Crd) -> Result<Vec<Url>, ApiError> {
        let (rule, mut keys) = (self.rule, Vec::new());
        let mut may_have_any = rule.destroys_beyond_children();
        for (step, child) in rule.children() {
            let is_near = child.stays_home()
                && self.cluster.kind(&child.place.kind).await.is_ok_and(|info| info.namespaced);
            may_have_any |= step.needs_sentinel(!is_near && live.info().namespaced);
        }
        if may_have_any {
            let parents =
                self.cluster.metadata(&live.kind(live.storage()), &live.info(), "", |_| true).await?;
            keys.extend(
                parents.iter().flat_map(|parent| rule.names().map(|name| sentinel::key(name, parent))),
            );
        }
        let Some(first) = keys.first() else { return Ok(Vec::new()) };
        let info = self.cluster.kind(&first.kind).await?;
        Ok(keys.iter().map(|key| Url::object(&key.kind, &info, &key.name)).collect())
    }
}
