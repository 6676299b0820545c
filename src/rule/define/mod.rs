//! Compiles `parent.define`: the names, schemas, versions and printer columns of a kind that the rule brings with it.

pub mod conversion;
mod fields;
pub mod format;
pub mod scale;
pub mod validations;
pub mod values;
pub mod verdicts;
pub mod versions;

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::reader::{Reader, given};
use crate::object::Kind;
use crate::yaml::{Node, Span};
use conversion::Converter;
use fields::Types;
use format::{COLUMN, DEFINE};
use scale::Scale;
use versions::FormerVersion;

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
    pub scale: Option<Scale>,
    /// These are in the order of their names.
    pub former: Vec<FormerVersion>,
    /// There is one if there are former versions.
    pub converter: Option<Arc<Converter>>,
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

impl Definition {
    /// Tells whether the API server must call krule to convert between its versions.
    pub fn needs_webhook(&self) -> bool {
        self.former.iter().any(|version| version.differs)
    }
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
    let types = Types::read(reader, given(node, "types"));
    let mut schema = schema(reader, node, node, types);
    let mut former = versions::compile(reader, node, (kind.version(), &schema), types);
    former
        .iter_mut()
        .map(|version| &mut version.schema)
        .chain([&mut schema])
        .for_each(validations::forbid_removal);
    Some(Definition {
        span: key.map_or(node.span, |entry| entry.key_span),
        plural: plural.unwrap_or_else(|| english_plural(&kind.name().to_lowercase())),
        namespaced: reader.choice(node, DEFINE, "scope") != Some("Cluster"),
        short_names,
        categories,
        labels: texts(reader, given(node, "labels")),
        annotations: texts(reader, given(node, "annotations")),
        scale: given(node, "scale").and_then(|node| scale::compile(reader, node, &schema)),
        converter: (!former.is_empty())
            .then(|| versions::converter((kind.version(), &schema), &former).into()),
        former,
        schema,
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
    if !is_lower_name(name) {
        reader.error(
            node.span,
            format!("`{name}` cannot name a resource"),
            "use lower-case letters and digits",
        );
    }
    Some(name.into())
}

fn is_lower_name(name: &str) -> bool {
    let is_plain = name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
    is_plain && name.starts_with(|c: char| c.is_ascii_lowercase()) && !name.ends_with('-')
}

/// The plural goes into the CRD's name, so these rules may never change.
fn english_plural(singular: &str) -> String {
    match singular.strip_suffix('y') {
        Some(stem) if !stem.ends_with(['a', 'e', 'i', 'o', 'u']) => format!("{stem}ies"),
        _ if ["s", "x", "z", "ch", "sh"].iter().any(|end| singular.ends_with(end)) => format!("{singular}es"),
        _ => format!("{singular}s"),
    }
}

/// `version` is `define` itself, or one of its former versions.
fn schema(reader: &mut Reader, version: &Node, define: &Node, types: Types) -> Value {
    let mut root = match (given(version, "openAPIV3Schema"), given(version, "spec")) {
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
    add_validations(reader, version, &mut root);
    root
}

fn add_validations(reader: &mut Reader, version: &Node, root: &mut Value) {
    let Some(node) = given(version, "validations") else { return };
    match root.pointer_mut("/properties/spec").filter(|spec| spec["properties"].is_object()) {
        Some(spec) => validations::add(reader, Some(node), spec),
        None => reader.error(
            node.span,
            "a validation can read only fields that have a type",
            "list the fields under `spec`",
        ),
    }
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
