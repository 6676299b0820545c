//! The four bundled rules and 500 parents for ten minutes, with churn, reloads, `kill -9` and restarts of
//! the API server. `docs/guarantees.md` has the command.

mod fleet;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::standins::aws;
use crate::support::*;
use fleet::Fleet;

const ROUNDS: usize = 10;
/// After these, one process has to last, so that a leak in it shows.
const ROUNDS_WITH_KILLS: usize = 4;
const CHANGES_PER_SECOND: u32 = 5;

/// What the engine holds at rest.
#[derive(Clone, Copy, Debug)]
struct Footprint {
    kibibytes: u64,
    tasks: u64,
    sockets: u64,
}

impl Footprint {
    fn of(engine: &Engine) -> Self {
        let metrics = engine.get("/metrics").ok();
        let tasks = metrics.as_str().unwrap().lines().find_map(|line| line.strip_prefix("krule_tasks "));
        let files = std::fs::read_dir(format!("/proc/{}/fd", engine.process().id())).unwrap();
        let targets = files.filter_map(|file| std::fs::read_link(file.ok()?.path()).ok());
        Self {
            kibibytes: engine.process().memory() >> 10,
            tasks: tasks.unwrap().parse().unwrap(),
            sockets: targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count() as u64,
        }
    }
}

#[test]
#[ignore = "takes ten minutes"]
fn nothing_is_lost_doubled_or_leaked() {
    let seconds = std::env::var("KRULE_SOAK_SECONDS").map_or(600, |seconds| seconds.parse().unwrap());
    let (round_time, audit) =
        (Duration::from_secs(seconds) / ROUNDS as u32, tempfile::NamedTempFile::new().unwrap());
    let t = Test::private_with(Options {
        audit_log: Some(audit.path().into()),
        controllers: Controllers::Housekeeping,
        ..Options::default()
    });
    let mut fleet = Fleet::new(&t);
    let mut builder = t.engine().direct().all_namespaces().args(&["--allow-calls", "127.0.0.1"]);
    for rule in ["nats", "cert-manager", "frp", "drainer"] {
        builder = builder.rule_file(format!("rules/{rule}.yaml"));
    }
    for setting in ["nats.namespace=$NS", "cert-manager.namespace=$NS", "frp.interval=10s", "drainer.poll=5s"]
    {
        builder = builder.set(setting);
    }
    let mut engine = builder
        .set(&format!("drainer.endpoint={}", fleet.aws.endpoint()))
        .set(&format!("drainer.region={}", aws::REGION))
        .env("AWS_ACCESS_KEY_ID", aws::KEY_ID)
        .env("AWS_SECRET_ACCESS_KEY", aws::SECRET)
        .start();
    fleet.wait_converged();
    let (tokens, uids) = (fleet.tokens(), fleet.untouched_uids());

    let mut footprints = Vec::new();
    for round in 0..ROUNDS {
        let mut upsets = vec![Upset::Reload, Upset::BreakAndMend, Upset::RestartApiServer];
        upsets.extend([Upset::Kill; 3].iter().filter(|_| round < ROUNDS_WITH_KILLS));
        upsets.rotate_left(round % 3);
        for upset in &upsets {
            let until = Instant::now() + round_time / upsets.len() as u32;
            upset.strike(&t, &mut engine, &mut fleet);
            while Instant::now() < until {
                fleet.churn();
                std::thread::sleep(Duration::from_secs(1) / CHANGES_PER_SECOND);
            }
        }
        fleet.wait_converged();
        assert!(fleet.tokens() == tokens, "a token changed");
        assert!(fleet.untouched_uids() == uids, "a child was replaced");
        eventually("the engine to be idle", || engine.get("/rules").ok()["idle"] == true);
        footprints.push(Footprint::of(&engine));
        println!("round {round}, {} changes so far: {:?}", fleet.changes, footprints[round]);
    }

    check_audit_log(&std::fs::read_to_string(audit.path()).unwrap(), &fleet);
    let (early, late) = footprints[ROUNDS_WITH_KILLS..].split_at((ROUNDS - ROUNDS_WITH_KILLS) / 2);
    // Idle connections come and go, each with a task, so for those only a rise of the whole range counts.
    let stays_in_range =
        |read: fn(&Footprint) -> u64| late.iter().map(read).min() <= early.iter().map(read).max();
    assert!(stays_in_range(|at| at.tasks) && stays_in_range(|at| at.sockets), "{footprints:#?}");
    // Their buffers only ever add, so a leak shows in the lowest reading.
    let memory = |rounds: &[Footprint]| rounds.iter().map(|at| at.kibibytes).min().unwrap();
    assert!(memory(late) * 100 <= memory(early) * 105, "memory grows: {footprints:#?}");
}

#[derive(Clone, Copy)]
enum Upset {
    Reload,
    BreakAndMend,
    RestartApiServer,
    Kill,
}

impl Upset {
    fn strike(self, t: &Test, engine: &mut Engine, fleet: &mut Fleet) {
        match self {
            Self::Reload => {
                let line = |retries| format!("connect_retries: {retries}");
                engine.edit_rule("nats", &line(fleet.retries), &line(fleet.retries + 1));
                fleet.retries += 1;
            }
            Self::BreakAndMend => {
                let good = std::fs::read_to_string(engine.rule_path("drainer")).unwrap();
                engine.reload("drainer", good.replace("vars.wanted", "vars.wnted"));
                engine.reload("drainer", good);
            }
            Self::RestartApiServer => {
                t.restart_api_server();
                // The garbage collector's own watches would back off for minutes after so many restarts.
                t.collect_garbage();
            }
            Self::Kill => {
                // In the middle of the work that these cause.
                (0..10).for_each(|_| fleet.churn());
                engine.start();
            }
        }
    }
}

/// The engine may delete only a DrainerConfig whose drain has ended, and make each only once.
fn check_audit_log(log: &str, fleet: &Fleet) {
    let requests = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let ours = requests
        .filter(|request| request["userAgent"].as_str().is_some_and(|agent| agent.starts_with("krule/")));
    let (mut total, mut deletions, mut creations) = (0, 0, HashMap::<String, usize>::new());
    for request in ours {
        let (name, is_drain) =
            (&request["objectRef"]["name"], request["objectRef"]["resource"] == "drainerconfigs");
        total += 1;
        if request["verb"] == "delete" {
            let at: jiff::Timestamp = request["requestReceivedTimestamp"].as_str().unwrap().parse().unwrap();
            let drained = fleet.drained.get(name.as_str().unwrap());
            assert!(is_drain && drained.is_some_and(|drained| *drained < at), "a wrong deletion: {request}");
            deletions += 1;
        } else if is_drain && request["responseStatus"]["code"] == 201 {
            *creations.entry(name.to_string()).or_default() += 1;
        }
    }
    assert!(deletions > 0 && creations.values().all(|count| *count == 1), "{deletions} {creations:?}");
    println!("{total} requests, {} drains, {deletions} deletions", creations.len());
}
