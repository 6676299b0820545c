//! What the guard leaves on children: holds, their approvals, and the count of what a version has destroyed.
//! Other processes and later releases read these, so their forms are fixed.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Object;
use super::tracking::{APPROVED_ANNOTATION, HELD, TALLY_ANNOTATION};

/// What cannot be undone, in rising order of harm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Act {
    /// An apply that drops or replaces a drawn value.
    DropValue,
    Recreate,
    Delete,
}

/// Why a child would go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Cause {
    Parent,
    /// A lookup, a call or another child answered differently.
    Answer,
    /// The rule or a param changed.
    Rule,
    Unknown,
    /// Another writer's edit cannot be repaired in place.
    Drift,
}

/// An act that waits for a person. It is stored so that `krule approve` can find it without the rule, and so
/// that no restart or later edit gives the act another cause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hold {
    /// A copy of the child has another, and so is not held.
    pub uid: String,
    pub act: Act,
    pub cause: Cause,
    /// The `maxReloadDeletions` that the rule had written, and that did not reach this far.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<usize>,
    /// On the target of a patch or a delete, this names the step and the parent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
}

impl Hold {
    pub fn of(object: &Object) -> Option<Self> {
        serde_json::from_str::<Self>(object.annotation(HELD)?).ok().filter(|hold| hold.uid == object.uid())
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    /// Returns the merge patch that approves it, by a copy of the hold in an annotation of its own.
    pub fn approval(&self) -> Value {
        json!({"metadata": {"annotations": {APPROVED_ANNOTATION: self.to_json()}}})
    }

    /// Tells whether this act, or a worse one, has been approved for this very object.
    pub fn is_approved(object: &Object, act: Act) -> bool {
        let approved =
            object.annotation(APPROVED_ANNOTATION).and_then(|text| serde_json::from_str(text).ok());
        approved.is_some_and(|hold: Self| hold.uid == object.uid() && hold.act >= act)
    }
}

impl std::fmt::Display for Hold {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let act = match self.act {
            Act::DropValue => "lose a drawn value",
            Act::Recreate => "be recreated",
            Act::Delete => "be deleted",
        };
        let cause = match self.cause {
            Cause::Parent => "because its parent was edited",
            Cause::Answer => "because a lookup, call or child answered differently",
            Cause::Rule => "because the rule or a param changed",
            Cause::Unknown => "for a cause that is not known",
            Cause::Drift => "because another writer changed it",
        };
        write!(f, "it would {act} {cause}")
    }
}

/// How many children one version of a rule has destroyed, written `VERSION/COUNT`. Those are gone, so a child
/// that could be next carries the count.
pub struct Tally<'a> {
    pub version: &'a str,
    pub count: usize,
}

impl<'a> Tally<'a> {
    pub fn of(object: &'a Object) -> Option<Self> {
        let (version, count) = object.annotation(TALLY_ANNOTATION)?.split_once('/')?;
        Some(Self { version, count: count.parse().ok()? })
    }

    pub fn patch(&self) -> Value {
        json!({"metadata": {"annotations": {TALLY_ANNOTATION: format!("{}/{}", self.version, self.count)}}})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn patched(uid: &str, mut patch: Value) -> Object {
        patch["metadata"]["uid"] = uid.into();
        patch.into()
    }

    #[test]
    fn the_stored_forms_are_fixed() {
        let hold =
            Hold { uid: "u".into(), act: Act::DropValue, cause: Cause::Rule, limit: Some(3), by: None };
        assert_eq!(hold.to_json(), r#"{"uid":"u","act":"dropValue","cause":"rule","limit":3}"#);
        let tally = patched("u", Tally { version: "abc", count: 7 }.patch());
        assert_eq!(tally.annotation("krule.dev/tally"), Some("abc/7"));
        assert!(matches!(Tally::of(&tally), Some(Tally { version: "abc", count: 7 })));
    }

    #[test]
    fn an_approval_covers_one_object_and_no_worse_act() {
        let approval =
            Hold { uid: "u".into(), act: Act::Recreate, cause: Cause::Rule, limit: None, by: None }
                .approval();
        for (uid, act, expected) in [
            ("u", Act::DropValue, true),
            ("u", Act::Recreate, true),
            ("u", Act::Delete, false),
            ("copy", Act::Recreate, false),
        ] {
            assert_eq!(Hold::is_approved(&patched(uid, approval.clone()), act), expected, "{uid} {act:?}");
        }
    }
}
