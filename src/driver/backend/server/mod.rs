//! A small API server in memory, for rule tests, `render` and simulations.
//!
//! It keeps what the engine's safety rests on: UIDs, versions, generations, guarded writes, field
//! ownership, finalizers and garbage collection. It applies the defaults of the CRDs that it holds, and can
//! [validate](validation). It knows no defaults of built-in kinds and runs no controllers. The same calls always give
//! the same state.

mod conversion;
mod kinds;
mod patches;
mod store;
#[cfg(test)]
mod tests;
mod validation;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use base64::prelude::*;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::object::topology::Topology;
use crate::object::{
    ApiError, ErrorClass, Kind, KindInfo, Name, Object, ObjectKey, Query, field_set, items, merge_patch,
    parent_record, patch, tracking,
};
use crate::plan::{Objects, Operation, Write, Written};
use crate::rule::define::values::prune;
use kinds::Kinds;
use store::{Store, Tag, tags_for};

/// The UIDs that this server makes up start so.
pub const UID_PREFIX: &str = "00000000-0000-4000-8000-";
/// The parts of `metadata` that the server sets.
pub const BOOKKEEPING: [&str; 5] =
    ["uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp"];

/// The field set of each manager that has applied to an object or patched it, by its name and operation.
type Managers = BTreeMap<(String, String), Value>;

#[derive(Clone)]
pub struct Server {
    pub now: Timestamp,
    /// Where an object that names no namespace goes.
    pub namespace: String,
    /// It refuses what does not fit a known schema. That takes time which a simulation cannot spare.
    pub is_strict: bool,
    objects: Store,
    kinds: Kinds,
    revision: u64,
}

/// Returns what a server would make of a write, without asking one.
pub fn pretend(write: &Write, manager: &str) -> Result<Written, ApiError> {
    let mut server = Server::new(Timestamp::now());
    write.live.iter().for_each(|live| server.objects.insert(write.key.clone(), live.clone()));
    let written = server.write(write, manager)?;
    let (Written::Stored(stored), Some(live)) = (&written, &write.live) else { return Ok(written) };
    // A later dry run must name the version that the real server has, and no controller will catch up with a new
    // generation.
    let keep = |value: &mut Value| {
        for field in ["resourceVersion", "generation"] {
            value["metadata"][field] = live.value()["metadata"][field].clone();
        }
        drop_empty_fields(value);
    };
    Ok(Written::Stored(Arc::new(stored.edited(keep))))
}

impl Server {
    pub fn new(now: Timestamp) -> Self {
        Self {
            now,
            namespace: "default".into(),
            is_strict: false,
            objects: Store::default(),
            kinds: Kinds::default(),
            revision: 1,
        }
    }

    /// Rises with every change, and only then.
    #[cfg(test)]
    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub fn kind(&self, kind: &Kind) -> KindInfo {
        self.kinds.info(kind)
    }

    /// Returns the `openAPIV3Schema` of a kind whose CRD is known.
    pub fn schema(&self, kind: &Kind) -> Option<&Value> {
        self.kinds.schema(kind)
    }

    /// Returns what the CRD of a kind says of merging.
    pub fn topology(&self, kind: &Kind) -> Arc<Value> {
        self.kinds.topology(kind)
    }

    /// Learns a kind's scope and schema, without storing the CRD.
    pub fn define(&mut self, crd: &Value) {
        self.kinds.define(crd);
    }

    /// Lists the objects, sorted by kind, namespace and name.
    pub fn objects(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.objects.all()
    }

    pub fn of_kind<'a>(&'a self, kind: &'a Kind) -> impl Iterator<Item = &'a Arc<Object>> {
        self.objects.of_kind(kind)
    }

    /// Lists the objects of a kind that have these labels.
    pub fn labelled(&self, kind: &Kind, labels: &[(&str, &str)]) -> Objects {
        let candidates =
            self.objects.candidates(kind, labels.iter().map(|(_, value)| Tag::LabelValue(value)));
        let has_all =
            |object: &&Arc<Object>| labels.iter().all(|(key, value)| object.label(key) == Some(value));
        candidates.into_iter().filter(has_all).cloned().collect()
    }

    pub fn get(&self, key: &ObjectKey) -> Option<&Arc<Object>> {
        self.objects.get(key)
    }

    pub fn find(&self, query: &Query) -> Objects {
        let stored = self.objects.candidates(&query.kind, tags_for(query)).into_iter().cloned();
        stored.chain(self.in_former_version(query)).filter(|object| query.matches(object)).collect()
    }

    /// Puts each object, CRDs first.
    pub fn load(&mut self, objects: &[Value]) -> Result<Objects, ApiError> {
        objects.iter().for_each(|object| self.kinds.define(object));
        objects.iter().map(|object| self.put(object.clone())).collect()
    }

    /// Creates or replaces an object as another writer would. Its status and finalizers stay unless given.
    /// A new one keeps the UID and the rest of the history that it states.
    pub fn put(&mut self, value: Value) -> Result<Arc<Object>, ApiError> {
        let given = Object::from(value);
        let (kind, mut managers) = (given.kind(), managers_of(&given));
        let mut value = given.into_value();
        let text = |field: &str| value["metadata"][field].as_str().unwrap_or_default().to_owned();
        let (name, namespace) = (text("name"), text("namespace"));
        if kind.name().is_empty() || kind.api_version().is_empty() {
            return Err(invalid("an object needs `apiVersion` and `kind`"));
        }
        if !Name::is_segment(&name) {
            return Err(invalid(format!("a {} needs `metadata.name`, as text without `/`", kind.name())));
        }
        if !matches!(value["metadata"]["namespace"], Value::Null | Value::String(_)) {
            return Err(invalid(format!("the namespace of {} {name} is not text: quote it", kind.name())));
        }
        if !namespace.is_empty() {
            self.kinds.note_namespaced(&kind);
        }
        value["metadata"]["namespace"] = match (self.kind(&kind).namespaced, namespace.is_empty()) {
            (false, _) => Value::Null,
            (true, true) => self.namespace.as_str().into(),
            (true, false) => namespace.into(),
        };
        self.complete_owners(&mut value);
        if self.kinds.converter(&kind).is_some() {
            // As on a cluster, it has been validated in the version that it came in, and in no other.
            let (converted, was_strict) = (self.to_current(value)?, std::mem::take(&mut self.is_strict));
            let stored = self.put(converted);
            self.is_strict = was_strict;
            return stored;
        }
        let live = self.objects.get(&Object::from(value.clone()).key()).cloned();
        if let Some(live) = &live {
            managers = managers_of(live);
            if let Some(status) = live.value().get("status").filter(|_| value["status"].is_null()) {
                value["status"] = status.clone();
            }
            if value["metadata"]["finalizers"].is_null() {
                value["metadata"]["finalizers"] = live.value()["metadata"]["finalizers"].clone();
            }
        }
        self.commit(live.as_ref(), value, managers, None)
    }

    /// Applies a JSON merge patch as another writer would. It may set the status too.
    pub fn patch(&mut self, key: &ObjectKey, patch: &Value) -> Result<Arc<Object>, ApiError> {
        let live = self.objects.get(key).cloned().ok_or_else(|| not_found(key))?;
        let mut value = live.value().clone();
        merge_patch(&mut value, patch);
        if Object::from(value.clone()).key() != *key {
            return Err(invalid(format!("a patch cannot change the kind, namespace or name of {key}")));
        }
        self.complete_owners(&mut value);
        self.commit(Some(&live), value, managers_of(&live), None)
    }

    /// Deletes in the background: what the object owns goes once it has gone.
    pub fn delete(&mut self, key: &ObjectKey) -> Result<Written, ApiError> {
        let live = self.objects.get(key).cloned().ok_or_else(|| not_found(key))?;
        if live.finalizers().next().is_none() {
            self.remove(&live);
            return Ok(Written::Gone);
        }
        if !live.is_deleting() {
            let mut value = live.value().clone();
            value["metadata"]["deletionTimestamp"] = self.timestamp();
            advance_generation(&mut value);
            self.store(value, &managers_of(&live));
        }
        Ok(Written::Terminating)
    }

    /// Carries out one of the engine's writes. It conflicts unless the object is the one that it was planned
    /// against.
    pub fn write(&mut self, write: &Write, manager: &str) -> Result<Written, ApiError> {
        let key = &write.key;
        let live = self.objects.get(key).cloned();
        if live.is_none()
            && let Some(written) = self.write_in_former_version(write, manager)
        {
            return written;
        }
        let version = |object: &Arc<Object>| (object.uid().to_owned(), object.resource_version().to_owned());
        match (&write.operation, &live) {
            (Operation::Delete(_) | Operation::Record { marks: None, .. }, None) => return Ok(Written::Gone),
            _ if live.as_ref().map(version) != write.live.as_ref().map(version) => {
                return Err(ApiError::new(ErrorClass::Conflict, format!("{key} has been modified")));
            }
            _ => {}
        }
        let has_status = self.kind(&key.kind).has_status;
        let stored = match (&write.operation, live) {
            (Operation::Apply { manifest, .. }, live) => {
                self.apply(live.as_ref(), manifest, manager, has_status)
            }
            (Operation::Create(manifest) | Operation::CreateByName(manifest), _) => {
                self.put(manifest.clone())
            }
            (Operation::Record { marks: Some(marks), .. }, None) => {
                self.put(parent_record::manifest(key, marks))
            }
            (_, None) => return Ok(Written::Gone),
            (Operation::Delete(_) | Operation::Record { marks: None, .. }, _) => return self.delete(key),
            (Operation::Recreate { manifest, .. }, _) => {
                return match self.delete(key)? {
                    Written::Gone => self.apply(None, manifest, manager, has_status).map(Written::Recreated),
                    terminating => Ok(terminating),
                };
            }
            (Operation::Patch(_, patch) | Operation::Record { marks: Some(patch), .. }, _) => {
                self.patch(key, patch)
            }
            (Operation::Fields { author, body, .. }, Some(live)) => {
                self.write_fields(&live, &author.writer(), body)
            }
            (Operation::Finalizers(names), _) => self.patch(key, &json!({"metadata": {"finalizers": names}})),
            (Operation::Status(..), _) if !has_status => {
                Err(ApiError::new(ErrorClass::NotFound, format!("{} has no status subresource", key.kind)))
            }
            (Operation::Status(_, status), Some(live)) => {
                let mut value = live.value().clone();
                value["status"] = status.clone();
                // The engine's patch asks for no strict validation.
                if let Some(schema) = self.schema(&key.kind) {
                    prune(&schema["properties"]["status"], &mut value["status"]);
                }
                self.commit(Some(&live), value, managers_of(&live), None)
            }
        };
        stored.map(Written::Stored)
    }

    fn apply(
        &mut self,
        live: Option<&Arc<Object>>,
        manifest: &Value,
        manager: &str,
        has_status: bool,
    ) -> Result<Arc<Object>, ApiError> {
        let mut manifest = manifest.clone();
        if let Some(fields) = manifest.as_object_mut().filter(|_| has_status) {
            fields.remove("status");
        }
        let mut managers = live.map(|live| managers_of(live)).unwrap_or_default();
        let mut value = live.map(|live| live.value().clone()).unwrap_or_default();
        let kind = Object::from(manifest.clone()).kind();
        let distilled = self.topology(&kind);
        let topology = Topology::of(&kind, &distilled);
        let set = field_set::of(&manifest, topology);
        // Another rule's manager is this one's under a former name.
        let is_ours =
            |name: &str| name == manager || [name, manager].into_iter().all(tracking::is_rule_manager);
        for (_, earlier) in managers.extract_if(.., |(name, _), _| is_ours(name)) {
            field_set::remove_dropped(&mut value, &earlier, &set);
        }
        field_set::merge(&mut value, &manifest, topology);
        managers.insert((manager.into(), "Apply".into()), set);
        self.commit(live, value, managers, Some(manager))
    }

    /// Stores a new state. All managers but the `author` lose the fields that it changes.
    fn commit(
        &mut self,
        live: Option<&Arc<Object>>,
        mut value: Value,
        mut managers: Managers,
        author: Option<&str>,
    ) -> Result<Arc<Object>, ApiError> {
        let kind = self.normalise(&mut value)?;
        if self.is_strict {
            self.validate(&kind, live.map(|live| live.value()), &value, author.is_some())?;
        }
        let Some(live) = live else {
            let uid = format!("{UID_PREFIX}{:012}", self.revision + 1).into();
            let generation = kinds::has_generation(&kind).then_some(1).into();
            for (field, initial) in
                [("uid", uid), ("creationTimestamp", self.timestamp()), ("generation", generation)]
            {
                if value["metadata"][field].is_null() {
                    value["metadata"][field] = initial;
                }
            }
            drop_empty_fields(&mut value);
            return Ok(self.store(value, &managers));
        };
        for field in BOOKKEEPING {
            value["metadata"][field] = live.value()["metadata"][field].clone();
        }
        drop_empty_fields(&mut value);
        for (_, set) in managers.iter_mut().filter(|((manager, _), _)| Some(manager.as_str()) != author) {
            field_set::keep_unchanged(set, live.value(), &value);
        }
        managers.retain(|(_, operation), set| operation == "Apply" || *set != json!({}));
        if value == *live.value() && managers == managers_of(live) {
            return Ok(live.clone());
        }
        let has_status = self.kind(&kind).has_status;
        let counts = |field: &&String| *field != "metadata" && !(has_status && *field == "status");
        let fields =
            [&value, live.value()].into_iter().filter_map(Value::as_object).flat_map(|map| map.keys());
        let changed = fields.filter(|field| counts(field) && value[*field] != live.value()[*field]).count();
        if changed > 0 {
            advance_generation(&mut value);
        }
        let stored = self.store(value, &managers);
        if stored.is_deleting() && stored.finalizers().next().is_none() {
            self.remove(&stored);
        }
        Ok(stored)
    }

    fn normalise(&self, value: &mut Value) -> Result<Kind, ApiError> {
        let key = Object::from(value.clone()).key();
        for field in ["labels", "annotations"] {
            let map = &value["metadata"][field];
            if !map.is_null() && !map.as_object().is_some_and(|map| map.values().all(Value::is_string)) {
                return Err(invalid(format!(
                    "the {field} of {key} must be a map of texts: quote the values"
                )));
            }
        }
        if key.kind.is("", "Secret") {
            let texts = value["stringData"].take();
            for (name, text) in texts.as_object().into_iter().flatten() {
                let not_text = || invalid(format!("`stringData.{name}` of {key} is not text: quote it"));
                let encoded = BASE64_STANDARD.encode(text.as_str().ok_or_else(not_text)?);
                merge_patch(&mut value["data"], &json!({name: encoded}));
            }
        }
        self.kinds.apply_defaults(&key.kind, value);
        Ok(key.kind)
    }

    fn store(&mut self, mut value: Value, managers: &Managers) -> Arc<Object> {
        self.revision += 1;
        self.kinds.define(&value);
        let entry = |((manager, operation), set): (&(String, String), _)| json!({"manager": manager, "operation": operation, "fieldsV1": set});
        value["metadata"]["resourceVersion"] = self.revision.to_string().into();
        value["metadata"]["managedFields"] = managers.iter().map(entry).collect();
        let object = Arc::new(Object::from(value));
        self.objects.insert(object.key(), object.clone());
        object
    }

    /// Takes an object out, and collects what has lost its last owner or its namespace.
    fn remove(&mut self, gone: &Object) {
        self.revision += 1;
        self.objects.remove(&gone.key());
        let is_namespace = gone.kind().is("", "Namespace");
        let is_garbage = |object: &&Arc<Object>| {
            let owners = items(&object.value()["metadata"]["ownerReferences"]);
            let exists = |owner: &Value| {
                let uid = owner["uid"].as_str().unwrap_or_default();
                self.objects.tagged(Tag::Uid(uid)).any(|other| other.uid() == uid)
            };
            owners.iter().any(|owner| owner["uid"] == gone.uid()) && !owners.iter().any(exists)
                || is_namespace && object.name().namespace() == gone.name().name()
        };
        let name = gone.name();
        let tags =
            [Tag::Owner(gone.uid())].into_iter().chain(is_namespace.then_some(Tag::Namespace(name.name())));
        let dependents = tags.flat_map(|tag| self.objects.tagged(tag));
        let garbage: BTreeSet<ObjectKey> = dependents.filter(is_garbage).map(|object| object.key()).collect();
        // One may have gone already, with another that owned it.
        garbage.iter().for_each(|key| _ = self.delete(key));
    }

    /// Lets a written object name its owner without knowing the owner's UID.
    fn complete_owners(&self, value: &mut Value) {
        let namespace = value["metadata"]["namespace"].as_str().unwrap_or_default().to_owned();
        let owners = value.pointer_mut("/metadata/ownerReferences").and_then(Value::as_array_mut);
        for owner in owners.into_iter().flatten().filter(|owner| owner.is_object() && owner["uid"].is_null())
        {
            let found =
                self.objects.tagged(Tag::Name(owner["name"].as_str().unwrap_or_default())).find(|object| {
                    let key = object.key();
                    owner["kind"] == key.kind.name()
                        && owner["name"] == key.name.name()
                        && ["", &namespace].contains(&key.name.namespace())
                });
            owner["uid"] = found.map_or("unknown", |object| object.uid()).into();
        }
    }

    fn timestamp(&self) -> Value {
        self.now.strftime("%Y-%m-%dT%H:%M:%SZ").to_string().into()
    }
}

fn managers_of(object: &Object) -> Managers {
    let entries = object.managed_entries();
    let read = |entry: &Value| {
        let (manager, operation) = (entry["manager"].as_str()?, entry["operation"].as_str()?);
        let is_kept = (operation == "Apply" || patch::is_manager(manager)) && entry["subresource"].is_null();
        is_kept.then(|| ((manager.into(), operation.into()), entry["fieldsV1"].clone()))
    };
    entries.iter().filter_map(read).collect()
}

fn advance_generation(value: &mut Value) {
    if let Some(generation) = value["metadata"]["generation"].as_i64() {
        value["metadata"]["generation"] = generation.saturating_add(1).into();
    }
}

fn drop_empty_fields(value: &mut Value) {
    let Some(fields) = value.as_object_mut() else { return };
    fields.retain(|_, field| !field.is_null());
    if let Some(metadata) = fields.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|_, field| !crate::object::fields::is_empty(field));
    }
}

fn invalid(message: impl Into<String>) -> ApiError {
    ApiError::new(ErrorClass::Invalid, message)
}

fn not_found(key: &ObjectKey) -> ApiError {
    ApiError::new(ErrorClass::NotFound, format!("{key} does not exist"))
}
