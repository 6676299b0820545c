//! What a patch leaves on its target. Later releases read these, so their forms are fixed.

use base64::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::field_path::FieldPath;
use super::stamp::{Birth, Stamp, Unasked};
use super::version_mark::VersionMark;
use super::{Object, ObjectKey, tracking};
use crate::expr::shorten;

/// The record's annotation and the label by which a parent finds its targets both start so.
pub const MARK_PREFIX: &str = "krule.dev/patch-";
/// A Secret's former values are kept under a key of its data, since more people can see its annotations.
pub const DATA_PREFIX: &str = ".krule-patch-";
/// This keeps a field manager within the 128 bytes that the API server allows.
const MAX_STEP_BYTES: usize = 36;

/// Whose a patch is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Author {
    pub rule: String,
    pub step: String,
    /// This is [`parent_id`]. A patch of the parent itself has none, and so survives a restore under another name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub undo: Vec<Undo>,
}

/// What one field was before the patch changed it.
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
    pub fn manager(&self) -> String {
        let parent = self.parent.as_ref().map(|parent| format!("/{}", tracking::hash(parent)));
        format!("krule/{}/{}{}", self.rule, shorten(&self.step, MAX_STEP_BYTES), parent.unwrap_or_default())
    }

    fn key(&self, prefix: &str) -> String {
        format!("{prefix}{}", tracking::hash(&self.manager()))
    }

    /// Lists where its marks can be: the record, the label and the key of a Secret's data.
    pub fn mark_paths(&self) -> Vec<FieldPath> {
        let paths = [
            Some(vec!["metadata".into(), "annotations".into(), self.key(MARK_PREFIX)]),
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
        let annotations = object.value()["metadata"]["annotations"].as_object().into_iter().flatten();
        let read = |(key, json): (&String, &Value)| {
            let mut record: Self = serde_json::from_str(json.as_str()?).ok()?;
            if let Some(data) = object.value()["data"][record.author.key(DATA_PREFIX)].as_str() {
                record.undo = serde_json::from_slice(&BASE64_STANDARD.decode(data).ok()?).ok()?;
            }
            (*key == record.author.key(MARK_PREFIX)).then_some(record)
        };
        annotations.filter(|(key, _)| key.starts_with(MARK_PREFIX)).filter_map(read).collect()
    }

    /// Returns the marks that store it on this target, as a part of a manifest.
    pub fn marks(&self, target: &Object) -> Value {
        let (mut public, mut marks, data_key) = (self.clone(), json!({}), self.author.key(DATA_PREFIX));
        let is_secret =
            |undo: &Undo| undo.value.is_some() && undo.path.first().is_some_and(|first| first == "f:data");
        if target.is_secret()
            && (self.undo.iter().any(is_secret) || target.value()["data"][&data_key].is_string())
        {
            let undo = json!(std::mem::take(&mut public.undo)).to_string();
            marks["data"] = json!({data_key: BASE64_STANDARD.encode(undo)});
        }
        marks["metadata"]["annotations"] = json!({self.author.key(MARK_PREFIX): json!(public).to_string()});
        if let Some(parent) = self.author.parent.as_ref().filter(|_| !self.keep) {
            marks["metadata"]["labels"] = json!({label(parent): "true"});
        }
        marks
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::object::{Kind, Name};

    #[test]
    fn the_stored_forms_are_fixed() {
        let parent = ObjectKey { kind: Kind::new("example.com/v1", "Site"), name: Name::new("team", "a") };
        let undo = Undo {
            path: vec!["f:data".into(), "f:token".into()],
            value: Some("b2xk".into()),
            owners: vec![Owner::of(&json!({"manager": "helm", "operation": "Update"}))],
        };
        let author = Author { rule: "web".into(), step: "token".into(), parent: Some(parent_id(&parent)) };
        let record = Record {
            author,
            keep: false,
            drawn: vec!["/data/token".into()],
            basis: "abc".into(),
            stamp: None,
            unasked: None,
            birth: None,
            written_by: None,
            undo: vec![undo],
        };
        let stored = ["ConfigMap", "Secret"].map(|kind| {
            let target = Object::from(json!({"apiVersion": "v1", "kind": kind}));
            let marks = record.marks(&target);
            assert_eq!(Record::all(&Object::from(marks.clone())), std::slice::from_ref(&record));
            marks
        });
        insta::assert_json_snapshot!((record.author.manager(), stored));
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
