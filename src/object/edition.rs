//! The record of which versions of a rule's deletes have run, and since when.
//!
//! What a delete removes has no marks, so only this tells an edit of the rule from its first start. It is a
//! ControllerRevision for the reason that the [sentinel](super::sentinel) is.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Kind, Name, Object, ObjectKey};

const ANNOTATION: &str = "krule.dev/editions";
/// A roll-out runs far fewer versions side by side.
const MAX_EDITIONS: usize = 32;

/// Each has a digest of the deletes, and the time of the edit that brought it. The first has none.
#[derive(Default)]
pub struct Editions(Vec<(String, Option<String>)>);

pub fn key(rule: &str, namespace: &str) -> ObjectKey {
    let name = Name::new(namespace, &format!("krule-deletes-{rule}"));
    ObjectKey { kind: Kind::new("apps/v1", "ControllerRevision"), name }
}

impl Editions {
    pub fn of(record: &Object) -> Self {
        Self(
            record
                .annotation(ANNOTATION)
                .and_then(|json| serde_json::from_str(json).ok())
                .unwrap_or_default(),
        )
    }

    /// Returns the time of the edit that brought a digest, if that is known.
    pub fn find(&self, digest: &str) -> Option<Option<Timestamp>> {
        let (_, time) = self.0.iter().find(|(known, _)| known == digest)?;
        Some(time.as_ref().and_then(|time| time.parse().ok()))
    }

    pub fn add(&mut self, digest: &str, edited_at: Option<Timestamp>) {
        self.0.drain(..(self.0.len() + 1).saturating_sub(MAX_EDITIONS));
        self.0.push((digest.into(), edited_at.map(|time| time.to_string())));
    }

    pub fn patch(&self) -> Value {
        json!({"metadata": {"annotations": {ANNOTATION: json!(self.0).to_string()}}})
    }

    pub fn manifest(&self, key: &ObjectKey) -> Value {
        let mut manifest = key.manifest(&self.patch());
        (manifest["revision"], manifest["data"]) = (0.into(), json!({}));
        manifest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_fixed() {
        let mut editions = Editions::default();
        editions.add("a", None);
        editions.add("b", Some(Timestamp::UNIX_EPOCH));
        let record = Object::from(editions.manifest(&key("janitor", "default")));
        assert_eq!(record.key().to_string(), "ControllerRevision default/krule-deletes-janitor");
        assert_eq!(
            record.annotation("krule.dev/editions"),
            Some(r#"[["a",null],["b","1970-01-01T00:00:00Z"]]"#)
        );
        let found = ["a", "b", "c"].map(|digest| Editions::of(&record).find(digest));
        assert_eq!(found, [Some(None), Some(Some(Timestamp::UNIX_EPOCH)), None]);
    }
}
