//! A `krule run` process behind its proxy: its rules, its log, its state and its death.

use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use serde_json::{Value, json};

use super::cluster::{Reply, block_on, http_client};
use super::document::Document;
use super::launch::EngineBuilder;
use super::process::{Process, Signal};
use super::proxy::Proxy;
use super::wait::{eventually, poll, wait_until};

/// Looks in a row that must find the engine idle: an event may be in its socket and not yet in its queue.
const CALM_LOOKS: usize = 4;

pub struct Engine<'t> {
    process: Option<Process>,
    /// It stays the same across restarts.
    pub proxy: Proxy,
    settings: EngineBuilder<'t>,
    earlier_log: String,
    client: reqwest::Client,
}

impl<'t> Engine<'t> {
    pub(super) fn new(settings: EngineBuilder<'t>, proxy: Proxy) -> Self {
        Self { process: None, proxy, settings, earlier_log: String::new(), client: http_client(&[]) }
    }

    /// Starts the process, after killing any earlier one, and does not wait.
    pub fn spawn(&mut self) {
        if let Some(earlier) = &self.process {
            self.kill();
            self.earlier_log += &earlier.stderr();
        }
        self.process = Some(Process::spawn(&mut self.settings.command(&self.proxy)));
    }

    /// [`spawn`](Self::spawn), then [`wait_ready`](Self::wait_ready).
    #[track_caller]
    pub fn start(&mut self) {
        self.spawn();
        self.wait_ready();
    }

    /// A clean stop, then a start.
    #[track_caller]
    pub fn restart(&mut self) {
        self.terminate();
        self.start();
    }

    /// Sends SIGTERM and waits for the end.
    #[track_caller]
    pub fn terminate(&self) -> ExitStatus {
        self.process().signal(Signal::TERM);
        self.process().wait_exit()
    }

    /// `kill -9`
    pub fn kill(&self) {
        self.process().signal(Signal::KILL);
        self.process().wait_exit();
    }

    pub fn pause(&self) {
        self.process().signal(Signal::STOP);
    }

    pub fn resume(&self) {
        self.process().signal(Signal::CONT);
    }

    /// The latest process, for its exit status, peak memory and the like.
    #[track_caller]
    pub fn process(&self) -> &Process {
        self.process.as_ref().expect("the engine was never started")
    }

    /// The log of every process so far, as written.
    pub fn log_text(&self) -> String {
        self.earlier_log.clone() + &self.process.as_ref().map(Process::stderr).unwrap_or_default()
    }

    /// The log lines that contain `text`, in a message or a field. One that is not JSON becomes a `message`.
    pub fn logs(&self, text: &str) -> Vec<Value> {
        lines_with(&self.log_text(), &self.settings.test.expand(text))
    }

    /// Waits for a log line of the latest process that contains `text`.
    #[track_caller]
    pub fn wait_log(&self, text: &str) -> Value {
        let text = self.settings.test.expand(text);
        poll(&format!("a log line with {text:?}"), || {
            let ended = self.process().has_finished();
            let found = lines_with(&self.process().stderr(), &text).into_iter().next();
            assert!(found.is_some() || !ended, "the engine ended without logging {text:?}");
            found.ok_or_else(String::new)
        })
    }

    /// Where it serves `/readyz` and the rest.
    #[track_caller]
    pub fn address(&self) -> String {
        self.wait_log(r#""message":"listening""#)["address"].as_str().unwrap().into()
    }

    /// GETs one of the engine's own paths, such as `/metrics`.
    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        match block_on(Reply::to(self.client.get(format!("http://{}{path}", self.address())))) {
            Ok(reply) => reply,
            Err(error) => {
                panic!("the engine (exit: {:?}) gave no {path}: {error}", self.process().exit_status())
            }
        }
    }

    /// The value of one series, such as `krule_leader` or `krule_parents{rule="widget",state="ready"}`.
    pub fn metric(&self, series: &str) -> Option<f64> {
        let text = self.get("/metrics").ok();
        text.as_str()
            .unwrap()
            .lines()
            .find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }

    #[track_caller]
    pub fn wait_metric(&self, series: &str, value: f64) {
        wait_until(series, || self.metric(series), |found| *found == Some(value));
    }

    #[track_caller]
    pub fn wait_ready(&self) {
        eventually("the engine to be ready", || self.get("/readyz").status == 200);
    }

    /// A rule's entry in `/rules` (`name`, `version`, `state`, `error`, `passes`), or null.
    #[track_caller]
    pub fn rule(&self, name: &str) -> Value {
        self.rules().into_iter().find(|rule| rule["name"] == name).unwrap_or_default()
    }

    #[track_caller]
    pub fn rules(&self) -> Vec<Value> {
        self.get("/rules").ok()["rules"].as_array().cloned().unwrap_or_default()
    }

    /// Waits until the engine has heard of every change in the cluster so far and has nothing left to do,
    /// timers aside. What has not happened by then will not. Events that a fault holds back do not count,
    /// and neither does an edit to a rule file: see [`reload`](Self::reload).
    #[track_caller]
    pub fn settle(&self) {
        let mut previous = None;
        let mut calm = 0;
        poll("the engine to settle", || {
            let state = self.get("/rules").ok();
            let look = Some((state.clone(), self.proxy.activity()));
            let unchanged = std::mem::replace(&mut previous, look.clone()) == look;
            // The watches are asked early, so that the later looks come after the last event.
            let quiet = state["idle"] == true && unchanged && (calm > 0 || self.proxy.is_caught_up());
            calm = if quiet { calm + 1 } else { 0 };
            if calm >= CALM_LOOKS { Ok(()) } else { Err(format!("last seen: {state:#}")) }
        });
    }

    /// Asserts that the engine writes nothing because of `action`.
    #[track_caller]
    pub fn assert_quiet<T>(&self, action: impl FnOnce() -> T) {
        let writes = self.writes_after(action);
        assert!(writes.is_empty(), "the engine wrote: {writes:#?}");
    }

    /// Settles, does `action`, settles again, and returns the writes in between.
    #[track_caller]
    pub fn writes_after<T>(&self, action: impl FnOnce() -> T) -> Vec<super::Request> {
        self.settle();
        let before = self.proxy.writes().len();
        action();
        self.settle();
        self.proxy.writes().split_off(before)
    }

    pub fn rules_directory(&self) -> &Path {
        &self.settings.rules
    }

    pub fn rule_path(&self, name: &str) -> PathBuf {
        self.rules_directory().join(format!("{name}.yaml"))
    }

    /// Adds or replaces `NAME.yaml` in one step, and does not wait.
    pub fn write_rule(&self, name: &str, text: impl Document) {
        self.settings.put_rule(name, text);
    }

    /// Replaces text in `NAME.yaml`, and waits as [`reload`](Self::reload) does.
    #[track_caller]
    pub fn edit_rule(&self, name: &str, from: &str, to: &str) {
        let unrestated = Some(self.rules_directory().join(format!(".{name}"))).filter(|path| path.exists());
        let text = std::fs::read_to_string(unrestated.unwrap_or(self.rule_path(name))).unwrap();
        assert!(text.contains(from), "{name}.yaml has no {from:?}");
        self.reload(name, text.replace(from, to));
    }

    /// Writes `NAME.yaml`, and waits until `/rules` shows another version or error.
    #[track_caller]
    pub fn reload(&self, name: &str, text: impl Document) {
        self.await_reload(|| self.write_rule(name, text));
    }

    /// Removes `NAME.yaml`, and waits until `/rules` shows it.
    #[track_caller]
    pub fn remove_rule(&self, name: &str) {
        self.await_reload(|| std::fs::remove_file(self.rule_path(name)).unwrap());
    }

    /// Does `change` to the rule files, and waits until `/rules` shows other names, versions or errors.
    #[track_caller]
    pub fn await_reload(&self, change: impl FnOnce()) {
        let summary = |rule: &Value| format!("{} {} {}", rule["name"], rule["version"], rule["error"]);
        let loaded = || self.rules().iter().map(summary).collect::<Vec<_>>();
        let before = loaded();
        change();
        wait_until("a reload", loaded, |now| *now != before);
    }
}

impl Drop for Engine<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let requests: Vec<_> = self.proxy.requests().iter().map(ToString::to_string).collect();
            let log: Vec<_> = self.log_text().lines().map(String::from).collect();
            for (title, lines, kept) in [("requests", requests, 30), ("log", log, 60)] {
                let tail = &lines[lines.len().saturating_sub(kept)..];
                eprintln!(
                    "--- the engine's {title}: last {} of {}\n{}",
                    tail.len(),
                    lines.len(),
                    tail.join("\n")
                );
            }
            return;
        }
        // The engine survives a panic, such as that of a debug build over a wrong hit in the render cache.
        let log = self.log_text();
        assert!(!log.contains("panicked"), "{log}");
        if self.settings.is_least_privileged {
            self.assert_no_refusal_logged();
        }
    }
}

fn lines_with(log: &str, text: &str) -> Vec<Value> {
    let escaped = json!(text).to_string();
    let escaped = &escaped[1..escaped.len() - 1];
    log.lines()
        .filter(|line| line.contains(text) || line.contains(escaped))
        .map(|line| serde_json::from_str(line).unwrap_or_else(|_| json!({"message": line})))
        .collect()
}
