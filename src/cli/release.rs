//! `krule release`

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use futures::{StreamExt, stream};
use serde_json::{Value, json};

use super::flags::ClusterFlags;
use super::{Exit, search};
use crate::cluster::{self, Cluster, MERGE_PATCH, Url, WriteFence};
use crate::object::{ApiError, ErrorClass, Kind, KindInfo, Object, ObjectKey, items, tracking};
use crate::rule::{Rule, Setting, files};

const CONCURRENCY: usize = 8;
const MAX_CONFLICTS: usize = 5;

/// Remove a retired rule's finalizers, so that its parents can be deleted
///
/// Stop the rule first, or it puts them back. No child is deleted, and no cleanup of the rule's is done.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  krule release webapp --dry-run
  krule release webapp --kind WebApp -n shop
  krule release webapp --rules old/webapp.yaml")]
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
    /// List the parents, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    cluster: ClusterFlags,
}

struct Release {
    cluster: Arc<Cluster>,
    name: String,
    rule: Option<Arc<Rule>>,
    dry_run: bool,
}

pub async fn run(args: Args) -> Result<(), Exit> {
    let rule = load(&args)?;
    let options = cluster::Options { namespaces: args.cluster.namespaces.clone(), ..Default::default() };
    let cluster = Cluster::new(args.cluster.access()?, options, WriteFence::open());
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
    for (kind, info) in &kinds {
        let found = match release
            .cluster
            .metadata(kind, info, "", |object| object.finalizers().next().is_some())
            .await
        {
            Ok(found) => found,
            Err(error) if kinds.len() == 1 => return Err(Exit::trouble(error)),
            Err(_) => {
                unsearched.push(kind.name().into());
                continue;
            }
        };
        let outcomes = stream::iter(found).map(|object| release.free(kind, info, object));
        let mut outcomes = outcomes.buffered(CONCURRENCY);
        while let Some((key, outcome)) = outcomes.next().await {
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
    conclude(&release, freed, failed, &unsearched)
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

impl Release {
    /// Gives the finalizers that it removed.
    async fn free(
        &self,
        kind: &Kind,
        info: &KindInfo,
        object: Arc<Object>,
    ) -> (ObjectKey, Result<Vec<String>, ApiError>) {
        let mut metadata = object.value()["metadata"].clone();
        metadata["managedFields"] = object.managed_entries().into();
        let outcome = match self.remove_ours(&Url::object(kind, info, &object.name()), metadata).await {
            Err(error) if error.class == ErrorClass::NotFound => Ok(Vec::new()),
            outcome => outcome,
        };
        (object.key(), outcome)
    }

    async fn remove_ours(&self, url: &Url, mut metadata: Value) -> Result<Vec<String>, ApiError> {
        let (api, mut conflicts) = (self.cluster.api(), 0);
        loop {
            let names = items(&metadata["finalizers"]).iter().filter_map(Value::as_str).map(String::from);
            let (ours, kept): (Vec<String>, Vec<String>) =
                names.partition(|name| self.is_ours(name, &metadata));
            if ours.is_empty() || self.dry_run {
                return Ok(ours);
            }
            let patch =
                json!({"metadata": {"finalizers": kept, "resourceVersion": metadata["resourceVersion"]}});
            match api.patch(url, MERGE_PATCH, &patch).await {
                Err(error) if error.class == ErrorClass::Conflict && conflicts < MAX_CONFLICTS => {
                    conflicts += 1
                }
                outcome => return outcome.map(|_| ours),
            }
            let object: Value =
                serde_json::from_slice(&api.get(url).await?).map_err(ApiError::unavailable)?;
            metadata = object["metadata"].clone();
        }
    }

    fn is_ours(&self, finalizer: &str, metadata: &Value) -> bool {
        // What the rule holds by apply is in a child's template, and no hold on a parent.
        let was_added_by_rule = |entry: &Value| {
            entry["manager"] == tracking::field_manager(&self.name)
                && entry["operation"] == "Update"
                && entry["fieldsV1"]["f:metadata"]["f:finalizers"][format!("v:{}", json!(finalizer))]
                    .is_object()
        };
        let is_named_by_rule = |rule: &Arc<Rule>| {
            rule.finalizer_name() == finalizer
                && rule.parent.selector.matches(|key| metadata["labels"][key].as_str())
        };
        finalizer == tracking::finalizer(&self.name)
            || self.rule.as_ref().is_some_and(|rule| rule.owns_finalizer(finalizer))
            || items(&metadata["managedFields"]).iter().any(was_added_by_rule)
            // `when` reads more than metadata, and a parent that it leaves out is another controller's.
            || self.rule.as_ref().filter(|rule| rule.parent.when.is_none()).is_some_and(is_named_by_rule)
    }
}
