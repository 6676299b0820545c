//! Refuses a conversion that names no field, or that would hide a former version's field from the rule.
//!
//! The annotation would still bring such a field back to an old client. But the rule would read the current version without
//! it, and might scale a database down to its default.

use serde_json::Value;

use super::{FormerVersion, samples, with_status};
use crate::expr::{Language, Segment, Tree};
use crate::object::items;
use crate::rule::define::conversion::paths::{self, EACH, FieldPath, schema_at, show};
use crate::rule::define::conversion::{Conversion, Converter};
use crate::rule::define::validations::check_read;
use crate::rule::define::values::{field_of, is_open, violations};
use crate::rule::reader::{Reader, given};
use crate::yaml::{Node, Span};

const KEEP: &str =
    "add it to `renamed`, or to both templates; or list it under `kept` if the rule can do without it";

/// Returns what `toCurrent` reads and writes.
pub fn check(
    reader: &mut Reader,
    node: &Node,
    version: &FormerVersion,
    converter: &Converter,
    current: &Value,
) -> Touched {
    let (before, conversion) = (reader.errors.len(), &*version.conversion);
    let schemas @ [former, current] = [&with_status(&version.schema), &with_status(current)];
    check_names(reader, node, version, schemas);
    let up =
        template_fields(reader, given(node, "toCurrent"), &conversion.to_current.template, [former, current]);
    let down = template_fields(
        reader,
        given(node, "fromCurrent"),
        &conversion.from_current.template,
        [current, former],
    );
    if reader.errors.len() == before {
        check_fields(reader, version, schemas, [&up, &down]);
    }
    for number in 0..samples::COUNT {
        if reader.errors.len() == before {
            check_sample(reader, version, converter, schemas, &up, number);
        }
    }
    up
}

/// Reports a path that leads to no field.
fn find<'a>(reader: &mut Reader, schema: &'a Value, path: &[String], span: Span) -> Option<&'a Value> {
    for (at, step) in path.iter().enumerate() {
        let holder = schema_at(schema, &path[..at]);
        match schema_at(holder, std::slice::from_ref(step)) {
            Value::Null if is_open(holder) => return None,
            Value::Null => {
                let known =
                    holder["properties"].as_object().into_iter().flatten().map(|(name, _)| name.as_str());
                reader.unknown(span, &format!("field of `{}`:", show(&path[..at])), step, known);
                return None;
            }
            _ => {}
        }
    }
    Some(schema_at(schema, path))
}

fn check_names(reader: &mut Reader, node: &Node, version: &FormerVersion, [former, current]: [&Value; 2]) {
    let entries = |key: &str| given(node, key).map_or(&[][..], Node::entries);
    let parse = |text: Option<&str>| text.and_then(paths::parse).unwrap_or_default();
    for entry in entries("renamed") {
        if find(reader, current, &parse(entry.value.as_str()), entry.value.span).is_some() {
            find(reader, former, &parse(Some(&entry.key)), entry.key_span);
        }
    }
    for item in given(node, "kept").map_or(&[][..], Node::items) {
        find(reader, former, &parse(item.as_str()), item.span);
    }
    for entry in entries("mapped") {
        let path = parse(Some(&entry.key));
        let Some(field) = find(reader, former, &path, entry.key_span) else { continue };
        if field["type"] != "string" {
            reader.error(
                entry.key_span,
                "only text can be mapped",
                "use `toCurrent` and `fromCurrent` for this field",
            );
        }
        let now = schema_at(current, &version.conversion.to_current.renamed.follow(&path));
        let (choices, pairs) =
            (Vec::from_iter(items(&now["enum"]).iter().filter_map(Value::as_str)), entry.value.entries());
        for pair in pairs {
            let new = pair.value.as_str().unwrap_or_default();
            if !choices.is_empty() && !choices.contains(&new) {
                reader.unknown(pair.value.span, "value", new, choices.iter().copied());
            } else if choices.contains(&pair.key.as_str())
                && pairs.iter().all(|other| other.value.as_str() != Some(&pair.key))
            {
                let message = format!(
                    "`{}` would mean one thing in this version, and another in the current one",
                    pair.key
                );
                reader.error(
                    pair.key_span,
                    message,
                    format!("map some value of this version to `{}` too", pair.key),
                );
            }
        }
    }
}

/// What a template reads of one version, and writes of the other.
#[derive(Default)]
pub struct Touched {
    pub reads: Vec<FieldPath>,
    pub writes: Vec<FieldPath>,
}

pub fn touches(all: &[FieldPath], path: &[String]) -> bool {
    all.iter().any(|one| paths::leads_into(one, path) || paths::leads_into(path, one))
}

fn template_fields(
    reader: &mut Reader,
    node: Option<&Node>,
    tree: &Option<Tree>,
    [from, to]: [&Value; 2],
) -> Touched {
    let mut touched = Touched::default();
    for read in tree.iter().flat_map(Tree::reads) {
        if read.segments.first() != Some(&Segment::Key("metadata".into())) {
            check_read(reader, from, read);
        }
        let step =
            |segment: &Segment| if let Segment::Key(key) = segment { key.clone() } else { EACH.into() };
        let known = read.segments.iter().take_while(|segment| **segment != Segment::Unknown);
        touched.reads.push(known.map(step).collect());
    }
    node.into_iter().for_each(|node| find_writes(reader, node, to, &mut Vec::new(), &mut touched.writes));
    touched
}

/// A directive or a computed key may write anything in its map.
fn find_writes(
    reader: &mut Reader,
    node: &Node,
    schema: &Value,
    at: &mut FieldPath,
    writes: &mut Vec<FieldPath>,
) {
    let entries = node.entries();
    if entries.is_empty() || entries.iter().any(|entry| Language::is_computed_key(&entry.key)) {
        return writes.push(at.clone());
    }
    for entry in entries {
        at.push(entry.key.clone());
        find(reader, schema, std::slice::from_ref(&entry.key), entry.key_span);
        find_writes(reader, &entry.value, field_of(schema, &entry.key), at, writes);
        at.pop();
    }
}

fn check_fields(
    reader: &mut Reader,
    version: &FormerVersion,
    [former, current]: [&Value; 2],
    [up, down]: [&Touched; 2],
) {
    let Conversion { to_current, from_current, kept, .. } = &*version.conversion;
    for (path, field) in
        paths::fields_of(former).into_iter().filter(|(path, field)| is_leaf(field) && path[0] != "metadata")
    {
        let now = to_current.renamed.follow(&path);
        let is_carried = from_current.renamed.follow(&now) == path && can_hold(current, &now, field);
        if !(is_carried || touches(kept, &path) || touches(&up.reads, &path) && touches(&down.writes, &path))
        {
            let message = format!(
                "`{}` of {} would be lost on the way to the current version and back",
                show(&path),
                version.name
            );
            return reader.error(version.span, message, KEEP);
        }
    }
    for (path, _) in paths::fields_of(current)
        .into_iter()
        .filter(|(path, field)| is_leaf(field) && is_needed(current, path))
    {
        if schema_at(former, &from_current.renamed.follow(&path)).is_null() && !touches(&up.writes, &path) {
            let message =
                format!("`{}` is required, and an object of {} would lack it", show(&path), version.name);
            return reader.error(version.span, message, "give it a default, or write it in `toCurrent`");
        }
    }
}

pub fn is_leaf(field: &Value) -> bool {
    ["properties", "items", "additionalProperties"].iter().all(|key| !field[key].is_object())
}

fn can_hold(schema: &Value, path: &[String], field: &Value) -> bool {
    let described = (0..=path.len())
        .rev()
        .map(|end| (end, schema_at(schema, &path[..end])))
        .find(|(_, it)| it.is_object());
    match described {
        Some((end, holder)) if end < path.len() => is_open(holder),
        Some((_, same)) => {
            let is_wider = same["type"].is_null() || same["type"] == "number" && field["type"] == "integer";
            is_wider || same["type"] == field["type"] && (is_open(same) || !is_open(field))
        }
        None => false,
    }
}

/// Tells whether every valid object has this field, and no default gives it.
fn is_needed(schema: &Value, path: &[String]) -> bool {
    path.iter().enumerate().all(|(at, name)| {
        let holder = schema_at(schema, &path[..at]);
        items(&holder["required"]).iter().any(|required| required == name)
            && field_of(holder, name).get("default").is_none()
    })
}

/// A template that fails on a made-up object may only have missed what the object lacks, so that proves nothing.
fn check_sample(
    reader: &mut Reader,
    version: &FormerVersion,
    converter: &Converter,
    [former, current]: [&Value; 2],
    up: &Touched,
    number: usize,
) {
    let Some(mut object) = samples::sample(former, number) else { return };
    // A real object has each required field, so a template need not do without one.
    let lacks = |read: &FieldPath| is_needed(former, read) && paths::first_at(&object, read).is_null();
    if up.reads.iter().any(lacks) {
        return;
    }
    object["apiVersion"] = version.name.as_str().into();
    let (Ok(loss), Ok(converted)) =
        (converter.loss(&object), converter.convert(object.clone(), converter.current()))
    else {
        return;
    };
    let shown = |path: &str| {
        let value = paths::first_at(&object, &paths::parse(path).unwrap_or_default());
        format!("`{path}` of {}, such as `{value}`,", version.name)
    };
    if let Some(path) = loss {
        let message = format!("{} comes back from the current version as another value", shown(&path));
        reader.error(
            version.span,
            message,
            "make each template undo the other, even for an object without its optional fields; or list the field under `kept`",
        );
    } else if let Some(misfit) =
        violations(current, &Value::Null, &converted).iter().find(|it| it.is_of_kind())
    {
        let message = format!("an object of {} may not fit the current version: {misfit}", version.name);
        reader.error(
            version.span,
            message,
            "convert that field with `mapped`, or with `toCurrent` and `fromCurrent`",
        );
    }
}
