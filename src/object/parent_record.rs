//! What a rule must remember for one parent: the values that its patches have displaced, and the calls that it has made
//! once. Later releases read this, so its form is fixed.
//!
//! The record is a ControllerRevision beside the parent, because the built-in roles `edit` and `admin` cannot write one.
//! It has no owner and goes by the parent's name, so that it outlives a lost finalizer and serves a restored parent.
//! Its annotation is small and public, so each secret or large value is in a *part*, an object of its own.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::claim::Claim;
use super::deflated::{deflate, inflate};
use super::patch::parent_id;
use super::provenance::is_default;
use super::stamp::Stamp;
use super::tracking::{self, OWNER_ANNOTATION, Owner, PARENT_LABEL, RULE_LABEL};
use super::{Kind, Name, Object, ObjectKey, rule_record};

pub use super::rule_record::kind;

const PREFIX: &str = "krule-parent-";
const PART_PREFIX: &str = "krule-part-";
const PLAIN: &str = "krule.dev/remembers";
/// All of an object's annotations must fit in 256 KiB, and a parent may patch thousands of objects.
const DEFLATED: &str = "krule.dev/remembers-deflated";
const MAX_PLAIN_BYTES: usize = 64 * 1024;
/// No step can have this name, so no step takes the record for its child.
const STEP: &str = "-";
const FORMAT: u8 = 3;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ParentRecord {
    format: u8,
    pub parent: Option<ObjectKey>,
    /// The key is a hash of the patch's manager and of its target.
    #[serde(skip_serializing_if = "is_default")]
    pub patches: BTreeMap<String, Patched>,
    /// The key is a hash of the parent, the step and the call's key.
    #[serde(skip_serializing_if = "is_default")]
    pub calls: BTreeMap<String, Called>,
    /// Nothing refers to these objects any more, and they have yet to be deleted.
    #[serde(skip_serializing_if = "is_default")]
    pub discarded: BTreeSet<ObjectKey>,
}

/// What one patch has changed in one target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Patched {
    pub rule: String,
    pub step: String,
    pub target: ObjectKey,
    /// This is a digest of the target's UID.
    pub uid: String,
    /// This is when the claims last changed, in milliseconds since 1970.
    pub at: i64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub claims: Vec<Claim>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub drawn: Vec<String>,
    /// The target has been missing since this time, and its parts are kept in case it is restored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub missing_since: Option<i64>,
}

/// One call that has been made, or may have been.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Called {
    pub step: String,
    pub key: Value,
    /// This is a digest of the text of the call's arguments, by which a renamed step knows the call.
    pub text: String,
    /// The idempotency key is made from this.
    pub nonce: String,
    /// The last request may take effect until this time, in milliseconds since 1970.
    pub deadline: i64,
    /// This is a digest of the outcome that is in the call's part. It is empty if the rule reads none of that. With none, the
    /// outcome is not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<String>,
    /// So many requests in a row have failed in a way that leaves a doubt.
    #[serde(skip_serializing_if = "is_default")]
    pub misses: u32,
    /// `repeatWhen` has been false for this outcome.
    #[serde(skip_serializing_if = "is_default")]
    pub has_stood: bool,
    /// `repeatWhen` has held since, so the next pass makes the call again.
    #[serde(skip_serializing_if = "is_default")]
    pub is_due: bool,
    /// The rule cleans up what the call has made, so to drop it is worth a warning.
    #[serde(skip_serializing_if = "is_default")]
    pub is_cleaned_up: bool,
    /// This tells why the call was last wanted, if it can be undone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stamp: Option<Stamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PartKind {
    Secret,
    ControllerRevision,
}

/// The record of a cluster-scoped parent is in `home`.
pub fn key(rule: &str, parent: &ObjectKey, home: &str) -> ObjectKey {
    let name = format!("{PREFIX}{}", tracking::hash(&[rule, &parent_id(parent)].join("/")));
    ObjectKey { kind: kind(), name: Name::new(beside(parent, home), &name) }
}

/// Returns the namespace for what krule keeps about an object.
pub fn beside<'a>(object: &'a ObjectKey, home: &'a str) -> &'a str {
    Some(object.name.namespace()).filter(|namespace| !namespace.is_empty()).unwrap_or(home)
}

pub fn is_name(name: &Name) -> bool {
    name.name().starts_with(PREFIX)
}

/// Tells whether this is the name of a record or of a part.
pub fn is_key(key: &ObjectKey) -> bool {
    let name = key.name.name();
    key.kind == kind() && is_name(&key.name)
        || (key.kind == kind() || key.kind.is("", "Secret")) && name.starts_with(PART_PREFIX)
}

impl ParentRecord {
    /// Returns `None` for an object whose annotation is lost or damaged, or is from a later release.
    pub fn of(object: &Object) -> Option<Self> {
        let inflated = || inflate(object.annotation(DEFLATED)?);
        let json = object.annotation(PLAIN).map(String::from).or_else(inflated)?;
        serde_json::from_str::<Self>(&json).ok().filter(|record| record.format == FORMAT)
    }

    pub fn is_empty(&self) -> bool {
        self.patches.is_empty() && self.calls.is_empty() && self.discarded.is_empty()
    }

    pub fn says_the_same_as(&self, other: &Self) -> bool {
        self.discarded == other.discarded && self.calls == other.calls && self.patches == other.patches
    }

    /// Returns the metadata that stores it, as a merge patch. It has a child's marks, so it is cached and watched like one.
    pub fn marks(&self, rule: &str, parent: &ObjectKey) -> Value {
        let json = json!(Self { format: FORMAT, parent: Some(parent.clone()), ..self.clone() }).to_string();
        let deflated = (json.len() > MAX_PLAIN_BYTES).then(|| deflate(&json)).flatten();
        json!({"metadata": {
            "labels": {RULE_LABEL: rule, PARENT_LABEL: tracking::parent_label(&parent.name)},
            "annotations": {
                OWNER_ANNOTATION: Owner { rule, step: STEP, parent: parent.name.as_str() }.to_string(),
                PLAIN: deflated.is_none().then_some(&json),
                DEFLATED: deflated,
            },
        }})
    }
}

/// Returns the manifest of a new record with these [marks](ParentRecord::marks).
pub fn manifest(key: &ObjectKey, marks: &Value) -> Value {
    let mut manifest = key.manifest(&json!({"revision": 0, "data": {}}));
    super::merge_patch(&mut manifest, marks);
    manifest
}

impl PartKind {
    pub fn key(self, namespace: &str, identity: &Value) -> ObjectKey {
        let kind = if self == Self::Secret { Kind::new("v1", "Secret") } else { rule_record::kind() };
        let name = format!("{PART_PREFIX}{}", tracking::hash(&identity.to_string()));
        ObjectKey { kind, name: Name::new(namespace, &name) }
    }
}

/// A Secret's own value is stored as it is, under `bytes`, so that the largest one still fits.
pub fn part(key: &ObjectKey, rule: &str, value: &Value) -> Value {
    let bytes = value.as_str().filter(|text| {
        BASE64_STANDARD.decode(text).is_ok_and(|bytes| BASE64_STANDARD.encode(bytes) == **text)
    });
    let mut fields = match (key.kind.is("", "Secret"), bytes) {
        (false, _) => json!({"revision": 0, "data": {"value": value}}),
        (true, Some(bytes)) => json!({"data": {"bytes": bytes}}),
        (true, None) => json!({"data": {"json": BASE64_STANDARD.encode(value.to_string())}}),
    };
    if key.kind.is("", "Secret") {
        (fields["type"], fields["immutable"]) = ("krule.dev/part".into(), true.into());
    }
    fields["metadata"] = json!({"labels": {"krule.dev/part": rule}});
    key.manifest(&fields)
}

pub fn value_in(part: &Object) -> Option<Value> {
    let data = &part.value()["data"];
    let decoded = || serde_json::from_slice(&BASE64_STANDARD.decode(data["json"].as_str()?).ok()?).ok();
    data.get(if part.is_secret() { "bytes" } else { "value" }).cloned().or_else(decoded)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn site() -> ObjectKey {
        ObjectKey { kind: Kind::new("example.com/v1", "Site"), name: Name::new("team", "a") }
    }

    fn patched(number: usize) -> (String, Patched) {
        let claim = Claim {
            path: vec!["f:spec".into(), "f:replicas".into()],
            was: Some(4.into()),
            ..Claim::default()
        };
        let target = ObjectKey {
            kind: Kind::new("apps/v1", "Deployment"),
            name: Name::new("team", &format!("d{number}")),
        };
        let (rule, step, uid) =
            ("web".into(), "asleep".into(), super::super::claim::digest(Some(&number.into())));
        let entry = Patched {
            rule,
            step,
            target,
            uid,
            at: 7,
            claims: vec![claim],
            drawn: Vec::new(),
            missing_since: None,
        };
        (tracking::hash(&number.to_string()), entry)
    }

    fn stored(record: &ParentRecord) -> Object {
        manifest(&key("web", &site(), "default"), &record.marks("web", &site())).into()
    }

    #[test]
    fn the_stored_forms_are_fixed() {
        let called =
            Called { step: "create".into(), key: "a".into(), outcome: Some("d".into()), ..Called::default() };
        let record = ParentRecord {
            patches: [patched(1)].into(),
            calls: [("s".into(), called)].into(),
            ..Default::default()
        };
        let parts = [
            (PartKind::Secret, json!("b2xk")),
            (PartKind::Secret, json!({"id": 1})),
            (PartKind::ControllerRevision, json!("text")),
        ];
        let parts = parts.map(|(kind, value)| {
            let part = part(&kind.key("team", &json!([1])), "web", &value);
            assert_eq!(value_in(&part.clone().into()), Some(value));
            part
        });
        insta::assert_json_snapshot!((stored(&record).value(), parts));
    }

    #[test]
    fn thousands_of_targets_fit() {
        let record = ParentRecord { patches: (0..5000).map(patched).collect(), ..Default::default() };
        let object = stored(&record);
        assert!(object.value()["metadata"].to_string().len() < 256 * 1024);
        assert_eq!(ParentRecord::of(&object).unwrap().patches, record.patches);
    }
}
