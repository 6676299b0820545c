//! Helpers that read the clock.

use jiff::Timestamp;
use serde_json::Value;

use super::Body::{Now, Pure, Schedule};
use super::{Arguments, Helper, Returns, helper};
use crate::expr::schedule;

#[rustfmt::skip]
pub(super) static HELPERS: &[Helper] = &[
    helper("inWindow windows", (1, 1), Returns::Boolean, "Whether it is now within a weekly window, such as `Mon-Fri 07:30-20:30 Europe/Berlin`.", Schedule(in_window)).costing(cost),
    helper("lastCron schedule", (1, 1), Returns::Text, "The last time that a cron schedule, such as `30 2 * * * Europe/Berlin`, has named.", Schedule(last_cron)).costing(cost),
    helper("now", (0, 0), Returns::Text, "The time, to the second. Only inside `$once`, which keeps it.", Now),
    helper("isCron text", (1, 1), Returns::Boolean, "Whether the text has the syntax of a CronJob's schedule: five fields, or a word such as `@daily`.", Pure(is_cron)).costing(cost),
    helper("isTimeZone text", (1, 1), Returns::Boolean, "Whether the text is the exact name of a time zone.", Pure(is_time_zone)).costing(cost),
];

pub(in crate::expr) type Outcome = Result<(Value, Option<Timestamp>), String>;

fn cost(given: &Arguments) -> usize {
    2000 + 200 * super::walk(given)
}

fn is_time_zone(given: &Arguments) -> super::Outcome {
    Ok(schedule::is_exact_zone(&given.text(0)?).into())
}

fn is_cron(given: &Arguments) -> super::Outcome {
    Ok(schedule::is_cron(&given.text(0)?).into())
}

fn in_window(given: &Arguments, now: Timestamp) -> Outcome {
    let (is_open, next) = schedule::in_window(&given.text(0)?, now)?;
    Ok((is_open.into(), next))
}

fn last_cron(given: &Arguments, now: Timestamp) -> Outcome {
    let (last, next) = schedule::last_cron(&given.text(0)?, now)?;
    Ok((last.to_string().into(), next))
}
