//! `krule run`

use std::net::SocketAddr;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};

use super::Exit;
use super::flags::{CallFlags, ClusterFlags, RuleFlags, duration};
use super::logging::LogFlags;
use crate::controller::shards::Member;
use crate::engine::DEFAULT_WORKERS;
use crate::lifecycle::source::RuleFiles;
use crate::object::{Name, Selector};
use crate::webhook::Address;
use crate::{cluster, engine, webhook};

pub const NO_STATE: &str = "none";
const SHORTEST_LEASE: Duration = Duration::from_secs(2);
const LONGEST_LEASE: Duration = Duration::from_secs(3600);

/// Run rules as a controller, and roll out each edit to them
#[derive(clap::Args)]
#[command(after_help = "Examples:
  krule run --rules rules/nats.yaml
  krule run --rules /etc/krule --set nats.namespace=events --listen :8080
  krule run --rule-objects --leader-elect")]
#[command(mut_arg("rules", RuleFlags::unless_objects))]
pub struct Args {
    #[command(flatten)]
    rules: RuleFlags,
    /// Install the kind Rule, and run its objects too. Whoever can write one has all of krule's rights
    #[arg(long)]
    rule_objects: bool,
    /// Serve /healthz, /readyz, /metrics and /rules here, as in 127.0.0.1:8080 or :8080
    #[arg(long, value_name = "ADDR", value_parser = address)]
    listen: Option<SocketAddr>,
    #[command(flatten)]
    calls: CallFlags,
    /// How many parents of one rule are worked on at a time
    #[arg(long, value_name = "N", default_value_t = DEFAULT_WORKERS, value_parser = clap::value_parser!(u16).range(1..))]
    workers: u16,
    /// Fail the steps that a pass over one parent has not finished after this long
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration)]
    pass_timeout: Duration,
    /// Renew each watch this often, which also bounds how long a dead connection goes unnoticed
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration)]
    watch_timeout: Duration,
    /// Fail /healthz once work has stood still for this long
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration)]
    stuck_after: Duration,
    /// Send a trace of each pass to this OTLP/HTTP collector, as in http://collector:4318
    #[arg(long, value_name = "URL", value_parser = endpoint)]
    otlp_endpoint: Option<url::Url>,
    #[command(flatten)]
    fleet: FleetFlags,
    #[command(flatten)]
    webhook: WebhookFlags,
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    log: LogFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Replicas and restarts")]
struct FleetFlags {
    /// Write and call only while holding a Lease, so that other replicas can stand by
    #[arg(long)]
    leader_elect: bool,
    /// The Lease's name. A shard adds a hash of its selector
    #[arg(long, value_name = "NAME", default_value = "krule", value_parser = name)]
    lease_name: String,
    /// The longest that a dead leader goes unreplaced
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = lease_duration)]
    lease_duration: Duration,
    /// Keep rules' versions and roll-outs in this ConfigMap: NAME, NAMESPACE/NAME or none. Default: LEASE_NAME-state
    #[arg(long, value_name = "CONFIGMAP", value_parser = qualified_name)]
    state: Option<Name>,
    /// Where the Lease and the ConfigMap are. Default: the kubeconfig's or the pod's namespace
    #[arg(long, value_name = "NAME", value_parser = name)]
    system_namespace: Option<String>,
    /// See only the parents with these labels, as in shard=a or '!shard'
    #[arg(long, value_name = "SELECTOR", value_parser = selector)]
    shard_selector: Option<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Converting between the versions of a defined kind")]
struct WebhookFlags {
    /// Serve the conversion webhook here, as in :9443. Its certificate is issued from the Secret LEASE_NAME-webhook
    #[arg(long, value_name = "ADDR", value_parser = address)]
    webhook_listen: Option<SocketAddr>,
    /// The Service that leads there from a port of the same number: NAME or NAMESPACE/NAME
    #[arg(long, value_name = "SERVICE", value_parser = qualified_name, requires = "webhook_listen")]
    webhook_service: Option<Name>,
    /// In place of a Service, the https URL that leads there. Default: the address that it listens on
    #[arg(long, value_name = "URL", value_parser = webhook_url, requires = "webhook_listen", conflicts_with = "webhook_service")]
    webhook_url: Option<url::Url>,
}

impl WebhookFlags {
    fn options(self, secret: Name, at_home: impl Fn(Name) -> Name) -> Result<Option<webhook::Options>, Exit> {
        let address =
            self.webhook_service.map(at_home).map(Address::Service).or(self.webhook_url.map(Address::Url));
        if address.is_none() && self.webhook_listen.is_some_and(|listen| listen.ip().is_unspecified()) {
            return Err(Exit::trouble(
                "the API server needs the webhook's address: add `--webhook-service` or `--webhook-url`",
            ));
        }
        Ok(self.webhook_listen.map(|listen| webhook::Options { listen, address, secret }))
    }
}

pub fn webhook_secret(lease_name: &str) -> String {
    format!("{lease_name}-webhook")
}

fn webhook_url(text: &str) -> Result<url::Url, &'static str> {
    let is_fit = |url: &url::Url| url.scheme() == "https" && url.query().or(url.fragment()).is_none();
    url::Url::parse(text).ok().filter(is_fit).ok_or("write an https URL, such as https://192.168.1.20:9443")
}

pub fn default_state(lease_name: &str) -> String {
    format!("{lease_name}-state")
}

pub fn name(text: &str) -> Result<String, &'static str> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c);
    let is_name = Name::is_segment(text) && text.chars().all(is_plain);
    is_name.then(|| text.into()).ok_or("a name has lower-case letters, digits, `-` and `.`")
}

fn qualified_name(text: &str) -> Result<Name, &'static str> {
    text.splitn(2, '/').try_for_each(|part| name(part).map(|_| ())).map(|()| text.into())
}

/// Keeps the text as it was typed, since the Lease is named after that.
fn selector(text: &str) -> Result<String, String> {
    text.parse::<Selector>().map(|_| text.into())
}

fn lease_duration(text: &str) -> Result<Duration, &'static str> {
    let fits = |time: &Duration| (SHORTEST_LEASE..=LONGEST_LEASE).contains(time) && time.subsec_nanos() == 0;
    duration(text).ok().filter(fits).ok_or("write whole seconds from 2s to 1h, such as 15s")
}

fn endpoint(text: &str) -> Result<url::Url, &'static str> {
    let url = url::Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or("write an http or https URL, such as http://collector:4318")
}

pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let text =
        if text.starts_with(':') { format!("0.0.0.0{text}") } else { text.replace("localhost", "127.0.0.1") };
    text.parse().map_err(|_| "write IP:PORT, or :PORT for all interfaces")
}

pub async fn run(args: Args) -> Result<(), Exit> {
    args.log.install();
    let shutdown = shutdown()?;
    let (RuleFlags { rules, settings }, fleet) = (args.rules, args.fleet);
    let rules = RuleFiles::read(rules, settings);
    let has_no_state = fleet.state.as_ref().is_some_and(|name| name.as_str() == NO_STATE);
    let access = args.cluster.access();
    if !args.rule_objects {
        engine::warn_of_stray_settings(&rules);
        // Only a saved version could run in place of files that are all broken.
        if has_no_state || access.is_err() {
            engine::insist(&rules)?;
        }
    }
    let access = access?;
    let home = fleet.system_namespace.unwrap_or_else(|| access.namespace().into());
    let lease = Name::new(&home, &cluster::lease_name(&fleet.lease_name, fleet.shard_selector.as_deref()));
    let at_home = |name: Name| if name.namespace().is_empty() { Name::new(&home, name.name()) } else { name };
    let member = fleet.shard_selector.as_ref().map(|_| {
        let mut namespaces = args.cluster.namespaces.clone();
        namespaces.sort();
        Member::new(&home, &format!("{} {}", lease.name(), namespaces.join(",")), fleet.lease_duration)
    });
    let options = engine::Options {
        access,
        member,
        webhook: args.webhook.options(Name::new(&home, &webhook_secret(&fleet.lease_name)), at_home)?,
        lease: fleet.leader_elect.then_some((lease, fleet.lease_duration)),
        state: match fleet.state {
            _ if has_no_state => engine::State::None,
            Some(name) => engine::State::Chosen(at_home(name)),
            None => engine::State::Default(Name::new(&home, &default_state(&fleet.lease_name))),
        },
        rule_objects: args.rule_objects,
        may_be_empty: args.rule_objects,
        otlp_endpoint: args.otlp_endpoint,
        stuck_after: args.stuck_after,
        cluster: cluster::Options {
            namespaces: args.cluster.namespaces,
            shard: fleet.shard_selector,
            watch_timeout: args.watch_timeout,
        },
        guard: args.calls.guard(),
        listen: args.listen,
        workers: args.workers.into(),
        pass_timeout: args.pass_timeout,
    };
    Ok(engine::run(rules, options, shutdown).await?)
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

impl From<engine::Error> for Exit {
    fn from(error: engine::Error) -> Self {
        match error {
            engine::Error::NoRules => Self::Finding(error.to_string()),
            _ => Self::trouble(error),
        }
    }
}
