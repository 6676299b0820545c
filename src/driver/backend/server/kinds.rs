//! What the in-memory server knows of kinds. Every kind is served; a CRD gives its scope and schema.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::Value;

use crate::object::{Kind, KindInfo, items, topology};
use crate::rule::define::values::fill_defaults;

const CLUSTER_SCOPED: [(&str, &str); 15] = [
    ("", "Namespace Node PersistentVolume ComponentStatus"),
    (
        "admissionregistration.k8s.io",
        "MutatingWebhookConfiguration ValidatingWebhookConfiguration MutatingAdmissionPolicy \
         MutatingAdmissionPolicyBinding ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding",
    ),
    ("apiextensions.k8s.io", "CustomResourceDefinition"),
    ("apiregistration.k8s.io", "APIService"),
    ("certificates.k8s.io", "CertificateSigningRequest ClusterTrustBundle"),
    ("flowcontrol.apiserver.k8s.io", "FlowSchema PriorityLevelConfiguration"),
    ("gateway.networking.k8s.io", "GatewayClass"),
    ("internal.apiserver.k8s.io", "StorageVersion"),
    ("networking.k8s.io", "IngressClass IPAddress ServiceCIDR"),
    ("node.k8s.io", "RuntimeClass"),
    ("rbac.authorization.k8s.io", "ClusterRole ClusterRoleBinding"),
    ("resource.k8s.io", "DeviceClass DeviceTaintRule ResourceSlice"),
    ("scheduling.k8s.io", "PriorityClass"),
    ("storage.k8s.io", "CSIDriver CSINode StorageClass VolumeAttachment VolumeAttributesClass"),
    ("storagemigration.k8s.io", "StorageVersionMigration"),
];

#[derive(Clone, Default)]
pub struct Kinds {
    defined: HashMap<Kind, (KindInfo, Arc<Value>)>,
    topologies: HashMap<Kind, Arc<Value>>,
    /// Kinds of which an object has named its namespace.
    namespaced: HashSet<Kind>,
}

impl Kinds {
    /// Does nothing with an object that is no CRD.
    pub fn define(&mut self, crd: &Value) {
        if crd["kind"] != "CustomResourceDefinition" {
            return;
        }
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let spec = &crd["spec"];
        for version in items(&spec["versions"]) {
            let api_version = format!("{}/{}", text(&spec["group"]), text(&version["name"]));
            let info = KindInfo {
                plural: text(&spec["names"]["plural"]),
                namespaced: spec["scope"] != "Cluster",
                has_status: version["subresources"]["status"].is_object(),
            };
            let schema = Arc::new(version["schema"]["openAPIV3Schema"].clone());
            let kind = Kind::new(&api_version, &text(&spec["names"]["kind"]));
            self.topologies.insert(kind.clone(), Arc::new(topology::distil(&schema, &Value::Null)));
            self.defined.insert(kind, (info, schema));
        }
    }

    pub fn note_namespaced(&mut self, kind: &Kind) {
        self.namespaced.insert(kind.clone());
    }

    pub fn info(&self, kind: &Kind) -> KindInfo {
        if let Some((info, _)) = self.defined.get(kind) {
            return info.clone();
        }
        let is_built_in = CLUSTER_SCOPED
            .iter()
            .any(|(group, names)| names.split_whitespace().any(|name| kind.is(group, name)));
        // By custom, `ClusterThing` is the cluster-scoped twin of `Thing`.
        let is_named_so = kind.name().strip_prefix("Cluster").is_some_and(|rest| !rest.is_empty());
        let is_cluster_scoped = is_built_in || is_named_so && !self.namespaced.contains(kind);
        let is_plain = ["ConfigMap", "Secret", "ServiceAccount"].iter().any(|name| kind.is("", name));
        KindInfo {
            plural: format!("{}s", kind.name().to_lowercase()),
            namespaced: !is_cluster_scoped,
            has_status: !is_plain && kind.group() != "rbac.authorization.k8s.io",
        }
    }

    pub fn schema(&self, kind: &Kind) -> Option<&Value> {
        self.defined.get(kind).map(|(_, schema)| &**schema).filter(|schema| schema.is_object())
    }

    pub fn topology(&self, kind: &Kind) -> Arc<Value> {
        self.topologies.get(kind).cloned().unwrap_or_default()
    }

    pub fn apply_defaults(&self, kind: &Kind, object: &mut Value) {
        if let Some(schema) = self.schema(kind) {
            fill_defaults(schema, object);
        }
    }
}

pub fn has_generation(kind: &Kind) -> bool {
    kind.is("", "Pod") || !["", "rbac.authorization.k8s.io"].contains(&kind.group())
}
