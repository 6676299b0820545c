//! Finds out how one parent is doing, under the version of each rule that it runs.

use std::collections::HashMap;
use std::sync::Arc;

use futures::lock::Mutex;

use super::{Inspection, Installation, Outcome, Session, Subject, controller, leader::Leader};
use crate::cli::{Exit, masking, offline};
use crate::driver::Action;
use crate::driver::backend::dry_run::DryRun;
use crate::object::{ErrorClass, Kind, KindInfo, Object, Readiness};
use crate::plan::{Peers, Phase, Presume, State};
use crate::rule::Rule;
use crate::telemetry::failures::FailedPass;

pub struct Inspector {
    pub session: Session,
    /// These come from `--rules`, and stand in for all that the cluster runs.
    given: Vec<Arc<Rule>>,
    peers: Peers,
    patching: Vec<Arc<Rule>>,
    /// Parents of every namespace will be asked about.
    pub is_everywhere: bool,
    /// A rule from the cluster is somebody else's text, and must not make calls with the user's credentials unasked.
    pub makes_calls: bool,
    pub asks_server: bool,
    /// The key is a rule's name and version, and a namespace.
    dry_runs: Mutex<HashMap<[String; 3], Arc<DryRun>>>,
}

impl Inspector {
    pub fn new(mut session: Session, given: Vec<Arc<Rule>>) -> Self {
        session.rules =
            if given.is_empty() { session.running_versions().cloned().collect() } else { given.clone() };
        let (peers, makes_calls) = (session.peers(&given), !given.is_empty());
        Self {
            patching: session.patching_rules(),
            session,
            given,
            peers,
            is_everywhere: false,
            makes_calls,
            asks_server: true,
            dry_runs: Mutex::default(),
        }
    }

    fn rules(&self) -> Vec<&Arc<Rule>> {
        let running =
            self.session.installations.iter().flat_map(Installation::running).map(|plan| &plan.newest);
        if self.given.is_empty() { running.collect() } else { self.given.iter().collect() }
    }

    /// Finds the kind of parent that the user means, in a version that the cluster serves.
    pub async fn kind(&self, subject: &Subject) -> Result<(Kind, KindInfo), Exit> {
        let (cluster, rules, mut served) =
            (&self.session.cluster, self.rules(), Vec::<(Kind, KindInfo)>::new());
        for rule in &rules {
            let kind = cluster.stand_in(rule).await.unwrap_or_else(|| rule.parent.kind.clone());
            match cluster.kind(&kind).await {
                // Another rule's kind need not be installed.
                Err(error) if error.is_not_served() && !subject.is_of(&kind, &[]) => {}
                _ if served.iter().any(|(known, _)| known.is(kind.group(), kind.name())) => {}
                info => served.push((kind, info.map_err(Exit::trouble)?)),
            }
        }
        let mut meant = Vec::from_iter(
            served.iter().filter(|(kind, info)| subject.is_of(kind, std::slice::from_ref(&info.plural))),
        );
        if meant.is_empty() {
            for each @ (kind, _) in &served {
                let short_names = cluster.short_names(kind).await.unwrap_or_default();
                meant.extend(subject.is_of(kind, &short_names).then_some(each));
            }
        }
        match meant.as_slice() {
            [only] => Ok((*only).clone()),
            [] if rules.is_empty() => Err(self.no_rules()),
            [] => Err(self.with_doubts(subject.unknown(rules))),
            several => {
                let names = Vec::from_iter(several.iter().map(|(kind, _)| kind.with_group().to_lowercase()));
                Err(Exit::Trouble(format!("several kinds have that name: write {}", names.join(" or "))))
            }
        }
    }

    fn no_rules(&self) -> Exit {
        self.with_doubts(Exit::trouble(
            "no krule has reported on a rule for this namespace. If it runs with `--state none`, give the rule with `--rules`",
        ))
    }

    fn with_doubts(&self, exit: Exit) -> Exit {
        let (Exit::Finding(message) | Exit::Trouble(message)) = exit;
        let unloaded = self.session.installations.iter().flat_map(|each| {
            let is_unloaded = |rule: &&String| each.running().all(|plan| plan.newest.name != **rule);
            each.summaries.keys().filter(is_unloaded).filter_map(|rule| each.doubt_about(rule))
        });
        let doubts = self.session.unchecked.iter().map(|what| format!("not checked: {what}")).chain(unloaded);
        Exit::Trouble(doubts.fold(message, |message, doubt| format!("{message}\n{doubt}")))
    }

    /// Gives one inspection for each rule that has parents of this object's kind, and is run where the object is. Without
    /// `with_ignoring`, it leaves out the rules whose selector the object does not match.
    pub async fn inspect(&self, object: &Arc<Object>, with_ignoring: bool) -> Result<Vec<Inspection>, Exit> {
        let (kind, mut found) = (object.kind(), Vec::<Inspection>::new());
        let is_selected = |rule: &Rule| {
            with_ignoring
                || rule.parent.selector.matches(|key| object.label(key))
                || object.finalizers().any(|name| name == rule.finalizer_name() || rule.owns_finalizer(name))
        };
        let is_for_kind = |rule: &Rule| rule.parent.kind.is(kind.group(), kind.name()) && is_selected(rule);
        let serving = || self.session.installations.iter().filter(|each| each.scope.has(object));
        let mut rules = Vec::new();
        for rule in self.given.iter().filter(|rule| is_for_kind(rule)) {
            rules.push((rule, serving().find(|each| each.plan_of(rule).is_some())));
        }
        for installation in serving().filter(|_| self.given.is_empty()) {
            for plan in installation.running().filter(|plan| plan.versions().any(|rule| is_for_kind(rule))) {
                rules.push((plan.assign(|| Some(object.clone()), false).rule, Some(installation)));
            }
        }
        for (rule, installation) in rules {
            if found.iter().all(|known| known.rule.name != rule.name) {
                found.extend(self.inspect_under(rule, installation, object).await?);
            }
        }
        Ok(found)
    }

    async fn dry_run(&self, rule: &Arc<Rule>, namespace: &str) -> Arc<DryRun> {
        let namespace = if self.is_everywhere { "" } else { namespace };
        let (key, mut known) =
            ([&rule.name, &rule.version, namespace].map(String::from), self.dry_runs.lock().await);
        if let Some(dry_run) = known.get(&key) {
            return dry_run.clone();
        }
        let namespaces = Vec::from_iter((!namespace.is_empty()).then(|| namespace.to_owned()));
        let mut dry_run = self.session.dry_run(rule, &namespaces, &self.peers).await;
        (dry_run.explain, dry_run.presume) = (true, Presume::Found);
        (dry_run.makes_calls, dry_run.asks_server) = (self.makes_calls, self.asks_server);
        known.entry(key).or_insert(Arc::new(dry_run)).clone()
    }

    async fn inspect_under(
        &self,
        rule: &Arc<Rule>,
        installation: Option<&Installation>,
        parent: &Arc<Object>,
    ) -> Result<Option<Inspection>, Exit> {
        let name = parent.name();
        let dry_run = self.dry_run(rule, name.namespace()).await;
        let mut report = match dry_run.pass(&name, offline::seed()?).await {
            Err(error) if error.class == ErrorClass::VersionNotServed => return Ok(None),
            report => match report.map_err(Exit::trouble)? {
                Some(report) => report,
                None => return Ok(None),
            },
        };
        report.verdict.secrets = masking::secrets_of(&report, &self.patching);
        let plan = installation.and_then(|each| each.plan_of(rule));
        let running = plan.map(|plan| plan.assign(|| Some(parent.clone()), false).rule);
        let record = installation.zip(running).and_then(|(each, running)| each.failures_of(&running.name));
        let failed = record.and_then(|record| record.of(parent)).cloned();
        let is_known = failed.is_some() || record.is_some_and(|record| record.omitted == 0);
        let lacks_params = self.given.is_empty()
            && installation.is_some_and(|each| !each.unknown_settings(&rule.name).is_empty());
        let (untried, denied) = controller::set_aside_untried(
            rule,
            &mut report,
            dry_run.is_guest,
            lacks_params && is_known && failed.is_none(),
        );
        let lacks_child =
            !lacks_params && report.changes.iter().any(|change| change.action == Action::Created);
        let mut notes = Vec::new();
        if let Some(FailedPass { since, errors, .. }) = &failed {
            let is_same = running.is_some_and(|running| running.text_version == rule.text_version);
            let others = controller::add_errors(rule, &mut report, errors, (!is_same).then_some(&untried));
            notes.push(format!("the controller has failed on this parent since {since}"));
            notes.extend(others.iter().map(|error| {
                format!("the controller's error in {}: {}: {}", error.step, error.reason, error.message)
            }));
        } else if !untried.is_empty() && is_known {
            notes.push("the controller's last pass had no error".into());
        } else if !untried.is_empty() {
            notes.extend(controller::last_warning(&self.session.cluster, rule, parent, &untried).await);
        }
        if failed.is_some() || !untried.is_empty() {
            // It was worked out without what the controller knows.
            report.changes.retain(|change| change.action != Action::WroteStatus);
        }
        if let Some((plan, running)) =
            plan.zip(running).filter(|(plan, running)| plan.newest.text_version != running.text_version)
        {
            notes.push(format!(
                "it runs version {}, since the roll-out of {} has not reached it",
                running.text_version, plan.newest.text_version
            ));
        }
        let is_unwell =
            |object: &Arc<Object>| !matches!(object.readiness(), Readiness::Ready | Readiness::Silent);
        let is_only_held = report.verdict.failures.is_empty()
            && report.verdict.steps.iter().all(|step| !matches!(step.state, State::Unready | State::Failed));
        let is_open = report.verdict.phase == Phase::Reconciled && !untried.is_empty() && is_only_held;
        let has_status = rule.status.is_some();
        let is_unwell = has_status && is_unwell(parent)
            || report.children.iter().any(|child| !has_own_test(rule, child) && is_unwell(child));
        let outcome = match (is_open && !is_unwell && failed.is_none(), is_known) {
            _ if lacks_child => Outcome::NotReady,
            (true, true) => Outcome::ProbablyReady,
            (true, false) => Outcome::Undecided,
            (false, _) if report.is_ready() && !(failed.is_some() && self.given.is_empty()) => Outcome::Ready,
            (false, _) => Outcome::NotReady,
        };
        let caveats = installation.map(|each| caveats(each, rule)).unwrap_or_default();
        Ok(Some(Inspection { rule: rule.clone(), report, outcome, failed, denied, caveats, notes }))
    }
}

fn has_own_test(rule: &Rule, child: &Object) -> bool {
    child.step().and_then(|step| rule.child(step)).is_none_or(|(at, _)| rule.steps[at].ready.is_some())
}

fn caveats(installation: &Installation, rule: &Rule) -> Vec<String> {
    let mut found = Vec::from_iter(installation.doubt_about(&rule.name));
    if let Leader::Absent { reason } = &installation.leader {
        found.push(format!("no leader is running, so nothing is reconciled: {reason}"));
    }
    let state = installation.summaries.get(&rule.name).map(|summary| summary.state);
    if let Some(state) = state.filter(|state| *state >= crate::lifecycle::Phase::RollingOut) {
        found.push(format!("rule {0} is {state:?}: see `krule status {0}`", rule.name));
    }
    found
}
