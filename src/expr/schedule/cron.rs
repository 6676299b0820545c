//! Cron schedules. What a CronJob takes means the same here, and croner adds its extensions to that.

use croner::Cron;
use croner::parser::CronParser;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::{Reading, UNKNOWN_ZONE, is_exact_zone};

const FORM: &str = "write one such as `30 2 * * Mon-Fri Europe/Berlin`";
const MACROS: [&str; 7] = ["@yearly", "@annually", "@monthly", "@weekly", "@daily", "@midnight", "@hourly"];

struct Field {
    name: &'static str,
    least: u64,
    most: u64,
    /// These stand for the values from `least` up.
    words: &'static [&'static str],
}

const FIELDS: [Field; 5] = [
    Field { name: "minute", least: 0, most: 59, words: &[] },
    Field { name: "hour", least: 0, most: 23, words: &[] },
    Field { name: "day of the month", least: 1, most: 31, words: &[] },
    Field {
        name: "month",
        least: 1,
        most: 12,
        words: &["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"],
    },
    Field {
        name: "day of the week",
        least: 0,
        most: 6,
        words: &["sun", "mon", "tue", "wed", "thu", "fri", "sat"],
    },
];

impl Field {
    /// Returns the field as a CronJob reads it, with each range written out, or `None` if a CronJob would refuse it.
    fn spell_out(&self, text: &str) -> Option<String> {
        let number = |text: &str| text.parse::<i64>().ok().and_then(|number| u64::try_from(number).ok());
        let value = |text: &str| {
            let named = (self.least..).zip(self.words).find(|(_, word)| text.eq_ignore_ascii_case(word));
            named.map(|(value, _)| value).or_else(|| number(text))
        };
        let (mut values, mut is_any) = (Vec::new(), false);
        for part in text.split(',').filter(|part| !part.is_empty()) {
            let (range, step) =
                part.split_once('/').map_or((part, None), |(range, step)| (range, Some(step)));
            let stride = step.map_or(Some(1), number).and_then(|step| usize::try_from(step).ok());
            let (first, last) = match range.split('-').collect::<Vec<_>>()[..] {
                ["*" | "?", ..] => (self.least, self.most),
                [first] => (value(first)?, if step.is_some() { self.most } else { value(first)? }),
                [first, last] => (value(first)?, value(last)?),
                _ => return None,
            };
            if first < self.least || first > last || last > self.most {
                return None;
            }
            is_any |= range.starts_with(['*', '?']) && stride == Some(1);
            values.extend(
                (first..=last).step_by(stride.filter(|stride| *stride > 0)?).map(|value| value.to_string()),
            );
        }
        Some(if is_any { "*".into() } else { values.join(",") })
    }
}

/// Splits off the zone that may stand first, as `TZ=` or `CRON_TZ=`.
fn leading_zone(text: &str) -> (Option<&str>, &str) {
    let zoned = text.strip_prefix("CRON_TZ=").or_else(|| text.strip_prefix("TZ="));
    zoned.and_then(|rest| rest.split_once(' ')).map_or((None, text), |(zone, rest)| (Some(zone), rest.trim()))
}

/// Tells whether this is a schedule in the syntax of a CronJob, which most controllers that are written in Go share.
pub fn is_cron(text: &str) -> bool {
    let (zone, rest) = leading_zone(text);
    let fields: Vec<&str> = rest.split_whitespace().collect();
    let is_valid = |(field, text): (&Field, &&str)| field.spell_out(text).is_some();
    zone.is_none_or(|zone| ["", "Local"].contains(&zone) || is_exact_zone(zone))
        && (MACROS.contains(&rest)
            || fields.len() == FIELDS.len() && FIELDS.iter().zip(&fields).all(is_valid))
}

/// Returns the last time, up to and including now, that a schedule names.
pub fn last_cron(text: &str, now: Timestamp) -> Reading<Timestamp> {
    let (mut zone, rest) = leading_zone(text.trim());
    // A space in a list would make a sixth field, and so shift all the others.
    let rest = rest.split(',').map(str::trim).collect::<Vec<_>>().join(",");
    let mut fields: Vec<&str> = rest.split_whitespace().collect();
    let is_zone = |word: &&str| {
        let is_place = |part: &str| part.len() > 3 && part.chars().all(char::is_alphabetic);
        TimeZone::get(word).is_ok() || word.split('/').next().is_some_and(is_place)
    };
    let is_past_fields = fields.len() > FIELDS.len() || fields.len() == 2;
    if zone.is_none()
        && fields.last().is_some_and(|last| TimeZone::get(last).is_ok() || is_past_fields && is_zone(last))
    {
        zone = fields.pop();
    }
    let zone = zone.map_or(Ok(TimeZone::UTC), TimeZone::get).map_err(|_| UNKNOWN_ZONE)?;
    let (cron, second) =
        (parse(&fields)?, Timestamp::from_second(now.as_second()).unwrap_or(now).to_zoned_datetime(zone));
    let last = cron.find_previous_occurrence(&second, true).map_err(|_| "the schedule names no past time")?;
    Ok((last.timestamp(), cron.find_next_occurrence(&second, false).ok().map(|next| next.timestamp())))
}

fn parse(fields: &[&str]) -> Result<Cron, String> {
    let read = |fields: &[String]| CronParser::builder().sloppy_ranges(true).build().parse(&fields.join(" "));
    let mut written: Vec<String> = fields.iter().map(|field| field.replace("@midnight", "@daily")).collect();
    if fields.first().is_some_and(|first| first.starts_with('@')) {
        return read(&written).map_err(|_| format!("the schedule is none of {}", MACROS.join(", ")));
    }
    if !(5..=7).contains(&fields.len()) {
        return Err(format!("the schedule has {} fields, and needs five: {FORM}", fields.len()));
    }
    let seconds = usize::from(fields.len() > FIELDS.len());
    for (field, text) in FIELDS.iter().zip(&mut written[seconds..]) {
        // croner gives a plain range its own meaning around daylight saving, so only what it would misread is replaced.
        if let Some(values) = field.spell_out(text).filter(|values| {
            values == "*" || text.contains(['?', '+']) || !text.starts_with('*') && text.contains(['/', ','])
        }) {
            *text = values;
        }
    }
    read(&written).map_err(|_| {
        let alone = |at: &usize| {
            let others = (0..written.len()).map(|other| if other == *at { written[other].clone() } else { "*".into() });
            read(&others.collect::<Vec<_>>()).is_err()
        };
        match (0..written.len()).find(alone).map(|at| at.checked_sub(seconds).map(|at| FIELDS.get(at))) {
            Some(Some(Some(Field { name, least, most, .. }))) => {
                format!("the schedule's {name} is wrong: write `*`, or values, ranges and steps from {least} to {most}")
            }
            Some(None) => "the schedule has more than five fields, so the first is the second, and that is wrong".into(),
            _ => format!("the schedule cannot be read: {FORM}"),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::super::at;
    use super::*;

    #[test]
    fn a_cron_schedule_strikes_once_on_a_night_that_changes_the_clocks() {
        const NIGHTLY: &str = "30 2 * * * Europe/Berlin";
        for (text, now, last, next) in [
            ("*/15 * * * *", "01-01T00:15", "01-01T00:15", "01-01T00:30"),
            ("0/15 * * * *", "01-01T00:50", "01-01T00:45", "01-01T01:00"),
            ("0 0 ? * Fri/2", "01-06T12:00", "01-04T00:00", "01-11T00:00"),
            ("0 3 */1 * 2", "01-06T12:00", "01-01T03:00", "01-08T03:00"),
            ("0 3 10 * */1", "01-16T12:00", "01-10T03:00", "02-10T03:00"),
            ("0 3 * * 1, 5", "01-06T12:00", "01-04T03:00", "01-07T03:00"),
            ("0 3 1 , 15 * * UTC", "01-06T12:00", "01-01T03:00", "01-15T03:00"),
            ("0 0 * * 7", "01-07T12:00", "01-06T00:00", "01-13T00:00"),
            ("0 0 L * *", "02-07T12:00", "01-31T00:00", "02-28T00:00"),
            ("CRON_TZ=Asia/Tokyo 0 9 * * *", "01-02T12:00", "01-02T00:00", "01-03T00:00"),
            ("@midnight", "01-02T12:00", "01-02T00:00", "01-03T00:00"),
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
    }

    #[test]
    fn an_error_names_the_part_that_is_wrong() {
        for (text, cause) in [
            ("", "has 0 fields"),
            ("* * *", "has 3 fields"),
            ("61 * * * *", "minute"),
            ("0 24 * * *", "hour"),
            ("0 0 0 * *", "day of the month"),
            ("0 0 * Foo *", "'s month"),
            ("0 0 * * Mon-Fry", "day of the week"),
            ("*/0 * * * *", "minute"),
            ("61 0 0 * * *", "the second"),
            ("0 0 * * * Europe/Berln", "time zone"),
            ("TZ=Berlin 0 0 * * *", "time zone"),
            ("@every 5m", "none of @yearly"),
            ("0 0 30 2 *", "no past time"),
        ] {
            let error = last_cron(text, at("01-01T00:00")).unwrap_err();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }

    #[test]
    fn a_schedule_is_valid_as_for_a_cron_job() {
        for text in [
            "*/5 0-23 1,15 JAN-mar mon-fri",
            "TZ=Europe/Berlin 5/10 * ? * *",
            "+5 *-3 * * *",
            "1,,2 * * * *",
            "@daily",
        ] {
            assert!(is_cron(text), "{text}");
        }
        for text in [
            "",
            "0 0 * * 7",
            "5-1 * * * *",
            "*/0 * * * *",
            "0 0 0 * * *",
            "0 0 L * *",
            "TZ=europe/berlin * * * * *",
            "1/2/3 * * * *",
        ] {
            assert!(!is_cron(text), "{text}");
        }
    }
}
