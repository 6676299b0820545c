//! Keeps a shard's entry in the [registry](crate::controller::shards) while this process leads.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;
use tracing::warn;

use crate::cluster::{Cluster, back_off};
use crate::controller::Services;
use crate::controller::shards::{Claim, Member, OlderShards};
use crate::lifecycle::Snapshot;
use crate::object::ErrorClass;

/// A rank is taken in turn, so shards that start together need this many tries at most, in all likelihood.
const MAX_CONFLICTS: u32 = 20;

/// This ends with the supervisor.
pub async fn run(
    mut member: Member,
    mut claim: Claim,
    home: Arc<Cluster>,
    services: Arc<Services>,
    mut snapshots: watch::Receiver<Snapshot>,
) -> Option<()> {
    let (registry, mut conflicts, mut has_warned) = (services.registry.as_ref()?, 0, false);
    snapshots.changed().await.ok()?;
    loop {
        let term = services.leadership.leading().await;
        claim.rules = snapshots.borrow().rules_in_service();
        let outcome = member.beat(home.api(), claim.clone()).await;
        let is_conflict = outcome.as_ref().is_err_and(|error| error.class == ErrorClass::Conflict);
        conflicts = if is_conflict { conflicts + 1 } else { 0 };
        if (1..MAX_CONFLICTS).contains(&conflicts) {
            tokio::time::sleep(back_off(conflicts, Duration::from_millis(10), Duration::from_millis(500)))
                .await;
            continue;
        }
        if let (Err(error), false) = (&outcome, std::mem::replace(&mut has_warned, outcome.is_err())) {
            let cure = "apply the roles that `krule rbac --shard-selector` prints";
            let cure = Some(cure).filter(|_| error.class == ErrorClass::Forbidden);
            warn!(lease = %member.lease, %error, cure, "cannot tell whether shards overlap");
        }
        // With no word of the others it goes by what it last heard, since to wait would stop every rule.
        let older_shards = outcome
            .map_or_else(|_| registry.borrow().carried_into(term), |claims| OlderShards::new(term, claims));
        if **registry.borrow() != older_shards {
            registry.send_replace(Arc::new(older_shards));
        }
        let has_other_rules = snapshots.wait_for(|snapshot| snapshot.rules_in_service() != claim.rules);
        if timeout(member.interval(), has_other_rules).await.is_ok_and(|waited| waited.is_err()) {
            return None;
        }
    }
}
