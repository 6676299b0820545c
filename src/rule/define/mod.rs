//! Compiles `parent.define`: the names, schema and printer columns of a kind that the rule brings with it.

mod fields;
pub mod format;
pub mod values;

use serde_json::{Map, Value, json};

use super::reader::{Reader, given};
use crate::object::Kind;
use crate::yaml::{Node, Span};
use format::{COLUMN, DEFINE};

pub const PRESERVE: &str = "x-kubernetes-preserve-unknown-fields";

pub struct Definition {
    pub span: Span,
    pub plural: String,
    pub namespaced: bool,
    pub short_names: Vec<String>,
    pub categories: Vec<String>,
    pub labels: Map<String, Value>,
    pub annotations: Map<String, Value>,
    /// The `openAPIV3Schema` of a whole object. It has `properties`, though perhaps no `status` among them.
    pub schema: Value,
    pub columns: Option<Vec<Column>>,
}

pub struct Column {
    pub name: String,
    /// The path is in kubectl's spelling, with a leading dot.
    pub path: String,
    pub shown_as: Option<String>,
    pub description: Option<String>,
    pub format: Option<String>,
    pub wide: bool,
}

pub(super) fn compile(reader: &mut Reader, parent: &Node, kind: &Kind) -> Option<Definition> {
    let node = given(parent, "define")?;
    reader.keys(node, DEFINE);
    if let Some(at) = given(parent, "apiVersion").filter(|_| !kind.group().contains('.')) {
        let help = "use a domain of yours, as in `example.com/v1`";
        reader.error(at.span, "the group of a defined kind needs a dot", help);
    }
    let mut names = |key| -> Vec<String> {
        reader.list(given(node, key)).iter().filter_map(|node| lower_name(reader, node)).collect()
    };
    let (short_names, categories) = (names("shortNames"), names("categories"));
    let plural = given(node, "plural").and_then(|node| lower_name(reader, node));
    let key = parent.entries().iter().find(|entry| entry.key == "define");
    Some(Definition {
        span: key.map_or(node.span, |entry| entry.key_span),
        plural: plural.unwrap_or_else(|| english_plural(&kind.name().to_lowercase())),
        namespaced: reader.choice(node, DEFINE, "scope") != Some("Cluster"),
        short_names,
        categories,
        labels: texts(reader, given(node, "labels")),
        annotations: texts(reader, given(node, "annotations")),
        schema: schema(reader, node),
        columns: given(node, "columns")
            .map(|node| reader.list(Some(node)).iter().filter_map(|node| column(reader, node)).collect()),
    })
}

fn texts(reader: &mut Reader, node: Option<&Node>) -> Map<String, Value> {
    let entries = reader.entries(node).iter();
    entries.filter_map(|entry| Some((entry.key.clone(), reader.text(&entry.value)?.into()))).collect()
}

fn lower_name(reader: &mut Reader, node: &Node) -> Option<String> {
    let name = reader.literal(Some(node))?;
    let is_plain = name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
    if !is_plain || !name.starts_with(|c: char| c.is_ascii_lowercase()) || name.ends_with('-') {
        reader.error(
            node.span,
            format!("`{name}` cannot name a resource"),
            "use lower-case letters and digits",
        );
    }
    Some(name.into())
}

/// The plural goes into the CRD's name, so these rules may never change.
fn english_plural(singular: &str) -> String {
    match singular.strip_suffix('y') {
        Some(stem) if !stem.ends_with(['a', 'e', 'i', 'o', 'u']) => format!("{stem}ies"),
        _ if ["s", "x", "z", "ch", "sh"].iter().any(|end| singular.ends_with(end)) => format!("{singular}es"),
        _ => format!("{singular}s"),
    }
}

fn schema(reader: &mut Reader, define: &Node) -> Value {
    let types = fields::Types::read(reader, given(define, "types"));
    let mut root = match (given(define, "openAPIV3Schema"), given(define, "spec")) {
        (Some(plain), spec) => {
            if let Some(spec) = spec {
                reader.error(spec.span, "the schema is written twice", "keep `spec` or `openAPIV3Schema`");
            }
            whole(reader, plain)
        }
        (None, Some(spec)) => {
            let mut spec = fields::object(reader, spec, types);
            if reader.flag(given(define, "optionalSpec")) == Some(true) {
                json!({"type": "object", "properties": {"spec": spec}})
            } else if spec.get("required").is_some() {
                json!({"type": "object", "required": ["spec"], "properties": {"spec": spec}})
            } else {
                // This default lets the defaults of its fields reach an object that has no spec.
                spec["default"] = json!({});
                json!({"type": "object", "properties": {"spec": spec}})
            }
        }
        (None, None) => json!({"type": "object", "properties": {"spec": {"type": "object", PRESERVE: true}}}),
    };
    if let Some(description) = given(define, "description").and_then(|node| reader.text(node)) {
        root["description"] = description.into();
    }
    root
}

fn whole(reader: &mut Reader, node: &Node) -> Value {
    let mut schema = node.to_value();
    let is_open = schema["properties"].is_null() && schema[PRESERVE] == true;
    if schema["type"] != "object" || !(is_open || schema["properties"].is_object()) {
        let help = "write it as in a CRD: `{type: object, properties: {spec: …}}`";
        reader.error(node.span, "this is not the schema of a whole object", help);
        return json!({"type": "object", "properties": {}, PRESERVE: true});
    }
    if is_open {
        schema["properties"] = json!({});
    }
    schema
}

fn column(reader: &mut Reader, node: &Node) -> Option<Column> {
    reader.keys(node, COLUMN);
    let path = reader.literal(given(node, "path")).map(|path| path.trim_start_matches(['$', '.']));
    Some(Column {
        shown_as: reader.choice(node, COLUMN, "type").map(Into::into),
        description: given(node, "description").and_then(|node| reader.text(node)).map(Into::into),
        format: reader.literal(given(node, "format")).map(Into::into),
        wide: reader.flag(given(node, "wide")).unwrap_or(false),
        name: reader.literal(given(node, "name"))?.into(),
        path: format!(".{}", path?),
    })
}
