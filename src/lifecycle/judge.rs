//! One attempt at a verdict on a candidate.

use std::collections::BTreeMap;
use std::sync::Arc;

use tracing::warn;

use super::preflight::{AffectedParents, Preflight};
use super::refusal::{Refusal, examples};
use super::state::Case;
use super::validate::validate;
use crate::cluster::Cluster;
use crate::controller::{LEFT_IN_PLACE, Queue, Services, objection};
use crate::driver::backend::live::Binding;
use crate::object::ObjectKey;

/// What an attempt leaves for the next one, or for the runner.
#[derive(Default)]
pub struct Evidence {
    affected: AffectedParents,
    /// These keep the clients and caches that only the candidate needs, so that a retry does not list again.
    _cluster: Option<Arc<Cluster>>,
    _bindings: Vec<Arc<Binding>>,
    /// The UIDs of the children that the version before was about to delete anyway.
    doomed: Vec<String>,
    /// By step, the children that the candidate will no longer see.
    left_behind: BTreeMap<String, Vec<ObjectKey>>,
}

/// `queue` is that of the predecessor, if it runs.
pub async fn judge(
    case: Case,
    services: &Services,
    queue: Option<Arc<Queue>>,
    evidence: &mut Evidence,
) -> Result<(), Refusal> {
    let (rule, cluster) = (&case.rule, services.clusters.of(&case.rule));
    (evidence._cluster, evidence.doomed, evidence.left_behind) =
        (Some(cluster.clone()), Vec::new(), BTreeMap::new());
    if case.is_fresh {
        evidence.affected = AffectedParents::default();
    }
    validate(&case, &cluster).await?;
    let Some(current) = case.predecessor.filter(|current| current.version != rule.version) else {
        return Ok(());
    };
    // A new rule waits for its CRD to be put right. One that works is not replaced by one that would wait.
    if let Some(objection) =
        cluster.kind(&rule.parent.kind).await.ok().and_then(|info| objection(rule, &info))
    {
        return Err(Refusal::invalid(rule, [objection]));
    }
    let [old, new] = [current, rule.clone()].map(|rule| {
        let cluster = services.clusters.of(&rule);
        Arc::new(Binding::unheard(rule, cluster, services.connectors.clone()))
    });
    evidence._bindings = vec![old.clone(), new.clone()];
    let preflight = Arc::new(Preflight { old, new, queue });
    evidence.doomed = preflight.judge(&mut evidence.affected).await?;
    evidence.left_behind = preflight.left_behind().await;
    Ok(())
}

impl Evidence {
    /// Tells an approved version what the preflight has found.
    pub fn hand_over(self, binding: &Binding) {
        binding.allowance.excuse(self.doomed);
        for (step, children) in self.left_behind {
            let (count, objects) = (children.len(), examples(children.iter()));
            warn!(rule = binding.rule.name, step, count, objects, "{LEFT_IN_PLACE}");
        }
    }
}
