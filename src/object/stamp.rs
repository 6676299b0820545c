//! The evidence that a child or a patch stores, so that the guard can later tell what has changed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::provenance::is_default;

/// All that one decision rested on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Stamp {
    /// A hash of the parts of the rule, and the params, that take part.
    pub rule: String,
    /// A hash of each answer from a lookup, a call or another child, by a hash of the question. It is kept
    /// only where it can change a ruling, since each new answer costs a write.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answers: Option<BTreeMap<String, String>>,
    /// A hash of the parent's UID, a dot, and a hash of the fields that were read unless one of them is secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub writers: Writers,
    /// A hash of the checks that the step waits for.
    #[serde(skip_serializing_if = "is_default")]
    pub checks: String,
    /// A short hash of the path of each field that was read and was there, if the parent's CRD could add a default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub present: Option<String>,
    /// A hash of the maps and the defaults among those fields. Only a change of these is worth a write.
    #[serde(skip_serializing_if = "is_default")]
    pub shape: String,
}

/// What others than its author had done to the fields of a parent that a decision reads. A key is a write from
/// the parent's [`Unasked`], or a field manager of krule's or `status` with a hash of what that holds.
pub type Writers = BTreeMap<String, String>;

/// The fields of a parent that krule has changed without proof that anybody asked for it, by JSON pointer. A value is
/// `answer`, `rule` or `earlier`, a colon, and a hash that is new for each write.
pub type Unasked = BTreeMap<String, String>;

/// What a standing order must know of the making of a child or a generated value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Birth {
    /// The [id](super::rule_record::RuleRecord::id) of the rule's record.
    pub record: String,
    /// It replaced an earlier one although these writes had been made, so somebody has approved of them.
    #[serde(skip_serializing_if = "is_default")]
    pub writers: Writers,
}

impl Stamp {
    /// Returns the hashes of the parent's UID and of its fields.
    pub fn parent(&self) -> Option<(&str, &str)> {
        self.parent.as_deref()?.split_once('.')
    }

    /// Returns the part that is worth a write. Any earlier state of the parent's fields is as good a witness.
    pub fn essence(&self) -> Self {
        Self { parent: self.parent().map(|(uid, _)| format!("{uid}.")), present: None, ..self.clone() }
    }
}
