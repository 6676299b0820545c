//! Tells from its Lease whether an engine has a leader.

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use crate::cluster::{Cluster, SCOPE_ANNOTATION};
use crate::lifecycle::Engine;
use crate::object::{ApiError, Kind, Name, ObjectKey, Query};

#[derive(Clone, PartialEq, Serialize)]
#[serde(tag = "state", rename_all = "camelCase")]
pub enum Leader {
    Running {
        holder: String,
    },
    Absent {
        reason: String,
    },
    Unknown {
        reason: String,
    },
    /// The engine has been started with other namespaces since, so what it has said of these is history.
    Moved,
}

impl Leader {
    pub async fn of(cluster: &Cluster, engine: Option<&Engine>, scope: &str) -> Self {
        let unknown = |reason: &str| Self::Unknown { reason: reason.into() };
        match engine.map(|engine| engine.lease.as_deref()) {
            None => unknown("it has not named its Lease"),
            Some(None) => unknown("it runs without `--leader-elect`, and so renews no Lease"),
            Some(Some(lease)) => {
                Self::read(cluster, lease.into(), scope).await.unwrap_or_else(|error| unknown(&error.message))
            }
        }
    }

    async fn read(cluster: &Cluster, name: Name, scope: &str) -> Result<Self, ApiError> {
        let absent = |why: &str| Self::Absent { reason: format!("the Lease {name} {why}") };
        let key = ObjectKey { kind: Kind::new("coordination.k8s.io/v1", "Lease"), name: name.clone() };
        // The clock is read first, so that a slow reply cannot make a Lease seem to have run out.
        let now = cluster.api().now().await?;
        let Some(lease) = cluster.fetch(&Query::one(&key)).await?.pop() else {
            return Ok(absent("does not exist"));
        };
        if lease.annotation(SCOPE_ANNOTATION).is_some_and(|held| held != scope) {
            return Ok(Self::Moved);
        }
        let spec = &lease.value()["spec"];
        let renewed: Timestamp =
            spec["renewTime"].as_str().and_then(|time| time.parse().ok()).unwrap_or_default();
        let duration = SignedDuration::from_secs(spec["leaseDurationSeconds"].as_i64().unwrap_or_default());
        Ok(match spec["holderIdentity"].as_str().filter(|holder| !holder.is_empty()) {
            Some(holder) if now.duration_since(renewed) <= duration => {
                Self::Running { holder: holder.into() }
            }
            Some(_) => absent(&format!("has not been renewed since {renewed:.0}")),
            None => absent(&format!("was released after {renewed:.0}")),
        })
    }

    pub fn is_absent(&self) -> bool {
        matches!(self, Self::Absent { .. })
    }

    /// Returns the leader's host name, which in a cluster is that of its pod.
    pub fn host(&self) -> Option<&str> {
        let Self::Running { holder } = self else { return None };
        Some(holder.rsplit_once('_')?.0)
    }
}
