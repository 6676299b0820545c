//! When a child with no `ready` test of its own counts as ready.
//!
//! No object that an API server can hold is ready here unless kstatus, which Flux and kpt use, calls it current.

mod activity;
mod custom;
mod gateway;
#[cfg(test)]
mod tests;
mod workloads;

use serde_json::Value;

pub use activity::Activity;

use super::{ObjectKey, items};

#[derive(Debug, PartialEq, Eq)]
pub enum Readiness {
    Ready,
    /// It is of a custom kind and has no status. Only its schema tells whether one is to come.
    Silent,
    Unready(String),
    Failed {
        reason: String,
        cause: String,
    },
}

/// The error is what stands in the way.
type Test = Result<(), Readiness>;

pub fn readiness(key: &ObjectKey, object: &Value) -> Readiness {
    judge(key, object).err().unwrap_or(Readiness::Ready)
}

fn judge(key: &ObjectKey, object: &Value) -> Test {
    let status = Status::of(object, &object["status"]);
    status.require_current(&object["status"])?;
    status.forbid("Stalled")?;
    status.await_end_of("Reconciling")?;
    match (key.kind.group(), key.kind.name()) {
        ("apps", "Deployment") => workloads::deployment(&status),
        ("apps", "StatefulSet") => workloads::stateful_set(&status),
        ("apps", "DaemonSet") => workloads::daemon_set(&status),
        ("apps", "ReplicaSet") | ("", "ReplicationController") => workloads::replica_set(&status),
        ("batch", "Job") => workloads::job(&status),
        ("", "Pod") => workloads::pod(&status),
        ("", "PersistentVolumeClaim") => match status.fields["phase"].as_str() {
            Some("Lost") => Err(failed("ClaimLost", "its volume is gone")),
            phase => ensure(phase == Some("Bound"), "the claim is not Bound"),
        },
        ("", "Service") => ensure(
            object["spec"]["type"] != "LoadBalancer"
                || !items(&status.fields["loadBalancer"]["ingress"]).is_empty(),
            "the load balancer has no address",
        ),
        ("apiextensions.k8s.io", "CustomResourceDefinition") => {
            status.forbid_false("NamesAccepted", &[])?;
            status.forbid_false("Established", &["Installing"])?;
            status.require("Established")
        }
        ("apiregistration.k8s.io", "APIService") => {
            status.forbid_false("Available", &[])?;
            status.require("Available")
        }
        (group, name) if gateway::GROUPS.contains(&group) => gateway::judge(name, &status),
        _ if key.kind.is_custom() => custom::judge(&status),
        _ => status.require_if_present("Ready"),
    }
}

fn ensure(holds: bool, why: &str) -> Test {
    if holds { Ok(()) } else { Err(Readiness::Unready(why.into())) }
}

fn failed(reason: &str, cause: impl Into<String>) -> Readiness {
    Readiness::Failed { reason: reason.into(), cause: cause.into() }
}

/// An object's status, or a part of it that has conditions of its own.
struct Status<'a> {
    object: &'a Value,
    fields: &'a Value,
}

impl<'a> Status<'a> {
    fn of(object: &'a Value, fields: &'a Value) -> Self {
        Self { object, fields }
    }

    fn condition(&self, name: &str) -> Option<Condition<'a>> {
        items(&self.fields["conditions"]).iter().find(|condition| condition["type"] == name).map(Condition)
    }

    /// Some controllers write `observedGeneration` as text.
    fn require_current(&self, observer: &Value) -> Test {
        let seen = &observer["observedGeneration"];
        let seen = seen.as_i64().or_else(|| seen.as_str()?.parse().ok());
        let generation = self.object["metadata"]["generation"].as_i64();
        ensure(seen.zip(generation).is_none_or(|(seen, current)| seen == current), BEHIND)
    }

    fn require(&self, name: &str) -> Test {
        ensure(self.condition(name).is_some(), &format!("it has no {name} condition yet"))?;
        self.require_if_present(name)
    }

    fn require_if_present(&self, name: &str) -> Test {
        let Some(condition) = self.condition(name) else { return Ok(()) };
        self.require_current(condition.0)?;
        ensure(condition.is(true), &condition.explain("is not True"))
    }

    fn await_end_of(&self, name: &str) -> Test {
        let found = self.condition(name).filter(|condition| condition.is(true));
        found.map_or(Ok(()), |condition| Err(Readiness::Unready(condition.explain("is True"))))
    }

    fn forbid(&self, name: &str) -> Test {
        self.fail_on(self.condition(name).filter(|condition| condition.is(true)), "is True")
    }

    /// `passing` are the reasons that only mean "not yet".
    fn forbid_false(&self, name: &str, passing: &[&str]) -> Test {
        let is_lasting =
            |condition: &Condition| condition.is(false) && !passing.contains(&condition.reason());
        self.fail_on(self.condition(name).filter(is_lasting), "is False")
    }

    /// A failure of an earlier generation may have been cured since.
    fn fail_on(&self, condition: Option<Condition>, state: &str) -> Test {
        let Some(condition) = condition else { return Ok(()) };
        self.require_current(condition.0)?;
        let reason = Some(condition.reason())
            .filter(|reason| !reason.is_empty() && reason.bytes().all(|byte| byte.is_ascii_alphanumeric()));
        Err(failed(reason.unwrap_or("ChildFailed"), condition.explain(state)))
    }
}

const BEHIND: &str = "its status is behind its generation";

#[derive(Clone, Copy)]
struct Condition<'a>(&'a Value);

impl<'a> Condition<'a> {
    /// Some controllers write a boolean, or the word in lower case.
    fn is(self, truth: bool) -> bool {
        let (status, word) = (&self.0["status"], if truth { "true" } else { "false" });
        *status == truth || status.as_str().is_some_and(|text| text.eq_ignore_ascii_case(word))
    }

    fn reason(self) -> &'a str {
        self.0["reason"].as_str().unwrap_or_default()
    }

    fn cause(self) -> Option<&'a str> {
        ["message", "reason"].iter().filter_map(|key| self.0[key].as_str()).find(|text| !text.is_empty())
    }

    fn explain(self, state: &str) -> String {
        let cause = self.cause().map(|cause| format!(": {cause}")).unwrap_or_default();
        format!("its {} condition {state}{cause}", self.0["type"].as_str().unwrap_or_default())
    }
}
