//! Keeps of an OpenAPI schema only what it says of merging.

use serde_json::{Map, Value, json};

/// Returns what an OpenAPI schema says of merging, or null for nothing. A `$ref` leads into `types`, and stays a name.
pub fn distil(schema: &Value, types: &Value) -> Value {
    if schema["x-kubernetes-map-type"] == "atomic" {
        return json!({"atomic": true});
    }
    if let Some(name) = reference(schema) {
        return short_name(name).into();
    }
    let mut node = match (schema["type"].as_str(), schema["x-kubernetes-list-type"].as_str()) {
        (Some("array"), Some("set")) => json!({"set": true}),
        (Some("array"), Some("map")) => {
            let item = reference(&schema["items"]).map_or(&schema["items"], |name| &types[name]);
            let names = schema["x-kubernetes-list-map-keys"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(Value::as_str);
            // The built-in schemas give every required field its zero value as a default.
            let default = |name| item["properties"][name].get("default").filter(|it| **it != "" && **it != 0);
            let keys: Value = names.map(|name| (name, default(name).cloned())).collect();
            json!({"keys": keys, "each": distil(&schema["items"], types)})
        }
        (Some("object"), _) => {
            let fields = schema["properties"].as_object().into_iter().flatten();
            let fields = fields.map(|(name, field)| (name.clone(), distil(field, types)));
            let fields: Map<_, _> = fields.filter(|(_, field)| !field.is_null()).collect();
            let fields = Some(fields).filter(|fields| !fields.is_empty());
            json!({"fields": fields, "each": distil(&schema["additionalProperties"], types)})
        }
        _ => json!({}),
    };
    node.as_object_mut().into_iter().for_each(|node| node.retain(|_, part| !part.is_null()));
    if node == json!({}) { Value::Null } else { node }
}

fn reference(schema: &Value) -> Option<&str> {
    schema["$ref"].as_str().or(schema["allOf"][0]["$ref"].as_str())?.rsplit('/').next()
}

/// Returns a type's group, version and name, such as `core.v1.PodSpec`.
pub fn short_name(name: &str) -> &str {
    name.rmatch_indices('.').nth(2).map_or(name, |(at, _)| &name[at + 1..])
}
