//! How kinds, objects and sets of objects are named.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Object, Selector};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Kind(Arc<(String, String)>);

impl Kind {
    pub fn new(api_version: &str, name: &str) -> Self {
        Self(Arc::new((api_version.into(), name.into())))
    }

    pub fn api_version(&self) -> &str {
        &self.0.0
    }

    /// Returns `v1` of `apps/v1`.
    pub fn version(&self) -> &str {
        self.api_version().rsplit('/').next().unwrap_or_default()
    }

    /// Returns the same kind at another version of its group.
    pub fn at(&self, version: &str) -> Self {
        Self::new(&format!("{}/{version}", self.group()), self.name())
    }

    pub fn name(&self) -> &str {
        &self.0.1
    }

    /// Returns the API group, which is empty for the core group.
    pub fn group(&self) -> &str {
        self.api_version().split_once('/').map_or("", |(group, _)| group)
    }

    /// Tells whether Kubernetes itself has no such group. Some under `k8s.io`, such as that of volume snapshots,
    /// are CRDs.
    pub fn is_custom(&self) -> bool {
        const BUILT_IN: &str = "admissionregistration apiextensions apiregistration authentication authorization \
            certificates coordination discovery events flowcontrol.apiserver internal.apiserver networking node \
            rbac.authorization resource scheduling storage storagemigration";
        let is_built_in = |prefix| BUILT_IN.split(' ').any(|known| known == prefix);
        self.group().contains('.') && !self.group().strip_suffix(".k8s.io").is_some_and(is_built_in)
    }

    /// OpenAPI calls a schema `io.k8s.api.apps.v1.Deployment`, or for a CRD `com.example.v1.App`.
    pub fn has_schema_name(&self, name: &str) -> bool {
        let version = self.api_version().rsplit('/').next().unwrap_or_default();
        name.ends_with(&format!(".{version}.{}", self.name())) && !name.starts_with("io.k8s.apimachinery.")
    }

    /// Returns `Kind.group`, or `Kind` in the core group. Stored marks name a kind so, whatever its version.
    pub fn with_group(&self) -> String {
        [self.name(), self.group()].join(".").trim_end_matches('.').into()
    }

    pub fn is(&self, group: &str, name: &str) -> bool {
        self.name() == name && self.group() == group
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.name(), self.api_version())
    }
}

/// What discovery says of a kind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KindInfo {
    pub plural: String,
    pub namespaced: bool,
    pub has_status: bool,
}

/// A name is `namespace/name`, or `name` alone at cluster scope.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Name(Arc<str>);

impl Name {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self(if namespace.is_empty() { name.into() } else { [namespace, "/", name].concat().into() })
    }

    /// Returns the namespace, which is empty at cluster scope.
    pub fn namespace(&self) -> &str {
        self.0.split_once('/').map_or("", |(namespace, _)| namespace)
    }

    pub fn name(&self) -> &str {
        self.0.split_once('/').map_or(&self.0, |(_, name)| name)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Tells whether this text stays one segment of a URL, so that a name cannot address another resource.
    pub fn is_segment(text: &str) -> bool {
        !matches!(text, "" | "." | "..") && text.len() <= 253 && !text.contains(['/', '%'])
    }

    /// Tells whether `NAME` or `NAMESPACE/NAME` addresses just one object in a URL.
    pub fn is_address(text: &str) -> bool {
        text.splitn(2, '/').all(Self::is_segment)
    }
}

impl From<&str> for Name {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// It is stored as a list of the `apiVersion`, the kind and the name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "[String; 3]", into = "[String; 3]")]
pub struct ObjectKey {
    pub kind: Kind,
    pub name: Name,
}

impl ObjectKey {
    /// Tells whether both name one object, in whichever versions of its kind.
    pub fn is_same_object(&self, other: &Self) -> bool {
        self.name == other.name && self.kind.is(other.kind.group(), other.kind.name())
    }

    /// Returns a manifest for this object that has these fields too.
    pub fn manifest(&self, fields: &Value) -> Value {
        let namespace = Some(self.name.namespace()).filter(|namespace| !namespace.is_empty());
        let metadata = json!({"name": self.name.name(), "namespace": namespace});
        let mut manifest = fields.clone();
        let identity =
            json!({"apiVersion": self.kind.api_version(), "kind": self.kind.name(), "metadata": metadata});
        super::merge_patch(&mut manifest, &identity);
        manifest
    }
}

impl From<[String; 3]> for ObjectKey {
    fn from([api_version, kind, name]: [String; 3]) -> Self {
        Self { kind: Kind::new(&api_version, &kind), name: name.as_str().into() }
    }
}

impl From<ObjectKey> for [String; 3] {
    fn from(ObjectKey { kind, name }: ObjectKey) -> Self {
        [kind.api_version(), kind.name(), name.as_str()].map(Into::into)
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.name(), self.name)
    }
}

/// One object by name, or all that match a selector.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Query {
    pub kind: Kind,
    /// The namespace is empty for cluster scope and, with a selector, for every namespace.
    pub namespace: String,
    pub target: Target,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    Name(String),
    Selector(Selector),
}

impl Query {
    /// Asks for every object of a kind in a namespace, or with `""` in all.
    pub fn all(kind: Kind, namespace: &str) -> Self {
        Self { kind, namespace: namespace.into(), target: Target::Selector(Selector::default()) }
    }

    pub fn one(key: &ObjectKey) -> Self {
        Self {
            kind: key.kind.clone(),
            namespace: key.name.namespace().into(),
            target: Target::Name(key.name.name().into()),
        }
    }

    pub fn matches(&self, object: &Object) -> bool {
        let name = object.name();
        object.kind() == self.kind
            && match &self.target {
                Target::Name(wanted) => name.name() == wanted && name.namespace() == self.namespace,
                Target::Selector(selector) => {
                    (self.namespace.is_empty() || name.namespace() == self.namespace)
                        && selector.matches(|key| object.label(key))
                }
            }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_is_custom_unless_kubernetes_itself_serves_its_group() {
        for (api_version, expected) in [
            ("v1", false),
            ("apps/v1", false),
            ("networking.k8s.io/v1", false),
            ("rbac.authorization.k8s.io/v1", false),
            ("snapshot.storage.k8s.io/v1", true),
            ("gateway.networking.k8s.io/v1", true),
            ("cert-manager.io/v1", true),
        ] {
            assert_eq!(Kind::new(api_version, "Thing").is_custom(), expected, "{api_version}");
        }
    }
}
