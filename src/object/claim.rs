//! One field that a patch has changed, and what it was before. Later releases read these, so their form is fixed.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::field_path::{self, FieldPath};
use super::parent_record::PartKind;
use super::patch::Owner;
use super::provenance::is_default;
use super::{fields, items, tracking};

const DIGEST_DIGITS: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Claim {
    pub path: FieldPath,
    /// This is a digest of the value that the patch wants. A secret has none, since that would confirm a guess.
    #[serde(skip_serializing_if = "is_default")]
    pub set: String,
    /// This is a digest of what the server has made of that value, if it differs.
    #[serde(skip_serializing_if = "is_default")]
    pub stored: String,
    /// So many members at the end of the path were absent before. With 0, the patch has displaced a value.
    #[serde(skip_serializing_if = "is_default")]
    pub added: usize,
    /// So many members lead to a list that the server treats as one value. With 0, the field is in no such list.
    #[serde(skip_serializing_if = "is_default")]
    pub list: usize,
    /// The patch has displaced a whole map or list that the server tracks by its parts. Its former managers keep what has
    /// not changed, so they do not show that anybody has chosen the patch's value.
    #[serde(rename = "whole", skip_serializing_if = "is_default")]
    pub is_whole: bool,
    /// The server has filled the field in, inside a map that the patch has added.
    #[serde(rename = "default", skip_serializing_if = "is_default")]
    pub is_default: bool,
    /// This is the displaced value, unless it is secret or large.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub was: Option<Value>,
    /// An object of this kind, whose name covers this ID, holds the displaced value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub part: Option<(PartKind, String)>,
    /// These managers had the field, or the list around it.
    #[serde(skip_serializing_if = "is_default")]
    pub owners: Vec<Owner>,
}

pub fn digest(value: Option<&Value>) -> String {
    tracking::hash(&value.unwrap_or(&Value::Null).to_string()).chars().take(DIGEST_DIGITS).collect()
}

impl Claim {
    /// Returns the path under which `managedFields` has the field.
    pub fn tracked_path(&self) -> &[String] {
        self.path.get(..self.list).filter(|list| !list.is_empty()).unwrap_or(&self.path)
    }

    /// Returns the path of the outermost thing that the patch has added.
    pub fn root(&self) -> &[String] {
        &self.path[..(self.path.len() + 1).saturating_sub(self.added).min(self.path.len())]
    }

    /// Tells whether the patch has taken the field away, to make room for another member of its union.
    pub fn is_eviction(&self) -> bool {
        self.added == 0 && self.set == digest(None)
    }

    /// Tells whether the object has the value that the patch has left there.
    pub fn matches(&self, object: &Value) -> bool {
        let found = field_path::get(object, &self.place(object, false));
        match self.set.is_empty() {
            true => found.is_some(),
            false => [&self.set, &self.stored].contains(&&digest(found)),
        }
    }

    /// Returns the field's path in this object. That differs from [`Self::path`] for an item which is known by its
    /// value, and has gained defaults. With `is_ours`, the list was last written by the patch, so any defaults will do.
    pub fn place(&self, object: &Value, is_ours: bool) -> FieldPath {
        let with_defaults = || {
            let (member, list) = self.path.split_last().filter(|_| self.list > 0)?;
            let wanted = serde_json::from_str(member.strip_prefix("v:")?).ok()?;
            let list_items = items(field_path::get(object, list)?);
            let is_it = |item: &&Value| {
                fields::contains(item, &wanted) && (is_ours || digest(Some(item)) == self.stored)
            };
            let item = list_items.iter().rfind(is_it).filter(|_| !list_items.contains(&wanted))?;
            Some([list, &[format!("v:{item}")]].concat())
        };
        with_defaults().unwrap_or_else(|| self.path.clone())
    }
}
