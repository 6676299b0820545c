//! The readiness of the built-in kinds that run pods.
//!
//! The API server keeps a status's counts in order: no more pods are available than ready, nor ready than there. So
//! a count that a rule test leaves out is implied by a stricter one.

use serde_json::Value;

use super::{BEHIND, Status, Test, ensure, failed};
use crate::object::items;

/// A container that waits for one of these reasons has been tried, and has failed.
const STUCK: [&str; 7] = [
    "CrashLoopBackOff",
    "CreateContainerConfigError",
    "CreateContainerError",
    "ErrImageNeverPull",
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
];

impl Status<'_> {
    fn spec(&self) -> &Value {
        &self.object["spec"]
    }

    fn replicas(&self) -> i64 {
        self.spec()["replicas"].as_i64().unwrap_or(1)
    }

    fn count(&self, field: &str) -> i64 {
        self.fields[field].as_i64().unwrap_or(0)
    }

    fn at_least(&self, field: &str, wanted: i64) -> Test {
        let count = self.count(field);
        ensure(count >= wanted, &format!("status.{field} is {count}, not {wanted}"))
    }

    fn at_least_if_stated(&self, fields: &[&str], wanted: i64) -> Test {
        let mut stated = fields.iter().filter(|field| self.fields.get(field).is_some());
        stated.try_for_each(|field| self.at_least(field, wanted))
    }

    fn require_observed(&self) -> Test {
        ensure(self.fields.get("observedGeneration").is_some(), BEHIND)
    }

    fn require_no_extra_pods(&self) -> Test {
        ensure(self.count("replicas") <= self.replicas(), "old replicas are still running")
    }
}

pub(super) fn deployment(status: &Status) -> Test {
    status.require_observed()?;
    let progress = status.condition("Progressing");
    status.fail_on(progress.filter(|found| found.reason() == "ProgressDeadlineExceeded"), "is False")?;
    status.forbid("ReplicaFailure")?;
    status.at_least("updatedReplicas", status.replicas())?;
    // Old pods stay for as long as new ones are not available, so those are the cause to name.
    let is_surging = status.count("replicas") > status.replicas();
    ensure(!is_surging || status.count("unavailableReplicas") == 0, "its new pods are not available")?;
    status.require_no_extra_pods()?;
    status.at_least("availableReplicas", status.replicas())?;
    status.at_least_if_stated(&["replicas", "readyReplicas"], status.replicas())?;
    // The server always fills the deadline in. So only in a rule test may the counts stand alone.
    let deadline = status.spec()["progressDeadlineSeconds"].as_i64();
    if deadline.is_none() && status.fields.get("conditions").is_none() {
        return Ok(());
    }
    let is_rolled_out = progress
        .map_or(deadline.is_none_or(|deadline| deadline == i64::from(i32::MAX)), |found| {
            found.is(true) && found.reason() == "NewReplicaSetAvailable"
        });
    ensure(is_rolled_out, "its roll-out is not complete")?;
    status.require("Available")
}

pub(super) fn stateful_set(status: &Status) -> Test {
    status.require_observed()?;
    status.at_least("readyReplicas", status.replicas())?;
    status.at_least_if_stated(&["replicas"], status.replicas())?;
    status.require_no_extra_pods()?;
    let strategy = &status.spec()["updateStrategy"];
    if strategy["type"] == "OnDelete" {
        return Ok(());
    }
    let partition = strategy["rollingUpdate"]["partition"].as_i64();
    status.at_least("updatedReplicas", status.replicas().saturating_sub(partition.unwrap_or(0)))?;
    if partition.is_some() {
        return Ok(());
    }
    let revision = status.fields.get("currentRevision");
    ensure(revision == status.fields.get("updateRevision"), "its roll-out is not complete")?;
    revision.map_or(Ok(()), |_| status.at_least("currentReplicas", status.replicas()))
}

pub(super) fn daemon_set(status: &Status) -> Test {
    status.require_observed()?;
    ensure(status.fields.get("desiredNumberScheduled").is_some(), "its pods have not been counted yet")?;
    let wanted = status.count("desiredNumberScheduled");
    status.at_least("updatedNumberScheduled", wanted)?;
    status.at_least("numberAvailable", wanted)?;
    status.at_least_if_stated(&["currentNumberScheduled", "numberReady"], wanted)
}

pub(super) fn replica_set(status: &Status) -> Test {
    status.require_observed()?;
    status.forbid("ReplicaFailure")?;
    let mut counts = ["availableReplicas", "readyReplicas", "fullyLabeledReplicas"].into_iter();
    counts.try_for_each(|field| status.at_least(field, status.replicas()))?;
    status.require_no_extra_pods()
}

pub(super) fn job(status: &Status) -> Test {
    let holds = |name| status.condition(name).filter(|condition| condition.is(true));
    if let Some(condition) = holds("Failed") {
        return Err(failed("JobFailed", condition.cause().unwrap_or("no reason given")));
    }
    ensure(holds("Complete").is_some(), "the Job is not complete")
}

pub(super) fn pod(status: &Status) -> Test {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    match status.fields["phase"].as_str() {
        Some("Succeeded") => return Ok(()),
        Some("Failed") => {
            let cause = status.fields["message"].as_str().unwrap_or("a container has ended with an error");
            return Err(failed("PodFailed", cause));
        }
        Some("Running") | None if status.require("Ready").is_ok() => return Ok(()),
        _ => {}
    }
    for container in
        ["initContainerStatuses", "containerStatuses"].iter().flat_map(|key| items(&status.fields[key]))
    {
        let reason = text(&container["state"]["waiting"]["reason"]);
        if STUCK.contains(&reason.as_str()) {
            return Err(failed(
                &reason,
                format!("its container `{}` is in {reason}", text(&container["name"])),
            ));
        }
    }
    status.forbid_false("PodScheduled", &["SchedulingGated"])?;
    ensure(false, "the Pod is not Ready")
}
