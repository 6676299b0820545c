//! Reads of objects that are not ours.
//!
//! Nothing is listed ahead of need. One metadata-only informer for each kind and scope keeps an [`Index`] of the
//! answers that parents depend on.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::index::Index;
use super::{ApiSource, EventHandler, Informer, Interest, Role, WatchState};
use crate::cluster::Cluster;
use crate::cluster::header::Header;
use crate::object::{ApiError, Kind, Name, Query};
use crate::plan::{Objects, Span};

/// It finds an informer's state without keeping it alive.
pub type LookupWatch = Weak<Informer<Index>>;

/// The informers by kind and scope.
#[derive(Default)]
pub struct Lookups(Mutex<HashMap<(Kind, String), LookupWatch>>);

impl Cluster {
    /// There is none for a kind that cannot be watched, which must be fetched each time.
    pub async fn interest(
        self: &Arc<Self>,
        query: &Query,
        span: Span,
        handler: Weak<dyn EventHandler>,
        parent: Name,
    ) -> Result<Option<Interest>, ApiError> {
        self.check_confinement(&query.namespace)?;
        let (kind, served) = (&query.kind, self.served(&query.kind).await?);
        if !served.can_watch {
            return Ok(None);
        }
        let is_local =
            !query.namespace.is_empty() && (span == Span::Namespace || !self.options.namespaces.is_empty());
        let scopes = if is_local { vec![query.namespace.clone()] } else { self.scopes(&served.info) };
        let mut known = self.lookups.0.lock();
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
        Ok(Some(Interest::new(query, scopes.into_iter().map(informer).collect(), handler, parent)))
    }

    /// The answer, if some parent's interest has it at hand.
    pub fn cached(&self, query: &Query) -> Option<Objects> {
        let informers = self.lookups.covering(&query.kind, &query.namespace);
        informers
            .filter(|informer| informer.state() == WatchState::Synced)
            .find_map(|informer| informer.store().cached(query))
    }
}

impl Lookups {
    fn covering(&self, kind: &Kind, namespace: &str) -> impl Iterator<Item = Arc<Informer<Index>>> + use<> {
        let known = self.0.lock();
        ["", namespace].map(|scope| known.get(&(kind.clone(), scope.into()))?.upgrade()).into_iter().flatten()
    }

    /// Drops the answers that a write of our own has outdated, without waiting for the watch.
    pub fn record(&self, kind: &Kind, name: &Name, header: Option<&Header>) {
        self.covering(kind, name.namespace()).for_each(|informer| informer.store().changed(name, header));
    }
}
