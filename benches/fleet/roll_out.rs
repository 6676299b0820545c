//! A rule edit that changes each bus's ConfigMap, and the same writes from the floor's bare client.

use std::time::Instant;

use futures::{Stream, StreamExt};
use serde_json::{Value, json};

use crate::client::{in_parallel, text};
use crate::process::Process;
use crate::run::{Figures, RULE, Run, await_distinct};
use crate::table::Figure;
use crate::{FLOOR, Result, bus, floor};

/// The number that the rule gives a setting in the ConfigMap. Each edit takes a higher one.
pub const RETRIES: usize = 10;

fn setting(retries: usize) -> String {
    format!("connect_retries: {retries}\n")
}

pub fn with_retries(text: &str, retries: usize) -> String {
    text.replace(&setting(RETRIES), &setting(retries))
}

/// The ConfigMaps, as each gets this number.
pub async fn watch(
    run: &Run<'_>,
    retries: usize,
) -> Result<impl Stream<Item = Result<Value>> + Unpin + use<>> {
    let setting = setting(retries);
    let is_rolled = move |map: &Value| text(&map["data"]["stan-config"]).contains(&setting);
    let changes = run.client.watch("/api/v1/configmaps").await?;
    Ok(changes.filter(move |map| std::future::ready(map.as_ref().map_or(true, &is_rolled))))
}

pub async fn time(run: &mut Run<'_>, process: &Process, retries: usize, is_staged: bool) -> Result<Figures> {
    let mut rolled = watch(run, retries).await?;
    run.audit.take()?;
    process.rest().await?;
    let rule =
        if is_staged { RULE.into() } else { RULE.replace("\n  vars:\n", "\n  rollout: false\n  vars:\n") };
    let started = Instant::now();
    let written = async {
        match run.name() {
            FLOOR => apply_all(run, retries).await,
            _ => run.write_rule("nats", &with_retries(&rule, retries)),
        }
    };
    let seen = async {
        await_distinct(&mut rolled, 1, |_| true).await?;
        let first = Instant::now();
        await_distinct(rolled, run.parents.len().saturating_sub(1), |_| true).await?;
        Ok([(Figure::RollOut, started), (Figure::RollOutWriting, first)]
            .map(|(figure, since)| (figure, since.elapsed().as_secs_f64())))
    };
    let mut figures = Figures::from(tokio::try_join!(written, seen)?.1);
    figures.insert(Figure::RollOutWritesAtOnce, run.audit.patches_at_once()?);
    Ok(if is_staged { figures } else { [(Figure::RollOutAtOnce, figures[&Figure::RollOut])].into() })
}

async fn apply_all(run: &Run<'_>, retries: usize) -> Result<()> {
    let update = |parent| {
        let [_, mut map, ..] = bus::children(parent);
        map["data"] = json!({"stan-config": with_retries(text(&map["data"]["stan-config"]), retries)});
        floor::apply(&run.client, parent, map)
    };
    in_parallel(run.parents.iter().map(update)).await
}
