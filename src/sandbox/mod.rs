//! A throw-away Kubernetes control plane on this machine, for `krule sandbox` and for tests.
//!
//! It is etcd, kube-apiserver and kube-controller-manager, with RBAC on and no kubelet. A simulated node can stand in.
//! The API server listens on loopback; everything else lives in a private temporary folder.
//! The processes and the folder go when the [`ControlPlane`] does, however its owner ends.

mod apply;
mod credentials;
mod error;
mod flags;
mod node;
mod programs;
mod releases;
mod supervisor;

use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use credentials::Credentials;
pub use error::Error;
use error::{Context, Result};
use programs::{Program, Programs};
use supervisor::Supervisor;

const START_TIMEOUT: Duration = Duration::from_secs(120);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const PROBE_INTERVAL: Duration = Duration::from_millis(50);
const PORT_ATTEMPTS: usize = 5;

/// How to start a [`ControlPlane`].
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Where the API server records the metadata of every request, as one JSON object a line.
    pub audit_log: Option<PathBuf>,
    /// Which of Kubernetes' own controllers run.
    pub controllers: Controllers,
    /// Whether a simulated node makes pods ready and binds claims. It needs [`Controllers::All`].
    pub has_node: bool,
    /// More flags for kube-apiserver. They come last, so they win.
    pub api_server_flags: Vec<String>,
}

/// What kube-controller-manager does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Controllers {
    /// Everything that it does in a real cluster.
    #[default]
    All,
    /// Garbage collection, namespaces, service accounts and the like. Nothing makes pods or writes a
    /// workload's status, so a test can.
    Housekeeping,
    /// It does not run: no garbage is collected, and a deleted namespace stays.
    None,
}

/// Finds or installs kubectl, and starts nothing.
#[cfg(test)]
pub(crate) async fn kubectl() -> Result<PathBuf> {
    let programs = Programs::find_or_install(&programs::Search::from_environment()).await?;
    programs.path(Program::Kubectl).map(Into::into)
}

/// A running control plane. Dropping it stops it.
pub struct ControlPlane {
    node: Option<AbortOnDropHandle<()>>,
    supervisor: Supervisor,
    programs: Programs,
    options: Options,
    port: u16,
    kubeconfig: PathBuf,
    config: kube::Config,
}

impl ControlPlane {
    /// Finds or installs the programs, starts them, and waits until they serve.
    pub async fn start(mut options: Options) -> Result<Self> {
        crate::tls::install_provider();
        if let Some(path) = &mut options.audit_log {
            *path = std::path::absolute(&*path).context("find the audit log's folder")?;
        }
        let programs = Programs::find_or_install(&programs::Search::from_environment()).await?;
        let mut attempt = 1;
        loop {
            match Self::start_on(free_port()?, programs.clone(), options.clone()).await {
                Err(Error::PortTaken(_)) if attempt < PORT_ATTEMPTS => attempt += 1,
                outcome => return outcome,
            }
        }
    }

    async fn start_on(port: u16, programs: Programs, options: Options) -> Result<Self> {
        let supervisor = Supervisor::start()?;
        let kubeconfig = Credentials::generate()?.write(supervisor.directory(), port)?;
        let parsed = Kubeconfig::read_from(&kubeconfig).context("read the sandbox's kubeconfig")?;
        let mut config = kube::Config::from_custom_kubeconfig(parsed, &KubeConfigOptions::default())
            .await
            .context("load the sandbox's kubeconfig")?;
        // A proxy named by the environment cannot reach our loopback address.
        config.proxy_url = None;

        let mut plane = Self { node: None, supervisor, programs, options, port, kubeconfig, config };
        plane.launch_etcd().await?;
        plane.restart_api_server().await?;
        plane.wait_for(Program::ApiServer, "/api/v1/namespaces/default").await?;
        if plane.options.controllers != Controllers::None {
            plane.restart_controller_manager()?;
            let first_work = "/api/v1/namespaces/default/serviceaccounts/default";
            plane.wait_for(Program::ControllerManager, first_work).await?;
        }
        if plane.options.has_node {
            plane.node = Some(node::start(plane.kubeconfig()).await?);
        }
        Ok(plane)
    }

    /// A kubeconfig file for the cluster's administrator.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// The same as [`kubeconfig`](Self::kubeconfig), loaded.
    pub fn config(&self) -> kube::Config {
        self.config.clone()
    }

    /// The private folder with the state and the programs' logs. It is removed with all that is put in it.
    pub fn directory(&self) -> &Path {
        self.supervisor.directory()
    }

    /// A kubectl, if one was found or came with the other programs.
    pub fn kubectl(&self) -> Option<&Path> {
        self.programs.path(Program::Kubectl).ok()
    }

    /// Returns an etcdctl that talks to this etcd, if one was found or came with the other programs.
    pub fn etcdctl(&self) -> Option<std::process::Command> {
        let mut command = std::process::Command::new(self.programs.path(Program::Etcdctl).ok()?);
        command.current_dir(self.directory()).arg(format!("--endpoints=unix://{}", flags::ETCD_SOCKET));
        Some(command)
    }

    /// Applies objects on the server side, CRDs first. Missing namespaces are made, and a namespaced
    /// object that names none goes to `default`.
    pub async fn apply(&self, objects: &[Value]) -> Result<()> {
        let mut applier = apply::Applier::new(self.client()?);
        let (definitions, others) = apply::split_definitions(objects);
        if !definitions.is_empty() {
            applier.define(&definitions).await?;
            self.restart_controller_manager()?;
        }
        for object in others {
            applier.apply(object).await?;
        }
        Ok(())
    }

    /// Kills the API server, starts it again at the same address, and waits until it serves.
    pub async fn restart_api_server(&self) -> Result<()> {
        let etcd_version = supervisor::version_of(self.programs.path(Program::Etcd)?)?;
        self.launch(Program::ApiServer, &flags::api_server(self.port, &self.options, &etcd_version))?;
        self.wait_for(Program::ApiServer, "/readyz").await
    }

    /// Kills etcd, starts it again with its data, and waits until the API server can read from it.
    pub async fn restart_etcd(&self) -> Result<()> {
        self.launch_etcd().await?;
        self.wait_for(Program::Etcd, "/api/v1/namespaces/default").await
    }

    /// Kills the API server and etcd, lets `work` back up or replace etcd's folder, and starts both again.
    pub async fn with_etcd_data(&self, work: impl FnOnce(&Path)) -> Result<()> {
        self.supervisor.stop(Program::ApiServer.name());
        self.supervisor.stop(Program::Etcd.name());
        work(&self.directory().join(flags::ETCD_DATA));
        self.launch_etcd().await?;
        self.restart_api_server().await
    }

    /// Starts kube-controller-manager anew, if the options ask for one. Its garbage collector then knows
    /// every kind; left alone, it looks for new kinds twice a minute.
    pub fn restart_controller_manager(&self) -> Result<()> {
        match flags::controller_manager(&self.options, self.directory()) {
            Some(flags) => self.launch(Program::ControllerManager, &flags),
            None => Ok(()),
        }
    }

    /// Ends the processes and removes the folder, and returns when both are gone.
    pub fn stop(self) {}

    fn client(&self) -> Result<kube::Client> {
        kube::Client::try_from(self.config()).context("make a client for the sandbox")
    }

    fn launch(&self, program: Program, flags: &[String]) -> Result<()> {
        self.supervisor.launch(program.name(), self.programs.path(program)?, flags)
    }

    async fn launch_etcd(&self) -> Result<()> {
        let socket = self.directory().join(flags::ETCD_SOCKET);
        // A killed etcd leaves its socket, which would pass for the new one's.
        let _ = std::fs::remove_file(&socket);
        self.launch(Program::Etcd, &flags::etcd())?;
        let started = Instant::now();
        while !socket.exists() {
            self.keep_waiting(Program::Etcd, started).await?;
        }
        Ok(())
    }

    /// Waits until a GET of `path` succeeds, which shows that `program` works.
    async fn wait_for(&self, program: Program, path: &str) -> Result<()> {
        let client = self.client()?;
        let started = Instant::now();
        loop {
            let request = http::Request::get(path).body(Vec::new()).context("build a request")?;
            if let Ok(Ok(_)) = tokio::time::timeout(PROBE_TIMEOUT, client.request_text(request)).await {
                return Ok(());
            }
            self.keep_waiting(program, started).await?;
        }
    }

    /// Pauses between two probes, or says why there is no point in another.
    async fn keep_waiting(&self, awaited: Program, started: Instant) -> Result<()> {
        if let Some((program, status)) = self.supervisor.exited() {
            let log = self.supervisor.log_tail(program);
            if program == Program::ApiServer.name() && log.contains("address already in use") {
                return Err(Error::PortTaken(self.port));
            }
            return Err(Error::Exited { program, status, log });
        }
        if started.elapsed() > START_TIMEOUT {
            let program = awaited.name();
            return Err(Error::NotReady { program, log: self.supervisor.log_tail(program) });
        }
        tokio::time::sleep(PROBE_INTERVAL).await;
        Ok(())
    }
}

/// A free port below the range that the system hands out, so that no outgoing connection takes it
/// while the API server restarts.
fn free_port() -> Result<u16> {
    let mut attempts = 0;
    loop {
        let port = 20_000 + u16::from_le_bytes(credentials::random()?) % 10_000;
        match TcpListener::bind((Ipv4Addr::LOCALHOST, port)) {
            Err(_) if attempts < 100 => attempts += 1,
            outcome => return outcome.map(|_| port).context("find a free port on 127.0.0.1"),
        }
    }
}
