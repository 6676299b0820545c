//! Seeded runs in which lists, events and the replies to our own writes overtake one another, connections are
//! cut, and etcd goes back to an earlier revision.

use super::*;
use crate::driver::simulation::for_each_seed;

const NAMES: [&str; 4] = ["x/a", "x/b", "y/a", "y/b"];
const SEEDS: std::ops::Range<u64> = 0..400;
const STEPS: usize = 60;

struct Run {
    server: Server,
    informer: Arc<Parents>,
    told: Arc<Told>,
    /// What a reader has, who reads the cache only when it is told to.
    view: BTreeMap<Name, Value>,
    wider: Option<SubscriberId>,
}

fn any_name() -> Name {
    NAMES[fastrand::usize(..NAMES.len())].into()
}

fn any_tier() -> &'static str {
    if fastrand::u8(..4) == 0 { "b" } else { "a" }
}

fn revision(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}

/// Sends a write of our own, and records its reply, however late that is.
async fn write(
    server: Server,
    informer: Arc<Parents>,
    name: Name,
    is_deletion: bool,
) -> Result<(), ApiError> {
    let (began, epoch) = (Moment::now(), server.etcd().epoch);
    let was_synced = informer.state() == WatchState::Synced && server.has_noticed_cuts();
    server.travel(epoch).await?;
    let lists = server.etcd().lists;
    let reply = if is_deletion { server.etcd().delete(&name) } else { Some(server.etcd().put(&name, "a")) };
    let Some(reply) = reply else { return Ok(()) };
    server::lag().await;
    let json = reply.to_string();
    let header = Header::parse(json.as_bytes())?;
    match is_deletion {
        true => informer.store().lock().record_deletion(began, &name, &header.uid),
        false => informer.store().lock().record(began, &reply.clone().into(), &header, json.as_bytes()),
    }
    let is_last = |etcd: &server::Etcd| {
        let last = etcd.log.iter().rfind(|change| change.name == name);
        (etcd.epoch, etcd.lists) == (epoch, lists) && last.is_some_and(|last| last.object == reply)
    };
    if was_synced && !is_deletion && informer.state() == WatchState::Synced && is_last(&server.etcd()) {
        let has_listed = informer.store().lock().has_undone(&name, u64::MAX, began);
        assert!(
            has_listed || informer.get(&name) == Some(reply),
            "a pass could miss our own write to {name}"
        );
    }
    Ok(())
}

/// A parent that reads one lookup whenever it is woken. It keeps a field of each object, or with none, all of it.
struct Looker {
    query: Query,
    field: Option<&'static [&'static str]>,
    answer: Mutex<Vec<Value>>,
}

impl Looker {
    fn part_of(&self, object: &Value) -> Value {
        self.field.into_iter().flatten().fold(object, |value, key| &value[key]).clone()
    }

    async fn run(self: Arc<Self>, informer: Arc<Informer<Index>>, pool: Arc<Pool>) {
        let told = Arc::default();
        let interest = Interest::new(&self.query, vec![informer], pool, reader(&told, "p", self.field));
        loop {
            let Ok(found) = interest.read(fastrand::u8(..8) == 0).await else {
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            *self.answer.lock() = found.iter().map(|object| self.part_of(object.value())).collect();
            while told.take().is_empty() {
                sleep(Duration::from_millis(50)).await;
            }
        }
    }
}

/// Starts readers of one object and of a selector, for the whole of each object and for a field.
fn lookers(server: Server) -> Vec<Arc<Looker>> {
    let (informer, pool) = (start(&server, Index::default()), pool(&server, Duration::ZERO));
    let one = Query::one(&key(&any_name()));
    let selection = |selector: &str| Query {
        namespace: String::new(),
        target: crate::object::Target::Selector(selector.parse().unwrap()),
        ..one.clone()
    };
    let mut lookers = Vec::new();
    for query in [selection("tier"), selection("tier=a"), one.clone()] {
        for field in [None, Some(&["metadata", "labels"][..]), Some(&["metadata", "name"][..])] {
            let looker = Arc::new(Looker { query: query.clone(), field, answer: Mutex::default() });
            tokio::spawn(looker.clone().run(informer.clone(), pool.clone()));
            lookers.push(looker);
        }
    }
    lookers
}

impl Run {
    fn act(&mut self, writes: &mut tokio::task::JoinSet<Result<(), ApiError>>) {
        let (name, mut etcd) = (any_name(), self.server.etcd());
        match fastrand::u8(..40) {
            0..12 => _ = etcd.put(&name, any_tier()),
            12..16 => _ = etcd.delete(&name),
            choice @ 16..34 => {
                _ = writes.spawn(write(self.server.clone(), self.informer.clone(), name, choice > 29))
            }
            34 => etcd.epoch += 1,
            35..38 => etcd.restore(fastrand::usize(1..8), fastrand::bool()),
            _ => match self.wider.take() {
                Some(id) => self.informer.store().lock().unsubscribe(id),
                None => self.wider = Some(self.informer.subscribe("", &Arc::default())),
            },
        }
    }

    fn read(&mut self) {
        if self.informer.state() != WatchState::Synced || !self.server.has_noticed_cuts() {
            return;
        }
        let etcd = self.server.etcd();
        for name in self.told.take() {
            match self.informer.get(&name).filter(|object| object["metadata"]["labels"]["tier"] == "a") {
                Some(object) => self.view.insert(name, object),
                None => self.view.remove(&name),
            };
        }
        for object in NAMES.into_iter().filter_map(|name| self.informer.get(&name.into())) {
            let has_happened = etcd.log.iter().any(|change| change.object == object);
            assert!(has_happened, "revision {} was undone, and is still served", revision(&object));
        }
    }
}

async fn run(seed: u64) {
    fastrand::seed(seed);
    let (server, told) = (Server::default(), Arc::default());
    if fastrand::bool() {
        server.etcd().namespaces = vec!["x".into(), "y".into()];
    }
    let informer = parents(&server);
    informer.subscribe("tier=a", &told);
    let lookers = lookers(server.for_another_client());
    let (mut run, mut writes) =
        (Run { server, informer, told, view: BTreeMap::new(), wider: None }, Default::default());
    for _ in 0..STEPS {
        run.act(&mut writes);
        server::lag().await;
        run.read();
    }
    writes.join_all().await;
    sleep(MINUTE / 2).await;
    assert_eq!(run.informer.state(), WatchState::Synced);
    run.wider.take().into_iter().for_each(|id| run.informer.store().lock().unsubscribe(id));
    run.read();

    let mut wanted = run.server.etcd().objects();
    for looker in lookers {
        let found = wanted.values().filter(|object| looker.query.matches(&(*object).clone().into()));
        let found: Vec<Value> = found.map(|object| looker.part_of(object)).collect();
        assert_eq!(*looker.answer.lock(), found, "{:?} of {:?} is stale", looker.field, looker.query);
    }
    wanted.retain(|_, object| object["metadata"]["labels"]["tier"] == "a");
    let cached =
        NAMES.map(Name::from).into_iter().filter_map(|name| Some((name.clone(), run.informer.get(&name)?)));
    assert_eq!(cached.collect::<BTreeMap<_, _>>(), wanted, "the cache is wrong");
    assert_eq!(run.view, wanted, "the subscriber has missed a change");
}

#[test]
fn the_cache_and_its_readers_follow_the_server_through_any_order_of_arrival() {
    for_each_seed(SEEDS, |seed| {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| runtime.block_on(run(seed))));
        outcome.map_err(|_| format!("KRULE_SEEDS={seed}..{}", seed + 1))
    });
}
