//! The one list-and-watch loop.

use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{join_all, try_join_all};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::{Event, ListWatch, Shared, Store, WatchState};
use crate::cluster::back_off;
use crate::cluster::header::Header;
use crate::cluster::watch::WatchEvent;
use crate::object::{ApiError, ErrorClass, revision};

/// Readers wait this long for an informer that has worked, before a fault that may pass becomes theirs.
const GRACE: Duration = Duration::from_secs(10);
/// A watch that has lasted this long shows that the trouble before it is over.
const STEADY: Duration = Duration::from_millis(800);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(4);
/// Where lists work and watches do not, each try costs the server a whole list.
const LONGEST_RELIST: Duration = Duration::from_secs(15);

/// How far one try got.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Began,
    Listed,
    Watching,
    Steady,
}

/// The failures since the last steady watch.
#[derive(Clone, Copy)]
struct Trouble {
    failures: u32,
    last_stage: Stage,
    grace_ends: Instant,
}

pub(super) async fn run(source: impl ListWatch, informer: Arc<Shared<impl Store>>) {
    let mut trouble: Option<Trouble> = None;
    loop {
        let mut stage = Stage::Began;
        let attempt =
            AssertUnwindSafe(list_and_watch(&source, &informer, trouble, &mut stage)).catch_unwind();
        let error = tokio::select! {
            biased;
            () = informer.relist.notified() => None,
            ended = attempt => Some(match ended {
                Ok(Err(error)) => error,
                Err(_) => ApiError::internal("the informer panicked, which is a defect in krule"),
            }),
        };
        informer.interrupt();
        trouble.take_if(|_| stage == Stage::Steady);
        let Some(error) = error else { continue };
        let error = source.diagnose(error).await;
        if error.class != ErrorClass::Expired {
            informer.stats.fail(&error.reason);
        }
        let grace = if stage == Stage::Began { Duration::ZERO } else { GRACE };
        let Trouble { failures, grace_ends, .. } = *trouble.insert(Trouble {
            failures: trouble.map_or(1, |trouble| trouble.failures.saturating_add(1)),
            last_stage: stage,
            grace_ends: trouble.map_or(Instant::now() + grace, |trouble| trouble.grace_ends),
        });
        let has_failed = matches!(*informer.state.borrow(), WatchState::Failed(_));
        if has_failed || !error.is_inconclusive() || error.is_unauthorized() || Instant::now() >= grace_ends {
            informer.set_state(WatchState::Failed(error));
        }
        let longest = if stage == Stage::Began { LONGEST_RETRY } else { LONGEST_RELIST };
        sleep(back_off(failures, FIRST_RETRY, longest)).await;
    }
}

async fn list_and_watch(
    source: &impl ListWatch,
    informer: &Shared<impl Store>,
    trouble: Option<Trouble>,
    stage: &mut Stage,
) -> Result<Infallible, ApiError> {
    let scopes = source.scopes().await?;
    informer.store.handle(Event::ListBegan);
    let listed =
        |json: &[u8]| Header::parse(json).map(|header| informer.store.handle(Event::Listed(&header, json)));
    let versions = try_join_all(scopes.iter().map(|scope| source.list(scope, listed))).await?;
    let revisions = scopes.iter().cloned().zip(versions.iter().map(|version| revision(version)));
    informer.store.handle(Event::ListEnded(revisions.collect()));
    informer.stats.lists.inc();
    *stage = Stage::Listed;

    let opened: Vec<Notify> = scopes.iter().map(|_| Notify::new()).collect();
    let watches = scopes.iter().zip(versions).zip(&opened);
    let watches =
        watches.map(|((scope, version), opened)| keep_watching(source, informer, scope, version, opened));
    // A list that works proves little if the watch after it failed last time, so recovery waits for more.
    let proof = match (trouble, &*informer.state.borrow()) {
        (None, _) => Stage::Listed,
        (Some(Trouble { last_stage: Stage::Watching, .. }), WatchState::Failed(_)) => Stage::Steady,
        (Some(_), _) => Stage::Watching,
    };
    let mut reach = |reached| {
        *stage = reached;
        if reached == proof {
            informer.set_state(WatchState::Synced);
        }
    };
    let recover = async {
        reach(Stage::Listed);
        join_all(opened.iter().map(Notify::notified)).await;
        reach(Stage::Watching);
        sleep(STEADY).await;
        reach(Stage::Steady);
        std::future::pending().await
    };
    tokio::select! {
        biased;
        Err(error) = try_join_all(watches) => Err(error),
        never = recover => Ok(never),
    }
}

async fn keep_watching(
    source: &impl ListWatch,
    informer: &Shared<impl Store>,
    scope: &str,
    mut version: String,
    opened: &Notify,
) -> Result<Infallible, ApiError> {
    let deliver = |event: Event| {
        informer.stats.events.inc();
        informer.store.handle(event);
    };
    loop {
        let (started, from) = (Instant::now(), version.clone());
        let take = |event: WatchEvent| {
            let header = match event {
                WatchEvent::Opened => return opened.notify_one(),
                WatchEvent::Bookmark(header) => header,
                WatchEvent::Applied(header, json) => {
                    deliver(Event::Applied { scope, header, json });
                    header
                }
                WatchEvent::Deleted(header) => {
                    deliver(Event::Deleted { scope, header });
                    header
                }
            };
            (*header.resource_version).clone_into(&mut version);
        };
        source.watch(scope, &from, take).await?;
        // A server that shuts down ends its watches in good order, but early.
        if started.elapsed() < source.timeout() / 20 * 19 {
            return Err(ApiError::new(ErrorClass::Expired, "the API server ends the watch before its time"));
        }
    }
}
