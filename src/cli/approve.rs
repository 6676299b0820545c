//! `krule approve`

use std::sync::Arc;

use futures::{StreamExt, stream};

use super::flags::ClusterFlags;
use super::terminal::{BAD, BOLD, DIM, paint, print, say};
use super::{Exit, search};
use crate::cluster::{self, Cluster, WriteFence};
use crate::object::hold::Hold;
use crate::object::provenance::{self, Provenance};
use crate::object::{ApiError, ErrorClass, Object, Query, tracking};
use crate::plan::{Operation, Purpose, Write};

const CONCURRENCY: usize = 8;
const MAX_CONFLICTS: usize = 5;

/// Let the children go that the guard holds for a rule
///
/// Lists them, asks, and marks exactly those as approved. The running engine then deletes, recreates or
/// overwrites each, if the rule still calls for that.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  krule approve webapp --dry-run
  krule approve webapp
  krule approve webapp --kind PersistentVolumeClaim -n shop --yes")]
pub struct Args {
    /// The rule's name
    #[arg(value_parser = super::run::name)]
    rule: String,
    /// Only children of this kind. Default: every kind that the cluster serves
    #[arg(long, value_name = "KIND[.GROUP]")]
    kind: Option<String>,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// List the children, and change nothing
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
    #[command(flatten)]
    cluster: ClusterFlags,
}

pub async fn run(args: Args) -> Result<(), Exit> {
    let options = cluster::Options { namespaces: args.cluster.namespaces.clone(), ..Default::default() };
    let cluster = Cluster::new(args.cluster.access()?, options, WriteFence::open());
    let held = find(&cluster, &args.rule, args.kind.as_deref(), &args.cluster.namespaces).await?;
    if held.is_empty() {
        say(format_args!("Nothing is held for rule `{}`.", args.rule));
        return Ok(());
    }
    print(&held.iter().map(|(object, hold)| describe(object, hold)).collect::<String>())?;
    if args.dry_run {
        return Ok(());
    }
    if !args.yes {
        confirm(held.len())?;
    }
    let (total, mut failed) = (held.len(), 0);
    let outcomes =
        stream::iter(held).map(async |(object, hold)| (object.key(), approve(&cluster, object, hold).await));
    for (key, outcome) in outcomes.buffered(CONCURRENCY).collect::<Vec<_>>().await {
        if let Err(error) = outcome {
            failed += 1;
            say(format_args!("{} {key}: {error}", paint(BAD.bold(), "error:")));
        }
    }
    if failed > 0 {
        return Err(Exit::Finding(format!("approved {}, and could not approve {failed}", total - failed)));
    }
    say(format_args!("Approved {total}."));
    Ok(())
}

pub async fn find(
    cluster: &Cluster,
    rule: &str,
    kind: Option<&str>,
    namespaces: &[String],
) -> Result<Vec<(Arc<Object>, Hold)>, Exit> {
    let (kinds, mut unsearched) = search::kinds(cluster, kind, namespaces).await?;
    let (selector, mut held) = (format!("{}={rule}", tracking::HELD), Vec::new());
    for (kind, info) in &kinds {
        match cluster.metadata(kind, info, &selector, |object| !object.is_deleting()).await {
            Ok(found) => {
                held.extend(found.into_iter().filter_map(|object| Some((object.clone(), Hold::of(&object)?))))
            }
            Err(error) if kinds.len() == 1 => return Err(Exit::trouble(error)),
            Err(_) => unsearched.push(kind.name().into()),
        }
    }
    if !unsearched.is_empty() {
        say(format_args!(
            "warning: could not search {}; name the children's kind with `--kind`",
            unsearched.join(", ")
        ));
        if held.is_empty() {
            return Err(Exit::Finding("found nothing held, but the search was not complete".into()));
        }
    }
    Ok(held)
}

fn describe(object: &Object, hold: &Hold) -> String {
    let provenance = Provenance::of(object);
    let owner = provenance::owner(object, provenance.as_ref());
    let origin =
        hold.by.clone().or(owner.map(|owner| format!("children.{} of {}", owner.step, owner.parent)));
    let origin = origin.map(|origin| paint(DIM, format_args!(" ({origin})")));
    let approved = if Hold::is_approved(object, hold.act) { "; approved already" } else { "" };
    format!("{}{}: {hold}{approved}\n", paint(BOLD, object.key()), origin.unwrap_or_default())
}

fn confirm(count: usize) -> Result<(), Exit> {
    let these = if count == 1 { "this one".into() } else { format!("these {count}") };
    say(format_args!("Let {these} go? This cannot be undone. [y/N]"));
    let mut answer = String::new();
    let read = std::io::stdin().read_line(&mut answer).map_err(Exit::trouble)?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ if read == 0 => {
            Err(Exit::Finding("nothing was approved, since nobody answered: add `--yes`".into()))
        }
        _ => Err(Exit::Finding("nothing was approved".into())),
    }
}

/// Approves the hold that was listed, and none that has taken its place since.
async fn approve(cluster: &Cluster, mut object: Arc<Object>, hold: Hold) -> Result<(), ApiError> {
    let mut conflicts = 0;
    loop {
        let operation = Operation::Patch(Purpose::Mark, hold.approval());
        let write = Write { key: object.key(), live: Some(object), operation };
        match cluster.write(&write, tracking::MARKS_MANAGER, false, &Default::default()).await {
            Err(error) if error.class == ErrorClass::Conflict && conflicts < MAX_CONFLICTS => conflicts += 1,
            outcome => return outcome.map(|_| ()),
        }
        let current = cluster.fetch(&Query::one(&write.key)).await?.pop();
        let changed = || ApiError::new(ErrorClass::Conflict, "it is no longer held as it was listed");
        object = current.filter(|current| Hold::of(current).as_ref() == Some(&hold)).ok_or_else(changed)?;
    }
}
