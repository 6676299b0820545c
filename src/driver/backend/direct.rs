//! The backend that reads and writes a real cluster with no cache, for a rule that is not running. It makes no call.

use std::sync::Arc;

use crate::cluster::{Cluster, Warnings};
use crate::driver::Backend;
use crate::driver::books::Bookkeeper;
use crate::object::{ApiError, Kind, KindInfo, Name};
use crate::plan::{Call, Found, Objects, Read, Reply, Write, Written};
use crate::rule::Rule;

pub struct Direct<'a> {
    pub rule: &'a Rule,
    pub cluster: &'a Cluster,
    pub bookkeeper: &'a Bookkeeper,
    /// Each write is only pretended.
    pub dry_run: bool,
}

impl Backend for Direct<'_> {
    fn bookkeeper(&self) -> &Bookkeeper {
        self.bookkeeper
    }

    async fn kind(&self, kind: &Kind) -> Result<KindInfo, ApiError> {
        self.cluster.kind(kind).await
    }

    /// A rule that is being removed leaves its children alone.
    async fn children(&self, _: &Kind, _: &Name) -> Result<Objects, ApiError> {
        Ok(Objects::new())
    }

    async fn read(&self, read: &Read) -> Result<Arc<Found>, ApiError> {
        self.cluster.fetch(&read.query).await.map(Found::of)
    }

    async fn write(&self, write: &Write) -> Result<Written, ApiError> {
        match self.dry_run {
            true => super::server::pretend(write, &self.rule.field_manager()),
            false => self.cluster.write(write, &self.rule.field_manager(), false, &Warnings::default()).await,
        }
    }

    async fn call(&self, _: &Call) -> Reply {
        Reply::Withheld
    }
}
