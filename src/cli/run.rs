//! `krule run`

use std::net::SocketAddr;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};

use super::Exit;
use super::flags::{ClusterFlags, RuleFlags, duration};
use super::logging::LogFlags;
use crate::connectors::{Destination, Guard};
use crate::{cluster, controller};

pub const DEFAULT_WORKERS: u16 = 16;

/// Run rules as a controller, and reload them when their files change
#[derive(clap::Args)]
#[command(after_help = "Examples:
  krule run --rules rules/nats.yaml
  krule run --rules /etc/krule --set nats.namespace=events --listen :8080")]
pub struct Args {
    #[command(flatten)]
    rules: RuleFlags,
    /// Serve /healthz, /readyz and /rules here, as in 127.0.0.1:8080 or :8080
    #[arg(long, value_name = "ADDR", value_parser = address)]
    listen: Option<SocketAddr>,
    /// Let calls reach only this host or network. Repeatable. Default: all but loopback and link-local
    #[arg(long, value_name = "HOST|CIDR")]
    allow_calls: Vec<Destination>,
    /// How many parents of one rule are worked on at a time
    #[arg(long, value_name = "N", default_value_t = DEFAULT_WORKERS, value_parser = clap::value_parser!(u16).range(1..))]
    workers: u16,
    /// Renew each watch this often, which also bounds how long a dead connection goes unnoticed
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration)]
    watch_timeout: Duration,
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    log: LogFlags,
}

pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let text =
        if text.starts_with(':') { format!("0.0.0.0{text}") } else { text.replace("localhost", "127.0.0.1") };
    text.parse().map_err(|_| "write IP:PORT, or :PORT for all interfaces")
}

pub async fn run(args: Args) -> Result<(), Exit> {
    args.log.install();
    let shutdown = shutdown()?;
    let rules = controller::load(args.rules.rules, args.rules.settings)?;
    let options = controller::Options {
        config: args.cluster.config().await?,
        cluster: cluster::Options {
            namespaces: args.cluster.namespaces,
            shard: None,
            watch_timeout: args.watch_timeout,
        },
        guard: Guard::new(args.allow_calls),
        listen: args.listen,
        workers: args.workers.into(),
    };
    Ok(controller::run(rules, options, shutdown).await?)
}

/// Ends at SIGTERM or Ctrl-C. The handlers are in place as soon as this returns.
pub fn shutdown() -> Result<impl Future<Output = ()>, Exit> {
    let mut terminate = signal(SignalKind::terminate()).map_err(Exit::trouble)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Exit::trouble)?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

impl From<controller::Error> for Exit {
    fn from(error: controller::Error) -> Self {
        match error {
            controller::Error::NoRules => Self::Finding(error.to_string()),
            _ => Self::trouble(error),
        }
    }
}
