//! Follows the rule files on disk.
//!
//! Editors and ConfigMap volumes change files in many ways, so an event is only a hint: after a quiet
//! moment everything is read again, and contents are compared. New content counts only once no writer has
//! the file open.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use notify::{Event, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::writers::{self, Writers};
use super::{Entry, Listing, RuleSource};
use crate::expr::sha256_hex;
use crate::object::ApiError;
use crate::rule::Setting;
use crate::rule::files::{self, Loaded};

const QUIET: Duration = Duration::from_millis(80);
const LONGEST_WAIT: Duration = Duration::from_millis(400);
/// Some file systems send no events.
const RESCAN: Duration = Duration::from_secs(5);

#[derive(Default)]
struct File {
    /// This is a hash of the content, or empty if that could not be read.
    stamp: String,
    loaded: Arc<Loaded>,
    saved_at: Option<SystemTime>,
    /// A writer has it open, so this is still what it held before, or nothing.
    is_unfinished: bool,
}

#[derive(Default)]
pub struct RuleFiles {
    pub paths: Vec<PathBuf>,
    pub settings: Vec<Setting>,
    files: BTreeMap<PathBuf, File>,
    watcher: Option<RecommendedWatcher>,
    hint: Arc<Hint>,
}

#[derive(Default)]
struct Hint {
    given: Notify,
    writers: Mutex<Writers>,
}

impl Hint {
    fn give(&self, event: notify::Result<Event>) {
        event.iter().for_each(|event| self.writers.lock().note(event));
        self.given.notify_one();
    }
}

impl File {
    fn is_unread(&self) -> bool {
        self.is_unfinished && self.stamp.is_empty()
    }
}

impl RuleSource for RuleFiles {
    async fn changed(&mut self) {
        let is_told = self.watcher.is_some() && self.files.values().all(|file| !file.is_unfinished);
        let rescan = if is_told { RESCAN } else { LONGEST_WAIT };
        if timeout(rescan, self.hint.given.notified()).await.is_ok() {
            let deadline = Instant::now() + LONGEST_WAIT;
            while Instant::now() < deadline && timeout(QUIET, self.hint.given.notified()).await.is_ok() {}
        }
    }

    /// Reads on a thread of its own, so that a file system that hangs stops neither passes nor shutdown.
    async fn list(&mut self) -> Result<Listing, ApiError> {
        let mut files = std::mem::take(self);
        let scanned = tokio::task::spawn_blocking(move || {
            files.scan();
            files
        });
        *self = scanned.await.map_err(ApiError::internal)?;
        Ok(self.listing())
    }
}

impl RuleFiles {
    /// Reads the files for the first time.
    pub fn read(paths: Vec<PathBuf>, settings: Vec<Setting>) -> Self {
        let hint = Arc::<Hint>::default();
        let sender = hint.clone();
        // The default mask includes reads, our own among them.
        let config =
            notify::Config::default().with_event_kinds(EventKindMask::CORE | EventKindMask::ACCESS_CLOSE);
        let watcher = RecommendedWatcher::new(move |event| sender.give(event), config);
        let watcher = watcher
            .inspect_err(|error| tracing::warn!(%error, "cannot watch the rule files; polling them"))
            .ok();
        let mut files = Self { paths, settings, files: BTreeMap::new(), watcher, hint };
        files.scan();
        files
    }

    /// What the files held when they were last read.
    pub fn listing(&self) -> Listing {
        let entry = |(path, file): (&PathBuf, &File)| Entry {
            origin: path.clone(),
            loaded: file.loaded.clone(),
            is_unread: file.is_unread(),
            saved_at: file.saved_at,
            object: None,
        };
        Listing(self.files.iter().map(entry).collect())
    }

    fn scan(&mut self) {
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
                let saved_at = file.metadata().and_then(|file| file.modified()).ok();
                let entry = match before.remove(&file) {
                    Some(known) if known.stamp == stamp && !known.is_unread() => {
                        File { saved_at, is_unfinished: false, ..known }
                    }
                    _ if self.files.contains_key(&file) => continue,
                    known if content.as_ref().is_ok_and(|bytes| !self.is_whole(&file, bytes)) => {
                        if !known.as_ref().is_some_and(|known| known.is_unfinished) {
                            tracing::info!(file = %file.display(), "waiting for a writer to close the file");
                        }
                        File { is_unfinished: true, ..known.unwrap_or_default() }
                    }
                    _ => File {
                        stamp,
                        loaded: Arc::new(self.load(&file, content)),
                        saved_at,
                        is_unfinished: false,
                    },
                };
                self.files.insert(file, entry);
            }
        }
        files::link(self.files.values_mut().map(|file| &mut file.loaded), &self.settings);
    }

    /// Whether what was just read of a file is all that its writer had to say.
    fn is_whole(&self, file: &Path, content: &[u8]) -> bool {
        // A pipe has no canonical path, and can be read only once.
        let Some(file) = file.canonicalize().ok().filter(|file| file.is_file()) else { return true };
        // A writer may have finished between the read and the look at the writers.
        !writers::is_open_for_writing(&file)
            && !self.hint.writers.lock().is_writing(&file)
            && std::fs::read(&file).is_ok_and(|again| again == content)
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
        // Events name files by the path of their watch, and writers are known by canonical paths.
        let given = given.and_then(|folder| folder.canonicalize().ok());
        let mut folders: Vec<&Path> =
            targets.iter().filter_map(|file| file.parent()).chain(given.as_deref()).collect();
        folders.dedup();
        for folder in folders {
            // The rescan covers a folder that cannot be watched.
            _ = watcher.watch(folder, RecursiveMode::NonRecursive);
        }
    }
}
