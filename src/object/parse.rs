//! Reads an object's JSON in one go, and leaves its `managedFields` unparsed.

use serde::Deserializer;
use serde::de::{DeserializeSeed, MapAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

type Parsed = (Map<String, Value>, Option<Box<RawValue>>);

pub fn fields(json: &[u8]) -> Result<Parsed, serde_json::Error> {
    // Checking all the text at once is cheaper than checking each string.
    let mut reader =
        serde_json::Deserializer::from_str(str::from_utf8(json).map_err(serde::de::Error::custom)?);
    let (mut fields, managed) = Level::Object.deserialize(&mut reader)?;
    fields.entry("metadata").or_insert_with(|| Map::new().into());
    reader.end().map(|()| (fields, managed))
}

#[derive(Clone, Copy)]
enum Level {
    Object,
    Metadata,
}

impl<'de> DeserializeSeed<'de> for Level {
    type Value = Parsed;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Parsed, D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Level {
    type Value = Parsed;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Parsed, A::Error> {
        let (mut fields, mut managed) = Parsed::default();
        while let Some(key) = entries.next_key::<String>()? {
            match (self, key.as_str()) {
                (Self::Object, "metadata") => {
                    let metadata;
                    (metadata, managed) = entries.next_value_seed(Self::Metadata)?;
                    fields.insert(key, metadata.into());
                }
                (Self::Metadata, "managedFields") => managed = entries.next_value()?,
                _ => _ = fields.insert(key, entries.next_value()?),
            }
        }
        Ok((fields, managed))
    }
}
