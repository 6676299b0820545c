//! `krule diff`

mod findings;
mod versions;

use futures::{StreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};

use super::flags::{CallFlags, ClusterFlags, RuleFlags};
use super::terminal::{note, print};
use super::{Exit, offline, preview};
use crate::driver::backend::dry_run::DryRun;
use crate::object::rule_record::Approval;
use crate::object::{ErrorClass, Name};
use crate::plan::Presume;
use findings::Findings;

const CONCURRENCY: usize = 16;
/// Fewer parents than this are done before a bar could be read.
const LARGE_FLEET: usize = 50;

/// Show what rules would change in the live cluster. Writes nothing
#[derive(clap::Args)]
#[command(after_help = "Examples:
  krule diff --rules rules/nats.yaml
  krule diff --rules rules --set nats.version=0.25.6 -n shop

Exits with 0 if nothing would change, and 1 if anything would change or fail.")]
pub struct Args {
    #[command(flatten)]
    rules: RuleFlags,
    /// Name every object of a group of like changes, not only the first few
    #[arg(long)]
    all: bool,
    /// Print secret values as they are
    #[arg(long)]
    show_secrets: bool,
    #[command(flatten)]
    calls: CallFlags,
    #[command(flatten)]
    cluster: ClusterFlags,
}

pub async fn run(args: Args) -> Result<(), Exit> {
    let rules = args.rules.load()?;
    let mut findings = Findings::new(args.show_secrets);
    let (mut orders, mut is_stopped) = (String::new(), false);
    for mut preview in preview::open(&rules, &args.cluster, &args.cluster.namespaces, args.calls).await? {
        preview.presume = Presume::Changed;
        let name = &preview.rule().name;
        match &preview.bookkeeper.open(&[]).await.record {
            Ok(record) => {
                orders.extend(record.unapproved().map(|order| format!("rule {name}: {order}\n")));
                is_stopped |= record.unapproved().any(|order| order.approved == Approval::Nothing);
            }
            Err(_) if preview.rule().orders().next().is_none() => {}
            Err(error) => note(format_args!("cannot tell which orders of rule {name} are approved: {error}")),
        }
        match preview.parents().await {
            Ok(names) => examine(&preview, names, &mut findings).await?,
            Err(error) if error.class == ErrorClass::NotServed => {
                note(format_args!("rule {} has no parents, since {error}", preview.rule().name));
            }
            Err(error) => return Err(Exit::trouble(error)),
        }
    }
    print(&(findings.render(args.all) + &orders))?;
    if !orders.is_empty() {
        note(
            "to approve an order, run `krule approve RULE` once it is in service, or list its digest under `approved`. \
             An order that reads a value from `--set` has a digest only once the rule has run with `--set`",
        );
    }
    findings.notes(&rules).iter().for_each(note);
    if findings.is_empty() && !is_stopped { Ok(()) } else { Err(Exit::Finding(String::new())) }
}

async fn examine(preview: &DryRun, names: Vec<Name>, findings: &mut Findings) -> Result<(), Exit> {
    let (bar, seed) = (progress(&preview.rule().name, names.len()), offline::seed()?);
    let pass = |name: Name| async move { preview.pass(&name, seed).await };
    let mut reports = stream::iter(names).map(pass).buffered(CONCURRENCY);
    while let Some(report) = reports.next().await {
        if let Some(report) = report.map_err(Exit::trouble)? {
            findings.add(preview.rule(), &report);
        }
        bar.inc(1);
    }
    bar.finish_and_clear();
    Ok(())
}

/// Drawn on stderr, and only if that is a terminal.
fn progress(rule: &str, parents: usize) -> ProgressBar {
    if parents < LARGE_FLEET {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template("{prefix} {wide_bar} {pos}/{len} parents, {eta} left");
    ProgressBar::new(parents as u64)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_prefix(rule.to_owned())
}
