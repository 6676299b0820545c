//! Kubernetes objects as plain data. The planner and the cluster client share these types, so that
//! the planner needs no client.

mod error;
pub mod fields;
mod identity;
pub mod keepsake;
mod parse;
mod selector;
pub mod tracking;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

pub use error::{ApiError, ErrorClass};
pub use identity::{Kind, KindInfo, Name, ObjectKey, Query, Target};
pub use selector::Selector;

/// An object as the API server holds it.
#[derive(Clone)]
pub struct Object {
    /// Everything but `metadata.managedFields`, which rules never see.
    pub value: Value,
    /// Often larger than the rest, and seldom needed whole, so it stays unparsed.
    managed_fields: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
struct ManagedEntry<'a> {
    #[serde(default)]
    manager: String,
    #[serde(default)]
    operation: String,
    #[serde(default)]
    subresource: String,
    #[serde(rename = "fieldsV1", borrow)]
    fields: Option<&'a RawValue>,
}

impl Object {
    /// Parses a reply. The kind is passed in because the items of a list do not state it.
    pub fn parse(kind: &Kind, json: &[u8]) -> Result<Self, serde_json::Error> {
        let (mut value, managed_fields) = parse::fields(json)?;
        value.insert("apiVersion".into(), kind.api_version().into());
        value.insert("kind".into(), kind.name().into());
        Ok(Self { value: value.into(), managed_fields })
    }

    fn metadata_text(&self, field: &str) -> &str {
        self.value["metadata"][field].as_str().unwrap_or_default()
    }

    pub fn kind(&self) -> Kind {
        let text = |field: &str| self.value[field].as_str().unwrap_or_default();
        Kind::new(text("apiVersion"), text("kind"))
    }

    pub fn name(&self) -> Name {
        Name::new(self.metadata_text("namespace"), self.metadata_text("name"))
    }

    pub fn key(&self) -> ObjectKey {
        ObjectKey { kind: self.kind(), name: self.name() }
    }

    pub fn uid(&self) -> &str {
        self.metadata_text("uid")
    }

    pub fn resource_version(&self) -> &str {
        self.metadata_text("resourceVersion")
    }

    /// Differs for each object, and after each write to it.
    pub fn version_hash(&self) -> u64 {
        hash_of((self.uid(), self.resource_version()))
    }

    pub fn is_deleting(&self) -> bool {
        !self.metadata_text("deletionTimestamp").is_empty()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.value["metadata"]["labels"][key].as_str()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.value["metadata"]["annotations"][key].as_str()
    }

    pub fn finalizers(&self) -> impl Iterator<Item = &str> {
        items(&self.value["metadata"]["finalizers"]).iter().filter_map(Value::as_str)
    }

    pub fn controller_uid(&self) -> Option<&str> {
        let owners = items(&self.value["metadata"]["ownerReferences"]);
        owners.iter().find(|owner| owner["controller"] == true)?["uid"].as_str()
    }

    /// The field set, as JSON, that this manager holds by apply.
    pub fn applied_fields(&self, manager: &str) -> Option<&str> {
        let entries: Vec<ManagedEntry> = serde_json::from_str(self.managed_fields.as_ref()?.get()).ok()?;
        let ours = entries.into_iter().find(|entry| {
            entry.manager == manager && entry.operation == "Apply" && entry.subresource.is_empty()
        })?;
        ours.fields.map(RawValue::get)
    }

    pub fn managed_entries(&self) -> Vec<Value> {
        self.managed_fields.as_ref().and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default()
    }
}

impl From<Value> for Object {
    fn from(mut value: Value) -> Self {
        let metadata = value.get_mut("metadata").and_then(Value::as_object_mut);
        let managed = metadata.and_then(|metadata| metadata.remove("managedFields"));
        Self {
            value,
            managed_fields: managed.and_then(|fields| serde_json::value::to_raw_value(&fields).ok()),
        }
    }
}

/// Names the object only, since its content may be secret.
impl std::fmt::Debug for Object {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}@{}", self.key(), self.resource_version())
    }
}

/// Whether two answers to one query hold the same objects, unchanged.
pub fn same_versions(one: &[Arc<Object>], other: &[Arc<Object>]) -> bool {
    one.len() == other.len()
        && one
            .iter()
            .zip(other)
            .all(|(a, b)| a.uid() == b.uid() && a.resource_version() == b.resource_version())
}

/// For comparing within one process. It may differ between releases, so it is never stored.
pub fn hash_of(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// The elements of a list; none for any other value.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A `resourceVersion` as a number that orders writes, or 0 from a server that does not count.
pub fn revision(resource_version: &str) -> u64 {
    resource_version.parse().unwrap_or(0)
}
