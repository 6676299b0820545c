//! Makes the CRD that a rule's `parent.define` asks for.

use serde_json::{Map, Value, json};

use super::model::Schema;
use super::types::Types;
use super::{Catalog, in_spec, openapi};
use crate::object::tracking;
use crate::rule::Rule;
use crate::rule::define::{Column, Definition, PRESERVE};

/// On a CRD, this label names the rule that may change it.
pub const DEFINED_BY_LABEL: &str = "krule.dev/defined-by";

/// Returns the CustomResourceDefinition of the rule's parent, if the rule defines it.
pub fn definition(rule: &Rule) -> Option<Value> {
    let (kind, define) = (&rule.parent.kind, rule.parent.definition.as_ref()?);
    let mut schema = define.schema.clone();
    let properties = schema.get_mut("properties")?.as_object_mut()?;
    properties.entry("status").or_insert_with(|| status(rule, define));

    let mut names = json!({
        "kind": kind.name(),
        "listKind": format!("{}List", kind.name()),
        "plural": define.plural,
        "singular": kind.name().to_lowercase(),
    });
    for (key, list) in [("shortNames", &define.short_names), ("categories", &define.categories)] {
        if !list.is_empty() {
            names[key] = json!(list);
        }
    }
    let spec = json!({
        "group": kind.group(),
        "scope": if define.namespaced { "Namespaced" } else { "Cluster" },
        "names": names,
        "versions": [{
            "name": kind.api_version().rsplit('/').next(),
            "served": true,
            "storage": true,
            "subresources": {"status": {}},
            "additionalPrinterColumns": columns(rule, define, &schema),
            "schema": {"openAPIV3Schema": schema},
        }],
    });
    let (mut labels, mut annotations) = (define.labels.clone(), define.annotations.clone());
    // The hash must change when one of these is dropped, since nothing else would tell.
    let hashed = if labels.is_empty() && annotations.is_empty() {
        spec.to_string()
    } else {
        json!([spec, labels, annotations]).to_string()
    };
    labels.insert(DEFINED_BY_LABEL.into(), rule.name.as_str().into());
    annotations.insert(tracking::HASH_ANNOTATION.into(), tracking::hash(&hashed).into());
    Some(json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": format!("{}.{}", define.plural, kind.group()),
            "labels": labels,
            "annotations": annotations,
        },
        "spec": spec,
    }))
}

/// The schema of the status stays open, so that other writers' fields, and a newer version of the rule's, are not
/// pruned.
fn status(rule: &Rule, define: &Definition) -> Value {
    let mut catalog = Catalog::default();
    catalog.add(rule.parent.kind.clone(), openapi::of_object(&define.schema, false).unwrap_or(Schema::Any));
    let types = Types::new(rule, &catalog);
    let mut properties = Map::new();
    for (name, tree) in rule.status.iter().flat_map(|status| &status.fields) {
        let node = in_spec(rule, &["status", "fields", name]);
        let schema = node.map_or(Schema::Any, |node| types.value(node, tree, &types.in_status()));
        properties.insert(name.clone(), to_openapi(&schema));
    }
    if rule.cases().next().is_some() {
        let text = json!({"type": "string"});
        let condition = json!({
            "type": "object",
            "required": ["type", "status"],
            "properties": {
                "type": text,
                "status": {"type": "string", "enum": ["True", "False", "Unknown"]},
                "reason": text,
                "message": text,
                "observedGeneration": {"type": "integer", "format": "int64"},
                "lastTransitionTime": {"type": "string", "format": "date-time"},
            },
            PRESERVE: true,
        });
        let conditions = json!({
            "type": "array",
            "items": condition,
            "x-kubernetes-list-type": "map",
            "x-kubernetes-list-map-keys": ["type"],
        });
        properties.insert("conditions".into(), conditions);
    }
    json!({"type": "object", "properties": properties, PRESERVE: true})
}

fn to_openapi(schema: &Schema) -> Value {
    match schema {
        Schema::Boolean => json!({"type": "boolean"}),
        Schema::Integer => json!({"type": "integer"}),
        Schema::Number => json!({"type": "number"}),
        Schema::Text | Schema::Word(_) => json!({"type": "string"}),
        Schema::List(item) => json!({"type": "array", "items": to_openapi(item)}),
        Schema::Map(_) | Schema::Object(_) => json!({"type": "object", PRESERVE: true}),
        Schema::Any | Schema::IntegerOrText | Schema::Quantity => json!({PRESERVE: true}),
    }
}

/// By default, there is one column for each condition. `Age` comes last, as it does for any kind.
fn columns(rule: &Rule, define: &Definition, schema: &Value) -> Vec<Value> {
    let given = |column: &Column| {
        let field = column.path.split('.').skip(1).fold(schema, |schema, key| &schema["properties"][key]);
        let inferred = field["type"].as_str().filter(|name| ["integer", "number", "boolean"].contains(name));
        let shown = column.shown_as.as_deref().or(inferred).unwrap_or("string");
        let mut written = json!({"name": column.name, "jsonPath": column.path, "type": shown});
        for (key, text) in [("description", &column.description), ("format", &column.format)] {
            text.iter().for_each(|text| written[key] = text.as_str().into());
        }
        if column.wide {
            written["priority"] = 1.into();
        }
        written
    };
    let of_condition = |name: &String| {
        let path = format!(".status.conditions[?(@.type==\"{name}\")].status");
        json!({"name": name, "jsonPath": path, "type": "string"})
    };
    let mut columns: Vec<Value> = match &define.columns {
        Some(columns) => columns.iter().map(given).collect(),
        None => rule.status.iter().flat_map(|status| status.conditions.keys()).map(of_condition).collect(),
    };
    if columns.iter().all(|column| column["name"] != "Age") {
        columns.push(json!({"name": "Age", "jsonPath": ".metadata.creationTimestamp", "type": "date"}));
    }
    columns
}
