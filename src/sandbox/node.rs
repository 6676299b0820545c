//! A node that runs nothing. It plays the scheduler, the kubelet and a provisioner, by writing what they would.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::error::{Context, Error};
use crate::cluster::{Access, Api, Bell, Cluster, JSON_PATCH, Options, Url, WriteFence};
use crate::object::{ApiError, Kind, Object, hash_of, items};

const NAME: &str = "sandbox";
const VOLUME_PREFIX: &str = "sandbox-";
/// A container whose image has this in its name never starts.
const BROKEN: &str = "broken";
/// Each round looks at every pod, so the changes of this long share one.
const ROUND: Duration = Duration::from_millis(50);

pub async fn start(kubeconfig: &Path) -> Result<AbortOnDropHandle<()>, Error> {
    let access =
        Access::load(Some(kubeconfig), None).map_err(|error| Error::failed("start the node", error))?;
    let cluster = Cluster::new(access, Options::default(), WriteFence::open());
    let room = json!({"cpu": "1000", "memory": "1Pi", "pods": "100000"});
    let node = json!({
        "metadata": {"name": NAME, "labels": {"kubernetes.io/hostname": NAME, "kubernetes.io/os": "linux"}},
        "status": {"capacity": room, "conditions": [{"type": "Ready", "status": "True", "reason": "Simulated"}]},
    });
    cluster.api().post(&Url::path("/api/v1/nodes"), &node).await.context("register the node")?;
    Ok(AbortOnDropHandle::new(tokio::spawn(run(cluster))))
}

async fn run(cluster: Arc<Cluster>) {
    let bell = Arc::<Bell>::default();
    let caches = ["Pod", "PersistentVolumeClaim", "PersistentVolume"]
        .map(|kind| cluster.follow(&Kind::new("v1", kind), Arc::<Bell>::downgrade(&bell)));
    loop {
        bell.0.notified().await;
        for cache in &caches {
            for object in cache.names().iter().filter_map(|name| cache.get(name).ok().flatten()) {
                // Most refusals only say that the cache was behind, and its next change brings a round anyway.
                if tend(cluster.api(), &object).await.is_err_and(|error| error.is_inconclusive()) {
                    bell.0.notify_one();
                }
            }
        }
        sleep(ROUND).await;
    }
}

async fn tend(api: &Api, object: &Object) -> Result<(), ApiError> {
    let (name, value) = (object.name(), object.value());
    let (volumes, pod) = (Url::path("/api/v1/persistentvolumes"), Url::path("/api/v1/namespaces"));
    let pod = pod.join(name.namespace()).join("pods").join(name.name());
    let at_once = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": object.uid()}});
    let reply = match (object.kind().name(), value["status"]["phase"].as_str()) {
        ("Pod", _) if value["metadata"]["deletionGracePeriodSeconds"].as_i64() > Some(0) => {
            api.delete(&pod, &at_once).await
        }
        (_, Some("Succeeded" | "Failed")) => return Ok(()),
        _ if object.is_deleting() => return Ok(()),
        ("Pod", _) if value["spec"]["nodeName"].is_null() => {
            api.post(
                &pod.join("binding"),
                &json!({"metadata": {"name": name.name()}, "target": {"name": NAME}}),
            )
            .await
        }
        ("Pod", _)
            if value["status"]["observedGeneration"] != value["metadata"]["generation"]
                || value["status"]["startTime"].is_null() =>
        {
            let patch = json!([
                {"op": "replace", "path": "/metadata/resourceVersion", "value": object.resource_version()},
                {"op": "replace", "path": "/status", "value": pod_status(value)},
            ]);
            api.patch(&pod.join("status"), JSON_PATCH, &patch).await
        }
        ("PersistentVolumeClaim", Some("Pending")) if value["spec"]["volumeName"].is_null() => {
            api.post(&volumes, &volume_for(object)).await
        }
        ("PersistentVolume", Some("Released")) if name.name().starts_with(VOLUME_PREFIX) => {
            api.delete(&volumes.join(name.name()), &at_once).await
        }
        _ => return Ok(()),
    };
    reply.map(|_| ())
}

/// A pod that is meant to end succeeds, and any other is ready.
fn pod_status(pod: &Value) -> Value {
    let (spec, now) = (&pod["spec"], format!("{:.0}", Timestamp::now()));
    let is_broken =
        |container: &Value| container["image"].as_str().is_some_and(|image| image.contains(BROKEN));
    let starts = !["initContainers", "containers"].iter().flat_map(|key| items(&spec[key])).any(is_broken);
    let is_running = starts && spec["restartPolicy"] == "Always";
    let statuses = |key: &str| -> Value {
        let status = |container: &Value| {
            let stays = is_running && (key == "containers" || container["restartPolicy"] == "Always");
            let state = match (starts, stays) {
                (false, _) if is_broken(container) => json!({"waiting": {"reason": "ImagePullBackOff"}}),
                (false, _) => json!({"waiting": {"reason": "ContainerCreating"}}),
                (true, true) => json!({"running": {"startedAt": now}}),
                (true, false) => {
                    json!({"terminated": {"exitCode": 0, "reason": "Completed", "finishedAt": now}})
                }
            };
            json!({"name": container["name"], "image": container["image"], "ready": stays, "state": state})
        };
        items(&spec[key]).iter().map(status).collect()
    };
    let holds = [
        ("PodScheduled", true),
        ("Initialized", starts),
        ("ContainersReady", is_running),
        ("Ready", is_running),
    ];
    let conditions = holds.map(|(name, holds)| json!({"type": name, "status": if holds { "True" } else { "False" }, "lastTransitionTime": now}));
    let [third, fourth, ..] = hash_of(&pod["metadata"]["uid"]).to_le_bytes();
    json!({
        "phase": if is_running { "Running" } else if starts { "Succeeded" } else { "Pending" },
        "observedGeneration": pod["metadata"]["generation"],
        "startTime": now,
        "podIP": format!("10.244.{third}.{fourth}"),
        "qosClass": pod["status"]["qosClass"],
        "conditions": conditions,
        "initContainerStatuses": statuses("initContainers"),
        "containerStatuses": statuses("containers"),
    })
}

/// Kubernetes' own controller binds a volume that names its claim.
fn volume_for(claim: &Object) -> Value {
    let (name, spec) = (claim.name(), &claim.value()["spec"]);
    json!({
        "metadata": {"name": format!("{VOLUME_PREFIX}{}", claim.uid())},
        "spec": {
            "claimRef": {"namespace": name.namespace(), "name": name.name(), "uid": claim.uid()},
            "capacity": spec["resources"]["requests"],
            "accessModes": spec["accessModes"],
            "storageClassName": spec["storageClassName"],
            "volumeMode": spec["volumeMode"],
            "csi": {"driver": "sandbox.krule.dev", "volumeHandle": claim.uid()},
        },
    })
}
