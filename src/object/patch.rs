//! What a patch leaves on its target. Later releases read these, so their forms are fixed.

use std::collections::BTreeMap;

use base64::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::claim::Claim;
use super::field_path::{self, FieldPath};
use super::stamp::{Birth, Stamp, Unasked};
use super::version_mark::VersionMark;
use super::{Object, ObjectKey, tracking};
use crate::expr::{merge, shorten};

/// The record's annotation and the label by which a parent finds its targets both start so.
pub const MARK_PREFIX: &str = "krule.dev/patch-";
/// A Secret's former values are kept under a key of its data, since more people can see its annotations.
pub const DATA_PREFIX: &str = ".krule-patch-";
/// This keeps a field manager within the 128 bytes that the API server allows.
const MAX_STEP_BYTES: usize = 36;

/// Whose a patch is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Author {
    pub rule: String,
    pub step: String,
    /// This is [`parent_id`]. A patch of the parent itself has none, and so survives a restore under another name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
}

/// The copy that a target has of a patch's claims, with what the guard and a roll-out need to know.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    #[serde(flatten)]
    pub author: Author,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keep: bool,
    /// The [addresses](super::drawn) of its drawn values.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub drawn: Vec<String>,
    /// Format 2 had this digest of the rule in place of a stamp.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub basis: String,
    /// With any drawn value, or on some rule's parent, this tells why the fields were last wanted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stamp: Option<Stamp>,
    /// A patch on some rule's parent has this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unasked: Option<Unasked>,
    /// This tells when its drawn values were made, if the step has a standing order.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub birth: Option<Birth>,
    /// This version last changed the fields.
    #[serde(default, rename = "writtenBy", skip_serializing_if = "Option::is_none")]
    pub written_by: Option<VersionMark>,
    /// This is when the claims last changed, in milliseconds since 1970. Format 2 has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at: Option<i64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub claims: Vec<Claim>,
    /// The claims on a custom kind spell their fields as this version does.
    #[serde(default, rename = "apiVersion", skip_serializing_if = "Option::is_none")]
    pub api_version: Option<String>,
    /// Format 2 had this in place of the claims.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub undo: Vec<Undo>,
}

/// What one field was before the patch changed it, in format 2 and in a Secret's data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Undo {
    pub path: FieldPath,
    /// With none, the field was absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<Value>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub owners: Vec<Owner>,
}

/// What tells one entry of `managedFields` from another.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Owner {
    pub manager: String,
    pub operation: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub subresource: String,
}

impl Owner {
    pub fn of(entry: &Value) -> Self {
        Self::deserialize(entry).unwrap_or_default()
    }
}

pub fn parent_id(parent: &ObjectKey) -> String {
    format!("{}/{}/{}", parent.kind.group(), parent.kind.name(), parent.name)
}

/// Returns the key of the label on those targets of a parent whose fields are to be removed.
pub fn label(parent_id: &str) -> String {
    format!("{MARK_PREFIX}{}", tracking::hash(parent_id))
}

pub fn is_manager(manager: &str) -> bool {
    manager.strip_prefix("krule/").is_some_and(|rest| rest.contains('/'))
}

/// Tells whether a patch may set this key of an object, or of its metadata.
pub fn is_patchable(key: &str, in_metadata: bool) -> bool {
    if in_metadata {
        ["labels", "annotations", "finalizers"].contains(&key)
    } else {
        !["apiVersion", "kind", "status"].contains(&key)
    }
}

impl Author {
    /// Returns its own name among field managers. The names of its marks are made from that.
    pub fn manager(&self) -> String {
        let parent = self.parent.as_ref().map(|parent| format!("/{}", tracking::hash(parent)));
        format!("krule/{}/{}{}", self.rule, shorten(&self.step, MAX_STEP_BYTES), parent.unwrap_or_default())
    }

    /// Returns the field manager of its writes. All the parents of a step share one, since the server keeps only ten apart.
    pub fn writer(&self) -> String {
        let of_step = Self { parent: None, ..self.clone() }.manager();
        if self.parent.is_some() { of_step + "/*" } else { of_step }
    }

    fn key(&self, prefix: &str) -> String {
        format!("{prefix}{}", tracking::hash(&self.manager()))
    }

    /// Returns the name of the annotation that holds its [`Record`].
    pub fn annotation(&self) -> String {
        self.key(MARK_PREFIX)
    }

    /// Lists where its marks can be: the record, the label and the key of a Secret's data.
    pub fn mark_paths(&self) -> Vec<FieldPath> {
        let paths = [
            Some(vec!["metadata".into(), "annotations".into(), self.annotation()]),
            self.parent.as_ref().map(|parent| vec!["metadata".into(), "labels".into(), label(parent)]),
            Some(vec!["data".into(), self.key(DATA_PREFIX)]),
        ];
        paths
            .into_iter()
            .flatten()
            .map(|keys| keys.iter().map(|key: &String| format!("f:{key}")).collect())
            .collect()
    }
}

impl Record {
    /// Lists the records on an object, whoever's they are.
    pub fn all(object: &Object) -> Vec<Self> {
        Self::mentioning(object, "")
    }

    /// Lists those whose JSON has this text. That spares parsing the rest, of which a target may have hundreds.
    pub fn mentioning(object: &Object, text: &str) -> Vec<Self> {
        let annotations = object.value()["metadata"]["annotations"].as_object().into_iter().flatten();
        let marks = annotations.filter(|(key, json)| {
            key.starts_with(MARK_PREFIX) && json.as_str().is_some_and(|json| json.contains(text))
        });
        marks.filter_map(|(key, _)| Self::read(object, key)).collect()
    }

    pub fn of(object: &Object, author: &Author) -> Option<Self> {
        Self::read(object, &author.annotation()).filter(|record| record.author == *author)
    }

    fn read(object: &Object, key: &str) -> Option<Self> {
        let mut record: Self = serde_json::from_str(object.annotation(key)?).ok()?;
        let hidden = hidden_values(object.value(), &record.author);
        if record.at.is_none() && !hidden.is_empty() {
            record.undo.clone_from(&hidden);
        }
        for claim in record.claims.iter_mut().filter(|claim| claim.added == 0 && claim.was.is_none()) {
            claim.was =
                hidden.iter().find(|undo| undo.path == claim.path).and_then(|undo| undo.value.clone());
        }
        (key == record.author.annotation()).then_some(record)
    }

    /// Stores it on a target.
    pub fn put_on(&self, target: &mut Value) {
        let (mut public, author, mut hidden) = (self.clone(), &self.author, Vec::new());
        for claim in public.claims.iter_mut().filter(|claim| is_secret_data(target, &claim.path)) {
            let undo = |value| Undo { path: claim.path.clone(), value: Some(value), owners: Vec::new() };
            hidden.extend(claim.was.take().map(undo));
        }
        // A change to a Secret's data can restart the pods that use it, so one that has the values already stays.
        let known = hidden_values(target, author);
        let known = known.iter().filter(|undo| undo.value.is_some() && is_secret_data(target, &undo.path));
        let [ours, theirs] = [hidden.iter().collect(), known.collect()].map(|undos: Vec<&Undo>| {
            undos.into_iter().map(|undo| (&undo.path, &undo.value)).collect::<BTreeMap<_, _>>()
        });
        if ours != theirs || ours.is_empty() {
            let data = (!hidden.is_empty()).then(|| BASE64_STANDARD.encode(json!(hidden).to_string()));
            set_mark(target, &["data", &author.key(DATA_PREFIX)], data);
        }
        set_mark(target, &["metadata", "annotations", &author.annotation()], Some(json!(public).to_string()));
        if let Some(parent) = author.parent.as_ref().filter(|_| !self.keep) {
            set_mark(target, &["metadata", "labels", &label(parent)], Some("true".into()));
        }
    }

    /// Takes a patch's record off a target. The label stays while another patch of the same parent needs it.
    pub fn take_off(target: &mut Value, author: &Author) {
        set_mark(target, &["data", &author.key(DATA_PREFIX)], None);
        set_mark(target, &["metadata", "annotations", &author.annotation()], None);
        let Some(parent) = &author.parent else { return };
        let others = Self::mentioning(&json!({"metadata": target["metadata"]}).into(), parent);
        if others.iter().all(|other| other.keep || other.author.parent != author.parent) {
            set_mark(target, &["metadata", "labels", &label(parent)], None);
        }
    }

    /// Returns the field set of what its claims have set.
    pub fn field_set(&self) -> Value {
        field_set_of(&self.claims)
    }

    pub fn stamp(&self) -> Option<Stamp> {
        let of_format_2 =
            || (!self.basis.is_empty()).then(|| Stamp { rule: self.basis.clone(), ..Stamp::default() });
        self.stamp.clone().or_else(of_format_2)
    }

    /// Returns the innermost entry that says what was at this path.
    pub fn undo_of(&self, path: &[String]) -> Option<&Undo> {
        self.undo.iter().filter(|undo| path.starts_with(&undo.path)).max_by_key(|undo| undo.path.len())
    }
}

/// Returns the field set of what these claims have set, with the keys of the items that those fields are in.
pub fn field_set_of<'a>(claims: impl IntoIterator<Item = &'a Claim>) -> Value {
    let mut set = json!({});
    for claim in claims.into_iter().filter(|claim| !claim.is_default && !claim.is_eviction()) {
        let keys = (1..claim.path.len()).flat_map(|length| field_path::item_keys(&claim.path[..length]));
        keys.chain([claim.path.clone()]).for_each(|path| merge(&mut set, field_path::to_set(&path)));
    }
    set
}

pub fn is_secret_data(target: &Value, path: &[String]) -> bool {
    target["kind"] == "Secret"
        && target["apiVersion"] == "v1"
        && path.first().is_some_and(|first| first == "f:data")
}

fn hidden_values(target: &Value, author: &Author) -> Vec<Undo> {
    let data = target["data"].as_object().filter(|_| target["kind"] == "Secret");
    let read = || {
        serde_json::from_slice(&BASE64_STANDARD.decode(data?.get(&author.key(DATA_PREFIX))?.as_str()?).ok()?)
            .ok()
    };
    read().unwrap_or_default()
}

fn set_mark(target: &mut Value, keys: &[&str], text: Option<String>) {
    let path: FieldPath = keys.iter().map(|key| format!("f:{key}")).collect();
    match text {
        Some(text) => field_path::put(target, &path, text.into()),
        None => field_path::remove(target, &path),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::object::{Kind, Name};

    #[test]
    fn the_stored_forms_are_fixed() {
        let parent = ObjectKey { kind: Kind::new("example.com/v1", "Site"), name: Name::new("team", "a") };
        let claim = Claim {
            path: vec!["f:data".into(), "f:token".into()],
            was: Some("b2xk".into()),
            owners: vec![Owner::of(&json!({"manager": "helm", "operation": "Update"}))],
            ..Claim::default()
        };
        let author = Author { rule: "web".into(), step: "token".into(), parent: Some(parent_id(&parent)) };
        let drawn = vec!["/data/token".into()];
        let record = Record { author, drawn, at: Some(7), claims: vec![claim], ..Record::default() };
        let stored = ["ConfigMap", "Secret"].map(|kind| {
            let mut target = json!({"apiVersion": "v1", "kind": kind});
            record.put_on(&mut target);
            assert_eq!(Record::all(&target.clone().into()), std::slice::from_ref(&record));
            target
        });
        insta::assert_json_snapshot!((record.author.manager(), record.author.writer(), stored));
    }

    #[test]
    fn a_manager_fits_the_servers_limit() {
        let author = |step: &str| Author {
            rule: "r".repeat(63),
            step: step.repeat(100),
            parent: Some("p".repeat(300)),
        };
        assert!(author("a").manager().len() <= 128);
        assert_ne!(author("a").manager(), author("ab").manager());
    }
}
