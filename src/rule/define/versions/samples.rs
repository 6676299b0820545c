//! Makes up objects for a schema, from the values that are sure to be sensible. Free text is not, since a template may parse it.

use serde_json::{Map, Value, json};

use crate::object::items;

/// Together, so many samples try the choices of an `enum` of usual size.
pub const COUNT: usize = 12;

/// The first sample has the defaults.
pub fn sample(schema: &Value, number: usize) -> Option<Value> {
    let choices = items(&schema["enum"]);
    match (schema["type"].as_str(), schema.get("default")) {
        (Some("object"), _) => {
            let fields = schema["properties"].as_object().into_iter().flatten();
            let fields = fields.filter_map(|(name, field)| Some((name.clone(), sample(field, number)?)));
            Some(fields.collect::<Map<_, _>>().into())
        }
        (Some("array"), _) => Some(json!([sample(&schema["items"], number)?])),
        (_, Some(default)) if number == 0 => Some(default.clone()),
        _ if !choices.is_empty() => choices.get(number % choices.len()).cloned(),
        (Some("boolean"), _) => Some((number % 2 == 1).into()),
        (Some("integer"), _)
            if ["multipleOf", "exclusiveMinimum", "exclusiveMaximum"]
                .iter()
                .all(|key| schema[key].is_null()) =>
        {
            let value = schema["minimum"].as_i64().unwrap_or(1).saturating_add(number.try_into().ok()?);
            Some(value.min(schema["maximum"].as_i64().unwrap_or(i64::MAX)).into())
        }
        (_, default) => default.cloned(),
    }
}
