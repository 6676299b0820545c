//! Child processes and a temporary folder that cannot outlive their owner, even one ended by `kill -9`.
//!
//! Two small shells see to it. The guard leads the process group that every program joins, and reads a
//! pipe that only the owner holds open; when the pipe closes, it kills the group, itself included. The
//! sweeper reads a pipe that only the guard holds open, and then removes the folder. Neither is in the
//! terminal's process group, so Ctrl-C reaches the owner alone, which may then stop in its own order.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

use parking_lot::Mutex;
use tempfile::TempDir;

use super::error::{Context, Result};

const GUARD: &str = "trap '' HUP INT TERM; read -r line; kill -s KILL 0";
/// The second try is for a file that a dying program made during the first.
const SWEEPER: &str = r#"trap '' HUP INT TERM; read -r line; rm -rf "$1" || { sleep 1; rm -rf "$1"; }"#;
const LOG_TAIL_LINES: usize = 15;

pub struct Supervisor {
    directory: TempDir,
    guard: Child,
    sweeper: Child,
    running: Mutex<BTreeMap<&'static str, Child>>,
}

impl Supervisor {
    pub fn start() -> Result<Self> {
        let directory = tempfile::Builder::new()
            .prefix("krule-sandbox-")
            .permissions(PermissionsExt::from_mode(0o700))
            .tempdir()
            .context("make a temporary folder")?;
        let (from_guard, to_sweeper) = std::io::pipe().context("make a pipe")?;
        let guard = shell(GUARD).stdin(Stdio::piped()).stdout(to_sweeper).spawn().context("start /bin/sh")?;
        let sweeper =
            shell(SWEEPER).arg(directory.path()).stdin(from_guard).spawn().context("start /bin/sh")?;
        Ok(Self { directory, guard, sweeper, running: Mutex::default() })
    }

    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Starts a program in the folder, after killing the one that runs under this name.
    pub fn launch(&self, name: &'static str, program: &Path, flags: &[String]) -> Result<()> {
        self.stop(name);
        let step = format!("start {}", program.display());
        let log_path = self.directory().join(format!("{name}.log"));
        let log = File::options().create(true).append(true).open(log_path).context(&step)?;
        let mut command = isolated(program);
        command
            .args(flags)
            .current_dir(self.directory())
            .process_group(self.guard.id().cast_signed())
            .stdin(Stdio::null())
            .stdout(log.try_clone().context(&step)?)
            .stderr(log);
        self.running.lock().insert(name, command.spawn().context(&step)?);
        Ok(())
    }

    pub fn stop(&self, name: &str) {
        self.running.lock().remove(name).into_iter().for_each(kill);
    }

    /// A program that ended by itself, if any did.
    pub fn exited(&self) -> Option<(&'static str, ExitStatus)> {
        self.running.lock().iter_mut().find_map(|(name, child)| Some((*name, child.try_wait().ok()??)))
    }

    pub fn log_tail(&self, name: &str) -> String {
        let log = std::fs::read(self.directory().join(format!("{name}.log"))).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let skipped = log.lines().count().saturating_sub(LOG_TAIL_LINES);
        log.lines().skip(skipped).collect::<Vec<_>>().join("\n")
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        std::mem::take(self.running.get_mut()).into_values().for_each(kill);
        // Waiting closes the guard's pipe first.
        let _ = self.guard.wait();
        let _ = self.sweeper.wait();
    }
}

/// What a program prints for `--version`.
pub fn version_of(program: &Path) -> Result<String> {
    let output = isolated(program).arg("--version").output();
    let output = output.context(format_args!("start {}", program.display()))?;
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn isolated(program: &Path) -> Command {
    let mut command = Command::new(program);
    // These would add to the flags, or point at another cluster.
    for (variable, _) in std::env::vars_os() {
        if variable.to_str().is_some_and(|name| name.starts_with("ETCD_") || name.starts_with("KUBE")) {
            command.env_remove(variable);
        }
    }
    if cfg!(target_arch = "aarch64") {
        // etcd before 3.5 refuses to start on Arm without it.
        command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
    }
    command
}

fn shell(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command
        .args(["-c", script, "krule-sandbox"])
        .process_group(0)
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    command
}

fn kill(mut child: Child) {
    // Either fails only if the process is gone already.
    let _ = child.kill();
    let _ = child.wait();
}
