//! The fixed order of parents: by wave, and then by a hash of the UID. Saved cursors rest on it, so it may not change.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::expr::sha256_hex;
use crate::object::Object;
use crate::rule::Rule;

const RANK_DIGITS: usize = 10;

/// Where a parent stands in the order of one version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seat {
    pub wave: usize,
    pub rank: u64,
    pub created: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    wave: usize,
    rank: u64,
    /// A parent that was created after this second waits for the next batch, so that a halt spreads no further.
    created: i64,
}

impl Seat {
    pub fn of(rule: &Rule, parent: &Object) -> Self {
        let waves = rule.pacing.iter().flat_map(|pacing| &pacing.first);
        let digest = sha256_hex(parent.uid().as_bytes());
        let created = parent.value()["metadata"]["creationTimestamp"].as_str();
        Self {
            wave: waves.take_while(|wave| !wave.matches(|key| parent.label(key))).count(),
            rank: digest
                .get(..RANK_DIGITS)
                .and_then(|digits| u64::from_str_radix(digits, 16).ok())
                .unwrap_or(0),
            created: created.and_then(|time| time.parse().ok()).map_or(0, Timestamp::as_second),
        }
    }
}

impl Cursor {
    pub const EVERYBODY: Self = Self { wave: usize::MAX, rank: u64::MAX, created: i64::MAX };

    /// Returns a cursor that covers all that `before` does, and all up to `seat` that was created by that second.
    pub fn moved(before: Option<Self>, seat: Seat, created: i64) -> Self {
        let (wave, rank) = (seat.wave, seat.rank).max(before.map_or((0, 0), |old| (old.wave, old.rank)));
        Self { wave, rank, created: before.map_or(created, |old| old.created.max(created)) }
    }

    pub fn covers(self, seat: Seat) -> bool {
        (seat.wave, seat.rank) <= (self.wave, self.rank) && seat.created <= self.created
    }
}
