//! The checks of `krule check`, made before a rule starts or replaces its running version.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Engine;
use crate::rule::Rule;
use crate::schema;
use crate::yaml::Diagnostic;

impl Engine {
    /// `on_disk` holds the rules that are meant to run beside this one.
    pub(super) async fn vet(&self, rule: &Rule, on_disk: &BTreeMap<String, Arc<Rule>>) -> Result<(), String> {
        let mistakes = self.clashes(rule, on_disk);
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
