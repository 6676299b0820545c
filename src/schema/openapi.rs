//! Reads OpenAPI: the schema in a CRD, or one kind out of the document that a cluster serves for a group.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;

use super::builtin;
use super::model::{Fields, Schema};
use crate::object::Kind;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Written {
    r#type: String,
    format: String,
    description: String,
    r#enum: Vec<Value>,
    #[serde(rename = "$ref")]
    reference: String,
    all_of: Vec<Written>,
    properties: BTreeMap<String, Written>,
    additional_properties: Option<Further>,
    items: Option<Box<Written>>,
    #[serde(rename = "x-kubernetes-preserve-unknown-fields")]
    open: bool,
    #[serde(rename = "x-kubernetes-int-or-string")]
    int_or_string: bool,
    #[serde(rename = "x-kubernetes-embedded-resource")]
    embedded: bool,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Further {
    Like(Box<Written>),
    Unstated(IgnoredAny),
}

/// A group's document runs to megabytes, so each of its schemas stays text until a kind leads to it.
#[derive(Default, Deserialize)]
pub struct Document<'a> {
    #[serde(borrow)]
    components: Components<'a>,
    #[serde(skip)]
    known: HashMap<String, Schema>,
    /// Descriptions are most of any schema, and only an editor shows them.
    #[serde(skip)]
    pub keeps_descriptions: bool,
}

#[derive(Default, Deserialize)]
struct Components<'a> {
    #[serde(borrow)]
    schemas: BTreeMap<String, &'a RawValue>,
}

/// Returns the schema of a whole object, from a CRD's `openAPIV3Schema`.
pub fn of_object(schema: &Value, keeps_descriptions: bool) -> Option<Schema> {
    let written = Written::deserialize(schema).ok()?;
    Some(Document { keeps_descriptions, ..Document::default() }.read(Written { embedded: true, ..written }))
}

impl Document<'_> {
    pub fn kind(&mut self, kind: &Kind) -> Option<Schema> {
        let (_, raw) = self.components.schemas.iter().find(|(name, _)| kind.has_schema_name(name))?;
        let written = serde_json::from_str(raw.get()).ok()?;
        Some(self.read(Written { embedded: true, ..written }))
    }

    pub(super) fn follow(&mut self, reference: &str) -> Schema {
        let name = reference.rsplit('/').next().unwrap_or_default();
        if name.ends_with(".resource.Quantity") {
            return Schema::Quantity;
        }
        if let Some(known) = self.known.get(name) {
            return known.clone();
        }
        // A schema that holds itself is open from there on.
        self.known.insert(name.into(), Schema::Any);
        let written = self.components.schemas.get(name).and_then(|raw| serde_json::from_str(raw.get()).ok());
        let schema = written.map_or(Schema::Any, |written| self.read(written));
        self.known.insert(name.into(), schema.clone());
        schema
    }

    fn read(&mut self, written: Written) -> Schema {
        if let Some(link) = written.all_of.iter().chain([&written]).find(|link| !link.reference.is_empty()) {
            return self.follow(&link.reference);
        }
        match written.r#type.as_str() {
            _ if written.int_or_string || written.format == "int-or-string" => Schema::IntegerOrText,
            "boolean" => Schema::Boolean,
            "integer" => Schema::Integer,
            "number" => Schema::Number,
            "string" if written.r#enum.is_empty() => Schema::Text,
            "string" => {
                Schema::Word(written.r#enum.iter().filter_map(Value::as_str).map(Into::into).collect())
            }
            "array" => Schema::list(written.items.map_or(Schema::Any, |item| self.read(*item))),
            "object" => self.object(written),
            _ => Schema::Any,
        }
    }

    fn object(&mut self, written: Written) -> Schema {
        let Written { mut properties, additional_properties, open, embedded, .. } = written;
        let open = match additional_properties {
            Some(Further::Like(value)) if !embedded => return Schema::Map(self.read(*value).into()),
            Some(_) => true,
            None => open || properties.is_empty(),
        };
        let described =
            properties.iter_mut().map(|(name, field)| (name.clone(), std::mem::take(&mut field.description)));
        let descriptions = self
            .keeps_descriptions
            .then(|| Arc::new(described.filter(|(_, text)| !text.is_empty()).collect()));
        let mut fields = BTreeMap::new();
        if embedded {
            // The server handles these three itself, whatever a CRD says of them.
            let metadata =
                if self.keeps_descriptions { builtin::described_metadata() } else { builtin::metadata() };
            let envelope = [("apiVersion", Schema::Text), ("kind", Schema::Text), ("metadata", metadata)];
            fields.extend(envelope.map(|(name, schema)| (name.to_owned(), schema)));
            properties.retain(|name, _| !fields.contains_key(name));
        }
        fields.extend(properties.into_iter().map(|(name, written)| (name, self.read(written))));
        Schema::Object(Fields::Listed { fields: Arc::new(fields), open, descriptions })
    }
}
