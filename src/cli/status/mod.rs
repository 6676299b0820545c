//! `krule status`

mod find;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use tokio::time::{Instant, sleep};

pub use find::{Finder, Found};

use super::flags::ClusterFlags;
use super::live::leader::Leader;
use super::terminal::note;
use super::terminal::{BAD, BOLD, DIM, GOOD, WARY, counted, paint, print, say};
use super::{Exit, approve, records};
use crate::cluster;
use crate::lifecycle::Phase;
use crate::lifecycle::store::layout::namespaces_in;
use crate::object::rule_record::RecordedOrder;

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// `--watch` waits this long for a leader, since a restart has none for a moment.
const LEADER_PATIENCE: Duration = Duration::from_secs(30);
const NAMED_HOLDS: usize = 10;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

/// Show which version of each rule runs, and what stands in the way of an edit
///
/// It exits with 1 if any rule is stalled, or has no leader to run it. With -n, it looks for the engine's state only in those namespaces.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  krule status
  krule status webapp --watch
  krule status -o json")]
pub struct Args {
    /// Only this rule
    #[arg(value_parser = super::run::name)]
    rule: Option<String>,
    /// Wait until no roll-out is under way, and show its progress meanwhile
    #[arg(short, long)]
    watch: bool,
    /// How to report
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    cluster: ClusterFlags,
}

pub async fn run(args: Args) -> Result<(), Exit> {
    let finder = Finder::new(&args.cluster, args.rule)?;
    let (found, leaders) = if args.watch { watch(&finder).await? } else { look(&finder).await? };
    let (mut text, mut rules) = (String::new(), Vec::new());
    for (each, leader) in found.iter().zip(&leaders) {
        let holds = holds(&finder, each).await;
        let orders = orders(&finder, each).await;
        text += &describe(each, leader, &holds, &orders);
        let mut rule = json!(each);
        (rule["stalled"], rule["heldChildren"]) = (each.summary.state.is_stalled().into(), holds.into());
        (rule["unapprovedOrders"], rule["leader"]) = (json!(orders), json!(leader));
        rules.push(rule);
    }
    match args.output {
        Format::Json => print(&format!("{:#}\n", json!({"rules": rules})))?,
        Format::Text if found.is_empty() => say("No krule has reported on any rule in this cluster."),
        Format::Text => print(&text)?,
    }
    let doubts = leaders
        .iter()
        .filter_map(|leader| if let Leader::Unknown { reason } = leader { Some(reason) } else { None });
    BTreeSet::from_iter(doubts)
        .iter()
        .for_each(|reason| note(format_args!("cannot tell whether krule is running: {reason}")));
    if found.iter().any(|each| each.summary.state.is_stalled()) || leaders.iter().any(Leader::is_absent) {
        Err(Exit::Finding(String::new()))
    } else {
        Ok(())
    }
}

/// Gives the rules with the leader of each, less those of an engine's former namespaces. It reads each Lease once.
async fn look(finder: &Finder) -> Result<(Vec<Found>, Vec<Leader>), Exit> {
    let (mut known, mut all) = (BTreeMap::new(), Vec::new());
    for found in finder.find().await? {
        let engine = found.summary.engine.as_ref();
        let leader = match known.entry((engine.map(|engine| engine.lease.clone()), found.scope.clone())) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(Leader::of(&finder.cluster, engine, &found.scope).await),
        };
        all.extend((*leader != Leader::Moved).then(|| (found, leader.clone())));
    }
    Ok(all.into_iter().unzip())
}

async fn watch(finder: &Finder) -> Result<(Vec<Found>, Vec<Leader>), Exit> {
    let style = ProgressStyle::with_template("{prefix} {bar:30} {pos}/{len} parents {wide_msg}");
    let bar = ProgressBar::new(0).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    // An edit that has only just been saved needs a moment to show.
    sleep(LOOK_EVERY).await;
    let (mut said, mut last_led) = (String::new(), None);
    loop {
        let (found, leaders) = look(finder).await?;
        if leaders.iter().any(Leader::is_absent) {
            let since = *last_led.get_or_insert_with(|| {
                bar.suspend(|| say("waiting for a leader"));
                Instant::now()
            });
            if since.elapsed() > LEADER_PATIENCE {
                bar.finish_and_clear();
                return Ok((found, leaders));
            }
            sleep(LOOK_EVERY).await;
            continue;
        }
        last_led = None;
        let moving: Vec<_> = found
            .iter()
            .filter(|each| matches!(each.summary.state, Phase::Pending | Phase::RollingOut))
            .collect();
        if moving.is_empty() {
            bar.finish_and_clear();
            return Ok((found, leaders));
        }
        let rollouts = || moving.iter().filter_map(|each| each.summary.rollout.as_ref());
        let (moved, total) = rollouts()
            .map(|rollout| rollout.progress())
            .fold((0, 0), |sum, more| (sum.0 + more.0, sum.1 + more.1));
        let names = moving.iter().map(|each| each.name.as_str()).collect::<Vec<_>>().join(", ");
        let awaited = rollouts()
            .flat_map(|rollout| &rollout.batch)
            .next()
            .map(|first| format!("(waiting for {first})"));
        let line = format!("{names}: {moved}/{total} parents {}", awaited.as_deref().unwrap_or_default());
        if bar.is_hidden() && std::mem::replace(&mut said, line.clone()) != line {
            say(line.trim_end());
        }
        bar.set_prefix(names);
        bar.set_message(awaited.unwrap_or_default());
        bar.set_length(total as u64);
        bar.set_position(moved as u64);
        sleep(LOOK_EVERY).await;
    }
}

/// The count is known, so a search that fails only leaves the children unnamed.
async fn holds(finder: &Finder, found: &Found) -> Vec<String> {
    if found.summary.held == 0 {
        return Vec::new();
    }
    let namespaces = namespaces_in(&found.scope);
    let mut held = approve::find(&finder.cluster, &found.name, None, &[]).await.unwrap_or_default();
    // Another process may run a rule of this name elsewhere.
    held.retain(|(object, _)| {
        let namespace = object.name().namespace().to_owned();
        namespaces.is_empty() || namespace.is_empty() || namespaces.contains(&namespace)
    });
    held.iter().map(|(object, hold)| format!("{}: {hold}", object.key())).collect()
}

/// A rule's record is in the first namespace of its scope.
async fn orders(finder: &Finder, found: &Found) -> Vec<RecordedOrder> {
    let namespaces = namespaces_in(&found.scope);
    let home = cluster::home(&namespaces);
    match records::get(&finder.cluster, &found.name, home).await {
        Ok(record) => record.iter().flat_map(|(_, record)| record.unapproved()).cloned().collect(),
        Err(error) => {
            note(format_args!("cannot tell which orders of rule {} are approved: {error}", found.name));
            Vec::new()
        }
    }
}

fn describe(
    Found { name, scope, summary, .. }: &Found,
    leader: &Leader,
    holds: &[String],
    orders: &[RecordedOrder],
) -> String {
    let colour = match summary.state {
        _ if leader.is_absent() => BAD,
        Phase::Running => GOOD,
        state if state.is_stalled() => BAD,
        _ => WARY,
    };
    let place =
        if scope.is_empty() { summary.source.clone() } else { format!("{}, {scope}", summary.source) };
    let mut text = format!(
        "{}: {} {}\n",
        paint(BOLD, name),
        paint(colour, if leader.is_absent() { "No leader".into() } else { format!("{:?}", summary.state) }),
        paint(DIM, format_args!("({place})"))
    );
    let mut row = |label: &str, value: &str| {
        text += &format!("  {label:<10} {}\n", value.replace('\n', "\n             "))
    };
    if let Leader::Absent { reason } = leader {
        row("leader", &format!("none is running, so nothing is reconciled: {reason}"));
        row("last state", &format!("{:?}", summary.state));
    }
    row("running", summary.running_version.as_deref().unwrap_or("nothing"));
    if let Some(offered) =
        summary.offered_version.as_ref().filter(|_| summary.offered_version != summary.running_version)
    {
        row("offered", offered);
    }
    if let Some(counts) = summary.parents {
        row(
            "parents",
            &format!("{}, of which {} ready and {} failed", counts.total, counts.ready, counts.failed),
        );
    }
    if let Some(rollout) = &summary.rollout {
        let versions =
            rollout.versions.iter().rev().map(|each| format!("{} on {}", each.parents, each.version));
        row("roll-out", &versions.collect::<Vec<_>>().join(", "));
        match &rollout.halt {
            None if rollout.batch.is_empty() => {}
            None => row("batch", &rollout.batch.join(", ")),
            Some(halt) => {
                halt.regressed
                    .iter()
                    .for_each(|each| row("regressed", &format!("{}: {}", each.parent, each.cause)));
                if halt.count > halt.regressed.len() {
                    row("regressed", &format!("and {} more", halt.count - halt.regressed.len()));
                }
                let undone = if halt.rolled_back { "it was rolled back; " } else { "" };
                row("to go on", &format!("{undone}mend the rule, or run `krule resume {name}`"));
            }
        }
    }
    if summary.waiting > 0 {
        let parents = counted(summary.waiting.try_into().unwrap_or_default(), "parent");
        row(
            "waiting",
            &format!("{parents}, left unchanged: krule has no earlier version to serve them with"),
        );
    }
    if !summary.message.is_empty() && !matches!(summary.state, Phase::Halted | Phase::RollingOut) {
        row("because", &summary.message);
    }
    // Deleting a pod that its controller replaces needs no approval, and any other shows as a hold.
    for order in orders.iter().filter(|order| order.kinds != ["Pod"] || summary.held > 0) {
        row("order", &format!("{order}; run `krule approve {name}`"));
    }
    if summary.held > 0 {
        row("held", &format!("{}; to let them go, run `krule approve {name}`", summary.held));
        holds.iter().take(NAMED_HOLDS).for_each(|hold| row("", hold));
    }
    text
}
