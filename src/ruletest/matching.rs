//! Compares a value with an expectation that may spell out only a part of it.

use regex::Regex;
use serde_json::{Map, Value};

use crate::object::items;
use crate::yaml::Node;

/// Returns what `actual` has where `expected` looks, in the expectation's own shape. It equals `expected` exactly
/// when the expectation holds; otherwise it is the other side of the diff, and what `--update` records.
pub fn narrow(actual: &Value, expected: &Value) -> Value {
    match (actual, expected) {
        (_, Value::Object(wanted)) if operator(wanted).is_some() => match operator(wanted) {
            Some((name, operand)) if holds(name, operand, actual) => expected.clone(),
            Some((name @ "$exactly", _)) => Value::from_iter([(name, actual.clone())]),
            _ => actual.clone(),
        },
        (Value::Object(_), Value::Object(wanted)) => {
            wanted.iter().map(|(key, wanted)| (key.clone(), narrow(&actual[key], wanted))).collect()
        }
        (Value::Array(list), Value::Object(wanted)) if !wanted.is_empty() => {
            let named = |key: &str| list.iter().find(|item| item["name"] == key || item["type"] == key);
            let part = |(key, wanted): (&String, _)| {
                (key.clone(), narrow(named(key).unwrap_or(&Value::Null), wanted))
            };
            wanted.iter().map(part).collect()
        }
        // To say that a field is absent, it is enough that its map is.
        (Value::Null, Value::Object(wanted))
            if !wanted.is_empty() && wanted.values().all(|wanted| narrow(actual, wanted) == *wanted) =>
        {
            expected.clone()
        }
        (Value::Array(list), Value::Array(wanted)) => {
            let part = |(at, item): (usize, &Value)| {
                wanted.get(at).map_or_else(|| item.clone(), |wanted| narrow(item, wanted))
            };
            list.iter().enumerate().map(part).collect()
        }
        (Value::Number(a), Value::Number(b)) if a.is_f64() != b.is_f64() && a.as_f64() == b.as_f64() => {
            expected.clone()
        }
        _ => actual.clone(),
    }
}

fn operator(map: &Map<String, Value>) -> Option<(&str, &Value)> {
    let (name, operand) = map.iter().next().filter(|_| map.len() == 1)?;
    ["$exactly", "$contains", "$matches"].contains(&name.as_str()).then_some((name, operand))
}

fn holds(operator: &str, operand: &Value, actual: &Value) -> bool {
    match (operator, actual, operand) {
        ("$exactly", ..) => actual == operand,
        ("$contains", Value::String(text), Value::String(part)) => text.contains(part),
        ("$contains", ..) => items(actual).iter().any(|item| narrow(item, operand) == *operand),
        ("$matches", Value::String(text), Value::String(pattern)) => {
            Regex::new(pattern).is_ok_and(|pattern| pattern.is_match(text))
        }
        _ => false,
    }
}

pub fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

pub fn text_of(node: &Node) -> String {
    as_text(&node.to_value())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::yaml::from_str;

    #[test]
    fn an_expectation_holds_only_as_written() {
        let actual =
            from_str("{a: 1, text: hello, map: {b: 2, c: 3}, list: [{name: x, v: 1}, {type: z}]}").unwrap();
        for (expected, holds) in [
            ("{a: 1, map: {b: 2}}", true),
            ("{a: '1'}", false),
            ("{a: null}", false),
            ("{other: null, deep: {er: null}}", true),
            ("{other: {}}", false),
            ("{other: []}", false),
            ("{map: {$exactly: {b: 2}}}", false),
            ("{map: {$exactly: {b: 2, c: 3}}}", true),
            ("{list: [{v: 1}, {}]}", true),
            ("{list: [{v: 1}]}", false),
            ("{list: {x: {v: 1}, z: {}, w: null}}", true),
            ("{list: {x: {v: 2}}}", false),
            ("{list: {$contains: {type: z}}}", true),
            ("{text: {$contains: ell}}", true),
            ("{text: {$matches: ^ell}}", false),
            ("{other: {$matches: ''}}", false),
        ] {
            let wanted = from_str(expected).unwrap();
            let narrowed = narrow(&actual, &wanted);
            assert_eq!(narrowed == wanted, holds, "{expected}");
            assert_eq!(narrow(&actual, &narrowed), narrowed, "what is recorded for {expected} must hold");
        }
    }
}
