//! What the two languages make of values: truth, order, text and merging. Null stands for missing.

use std::borrow::Cow;
use std::cmp::Ordering;

use serde_json::{Number, Value};

pub(super) static NULL: Value = Value::Null;
/// What a value counts for in [`weight`], besides its text.
pub(super) const NODE_BYTES: usize = 16;

/// This is the truth of Handlebars, in which `0` and `""` are false too.
pub(super) fn truthy_in_templates(value: &Value) -> bool {
    truthy(Some(value)) && value.as_str() != Some("") && value.as_f64() != Some(0.0)
}

/// In a test, missing, `null`, `false` and `[]` are false. Everything else is true.
pub fn truthy(value: Option<&Value>) -> bool {
    match value {
        None | Some(Value::Null | Value::Bool(false)) => false,
        Some(Value::Array(items)) => !items.is_empty(),
        Some(_) => true,
    }
}

/// Merges maps key by key, at any depth. Anything else in `over` replaces what is there, except null.
pub fn merge(base: &mut Value, over: Value) {
    match (base, over) {
        (_, Value::Null) => {}
        (Value::Object(base), Value::Object(over)) => {
            for (key, value) in over.into_iter().filter(|(_, value)| !value.is_null()) {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (base, over) => *base = over,
    }
}

pub(super) fn describe(value: &Value) -> &'static str {
    match value {
        Value::Null => "nothing",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "text",
        Value::Array(_) => "a list",
        Value::Object(_) => "a map",
    }
}

/// Returns text, a number or a boolean, as text.
pub(super) fn as_text(value: &Value) -> Option<Cow<'_, str>> {
    match value {
        Value::String(text) => Some(text.into()),
        Value::Bool(flag) => Some(flag.to_string().into()),
        Value::Number(number) if number.is_f64() => number.as_f64().map(|float| float.to_string().into()),
        Value::Number(number) => Some(number.to_string().into()),
        _ => None,
    }
}

/// Returns a list's element. A negative index counts from the end.
pub(super) fn element(items: &[Value], index: i64) -> Option<&Value> {
    let distance = usize::try_from(index.unsigned_abs()).ok()?;
    items.get(if index < 0 { items.len().checked_sub(distance)? } else { distance })
}

/// Compares as JSON does, where `1` and `1.0` are the same.
pub fn equal(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Number(left), Value::Number(right)) => order_numbers(left, right).is_eq(),
        (Value::Array(left), Value::Array(right)) => {
            left.len() == right.len() && left.iter().zip(right).all(|(left, right)| equal(left, right))
        }
        (Value::Object(left), Value::Object(right)) => {
            left.len() == right.len()
                && left.iter().all(|(key, left)| right.get(key).is_some_and(|right| equal(left, right)))
        }
        _ => left == right,
    }
}

/// Only two numbers, or two texts, have an order.
pub(super) fn order(left: &Value, right: &Value) -> Option<Ordering> {
    match (left, right) {
        (Value::Number(left), Value::Number(right)) => Some(order_numbers(left, right)),
        (Value::String(left), Value::String(right)) => Some(left.cmp(right)),
        _ => None,
    }
}

fn order_numbers(left: &Number, right: &Number) -> Ordering {
    // Large integers share a float, so their exact values break the tie.
    let key = |number: &Number| {
        let float = number.as_f64().unwrap_or_default();
        (float, number.as_i128().unwrap_or(float as i128))
    };
    key(left).partial_cmp(&key(right)).unwrap_or(Ordering::Equal)
}

/// Estimates the bytes that a copy of the value takes.
pub(super) fn weight(value: &Value) -> usize {
    NODE_BYTES
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(weight).sum(),
            Value::Object(map) => map.iter().map(|(key, value)| key.len() + weight(value)).sum(),
            _ => 0,
        }
}

/// Returns the work of one scan of the value's top level.
pub(super) fn breadth(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len() / NODE_BYTES,
        Value::Array(items) => items.len(),
        Value::Object(map) => map.len(),
        _ => 0,
    }
}

/// Two values that differ in type or length are told apart at once.
pub(super) fn comparison_work(left: &Value, right: &Value) -> usize {
    let may_be_equal =
        std::mem::discriminant(left) == std::mem::discriminant(right) && breadth(left) == breadth(right);
    if may_be_equal { weight(right) / NODE_BYTES } else { breadth(left).min(breadth(right)) }
}
