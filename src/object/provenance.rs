//! What a child remembers of its own making, in one annotation.
//!
//! The guard must decide after a crash, and when the step is gone from the rule, so all that it needs is
//! stored here. This is format 2 of a child's marks. Format 1 had no such annotation, and the hash
//! annotation leaves it out, so that a child's hash is the same in both formats.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::tracking::{OWNER_ANNOTATION, Owner, PROVENANCE_ANNOTATION};
use super::{Kind, Object};

const FORMAT: u8 = 2;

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
    /// The [addresses](super::drawn) of its drawn values.
    #[serde(skip_serializing_if = "is_default")]
    pub drawn: Vec<String>,
    /// A hash of the parent's UID and generation when this was written. It is never worth a write of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generation: Option<String>,
    /// Why it was last wanted.
    pub existence: Stamp,
    /// What its manifest was last made from. Only a child that can be recreated or lose a value needs that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content: Option<Stamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub lineage: Lineage,
    /// The name of its parent's [sentinel](super::sentinel), once that exists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sentinel: Option<String>,
}

/// All that a decision rested on, but for the parent. If none of this has changed, the parent has.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Stamp {
    /// A hash of the parts of the rule, and the params, that take part.
    pub rule: String,
    /// A hash of each answer from a lookup, a call or another child, by a hash of the question. It is kept
    /// only where it can change a ruling, since each new answer costs a write.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answers: Option<BTreeMap<String, String>>,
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

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn group_kind(kind: &Kind) -> String {
    [kind.name(), kind.group()].join(".").trim_end_matches('.').into()
}

impl Provenance {
    pub fn new(parent: &Kind, child: &super::Name) -> Self {
        Self { format: FORMAT, parent_kind: group_kind(parent), name: child.to_string(), ..Self::default() }
    }

    /// Returns `None` for a child in format 1, and for one whose annotation is lost or damaged.
    pub fn of(object: &Object) -> Option<Self> {
        let parsed: Self = serde_json::from_str(object.annotation(PROVENANCE_ANNOTATION)?).ok()?;
        (parsed.format == FORMAT).then_some(parsed)
    }

    pub fn orphaned(self) -> Self {
        Self { orphan: true, ..self }
    }

    /// Returns the part of the provenance that is worth a write.
    pub fn essence(&self) -> Self {
        Self { generation: None, ..self.clone() }
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    /// Tells whether it was written to this very object, and not copied from another.
    pub fn describes(&self, object: &Object) -> bool {
        self.name == object.name().as_str()
    }

    pub fn has_parent_kind(&self, kind: &Kind) -> bool {
        self.parent_kind == group_kind(kind)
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
            existence: Stamp { rule: "r".into(), answers: None },
            ..Provenance::new(&Kind::new("v1", "Pod"), &"team/key".into())
        };
        let most = Provenance {
            owner: Some("web/key/team/shop".into()),
            orphan: true,
            protect: true,
            drawn: vec!["/data/token".into()],
            generation: Some("g".into()),
            content: Some(Stamp { rule: "c".into(), answers: Some([("q".into(), "a".into())].into()) }),
            lineage: Lineage { makers: vec!["top/site".into()], cousins: 3 },
            sentinel: Some("krule-1".into()),
            ..Provenance::new(&Kind::new("a.b/v1", "Site"), &"team/key".into())
        };
        for (provenance, text) in [
            (least, r#"{"format":2,"parentKind":"Pod","name":"team/key","existence":{"rule":"r"}}"#),
            (
                most,
                concat!(
                    r#"{"format":2,"parentKind":"Site.a.b","name":"team/key","owner":"web/key/team/shop","#,
                    r#""orphan":true,"protect":true,"drawn":["/data/token"],"generation":"g","existence":{"rule":""},"#,
                    r#""content":{"rule":"c","answers":{"q":"a"}},"#,
                    r#""lineage":{"makers":["top/site"],"cousins":3},"sentinel":"krule-1"}"#
                ),
            ),
        ] {
            assert_eq!(provenance.to_json(), text);
            assert_eq!(Provenance::of(&annotated(text)), Some(provenance));
        }
    }

    #[test]
    fn a_damaged_or_later_annotation_tells_nothing() {
        for text in ["", "{", "{}", "[2]x", r#"{"format":3,"name":"team/key"}"#] {
            assert_eq!(Provenance::of(&annotated(text)), None, "{text}");
        }
    }
}
