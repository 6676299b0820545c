//! The running engine: one runner per rule, kept in step with the rule files.

mod admin;
mod files;
mod memory;
mod pass;
mod queue;
mod reload;
mod runner;
mod vet;

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use tracing::{error, info, warn};

use crate::cluster::{self, Api, Cluster, Gate, Recorder, Url};
use crate::connectors::{Connectors, Guard};
use crate::object::ApiError;
use crate::rule::{Rule, Setting};
use files::RuleFiles;
use runner::{Health, Runner};

/// How long passes get to finish at shutdown. Cutting one short is as safe as a crash.
const DRAIN: Duration = Duration::from_millis(1500);
const FLUSH: Duration = Duration::from_millis(500);

pub struct Options {
    pub config: kube::Config,
    pub cluster: cluster::Options,
    pub guard: Guard,
    pub listen: Option<SocketAddr>,
    /// Passes of one rule that run at a time.
    pub workers: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no rule could be loaded")]
    NoRules,
    #[error("{0}")]
    Cluster(#[from] ApiError),
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, std::io::Error),
}

struct Engine {
    config: kube::Config,
    cluster_options: cluster::Options,
    gate: Gate,
    /// By the ServiceAccount that they act as, if any.
    clusters: Mutex<HashMap<Option<(String, String)>, Weak<Cluster>>>,
    connectors: Arc<Connectors>,
    recorder: Arc<Recorder>,
    workers: usize,
    runners: Mutex<BTreeMap<String, Runner>>,
    /// For each rule whose file is not what runs: why.
    faults: Mutex<BTreeMap<String, String>>,
    has_synced: AtomicBool,
}

/// Runs until `shutdown` ends.
pub async fn run(
    mut files: RuleFiles,
    options: Options,
    shutdown: impl Future<Output = ()>,
) -> Result<(), Error> {
    let engine = Arc::new(Engine {
        config: options.config,
        cluster_options: options.cluster,
        gate: Gate::open(),
        clusters: Mutex::default(),
        connectors: Arc::new(Connectors::new(options.guard)),
        recorder: Arc::new(Recorder::start()),
        workers: options.workers,
        runners: Mutex::default(),
        faults: Mutex::default(),
        has_synced: AtomicBool::new(false),
    });
    let work = async {
        let _admin = match options.listen {
            Some(address) => Some(listen(&engine, address).await?),
            None => None,
        };
        reach(&Api::new(engine.config.clone(), Gate::closed())?).await?;
        engine.reload(&files, true).await;
        if engine.runners.lock().is_empty() {
            return Err(Error::NoRules);
        }
        engine.follow_files(&mut files).await;
        Ok::<_, Error>(())
    };
    tokio::select! {
        result = work => result?,
        () = shutdown => {}
    }
    engine.stop().await;
    Ok(())
}

/// Reads the rule files for the first time.
pub fn load(paths: Vec<PathBuf>, settings: Vec<Setting>) -> Result<RuleFiles, Error> {
    let mut files = RuleFiles::new(paths, settings.clone());
    files.scan();
    let loaded = || files.files.values().map(|file| &file.loaded);
    if loaded().all(|loaded| loaded.rules.is_empty()) {
        loaded()
            .flat_map(|loaded| &loaded.problems)
            .for_each(|problem| error!(error = problem.render(false), "rule file has a mistake"));
        return Err(Error::NoRules);
    }
    for setting in settings {
        if !loaded().any(|loaded| {
            loaded.rules.iter().any(|rule| rule.name == setting.rule) || loaded.broken.contains(&setting.rule)
        }) {
            warn!(rule = setting.rule, param = setting.param, "`--set` names a rule that is not loaded");
        }
    }
    Ok(files)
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
    fn cluster_for(&self, rule: &Rule) -> Result<Arc<Cluster>, ApiError> {
        let mut clusters = self.clusters.lock();
        if let Some(cluster) = clusters.get(&rule.service_account).and_then(Weak::upgrade) {
            return Ok(cluster);
        }
        let cluster = Cluster::new(
            cluster::acting_for(rule, self.config.clone()),
            self.cluster_options.clone(),
            self.gate.clone(),
        )?;
        clusters.insert(rule.service_account.clone(), Arc::downgrade(&cluster));
        Ok(cluster)
    }

    /// Stays true from the first sync on, so that a reload does not take the pod out of service.
    fn is_ready(&self) -> bool {
        let runners = self.runners.lock();
        let is_synced =
            !runners.is_empty() && runners.values().all(|runner| runner.health() != Health::Starting);
        self.has_synced.fetch_or(is_synced, Ordering::Relaxed) || is_synced
    }

    async fn stop(&self) {
        let queues: Vec<_> =
            std::mem::take(&mut *self.runners.lock()).values().map(|runner| runner.queue().clone()).collect();
        let drained = async {
            while queues.iter().any(|queue| queue.load().1 > 0) {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        _ = timeout(DRAIN, drained).await;
        _ = timeout(FLUSH, self.recorder.flush()).await;
        self.gate.close();
        info!("stopped");
    }
}
