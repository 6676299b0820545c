//! Whether this process may run passes, and its campaign for the Lease.

use std::task::Poll;
use std::time::Duration;

use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tracing::warn;

use crate::cluster::{Lease, WriteFence};
use crate::object::ApiError;

const RELEASE_TIMEOUT: Duration = Duration::from_secs(1);

/// It counts the elections that this process has won. A process that runs alone stays in the first term.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Term(u64);

impl Term {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

#[derive(Clone)]
pub struct Leadership {
    pub fence: WriteFence,
    elected: watch::Sender<Term>,
    /// The last term for which the rules were made to match those that the leader before had run.
    prepared: watch::Sender<Term>,
}

impl Leadership {
    pub fn new(fence: WriteFence) -> Self {
        Self { fence, elected: watch::Sender::default(), prepared: watch::Sender::default() }
    }

    /// Tells of each election from now on.
    pub fn elections(&self) -> watch::Receiver<Term> {
        let mut elections = self.elected.subscribe();
        if *elections.borrow() != *self.prepared.borrow() {
            elections.mark_changed();
        }
        elections
    }

    pub fn prepare(&self, term: Term) {
        self.prepared.send_replace(term);
    }

    /// The term in which passes may run just now.
    pub fn term(&self) -> Option<Term> {
        // The fence is read first, because an election begins its term before it opens the fence.
        let term = self.fence.is_open().then(|| *self.elected.borrow())?;
        (term == *self.prepared.borrow()).then_some(term)
    }

    pub async fn leading(&self) -> Term {
        let mut prepared = self.prepared.subscribe();
        loop {
            self.fence.opened().await;
            if let Some(term) = self.term() {
                return term;
            }
            // The sender is part of `self`, so the channel cannot close.
            _ = prepared.wait_for(|prepared| *prepared == *self.elected.borrow()).await;
        }
    }

    /// Drops the work as soon as it wakes to find the term over, so that a call that was still connecting or
    /// waiting its turn is never sent.
    pub async fn during<T>(&self, term: Term, work: impl Future<Output = T>) -> Option<T> {
        let mut work = Box::pin(work);
        std::future::poll_fn(|context| match self.term() == Some(term) {
            true => work.as_mut().poll(context).map(Some),
            false => Poll::Ready(None),
        })
        .await
    }

    pub fn campaign(&self, mut lease: Lease) -> Election {
        let ((resign, resigned), (fail, failed)) = (oneshot::channel(), oneshot::channel());
        let elected = self.elected.clone();
        let on_elected = move || elected.send_modify(|term| *term = term.next());
        let task = tokio::spawn(async move {
            tokio::select! {
                error = lease.contend(on_elected) => drop(fail.send(error)),
                _ = resigned => {
                    if let Err(error) = lease.release().await {
                        warn!(%error, "cannot release the lease; it will run out");
                    }
                }
            }
        });
        Election { task, resign, failed }
    }
}

pub struct Election {
    /// It is a task of its own, so that the Lease is still renewed while passes drain.
    task: JoinHandle<()>,
    resign: oneshot::Sender<()>,
    failed: oneshot::Receiver<ApiError>,
}

impl Election {
    /// Ends only if the Lease cannot be used at all.
    pub async fn failure(&mut self) -> ApiError {
        let panicked = |_| ApiError::internal("the election panicked, which is a defect in krule");
        (&mut self.failed).await.unwrap_or_else(panicked)
    }

    pub async fn resign(self) {
        _ = self.resign.send(());
        _ = timeout(RELEASE_TIMEOUT, self.task).await;
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::time::Instant;

    use super::*;

    fn elect(leadership: &Leadership) -> Term {
        leadership.elected.send_modify(|term| *term = term.next());
        leadership.fence.open_until(Instant::now() + Duration::from_secs(10));
        *leadership.elected.borrow()
    }

    #[tokio::test(start_paused = true)]
    async fn work_begins_once_its_term_is_prepared_and_never_runs_in_another() {
        let leadership = Leadership::new(WriteFence::closed());
        let first = elect(&leadership);
        assert!(leadership.elections().has_changed().unwrap());
        assert_eq!(leadership.leading().now_or_never(), None);
        leadership.prepare(first);
        assert_eq!(leadership.leading().await, first);

        let (wake, woken) = oneshot::channel();
        let mut work = Box::pin(leadership.during(first, woken));
        assert!((&mut work).now_or_never().is_none());
        let second = elect(&leadership);
        leadership.prepare(second);
        wake.send(()).unwrap();
        assert!(work.await.is_none());

        tokio::time::advance(Duration::from_secs(10)).await;
        assert_eq!(leadership.term(), None);
    }
}
