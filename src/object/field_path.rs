//! Paths to single fields, spelt as the members of a field set are: `f:KEY`, `k:{KEYS OF AN ITEM}` and `v:VALUE`.

use serde_json::{Value, json};

use super::field_set::position;
use super::fields::is_empty;
use super::items;
use crate::expr::Segment;

pub type FieldPath = Vec<String>;

/// Lists the paths at which a set ends.
pub fn leaves(set: &Value) -> Vec<FieldPath> {
    let members = set.as_object().into_iter().flatten().filter(|(member, _)| *member != ".");
    let below = |(member, inner): (&String, &Value)| {
        let mut paths = leaves(inner);
        paths.resize(paths.len().max(1), FieldPath::new());
        paths.iter_mut().for_each(|path| path.insert(0, member.clone()));
        paths
    };
    members.flat_map(below).collect()
}

/// Tells whether a set has this field, or anything in it.
pub fn is_in(set: &Value, path: &[String]) -> bool {
    path.iter().try_fold(set, |set, member| set.get(member)).is_some()
}

/// Returns the set that has this path alone.
pub fn to_set(path: &[String]) -> Value {
    path.iter().rfold(json!({}), |inner, member| json!({member: inner}))
}

/// Takes a field and all in it out of a set, and then each list item of which the set has nothing more.
pub fn take_out(set: &mut Value, path: &[String]) {
    let (Some(members), Some((member, rest))) = (set.as_object_mut(), path.split_first()) else { return };
    let is_spent = members.get_mut(member).is_some_and(|inner| {
        take_out(inner, rest);
        rest.is_empty() || is_empty(inner) || *inner == json!({".": {}})
    });
    if is_spent {
        members.remove(member);
    }
}

pub fn get<'a>(value: &'a Value, path: &[String]) -> Option<&'a Value> {
    let step = |value: &'a Value, member: &String| match member.strip_prefix("f:") {
        Some(key) => value.get(key),
        None => value.get(position(items(value), member)?),
    };
    path.iter().try_fold(value, step).filter(|value| !value.is_null())
}

pub fn get_mut<'a>(value: &'a mut Value, path: &[String]) -> Option<&'a mut Value> {
    path.iter().try_fold(value, |value, member| match member.strip_prefix("f:") {
        Some(key) => value.get_mut(key),
        None => position(items(value), member).and_then(|at| value.get_mut(at)),
    })
}

/// Sets a field, and makes the maps, lists and items on the way to it.
pub fn put(value: &mut Value, path: &[String], new: Value) {
    let Some((member, rest)) = path.split_first() else { return *value = new };
    let inner = match member.split_once(':') {
        Some(("f", key)) => {
            if !value.is_object() {
                *value = json!({});
            }
            &mut value[key]
        }
        other => {
            if !value.is_array() {
                *value = json!([]);
            }
            let Value::Array(list) = value else { return };
            let at = position(list, member).unwrap_or_else(|| {
                list.push(other.and_then(|(_, item)| serde_json::from_str(item).ok()).unwrap_or_default());
                list.len() - 1
            });
            &mut list[at]
        }
    };
    put(inner, rest, new);
}

/// Returns the keys of the maps on the way to a field, up to the first list.
pub fn keys(path: &[String]) -> Vec<String> {
    path.iter().map_while(|member| member.strip_prefix("f:")).map(Into::into).collect()
}

/// Returns a path as an expression would read it, with any item in place of each.
pub fn segments(path: &[String]) -> Vec<Segment> {
    path.iter()
        .map(|member| member.strip_prefix("f:").map_or(Segment::Any, |key| Segment::Key(key.into())))
        .collect()
}

pub fn remove(value: &mut Value, path: &[String]) {
    let Some((member, outer)) = path.split_last() else { return };
    match (get_mut(value, outer), member.strip_prefix("f:")) {
        (Some(Value::Object(map)), Some(key)) => _ = map.remove(key),
        (Some(Value::Array(list)), None) => _ = position(list, member).map(|at| list.remove(at)),
        _ => {}
    }
}

/// Tells whether the field is one of those that tell a list's items apart.
pub fn is_item_key(path: &[String]) -> bool {
    let [.., item, field] = path else { return false };
    let keys = item.strip_prefix("k:").and_then(|json| serde_json::from_str::<Value>(json).ok());
    keys.zip(field.strip_prefix("f:")).is_some_and(|(keys, key)| keys.get(key).is_some())
}

/// Lists the paths of the fields that tell the item at this path from the others.
pub fn item_keys(path: &[String]) -> Vec<FieldPath> {
    let keys = path.last().and_then(|item| serde_json::from_str::<Value>(item.strip_prefix("k:")?).ok());
    let names = keys.iter().filter_map(Value::as_object).flat_map(|keys| keys.keys());
    names.map(|name| [path, &[format!("f:{name}")]].concat()).collect()
}

/// Spells a path for a message.
pub fn describe(path: &[String]) -> String {
    let parts = path.iter().map(|member| match member.split_once(':') {
        Some(("f", key)) => format!(".{key}"),
        other => format!("[{}]", other.map_or("", |(_, item)| item)),
    });
    parts.collect::<String>().trim_start_matches('.').into()
}
