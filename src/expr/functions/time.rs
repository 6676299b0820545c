//! Timestamps and durations. An object holds a time as text, so such text is a timestamp wherever only one could stand.

use jiff::civil::DateTime;
use jiff::fmt::temporal::{DateTimeParser, Pieces};
use jiff::{SignedDuration, Timestamp};

use super::Body::Own;
use super::{Function, OVERFLOW, global, method};
use crate::expr::Returns::{Any, Integer};
use crate::expr::datum::{Datum, Outcome, Refusal};
use crate::expr::eval::run::Run;
use crate::expr::units::nanoseconds;

pub(in crate::expr) const SECOND: i128 = 1_000_000_000;
const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
/// The years 1 to 9999. jiff's own timestamps end a day sooner.
const RANGE: std::ops::Range<i128> = -62_135_596_800 * SECOND..253_402_300_800 * SECOND;
/// To find a time zone is a search, and may be a parse.
const ZONE_WORK: usize = 500;

#[rustfmt::skip]
pub(super) static FUNCTIONS: &[Function] = &[
    global("timestamp(value)", Any, Own(timestamp)),
    global("duration(value)", Any, Own(duration)),
    method("time.getFullYear([zone])", Integer, Own(|run, given| part(run, given, |time| time.year().into()))),
    method("time.getMonth([zone])", Integer, Own(|run, given| part(run, given, |time| i64::from(time.month()) - 1))),
    method("time.getDate([zone])", Integer, Own(|run, given| part(run, given, |time| time.day().into()))),
    method("time.getDayOfMonth([zone])", Integer, Own(|run, given| part(run, given, |time| i64::from(time.day()) - 1))),
    method("time.getDayOfYear([zone])", Integer, Own(|run, given| part(run, given, |time| i64::from(time.day_of_year()) - 1))),
    method("time.getDayOfWeek([zone])", Integer, Own(|run, given| part(run, given, |time| time.weekday().to_sunday_zero_offset().into()))),
    method("time.getHours([zone])", Integer, Own(|run, given| total(given, 3_600_000).or_else(|_| part(run, given, |time| time.hour().into())))),
    method("time.getMinutes([zone])", Integer, Own(|run, given| total(given, 60_000).or_else(|_| part(run, given, |time| time.minute().into())))),
    method("time.getSeconds([zone])", Integer, Own(|run, given| total(given, 1000).or_else(|_| part(run, given, |time| time.second().into())))),
    method("time.getMilliseconds([zone])", Integer, Own(|run, given| total(given, 1).or_else(|_| part(run, given, |time| time.millisecond().into())))),
];

pub(in crate::expr) fn of(datum: &Datum) -> Result<i128, Refusal> {
    match datum {
        Datum::Time(time) => Ok(*time),
        _ => parse(datum.as_str()?)
            .ok_or(Refusal::Value("the text is not a time such as 2030-01-02T03:04:05Z")),
    }
}

pub(in crate::expr) fn parse(text: &str) -> Option<i128> {
    let pieces = Pieces::parse(text).ok()?;
    let local = pieces.date().to_datetime(pieces.time()?).duration_since(EPOCH).as_nanos();
    Some(local - i128::from(pieces.to_numeric_offset()?.seconds()) * SECOND)
        .filter(|time| RANGE.contains(time))
}

pub(in crate::expr) fn nearest(time: i128) -> Timestamp {
    Timestamp::from_nanosecond(time.min(Timestamp::MAX.as_nanosecond())).unwrap_or(Timestamp::MIN)
}

fn civil(time: i128) -> DateTime {
    EPOCH.saturating_add(SignedDuration::from_nanos_i128(time))
}

pub(in crate::expr) fn to_rfc3339(time: i128) -> String {
    format!("{}Z", civil(time))
}

/// Returns `amount / unit` with all its digits, where `unit` is a power of ten.
fn decimal(amount: u64, unit: u64) -> String {
    let fraction = format!("{:01$}", amount % unit, unit.ilog10() as usize);
    format!("{}.{}", amount / unit, fraction.trim_end_matches('0')).trim_end_matches('.').into()
}

fn sign(length: i64) -> &'static str {
    if length < 0 { "-" } else { "" }
}

pub(super) fn to_seconds(length: i64) -> String {
    format!("{}{}s", sign(length), decimal(length.unsigned_abs(), 1_000_000_000))
}

/// Spells a duration as Kubernetes stores it, such as `1h30m0s`.
pub(in crate::expr) fn to_go_duration(length: i64) -> String {
    const MINUTE: u64 = 60_000_000_000;
    let size = length.unsigned_abs();
    let (minutes, seconds) = (size / MINUTE, decimal(size % MINUTE, 1_000_000_000));
    let text = match size {
        1..1_000 => format!("{size}ns"),
        1_000..1_000_000 => format!("{}\u{b5}s", decimal(size, 1_000)),
        1_000_000..1_000_000_000 => format!("{}ms", decimal(size, 1_000_000)),
        _ if minutes == 0 => format!("{seconds}s"),
        _ if minutes < 60 => format!("{minutes}m{seconds}s"),
        _ => format!("{}h{}m{seconds}s", minutes / 60, minutes % 60),
    };
    format!("{}{text}", sign(length))
}

fn in_range<'a>(time: i128) -> Outcome<'a> {
    if RANGE.contains(&time) { Ok(Datum::Time(time)) } else { Err(OVERFLOW) }
}

fn timestamp<'a>(_: &Run, given: &[Datum<'a>]) -> Outcome<'a> {
    in_range(given[0].as_int().map(|seconds| i128::from(seconds) * SECOND).or_else(|_| of(&given[0]))?)
}

fn duration<'a>(_: &Run, given: &[Datum<'a>]) -> Outcome<'a> {
    match &given[0] {
        Datum::Duration(length) => Ok(Datum::Duration(*length)),
        text => nanoseconds(text.as_str()?)
            .map(Datum::Duration)
            .ok_or(Refusal::Value("the text is not a duration such as 1h30m, of at most 292 years")),
    }
}

/// Returns `None` if neither operand is a time or a duration.
pub(super) fn add<'a>(given: &[Datum]) -> Option<Outcome<'a>> {
    Some(match given {
        [Datum::Duration(left), Datum::Duration(right)] => {
            left.checked_add(*right).map(Datum::Duration).ok_or(OVERFLOW)
        }
        [time, Datum::Duration(length)] | [Datum::Duration(length), time] => {
            of(time).and_then(|time| in_range(time + i128::from(*length)))
        }
        _ => return None,
    })
}

pub(super) fn subtract<'a>(given: &[Datum]) -> Option<Outcome<'a>> {
    let between =
        |left, right| (of(left)? - of(right)?).try_into().map(Datum::Duration).map_err(|_| OVERFLOW);
    Some(match given {
        [Datum::Duration(left), Datum::Duration(right)] => {
            left.checked_sub(*right).map(Datum::Duration).ok_or(OVERFLOW)
        }
        [time, Datum::Duration(length)] => of(time).and_then(|time| in_range(time - i128::from(*length))),
        [left @ (Datum::Time(_) | Datum::Text(_)), right] => between(left, right),
        _ => return None,
    })
}

/// Returns how many units of so many milliseconds a duration has.
fn total<'a>(given: &[Datum], unit: i64) -> Outcome<'a> {
    if let [Datum::Duration(length)] = given {
        Ok(Datum::Int(length / 1_000_000 / unit))
    } else {
        Err(Refusal::Types)
    }
}

fn part<'a>(run: &Run, given: &[Datum], read: fn(DateTime) -> i64) -> Outcome<'a> {
    let time = of(&given[0])?;
    let Some(zone) = given.get(1) else { return Ok(Datum::Int(read(civil(time)))) };
    let name = zone.as_str()?;
    run.work(ZONE_WORK)?;
    let signed =
        if name.starts_with(|first: char| first.is_ascii_digit()) { format!("+{name}") } else { name.into() };
    let zone = DateTimeParser::new()
        .parse_time_zone(signed)
        .map_err(|_| Refusal::Value("the time zone is unknown"))?;
    Ok(Datum::Int(read(civil(time + i128::from(zone.to_offset(nearest(time)).seconds()) * SECOND))))
}
