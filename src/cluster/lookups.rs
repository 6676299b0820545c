//! Reads of objects that are not ours, cached for as long as some parent depends on them.
//!
//! Nothing is listed ahead of need. One metadata-only watch per kind says which cached answers have
//! gone stale, and keeps nothing itself, so memory follows what rules read and not the cluster's size.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

use super::header::{Header, parse};
use super::stream::Detail;
use super::{Cluster, EventHandler, Priority, Url, back_off};
use crate::object::tracking::{self, OWNER_ANNOTATION, Owner, PARENT_LABEL, RULE_LABEL};
use crate::object::{ApiError, ErrorClass, Kind, Name, Query, Selector, Target, revision, same_versions};
use crate::plan::{Objects, Span};

/// Feeds by kind and namespace, which is empty for the whole cluster.
#[derive(Default)]
pub struct Lookups(Mutex<HashMap<(Kind, String), Weak<Feed>>>);

struct Feed {
    index: Arc<Index>,
    _follower: AbortOnDropHandle<()>,
}

struct Index {
    /// Answers by what an event must have in order to concern them: the name, the namespace (as
    /// `namespace/`) for a selector, or nothing for a selector across namespaces.
    answers: Mutex<HashMap<String, HashMap<Query, Weak<Answer>>>>,
    health: watch::Sender<Option<Result<(), ApiError>>>,
}

struct Answer {
    query: Query,
    state: Mutex<State>,
    /// Makes concurrent readers share one request.
    fetching: tokio::sync::Mutex<()>,
    feeds: Vec<Arc<Feed>>,
}

#[derive(Default)]
struct State {
    objects: Option<Objects>,
    /// Counts invalidations, so that a reply that was overtaken by one is not kept.
    epoch: u64,
    readers: HashMap<u64, (Weak<dyn EventHandler>, Name)>,
    next_reader: u64,
}

/// While this lives, a change to the answer wakes its parent.
pub struct Interest {
    answer: Arc<Answer>,
    reader: u64,
}

fn bucket(query: &Query) -> String {
    match &query.target {
        Target::Name(name) => Name::new(&query.namespace, name).to_string(),
        Target::Selector(_) if query.namespace.is_empty() => String::new(),
        Target::Selector(_) => format!("{}/", query.namespace),
    }
}

impl Cluster {
    /// Asks the API server.
    pub async fn fetch(&self, query: &Query) -> Result<Objects, ApiError> {
        self.explain_absence(&query.kind, self.fetch_as_discovered(query).await).await
    }

    async fn fetch_as_discovered(&self, query: &Query) -> Result<Objects, ApiError> {
        self.check_confinement(&query.namespace)?;
        let (kind, info) = (&query.kind, self.kind(&query.kind).await?);
        let mut found = Objects::new();
        match &query.target {
            Target::Name(name) => {
                match self.api.get(&Url::collection(kind, &info, &query.namespace).join(name)).await {
                    Err(error) if error.class == ErrorClass::NotFound => {}
                    reply => found.push(parse(kind, &reply?)?),
                }
            }
            Target::Selector(selector) => {
                for scope in if query.namespace.is_empty() {
                    self.scopes(&info)
                } else {
                    vec![query.namespace.clone()]
                } {
                    let url =
                        Url::collection(kind, &info, &scope).with("labelSelector", &selector.to_string());
                    self.api
                        .list(&url, Detail::Whole, |json| parse(kind, json).map(|object| found.push(object)))
                        .await?;
                }
                found.sort_by_cached_key(|object| object.name());
            }
        }
        Ok(found)
    }

    /// Asks the API server for the objects whose marks name this rule and parent.
    pub async fn fetch_children(&self, kind: &Kind, rule: &str, parent: &Name) -> Result<Objects, ApiError> {
        let labels = json!({RULE_LABEL: rule, PARENT_LABEL: tracking::parent_label(parent)});
        let target = Target::Selector(Selector::from_value(&labels).map_err(ApiError::unavailable)?);
        let mut found = self.fetch(&Query { kind: kind.clone(), namespace: String::new(), target }).await?;
        found.retain(|object| {
            let owner = object.annotation(OWNER_ANNOTATION).and_then(Owner::parse);
            owner.is_some_and(|owner| owner.rule == rule && owner.parent == parent.as_str())
        });
        Ok(found)
    }

    pub async fn interest(
        self: &Arc<Self>,
        query: &Query,
        span: Span,
        handler: Weak<dyn EventHandler>,
        parent: Name,
    ) -> Result<Interest, ApiError> {
        self.check_confinement(&query.namespace)?;
        let info = self.kind(&query.kind).await?;
        let is_local =
            !query.namespace.is_empty() && (span == Span::Namespace || !self.options.namespaces.is_empty());
        let scopes = if is_local { vec![query.namespace.clone()] } else { self.scopes(&info) };
        let answer = {
            let mut known = self.lookups.0.lock();
            let feeds: Vec<Arc<Feed>> =
                scopes.into_iter().map(|scope| self.feed(&mut known, &query.kind, scope)).collect();
            let existing = feeds
                .first()
                .and_then(|feed| feed.index.answers.lock().get(&bucket(query))?.get(query)?.upgrade());
            existing.unwrap_or_else(|| Answer::register(query, feeds))
        };
        let mut state = answer.state.lock();
        state.next_reader += 1;
        let reader = state.next_reader;
        state.readers.insert(reader, (handler, parent));
        drop(state);
        Ok(Interest { answer, reader })
    }

    fn feed(
        self: &Arc<Self>,
        known: &mut HashMap<(Kind, String), Weak<Feed>>,
        kind: &Kind,
        scope: String,
    ) -> Arc<Feed> {
        let key = (kind.clone(), scope);
        known.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let index = Arc::new(Index { answers: Mutex::default(), health: watch::Sender::new(None) });
            let follower = tokio::spawn(follow(self.clone(), key.clone(), index.clone()));
            let feed = Arc::new(Feed { index, _follower: AbortOnDropHandle::new(follower) });
            known.retain(|_, feed| feed.strong_count() > 0);
            known.insert(key, Arc::downgrade(&feed));
            feed
        })
    }

    /// The answer, if some parent's interest has it at hand.
    pub fn cached(&self, query: &Query) -> Option<Objects> {
        ["", query.namespace.as_str()].into_iter().find_map(|scope| {
            let feed = self.lookups.0.lock().get(&(query.kind.clone(), scope.into()))?.upgrade()?;
            let answer = feed.index.answers.lock().get(&bucket(query))?.get(query)?.upgrade()?;
            answer.state.lock().objects.clone()
        })
    }

    /// The answer, from the cache unless `fresh`.
    pub async fn answer(&self, interest: &Interest, fresh: bool) -> Result<Objects, ApiError> {
        let answer = &interest.answer;
        // The watch starts before the read, so that no change can fall between them.
        for feed in &answer.feeds {
            let health =
                feed.index.health.subscribe().wait_for(Option::is_some).await.map(|health| health.clone());
            health.ok().flatten().transpose()?;
        }
        let _turn = answer.fetching.lock().await;
        let epoch = {
            let mut state = answer.state.lock();
            if let Some(objects) = state.objects.as_ref().filter(|_| !fresh) {
                return Ok(objects.clone());
            }
            // Other readers must still hear of a change that this read is the first to see.
            if state.readers.len() == 1 {
                state.objects = None;
            }
            state.epoch
        };
        let objects = self.fetch(&answer.query).await?;
        let mut state = answer.state.lock();
        match &state.objects {
            None if state.epoch == epoch => state.objects = Some(objects.clone()),
            Some(cached) if !same_versions(cached, &objects) => {
                drop(state);
                answer.invalidate();
            }
            _ => {}
        }
        Ok(objects)
    }
}

impl Lookups {
    /// Drops the answers that a write of our own has outdated, without waiting for the watch.
    pub fn record(&self, kind: &Kind, name: &Name, header: Option<&Header>) {
        let feeds = ["", name.namespace()]
            .map(|scope| self.0.lock().get(&(kind.clone(), scope.into())).and_then(Weak::upgrade));
        feeds.iter().flatten().for_each(|feed| feed.index.changed(name, header));
    }
}

impl Index {
    /// `header` is the object as it now is; `None` if it is gone.
    fn changed(&self, name: &Name, header: Option<&Header>) {
        let buckets = [name.to_string(), format!("{}/", name.namespace()), String::new()];
        let answers = self.answers.lock();
        let near: Vec<Arc<Answer>> = buckets
            .iter()
            .filter_map(|key| answers.get(key))
            .flat_map(HashMap::values)
            .filter_map(Weak::upgrade)
            .collect();
        // Dropping an answer takes this lock.
        drop(answers);
        near.iter()
            .filter(|answer| answer.is_outdated_by(name, header))
            .for_each(|answer| answer.invalidate());
    }

    fn invalidate_all(&self) {
        let all: Vec<Arc<Answer>> =
            self.answers.lock().values().flat_map(HashMap::values).filter_map(Weak::upgrade).collect();
        all.iter().for_each(|answer| answer.invalidate());
    }
}

impl Answer {
    fn register(query: &Query, feeds: Vec<Arc<Feed>>) -> Arc<Self> {
        let answer = Arc::new(Self {
            query: query.clone(),
            state: Mutex::default(),
            fetching: tokio::sync::Mutex::default(),
            feeds,
        });
        for feed in &answer.feeds {
            feed.index
                .answers
                .lock()
                .entry(bucket(query))
                .or_default()
                .insert(query.clone(), Arc::downgrade(&answer));
        }
        answer
    }

    fn is_outdated_by(&self, name: &Name, header: Option<&Header>) -> bool {
        let state = self.state.lock();
        let Some(objects) = &state.objects else { return true };
        let cached =
            objects.binary_search_by(|object| object.name().cmp(name)).ok().and_then(|at| objects.get(at));
        match (cached, header, &self.query.target) {
            (Some(cached), Some(header), _) => {
                header.revision() == 0 || header.revision() > revision(cached.resource_version())
            }
            (Some(_), None, _) | (None, Some(_), Target::Name(_)) => true,
            (None, Some(header), Target::Selector(selector)) => selector.matches(|key| header.label(key)),
            (None, None, _) => false,
        }
    }

    fn invalidate(&self) {
        let readers: Vec<(Weak<dyn EventHandler>, Name)> = {
            let mut state = self.state.lock();
            state.objects = None;
            state.epoch += 1;
            state.readers.values().cloned().collect()
        };
        // What a whole fleet reads, such as its configuration, must not crowd out single edits.
        let priority = if readers.len() > 16 { Priority::Backlog } else { Priority::Affected };
        for (handler, parent) in readers {
            if let Some(handler) = handler.upgrade() {
                handler.wake(&parent, priority, 0);
            }
        }
    }
}

impl Drop for Answer {
    fn drop(&mut self) {
        let key = bucket(&self.query);
        for feed in &self.feeds {
            let mut answers = feed.index.answers.lock();
            let Some(near) = answers.get_mut(&key) else { continue };
            // A new answer to the same query may have taken the place already.
            if near.get(&self.query).is_some_and(|answer| answer.strong_count() == 0) {
                near.remove(&self.query);
            }
            if near.is_empty() {
                answers.remove(&key);
            }
        }
    }
}

impl Drop for Interest {
    fn drop(&mut self) {
        self.answer.state.lock().readers.remove(&self.reader);
    }
}

async fn follow(cluster: Arc<Cluster>, (kind, scope): (Kind, String), index: Arc<Index>) {
    let mut failures = 0;
    loop {
        let started = tokio::time::Instant::now();
        let Err(error) = watch_from_now(&cluster, &kind, &scope, &index, failures > 0).await;
        failures = if started.elapsed() < Duration::from_secs(1) { failures + 1 } else { 1 };
        let before = index
            .health
            .send_replace(Some(Err(error.clone())).filter(|_| error.class != ErrorClass::Expired));
        // Events were missed, so every answer is in doubt.
        if before == Some(Ok(())) {
            index.invalidate_all();
        }
        tokio::time::sleep(back_off(failures, Duration::from_millis(50), Duration::from_secs(4))).await;
    }
}

async fn watch_from_now(
    cluster: &Cluster,
    kind: &Kind,
    scope: &str,
    index: &Index,
    is_retry: bool,
) -> Result<Infallible, ApiError> {
    let url = Url::collection(kind, &cluster.kind(kind).await?, scope);
    let version = cluster.api.list(&url.clone().with("limit", "1"), Detail::Metadata, |_| Ok(())).await;
    let version = version.inspect_err(|error| cluster.doubt_kind(kind, error))?;
    let accepted = Notify::new();
    let healthy = async {
        // A list that works proves little if the watch after it is refused, so recovery waits for that too.
        if is_retry {
            accepted.notified().await;
        }
        index.health.send_replace(Some(Ok(())));
        if is_retry {
            index.invalidate_all();
        }
        std::future::pending().await
    };
    let changed = |header: &Header, _: &[u8], is_deleted: bool| {
        index.changed(&header.name(), Some(header).filter(|_| !is_deleted))
    };
    tokio::select! {
        ended = cluster.keep_watching(kind, url, Detail::Metadata, version, &accepted, changed) => ended,
        never = healthy => never,
    }
}
