//! The answers to lookups, and which of them a change makes stale.
//!
//! An answer is kept for as long as some parent has an [`Interest`] in it. Its informers were synced before it
//! was read, so no change can fall between the read and the watch.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::{Event, EventHandler, Informer, Moment, Priority, Store, WatchState};
use crate::cluster::header::Header;
use crate::cluster::single_flight::SingleFlight;
use crate::object::{ApiError, Name, Query, Target, revision, same_versions};
use crate::plan::Objects;

/// What a whole fleet reads, such as its configuration, must not crowd out single edits.
const MANY_READERS: usize = 16;

/// It holds no objects itself, so memory follows what rules read and not the size of the cluster.
#[derive(Default)]
pub struct Index {
    /// Answers by what an event must have in order to concern them: the name, the namespace (as
    /// `namespace/`) for a selector, or nothing for a selector across namespaces.
    answers: Mutex<HashMap<String, HashMap<Query, Weak<Answer>>>>,
}

struct Answer {
    query: Query,
    state: Mutex<State>,
    informers: Vec<Arc<Informer<Index>>>,
}

#[derive(Default)]
struct State {
    objects: Option<Objects>,
    /// It counts invalidations, so that a reply that was overtaken by one is not kept.
    epoch: u64,
    /// The read that began in this epoch.
    reading: SingleFlight<Result<Objects, ApiError>>,
    readers: HashMap<Moment, (Weak<dyn EventHandler>, Name)>,
    /// Whether any reader has had an outcome, and so may need to hear that it no longer holds.
    has_been_asked: bool,
}

/// While this lives, a change to the answer wakes its parent.
pub struct Interest {
    answer: Arc<Answer>,
    reader: Moment,
}

fn bucket(query: &Query) -> String {
    match &query.target {
        Target::Name(name) => Name::new(&query.namespace, name).to_string(),
        Target::Selector(_) if query.namespace.is_empty() => String::new(),
        Target::Selector(_) => format!("{}/", query.namespace),
    }
}

impl Interest {
    /// The informers must together cover the query. Calls for the same ones must not overlap.
    pub fn new(
        query: &Query,
        informers: Vec<Arc<Informer<Index>>>,
        handler: Weak<dyn EventHandler>,
        parent: Name,
    ) -> Self {
        let existing = informers.first().and_then(|informer| informer.store().answer(query));
        let (answer, reader) =
            (existing.unwrap_or_else(|| Answer::register(query, informers)), Moment::now());
        answer.state.lock().readers.insert(reader, (handler, parent));
        Self { answer, reader }
    }

    pub fn informers(&self) -> &[Arc<Informer<Index>>] {
        &self.answer.informers
    }

    /// Gives the answer from the cache, unless it must be `fresh` or is not there. `fetch` asks the server.
    pub async fn read(
        &self,
        fresh: bool,
        fetch: impl Future<Output = Result<Objects, ApiError>> + Send + 'static,
    ) -> Result<Objects, ApiError> {
        let answer = &self.answer;
        for informer in &answer.informers {
            informer.synced().await.inspect_err(|_| answer.state.lock().has_been_asked = true)?;
        }
        let (epoch, reading) = {
            let mut state = answer.state.lock();
            state.has_been_asked = true;
            if let Some(objects) = state.objects.as_ref().filter(|_| !fresh) {
                return Ok(objects.clone());
            }
            // Other readers must still hear of a change that this read is the first to see.
            if state.readers.len() == 1 {
                state.objects = None;
            }
            if fresh {
                state.reading = SingleFlight::default();
            }
            (state.epoch, state.reading.join(fetch))
        };
        let objects = reading.await?;
        let mut state = answer.state.lock();
        match &state.objects {
            _ if state.epoch != epoch => {}
            None => state.objects = Some(objects.clone()),
            Some(cached) if !same_versions(cached, &objects) => {
                drop(state);
                answer.invalidate();
            }
            Some(_) => {}
        }
        Ok(objects)
    }
}

impl Store for Index {
    fn handle(&self, event: Event) {
        match event {
            Event::Applied { header, .. } => self.changed(&header.name(), Some(header)),
            Event::Deleted { header, .. } => self.changed(&header.name(), None),
            // Readers wait through an interruption, and hear how it has ended. Events were missed either way.
            Event::StateChanged(_, WatchState::Syncing)
            | Event::StateChanged(WatchState::Failed(_), WatchState::Failed(_)) => {}
            Event::StateChanged(..) => self.invalidate_all(),
            Event::ListBegan | Event::Listed(..) | Event::ListEnded(_) | Event::StillNotServed => {}
        }
    }
}

impl Index {
    fn answer(&self, query: &Query) -> Option<Arc<Answer>> {
        self.answers.lock().get(&bucket(query))?.get(query)?.upgrade()
    }

    pub fn cached(&self, query: &Query) -> Option<Objects> {
        self.answer(query)?.state.lock().objects.clone()
    }

    /// `header` is the object as it now is; it is `None` if it is gone.
    pub fn changed(&self, name: &Name, header: Option<&Header>) {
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
        all.iter().filter(|answer| answer.state.lock().has_been_asked).for_each(|answer| answer.invalidate());
    }
}

impl Answer {
    fn register(query: &Query, informers: Vec<Arc<Informer<Index>>>) -> Arc<Self> {
        let answer = Arc::new(Self { query: query.clone(), state: Mutex::default(), informers });
        for informer in &answer.informers {
            informer
                .store()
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
            state.reading = SingleFlight::default();
            state.readers.values().cloned().collect()
        };
        let priority = if readers.len() > MANY_READERS { Priority::Backlog } else { Priority::Affected };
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
        for informer in &self.informers {
            let mut answers = informer.store().answers.lock();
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
