//! Long planning is done on threads of its own, so that no other parent waits for it.

use futures::{Stream, StreamExt};
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::{Semaphore, SemaphorePermit};

/// A pass may do this much work on the thread that it shares with the others. It takes about a millisecond.
pub const INLINE_WORK: usize = 50_000;

/// Each offloaded plan may hold tens of MiB, so few run at once.
static TURNS: Semaphore = Semaphore::const_new(2);

pub struct Turn {
    _permit: Option<SemaphorePermit<'static>>,
}

async fn turn() -> Turn {
    Turn { _permit: TURNS.acquire().await.ok() }
}

/// Waits for a turn while the pass's effects go on, since one of those may hold what other parents wait for.
pub async fn turn_beside<T>(effects: &mut (impl Stream<Item = T> + Unpin), mut take: impl FnMut(T)) -> Turn {
    let mut turn = std::pin::pin!(turn());
    loop {
        tokio::select! {
            biased;
            turn = &mut turn => return turn,
            Some(finished) = effects.next() => take(finished),
        }
    }
}

impl Turn {
    pub fn run<T>(self, work: impl FnOnce() -> T) -> T {
        match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
            Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
            _ => work(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    #[tokio::test]
    async fn effects_go_on_while_a_pass_waits_for_its_turn() {
        let mut others = Some(super::TURNS.acquire_many(2).await.unwrap());
        let mut effects = futures::stream::iter([()]);
        let turn = super::turn_beside(&mut effects, |()| others = None);
        assert!(tokio::time::timeout(Duration::from_secs(60), turn).await.is_ok());
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn other_tasks_run_beside_offloaded_work() {
        let offloaded = tokio::spawn(async {
            let turn = super::turn().await;
            let (sender, receiver) = std::sync::mpsc::channel();
            tokio::spawn(async move { sender.send(()) });
            turn.run(|| receiver.recv_timeout(Duration::from_secs(60)))
        });
        assert_eq!(offloaded.await.unwrap(), Ok(()));
    }
}
