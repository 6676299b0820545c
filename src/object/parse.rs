//! Reads an object's JSON in one go, and leaves its `managedFields` unparsed.

use std::cell::Cell;

use serde::Deserializer;
use serde::de::{DeserializeSeed, MapAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::Kind;
use super::depth::{Bounded, MAX_DEPTH};

#[derive(Clone, Default)]
pub struct Body {
    pub value: Value,
    /// These are often larger than the rest, and are seldom needed whole.
    pub managed_fields: Option<Box<RawValue>>,
    /// The value lacks parts that were nested too deeply.
    pub is_cut: bool,
}

type Parsed = (Map<String, Value>, Option<Box<RawValue>>);

impl Body {
    pub fn parse(kind: &Kind, json: &[u8]) -> Result<Self, serde_json::Error> {
        // Checking all the text at once is cheaper than checking each string.
        let mut reader =
            serde_json::Deserializer::from_str(str::from_utf8(json).map_err(serde::de::Error::custom)?);
        let is_cut = Cell::new(false);
        let values = Bounded { levels: MAX_DEPTH - 1, is_cut: &is_cut };
        let (mut fields, managed_fields) = Level::Object(values).deserialize(&mut reader)?;
        fields.entry("metadata").or_insert_with(|| Map::new().into());
        fields.insert("apiVersion".into(), kind.api_version().into());
        fields.insert("kind".into(), kind.name().into());
        reader.end().map(|()| Self { value: fields.into(), managed_fields, is_cut: is_cut.get() })
    }
}

/// Each level holds the reader of its values.
#[derive(Clone, Copy)]
enum Level<'a> {
    Object(Bounded<'a>),
    Metadata(Bounded<'a>),
}

impl<'de> DeserializeSeed<'de> for Level<'_> {
    type Value = Parsed;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Parsed, D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Level<'_> {
    type Value = Parsed;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Parsed, A::Error> {
        let (mut fields, mut managed) = Parsed::default();
        while let Some(key) = entries.next_key::<String>()? {
            match (self, key.as_str()) {
                (Self::Object(values), "metadata") => {
                    let metadata;
                    (metadata, managed) = entries.next_value_seed(Self::Metadata(values.inner()))?;
                    fields.insert(key, metadata.into());
                }
                (Self::Metadata(_), "managedFields") => managed = entries.next_value()?,
                (Self::Object(values) | Self::Metadata(values), _) => {
                    _ = fields.insert(key, entries.next_value_seed(values)?)
                }
            }
        }
        Ok((fields, managed))
    }
}
