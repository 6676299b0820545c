//! Reads what custom kinds say of their conditions and of merging, from the OpenAPI documents that any user may read.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::time::Instant;

use super::api::{malformed, within};
use super::single_flight::SingleFlight;
use super::{Api, Url, back_off};
use crate::object::{ApiError, ConditionSchema, Kind, topology};
use crate::rule::define::values::numbers_in;

const TIMEOUT: Duration = Duration::from_secs(5);
/// A CRD may be upgraded at any time, and no role is needed to notice that.
const LIFETIME: Duration = Duration::from_secs(300);
/// A new CRD's schema is published a moment after its kind is served. One that takes this long has none.
const PUBLICATION: Duration = Duration::from_secs(15);

type Found<T> = Result<Option<Arc<T>>, ApiError>;
/// This takes what is wanted out of the JSON of a kind's schema.
type Digest<T> = fn(&str) -> serde_json::Result<T>;

struct Entry<T> {
    known: Option<Arc<T>>,
    first_asked: Instant,
    ask_again: Instant,
    failures: u32,
    asking: SingleFlight<Found<T>>,
}

#[derive(Default)]
pub struct Schemas<T>(Mutex<HashMap<Kind, Entry<T>>>);

impl<T: Default + Send + Sync + 'static> Schemas<T> {
    /// Returns `None` for as long as the cluster has not told.
    pub async fn get(&self, api: &Api, kind: &Kind, digest: Digest<T>) -> Option<Arc<T>> {
        let now = Instant::now();
        let asking = {
            let mut entries = self.0.lock();
            let new = || Entry {
                known: None,
                first_asked: now,
                ask_again: now,
                failures: 0,
                asking: Default::default(),
            };
            let entry = entries.entry(kind.clone()).or_insert_with(new);
            if now < entry.ask_again {
                return entry.known.clone();
            }
            let (api, kind) = (api.clone(), kind.clone());
            entry.asking.join(async move { within(TIMEOUT, fetch(&api, &kind, digest)).await })
        };
        let (found, mut entries, now) = (asking.await, self.0.lock(), Instant::now());
        let entry = entries.get_mut(kind)?;
        match found {
            // Another pass has waited for the same answer, and has taken it in.
            _ if now < entry.ask_again => {}
            Ok(Some(schema)) => {
                (entry.known, entry.ask_again, entry.failures) = (Some(schema), now + LIFETIME, 0)
            }
            failed => {
                entry.failures = entry.failures.saturating_add(1);
                entry.ask_again =
                    now + back_off(entry.failures, Duration::from_millis(100), Duration::from_secs(30));
                if failed.is_ok() && now >= entry.first_asked + PUBLICATION {
                    entry.known.get_or_insert_default();
                }
            }
        }
        entry.known.clone()
    }

    /// Makes the next pass ask again, for when the server has refused what the known schema allows.
    pub fn doubt(&self, kind: &Kind) {
        if let Some(entry) = self.0.lock().get_mut(kind) {
            entry.ask_again = entry.ask_again.min(Instant::now() + Duration::from_secs(1));
        }
    }
}

async fn fetch<T>(api: &Api, kind: &Kind, digest: Digest<T>) -> Found<T> {
    #[derive(Deserialize)]
    struct Document<'a> {
        #[serde(borrow)]
        components: Components<'a>,
    }
    #[derive(Deserialize)]
    struct Components<'a> {
        #[serde(borrow)]
        schemas: HashMap<String, &'a RawValue>,
    }
    let reply = match api.get(&Url::path(&format!("/openapi/v3/apis/{}", kind.api_version()))).await {
        Err(error) if !error.is_inconclusive() => return Ok(None),
        reply => reply?,
    };
    let schemas = serde_json::from_slice::<Document>(&reply).map_err(malformed)?.components.schemas;
    let Some(raw) = schemas.iter().find_map(|(name, raw)| kind.has_schema_name(name).then_some(raw)) else {
        return Ok(None);
    };
    Ok(Some(Arc::new(digest(raw.get()).map_err(malformed)?)))
}

pub fn conditions(json: &str) -> serde_json::Result<ConditionSchema> {
    /// A kind's `spec` can run to megabytes, and is skipped.
    #[derive(Deserialize)]
    struct Schema {
        #[serde(default)]
        properties: Properties,
    }
    #[derive(Default, Deserialize)]
    struct Properties {
        #[serde(default)]
        status: Value,
    }
    let status = serde_json::from_str::<Schema>(json)?.properties.status;
    Ok(ConditionSchema::of(&serde_json::json!({"properties": {"status": status}})))
}

pub fn numbers(json: &str) -> serde_json::Result<Value> {
    Ok(numbers_in(&serde_json::from_str(json)?))
}

pub fn topology(json: &str) -> serde_json::Result<Value> {
    Ok(topology::distil(&serde_json::from_str(json)?, &Value::Null))
}
