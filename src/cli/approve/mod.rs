//! `krule approve`

mod standing;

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
use standing::Standing;

const CONCURRENCY: usize = 8;
const MAX_CONFLICTS: usize = 5;

/// Approve what the guard holds for a rule, and its standing orders
///
/// Lists the held objects and the orders that are not approved, asks, and approves exactly those. The running engine
/// then deletes, recreates or overwrites each object, if the rule still calls for that. An order stays approved
/// until its text is edited.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  krule approve webapp --dry-run
  krule approve webapp
  krule approve webapp --kind PersistentVolumeClaim -n shop --yes")]
pub struct Args {
    /// The rule's name
    #[arg(value_parser = super::run::name)]
    rule: String,
    /// Only objects of this kind, and the orders that destroy it. Default: every kind that the cluster serves
    #[arg(long, value_name = "KIND[.GROUP]")]
    kind: Option<String>,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// List them, and change nothing
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
    #[command(flatten)]
    cluster: ClusterFlags,
}

pub async fn run(args: Args) -> Result<(), Exit> {
    let options = cluster::Options { namespaces: args.cluster.namespaces.clone(), ..Default::default() };
    let cluster = Cluster::new(args.cluster.access()?, options, WriteFence::open());
    let (kind, namespaces) = (args.kind.as_deref(), &args.cluster.namespaces);
    let standing = Standing::find(&cluster, &args.rule, kind, namespaces).await;
    let mut held = match find(&cluster, &args.rule, kind, namespaces).await {
        // The search has said what it could not see.
        Err(Exit::Finding(_)) if standing.count() > 0 => Vec::new(),
        held => held?,
    };
    held.retain(|(_, hold)| !standing.has_replaced(hold));
    let total = held.len() + standing.count();
    if total == 0 {
        say(format_args!("Nothing is held for rule `{}`.", args.rule));
        return Ok(());
    }
    print(
        &(held.iter().map(|(object, hold)| describe(object, hold)).collect::<String>()
            + &standing.describe()),
    )?;
    if held.iter().any(|(_, hold)| hold.order.is_some() && !standing.covers(hold)) && !namespaces.is_empty() {
        say(
            "note: a standing order holds some of these, and reaches other namespaces too. To approve it, leave out `-n`",
        );
    }
    if args.dry_run {
        return Ok(());
    }
    if !args.yes {
        confirm(total, standing.count() == 0)?;
    }
    let mut failed = 0;
    // The engine acts on an approved order at once, so its objects need no approval of their own.
    held.retain(|(_, hold)| !standing.covers(hold));
    standing
        .approve(&cluster, &args.rule)
        .await
        .map_err(|error| Exit::Finding(format!("could not approve the orders: {error}")))?;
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
    let approved = if hold.is_approved(object) { "; approved already" } else { "" };
    format!("{}{}: {hold}{approved}\n", paint(BOLD, object.key()), origin.unwrap_or_default())
}

fn confirm(count: usize, are_objects: bool) -> Result<(), Exit> {
    let these = if count == 1 { "this one".into() } else { format!("these {count}") };
    let question = if are_objects { format!("Let {these} go?") } else { format!("Approve {these}?") };
    say(format_args!("{question} This cannot be undone. [y/N]"));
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
