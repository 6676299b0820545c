//! The errors of each parent's last pass. The leader saves them in its state, so that `krule explain` can show what only the
//! controller can know, such as the reply to a call. A pass only notes them here, and writes nothing for them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::driver::Report;
use crate::object::deflated::{deflate, inflate};
use crate::object::{Name, Object};
use crate::plan::Failure;

const MAX_MESSAGE_BYTES: usize = 1024;
const MAX_ERRORS: usize = 8;
/// This much of a UID tells a parent from an earlier one of its name, and leaves room for more parents.
const UID_DIGITS: usize = 8;

/// The stored form, which later releases must read.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Failures {
    pub parents: BTreeMap<String, Arc<FailedPass>>,
    /// So many more parents fail, for which there was no room.
    pub omitted: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct FailedPass {
    uid: String,
    /// This process first saw these errors then.
    pub since: String,
    pub errors: Vec<StepError>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct StepError {
    pub step: String,
    pub reason: String,
    pub message: String,
}

impl From<&Failure> for StepError {
    fn from(Failure { step, source, reason, message, .. }: &Failure) -> Self {
        let mut message = if source == step { message.clone() } else { format!("{source}: {message}") };
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        Self { step: step.clone(), reason: reason.clone(), message }
    }
}

impl Failures {
    pub fn of(&self, parent: &Object) -> Option<&FailedPass> {
        self.parents
            .get(parent.name().as_str())
            .map(Arc::as_ref)
            .filter(|pass| parent.uid().starts_with(&pass.uid))
    }

    /// Leaves parents out until the text has no more than `room` bytes.
    pub fn encode(mut self, room: usize) -> Option<String> {
        loop {
            let text = deflate(&serde_json::to_string(&self).ok()?)?;
            if text.len() <= room || self.parents.is_empty() {
                return Some(text);
            }
            let kept = self.parents.len() * room / text.len() * 9 / 10;
            self.omitted += self.parents.len() - kept;
            self.parents = self.parents.into_iter().take(kept).collect();
        }
    }

    pub fn decode(text: &str) -> Option<Self> {
        serde_json::from_str(&inflate(text)?).ok()
    }
}

/// The failing parents of one rule.
#[derive(Default)]
pub struct FailureLog {
    parents: Mutex<BTreeMap<Name, Arc<FailedPass>>>,
    revision: AtomicU64,
}

/// Keeps one parent in the log until it is dropped.
pub struct Logged {
    log: Arc<FailureLog>,
    parent: Name,
}

impl FailureLog {
    /// `entry` is what the parent's last pass has left.
    pub fn note(self: &Arc<Self>, report: &Report, entry: &mut Option<Box<Logged>>) {
        // A step with `each` may fail for many elements, which must not hide the other steps.
        let mut errors = Vec::from_iter(report.verdict.failures.iter().map(StepError::from));
        if errors.len() > MAX_ERRORS {
            errors.dedup_by(|one, other| one.step == other.step);
            errors.truncate(MAX_ERRORS);
        }
        entry.take_if(|entry| errors.is_empty() || !Arc::ptr_eq(&entry.log, self));
        if errors.is_empty() {
            return;
        }
        let name = report.parent.name();
        entry.get_or_insert_with(|| Box::new(Logged { log: self.clone(), parent: name.clone() }));
        let mut parents = self.parents.lock();
        if parents.get(&name).is_none_or(|known| known.errors != errors) {
            let uid = report.parent.uid().chars().take(UID_DIGITS).collect();
            parents.insert(
                name,
                Arc::new(FailedPass { uid, since: format!("{:.0}", Timestamp::now()), errors }),
            );
            self.advance();
        }
    }

    /// No two states of any logs have the same revision, but for the first.
    fn advance(&self) {
        static LAST: AtomicU64 = AtomicU64::new(0);
        self.revision.store(LAST.fetch_add(1, Ordering::Relaxed) + 1, Ordering::Relaxed);
    }

    pub fn revision(&self) -> u64 {
        self.revision.load(Ordering::Relaxed)
    }

    pub fn is_empty(&self) -> bool {
        self.parents.lock().is_empty()
    }

    pub fn read(&self) -> Failures {
        let parents =
            self.parents.lock().iter().map(|(name, pass)| (name.to_string(), pass.clone())).collect();
        Failures { parents, omitted: 0 }
    }
}

impl Drop for Logged {
    fn drop(&mut self) {
        self.log.parents.lock().remove(&self.parent);
        self.log.advance();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::object::tracking::hash;

    #[test]
    fn parents_that_have_no_room_are_counted() {
        let failed = |number: usize| {
            let error = StepError {
                step: "calls.a".into(),
                reason: "Http".into(),
                message: hash(&number.to_string()),
            };
            (
                format!("shop/p{number}"),
                Arc::new(FailedPass { uid: "u".into(), since: String::new(), errors: vec![error] }),
            )
        };
        let all = Failures { parents: (0..2000).map(failed).collect(), omitted: 0 };
        for (room, is_whole) in [(1 << 20, true), (10_000, false), (0, false)] {
            let text = all.clone().encode(room).unwrap();
            let read = Failures::decode(&text).unwrap();
            assert!(text.len() <= room.max(100), "{room}");
            assert_eq!((read.parents.len() + read.omitted, read.omitted == 0), (2000, is_whole));
            assert_eq!(read.parents.is_empty(), room == 0);
        }
    }
}
