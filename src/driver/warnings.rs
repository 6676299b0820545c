//! Turns the API server's warnings about writes into the pass's own.

use super::Report;
use crate::object::{ObjectKey, hash_of};
use crate::plan::Event;
use crate::rule::Rule;

pub const SERVER_WARNING: &str = "ServerWarning";
/// A parent remembers this many warnings, so that it tells of each once and not at every write.
const REMEMBERED: usize = 32;

pub(super) fn add(rule: &Rule, report: &mut Report, warnings: Vec<(ObjectKey, String)>) {
    let verdict = &mut report.verdict;
    for (key, text) in warnings {
        let (known, hash) = (&mut verdict.pass_cache.warned, hash_of((&key, &text)));
        if known.contains(&hash) {
            continue;
        }
        known.truncate(REMEMBERED - 1);
        known.insert(0, hash);
        let message = verdict.secrets.mask(&format!("{key}: {text}"));
        let event = Event { warning: true, reason: SERVER_WARNING.into(), message };
        if let Some(events) =
            verdict.events.as_mut().filter(|_| rule.events.as_ref().is_some_and(|own| !own.is_empty()))
        {
            events.push(event.clone());
        }
        verdict.warnings.push(event);
    }
}
