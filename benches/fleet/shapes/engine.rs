//! A krule process that says itself when it has done its work.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::Result;
use crate::client::text;
use crate::process::Process;

const LOOK_EVERY: Duration = Duration::from_millis(250);

pub struct Engine {
    pub process: Process,
    address: String,
}

impl Engine {
    /// It keeps its log in a new folder `name`, and runs the rules in `folder/rules`.
    pub async fn start(kubeconfig: &Path, folder: &Path, name: &str, flags: &str) -> Result<Self> {
        let (own, rules): (PathBuf, _) = (folder.join(name), folder.join("rules"));
        std::fs::create_dir(&own)?;
        let command = format!(
            "'{}' run --rules '{}' --listen 127.0.0.1:0 --log-format json {flags}",
            crate::binary(),
            rules.display()
        );
        let process = Process::start(&command, kubeconfig, &own)?;
        loop {
            tokio::time::sleep(Duration::from_millis(20)).await;
            // This fails once the process has ended.
            process.peak_mebibytes()?;
            let log = std::fs::read_to_string(own.join("log"))?;
            let mut lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            if let Some(line) = lines.find(|line| line["message"] == "listening") {
                return Ok(Self { process, address: text(&line["address"]).into() });
            }
        }
    }

    pub fn cost(&self) -> Result<String> {
        Ok(super::cost(self.process.cpu_seconds()?, self.process.peak_mebibytes()?))
    }

    async fn status(&self) -> Result<Value> {
        let (mut stream, mut reply) = (TcpStream::connect(&self.address).await?, String::new());
        stream.write_all(b"GET /rules HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").await?;
        stream.read_to_string(&mut reply).await?;
        Ok(serde_json::from_str(reply.split_once("\r\n\r\n").ok_or("the reply has no body")?.1)?)
    }

    /// Waits until it is idle with every rule running, and gives the number of passes so far.
    pub async fn settle(&self) -> Result<u64> {
        let mut before = Value::Null;
        loop {
            let status = self.status().await?;
            let rules = || status["rules"].as_array().into_iter().flatten();
            if let Some(rule) = rules().find(|rule| !rule["lastError"].is_null() || !rule["error"].is_null())
            {
                return Err(format!("a rule is in trouble: {rule}").into());
            }
            if status == before && status["idle"] == true && rules().next().is_some() {
                return Ok(rules().filter_map(|rule| rule["passes"].as_u64()).sum());
            }
            before = status;
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }
}
