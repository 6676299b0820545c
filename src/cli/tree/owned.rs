//! Finds the workloads and pods that other controllers have made for an object.

use std::collections::HashMap;

use futures::lock::Mutex;

use crate::cluster::Cluster;
use crate::object::{ApiError, Kind, Object, Query, items};
use crate::plan::Objects;

type ByOwner = HashMap<String, Objects>;

/// It lists each kind once for a namespace, however many owners ask.
#[derive(Default)]
pub struct Owned(Mutex<HashMap<(Kind, String), Result<ByOwner, ApiError>>>);

/// An operator may run its pods through any kind of workload.
pub fn kinds_below(owner: &Kind) -> Vec<Kind> {
    let (pod, job, apps) =
        (Kind::new("v1", "Pod"), Kind::new("batch/v1", "Job"), |name| Kind::new("apps/v1", name));
    match (owner.group(), owner.name()) {
        ("apps", "Deployment") => vec![apps("ReplicaSet")],
        ("batch", "CronJob") => vec![job],
        ("apps", "ReplicaSet" | "StatefulSet" | "DaemonSet")
        | ("batch", "Job")
        | ("", "ReplicationController") => vec![pod],
        _ if owner.is_custom() => {
            let workloads = ["Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"].map(apps);
            workloads.into_iter().chain([Kind::new("batch/v1", "CronJob"), job, pod]).collect()
        }
        _ => Vec::new(),
    }
}

impl Owned {
    /// `namespace` is where to look, or `""` for everywhere.
    pub async fn by(
        &self,
        cluster: &Cluster,
        owner: &Object,
        kind: Kind,
        namespace: &str,
    ) -> Result<Objects, ApiError> {
        let (key, mut known) = ((kind.clone(), namespace.to_owned()), self.0.lock().await);
        let listed = match known.get(&key) {
            Some(listed) => listed,
            None => {
                let query = Query::all(kind, namespace);
                known.entry(key).or_insert(cluster.fetch(&query).await.map(by_owner))
            }
        };
        Ok(listed.as_ref().map_err(Clone::clone)?.get(owner.uid()).cloned().unwrap_or_default())
    }
}

fn by_owner(objects: Objects) -> ByOwner {
    let mut found = ByOwner::new();
    for object in objects {
        for uid in items(&object.value()["metadata"]["ownerReferences"])
            .iter()
            .filter_map(|owner| owner["uid"].as_str())
        {
            found.entry(uid.into()).or_default().push(object.clone());
        }
    }
    found
}
