//! How the API server merges each field of a kind: which lists have keys, and which maps are replaced whole.
//!
//! A schema says that with `x-kubernetes-list-type` and `x-kubernetes-map-type`. [`distil`] keeps only those facts. The
//! ones of the built-in kinds are in `schemas/topology.json`, which a test compares with a real server's.

mod distil;

use std::sync::LazyLock;

use serde_json::{Map, Value};

use super::Kind;
pub use distil::distil;

const METADATA: &str = "meta.v1.ObjectMeta";

/// This has the distilled schema of each kind by `apiVersion/Kind`, and of each type that those name.
static BUILT_IN: LazyLock<Value> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../../../schemas/topology.json")).unwrap_or_default()
});

/// A place in a distilled schema. Where that says nothing, a map merges by key and a list is replaced whole.
#[derive(Clone, Copy)]
pub struct Topology<'a> {
    node: &'a Value,
    is_root: bool,
}

impl<'a> Topology<'a> {
    /// `distilled` is from a custom kind's schema, or null if that is not known.
    pub fn of(kind: &Kind, distilled: &'a Value) -> Self {
        let built_in = BUILT_IN.get(format!("{}/{}", kind.api_version(), kind.name()));
        Self { is_root: true, ..Self::at(built_in.unwrap_or(distilled)) }
    }

    fn at(node: &'a Value) -> Self {
        Self { node: node.as_str().map_or(node, |name| &BUILT_IN[name]), is_root: false }
    }

    pub fn field(self, name: &str) -> Self {
        match name {
            "metadata" if self.is_root => Self::at(&BUILT_IN[METADATA]),
            _ => Self::at(self.node["fields"].get(name).unwrap_or(&self.node["each"])),
        }
    }

    pub fn item(self) -> Self {
        Self::at(&self.node["each"])
    }

    pub fn is_atomic_map(self) -> bool {
        self.node["atomic"] == true
    }

    /// Returns each item's name in a field set, if the list merges by item.
    pub fn item_names(self, list: &[Value]) -> Option<Vec<String>> {
        if self.node["set"] == true {
            return Some(list.iter().map(|item| format!("v:{item}")).collect());
        }
        let keys = self.node["keys"].as_object()?;
        Some(list.iter().map(|item| item_name(keys, item)).collect())
    }
}

/// `keys` has the fields that tell items apart, each with its default or null.
pub fn item_name(keys: &Map<String, Value>, item: &Value) -> String {
    let given = keys.iter().map(|(key, default)| (key.clone(), item.get(key).unwrap_or(default).clone()));
    format!("k:{}", Value::from_iter(given.filter(|(_, value)| !value.is_null())))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn one_field_name_merges_in_different_ways() {
        let of = |api_version, kind| Topology::of(&Kind::new(api_version, kind), &Value::Null);
        let pod = of("apps/v1", "Deployment").field("spec").field("template").field("spec");
        let secrets = [json!({"name": "a"})];
        assert_eq!(pod.field("imagePullSecrets").item_names(&secrets).unwrap(), [r#"k:{"name":"a"}"#]);
        assert_eq!(of("v1", "ServiceAccount").field("imagePullSecrets").item_names(&secrets), None);
        assert!(pod.field("nodeSelector").is_atomic_map() && !pod.field("overhead").is_atomic_map());
        let ports = pod.field("containers").item().field("ports").item_names(&[json!({"containerPort": 80})]);
        assert_eq!(ports.unwrap(), [r#"k:{"containerPort":80,"protocol":"TCP"}"#]);
        let finalizers = of("a.b/v1", "Thing").field("metadata").field("finalizers");
        assert_eq!(finalizers.item_names(&[json!("a")]).unwrap(), [r#"v:"a""#]);
    }
}
