//! The running engine: one runner per rule, kept in step with the rule files.

mod admin;
mod candidate;
mod define;
mod fight;
mod files;
mod leader;
mod parent_state;
mod preflight;
mod queue;
mod reconcile;
mod reload;
mod rename;
mod runner;
mod state;
#[cfg(test)]
mod tests;
mod validate;
mod writers;

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;
use tracing::{error, info, warn};

use crate::cluster::{self, Api, Cluster, Recorder, Url, WriteFence};
use crate::connectors::{Connectors, Guard};
use crate::object::{ApiError, Name};
use crate::rule::{Rule, Setting};
use crate::telemetry::metrics::Metrics;
use crate::telemetry::traces::Tracer;
use files::RuleFiles;
use reload::Edits;
use runner::{Health, Runner};
use state::State;

/// A worker is also held while its pass plans and while its reply waits for a batch, so not all have a request
/// in the API server. Further ones cost memory and gain little.
pub const DEFAULT_WORKERS: u16 = 24;

/// How many rules can use all their workers at once. Each worker may hold a connection to the API server.
const BUSY_RULES: usize = 4;

/// How long passes get to finish at shutdown. Cutting one short is as safe as a crash.
const DRAIN: Duration = Duration::from_millis(1200);
const FLUSH: Duration = Duration::from_millis(500);

pub struct Options {
    pub config: kube::Config,
    pub cluster: cluster::Options,
    pub guard: Guard,
    pub listen: Option<SocketAddr>,
    /// Passes of one rule that run at a time.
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
    /// For a process that runs alone, and remembers nothing.
    pub fn new(config: kube::Config, guard: Guard, listen: Option<SocketAddr>) -> Self {
        Self {
            config,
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

/// What every pass uses, whatever its rule.
struct Services {
    fence: WriteFence,
    /// False from an election until the rules are those that the last leader ran.
    is_prepared: watch::Sender<bool>,
    connectors: Arc<Connectors>,
    recorder: Recorder,
    metrics: Metrics,
    tracer: Option<Tracer>,
    workers: usize,
    /// A pass needs one of these besides a worker of its own rule.
    shared_workers: Arc<Semaphore>,
    pass_timeout: Duration,
}

/// A ServiceAccount's namespace and name.
type Account = (String, String);

struct Engine {
    config: kube::Config,
    cluster_options: cluster::Options,
    /// By the ServiceAccount that they act as, if any.
    clusters: Mutex<HashMap<Option<Account>, Weak<Cluster>>>,
    services: Arc<Services>,
    edits: Mutex<Edits>,
    runners: Mutex<BTreeMap<String, Runner>>,
    state: Option<State>,
    /// The rules may differ from what `state` holds.
    unsaved: Notify,
    elected: Notify,
    has_synced: AtomicBool,
    scanning_since: Mutex<Option<Instant>>,
    stuck_after: Duration,
}

/// Runs until `shutdown` ends.
pub async fn run(
    files: RuleFiles,
    options: Options,
    shutdown: impl Future<Output = ()>,
) -> Result<(), Error> {
    let (listen_at, lease) = (options.listen, options.lease.clone());
    let engine = Arc::new(Engine::new(options, &files)?);
    let mut election = None;
    let work = async {
        let _admin = match listen_at {
            Some(address) => Some(listen(&engine, address).await?),
            None => None,
        };
        reach(&Api::new(engine.config.clone(), WriteFence::closed())?).await?;
        engine.restore().await?;
        engine.reload(&files, true);
        let election = election.insert(engine.campaign(lease)?);
        tokio::select! {
            error = election.failure() => Err(error),
            error = engine.lack_of_rules() => Err(error),
            () = engine.follow_files(files) => Err(Error::Defect),
            never = engine.keep_saving() => match never {},
        }
    };
    let result = tokio::select! {
        result = work => result,
        () = shutdown => Ok(()),
    };
    engine.stop().await;
    if let Some(election) = election {
        election.resign().await;
    }
    result.inspect(|()| info!("stopped"))
}

/// Reads the rule files for the first time, and insists that some rule loads.
pub fn load(paths: Vec<PathBuf>, settings: Vec<Setting>) -> Result<RuleFiles, Error> {
    let files = read(paths, settings);
    let loaded = || files.files.values().map(|file| &file.loaded);
    if loaded().all(|loaded| loaded.rules.is_empty()) && !files.awaits_writer() {
        loaded()
            .flat_map(|loaded| &loaded.problems)
            .for_each(|problem| error!(error = problem.render(false), "rule file has a mistake"));
        return Err(Error::NoRules);
    }
    Ok(files)
}

/// The same for an engine with `--state`, which may have good versions of files that are all broken.
pub fn read(paths: Vec<PathBuf>, settings: Vec<Setting>) -> RuleFiles {
    let mut files = RuleFiles::new(paths, settings.clone());
    files.scan();
    let loaded = || files.files.values().map(|file| &file.loaded);
    for setting in settings.into_iter().filter(|_| !files.awaits_writer()) {
        if !loaded().any(|loaded| {
            loaded.rules.iter().any(|rule| rule.name == setting.rule) || loaded.broken.contains(&setting.rule)
        }) {
            warn!(rule = setting.rule, param = setting.param, "`--set` names a rule that is not loaded");
        }
    }
    files
}

async fn listen(engine: &Arc<Engine>, address: SocketAddr) -> Result<AbortOnDropHandle<()>, Error> {
    let listener = TcpListener::bind(address).await.map_err(|error| Error::Listen(address, error))?;
    info!(address = %listener.local_addr().unwrap_or(address), "listening");
    Ok(AbortOnDropHandle::new(tokio::spawn(admin::serve(engine.clone(), listener))))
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

impl Engine {
    fn new(options: Options, files: &RuleFiles) -> Result<Self, Error> {
        let fence = if options.lease.is_some() { WriteFence::closed() } else { WriteFence::open() };
        let state = |name| {
            let api = Api::new(options.config.clone(), fence.clone())?;
            Ok::<_, ApiError>(State::new(api, name, options.cluster.shard.as_deref(), files.settings.clone()))
        };
        let state = options.state.map(state).transpose()?;
        let services = Services {
            fence,
            is_prepared: watch::Sender::new(false),
            connectors: Arc::new(Connectors::new(options.guard)),
            recorder: Recorder::start(),
            metrics: Metrics::default(),
            tracer: Tracer::start(options.otlp_endpoint).map_err(Error::Traces)?,
            workers: options.workers,
            shared_workers: Arc::new(Semaphore::new(options.workers * BUSY_RULES)),
            pass_timeout: options.pass_timeout,
        };
        Ok(Self {
            config: options.config,
            cluster_options: options.cluster,
            clusters: Mutex::default(),
            services: Arc::new(services),
            edits: Mutex::default(),
            runners: Mutex::default(),
            state,
            unsaved: Notify::new(),
            elected: Notify::new(),
            has_synced: AtomicBool::new(false),
            scanning_since: Mutex::default(),
            stuck_after: options.stuck_after,
        })
    }

    fn cluster_for(&self, rule: &Rule) -> Result<Arc<Cluster>, ApiError> {
        let mut clusters = self.clusters.lock();
        if let Some(cluster) = clusters.get(&rule.service_account).and_then(Weak::upgrade) {
            return Ok(cluster);
        }
        let cluster = Cluster::new(
            cluster::acting_for(rule, self.config.clone()),
            self.cluster_options.clone(),
            self.services.fence.clone(),
        )?;
        clusters.insert(rule.service_account.clone(), Arc::downgrade(&cluster));
        Ok(cluster)
    }

    /// Ends only if the first verdicts on the files leave no rule to run.
    async fn lack_of_rules(&self) -> Error {
        loop {
            let (is_settled, has_rules) = {
                let edits = self.edits.lock();
                (edits.is_settled() && !edits.awaits_writer, !self.runners.lock().is_empty())
            };
            match (has_rules, is_settled) {
                (true, _) => return std::future::pending().await,
                (false, true) => return Error::NoRules,
                (false, false) => tokio::time::sleep(Duration::from_millis(20)).await,
            }
        }
    }

    /// Stays true from the first sync on, so that a reload does not take the pod out of service.
    fn is_ready(&self) -> bool {
        let (edits, runners) = (self.edits.lock(), self.runners.lock());
        let is_synced = edits.is_settled()
            && !runners.is_empty()
            && runners.values().all(|runner| runner.health() != Health::Starting);
        self.has_synced.fetch_or(is_synced, Ordering::Relaxed) || is_synced
    }

    async fn stop(&self) {
        self.edits.lock().candidates.clear();
        let saved = self.save();
        let queues: Vec<_> =
            std::mem::take(&mut *self.runners.lock()).values().map(|runner| runner.queue().clone()).collect();
        let drained = async {
            while queues.iter().any(|queue| queue.load().1 > 0) {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        _ = timeout(DRAIN, async { tokio::join!(drained, saved) }).await;
        let Services { recorder, tracer, fence, .. } = &*self.services;
        let traced = futures::future::OptionFuture::from(tracer.as_ref().map(Tracer::flush));
        _ = timeout(FLUSH, async { tokio::join!(recorder.flush(), traced) }).await;
        fence.close();
    }
}
