//! What the guard leaves on objects: holds and their approvals. Other processes and later releases read these, so
//! their forms are fixed.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Object;
use super::tracking::{APPROVED_ANNOTATION, HELD};

/// What cannot be undone, in rising order of harm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Act {
    /// An apply that drops or replaces a drawn value.
    DropValue,
    /// An apply that makes a StatefulSet delete some of its claims.
    ScaleDown,
    Recreate,
    Delete,
}

/// Why an object would go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Cause {
    /// Somebody asked for it, and there is proof. krule gives no hold this cause.
    Asked,
    /// A lookup, a call, another child or a status answered differently.
    Answer,
    /// The rule or a param changed.
    Rule,
    /// Another rule changed the parent, and had no proof that anybody asked for that.
    Upstream,
    /// A standing order has come due, and is not approved for this object.
    Order,
    /// The parent is missing, and krule has not seen it deleted.
    Parentless,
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
    /// This is the digest of the standing order that is not approved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub order: Option<String>,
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

    /// Tells whether this act, or a worse one, has been approved for this very object, and for the same order if any.
    pub fn is_approved(&self, object: &Object) -> bool {
        let approved =
            object.annotation(APPROVED_ANNOTATION).and_then(|text| serde_json::from_str(text).ok());
        approved.is_some_and(|hold: Self| {
            hold.uid == object.uid()
                && hold.act >= self.act
                && (hold.order.is_none() || hold.order == self.order)
        })
    }
}

impl std::fmt::Display for Hold {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let act = match self.act {
            Act::DropValue => "lose a generated value",
            Act::ScaleDown => "be scaled down and lose claims",
            Act::Recreate => "be recreated",
            Act::Delete => "be deleted",
        };
        let cause = match self.cause {
            Cause::Asked => "because somebody asked for that",
            Cause::Upstream => "because another rule changed its parent",
            Cause::Order => "by a standing order that is not approved for it",
            Cause::Answer => "because a lookup, a call, a status or another rule answered differently",
            Cause::Rule => "because the rule or a param changed",
            Cause::Parentless => "because its parent is missing",
            Cause::Unknown => "for a cause that is not known",
            Cause::Drift => "because another writer changed it",
        };
        write!(f, "it would {act} {cause}")?;
        self.order
            .iter()
            .filter(|digest| !digest.is_empty())
            .try_for_each(|digest| write!(f, " (digest {digest})"))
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
        let hold = Hold {
            uid: "u".into(),
            act: Act::DropValue,
            cause: Cause::Rule,
            limit: Some(3),
            by: None,
            order: None,
        };
        assert_eq!(hold.to_json(), r#"{"uid":"u","act":"dropValue","cause":"rule","limit":3}"#);
        let ordered =
            Hold { cause: Cause::Order, limit: None, by: Some("b".into()), order: Some("d".into()), ..hold };
        assert_eq!(
            ordered.to_json(),
            r#"{"uid":"u","act":"dropValue","cause":"order","by":"b","order":"d"}"#
        );
    }

    #[test]
    fn an_approval_covers_one_object_one_order_and_no_worse_act() {
        let hold = |act, order: &str| Hold {
            uid: "u".into(),
            act,
            cause: Cause::Order,
            limit: None,
            by: None,
            order: Some(order.into()),
        };
        for (uid, act, order, expected) in [
            ("u", Act::DropValue, "a", true),
            ("u", Act::Recreate, "a", true),
            ("u", Act::Recreate, "b", false),
            ("u", Act::Delete, "a", false),
            ("copy", Act::Recreate, "a", false),
        ] {
            let object = patched(uid, hold(Act::Recreate, "a").approval());
            assert_eq!(hold(act, order).is_approved(&object), expected, "{uid} {act:?} {order}");
        }
    }
}
