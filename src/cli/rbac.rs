//! `krule rbac`

use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{Value, json};

use super::flags::{ClusterFlags, RuleFlags};
use super::run::{NO_STATE, default_state, webhook_secret};
use super::{Exit, bundled, terminal};
use crate::cluster::{self, Cluster, WriteFence, lease_name};
use crate::controller::shards::SHARD_REGISTRY;
use crate::lifecycle::source::{LIBRARIES, OBJECTS};
use crate::lifecycle::store::{INLINE_BYTES, text_of};
use crate::object::Kind;
use crate::rbac::{self, Account, Catalog, Extent, Grants};
use crate::rule::Rule;
use crate::yaml;

/// Print the least permissions that rules need, as roles and bindings
#[derive(clap::Args)]
#[command(after_help = "Give it the --set, -n and engine's flags that you give `krule run`.
It asks the cluster only about kinds that it does not know and that --crds does not define.

Examples:
  krule rbac --rules rules/nats.yaml | kubectl apply -f -
  krule rbac --rules webapp.yaml --crds crds/ -n team-a --service-account platform/krule")]
#[command(mut_arg("rules", RuleFlags::unless_objects))]
pub struct Args {
    #[command(flatten)]
    rules: RuleFlags,
    /// CustomResourceDefinitions: a file, or a folder of them. Repeatable
    #[arg(long, value_name = "PATH")]
    crds: Vec<PathBuf>,
    /// The ServiceAccount that the engine runs as
    #[arg(long, value_name = "NAMESPACE/NAME", default_value = "krule/krule")]
    service_account: Account,
    /// How the roles' names begin. Default: the ServiceAccount's NAMESPACE:NAME
    #[arg(long, value_name = "TEXT")]
    prefix: Option<String>,
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Format,
    #[command(flatten)]
    engine: EngineFlags,
    #[command(flatten)]
    cluster: ClusterFlags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Yaml,
    Json,
}

#[derive(clap::Args)]
#[command(next_help_heading = "The engine")]
struct EngineFlags {
    /// Include the Lease
    #[arg(long)]
    leader_elect: bool,
    /// The Lease's name
    #[arg(long, value_name = "NAME", default_value = "krule")]
    lease_name: String,
    /// The shard, which has a Lease of its own and shares another
    #[arg(long, value_name = "SELECTOR")]
    shard_selector: Option<String>,
    /// Include what it takes to install the kind Rule and to run its objects, but not what those rules need
    #[arg(long)]
    rule_objects: bool,
    /// Include what the conversion webhook needs for any kind. For the kinds that --rules convert, it is included anyway
    #[arg(long)]
    webhook: bool,
    /// The ConfigMap of the state, or none. Default: LEASE_NAME-state
    #[arg(long, value_name = "CONFIGMAP")]
    state: Option<String>,
    /// Where the Lease and the state are. Default: the ServiceAccount's namespace
    #[arg(long, value_name = "NAME")]
    system_namespace: Option<String>,
}

pub async fn run(args: Args) -> Result<(), Exit> {
    let rules = args.rules.load()?;
    let catalog = catalog(&args, &rules).await?;
    let engine = &args.service_account;
    let prefix = args.prefix.clone().unwrap_or_else(|| format!("{}:{}", engine.namespace, engine.name));
    let mut objects = Vec::new();
    for rule in &rules {
        let needs = rbac::needs(rule, &catalog, &args.cluster.namespaces)
            .map_err(|kind| unknown(&kind, "nothing defines it"))?;
        for warning in &needs.warnings {
            terminal::say(format_args!("warning: rule {}: {warning}", rule.name));
        }
        let name = format!("{prefix}:rule:{}", rule.name);
        let Some((namespace, account)) = rule.service_account.clone() else {
            objects.extend(needs.grants.objects(&name, engine));
            continue;
        };
        let mut acting = Grants::default();
        let extent = [Extent::Namespace(namespace.clone())];
        acting.allow_named(
            &extent,
            ("", "serviceaccounts"),
            Some(std::slice::from_ref(&account)),
            &["impersonate"],
        );
        objects.extend(acting.objects(&format!("{name}:impersonate"), engine));
        objects.extend(needs.grants.objects(&name, &Account { namespace, name: account }));
    }
    objects.extend(args.engine.grants(engine, &rules).objects(&prefix, engine));
    print(&objects, args.output)
}

impl EngineFlags {
    fn grants(&self, engine: &Account, rules: &[Arc<Rule>]) -> Grants {
        const OWN: &[&str] = &["get", "create", "patch"];
        let home = self.system_namespace.as_ref().unwrap_or(&engine.namespace).as_str();
        let (within, mut grants) =
            (|namespace: &str| [Extent::Namespace(namespace.into())], Grants::default());
        if self.leader_elect {
            let lease = [lease_name(&self.lease_name, self.shard_selector.as_deref())];
            grants.allow_named(&within(home), ("coordination.k8s.io", "leases"), Some(&lease), OWN);
        }
        if self.shard_selector.is_some() {
            grants.allow_named(
                &within(home),
                ("coordination.k8s.io", "leases"),
                Some(&[SHARD_REGISTRY.into()]),
                OWN,
            );
        }
        let state = self.state.clone().unwrap_or_else(|| default_state(&self.lease_name));
        if state != NO_STATE {
            let (namespace, name) = state.split_once('/').unwrap_or((home, &state));
            grants.allow_named(&within(namespace), ("", "configmaps"), Some(&[name.into()]), OWN);
            grants.allow(&within(namespace), ("", "events"), &["create", "patch"]);
            // A halted roll-out and a further edit make three texts of a rule.
            if self.rule_objects
                || rules.iter().map(|rule| 3 * text_of(rule).len()).sum::<usize>() > INLINE_BYTES
            {
                grants.allow(&within(namespace), ("", "configmaps"), &["get", "create", "patch", "delete"]);
            }
        }
        let (everywhere, crds) = ([Extent::Cluster], ("apiextensions.k8s.io", "customresourcedefinitions"));
        let converted = rules.iter().filter_map(|rule| {
            let define = rule.parent.definition.as_ref().filter(|define| define.needs_webhook())?;
            Some(format!("{}.{}", define.plural, rule.parent.kind.group()))
        });
        let converted: Vec<String> = converted.collect();
        if self.webhook || !converted.is_empty() {
            grants.allow_named(
                &within(home),
                ("", "secrets"),
                Some(&[webhook_secret(&self.lease_name)]),
                OWN,
            );
            grants.allow_named(
                &everywhere,
                crds,
                Some(converted.as_slice()).filter(|_| !self.webhook),
                &["get"],
            );
        }
        if self.rule_objects {
            grants.allow_named(&everywhere, crds, Some(&[LIBRARIES.into(), OBJECTS.into()]), OWN);
            grants.allow(&everywhere, ("krule.dev", "libraries"), &["list", "watch"]);
            grants.allow(&everywhere, ("krule.dev", "rules"), &["list", "watch", "patch"]);
            grants.allow(&everywhere, ("krule.dev", "rules/status"), &["patch"]);
            grants.allow(&within("default"), ("", "events"), &["create", "patch"]);
        }
        grants
    }
}

async fn catalog(args: &Args, rules: &[Arc<Rule>]) -> Result<Catalog, Exit> {
    let mut catalog = Catalog::built_in();
    let mut definitions = bundled::embedded(bundled::CRDS)?;
    for path in &args.crds {
        definitions.extend(super::offline::objects_in(path)?);
    }
    definitions.iter().for_each(|definition| catalog.add_definition(definition));
    for parent in rules.iter().map(|rule| &rule.parent) {
        if let Some(definition) = &parent.definition {
            catalog.add(parent.kind.group(), parent.kind.name(), &definition.plural, definition.namespaced);
        }
    }
    let missing: Vec<&Kind> =
        rules.iter().flat_map(|rule| rule.kinds()).filter(|kind| catalog.find(kind).is_none()).collect();
    let Some(first) = missing.first() else { return Ok(catalog) };
    let access = args.cluster.access().map_err(|_| unknown(first, "there is no cluster to ask"))?;
    let cluster = Cluster::new(access, cluster::Options::default(), WriteFence::closed());
    for kind in missing {
        let info = cluster.kind(kind).await.map_err(|error| unknown(kind, &error.message))?;
        catalog.add(kind.group(), kind.name(), &info.plural, info.namespaced);
    }
    Ok(catalog)
}

fn unknown(kind: &Kind, cause: &str) -> Exit {
    Exit::Trouble(format!(
        "the plural of {kind} is not known: {cause}\nGive its definition with `--crds PATH`."
    ))
}

fn print(objects: &[Value], format: Format) -> Result<(), Exit> {
    let text = match format {
        Format::Yaml => objects.iter().map(yaml::to_string).collect::<Vec<_>>().join("---\n"),
        Format::Json => format!("{:#}\n", json!({"apiVersion": "v1", "kind": "List", "items": objects})),
    };
    terminal::print(&text)
}
