//! Whether an object runs what its spec says, so that its readiness tells anything about a change to it.

use serde_json::Value;

use crate::object::Object;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// It is only data, as a ConfigMap is.
    Inert,
    /// It is a workload that runs nothing at present.
    Idle,
    /// It is a workload whose pods keep an older template until somebody deletes them.
    Outdated,
    Running,
}

impl Activity {
    pub fn of(object: &Object) -> Self {
        let (kind, spec, status) = (object.kind(), &object.value()["spec"], &object.value()["status"]);
        let count = |value: &Value| value.as_i64().unwrap_or(0);
        let (replicas, strategy) = (spec["replicas"].as_i64().unwrap_or(1), &spec["updateStrategy"]);
        let by_pods = |wanted: i64, updated: &str| match wanted {
            0 => Self::Idle,
            _ if count(&strategy["rollingUpdate"]["partition"]) >= wanted => Self::Idle,
            _ if strategy["type"] == "OnDelete" && count(&status[updated]) < wanted => Self::Outdated,
            _ => Self::Running,
        };
        match (kind.group(), kind.name()) {
            ("apps", "StatefulSet") => by_pods(replicas, "updatedReplicas"),
            ("apps", "DaemonSet") => {
                by_pods(status["desiredNumberScheduled"].as_i64().unwrap_or(1), "updatedNumberScheduled")
            }
            ("apps", "Deployment" | "ReplicaSet")
            | ("", "ReplicationController" | "Pod")
            | ("batch", "Job") => Self::by_spec(spec),
            // A claim may wait for its first pod, which is no fault of its own.
            ("", "PersistentVolumeClaim") if status["phase"] == "Pending" => Self::Idle,
            _ if kind.is_custom() && status.is_object() => Self::by_spec(spec),
            _ => Self::Inert,
        }
    }

    fn by_spec(spec: &Value) -> Self {
        let is_stopped = spec["replicas"] == 0 || spec["paused"] == true || spec["suspend"] == true;
        if is_stopped { Self::Idle } else { Self::Running }
    }
}

#[cfg(test)]
mod tests {
    use super::Activity::*;
    use super::*;

    #[test]
    fn only_a_workload_with_current_pods_is_running() {
        let on_delete = "spec: {replicas: 3, updateStrategy: {type: OnDelete}}";
        for (kind, rest, expected) in [
            ("v1 ConfigMap", "data: {}", Inert),
            ("batch/v1 CronJob", "spec: {}", Inert),
            ("a.b/v1 Monitor", "spec: {}", Inert),
            ("a.b/v1 Queue", "spec: {}, status: {}", Running),
            ("a.b/v1 Queue", "spec: {suspend: true}, status: {}", Idle),
            ("apps/v1 Deployment", "spec: {}", Running),
            ("apps/v1 Deployment", "spec: {replicas: 0}", Idle),
            ("apps/v1 Deployment", "spec: {replicas: 2, paused: true}", Idle),
            ("batch/v1 Job", "spec: {suspend: true}", Idle),
            ("apps/v1 StatefulSet", "spec: {replicas: 0}", Idle),
            (
                "apps/v1 StatefulSet",
                "spec: {replicas: 2, updateStrategy: {rollingUpdate: {partition: 2}}}",
                Idle,
            ),
            (
                "apps/v1 StatefulSet",
                "spec: {replicas: 2, updateStrategy: {rollingUpdate: {partition: 1}}}",
                Running,
            ),
            ("apps/v1 StatefulSet", &format!("{on_delete}, status: {{updatedReplicas: 2}}"), Outdated),
            ("apps/v1 StatefulSet", &format!("{on_delete}, status: {{updatedReplicas: 3}}"), Running),
            ("apps/v1 DaemonSet", "status: {desiredNumberScheduled: 0}", Idle),
            ("apps/v1 DaemonSet", &format!("{on_delete}, status: {{desiredNumberScheduled: 1}}"), Outdated),
            ("v1 PersistentVolumeClaim", "status: {phase: Pending}", Idle),
        ] {
            let (api_version, name) = kind.split_once(' ').unwrap();
            let object: Value =
                crate::yaml::from_str(&format!("{{apiVersion: {api_version}, kind: {name}, {rest}}}"))
                    .unwrap();
            assert_eq!(Activity::of(&object.into()), expected, "{kind} {rest}");
        }
    }
}
