//! The answer to one query, and the parents that read it.
//!
//! | When an object | The answer | And it wakes |
//! |---|---|---|
//! | Joins or leaves it | Is dropped, so its members are always those of one list | Every reader |
//! | In it is edited | Is refreshed by a read of that object, which all answers share | Those that read a field which differs |
//!
//! A read waits for the refreshes that are under way, so a pass sees the writes of the one before it.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::index::Index;
use super::pool::{Holdings, Pool, Pooled};
use super::{EventHandler, Informer, Moment, Priority};
use crate::cluster::header::Header;
use crate::cluster::single_flight::SingleFlight;
use crate::object::{ApiError, Footprint, Name, Query, Target};
use crate::plan::Found;

/// What a whole fleet reads, such as its configuration, must not crowd out single edits.
const MANY_READERS: usize = 16;
/// With more edits than this at a time, one list is cheaper than a read for each.
const MAX_REFRESHES: usize = 8;

pub struct Answer {
    pub query: Query,
    pub informers: Vec<Arc<Informer<Index>>>,
    pool: Arc<Pool>,
    state: Mutex<State>,
}

pub struct Dependent {
    pub handler: Weak<dyn EventHandler>,
    pub parent: Name,
    /// With none, every edit concerns it.
    pub footprint: Option<Arc<Footprint>>,
}

#[derive(Default)]
struct State {
    objects: Option<Holdings>,
    /// These are the same objects, for as long as some pass has them unpacked.
    unpacked: Weak<Found>,
    refreshes: Vec<Refresh>,
    /// It counts invalidations, so that a reply that was overtaken by one is not kept.
    epoch: u64,
    /// The read that began in this epoch.
    reading: SingleFlight<Result<Holdings, ApiError>>,
    readers: HashMap<Moment, Dependent>,
    /// Whether any reader has had an outcome, and so may need to hear that it no longer holds.
    has_been_asked: bool,
}

/// A read of one object, which has been edited at this revision.
#[derive(Clone)]
struct Refresh {
    id: Moment,
    name: Name,
    revision: u64,
    /// This is cancelled once the read has been taken in, or has failed.
    over: CancellationToken,
}

/// Whether a footprint tells the version with this hash from the refreshed one.
type Comparisons = HashMap<(*const Footprint, u64), bool>;

/// Tells these answers of a change. `header` is the object as it now is; it is `None` if it is gone.
pub fn changed(answers: &[Arc<Answer>], name: &Name, header: Option<&Header>) {
    let revision = header.map_or(0, Header::revision);
    let refresh = Refresh { id: Moment::now(), name: name.clone(), revision, over: CancellationToken::new() };
    let waiting: Vec<_> = answers.iter().filter(|answer| answer.note(&refresh, header)).collect();
    let Some(first) = waiting.first() else { return };
    let fetch = first.pool.fetch(&first.query, Some(name.clone()));
    let waiting: Vec<Weak<Answer>> = waiting.into_iter().map(Arc::downgrade).collect();
    tokio::spawn(async move {
        let _over = refresh.over.clone().drop_guard();
        let held = fetch.await.ok().and_then(|mut found| found.pop());
        let mut comparisons = Comparisons::new();
        for answer in waiting.iter().filter_map(Weak::upgrade) {
            if answer.take_in(&refresh, held.as_ref(), &mut comparisons).is_none() {
                answer.invalidate();
            }
        }
    });
}

impl Answer {
    pub fn new(query: &Query, informers: Vec<Arc<Informer<Index>>>, pool: Arc<Pool>) -> Self {
        Self { query: query.clone(), informers, pool, state: Mutex::default() }
    }

    pub fn add_reader(&self, mut reader: Dependent) -> Moment {
        let id = Moment::now();
        reader.footprint.take_if(|footprint| footprint.is_whole());
        self.state.lock().readers.insert(id, reader);
        id
    }

    pub fn remove_reader(&self, id: Moment) {
        self.state.lock().readers.remove(&id);
    }

    pub fn has_been_asked(&self) -> bool {
        self.state.lock().has_been_asked
    }

    /// Gives the answer from the cache, unless it must be `fresh` or is not there.
    pub async fn read(&self, fresh: bool) -> Result<Arc<Found>, ApiError> {
        let refreshes = if fresh { Vec::new() } else { self.state.lock().refreshes.clone() };
        for refresh in refreshes {
            refresh.over.cancelled().await;
        }
        for informer in &self.informers {
            informer.synced().await.inspect_err(|_| self.state.lock().has_been_asked = true)?;
        }
        let (epoch, reading) = {
            let mut state = self.state.lock();
            state.has_been_asked = true;
            if !fresh && let Some(found) = self.unpack(&mut state) {
                return found;
            }
            // Other readers must still hear of a change that this read is the first to see.
            if state.readers.len() == 1 {
                state.forget();
            }
            if fresh {
                state.reading = SingleFlight::default();
            }
            (state.epoch, state.reading.join(self.pool.fetch(&self.query, None)))
        };
        let objects = reading.await?;
        let mut state = self.state.lock();
        if state.epoch == epoch {
            let cached = state.objects.get_or_insert_with(|| objects.clone());
            if cached.iter().map(|held| held.version_hash).ne(objects.iter().map(|held| held.version_hash)) {
                drop(state);
                self.invalidate();
            } else if !fresh && let Some(found) = self.unpack(&mut state) {
                return found;
            }
        }
        self.pool.unpack_all(&objects)
    }

    /// Gives the answer if it is at hand, and not known to be out of date.
    pub fn cached(&self) -> Option<Arc<Found>> {
        let mut state = self.state.lock();
        state.refreshes.is_empty().then(|| self.unpack(&mut state)?.ok())?
    }

    fn unpack(&self, state: &mut State) -> Option<Result<Arc<Found>, ApiError>> {
        let objects = state.objects.as_ref()?;
        if let Some(found) = state.unpacked.upgrade() {
            return Some(Ok(found));
        }
        Some(self.pool.unpack_all(objects).inspect(|found| {
            state.unpacked = Arc::downgrade(found);
            if state.readers.len() > 1 {
                self.pool.linger(found.clone(), objects);
            }
        }))
    }

    /// Takes note of a change, and says whether it now waits for this refresh.
    fn note(&self, refresh: &Refresh, header: Option<&Header>) -> bool {
        let mut state = self.state.lock();
        let belongs = header.is_some_and(|header| match &self.query.target {
            Target::Name(_) => true,
            Target::Selector(selector) => selector.matches(|key| header.label(key)),
        });
        let has_seen = |revision| refresh.revision != 0 && revision >= refresh.revision;
        let is_awaited =
            state.refreshes.iter().any(|known| known.name == refresh.name && has_seen(known.revision));
        // A refresh spares a list, or the passes of those who read other fields.
        let is_worthwhile = || {
            matches!(self.query.target, Target::Selector(_))
                || state.readers.values().any(|reader| reader.footprint.is_some())
        };
        let member = |objects: &Holdings| position(objects, &refresh.name).map(|at| objects[at].revision);
        match state.objects.as_ref().map(member) {
            Some(None) if !belongs => return false,
            Some(Some(revision)) if has_seen(revision) || is_awaited => return false,
            Some(Some(_))
                if belongs
                    && refresh.revision != 0
                    && state.refreshes.len() < MAX_REFRESHES
                    && is_worthwhile() =>
            {
                state.refreshes.push(refresh.clone());
                wake(state, |reader| reader.footprint.is_none());
                return true;
            }
            _ => {}
        }
        drop(state);
        self.invalidate();
        false
    }

    /// Returns `None` if the refresh cannot bring the answer up to date.
    fn take_in(
        &self,
        refresh: &Refresh,
        new: Option<&Arc<Pooled>>,
        comparisons: &mut Comparisons,
    ) -> Option<()> {
        let mut state = self.state.lock();
        let Some(place) = state.refreshes.iter().position(|known| known.id == refresh.id) else {
            return Some(());
        };
        let new = new.filter(|new| new.revision >= refresh.revision)?;
        let objects = state.objects.as_mut()?;
        let at = position(objects, &refresh.name)?;
        let (before, after) = (self.pool.unpack(&objects[at]).ok()?, self.pool.unpack(new).ok()?);
        if !self.query.matches(&after) {
            return None;
        }
        let is_newer = new.revision > objects[at].revision;
        if is_newer {
            objects[at] = new.clone();
            state.unpacked = Weak::new();
        }
        state.refreshes.remove(place);
        let mut differs = |footprint: &Arc<Footprint>| {
            let key = (Arc::as_ptr(footprint), before.version_hash());
            *comparisons.entry(key).or_insert_with(|| footprint.differs(&before, &after))
        };
        wake(state, |reader| is_newer && reader.footprint.as_ref().is_some_and(&mut differs));
        Some(())
    }

    pub fn invalidate(&self) {
        let mut state = self.state.lock();
        state.forget();
        state.epoch += 1;
        state.reading = SingleFlight::default();
        wake(state, |_| true);
    }
}

impl State {
    fn forget(&mut self) {
        (self.objects, self.unpacked, self.refreshes) = Default::default();
    }
}

fn position(objects: &Holdings, name: &Name) -> Option<usize> {
    objects.binary_search_by(|held| held.name.cmp(name)).ok()
}

/// The lock goes first, since a handler may drop an interest in this very answer.
fn wake(state: parking_lot::MutexGuard<State>, mut is_concerned: impl FnMut(&Dependent) -> bool) {
    let readers = state.readers.values().filter(|reader| is_concerned(reader));
    let readers: Vec<_> = readers.map(|reader| (reader.handler.clone(), reader.parent.clone())).collect();
    drop(state);
    let priority = if readers.len() > MANY_READERS { Priority::Backlog } else { Priority::Affected };
    for (handler, parent) in readers {
        if let Some(handler) = handler.upgrade() {
            handler.wake(&parent, priority, 0);
        }
    }
}
