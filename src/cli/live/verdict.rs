//! Finds out what the engines of a cluster would make of some rule files.

use std::sync::Arc;

use super::{Installation, Session};
use crate::cli::Exit;
use crate::cli::flags::RuleFlags;
use crate::lifecycle::preview::{Prediction, Preview};
use crate::lifecycle::store::{Scope, text_of};
use crate::object::{ErrorClass, Kind};
use crate::rule::files::{self, Problem};
use crate::rule::{Rule, Setting};

/// What one engine would make of one rule.
pub struct Verdict {
    pub rule: Arc<Rule>,
    /// This is the engine's shard and namespaces, if it does not serve all.
    pub scope: String,
    pub prediction: Prediction,
}

impl Session {
    /// Loads the rules as the engines that are to run them would, and forgets the other engines.
    pub async fn offer(
        &mut self,
        flags: &RuleFlags,
        rules: Vec<Arc<Rule>>,
    ) -> Result<Result<Vec<Arc<Rule>>, Vec<Problem>>, Exit> {
        let runs_one = |each: &Installation| {
            rules.iter().flat_map(|rule| rule.names()).any(|name| each.summaries.contains_key(name))
        };
        if self.installations.iter().any(runs_one) {
            self.installations.retain(runs_one);
        }
        self.load(&flags.settings, &rules).await?;
        if self.installations.iter().any(|each| runs_one(each) && !each.leader.is_absent()) {
            self.installations.retain(|each| !each.leader.is_absent());
        }
        // Of several engines, those are meant that have some rule for the same parents. A name alone may be a coincidence.
        let is_alike = |kind: &Kind| rules.iter().any(|rule| rule.parent.kind.is(kind.group(), kind.name()));
        let has_kind = |each: &Installation| each.running().any(|plan| is_alike(&plan.newest.parent.kind));
        if self.installations.iter().any(has_kind)
            || self.installations.len() > 1 && !self.installations.iter().any(runs_one)
        {
            self.installations.retain(has_kind);
        }
        let (mut offered, mut problems) = (Vec::new(), Vec::new());
        for rule in rules {
            let inherited = self.inherited_settings(&rule, &flags.settings);
            if inherited.is_empty() {
                offered.push(rule);
                continue;
            }
            let settings = [inherited, flags.settings.clone()].concat();
            let loaded = files::load_bytes(&rule.source.name, text_of(&rule).as_bytes(), &settings);
            offered.extend(loaded.rules);
            problems.extend(loaded.problems);
        }
        Ok(if problems.is_empty() { Ok(offered) } else { Err(problems) })
    }

    /// Returns the engine's `--set` for a rule, less those that the user has `given`.
    fn inherited_settings(&mut self, rule: &Rule, given: &[Setting]) -> Vec<Setting> {
        let is_open = |setting: &&Setting| {
            setting.rule == rule.name
                && given.iter().all(|own| (&own.rule, &own.param) != (&setting.rule, &setting.param))
        };
        let engine = self
            .installations
            .iter()
            .find(|each| each.plan_of(rule).is_some())
            .or(self.installations.first());
        let settings = engine.iter().flat_map(|each| &each.settings).filter(is_open).cloned();
        let (known, stale): (Vec<_>, Vec<_>) = settings.partition(|setting| setting.fits(rule));
        self.unchecked.extend(stale.iter().map(|Setting { rule, param, .. }| {
            format!("whether `--set {rule}.{param}` leaves the engine's flags with this edit. If it stays, the rule will not load")
        }));
        known
    }

    /// With no engine, the rules are judged as new ones of an engine that serves these `namespaces`.
    pub async fn verdicts(
        &mut self,
        flags: &RuleFlags,
        rules: &[Arc<Rule>],
        namespaces: &[String],
    ) -> Result<Vec<Verdict>, Exit> {
        let (mut verdicts, unserved) = (Vec::new(), Scope { shard: None, namespaces: namespaces.into() });
        let installations =
            self.installations.iter().map(Some).chain(self.installations.is_empty().then_some(None));
        for installation in Vec::from_iter(installations) {
            let preview = Preview {
                access: &self.access,
                connectors: &self.connectors,
                scope: installation.map_or(&unserved, |found| &found.scope),
                has_webhook: installation.and_then(Installation::engine).is_none_or(|engine| engine.webhook),
                is_whole: flags.rules.iter().any(|path| path.is_dir()),
            };
            // Of several engines, each gets the rules that it has already, and those that none has.
            let is_its_own = |rule: &&Arc<Rule>| {
                installation.is_some_and(|own| own.plan_of(rule).is_some())
                    || self.installations.iter().all(|other| other.plan_of(rule).is_none())
            };
            let offered = Vec::from_iter(rules.iter().filter(is_its_own).cloned());
            let mut predictions = preview
                .predict(installation.map(|found| found.plans.clone()).unwrap_or_default(), &offered)
                .await;
            for rule in offered {
                let prediction = predictions.remove(&rule.name).unwrap_or_default();
                self.unchecked.extend(installation.and_then(|found| found.doubt_about(&rule.name)));
                match &prediction.undecided {
                    Some(error) if error.class == ErrorClass::Forbidden => {
                        let cause = error
                            .denial()
                            .map_or_else(|| error.message.clone(), |denial| format!("you {denial}"));
                        self.unchecked
                            .insert(format!("a part of the verdict on rule {}, since {cause}", rule.name));
                    }
                    Some(error) => {
                        return Err(Exit::Trouble(format!("cannot judge rule {}: {error}", rule.name)));
                    }
                    None => {}
                }
                let scope = installation.map(|found| found.scope.describe()).unwrap_or_default();
                verdicts.push(Verdict { rule, scope, prediction });
            }
        }
        Ok(verdicts)
    }
}
