//! Gathers the schemas of kinds: from rules that define them, from CRDs, from a cluster, or embedded.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::Value;
use tracing::debug;

use super::model::Schema;
use super::openapi::{self, Document};
use super::{builtin, check, definition};
use crate::cluster::{Api, Url};
use crate::object::{Kind, items};
use crate::rule::Rule;
use crate::yaml::Diagnostic;

/// If the schemas take longer than this, a rule starts unchecked.
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);

/// The first schema that it is given for a kind stands. The embedded ones come last.
#[derive(Default)]
pub struct Catalog(BTreeMap<Kind, Schema>);

impl Catalog {
    /// Knows the kinds that these rules define.
    pub fn of_rules<'a>(rules: impl IntoIterator<Item = &'a Rule>) -> Self {
        let mut catalog = Self::default();
        for crd in rules.into_iter().filter_map(definition) {
            catalog.add_crd(&crd);
        }
        catalog
    }

    pub fn add_crd(&mut self, crd: &Value) {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (group, name) = (text(&crd["spec"]["group"]), text(&crd["spec"]["names"]["kind"]));
        for version in items(&crd["spec"]["versions"]) {
            if let Some(schema) = openapi::of_object(&version["schema"]["openAPIV3Schema"]) {
                self.add(Kind::new(&format!("{group}/{}", text(&version["name"])), &name), schema);
            }
        }
    }

    pub(super) fn add(&mut self, kind: Kind, schema: Schema) {
        self.0.entry(kind).or_insert(schema);
    }

    pub(super) fn schema(&self, kind: &Kind) -> Option<Schema> {
        self.0.get(kind).cloned().or_else(|| builtin::schema(kind))
    }

    pub fn knows(&self, kind: &Kind) -> bool {
        self.schema(kind).is_some()
    }

    /// Checks a rule, asking the cluster about the kinds that are not known. A kind that it does not describe
    /// goes unchecked.
    pub async fn check_with_cluster(&mut self, api: &Api, rule: &Rule) -> Vec<Diagnostic> {
        let (known, unknown): (Vec<&Kind>, Vec<&Kind>) =
            rule.kinds().into_iter().partition(|kind| self.knows(kind));
        self.learn(api, &unknown).await;
        if check(rule, self).is_empty() {
            return Vec::new();
        }
        // The cluster may be newer than the embedded schemas. Its own are large, so they are read only now.
        let embedded: Vec<&Kind> = known.into_iter().filter(|kind| !self.0.contains_key(kind)).collect();
        self.learn(api, &embedded).await;
        check(rule, self)
    }

    /// Any authenticated user may read these documents.
    async fn learn(&mut self, api: &Api, kinds: &[&Kind]) {
        let api_versions: BTreeSet<&str> = kinds.iter().map(|kind| kind.api_version()).collect();
        for api_version in api_versions {
            let root = if api_version.contains('/') { "apis" } else { "api" };
            let url = Url::path(&format!("/openapi/v3/{root}/{api_version}"));
            let reply = tokio::time::timeout(FETCH_TIMEOUT, api.get(&url)).await.ok().and_then(Result::ok);
            let Some(mut document) =
                reply.as_ref().and_then(|reply| serde_json::from_slice::<Document>(reply).ok())
            else {
                debug!(api_version, "the cluster gave no schemas");
                continue;
            };
            for kind in kinds.iter().filter(|kind| kind.api_version() == api_version) {
                if let Some(schema) = document.kind(kind) {
                    self.add(Kind::clone(kind), schema);
                }
            }
        }
    }
}
