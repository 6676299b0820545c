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
use super::single_flight::SingleFlight;
use super::{Api, Url, back_off};
use crate::object::{ApiError, ErrorClass, Kind, KindInfo};

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Served {
    pub info: KindInfo,
    /// Some aggregated APIs, such as `metrics.k8s.io`, have no `watch` verb.
    pub can_watch: bool,
}

#[derive(Default)]
struct Entry {
    answer: Option<Answer>,
    asking: SingleFlight<Result<Served, ApiError>>,
}

struct Answer {
    served: Result<Served, ApiError>,
    /// A failure stands until then.
    retry_at: Instant,
    failures: u32,
}

#[derive(Default)]
pub struct Discovery(Mutex<HashMap<Kind, Arc<Mutex<Entry>>>>);

impl Discovery {
    pub async fn find(&self, api: &Api, kind: &Kind) -> Result<Served, ApiError> {
        let entry = self.0.lock().entry(kind.clone()).or_default().clone();
        let (asking, failures) = {
            let mut known = entry.lock();
            let failures = match &known.answer {
                Some(answer) if answer.served.is_ok() || Instant::now() < answer.retry_at => {
                    return answer.served.clone();
                }
                answer => answer.as_ref().map_or(1, |answer| answer.failures.saturating_add(1)),
            };
            let (api, kind) = (api.clone(), kind.clone());
            (known.asking.join(async move { within(TIMEOUT, ask(&api, &kind)).await }), failures)
        };
        let served = asking.await;
        let retry_at =
            Instant::now() + back_off(failures, Duration::from_millis(100), Duration::from_secs(4));
        entry.lock().answer = Some(Answer { served: served.clone(), retry_at, failures });
        served
    }

    pub fn forget(&self, kind: &Kind) {
        self.0.lock().remove(kind);
    }

    /// Forgets that a kind is served, and says whether that was known. A failure stays, and so keeps its back-off.
    pub fn forget_success(&self, kind: &Kind) -> bool {
        let entry = self.0.lock().get(kind).cloned();
        entry.is_some_and(|entry| entry.lock().answer.take_if(|answer| answer.served.is_ok()).is_some())
    }
}

async fn ask(api: &Api, kind: &Kind) -> Result<Served, ApiError> {
    if let Some(served) = resources(api, kind).await?.and_then(|resources| describe(&resources, kind)) {
        return Ok(served);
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

pub async fn short_names(api: &Api, kind: &Kind) -> Result<Vec<String>, ApiError> {
    let own =
        resources(api, kind).await?.into_iter().flatten().filter(|resource| resource.kind == kind.name());
    Ok(own.flat_map(|resource| resource.short_names).flatten().collect())
}

fn describe(resources: &[APIResource], kind: &Kind) -> Option<Served> {
    let found =
        resources.iter().find(|resource| resource.kind == kind.name() && !resource.name.contains('/'))?;
    let status = format!("{}/status", found.name);
    let info = KindInfo {
        plural: found.name.clone(),
        namespaced: found.namespaced,
        has_status: resources.iter().any(|resource| resource.name == status),
    };
    Some(Served { info, can_watch: found.verbs.iter().any(|verb| verb == "watch") })
}
