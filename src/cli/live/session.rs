//! A connection to a cluster with the user's own credentials, which notes what those do not allow.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::installation::{Installation, states_in};
use super::leader::Leader;
use super::views::Views;
use crate::cli::flags::{CallFlags, ClusterFlags, StateFlags};
use crate::cli::{Exit, records};
use crate::cluster::{Access, Api, Cluster, Url, WriteFence};
use crate::connectors::Connectors;
use crate::driver::backend::dry_run::DryRun;
use crate::lifecycle::source::is_object;
use crate::object::{ApiError, ErrorClass};
use crate::plan::{Objects, Peers};
use crate::rule::files::Problem;
use crate::rule::{Rule, Setting};
use crate::schema::Catalog;

/// The manifest and the chart's instructions install krule here.
const USUAL_NAMESPACE: &str = "krule";

pub struct Session {
    pub access: Access,
    pub cluster: Arc<Cluster>,
    pub connectors: Arc<Connectors>,
    /// These are the engines that serve any of the namespaces in question.
    pub installations: Vec<Installation>,
    /// These rules may be previewed.
    pub rules: Vec<Arc<Rule>>,
    views: Views,
    /// Each of these says what could not be asked, and what follows from that.
    pub unchecked: BTreeSet<String>,
}

impl Session {
    /// With no `namespaces`, all are in question.
    pub async fn open(
        flags: &ClusterFlags,
        state: &StateFlags,
        namespaces: &[String],
        calls: CallFlags,
    ) -> Result<Self, Exit> {
        let (access, _) = flags.connect().await?;
        let cluster = Cluster::new(access.clone(), Default::default(), WriteFence::closed());
        let connectors = Arc::new(Connectors::new(calls.guard()));
        let mut session = Self {
            access,
            cluster,
            connectors,
            installations: Vec::new(),
            rules: Vec::new(),
            views: Views::default(),
            unchecked: BTreeSet::new(),
        };
        let states = session.states(state, namespaces).await.map_err(Exit::trouble)?;
        let mut found = Vec::from_iter(states.iter().flat_map(|state| Installation::in_state(state)));
        if !found.iter().flat_map(|each| each.summaries.values()).any(|summary| is_object(&summary.source)) {
            found.extend(Installation::of_objects(&session.cluster).await);
        }
        found.retain(|each| {
            namespaces.is_empty() || namespaces.iter().any(|namespace| each.scope.reaches(namespace))
        });
        Ok(Self { installations: found, ..session })
    }

    async fn states(&mut self, flags: &StateFlags, namespaces: &[String]) -> Result<Objects, ApiError> {
        let denial =
            match states_in(&self.cluster, flags.system_namespace.as_deref().unwrap_or_default()).await {
                Err(error) if error.class == ErrorClass::Forbidden => error,
                found => return found,
            };
        let guesses = [USUAL_NAMESPACE, self.access.namespace()]
            .into_iter()
            .chain(namespaces.iter().map(String::as_str));
        let mut found = Objects::new();
        for namespace in BTreeSet::from_iter(guesses.filter(|_| flags.system_namespace.is_none())) {
            match states_in(&self.cluster, namespace).await {
                Err(error) if error.class == ErrorClass::Forbidden => {}
                states => found.extend(states?),
            }
        }
        if found.is_empty() {
            self.unchecked.insert(format!(
                "krule's state, which holds the running versions and their errors, since you {}. `--system-namespace` names krule's namespace",
                denial.denial().unwrap_or("may not read it")
            ));
        }
        Ok(found)
    }

    /// Compiles what the installations run. One that has no leader gives way to a running one with the same rules.
    pub async fn load(&mut self, given: &[Setting], offered: &[Arc<Rule>]) -> Result<(), Exit> {
        let files = Vec::from_iter(offered.iter().map(|rule| rule.source.name.as_str()));
        for installation in &mut self.installations {
            installation.load(&self.cluster, given, &files).await.map_err(Exit::trouble)?;
        }
        self.installations.retain(|installation| installation.leader != Leader::Moved);
        self.installations.sort_by_key(|installation| installation.leader.is_absent());
        let saved = self.running_versions();
        let with_accounts =
            Vec::from_iter(saved.chain(offered).filter(|rule| rule.service_account.is_some()).cloned());
        for rule in with_accounts {
            let acting = Api::new(self.access.acting_for(&rule), WriteFence::closed());
            if acting
                .get(&Url::path("/version"))
                .await
                .is_err_and(|error| error.class == ErrorClass::Forbidden)
            {
                self.access.stop_impersonating(&rule);
            }
        }
        Ok(())
    }

    /// Makes the checks of `krule check`, with the cluster's schemas.
    pub async fn mistakes(&self, rules: &[Arc<Rule>]) -> Vec<Problem> {
        let (mut catalog, mut problems) = (Catalog::of_rules(rules.iter().map(Arc::as_ref)), Vec::new());
        for rule in rules {
            let mistakes = catalog.check_with_cluster(self.cluster.api(), rule).await;
            problems.extend(mistakes.into_iter().map(|mistake| Problem::in_rule(rule, mistake)));
        }
        problems
    }

    pub fn running_versions(&self) -> impl Iterator<Item = &Arc<Rule>> {
        self.installations.iter().flat_map(Installation::running).flat_map(|plan| plan.versions())
    }

    /// Returns these rules together with the others that run in the cluster.
    pub fn peers(&self, rules: &[Arc<Rule>]) -> Peers {
        let running = self.running_versions();
        Peers::new(running.filter(|other| rules.iter().all(|rule| !rule.is_named(&other.name))).chain(rules))
    }

    /// Returns each version, running or given, that has patches.
    pub fn patching_rules(&self) -> Vec<Arc<Rule>> {
        let running = self.running_versions();
        running.chain(&self.rules).filter(|rule| rule.patches().next().is_some()).cloned().collect()
    }

    pub async fn dry_run(&self, rule: &Arc<Rule>, namespaces: &[String], peers: &Peers) -> DryRun {
        let home = records::home(&self.cluster, &rule.name, namespaces).await;
        let stand_in = self.cluster.stand_in(rule).await;
        self.views.book(&self.access, rule, namespaces, self.rules.iter().chain([rule]));
        let connect = |namespaces: &[String]| self.views.of(&self.access, rule, namespaces);
        let mut dry_run =
            DryRun::new(rule.clone(), connect, namespaces, self.connectors.clone(), peers, home, stand_in);
        dry_run.is_guest = !self.access.impersonates(rule);
        dry_run
    }
}
