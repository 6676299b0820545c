//! These run with no server, on a paused clock.

mod model;
mod server;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};

use super::cache::{Cache, SubscriberId};
use super::index::Index;
use super::pool::{Fetch, Pool};
use super::*;
use crate::object::{ErrorClass, Footprint, Kind, ObjectKey, Query};
use server::{Server, WATCH_TIMEOUT};

const MINUTE: Duration = Duration::from_secs(60);

/// The parents that an informer has said something about.
#[derive(Default)]
struct Told(Mutex<BTreeSet<Name>>);

impl EventHandler for Told {
    fn wake(&self, parent: &Name, _: Priority, _: u64) {
        self.0.lock().insert(parent.clone());
    }

    fn lose(&self, parent: &Name) {
        self.0.lock().insert(parent.clone());
    }

    fn wake_all(&self) {}
}

impl Told {
    fn take(&self) -> BTreeSet<Name> {
        std::mem::take(&mut self.0.lock())
    }
}

fn key(name: &Name) -> ObjectKey {
    ObjectKey { kind: Kind::new("v1", "Pod"), name: name.clone() }
}

fn start<S: Store>(server: &Server, store: S) -> Arc<Informer<S>> {
    Arc::new(Informer::start(server.clone(), store, WatchStats::default(), watch::Sender::default()))
}

type Parents = Informer<Mutex<Cache>>;

fn parents(server: &Server) -> Arc<Parents> {
    start(server, Mutex::new(Cache::new(Role::Parents, Default::default(), None)))
}

impl Parents {
    fn subscribe(&self, selector: &str, told: &Arc<Told>) -> SubscriberId {
        let selector = if selector.is_empty() { Default::default() } else { selector.parse().unwrap() };
        let subscriber = Subscriber::new(vec!["rule".into()], selector, Arc::<Told>::downgrade(told));
        let (id, needs_list) = self.store().lock().subscribe(subscriber);
        if needs_list {
            self.relist();
        }
        id
    }

    fn get(&self, name: &Name) -> Option<Value> {
        let packed = self.store().lock().get(name)?;
        Some(serde_json::from_slice(&packed.json().unwrap()).unwrap())
    }

    /// Gives the states that it goes through in this time.
    async fn states_during(&self, time: Duration) -> Vec<WatchState> {
        let (mut states, mut seen) = (self.shared.state.subscribe(), Vec::new());
        let follow = async {
            while states.changed().await.is_ok() {
                seen.push(states.borrow().clone());
            }
        };
        _ = timeout(time, follow).await;
        seen
    }
}

/// Its reads take this long to begin.
fn pool(server: &Server, delay: Duration) -> Arc<Pool> {
    let server = server.clone();
    let fetch: Fetch = Box::new(move |pool, query, only| {
        let server = server.clone();
        Box::pin(async move {
            sleep(delay).await;
            let epoch = server.etcd().epoch;
            server.travel(epoch).await?;
            let mut found = server.etcd().objects();
            server::lag().await;
            found.retain(|name, object| match &only {
                Some(only) => name == only,
                None => query.matches(&object.clone().into()),
            });
            found.values().map(|object| pool.hold(object.to_string().as_bytes())).collect()
        })
    });
    Pool::new(key(&"a".into()).kind, Default::default(), fetch)
}

fn reader(told: &Arc<Told>, parent: &str, field: Option<&[&str]>) -> Dependent {
    let footprint = field.map(|keys| Footprint([keys.iter().map(|key| (*key).into()).collect()].into()));
    Dependent {
        handler: Arc::<Told>::downgrade(told),
        parent: parent.into(),
        footprint: footprint.map(Arc::new),
    }
}

async fn synced_parents() -> (Server, Arc<Parents>) {
    fastrand::seed(1);
    let server = Server::default();
    let informer = parents(&server);
    informer.synced().await.unwrap();
    sleep(WATCH_TIMEOUT).await;
    (server, informer)
}

#[tokio::test(start_paused = true)]
async fn watches_that_end_on_time_are_resumed_with_no_list() {
    let (server, informer) = synced_parents().await;
    assert_eq!(informer.states_during(MINUTE).await, []);
    assert_eq!(server.etcd().lists, 1);
}

#[tokio::test(start_paused = true)]
async fn a_cut_connection_costs_one_list_and_fails_no_reader() {
    let (server, informer) = synced_parents().await;
    server.etcd().epoch += 1;
    assert_eq!(informer.states_during(MINUTE).await, [WatchState::Syncing, WatchState::Synced]);
    assert_eq!(server.etcd().lists, 2);
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_waited_out_for_ten_seconds_and_a_refusal_not_at_all() {
    let forbidden = ApiError::new(ErrorClass::Forbidden, "no");
    for (fault, seconds) in
        [(ApiError::unavailable("down"), 10..15), (forbidden, 0..1), (ApiError::unauthorized("no"), 0..1)]
    {
        let (server, informer) = synced_parents().await;
        server.etcd().list_fault = Some(fault.clone());
        server.etcd().epoch += 1;
        let began = Instant::now();
        informer.shared.state.subscribe().changed().await.unwrap();
        assert_eq!(informer.synced().await, Err(fault));
        assert!(seconds.contains(&began.elapsed().as_secs()), "{:?}", began.elapsed());
        server.etcd().list_fault = None;
        assert_eq!(informer.states_during(MINUTE).await, [WatchState::Synced]);
    }
}

#[tokio::test(start_paused = true)]
async fn lists_that_work_do_not_hide_a_watch_that_is_refused() {
    let ((server, informer), fault) = (synced_parents().await, ApiError::new(ErrorClass::Forbidden, "no"));
    server.etcd().watch_fault = Some(fault.clone());
    assert_eq!(informer.states_during(MINUTE * 10).await, [WatchState::Failed(fault)]);
    assert!((40..70).contains(&server.etcd().lists), "they back off");
}

#[tokio::test(start_paused = true)]
async fn a_wider_subscriber_costs_one_list_and_takes_its_objects_with_it() {
    let (server, told, [a, b]) = (Server::default(), Arc::default(), ["n/a", "n/b"].map(Name::from));
    server.etcd().put(&a, "a");
    server.etcd().put(&b, "b");
    let informer = parents(&server);
    informer.subscribe("tier=a", &told);
    informer.synced().await.unwrap();
    assert!(informer.get(&a).is_some() && informer.get(&b).is_none());

    let mut wide = Vec::new();
    for _ in 0..2 {
        wide.push(informer.subscribe("", &told));
        informer.synced().await.unwrap();
        assert!(informer.get(&b).is_some());
    }
    wide.into_iter().for_each(|id| informer.store().lock().unsubscribe(id));
    assert!(informer.get(&a).is_some() && informer.get(&b).is_none());
    assert_eq!(server.etcd().lists, 2);
}

/// A heavy pass is not polled while it is planned on another thread.
#[tokio::test(start_paused = true)]
async fn a_reader_that_stands_still_holds_up_no_other_reader_of_the_same_lookup() {
    let (server, name) = (Server::default(), Name::from("n/shared"));
    server.etcd().put(&name, "a");
    let informer = start(&server, Index::default());
    informer.synced().await.unwrap();
    let pool = pool(&server, Duration::from_secs(1));
    let [heavy, light] = ["heavy", "light"].map(|parent| {
        let reader = reader(&Arc::default(), parent, None);
        Interest::new(&Query::one(&key(&name)), vec![informer.clone()], pool.clone(), reader)
    });
    let mut stalled = Box::pin(heavy.read(false));
    assert!((&mut stalled).now_or_never().is_none());
    let found = timeout(MINUTE, light.read(false)).await.unwrap().unwrap();
    assert_eq!(found.len(), 1);
    assert!(
        Arc::ptr_eq(&found, &stalled.now_or_never().unwrap().unwrap()),
        "they share a request and a list"
    );
}

/// Gives the parent's interest in `tier=a`, for one field, after `change` has overtaken the reply to its first list.
async fn overtaken_list(change: impl FnOnce(&mut server::Etcd)) -> (Interest, Arc<Told>) {
    let (server, told) = (Server::default(), Arc::<Told>::default());
    let member = server.etcd().put(&"n/member".into(), "a");
    let informer = start(&server, Index::default());
    informer.synced().await.unwrap();
    let (live, first) = (pool(&server, Duration::ZERO), Mutex::new(Some(member)));
    let fetch: Fetch = Box::new(move |pool, query, only| match first.lock().take() {
        Some(member) => Box::pin(async move {
            sleep(MINUTE).await;
            Ok(vec![pool.hold(member.to_string().as_bytes())?])
        }),
        None => live.fetch(&query, only),
    });
    let target = crate::object::Target::Selector("tier=a".parse().unwrap());
    let query = Query { target, ..Query::one(&key(&"n/member".into())) };
    let pool = Pool::new(query.kind.clone(), Default::default(), fetch);
    let interest =
        Interest::new(&query, vec![informer], pool, reader(&told, "p", Some(&["metadata", "labels"])));
    let (found, ()) = tokio::join!(biased; interest.read(false), async { change(&mut server.etcd()) });
    assert_eq!(found.unwrap().len(), 1);
    sleep(MINUTE).await;
    (interest, told)
}

#[tokio::test(start_paused = true)]
async fn a_change_during_a_list_wakes_its_reader_only_if_it_would_have_done_so_afterwards() {
    for (name, tier, is_woken, specs) in [
        ("n/stranger", "b", false, &[1][..]),
        ("n/member", "a", false, &[2]),
        ("n/member", "b", true, &[]),
        ("n/newcomer", "a", true, &[1, 2]),
    ] {
        let (interest, told) = overtaken_list(|etcd| _ = etcd.put(&name.into(), tier)).await;
        assert_eq!(!told.take().is_empty(), is_woken, "{name} in tier {tier}");
        let found = interest.read(false).await.unwrap();
        let found: Vec<_> = found.iter().map(|object| object.value()["spec"].as_u64().unwrap()).collect();
        assert_eq!(found, specs, "{name} in tier {tier}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_parent_that_our_own_write_has_unmatched_is_not_brought_back_by_an_earlier_event() {
    let (server, told, name) = (Server::default(), Arc::default(), Name::from("n/a"));
    server.etcd().put(&name, "a");
    let informer = parents(&server);
    informer.subscribe("tier=a", &told);
    informer.synced().await.unwrap();
    told.take();
    let [earlier, ours] = ["a", "b"].map(|tier| server.etcd().put(&name, tier).to_string());
    let header = |json| Header::parse(String::as_bytes(json)).unwrap();
    let object = serde_json::from_str::<Value>(&ours).unwrap().into();
    informer.store().lock().record(Moment::now(), &object, &header(&ours), ours.as_bytes());
    informer.store().handle(Event::Applied {
        scope: "",
        header: &header(&earlier),
        json: earlier.as_bytes(),
    });
    assert_eq!(informer.get(&name).unwrap()["metadata"]["labels"]["tier"], "b");
    sleep(MINUTE).await;
    assert_eq!(informer.get(&name), None);
}
