//! Which version of its rule wrote a child or a patch. A roll-out reads these marks, so that it needs no saved state to
//! tell how far a change has come.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::provenance::is_default;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct VersionMark {
    /// A hash of the rule's text, its params and the release of krule.
    pub version: String,
    /// A hash of the release and of all that decides what the object's own step writes. A plan's mark has none.
    #[serde(skip_serializing_if = "is_default")]
    pub step: String,
    /// The version was last let onto further parents at this time, in milliseconds since 1970. So of two marks, the one
    /// with the later time is the newer change.
    pub since: i64,
    /// The object was healthy, and its parent was in the batch that a roll-out watched.
    #[serde(skip_serializing_if = "is_default")]
    pub watched: bool,
}

impl VersionMark {
    pub fn new(version: String, now: Timestamp) -> Self {
        Self { version, since: now.as_millisecond(), ..Self::default() }
    }

    /// Tells whether it is of this version, and no later than this mark.
    pub fn includes(&self, other: &Self) -> bool {
        self.version == other.version && other.since <= self.since
    }

    /// A time that has not come yet is forged or from a wrong clock, and would be newer than every later change.
    pub fn is_later_than(&self, since: i64, now: Timestamp) -> bool {
        since < self.since && self.since <= now.as_millisecond()
    }
}
