//! Calls made by a process of their own. aws-config reads the real environment, which a test cannot change.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStderr, Command};

use crate::connectors::tests::PATIENCE;
use crate::connectors::{CallError, Connectors, Guard};

/// The value of `--allow-calls` for the process. Without it, only loopback is allowed.
pub const ALLOW_CALLS: &str = "KRULE_TEST_ALLOW_CALLS";
const IS_CHILD: &str = "KRULE_TEST_CHILD";

pub struct Process {
    child: Child,
    outcomes: Lines<BufReader<ChildStderr>>,
}

impl Process {
    /// Runs this test program again, with no variables but these.
    pub fn start(variables: Vec<(&str, String)>) -> Self {
        let mut child = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", "connectors::aws::tests::process::serve", "--ignored", "--nocapture"])
            .env_clear()
            .envs(variables)
            .env(IS_CHILD, "1")
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        Self { outcomes: BufReader::new(child.stderr.take().unwrap()).lines(), child }
    }

    pub async fn call(&mut self, arguments: Value) -> Result<Value, CallError> {
        self.child.stdin.as_mut().unwrap().write_all(format!("{arguments}\n").as_bytes()).await.unwrap();
        let line = self.outcomes.next_line().await.unwrap().unwrap();
        let outcome: Result<Value, (String, String)> = serde_json::from_str(&line).expect(&line);
        outcome.map_err(|(code, message)| CallError::new(code, message))
    }
}

#[tokio::test]
#[ignore = "other tests run this as their child process"]
async fn serve() {
    assert!(std::env::var_os(IS_CHILD).is_some(), "this is no test, but the child process of others");
    let allowed = std::env::var(ALLOW_CALLS).ok().map(|entry| vec![entry.parse().unwrap()]);
    let connectors = Connectors::new(allowed.map_or_else(Guard::loopback_only, Guard::new));
    for line in std::io::stdin().lines() {
        let outcome = connectors.call("aws", &line.unwrap().parse().unwrap(), PATIENCE).await;
        eprintln!("{}", json!(outcome.map_err(|error| (error.code, error.message))));
    }
}
