//! The work queue of one rule.
//!
//! Each parent that the rule knows has one slot, which holds its [`ParentState`] between passes. A slot is idle,
//! waits in one of three lanes by [`Priority`], or is running, and then its state is out with the [`Work`]. An idle
//! or waiting slot may also have a timer.
//!
//! # Invariants
//!
//! - A parent waits in one lane at most, and has one pass at a time, even from one runner to the next.
//! - No wake-up is dropped. One that arrives during a pass or a pause is kept for later, unless it is the echo of
//!   a write that the pass made. Work that is dropped unfinished goes back into its lane.
//! - A parent that is gone keeps no slot, so the queue never outgrows the cache.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::parent_state::ParentState;
use crate::cluster::{EventHandler, Priority};
use crate::driver::backend::shadow::ParentSnapshot;
use crate::object::Name;

/// Every so many turns go to the least urgent lane, so that a busy one cannot starve it.
const FAIR_TURN: usize = 8;

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    slots: HashMap<Name, Slot>,
    /// There is one for each priority. A name that has moved up is left behind in its old lane, and skipped there.
    lanes: [VecDeque<Name>; 3],
    timers: BTreeSet<(Instant, Name)>,
    queued: usize,
    running: usize,
    turn: usize,
    /// When a pass last ended, or parents began to wait.
    progress: Option<Instant>,
    /// Some pass has said this in its [`Schedule`].
    leaves_traces: bool,
}

#[derive(Default)]
struct Slot {
    lane: Option<Priority>,
    /// While a pass runs, this has the wake-ups that have arrived, with their revisions.
    running: Option<Vec<(Priority, u64)>>,
    timer: Option<Instant>,
    not_before: Option<Instant>,
    /// It is boxed because up to half of the table's places are empty.
    parent_state: Option<Box<ParentState>>,
}

/// What a finished pass asks of the queue.
#[derive(Default)]
pub struct Schedule {
    /// The rule's parents can leave something behind, so from now on each that is lost gets one more pass.
    pub leaves_traces: bool,
    pub again_at: Option<Instant>,
    /// Until then, only an edit to the parent starts a pass.
    pub not_before: Option<Instant>,
    /// Wake-ups for these revisions are echoes of the pass's own writes.
    pub echoes: Vec<u64>,
}

/// One parent's turn for a pass.
pub struct Work {
    pub parent: Name,
    queue: Arc<Queue>,
    priority: Priority,
    parent_state: Option<ParentState>,
    /// There is none until the work is finished.
    schedule: Option<Schedule>,
}

impl Work {
    pub fn take_state(&mut self) -> ParentState {
        self.parent_state.take().unwrap_or_default()
    }

    /// With no state, the parent is forgotten.
    pub fn finish(mut self, parent_state: Option<ParentState>, schedule: Schedule) {
        (self.parent_state, self.schedule) = (parent_state, Some(schedule));
    }

    /// Ends the turn with no pass. A parent that has never had one is forgotten.
    pub fn skip(mut self) {
        let parent_state = self.parent_state.take().filter(|state| !state.uid.is_empty());
        self.finish(parent_state, Schedule::default());
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        let unfinished = self.schedule.is_none().then_some(self.priority);
        self.queue.done(
            &self.parent,
            self.parent_state.take(),
            self.schedule.take().unwrap_or_default(),
            unfinished,
        );
    }
}

impl State {
    fn wake(&mut self, name: &Name, priority: Priority, revision: u64) {
        let slot = self.slots.entry(name.clone()).or_default();
        if let Some(wakes) = &mut slot.running {
            if wakes.last() != Some(&(priority, revision)) {
                wakes.push((priority, revision));
            }
        } else if let Some(later) =
            slot.not_before.filter(|later| priority != Priority::Edited && *later > Instant::now())
        {
            self.set_timer(name, later);
        } else if slot.lane.is_none_or(|lane| priority < lane) {
            if self.queued == 0 {
                self.progress = Some(Instant::now());
            }
            self.queued += usize::from(slot.lane.replace(priority).is_none());
            self.lanes[priority as usize].push_back(name.clone());
        }
    }

    fn set_timer(&mut self, name: &Name, at: Instant) {
        let Some(slot) = self.slots.get_mut(name).filter(|slot| slot.timer.is_none_or(|timer| at < timer))
        else {
            return;
        };
        if let Some(later) = slot.timer.replace(at) {
            self.timers.remove(&(later, name.clone()));
        }
        self.timers.insert((at, name.clone()));
    }

    /// Drops a slot that is not running.
    fn remove(&mut self, name: &Name) -> Option<Slot> {
        let slot = self.slots.remove(name)?;
        self.queued -= usize::from(slot.lane.is_some());
        if let Some(at) = slot.timer {
            self.timers.remove(&(at, name.clone()));
        }
        // A queue that nobody takes from must not keep the names of parents that are gone.
        if self.lanes.iter().map(VecDeque::len).sum::<usize>() > self.queued * 4 {
            let mut seen = HashSet::new();
            for (at, lane) in self.lanes.iter_mut().enumerate() {
                let is_here = |slot: &Slot| slot.lane.is_some_and(|priority| priority as usize == at);
                lane.retain(|name| self.slots.get(name).is_some_and(is_here) && seen.insert(name.clone()));
            }
        }
        Some(slot)
    }

    fn pop(&mut self) -> Option<(Name, Priority, ParentState)> {
        let now = Instant::now();
        while let Some((_, name)) = self.timers.first().filter(|(at, _)| *at <= now).cloned() {
            self.timers.pop_first();
            self.slots.entry(name.clone()).or_default().timer = None;
            self.wake(&name, Priority::Backlog, 0);
        }
        self.turn = (self.turn + 1) % FAIR_TURN;
        let mut order = [Priority::Edited, Priority::Affected, Priority::Backlog];
        order.rotate_left(match self.turn {
            0 => 2,
            4 => 1,
            _ => 0,
        });
        for lane in order {
            while let Some(name) = self.lanes[lane as usize].pop_front() {
                let Some(slot) = self.slots.get_mut(&name).filter(|slot| slot.lane == Some(lane)) else {
                    continue;
                };
                (slot.lane, slot.running) = (None, Some(Vec::new()));
                (self.queued, self.running) = (self.queued - 1, self.running + 1);
                if let Some(at) = slot.timer.take() {
                    self.timers.remove(&(at, name.clone()));
                }
                return Some((name, lane, slot.parent_state.take().map(|state| *state).unwrap_or_default()));
            }
        }
        None
    }
}

impl Queue {
    /// Tells whether some parent has had a finalizer of the rule's, or could have a record.
    pub fn leaves_traces(&self) -> bool {
        self.state.lock().leaves_traces
    }

    /// Waits for a parent that needs a pass.
    pub async fn next(self: &Arc<Self>) -> Work {
        loop {
            let timer = {
                let mut state = self.state.lock();
                if let Some((parent, priority, parent_state)) = state.pop() {
                    return Work {
                        parent,
                        queue: self.clone(),
                        priority,
                        parent_state: Some(parent_state),
                        schedule: None,
                    };
                }
                state.timers.first().map(|(at, _)| *at)
            };
            match timer {
                Some(at) => _ = tokio::time::timeout_at(at, self.changed.notified()).await,
                None => self.changed.notified().await,
            }
        }
    }

    fn done(
        &self,
        name: &Name,
        parent_state: Option<ParentState>,
        schedule: Schedule,
        unfinished: Option<Priority>,
    ) {
        let mut state = self.state.lock();
        state.leaves_traces |= schedule.leaves_traces;
        (state.running, state.progress) = (state.running - 1, Some(Instant::now()));
        let wakes = state.slots.remove(name).and_then(|slot| slot.running).unwrap_or_default();
        if let Some(parent_state) = parent_state {
            state.slots.insert(
                name.clone(),
                Slot {
                    parent_state: Some(parent_state.into()),
                    not_before: schedule.not_before,
                    ..Slot::default()
                },
            );
            if let Some(at) = schedule.again_at {
                state.set_timer(name, at);
            }
        }
        let news =
            wakes.into_iter().filter(|(_, revision)| *revision == 0 || !schedule.echoes.contains(revision));
        if let Some(priority) = news.map(|(priority, _)| priority).chain(unfinished).min() {
            state.wake(name, priority, 0);
        }
        self.changed.notify_one();
    }

    /// Gives nothing of a parent that is in a pass.
    pub fn recall(&self, name: &Name) -> ParentSnapshot {
        let copy = |parent_state: &ParentState| ParentSnapshot {
            pass_cache: parent_state.pass_cache.clone(),
            replies: parent_state.replies.clone(),
        };
        self.state
            .lock()
            .slots
            .get(name)
            .and_then(|slot| slot.parent_state.as_deref())
            .map(copy)
            .unwrap_or_default()
    }

    /// How many parents wait for a pass, and how many are in one.
    pub fn load(&self) -> (usize, usize) {
        let state = self.state.lock();
        (state.queued, state.running)
    }

    /// For how long parents have waited with no pass ending.
    pub fn stall(&self) -> Duration {
        let state = self.state.lock();
        state.progress.filter(|_| state.queued > 0).map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Excuses the wait so far, during which no pass was allowed to run.
    pub fn note_progress(&self) {
        self.state.lock().progress = Some(Instant::now());
    }

    /// Forgets every parent that is not in a pass.
    pub fn clear(&self) {
        let mut state = self.state.lock();
        let dropped: Vec<_> = state.slots.extract_if(|_, slot| slot.running.is_none()).collect();
        (state.lanes, state.timers, state.queued) = Default::default();
        // A parent's state holds its lookups, whose informers call into this queue.
        drop(state);
        drop(dropped);
    }
}

impl EventHandler for Queue {
    fn wake(&self, parent: &Name, priority: Priority, revision: u64) {
        self.state.lock().wake(parent, priority, revision);
        self.changed.notify_one();
    }

    fn lose(&self, parent: &Name) {
        let mut state = self.state.lock();
        if state.slots.get(parent).is_some_and(|slot| slot.running.is_some()) {
            return state.wake(parent, Priority::Edited, 0);
        }
        if state.leaves_traces {
            state.wake(parent, Priority::Affected, 0);
            return self.changed.notify_one();
        }
        let dropped = state.remove(parent);
        drop(state);
        drop(dropped);
    }

    fn wake_all(&self) {
        let mut state = self.state.lock();
        for name in state.slots.keys().cloned().collect::<Vec<_>>() {
            state.wake(&name, Priority::Backlog, 0);
        }
        self.changed.notify_one();
    }
}

#[cfg(test)]
mod tests;
