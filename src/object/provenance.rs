//! What a child remembers of its own making, in one annotation.
//!
//! The guard must decide after a crash, and when the step is gone from the rule, so all that it needs is
//! stored here. Format 1 had no such annotation, and the hash annotation leaves it out, so that a child's hash is the
//! same in every format. Format 3 only adds keys to format 2.

use serde::{Deserialize, Serialize};

use super::stamp::{Birth, Stamp, Unasked};
use super::tracking::{OWNER_ANNOTATION, Owner, PROVENANCE_ANNOTATION};
use super::version_mark::VersionMark;
use super::{Kind, Object};

const FORMAT: u8 = 3;

#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Provenance {
    format: u8,
    /// This is `Kind.group`, or `Kind` in the core group.
    parent_kind: String,
    /// The child's own namespace and name. An object that has others is a copy.
    name: String,
    /// The [`Owner`] of a child with `owns`, which has no annotation for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub orphan: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub protect: bool,
    /// The object existed before krule first wrote it.
    #[serde(skip_serializing_if = "is_default")]
    pub adopted: bool,
    /// The [addresses](super::drawn) of its drawn values.
    #[serde(skip_serializing_if = "is_default")]
    pub drawn: Vec<String>,
    /// A hash of the parent's UID and generation when this was written. It is never worth a write of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generation: Option<String>,
    /// Why it was last wanted.
    pub existence: Stamp,
    /// What its manifest was last made from. Only a child to which a write can do harm needs that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content: Option<Stamp>,
    /// A child has this from the time that it is first seen to be some rule's parent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unasked: Option<Unasked>,
    /// A child of a step that has a standing order has this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub birth: Option<Birth>,
    #[serde(skip_serializing_if = "is_default")]
    pub lineage: Lineage,
    /// The name of its parent's [sentinel](super::sentinel), once that exists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sentinel: Option<String>,
    /// This version last applied its manifest. Neither this mark nor the next is worth a write of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub written_by: Option<VersionMark>,
    /// This version created or adopted it before being proved good, and so may have to take it back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub added_by: Option<VersionMark>,
}

/// Where a child stands in a chain of parents that are children themselves. It is set once, at creation.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Lineage {
    /// The `rule/step` that made each ancestor, oldest first.
    #[serde(skip_serializing_if = "is_default")]
    pub makers: Vec<String>,
    /// How many more objects its generation can have, if each ancestor's siblings have as many children.
    #[serde(skip_serializing_if = "is_default")]
    pub cousins: usize,
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Provenance {
    pub fn new(parent: &Kind, child: &super::Name) -> Self {
        Self { format: FORMAT, parent_kind: parent.with_group(), name: child.to_string(), ..Self::default() }
    }

    /// Returns `None` for a child in format 1, and for one whose annotation is lost or damaged.
    pub fn of(object: &Object) -> Option<Self> {
        let parsed: Self = serde_json::from_str(object.annotation(PROVENANCE_ANNOTATION)?).ok()?;
        (2..=FORMAT).contains(&parsed.format).then_some(parsed)
    }

    /// Format 2 did not record whether the object was adopted.
    pub fn may_be_adopted(&self) -> bool {
        self.adopted || self.format < FORMAT
    }

    pub fn orphaned(self) -> Self {
        Self { orphan: true, ..self }
    }

    /// Returns the part of the provenance that is worth a write.
    pub fn essence(&self) -> Self {
        let (existence, content) = (self.existence.essence(), self.content.as_ref().map(Stamp::essence));
        let (generation, written_by, added_by) = Default::default();
        Self { format: FORMAT, generation, written_by, added_by, existence, content, ..self.clone() }
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    /// Tells whether it was written to this very object, and not copied from another.
    pub fn describes(&self, object: &Object) -> bool {
        self.name == object.name().as_str()
    }

    pub fn has_parent_kind(&self, kind: &Kind) -> bool {
        self.parent_kind == kind.with_group()
    }
}

/// Tells who made an object, with or without `owns`.
pub fn owner<'a>(object: &'a Object, provenance: Option<&'a Provenance>) -> Option<Owner<'a>> {
    Owner::parse(object.annotation(OWNER_ANNOTATION).or_else(|| provenance?.owner.as_deref())?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn annotated(text: &str) -> Object {
        json!({"metadata": {"name": "key", "namespace": "team", "annotations": {PROVENANCE_ANNOTATION: text}}})
            .into()
    }

    /// Objects in users' clusters carry these exact strings.
    #[test]
    fn the_stored_form_is_fixed() {
        let least = Provenance {
            existence: Stamp { rule: "r".into(), ..Stamp::default() },
            ..Provenance::new(&Kind::new("v1", "Pod"), &"team/key".into())
        };
        let most = Provenance {
            owner: Some("web/key/team/shop".into()),
            orphan: true,
            protect: true,
            drawn: vec!["/data/token".into()],
            generation: Some("g".into()),
            adopted: true,
            content: Some(Stamp {
                rule: "c".into(),
                answers: Some([("q".into(), "a".into())].into()),
                parent: Some("u.f".into()),
                writers: [("rule:1".into(), String::new())].into(),
                checks: "k".into(),
                present: Some("p".into()),
                shape: "s".into(),
            }),
            unasked: Some([("/spec/b".into(), "answer:2".into())].into()),
            birth: Some(Birth { record: "b".into(), writers: [("status".into(), "s".into())].into() }),
            lineage: Lineage { makers: vec!["top/site".into()], cousins: 3 },
            sentinel: Some("krule-1".into()),
            written_by: Some(VersionMark { version: "w".into(), step: "s".into(), since: 9, watched: true }),
            added_by: Some(VersionMark { version: "a".into(), since: 8, ..VersionMark::default() }),
            ..Provenance::new(&Kind::new("a.b/v1", "Site"), &"team/key".into())
        };
        for (provenance, text) in [
            (least, r#"{"format":3,"parentKind":"Pod","name":"team/key","existence":{"rule":"r"}}"#),
            (
                most,
                concat!(
                    r#"{"format":3,"parentKind":"Site.a.b","name":"team/key","owner":"web/key/team/shop","#,
                    r#""orphan":true,"protect":true,"adopted":true,"drawn":["/data/token"],"generation":"g","existence":{"rule":""},"#,
                    r#""content":{"rule":"c","answers":{"q":"a"},"parent":"u.f","writers":{"rule:1":""},"#,
                    r#""checks":"k","present":"p","shape":"s"},"#,
                    r#""unasked":{"/spec/b":"answer:2"},"birth":{"record":"b","writers":{"status":"s"}},"#,
                    r#""lineage":{"makers":["top/site"],"cousins":3},"sentinel":"krule-1","#,
                    r#""writtenBy":{"version":"w","step":"s","since":9,"watched":true},"addedBy":{"version":"a","since":8}}"#
                ),
            ),
        ] {
            assert_eq!(provenance.to_json(), text);
            assert_eq!(Provenance::of(&annotated(text)), Some(provenance));
        }
    }

    #[test]
    fn format_2_needs_no_write_to_become_format_3() {
        let text =
            r#"{"format":2,"parentKind":"Pod","name":"team/key","existence":{"rule":""},"generation":"g"}"#;
        let (old, new) = (
            Provenance::of(&annotated(text)).unwrap(),
            Provenance::new(&Kind::new("v1", "Pod"), &"team/key".into()),
        );
        assert_eq!((old.essence(), old.may_be_adopted(), new.may_be_adopted()), (new.essence(), true, false));
    }

    #[test]
    fn a_damaged_or_later_annotation_tells_nothing() {
        for text in ["", "{", "{}", "[2]x", r#"{"format":4,"name":"team/key"}"#] {
            assert_eq!(Provenance::of(&annotated(text)), None, "{text}");
        }
    }
}
