//! Reads JSON of any depth, and leaves out what is nested too deeply.
//!
//! The API server stores objects of up to 10,000 levels, and all that walks a value here is recursive. Refusing
//! such an object would fail each list and cache that holds it, and so every parent. It is read with null in
//! place of each list or map below [`MAX_DEPTH`], and the planner fails only what depends on it.

use std::cell::Cell;

use serde::de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

/// An object may have this many levels of lists and maps, its own included. `serde_json` reads no more.
pub const MAX_DEPTH: usize = 127;

/// Tells whether a value has more than this many levels of lists and maps.
pub fn is_deeper_than(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(list) => levels == 0 || list.iter().any(|item| is_deeper_than(item, levels - 1)),
        Value::Object(map) => levels == 0 || map.values().any(|item| is_deeper_than(item, levels - 1)),
        _ => false,
    }
}

/// Parses a reply that may hold objects of any depth, for a caller that writes none of them back.
pub fn parse_bounded(json: &[u8]) -> Result<Value, serde_json::Error> {
    let mut reader = serde_json::Deserializer::from_slice(json);
    let value = Bounded { levels: MAX_DEPTH, is_cut: &Cell::new(false) }.deserialize(&mut reader)?;
    reader.end().map(|()| value)
}

/// Reads one value that may have `levels` levels, and sets `is_cut` if it had more.
#[derive(Clone, Copy)]
pub(super) struct Bounded<'a> {
    pub levels: usize,
    pub is_cut: &'a Cell<bool>,
}

impl Bounded<'_> {
    pub fn inner(self) -> Self {
        Self { levels: self.levels.saturating_sub(1), ..self }
    }
}

impl<'de> DeserializeSeed<'de> for Bounded<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        if self.levels > 0 {
            return deserializer.deserialize_any(self);
        }
        // The parser passes over a raw value without recursion.
        let raw = <&RawValue>::deserialize(deserializer)?.get();
        if raw.starts_with(['[', '{']) {
            self.is_cut.set(true);
            return Ok(Value::Null);
        }
        serde_json::from_str(raw).map_err(D::Error::custom)
    }
}

macro_rules! scalars {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E: Error>(self, value: $type) -> Result<Value, E> {
            Ok(value.into())
        }
    )*};
}

impl<'de> Visitor<'de> for Bounded<'_> {
    type Value = Value;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("any value")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E: Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let mut list = Vec::new();
        while let Some(item) = items.next_element_seed(self.inner())? {
            list.push(item);
        }
        Ok(list.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut map = Map::new();
        while let Some(key) = entries.next_key()? {
            map.insert(key, entries.next_value_seed(self.inner())?);
        }
        Ok(map.into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::object::{Kind, Object};

    fn parse(json: &str) -> Object {
        Object::parse(&Kind::new("a.b/v1", "A"), json.as_bytes()).unwrap()
    }

    #[test]
    fn an_object_is_cut_just_past_the_limit_and_keeps_the_rest() {
        for (levels, is_cut) in [(MAX_DEPTH, false), (MAX_DEPTH + 1, true), (10_000, true)] {
            let lists = format!("{} 1.5{}", "[".repeat(levels - 2), "]".repeat(levels - 2));
            let object =
                parse(&format!(r#"{{"spec": {{"deep": {lists}, "rest": [-1, 2, "]", null, true]}}}}"#));
            assert_eq!(object.is_too_deep(), is_cut, "{levels}");
            assert_eq!(object.value().to_string().contains("1.5"), !is_cut, "{levels}");
            assert_eq!(object.value()["spec"]["rest"], json!([-1, 2, "]", null, true]));
            assert!(!is_deeper_than(object.value(), MAX_DEPTH));
            assert_eq!(object.is_cut_below(["spec"]), is_cut);
            assert_eq!(object.is_cut_below(["spec", "deep", "any"]), is_cut);
            assert!(!object.is_cut_below(["spec", "rest"]) && !object.is_cut_below(["status"]));
        }
    }

    /// `serde_json` gives this key a meaning of its own, and would refuse the object.
    #[test]
    fn no_key_makes_an_object_unreadable() {
        let spec = json!({"$serde_json::private::RawValue": 1});
        let text = json!({"spec": spec}).to_string();
        assert!(serde_json::from_str::<Value>(&text).is_err());
        assert_eq!(parse(&text).value()["spec"], spec);
    }
}
