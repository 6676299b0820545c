//! Addresses of drawn values. An address is a JSON pointer in which a list item that has a name is
//! written `name=NAME`, since `$once` follows such an item when the list is reordered.

use serde_json::Value;

use super::fields::is_empty;

pub fn escape(key: &str) -> String {
    key.replace('~', "~0").replace('/', "~1")
}

pub fn unescape(segment: &str) -> String {
    segment.replace("~1", "/").replace("~0", "~")
}

/// Returns the address of what a JSON pointer finds in `value`.
pub fn address(mut value: &Value, pointer: &str) -> String {
    let mut address = String::new();
    for segment in pointer.split('/').skip(1) {
        let item = value.as_array().and_then(|list| list.get(segment.parse::<usize>().ok()?));
        match item.and_then(|item| item["name"].as_str()) {
            Some(name) => address.extend(["/name=", &escape(name)]),
            None => address.extend(["/", segment]),
        }
        value = item.unwrap_or_else(|| &value[unescape(segment)]);
    }
    address
}

/// Returns the value at an address, unless it is empty, which `$once` takes for absent.
pub fn find<'a>(value: &'a Value, address: &str) -> Option<&'a Value> {
    let step = |value: &'a Value, segment: String| match (value, segment.strip_prefix("name=")) {
        (Value::Array(list), Some(name)) => list.iter().find(|item| item["name"] == name),
        (Value::Array(list), None) => list.get(segment.parse::<usize>().ok()?),
        _ => value.get(segment),
    };
    address.split('/').skip(1).map(unescape).try_fold(value, step).filter(|found| !is_empty(found))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_address_follows_a_named_item_and_the_position_of_any_other() {
        let before = json!({"env": [{"name": "a/b", "value": "x"}], "args": ["p", "q"], "map": {"k/~": "v"}});
        let after = json!({"env": [{"name": "new"}, {"name": "a/b", "value": "x"}], "args": ["q"], "map": {"k/~": ""}});
        for (pointer, expected, found) in [
            ("/env/0/value", "/env/name=a~1b/value", Some(json!("x"))),
            ("/args/1", "/args/1", None),
            ("/map/k~1~0", "/map/k~1~0", None),
        ] {
            assert_eq!(address(&before, pointer), expected);
            assert_eq!(find(&before, expected), before.pointer(pointer));
            assert_eq!(find(&after, expected), found.as_ref(), "{pointer}");
        }
    }
}
