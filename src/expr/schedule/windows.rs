//! Weekly windows, such as `Mon-Fri 08:00-18:00, Sat 10:00-14:00 Asia/Tokyo`.

use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};

use super::{Reading, UNKNOWN_ZONE};

const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const FORM: &str = "write windows such as `Mon-Fri 07:30-20:30 Europe/Berlin`";

/// Some days, the hours that go with them, and perhaps a zone.
#[derive(Default)]
struct Window {
    /// These are counted from Monday.
    days: [bool; 7],
    /// A closing time that is not after its opening is on the next day.
    hours: Vec<(Time, Time)>,
    zone: Option<TimeZone>,
}

/// Tells whether any of the windows is open.
pub fn in_window(text: &str, now: Timestamp) -> Reading<bool> {
    let (windows, mut spans) = (parse(text)?, Vec::new());
    let shared = shared_zone(&windows)?;
    for window in &windows {
        let zone = window.zone.as_ref().unwrap_or(&shared);
        let today = now.to_zoned_datetime(zone.clone()).date();
        for date in (-1..=7).filter_map(|days| today.checked_add(days.days()).ok()) {
            spans.extend(window.spans_from(date, zone));
        }
    }
    let next = spans.iter().flat_map(|&(start, end)| [start, end]).filter(|edge| *edge > now).min();
    Ok((spans.iter().any(|&(start, end)| start <= now && now < end), next))
}

/// Returns the zone of the windows that name none.
fn shared_zone(windows: &[Window]) -> Result<TimeZone, String> {
    let mut named = windows.iter().filter_map(|window| window.zone.as_ref());
    let first = named.next().unwrap_or(&TimeZone::UTC).clone();
    match windows.iter().position(|window| window.zone.is_none()) {
        Some(at) if named.any(|zone| *zone != first) => Err(format!(
            "window {} has no time zone, and the others have different ones: give it one",
            at + 1
        )),
        _ => Ok(first),
    }
}

fn parse(text: &str) -> Result<Vec<Window>, String> {
    let text = text.replace(['–', '—'], "-").split('-').map(str::trim).collect::<Vec<_>>().join("-");
    let words = text.split(|letter: char| letter.is_whitespace() || ",;".contains(letter));
    let (mut windows, mut open) = (Vec::new(), Window::default());
    for word in words.filter(|word| !word.is_empty()) {
        let days = days(word);
        if days.is_some() && !open.hours.is_empty() {
            windows.push(std::mem::take(&mut open));
        }
        let is_hours = word.starts_with(|first: char| first.is_ascii_digit());
        let read = match days {
            Some(days) => {
                days.for_each(|day| open.days[day] = true);
                Ok(())
            }
            None if is_hours && open.days.contains(&true) && open.zone.is_none() => {
                hours(word).map(|hours| open.hours.push(hours))
            }
            None if is_hours => Err("its hours must follow its days"),
            None if open.hours.is_empty() => Err("a day is not known: write it as in `Mon` or `Mon-Fri`"),
            None if open.zone.is_some() => Err("something other than a day follows its time zone"),
            None => TimeZone::get(word).map(|zone| open.zone = Some(zone)).map_err(|_| UNKNOWN_ZONE),
        };
        read.map_err(|cause| format!("in window {}, {cause}", windows.len() + 1))?;
    }
    if open.hours.is_empty() {
        return Err(format!("window {} has no hours: {FORM}", windows.len() + 1));
    }
    windows.push(open);
    Ok(windows)
}

fn days(word: &str) -> Option<impl Iterator<Item = usize>> {
    let day =
        |name: &str| DAYS.iter().position(|day| name.len() >= 3 && day.starts_with(&name.to_lowercase()));
    let (first, last) = word.split_once('-').unwrap_or((word, word));
    let (first, last) = (day(first)?, day(last)?);
    Some((first..=first + (last + 7 - first) % 7).map(|day| day % 7))
}

fn hours(word: &str) -> Result<(Time, Time), &'static str> {
    const UNREADABLE: &str = "the hours cannot be read: write them as in `07:30-20:30`, up to `24:00`";
    let time = |text: &str| {
        let has_minutes = text.split_once(':').is_some_and(|(_, minutes)| minutes.len() == 2);
        Time::strptime("%H:%M", text).ok().filter(|_| has_minutes).ok_or(UNREADABLE)
    };
    let (from, to) = word.split_once('-').ok_or(UNREADABLE)?;
    let (opens, closes) = (time(from)?, if to == "24:00" { Time::midnight() } else { time(to)? });
    if opens == closes && to != "24:00" {
        return Err("the hours end when they start: write `00:00-24:00` for a whole day");
    }
    Ok((opens, closes))
}

impl Window {
    /// Lists when it opens on this date and closes again.
    fn spans_from(&self, date: Date, zone: &TimeZone) -> impl Iterator<Item = (Timestamp, Timestamp)> {
        let day = usize::try_from(date.weekday().to_monday_zero_offset());
        let is_its_day = day.is_ok_and(|day| self.days[day]);
        self.hours.iter().filter(move |_| is_its_day).filter_map(move |&(opens, closes)| {
            let end = if closes > opens { date } else { date.tomorrow().ok()? };
            let instant = |date: Date, time| zone.to_timestamp(date.to_datetime(time)).ok();
            instant(date, opens).zip(instant(end, closes))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::at;
    use super::*;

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
    fn a_window_as_people_type_it_means_the_same() {
        let hourly = |text| {
            let start = at("01-07T00:30");
            (0..168)
                .map(|hours| in_window(text, start.checked_add(hours.hours()).unwrap()).unwrap().0)
                .collect::<Vec<_>>()
        };
        let clean = hourly("Mon-Wed 08:00-18:00 Asia/Tokyo, Sat 10:00-14:00 Asia/Tokyo");
        for text in [
            "Mon-Wed 08:00-18:00, Sat 10:00-14:00 Asia/Tokyo",
            "Mon-Wed 08:00-18:00 Asia/Tokyo, Sat 10:00-14:00",
            "Mon,Tue, Wed 8:00-18:00; Sat 10:00-14:00, asia/tokyo,",
            "Monday – Wednesday 08:00 - 18:00\nSAT 10:00—14:00 Asia/Tokyo\n",
            "Mon-Wed 08:00-12:00, 12:00-18:00, Sat\u{a0}10:00-14:00 Asia/Tokyo",
        ] {
            assert_eq!(hourly(text), clean, "{text}");
        }
    }

    #[test]
    fn a_mistyped_window_is_never_taken_for_a_closed_one() {
        for (text, cause) in [
            ("", "window 1 has no hours"),
            ("Mon 08:00-09:00, Tue", "window 2 has no hours"),
            ("07:30-20:30", "must follow its days"),
            ("Mon 08:00-09:00 UTC, 10:00-11:00", "must follow its days"),
            ("Mon-Fry 07:30-20:30", "a day is not known"),
            ("Mon-Fri 07:30-25:00", "the hours cannot be read"),
            ("Mon-Fri 7-20", "the hours cannot be read"),
            ("Mon-Fri 7:3-20:00", "the hours cannot be read"),
            ("Mon 08:00-08:00", "end when they start"),
            ("Mon-Fri 07:30-20:30 Europe/Berln", "the time zone is not known"),
            ("Mon-Sun 00:00-24:00 UTC, always", "follows its time zone"),
            ("Mon 1:00-2:00 UTC, Tue 1:00-2:00, Wed 1:00-2:00 Asia/Tokyo", "window 2 has no time zone"),
        ] {
            let error = in_window(text, at("01-01T12:00")).unwrap_err();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
