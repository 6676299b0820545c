//! An empty object that a parent owns, so that `kubectl delete --cascade=orphan` leaves a trace.
//!
//! The garbage collector removes the parent's `orphan` finalizer within moments. After that, only a dependent
//! that has lost its owner reference tells what was asked for, and a child in another namespace has none to
//! lose. It is a ControllerRevision, because nothing acts on one that it does not own.

use serde_json::{Value, json};

use super::{Kind, Name, Object, ObjectKey, once_backup, tracking};

pub fn key(rule: &str, parent: &Object) -> ObjectKey {
    let parent_name = parent.name();
    let namespace = Some(parent_name.namespace()).filter(|namespace| !namespace.is_empty());
    let name = format!("krule-{}", tracking::hash(&[parent.uid(), rule].join("/")));
    ObjectKey {
        kind: Kind::new("apps/v1", "ControllerRevision"),
        name: Name::new(namespace.unwrap_or(once_backup::FALLBACK_NAMESPACE), &name),
    }
}

pub fn is_key(key: &ObjectKey) -> bool {
    key.kind.is("apps", "ControllerRevision") && key.name.name().starts_with("krule-")
}

pub fn manifest(key: &ObjectKey, parent: &Object) -> Value {
    let kind = parent.kind();
    let owner = json!({"apiVersion": kind.api_version(), "kind": kind.name(), "name": parent.name().name(), "uid": parent.uid()});
    json!({
        "apiVersion": key.kind.api_version(),
        "kind": key.kind.name(),
        "metadata": {"name": key.name.name(), "namespace": key.name.namespace(), "ownerReferences": [owner]},
        "revision": 0,
        "data": {},
    })
}

pub fn is_orphaned(sentinel: &Object) -> bool {
    super::items(&sentinel.value()["metadata"]["ownerReferences"]).is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_name_is_fixed() {
        let parent =
            |namespace| Object::from(json!({"metadata": {"name": "a", "namespace": namespace, "uid": "u"}}));
        assert_eq!(key("web", &parent("team")).name.as_str(), "team/krule-f97cfd5e6a66accef371");
        assert_eq!(key("web", &parent("")).name.as_str(), "default/krule-f97cfd5e6a66accef371");
    }
}
