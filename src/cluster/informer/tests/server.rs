//! A model of the API server, in which every request and every event is late by a random time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::cluster::header::Header;
use crate::cluster::informer::ListWatch;
use crate::cluster::watch::WatchEvent;
use crate::object::{ApiError, ErrorClass, Name};

pub const WATCH_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Default)]
pub struct Server {
    etcd: Arc<Mutex<Etcd>>,
    /// The epoch in which this client last began a watch.
    watched_in: Arc<Mutex<u64>>,
}

#[derive(Default)]
pub struct Etcd {
    /// Every change that has not been undone, oldest first.
    pub log: Vec<Change>,
    revision: u64,
    /// A watch cannot start from before this revision.
    compacted: u64,
    /// It counts the times that every connection was cut.
    pub epoch: u64,
    pub lists: usize,
    pub list_fault: Option<ApiError>,
    pub watch_fault: Option<ApiError>,
    /// The namespaces to ask one by one. With none, the whole cluster is asked.
    pub namespaces: Vec<String>,
    /// It makes each content and each UID unique, even across restores.
    serial: u64,
}

#[derive(Clone)]
pub struct Change {
    pub name: Name,
    pub revision: u64,
    pub is_deletion: bool,
    pub object: Value,
}

pub async fn lag() {
    sleep(Duration::from_millis([0, 1, 5, 20, 150][fastrand::usize(..5)])).await;
}

fn is_in(scope: &str, name: &Name) -> bool {
    scope.is_empty() || name.namespace() == scope
}

impl Etcd {
    pub fn objects(&self) -> BTreeMap<Name, Value> {
        let last: BTreeMap<&Name, &Change> = self.log.iter().map(|change| (&change.name, change)).collect();
        let alive = last.into_values().filter(|change| !change.is_deletion);
        alive.map(|change| (change.name.clone(), change.object.clone())).collect()
    }

    pub fn put(&mut self, name: &Name, tier: &str) -> Value {
        self.serial += 1;
        let live = self.objects().remove(name);
        let uid = live.map_or(self.serial.to_string().into(), |live| live["metadata"]["uid"].clone());
        let metadata =
            json!({"namespace": name.namespace(), "name": name.name(), "uid": uid, "labels": {"tier": tier}});
        self.append(
            name,
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": self.serial}),
            false,
        )
    }

    pub fn delete(&mut self, name: &Name) -> Option<Value> {
        self.objects().remove(name).map(|object| self.append(name, object, true))
    }

    fn append(&mut self, name: &Name, mut object: Value, is_deletion: bool) -> Value {
        self.revision += 1;
        object["metadata"]["resourceVersion"] = self.revision.to_string().into();
        self.log.push(Change {
            name: name.clone(),
            revision: self.revision,
            is_deletion,
            object: object.clone(),
        });
        object
    }

    /// Undoes the last changes. Without a bump, their revisions are given out again.
    pub fn restore(&mut self, undone: usize, bump: bool) {
        self.log.truncate(self.log.len().saturating_sub(undone));
        self.revision =
            if bump { self.revision + 100 } else { self.log.last().map_or(0, |last| last.revision) };
        (self.compacted, self.epoch) = (self.revision, self.epoch + 1);
    }
}

impl Server {
    pub fn etcd(&self) -> parking_lot::MutexGuard<'_, Etcd> {
        self.etcd.lock()
    }

    pub fn for_another_client(&self) -> Self {
        Self { etcd: self.etcd.clone(), watched_in: Arc::default() }
    }

    /// Until a client has noticed a cut, nothing can be asked of what it holds.
    pub fn has_noticed_cuts(&self) -> bool {
        *self.watched_in.lock() == self.etcd().epoch
    }

    /// Lets time pass, and fails if the connection has been cut since that epoch.
    pub async fn travel(&self, epoch: u64) -> Result<(), ApiError> {
        lag().await;
        if self.etcd().epoch == epoch { Ok(()) } else { Err(ApiError::unavailable("the connection was cut")) }
    }
}

impl ListWatch for Server {
    async fn scopes(&self) -> Result<Vec<String>, ApiError> {
        Ok(Some(self.etcd().namespaces.clone()).filter(|all| !all.is_empty()).unwrap_or(vec![String::new()]))
    }

    async fn list(
        &self,
        scope: &str,
        mut each: impl FnMut(&[u8]) -> Result<(), ApiError> + Send,
    ) -> Result<String, ApiError> {
        let epoch = self.etcd().epoch;
        self.travel(epoch).await?;
        let (objects, revision) = {
            let mut etcd = self.etcd();
            etcd.lists += 1;
            etcd.list_fault.clone().map_or(Ok((etcd.objects(), etcd.revision)), Err)?
        };
        for (_, object) in objects.iter().filter(|(name, _)| is_in(scope, name)) {
            self.travel(epoch).await?;
            each(object.to_string().as_bytes())?;
        }
        Ok(revision.to_string())
    }

    async fn watch(
        &self,
        scope: &str,
        version: &str,
        mut each: impl FnMut(WatchEvent) + Send,
    ) -> Result<(), ApiError> {
        let (ends, mut seen) = (Instant::now() + WATCH_TIMEOUT, version.parse::<u64>().unwrap());
        let epoch = self.etcd().epoch;
        *self.watched_in.lock() = epoch;
        self.travel(epoch).await?;
        self.etcd().watch_fault.clone().map_or(Ok(()), Err)?;
        if seen < self.etcd().compacted {
            return Err(ApiError::new(ErrorClass::Expired, "too old"));
        }
        each(WatchEvent::Opened);
        while Instant::now() < ends {
            self.travel(epoch).await?;
            let is_next = |change: &&Change| change.revision > seen && is_in(scope, &change.name);
            let Some(change) = self.etcd().log.iter().find(is_next).cloned() else { continue };
            let json = change.object.to_string();
            let header = Header::parse(json.as_bytes())?;
            each(if change.is_deletion {
                WatchEvent::Deleted(&header)
            } else {
                WatchEvent::Applied(&header, json.as_bytes())
            });
            seen = change.revision;
        }
        Ok(())
    }

    fn timeout(&self) -> Duration {
        WATCH_TIMEOUT
    }
}
