//! Weekly windows and cron schedules, each in a time zone.
//!
//! Both follow the zone's wall clock. A time that a change of the clocks skips counts as the one after the gap, and
//! one that it repeats counts the first time.

use croner::Cron;
use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};

const DAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];
const WINDOW_FORM: &str =
    "expected windows such as `Mon-Fri 07:30-20:30 Europe/Berlin`, with commas between them";
const CRON_FORM: &str = "expected a schedule such as `30 2 * * Mon-Fri Europe/Berlin`";
const UNKNOWN_ZONE: &str = "the time zone is not known: write it as in `Europe/Berlin` or `UTC`";

/// What a schedule says now, and when it may next say something else.
pub(super) type Reading<T> = Result<(T, Option<Timestamp>), &'static str>;

struct Window {
    /// It opens on these days and those between them, counted from Monday.
    days: (usize, usize),
    opens: Time,
    /// A time that is not after the opening is on the next day.
    closes: Time,
    zone: TimeZone,
}

/// Tells whether any of the windows is open.
pub(super) fn in_window(text: &str, now: Timestamp) -> Reading<bool> {
    let mut spans = Vec::new();
    for window in text.split(',').map(Window::parse) {
        let window = window?;
        let today = now.to_zoned_datetime(window.zone.clone()).date();
        spans.extend((-1..=7).filter_map(|days| window.span_from(today.checked_add(days.days()).ok()?)));
    }
    let next = spans.iter().flat_map(|&(start, end)| [start, end]).filter(|edge| *edge > now).min();
    Ok((spans.iter().any(|&(start, end)| start <= now && now < end), next))
}

/// Returns the last time, up to and including now, that a cron schedule names.
pub(super) fn last_cron(text: &str, now: Timestamp) -> Reading<Timestamp> {
    let zoned = text.trim().rsplit_once(char::is_whitespace);
    let (fields, zone) = zoned
        .and_then(|(fields, zone)| Some((fields, TimeZone::get(zone).ok()?)))
        .unwrap_or((text, TimeZone::UTC));
    let cron: Cron = fields.trim().parse().map_err(|_| CRON_FORM)?;
    let second = Timestamp::from_second(now.as_second()).unwrap_or(now).to_zoned_datetime(zone);
    let last = cron.find_previous_occurrence(&second, true).map_err(|_| "the schedule names no past time")?;
    Ok((last.timestamp(), cron.find_next_occurrence(&second, false).ok().map(|next| next.timestamp())))
}

impl Window {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let (days, hours, zone) = match text.split_whitespace().collect::<Vec<_>>()[..] {
            [days, hours] => (days, hours, TimeZone::UTC),
            [days, hours, zone] => (days, hours, TimeZone::get(zone).map_err(|_| UNKNOWN_ZONE)?),
            _ => return Err(WINDOW_FORM),
        };
        let day = |name: &str| DAYS.iter().position(|day| name.eq_ignore_ascii_case(day)).ok_or(WINDOW_FORM);
        let time = |text: &str| Time::strptime("%H:%M", text).map_err(|_| WINDOW_FORM);
        let (first, last) = days.split_once('-').unwrap_or((days, days));
        let (from, to) = hours.split_once('-').ok_or(WINDOW_FORM)?;
        let (opens, closes) = (time(from)?, if to == "24:00" { Time::midnight() } else { time(to)? });
        if opens == closes && to != "24:00" {
            return Err("a window ends when it starts: write `00:00-24:00` for a whole day");
        }
        Ok(Self { days: (day(first)?, day(last)?), opens, closes, zone })
    }

    /// Returns when it opens on this date and closes again, if it does.
    fn span_from(&self, date: Date) -> Option<(Timestamp, Timestamp)> {
        let (day, (first, last)) = (usize::try_from(date.weekday().to_monday_zero_offset()).ok()?, self.days);
        if (day + 7 - first) % 7 > (last + 7 - first) % 7 {
            return None;
        }
        let end = if self.closes > self.opens { date } else { date.tomorrow().ok()? };
        let instant = |date: Date, time| self.zone.to_timestamp(date.to_datetime(time)).ok();
        instant(date, self.opens).zip(instant(end, self.closes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(time: &str) -> Timestamp {
        format!("2030-{time}:00Z").parse().unwrap()
    }

    /// In 2030, 1 January is a Tuesday, and Berlin changes its clocks on 31 March and 27 October.
    #[test]
    fn a_window_follows_the_wall_clock() {
        const OFFICE: &str = "Mon-Fri 07:30-20:30 Europe/Berlin";
        for (text, now, is_open, next) in [
            (OFFICE, "01-01T06:29", false, "01-01T06:30"),
            (OFFICE, "01-01T06:30", true, "01-01T19:30"),
            (OFFICE, "01-01T19:30", false, "01-02T06:30"),
            (OFFICE, "03-29T19:30", false, "04-01T05:30"),
            (OFFICE, "07-01T05:30", true, "07-01T18:30"),
            (OFFICE, "10-25T18:30", false, "10-28T06:30"),
            ("sun 02:30-04:00 Europe/Berlin", "03-31T00:59", false, "03-31T01:30"),
            ("Sun 02:30-04:00 Europe/Berlin", "10-27T01:15", true, "10-27T03:00"),
            ("Fri-Mon 22:00-6:00", "01-01T05:00", true, "01-01T06:00"),
            ("Fri-Mon 22:00-06:00", "01-02T05:00", false, "01-04T22:00"),
            ("Tue 00:00-24:00", "01-01T23:59", true, "01-02T00:00"),
            ("Tue 01:00-02:00", "01-01T02:00", false, "01-08T01:00"),
            ("Sat 10:00-12:00, Tue 09:00-10:00 Asia/Tokyo", "01-01T00:10", true, "01-01T01:00"),
        ] {
            assert_eq!(in_window(text, at(now)), Ok((is_open, Some(at(next)))), "{text} at {now}");
        }
    }

    #[test]
    fn a_mistyped_window_is_never_taken_for_a_closed_one() {
        for text in [
            "",
            "Mon-Fri",
            "07:30-20:30",
            "Mon-Fry 07:30-20:30",
            "Mon-Fri 07:30-25:00",
            "Mon-Fri 7-20",
            "Mon 08:00-08:00",
            "Mon,Wed 08:00-09:00",
            "Mon-Fri 07:30-20:30 Europe/Berln",
            "Mon-Sun 00:00-24:00, always",
        ] {
            assert!(in_window(text, at("01-01T12:00")).is_err(), "{text}");
        }
    }

    #[test]
    fn a_cron_schedule_strikes_once_on_a_night_that_changes_the_clocks() {
        const NIGHTLY: &str = "30 2 * * * Europe/Berlin";
        for (text, now, last, next) in [
            ("*/15 * * * *", "01-01T00:15", "01-01T00:15", "01-01T00:30"),
            ("@daily America/New_York", "01-02T12:00", "01-02T05:00", "01-03T05:00"),
            ("0 9 * * MON-FRI", "01-06T12:00", "01-04T09:00", "01-07T09:00"),
            (NIGHTLY, "10-27T00:45", "10-27T00:30", "10-28T01:30"),
            (NIGHTLY, "10-27T01:15", "10-27T00:30", "10-28T01:30"),
            (NIGHTLY, "10-27T01:45", "10-27T00:30", "10-28T01:30"),
            (NIGHTLY, "03-31T00:45", "03-30T01:30", "03-31T01:00"),
            (NIGHTLY, "03-31T12:00", "03-31T01:00", "04-01T00:30"),
        ] {
            assert_eq!(last_cron(text, at(now)), Ok((at(last), Some(at(next)))), "{text} at {now}");
        }
        for text in ["", "* * *", "61 * * * *", "0 0 * * * Europe/Berln", "0 0 30 2 *"] {
            assert!(last_cron(text, at("01-01T00:00")).is_err(), "{text}");
        }
    }
}
