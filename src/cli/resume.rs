//! `krule resume`

use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep};

use super::Exit;
use super::flags::ClusterFlags;
use super::status::{Finder, Found};
use super::terminal::{counted, say};
use crate::cluster::{MERGE_PATCH, Url};

const PATIENCE: Duration = Duration::from_secs(20);

/// Let a halted roll-out go on, past the parents that have regressed
///
/// It halts again at the next regression. With -n, it looks for the engine's state only in those namespaces.
#[derive(clap::Args)]
#[command(after_help = "Example:
  krule resume webapp && krule status webapp --watch")]
pub struct Args {
    /// The rule's name
    #[arg(value_parser = super::run::name)]
    rule: String,
    #[command(flatten)]
    cluster: ClusterFlags,
}

pub async fn run(args: Args) -> Result<(), Exit> {
    let finder = Finder::new(&args.cluster, Some(args.rule.clone()))?;
    let mut halted = finder.find().await?;
    halted.retain(|found| found.summary.halt().is_some());
    if halted.is_empty() {
        say(format_args!("No roll-out of rule `{}` is halted.", args.rule));
        return Ok(());
    }
    for Found { summary, resume, .. } in &halted {
        let Some(((state, key), halt)) = resume.as_ref().zip(summary.halt()) else {
            let cure = "let it keep one, or write `rollout: false` in the rule to send it to all parents";
            return Err(Exit::Finding(format!(
                "the engine is told through its state, and none was found: {cure}"
            )));
        };
        let url =
            Url::path("/api/v1/namespaces").join(state.namespace()).join("configmaps").join(state.name());
        let patch = json!({"data": {key: halt.number.to_string()}});
        finder.cluster.api().patch(&url, MERGE_PATCH, &patch).await.map_err(Exit::trouble)?;
    }
    let is_still = |now: &Found| {
        halted.iter().any(|then| then.scope == now.scope && then.summary.halt() == now.summary.halt())
    };
    let deadline = Instant::now() + PATIENCE;
    while finder.find().await?.iter().any(is_still) {
        if Instant::now() > deadline {
            return Err(Exit::Finding(
                "no krule has answered yet; the next one that leads will go on".into(),
            ));
        }
        sleep(Duration::from_millis(250)).await;
    }
    let count = halted.iter().filter_map(|found| found.summary.halt()).map(|halt| halt.count).sum();
    say(format_args!("Resumed, past {}.", counted(count, "parent")));
    Ok(())
}
