//! Follows the rule files on disk.
//!
//! Editors and ConfigMap volumes change files in many ways, so an event is only a hint: after a quiet
//! moment everything is read again, and contents are compared.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use notify::event::{ModifyKind, RenameMode};
use notify::{Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use crate::expr::sha256_hex;
use crate::rule::files::{self, Loaded};
use crate::rule::{Rule, Setting};

const QUIET: Duration = Duration::from_millis(80);
/// A file that is renamed into place is whole, so this only gathers the renames of one save.
const QUIET_AFTER_RENAME: Duration = Duration::from_millis(5);
const LONGEST_WAIT: Duration = Duration::from_millis(400);
/// For file systems that send no events.
const RESCAN: Duration = Duration::from_secs(5);

pub struct File {
    /// A hash of the content; empty if it could not be read.
    stamp: String,
    pub loaded: Loaded,
    /// It differs from the scan before.
    pub is_new: bool,
}

pub struct RuleFiles {
    paths: Vec<PathBuf>,
    pub settings: Vec<Setting>,
    pub files: BTreeMap<PathBuf, File>,
    watcher: Option<RecommendedWatcher>,
    hint: Arc<Hint>,
}

#[derive(Default)]
struct Hint {
    given: Notify,
    /// How long the last event must stay the last.
    quiet: Mutex<Duration>,
}

impl Hint {
    fn give(&self, event: notify::Result<Event>) {
        *self.quiet.lock() = event.as_ref().map_or(QUIET, quiet_after);
        self.given.notify_one();
    }

    async fn is_followed(&self) -> bool {
        let quiet = *self.quiet.lock();
        timeout(quiet, self.given.notified()).await.is_ok()
    }
}

fn quiet_after(event: &Event) -> Duration {
    let is_rename =
        matches!(event.kind, EventKind::Modify(ModifyKind::Name(RenameMode::To | RenameMode::Both)));
    // A rename to any other name may be an editor's backup, with the save yet to come.
    let is_in_place = event.paths.last().is_some_and(|file| files::has_manifest_name(file));
    if is_rename && is_in_place { QUIET_AFTER_RENAME } else { QUIET }
}

impl RuleFiles {
    pub fn new(paths: Vec<PathBuf>, settings: Vec<Setting>) -> Self {
        let hint = Arc::<Hint>::default();
        let sender = hint.clone();
        // The default mask includes reads, our own among them.
        let config = notify::Config::default().with_event_kinds(EventKindMask::CORE);
        let watcher = RecommendedWatcher::new(move |event| sender.give(event), config);
        let watcher = watcher
            .inspect_err(|error| tracing::warn!(%error, "cannot watch the rule files; polling them"))
            .ok();
        Self { paths, settings, files: BTreeMap::new(), watcher, hint }
    }

    /// Waits until the files may have changed.
    pub async fn hinted(&self) {
        let rescan = if self.watcher.is_some() { RESCAN } else { LONGEST_WAIT };
        if timeout(rescan, self.hint.given.notified()).await.is_ok() {
            let deadline = Instant::now() + LONGEST_WAIT;
            while Instant::now() < deadline && self.hint.is_followed().await {}
        }
    }

    /// Reads everything, and says whether anything differs.
    pub fn scan(&mut self) -> bool {
        let mut before = std::mem::take(&mut self.files);
        for path in self.paths.clone() {
            let listed = files::rule_files_in(&path);
            self.watch(&path, listed.as_deref().unwrap_or_default());
            let was_file = before.get(&path).is_some_and(|file| !file.stamp.is_empty());
            let contents = match listed {
                Ok(found) => found.into_iter().map(|file| (std::fs::read(&file), file)).collect(),
                // A file that is gone has been removed; a folder that is gone is a fault.
                Err(error) if error.kind() == ErrorKind::NotFound && was_file => Vec::new(),
                Err(error) => vec![(Err(error), path)],
            };
            for (content, file) in contents {
                let stamp = content.as_ref().map(|bytes| sha256_hex(bytes)).unwrap_or_default();
                let entry = match before.remove(&file) {
                    Some(known) if known.stamp == stamp => File { is_new: false, ..known },
                    _ if self.files.contains_key(&file) => continue,
                    _ => File { stamp, loaded: self.load(&file, content), is_new: true },
                };
                self.files.insert(file, entry);
            }
        }
        !before.is_empty() || self.files.values().any(|file| file.is_new)
    }

    fn load(&self, file: &Path, content: std::io::Result<Vec<u8>>) -> Loaded {
        match content {
            Ok(bytes) => files::load_bytes(&file.display().to_string(), &bytes, &self.settings),
            Err(error) => files::unreadable(file, &error),
        }
    }

    /// Watches folders, since a save may replace the file; and again on each scan, since a swap may replace the folder.
    fn watch(&mut self, path: &Path, found: &[PathBuf]) {
        let Some(watcher) = &mut self.watcher else { return };
        let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
        let targets: Vec<PathBuf> = found.iter().filter_map(|file| file.canonicalize().ok()).collect();
        let given = if path.is_dir() { Some(path.as_path()) } else { path.parent() };
        let mut folders: Vec<&Path> = targets.iter().filter_map(|file| file.parent()).chain(given).collect();
        folders.dedup();
        for folder in folders {
            // The rescan covers a folder that cannot be watched.
            _ = watcher.watch(folder, RecursiveMode::NonRecursive);
        }
    }

    /// What is wrong with the file or folder that a rule came from, if that is why the rule is not on disk.
    pub fn fault_of(&self, rule: &Rule) -> Option<String> {
        let source = Path::new(&rule.source.name);
        let suspects = self
            .files
            .iter()
            .filter(|(path, file)| source.starts_with(path) || file.loaded.broken.contains(&rule.name));
        suspects.into_iter().find_map(|(path, File { loaded, .. })| match loaded.problems.as_slice() {
            [] => loaded.rules.is_empty().then(|| format!("error: {}: holds no rule", path.display())),
            problems => {
                Some(problems.iter().map(|problem| problem.render(false)).collect::<Vec<_>>().join("\n"))
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use notify::event::{CreateKind, DataChange};

    use super::*;

    #[test]
    fn only_a_rename_into_place_cuts_the_wait_short() {
        let rename = |mode| EventKind::Modify(ModifyKind::Name(mode));
        for (kind, paths, quiet) in [
            (rename(RenameMode::To), &["a.yaml"][..], QUIET_AFTER_RENAME),
            (rename(RenameMode::Both), &["a.yaml.tmp", "a.yaml"], QUIET_AFTER_RENAME),
            (rename(RenameMode::Both), &["a.yaml", "a.yaml~"], QUIET),
            (rename(RenameMode::From), &["a.yaml"], QUIET),
            (EventKind::Create(CreateKind::File), &["a.yaml"], QUIET),
            (EventKind::Modify(ModifyKind::Data(DataChange::Any)), &["a.yaml"], QUIET),
        ] {
            let event = paths.iter().fold(Event::new(kind), |event, path| event.add_path(path.into()));
            assert_eq!(quiet_after(&event), quiet, "{event:?}");
        }
    }
}
