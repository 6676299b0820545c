//! What only krule can do: change a rule under a running fleet, and run many rules.

use std::time::Duration;

use crate::process::Process;
use crate::run::{RULE, Run, await_distinct};
use crate::table::Figure;
use crate::{Result, bus, roll_out};

const RETRIES: usize = roll_out::RETRIES + 1;
const IDLE: Duration = Duration::from_secs(5);

pub async fn measure(run: &mut Run<'_>, process: Process) -> Result<()> {
    let edited = roll_out::with_retries(RULE, RETRIES);
    edit_during_roll_out(run, &process, &edited).await?;

    run.write_rule("nats", &edited.replace("\n  vars:\n", "\n  vars:\n    unread: 1\n"))?;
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

async fn edit_during_roll_out(run: &mut Run<'_>, process: &Process, edited: &str) -> Result<()> {
    let rolled = roll_out::watch(run, RETRIES).await?;
    let last_in_line = run.parents.last().ok_or("the fleet is empty")?;
    process.rest().await?;
    run.audit.take()?;
    run.write_rule("nats", edited)?;
    await_distinct(rolled, run.parents.len() / 10, |_| true).await?;
    let edit = run.edit(last_in_line, bus::CONFIG_MAP, "998m").await?;
    process.rest().await?;
    let writes = run.audit.take()?.writes;
    run.figures.extend([(Figure::RollOutWrites, run.per_parent(writes)), (Figure::EditInRollOut, edit)]);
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
        run.write_rule(&format!("nats-{group}"), &rule)?;
    }
    // The first start hands the children over to the new rules.
    start_up(run).await?;
    let (watches, memory) = start_up(run).await?;
    run.figures.extend([(Figure::FiftyRulesWatches, watches), (Figure::FiftyRulesMemory, memory)]);
    Ok(())
}
