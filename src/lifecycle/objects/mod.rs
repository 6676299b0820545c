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
use super::{Engine, Phase, Snapshot, Summary, crd, source};
use crate::cluster::{APPLY, Bell, Cluster, JSON_PATCH, MERGE_PATCH, Subscription, Url, WatchState};
use crate::controller::{Queue, Services};
use crate::object::{ApiError, ErrorClass, Kind, Object, ObjectKey, Query};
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

/// Returns a cache of the Rule objects, which wakes nobody.
pub fn follow(cluster: &Arc<Cluster>) -> Subscription {
    cluster.follow(&kind(), Weak::<Bell>::new())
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
    queue: Option<Arc<Queue>>,
    /// Every parent has had a pass in this process, so the queue knows whether any has been given something to take back.
    has_run: bool,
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
        let cache = follow(&cluster);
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
                known.queue = runner_state.as_ref().map(|state| state.queue.clone()).or(known.queue.take());
                known.has_run |= own.is_some_and(|view| view.summary().state == Phase::Running);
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
            (library_kind(), source::LIBRARIES, include_str!("../../../deploy/chart/crds/libraries.yaml")),
            (kind(), source::OBJECTS, include_str!("../../../deploy/chart/crds/rules.yaml")),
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
        let may_count = known.written.as_ref().is_none_or(|(_, at)| at.elapsed() >= COUNT_EVERY);
        // It tells whether there was anything to write.
        let report = async |summary| -> Result<bool, ApiError> {
            let summary = Summary { engine: Some(Engine::of(&self.services)), ..summary };
            let generation = &finding.listed.value()["metadata"]["generation"];
            let Some((status, event)) = status::next(&live, &self.scope, generation, summary, may_count)
            else {
                return Ok(false);
            };
            let patch = json!([
                {"op": "replace", "path": "/metadata/resourceVersion", "value": live.resource_version()},
                {"op": "add", "path": "/status", "value": status},
            ]);
            api.patch(&url.clone().join("status"), JSON_PATCH, &patch).await?;
            event
                .into_iter()
                .for_each(|event| self.services.recorder.send(&self.cluster, "krule", &live, event));
            Ok(true)
        };
        match (live.is_deleting(), live.finalizers().any(|held| held == ours)) {
            (false, false) => _ = set_finalizers(live.finalizers().chain([&*ours]).collect()).await?,
            (false, true) => {
                if !report(finding.summary).await? {
                    return Ok(());
                }
            }
            // A pass that is still under way could put a finalizer back.
            (true, true)
                if finding.listed.is_deleting() && !finding.is_in_service && !is_busy(&known.queue) =>
            {
                if !finding.has_heir
                    && let Err(error) = self.release(&live, known).await
                {
                    report(status::unreleased(&live, &self.scope, &error)).await?;
                    return Err(error);
                }
                set_finalizers(live.finalizers().filter(|held| *held != ours).collect()).await?;
            }
            (true, _) => return Ok(()),
        }
        self.known.entry(live.uid().into()).or_default().written =
            Some((live.resource_version().into(), Instant::now()));
        Ok(())
    }

    async fn release(&self, object: &Object, known: &Known) -> Result<(), ApiError> {
        let offered = || {
            let loaded = source::load_object(object, &self.settings);
            loaded.rules.into_iter().chain(loaded.drafts).next()
        };
        let Some(rule) = known.rule.clone().or_else(offered) else { return Ok(()) };
        let release = Release {
            cluster: self.services.clusters.of(&rule),
            name: rule.name.clone(),
            rule: Some(rule.clone()),
            dry_run: false,
        };
        match release.free_all(&rule.parent.kind, self.scope.shard.as_deref().unwrap_or_default()).await {
            Ok(parents) => info!(rule = rule.name, parents, "finalizers released"),
            Err(error) if error.is_not_served() => {}
            // Its roles may have been deleted with it, which need not hold up a rule that has left nothing.
            Err(error) if error.class == ErrorClass::Forbidden && !known.may_have_left_traces(object) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

impl Known {
    fn may_have_left_traces(&self, object: &Object) -> bool {
        self.queue.as_ref().is_some_and(|queue| queue.leaves_traces())
            || !self.has_run && object.value()["status"]["parents"]["total"].as_u64() > Some(0)
    }
}

fn is_busy(queue: &Option<Arc<Queue>>) -> bool {
    queue.as_ref().is_some_and(|queue| queue.load().1 > 0)
}

/// Lets a Rule object go that is being deleted, once somebody else has freed all its parents. Tells whether one was waiting.
pub async fn let_go(cluster: &Cluster, name: &str) -> Result<bool, ApiError> {
    let key = ObjectKey { kind: kind(), name: name.into() };
    let Some(live) = cluster.fetch(&Query::one(&key)).await?.pop().filter(|live| live.is_deleting()) else {
        return Ok(false);
    };
    let kept: Vec<_> = live.finalizers().filter(|held| !held.starts_with(FINALIZER)).collect();
    let patch = json!({"metadata": {"finalizers": kept, "resourceVersion": live.resource_version()}});
    cluster
        .api()
        .patch(&Url::group(&kind()).join("rules").join(name), MERGE_PATCH, &patch)
        .await
        .map(|_| true)
}
