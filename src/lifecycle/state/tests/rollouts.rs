//! Seeded roll-outs by two replicas that share a file, a Lease and a ConfigMap. Edits, verdicts, passes, saves,
//! elections, crashes, and parents that come and go, are in any order.

use std::collections::HashSet;

use fastrand::Rng;

use super::*;
use crate::controller::Proposal;
use crate::object::{Name, Object};
use crate::rollout::tests::{Health, observation, parent};
use crate::rollout::{Pacer, PacerAction};

const SEEDS: std::ops::Range<u64> = 0..150;
const STEPS: usize = 600;
const ROLLOUTS: [&str; 3] = ["{}", "{onFailure: rollBack}", "{first: [{tier: dev}], maxBatch: 3}"];

struct Parent {
    object: Arc<Object>,
    /// It fails under every version.
    is_broken: bool,
    /// This is the version that its child was last made from, and how many passes that child still needs.
    applied: (String, u8),
    /// It has been healthy ever since the last edit.
    is_sound: bool,
    is_harmed: bool,
}

struct Replica {
    state: State,
    plan: Option<Arc<Plan>>,
    pacer: Option<Pacer>,
    has_proposed: bool,
    case: Option<JudgeRequest>,
    archive: Option<Arc<Archive>>,
    /// These events are on their way to the supervisor.
    inbox: Vec<Event>,
    term: Term,
    prepared: Term,
}

struct World {
    rng: Rng,
    now: Instant,
    file: Entry,
    edits: usize,
    has_resumed: bool,
    /// This has every plan that was ever saved.
    saved: Vec<Arc<Plan>>,
    parents: Vec<Parent>,
    created: usize,
    replicas: [Option<Replica>; 2],
    leader: Option<usize>,
    halts: usize,
}

/// A process that reads the state gets versions and progress of its own.
fn read_back(plan: &Plan) -> Plan {
    let load = |rule: &Arc<Rule>| {
        files::load_bytes(&rule.source.name, rule.source.text.as_bytes(), &[]).rules.remove(0)
    };
    let progress = serde_json::from_str(&serde_json::to_string(&plan.progress).unwrap()).unwrap();
    Plan::resumed_from(plan.older.iter().map(load).collect(), load(&plan.newest), progress).unwrap()
}

impl World {
    fn restored(&self) -> Vec<Plan> {
        self.saved.last().map(|plan| read_back(plan)).into_iter().collect()
    }

    fn listing(&self) -> Event {
        Event::Listed { listing: Listing(vec![self.file.clone()]), began: self.now }
    }

    fn send(&mut self, at: usize, event: Event) {
        let mut restored = matches!(event, Event::Elected(_)).then(|| self.restored());
        let mut listing = Some(self.listing());
        let Some(replica) = &mut self.replicas[at] else { return };
        for command in replica.state.step(event, self.now) {
            match command {
                Command::List => replica.inbox.extend(listing.take()),
                Command::Judge(case) => replica.case = Some(case),
                Command::Withdraw(_) => replica.case = None,
                Command::Start(plan) | Command::Pace(plan) => {
                    replica.pacer.take_if(|pacer| !Arc::ptr_eq(&pacer.plan().newest, &plan.newest));
                    replica.pacer.iter_mut().for_each(|pacer| _ = pacer.follow(plan.clone()));
                    (replica.plan, replica.has_proposed) = (Some(plan), false);
                }
                Command::Stop(_) | Command::Suspend(_) => (replica.plan, replica.pacer) = (None, None),
                Command::Restore(term) => {
                    replica.inbox.extend(restored.take().map(|saved| Event::Restored(term, saved)))
                }
                Command::Save(archive) => replica.archive = Some(archive),
                Command::Lead(term) => {
                    (replica.prepared, replica.pacer, replica.has_proposed) = (term, None, false)
                }
                Command::Report(_) => {}
                Command::GiveUp => panic!("no version is refused here"),
            }
        }
    }

    fn boot(&mut self, at: usize) {
        let (plan, pacer, has_proposed, case, archive, inbox, term, prepared) = Default::default();
        let state = State::new(self.restored(), self.now);
        self.replicas[at] =
            Some(Replica { state, plan, pacer, has_proposed, case, archive, inbox, term, prepared });
        self.leader.take_if(|leader| *leader == at);
        self.send(at, self.listing());
    }

    fn elect(&mut self, at: usize) {
        let replica = self.replicas[at].as_mut().unwrap();
        replica.term = replica.term.next();
        let event = Event::Elected(replica.term);
        self.leader = Some(at);
        self.send(at, event);
    }

    fn offer(&mut self, file: Entry) {
        (self.file, self.has_resumed) = (file, false);
        for parent in &mut self.parents {
            (parent.is_sound, parent.is_harmed) = (parent.health() == Health::Well, false);
        }
        (0..2).for_each(|at| self.send(at, self.listing()));
    }

    fn edit(&mut self, quality: &str) {
        self.edits += 1;
        let rollout = format!("rollout: {}", self.rng.choice(ROLLOUTS).unwrap());
        self.offer(file("a", "a", &format!("{quality}{}", self.edits), &rollout));
    }

    fn add_parent(&mut self, second: i64) {
        self.created += 1;
        let (object, is_broken) = (parent(self.created, second), self.rng.u8(..5) == 0);
        self.parents.push(Parent {
            object,
            is_broken,
            applied: Default::default(),
            is_sound: false,
            is_harmed: false,
        });
    }

    fn leading(&mut self) -> Option<&mut Replica> {
        self.replicas[self.leader?].as_mut().filter(|replica| replica.prepared == replica.term)
    }

    fn pass(&mut self, number: usize) {
        let Some(plan) = self.leading().and_then(|replica| replica.plan.clone()) else { return };
        let parent = &mut self.parents[number];
        let rule = plan.version_of(&parent.object);
        let was_saved = |saved: &Arc<Plan>| saved.version_of(&parent.object).version == rule.version;
        assert!(
            self.saved.is_empty() || self.saved.iter().rev().any(was_saved),
            "{} is ahead of its cursor",
            text(rule)
        );
        let is_changed = parent.applied.0 != text(rule);
        parent.applied =
            (text(rule), if is_changed { self.rng.u8(1..3) } else { parent.applied.1.saturating_sub(1) });
        let is_offered = self.file.loaded.rules[0].version == rule.version;
        parent.is_harmed |= parent.is_sound && is_offered && text(rule).starts_with("bad");
        parent.is_sound &= parent.health() == Health::Well;
        let (seen, now) = (observation(&parent.object, rule, is_changed, parent.health()), self.now);
        let harmed = self.parents.iter().filter(|parent| parent.is_harmed).count();
        assert!(harmed <= 1 || self.has_resumed, "{} has reached {harmed} healthy parents", text(rule));
        self.leading().unwrap().pacer.iter_mut().for_each(|pacer| pacer.see(seen.clone(), now));
    }

    fn pace(&mut self) {
        let (objects, now) =
            (self.parents.iter().map(|parent| parent.object.clone()).collect::<Vec<_>>(), self.now);
        let Some(replica) = self.leading().filter(|replica| !replica.has_proposed) else { return };
        let Some(basis) = replica.plan.clone().filter(|plan| plan.is_staged()) else { return };
        let pacer = replica.pacer.get_or_insert_with(|| Pacer::new(basis.clone(), Arc::default()));
        let names: HashSet<Name> = objects.iter().map(|object| object.name()).collect();
        pacer.take_census(names, |name| objects.iter().find(|object| object.name() == *name).cloned());
        if let PacerAction::Propose(next) = pacer.step(now) {
            replica.has_proposed = true;
            replica.inbox.push(Event::Proposed(Proposal { basis, next }));
        }
    }

    fn save(&mut self) {
        let Some(replica) = self.leading() else { return };
        let Some(archive) = replica.archive.take() else { return };
        replica.inbox.push(Event::Saved(archive.clone()));
        self.halts += archive.plans.iter().filter(|plan| plan.progress.halt.is_some()).count();
        self.saved.extend(archive.plans.iter().cloned());
    }

    fn deliver(&mut self, at: usize) {
        let replica = self.replicas[at].as_mut().unwrap();
        let verdict = Ok(Approval { is_noticeable: true });
        let event = match replica.inbox.is_empty() {
            true => replica.case.take().map(|case| Event::Judged { attempt: case.attempt, verdict }),
            false => Some(replica.inbox.remove(0)),
        };
        // A listing that was asked for is read when its turn comes, so it never undoes a later one.
        let event =
            event.map(|event| if matches!(event, Event::Listed { .. }) { self.listing() } else { event });
        event.into_iter().for_each(|event| self.send(at, event));
    }

    /// With no more faults, the offered version must reach every parent.
    fn settle(&mut self) {
        if self.leader.is_none() {
            self.elect(0);
        }
        let offered = text(&self.file.loaded.rules[0]);
        for _ in 0..150 {
            (0..2).for_each(|at| self.deliver(at));
            self.save();
            (0..self.parents.len()).for_each(|number| self.pass(number));
            self.pace();
            let is_saved =
                self.saved.last().is_some_and(|saved| !saved.is_staged() && text(&saved.newest) == offered);
            if is_saved && self.parents.iter().all(|parent| parent.applied == (offered.clone(), 0)) {
                return;
            }
        }
        panic!("{offered} has not reached all: {:?}", self.saved.last().unwrap().progress);
    }
}

impl Parent {
    fn health(&self) -> Health {
        match &self.applied {
            _ if self.is_broken => Health::Failing,
            (version, 0) if version.starts_with("good") => Health::Well,
            _ => Health::Sick,
        }
    }
}

/// Returns how often a halt was saved.
fn run(seed: u64) -> usize {
    let (edits, has_resumed, saved, parents, created, replicas, leader, halts) = Default::default();
    let (rng, now, file) = (Rng::with_seed(seed), Instant::now(), version("a", "good0"));
    let mut world =
        World { rng, now, file, edits, has_resumed, saved, parents, created, replicas, leader, halts };
    (0..12).for_each(|_| world.add_parent(0));
    (0..2).for_each(|at| world.boot(at));
    world.settle();
    for step in 1..=STEPS {
        let at = world.rng.usize(..2);
        world.now += Duration::from_millis(10);
        match world.rng.u8(..120) {
            0 => world.boot(at),
            1 | 2 => world.elect(at),
            _ if world.leader.is_none() => world.elect(at),
            3 => world.edit("good"),
            4 | 5 => world.edit("bad"),
            6 => {
                let stable = world.saved.last().unwrap().stable().clone();
                let loaded = Arc::new(files::load_bytes("a.yaml", stable.source.text.as_bytes(), &[]));
                world.offer(Entry { loaded, ..world.file.clone() });
                // The stable version may be a bad one that was pushed through, and it returns at once.
                world.has_resumed = true;
            }
            7 => {
                let Some(halt) = world.saved.last().unwrap().progress.halt.clone() else { continue };
                world.has_resumed = true;
                world.send(at, Event::Resumed { rule: "a".into(), halt: halt.number });
            }
            8 => world.add_parent(step as i64),
            9 if world.parents.len() > 1 => _ = world.parents.remove(world.rng.usize(..world.parents.len())),
            10..24 => world.now += SECOND * 601,
            24..50 => world.deliver(at),
            50..70 => world.save(),
            70..95 => world.pace(),
            _ => (0..world.parents.len()).for_each(|number| {
                if world.rng.bool() {
                    world.pass(number);
                }
            }),
        }
    }
    world.edit("good");
    world.settle();
    world.halts
}

#[test]
fn no_parent_is_ahead_of_its_cursor_a_bad_version_stops_and_a_good_one_reaches_all() {
    let halts: usize = SEEDS
        .map(|seed| std::panic::catch_unwind(|| run(seed)).unwrap_or_else(|_| panic!("seed {seed}")))
        .sum();
    assert!(halts > SEEDS.count() / 2, "only {halts} halts were met");
}
