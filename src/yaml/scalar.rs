//! The type of an unquoted scalar. It is kubectl's reading, in which the booleans of YAML 1.1 stand apart.

use serde_json::Number;

use super::Data;

/// Returns `None` for infinity and not-a-number, which JSON cannot hold.
pub(super) fn resolve(text: &str) -> Option<Data> {
    Some(match text {
        "" | "~" | "null" | "Null" | "NULL" => Data::Null,
        "true" | "True" | "TRUE" => Data::Bool(true),
        "false" | "False" | "FALSE" => Data::Bool(false),
        ".nan" | ".NaN" | ".NAN" => return None,
        _ if matches!(unsigned(text), ".inf" | ".Inf" | ".INF") => return None,
        _ => number(text).map_or_else(|| Data::Text(text.to_owned()), Data::Number),
    })
}

/// These words are booleans in an object, as kubectl has it, and text in a rule.
pub(super) fn old_boolean(text: &str) -> Option<bool> {
    match text {
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => Some(true),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => Some(false),
        _ => None,
    }
}

fn unsigned(text: &str) -> &str {
    text.strip_prefix(['-', '+']).unwrap_or(text)
}

fn number(text: &str) -> Option<Number> {
    if !unsigned(text).starts_with(|first: char| first.is_ascii_digit() || first == '.') {
        return None;
    }
    let text = text.replace('_', "");
    integer(&text).or_else(|| Number::from_f64(text.parse().ok()?))
}

fn integer(text: &str) -> Option<Number> {
    let digits = unsigned(text);
    let (radix, digits) = match digits.split_at_checked(2) {
        Some(("0x" | "0X", rest)) => (16, rest),
        Some(("0o" | "0O", rest)) => (8, rest),
        Some(("0b" | "0B", rest)) => (2, rest),
        _ if digits.starts_with('0') && !digits.contains(['8', '9']) => (8, digits),
        _ => (10, digits),
    };
    let size = i128::from(u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?);
    Number::from_i128(if text.starts_with('-') { -size } else { size })
}

/// kubectl spells a key that is a fraction as Go's `%g` does a 32-bit float, so `1.30` becomes `1.3`.
pub(super) fn as_key(number: &Number) -> String {
    let Some(float) = number.as_f64().filter(|_| number.is_f64()).map(|float| float as f32) else {
        return number.to_string();
    };
    let scientific = format!("{float:e}");
    match scientific
        .split_once('e')
        .and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?)))
    {
        Some((digits, exponent)) if !(-4..6).contains(&exponent) => format!("{digits}e{exponent:+03}"),
        _ => float.to_string(),
    }
}
