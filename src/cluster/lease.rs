//! Leader election on a Lease.
//!
//! Every write to the Lease names the version that was read, so only one contender can win. No clock is
//! compared with another: the leader counts from before it sent a renewal, a standby from after it saw
//! one, and the standby's wait is the longer.

use std::time::Duration;

use jiff::Timestamp;
use ring::rand::{SystemRandom, generate};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};
use tracing::{info, warn};

use super::api::{MERGE_PATCH, malformed, within};
use super::{Access, Api, Url, WriteFence};
use crate::expr::sha256_hex;
use crate::object::{ApiError, ErrorClass, Name};

// These are parts of the lease's duration.
const RENEW_EVERY: f64 = 0.2;
const REQUEST_LIMIT: f64 = 0.3;
const MAY_WRITE_FOR: f64 = 2.0 / 3.0;
/// This is less than all of it, so that the time to notice the last renewal fits in too.
const TAKE_OVER_AFTER: f64 = 0.8;
const LOOK_EVERY: f64 = 0.1;

/// Bounds how long a released Lease stays free.
const LONGEST_LOOK: Duration = Duration::from_millis(500);

/// It says which shard and namespaces the holder serves.
pub const SCOPE_ANNOTATION: &str = "krule.dev/scope";

/// Shards elect their leaders apart.
pub fn lease_name(base: &str, shard: Option<&str>) -> String {
    let Some(shard) = shard else { return base.into() };
    format!("{base}-{}", sha256_hex(shard.as_bytes()).chars().take(8).collect::<String>())
}

pub struct Lease {
    api: Api,
    name: Name,
    identity: String,
    scope: String,
    duration: Duration,
    fence: WriteFence,
    /// The Lease as our last renewal left it, while that is known to be how it stands.
    renewed: Option<Value>,
    rival: Option<Rival>,
    is_leader: bool,
}

/// Another process's claim.
struct Rival {
    identity: String,
    /// The Lease's `resourceVersion`; null if it has been deleted.
    version: Value,
    seen: Instant,
    patience: Duration,
}

impl Lease {
    /// `fence` will be open for as long as this process is sure to be the only leader.
    pub fn new(
        access: Access,
        name: Name,
        scope: String,
        duration: Duration,
        fence: WriteFence,
    ) -> Result<Self, ApiError> {
        // A restarted container has the same host name, and must not mistake its predecessor's claim for its own.
        let salt = generate(&SystemRandom::new())
            .map_err(|_| ApiError::internal("the system has no source of randomness"))?;
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let identity = format!("{host}_{:08x}", u32::from_le_bytes(salt.expose()));
        // It has a client of its own, so that a renewal never waits behind a pass.
        let api = Api::new(access, WriteFence::open());
        Ok(Self { api, name, identity, scope, duration, fence, renewed: None, rival: None, is_leader: false })
    }

    /// Contends for the Lease, and renews it, until it meets a fault that only an operator can cure.
    /// Only the first try can end so. `on_elected` runs before the fence opens for a new term.
    pub async fn contend(&mut self, on_elected: impl Fn()) -> ApiError {
        let (mut is_first, mut has_warned) = (true, false);
        loop {
            let started = Instant::now();
            let look = self.duration.mul_f64(LOOK_EVERY).min(LONGEST_LOOK);
            let next = match within(self.duration.mul_f64(REQUEST_LIMIT), self.claim()).await {
                Ok(true) => {
                    if !std::mem::replace(&mut self.is_leader, true) {
                        info!(lease = %self.name, identity = self.identity, "leading");
                        on_elected();
                    }
                    self.fence.open_until(started + self.duration.mul_f64(MAY_WRITE_FOR));
                    has_warned = false;
                    started + self.duration.mul_f64(RENEW_EVERY)
                }
                Ok(false) => {
                    has_warned = false;
                    let expiry = self.rival.as_ref().and_then(|rival| rival.seen.checked_add(rival.patience));
                    expiry.map_or(started + look, |expiry| expiry.min(started + look))
                }
                Err(error) if error.class == ErrorClass::Conflict => started + look / 10,
                Err(error) if is_first && !error.is_inconclusive() => return error,
                Err(error) => {
                    if !std::mem::replace(&mut has_warned, true) {
                        warn!(lease = %self.name, %error, "cannot reach the lease");
                    }
                    started + look
                }
            };
            is_first = false;
            sleep_until(next).await;
        }
    }

    /// Lets a standby take over at once.
    pub async fn release(&mut self) -> Result<(), ApiError> {
        self.fence.close();
        let lease = self.read().await?;
        if lease["spec"]["holderIdentity"] == self.identity {
            self.write(&lease, json!({"holderIdentity": null})).await?;
            info!(lease = %self.name, "lease released");
        }
        Ok(())
    }

    /// Says whether this process now holds the Lease.
    async fn claim(&mut self) -> Result<bool, ApiError> {
        let lease = match self.renewed.take() {
            Some(lease) => lease,
            None => self.read().await?,
        };
        let is_ours = lease["spec"]["holderIdentity"] == self.identity;
        if !is_ours {
            self.fence.close();
            if std::mem::take(&mut self.is_leader) {
                warn!(lease = %self.name, "lost the lease");
            }
            if self.must_wait(&lease) {
                return Ok(false);
            }
        }
        let now = format!("{:.6}", Timestamp::now());
        let mut spec = json!({
            "holderIdentity": self.identity,
            "leaseDurationSeconds": self.duration.as_secs(),
            "renewTime": now,
        });
        if !is_ours {
            let transitions = lease["spec"]["leaseTransitions"].as_i64();
            spec["leaseTransitions"] =
                transitions.map_or(0, |count| (count + 1) % i64::from(i32::MAX)).into();
            spec["acquireTime"] = now.into();
        }
        self.renewed = Some(self.write(&lease, spec).await?);
        self.rival = None;
        Ok(true)
    }

    fn must_wait(&mut self, lease: &Value) -> bool {
        let (spec, version) = (&lease["spec"], &lease["metadata"]["resourceVersion"]);
        let known = self.rival.take();
        let (version, seen) = (version.clone(), Instant::now());
        self.rival = match (known, spec["holderIdentity"].as_str().filter(|holder| !holder.is_empty())) {
            (Some(known), _) if known.version == version => Some(known),
            // The holder of a deleted Lease does not know it yet.
            (Some(known), _) if lease.is_null() => Some(Rival { version, seen, ..known }),
            (known, Some(holder)) => {
                if known.is_none_or(|known| known.identity != holder) {
                    info!(lease = %self.name, leader = holder, "standing by");
                }
                let stated = spec["leaseDurationSeconds"].as_u64().map(Duration::from_secs);
                let patience = stated.unwrap_or(self.duration).mul_f64(TAKE_OVER_AFTER);
                Some(Rival { identity: holder.into(), version, seen, patience })
            }
            (_, None) => None,
        };
        self.rival.as_ref().is_some_and(|rival| rival.seen.elapsed() < rival.patience)
    }

    fn url(&self) -> Url {
        Url::path("/apis/coordination.k8s.io/v1/namespaces")
            .join(self.name.namespace())
            .join("leases")
            .join(self.name.name())
    }

    /// Gives null if there is none.
    async fn read(&self) -> Result<Value, ApiError> {
        match self.api.get(&self.url()).await {
            Err(error) if error.class == ErrorClass::NotFound => Ok(Value::Null),
            reply => serde_json::from_slice(&reply?).map_err(malformed),
        }
    }

    /// Fails with a conflict unless the Lease is still `lease`.
    async fn write(&self, lease: &Value, spec: Value) -> Result<Value, ApiError> {
        let annotations = json!({SCOPE_ANNOTATION: self.scope});
        let reply = if lease.is_null() {
            let metadata = json!({"name": self.name.name(), "annotations": annotations});
            let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec});
            self.api.create(&self.url(), lease).await
        } else {
            let metadata =
                json!({"resourceVersion": lease["metadata"]["resourceVersion"], "annotations": annotations});
            self.api.patch(&self.url(), MERGE_PATCH, &json!({"metadata": metadata, "spec": spec})).await
        };
        serde_json::from_slice(&reply?).map_err(malformed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Roles name it, and replicas of different releases must agree on it during an upgrade.
    #[test]
    fn the_name_is_fixed() {
        assert_eq!(lease_name("krule", None), "krule");
        assert_eq!(lease_name("krule", Some("shard=a")), "krule-3d8dfb26");
    }
}
