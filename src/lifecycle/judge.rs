//! One attempt at a verdict on a candidate.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use tracing::warn;

use super::crd::{Definer, DefinitionPreview, Mode};
use super::preflight::{AffectedParents, Preflight};
use super::refusal::{Refusal, examples};
use super::state::{JudgeRequest, Verdict};
use super::validate::validate;
use crate::cluster::{Cluster, Clusters, WatchState};
use crate::connectors::Connectors;
use crate::controller::{LEFT_IN_PLACE, Queue, Services, objection};
use crate::driver::backend::live::Binding;
use crate::object::version_mark::VersionMark;
use crate::object::{ApiError, ObjectKey};
use crate::plan::Peers;
use crate::rollout::{Forecast, Outlook, Plan};
use crate::schema::{Catalog, check_writes};
use crate::webhook::Webhook;
use crate::yaml::Diagnostic;

/// What an attempt leaves for the next one, or for the runner.
#[derive(Default)]
pub struct Evidence {
    affected: AffectedParents,
    /// These keep the clients and caches that only the candidate needs, so that a retry does not list again.
    _cluster: Option<Arc<Cluster>>,
    pub(super) preflight: Option<Arc<Preflight>>,
    /// This has kept the candidate's CRD from being judged.
    pub(super) undecided: Option<ApiError>,
    /// The UIDs of the children that the version before was about to delete anyway.
    doomed: Vec<String>,
    pub forecast: Option<Forecast>,
    /// By step, the children that the candidate will no longer see.
    pub(super) left_behind: BTreeMap<String, Vec<ObjectKey>>,
}

/// What a verdict needs of the process, which is the engine or a tool that previews an edit.
pub struct Judge<'a> {
    pub clusters: &'a Clusters,
    pub connectors: &'a Arc<Connectors>,
    pub peers: Peers,
    pub webhook: Option<&'a Webhook>,
    /// With this, nothing is written.
    pub preview: Option<&'a DefinitionPreview>,
    /// The requests are made with a user's rights, so a denial says nothing of the rule.
    pub is_guest: bool,
}

impl<'a> Judge<'a> {
    pub fn of(services: &'a Services) -> Self {
        let Services { clusters, connectors, peers, webhook, .. } = services;
        let (peers, webhook) = (peers.borrow().clone(), webhook.as_deref());
        Self { clusters, connectors, peers, webhook, preview: None, is_guest: false }
    }
}

/// `queue` is that of the predecessor, if it runs.
pub async fn judge(
    case: JudgeRequest,
    Judge { clusters, connectors, peers, webhook, preview, is_guest }: Judge<'_>,
    queue: Option<Arc<Queue>>,
    evidence: &mut Evidence,
) -> Verdict {
    let (rule, cluster) = (&case.rule, clusters.of(&case.rule));
    (evidence._cluster, evidence.doomed, evidence.left_behind) =
        (Some(cluster.clone()), Vec::new(), BTreeMap::new());
    evidence.forecast = None;
    if case.is_fresh {
        evidence.affected = AffectedParents::default();
    }
    let definer = Definer { cluster: &cluster, webhook, rule, preview };
    evidence.undecided = validate(&case, definer).await?;
    // The way back to the stable version must be open, whatever the roll-out has made. The guard still applies.
    let is_return = case.plan.as_ref().is_some_and(|plan| plan.stable().version == rule.version);
    let Some(current) = case.predecessor.filter(|current| current.version != rule.version && !is_return)
    else {
        return Ok(Outlook::default());
    };
    // A new rule waits for its CRD to be put right. One that works is not replaced by one that would wait.
    if let Some(objection) =
        cluster.kind(&rule.parent.kind).await.ok().and_then(|info| objection(rule, &info))
    {
        return Err(Refusal::invalid(rule, [objection]));
    }
    let stand_in = cluster.stand_in(rule).await;
    let [old, new] = [(current, None), (rule.clone(), stand_in.clone())].map(|(rule, stand_in)| {
        let cluster = clusters.of(&rule);
        Arc::new(Binding::unheard(rule, cluster, connectors.clone(), &peers, stand_in))
    });
    let preflight = Arc::new(Preflight { old, new, queue, peers, is_guest });
    evidence.preflight = Some(preflight.clone());
    let (doomed, forecast) = preflight.judge(&mut evidence.affected).await?;
    let is_served = !matches!(preflight.old.parents.state(), WatchState::Failed(_));
    let version = preflight.new.books().await.version_of(rule);
    let outlook = Outlook {
        is_noticeable: is_served && forecast.has_changes(),
        mark: is_served.then(|| VersionMark::new(version, Timestamp::now())),
        untried: forecast.coverage.untried(),
    };
    if let Some(plan) = &case.plan {
        check_definition(&plan.after_edit(rule.clone(), &outlook))?;
    }
    // Until the API server is seen to serve the new version of the kind, the last good rule must go on.
    if stand_in.is_some() && preview.is_none() {
        if !cluster.api().fence().is_open() {
            return Err(
                ApiError::unavailable(format!("the leader has yet to define {}", rule.parent.kind)).into()
            );
        }
        definer.establish(Mode::Write).await?;
    }
    (evidence.doomed, evidence.forecast) = (doomed, Some(forecast));
    evidence.left_behind = preflight.left_behind().await;
    Ok(outlook)
}

/// A defined kind changes for all parents at once, so it must suit the versions that some of them stay on.
fn check_definition(Plan { newest, older, .. }: &Plan) -> Result<(), Refusal> {
    let Some(definition) = &newest.parent.definition else { return Ok(()) };
    let catalog = Catalog::of_rules([&**newest]);
    let Some(mistake) = older.iter().flat_map(|old| check_writes(old, &catalog)).next() else {
        return Ok(());
    };
    let message = format!(
        "this kind does not suit the version that parents keep during the roll-out: {}",
        mistake.message
    );
    let help = "take the field out in one edit and put it back in another, or write `rollout: false`";
    Err(Refusal::invalid(newest, [Diagnostic::new(definition.span, message).help(help)]))
}

impl Evidence {
    /// Tells an approved version what the preflight has found.
    pub fn hand_over(self, binding: &Binding) {
        binding.bookkeeper.excuse(self.doomed);
        for (step, children) in self.left_behind {
            let (count, objects) = (children.len(), examples(children.iter()));
            warn!(rule = binding.rule.name, step, count, objects, "{LEFT_IN_PLACE}");
        }
    }
}
