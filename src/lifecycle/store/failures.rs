//! Says when the rules' failures go into the state, and how much room they get.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::telemetry::failures::FailureLog;

/// All the rules of a process share this much of the state's 1 MiB.
const ROOM: usize = 256 << 10;
/// An error that has a request's ID in it changes at each retry, and each write carries the whole state. So the pause grows
/// for as long as the errors keep changing.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(16);

/// The failures that the state is to hold.
#[derive(Default)]
pub struct SavedFailures {
    /// Each rule has the revision of its log, and a text unless no parent fails. A rule that is absent keeps what is stored.
    rules: BTreeMap<String, (u64, Option<String>)>,
    pause: Option<(Instant, Duration)>,
}

impl SavedFailures {
    /// A rule has no log while its parents have not all had a pass. Tells whether there is something new to save.
    pub fn update(&mut self, logs: BTreeMap<String, Option<Arc<FailureLog>>>, now: Instant) -> bool {
        self.rules.retain(|rule, _| logs.contains_key(rule));
        let room = ROOM / logs.values().flatten().filter(|log| !log.is_empty()).count().max(1);
        let is_new = |(rule, log): &(String, Arc<FailureLog>)| {
            self.rules.get(rule).is_none_or(|(revision, _)| *revision != log.revision())
        };
        let news =
            Vec::from_iter(logs.into_iter().filter_map(|(rule, log)| Some((rule, log?))).filter(is_new));
        if news.is_empty() || self.pause.is_some_and(|(since, pause)| now < since + pause) {
            return false;
        }
        let last = self.pause.filter(|(since, pause)| now < *since + *pause + SHORTEST_PAUSE * 3 / 2);
        self.pause = Some((now, last.map_or(SHORTEST_PAUSE, |(_, pause)| (pause * 2).min(LONGEST_PAUSE))));
        for (rule, log) in news {
            let revision = log.revision();
            self.rules.insert(rule, (revision, (!log.is_empty()).then(|| log.read().encode(room)).flatten()));
        }
        true
    }

    pub fn texts(&self) -> impl Iterator<Item = (&String, Option<&String>)> {
        self.rules.iter().map(|(rule, (_, text))| (rule, text.as_ref()))
    }
}
