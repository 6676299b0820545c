//! Helpers that choose, compare and refuse.

use std::cmp::Ordering;

use serde_json::Value;

use super::Body::{Fail, Fallback, Logic, Pure, Required, Ternary, Total};
use super::{Arguments, Helper, MANY, Outcome, Returns, helper};
use crate::expr::value::{comparison_work, describe, equal, order};

#[rustfmt::skip]
pub(super) static HELPERS: &[Helper] = &[
    helper("default value fallback…", (2, MANY), Returns::SubjectOrFallback, "The first argument that is not missing or null.", Fallback(|value| !value.is_null())),
    helper("coalesce value fallback…", (2, MANY), Returns::AnyArgument, "The first argument that is not missing, null, `0` or `\"\"`, or else the last.", Fallback(is_set)),
    helper("ternary test then else", (3, 3), Returns::Branch, "`then` if the test is true, or else `else`.", Ternary),
    helper("and a b…", (2, MANY), Returns::Boolean, "Whether every argument is true.", Logic { stop_at: false, gives: false }),
    helper("or a b…", (2, MANY), Returns::Boolean, "Whether any argument is true.", Logic { stop_at: true, gives: true }),
    helper("not a", (1, 1), Returns::Boolean, "Whether the argument is false.", Logic { stop_at: true, gives: false }),
    helper("eq a b", (2, 2), Returns::Boolean, "Whether two values are equal. Missing equals null.", Total(|given| Ok(equal(given.get(0), given.get(1)).into()))).costing(|given| comparison_work(given.get(0), given.get(1))),
    helper("ne a b", (2, 2), Returns::Boolean, "Whether two values differ.", Total(|given| Ok((!equal(given.get(0), given.get(1))).into()))).costing(|given| comparison_work(given.get(0), given.get(1))),
    helper("lt a b", (2, 2), Returns::Boolean, "`a < b`, for two numbers or two texts.", Pure(|given| compare(given, Ordering::is_lt))),
    helper("le a b", (2, 2), Returns::Boolean, "`a <= b`.", Pure(|given| compare(given, Ordering::is_le))),
    helper("gt a b", (2, 2), Returns::Boolean, "`a > b`.", Pure(|given| compare(given, Ordering::is_gt))),
    helper("ge a b", (2, 2), Returns::Boolean, "`a >= b`.", Pure(|given| compare(given, Ordering::is_ge))),
    helper("typeOf value", (1, 1), Returns::Text, "`null`, `boolean`, `number`, `string`, `list` or `map`.", Total(type_of)),
    helper("reveal value", (1, 1), Returns::Subject, "The value, which is then shown in a status or an event even if it comes from a secret.", Fallback(|_| true)),
    helper("required value message", (2, 2), Returns::Subject, "The value; if it is missing, fails with the message.", Required),
    helper("fail message", (1, 1), Returns::Any, "Fails with the message.", Fail),
];

fn is_set(value: &Value) -> bool {
    !value.is_null() && value.as_str() != Some("") && value.as_f64() != Some(0.0)
}

fn compare(given: &Arguments, holds: fn(Ordering) -> bool) -> Outcome {
    let (left, right) = (given.get(0), given.get(1));
    let ordering = order(left, right)
        .ok_or_else(|| format!("cannot compare {} with {}", describe(left), describe(right)))?;
    Ok(holds(ordering).into())
}

fn type_of(given: &Arguments) -> Outcome {
    Ok(Value::from(match given.get(0) {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "list",
        Value::Object(_) => "map",
    }))
}
