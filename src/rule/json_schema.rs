//! The JSON Schema of a rule file, for editors. It is made from the tables that the loader reads.

use serde_json::{Map, Value, json};

use super::define::format::{FIELD, TYPES};
use super::format::{ASSERTION, DOCUMENT, LIBRARY, TARGET};
use super::keys::{Key, Shape};

pub fn json_schema() -> Value {
    let mut schema = fields(DOCUMENT, false);
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "krule Rule".into();
    schema["description"] = "One controller: a parent kind, and what must exist for each parent.".into();

    // The tables cannot say that a shape holds itself, or that it has two forms.
    let field = link("field");
    let mut described = fields(FIELD, false);
    for key in ["items", "values"] {
        described["properties"][key]["allOf"] = json!([field]);
    }
    let type_name = json!({"anyOf": [{"enum": TYPES}, {"type": "string"}]});
    described["properties"]["type"] =
        json!({"description": described["properties"]["type"]["description"], "allOf": [type_name]});
    described["properties"]["fields"]["additionalProperties"] = field.clone();
    let spec = &mut schema["properties"]["spec"]["properties"];
    for key in ["spec", "types"] {
        spec["parent"]["properties"]["define"]["properties"][key]["additionalProperties"] = field.clone();
    }
    let former =
        &mut spec["parent"]["properties"]["define"]["properties"]["formerVersions"]["additionalProperties"];
    (former["type"], former["properties"]["spec"]["additionalProperties"]) =
        (json!(["object", "null"]), field.clone());
    spec["calls"]["additionalProperties"]["properties"]["once"]["type"] = json!(["object", "boolean"]);
    spec["checks"]["additionalProperties"]["properties"]["assert"]["items"] = link("assertion");
    spec["rollout"]["type"] = json!(["object", "boolean", "string"]);
    for section in ["patches", "deletes"] {
        let target = &mut spec[section]["additionalProperties"]["properties"]["target"];
        target["anyOf"] = json!([{"enum": ["parent"]}, fields(TARGET, false)]);
    }
    // A file may hold libraries too, and only the `spec` of one differs from a rule's.
    let library = fields(LIBRARY, false);
    schema["properties"]["kind"]["enum"] = json!(["Rule", super::library::KIND]);
    let spec = &mut schema["properties"]["spec"];
    spec["properties"]["templates"] = library["properties"]["spec"]["properties"]["templates"].clone();
    let required = spec.as_object_mut().and_then(|spec| spec.remove("required"));
    let only = |key: &str, mut demand: Value, description: &str| {
        demand["description"] = description.into();
        json!({"properties": {key: demand}})
    };
    schema["if"] = only("kind", json!({"const": "Rule"}), "Marks this document as a rule or a library.");
    let of_rule = json!({"required": required, "not": {"required": ["templates"]}});
    schema["then"] = only("spec", of_rule, "What the controller does.");
    schema["else"] = only(
        "spec",
        json!({"required": ["templates"], "propertyNames": {"enum": ["language", "templates"]}}),
        "What the library holds.",
    );
    let mut assertion = fields(ASSERTION, false);
    assertion["description"] = "One thing that must hold, or a group of those.".into();
    assertion["properties"]["assert"]["items"] = link("assertion");
    schema["definitions"] = json!({
        "assertion": assertion,
        "field": {
            "description": "A type, a list of one field for an array of those, or a field in full.",
            "anyOf": [type_name, {"type": "array", "items": field, "minItems": 1, "maxItems": 1}, described],
        },
        "template": {
            "description": "A template, or a map with a directive such as `$if`.",
            "anyOf": [
                {"type": "string", "pattern": "[{$]\\{"},
                {"type": "object", "not": {"propertyNames": {"pattern": "^[^$]"}}},
            ],
        },
    });
    schema
}

pub fn json_schema_of(keys: &[Key]) -> Value {
    fields(keys, false)
}

fn link(name: &str) -> Value {
    json!({"$ref": format!("#/definitions/{name}")})
}

/// `in_call` says that these are a connector's arguments, where a template may stand for anything.
fn fields(keys: &[Key], in_call: bool) -> Value {
    let describe = |key: &Key| {
        let is_connector = super::format::CONNECTORS.iter().any(|(name, _)| *name == key.name);
        let mut schema = shape(&key.shape, in_call || is_connector);
        schema["description"] = key.doc.into();
        (key.name.to_owned(), schema)
    };
    let properties: Map<String, Value> = keys.iter().map(describe).collect();
    let mut schema = json!({"type": "object", "properties": properties, "additionalProperties": false});
    let required: Vec<&str> = keys.iter().filter(|key| key.required).map(|key| key.name).collect();
    if !required.is_empty() {
        schema["required"] = required.into();
    }
    schema
}

fn shape(of: &Shape, in_call: bool) -> Value {
    let literal = match of {
        Shape::Any => return json!({}),
        Shape::Test => return json!({"type": ["boolean", "string"]}),
        Shape::Text if in_call => json!({"type": ["string", "number", "boolean"]}),
        Shape::Text => json!({"type": "string"}),
        Shape::Boolean => json!({"type": "boolean"}),
        Shape::Integer => json!({"type": "integer"}),
        Shape::Duration => json!({"type": "string", "pattern": "^([0-9.]+(ns|us|µs|ms|s|m|h|d))+$"}),
        Shape::OneOf(words) => json!({"enum": words}),
        Shape::List(item) => json!({"type": "array", "items": shape(item, in_call)}),
        Shape::Map(value) => json!({"type": "object", "additionalProperties": shape(value, in_call)}),
        Shape::Fields(keys) => fields(keys, in_call),
        Shape::Open(keys) => {
            let mut schema = fields(keys, in_call);
            schema["additionalProperties"] = true.into();
            schema
        }
    };
    let is_scalar = matches!(of, Shape::Text | Shape::Boolean | Shape::Integer | Shape::Duration);
    if in_call || is_scalar {
        json!({"anyOf": [literal, link("template")]})
    } else if matches!(of, Shape::Map(Shape::Any)) {
        json!({"type": ["object", "string"]})
    } else {
        literal
    }
}
