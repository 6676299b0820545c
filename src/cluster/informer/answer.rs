//! The answer to one query, and the parents that read it.
//!
//! | When an object | The answer | And it wakes |
//! |---|---|---|
//! | Joins or leaves it | Is dropped, so its members are always those of one list | Every reader |
//! | In it is edited | Is refreshed by a read of that object, which all answers share | Those that read a field which differs |
//! | Changes while it is being listed | Is checked against the change once the list has arrived | As above |
//!
//! A read waits for the refreshes that are under way, so a pass sees the writes of the one before it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, MutexGuard};
use tokio_util::sync::CancellationToken;

use super::index::Index;
use super::pool::{Holdings, Pool, Pooled};
use super::{EventHandler, Informer, Moment, Priority};
use crate::cluster::header::Header;
use crate::cluster::single_flight::SingleFlight;
use crate::object::{ApiError, Footprint, Name, Object, Query, Target};
use crate::plan::Found;

/// What a whole fleet reads, such as its configuration, must not crowd out single edits.
const MANY_READERS: usize = 16;
/// With more edits than this at a time, one list is cheaper than a read for each.
const MAX_REFRESHES: usize = 8;
/// A list that so many changes have overtaken is given up, which bounds their memory.
const MAX_DEFERRED: usize = 1024;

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
    /// The number of readers that wait for a list.
    listings: usize,
    /// The changes that those lists may lack. On a busy kind, hardly any list would be kept if each of these voided it.
    deferred: Vec<Change>,
    readers: HashMap<Moment, Dependent>,
    /// Whether any reader has had an outcome, and so may need to hear that it no longer holds.
    has_been_asked: bool,
}

/// An object as one answer sees it after an event. A deletion has no revision.
struct Change {
    name: Name,
    revision: u64,
    belongs: bool,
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

/// What a change does to an answer.
#[derive(Clone, Copy, PartialEq)]
enum Effect {
    None,
    Refresh,
    Invalidate,
}

/// The work that one refresh shares among its answers, of which an object that many parents patch has one for each.
#[derive(Default)]
struct Comparisons {
    /// Each version is parsed once.
    versions: HashMap<u64, Arc<Object>>,
    /// Whether a footprint tells the version with this hash from the refreshed one.
    verdicts: HashMap<(*const Footprint, u64), bool>,
}

/// A reader's wait for a list, which ends also if the list fails or the reader is dropped.
struct Listing<'a>(&'a Answer);

impl Drop for Listing<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.listings -= 1;
        if state.listings == 0 && !state.deferred.is_empty() {
            invalidate(state);
        }
    }
}

/// Tells these answers of a change. `header` is the object as it now is; it is `None` if it is gone.
pub fn changed(answers: &[Arc<Answer>], name: &Name, header: Option<&Header>) {
    let refresh = Refresh::of(name, header.map_or(0, Header::revision));
    let waiting: Vec<_> = answers.iter().filter(|answer| answer.note(&refresh, header)).collect();
    refresh.start(&waiting);
}

impl Refresh {
    fn of(name: &Name, revision: u64) -> Self {
        Self { id: Moment::now(), name: name.clone(), revision, over: CancellationToken::new() }
    }

    fn start(self, waiting: &[&Arc<Answer>]) {
        let Some(first) = waiting.first() else { return };
        let fetch = first.pool.fetch(&first.query, Some(self.name.clone()));
        let waiting: Vec<Weak<Answer>> = waiting.iter().copied().map(Arc::downgrade).collect();
        tokio::spawn(async move {
            let _over = self.over.clone().drop_guard();
            let held = fetch.await.ok().and_then(|mut found| found.pop());
            let mut comparisons = Comparisons::default();
            for answer in waiting.iter().filter_map(Weak::upgrade) {
                if answer.take_in(&self, held.as_ref(), &mut comparisons).is_none() {
                    answer.invalidate();
                }
            }
        });
    }
}

impl Comparisons {
    fn unpack(&mut self, pool: &Pool, held: &Pooled) -> Option<Arc<Object>> {
        Some(match self.versions.entry(held.version_hash) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(place) => place.insert(pool.unpack(held).ok()?).clone(),
        })
    }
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
    pub async fn read(self: &Arc<Self>, fresh: bool) -> Result<Arc<Found>, ApiError> {
        // A list that arrives from here on may lack a deferred change, which may be the caller's own write.
        let (refreshes, may_use_cache) = match self.state.lock() {
            state if fresh || !state.deferred.is_empty() => (Vec::new(), false),
            state => (state.refreshes.clone(), true),
        };
        for refresh in refreshes {
            refresh.over.cancelled().await;
        }
        for informer in &self.informers {
            informer.synced().await.inspect_err(|_| self.state.lock().has_been_asked = true)?;
        }
        let (epoch, reading) = {
            let mut state = self.state.lock();
            state.has_been_asked = true;
            if may_use_cache && let Some(found) = self.unpack(&mut state) {
                return found;
            }
            // Other readers must still hear of a change that this read is the first to see.
            if state.readers.len() == 1 {
                state.forget();
            }
            if fresh {
                state.reading = SingleFlight::default();
            }
            state.listings += 1;
            (state.epoch, state.reading.join(self.pool.fetch(&self.query, None)))
        };
        let _listing = Listing(self);
        let objects = reading.await?;
        let mut state = self.state.lock();
        if state.epoch == epoch {
            let cached = state.objects.get_or_insert_with(|| objects.clone());
            if cached.iter().map(|held| held.version_hash).ne(objects.iter().map(|held| held.version_hash)) {
                invalidate(state);
            } else {
                let found = if fresh { None } else { self.unpack(&mut state) };
                self.catch_up(state);
                if let Some(found) = found {
                    return found;
                }
            }
        } else {
            drop(state);
        }
        self.pool.unpack_all(&objects)
    }

    /// Applies the deferred changes to a list that has just arrived.
    fn catch_up(self: &Arc<Self>, mut state: MutexGuard<State>) {
        let mut refreshes = Vec::new();
        // The newest goes first, so that one refresh covers all edits of an object.
        while let Some(change) = state.deferred.pop() {
            match self.effect(&state, &change) {
                Effect::None => {}
                Effect::Refresh => {
                    let refresh = Refresh::of(&change.name, change.revision);
                    state.refreshes.push(refresh.clone());
                    refreshes.push(refresh);
                }
                Effect::Invalidate => return invalidate(state),
            }
        }
        if !refreshes.is_empty() {
            wake(state, |reader| reader.footprint.is_none());
            refreshes.into_iter().for_each(|refresh| refresh.start(&[self]));
        }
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
        let change = Change { name: refresh.name.clone(), revision: refresh.revision, belongs };
        if state.objects.is_none() && state.listings > 0 && state.deferred.len() < MAX_DEFERRED {
            state.deferred.push(change);
            // A later reader must see this change, so it cannot join an earlier list.
            state.reading = SingleFlight::default();
            return false;
        }
        let effect = self.effect(&state, &change);
        match effect {
            Effect::None => {}
            Effect::Refresh => {
                state.refreshes.push(refresh.clone());
                wake(state, |reader| reader.footprint.is_none());
            }
            Effect::Invalidate => invalidate(state),
        }
        effect == Effect::Refresh
    }

    fn effect(&self, state: &State, change: &Change) -> Effect {
        let has_seen = |revision| change.revision != 0 && revision >= change.revision;
        let is_awaited =
            state.refreshes.iter().any(|known| known.name == change.name && has_seen(known.revision));
        // A refresh spares a list, or the passes of those who read other fields.
        let is_worthwhile = || {
            matches!(self.query.target, Target::Selector(_))
                || state.readers.values().any(|reader| reader.footprint.is_some())
        };
        let member = |objects: &Holdings| position(objects, &change.name).map(|at| objects[at].revision);
        match state.objects.as_ref().map(member) {
            Some(None) if !change.belongs => Effect::None,
            Some(Some(revision)) if has_seen(revision) || is_awaited => Effect::None,
            Some(Some(_))
                if change.belongs
                    && change.revision != 0
                    && state.refreshes.len() < MAX_REFRESHES
                    && is_worthwhile() =>
            {
                Effect::Refresh
            }
            _ => Effect::Invalidate,
        }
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
        let (before, after) =
            (comparisons.unpack(&self.pool, &objects[at])?, comparisons.unpack(&self.pool, new)?);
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
            *comparisons.verdicts.entry(key).or_insert_with(|| footprint.differs(&before, &after))
        };
        wake(state, |reader| is_newer && reader.footprint.as_ref().is_some_and(&mut differs));
        Some(())
    }

    pub fn invalidate(&self) {
        invalidate(self.state.lock());
    }
}

fn invalidate(mut state: MutexGuard<State>) {
    state.forget();
    state.epoch += 1;
    state.reading = SingleFlight::default();
    state.deferred.clear();
    wake(state, |_| true);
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
fn wake(state: MutexGuard<State>, mut is_concerned: impl FnMut(&Dependent) -> bool) {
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
