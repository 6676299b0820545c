//! Does to a value what the API server does with a CRD's schema: fills in defaults, and finds what does not fit.
//! Its CEL rules have [a module of their own](super::verdicts).

use std::collections::HashSet;
use std::fmt;

use serde_json::{Value, json};

use super::PRESERVE;
use crate::expr::functions::misfit_of_format;
use crate::expr::matches_schema_pattern;
use crate::object::items;

const REQUIRED: &str = "is required";
const UNLIKE: &str = "is not";

/// A violation names no value, since one may be secret.
#[derive(PartialEq, Eq)]
pub struct Violation {
    /// The path is empty for the value as a whole.
    pub path: String,
    pub(super) cause: String,
}

impl Violation {
    pub fn is_absence(&self) -> bool {
        self.cause == REQUIRED
    }

    /// Tells whether the value has another type, format or choice than its field, and does not merely pass a bound.
    pub fn is_of_kind(&self) -> bool {
        self.cause.starts_with(UNLIKE)
    }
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
    fill_defaults_while(schema, value, &|_, _| Some(()));
}

/// Defaults inside a default's list multiply. So this asks at each value, with its schema, whether to go on.
pub(super) fn fill_defaults_while(
    schema: &Value,
    value: &mut Value,
    goes_on: &impl Fn(&Value, &Value) -> Option<()>,
) -> Option<()> {
    goes_on(schema, value)?;
    match value {
        Value::Object(map) => {
            for (name, field) in schema["properties"].as_object().into_iter().flatten() {
                if map.get(name).is_some_and(Value::is_null) && field["nullable"] != true {
                    map.remove(name);
                }
                if let Some(default) = field.get("default") {
                    map.entry(name).or_insert_with(|| default.clone());
                }
            }
            map.iter_mut()
                .try_for_each(|(name, value)| fill_defaults_while(field_of(schema, name), value, goes_on))
        }
        Value::Array(list) => {
            list.iter_mut().try_for_each(|item| fill_defaults_while(&schema["items"], item, goes_on))
        }
        _ => Some(()),
    }
}

/// Makes a double of each whole number in the spec whose field is a `number`. JSON spells `2.0` as `2`, and CEL would divide
/// that as an integer.
pub fn mark_fractions(schema: &Value, object: &mut Value) {
    object.get_mut("spec").into_iter().for_each(|spec| mark_numbers(field_of(schema, "spec"), spec));
}

/// Does the same in all of a value.
pub fn mark_numbers(schema: &Value, value: &mut Value) {
    match value {
        _ if !schema.is_object() => {}
        Value::Number(number) if schema["type"] == "number" => *value = number.as_f64().into(),
        Value::Object(map) => {
            map.iter_mut().for_each(|(name, value)| mark_numbers(field_of(schema, name), value))
        }
        Value::Array(list) => list.iter_mut().for_each(|item| mark_numbers(&schema["items"], item)),
        _ => {}
    }
}

/// Keeps of a schema only what [`mark_numbers`] needs, which for most kinds is null.
pub fn numbers_in(schema: &Value) -> Value {
    if schema["type"] == "number" {
        return json!({"type": "number"});
    }
    let some = |(key, inner): (&str, Value)| {
        (!inner.is_null() && inner != json!({})).then(|| (key.to_owned(), inner))
    };
    let fields = schema["properties"].as_object().into_iter().flatten();
    let fields: Value = fields.filter_map(|(name, field)| some((name, numbers_in(field)))).collect();
    let each = ["items", "additionalProperties"]
        .into_iter()
        .filter_map(|key| Some((key, numbers_in(schema.get(key)?))));
    let kept: Value = each.chain([("properties", fields)]).filter_map(some).collect();
    if kept == json!({}) { Value::Null } else { kept }
}

/// Drops the fields that the schema lacks.
pub fn prune(schema: &Value, value: &mut Value) {
    match value {
        _ if !schema.is_object() => {}
        Value::Object(map) => {
            map.retain(|name, _| is_open(schema) || field_of(schema, name).is_object());
            map.iter_mut().for_each(|(name, value)| prune(field_of(schema, name), value));
        }
        Value::Array(list) => list.iter_mut().for_each(|item| prune(&schema["items"], item)),
        _ => {}
    }
}

/// A schema with no type is a branch of `anyOf` or the like, which says nothing of the other fields.
pub fn is_open(schema: &Value) -> bool {
    schema[PRESERVE] == true || schema["additionalProperties"] == true || schema["type"].is_null()
}

pub fn field_of<'a>(schema: &'a Value, name: &str) -> &'a Value {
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
        let (each, path) = (&schema["items"], format!("{path}[{index}]"));
        // The server drops a field that is null, but it cannot drop an item.
        match item.is_null()
            && each["type"].is_string()
            && each["nullable"] != true
            && each.get("default").is_none()
        {
            true => found.push(Violation { path, cause: "is null".into() }),
            false => visit(each, &earlier["items"], item, &path, found),
        }
    }
    let Some(map) = value.as_object() else { return };
    for name in
        items(&schema["required"]).iter().filter_map(Value::as_str).filter(|name| !map.contains_key(*name))
    {
        found.push(Violation { path: format!("{path}.{name}"), cause: REQUIRED.into() });
    }
    // The server handles the envelope of an object itself, whatever a CRD says of it.
    let is_object =
        path.is_empty() && map.contains_key("kind") || schema["x-kubernetes-embedded-resource"] == true;
    let is_envelope = |name: &str| is_object && ["apiVersion", "kind", "metadata"].contains(&name);
    for (name, value) in map.iter().filter(|(name, _)| !is_envelope(name)) {
        let (field, earlier, path) =
            (field_of(schema, name), field_of(earlier, name), format!("{path}.{name}"));
        if field.is_object() {
            visit(field, earlier, value, &path, found);
        } else if !is_open(schema) && !is_default(earlier, value) {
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

fn misfit_in_branches(schema: &Value, value: &Value) -> Option<&'static str> {
    let fits = |branch: &&Value| violations(branch, &Value::Null, value).is_empty();
    let fitting = |key: &str| {
        schema[key].as_array().map(|branches| (branches.iter().filter(fits).count(), branches.len()))
    };
    [
        (fitting("allOf").is_some_and(|(fitting, all)| fitting < all), "does not fit `allOf`"),
        (fitting("anyOf").is_some_and(|(fitting, _)| fitting == 0), "fits nothing in `anyOf`"),
        (fitting("oneOf").is_some_and(|(fitting, _)| fitting != 1), "does not fit exactly one of `oneOf`"),
        (schema.get("not").filter(fits).is_some(), "is ruled out by `not`"),
    ]
    .into_iter()
    .find_map(|(fails, cause)| fails.then_some(cause))
}

fn misfit_in_form(schema: &Value, value: &Value) -> Option<&'static str> {
    match value {
        Value::Number(number) => {
            let quotient = number.as_f64()? / schema["multipleOf"].as_f64()?;
            ((quotient - quotient.round()).abs() > 1e-9).then_some("does not fit `multipleOf`")
        }
        Value::Array(list) if matches!(schema["x-kubernetes-list-type"].as_str(), Some("set" | "map")) => {
            (list.iter().map(|item| identity_in(schema, item)).collect::<HashSet<Value>>().len() < list.len())
                .then_some("holds an item twice")
        }
        _ => None,
    }
}

/// Returns what tells an item from the others in a list of this schema.
pub fn identity_in(list: &Value, item: &Value) -> Value {
    match items(&list["x-kubernetes-list-map-keys"]) {
        [] => item.clone(),
        keys => keys.iter().filter_map(Value::as_str).map(|key| item[key].clone()).collect(),
    }
}

/// Returns what the value should be, if it has another type.
pub fn misfit_of_type(schema: &Value, value: &Value) -> Option<&'static str> {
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
    (!fits).then_some(wanted)
}

/// Returns what is wrong with the value itself, whatever it holds.
fn misfit(schema: &Value, value: &Value) -> Option<String> {
    if value.is_null() {
        return None;
    }
    if let Some(wanted) = misfit_of_type(schema, value) {
        return Some(format!("{UNLIKE} {wanted}"));
    }
    let is_same = |choice: &Value| choice == value || value.is_number() && choice.as_f64() == value.as_f64();
    if schema["enum"].as_array().is_some_and(|choices| !choices.iter().any(is_same)) {
        return Some(format!("{UNLIKE} in `enum`"));
    }
    if let Some(cause) = misfit_in_branches(schema, value).or_else(|| misfit_in_form(schema, value)) {
        return Some(cause.into());
    }
    if let Some(wanted) = schema["format"]
        .as_str()
        .zip(value.as_str())
        .and_then(|(format, text)| misfit_of_format(format, text))
    {
        return Some(format!("{UNLIKE} {wanted}"));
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
    (!matches_schema_pattern(pattern, text)?).then(|| "does not match `pattern`".into())
}
