//! Makes the CRD that a rule's `parent.define` asks for.

use serde_json::{Map, Value, json};

use super::model::Schema;
use super::types::Types;
use super::{Catalog, in_spec, openapi};
use crate::expr::Language;
use crate::object::tracking;
use crate::rule::Rule;
use crate::rule::define::conversion::{DECLARATION, paths};
use crate::rule::define::scale::Scale;
use crate::rule::define::validations::spell_out_defaults;
use crate::rule::define::versions::FormerVersion;
use crate::rule::define::{Column, Definition, PRESERVE};
use crate::yaml::{Diagnostic, Entry, Node, suggest};

/// On a CRD, this label names the rule that may change it.
pub const DEFINED_BY_LABEL: &str = "krule.dev/defined-by";

/// Returns the CustomResourceDefinition of the rule's parent, if the rule defines it. Its first version is the rule's own. It
/// names no webhook, since only an engine knows its address.
pub fn definition(rule: &Rule) -> Option<Value> {
    let (kind, define) = (&rule.parent.kind, rule.parent.definition.as_ref()?);
    let status = status(rule, define);
    let schema = served_schema(&define.schema, &status)?;
    let columns = columns(rule, define, &schema);
    let mut versions = vec![version(kind.version(), schema, columns.clone(), define.scale.as_ref())];
    versions[0]["storage"] = true.into();
    versions
        .extend(define.former.iter().filter_map(|former| former_version(former, define, &status, &columns)));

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
        "versions": versions,
    });
    let (mut labels, mut annotations) = (define.labels.clone(), define.annotations.clone());
    if define.needs_webhook() {
        let former: Value =
            define.former.iter().map(|it| (it.name.clone(), it.declaration.clone())).collect();
        let language = if rule.language == Language::Cel { "cel" } else { "handlebars" };
        let declaration = json!({"current": kind.version(), "language": language, "formerVersions": former});
        annotations.insert(DECLARATION.into(), declaration.to_string().into());
    }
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

fn served_schema(schema: &Value, status: &Value) -> Option<Value> {
    let mut schema = schema.clone();
    schema.get_mut("properties")?.as_object_mut()?.entry("status").or_insert_with(|| status.clone());
    spell_out_defaults(&mut schema);
    Some(schema)
}

fn version(name: &str, schema: Value, columns: Vec<Value>, scale: Option<&Scale>) -> Value {
    let mut subresources = json!({"status": {}});
    scale.iter().for_each(|scale| subresources["scale"] = scale.subresource());
    json!({
        "name": name,
        "served": true,
        "storage": false,
        "subresources": subresources,
        "additionalPrinterColumns": columns,
        "schema": {"openAPIV3Schema": schema},
    })
}

fn former_version(
    former: &FormerVersion,
    define: &Definition,
    status: &Value,
    columns: &[Value],
) -> Option<Value> {
    let (mut status, mut columns) = (status.clone(), columns.to_vec());
    // A conversion may give any field of the status another name or type. So may the rule as it was in that version.
    status["properties"].as_object_mut()?.retain(|name, _| name == "conditions");
    for column in &mut columns {
        column["jsonPath"] = former.path_of(column["jsonPath"].as_str()?).into();
    }
    let scale = former.scale(define.scale.as_ref());
    let mut version = version(&former.name, served_schema(&former.schema, &status)?, columns, scale.as_ref());
    version["served"] = former.is_served.into();
    if let Some(warning) = &former.deprecation {
        version["deprecated"] = true.into();
        if !warning.is_empty() {
            version["deprecationWarning"] = warning.as_str().into();
        }
    }
    Some(version)
}

/// Reports a path into the status that names a field which the rule does not write.
pub(super) fn check_status_paths(rule: &Rule) -> Vec<Diagnostic> {
    let Some(define) =
        rule.parent.definition.as_ref().filter(|it| it.schema["properties"]["status"].is_null())
    else {
        return Vec::new();
    };
    let below = |key: &str| in_spec(rule, &["parent", "define", key]).map_or(&[][..], Node::entries);
    let renamed = below("formerVersions")
        .iter()
        .filter_map(|version| version.value.get("renamed"))
        .flat_map(Node::entries);
    let mistake = |Entry { key, value, .. }: &Entry, typed: bool| {
        let path = paths::parse(value.as_str()?).filter(|path| path.len() > 1 && path[0] == "status")?;
        let fields = status(rule, define)["properties"].take();
        let Some(field) = fields.get(&path[1]) else {
            let known = fields.as_object().into_iter().flat_map(Map::keys).map(String::as_str);
            let help = suggest(&path[1], known).unwrap_or_else(|| "add it to `status.fields`".into());
            return Some(
                Diagnostic::new(value.span, format!("the rule writes no `status.{}`", path[1])).help(help),
            );
        };
        let (wanted, help) = match key.as_str() {
            "selector" => ("string", "write the selector as text, as in `app=web`"),
            _ => ("integer", "write the number of replicas in it"),
        };
        let is_unfit = typed && path.len() == 2 && field.get("type").is_some_and(|found| found != wanted);
        is_unfit
            .then(|| Diagnostic::new(value.span, format!("this field's type is not `{wanted}`")).help(help))
    };
    let scaled = below("scale").iter().filter_map(|entry| mistake(entry, true));
    scaled.chain(renamed.filter_map(|entry| mistake(entry, false))).collect()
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
