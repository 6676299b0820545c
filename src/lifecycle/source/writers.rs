//! Knows which files a writer still has open, since a rule that is cut short may well load.
//!
//! Events show any writer, but only from when the watch began. `/proc` shows those that began earlier, but
//! only among the processes that this one may see. Other systems than Linux tell neither.

use std::collections::HashSet;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use notify::event::{AccessKind, AccessMode, ModifyKind, RenameMode};
use notify::{Event, EventKind};

/// The files that have been written to, and not closed since.
#[derive(Default)]
pub struct Writers(HashSet<PathBuf>);

impl Writers {
    pub fn note(&mut self, event: &Event) {
        match (event.kind, event.paths.as_slice()) {
            // The event of a close may be among those that were lost.
            _ if event.need_rescan() => self.0.clear(),
            (EventKind::Modify(ModifyKind::Data(_)), [file]) if cfg!(target_os = "linux") => {
                _ = self.0.insert(file.clone())
            }
            (EventKind::Modify(ModifyKind::Name(RenameMode::Both)), [from, to]) if self.0.remove(from) => {
                self.0.insert(to.clone());
            }
            (
                EventKind::Access(AccessKind::Close(AccessMode::Write))
                | EventKind::Modify(ModifyKind::Name(RenameMode::To))
                | EventKind::Create(_)
                | EventKind::Remove(_),
                [file],
            ) => _ = self.0.remove(file),
            _ => {}
        }
    }

    /// `file` is a canonical path.
    pub fn is_writing(&self, file: &Path) -> bool {
        self.0.contains(file)
    }
}

/// Whether a process that this one can see has the file open for writing. `file` is a canonical path.
pub fn is_open_for_writing(file: &Path) -> bool {
    let entries =
        |folder: PathBuf| folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let mut descriptors = entries("/proc".into()).flat_map(|process| entries(process.join("fd")));
    // The mode of such a link is the mode in which the file was opened.
    descriptors.any(|link| {
        link.read_link().is_ok_and(|target| target == file)
            && link.symlink_metadata().is_ok_and(|link| link.permissions().mode() & 0o200 != 0)
    })
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use notify::event::{CreateKind, DataChange};

    use super::*;

    #[test]
    fn a_file_is_being_written_from_a_write_until_its_close_or_replacement() {
        let write = EventKind::Modify(ModifyKind::Data(DataChange::Any));
        let close = EventKind::Access(AccessKind::Close(AccessMode::Write));
        let rename = |mode| EventKind::Modify(ModifyKind::Name(mode));
        let (to, both) = (rename(RenameMode::To), rename(RenameMode::Both));
        for (events, expected) in [
            (&[(write, "a")][..], true),
            (&[(write, "a"), (close, "b")], true),
            (&[(write, "a"), (close, "a")], false),
            (&[(write, "a"), (to, "a"), (both, "b a")], false),
            (&[(write, "b"), (to, "a"), (both, "b a")], true),
            (&[(write, "a"), (both, "a b"), (EventKind::Create(CreateKind::File), "a")], false),
        ] {
            let mut writers = Writers::default();
            for (kind, paths) in events {
                writers.note(
                    &paths.split(' ').fold(Event::new(*kind), |event, path| event.add_path(path.into())),
                );
            }
            assert_eq!(writers.is_writing(Path::new("a")), expected, "{events:?}");
        }
    }

    #[test]
    fn a_reader_is_no_writer() {
        let (writer, path) = tempfile::NamedTempFile::new().unwrap().into_parts();
        let file = path.canonicalize().unwrap();
        let _reader = std::fs::File::open(&file).unwrap();
        assert!(is_open_for_writing(&file));
        drop(writer);
        // A child that another test forks shares the descriptor until it has started its program.
        let deadline = std::time::Instant::now() + std::time::Duration::from_secs(60);
        while is_open_for_writing(&file) {
            assert!(std::time::Instant::now() < deadline);
        }
    }
}
