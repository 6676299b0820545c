//! Informers keep the engine's picture of the cluster up to date.
//!
//! ```text
//!                                  ┌──> Cache ──> Subscription     parents or children of one kind
//! ListWatch ──> run ──> Store ─────┤      ^
//! (the API)   (one loop) │         │      └── replies to our own writes
//!                        v         └──> Index ──> Answer ──> Pool  what lookups have found
//!                    WatchState                     └──> Interest
//! ```
//!
//! An [`Informer`] follows one kind in one [`Role`]. It lists, then watches, and hands each [`Event`] to a
//! [`Store`], which tells an [`EventHandler`] what parents need a pass. Rules share informers, and one runs
//! for as long as somebody holds it.
//!
//! # Invariants
//!
//! - A watch is resumed only if the one before ended on time and in good order. After anything else the
//!   informer lists again, because etcd may have been restored meanwhile, and no watch would tell.
//! - A list wins over all that the store holds, except the writes that began after it did. Revisions are
//!   compared only from one list to the next, since a restore takes them back.
//! - The state is [`WatchState::Synced`] only while no change can have been missed. Readers wait or fail in
//!   the other states, so none acts on a picture that is known to be old.
//! - Once its watch has caught up, a cache holds exactly the objects that its subscribers want, and each has
//!   been told of every change to them.

mod answer;
mod cache;
mod index;
mod lookups;
mod pool;
mod run;
mod shard;
mod source;
mod subscriber;
mod subscription;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

pub use answer::Dependent;
pub use index::Interest;
pub use lookups::{LookupWatch, Lookups};
pub use source::ApiSource;
pub use subscriber::Subscriber;
pub use subscription::{SharedCache, Subscription};

use super::header::Header;
use super::stats::WatchStats;
use super::watch::WatchEvent;
use crate::object::{ApiError, Name};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Parents,
    Children,
    Lookups,
}

impl Role {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Parents => "parents",
            Self::Children => "children",
            Self::Lookups => "lookups",
        }
    }
}

/// Why a parent needs a pass, with the most urgent reason first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// The parent itself was edited.
    Edited,
    /// Something that it reads or owns has changed.
    Affected,
    /// It is one of many, as after a list, a reload or a timer.
    Backlog,
}

/// Hears which parents need a pass. It is called under locks, so it only takes note.
pub trait EventHandler: Send + Sync {
    /// `revision` is that of the write behind this, or 0, so that a pass can ignore its own echo.
    fn wake(&self, parent: &Name, priority: Priority, revision: u64);
    /// The parent is gone, or no longer matches.
    fn lose(&self, parent: &Name);
    fn wake_all(&self);
}

/// This handler only tells that something has changed.
#[derive(Default)]
pub struct Bell(pub tokio::sync::Notify);

impl EventHandler for Bell {
    fn wake(&self, _: &Name, _: Priority, _: u64) {
        self.0.notify_one();
    }

    fn lose(&self, _: &Name) {
        self.0.notify_one();
    }

    fn wake_all(&self) {
        self.0.notify_one();
    }
}

/// Where an informer gets its objects. A scope is a namespace, or `""` for the whole cluster.
pub trait ListWatch: Send + Sync + 'static {
    /// The scopes that together hold all that is wanted.
    fn scopes(&self) -> impl Future<Output = Result<Vec<String>, ApiError>> + Send;

    /// Hands over the JSON of each object, and gives the version to watch from.
    fn list(
        &self,
        scope: &str,
        each: impl FnMut(&[u8]) -> Result<(), ApiError> + Send,
    ) -> impl Future<Output = Result<String, ApiError>> + Send;

    /// Hands over the changes after `version`. It ends well after [`timeout`](Self::timeout), or earlier if the
    /// server chooses.
    fn watch(
        &self,
        scope: &str,
        version: &str,
        each: impl FnMut(WatchEvent) + Send,
    ) -> impl Future<Output = Result<(), ApiError>> + Send;

    fn timeout(&self) -> std::time::Duration;

    /// Finds out what an error from this source really means.
    fn diagnose(&self, error: ApiError) -> impl Future<Output = ApiError> + Send {
        std::future::ready(error)
    }
}

pub enum Event<'a> {
    ListBegan,
    Listed(&'a Header<'a>, &'a [u8]),
    /// Every scope has been listed in full, at these revisions.
    ListEnded(Vec<(String, u64)>),
    Applied {
        scope: &'a str,
        header: &'a Header<'a>,
        json: &'a [u8],
    },
    Deleted {
        scope: &'a str,
        header: &'a Header<'a>,
    },
    /// The state has changed from the first of these to the second.
    StateChanged(&'a WatchState, &'a WatchState),
    /// The kind is missing as before. It may have come and gone between two tries, and been written to meanwhile.
    StillNotServed,
}

pub trait Store: Send + Sync + 'static {
    fn handle(&self, event: Event);
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WatchState {
    /// A list is under way or due, for the first time or after an interruption.
    Syncing,
    Synced,
    /// The watch cannot be kept. The informer goes on trying.
    Failed(ApiError),
}

/// Orders the start of a request against the start of a list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Moment(u64);

impl Moment {
    /// Each is later than all before it.
    pub fn now() -> Self {
        static CLOCK: AtomicU64 = AtomicU64::new(1);
        Self(CLOCK.fetch_add(1, Ordering::Relaxed))
    }
}

/// Dropping it ends its watches.
pub struct Informer<S> {
    shared: Arc<Shared<S>>,
    _task: AbortOnDropHandle<()>,
}

struct Shared<S> {
    store: S,
    state: watch::Sender<WatchState>,
    /// This is signalled with every change of state, so that one receiver can follow many informers.
    changes: watch::Sender<()>,
    relist: Notify,
    stats: WatchStats,
}

impl<S: Store> Informer<S> {
    pub fn start(source: impl ListWatch, store: S, stats: WatchStats, changes: watch::Sender<()>) -> Self {
        let state = watch::Sender::new(WatchState::Syncing);
        let shared = Arc::new(Shared { store, state, changes, relist: Notify::new(), stats });
        Self { _task: AbortOnDropHandle::new(tokio::spawn(run::run(source, shared.clone()))), shared }
    }

    pub fn store(&self) -> &S {
        &self.shared.store
    }

    pub fn state(&self) -> WatchState {
        self.shared.state.borrow().clone()
    }

    /// Waits for a list that is under way or due. Each request has a deadline, so this ends.
    pub async fn synced(&self) -> Result<(), ApiError> {
        // The sender is part of `self`, so the channel cannot close.
        let mut states = self.shared.state.subscribe();
        match states.wait_for(|state| *state != WatchState::Syncing).await.as_deref() {
            Ok(WatchState::Failed(error)) => Err(error.clone()),
            _ => Ok(()),
        }
    }

    /// Lists again, for a store that now wants objects which it has passed over.
    pub fn relist(&self) {
        self.shared.relist.notify_one();
        self.shared.interrupt();
    }
}

impl<S: Store> Shared<S> {
    fn set_state(&self, state: WatchState) {
        let before = self.state.borrow().clone();
        if before != state {
            // The store hears first, so that no reader is let in to what it is about to drop.
            self.store.handle(Event::StateChanged(&before, &state));
            self.state.send_replace(state);
            self.changes.send_replace(());
        } else if matches!(&state, WatchState::Failed(error) if error.is_not_served()) {
            self.store.handle(Event::StillNotServed);
        }
    }

    /// A failure stands until the informer has recovered from it.
    fn interrupt(&self) {
        if *self.state.borrow() == WatchState::Synced {
            self.set_state(WatchState::Syncing);
        }
    }
}
