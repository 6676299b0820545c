//! One rule's parents that need a pass. A parent is in the queue once, has one pass at a time, and no
//! wake-up is ever dropped: one that arrives during a pass or a pause is kept for later.

use std::collections::{BTreeSet, HashMap, VecDeque};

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
    /// By urgency. A name that has moved up is left behind in its old lane, and skipped there.
    lanes: [VecDeque<Name>; 3],
    timers: BTreeSet<(Instant, Name)>,
    queued: usize,
    running: usize,
    turn: usize,
}

#[derive(Default)]
struct Slot {
    lane: Option<Priority>,
    /// While a pass runs: the wake-ups that have arrived, with their revisions.
    running: Option<Vec<(Priority, u64)>>,
    timer: Option<Instant>,
    not_before: Option<Instant>,
    memory: ParentState,
}

/// What a finished pass asks of the queue.
#[derive(Default)]
pub struct Schedule {
    pub again_at: Option<Instant>,
    /// Hold back all but edits to the parent until then.
    pub not_before: Option<Instant>,
    /// Wake-ups for these revisions are echoes of the pass's own writes.
    pub echoes: Vec<u64>,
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

    fn pop(&mut self) -> Option<(Name, ParentState)> {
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
                return Some((name, std::mem::take(&mut slot.memory)));
            }
        }
        None
    }
}

impl Queue {
    /// Waits for a parent. The caller must hand it back through [`Queue::done`].
    pub async fn next(&self) -> (Name, ParentState) {
        loop {
            let timer = {
                let mut state = self.state.lock();
                if let Some(next) = state.pop() {
                    return next;
                }
                state.timers.first().map(|(at, _)| *at)
            };
            match timer {
                Some(at) => _ = tokio::time::timeout_at(at, self.changed.notified()).await,
                None => self.changed.notified().await,
            }
        }
    }

    /// With no memory, the parent is forgotten.
    pub fn done(&self, name: &Name, memory: Option<ParentState>, schedule: Schedule) {
        let mut state = self.state.lock();
        state.running -= 1;
        let wakes = state.slots.remove(name).and_then(|slot| slot.running).unwrap_or_default();
        if let Some(memory) = memory {
            state
                .slots
                .insert(name.clone(), Slot { memory, not_before: schedule.not_before, ..Slot::default() });
            if let Some(at) = schedule.again_at {
                state.set_timer(name, at);
            }
        }
        let news =
            wakes.into_iter().filter(|(_, revision)| *revision == 0 || !schedule.echoes.contains(revision));
        if let Some(priority) = news.map(|(priority, _)| priority).min() {
            state.wake(name, priority, 0);
        }
        self.changed.notify_one();
    }

    /// Empty for a parent that is in a pass.
    pub fn recall(&self, name: &Name) -> ParentSnapshot {
        let copy = |Slot { memory, .. }: &Slot| ParentSnapshot {
            pass_cache: memory.pass_cache.clone(),
            replies: memory.replies.clone(),
        };
        self.state.lock().slots.get(name).map(copy).unwrap_or_default()
    }

    /// How many parents wait for a pass, and how many are in one.
    pub fn load(&self) -> (usize, usize) {
        let state = self.state.lock();
        (state.queued, state.running)
    }
}

impl EventHandler for Queue {
    fn wake(&self, parent: &Name, priority: Priority, revision: u64) {
        self.state.lock().wake(parent, priority, revision);
        self.changed.notify_one();
    }

    fn lose(&self, parent: &Name) {
        let is_known = self.state.lock().slots.contains_key(parent);
        if is_known {
            self.wake(parent, Priority::Edited, 0);
        }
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
mod tests {
    use std::time::Duration;

    use futures::FutureExt;

    use super::*;

    fn take(queue: &Queue) -> Option<String> {
        queue.next().now_or_never().map(|(name, _)| name.to_string())
    }

    #[tokio::test]
    async fn an_edit_goes_ahead_of_the_backlog_and_is_queued_once() {
        let queue = Queue::default();
        for name in ["a", "b", "c"] {
            queue.wake(&name.into(), Priority::Backlog, 0);
        }
        queue.wake(&"c".into(), Priority::Edited, 0);
        assert_eq!(std::iter::from_fn(|| take(&queue)).collect::<Vec<_>>(), ["c", "a", "b"]);
    }

    #[tokio::test]
    async fn only_news_during_a_pass_causes_another() {
        for (revision, expected) in [(7, None), (8, Some("a".into()))] {
            let queue = Queue::default();
            queue.wake(&"a".into(), Priority::Edited, 1);
            assert!(take(&queue).is_some());
            queue.wake(&"a".into(), Priority::Affected, revision);
            assert_eq!(take(&queue), None, "one pass at a time");
            queue.done(
                &"a".into(),
                Some(ParentState::default()),
                Schedule { echoes: vec![7], ..Schedule::default() },
            );
            assert_eq!(take(&queue), expected);
        }
    }

    #[tokio::test]
    async fn a_pause_delays_a_wake_up_and_keeps_it() {
        let queue = Queue::default();
        queue.wake(&"a".into(), Priority::Edited, 0);
        assert!(take(&queue).is_some());
        let later = Instant::now() + Duration::from_millis(20);
        queue.done(
            &"a".into(),
            Some(ParentState::default()),
            Schedule { not_before: Some(later), ..Schedule::default() },
        );
        queue.wake(&"a".into(), Priority::Affected, 0);
        assert_eq!(queue.next().await.0, "a".into());
        assert!(Instant::now() >= later);
    }
}
