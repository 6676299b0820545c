//! `krule release`

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use super::flags::ClusterFlags;
use super::{Exit, search};
use crate::cluster::{self, Cluster, WriteFence};
use crate::lifecycle::hand_back::HandBack;
use crate::lifecycle::objects;
use crate::lifecycle::release::Release;
use crate::object::hold::Hold;
use crate::object::{ApiError, tracking};
use crate::rule::{Rule, Setting, files};

/// Take back a retired rule's patches, and remove its finalizers so that its parents can be deleted
///
/// Stop the rule first, or it puts them back. No child is deleted, and no call is made.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  krule release webapp --dry-run
  krule release webapp --kind WebApp -n shop
  krule release webapp --rules old/webapp.yaml
  krule release webapp --rules webapp.yaml --hand-back")]
pub struct Args {
    /// The rule's name
    rule: String,
    /// Search only this kind. Default: every kind that the cluster serves
    #[arg(long, value_name = "KIND[.GROUP]", conflicts_with = "rules")]
    kind: Option<String>,
    /// The rule's file. It gives the kind, and a `finalizer.name` that another controller added first
    #[arg(long, value_name = "PATH")]
    rules: Vec<PathBuf>,
    /// Override a rule's param. Repeatable
    #[arg(long = "set", value_name = "RULE.PARAM=VALUE", requires = "rules")]
    settings: Vec<Setting>,
    /// Instead, give the children back to the controller in the rule's `takeOver`. Finalizers stay, for that controller
    #[arg(long, requires = "rules", conflicts_with = "namespaces")]
    hand_back: bool,
    /// List the objects, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    cluster: ClusterFlags,
}

pub async fn run(args: Args) -> Result<(), Exit> {
    let rule = load(&args)?;
    let options = cluster::Options { namespaces: args.cluster.namespaces.clone(), ..Default::default() };
    let cluster = Cluster::new(args.cluster.access()?, options, WriteFence::open());
    if let Some(rule) = rule.as_ref().filter(|_| args.hand_back) {
        return hand_back(&cluster, rule, args.dry_run).await;
    }
    let (kinds, mut unsearched) = match &rule {
        Some(rule) => {
            let kind = rule.parent.kind.clone();
            let info = cluster.kind(&kind).await.map_err(Exit::trouble)?;
            (vec![(kind, info)], Vec::new())
        }
        None => search::kinds(&cluster, args.kind.as_deref(), &args.cluster.namespaces).await?,
    };
    let release = Release { cluster, name: args.rule, rule, dry_run: args.dry_run };
    let (mut freed, mut failed) = (0, 0);
    let recorded = release.recorded_parents().await.map_err(Exit::trouble)?;
    let mut has_taken_back = false;
    for (kind, info) in &kinds {
        let both = async {
            Ok((
                release.take_back(kind, info, "", &recorded).await?,
                release.free_each(kind, info, "").await?,
            ))
        };
        let (taken, outcomes) = match both.await {
            Ok(both) => both,
            Err::<_, ApiError>(error) if kinds.len() == 1 => return Err(Exit::trouble(error)),
            Err(_) => {
                unsearched.push(kind.name().into());
                continue;
            }
        };
        for taken in taken {
            let did = if release.dry_run { "would take back" } else { "took back" };
            for target in &taken.targets {
                has_taken_back = true;
                _ = writeln!(std::io::stdout(), "{}: {did} its patch of {target}", taken.parent);
            }
            failed += usize::from(!taken.failures.is_empty());
            for failure in &taken.failures {
                _ = writeln!(std::io::stderr(), "error: {}: {}", taken.parent, failure.message);
            }
        }
        for (key, outcome) in outcomes {
            match outcome {
                Ok(removed) if removed.is_empty() => {}
                Ok(removed) => {
                    freed += 1;
                    let did = if release.dry_run { "would remove" } else { "removed" };
                    _ = writeln!(std::io::stdout(), "{key}: {did} {}", removed.join(", "));
                }
                Err(error) => {
                    failed += 1;
                    _ = writeln!(std::io::stderr(), "error: {key}: {error}");
                }
            }
        }
    }
    let is_complete =
        failed == 0 && unsearched.is_empty() && args.cluster.namespaces.is_empty() && args.kind.is_none();
    if is_complete && !release.dry_run {
        let_object_go(&release.cluster, &release.name).await;
    }
    if has_taken_back && (freed, failed) == (0, 0) && unsearched.is_empty() {
        return Ok(());
    }
    conclude(&release, freed, failed, &unsearched)
}

/// Most rules are no objects, and the user may not be allowed to look.
async fn let_object_go(cluster: &Cluster, name: &str) {
    if objects::let_go(cluster, name).await.unwrap_or_default() {
        _ = writeln!(std::io::stdout(), "Rule {name}: removed its finalizers");
    }
}

async fn hand_back(cluster: &Cluster, rule: &Rule, dry_run: bool) -> Result<(), Exit> {
    let Some(take_over) = &rule.take_over else {
        return Err(Exit::Finding(format!(
            "rule `{}` has no `takeOver`, which names the controller to hand back to",
            rule.name
        )));
    };
    let hand_back = HandBack { cluster, rule, heir: &take_over.field_manager, dry_run };
    let (did, mut handed, mut failed) = (if dry_run { "would hand back" } else { "handed back" }, 0, 0);
    let children = hand_back.children().await.map_err(Exit::trouble)?;
    let held = children.iter().filter(|(_, child)| Hold::of(child).is_some());
    let held: Vec<_> = held.map(|(_, child)| child.key().to_string()).collect();
    if !held.is_empty() {
        return Err(Exit::Finding(format!(
            "nothing was handed back, since the other controller might destroy what krule holds: {}. \
             While krule runs, undo the change, or let it through with `krule approve {}`",
            held.join(", "),
            rule.name
        )));
    }
    hand_back.forget_versions().await.map_err(Exit::trouble)?;
    hand_back.complete_apply_sets(&children).await.map_err(Exit::trouble)?;
    for (key, outcome) in hand_back.each(children).await {
        _ = match outcome {
            Ok(()) => writeln!(std::io::stdout(), "{key}: {did} to {}", hand_back.heir).map(|()| handed += 1),
            Err(error) => {
                failed += 1;
                writeln!(std::io::stderr(), "error: {key}: {error}")
            }
        };
    }
    if failed > 0 {
        return Err(Exit::Finding(format!("handed back {handed}, and could not hand back {failed}")));
    }
    if handed == 0 {
        _ = writeln!(std::io::stderr(), "Rule `{}` has no children.", rule.name);
    }
    if let Some(name) = hand_back.crd().await.map_err(Exit::trouble)? {
        _ = writeln!(std::io::stdout(), "CustomResourceDefinition {name}: {did}");
    }
    // An engine that found the Rule being deleted would take the heir's finalizer off the parents.
    if !dry_run {
        let_object_go(cluster, &rule.name).await;
    }
    Ok(())
}

fn load(args: &Args) -> Result<Option<Arc<Rule>>, Exit> {
    if args.rules.is_empty() {
        return Ok(None);
    }
    let loaded = files::load(&args.rules, &args.settings);
    let rule = loaded.rules.into_iter().find(|rule| rule.name == args.rule);
    rule.map(Some).ok_or_else(|| {
        loaded
            .problems
            .iter()
            .for_each(|problem| _ = writeln!(std::io::stderr(), "{}", problem.render(false)));
        Exit::Finding(format!("`--rules` holds no working rule named `{}`; try without it", args.rule))
    })
}

fn conclude(release: &Release, freed: usize, failed: usize, unsearched: &[String]) -> Result<(), Exit> {
    let (mut stderr, name) = (std::io::stderr(), &release.name);
    if !unsearched.is_empty() {
        let kinds = unsearched.join(", ");
        _ = writeln!(stderr, "warning: could not search {kinds}; name the parents' kind with `--kind`");
    }
    match (freed, failed) {
        (0, 0) if unsearched.is_empty() => {
            _ = writeln!(stderr, "No object holds a finalizer of rule `{name}`.")
        }
        (0, 0) => return Err(Exit::Finding("found no finalizer, but the search was not complete".into())),
        (_, 0) if release.dry_run => {}
        (_, 0) => {
            let label = tracking::RULE_LABEL;
            _ = writeln!(stderr, "Released {freed}. Children that are left carry the label {label}={name}.");
        }
        _ => return Err(Exit::Finding(format!("released {freed}, and could not release {failed}"))),
    }
    Ok(())
}
