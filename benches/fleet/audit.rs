//! Counts the contender's requests in the API server's audit log.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use jiff::Timestamp;
use serde::Deserialize;

use crate::Result;
use crate::client::AGENT;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    stage: String,
    verb: String,
    #[serde(default)]
    object_ref: serde_json::Value,
    #[serde(default)]
    user_agent: String,
    request_received_timestamp: String,
    stage_timestamp: String,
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

    /// Hands over each request since the last call, but for the server's own.
    fn read(&mut self, mut each: impl FnMut(Entry) -> Result<()>) -> Result<()> {
        while self.log.read_line(&mut self.line)? > 0 && self.line.ends_with('\n') {
            let entry: Entry = serde_json::from_str(&std::mem::take(&mut self.line))?;
            if !entry.user_agent.starts_with("kube-apiserver") {
                each(entry)?;
            }
        }
        Ok(())
    }

    /// The contender's requests since the log was last read.
    pub fn take(&mut self) -> Result<Counts> {
        let mut counts = Counts::default();
        self.read(|entry| {
            match (entry.verb.as_str(), entry.stage.as_str()) {
                _ if entry.user_agent == AGENT => {}
                ("watch", stage) => counts.watches += usize::from(stage == "ResponseStarted"),
                ("get" | "list", _) => counts.reads += 1,
                _ => counts.writes += 1,
            }
            Ok(())
        })?;
        Ok(counts)
    }

    /// Counts each page of a list.
    pub fn lists_of(&mut self, resource: &str) -> Result<usize> {
        let mut lists = 0;
        self.read(|Entry { verb, object_ref, user_agent, .. }| {
            lists += usize::from(verb == "list" && object_ref["resource"] == resource && user_agent != AGENT);
            Ok(())
        })?;
        Ok(lists)
    }

    /// How many patches the server had in hand, on average, from the first since the log was last read to the last.
    pub fn patches_at_once(&mut self) -> Result<f64> {
        let (mut first, mut last, mut total) = (Timestamp::MAX, Timestamp::MIN, 0.0);
        self.read(|entry| {
            if entry.verb == "patch" {
                let received: Timestamp = entry.request_received_timestamp.parse()?;
                let answered: Timestamp = entry.stage_timestamp.parse()?;
                (first, last) = (first.min(received), last.max(answered));
                total += answered.duration_since(received).as_secs_f64();
            }
            Ok(())
        })?;
        Ok(total / last.duration_since(first).as_secs_f64())
    }
}
