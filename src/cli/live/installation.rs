//! Finds the engines of a cluster, and the versions of the rules that they run, with nothing but a kubeconfig.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};

use super::leader::Leader;
use crate::cluster::Cluster;
use crate::lifecycle::source::{RuleObjects, RuleSource};
use crate::lifecycle::store::layout::{self, Entries, FAILURES, LABEL, ORIGIN, Origin};
use crate::lifecycle::store::{Scope, Store};
use crate::lifecycle::{Engine, Summary, objects};
use crate::object::{ApiError, Kind, Name, Object, ObjectKey, Query, Selector, Target, items};
use crate::plan::Objects;
use crate::rollout::Plan;
use crate::rule::{Rule, Setting};
use crate::telemetry::failures::Failures;

/// The replicas of one engine, as they have described themselves in their state or in the status of Rule objects.
pub struct Installation {
    pub scope: Scope,
    /// There are none if it is known only from Rule objects.
    state: Option<(Name, Entries)>,
    pub summaries: BTreeMap<String, Summary>,
    /// The fields from here on are filled by [`Self::load`].
    pub plans: Vec<Plan>,
    pub leader: Leader,
    /// These are the values of its `--set`, as far as its pod shows them.
    pub settings: Vec<Setting>,
    /// It has these params from `--set`, by rule, and nobody has told their values.
    unknown_params: BTreeMap<String, BTreeSet<String>>,
    failures: BTreeMap<String, Failures>,
}

/// Lists the state ConfigMaps in a namespace, or with `""` in all.
pub async fn states_in(cluster: &Cluster, namespace: &str) -> Result<Objects, ApiError> {
    let selector = Selector::from_value(&json!({LABEL: "state"})).map_err(ApiError::internal)?;
    let kind = Kind::new("v1", "ConfigMap");
    cluster.fetch(&Query { kind, namespace: namespace.into(), target: Target::Selector(selector) }).await
}

impl Installation {
    fn new(scope: &str, state: Option<(Name, Entries)>) -> Self {
        let (summaries, plans, settings, unknown_params, failures) = Default::default();
        let leader = Leader::Unknown { reason: String::new() };
        Self {
            scope: Scope::parse(scope),
            state,
            summaries,
            plans,
            leader,
            settings,
            unknown_params,
            failures,
        }
    }

    /// One ConfigMap may serve several shards.
    pub(super) fn in_state(state: &Object) -> Vec<Self> {
        let entries: Entries = serde_json::from_value(state.value()["data"].clone()).unwrap_or_default();
        let mut by_scope = BTreeMap::new();
        for reported in layout::reported(&entries) {
            let new = || Self::new(&reported.scope, Some((state.name(), entries.clone())));
            by_scope
                .entry(reported.scope.clone())
                .or_insert_with(new)
                .summaries
                .insert(reported.rule, reported.summary);
        }
        by_scope.into_values().collect()
    }

    /// A Rule object holds only the offered version, which counts if its status says that it runs.
    pub(super) async fn of_objects(cluster: &Arc<Cluster>) -> Vec<Self> {
        let listing = RuleObjects::new(cluster.clone(), Vec::new()).list().await.unwrap_or_default();
        let mut by_scope = BTreeMap::new();
        for (entry, object) in listing.0.iter().filter_map(|entry| Some((entry, entry.object.as_ref()?))) {
            for (scope, summary) in objects::shards_of(object) {
                let found = by_scope.entry(scope.clone()).or_insert_with(|| Self::new(&scope, None));
                let runs = |rule: &&Arc<Rule>| summary.running_version.as_ref() == Some(&rule.text_version);
                found.plans.extend(entry.loaded.rules.iter().filter(runs).cloned().map(Plan::unproven));
                found.summaries.insert(object.name().to_string(), summary);
            }
        }
        by_scope.into_values().collect()
    }

    pub fn engine(&self) -> Option<&Engine> {
        self.summaries.values().find_map(|summary| summary.engine.as_ref())
    }

    /// Compiles its saved versions. `given` stands in for values from `--set` that its pod does not show. A version whose file
    /// has the name of one among `files` is taken to come from there.
    pub(super) async fn load(
        &mut self,
        cluster: &Arc<Cluster>,
        given: &[Setting],
        files: &[&str],
    ) -> Result<(), ApiError> {
        self.leader = Leader::of(cluster, self.engine(), &self.scope.describe()).await;
        let Some((name, mut entries)) = self.state.clone() else { return Ok(()) };
        for rule in self.summaries.keys() {
            let stem = format!("{rule}{}", self.scope.tag());
            self.unknown_params.insert(
                rule.clone(),
                layout::origins(&entries, &stem).flat_map(|origin| origin.set).collect(),
            );
            let failures = entries
                .get(&format!("{stem}.{FAILURES}"))
                .map_or(Some(Failures::default()), |text| Failures::decode(text));
            self.failures.extend(
                failures.filter(|_| self.engine().is_some()).map(|failures| (rule.clone(), failures)),
            );
            if let Some(origin) = layout::read::<Origin>(&entries, &stem, ORIGIN)
                && let Some(file) = files
                    .iter()
                    .find(|file| Path::new(file).file_name() == Path::new(&origin.file).file_name())
            {
                entries.insert(
                    format!("{stem}.{ORIGIN}"),
                    json!(Origin { file: (*file).into(), ..origin }).to_string(),
                );
            }
        }
        if self.unknown_params.values().any(|params| !params.is_empty()) {
            self.settings = self.settings_of_pod(cluster).await.unwrap_or_default();
        }
        let mut is_needed = |setting: &&Setting| {
            self.unknown_params.get_mut(&setting.rule).is_some_and(|params| params.remove(&setting.param))
        };
        let settings = self.settings.iter().chain(given).filter(&mut is_needed).cloned().collect();
        let store = Store::new(cluster.clone(), name, self.scope.clone(), settings, None);
        self.plans = store.plans_in(entries, &BTreeSet::new()).await?;
        Ok(())
    }

    /// The state leaves the values out, since they may be secret. Whoever may read the leader's pod can see them there.
    async fn settings_of_pod(&self, cluster: &Cluster) -> Option<Vec<Setting>> {
        let lease = Name::from(self.engine()?.lease.as_deref()?);
        let key = ObjectKey {
            kind: Kind::new("v1", "Pod"),
            name: Name::new(lease.namespace(), self.leader.host()?),
        };
        let pod = cluster.fetch(&Query::one(&key)).await.ok()?.pop()?;
        let containers = items(&pod.value()["spec"]["containers"]).iter();
        let words = containers
            .flat_map(|container| items(&container["command"]).iter().chain(items(&container["args"])));
        Some(settings_among(&Vec::from_iter(words.filter_map(Value::as_str))))
    }

    pub fn plan_of(&self, rule: &Rule) -> Option<&Plan> {
        self.running().find(|plan| rule.is_named(&plan.newest.name))
    }

    pub fn running(&self) -> impl Iterator<Item = &Plan> {
        self.plans.iter().filter(|plan| !plan.is_shelved)
    }

    /// Returns `None` if the engine keeps no such record, or the user cannot read it.
    pub fn failures_of(&self, rule: &str) -> Option<&Failures> {
        self.failures.get(rule)
    }

    /// Lists its `--set` for a rule whose values nobody has told. They are left empty.
    pub fn unknown_settings(&self, rule: &str) -> Vec<Setting> {
        let params = self.unknown_params.get(rule).into_iter().flatten();
        params
            .map(|param| Setting { rule: rule.into(), param: param.clone(), value: String::new() })
            .collect()
    }

    /// Says what keeps a preview of this rule from being the engine's own.
    pub fn doubt_about(&self, rule: &str) -> Option<String> {
        let version = self.summaries.get(rule)?.running_version.as_ref()?;
        if self.plans.iter().all(|plan| plan.newest.name != rule) {
            return Some(match self.state {
                Some(_) => format!(
                    "the running version {version} of rule {rule} does not load. Either the state is damaged, or the engine is of a later release"
                ),
                None => format!(
                    "the running version {version} of rule {rule} is only in krule's state, which was not found"
                ),
            });
        }
        let params = self.unknown_params.get(rule).filter(|params| !params.is_empty())?;
        let flags = Vec::from_iter(params.iter().map(|param| format!("--set {rule}.{param}=…"))).join(" ");
        Some(format!(
            "the engine runs with `{flags}`, whose values it does not save. The defaults were used: add the same flags"
        ))
    }
}

/// Reads the `--set` flags of a container. The kubelet expands `$(NAME)`, so such a value stays unknown.
fn settings_among(words: &[&str]) -> Vec<Setting> {
    let before = std::iter::once(&"").chain(words);
    let values = words
        .iter()
        .zip(before)
        .filter_map(|(word, before)| word.strip_prefix("--set=").or((*before == "--set").then_some(word)));
    values
        .filter(|value| !value.replace("$$", "").contains("$("))
        .filter_map(|value| value.replace("$$", "$").parse().ok())
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn settings_are_read_as_the_kubelet_passes_them() {
        let words = [
            "run",
            "--set=a.b=1",
            "--set",
            "a.c=x=$$(y)",
            "--set=a.d=$(TOKEN)",
            "--listen",
            "a.e=1",
            "--set",
        ];
        let found = super::settings_among(&words)
            .into_iter()
            .map(|it| format!("{}.{} {}", it.rule, it.param, it.value));
        assert_eq!(Vec::from_iter(found), ["a.b 1", "a.c x=$(y)"]);
    }
}
