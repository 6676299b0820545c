//! Weekly windows and cron schedules, each in a time zone.
//!
//! Both follow the zone's wall clock. A time that a change of the clocks skips counts as the one after the gap, and
//! one that it repeats counts the first time. An error names the part that is wrong, and never quotes it.

mod cron;
mod windows;

use jiff::Timestamp;
use jiff::tz::TimeZone;

pub(super) use cron::{is_cron, last_cron};
pub(super) use windows::in_window;

const UNKNOWN_ZONE: &str = "the time zone is not known: write it as in `Europe/Berlin` or `UTC`";

/// What a schedule says now, and when it may next say something else.
type Reading<T> = Result<(T, Option<Timestamp>), String>;

/// The search ignores case, and programs that look for a file of that name do not.
pub(super) fn is_exact_zone(name: &str) -> bool {
    TimeZone::get(name).is_ok_and(|zone| zone.iana_name() == Some(name))
}

#[cfg(test)]
fn at(time: &str) -> Timestamp {
    format!("2030-{time}:00Z").parse().unwrap()
}
