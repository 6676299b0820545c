//! Reads of objects that are not ours.
//!
//! Nothing is listed ahead of need. One metadata-only informer for each kind and scope keeps an [`Index`] of the
//! answers that parents depend on.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::index::Index;
use super::pool::{Fetch, Pool};
use super::{ApiSource, Dependent, Informer, Interest, Role, WatchState};
use crate::cluster::Cluster;
use crate::cluster::header::Header;
use crate::object::{ApiError, Kind, Name, Query};
use crate::plan::{Found, Span};

/// It finds an informer's state without keeping it alive.
pub type LookupWatch = Weak<Informer<Index>>;

#[derive(Default)]
pub struct Lookups {
    /// There is one for each kind and scope.
    informers: Mutex<HashMap<(Kind, String), LookupWatch>>,
    pools: Mutex<HashMap<Kind, Weak<Pool>>>,
}

impl Cluster {
    /// There is none for a kind that cannot be watched, which must be fetched each time.
    pub async fn interest(
        self: &Arc<Self>,
        query: &Query,
        span: Span,
        reader: Dependent,
    ) -> Result<Option<Interest>, ApiError> {
        self.check_confinement(&query.namespace)?;
        let (kind, served) = (&query.kind, self.served(&query.kind).await?);
        if !served.can_watch {
            return Ok(None);
        }
        let is_local =
            !query.namespace.is_empty() && (span == Span::Namespace || !self.options.namespaces.is_empty());
        let scopes = if is_local { vec![query.namespace.clone()] } else { self.scopes(&served.info) };
        let mut known = self.lookups.informers.lock();
        let informer = |scope: String| {
            let key = (kind.clone(), scope.clone());
            known.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
                let role = Role::Lookups;
                let source =
                    ApiSource { cluster: self.clone(), kind: kind.clone(), role, scope: Some(scope) };
                let stats = self.api.stats().watch(kind, role);
                let informer =
                    Arc::new(Informer::start(source, Index::default(), stats, self.changes.clone()));
                known.retain(|_, informer| informer.strong_count() > 0);
                known.insert(key, Arc::downgrade(&informer));
                informer
            })
        };
        Ok(Some(Interest::new(query, scopes.into_iter().map(informer).collect(), self.pool(kind), reader)))
    }

    fn pool(self: &Arc<Self>, kind: &Kind) -> Arc<Pool> {
        let mut pools = self.lookups.pools.lock();
        if let Some(pool) = pools.get(kind).and_then(Weak::upgrade) {
            return pool;
        }
        let cluster = self.clone();
        let fetch: Fetch = Box::new(move |pool, query, only| {
            let cluster = cluster.clone();
            Box::pin(async move {
                let mut found = cluster.fetch_with(&query, only.as_ref(), |json| pool.hold(json)).await?;
                // An aggregated API may ignore a field selector.
                found.retain(|held| only.as_ref().is_none_or(|name| held.name == *name));
                found.sort_by(|one, other| one.name.cmp(&other.name));
                Ok(found)
            })
        });
        let pool = Pool::new(kind.clone(), self.api.stats().cached(kind, Role::Lookups), fetch);
        pools.insert(kind.clone(), Arc::downgrade(&pool));
        pool
    }

    /// The answer, if some parent's interest has it at hand.
    pub fn cached(&self, query: &Query) -> Option<Arc<Found>> {
        let informers = self.lookups.covering(&query.kind, &query.namespace);
        informers
            .filter(|informer| informer.state() == WatchState::Synced)
            .find_map(|informer| informer.store().cached(query))
    }
}

impl Lookups {
    fn covering(&self, kind: &Kind, namespace: &str) -> impl Iterator<Item = Arc<Informer<Index>>> + use<> {
        let known = self.informers.lock();
        ["", namespace].map(|scope| known.get(&(kind.clone(), scope.into()))?.upgrade()).into_iter().flatten()
    }

    /// Tells the answers of a write of our own, without waiting for the watch.
    pub fn record(&self, kind: &Kind, name: &Name, header: Option<&Header>) {
        self.covering(kind, name.namespace()).for_each(|informer| informer.store().changed(name, header));
    }
}
