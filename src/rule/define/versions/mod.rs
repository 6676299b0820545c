//! Compiles `formerVersions`: each one's schema, and its conversion.

mod derive;
mod immutable;
mod losses;
mod restate;
mod samples;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::conversion::paths::{self, EACH, FieldPath, split_at_item};
use super::conversion::renames::Renames;
use super::conversion::{Conversion, Converter, Direction};
use super::fields::Types;
use super::format::FORMER_VERSION;
use super::{PRESERVE, scale};
use crate::expr::{Context, Root, Segment, Tree};
use crate::rule::reader::{Reader, given};
use crate::yaml::{Data, Entry, Node, Span};

/// These keys of a version are all that converting takes, besides the schemas.
const DECLARED: [&str; 5] = ["renamed", "mapped", "toCurrent", "fromCurrent", "kept"];
/// A version's schema is a copy of the current one, and is gone through for each of its conversion's parts.
const UNITS_PER_FIELD: usize = 60;

pub struct FormerVersion {
    pub name: String,
    pub span: Span,
    pub is_served: bool,
    /// The text is empty for the API server's own warning.
    pub deprecation: Option<String>,
    pub schema: Value,
    pub conversion: Arc<Conversion>,
    /// With none, it has that of the current version, if it has that field.
    own_scale: Option<scale::Scale>,
    /// This has the keys that [`conversion`] reads, as they are written.
    pub declaration: Value,
    /// It differs from the current version in more than its name, so the API server must call krule to convert.
    pub differs: bool,
}

/// `current` is the name and the schema of the rule's own version.
pub(super) fn compile(
    reader: &mut Reader,
    define: &Node,
    current: (&str, &Value),
    types: Types,
) -> Vec<FormerVersion> {
    let mut versions = Vec::new();
    let size = paths::fields_of(current.1).len();
    for entry in reader.entries(given(define, "formerVersions")) {
        if reader
            .budget
            .spend(size * UNITS_PER_FIELD + entry.value.size() * size / 8, entry.key_span)
            .is_none()
        {
            break;
        }
        versions.push(version(reader, entry, define, current, types));
    }
    versions.sort_by(|one, other| one.name.cmp(&other.name));
    versions
}

fn version(
    reader: &mut Reader,
    entry: &Entry,
    define: &Node,
    current: (&str, &Value),
    types: Types,
) -> FormerVersion {
    let (Entry { key: name, key_span: span, value: node }, before) = (entry, reader.errors.len());
    if name == current.0 {
        let help = "write the new version in `parent.apiVersion`, and list only the others here";
        reader.error(*span, format!("`{name}` is the current version"), help);
    } else if !super::is_lower_name(name) {
        reader.error(
            *span,
            format!("`{name}` cannot name a version"),
            "write the version alone, as in `v1alpha1`",
        );
    }
    if !matches!(node.data, Data::Null) {
        reader.keys(node, FORMER_VERSION);
    }
    let conversion = Arc::new(conversion(reader, node));
    let is_written = given(node, "spec").or(given(node, "openAPIV3Schema")).is_some();
    if let Some(template) = given(node, "toCurrent")
        .or(given(node, "fromCurrent"))
        .or(given(node, "kept"))
        .filter(|_| !is_written)
    {
        let help = "copy the `spec` that this version had to here";
        reader.error(
            template.span,
            format!("the fields of {name} cannot be worked out from the current ones"),
            help,
        );
    }
    let schema = match is_written {
        true => super::schema(reader, node, define, types),
        false if reader.errors.len() > before => current.1.clone(),
        false => {
            let mut schema = derive::schema(reader, entry, current.1, &conversion);
            super::add_validations(reader, node, &mut schema);
            schema
        }
    };
    let declared = DECLARED.into_iter().filter_map(|key| Some((key, given(node, key)?.to_value())));
    let mut version = FormerVersion {
        name: name.clone(),
        span: *span,
        is_served: reader.flag(given(node, "served")).unwrap_or(true),
        deprecation: given(node, "deprecated").and_then(|node| match node.as_str() {
            Some(warning) => Some(warning.into()),
            None => reader.flag(Some(node))?.then(String::new),
        }),
        differs: !conversion.to_current.is_empty() || shape(&schema) != shape(current.1),
        declaration: declared.collect(),
        own_scale: given(node, "scale").and_then(|node| scale::compile(reader, node, &schema)),
        schema,
        conversion,
    };
    if reader.errors.len() == before {
        let converter = converter(current, std::slice::from_ref(&version));
        let up = losses::check(reader, node, &version, &converter, current.1);
        if is_written && reader.errors.len() == before {
            immutable::carry_over(reader, &mut version, current.1, &up);
        }
    }
    version
}

/// Two versions with the same fields and types can be stored as each other.
fn shape(schema: &Value) -> Vec<(FieldPath, [&Value; 2])> {
    paths::fields_of(schema)
        .into_iter()
        .map(|(path, field)| (path, [&field["type"], &field[PRESERVE]]))
        .collect()
}

pub(super) fn converter((current, schema): (&str, &Value), versions: &[FormerVersion]) -> Converter {
    let former =
        versions.iter().map(|it| (it.name.clone(), (with_status(&it.schema), it.conversion.clone())));
    Converter::new(current, with_status(schema), former)
}

/// The status that the CRD derives from the rule takes any fields.
fn with_status(schema: &Value) -> Value {
    let mut schema = schema.clone();
    if let Some(fields) = schema.get_mut("properties").and_then(Value::as_object_mut) {
        fields.entry("status").or_insert(json!({"type": "object", PRESERVE: true}));
    }
    schema
}

/// Compiles a version's conversion, from a rule or from a CRD's declaration.
pub(super) fn conversion(reader: &mut Reader, node: &Node) -> Conversion {
    let renamed = renames(reader, given(node, "renamed"));
    let (mut up, mut down) = (Vec::new(), Vec::new());
    for entry in reader.entries(given(node, "mapped")) {
        let pairs = reader.entries(Some(&entry.value)).iter();
        let values = pairs.filter_map(|pair| Some((pair.key.clone(), reader.text(&pair.value)?.to_owned())));
        let values: BTreeMap<String, String> = values.collect();
        if let Some(path) = path(reader, &entry.key, entry.key_span) {
            // Where several values have become one, the first in the alphabet stands for them.
            down.push((
                renamed.follow(&path),
                values.iter().rev().map(|(old, new)| (new.clone(), old.clone())).collect(),
            ));
            up.push((path, values));
        }
    }
    let [to_current, from_current] =
        ["toCurrent", "fromCurrent"].map(|key| template(reader, given(node, key)));
    if let (Some(only), None) | (None, Some(only)) = (&to_current, &from_current) {
        reader.error(
            only.span(),
            "a conversion must go both ways",
            "write both `toCurrent` and `fromCurrent`",
        );
    }
    let kept = reader.list(given(node, "kept")).iter();
    Conversion {
        kept: kept
            .filter_map(|node| reader.text(node).and_then(|text| path(reader, text, node.span)))
            .collect(),
        from_current: Direction { renamed: renamed.reversed(), mapped: down, template: from_current },
        to_current: Direction { renamed, mapped: up, template: to_current },
        language: reader.language,
    }
}

fn path(reader: &mut Reader, text: &str, span: Span) -> Option<FieldPath> {
    let path =
        paths::parse(text).filter(|path| path.len() > 1 && ["spec", "status"].contains(&path[0].as_str()));
    if path.is_none() {
        let help = "write it as in `spec.replicas`, or `spec.ports[].name` for a field of each item";
        reader.error(span, format!("`{text}` is not the path of a field in `spec` or `status`"), help);
    }
    path
}

fn renames(reader: &mut Reader, node: Option<&Node>) -> Renames {
    let mut pairs: Vec<([FieldPath; 2], Span)> = Vec::new();
    for Entry { key, key_span, value } in reader.entries(node) {
        if reader.budget.spend(pairs.len(), *key_span).is_none() {
            break;
        }
        let to = reader.text(value).and_then(|text| path(reader, text, value.span));
        pairs.extend(path(reader, key, *key_span).zip(to).map(|(from, to)| ([from, to], value.span)));
    }
    let renames = Renames::new(pairs.iter().map(|(pair, _)| pair.clone()).collect());
    for (at, ([from, to], span)) in pairs.iter().enumerate() {
        let (item, rest) = split_at_item(from);
        let (message, help) = if from[0] != to[0] {
            ("a field cannot move between `spec` and `status`", "the API server writes those two apart")
        } else if rest.is_empty() || to.last().is_some_and(|step| step == EACH) {
            ("an item has no name to change", "leave out the last `[]`")
        } else if renames.follow(item) != split_at_item(to).0 {
            (
                "a field cannot move into or out of a list",
                "rename the list too, or use `toCurrent` and `fromCurrent`",
            )
        } else if pairs[..at].iter().any(|([other, end], _)| other == from || end == to) {
            ("two fields cannot have the same path", "give each its own")
        } else {
            continue;
        };
        reader.error(*span, message, help);
    }
    renames
}

fn template(reader: &mut Reader, node: Option<&Node>) -> Option<Tree> {
    let tree = reader.tree(node, Context { locals: &[Root::Subject], ..Context::default() })?;
    reader.only_reads(tree.reads(), &[Root::Subject]);
    for path in tree.reads().iter().filter(|path| path.root == Root::Subject) {
        // An apply converts the object without the labels and annotations of its writer.
        if let [Segment::Key(top), rest @ ..] = path.segments.as_slice()
            && top == "metadata"
            && !matches!(rest, [Segment::Key(key)] if key == "name" || key == "namespace")
        {
            let help = "read `self.spec`, `self.status`, `self.metadata.name` or `self.metadata.namespace`";
            reader.error(path.span, "a conversion cannot read this part of the metadata", help);
        }
    }
    Some(tree)
}

impl FormerVersion {
    /// Restates a path in kubectl's spelling, such as that of a column, as far as it is made of plain names.
    pub fn path_of(&self, current: &str) -> String {
        let (plain, rest) = current.split_at(current.find('[').unwrap_or(current.len()));
        let former = paths::parse(plain).map(|path| self.conversion.from_current.renamed.follow(&path));
        former.map_or(current.into(), |path| format!(".{}{rest}", paths::show(&path)))
    }

    /// A version that has no such field as the current one scales by cannot be scaled.
    pub fn scale(&self, current: Option<&scale::Scale>) -> Option<scale::Scale> {
        let scale = self.own_scale.clone().or_else(|| Some(current?.restated(|path| self.path_of(path))))?;
        (paths::schema_at(&self.schema, &paths::parse(&scale.spec)?)["type"] == "integer").then_some(scale)
    }
}
