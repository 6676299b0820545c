//! Field sets from `managedFields`.
//!
//! When another writer edits or removes a field that we applied, the server takes it out of our set.
//! So drift shows as a wanted field that the set lacks, with no request and no need to know how the
//! server defaults or normalises values.

use std::collections::HashMap;

use serde_json::{Map, Value};

use super::items;
use crate::expr::parse_quantity;

/// Stands in a wanted object for a value that may be anything but empty, whoever owns it.
pub const ANY_VALUE: &str = "\u{0}any";

pub fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(list) => list.is_empty(),
        Value::Object(map) => map.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

/// Tells whether `owned` still holds every field of the manifest `wanted`, with lists in order.
pub fn covers(wanted: &Value, owned: &Value, live: &Value) -> bool {
    let entries = |map: &'_ Value, untracked: &[&str], owned: &Value, live: &Value| {
        let mut tracked =
            map.as_object().into_iter().flatten().filter(|(key, _)| !untracked.contains(&key.as_str()));
        tracked.all(|(key, value)| covers_field(value, owned.get(["f:", key].concat()), &live[key]))
    };
    entries(wanted, &["apiVersion", "kind", "metadata", "status"], owned, live)
        && entries(&wanted["metadata"], &["name", "namespace"], &owned["f:metadata"], &live["metadata"])
}

fn covers_field(wanted: &Value, owned: Option<&Value>, live: &Value) -> bool {
    let parts = owned.and_then(Value::as_object).filter(|set| !set.is_empty());
    match (wanted, parts) {
        (Value::Null, _) => true,
        (Value::String(text), _) if text == ANY_VALUE => !is_empty(live),
        (Value::Array(list), _) if list.is_empty() => owned.is_some() || is_empty(live),
        (Value::Array(list), Some(set)) => covers_list(list, set, items(live)),
        // An atomic map looks the same as one whose every entry was taken away.
        (Value::Object(map), None) if owned.is_some() => {
            map.iter().all(|(key, value)| contains(&live[key], value))
        }
        (Value::Object(map), _) if !map.is_empty() => map.iter().all(|(key, value)| {
            covers_field(value, parts.and_then(|set| set.get(&["f:", key].concat())), &live[key])
        }),
        _ => owned.is_some(),
    }
}

fn covers_list(wanted: &[Value], set: &Map<String, Value>, live: &[Value]) -> bool {
    let parse = |prefix| {
        set.iter().filter_map(move |(key, owned)| {
            Some((serde_json::from_str::<Value>(key.strip_prefix(prefix)?).ok()?, owned))
        })
    };
    let keyed: HashMap<Value, &Value> = parse("k:").collect();
    let Some(names) = keyed.keys().next().and_then(Value::as_object) else {
        let members: HashMap<Value, &Value> = parse("v:").collect();
        return wanted.iter().all(|item| members.contains_key(item));
    };
    let key_of = |item: &Value| Value::from_iter(names.keys().map(|name| (name.clone(), item[name].clone())));
    let positions: HashMap<Value, (usize, &Value)> =
        live.iter().enumerate().map(|(position, item)| (key_of(item), (position, item))).collect();
    let mut previous = None;
    wanted.iter().all(|item| {
        let partial = key_of(item);
        // The server fills in a part of the key that was left out, such as a port's protocol.
        let found =
            keyed.get_key_value(&partial).or_else(|| keyed.iter().find(|(key, _)| contains(key, &partial)));
        let Some((key, owned)) = found else { return false };
        let Some(&(position, live)) = positions.get(key) else { return false };
        previous.replace(position) <= Some(position) && covers_field(item, Some(owned), live)
    })
}

/// Tells whether `live` has all that `wanted` has, allowing for dropped zero values and respelt quantities.
pub fn contains(live: &Value, wanted: &Value) -> bool {
    let amount = |value: &Value| value.as_f64().or_else(|| parse_quantity(value.as_str()?));
    match wanted {
        Value::Null => true,
        Value::String(text) if text == ANY_VALUE => !is_empty(live),
        Value::Object(map) => map.iter().all(|(key, value)| contains(&live[key], value)),
        Value::Array(list) => {
            list.len() == items(live).len()
                && items(live).iter().zip(list).all(|(live, wanted)| contains(live, wanted))
        }
        _ if live.is_null() => is_empty(wanted) || *wanted == false || *wanted == 0,
        _ => live == wanted || amount(live).is_some_and(|live| amount(wanted) == Some(live)),
    }
}

/// Adds to `found` the dotted path of each field in `set` whose live value is not the wanted one.
/// The items of a list are written `[]`.
pub fn contested(set: &Value, wanted: &Value, live: &Value, path: &str, found: &mut Vec<String>) {
    if is_empty(set) && !live.is_null() && !contains(live, wanted) {
        found.push(path.trim_start_matches('.').into());
    }
    for (member, inner) in set.as_object().into_iter().flatten() {
        if let Some(key) = member.strip_prefix("f:") {
            contested(inner, &wanted[key], &live[key], &format!("{path}.{key}"), found);
        } else if let Some(Ok(key)) = member.strip_prefix("k:").map(serde_json::from_str::<Value>)
            && let [Some(wanted), Some(live)] =
                [wanted, live].map(|list| items(list).iter().find(|item| contains(item, &key)))
        {
            contested(inner, wanted, live, &format!("{path}[]"), found);
        }
    }
}

/// Takes the members of `other` out of `set`, and says whether any was there.
pub fn subtract(set: &mut Value, other: &Value) -> bool {
    let Some(members) = set.as_object_mut() else { return false };
    let mut changed = false;
    members.retain(|key, member| {
        let Some(theirs) = other.get(key) else { return true };
        changed |= subtract(member, theirs) || is_empty(member);
        !is_empty(member)
    });
    changed
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn drift_shows_in_the_field_set() {
        let ports = json!({"f:ports": {
            r#"k:{"port":80,"protocol":"TCP"}"#: {".": {}, "f:port": {}},
            r#"k:{"port":81,"protocol":"TCP"}"#: {".": {}, "f:port": {}},
        }});
        let port = |number| json!({"port": number, "protocol": "TCP"});
        let wanted_ports = json!({"ports": [{"port": 80}, {"port": 81}]});
        for (what, wanted, owned, live, expected) in [
            ("normalised", json!({"cpu": "1000m"}), json!({"f:cpu": {}}), json!({"cpu": "1"}), true),
            ("taken", json!({"a": 1, "b": 2}), json!({"f:a": {}}), json!({"a": 1, "b": 3}), false),
            ("empty list", json!({"env": []}), json!({}), json!({}), true),
            (
                "atomic map",
                json!({"m": {"a": "x"}}),
                json!({"f:m": {}}),
                json!({"m": {"a": "x", "b": 1}}),
                true,
            ),
            ("emptied map", json!({"m": {"a": "x"}}), json!({"f:m": {}}), json!({"m": {"a": "y"}}), false),
            ("kept value", json!({"replicas": ANY_VALUE}), json!({}), json!({"replicas": 5}), true),
            ("lost value", json!({"replicas": ANY_VALUE}), json!({}), json!({}), false),
            (
                "defaulted key",
                wanted_ports.clone(),
                ports.clone(),
                json!({"ports": [port(80), port(9), port(81)]}),
                true,
            ),
            ("reordered", wanted_ports, ports, json!({"ports": [port(81), port(80)]}), false),
        ] {
            let covered = covers(&json!({"spec": wanted}), &json!({"f:spec": owned}), &json!({"spec": live}));
            assert_eq!(covered, expected, "{what}");
        }
    }

    #[test]
    fn only_another_writers_differing_fields_are_contested() {
        let theirs = json!({"f:size": {}, "f:same": {}, "f:extra": {}, "f:env": {r#"k:{"name":"A"}"#: {"f:value": {}}}});
        let wanted = json!({"size": "1Gi", "same": "1", "ours": 1, "env": [{"name": "A", "value": "a"}]});
        let live = json!({"size": "5Gi", "same": "1000m", "ours": 2, "extra": 1, "env": [{"name": "A", "value": "b"}]});
        let mut found = Vec::new();
        contested(&theirs, &wanted, &live, "", &mut found);
        assert_eq!(found, ["env[].value", "size"]);
    }

    #[test]
    fn subtracting_leaves_what_only_the_first_set_has() {
        let mut set = json!({"f:data": {".": {}, "f:a": {}, "f:b": {}}, "f:type": {}});
        let ours = json!({"f:data": {"f:a": {}}, "f:type": {}});
        assert!(subtract(&mut set, &ours));
        assert_eq!(set, json!({"f:data": {".": {}, "f:b": {}}}));
        assert!(!subtract(&mut set, &ours));
    }
}
