//! Kubernetes objects as plain data. The planner and the cluster client share these types, so that
//! the planner needs no client.

pub mod claim;
mod conditions;
pub mod deflated;
pub mod depth;
pub mod drawn;
mod error;
pub mod field_path;
pub mod field_set;
pub mod fields;
mod footprint;
pub mod hold;
mod identity;
pub mod once_backup;
mod packed;
pub mod parent_record;
mod parse;
pub mod patch;
pub mod provenance;
pub mod quirks;
mod readiness;
pub mod rule_record;
mod selector;
pub mod sentinel;
pub mod stamp;
mod summary;
pub mod topology;
pub mod tracking;
pub mod unions;
pub mod version_mark;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, OnceLock};

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

pub use conditions::ConditionSchema;
pub use error::{ApiError, ErrorClass, denial};
pub use footprint::Footprint;
pub use identity::{Kind, KindInfo, Name, ObjectKey, Query, Target};
pub use packed::{Packed, Packer};
use parse::Body;
pub use readiness::{Activity, Readiness};
pub use selector::{Selector, is_label_key, is_label_value};
use summary::Summary;

/// An object as the API server holds it.
#[derive(Clone)]
pub struct Object {
    key: ObjectKey,
    summary: Summary,
    body: OnceLock<Body>,
    /// Where the body comes from, if it was not parsed at once.
    packed: Option<Arc<Packed>>,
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
        Body::parse(kind, json).map(|body| Self::new(kind.clone(), body))
    }

    fn new(kind: Kind, body: Body) -> Self {
        let text = |field: &str| body.value["metadata"][field].as_str().unwrap_or_default();
        let key = ObjectKey { kind, name: Name::new(text("namespace"), text("name")) };
        Self { summary: Summary::of(&key, &body), key, body: body.into(), packed: None }
    }

    fn body(&self) -> &Body {
        // This cannot fail: only what has been parsed before is put off.
        let unpack = || self.packed.as_ref()?.body(&self.key).ok();
        self.body.get_or_init(|| unpack().unwrap_or_default())
    }

    /// Returns everything but `metadata.managedFields`, which rules never see.
    pub fn value(&self) -> &Value {
        &self.body().value
    }

    /// Returns a copy of the value, and leaves a packed object packed.
    pub fn to_value(&self) -> Value {
        match (self.body.get(), &self.packed) {
            (None, Some(packed)) => packed.body(&self.key).unwrap_or_default().value,
            _ => self.value().clone(),
        }
    }

    pub fn into_value(mut self) -> Value {
        self.body.take().map_or_else(|| self.to_value(), |body| body.value)
    }

    pub fn edited(&self, edit: impl FnOnce(&mut Value)) -> Self {
        let mut body = self.body().clone();
        edit(&mut body.value);
        Self::new(self.kind(), body)
    }

    pub fn with_managed_entries(&self, entries: &[Value]) -> Self {
        let managed_fields = serde_json::value::to_raw_value(entries).ok();
        Self::new(self.kind(), Body { managed_fields, ..self.body().clone() })
    }

    fn metadata_text(&self, field: &str) -> &str {
        self.value()["metadata"][field].as_str().unwrap_or_default()
    }

    pub fn kind(&self) -> Kind {
        self.key.kind.clone()
    }

    pub fn name(&self) -> Name {
        self.key.name.clone()
    }

    pub fn key(&self) -> ObjectKey {
        self.key.clone()
    }

    pub fn is_secret(&self) -> bool {
        self.key.kind.is("", "Secret")
    }

    pub fn uid(&self) -> &str {
        self.metadata_text("uid")
    }

    pub fn resource_version(&self) -> &str {
        self.metadata_text("resourceVersion")
    }

    /// Differs for each object, and after each write to it.
    pub fn version_hash(&self) -> u64 {
        self.summary.version
    }

    pub fn is_deleting(&self) -> bool {
        self.summary.is_deleting
    }

    /// Tells whether the object is nested so deeply that its value lacks some parts. See [`depth`].
    pub fn is_too_deep(&self) -> bool {
        self.summary.is_too_deep
    }

    /// Tells whether the value under these keys may lack a part.
    pub fn is_cut_below<'k>(&self, keys: impl IntoIterator<Item = &'k str>) -> bool {
        if !self.is_too_deep() {
            return false;
        }
        let (mut value, mut levels) = (self.value(), depth::MAX_DEPTH);
        for key in keys {
            if !value.is_object() || levels == 1 {
                break;
            }
            (value, levels) = (&value[key], levels - 1);
        }
        // Only a list or map of the last level can have lost anything.
        depth::is_deeper_than(value, levels - 1)
    }

    /// Judges the object by the test for its kind.
    pub fn readiness(&self) -> Readiness {
        if self.summary.is_ready { Readiness::Ready } else { readiness::readiness(&self.key, self.value()) }
    }

    /// Returns the name of the step that made a tracked child.
    pub fn step(&self) -> Option<&str> {
        Some(self.summary.maker.as_deref()?.split_once('/')?.1)
    }

    /// Returns the name of the rule that made a tracked child. Either mark will do, so that one can be lost.
    pub fn rule(&self) -> Option<&str> {
        match &self.summary.maker {
            Some(maker) => Some(maker.split_once('/')?.0),
            None => self.label(tracking::RULE_LABEL),
        }
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.value()["metadata"]["labels"][key].as_str()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.value()["metadata"]["annotations"][key].as_str()
    }

    pub fn finalizers(&self) -> impl Iterator<Item = &str> {
        items(&self.value()["metadata"]["finalizers"]).iter().filter_map(Value::as_str)
    }

    pub fn controller_uid(&self) -> Option<&str> {
        summary::controller_uid(self.value())
    }

    pub fn has_controller(&self) -> bool {
        self.summary.controller.is_some()
    }

    pub fn is_controlled_by(&self, uid: &str) -> bool {
        self.summary.controller == Some(summary::uid_hash(uid))
    }

    fn managed<'a, Entry: Deserialize<'a>>(&'a self) -> Vec<Entry> {
        let raw = self.body().managed_fields.as_ref();
        raw.and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default()
    }

    fn entries_of(&self, manager: &str) -> impl Iterator<Item = ManagedEntry<'_>> {
        let entries = self.managed::<ManagedEntry>().into_iter();
        entries.filter(move |entry| entry.manager == manager && entry.subresource.is_empty())
    }

    /// Returns the field set, as JSON, that this manager holds by apply.
    pub fn applied_fields(&self, manager: &str) -> Option<&str> {
        self.entries_of(manager).find(|entry| entry.operation == "Apply")?.fields.map(RawValue::get)
    }

    /// Tells whether this manager holds fields, all of them by apply, and no other rule's manager holds any so.
    pub fn is_only_applied_by(&self, manager: &str) -> bool {
        let entries = self.managed::<ManagedEntry>().into_iter().filter(|entry| entry.subresource.is_empty());
        let ours = entries.filter(|entry| {
            entry.manager == manager
                || entry.operation == "Apply" && tracking::is_rule_manager(&entry.manager)
        });
        ours.map(|entry| entry.manager == manager && entry.operation == "Apply").eq([true])
    }

    /// Lists the entries of `managedFields` that some rule or patch has written. Each has
    /// its manager, whether it is an apply, and its field set as JSON.
    pub fn fields_of_rules(&self) -> impl Iterator<Item = (String, bool, &str)> {
        let entries = self.managed::<ManagedEntry>().into_iter();
        let ours = entries.filter(|entry| entry.manager.starts_with("krule/"));
        ours.filter_map(|entry| Some((entry.manager, entry.operation == "Apply", entry.fields?.get())))
    }

    pub fn created_at(&self) -> Option<jiff::Timestamp> {
        self.metadata_text("creationTimestamp").parse().ok()
    }

    /// Tells whether this manager has written the field that these keys of a field set lead to.
    pub fn is_written_by(&self, manager: &str, keys: &[&str]) -> bool {
        let holds =
            |entry: &Value| keys.iter().try_fold(&entry["fieldsV1"], |set, key| set.get(key)).is_some();
        self.managed_entries().iter().any(|entry| entry["manager"] == manager && holds(entry))
    }

    pub fn managed_entries(&self) -> Vec<Value> {
        self.managed()
    }
}

impl From<Value> for Object {
    fn from(mut value: Value) -> Self {
        let metadata = value.get_mut("metadata").and_then(Value::as_object_mut);
        let managed = metadata.and_then(|metadata| metadata.remove("managedFields"));
        let managed_fields = managed.and_then(|fields| serde_json::value::to_raw_value(&fields).ok());
        let text = |field: &str| value[field].as_str().unwrap_or_default();
        Self::new(Kind::new(text("apiVersion"), text("kind")), Body { value, managed_fields, is_cut: false })
    }
}

/// Names the object only, since its content may be secret.
impl std::fmt::Debug for Object {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}@{}", self.key(), self.resource_version())
    }
}

/// Tells whether two answers to one query hold the same objects, unchanged.
pub fn same_versions(one: &[Arc<Object>], other: &[Arc<Object>]) -> bool {
    one.iter().map(|object| object.version_hash()).eq(other.iter().map(|object| object.version_hash()))
}

/// Hashes a value for comparing within one process. The hash may differ between releases, so it is never stored.
pub fn hash_of(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Returns the elements of a list, and none for any other value.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Applies a JSON merge patch (RFC 7386).
pub fn merge_patch(value: &mut Value, patch: &Value) {
    let Some(changes) = patch.as_object() else { return value.clone_from(patch) };
    let mut map = if let Value::Object(map) = value.take() { map } else { serde_json::Map::new() };
    for (key, change) in changes {
        match change {
            Value::Null => _ = map.remove(key),
            _ => merge_patch(map.entry(key).or_insert(Value::Null), change),
        }
    }
    *value = map.into();
}

/// Returns the JSON merge patch that turns `old` into `new`.
pub fn merge_patch_between(old: &Value, new: &Value) -> Value {
    let (Some(old), Some(new)) = (old.as_object(), new.as_object()) else { return new.clone() };
    let removed = old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let changed = new.iter().filter(|(key, value)| old.get(*key) != Some(value));
    let changed = changed
        .map(|(key, value)| (key.clone(), merge_patch_between(old.get(key).unwrap_or(&Value::Null), value)));
    removed.chain(changed).collect::<serde_json::Map<_, _>>().into()
}

/// Returns a `resourceVersion` as a number that orders writes, or 0 from a server that does not count.
pub fn revision(resource_version: &str) -> u64 {
    resource_version.parse().unwrap_or(0)
}
