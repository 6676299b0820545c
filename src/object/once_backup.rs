//! The Secret that holds a child's `$once` values from just before it is deleted until it is created anew,
//! so that a crash between the two loses none. One release may write it and the next read it.

use base64::prelude::*;
use serde_json::{Value, json};

use super::{Kind, Name, Object, ObjectKey, tracking};

/// The backups of cluster-scoped children go here. In the parent's namespace, its author could plant one.
pub const FALLBACK_NAMESPACE: &str = "default";
const TYPE: &str = "krule.dev/once";

pub fn key(parent_uid: &str, child: &ObjectKey) -> ObjectKey {
    let identity = [parent_uid, child.kind.group(), child.kind.name(), child.name.as_str()].join("/");
    let namespace = Some(child.name.namespace()).filter(|namespace| !namespace.is_empty());
    let name = format!("krule-once-{}", tracking::hash(&identity));
    ObjectKey {
        kind: Kind::new("v1", "Secret"),
        name: Name::new(namespace.unwrap_or(FALLBACK_NAMESPACE), &name),
    }
}

/// The Secret holds the child's whole manifest, and has the same owner.
pub fn secret(key: &ObjectKey, manifest: &Value) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": key.name.name(), "ownerReferences": super::items(&manifest["metadata"]["ownerReferences"])},
        "type": TYPE,
        "data": {"manifest": BASE64_STANDARD.encode(manifest.to_string())},
    })
}

pub fn manifest_in(secret: &Object) -> Option<Value> {
    serde_json::from_slice(&BASE64_STANDARD.decode(secret.value()["data"]["manifest"].as_str()?).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_fixed() {
        let job = ObjectKey { kind: Kind::new("batch/v1", "Job"), name: "team/migrate".into() };
        let role = ObjectKey { kind: Kind::new("a.b/v1", "Role"), name: "admin".into() };
        assert_eq!(key("uid", &job).name.as_str(), "team/krule-once-d9f7c61c9bbcf3289811");
        assert_eq!(key("uid", &role).name.as_str(), "default/krule-once-ff74c2630f3372fd153a");
        let stored = secret(&key("uid", &job), &json!({"a": 1}));
        assert_eq!(stored["data"], json!({"manifest": "eyJhIjoxfQ=="}));
        assert_eq!(manifest_in(&stored.into()), Some(json!({"a": 1})));
    }
}
