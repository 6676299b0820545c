//! Server-side apply in memory: field sets in the `FieldsV1` form, and merging by them.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

use crate::object::fields::is_empty;
use crate::object::items;
use crate::object::topology::Topology;

/// Returns the fields that applying this manifest claims.
pub fn of(manifest: &Value, topology: Topology) -> Value {
    let mut set = members(manifest, topology);
    for (parent, fields) in [("", ["f:apiVersion", "f:kind"]), ("/f:metadata", ["f:name", "f:namespace"])] {
        if let Some(members) = set.pointer_mut(parent).and_then(Value::as_object_mut) {
            members.retain(|member, _| !fields.contains(&member.as_str()));
        }
    }
    if let Some(members) = set.as_object_mut() {
        members.retain(|member, inner| member != "f:metadata" || !is_empty(inner));
    }
    set
}

fn members(value: &Value, topology: Topology) -> Value {
    let set: Map<String, Value> = match value {
        Value::Object(map) if !topology.is_atomic_map() => {
            let given = map.iter().filter(|(_, value)| !value.is_null());
            given.map(|(key, value)| (format!("f:{key}"), members(value, topology.field(key)))).collect()
        }
        Value::Array(list) => {
            let with_itself = |item: &Value| {
                let mut set = members(item, topology.item());
                if item.is_object() && !topology.item().is_atomic_map() {
                    set["."] = json!({});
                }
                set
            };
            item_names(list, topology).into_iter().flatten().zip(list.iter().map(with_itself)).collect()
        }
        _ => Map::new(),
    };
    set.into()
}

/// Returns each item's name in a set, if the list merges by item and the names tell its items apart.
fn item_names(list: &[Value], topology: Topology) -> Option<Vec<String>> {
    let names = topology.item_names(list)?;
    (!names.is_empty() && names.iter().collect::<HashSet<_>>().len() == names.len()).then_some(names)
}

/// Returns where the item is that a member names. A manifest may leave out a part of the key, such as a protocol.
pub fn position(list: &[Value], member: &str) -> Option<usize> {
    let (prefix, json) = member.split_once(':')?;
    let wanted: Value = serde_json::from_str(json).ok()?;
    let Some(key) = wanted.as_object().filter(|_| prefix == "k") else {
        return list.iter().position(|item| prefix == "v" && *item == wanted);
    };
    let agrees = |item: &Value, may_lack: bool| {
        key.iter().any(|(name, value)| item[name] == *value)
            && key.iter().all(|(name, value)| item[name] == *value || may_lack && item[name].is_null())
    };
    [false, true].into_iter().find_map(|may_lack| list.iter().position(|item| agrees(item, may_lack)))
}

fn part<'a>(value: &'a Value, member: &str) -> &'a Value {
    match member.strip_prefix("f:") {
        Some(key) => &value[key],
        None if member == "." => value,
        None => position(items(value), member).map_or(&Value::Null, |at| &value[at]),
    }
}

/// Lays a manifest over a value. Applied items take the places of their namesakes, in their own order,
/// and new ones come last.
pub fn merge(value: &mut Value, applied: &Value, topology: Topology) {
    match (&mut *value, applied) {
        (_, Value::Null) => {}
        (Value::Object(map), Value::Object(fields)) if !topology.is_atomic_map() => {
            for (key, applied) in fields.iter().filter(|(_, applied)| !applied.is_null()) {
                merge(map.entry(key).or_insert(Value::Null), applied, topology.field(key));
            }
        }
        (Value::Array(list), Value::Array(applied_items)) => {
            let Some(names) = item_names(applied_items, topology) else {
                return list.clone_from(applied_items);
            };
            let mut places = Vec::new();
            for (name, applied) in names.iter().zip(applied_items) {
                let at = position(list, name).unwrap_or(list.len());
                list.resize(list.len().max(at + 1), Value::Null);
                merge(&mut list[at], applied, topology.item());
                places.push(at);
            }
            let merged: Vec<Value> = places.iter().map(|&at| list[at].clone()).collect();
            places.sort_unstable();
            places.into_iter().zip(merged).for_each(|(at, item)| list[at] = item);
        }
        _ => value.clone_from(applied),
    }
}

/// Removes what a manager applied earlier and applies no longer.
pub fn remove_dropped(value: &mut Value, earlier: &Value, current: &Value) {
    for (member, inner) in earlier.as_object().into_iter().flatten().filter(|(member, _)| *member != ".") {
        // A real server names a list's item by all its keys, where a manifest may give only some.
        let place = |member: &str| position(items(value), member);
        let namesake = || {
            let at = place(member)?;
            current.as_object()?.iter().find(|(other, _)| place(other) == Some(at)).map(|(_, set)| set)
        };
        let kept = current.get(member).or_else(namesake);
        let prune = |part: &mut Value| {
            remove_dropped(part, inner, kept.unwrap_or(&Value::Null));
            kept.is_none() && (is_empty(inner) || inner.get(".").is_some() || is_empty(part))
        };
        match (&mut *value, member.strip_prefix("f:")) {
            (Value::Object(map), Some(key)) => map.retain(|name, part| name != key || !prune(part)),
            (Value::Array(list), None) => {
                if let Some(at) = position(list, member)
                    && list.get_mut(at).is_some_and(prune)
                {
                    list.remove(at);
                }
            }
            _ => {}
        }
    }
}

/// Takes out of a set the fields that another writer has changed.
pub fn keep_unchanged(set: &mut Value, before: &Value, after: &Value) {
    let Some(members) = set.as_object_mut() else { return };
    members.retain(|member, inner| {
        let (before, after) = (part(before, member), part(after, member));
        if is_empty(inner) {
            return before == after || before.is_object() && after.is_object();
        }
        keep_unchanged(inner, before, after);
        !is_empty(inner)
    });
}

/// Returns the part of a value that a set covers.
pub fn extract(value: &Value, set: &Value) -> Value {
    let Some(members) = set.as_object().filter(|members| !members.is_empty()) else { return value.clone() };
    match value {
        Value::Object(map) => map
            .iter()
            .filter_map(|(key, value)| Some((key.clone(), extract(value, members.get(&format!("f:{key}"))?))))
            .collect(),
        Value::Array(list) => {
            let mut owned: Vec<(usize, &Value)> =
                members.iter().filter_map(|(member, inner)| Some((position(list, member)?, inner))).collect();
            owned.sort_by_key(|(at, _)| *at);
            owned.into_iter().map(|(at, inner)| extract(&value[at], inner)).collect()
        }
        other => other.clone(),
    }
}
