//! Works out a former version's schema: the current one, with the renames and the mapped values undone.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::restate::restate;
use crate::object::items;
use crate::rule::define::conversion::paths::{self, EACH, FieldPath};
use crate::rule::define::conversion::renames::Level;
use crate::rule::define::conversion::{Conversion, Direction};
use crate::rule::define::validations::VALIDATIONS;
use crate::rule::reader::{Reader, given};
use crate::yaml::Entry;

/// Something about a field that no schema of the former version could say.
pub struct Obstacle {
    message: String,
    help: &'static str,
}

pub fn schema(reader: &mut Reader, version: &Entry, current: &Value, conversion: &Conversion) -> Value {
    let (mut schema, mut unrestated, mut obstacles) = (current.clone(), Vec::new(), Vec::new());
    let down = &conversion.from_current;
    let fields = paths::fields_of(current);
    for (path, _) in &fields {
        let Some(field) = paths::schema_at_mut(&mut schema, path) else { continue };
        restate_values(field, path, conversion);
        if let Some(rules) = field.get_mut(VALIDATIONS).and_then(Value::as_array_mut) {
            for rule in std::mem::take(rules) {
                let restated = restate(&rule, path, current, conversion);
                unrestated.extend(restated.is_none().then(|| rule["rule"].clone()));
                rules.extend(restated);
            }
        }
    }
    for Level { item, moves } in down.renamed.levels() {
        let Some(holder) = paths::schema_at_mut(&mut schema, item) else { continue };
        let mut lost = Vec::new();
        let taken =
            moves.iter().filter_map(|[from, to]| Some((*to, take(holder, from, item.len(), &mut lost)?)));
        let mut taken: Vec<_> = taken.collect();
        unrestated.extend(lost.iter().map(|rule: &Value| rule["rule"].clone()));
        taken.sort_by_key(|(to, _)| to.len());
        for (to, field) in taken {
            obstacles.extend(put(holder, to, field).is_none().then(|| Obstacle {
                message: format!("`{}` is taken by a field of the current version", paths::show(to)),
                help: "rename that field too, or write this version's fields under its own `spec`",
            }));
        }
    }
    if let Some(rule) = unrestated.first().filter(|_| given(&version.value, "validations").is_none()) {
        obstacles.push(Obstacle {
            message: format!(
                "the validation `{}` cannot be restated for this version",
                rule.as_str().unwrap_or_default()
            ),
            help: "write it under this version's `validations`, which may be `[]` to go without it",
        });
    }
    obstacles
        .into_iter()
        .for_each(|Obstacle { message, help }| reader.error(version.key_span, message, help));
    schema
}

/// Restates the parts of a field's schema that hold values, or the names of its items' fields.
fn restate_values(
    field: &mut Value,
    path: &[String],
    Conversion { to_current, from_current: down, .. }: &Conversion,
) {
    let former = down.renamed.follow(path);
    if let Some((_, values)) = to_current.mapped.iter().find(|(mapped, _)| *mapped == former)
        && field["enum"].is_array()
    {
        field["enum"] = former_choices(field, values).into_keys().collect();
    }
    if let Some(default) = field.get_mut("default") {
        *default = converted(down, path, &former, default.take());
    }
    for key in field.get_mut("x-kubernetes-list-map-keys").and_then(Value::as_array_mut).into_iter().flatten()
    {
        let inner = [path, &[EACH.into(), key.as_str().unwrap_or_default().into()]].concat();
        *key = down.renamed.follow(&inner).pop().into();
    }
}

/// Returns each value that a mapped field has in the former version, with what that is now.
pub fn former_choices(field: &Value, mapped: &BTreeMap<String, String>) -> BTreeMap<String, String> {
    let same = items(&field["enum"])
        .iter()
        .filter_map(Value::as_str)
        .filter(|now| mapped.values().all(|new| new != now));
    same.map(|value| (value.into(), value.into())).chain(mapped.clone()).collect()
}

/// Converts one field's value, by way of an object that holds nothing else.
fn converted(down: &Direction, path: &[String], former: &FieldPath, value: Value) -> Value {
    let was_map = value.is_object();
    let mut object = path
        .iter()
        .rev()
        .fold(value, |inner, step| if step == EACH { json!([inner]) } else { json!({step: inner}) });
    down.rearrange(&mut object, &Value::Null);
    let found = paths::first_at(&object, former);
    if found.is_null() && was_map { json!({}) } else { found.clone() }
}

struct Field {
    schema: Value,
    /// No object can be without it.
    is_required: bool,
}

/// An object that has lost its last field goes too, and its rules are added to `lost`. `depth` is that of the holder.
fn take(holder: &mut Value, path: &[String], depth: usize, lost: &mut Vec<Value>) -> Option<Field> {
    let (name, rest) = path.split_first()?;
    let is_required = items(&holder["required"]).iter().any(|required| required == name);
    let fields = holder.get_mut("properties")?.as_object_mut()?;
    if rest.is_empty() {
        let schema = fields.remove(name)?;
        unrequire(holder, name);
        return Some(Field { schema, is_required });
    }
    let inner = fields.get_mut(name)?;
    let taken = take(inner, rest, depth + 1, lost)?;
    if depth > 0 && inner.get("required").is_none() {
        if inner["properties"] == json!({}) && !super::super::values::is_open(inner) {
            lost.extend(items(&inner[VALIDATIONS]).iter().cloned());
            fields.remove(name);
        }
        unrequire(holder, name);
    }
    Some(Field { is_required: taken.is_required && (is_required || depth == 0), ..taken })
}

fn unrequire(holder: &mut Value, name: &str) {
    let others: Vec<Value> =
        items(&holder["required"]).iter().filter(|required| *required != name).cloned().collect();
    holder["required"] = others.into();
    holder
        .as_object_mut()
        .into_iter()
        .for_each(|keys| keys.retain(|key, value| key != "required" || *value != json!([])));
}

/// Gives `None` if the place is taken. The objects on the way are made, and are required or defaulted if the field is.
fn put(holder: &mut Value, path: &[String], field: Field) -> Option<()> {
    let (name, rest) = path.split_first()?;
    let is_new = holder["properties"].get(name).is_none();
    if holder["type"] != "object" || holder["additionalProperties"].is_object() || rest.is_empty() && !is_new
    {
        return None;
    }
    if field.is_required && holder["properties"][name].get("default").is_none() {
        let names = items(&holder["required"]).iter().filter_map(Value::as_str).chain([name.as_str()]);
        holder["required"] = std::collections::BTreeSet::from_iter(names).into_iter().collect();
    }
    let place = &mut holder["properties"][name];
    if rest.is_empty() {
        *place = field.schema;
        return Some(());
    }
    if is_new {
        *place = json!({"type": "object", "properties": {}});
        if field.schema.get("default").is_some() {
            place["default"] = json!({});
        }
    }
    put(place, rest, field)
}
