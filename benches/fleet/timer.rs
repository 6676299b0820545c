//! The CPU and peak memory of a command that ends by itself.
//!
//! Linux counts the peak of whoever starts a command as the command's own. So the benchmark, which grows large, has a fresh copy of
//! itself start it.

use std::path::Path;
use std::process::{Command, Stdio};

use wait4::Wait4;

use crate::Result;

pub struct Measured {
    pub code: Option<i32>,
    pub output: String,
    pub cpu_seconds: f64,
    pub peak_mebibytes: f64,
}

/// Runs a program in a folder, with the kubeconfig there. Spaces divide the arguments in `line`.
pub fn measure(program: &str, line: &str, folder: &Path) -> Result<Measured> {
    let mut timer = Command::new(std::env::current_exe()?);
    timer.args(["--be-timer", program]).args(line.split(' '));
    let ended = timer.current_dir(folder).env("KUBECONFIG", folder.join("kubeconfig")).output()?;
    let output = String::from_utf8(ended.stderr)?;
    let (code, cpu_seconds, peak_mebibytes) =
        serde_json::from_slice(&ended.stdout).map_err(|_| format!("{program} did not start: {output}"))?;
    Ok(Measured { code, output, cpu_seconds, peak_mebibytes })
}

/// Prints the figures, and sends all that the command prints to standard error.
pub fn run(program: &str, args: &[String]) -> Result<()> {
    let used =
        Command::new(program).args(args).stdin(Stdio::null()).stdout(std::io::stderr()).spawn()?.wait4()?;
    let cpu_seconds = (used.rusage.utime + used.rusage.stime).as_secs_f64();
    let peak_mebibytes = used.rusage.maxrss as f64 / f64::from(1 << 20);
    println!("{}", serde_json::json!([used.status.code(), cpu_seconds, peak_mebibytes]));
    Ok(())
}
