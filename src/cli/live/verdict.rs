//! Finds out what the engines of a cluster would make of some rule files.

use std::sync::Arc;

use super::{Installation, Session};
use crate::cli::Exit;
use crate::cli::flags::RuleFlags;
use crate::cluster::Cluster;
use crate::lifecycle::preview::{Prediction, Preview};
use crate::lifecycle::store::{Scope, text_of};
use crate::object::{ErrorClass, Kind, KindInfo};
use crate::rbac;
use crate::rule::files::{self, Problem};
use crate::rule::{Rule, Setting};

/// What one engine would make of one rule.
pub struct Verdict {
    pub rule: Arc<Rule>,
    pub scope: Scope,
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
            let inherited = self
                .inherited_settings(&rule, &flags.settings)
                .map_err(|problem| problems.push(problem))
                .unwrap_or_default();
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

    /// Returns the engine's `--set` for a rule, less those that the user has `given`. Fails if the rule lacks one's param.
    fn inherited_settings(&self, rule: &Rule, given: &[Setting]) -> Result<Vec<Setting>, Problem> {
        let engine = self
            .installations
            .iter()
            .find(|each| each.plan_of(rule).is_some())
            .or(self.installations.first());
        let known = engine.iter().flat_map(|each| &each.settings).filter(|setting| setting.rule == rule.name);
        let mut all =
            known.clone().cloned().chain(engine.iter().flat_map(|each| each.unknown_settings(&rule.name)));
        if let Some(Setting { rule: name, param, .. }) = all.find(|setting| !setting.fits(rule)) {
            let message = format!(
                "the engine runs with `--set {name}.{param}`, and would not load the rule without that param. Remove the flag first"
            );
            return Err(Problem::File { name: rule.source.name.clone(), message });
        }
        let is_open = |setting: &&Setting| {
            given.iter().all(|own| (&own.rule, &own.param) != (&setting.rule, &setting.param))
        };
        Ok(known.filter(is_open).cloned().collect())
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
                if let Some((old, found)) = prediction.predecessor.as_ref().zip(installation) {
                    self.unchecked.extend(further_permissions(&self.cluster, old, &rule, &found.scope).await);
                }
                match &prediction.undecided {
                    Some(error) if matches!(error.class, ErrorClass::Forbidden | ErrorClass::NotServed) => {
                        let cause = error.told_to_user();
                        self.unchecked
                            .insert(format!("a part of the verdict on rule {}, since {cause}", rule.name));
                    }
                    Some(error) => {
                        return Err(Exit::Trouble(format!("cannot judge rule {}: {error}", rule.name)));
                    }
                    None => {}
                }
                let scope = installation.map(|found| found.scope.clone()).unwrap_or_default();
                verdicts.push(Verdict { rule, scope, prediction });
            }
        }
        Ok(verdicts)
    }
}

/// The preflight runs with the user's rights, and so cannot show whether the engine has those that an edit adds.
async fn further_permissions(cluster: &Cluster, old: &Rule, new: &Rule, scope: &Scope) -> Option<String> {
    let mut catalog = rbac::Catalog::built_in();
    for kind in old.kinds().into_iter().chain(new.kinds()).filter(|_| old.version != new.version) {
        let guessed = || KindInfo { plural: kind.name().to_lowercase(), namespaced: true, has_status: true };
        let info = cluster.kind(kind).await.unwrap_or_else(|_| guessed());
        catalog.add(kind.group(), kind.name(), &info.plural, info.namespaced);
    }
    let [before, after] = [old, new].map(|rule| rbac::needs(rule, &catalog, &scope.namespaces).ok());
    let added = after?.grants.beyond(&before?.grants);
    (!added.is_empty()).then(|| {
        format!(
            "whether krule has the permissions that this edit of rule {} adds ({}). Apply the roles from `krule rbac` first, or the engine may refuse it",
            new.name,
            added.join("; ")
        )
    })
}
