//! The paths that name fields in a conversion, such as `spec.ports[].number`.

use serde_json::Value;

use crate::rule::define::values::field_of;

/// This step goes into every item of a list, or every value of a map.
pub const EACH: &str = "[]";

pub type FieldPath = Vec<String>;

pub fn parse(text: &str) -> Option<FieldPath> {
    let text = text.trim_start_matches(['$', '.']).replace("[*]", EACH).replace(EACH, ".[]");
    let is_plain = |step: &str| step == EACH || !step.is_empty() && !step.contains(['[', ']', ' ', '*']);
    text.split('.').map(|step| is_plain(step).then(|| step.into())).collect()
}

pub fn show(path: &[String]) -> String {
    path.join(".").replace(".[]", EACH)
}

/// Tells whether `inner` is the field that `path` names, or lies in it.
pub fn leads_into(path: &[String], inner: &[String]) -> bool {
    path.len() <= inner.len() && path.iter().zip(inner).all(|(step, other)| step == other || step == EACH)
}

/// Splits a path after its last [`EACH`].
pub fn split_at_item(path: &[String]) -> (&[String], &[String]) {
    path.split_at(path.iter().rposition(|step| step == EACH).map_or(0, |at| at + 1))
}

pub fn for_each(value: &mut Value, path: &[String], visit: &mut dyn FnMut(&mut Value)) {
    let Some((step, rest)) = path.split_first() else { return visit(value) };
    match value {
        Value::Array(list) if step == EACH => list.iter_mut().for_each(|item| for_each(item, rest, visit)),
        Value::Object(map) if step == EACH => map.values_mut().for_each(|item| for_each(item, rest, visit)),
        _ => value.get_mut(step).into_iter().for_each(|field| for_each(field, rest, visit)),
    }
}

/// Goes into the first item of each list, and gives null for a field that is missing.
pub fn first_at<'a>(value: &'a Value, path: &[String]) -> &'a Value {
    path.iter().fold(value, |value, step| if step == EACH { &value[0] } else { &value[step] })
}

/// Gives null for a field that the schema does not describe.
pub fn schema_at<'a>(schema: &'a Value, path: &[String]) -> &'a Value {
    path.iter().fold(schema, |schema, step| match schema.get("items") {
        Some(item) if step == EACH => item,
        _ => field_of(schema, step),
    })
}

pub fn schema_at_mut<'a>(schema: &'a mut Value, path: &[String]) -> Option<&'a mut Value> {
    path.iter().try_fold(schema, |schema, step| match step.as_str() {
        EACH if schema.get("items").is_some() => schema.get_mut("items"),
        EACH => schema.get_mut("additionalProperties"),
        name => schema.get_mut("properties")?.get_mut(name),
    })
}

/// Lists the fields that a schema describes, each before those in it.
pub fn fields_of(schema: &Value) -> Vec<(FieldPath, &Value)> {
    let (mut found, mut open) = (Vec::new(), vec![(Vec::new(), schema)]);
    while let Some((path, schema)) = open.pop() {
        let named = schema["properties"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, field)| (name.as_str(), field));
        let each = ["items", "additionalProperties"].map(|key| (EACH, &schema[key]));
        let inner = named.chain(each).filter(|(_, field)| field.is_object());
        open.extend(inner.rev().map(|(step, field)| ([path.as_slice(), &[step.into()]].concat(), field)));
        found.extend((!path.is_empty()).then_some((path, schema)));
    }
    found
}
