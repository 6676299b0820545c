//! What the API server, its controllers and deployment tools do to the common kinds, where a plain apply would then
//! fight with them or leave a child wrong.

use serde_json::{Map, Value};

use super::{ApiError, ErrorClass, Kind, Object, fields, items};

/// A tool takes whatever carries one of these labels or annotations for its own, and prunes or rewrites it.
const TRACKING_MARKS: [&str; 12] = [
    "applyset.kubernetes.io/",
    "argocd.argoproj.io/instance",
    "argocd.argoproj.io/tracking-id",
    "config.k8s.io/owning-inventory",
    "deployment.kubernetes.io/",
    "helm.toolkit.fluxcd.io/name",
    "kapp.k14s.io/app",
    "kapp.k14s.io/identity",
    "kapp.k14s.io/original",
    "kubectl.kubernetes.io/last-applied-configuration",
    "kustomize.toolkit.fluxcd.io/name",
    "meta.helm.sh/",
];

pub fn is_tracking_mark(key: &str) -> bool {
    TRACKING_MARKS.iter().any(|mark| key.starts_with(mark))
}

/// Takes out of a manifest what a controller fills in, and would fill in again after each apply.
pub fn leave_to_controllers(kind: &Kind, manifest: &mut Map<String, Value>) {
    let drop_if_empty = |holder: Option<&mut Value>, key: &str| {
        if let Some(Value::Object(map)) = holder {
            map.retain(|name, value| name != key || !fields::is_empty(value));
        }
    };
    match (kind.group(), kind.name()) {
        ("rbac.authorization.k8s.io", "ClusterRole") if manifest.contains_key("aggregationRule") => {
            manifest.remove("rules");
        }
        ("", "ServiceAccount") => {
            manifest.retain(|key, value| {
                !(matches!(key.as_str(), "secrets" | "imagePullSecrets") && fields::is_empty(value))
            });
        }
        ("admissionregistration.k8s.io", _) => {
            for webhook in manifest.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten() {
                drop_if_empty(webhook.get_mut("clientConfig"), "caBundle");
            }
        }
        ("apiregistration.k8s.io", "APIService") => drop_if_empty(manifest.get_mut("spec"), "caBundle"),
        ("apiextensions.k8s.io", "CustomResourceDefinition") => {
            let spec = manifest.get_mut("spec");
            drop_if_empty(
                spec.and_then(|spec| spec.pointer_mut("/conversion/webhook/clientConfig")),
                "caBundle",
            );
        }
        _ => {}
    }
}

/// Takes a Job's time to live out of its manifest, and says whether it had one. A finished Job is the only record
/// that it has run, so it would run again each time that Kubernetes removed it.
pub fn take_time_to_live(kind: &Kind, manifest: &mut Map<String, Value>) -> bool {
    let spec = manifest.get_mut("spec").and_then(Value::as_object_mut).filter(|_| kind.is("batch", "Job"));
    spec.and_then(|spec| spec.remove("ttlSecondsAfterFinished")).is_some()
}

pub fn is_finished_job(object: &Object) -> bool {
    let ends = |condition: &Value| {
        matches!(condition["type"].as_str(), Some("Complete" | "Failed")) && condition["status"] == "True"
    };
    object.kind().is("batch", "Job") && items(&object.value()["status"]["conditions"]).iter().any(ends)
}

/// This is a quick test of a field set's text, which spares most updates a parse.
pub fn may_restore(applied: &str) -> bool {
    applied.contains("f:serviceAccount") || applied.contains("f:ipFamilyPolicy")
}

/// Spells out the absence of each field that the manifest has dropped, and that the server would otherwise restore.
/// `applied` is the field set of the manifest before.
pub fn spell_out_dropped(kind: &Kind, manifest: &mut Value, applied: &Value) {
    let pod = match (kind.group(), kind.name()) {
        ("apps", _) | ("batch", "Job") | ("", "ReplicationController") => "/spec/template/spec",
        ("batch", "CronJob") => "/spec/jobTemplate/spec/template/spec",
        ("", "PodTemplate") => "/template/spec",
        ("", "Pod" | "Service") => "/spec",
        _ => return,
    };
    let Some(Value::Object(spec)) = manifest.pointer_mut(pod) else { return };
    let was_applied = |key: &str| applied.pointer(&format!("{pod}/{key}").replace('/', "/f:")).is_some();
    let is_unset = |spec: &Map<String, Value>, key: &str| spec.get(key).is_none_or(fields::is_empty);
    // The server keeps each of these two names equal to the other.
    let names = ["serviceAccountName", "serviceAccount"];
    if names.iter().any(|key| was_applied(key)) && names.iter().all(|key| is_unset(spec, key)) {
        spec.extend(names.map(|key| (key.into(), "".into())));
    }
    let has_one_family =
        is_unset(spec, "ipFamilies") && spec.get("type").is_none_or(|kind| kind != "ExternalName");
    if was_applied("ipFamilyPolicy")
        && is_unset(spec, "ipFamilyPolicy")
        && has_one_family
        && !is_unset(spec, "selector")
    {
        spec.insert("ipFamilyPolicy".into(), "SingleStack".into());
    }
}

/// Returns the refusal that the server should give, where it would keep the old value in silence.
pub fn silent_refusal(live: &Object, manifest: &Value, manager: &str) -> Option<ApiError> {
    let (spec, keys) = (&manifest["spec"], ["clusterIP", "clusterIPs"]);
    let is_theirs = |entry: &Value| {
        entry["manager"] != manager
            && keys.iter().any(|key| entry["fieldsV1"]["f:spec"].get(format!("f:{key}")).is_some())
    };
    let stays_headless = live.kind().is("", "Service")
        && live.value()["spec"]["clusterIP"] == "None"
        && keys.iter().all(|key| fields::is_empty(&spec[key]))
        && spec["type"] != "ExternalName"
        && !live.managed_entries().iter().any(is_theirs);
    let message =
        "spec.clusterIP: a headless Service cannot be given an address in place; use `onImmutable: recreate`";
    stays_headless.then(|| ApiError {
        fields: vec!["spec.clusterIP".into()],
        ..ApiError::new(ErrorClass::Invalid, message)
    })
}

/// Lists the node ports and addresses that a Service holds or asks for, each with its field as the server writes it.
pub fn allocations(service: &Value) -> Vec<(String, Value)> {
    let spec = &service["spec"];
    let ports = items(&spec["ports"]).iter().enumerate();
    let ports = ports.map(|(at, port)| (format!("spec.ports[{at}].nodePort"), &port["nodePort"]));
    let addresses = items(&spec["clusterIPs"]).iter().chain([&spec["clusterIP"]]);
    let all = ports
        .chain([("spec.healthCheckNodePort".into(), &spec["healthCheckNodePort"])])
        .chain(addresses.map(|address| ("spec.clusterIPs".into(), address)));
    let is_one = |value: &Value| {
        service["kind"] == "Service" && !fields::is_empty(value) && value != "None" && value != 0
    };
    all.filter(|(_, value)| is_one(value)).map(|(field, value)| (field, value.clone())).collect()
}

/// Leaves these [allocations] of a Service to the server's choice.
pub fn without_allocations(mut service: Value, fields: &[String]) -> Value {
    for field in fields {
        let path = format!("/{}", field.replace(['.', '['], "/").replace(']', ""));
        let Some((holder, key)) = path.rsplit_once('/') else { continue };
        if let Some(Value::Object(map)) = service.pointer_mut(holder) {
            map.retain(|name, _| name != key && !(key == "clusterIPs" && name == "clusterIP"));
        }
    }
    service
}
