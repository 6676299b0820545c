//! The fleet of token buses, for its exact writes and at sizes that no local API server can make in useful time.

use std::path::Path;

use futures::future::try_join_all;

use super::engine::Engine;
use super::replay::{Replay, SHARDS};
use super::{Column, mebibytes};
use crate::run::{Contender, RULE, Run, await_distinct};
use crate::{Result, roll_out};

pub async fn writes(krule: &Contender, folder: &Path, size: usize) -> Result<Column> {
    let mut run = Run::prepare(krule, folder, size, "").await?;
    let start = async |run: &Run<'_>, name| {
        let engine = Engine::start(run.kubeconfig(), &run.folder, name, "--state none").await?;
        engine.settle().await.map(|_| engine)
    };
    let mut counts = Vec::new();
    run.audit.take()?;
    drop(start(&run, "first").await?);
    counts.push(run.audit.take()?.writes);
    let engine = start(&run, "second").await?;
    counts.push(run.audit.take()?.writes);
    let rolled = roll_out::watch(&run, roll_out::RETRIES + 1).await?;
    run.write_rule("nats", &roll_out::with_retries(RULE, roll_out::RETRIES + 1))?;
    await_distinct(rolled, size, |_| true).await?;
    engine.settle().await?;
    counts.push(run.audit.take()?.writes);
    let titles = [
        "Writes to make them",
        "Writes after a restart",
        "Writes for a rule edit that changes one child of each",
    ];
    Ok(titles.into_iter().zip(counts.iter().map(ToString::to_string)).collect())
}

pub async fn replayed(krule: &Contender, folder: &Path, size: usize) -> Result<Column> {
    let mut run = Run::prepare(krule, folder, 1, "").await?;
    drop(run.converge().await?);
    let replay = Replay::record(&run, size).await?;
    let measure = async |name: String, flags: String| -> Result<(u64, f64, f64)> {
        let engine =
            Engine::start(&replay.kubeconfig, &run.folder, &name, &format!("--state none {flags}")).await?;
        Ok((engine.settle().await?, engine.process.peak_mebibytes()?, engine.process.cpu_seconds()?))
    };
    measure("first".into(), String::new()).await?;
    let rewrites = replay.writes();
    let (_, idle, _) = measure("idle".into(), "--shard-selector group=none".into()).await?;
    let (passes, whole, cpu) = measure("whole".into(), String::new()).await?;
    let shard = |index| measure(format!("shard-{index}"), format!("--shard-selector group=g{index}"));
    let shards = try_join_all((0..SHARDS).map(shard)).await?;
    let shared: u64 = shards.iter().map(|(passes, ..)| passes).sum();
    if replay.writes() != rewrites || passes.min(shared) < size as u64 {
        return Err(format!("{passes} and {shared} passes made {} writes", replay.writes() - rewrites).into());
    }
    let largest = shards.iter().map(|(_, memory, _)| *memory).fold(0.0, f64::max);
    Ok(vec![
        ("Peak memory of a restart", mebibytes(whole)),
        ("Its CPU", format!("{cpu:.1} s")),
        ("Peak memory with no parents", mebibytes(idle)),
        ("Peak memory of the largest of three shards", mebibytes(largest)),
        (
            "Its share of what one process needs above idle",
            format!("{:.0}%", (largest - idle) / (whole - idle) * 100.0),
        ),
    ])
}
