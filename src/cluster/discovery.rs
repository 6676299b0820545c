//! Finds a kind's plural and scope. Only the groups that rules name are asked about, so a broken API
//! elsewhere in the cluster costs nothing.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::api::{malformed, within};
use super::{Api, Url, back_off};
use crate::object::{ApiError, ErrorClass, Kind, KindInfo};

const TIMEOUT: Duration = Duration::from_secs(10);

/// The lock makes concurrent askers share one request.
type Entry = Arc<tokio::sync::Mutex<Option<Answer>>>;

struct Answer {
    info: Result<KindInfo, ApiError>,
    asked: Instant,
    failures: u32,
}

#[derive(Default)]
pub struct Discovery(Mutex<HashMap<Kind, Entry>>);

impl Discovery {
    pub async fn find(&self, api: &Api, kind: &Kind) -> Result<KindInfo, ApiError> {
        let entry = self.0.lock().entry(kind.clone()).or_default().clone();
        let mut known = entry.lock().await;
        let failures = match &*known {
            Some(Answer { info, asked, failures }) => {
                if info.is_ok()
                    || asked.elapsed()
                        < back_off(*failures, Duration::from_millis(100), Duration::from_secs(4))
                {
                    return info.clone();
                }
                *failures
            }
            None => 0,
        };
        let info = Box::pin(within(TIMEOUT, ask(api, kind))).await;
        *known =
            Some(Answer { info: info.clone(), asked: Instant::now(), failures: failures.saturating_add(1) });
        info
    }

    pub fn forget(&self, kind: &Kind) {
        self.0.lock().remove(kind);
    }
}

async fn ask(api: &Api, kind: &Kind) -> Result<KindInfo, ApiError> {
    let reply = api.get(&Url::group(kind)).await.map_err(|error| match error.class {
        ErrorClass::NotServed | ErrorClass::NotFound => ApiError::not_served(kind),
        _ => error,
    })?;
    let resources = serde_json::from_slice::<APIResourceList>(&reply).map_err(malformed)?.resources;
    let found =
        resources.iter().find(|resource| resource.kind == kind.name() && !resource.name.contains('/'));
    let found = found.ok_or_else(|| ApiError::not_served(kind))?;
    let status = format!("{}/status", found.name);
    Ok(KindInfo {
        plural: found.name.clone(),
        namespaced: found.namespaced,
        has_status: resources.iter().any(|resource| resource.name == status),
    })
}
