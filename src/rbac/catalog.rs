//! The plural and scope of kinds. RBAC names resources by plural, and a wrong guess would grant nothing.

use std::any::TypeId;
use std::collections::BTreeMap;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use k8s_openapi::{NamespaceResourceScope, api};
use serde_json::Value;

use crate::object::Kind;

#[derive(Clone, Debug)]
pub struct Resource {
    pub group: String,
    pub plural: String,
    pub namespaced: bool,
}

/// The catalog is keyed by group and kind, since all versions share a plural and a scope.
pub struct Catalog(BTreeMap<(String, String), Resource>);

macro_rules! add_kinds {
    ($catalog:ident; $($group:ident: $($kind:ident),+;)+) => {
        $($($catalog.add_built_in::<api::$group::v1::$kind>();)+)+
    };
}

impl Catalog {
    /// Returns Kubernetes' own stable kinds.
    pub fn built_in() -> Self {
        let mut catalog = Self(BTreeMap::new());
        add_kinds! { catalog;
            admissionregistration: MutatingWebhookConfiguration, ValidatingAdmissionPolicy,
                ValidatingAdmissionPolicyBinding, ValidatingWebhookConfiguration;
            apps: ControllerRevision, DaemonSet, Deployment, ReplicaSet, StatefulSet;
            autoscaling: HorizontalPodAutoscaler;
            batch: CronJob, Job;
            certificates: CertificateSigningRequest;
            coordination: Lease;
            core: ConfigMap, Endpoints, Event, LimitRange, Namespace, Node, PersistentVolume,
                PersistentVolumeClaim, Pod, PodTemplate, ReplicationController, ResourceQuota, Secret, Service,
                ServiceAccount;
            discovery: EndpointSlice;
            events: Event;
            flowcontrol: FlowSchema, PriorityLevelConfiguration;
            networking: IPAddress, Ingress, IngressClass, NetworkPolicy, ServiceCIDR;
            node: RuntimeClass;
            policy: PodDisruptionBudget;
            rbac: ClusterRole, ClusterRoleBinding, Role, RoleBinding;
            resource: DeviceClass, ResourceClaim, ResourceClaimTemplate, ResourceSlice;
            scheduling: PriorityClass;
            storage: CSIDriver, CSINode, CSIStorageCapacity, StorageClass, VolumeAttachment, VolumeAttributesClass;
        }
        catalog.add_built_in::<CustomResourceDefinition>();
        catalog.add_built_in::<APIService>();
        catalog
    }

    fn add_built_in<K: k8s_openapi::Resource<Scope: 'static>>(&mut self) {
        let namespaced = TypeId::of::<K::Scope>() == TypeId::of::<NamespaceResourceScope>();
        self.add(K::GROUP, K::KIND, K::URL_PATH_SEGMENT, namespaced);
    }

    /// Replaces any earlier entry.
    pub fn add(&mut self, group: &str, kind: &str, plural: &str, namespaced: bool) {
        let resource = Resource { group: group.into(), plural: plural.into(), namespaced };
        self.0.insert((group.into(), kind.into()), resource);
    }

    /// Passes over an object that is no CustomResourceDefinition.
    pub fn add_definition(&mut self, object: &Value) {
        let text = |pointer| object.pointer(pointer).and_then(Value::as_str);
        let fields =
            ["/kind", "/spec/group", "/spec/names/kind", "/spec/names/plural", "/spec/scope"].map(text);
        if let [Some("CustomResourceDefinition"), Some(group), Some(kind), Some(plural), Some(scope)] = fields
        {
            self.add(group, kind, plural, scope == "Namespaced");
        }
    }

    pub fn find(&self, kind: &Kind) -> Option<&Resource> {
        self.0.get(&(kind.group().into(), kind.name().into()))
    }
}
