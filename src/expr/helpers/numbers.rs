//! Helpers for numbers, durations, times and quantities. Integers stay exact, and overflow is an error.

use std::cmp::Ordering;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Number, Value};

use super::Body::Pure;
use super::{Arguments, Helper, MANY, Outcome, Returns, helper};
use crate::expr::units::{nanoseconds, parse_quantity};
use crate::expr::value::order;

#[rustfmt::skip]
pub(super) static HELPERS: &[Helper] = &[
    helper("add a b…", (2, MANY), Returns::Any, "The sum.", Pure(|given| fold(given, i128::checked_add, |a, b| a + b))),
    helper("sub a b", (2, 2), Returns::Any, "The difference.", Pure(|given| fold(given, i128::checked_sub, |a, b| a - b))),
    helper("mul a b…", (2, MANY), Returns::Any, "The product.", Pure(|given| fold(given, i128::checked_mul, |a, b| a * b))),
    helper("div a b", (2, 2), Returns::Any, "The quotient; for two integers, rounded toward zero.", Pure(|given| fold(given, i128::checked_div, |a, b| a / b))),
    helper("mod a b", (2, 2), Returns::Any, "The remainder, with the sign of `a`.", Pure(|given| fold(given, i128::checked_rem, |a, b| a % b))),
    helper("min a b…", (1, MANY), Returns::Any, "The least of the numbers, or of one list of them.", Pure(|given| extreme(given, Ordering::Less))),
    helper("max a b…", (1, MANY), Returns::Any, "The greatest of the numbers, or of one list of them.", Pure(|given| extreme(given, Ordering::Greater))),
    helper("int value", (1, 1), Returns::Integer, "A number or its text as an integer, rounded toward zero.", Pure(int)),
    helper("isDuration value", (1, 1), Returns::Boolean, "Whether the value is a duration as Go writes it, such as `1h30m` or `-1.5s`, and so without `d`.", Pure(is_duration)),
    helper("seconds duration", (1, 1), Returns::Any, "The seconds in a duration.", Pure(|given| tidy(duration(given, 0)?.as_secs_f64()))),
    helper("addDuration time duration", (2, 2), Returns::Text, "An RFC 3339 time moved by a duration, in UTC.", Pure(add_duration)),
    helper("quantity value", (1, 1), Returns::Any, "The number that a quantity such as `500m` or `1Gi` stands for.", Pure(quantity)),
];

const OUT_OF_RANGE: &str = "the result is too large, or the divisor is zero";

fn fold(given: &Arguments, exact: fn(i128, i128) -> Option<i128>, float: fn(f64, f64) -> f64) -> Outcome {
    let number = |at| given.get(at).as_number().ok_or_else(|| given.wrong(at, "a number"));
    let mut total = number(0)?.clone();
    for at in 1..given.len() {
        let next = number(at)?;
        let result = match (total.as_i128(), next.as_i128()) {
            (Some(left), Some(right)) => exact(left, right).and_then(Number::from_i128),
            _ => total
                .as_f64()
                .zip(next.as_f64())
                .and_then(|(left, right)| Number::from_f64(float(left, right))),
        };
        total = result.ok_or(OUT_OF_RANGE)?;
    }
    match total.as_f64() {
        Some(float) if total.is_f64() => tidy(float),
        _ => Ok(total.into()),
    }
}

/// A whole result becomes an integer, which is what Kubernetes fields take.
fn tidy(float: f64) -> Outcome {
    if float.fract() == 0.0 && float.abs() < i64::MAX as f64 {
        return Ok((float as i64).into());
    }
    Ok(Number::from_f64(float).ok_or(OUT_OF_RANGE)?.into())
}

fn extreme(given: &Arguments, wanted: Ordering) -> Outcome {
    let numbers: Vec<&Value> = match given.get(0) {
        Value::Array(items) if given.len() == 1 => items.iter().collect(),
        _ => given.iter().collect(),
    };
    if !numbers.iter().all(|value| value.is_number()) {
        return Err("every value must be a number".to_owned());
    }
    let best =
        numbers.into_iter().reduce(|best, next| if order(next, best) == Some(wanted) { next } else { best });
    Ok(best.cloned().unwrap_or_default())
}

fn int(given: &Arguments) -> Outcome {
    let text = given.text(0)?;
    if let Some(exact) = text.trim().parse().ok().and_then(Number::from_i128) {
        return Ok(exact.into());
    }
    let float = text.trim().parse::<f64>().ok().filter(|float| float.abs() < i64::MAX as f64);
    tidy(float.ok_or("the value is not a number that fits in 64 bits")?.trunc())
}

/// Rules ask this before they hand a value to a Go program, which knows no days.
fn is_duration(given: &Arguments) -> Outcome {
    Ok(given.text(0).is_ok_and(|text| !text.contains('d') && nanoseconds(&text).is_some()).into())
}

fn duration(given: &Arguments, at: usize) -> Result<SignedDuration, String> {
    let length = nanoseconds(&given.text(at)?).ok_or("expected a duration such as `90s`, `1h30m` or `7d`")?;
    Ok(SignedDuration::from_nanos(length))
}

fn add_duration(given: &Arguments) -> Outcome {
    let time: Timestamp = given.text(0)?.parse().map_err(|_| "expected an RFC 3339 time")?;
    Ok(time.checked_add(duration(given, 1)?).map_err(|_| "the time is out of range")?.to_string().into())
}

fn quantity(given: &Arguments) -> Outcome {
    match given.get(0) {
        number @ Value::Number(_) => Ok(number.clone()),
        _ => tidy(parse_quantity(&given.text(0)?).ok_or("expected a quantity such as `500m` or `1Gi`")?),
    }
}
