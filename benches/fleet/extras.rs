//! What only krule can do: change a rule under a running fleet, and run many rules.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::client::{in_parallel, text};
use crate::process::Process;
use crate::run::{RULE, Run, await_distinct};
use crate::table::Figure;
use crate::{Result, bus, floor};

const BEFORE: &str = "connect_retries: 10";
const AFTER: &str = "connect_retries: 11";
const IDLE: Duration = Duration::from_secs(5);

pub async fn measure(run: &mut Run<'_>, process: Process) -> Result<()> {
    let edited = RULE.replace(BEFORE, AFTER);
    roll_out(run, &process, &edited).await?;

    write_rule(run, "nats", &edited.replace("\n  vars:\n", "\n  vars:\n    unread: 1\n"))?;
    process.rest().await?;
    run.figures.insert(Figure::NeutralEditWrites, run.audit.take()?.writes as f64);

    let before = process.cpu_seconds()?;
    tokio::time::sleep(IDLE).await;
    run.figures.insert(Figure::IdleCpu, (process.cpu_seconds()? - before) / IDLE.as_secs_f64() * 100.0);
    drop(process);
    let (watches, _) = start_up(run).await?;
    run.figures.insert(Figure::OneRuleWatches, watches);
    fifty_rules(run).await
}

fn write_rule(run: &Run, name: &str, text: &str) -> Result<()> {
    let draft = run.folder.join("draft");
    std::fs::write(&draft, text)?;
    Ok(std::fs::rename(draft, run.folder.join(format!("rules/{name}.yaml")))?)
}

async fn roll_out(run: &mut Run<'_>, process: &Process, edited: &str) -> Result<()> {
    let is_rolled = |map: &serde_json::Value| text(&map["data"]["stan-config"]).contains(AFTER);
    let (all, mut first) =
        (run.client.watch("/api/v1/configmaps").await?, run.client.watch("/api/v1/configmaps").await?);
    let last_in_line = run.parents.last().ok_or("the fleet is empty")?;
    process.rest().await?;
    run.audit.take()?;
    let started = Instant::now();
    write_rule(run, "nats", edited)?;
    let rolled = async {
        await_distinct(all, run.parents.len(), is_rolled).await.map(|()| started.elapsed().as_secs_f64())
    };
    let edit = async {
        await_distinct(&mut first, 1, is_rolled).await?;
        let judged = started.elapsed().as_secs_f64();
        await_distinct(first, run.parents.len() / 10, is_rolled).await?;
        run.edit(last_in_line, bus::CONFIG_MAP, "998m").await.map(|edit| (judged, edit))
    };
    let (seconds, (judged, edit)) = tokio::try_join!(rolled, edit)?;
    process.rest().await?;
    let writes = run.audit.take()?.writes;
    run.figures.extend([
        (Figure::RollOut, seconds),
        (Figure::RollOutJudged, judged),
        (Figure::RollOutWrites, run.per_parent(writes)),
        (Figure::EditInRollOut, edit),
    ]);
    Ok(())
}

pub async fn floor_roll_out(run: &mut Run<'_>) -> Result<()> {
    // The servers hold these during krule's roll-out, and get a rest before it.
    run.add_unrelated_secrets().await?;
    tokio::time::sleep(IDLE).await;
    let changes = run.client.watch("/api/v1/configmaps").await?;
    let update = |parent| {
        let [_, mut map, ..] = bus::children(parent);
        map["data"] = json!({"stan-config": text(&map["data"]["stan-config"]).replace(BEFORE, AFTER)});
        floor::apply(&run.client, parent, map)
    };
    let started = Instant::now();
    tokio::try_join!(
        in_parallel(run.parents.iter().map(update)),
        await_distinct(changes, run.parents.len(), |_| true)
    )?;
    run.figures.insert(Figure::RollOut, started.elapsed().as_secs_f64());
    Ok(())
}

/// The watches that a new process opens, and its peak memory.
async fn start_up(run: &mut Run<'_>) -> Result<(f64, f64)> {
    run.audit.take()?;
    let process = run.start()?;
    process.rest().await?;
    Ok((run.audit.take()?.watches as f64, process.peak_mebibytes()?))
}

/// The same fleet, split by label among fifty copies of the rule.
async fn fifty_rules(run: &mut Run<'_>) -> Result<()> {
    std::fs::remove_file(run.folder.join("rules/nats.yaml"))?;
    for group in 0..50 {
        let rule = RULE.replacen("\n  name: nats\n", &format!("\n  name: nats-{group}\n"), 1);
        let rule = rule.replacen(
            "    kind: EventBus\n",
            &format!("    kind: EventBus\n    selector: {{group: g{group}}}\n"),
            1,
        );
        write_rule(run, &format!("nats-{group}"), &rule)?;
    }
    // The first start hands the children over to the new rules.
    start_up(run).await?;
    let (watches, memory) = start_up(run).await?;
    run.figures.extend([(Figure::FiftyRulesWatches, watches), (Figure::FiftyRulesMemory, memory)]);
    Ok(())
}
