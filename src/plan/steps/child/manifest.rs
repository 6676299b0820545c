//! Turns a child's template into the manifest to apply, and tells whether a live object already meets it.

use base64::prelude::*;
use serde_json::{Map, Value};

use super::Site;
use crate::expr::{Rendered, Root, Tree};
use crate::object::fields::{self, ANY_VALUE};
use crate::object::provenance::Provenance;
use crate::object::tracking::{self, PROVENANCE_ANNOTATION};
use crate::object::{Object, drawn, hash_of, items, patch, quirks};
use crate::plan::destroy::{stamp, worth};
use crate::plan::pass::{Halt, Pass};
use crate::plan::steps::child::marks;
use crate::plan::{Failure, nesting};
use crate::rule::Rule;

/// The API server refuses a larger request.
pub const MAX_MANIFEST_BYTES: usize = 3 << 20;
/// All of an object's annotations together may have 256 KiB, so only this many drawn values are listed.
pub const MAX_DRAWN: usize = 1000;

/// A manifest, in the form that live objects are compared with.
pub struct Wanted {
    pub digest: Digest,
    /// The addresses of the step's generated values in the object that it is for.
    pub generated_before: Vec<String>,
    /// The template is of a Job that is meant to go once it has finished.
    pub expires: bool,
    /// The manifest with each `$once` value left open, so that whoever changes one causes no write.
    shape: Value,
    /// Those values, by pointer, in the order in which they were taken out.
    once: Vec<(String, Value)>,
}

/// What tells one manifest from another.
pub struct Digest {
    pub hash: String,
    /// It is compared directly, and kept out of the hash.
    pub provenance: Provenance,
    /// A Secret's `data`. It is compared directly and kept out of the hash, which could be guessed at.
    secret_data: Option<Value>,
}

impl Wanted {
    /// `applied` is the field set that the rule holds on the live object.
    pub fn is_met_by(&self, live: &Object, applied: Option<&str>, rule: &Rule) -> bool {
        let owned = || serde_json::from_str::<Value>(applied?).ok();
        live.annotation(&rule.hash_annotation) == Some(&self.digest.hash)
            && self.differing_secrets(live).next().is_none()
            && owned().is_some_and(|owned| fields::covers(&self.shape, &owned, live.value()))
    }

    /// Tells whether this very manifest was the last to be applied, so that any difference is another writer's.
    pub fn was_applied_to(&self, live: &Object, applied: Option<&str>, rule: &Rule) -> bool {
        let owned = owned_keys(applied);
        live.annotation(&rule.hash_annotation) == Some(&self.digest.hash)
            && self.differing_secrets(live).all(|key| !owned.contains(key))
    }

    /// A change to the metadata alone does not count.
    pub fn has_other_spec_than(&self, live: &Object, rule: &Rule) -> bool {
        live.annotation(&rule.hash_annotation) != Some(&self.digest.hash)
            && !fields::contains(&live.value()["spec"], &self.shape["spec"])
    }

    /// Returns the keys of a Secret's `data` whose live values are not the wanted ones.
    fn differing_secrets(&self, live: &Object) -> impl Iterator<Item = &String> {
        let data = self.digest.secret_data.iter().filter_map(Value::as_object).flatten();
        data.filter(|(key, value)| live.value()["data"][key].as_str().unwrap_or_default() != *value)
            .map(|(key, _)| key)
    }

    pub fn into_manifest(self, rule: &Rule) -> (Value, Digest) {
        let Self { digest, shape: mut manifest, once, .. } = self;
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
        manifest["metadata"]["annotations"][PROVENANCE_ANNOTATION] = digest.provenance.to_json().into();
        (manifest, digest)
    }
}

impl Digest {
    /// Changes when this manifest does, or the live object in more than its status.
    pub fn fingerprint(&self, live: &Object, applied: Option<&str>, rule: &Rule) -> u64 {
        let metadata = &live.value()["metadata"];
        let version = (live.uid(), metadata.get("generation").unwrap_or(&metadata["resourceVersion"]));
        hash_of((
            (&rule.hash_annotation, &self.hash, self.provenance.essence()),
            &self.secret_data,
            applied,
            version,
            &metadata["annotations"],
            &metadata["labels"],
        ))
    }
}

/// `previous` supplies the `$once` values. What `provenance` says of the content is filled in here.
pub fn manifest(
    pass: &Pass,
    site: &Site,
    previous: Option<&Object>,
    mut provenance: Provenance,
) -> Result<Wanted, Halt> {
    let &Site { scope, child, key, .. } = site;
    let is_secret = key.kind.is("", "Secret");
    let live = previous.map(Object::value);
    let decoded = live.filter(|_| is_secret).map(with_string_data);
    let subject = scope.pass.typed(live.unwrap_or(&Value::Null));
    let inner = scope.with(&[(&Root::Subject, &subject)]);
    let Rendered { value, mut once, mut drawn } = inner.render(&child.template, decoded.as_ref().or(live))?;
    scope.absorb(&inner);
    let mut manifest = into_map(Some(value), "a template")?;
    let metadata = metadata(pass, site, manifest.remove("metadata"), &once)?;
    manifest.insert("metadata".into(), metadata.into());
    manifest.insert("apiVersion".into(), key.kind.api_version().into());
    manifest.insert("kind".into(), key.kind.name().into());
    if is_secret {
        fold_string_data(&mut manifest, once.iter_mut().chain(&mut drawn))?;
    }
    quirks::leave_to_controllers(&key.kind, &mut manifest);
    let expires = quirks::take_time_to_live(&key.kind, &mut manifest);
    let mut shape = Value::from(manifest);
    if child.drops_unknown_fields {
        let dropped = crate::schema::drop_unknown_fields(&key.kind, &mut shape);
        if !dropped.is_empty() {
            let message = format!(
                "a {} has no such field, so it has no effect: {}",
                key.kind.name(),
                dropped.join(", ")
            );
            pass.warn("UnknownField", &message);
        }
    }
    nesting::check_output(key, &shape, 0)?;
    once.retain(|pointer| shape.pointer(pointer).is_some_and(|value| !fields::is_empty(value)));
    let generated_before;
    (provenance.drawn, generated_before) = drawn_values(pass, &shape, &drawn, previous);
    // The manifest may be the first to make the child a parent.
    if pass.facts.peers.have_parents_of(&key.kind) && worth::is_parent(pass, &shape.clone().into()) {
        provenance.unasked.get_or_insert_default();
    }
    let is_tracked = child.recreate
        || child.retains_claims_by_policy
        || !provenance.drawn.is_empty()
        || provenance.unasked.is_some();
    let is_thorough = worth::may_make_data(child, &pass.facts.peers);
    provenance.content =
        is_tracked.then(|| stamp::of(pass, &child.content, &scope.trail(), None, is_thorough));
    let secret_data = shape.get("data").filter(|_| is_secret).cloned();
    if let Some(data) = shape.get_mut("data").and_then(Value::as_object_mut).filter(|_| is_secret) {
        pass.progress.scope.secrets.borrow_mut().extend(data.values().filter_map(decode));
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
    let digest = Digest { hash: tracking::hash(&json), provenance, secret_data };
    Ok(Wanted { digest, generated_before, expires, shape, once })
}

/// Returns the addresses of the drawn values that a manifest holds, and of those in `previous`.
/// `pointers` are its own draws. A value stays drawn for as long as it is kept, by whatever means.
fn drawn_values(
    pass: &Pass,
    manifest: &Value,
    pointers: &[String],
    previous: Option<&Object>,
) -> (Vec<String>, Vec<String>) {
    let listed = |previous: &Object| {
        Provenance::of(previous).map_or_else(|| maybe_drawn(pass, previous), |found| found.drawn)
    };
    let before = previous.map(listed).unwrap_or_default();
    let is_kept = |address: &&String| {
        let value = previous.filter(|previous| Provenance::of(previous).is_some());
        value
            .and_then(|previous| drawn::find(previous.value(), address))
            .is_some_and(|value| drawn::find(manifest, address) == Some(value))
    };
    let mut kept: Vec<String> = before.iter().filter(is_kept).cloned().collect();
    let own = pointers.iter().map(|pointer| drawn::address(manifest, pointer));
    kept.extend(own.filter(|address| drawn::find(manifest, address).is_some()));
    kept.sort();
    kept.dedup();
    kept.truncate(MAX_DRAWN);
    (kept, before)
}

/// With no provenance to tell, any key that the rule wrote to a Secret may have been generated.
fn maybe_drawn(pass: &Pass, previous: &Object) -> Vec<String> {
    let applied = pass.rule.names().find_map(|name| previous.applied_fields(&tracking::field_manager(name)));
    let keys = owned_keys(applied.filter(|_| previous.is_secret())).into_iter();
    keys.map(|key| format!("/data/{key}")).collect()
}

/// Name, owner and tracking marks are set last, so that nothing copied from a parent can choose them.
fn metadata(
    pass: &Pass,
    site: &Site,
    rendered: Option<Value>,
    once: &[String],
) -> Result<Map<String, Value>, Halt> {
    let &Site { scope, step, child, key, .. } = site;
    let mut rendered = into_map(rendered, "`metadata`")?;
    let map_of =
        |tree: Option<&Tree>, what| into_map(tree.map(|tree| scope.value(tree)).transpose()?.flatten(), what);
    let mut labels = map_of(pass.rule.labels.as_ref(), "`labels`")?;
    let mut annotations = map_of(pass.rule.annotations.as_ref(), "`annotations`")?;
    labels.extend(into_map(rendered.remove("labels"), "`labels`")?);
    annotations.extend(into_map(rendered.remove("annotations"), "`annotations`")?);
    annotations.remove(&pass.rule.hash_annotation);
    for (field, map) in [("labels", &mut labels), ("annotations", &mut annotations)] {
        // The tool that deployed the parent would take the child for its own, and prune it. Children that are taken over
        // have had such marks all along, and their users rely on them.
        let is_copied_mark = |key: &str, value: &Value| {
            quirks::is_tracking_mark(key)
                && pass.rule.take_over.is_none()
                && pass.facts.parent.value()["metadata"][field][key] == *value
                && !once.contains(&format!("/metadata/{field}/{}", key.replace('/', "~1")))
        };
        map.retain(|key, value| !tracking::is_mark(key) && !is_copied_mark(key, value));
    }
    labels.extend(super::take_over::labels(scope, step)?);
    labels.extend(map_of(child.owns.as_ref(), "`owns`")?);
    let marks = marks::tracking_marks(pass, site);
    for (map, marks) in [(&mut labels, marks.labels), (&mut annotations, marks.annotations)] {
        map.extend(marks.into_iter().map(|(key, value)| (key.into(), value.into())));
    }
    let owners = rendered.remove("ownerReferences").filter(|_| child.sets_owners).unwrap_or_default();
    if items(&owners)
        .iter()
        .any(|owner| owner["controller"] == true && owner["uid"] != pass.facts.parent.uid())
    {
        return Err(
            Failure::render("in `ownerReferences`, only the parent can have `controller: true`").into()
        );
    }
    let fields = [
        ("name", key.name.name().into()),
        ("generateName", rendered.remove("generateName").unwrap_or_default()),
        ("namespace", key.name.namespace().into()),
        ("labels", labels.into()),
        ("annotations", annotations.into()),
        ("finalizers", rendered.remove("finalizers").unwrap_or_default()),
        ("ownerReferences", marks.owner.into_iter().chain(items(&owners).iter().cloned()).collect()),
    ];
    // An empty list or map here would make every apply to a custom resource a write.
    Ok(fields
        .into_iter()
        .filter(|(_, value)| !fields::is_empty(value))
        .map(|(key, value)| (key.into(), value))
        .collect())
}

/// Returns the keys of `data` that a field set holds.
fn owned_keys(applied: Option<&str>) -> Vec<String> {
    let set: Value = applied.and_then(|set| serde_json::from_str(set).ok()).unwrap_or_default();
    let members = set["f:data"].as_object().into_iter().flatten();
    members.filter_map(|(member, _)| Some(member.strip_prefix("f:")?.into())).collect()
}

pub fn into_map(value: Option<Value>, what: &str) -> Result<Map<String, Value>, Halt> {
    match value {
        Some(Value::Object(map)) => Ok(map),
        None | Some(Value::Null) => Ok(Map::new()),
        Some(_) => Err(Failure::render(format!("{what} must be a map")).into()),
    }
}

pub fn decode(data: &Value) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(data.as_str()?).ok()?).ok()
}

pub fn with_string_data(secret: &Value) -> Value {
    let data = secret["data"].as_object().into_iter().flatten();
    let texts = data.filter_map(|(key, value)| Some((key.clone(), Value::from(decode(value)?))));
    let top = secret.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), value.clone()));
    top.chain([("stringData".into(), texts.collect())]).collect()
}

/// The server does not track who owns what arrives as `stringData`, so `data` is sent in its place.
/// The `pointers` into the Secret move along.
pub fn fold_string_data<'p>(
    secret: &mut Map<String, Value>,
    pointers: impl Iterator<Item = &'p mut String>,
) -> Result<(), Halt> {
    pointers.for_each(|pointer| *pointer = pointer.replacen("/stringData", "/data", 1));
    let mut data = into_map(secret.remove("data"), "`data`")?;
    // A copy of a patched Secret must not carry the values that the patch has displaced.
    data.retain(|key, _| !key.starts_with(patch::DATA_PREFIX));
    for (key, value) in into_map(secret.remove("stringData"), "`stringData`")? {
        let text = value
            .as_str()
            .or(value.as_null().map(|()| ""))
            .ok_or_else(|| Failure::render(format!("`stringData.{key}` must be text")))?;
        data.insert(key, BASE64_STANDARD.encode(text).into());
    }
    if !data.is_empty() {
        secret.insert("data".into(), data.into());
    }
    Ok(())
}
