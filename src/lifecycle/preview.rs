//! Tells what a running engine would make of an edit. It steps the engine's own [`State`] from the saved plans, and has each
//! candidate [judged](judge) as the engine does, with no write but dry runs.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use serde_json::Value;
use tokio::time::Instant;

use super::Rules;
use super::crd::DefinitionPreview;
use super::judge::{Evidence, Judge, judge};
use super::refusal::Refusal;
use super::rename::predecessor;
use super::source::{Entry, Listing};
use super::state::{Command, Event, JudgeRequest, State};
use super::store::Scope;
use crate::cluster::{self, Access, Clusters, WriteFence};
use crate::connectors::Connectors;
use crate::object::{ApiError, ErrorClass, ObjectKey};
use crate::plan::Peers;
use crate::rollout::{Outlook, Pacer, Plan, RolloutOrder};
use crate::rule::Rule;
use crate::rule::files::Loaded;
use crate::schema;

pub struct Preview<'a> {
    pub access: &'a Access,
    pub connectors: &'a Arc<Connectors>,
    pub scope: &'a Scope,
    pub has_webhook: bool,
    /// The offered rules come from a folder, and so are taken for all that there are of their sort.
    pub is_whole: bool,
}

#[derive(Default)]
pub struct Prediction {
    /// The edit would replace this version, which may have another name.
    pub predecessor: Option<Arc<Rule>>,
    pub refusal: Option<Arc<Refusal>>,
    /// A part of the verdict is missing for this reason.
    pub undecided: Option<ApiError>,
    /// This is the rule's CRD as it is, or null, and as it would become.
    pub definition: Option<[Value; 2]>,
    /// The engine would run this plan.
    pub plan: Option<Arc<Plan>>,
    /// There is none if the edit is not staged.
    pub order: Option<RolloutOrder>,
    /// By step, these children would stay, and no longer be looked after.
    pub left_behind: BTreeMap<String, Vec<ObjectKey>>,
}

impl Preview<'_> {
    /// Lists the saved rules that the edit leaves as they are. One that an offered rule seems to carry on is not among them,
    /// if the files show that it is gone.
    fn others(&self, saved: &[Plan], offered: &[Arc<Rule>]) -> Vec<Arc<Rule>> {
        let by_name = |rule: &Arc<Rule>| (rule.name.clone(), rule.clone());
        let running: Rules =
            saved.iter().filter(|plan| !plan.is_shelved).map(|plan| by_name(&plan.newest)).collect();
        let listed: Rules = offered.iter().map(by_name).collect();
        let is_gone = |old: &&Arc<Rule>| {
            self.is_whole
                || offered.iter().any(|rule| rule.is_named(&old.name) || rule.source.name == old.source.name)
        };
        let replaced = offered.iter().filter_map(|rule| predecessor(rule, &running, &listed).filter(is_gone));
        let replaced = BTreeSet::from_iter(replaced.map(|old| old.name.clone()));
        running.into_values().filter(|rule| !replaced.contains(&rule.name)).collect()
    }

    /// Gives a prediction for each of the `offered` rules, by name.
    pub async fn predict(&self, saved: Vec<Plan>, offered: &[Arc<Rule>]) -> BTreeMap<String, Prediction> {
        let Scope { shard, namespaces } = self.scope.clone();
        let options = cluster::Options { namespaces, shard, ..cluster::Options::default() };
        let clusters = Clusters::new(self.access.clone(), options, WriteFence::for_dry_runs());
        let peers =
            Peers::new(saved.iter().filter(|plan| !plan.is_shelved).flat_map(Plan::versions).chain(offered));
        let loaded = Loaded { rules: [offered, &self.others(&saved, offered)].concat(), ..Loaded::default() };
        let listing = Listing(vec![Entry { origin: "-".into(), loaded: loaded.into(), ..Entry::default() }]);
        let edited = offered
            .iter()
            .filter_map(|rule| Some((saved.iter().find(|plan| rule.is_named(&plan.newest.name))?, rule)));
        let edited = edited.filter(|(plan, rule)| plan.newest.version != rule.version);
        let _booked = clusters.book_parents(edited.flat_map(|(plan, rule)| [&plan.newest, rule]));
        // The clock stands still, so no refused version is tried again.
        let now = Instant::now();
        let mut state = State::new(saved, now);
        let mut commands = VecDeque::from(state.step(Event::Listed { listing, began: now }, now));
        let mut heard = BTreeMap::<String, (Prediction, Evidence)>::new();
        while let Some(command) = commands.pop_front() {
            match command {
                Command::Judge(case) => {
                    let (attempt, name) = (case.attempt, case.rule.name.clone());
                    let verdict = match offered.iter().any(|rule| rule.name == name) {
                        true => self.hear(case, &clusters, &peers, heard.entry(name).or_default()).await,
                        false => Ok(Outlook::default()),
                    };
                    commands.extend(state.step(Event::Judged { attempt, verdict }, now));
                }
                Command::Start(plan) => {
                    let Some((prediction, evidence)) = heard.get_mut(&plan.newest.name) else { continue };
                    prediction.plan = Some(plan.clone());
                    let forecast = evidence.forecast.take().filter(|_| plan.is_staged());
                    let Some((forecast, preflight)) = forecast.zip(evidence.preflight.clone()) else {
                        continue;
                    };
                    let mut pacer = Pacer::new(plan, forecast.into());
                    prediction.undecided =
                        preflight.observe(&mut pacer).await.err().or(prediction.undecided.take());
                    prediction.order = Some(pacer.foresee());
                }
                _ => {}
            }
        }
        let defined = offered.iter().filter(|rule| rule.parent.definition.is_some());
        let defined = Vec::from_iter(defined.map(|rule| rule.parent.kind.clone()));
        let conclude = |(name, (mut prediction, evidence)): (String, (Prediction, Evidence))| {
            match state.rules().get(&name).and_then(|state| state.refusal()) {
                Some(refusal) if let Refusal::Undecided(error) = &**refusal => {
                    prediction.undecided = Some(error.clone())
                }
                // The engine tries again once the other rule has made its CRD.
                Some(refusal)
                    if let Refusal::Fails(failures) = &**refusal
                        && let Some(first) = failures.values().next()
                        && failures.values().all(|failure| failure.lacks_one_of(&defined)) =>
                {
                    prediction.undecided = Some(ApiError::new(
                        ErrorClass::NotServed,
                        format!("{} needs a CRD that this edit makes", first.step),
                    ))
                }
                refusal => prediction.refusal = refusal.cloned(),
            }
            (name, Prediction { left_behind: evidence.left_behind, ..prediction })
        };
        heard.into_iter().map(conclude).collect()
    }

    async fn hear(
        &self,
        case: JudgeRequest,
        clusters: &Clusters,
        peers: &Peers,
        (prediction, evidence): &mut (Prediction, Evidence),
    ) -> Result<Outlook, Refusal> {
        prediction.predecessor.clone_from(&case.predecessor);
        let assumed = case.predecessor.as_deref().and_then(schema::definition);
        let definition =
            DefinitionPreview { has_webhook: self.has_webhook, assumed, ..DefinitionPreview::default() };
        let is_guest = !self.access.impersonates(&case.rule);
        let (connectors, peers, preview) = (self.connectors, peers.clone(), Some(&definition));
        let verdict = judge(
            case,
            Judge { clusters, connectors, peers, webhook: None, preview, is_guest },
            None,
            evidence,
        )
        .await;
        (prediction.undecided, prediction.definition) =
            (evidence.undecided.take(), definition.change.into_inner());
        verdict
    }
}
