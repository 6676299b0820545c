//! Follows the Rule objects in the cluster, and the Library objects once a rule uses one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{Entry, LIBRARIES, Listing, OBJECTS, RuleSource};
use crate::cluster::{Bell, Cluster, Subscription, back_off};
use crate::lifecycle::objects::{kind, library_kind};
use crate::object::{ApiError, Kind, Object, ObjectKey, Query};
use crate::rule::files::{self, Loaded, Problem};
use crate::rule::{Setting, format};
use crate::yaml;

const TRIES: u32 = 4;
const RELIST_AFTER_FAULT: Duration = Duration::from_secs(2);

/// This changes whenever an object is edited, replaced or deleted, and not for a write to its status.
type Stamps = BTreeMap<ObjectKey, String>;

pub struct RuleObjects {
    cluster: Arc<Cluster>,
    settings: Vec<Setting>,
    /// The cache only hints at a change. A listing is read afresh, since a new leader must not act on an old one.
    cache: Subscription,
    libraries: Option<Subscription>,
    bell: Arc<Bell>,
    /// There are none after a listing that failed.
    listed: Option<Stamps>,
    loaded: BTreeMap<String, Arc<Loaded>>,
}

fn stamp(object: &Object) -> (ObjectKey, String) {
    (
        object.key(),
        format!("{} {} {}", object.uid(), object.value()["metadata"]["generation"], object.is_deleting()),
    )
}

fn text_of(object: &Object) -> String {
    let metadata = json!({"name": object.name().name()});
    yaml::to_string(
        &json!({"apiVersion": format::API_VERSION, "kind": object.kind().name(), "metadata": metadata, "spec": object.value()["spec"]}),
    )
}

fn origin_of(object: &Object) -> String {
    format!("{}/{}", if object.kind() == kind() { OBJECTS } else { LIBRARIES }, object.name())
}

pub fn load(object: &Object, settings: &[Setting]) -> Loaded {
    let mut loaded = files::load_bytes(&origin_of(object), text_of(object).as_bytes(), settings);
    if loaded.rules.is_empty() && object.kind() == kind() {
        loaded.broken = vec![object.name().to_string()];
    }
    loaded
}

impl RuleObjects {
    pub fn new(cluster: Arc<Cluster>, settings: Vec<Setting>) -> Self {
        let bell = Arc::<Bell>::default();
        let cache = cluster.follow(&kind(), Arc::<Bell>::downgrade(&bell));
        Self { cluster, settings, cache, libraries: None, bell, listed: None, loaded: BTreeMap::new() }
    }

    fn cached(&self) -> Stamps {
        let of = |cache: &Subscription| -> Stamps {
            cache.names().iter().filter_map(|name| Some(stamp(&*cache.get(name).ok()??))).collect()
        };
        self.libraries.iter().chain([&self.cache]).flat_map(of).collect()
    }

    async fn fetch(&self, kind: Kind) -> Result<Vec<Arc<Object>>, ApiError> {
        let query = Query::all(kind, "");
        for failures in 1..TRIES {
            match self.cluster.fetch(&query).await {
                Err(error) if error.is_inconclusive() => {}
                found => return found,
            }
            sleep(back_off(failures, Duration::from_millis(250), RELIST_AFTER_FAULT)).await;
        }
        self.cluster.fetch(&query).await
    }

    async fn read(&mut self) -> Result<Vec<Entry>, ApiError> {
        let mut found = self.fetch(kind()).await?;
        let mut loaded: Vec<_> = found.iter().map(|object| self.load(object)).collect();
        let rules = found.len();
        if self.libraries.is_some() || loaded.iter().any(|(_, loaded)| loaded.linked.is_some()) {
            let bell = Arc::<Bell>::downgrade(&self.bell);
            self.libraries.get_or_insert_with(|| self.cluster.follow(&library_kind(), bell));
            match self.fetch(library_kind()).await {
                Err(error) if error.is_not_served() => {}
                libraries => found.extend(libraries?),
            }
            loaded.extend(found[rules..].iter().map(|object| self.load(object)));
        }
        files::link(loaded.iter_mut().map(|(_, loaded)| loaded), &self.settings);
        self.listed = Some(found.iter().map(|object| stamp(object)).collect());
        self.loaded = loaded.iter().cloned().collect();
        let entry = |(object, (_, loaded)): (Arc<Object>, _)| {
            let origin = origin_of(&object) + if object.is_deleting() { " (deleted)" } else { "" };
            Entry { origin: origin.into(), loaded, object: Some(object), ..Entry::default() }
        };
        Ok(found.into_iter().zip(loaded).take(rules).map(entry).collect())
    }

    /// The same content keeps its allocation, under the key that this returns too.
    fn load(&self, object: &Object) -> (String, Arc<Loaded>) {
        let key = if object.is_deleting() { String::new() } else { text_of(object) };
        let fresh =
            || Arc::new(if key.is_empty() { Loaded::default() } else { load(object, &self.settings) });
        let loaded = self.loaded.get(&key).cloned().unwrap_or_else(fresh);
        (key, loaded)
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
        self.listed = None;
        Ok(Listing(self.read().await.unwrap_or_else(|error| vec![self.fault(&error)])))
    }
}
