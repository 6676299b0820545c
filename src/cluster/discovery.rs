//! Finds a kind's plural and scope. Only the groups that rules name are asked about, so a broken API
//! elsewhere in the cluster costs nothing.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIResource, APIResourceList};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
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

    /// The same, but a failure keeps its back-off.
    pub async fn forget_success(&self, kind: &Kind) {
        let Some(entry) = self.0.lock().get(kind).cloned() else { return };
        entry.lock().await.take_if(|answer| answer.info.is_ok());
    }
}

async fn ask(api: &Api, kind: &Kind) -> Result<KindInfo, ApiError> {
    if let Some(info) = resources(api, kind).await?.and_then(|resources| describe(&resources, kind)) {
        return Ok(info);
    }
    // A kind that has moved to another version still has its objects.
    let url = Url::path("/apis").join(kind.group());
    let group = if kind.group().is_empty() { None } else { get::<APIGroup>(api, &url).await? };
    for version in group.into_iter().flat_map(|group| group.versions) {
        let other = Kind::new(&version.group_version, kind.name());
        // A new version is listed a moment before it is served.
        let changing = || ApiError::unavailable(format!("the versions of {} are changing", kind.group()));
        if other != *kind && describe(&resources(api, &other).await?.ok_or_else(changing)?, kind).is_some() {
            let message = format!(
                "the cluster does not serve {kind}, but it serves {other}: write that version in the rule"
            );
            return Err(ApiError::new(ErrorClass::VersionNotServed, message));
        }
    }
    Err(ApiError::not_served(kind))
}

async fn get<T: DeserializeOwned>(api: &Api, url: &Url) -> Result<Option<T>, ApiError> {
    match api.get(url).await {
        Err(error) if matches!(error.class, ErrorClass::NotServed | ErrorClass::NotFound) => Ok(None),
        reply => serde_json::from_slice(&reply?).map_err(malformed),
    }
}

/// All that the kind's group has at the kind's version.
async fn resources(api: &Api, kind: &Kind) -> Result<Option<Vec<APIResource>>, ApiError> {
    Ok(get::<APIResourceList>(api, &Url::group(kind)).await?.map(|list| list.resources))
}

fn describe(resources: &[APIResource], kind: &Kind) -> Option<KindInfo> {
    let found =
        resources.iter().find(|resource| resource.kind == kind.name() && !resource.name.contains('/'))?;
    let status = format!("{}/status", found.name);
    Some(KindInfo {
        plural: found.name.clone(),
        namespaced: found.namespaced,
        has_status: resources.iter().any(|resource| resource.name == status),
    })
}
