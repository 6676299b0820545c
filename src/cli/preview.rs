//! What the commands that look at a live cluster, and change nothing, have in common.

use std::sync::Arc;

use super::Exit;
use super::flags::{CallFlags, ClusterFlags};
use super::terminal::report;
use crate::cluster::{Cluster, WriteFence};
use crate::connectors::Connectors;
use crate::driver::backend::dry_run::DryRun;
use crate::plan::Peers;
use crate::rule::Rule;
use crate::rule::files::Problem;
use crate::schema::Catalog;

/// A preview of each rule, once all have passed the checks that `krule run` would make.
pub async fn open(
    rules: &[Arc<Rule>],
    cluster: &ClusterFlags,
    namespaces: &[String],
    calls: CallFlags,
) -> Result<Vec<DryRun>, Exit> {
    let (access, api) = cluster.connect().await?;
    let mut catalog = Catalog::of_rules(rules.iter().map(Arc::as_ref));
    let mut problems = Vec::new();
    for rule in rules {
        let mistakes = catalog.check_with_cluster(&api, rule).await;
        problems.extend(mistakes.into_iter().map(|mistake| Problem::in_rule(rule, mistake)));
    }
    if !problems.is_empty() {
        return Err(report(&problems));
    }
    let connectors = Arc::new(Connectors::new(calls.guard()));
    let peers = Peers::new(rules);
    let cluster = Cluster::new(access.clone(), Default::default(), WriteFence::closed());
    let mut previews = Vec::new();
    for rule in rules {
        let home = super::records::home(&cluster, &rule.name, namespaces).await;
        let stand_in = cluster.stand_in(rule).await;
        previews.push(DryRun::new(
            rule.clone(),
            &access,
            namespaces,
            connectors.clone(),
            &peers,
            home,
            stand_in,
        ));
    }
    Ok(previews)
}
