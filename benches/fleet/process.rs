//! A contender's process, and what Linux says that it has used.

use std::fs::{File, read_dir, read_to_string};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::Result;

/// Killed when dropped.
pub struct Process(Child);

impl Process {
    pub fn start(command: &str, kubeconfig: &Path, folder: &Path) -> Result<Self> {
        let log = File::options().create(true).append(true).open(folder.join("log"))?;
        let mut shell = Command::new("sh");
        shell
            .arg("-c")
            .arg(format!("exec {command}"))
            .env("KUBECONFIG", kubeconfig)
            .env("RULES", folder.join("rules"));
        Ok(Self(shell.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn()?))
    }

    pub fn cpu_seconds(&self) -> Result<f64> {
        cpu_seconds_of(self.0.id())
    }

    /// Leaves out the threads that have ended.
    pub fn cpu_seconds_precisely(&self) -> Result<f64> {
        scheduled_seconds(self.0.id())
    }

    pub fn peak_mebibytes(&self) -> Result<f64> {
        peak_mebibytes_of(self.0.id())
    }

    /// Waits for two seconds in which it uses under 1% of a core.
    pub async fn rest(&self) -> Result<()> {
        for _ in 0..150 {
            let before = self.cpu_seconds()?;
            tokio::time::sleep(Duration::from_secs(2)).await;
            if self.cpu_seconds()? - before < 0.02 {
                return Ok(());
            }
        }
        Err("the contender never came to rest".into())
    }
}

/// From the scheduler's count for each thread, which is finer than clock ticks. Threads that have
/// ended show only in the ticks, so the larger figure is the truer.
pub fn cpu_seconds_of(id: u32) -> Result<f64> {
    let ticked = ticked_seconds(Path::new(&format!("/proc/{id}")))?;
    Ok(scheduled_seconds(id)?.max(ticked))
}

fn scheduled_seconds(id: u32) -> Result<f64> {
    let threads = read_dir(format!("/proc/{id}/task"))?.flatten();
    let nanoseconds = threads.filter_map(|task| {
        read_to_string(task.path().join("schedstat")).ok()?.split(' ').next()?.parse::<f64>().ok()
    });
    Ok(nanoseconds.sum::<f64>() / 1e9)
}

pub fn peak_mebibytes_of(id: u32) -> Result<f64> {
    let status = read_to_string(format!("/proc/{id}/status"))?;
    let peak =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")).ok_or("the contender has exited")?;
    Ok(peak.trim().trim_end_matches(" kB").parse::<f64>()? / 1024.0)
}

fn ticked_seconds(process: &Path) -> Result<f64> {
    let stat = read_to_string(process.join("stat"))?;
    let times = stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(11).take(2);
    Ok(times.filter_map(|ticks| ticks.parse::<f64>().ok()).sum::<f64>() / 100.0)
}

/// The CPU time of the processes that work in this folder, as a control plane's do in theirs.
pub fn cpu_seconds_in(folder: &Path) -> Result<f64> {
    let processes = read_dir("/proc")?.flatten().map(|process| process.path());
    let is_there = |process: &Path| process.join("cwd").read_link().is_ok_and(|cwd| cwd == folder);
    processes.filter(|process| is_there(process)).map(|process| ticked_seconds(&process)).sum()
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
