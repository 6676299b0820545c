//! Wires up the running engine, and takes it down again.

mod heartbeat;
mod probes;
#[cfg(test)]
mod tests;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::time::timeout;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
use tracing::{error, info, warn};

use crate::cluster::{self, Access, Api, Cluster, Clusters, Lease, Recorder, Url, WriteFence};
use crate::connectors::{Connectors, Guard};
use crate::controller::shards::{Claim, Member};
use crate::controller::{Leadership, Services};
use crate::lifecycle::objects::Steward;
use crate::lifecycle::source::{Listing, OBJECTS, RuleFiles, RuleObjects, RuleSource, Sources};
use crate::lifecycle::store::{self, Scope, Store};
use crate::lifecycle::{Ending, Snapshot, Supervisor};
use crate::object::{ApiError, Name};
use crate::rollout::Plan;
use crate::rule::Setting;
use crate::telemetry::admin;
use crate::telemetry::metrics::Metrics;
use crate::telemetry::traces::Tracer;
use crate::webhook::{self, Webhook};
use probes::Probes;

/// A worker is also held while its pass plans and while its reply waits for a batch, so not all have a request
/// in the API server. Further ones cost memory and gain little.
pub const DEFAULT_WORKERS: u16 = 24;

/// How many rules can use all their workers at once. Each worker may hold a connection to the API server.
const BUSY_RULES: usize = 4;

/// How long passes get to finish at shutdown. Cutting one short is as safe as a crash.
const DRAIN: Duration = Duration::from_millis(1200);
const FLUSH: Duration = Duration::from_millis(500);

pub struct Options {
    pub access: Access,
    pub cluster: cluster::Options,
    pub guard: Guard,
    pub listen: Option<SocketAddr>,
    pub webhook: Option<webhook::Options>,
    /// How many passes of one rule run at a time.
    pub workers: usize,
    pub pass_timeout: Duration,
    /// The Lease to contend for, and its duration.
    pub lease: Option<(Name, Duration)>,
    /// A shard has this place among the others.
    pub member: Option<Member>,
    pub state: State,
    pub rule_objects: bool,
    /// It goes on although no rule runs.
    pub may_be_empty: bool,
    pub otlp_endpoint: Option<url::Url>,
    /// How long work may stand still before `/healthz` fails.
    pub stuck_after: Duration,
}

/// The ConfigMap for the rules' plans.
pub enum State {
    None,
    Default(Name),
    Chosen(Name),
}

impl Options {
    /// Gives the options of a process that runs alone and saves nothing.
    pub fn new(access: Access, guard: Guard, listen: Option<SocketAddr>) -> Self {
        Self {
            access,
            cluster: cluster::Options::default(),
            guard,
            listen,
            webhook: None,
            workers: DEFAULT_WORKERS.into(),
            pass_timeout: Duration::MAX,
            lease: None,
            member: None,
            state: State::None,
            rule_objects: false,
            may_be_empty: false,
            otlp_endpoint: None,
            stuck_after: Duration::MAX,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no rule could be loaded")]
    NoRules,
    #[error("{0}")]
    Cluster(#[from] ApiError),
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, std::io::Error),
    #[error(
        "cannot use the {0} {1}: {2}\nIts namespace must exist, and krule needs get, create and patch on it."
    )]
    Own(&'static str, Name, Box<ApiError>),
    #[error("cannot send traces: {0}")]
    Traces(String),
    #[error("a task panicked, which is a defect in krule")]
    Defect,
}

/// Runs until `shutdown` ends.
pub async fn run(
    files: RuleFiles,
    options: Options,
    shutdown: impl Future<Output = ()>,
) -> Result<(), Error> {
    let mut services = services(&options)?;
    // It answers from before the first rule is loaded until the last pass has ended, since both may need a conversion.
    let _webhook = serve_conversions(&options, &mut services).await?;
    let services = Arc::new(services);
    let leadership = &services.leadership;
    // The engine's own objects are the same for every shard and namespace.
    let everywhere = cluster::Options { watch_timeout: options.cluster.watch_timeout, ..Default::default() };
    let home = Cluster::new(options.access.clone(), everywhere, leadership.fence.clone());
    let scope =
        Scope { shard: options.cluster.shard.clone(), namespaces: options.cluster.namespaces.clone() };
    let store = store(&options, &home, &scope, &files);
    let ((publish, snapshot), (listing, listing_since), (tell, news)) =
        (watch::channel(Snapshot::default()), watch::channel(None), mpsc::unbounded_channel());
    let saver = tokio::spawn(store::keep(store.clone(), services.clone(), snapshot.clone(), tell));
    let (stuck_after, has_synced) = (options.stuck_after, false.into());
    let probes = Probes {
        services: services.clone(),
        snapshot: snapshot.clone(),
        listing_since,
        stuck_after,
        has_synced,
        rule_objects: options.rule_objects.then(|| crate::lifecycle::objects::follow(&home)),
    };

    let mut election = None;
    let work = async {
        let _admin =
            OptionFuture::from(options.listen.map(|address| listen(probes, address))).await.transpose()?;
        if let Err(error) = reach(home.api()).await {
            // A mistake in the only rule is the first thing to mend.
            return Err(insist(&files).err().filter(|_| !options.rule_objects).unwrap_or(error.into()));
        }
        let _heartbeat = options.member.clone().zip(scope.shard.clone()).map(|(member, selector)| {
            let claim = Claim { selector, namespaces: scope.namespaces.clone(), ..Claim::default() };
            let beating = heartbeat::run(member, claim, home.clone(), services.clone(), snapshot.clone());
            AbortOnDropHandle::new(tokio::spawn(beating))
        });
        let objects = options.rule_objects.then(|| RuleObjects::new(home.clone(), files.settings.clone()));
        let _steward = options.rule_objects.then(|| {
            let steward = Steward::new(home.clone(), services.clone(), scope.clone(), files.settings.clone());
            AbortOnDropHandle::new(tokio::spawn(steward.run(snapshot)))
        });
        let mut sources = Sources::new(files, objects);
        let first = sources.list().await?;
        let saved = saved_plans(store.as_deref(), &first).await?;
        let campaign = async {
            let Some((name, duration)) = options.lease.clone() else { return std::future::pending().await };
            let lease = Lease::new(
                options.access.clone(),
                name.clone(),
                scope.describe(),
                duration,
                leadership.fence.clone(),
            )?;
            Err(Error::Own("Lease", name, election.insert(leadership.campaign(lease)).failure().await.into()))
        };
        let supervisor = Supervisor::new(services.clone(), store, publish, options.may_be_empty);
        tokio::select! {
            biased;
            ending = supervisor.run(saved, (sources, first), listing, news) => Err(match ending {
                Ending::NoRules => Error::NoRules,
                Ending::Defect => Error::Defect,
            }),
            failure = campaign => failure,
        }
    };
    let result = tokio::select! {
        result = work => result,
        () = shutdown => Ok(()),
    };

    // The supervisor is gone, so no pass begins, and the saver ends once it has nothing left to save.
    services.passes.close();
    let saved = OptionFuture::from(leadership.term().map(|_| saver));
    _ = timeout(DRAIN, async { tokio::join!(services.passes.wait(), saved) }).await;
    let traced = OptionFuture::from(services.tracer.as_ref().map(Tracer::flush));
    let left = OptionFuture::from(options.member.as_ref().map(|member| member.leave(home.api())));
    _ = timeout(FLUSH, async { tokio::join!(services.recorder.flush(), traced, left) }).await;
    leadership.fence.close();
    OptionFuture::from(election.map(|election| election.resign())).await;
    result.inspect(|()| info!("stopped"))
}

fn services(options: &Options) -> Result<Services, Error> {
    let fence = if options.lease.is_some() { WriteFence::closed() } else { WriteFence::open() };
    Ok(Services {
        clusters: Clusters::new(options.access.clone(), options.cluster.clone(), fence.clone()),
        leadership: Leadership::new(fence),
        lease: options.lease.as_ref().map(|(name, _)| name.clone()),
        peers: watch::Sender::default(),
        waiting: Default::default(),
        registry: options.member.as_ref().map(|_| watch::Sender::default()),
        connectors: Arc::new(Connectors::new(options.guard.clone())),
        webhook: None,
        recorder: Recorder::start(),
        metrics: Metrics::new(&options.access.stats),
        tracer: Tracer::start(options.otlp_endpoint.clone()).map_err(Error::Traces)?,
        workers: options.workers,
        shared_workers: Arc::new(Semaphore::new(options.workers * BUSY_RULES)),
        pass_timeout: options.pass_timeout,
        passes: TaskTracker::new(),
    })
}

async fn serve_conversions(
    options: &Options,
    services: &mut Services,
) -> Result<Option<AbortOnDropHandle<()>>, Error> {
    let Some(settings) = options.webhook.clone() else { return Ok(None) };
    let (listener, address) = bind(settings.listen).await?;
    info!(%address, "serving conversions");
    let webhook =
        Webhook::new(settings, address, Api::new(options.access.clone(), services.leadership.fence.clone()));
    Ok(Some(AbortOnDropHandle::new(tokio::spawn(services.webhook.insert(webhook).clone().serve(listener)))))
}

fn store(options: &Options, home: &Arc<Cluster>, scope: &Scope, files: &RuleFiles) -> Option<Arc<Store>> {
    let places = files.paths.iter().cloned().chain(options.rule_objects.then(|| OBJECTS.into()));
    let (name, places) = match &options.state {
        State::None => return None,
        State::Default(name) => (name, Some(places.collect())),
        State::Chosen(name) => (name, None),
    };
    Some(Arc::new(Store::new(home.clone(), name.clone(), scope.clone(), files.settings.clone(), places)))
}

/// A state that was asked for by name must be readable.
async fn saved_plans(store: Option<&Store>, first: &Listing) -> Result<Vec<Plan>, Error> {
    let Some(store) = store else { return Ok(Vec::new()) };
    match store.load(&first.names()).await {
        Err(error) if store.is_chosen() => Err(Error::Own("ConfigMap", store.name.clone(), error.into())),
        plans => Ok(plans.inspect_err(|error| store.warn_once(error)).unwrap_or_default()),
    }
}

/// Fails unless some rule loads.
pub fn insist(files: &RuleFiles) -> Result<(), Error> {
    let listing = files.listing();
    if listing.rules().next().is_some() || listing.awaits_writer() {
        return Ok(());
    }
    listing.problems().for_each(|problem| error!(error = problem.render(false), "rule file has a mistake"));
    Err(Error::NoRules)
}

/// Reads the rule files for the first time, and insists that some rule loads.
pub fn load(paths: Vec<PathBuf>, settings: Vec<Setting>) -> Result<RuleFiles, Error> {
    let files = RuleFiles::read(paths, settings);
    warn_of_stray_settings(&files);
    insist(&files).map(|()| files)
}

pub fn warn_of_stray_settings(files: &RuleFiles) {
    let listing = files.listing();
    for Setting { rule, param, .. } in files.settings.iter().filter(|_| !listing.awaits_writer()) {
        if listing.rules().all(|known| known.name != *rule) && listing.fault_of(rule, None).is_none() {
            warn!(rule, param, "`--set` names a rule that is not loaded");
        }
    }
}

async fn listen(probes: Probes, address: SocketAddr) -> Result<AbortOnDropHandle<()>, Error> {
    let (listener, address) = bind(address).await?;
    info!(%address, "listening");
    Ok(AbortOnDropHandle::new(tokio::spawn(admin::serve(Arc::new(probes), listener))))
}

/// Also gives the address that it has got, which differs for the port 0.
async fn bind(address: SocketAddr) -> Result<(TcpListener, SocketAddr), Error> {
    let listener = TcpListener::bind(address).await.map_err(|error| Error::Listen(address, error))?;
    let bound = listener.local_addr().unwrap_or(address);
    Ok((listener, bound))
}

/// A wrong address should end in an error, not in a controller that waits for ever.
async fn reach(api: &Api) -> Result<(), ApiError> {
    let version = Url::path("/version");
    for failures in 1..5 {
        if api.get(&version).await.is_ok() {
            return Ok(());
        }
        tokio::time::sleep(cluster::back_off(failures, Duration::from_millis(100), Duration::from_secs(1)))
            .await;
    }
    api.get(&version).await.map(|_| ())
}
