//! Makes the running rules match the files, keeping the last good version of any that does not load.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tracing::{error, info};

use super::Engine;
use super::candidate::Candidate;
use super::files::RuleFiles;
use super::rename::predecessor;
use crate::driver::backend::live::Binding;
use crate::object::tracking;
use crate::rule::Rule;
use crate::rule::files::{Problem, duplicate};
use crate::telemetry::metrics::Reload;

/// Some editors remove a file a moment before they write it anew.
const REMOVAL_GRACE: Duration = Duration::from_millis(300);

/// How the files differ from what runs. It is locked for every change to the runners, and before them.
#[derive(Default)]
pub struct Edits {
    pub on_disk: Arc<BTreeMap<String, Arc<Rule>>>,
    /// Versions that load, and do not run yet.
    pub candidates: BTreeMap<String, Candidate>,
    /// For each rule whose file does not load: why.
    pub faults: BTreeMap<String, String>,
    /// Last good versions from `--state`. Each runs only once its file has proved broken or been refused.
    pub saved: BTreeMap<String, Saved>,
    /// Some file has yet to be read for the first time, since a writer has it open.
    pub awaits_writer: bool,
}

pub struct Saved {
    pub rule: Arc<Rule>,
    /// Keeps warm the caches of the version that it has displaced.
    pub _caches: Option<Arc<Binding>>,
}

impl Edits {
    /// Why the rule's file is not what runs.
    pub fn error(&self, rule: &str) -> Option<&String> {
        self.faults.get(rule).or_else(|| self.candidates.get(rule)?.refusal.as_ref())
    }

    /// Whether every file has had a first verdict.
    pub fn is_settled(&self) -> bool {
        self.candidates.values().all(|candidate| candidate.is_judged)
    }
}

impl Engine {
    /// Follows the files, and prepares each term of leadership.
    pub(super) async fn follow_files(self: &Arc<Self>, mut files: RuleFiles) {
        loop {
            let is_elected = tokio::select! {
                () = files.hinted() => false,
                () = self.elected.notified() => true,
            };
            let Some((scanned, has_changed)) = self.scan(files).await else { return };
            files = scanned;
            if is_elected {
                self.take_office(&files).await;
            } else if has_changed && self.reload(&files, false) {
                tokio::time::sleep(REMOVAL_GRACE).await;
                let Some((scanned, _)) = self.scan(files).await else { return };
                files = scanned;
                self.reload(&files, true);
            }
        }
    }

    /// On a thread of its own, so that a file system that hangs stops neither passes nor shutdown.
    async fn scan(&self, mut files: RuleFiles) -> Option<(RuleFiles, bool)> {
        *self.scanning_since.lock() = Some(Instant::now());
        let scanned = tokio::task::spawn_blocking(move || {
            let has_changed = files.scan();
            (files, has_changed)
        });
        let scanned = scanned.await.ok();
        *self.scanning_since.lock() = None;
        scanned
    }

    /// The version of each rule that runs, or else the one that was saved.
    pub(super) fn last_good(&self, edits: &Edits) -> BTreeMap<String, Arc<Rule>> {
        let runners = self.runners.lock();
        let running = runners.values().map(|runner| runner.binding().rule.clone());
        let saved = edits.saved.values().map(|saved| saved.rule.clone());
        saved.chain(running).map(|rule| (rule.name.clone(), rule)).collect()
    }

    /// Says whether some rule is gone from disk. It is stopped only with `may_remove`.
    pub(super) fn reload(self: &Arc<Self>, files: &RuleFiles, may_remove: bool) -> bool {
        let mut edits = self.edits.lock();
        let running = self.last_good(&edits);
        let on_disk = Arc::new(rules_on_disk(files, &running));
        edits.on_disk = on_disk.clone();
        let mut faults = BTreeMap::new();
        for loaded in files.files.values().map(|file| &file.loaded) {
            let fault =
                || loaded.problems.iter().map(|problem| problem.render(false)).collect::<Vec<_>>().join("\n");
            faults.extend(
                loaded
                    .broken
                    .iter()
                    .filter(|name| !on_disk.contains_key(*name))
                    .map(|name| (name.clone(), fault())),
            );
        }
        let is_edited = |rule: &&Arc<Rule>| {
            edits.saved.contains_key(&rule.name)
                || running.get(&rule.name).is_none_or(|current| {
                    current.version != rule.version || current.source.name != rule.source.name
                })
        };
        let edited = on_disk.values().filter(is_edited).collect();
        self.propose(&mut edits, edited, &running);
        // A rule that may have been renamed runs until its successor does.
        let renamed: Vec<&String> =
            on_disk.values().filter_map(|rule| Some(&predecessor(rule, &running, &on_disk)?.name)).collect();
        let mut is_any_gone = false;
        for (name, rule) in running.iter().filter(|(name, _)| !on_disk.contains_key(*name)) {
            match files.fault_of(rule) {
                Some(fault) => {
                    if !edits.faults.contains_key(name) {
                        info!(rule = name, version = rule.version, "keeping the last good version");
                    }
                    self.fall_back(&mut edits, name);
                    faults.insert(name.clone(), fault);
                }
                None if renamed.contains(&name) => {}
                None if may_remove => self.remove(&mut edits, rule),
                None => is_any_gone = true,
            }
        }
        for (name, _) in faults.iter().filter(|(name, fault)| edits.faults.get(*name) != Some(*fault)) {
            self.services.metrics.reload(name, Reload::Broken);
        }
        edits.faults = faults;
        edits.awaits_writer = files.awaits_writer();
        is_any_gone
    }

    pub(super) fn remove(&self, edits: &mut Edits, rule: &Rule) {
        edits.saved.remove(&rule.name);
        self.runners.lock().remove(&rule.name);
        self.unsaved.notify_one();
        if let Some(heir) = edits.on_disk.values().find(|heir| heir.is_named(&rule.name)) {
            return info!(rule = rule.name, to = heir.name, "rule renamed");
        }
        let finalizer =
            if rule.always_finalizes() { rule.finalizer_name() } else { tracking::finalizer(&rule.name) };
        let note = format!(
            "its children stay; `krule release {}` frees parents that still hold the finalizer {finalizer}",
            rule.name
        );
        info!(rule = rule.name, note, "rule removed");
    }
}

/// Reports what is new and wrong. Of two rules with one name, the one in the running rule's file wins.
fn rules_on_disk(files: &RuleFiles, running: &BTreeMap<String, Arc<Rule>>) -> BTreeMap<String, Arc<Rule>> {
    let report = |problem: &Problem| error!(error = problem.render(false), "rule file has a mistake");
    files.files.values().filter(|file| file.is_new).flat_map(|file| &file.loaded.problems).for_each(report);
    let mut rules: Vec<&Arc<Rule>> = files.files.values().flat_map(|file| &file.loaded.rules).collect();
    rules.sort_by_key(|rule| {
        running.get(&rule.name).is_none_or(|current| current.source.name != rule.source.name)
    });
    let mut by_name: BTreeMap<String, Arc<Rule>> = BTreeMap::new();
    for rule in rules {
        let first = by_name.entry(rule.name.clone()).or_insert_with(|| rule.clone());
        if !Arc::ptr_eq(first, rule) {
            report(&duplicate(rule, first));
        }
    }
    by_name
}
