//! When a child with no `ready` test of its own counts as ready.

use serde_json::Value;

use super::{ObjectKey, items};

#[derive(Debug, PartialEq, Eq)]
pub enum Readiness {
    Ready,
    Unready(String),
    Failed(String),
}

pub fn readiness(key: &ObjectKey, value: &Value) -> Readiness {
    let (spec, status) = (&value["spec"], &value["status"]);
    let condition =
        |name: &str| items(&status["conditions"]).iter().find(|condition| condition["type"] == name);
    let is_true = |name| condition(name).is_some_and(|condition| condition["status"] == "True");
    let count = |field: &str| status[field].as_i64().unwrap_or(0);
    let generation = value["metadata"]["generation"].as_i64().unwrap_or(0);
    let is_behind =
        |observer: &Value| observer["observedGeneration"].as_i64().is_some_and(|seen| seen < generation);
    let at_least = |field: &str, wanted: i64| {
        (count(field) < wanted).then(|| format!("status.{field} is {}, not {wanted}", count(field)))
    };
    let unless = |holds: bool, why: &str| (!holds).then(|| why.to_owned());
    let replicas = spec["replicas"].as_i64().unwrap_or(1);
    let is_rolled = spec["updateStrategy"]["type"] != "OnDelete";

    let unready = match (key.kind.group(), key.kind.name()) {
        ("apps", "Deployment" | "StatefulSet" | "DaemonSet") if count("observedGeneration") < generation => {
            Some(BEHIND.into())
        }
        _ if is_behind(status) => Some(BEHIND.into()),
        ("apps", "Deployment") => at_least("updatedReplicas", replicas)
            .or_else(|| {
                unless(count("replicas") <= count("updatedReplicas"), "old replicas are still running")
            })
            .or_else(|| at_least("availableReplicas", replicas)),
        ("apps", "StatefulSet") => {
            let partition = spec["updateStrategy"]["rollingUpdate"]["partition"].as_i64().unwrap_or(0);
            let updated = if is_rolled { replicas.saturating_sub(partition) } else { 0 };
            at_least("readyReplicas", replicas).or_else(|| at_least("updatedReplicas", updated))
        }
        ("apps", "DaemonSet") => {
            let wanted = count("desiredNumberScheduled");
            at_least("updatedNumberScheduled", if is_rolled { wanted } else { 0 })
                .or_else(|| at_least("numberAvailable", wanted))
        }
        ("batch", "Job") if is_true("Failed") => {
            let cause = condition("Failed")
                .and_then(|failed| failed["message"].as_str().or(failed["reason"].as_str()));
            return Readiness::Failed(format!("{key} has failed: {}", cause.unwrap_or("no reason given")));
        }
        ("batch", "Job") => unless(is_true("Complete"), "the Job is not complete"),
        ("", "Pod") => unless(is_true("Ready") || status["phase"] == "Succeeded", "the Pod is not Ready"),
        ("", "PersistentVolumeClaim") => unless(status["phase"] == "Bound", "the claim is not Bound"),
        ("", "Service") => {
            let has_address =
                spec["type"] != "LoadBalancer" || !items(&status["loadBalancer"]["ingress"]).is_empty();
            unless(has_address, "the load balancer has no address")
        }
        ("apiextensions.k8s.io", "CustomResourceDefinition") => {
            unless(is_true("Established"), "the CRD is not Established")
        }
        _ => match condition("Ready") {
            Some(ready) if is_behind(ready) => Some(BEHIND.into()),
            Some(_) => unless(is_true("Ready"), "its Ready condition is not True"),
            None => None,
        },
    };
    unready.map_or(Readiness::Ready, Readiness::Unready)
}

const BEHIND: &str = "its status is behind its generation";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_has_its_test() {
        for (kind, rest, expected) in [
            ("apps/v1 Deployment", "status: {}", "behind"),
            (
                "apps/v1 Deployment",
                "status: {observedGeneration: 2, replicas: 1, updatedReplicas: 1}",
                "availableReplicas is 0, not 1",
            ),
            (
                "apps/v1 Deployment",
                "status: {observedGeneration: 2, replicas: 2, updatedReplicas: 1, availableReplicas: 1}",
                "old replicas",
            ),
            (
                "apps/v1 Deployment",
                "status: {observedGeneration: 2, replicas: 1, updatedReplicas: 1, availableReplicas: 1}",
                "Ready",
            ),
            ("apps/v1 Deployment", "spec: {replicas: 0}, status: {observedGeneration: 2}", "Ready"),
            ("apps/v1 StatefulSet", "status: {observedGeneration: 2, readyReplicas: 1}", "updatedReplicas"),
            (
                "apps/v1 StatefulSet",
                "spec: {updateStrategy: {type: OnDelete}}, status: {observedGeneration: 2, readyReplicas: 1}",
                "Ready",
            ),
            (
                "apps/v1 DaemonSet",
                "status: {observedGeneration: 2, desiredNumberScheduled: 2, updatedNumberScheduled: 2}",
                "numberAvailable",
            ),
            ("apps/v1 DaemonSet", "status: {observedGeneration: 2}", "Ready"),
            ("batch/v1 Job", "status: {}", "not complete"),
            ("batch/v1 Job", "status: {conditions: [{type: Complete, status: 'True'}]}", "Ready"),
            (
                "batch/v1 Job",
                "status: {conditions: [{type: Failed, status: 'True', message: boom}]}",
                "has failed: boom",
            ),
            ("v1 Pod", "status: {phase: Pending}", "the Pod is not"),
            ("v1 Pod", "status: {phase: Succeeded}", "Ready"),
            ("v1 PersistentVolumeClaim", "status: {phase: Pending}", "not Bound"),
            ("v1 PersistentVolumeClaim", "status: {phase: Bound}", "Ready"),
            ("v1 Service", "spec: {type: LoadBalancer}", "no address"),
            ("v1 Service", "spec: {type: ClusterIP}", "Ready"),
            ("apiextensions.k8s.io/v1 CustomResourceDefinition", "status: {}", "not Established"),
            ("a.b/v1 Thing", "status: {conditions: [{type: Ready, status: 'False'}]}", "not True"),
            (
                "a.b/v1 Thing",
                "status: {conditions: [{type: Ready, status: 'True', observedGeneration: 1}]}",
                "behind",
            ),
            ("a.b/v1 Thing", "status: {conditions: [{type: Ready, status: 'True'}]}", "Ready"),
            ("v1 ConfigMap", "data: {}", "Ready"),
        ] {
            let (api_version, name) = kind.split_once(' ').unwrap();
            let text = format!(
                "{{apiVersion: {api_version}, kind: {name}, metadata: {{name: x, generation: 2}}, {rest}}}"
            );
            match crate::object::Object::from(crate::yaml::from_str(&text).unwrap()).readiness() {
                Readiness::Ready => assert_eq!(expected, "Ready", "{text}"),
                Readiness::Unready(why) | Readiness::Failed(why) => {
                    assert!(expected != "Ready" && why.contains(expected), "{text}: {why}")
                }
            }
        }
    }
}
