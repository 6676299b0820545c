//! What the process has asked of the API server. No label names a namespace or an object.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use super::informer::Role;
use crate::object::Kind;

const BUCKETS: [f64; 8] = [0.005, 0.025, 0.1, 0.25, 1.0, 4.0, 15.0, 60.0];

type Labels<const N: usize> = [(&'static str, String); N];

pub struct ApiStats {
    requests: Family<Labels<2>, Counter>,
    durations: Family<[(&'static str, &'static str); 1], Histogram>,
    lists: Family<Labels<2>, Counter>,
    events: Family<Labels<2>, Counter>,
    failures: Family<Labels<3>, Counter>,
    cached: Family<Labels<2>, Gauge>,
}

/// The series of one kind in one role, which the informers of all namespaces and accounts add to.
#[derive(Clone, Default)]
pub struct WatchStats {
    pub lists: Counter,
    pub events: Counter,
    labels: Labels<2>,
    failures: Family<Labels<3>, Counter>,
}

impl Default for ApiStats {
    fn default() -> Self {
        let (requests, lists, events, failures, cached) = Default::default();
        let durations = Family::new_with_constructor((|| Histogram::new(BUCKETS)) as fn() -> Histogram);
        Self { requests, durations, lists, events, failures, cached }
    }
}

fn labels(kind: &Kind, role: Role) -> Labels<2> {
    [("kind", kind.name().into()), ("role", role.as_str().into())]
}

impl ApiStats {
    pub fn register(&self, registry: &mut Registry) {
        registry.register("krule_api_requests", "Requests to the API server", self.requests.clone());
        let help = "How long the API server took to begin its answer";
        registry.register("krule_api_request_duration_seconds", help, self.durations.clone());
        registry.register("krule_watch_lists", "Lists that a watch has started from", self.lists.clone());
        registry.register("krule_watch_events", "Changes that watches have delivered", self.events.clone());
        registry.register("krule_watch_failures", "Lists and watches that failed", self.failures.clone());
        registry.register("krule_cached_objects", "Objects in the caches", self.cached.clone());
    }

    /// A request with no `code` got no answer.
    pub(super) fn request(&self, verb: &'static str, code: Option<u16>, took: Duration) {
        let code = code.map_or("none".into(), |code| code.to_string());
        self.requests.get_or_create(&[("verb", verb.into()), ("code", code)]).inc();
        self.durations.get_or_create(&[("verb", verb)]).observe(took.as_secs_f64());
    }

    pub(super) fn watch(&self, kind: &Kind, role: Role) -> WatchStats {
        let labels = labels(kind, role);
        let (lists, events) =
            (self.lists.get_or_create_owned(&labels), self.events.get_or_create_owned(&labels));
        WatchStats { lists, events, labels, failures: self.failures.clone() }
    }

    pub(super) fn cached(&self, kind: &Kind, role: Role) -> Gauge {
        self.cached.get_or_create_owned(&labels(kind, role))
    }
}

impl WatchStats {
    pub fn fail(&self, reason: &str) {
        let [kind, role] = self.labels.clone();
        self.failures.get_or_create(&[kind, role, ("reason", reason.into())]).inc();
    }
}
