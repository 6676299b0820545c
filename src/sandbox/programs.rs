//! Finds the control plane's programs on this machine, or installs them into the user's cache.
//!
//! An installation counts only once its marker file exists, and a lock lets one process install at a time.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use super::error::{Context, Error, Result};
use super::releases::{self, KUBERNETES_VERSION};

const CONDA_TOOLS: [&str; 3] = ["micromamba", "mamba", "conda"];
const CONDA_ETCD_VERSION: &str = "3.4.16";
const MARKER: &str = ".installed";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Program {
    Etcd,
    ApiServer,
    ControllerManager,
    Kubectl,
    Etcdctl,
}

impl Program {
    const REQUIRED: [Self; 3] = [Self::Etcd, Self::ApiServer, Self::ControllerManager];
    const ALL: [Self; 5] =
        [Self::Etcd, Self::ApiServer, Self::ControllerManager, Self::Kubectl, Self::Etcdctl];

    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Kubectl => "kubectl",
            Self::Etcdctl => "etcdctl",
        }
    }
}

/// Where to look, and where to install.
pub struct Search {
    pub folders: Vec<PathBuf>,
    pub cache: Option<PathBuf>,
    pub conda: Option<PathBuf>,
    pub mirror: Option<String>,
}

impl Search {
    pub fn from_environment() -> Self {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let path: Vec<_> = std::env::split_paths(&variable("PATH").unwrap_or_default()).collect();
        // A shell with conda set up often has only a function by that name, and one of these variables.
        let conda = (CONDA_TOOLS.iter().find_map(|tool| find_executable(&path, tool)))
            .or_else(|| variable("MAMBA_EXE"))
            .or_else(|| variable("CONDA_EXE"));
        Self {
            folders: variable("KUBEBUILDER_ASSETS").into_iter().chain(path).collect(),
            cache: variable("KRULE_CACHE_DIR")
                .or_else(|| Some(variable("XDG_CACHE_HOME")?.join("krule")))
                .or_else(|| Some(std::env::home_dir()?.join(".cache/krule"))),
            conda,
            mirror: std::env::var("KRULE_DOWNLOAD_MIRROR").ok().filter(|url| !url.is_empty()),
        }
    }

    fn prefix(&self, source: &str) -> Option<PathBuf> {
        let name = format!("kubernetes-{KUBERNETES_VERSION}-{source}");
        std::path::absolute(self.cache.as_ref()?.join(name)).ok()
    }

    fn find(&self) -> Programs {
        let prefixes = ["conda", "release"].into_iter().filter_map(|source| self.prefix(source));
        let installed = prefixes.filter(|prefix| prefix.join(MARKER).exists());
        let folders: Vec<_> =
            self.folders.iter().cloned().chain(installed.map(|prefix| prefix.join("bin"))).collect();
        let located = |program: Program| Some((program, find_executable(&folders, program.name())?));
        Programs(Program::ALL.into_iter().filter_map(located).collect())
    }

    /// Tries each source in turn. The error has a line for each.
    async fn install(&self) -> std::result::Result<(), Vec<Error>> {
        let (Some(cache), Some(conda_prefix), Some(release_prefix)) =
            (&self.cache, self.prefix("conda"), self.prefix("release"))
        else {
            return Err(vec![Error::failed("choose a cache folder", "set HOME or KRULE_CACHE_DIR")]);
        };
        let _lock = lock(cache).await.map_err(|error| vec![error])?;
        if self.find().missing().is_empty() {
            return Ok(());
        }
        let from_conda = match &self.conda {
            Some(tool) => install_into(&conda_prefix, conda_create(tool, &conda_prefix)).await,
            None => Err(Error::failed("install from conda-forge", "found neither micromamba nor conda")),
        };
        let Err(first) = from_conda else { return Ok(()) };
        let bin = release_prefix.join("bin");
        let download = releases::download(self.mirror.as_deref(), &bin);
        install_into(&release_prefix, download).await.map_err(|second| vec![first, second])
    }
}

#[derive(Clone, Debug)]
pub struct Programs(BTreeMap<Program, PathBuf>);

impl Programs {
    pub async fn find_or_install(search: &Search) -> Result<Self> {
        let found = search.find();
        if found.missing().is_empty() {
            return Ok(found);
        }
        search.install().await.map_err(|errors| Error::NotInstalled {
            missing: found.missing().join(", "),
            reasons: errors.iter().map(|error| format!("  - {error}")).collect::<Vec<_>>().join("\n"),
        })?;
        Ok(search.find())
    }

    pub fn path(&self, program: Program) -> Result<&Path> {
        let absent = || Error::failed(format_args!("find {}", program.name()), "it is not installed");
        self.0.get(&program).map(PathBuf::as_path).ok_or_else(absent)
    }

    fn missing(&self) -> Vec<&'static str> {
        Program::REQUIRED.into_iter().filter(|each| !self.0.contains_key(each)).map(Program::name).collect()
    }
}

/// The path is absolute, because the programs run in another folder.
fn find_executable(folders: &[PathBuf], name: &str) -> Option<PathBuf> {
    let is_executable = |path: &PathBuf| {
        fs::metadata(path).is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    folders.iter().filter_map(|folder| std::path::absolute(folder.join(name)).ok()).find(is_executable)
}

async fn lock(cache: &Path) -> Result<File> {
    let step = format!("lock the cache {}", cache.display());
    fs::create_dir_all(cache).context(&step)?;
    let file = File::create(cache.join("install.lock")).context(&step)?;
    let mut announced = false;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(error).context(&step),
            Err(TryLockError::WouldBlock) if announced => {}
            Err(TryLockError::WouldBlock) => {
                eprintln!("Waiting for another process to install into {}", cache.display());
                announced = true;
            }
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// Runs `fill` where nothing is left of an earlier try, and marks the result if it is whole.
async fn install_into(prefix: &Path, fill: impl Future<Output = Result<()>>) -> Result<()> {
    let step = format!("install into {}", prefix.display());
    if prefix.exists() {
        fs::remove_dir_all(prefix).context(&step)?;
    }
    let outcome = fill.await.and_then(|()| {
        let bin = [prefix.join("bin")];
        match Program::REQUIRED.iter().find(|each| find_executable(&bin, each.name()).is_none()) {
            Some(absent) => Err(Error::failed(&step, format_args!("{} did not arrive", absent.name()))),
            None => fs::write(prefix.join(MARKER), "").context(&step),
        }
    });
    if outcome.is_err() {
        let _ = fs::remove_dir_all(prefix);
    }
    outcome
}

async fn conda_create(tool: &Path, prefix: &Path) -> Result<()> {
    eprintln!("Installing Kubernetes {KUBERNETES_VERSION} from conda-forge into {}", prefix.display());
    let step = format!("install from conda-forge with {}", tool.display());
    let status = tokio::process::Command::new(tool)
        .args(["create", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"])
        .arg(prefix)
        .arg(format!("kubernetes-server={KUBERNETES_VERSION}"))
        .arg(format!("kubernetes-client={KUBERNETES_VERSION}"))
        .arg(format!("etcd={CONDA_ETCD_VERSION}"))
        .stdin(Stdio::null())
        // Its progress is a diagnostic of ours, not a result.
        .stdout(std::io::stderr())
        .kill_on_drop(true)
        .status()
        .await
        .context(&step)?;
    if status.success() { Ok(()) } else { Err(Error::failed(step, status)) }
}

#[cfg(test)]
#[path = "programs_tests.rs"]
mod tests;
