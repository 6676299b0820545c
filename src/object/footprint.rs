//! The fields of an object that somebody reads.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Object;

/// Each entry is the keys that lead to a field. One with no keys is the whole object.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Footprint(pub BTreeSet<Vec<String>>);

impl Footprint {
    pub fn is_whole(&self) -> bool {
        self.0.contains(&Vec::new())
    }

    /// Tells whether a reader of these fields could tell two versions of an object apart.
    pub fn differs(&self, old: &Object, new: &Object) -> bool {
        old.is_too_deep()
            || new.is_too_deep()
            || self.0.iter().any(|keys| field(old.value(), keys) != field(new.value(), keys))
    }
}

/// A value that is no map counts whole, since a key can still count it or index it.
fn field<'a>(value: &'a Value, keys: &[String]) -> Option<(usize, &'a Value)> {
    match (value, keys) {
        (Value::Object(map), [key, rest @ ..]) => field(map.get(key)?, rest),
        _ => Some((keys.len(), value)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_lies_on_or_below_a_path_differs() {
        let footprint = Footprint([vec!["a".into(), "b".into()]].into());
        for (old, new, differs) in [
            (json!({"a": {"b": 1, "c": 1}}), json!({"a": {"b": 1, "c": 2}, "d": 1}), false),
            (json!({}), json!({"a": {"c": 1}}), false),
            (json!({"a": {"b": {"x": 1}}}), json!({"a": {"b": {"x": 2}}}), true),
            (json!({"a": {}}), json!({"a": {"b": null}}), true),
            (json!({"a": [1]}), json!({"a": [2]}), true),
            (json!({"a": 1}), json!({"a": {"b": 1}}), true),
        ] {
            assert_eq!(
                footprint.differs(&old.clone().into(), &new.clone().into()),
                differs,
                "{old} to {new}"
            );
        }
    }
}
