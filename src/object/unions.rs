//! The fields of Kubernetes' own types that cannot stand together, and those that stand for each other. No schema says so.

use serde_json::{Value, json};

use super::field_path::{self, FieldPath};
use super::items;

const HANDLERS: &[&str] = &["exec", "httpGet", "tcpSocket", "grpc", "sleep"];
const BOUNDS: [&str; 2] = ["minAvailable", "maxUnavailable"];

/// A map under one of the first names has at most one of the second.
const EXCLUSIVE: &[(&[&str], &[&str])] = &[
    (&["env"], &["value", "valueFrom"]),
    (&["valueFrom"], &["configMapKeyRef", "secretKeyRef", "fieldRef", "resourceFieldRef", "fileKeyRef"]),
    (&["livenessProbe", "readinessProbe", "startupProbe", "postStart", "preStop"], HANDLERS),
    (&["resourceClaims"], &["resourceClaimName", "resourceClaimTemplateName"]),
    (&["defaultBackend"], &["service", "resource"]),
    (&["port"], &["name", "number"]),
];

/// A map under one of these names has this field only while its `type` is this one.
const TYPED: &[(&[&str], &str, &str)] = &[
    (&["strategy", "updateStrategy"], "rollingUpdate", "RollingUpdate"),
    (&["seccompProfile", "appArmorProfile"], "localhostProfile", "Localhost"),
];

/// A Service of any other type loses these fields of its `spec`, or of its ports.
const OF_SERVICES: &[(&[&str], &[&str])] = &[
    (
        &["ClusterIP", "NodePort", "LoadBalancer"],
        &["clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy", "internalTrafficPolicy"],
    ),
    (&["NodePort", "LoadBalancer"], &["nodePort", "externalTrafficPolicy"]),
    (
        &["LoadBalancer"],
        &[
            "allocateLoadBalancerNodePorts",
            "healthCheckNodePort",
            "loadBalancerClass",
            "loadBalancerSourceRanges",
        ],
    ),
];
const SERVICE_TYPE: [&str; 2] = ["f:spec", "f:type"];

fn is_service(object: &Value) -> bool {
    object["kind"] == "Service" && object["apiVersion"] == "v1"
}

fn lost_by_service(service: &Value, new_type: &Value) -> Vec<FieldPath> {
    let lost = OF_SERVICES.iter().filter(|(types, _)| types.iter().all(|name| new_type != name));
    let paths = |field: &&str| -> Vec<FieldPath> {
        if *field != "nodePort" {
            return vec![vec!["f:spec".into(), format!("f:{field}")]];
        }
        let item =
            |port: &Value| format!("k:{}", json!({"port": port["port"], "protocol": port["protocol"]}));
        let ports = items(&service["spec"]["ports"]).iter();
        ports.map(|port| vec!["f:spec".into(), "f:ports".into(), item(port), "f:nodePort".into()]).collect()
    };
    lost.flat_map(|(_, fields)| fields.iter()).flat_map(paths).collect()
}

/// Returns the field that decides whether a Service can have this one.
pub fn decider(object: &Value, path: &[String]) -> Option<FieldPath> {
    let is_decided =
        is_service(object) && lost_by_service(object, &Value::Null).iter().any(|lost| lost == path);
    is_decided.then(|| SERVICE_TYPE.map(String::from).into())
}

/// Lists the fields that must go if the one at `path` is to have this value. `object` need not have them.
pub fn rivals(object: &Value, path: &[String], value: &Value) -> Vec<FieldPath> {
    if is_service(object) && path == SERVICE_TYPE {
        return lost_by_service(object, value);
    }
    let mut found = Vec::new();
    for (at, member) in path.iter().enumerate() {
        let (outer, name) = (&path[..at], member.strip_prefix("f:").unwrap_or_default());
        let holder = outer.iter().rev().find_map(|member| member.strip_prefix("f:")).unwrap_or_default();
        let mut names: Vec<&str> = Vec::new();
        for (holders, members) in EXCLUSIVE {
            names.extend(members.iter().filter(|_| holders.contains(&holder) && members.contains(&name)));
        }
        for (holders, member, its_type) in TYPED {
            names
                .extend((holders.contains(&holder) && name == "type" && value != its_type).then_some(member));
        }
        if object["kind"] == "PodDisruptionBudget" && BOUNDS.contains(&name) {
            names.extend(BOUNDS);
        }
        // A volume has a name and one source, of which there are dozens.
        if holder == "volumes" && outer.last().is_some_and(|item| item.starts_with("k:")) && name != "name" {
            let volume = field_path::get(object, outer).and_then(Value::as_object).into_iter().flatten();
            names.extend(volume.map(|(key, _)| key.as_str()).filter(|key| *key != "name"));
        }
        let others = names.into_iter().filter(|other| *other != name);
        found.extend(others.map(|other| [outer, &[format!("f:{other}")]].concat()));
    }
    found
}

/// Returns the field from which the server would fill this one in again.
pub fn alias(path: &[String]) -> Option<FieldPath> {
    let (member, outer) = path.split_last().filter(|(_, outer)| outer.ends_with(&["f:spec".into()]))?;
    let names = ["f:serviceAccountName", "f:serviceAccount"];
    let other =
        names.into_iter().find(|other| other != member).filter(|_| names.contains(&member.as_str()))?;
    Some([outer, &[other.into()]].concat())
}

/// Tells whether the field can be some other field's rival.
pub fn is_member(path: &[String]) -> bool {
    let names = field_path::keys(path.get(path.len().saturating_sub(1)..).unwrap_or_default());
    let exclusive = EXCLUSIVE.iter().flat_map(|(_, members)| members.iter());
    let mut members = exclusive.chain(TYPED.iter().map(|(_, member, _)| member)).chain(&BOUNDS);
    members.any(|member| names == [*member])
}
