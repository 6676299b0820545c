//! `krule sandbox`

use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::Exit;
use super::bundled::{CRDS, EXAMPLE_CRDS, EXAMPLE_OBJECTS, EXAMPLE_RULE, embedded};
use super::logging::LogFlags;
use super::offline::objects_in;
use super::run::{address, default_state, shutdown, webhook_secret};
use crate::cluster::Access;
use crate::connectors::Guard;
use crate::driver::backend::server::Server;
use crate::object::Name;
use crate::rule::Setting;
use crate::sandbox::{ControlPlane, Options};
use crate::{engine, webhook};

/// The Lease only shows `krule status` that the engine runs, so a busy machine need not lose it.
const LEASE_DURATION: std::time::Duration = std::time::Duration::from_secs(60);

/// Run rules on a throw-away local control plane. It never reads your kubeconfig
#[derive(clap::Args)]
#[command(after_help = "Examples:
  krule sandbox
  krule sandbox --rules examples/hello --apply examples/hello")]
pub struct Args {
    /// A rule file, or a folder of them. Repeatable. Default: a copy of the NATS rule, with an EventBus
    #[arg(long, value_name = "PATH")]
    rules: Vec<PathBuf>,
    /// Override a rule's param. Repeatable
    #[arg(long = "set", value_name = "RULE.PARAM=VALUE")]
    settings: Vec<Setting>,
    /// A manifest, or a folder of them, to apply first. Rules in it are skipped. Repeatable
    #[arg(long, value_name = "PATH")]
    apply: Vec<PathBuf>,
    /// Serve the engine's HTTP routes here
    #[arg(long, value_name = "ADDR", value_parser = address)]
    listen: Option<SocketAddr>,
    #[command(flatten)]
    log: LogFlags,
}

pub async fn run(args: Args) -> Result<(), Exit> {
    args.log.install();
    let mut shutdown = Box::pin(shutdown()?);
    // The user's files are read first, so that a mistake in them costs no start-up.
    let mut objects = embedded(&[CRDS, EXAMPLE_CRDS].concat())?;
    let given = if args.rules.is_empty() {
        objects.extend(embedded(EXAMPLE_OBJECTS)?);
        None
    } else {
        Some(engine::load(args.rules.clone(), args.settings.clone())?)
    };
    // The engine would define these kinds too, but only after their objects had been applied.
    let listing = given.as_ref().map(|given| given.listing()).unwrap_or_default();
    objects.extend(listing.rules().filter_map(|rule| crate::schema::definition(rule)));
    // Nor does its webhook run yet, so the API server could not convert an object of a former version.
    let mut server = Server::new(Timestamp::now());
    server.is_strict = true;
    objects.iter().for_each(|object| server.define(object));
    for path in &args.apply {
        for object in objects_in(path)? {
            objects.push(server.to_current(object).map_err(|error| Exit::Finding(error.message))?);
        }
    }
    let start = async {
        let plane = ControlPlane::start(Options { has_node: true, ..Options::default() }).await?;
        plane.apply(&objects).await.map(|()| plane)
    };
    let plane = tokio::select! {
        plane = start => plane.map_err(Exit::trouble)?,
        () = &mut shutdown => return Ok(()),
    };
    let example = plane.directory().join("rules/nats.yaml");
    greet(&plane, given.is_none().then_some(&example));
    let rules = match given {
        Some(rules) => rules,
        None => {
            let folder = plane.directory().join("rules");
            std::fs::create_dir(&folder)
                .and_then(|()| std::fs::write(&example, EXAMPLE_RULE))
                .map_err(Exit::trouble)?;
            engine::load(vec![folder], args.settings)?
        }
    };
    let access = Access::load(Some(plane.kubeconfig()), None).map_err(Exit::trouble)?;
    let options = engine::Options {
        state: engine::State::Default(Name::new("kube-system", &default_state("krule"))),
        lease: Some((Name::new("kube-system", "krule"), LEASE_DURATION)),
        rule_objects: true,
        webhook: Some(webhook::Options {
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            address: None,
            secret: Name::new("kube-system", &webhook_secret("krule")),
        }),
        ..engine::Options::new(access, Guard::loopback_only(), args.listen)
    };
    Ok(engine::run(rules, options, shutdown).await?)
}

fn greet(plane: &ControlPlane, example: Option<&PathBuf>) {
    let mut text = format!(
        "\nThe sandbox is up. In another terminal:\n\n  export KUBECONFIG={}\n",
        plane.kubeconfig().display()
    );
    if let Some(folder) = plane.kubectl().and_then(Path::parent) {
        text += &format!("  export PATH=\"$PATH:{}\"   # if you have no kubectl\n", folder.display());
    }
    text += &match example {
        Some(rule) => {
            let line = EXAMPLE_RULE
                .lines()
                .position(|line| line.contains("initialDelaySeconds"))
                .map_or(1, |at| at + 1);
            format!(
                "\nThings to try:\n
  kubectl get eventbus,service,configmap,secret,statefulset      # what the rule made
  kubectl delete secret eventbus-default-client                  # it comes back, with the same token
  kubectl scale statefulset eventbus-default-stan --replicas=1   # it is put back
  krule status                                                   # which version runs
  $EDITOR +{line} {}   # change initialDelaySeconds, save, and watch this log\n",
                rule.display()
            )
        }
        None => "\nApply a parent with kubectl, or edit a rule and save it, and watch this log.\n".into(),
    };
    _ = writeln!(
        std::io::stdout(),
        "{text}\nPods only pretend to run here, and an image with `broken` in its name never starts.\nCtrl-C stops everything and removes it.\n"
    );
}
