//! Wires up the running engine, and takes it down again.

mod probes;
#[cfg(test)]
mod tests;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
use tracing::{error, info, warn};

use crate::cluster::{self, Access, Api, Clusters, Lease, Recorder, Url, WriteFence};
use crate::connectors::{Connectors, Guard};
use crate::controller::{Leadership, Services};
use crate::lifecycle::source::{Archive, Listing, RuleFiles, RuleSource, Saved};
use crate::lifecycle::{Ending, Snapshot, Supervisor};
use crate::object::{ApiError, Name};
use crate::rule::Setting;
use crate::telemetry::admin;
use crate::telemetry::metrics::Metrics;
use crate::telemetry::traces::Tracer;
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
    /// How many passes of one rule run at a time.
    pub workers: usize,
    pub pass_timeout: Duration,
    /// The Lease to contend for, and its duration.
    pub lease: Option<(Name, Duration)>,
    /// The ConfigMap for last good versions.
    pub state: Option<Name>,
    pub otlp_endpoint: Option<url::Url>,
    /// How long work may stand still before `/healthz` fails.
    pub stuck_after: Duration,
}

impl Options {
    /// Gives the options of a process that runs alone and saves nothing.
    pub fn new(access: Access, guard: Guard, listen: Option<SocketAddr>) -> Self {
        Self {
            access,
            cluster: cluster::Options::default(),
            guard,
            listen,
            workers: DEFAULT_WORKERS.into(),
            pass_timeout: Duration::MAX,
            lease: None,
            state: None,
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
    let services = Arc::new(services(&options)?);
    let leadership = &services.leadership;
    let connect = || Api::new(options.access.clone(), leadership.fence.clone());
    let (shard, settings) = (options.cluster.shard.as_deref(), &files.settings);
    let mut saved = options.state.clone().map(|name| Saved::new(connect(), name, shard, settings.clone()));
    let (unsaved, archives) = watch::channel(Archive::default());
    let saver = saved.clone().map(|saved| tokio::spawn(saved.keep(archives, leadership.clone())));
    let ((publish, snapshot), (listing, listing_since)) =
        (watch::channel(Snapshot::default()), watch::channel(None));
    let (stuck_after, has_synced) = (options.stuck_after, false.into());
    let probes = Probes { services: services.clone(), snapshot, listing_since, stuck_after, has_synced };

    let mut election = None;
    let work = async {
        let _admin =
            OptionFuture::from(options.listen.map(|address| listen(probes, address))).await.transpose()?;
        reach(&connect()).await?;
        let last_good = match &mut saved {
            Some(saved) => saved
                .list()
                .await
                .map_err(|error| Error::Own("ConfigMap", saved.name.clone(), error.into()))?,
            None => Listing::default(),
        };
        let campaign = async {
            let Some((name, duration)) = options.lease.clone() else { return std::future::pending().await };
            let lease = Lease::new(options.access.clone(), name.clone(), duration, leadership.fence.clone())?;
            Err(Error::Own("Lease", name, election.insert(leadership.campaign(lease)).failure().await.into()))
        };
        let (supervisor, first) =
            (Supervisor::new(services.clone(), saved, unsaved, publish), files.listing());
        tokio::select! {
            biased;
            ending = supervisor.run(last_good, (files, first), listing) => Err(match ending {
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
    let saved = OptionFuture::from(saver.filter(|_| leadership.term().is_some()));
    _ = timeout(DRAIN, async { tokio::join!(services.passes.wait(), saved) }).await;
    let traced = OptionFuture::from(services.tracer.as_ref().map(Tracer::flush));
    _ = timeout(FLUSH, async { tokio::join!(services.recorder.flush(), traced) }).await;
    leadership.fence.close();
    OptionFuture::from(election.map(|election| election.resign())).await;
    result.inspect(|()| info!("stopped"))
}

fn services(options: &Options) -> Result<Services, Error> {
    let fence = if options.lease.is_some() { WriteFence::closed() } else { WriteFence::open() };
    Ok(Services {
        clusters: Clusters::new(options.access.clone(), options.cluster.clone(), fence.clone()),
        leadership: Leadership::new(fence),
        connectors: Arc::new(Connectors::new(options.guard.clone())),
        recorder: Recorder::start(),
        metrics: Metrics::new(&options.access.stats),
        tracer: Tracer::start(options.otlp_endpoint.clone()).map_err(Error::Traces)?,
        workers: options.workers,
        shared_workers: Arc::new(Semaphore::new(options.workers * BUSY_RULES)),
        pass_timeout: options.pass_timeout,
        passes: TaskTracker::new(),
    })
}

/// Reads the rule files for the first time, and insists that some rule loads.
pub fn load(paths: Vec<PathBuf>, settings: Vec<Setting>) -> Result<RuleFiles, Error> {
    let files = read(paths, settings);
    let listing = files.listing();
    if listing.rules().next().is_none() && !listing.awaits_writer() {
        listing
            .problems()
            .for_each(|problem| error!(error = problem.render(false), "rule file has a mistake"));
        return Err(Error::NoRules);
    }
    Ok(files)
}

/// Does the same for an engine with `--state`, which may have good versions of files that are all broken.
pub fn read(paths: Vec<PathBuf>, settings: Vec<Setting>) -> RuleFiles {
    let files = RuleFiles::read(paths, settings);
    let listing = files.listing();
    for Setting { rule, param, .. } in files.settings.iter().filter(|_| !listing.awaits_writer()) {
        if listing.rules().all(|known| known.name != *rule) && listing.fault_of(rule, None).is_none() {
            warn!(rule, param, "`--set` names a rule that is not loaded");
        }
    }
    files
}

async fn listen(probes: Probes, address: SocketAddr) -> Result<AbortOnDropHandle<()>, Error> {
    let listener = TcpListener::bind(address).await.map_err(|error| Error::Listen(address, error))?;
    info!(address = %listener.local_addr().unwrap_or(address), "listening");
    Ok(AbortOnDropHandle::new(tokio::spawn(admin::serve(Arc::new(probes), listener))))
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
