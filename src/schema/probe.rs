//! Reads the schema of a `k8s-openapi` type out of its `Deserialize` code.
//!
//! A deserializer is told which fields a struct has and which type each value should be. This one supplies no
//! data: it returns what it was told, as its error. So the built-in schemas need no table, take no memory and
//! follow the version of that crate.

use serde::de::{self, Deserialize, DeserializeSeed, IntoDeserializer, MapAccess, SeqAccess, Visitor};

use super::model::{Fields, Schema};

/// Returns the schema of `T`, or of one of its fields.
pub fn describe<T: Deserialize<'static>>(field: Option<&'static str>) -> Schema {
    T::deserialize(Probe { field, describe: describe::<T> }).err().map_or(Schema::Any, |found| found.0)
}

#[derive(Debug, thiserror::Error)]
#[error("found {}", .0.describe())]
struct Found(Schema);

impl de::Error for Found {
    fn custom<T: std::fmt::Display>(_: T) -> Self {
        Self(Schema::Any)
    }
}

struct Probe {
    field: Option<&'static str>,
    describe: fn(Option<&'static str>) -> Schema,
}

macro_rules! scalars {
    ($($method:ident: $schema:ident),*) => {$(
        fn $method<V: Visitor<'static>>(self, _: V) -> Result<V::Value, Found> {
            Err(Found(Schema::$schema))
        }
    )*};
}

impl de::Deserializer<'static> for Probe {
    type Error = Found;

    // Of the types that the built-in kinds hold, only `IntOrString` asks for any value.
    scalars!(
        deserialize_any: IntegerOrText, deserialize_bool: Boolean, deserialize_i32: Integer,
        deserialize_i64: Integer, deserialize_f64: Number, deserialize_str: Text, deserialize_string: Text,
        deserialize_ignored_any: Any
    );

    fn deserialize_option<V: Visitor<'static>>(self, visitor: V) -> Result<V::Value, Found> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'static>>(
        self,
        name: &'static str,
        _: V,
    ) -> Result<V::Value, Found> {
        Err(Found(match name {
            "Quantity" => Schema::Quantity,
            "Time" | "MicroTime" => Schema::Text,
            _ => Schema::Any,
        }))
    }

    fn deserialize_seq<V: Visitor<'static>>(self, visitor: V) -> Result<V::Value, Found> {
        visitor.visit_seq(Inside(""))
    }

    fn deserialize_map<V: Visitor<'static>>(self, visitor: V) -> Result<V::Value, Found> {
        visitor.visit_map(Inside(""))
    }

    fn deserialize_struct<V: Visitor<'static>>(
        self,
        _: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Found> {
        match self.field {
            Some(field) => visitor.visit_map(Inside(field)),
            None => Err(Found(Schema::Object(Fields::Builtin { names, describe: self.describe }))),
        }
    }

    serde::forward_to_deserialize_any! {
        <W: Visitor<'static>>
        i8 i16 u8 u16 u32 u64 f32 char bytes byte_buf unit unit_struct tuple tuple_struct enum identifier
    }
}

/// The content of a list, of a map, or of a struct that has only this field.
struct Inside(&'static str);

impl SeqAccess<'static> for Inside {
    type Error = Found;

    fn next_element<T: Deserialize<'static>>(&mut self) -> Result<Option<T>, Found> {
        Err(Found(Schema::list(describe::<T>(None))))
    }

    fn next_element_seed<T: DeserializeSeed<'static>>(&mut self, _: T) -> Result<Option<T::Value>, Found> {
        Err(Found(Schema::list(Schema::Any)))
    }
}

impl MapAccess<'static> for Inside {
    type Error = Found;

    fn next_entry<K: Deserialize<'static>, V: Deserialize<'static>>(
        &mut self,
    ) -> Result<Option<(K, V)>, Found> {
        Err(Found(Schema::Map(describe::<V>(None).into())))
    }

    fn next_key_seed<K: DeserializeSeed<'static>>(&mut self, seed: K) -> Result<Option<K::Value>, Found> {
        seed.deserialize(self.0.into_deserializer()).map(Some)
    }

    fn next_value<V: Deserialize<'static>>(&mut self) -> Result<V, Found> {
        Err(Found(describe::<V>(None)))
    }

    fn next_value_seed<V: DeserializeSeed<'static>>(&mut self, _: V) -> Result<V::Value, Found> {
        Err(Found(Schema::Any))
    }
}
