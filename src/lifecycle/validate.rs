//! The checks of `krule check`, made before a rule starts or replaces its running version.

use std::sync::Arc;

use super::crd::{self, Mode};
use super::refusal::Refusal;
use super::state::JudgeRequest;
use crate::cluster::Cluster;
use crate::schema::Catalog;

pub async fn validate(
    JudgeRequest { rule, listed, clashes, is_running, .. }: &JudgeRequest,
    cluster: &Cluster,
) -> Result<(), Refusal> {
    let mut catalog = Catalog::of_rules([rule].into_iter().chain(listed.values()).map(Arc::as_ref));
    let mut mistakes = catalog.check_with_cluster(cluster.api(), rule).await;
    mistakes.extend(clashes.iter().cloned());
    if !mistakes.is_empty() {
        return Err(Refusal::invalid(rule, mistakes));
    }
    // A reload may still be refused for other reasons, so its CRD is written only once it runs.
    match crd::establish(cluster, rule, if *is_running { Mode::DryRun } else { Mode::Write }).await {
        // A rule that runs keeps trying to define its kind.
        Err(Refusal::Undecided(_)) => Ok(()),
        verdict => verdict,
    }
}
