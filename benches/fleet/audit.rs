//! Counts the contender's requests in the API server's audit log.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use serde::Deserialize;

use crate::Result;
use crate::client::AGENT;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    stage: String,
    verb: String,
    #[serde(default)]
    user_agent: String,
}

#[derive(Default)]
pub struct Counts {
    /// Events and refused writes included.
    pub writes: usize,
    pub reads: usize,
    pub watches: usize,
}

pub struct Audit {
    log: BufReader<File>,
    /// A line that the server has not finished writing.
    line: String,
}

impl Audit {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self { log: BufReader::new(File::open(path)?), line: String::new() })
    }

    /// The requests since the last call.
    pub fn take(&mut self) -> Result<Counts> {
        let mut counts = Counts::default();
        while self.log.read_line(&mut self.line)? > 0 && self.line.ends_with('\n') {
            let entry: Entry = serde_json::from_str(&std::mem::take(&mut self.line))?;
            match (entry.verb.as_str(), entry.stage.as_str()) {
                _ if entry.user_agent == AGENT || entry.user_agent.starts_with("kube-apiserver") => {}
                ("watch", stage) => counts.watches += usize::from(stage == "ResponseStarted"),
                ("get" | "list", _) => counts.reads += 1,
                _ => counts.writes += 1,
            }
        }
        Ok(counts)
    }
}
