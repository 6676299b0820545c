//! Makes the running rules match the files, keeping the last good version of any that does not load.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tracing::{error, info};

use super::Engine;
use super::files::RuleFiles;
use super::runner::{Runner, objection};
use crate::object::tracking;
use crate::rule::Rule;
use crate::rule::files::{Problem, duplicate};

/// Some editors remove a file a moment before they write it anew.
const REMOVAL_GRACE: Duration = Duration::from_millis(300);

impl Engine {
    pub(super) async fn follow_files(&self, files: &mut RuleFiles) {
        loop {
            files.hinted().await;
            if files.scan() && self.reload(files, false).await {
                tokio::time::sleep(REMOVAL_GRACE).await;
                files.scan();
                self.reload(files, true).await;
            }
        }
    }

    /// Says whether some rule is gone from disk. It is stopped only with `may_remove`.
    pub(super) async fn reload(&self, files: &RuleFiles, may_remove: bool) -> bool {
        let running: BTreeMap<String, Arc<Rule>> = self
            .runners
            .lock()
            .iter()
            .map(|(name, runner)| (name.clone(), runner.binding().rule.clone()))
            .collect();
        let on_disk = rules_on_disk(files, &running);
        let mut faults = BTreeMap::new();
        for loaded in files.files.values().map(|file| &file.loaded) {
            let fault =
                || loaded.problems.iter().map(|problem| problem.render(false)).collect::<Vec<_>>().join("\n");
            faults.extend(
                loaded
                    .broken
                    .iter()
                    .filter(|name| !on_disk.contains_key(*name))
                    .map(|name| (name.clone(), fault())),
            );
        }
        for (name, rule) in &on_disk {
            let current = running.get(name);
            if current.is_some_and(|current| {
                current.version == rule.version && current.source.name == rule.source.name
            }) {
                continue;
            }
            if let Err(reason) = self.activate(rule, current, &on_disk).await {
                if self.faults.lock().get(name) != Some(&reason) {
                    error!(rule = name, error = reason, "rule refused");
                }
                faults.insert(name.clone(), reason);
            }
        }
        let mut is_any_gone = false;
        for (name, rule) in running.iter().filter(|(name, _)| !on_disk.contains_key(*name)) {
            match files.fault_of(rule) {
                Some(fault) => {
                    if !self.faults.lock().contains_key(name) {
                        info!(rule = name, version = rule.version, "keeping the last good version");
                    }
                    faults.insert(name.clone(), fault);
                }
                None if may_remove => self.remove(rule),
                None => is_any_gone = true,
            }
        }
        *self.faults.lock() = faults;
        is_any_gone
    }

    async fn activate(
        &self,
        rule: &Arc<Rule>,
        current: Option<&Arc<Rule>>,
        on_disk: &BTreeMap<String, Arc<Rule>>,
    ) -> Result<(), String> {
        let cluster = self.cluster_for(rule).map_err(|error| error.message)?;
        self.vet(rule, on_disk).await?;
        // A new rule waits for its CRD to be put right. One that works is not replaced by one that would wait.
        if current.is_some()
            && let Some(objection) =
                cluster.kind(&rule.parent.kind).await.ok().and_then(|info| objection(rule, &info))
        {
            return Err(Problem::in_rule(rule, objection).render(false));
        }
        let mut runners = self.runners.lock();
        match runners.get(&rule.name) {
            Some(runner) => runner.replace(rule.clone(), cluster),
            None => {
                let runner = Runner::start(
                    rule.clone(),
                    cluster,
                    self.connectors.clone(),
                    self.recorder.clone(),
                    self.workers,
                );
                runners.insert(rule.name.clone(), runner);
            }
        }
        let did = if current.is_some() { "rule reloaded" } else { "rule loaded" };
        info!(rule = rule.name, version = rule.version, file = rule.source.name, "{did}");
        Ok(())
    }

    fn remove(&self, rule: &Rule) {
        self.runners.lock().remove(&rule.name);
        let finalizer =
            if rule.always_finalizes() { rule.finalizer_name() } else { tracking::finalizer(&rule.name) };
        let note = format!(
            "its children stay; `krule release {}` frees parents that still hold the finalizer {finalizer}",
            rule.name
        );
        info!(rule = rule.name, note, "rule removed");
    }
}

/// Reports what is new and wrong. Of two rules with one name, the one in the running rule's file wins.
fn rules_on_disk(files: &RuleFiles, running: &BTreeMap<String, Arc<Rule>>) -> BTreeMap<String, Arc<Rule>> {
    let report = |problem: &Problem| error!(error = problem.render(false), "rule file has a mistake");
    files.files.values().filter(|file| file.is_new).flat_map(|file| &file.loaded.problems).for_each(report);
    let mut rules: Vec<&Arc<Rule>> = files.files.values().flat_map(|file| &file.loaded.rules).collect();
    rules.sort_by_key(|rule| {
        running.get(&rule.name).is_none_or(|current| current.source.name != rule.source.name)
    });
    let mut by_name: BTreeMap<String, Arc<Rule>> = BTreeMap::new();
    for rule in rules {
        let first = by_name.entry(rule.name.clone()).or_insert_with(|| rule.clone());
        if !Arc::ptr_eq(first, rule) {
            report(&duplicate(rule, first));
        }
    }
    by_name
}
