//! Lookups and selectors, in small rules on a made-up kind.

use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

use super::bench::{Bench, CONFIG_MAPS, SECRETS, WIDGETS, note, widget};
use super::{Column, mebibytes};
use crate::Result;
use crate::audit::Audit;
use crate::client::MERGE;

const ANNOTATIONS: usize = 20;
/// An unrelated object changes this often.
const CHURN_EVERY: Duration = Duration::from_millis(22);

fn counting(lookup: Value) -> Value {
    json!({
        "parent": {"apiVersion": "example.com/v1", "kind": "Widget"},
        "lookups": {"found": lookup},
        "status": {"fields": {"count": "{{len lookups.found}}"}},
    })
}

pub async fn unmatched(folder: &Path, size: usize) -> Result<Column> {
    let bench = Bench::new(folder).await?;
    // Random text, since the caches compress what they hold.
    let blob = || std::iter::repeat_with(fastrand::alphanumeric).take(700_000).collect::<String>();
    bench
        .create(
            SECRETS,
            size,
            |index| json!({"metadata": {"name": format!("s{index}")}, "stringData": {"blob": blob()}}),
        )
        .await?;
    let parent = json!({"apiVersion": "v1", "kind": "Secret", "when": "$.parent.metadata.annotations.copy"});
    let copy =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "{{parent.metadata.name}}"}});
    bench.add_rule("copy", json!({"parent": parent, "children": {"copy": {"template": copy}}}))?;
    Ok(vec![("Peak memory", mebibytes(bench.run().await?.process.peak_mebibytes()?))])
}

pub async fn peers(folder: &Path, size: usize) -> Result<Column> {
    let bench = Bench::new(folder).await?;
    bench.create(WIDGETS, size, widget).await?;
    let others = json!({"matchExpressions": [{"key": "name", "operator": "NotIn", "values": ["{{parent.metadata.name}}"]}]});
    bench.add_rule(
        "peers",
        counting(json!({"apiVersion": "example.com/v1", "kind": "Widget", "selector": others})),
    )?;
    let engine = bench.run().await?;
    bench.expect_count(size - 1).await?;
    Ok(vec![("Peak memory", mebibytes(engine.process.peak_mebibytes()?))])
}

pub async fn annotation(folder: &Path, size: usize) -> Result<Column> {
    let bench = Bench::new(folder).await?;
    bench.create(WIDGETS, size, widget).await?;
    let counted = |index| json!({"metadata": {"name": format!("c{index}"), "labels": {"counted": "yes"}}, "data": {"a": "b"}});
    bench.create(CONFIG_MAPS, size, counted).await?;
    bench.add_rule(
        "count",
        counting(json!({"apiVersion": "v1", "kind": "ConfigMap", "selector": {"counted": "yes"}})),
    )?;
    let engine = bench.run().await?;
    bench.expect_count(size).await?;
    engine.process.rest().await?;
    let (passes, before) = (engine.settle().await?, engine.process.cpu_seconds_precisely()?);
    for round in 0..ANNOTATIONS {
        let patch = json!({"metadata": {"annotations": {"round": round.to_string()}}});
        bench.client.patch(&format!("{CONFIG_MAPS}/c0"), MERGE, &patch).await?;
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    let woken = engine.settle().await? - passes;
    let each = (engine.process.cpu_seconds_precisely()? - before) / ANNOTATIONS as f64;

    let before = engine.process.cpu_seconds_precisely()?;
    bench.client.post(CONFIG_MAPS, &counted(size)).await?;
    engine.settle().await?;
    bench.expect_count(size + 1).await?;
    Ok(vec![
        ("CPU for an annotation on one object", format!("{:.1} ms", each * 1000.0)),
        ("Passes for it", (woken / ANNOTATIONS as u64).to_string()),
        (
            "CPU for one more object, which changes every status",
            format!("{:.2} s", engine.process.cpu_seconds_precisely()? - before),
        ),
    ])
}

pub async fn rules(folder: &Path, size: usize) -> Result<Column> {
    let bench = Bench::new(folder).await?;
    bench.create(WIDGETS, size, widget).await?;
    for index in 0..size {
        let parent = json!({"apiVersion": "example.com/v1", "kind": "Widget", "selector": {"name": format!("w{index}")}});
        let children = json!({"note": note("note", json!({"size": "is {{parent.spec.size}}"}))});
        bench.add_rule(
            &format!("r{index}"),
            json!({"parent": parent, "children": children, "status": {"fields": {"count": 1}}}),
        )?;
    }
    let mut audit = Audit::open(&folder.join("audit"))?;
    let engine = bench.run().await?;
    bench.expect_count(1).await?;
    let mut column = vec![
        ("Lists of that kind at start", audit.lists_of("widgets")?.to_string()),
        ("The controller", engine.cost()?),
    ];
    column.extend(super::commands::on_cluster(&bench).await?);
    Ok(column)
}

pub async fn churn(folder: &Path, size: usize) -> Result<Column> {
    let bench = Bench::new(folder).await?;
    bench.create(WIDGETS, 1, widget).await?;
    let counted = |index| json!({"metadata": {"name": format!("c{index}"), "labels": {"counted": "yes"}}});
    bench.create(CONFIG_MAPS, size, counted).await?;
    bench.client.post(CONFIG_MAPS, &json!({"metadata": {"name": "unrelated"}})).await?;
    bench.add_rule(
        "count",
        counting(json!({"apiVersion": "v1", "kind": "ConfigMap", "selector": {"counted": "yes"}})),
    )?;
    let engine = bench.run().await?;
    let (passes, before) = (engine.settle().await?, engine.process.cpu_seconds_precisely()?);
    for round in 0..180 {
        let patch = json!({"data": {"round": round.to_string()}});
        bench.client.patch(&format!("{CONFIG_MAPS}/unrelated"), MERGE, &patch).await?;
        if round == 20 {
            bench.client.post(CONFIG_MAPS, &counted(size)).await?;
        }
        tokio::time::sleep(CHURN_EVERY).await;
    }
    let passes = engine.settle().await? - passes;
    bench.expect_count(size + 1).await?;
    let cpu = engine.process.cpu_seconds_precisely()? - before;
    Ok(vec![
        ("Passes for one more member", passes.to_string()),
        ("CPU, with 180 unrelated changes", format!("{cpu:.2} s")),
    ])
}
