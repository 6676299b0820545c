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
#[derive(Clone, Default)]
pub struct Catalog {
    schemas: BTreeMap<Kind, Schema>,
    is_described: bool,
}

impl Catalog {
    /// Its schemas have descriptions, and are for suggesting rather than for checking.
    pub fn described() -> Self {
        Self { is_described: true, ..Self::default() }
    }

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
            if let Some(schema) = openapi::of_object(&version["schema"]["openAPIV3Schema"], self.is_described)
            {
                self.add(Kind::new(&format!("{group}/{}", text(&version["name"])), &name), schema);
            }
        }
    }

    pub(super) fn add(&mut self, kind: Kind, schema: Schema) {
        self.schemas.entry(kind).or_insert(schema);
    }

    /// Takes those of another catalog's schemas that `wanted` accepts.
    pub fn extend(&mut self, other: &Self, wanted: impl Fn(&Kind) -> bool) {
        other
            .schemas
            .iter()
            .filter(|(kind, _)| wanted(kind))
            .for_each(|(kind, schema)| self.add(kind.clone(), schema.clone()));
    }

    pub fn schema(&self, kind: &Kind) -> Option<Schema> {
        let embedded = if self.is_described { builtin::described } else { builtin::schema };
        self.schemas.get(kind).cloned().or_else(|| embedded(kind))
    }

    pub fn kinds(&self) -> impl Iterator<Item = Kind> {
        self.schemas.keys().cloned().chain(builtin::kinds())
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
        let embedded: Vec<&Kind> =
            known.into_iter().filter(|kind| !self.schemas.contains_key(kind)).collect();
        self.learn(api, &embedded).await;
        check(rule, self)
    }

    /// Any authenticated user may read these documents.
    pub async fn learn(&mut self, api: &Api, kinds: &[&Kind]) {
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
            document.keeps_descriptions = self.is_described;
            for kind in kinds.iter().filter(|kind| kind.api_version() == api_version) {
                if let Some(schema) = document.kind(kind) {
                    self.add(Kind::clone(kind), schema);
                }
            }
        }
    }
}
