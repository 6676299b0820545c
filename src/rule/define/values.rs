//! Does to a value what the API server does with a CRD's schema: fills in defaults, and finds what does not fit.
//! Formats and CEL rules are left to the server.

use std::fmt;

use regex::Regex;
use serde_json::Value;

use super::PRESERVE;
use crate::object::items;

/// A violation names no value, since one may be secret.
#[derive(PartialEq, Eq)]
pub struct Violation {
    /// The path is empty for the value as a whole.
    pub path: String,
    cause: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path.trim_start_matches('.') {
            "" => write!(f, "it {}", self.cause),
            path => write!(f, "`{path}` {}", self.cause),
        }
    }
}

pub fn fill_defaults(schema: &Value, value: &mut Value) {
    match value {
        _ if schema.is_null() => {}
        Value::Object(map) => {
            for (name, field) in schema["properties"].as_object().into_iter().flatten() {
                if map.get(name).is_some_and(Value::is_null) && field["nullable"] != true {
                    map.remove(name);
                }
                if let Some(default) = field.get("default") {
                    map.entry(name).or_insert_with(|| default.clone());
                }
            }
            map.iter_mut().for_each(|(name, value)| fill_defaults(field_of(schema, name), value));
        }
        Value::Array(list) => list.iter_mut().for_each(|item| fill_defaults(&schema["items"], item)),
        _ => {}
    }
}

fn field_of<'a>(schema: &'a Value, name: &str) -> &'a Value {
    schema["properties"].get(name).unwrap_or(&schema["additionalProperties"])
}

/// A field that `schema` lacks does not count if it only holds its default from the `earlier` schema.
pub fn violations(schema: &Value, earlier: &Value, value: &Value) -> Vec<Violation> {
    let mut found = Vec::new();
    visit(schema, earlier, value, "", &mut found);
    found
}

fn visit(schema: &Value, earlier: &Value, value: &Value, path: &str, found: &mut Vec<Violation>) {
    if let Some(cause) = misfit(schema, value) {
        return found.push(Violation { path: path.into(), cause });
    }
    for (index, item) in items(value).iter().enumerate().filter(|_| schema["items"].is_object()) {
        visit(&schema["items"], &earlier["items"], item, &format!("{path}[{index}]"), found);
    }
    let Some(map) = value.as_object() else { return };
    for name in
        items(&schema["required"]).iter().filter_map(Value::as_str).filter(|name| !map.contains_key(*name))
    {
        found.push(Violation { path: format!("{path}.{name}"), cause: "is required".into() });
    }
    let is_open = schema[PRESERVE] == true || schema["additionalProperties"] == true;
    for (name, value) in map {
        let (field, earlier, path) =
            (field_of(schema, name), field_of(earlier, name), format!("{path}.{name}"));
        if field.is_object() {
            visit(field, earlier, value, &path, found);
        } else if !is_open && !is_default(earlier, value) {
            found.push(Violation { path, cause: "is not in the schema, and would be dropped".into() });
        }
    }
}

fn is_default(schema: &Value, value: &Value) -> bool {
    schema.get("default").cloned().is_some_and(|mut default| {
        fill_defaults(schema, &mut default);
        default == *value
    })
}

/// Returns what is wrong with the value itself, whatever it holds.
fn misfit(schema: &Value, value: &Value) -> Option<String> {
    let is_whole = value.as_f64().is_some_and(|number| number.fract() == 0.0);
    let (fits, wanted) = match schema["type"].as_str() {
        _ if value.is_null() => return None,
        _ if schema["x-kubernetes-int-or-string"] == true => {
            (is_whole || value.is_string(), "an integer or a string")
        }
        Some("string") => (value.is_string(), "a string"),
        Some("integer") => (is_whole, "an integer"),
        Some("number") => (value.is_number(), "a number"),
        Some("boolean") => (value.is_boolean(), "a boolean"),
        Some("array") => (value.is_array(), "an array"),
        Some("object") => (value.is_object(), "an object"),
        _ => (true, ""),
    };
    if !fits {
        return Some(format!("is not {wanted}"));
    }
    let is_same = |choice: &Value| choice == value || value.is_number() && choice.as_f64() == value.as_f64();
    if schema["enum"].as_array().is_some_and(|choices| !choices.iter().any(is_same)) {
        return Some("is not in `enum`".into());
    }
    let (size, [least, most]) = match value {
        Value::Number(number) => (number.as_f64()?, ["minimum", "maximum"]),
        Value::String(text) => (text.chars().count() as f64, ["minLength", "maxLength"]),
        Value::Array(list) => (list.len() as f64, ["minItems", "maxItems"]),
        Value::Object(map) => (map.len() as f64, ["minProperties", "maxProperties"]),
        _ => return None,
    };
    let excludes = |bound: f64, key: &str| size == bound && schema[key] == true;
    if schema[least].as_f64().is_some_and(|bound| size < bound || excludes(bound, "exclusiveMinimum")) {
        return Some(format!("is below `{least}`"));
    }
    if schema[most].as_f64().is_some_and(|bound| size > bound || excludes(bound, "exclusiveMaximum")) {
        return Some(format!("is above `{most}`"));
    }
    let (pattern, text) = (schema["pattern"].as_str()?, value.as_str()?);
    (!Regex::new(pattern).ok()?.is_match(text)).then(|| "does not match `pattern`".into())
}
