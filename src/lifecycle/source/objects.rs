//! Follows the Rule objects in the cluster.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{Entry, Listing, OBJECTS, RuleSource};
use crate::cluster::{Bell, Cluster, Subscription, back_off};
use crate::lifecycle::objects::kind;
use crate::object::{ApiError, Name, Object, Query, Selector, Target};
use crate::rule::files::{self, Loaded, Problem};
use crate::rule::{Setting, format};
use crate::yaml;

const TRIES: u32 = 4;
const RELIST_AFTER_FAULT: Duration = Duration::from_secs(2);

/// This changes whenever an object is edited, replaced or deleted, and not for a write to its status.
type Stamps = BTreeMap<Name, String>;

pub struct RuleObjects {
    cluster: Arc<Cluster>,
    settings: Vec<Setting>,
    /// The cache only hints at a change. A listing is read afresh, since a new leader must not act on an old one.
    cache: Subscription,
    bell: Arc<Bell>,
    /// There are none after a listing that failed.
    listed: Option<Stamps>,
    loaded: BTreeMap<String, Arc<Loaded>>,
}

fn stamp(object: &Object) -> (Name, String) {
    (
        object.name(),
        format!("{} {} {}", object.uid(), object.value()["metadata"]["generation"], object.is_deleting()),
    )
}

fn text_of(object: &Object) -> String {
    let metadata = json!({"name": object.name().name()});
    yaml::to_string(
        &json!({"apiVersion": format::API_VERSION, "kind": "Rule", "metadata": metadata, "spec": object.value()["spec"]}),
    )
}

fn origin_of(object: &Object) -> String {
    format!("{OBJECTS}/{}", object.name())
}

pub fn load(object: &Object, settings: &[Setting]) -> Loaded {
    let mut loaded = files::load_bytes(&origin_of(object), text_of(object).as_bytes(), settings);
    if loaded.rules.is_empty() {
        loaded.broken = vec![object.name().to_string()];
    }
    loaded
}

impl RuleObjects {
    pub fn new(cluster: Arc<Cluster>, settings: Vec<Setting>) -> Self {
        let bell = Arc::<Bell>::default();
        let cache = cluster.follow(&kind(), Arc::<Bell>::downgrade(&bell));
        Self { cluster, settings, cache, bell, listed: None, loaded: BTreeMap::new() }
    }

    fn cached(&self) -> Stamps {
        self.cache.names().iter().filter_map(|name| Some(stamp(&*self.cache.get(name).ok()??))).collect()
    }

    async fn fetch(&self) -> Result<Vec<Arc<Object>>, ApiError> {
        let query =
            Query { kind: kind(), namespace: String::new(), target: Target::Selector(Selector::default()) };
        for failures in 1..TRIES {
            match self.cluster.fetch(&query).await {
                Err(error) if error.is_inconclusive() => {}
                found => return found,
            }
            sleep(back_off(failures, Duration::from_millis(250), RELIST_AFTER_FAULT)).await;
        }
        self.cluster.fetch(&query).await
    }

    /// The same content keeps its allocation.
    fn entries(&mut self, found: Vec<Arc<Object>>) -> Vec<Entry> {
        let before = std::mem::take(&mut self.loaded);
        let entry = |object: Arc<Object>| {
            let (origin, key) = match object.is_deleting() {
                true => (format!("{} (deleted)", origin_of(&object)), String::new()),
                false => (origin_of(&object), text_of(&object)),
            };
            let fresh =
                || Arc::new(if key.is_empty() { Loaded::default() } else { load(&object, &self.settings) });
            let loaded = before.get(&key).cloned().unwrap_or_else(fresh);
            self.loaded.insert(key, loaded.clone());
            Entry { origin: origin.into(), loaded, object: Some(object), ..Entry::default() }
        };
        found.into_iter().map(entry).collect()
    }

    /// It stands for all the objects, so that their rules run on as if each were broken.
    fn fault(&mut self, error: &ApiError) -> Entry {
        // The leader installs a kind that is missing.
        let message = (!error.is_not_served()).then(|| format!("cannot be listed: {error}"));
        let key = message.clone().unwrap_or_default();
        let problems =
            message.map(|message| Problem::File { name: OBJECTS.into(), message }).into_iter().collect();
        let loaded =
            self.loaded.entry(key).or_insert_with(|| Arc::new(Loaded { problems, ..Loaded::default() }));
        Entry { origin: OBJECTS.into(), loaded: loaded.clone(), ..Entry::default() }
    }
}

impl RuleSource for RuleObjects {
    async fn changed(&mut self) {
        let Some(listed) = &self.listed else {
            _ = timeout(RELIST_AFTER_FAULT, self.bell.0.notified()).await;
            return;
        };
        loop {
            self.bell.0.notified().await;
            if self.cached() != *listed {
                return;
            }
        }
    }

    async fn list(&mut self) -> Result<Listing, ApiError> {
        let found = self.fetch().await;
        self.listed = found.as_ref().ok().map(|found| found.iter().map(|object| stamp(object)).collect());
        Ok(Listing(match found {
            Ok(found) => self.entries(found),
            Err(error) => vec![self.fault(&error)],
        }))
    }
}
