//! Long planning is done on threads of its own, so that no other parent waits for it.

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::{Semaphore, SemaphorePermit};

/// A pass may do this much work on the thread that it shares with the others. It takes about a millisecond.
pub const INLINE_WORK: usize = 50_000;

/// Each offloaded plan may hold tens of MiB, so few run at once.
static TURNS: Semaphore = Semaphore::const_new(2);

pub struct Turn {
    _permit: Option<SemaphorePermit<'static>>,
}

pub async fn turn() -> Turn {
    Turn { _permit: TURNS.acquire().await.ok() }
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
