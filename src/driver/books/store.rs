//! Where a rule's record and key are kept.

use std::sync::Arc;

use async_trait::async_trait;
use base64::prelude::*;
use parking_lot::Mutex;
use ring::hmac;
use ring::rand::{SystemRandom, generate};
use serde_json::json;

use crate::cluster::{self, Cluster};
use crate::driver::backend::server::Server;
use crate::object::tracking::MARKS_MANAGER;
use crate::object::{ApiError, ErrorClass, Object, ObjectKey, Query, rule_record};
use crate::plan::{Operation, Write, Written};
use crate::rule::Rule;

#[async_trait]
pub trait RecordStore: Send + Sync {
    /// These are the namespaces that the process sees, or none for all.
    fn namespaces(&self) -> &[String];
    fn home(&self) -> &str {
        cluster::home(self.namespaces())
    }
    async fn read(&self, key: &ObjectKey) -> Result<Option<Arc<Object>>, ApiError>;
    async fn write(&self, write: &Write) -> Result<Written, ApiError>;
}

#[async_trait]
impl RecordStore for Cluster {
    fn namespaces(&self) -> &[String] {
        Cluster::namespaces(self)
    }

    async fn read(&self, key: &ObjectKey) -> Result<Option<Arc<Object>>, ApiError> {
        Ok(self.fetch(&Query::one(key)).await?.pop())
    }

    async fn write(&self, write: &Write) -> Result<Written, ApiError> {
        Cluster::write(self, write, MARKS_MANAGER, false, &Default::default()).await
    }
}

/// The records of a cluster in memory are kept apart from its objects, so that no test or rendering shows them.
pub struct InMemory(pub Mutex<Server>);

#[async_trait]
impl RecordStore for InMemory {
    fn namespaces(&self) -> &[String] {
        &[]
    }

    async fn read(&self, key: &ObjectKey) -> Result<Option<Arc<Object>>, ApiError> {
        Ok(self.0.lock().get(key).cloned())
    }

    async fn write(&self, write: &Write) -> Result<Written, ApiError> {
        self.0.lock().write(write, MARKS_MANAGER)
    }
}

/// Returns the first object that one of the rule's names leads to, starting with its present one.
pub async fn find(
    store: &dyn RecordStore,
    rule: &Rule,
    key: fn(&str, &str) -> ObjectKey,
) -> Result<Option<Arc<Object>>, ApiError> {
    for name in rule.names() {
        if let Some(found) = store.read(&key(name, store.home())).await? {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

/// Reads the list of editions that format 2 kept for a rule with deletes.
pub async fn editions(store: &dyn RecordStore, rule: &Rule) -> Result<Option<Arc<Object>>, ApiError> {
    if rule.deletes().next().is_none() {
        return Ok(None);
    }
    find(store, rule, rule_record::editions_key).await
}

/// Returns the rule's key. With `may_write` it makes one, or copies that of a former name.
pub async fn key(
    store: &dyn RecordStore,
    rule: &Rule,
    may_write: bool,
) -> Result<Option<hmac::Key>, ApiError> {
    let key = rule_record::secret_key(&rule.name, store.home());
    let mut secret = find(store, rule, rule_record::secret_key).await?;
    if may_write && secret.as_ref().is_none_or(|secret| secret.key() != key) {
        let drawn = generate::<[u8; 32]>(&SystemRandom::new())
            .map_err(|_| ApiError::internal("the system has no source of randomness"))?;
        let data = secret.map_or_else(
            || json!({"key": BASE64_STANDARD.encode(drawn.expose())}),
            |former| former.value()["data"].clone(),
        );
        let manifest = key.manifest(&json!({"type": "krule.dev/key", "data": data}));
        match store
            .write(&Write { key: key.clone(), live: None, operation: Operation::CreateByName(manifest) })
            .await
        {
            // Another shard was first.
            Err(error) if error.class != ErrorClass::Conflict => return Err(error),
            _ => secret = store.read(&key).await?,
        }
    }
    Ok(secret.and_then(|secret| {
        Some(hmac::Key::new(hmac::HMAC_SHA256, secret.value()["data"]["key"].as_str()?.as_bytes()))
    }))
}
