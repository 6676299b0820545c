//! Takes back the patches of a rule that no longer runs.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use serde_json::json;

use super::release::{CONCURRENCY, MAX_CONFLICTS, Release};
use crate::driver::backend::direct::Direct;
use crate::driver::books::Bookkeeper;
use crate::driver::{self, Action};
use crate::object::parent_record::{self, ParentRecord};
use crate::object::patch::Record;
use crate::object::tracking::RULE_LABEL;
use crate::object::{ApiError, Kind, KindInfo, Object, ObjectKey, Query};
use crate::plan::{Facts, Failure, Farewell, Peers};
use crate::rule::{Rule, files};

/// What has come of one parent.
pub struct TakenBack {
    pub parent: ObjectKey,
    pub targets: Vec<ObjectKey>,
    pub failures: Vec<Failure>,
}

impl Release {
    /// Lists the parents that have a record. A role for a rule that has never kept any does not allow that.
    pub async fn recorded_parents(&self) -> Result<BTreeSet<ObjectKey>, ApiError> {
        let (kind, mut parents) = (parent_record::kind(), BTreeSet::new());
        if let Some(rule) = &self.rule
            && !Bookkeeper::preview(rule, self.cluster.clone(), &Peers::default())
                .open(&[])
                .await
                .has_parent_records(rule)
        {
            return Ok(parents);
        }
        let info = self.cluster.kind(&kind).await?;
        for name in self.rule.as_ref().map_or_else(|| vec![&*self.name], |rule| rule.names().collect()) {
            let is_record = |object: &Object| parent_record::is_key(&object.key());
            let records =
                self.cluster.metadata(&kind, &info, &format!("{RULE_LABEL}={name}"), is_record).await?;
            let records = records.iter().filter_map(|record| ParentRecord::of(record));
            parents.extend(
                records.filter(|record| !record.patches.is_empty()).filter_map(|record| record.parent),
            );
        }
        Ok(parents)
    }

    /// Takes back the patches of the parents of one kind. Those from an earlier release have no record, and show by their
    /// marks or their finalizers.
    pub async fn take_back(
        &self,
        kind: &Kind,
        info: &KindInfo,
        selector: &str,
        recorded: &BTreeSet<ObjectKey>,
    ) -> Result<Vec<TakenBack>, ApiError> {
        let patches_others =
            self.rule.iter().flat_map(|rule| rule.patches()).any(|(.., patch)| patch.target.name.is_some());
        let is_marked = |object: &Object| {
            Record::all(object)
                .iter()
                .any(|copy| copy.author.rule == self.name && copy.author.parent.is_none() && !copy.keep)
                || patches_others && object.finalizers().next().is_some()
        };
        let marked = self.cluster.metadata(kind, info, selector, is_marked).await?;
        let recorded = recorded.iter().filter(|parent| parent.kind.is(kind.group(), kind.name()));
        let names: BTreeSet<_> =
            marked.iter().map(|object| object.name()).chain(recorded.map(|key| key.name.clone())).collect();
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let rule = self.rule.clone().map_or_else(|| bare_rule(&self.name, kind), Ok)?;
        let bookkeeper = Bookkeeper::preview(&rule, self.cluster.clone(), &Peers::default());
        let backend =
            Direct { rule: &rule, cluster: &self.cluster, bookkeeper: &bookkeeper, dry_run: self.dry_run };
        let passes = stream::iter(names).map(|name| pass(&backend, ObjectKey { kind: kind.clone(), name }));
        passes.buffered(CONCURRENCY).collect::<Vec<_>>().await.into_iter().collect()
    }
}

/// A record tells all that a removal needs, so a rule with no steps will do.
fn bare_rule(name: &str, kind: &Kind) -> Result<Arc<Rule>, ApiError> {
    let parent = json!({"apiVersion": kind.api_version(), "kind": kind.name()});
    let document = json!({"apiVersion": "krule.dev/v1", "kind": "Rule", "metadata": {"name": name}, "spec": {"parent": parent}});
    let rule = files::load_bytes("release", document.to_string().as_bytes(), &[]).rules.pop();
    rule.ok_or_else(|| ApiError::internal(format!("`{name}` cannot be a rule's name")))
}

async fn pass(backend: &Direct<'_>, key: ObjectKey) -> Result<TakenBack, ApiError> {
    let mut taken = TakenBack { parent: key.clone(), targets: Vec::new(), failures: Vec::new() };
    for _ in 0..MAX_CONFLICTS {
        let parent = match backend.cluster.fetch(&Query::one(&key)).await?.pop() {
            Some(parent) if !backend.cluster.is_in_shard(&parent) => return Ok(taken),
            parent => parent.unwrap_or_else(|| Arc::new(key.manifest(&json!({})).into())),
        };
        let facts =
            Facts { farewell: Some(Farewell::Release), ..Facts::new(parent, Timestamp::now(), [0; 32]) };
        let report = driver::run(backend.rule, backend, facts).await;
        let changes = report.changes.into_iter().filter(|change| change.action == Action::Updated);
        taken.targets.extend(changes.map(|change| change.key));
        taken.failures = report.verdict.failures;
        if !report.verdict.stale {
            return Ok(taken);
        }
    }
    Err(ApiError::unavailable(format!("what {key} has patched keeps changing")))
}
