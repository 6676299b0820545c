//! What the in-memory server knows of kinds. Every kind is served; a CRD gives its scope and schema.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::Value;

use crate::object::{Kind, KindInfo, items, topology};
use crate::rule::define::conversion::Converter;
use crate::rule::define::values::fill_defaults;
use crate::rule::define::verdicts::Validator;
use crate::schema::DEFINED_BY_LABEL;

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
    /// The versions of a kind that a rule defines share one of these, if there are several.
    converters: HashMap<Kind, Arc<Converter>>,
    /// Those who write to these versions are turned away.
    unserved: HashSet<Kind>,
    pub validator: Arc<Validator>,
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
        let is_converted =
            items(&spec["versions"]).len() > 1 && crd["metadata"]["labels"][DEFINED_BY_LABEL].is_string();
        let converter = is_converted.then(|| Converter::of_crd(crd).ok().map(Arc::new)).flatten();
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
            self.converters.extend(converter.clone().map(|converter| (kind.clone(), converter)));
            self.unserved.remove(&kind);
            self.unserved.extend((is_converted && version["served"] == false).then(|| kind.clone()));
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

    pub fn serves(&self, kind: &Kind) -> bool {
        !self.unserved.contains(kind)
    }

    /// There is one only for a former version.
    pub fn converter(&self, kind: &Kind) -> Option<&Converter> {
        self.converters.get(kind).map(Arc::as_ref).filter(|converter| converter.current() != kind.version())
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
