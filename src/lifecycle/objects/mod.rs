//! The leader's care of Rule objects: it installs their kinds, writes their status, and cleans up after one that goes.

mod status;

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

pub use status::shards_of;

use super::release::Release;
use super::snapshot::RuleView;
use super::store::Scope;
use super::{Snapshot, Summary, crd, source};
use crate::cluster::{APPLY, Bell, Cluster, JSON_PATCH, MERGE_PATCH, Subscription, Url, WatchState};
use crate::controller::{Queue, Services};
use crate::object::{ApiError, ErrorClass, Kind, Object};
use crate::rule::{Rule, Setting, format, library};

/// Each scope that runs the rule adds this, with its tag.
const FINALIZER: &str = "rules.krule.dev/release";
/// A status is written no more often than this, and one in which only counts differ no more often than the next.
const PAUSE: Duration = Duration::from_millis(200);
const COUNT_EVERY: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_millis(500);

pub fn kind() -> Kind {
    Kind::new(format::API_VERSION, "Rule")
}

pub fn library_kind() -> Kind {
    Kind::new(format::API_VERSION, library::KIND)
}

pub struct Steward {
    cluster: Arc<Cluster>,
    services: Arc<Services>,
    scope: Scope,
    settings: Vec<Setting>,
    cache: Subscription,
    known: HashMap<String, Known>,
    is_kind_installed: bool,
    last_error: String,
}

/// What is remembered of one object, by its UID.
#[derive(Default)]
struct Known {
    /// This version ran last, and so has put the finalizers on the parents.
    rule: Option<Arc<Rule>>,
    queue: Weak<Queue>,
    /// The last write replaced this resource version, which the cache may show a moment longer.
    written: Option<(String, Instant)>,
}

/// What a snapshot says of one object, at the generation that was listed.
struct Finding {
    listed: Arc<Object>,
    summary: Summary,
    /// The object's own rule still runs, or is about to.
    is_in_service: bool,
    /// Some rule goes by its name, and so looks after its parents.
    has_heir: bool,
}

impl Steward {
    pub fn new(cluster: Arc<Cluster>, services: Arc<Services>, scope: Scope, settings: Vec<Setting>) -> Self {
        let cache = cluster.follow(&kind(), Weak::<Bell>::new());
        let (known, is_kind_installed, last_error) = Default::default();
        Self { cluster, services, scope, settings, cache, known, is_kind_installed, last_error }
    }

    pub async fn run(mut self, mut snapshots: watch::Receiver<Snapshot>) {
        let leadership = self.services.leadership.clone();
        loop {
            let term = leadership.leading().await;
            let findings = self.findings(&snapshots.borrow_and_update());
            let error =
                leadership.during(term, self.tend_all(findings)).await.flatten().map(|error| error.message);
            if let Some(error) = error.as_ref().filter(|error| **error != self.last_error) {
                warn!(error, "cannot keep the Rule objects");
            }
            self.last_error = error.unwrap_or_default();
            sleep(if self.last_error.is_empty() { PAUSE } else { COUNT_EVERY }).await;
            tokio::select! {
                changed = snapshots.changed() => if changed.is_err() { return },
                () = sleep(LOOK_EVERY) => {}
            }
        }
    }

    fn findings(&mut self, snapshot: &Snapshot) -> Vec<Finding> {
        self.known.retain(|uid, _| snapshot.objects.iter().any(|(object, _)| object.uid() == uid));
        let finding = |(listed, file): &(Arc<Object>, Option<String>)| {
            let name = listed.name();
            let view =
                snapshot.rules.iter().find(|view| view.name == name.as_str()).filter(|_| file.is_none());
            let known = self.known.entry(listed.uid().into()).or_default();
            let own = view.filter(|view| {
                view.plan.as_ref().is_some_and(|plan| source::is_object(&plan.newest.source.name))
            });
            if let Some(RuleView { plan: Some(plan), runner_state, .. }) = own {
                known.rule = Some(plan.newest.clone());
                known.queue = runner_state
                    .as_ref()
                    .map(|runner_state| Arc::downgrade(&runner_state.queue))
                    .unwrap_or_default();
            }
            let plans = || snapshot.rules.iter().filter_map(|view| view.plan.as_ref());
            Finding {
                listed: listed.clone(),
                summary: file
                    .as_deref()
                    .map(status::shadowed)
                    .or_else(|| view.map(RuleView::summary))
                    .unwrap_or_default(),
                is_in_service: own.is_some(),
                has_heir: file.is_some() || plans().any(|plan| plan.newest.is_named(name.as_str())),
            }
        };
        snapshot.objects.iter().map(finding).collect()
    }

    /// One object's trouble holds up no other.
    async fn tend_all(&mut self, findings: Vec<Finding>) -> Option<ApiError> {
        let mut errors = Vec::from_iter(self.install().await.err());
        for finding in findings {
            errors.extend(self.tend(finding).await.err());
        }
        errors.into_iter().find(|error| !matches!(error.class, ErrorClass::Conflict | ErrorClass::NotFound))
    }

    async fn install(&mut self) -> Result<(), ApiError> {
        let is_gone = matches!(self.cache.state(), WatchState::Failed(error) if error.is_not_served());
        if self.is_kind_installed && !is_gone {
            return Ok(());
        }
        for (kind, name, text) in [
            (library_kind(), source::LIBRARIES, include_str!("library.yaml")),
            (kind(), source::OBJECTS, include_str!("rule.yaml")),
        ] {
            let wanted = crate::yaml::from_str(text).map_err(ApiError::internal)?;
            let (api, url) = (self.cluster.api(), Url::path(crd::CRDS).join(name));
            let live = match api.get(&url).await {
                Err(error) if error.class == ErrorClass::NotFound => Value::Null,
                reply => serde_json::from_slice(&reply?).map_err(ApiError::malformed)?,
            };
            if !crd::covers(&live, &wanted) {
                api.patch(&url.with("fieldManager", "krule").with("force", "true"), APPLY, &wanted).await?;
                info!(crd = name, "CRD installed");
            }
            _ = self.cluster.rediscover(&kind).await;
        }
        self.is_kind_installed = true;
        Ok(())
    }

    async fn tend(&mut self, finding: Finding) -> Result<(), ApiError> {
        let live = self.cache.get(&finding.listed.name())?.filter(|live| live.uid() == finding.listed.uid());
        let (Some(live), Some(known)) = (live, self.known.get(finding.listed.uid())) else { return Ok(()) };
        if known.written.as_ref().is_some_and(|(replaced, _)| replaced == live.resource_version()) {
            return Ok(());
        }
        let (api, tag, name) = (self.cluster.api(), self.scope.tag(), live.name());
        let (url, ours) = (Url::group(&kind()).join("rules").join(name.name()), format!("{FINALIZER}{tag}"));
        let set_finalizers = async |names: Vec<&str>| {
            let metadata = json!({"finalizers": names, "resourceVersion": live.resource_version()});
            api.patch(&url, MERGE_PATCH, &json!({"metadata": metadata})).await
        };
        match (live.is_deleting(), live.finalizers().any(|held| held == ours)) {
            (false, false) => _ = set_finalizers(live.finalizers().chain([&*ours]).collect()).await?,
            (false, true) => {
                let generation = &finding.listed.value()["metadata"]["generation"];
                let may_count = known.written.as_ref().is_none_or(|(_, at)| at.elapsed() >= COUNT_EVERY);
                let Some((status, event)) =
                    status::next(&live, &self.scope, generation, finding.summary, may_count)
                else {
                    return Ok(());
                };
                let patch = json!([
                    {"op": "replace", "path": "/metadata/resourceVersion", "value": live.resource_version()},
                    {"op": "add", "path": "/status", "value": status},
                ]);
                api.patch(&url.clone().join("status"), JSON_PATCH, &patch).await?;
                event
                    .into_iter()
                    .for_each(|event| self.services.recorder.send(&self.cluster, "krule", &live, event));
            }
            // A pass that is still under way could put a finalizer back.
            (true, true)
                if finding.listed.is_deleting() && !finding.is_in_service && !is_busy(&known.queue) =>
            {
                if !finding.has_heir {
                    self.release(&live, known.rule.clone()).await?;
                }
                set_finalizers(live.finalizers().filter(|held| *held != ours).collect()).await?;
            }
            (true, _) => return Ok(()),
        }
        self.known.entry(live.uid().into()).or_default().written =
            Some((live.resource_version().into(), Instant::now()));
        Ok(())
    }

    async fn release(&self, object: &Object, last: Option<Arc<Rule>>) -> Result<(), ApiError> {
        let offered = || {
            let loaded = source::load_object(object, &self.settings);
            loaded.rules.into_iter().chain(loaded.drafts).next()
        };
        let Some(rule) = last.or_else(offered) else { return Ok(()) };
        let release = Release {
            cluster: self.services.clusters.of(&rule),
            name: rule.name.clone(),
            rule: Some(rule.clone()),
            dry_run: false,
        };
        match release.free_all(&rule.parent.kind, self.scope.shard.as_deref().unwrap_or_default()).await {
            Ok(parents) => info!(rule = rule.name, parents, "finalizers released"),
            Err(error) if error.is_not_served() => {}
            // Its roles may have been deleted with it, and then nothing would ever let the object go.
            Err(error) if error.class == ErrorClass::Forbidden => {
                warn!(rule = rule.name, %error, note = "run `krule release`", "cannot release its parents");
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

fn is_busy(queue: &Weak<Queue>) -> bool {
    queue.upgrade().is_some_and(|queue| queue.load().1 > 0)
}
