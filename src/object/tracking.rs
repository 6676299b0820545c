//! The marks that the engine leaves on objects. They outlive any release in users' clusters, so none
//! of these names or formats may ever change.

use super::Name;
use super::selector::is_label_value;
use crate::expr::sha256_hex;

pub const PREFIX: &str = "krule.dev/";
/// This label names the rule that made a child. Child caches hold only objects that carry it.
pub const RULE_LABEL: &str = "krule.dev/rule";
/// This label holds the result of [`parent_label`].
pub const PARENT_LABEL: &str = "krule.dev/parent";
/// This annotation holds an [`Owner`].
pub const OWNER_ANNOTATION: &str = "krule.dev/owner";
pub const HASH_ANNOTATION: &str = "krule.dev/hash";
pub const PAUSED_ANNOTATION: &str = "krule.dev/paused";
/// This annotation holds a [`Provenance`](super::provenance::Provenance).
pub const PROVENANCE_ANNOTATION: &str = "krule.dev/provenance";
/// As a label, this names the rule whose guard holds a child. As an annotation, it holds the
/// [`Hold`](super::hold::Hold).
pub const HELD: &str = "krule.dev/held";
/// This annotation holds an [approval](super::hold::Hold::approval).
pub const APPROVED_ANNOTATION: &str = "krule.dev/approved";
/// This annotation holds the [`Unasked`](super::stamp::Unasked) of patches that have been taken off a parent.
pub const UNASKED_ANNOTATION: &str = "krule.dev/unasked";
/// With a hash of the rule's name after it, this annotation lists the calls that a parent's record has.
pub const CALLED_PREFIX: &str = "krule.dev/called-";
/// A person lists in these two annotations the calls that krule is to forget, and those that it is to undo.
pub const FORGET_ANNOTATION: &str = "krule.dev/forget";
pub const UNDO_ANNOTATION: &str = "krule.dev/undo";
/// This annotation holds the fields that the version in which an object is read cannot hold.
pub const KEPT_ANNOTATION: &str = "krule.dev/kept";
/// Format 2 kept a version's count of deletions in this annotation, as `VERSION/COUNT`.
pub const TALLY_ANNOTATION: &str = "krule.dev/tally";

/// The labels and annotations that only the engine may set, apart from the hash, whose name a rule can choose.
const MARKS: [&str; 8] = [
    RULE_LABEL,
    PARENT_LABEL,
    OWNER_ANNOTATION,
    PROVENANCE_ANNOTATION,
    HELD,
    APPROVED_ANNOTATION,
    UNASKED_ANNOTATION,
    TALLY_ANNOTATION,
];

/// The field manager of a write to marks alone. Under the rule's own, the next apply would need a second write.
pub const MARKS_MANAGER: &str = "krule";

/// Tells whether this label or annotation is one that an object has as a rule's child.
pub fn is_child_mark(key: &str) -> bool {
    MARKS.contains(&key)
}

/// Tells whether only the engine may set this label or annotation.
pub fn is_mark(key: &str) -> bool {
    is_child_mark(key)
        || key == KEPT_ANNOTATION
        || key.starts_with(super::patch::MARK_PREFIX)
        || key.starts_with(CALLED_PREFIX)
}

pub fn field_manager(rule: &str) -> String {
    format!("krule/{rule}")
}

/// Tells whether this is any field manager of krule's.
pub fn is_own_manager(manager: &str) -> bool {
    manager.split('/').next() == Some(MARKS_MANAGER)
}

/// Tells whether this is the field manager of some rule.
pub fn is_rule_manager(manager: &str) -> bool {
    manager.strip_prefix("krule/").is_some_and(|rule| !rule.contains('/'))
}

pub fn finalizer(rule: &str) -> String {
    format!("{PREFIX}{rule}")
}

/// Returns `namespace.name`, or a hash of `namespace/name` where that is not a valid label value.
pub fn parent_label(parent: &Name) -> String {
    let dotted = parent.as_str().replace('/', ".");
    if is_label_value(&dotted) {
        dotted
    } else {
        sha256_hex(parent.as_str().as_bytes()).chars().take(40).collect()
    }
}

/// Returns the first 20 hex digits of the SHA-256 of a manifest's compact JSON, keys sorted.
pub fn hash(json: &str) -> String {
    sha256_hex(json.as_bytes()).chars().take(20).collect()
}

/// Who made a child, written `rule/step/namespace/name`; a cluster-scoped parent has no namespace part.
#[derive(Debug, PartialEq, Eq)]
pub struct Owner<'a> {
    pub rule: &'a str,
    pub step: &'a str,
    pub parent: &'a str,
}

impl<'a> Owner<'a> {
    pub fn parse(annotation: &'a str) -> Option<Self> {
        let mut parts = annotation.splitn(3, '/');
        Some(Self { rule: parts.next()?, step: parts.next()?, parent: parts.next()? })
    }
}

impl std::fmt::Display for Owner<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}/{}", self.rule, self.step, self.parent)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Objects in users' clusters carry these exact strings.
    #[test]
    fn stored_formats_are_fixed() {
        assert_eq!(field_manager("web"), "krule/web");
        assert_eq!(finalizer("web"), "krule.dev/web");
        assert_eq!(parent_label(&Name::new("team", "shop")), "team.shop");
        assert_eq!(parent_label(&Name::new("", "system:a")), "3cf97c0d0db8e9348c9f3b46c77659ea301c1089");
        assert_eq!(hash(&serde_json::json!({"b": [1], "a": "x"}).to_string()), "6c17667416e4e6be6ecc");
        let owner = Owner { rule: "web", step: "service", parent: "team/shop" };
        assert_eq!(owner.to_string(), "web/service/team/shop");
        assert_eq!(Owner::parse("web/service/team/shop"), Some(owner));
    }
}
