//! Turns a child's template into the manifest to apply, and tells whether a live object already meets it.

use base64::prelude::*;
use serde_json::{Map, Value, json};

use super::Failure;
use super::pass::{Halt, Pass};
use super::scope::Reader;
use crate::expr::{Rendered, Tree};
use crate::object::fields::{self, ANY_VALUE};
use crate::object::tracking::{self, OWNER_ANNOTATION, Owner, PARENT_LABEL, RULE_LABEL};
use crate::object::{Object, ObjectKey, hash_of};
use crate::rule::{Child, Rule, Step};

/// The API server refuses a larger request.
pub const MAX_MANIFEST_BYTES: usize = 3 << 20;

/// A manifest, in the form that live objects are compared with.
pub struct Wanted {
    pub digest: Digest,
    /// The manifest with each `$once` value left open, so that whoever changes one causes no write.
    shape: Value,
    /// Those values, by pointer, in the order in which they were taken out.
    once: Vec<(String, Value)>,
}

/// What tells one manifest from another.
pub struct Digest {
    pub hash: String,
    /// A Secret's `data`. It is compared directly and kept out of the hash, which could be guessed at.
    secret_data: Option<Value>,
}

impl Wanted {
    /// `applied` is the field set that the rule holds on the live object.
    pub fn is_met_by(&self, live: &Object, applied: Option<&str>, rule: &Rule) -> bool {
        let owned = || serde_json::from_str::<Value>(applied?).ok();
        let mut data = self.digest.secret_data.iter().filter_map(Value::as_object).flatten();
        live.annotation(&rule.hash_annotation) == Some(&self.digest.hash)
            && data.all(|(key, value)| live.value()["data"][key].as_str().unwrap_or_default() == value)
            && owned().is_some_and(|owned| fields::covers(&self.shape, &owned, live.value()))
    }

    pub fn into_manifest(self, rule: &Rule) -> (Value, Digest) {
        let Self { digest, shape: mut manifest, once } = self;
        for (pointer, value) in once.into_iter().rev() {
            if let Some(open) = manifest.pointer_mut(&pointer) {
                *open = value;
            }
        }
        // Indexing cannot fail: the manifest is a map, and `metadata` and its `annotations` are maps or absent.
        if let Some(data) = &digest.secret_data {
            manifest["data"] = data.clone();
        }
        manifest["metadata"]["annotations"][&rule.hash_annotation] = digest.hash.as_str().into();
        (manifest, digest)
    }
}

impl Digest {
    /// Changes when this manifest does, or the live object in more than its status.
    pub fn fingerprint(&self, live: &Object, applied: Option<&str>, rule: &Rule) -> u64 {
        let metadata = &live.value()["metadata"];
        let version = (live.uid(), metadata.get("generation").unwrap_or(&metadata["resourceVersion"]));
        hash_of((
            (&rule.hash_annotation, &self.hash),
            &self.secret_data,
            applied,
            version,
            &metadata["annotations"],
            &metadata["labels"],
        ))
    }
}

impl Pass<'_> {
    /// `previous` supplies the `$once` values.
    pub fn manifest(
        &self,
        reader: &Reader,
        step: &Step,
        child: &Child,
        key: &ObjectKey,
        previous: Option<&Object>,
    ) -> Result<Wanted, Halt> {
        let is_secret = key.kind.is("", "Secret");
        let decoded = previous.filter(|_| is_secret).map(with_string_data);
        let Rendered { value, mut once } =
            reader.render(&child.template, decoded.as_ref().or(previous.map(|object| object.value())))?;
        let mut manifest = into_map(Some(value), "a template")?;
        let metadata = self.metadata(reader, step, child, key, manifest.remove("metadata"))?;
        manifest.insert("metadata".into(), metadata.into());
        manifest.insert("apiVersion".into(), key.kind.api_version().into());
        manifest.insert("kind".into(), key.kind.name().into());
        if is_secret {
            fold_string_data(&mut manifest)?;
            once.iter_mut().for_each(|pointer| *pointer = pointer.replacen("/stringData", "/data", 1));
        }
        let mut shape = Value::from(manifest);
        once.retain(|pointer| shape.pointer(pointer).is_some_and(|value| !fields::is_empty(value)));
        let secret_data = shape.get("data").filter(|_| is_secret).cloned();
        if let Some(data) = shape.get_mut("data").and_then(Value::as_object_mut).filter(|_| is_secret) {
            self.progress.secrets.borrow_mut().extend(data.values().filter_map(decode));
            data.values_mut().for_each(|value| *value = Value::from(""));
        }
        let open = |pointer: String| {
            let value = std::mem::replace(shape.pointer_mut(&pointer)?, ANY_VALUE.into());
            Some((pointer, value))
        };
        let once = once.into_iter().filter_map(open).collect();
        let json = serde_json::to_string(&shape).map_err(|error| Failure::render(error.to_string()))?;
        if json.len() > MAX_MANIFEST_BYTES {
            return Err(Failure::render(format!(
                "{key} would be {} bytes; the limit is {MAX_MANIFEST_BYTES}",
                json.len()
            ))
            .into());
        }
        Ok(Wanted { digest: Digest { hash: tracking::hash(&json), secret_data }, shape, once })
    }

    /// Name, owner and tracking marks are set last, so that nothing copied from a parent can choose them.
    fn metadata(
        &self,
        reader: &Reader,
        step: &Step,
        child: &Child,
        key: &ObjectKey,
        rendered: Option<Value>,
    ) -> Result<Map<String, Value>, Halt> {
        let mut rendered = into_map(rendered, "`metadata`")?;
        let map_of = |tree: Option<&Tree>, what| {
            into_map(tree.map(|tree| reader.value(tree)).transpose()?.flatten(), what)
        };
        let mut labels = map_of(self.rule.labels.as_ref(), "`labels`")?;
        let mut annotations = map_of(self.rule.annotations.as_ref(), "`annotations`")?;
        labels.extend(into_map(rendered.remove("labels"), "`labels`")?);
        annotations.extend(into_map(rendered.remove("annotations"), "`annotations`")?);
        annotations.remove(&self.rule.hash_annotation);
        if child.owns.is_some() {
            labels.retain(|key, _| key != RULE_LABEL && key != PARENT_LABEL);
            annotations.remove(OWNER_ANNOTATION);
            labels.extend(map_of(child.owns.as_ref(), "`owns`")?);
        } else {
            let owner = Owner { rule: &self.rule.name, step: &step.name, parent: self.parent_name.as_str() };
            labels.insert(RULE_LABEL.into(), self.rule.name.as_str().into());
            labels.insert(PARENT_LABEL.into(), tracking::parent_label(&self.parent_name).into());
            annotations.insert(OWNER_ANNOTATION.into(), owner.to_string().into());
        }
        let owners = (!self.needs_finalizer(child, key)).then(|| {
            json!([{
                "apiVersion": self.rule.parent.kind.api_version(),
                "kind": self.rule.parent.kind.name(),
                "name": self.parent_name.name(),
                "uid": self.facts.parent.uid(),
                "controller": true,
                "blockOwnerDeletion": true,
            }])
        });
        let fields = [
            ("name", key.name.name().into()),
            ("namespace", key.name.namespace().into()),
            ("labels", labels.into()),
            ("annotations", annotations.into()),
            ("finalizers", rendered.remove("finalizers").unwrap_or_default()),
            ("ownerReferences", owners.unwrap_or_default()),
        ];
        // An empty list or map here would make every apply to a custom resource a write.
        Ok(fields
            .into_iter()
            .filter(|(_, value)| !fields::is_empty(value))
            .map(|(key, value)| (key.into(), value))
            .collect())
    }
}

fn into_map(value: Option<Value>, what: &str) -> Result<Map<String, Value>, Halt> {
    match value {
        Some(Value::Object(map)) => Ok(map),
        None | Some(Value::Null) => Ok(Map::new()),
        Some(_) => Err(Failure::render(format!("{what} must be a map")).into()),
    }
}

pub fn decode(data: &Value) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(data.as_str()?).ok()?).ok()
}

fn with_string_data(secret: &Object) -> Value {
    let data = secret.value()["data"].as_object().into_iter().flatten();
    let texts = data.filter_map(|(key, value)| Some((key.clone(), Value::from(decode(value)?))));
    let top =
        secret.value().as_object().into_iter().flatten().map(|(key, value)| (key.clone(), value.clone()));
    top.chain([("stringData".into(), texts.collect())]).collect()
}

/// The server does not track who owns what arrives as `stringData`, so `data` is sent in its place.
fn fold_string_data(secret: &mut Map<String, Value>) -> Result<(), Halt> {
    let mut data = into_map(secret.remove("data"), "`data`")?;
    for (key, value) in into_map(secret.remove("stringData"), "`stringData`")? {
        let text =
            value.as_str().ok_or_else(|| Failure::render(format!("`stringData.{key}` must be text")))?;
        data.insert(key, BASE64_STANDARD.encode(text).into());
    }
    if !data.is_empty() {
        secret.insert("data".into(), data.into());
    }
    Ok(())
}
