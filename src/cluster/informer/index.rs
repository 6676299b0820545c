//! The answers to lookups, and which of them a change may concern.
//!
//! An answer is kept for as long as some parent has an [`Interest`] in it. Its informers were synced before it
//! was read, so no change can fall between the read and the watch.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::answer::{self, Answer, Dependent};
use super::pool::Pool;
use super::{Event, Informer, Moment, Store, WatchState};
use crate::cluster::header::Header;
use crate::object::{ApiError, Name, Query, Target};
use crate::plan::Found;

/// It holds no objects itself, so memory follows what rules read and not the size of the cluster.
#[derive(Default)]
pub struct Index {
    /// Answers by what an event must have in order to concern them: the name, the namespace (as
    /// `namespace/`) for a selector, or nothing for a selector across namespaces.
    answers: Mutex<HashMap<String, HashMap<Query, Weak<Answer>>>>,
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
        pool: Arc<Pool>,
        reader: Dependent,
    ) -> Self {
        let existing = informers.first().and_then(|informer| informer.store().answer(query));
        let answer = existing.unwrap_or_else(|| register(Answer::new(query, informers, pool)));
        Self { reader: answer.add_reader(reader), answer }
    }

    pub fn informers(&self) -> &[Arc<Informer<Index>>] {
        &self.answer.informers
    }

    /// Gives the answer from the cache, unless it must be `fresh` or is not there.
    pub async fn read(&self, fresh: bool) -> Result<Arc<Found>, ApiError> {
        self.answer.read(fresh).await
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

    pub fn cached(&self, query: &Query) -> Option<Arc<Found>> {
        self.answer(query)?.cached()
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
        answer::changed(&near, name, header);
    }

    fn invalidate_all(&self) {
        let all: Vec<Arc<Answer>> =
            self.answers.lock().values().flat_map(HashMap::values).filter_map(Weak::upgrade).collect();
        all.iter().filter(|answer| answer.has_been_asked()).for_each(|answer| answer.invalidate());
    }
}

fn register(answer: Answer) -> Arc<Answer> {
    let answer = Arc::new(answer);
    for informer in &answer.informers {
        let mut answers = informer.store().answers.lock();
        answers
            .entry(bucket(&answer.query))
            .or_default()
            .insert(answer.query.clone(), Arc::downgrade(&answer));
    }
    answer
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
        self.answer.remove_reader(self.reader);
    }
}
