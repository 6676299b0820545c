//! Holds whole objects of the built-in kinds against their embedded schemas.

use std::collections::HashSet;

use serde_json::Value;

use super::model::Schema;
use super::{builtin, in_spec};
use crate::expr::parse_quantity;
use crate::object::fields::is_empty;
use crate::object::{Kind, items};
use crate::rule::Rule;
use crate::yaml::Diagnostic;

/// The server tells the items of these lists apart by their names.
const NAMED_LISTS: [&str; 4] = ["containers", "env", "initContainers", "volumes"];

/// Returns the paths of those that had a value.
pub fn drop_unknown_fields(kind: &Kind, object: &mut Value) -> Vec<String> {
    fn prune(schema: &Schema, value: &mut Value) -> Vec<String> {
        let mut dropped = Vec::new();
        match (schema, value) {
            (Schema::List(item), Value::Array(list)) => {
                for (index, each) in list.iter_mut().enumerate() {
                    dropped.extend(prune(item, each).iter().map(|path| format!("[{index}]{path}")));
                }
            }
            (Schema::Object(_) | Schema::Map(_), Value::Object(map)) => map.retain(|key, value| {
                let field = schema.field(key);
                let inner = match &field {
                    Some(field) => prune(field, value),
                    None => Vec::from_iter((!is_empty(value)).then(String::new)),
                };
                dropped.extend(inner.iter().map(|path| format!(".{key}{path}")));
                field.is_some()
            }),
            _ => {}
        }
        dropped
    }
    let dropped = builtin::schema(kind).map(|schema| prune(&schema, object)).unwrap_or_default();
    dropped.iter().map(|path| path.trim_start_matches('.').into()).collect()
}

pub(super) fn check(rule: &Rule) -> Vec<Diagnostic> {
    let unfit = rule
        .children()
        .filter(|(_, child)| child.drops_unknown_fields && builtin::schema(&child.place.kind).is_none());
    let mistakes = unfit.filter_map(|(step, child)| {
        let span = in_spec(rule, &["children", &step.name, "onUnknownField"])?.span;
        let message = format!("the fields of {} are not built into krule", child.place.kind);
        Some(Diagnostic::new(span, message).help("remove this key, and choose the fields with `pick`"))
    });
    mistakes.collect()
}

/// Says what the server would refuse in an object's metadata, and in all of it if its kind is built in. No value is
/// quoted, since one may be secret.
pub fn misfits(kind: &Kind, object: &Value, is_applied: bool) -> Vec<String> {
    let mut visitor = Visitor { is_applied, found: Vec::new() };
    match builtin::schema(kind) {
        Some(schema) => visitor.visit(&schema, object, ""),
        None => visitor.visit(&builtin::metadata(), &object["metadata"], "metadata"),
    }
    visitor.found
}

struct Visitor {
    /// Only a server-side apply refuses two items of one name.
    is_applied: bool,
    found: Vec<String>,
}

impl Visitor {
    fn visit(&mut self, schema: &Schema, value: &Value, path: &str) {
        let is_whole = value.as_f64().is_some_and(|number| number.fract() == 0.0);
        let fits = match (schema, value) {
            (Schema::Any, _) | (_, Value::Null) => return,
            (Schema::Integer | Schema::IntegerOrText, Value::Number(_)) => is_whole,
            (Schema::Quantity, Value::String(text)) => parse_quantity(text).is_some(),
            _ => schema.admits(&Schema::of(value)),
        };
        if !fits {
            return self.found.push(format!("`{path}` is not {}", schema.describe()));
        }
        if let Schema::List(item) = schema {
            let is_named =
                self.is_applied && path.rsplit('.').next().is_some_and(|key| NAMED_LISTS.contains(&key));
            let mut names = HashSet::new();
            for (index, each) in items(value).iter().enumerate() {
                if is_named && !names.insert(&each["name"]) {
                    self.found.push(format!("`{path}[{index}]` has the name of an earlier item"));
                }
                self.visit(item, each, &format!("{path}[{index}]"));
            }
        }
        for (key, value) in value.as_object().into_iter().flatten() {
            let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
            match schema.field(key) {
                Some(field) => self.visit(&field, value, &path),
                None => self.found.push(format!("`{path}` is not in the schema")),
            }
        }
    }
}
