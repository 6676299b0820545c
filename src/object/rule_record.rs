//! The one record that each rule has in the cluster, and the key for its digests. Later releases read these, so their
//! forms are fixed.
//!
//! The record is a ControllerRevision, because nothing acts on one that it does not own, and the built-in roles
//! `edit` and `admin` cannot write one.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::provenance::is_default;
use super::{Kind, Name, Object, ObjectKey, Query, Selector, Target, revision, tracking};

/// As a label, this names the rule. As an annotation, it holds the [`RuleRecord`].
pub const MARK: &str = "krule.dev/record";
/// This is in the name of an order that is a template, before the name of the rule that it feeds.
pub const FEEDS: &str = ".feeds.";
const FORMAT: u8 = 3;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RuleRecord {
    format: u8,
    /// These are the standing orders of the versions that are in service.
    #[serde(skip_serializing_if = "is_default")]
    pub orders: Vec<RecordedOrder>,
    /// This is how many objects each of the latest versions has destroyed without proof, oldest version first.
    #[serde(skip_serializing_if = "is_default")]
    pub counts: Vec<(String, usize)>,
    /// This version ran when the record was made, so format 2 may have left its count on a child.
    pub first_version: String,
    /// These kinds of optional lookups have been seen served. Each is an `apiVersion` and a `kind`.
    #[serde(skip_serializing_if = "is_default")]
    pub served: BTreeSet<(String, String)>,
    /// The rule has had children of these kinds. Each is a `Kind.group`, with the `apiVersion` that it had last.
    #[serde(skip_serializing_if = "is_default")]
    pub child_kinds: BTreeMap<String, String>,
    /// For each patch step that the rule has ever had, these are the fields that it could set, each as
    /// `Kind.group` and a JSON pointer.
    #[serde(skip_serializing_if = "is_default")]
    pub patched: BTreeMap<String, BTreeSet<String>>,
    /// Some version has kept [records for its parents](super::parent_record), so later ones must look for those.
    #[serde(skip_serializing_if = "is_default")]
    pub has_parent_records: bool,
    /// These are the conditions that its stable versions have written. One that the present stable version lacks has the
    /// second at which that began.
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: BTreeMap<String, Option<i64>>,
    /// These are the fields of the status that its stable versions have written.
    #[serde(skip_serializing_if = "is_default")]
    pub status_fields: BTreeSet<String>,
    /// For each version that makes children for a built-in kind, this is a rule's `spec` that selects the same parents.
    #[serde(skip_serializing_if = "is_default")]
    pub parents: Vec<Value>,
    /// The processes that have shared this record see these namespaces, or with `*` all.
    #[serde(skip_serializing_if = "is_default")]
    pub namespaces: BTreeSet<String>,
    /// This is the record's first `resourceVersion`, from the first write on that changes it.
    #[serde(skip_serializing_if = "is_default")]
    revision: u64,
    #[serde(skip)]
    pub since: Option<Timestamp>,
    /// This tells it from an earlier record of the rule. It is empty until the record is stored.
    #[serde(skip)]
    pub id: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RecordedOrder {
    pub name: String,
    pub digest: String,
    /// These are the kinds that it destroys, each as `Kind.group`.
    pub kinds: Vec<String>,
    pub approved: Approval,
    /// Only a version that is being replaced has this text, so `krule approve` passes it over.
    #[serde(default, skip_serializing_if = "is_default")]
    pub outgoing: bool,
}

/// What an order may destroy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Approval {
    Nothing,
    /// It may destroy what was made after the record.
    Newer,
    All,
}

pub fn kind() -> Kind {
    Kind::new("apps/v1", "ControllerRevision")
}

pub fn key(rule: &str, namespace: &str) -> ObjectKey {
    ObjectKey { kind: kind(), name: Name::new(namespace, &format!("krule-rule-{rule}")) }
}

/// Asks for the records of all the rules in a namespace.
pub fn all_in(namespace: &str) -> Query {
    let selector = Selector::from_value(&json!({"matchExpressions": [{"key": MARK, "operator": "Exists"}]}));
    Query {
        kind: kind(),
        namespace: namespace.into(),
        target: Target::Selector(selector.unwrap_or_default()),
    }
}

/// Format 2 listed here the versions of a rule's deletes that had run.
pub fn editions_key(rule: &str, namespace: &str) -> ObjectKey {
    ObjectKey { kind: kind(), name: Name::new(namespace, &format!("krule-deletes-{rule}")) }
}

/// This Secret has the key for the rule's digests that cover a value from `--set`.
pub fn secret_key(rule: &str, namespace: &str) -> ObjectKey {
    ObjectKey { kind: Kind::new("v1", "Secret"), name: Name::new(namespace, &format!("krule-key-{rule}")) }
}

impl RuleRecord {
    /// Returns `None` for an object whose annotation is lost or damaged, or is from a later release.
    pub fn of(object: &Object) -> Option<Self> {
        let record: Self = serde_json::from_str(object.annotation(MARK)?).ok()?;
        (record.format == FORMAT).then(|| Self {
            revision: if record.revision == 0 {
                revision(object.resource_version())
            } else {
                record.revision
            },
            since: object.created_at(),
            id: tracking::hash(object.uid()).chars().take(12).collect(),
            ..record
        })
    }

    pub fn patch(&self, rule: &str) -> Value {
        let json = json!(Self { format: FORMAT, ..self.clone() }).to_string();
        json!({"metadata": {"labels": {MARK: rule}, "annotations": {MARK: json}}})
    }

    pub fn manifest(&self, rule: &str, key: &ObjectKey) -> Value {
        let mut manifest = key.manifest(&self.patch(rule));
        (manifest["revision"], manifest["data"]) = (0.into(), json!({}));
        manifest
    }

    pub fn approval(&self, name: &str, digest: &str) -> Approval {
        let found = self.orders.iter().find(|order| order.name == name && order.digest == digest);
        found.map_or(Approval::Nothing, |order| order.approved)
    }

    /// Lists the orders of the newest version that may not yet destroy all that comes due.
    pub fn unapproved(&self) -> impl Iterator<Item = &RecordedOrder> {
        self.orders.iter().filter(|order| !order.outgoing && order.approved != Approval::All)
    }

    /// Tells whether an object of this age and version was created after the record. A time has only whole seconds,
    /// so within the record's own second the order of writes decides.
    pub fn is_older_than(&self, created: Timestamp, revision: u64) -> bool {
        self.since.is_some_and(|since| (since, self.revision) <= (created, revision))
    }

    /// Lists the kinds of children that the rule has had, and that are not among these.
    pub fn former_kinds(&self, present: &[&Kind]) -> Vec<Kind> {
        let gone = self
            .child_kinds
            .iter()
            .filter(|(name, _)| present.iter().all(|kind| kind.with_group() != **name));
        gone.map(|(name, api_version)| Kind::new(api_version, name.split('.').next().unwrap_or_default()))
            .collect()
    }

    pub fn has_seen_served(&self, kind: &Kind) -> bool {
        self.served.iter().any(|(api_version, name)| api_version == kind.api_version() && name == kind.name())
    }
}

impl std::fmt::Display for RecordedOrder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let scope = if self.approved == Approval::Newer { " for what is older than the rule" } else { "" };
        write!(f, "{} needs approval{scope}", self.name)?;
        if self.digest.is_empty() { Ok(()) } else { write!(f, " (digest {})", self.digest) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_fixed() {
        let order = RecordedOrder {
            name: "deletes.old".into(),
            digest: "d".into(),
            kinds: vec!["Job.batch".into()],
            approved: Approval::Newer,
            outgoing: true,
        };
        let record = RuleRecord {
            orders: vec![order],
            counts: vec![("v".into(), 3)],
            first_version: "v".into(),
            served: [("a.b/v1".into(), "Pool".into())].into(),
            patched: [("asleep".into(), ["Deployment.apps/spec/replicas".into()].into())].into(),
            revision: 7,
            ..RuleRecord::default()
        };
        let object = Object::from(record.manifest("web", &key("web", "default")));
        insta::assert_json_snapshot!((object.value(), secret_key("web", "default").to_string()));
        assert_eq!(RuleRecord::of(&object).unwrap().patch("web"), record.patch("web"));
    }

    #[test]
    fn within_its_own_second_the_order_of_writes_tells_what_is_newer() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let record = RuleRecord { since: Some(at(10)), revision: 50, ..RuleRecord::default() };
        for (second, revision, expected) in [(9, 99, false), (10, 49, false), (10, 51, true), (11, 0, true)] {
            assert_eq!(record.is_older_than(at(second), revision), expected, "{second} {revision}");
        }
        assert!(!RuleRecord::default().is_older_than(at(11), 99));
    }
}
