//! The checks of `krule check`, made before a rule starts or replaces its running version.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Engine;
use super::define::{self, Mode, Setback};
use crate::rule::Rule;
use crate::schema::{self, Catalog};
use crate::yaml::Diagnostic;

impl Engine {
    /// `on_disk` holds the rules that are meant to run beside this one.
    pub(super) async fn validate(
        &self,
        rule: &Rule,
        on_disk: &BTreeMap<String, Arc<Rule>>,
    ) -> Result<(), String> {
        let cluster = self.cluster_for(rule).map_err(|error| error.message)?;
        let mut catalog = Catalog::of_rules([rule].into_iter().chain(on_disk.values().map(Arc::as_ref)));
        let mut mistakes = catalog.check_with_cluster(cluster.api(), rule).await;
        mistakes.extend(self.clashes(rule, on_disk));
        if mistakes.is_empty() {
            // A reload may still be refused for other reasons, so its runner writes the CRD later. It also
            // tries again after any failure here.
            let is_running = rule.names().any(|name| self.runners.lock().contains_key(name));
            let mode = if is_running { Mode::DryRun } else { Mode::Write };
            if let Err(Setback::Refused(mistake)) = define::establish(&cluster, rule, mode).await {
                mistakes.push(mistake);
            }
        }
        let drawn: Vec<String> = mistakes.iter().map(|mistake| mistake.render(&rule.source, false)).collect();
        if drawn.is_empty() { Ok(()) } else { Err(drawn.join("\n")) }
    }

    /// What runs keeps what it writes, unless its file gives that up. So one edit can move a field between
    /// two rules, or rename a rule.
    pub(super) fn clashes(&self, rule: &Rule, on_disk: &BTreeMap<String, Arc<Rule>>) -> Vec<Diagnostic> {
        let runners = self.runners.lock();
        let holds = |other: &&Arc<Rule>| {
            let running = runners.get(&other.name);
            running.is_some_and(|runner| !schema::clashes(rule, &runner.binding().rule).is_empty())
        };
        on_disk.values().filter(holds).flat_map(|other| schema::clashes(rule, other)).collect()
    }
}
