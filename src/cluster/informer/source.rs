//! The API server as the source of an informer.

use std::sync::Arc;
use std::time::Duration;

use super::shard::Shard;
use super::{ListWatch, Role};
use crate::cluster::list::Detail;
use crate::cluster::watch::WatchEvent;
use crate::cluster::{Cluster, Url};
use crate::object::tracking::RULE_LABEL;
use crate::object::{ApiError, ErrorClass, Kind};

pub struct ApiSource {
    pub cluster: Arc<Cluster>,
    pub kind: Kind,
    pub role: Role,
    /// With none, it covers all that the process may see.
    pub scope: Option<String>,
}

impl ApiSource {
    async fn url(&self, scope: &str) -> Result<Url, ApiError> {
        let selector = match self.role {
            // The server is not given a rule's selector, since a parent that leaves it may still hold our finalizer.
            Role::Parents => self.cluster.options.shard.as_deref().unwrap_or_default(),
            Role::Children => RULE_LABEL,
            Role::Lookups => "",
        };
        let info = self.cluster.kind(&self.kind).await?;
        Ok(Url::collection(&self.kind, &info, scope).with("labelSelector", selector))
    }
}

impl ListWatch for ApiSource {
    async fn scopes(&self) -> Result<Vec<String>, ApiError> {
        let info = self.cluster.kind(&self.kind).await?;
        if self.role == Role::Children && self.cluster.options.shard.is_some() {
            Shard(Arc::downgrade(&self.cluster)).wait_for_parents().await;
        }
        Ok(self.scope.clone().map_or_else(|| self.cluster.scopes(&info), |scope| vec![scope]))
    }

    async fn list(
        &self,
        scope: &str,
        each: impl FnMut(&[u8]) -> Result<(), ApiError> + Send,
    ) -> Result<String, ApiError> {
        let (api, url) = (&self.cluster.api, self.url(scope).await?);
        if self.role != Role::Lookups {
            return api.list(&url, Detail::Whole, each).await;
        }
        // Lookups are read on demand, so all that their informer needs is a version to watch from.
        Ok(api.page(&url.with("limit", "1"), Detail::Metadata, |_| Ok(())).await?.resource_version)
    }

    async fn watch(
        &self,
        scope: &str,
        version: &str,
        mut each: impl FnMut(WatchEvent) + Send,
    ) -> Result<(), ApiError> {
        if !self.cluster.served(&self.kind).await?.can_watch {
            each(WatchEvent::Opened);
            tokio::time::sleep(self.timeout()).await;
            return Err(ApiError::new(ErrorClass::Expired, "it has no watch, and must be listed again"));
        }
        let detail = if self.role == Role::Lookups { Detail::Metadata } else { Detail::Whole };
        self.cluster.api.watch(self.url(scope).await?, detail, version, self.timeout(), each).await
    }

    /// The server counts in whole seconds.
    fn timeout(&self) -> Duration {
        Duration::from_secs(self.cluster.options.watch_timeout.as_secs().max(1))
    }

    async fn diagnose(&self, error: ApiError) -> ApiError {
        self.cluster.explain_absence(&self.kind, error).await
    }
}
