//! Durations as Go writes them and in days, and quantities as Kubernetes does.

use std::time::Duration;

/// Parses a duration such as `1h30m`. A negative one is refused.
pub fn parse_duration(text: &str) -> Option<Duration> {
    u64::try_from(nanoseconds(text)?).ok().map(Duration::from_nanos)
}

/// Accepts what Go's `time.ParseDuration` does, which is a sign and then `0` or numbers with units; and days of 24 hours.
pub(super) fn nanoseconds(text: &str) -> Option<i64> {
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    if rest == "0" {
        return Some(0);
    }
    let mut total: i128 = 0;
    loop {
        let (number, tail) = rest.split_at(rest.find(|letter| !is_numeric(letter))?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        let unit = match unit {
            "ns" => 1,
            "us" | "\u{b5}s" | "\u{3bc}s" => 1_000,
            "ms" => 1_000_000,
            "s" => 1_000_000_000,
            "m" => 60_000_000_000,
            "h" => 3_600_000_000_000,
            "d" => 86_400_000_000_000,
            _ => return None,
        };
        total = total.checked_add(scale(number, unit)?)?;
        if tail.is_empty() {
            return i64::try_from(if text.starts_with('-') { -total } else { total }).ok();
        }
        rest = tail;
    }
}

fn is_numeric(letter: char) -> bool {
    letter.is_ascii_digit() || letter == '.'
}

/// Returns a decimal number times `unit`, rounded down.
fn scale(number: &str, unit: i128) -> Option<i128> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if (whole.is_empty() && fraction.is_empty()) || fraction.contains('.') {
        return None;
    }
    let whole: i128 = if whole.is_empty() { 0 } else { whole.parse().ok()? };
    let part = fraction.bytes().rev().fold(0, |part, digit| (part + i128::from(digit - b'0') * unit) / 10);
    whole.checked_mul(unit)?.checked_add(part)
}

/// Returns a quantity's number, and the powers of 10 and of 1024 that its suffix stands for.
fn quantity_parts(text: &str) -> Option<(&str, i32, i32)> {
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
    let suffix = digits.trim_start_matches(is_numeric);
    let number = text.strip_suffix(suffix)?;
    let (exponent, kibis) = match suffix {
        "n" => (-9, 0),
        "u" => (-6, 0),
        "m" => (-3, 0),
        "" => (0, 0),
        "k" => (3, 0),
        "M" => (6, 0),
        "G" => (9, 0),
        "T" => (12, 0),
        "P" => (15, 0),
        "E" => (18, 0),
        "Ki" => (0, 1),
        "Mi" => (0, 2),
        "Gi" => (0, 3),
        "Ti" => (0, 4),
        "Pi" => (0, 5),
        "Ei" => (0, 6),
        _ => (suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?, 0),
    };
    Some((number, exponent, kibis))
}

/// Returns the billionths in a quantity, exactly.
pub(super) fn quantity_in_nanos(text: &str) -> Option<i128> {
    let (number, exponent, kibis) = quantity_parts(text)?;
    let unit =
        10_i128.checked_pow(exponent.checked_add(9)?.try_into().ok()?)?.checked_mul(1 << (10 * kibis))?;
    let size = scale(
        number.strip_prefix(['-', '+']).unwrap_or(number),
        Some(unit).filter(|unit| unit.ilog10() < 36)?,
    )?;
    Some(if number.starts_with('-') { -size } else { size })
}

/// Returns the number that a quantity such as `500m`, `1.5Gi` or `1e3` stands for.
pub fn parse_quantity(text: &str) -> Option<f64> {
    let (number, exponent, kibis) = quantity_parts(text)?;
    let value = format!("{number}e{exponent}").parse::<f64>().ok()? * 1024f64.powi(kibis);
    value.is_finite().then_some(value)
}

/// Returns a quantity as Kubernetes stores it: whole, and with the largest suffix of its own family.
pub fn canonical_quantity(text: &str) -> Option<String> {
    const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    let value = parse_quantity(text).filter(|value| value.abs() < 1e19)?;
    let is_whole = value.fract() == 0.0;
    let is_binary = text.ends_with('i') && is_whole && value.abs() >= 1024.0;
    let (mut number, mut place) =
        if is_whole { (value as i128, 3) } else { ((value * 1e9).round() as i128, 0) };
    let (base, suffixes) = if is_binary { (1024, &BINARY[..]) } else { (1000, &DECIMAL[..]) };
    place = if is_binary { 0 } else { place };
    while number != 0 && number % base == 0 && place + 1 < suffixes.len() {
        (number, place) = (number / base, place + 1);
    }
    let has_exponent = text.contains(['e', 'E']) && text.ends_with(|last: char| last.is_ascii_digit());
    Some(match place {
        _ if number == 0 => "0".into(),
        _ if has_exponent && place != 3 => format!("{number}e{}", place.cast_signed() * 3 - 9),
        _ => format!("{number}{}", suffixes[place]),
    })
}
