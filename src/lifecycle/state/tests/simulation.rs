//! Seeded runs of two replicas that share their files, a Lease and a ConfigMap. Edits, listings, verdicts, saves,
//! elections and crashes come in any order. Each command is checked against a model of what the replica runs.

use std::collections::{BTreeSet, VecDeque};

use fastrand::Rng;

use super::*;

const SEEDS: std::ops::Range<u64> = 0..1000;
const STEPS: usize = 120;
const NAMES: [&str; 3] = ["a", "b", "heir"];

/// The cluster's opinion. A harmful version passes as a new rule, as it does when nothing is there to compare.
fn verdict(case: &JudgeRequest) -> Verdict {
    let is_harmless =
        text(&case.rule) != "harmful" || case.predecessor.as_ref().is_none_or(|old| text(old) == "harmful");
    if is_harmless && text(&case.rule) != "invalid" && case.clashes.is_empty() {
        approved()
    } else {
        refused()
    }
}

/// All that each file may come to hold.
fn contents() -> [Vec<Entry>; 3] {
    let usual = |name| {
        ["one", "two", "harmful", "invalid"].map(|text| version(name, text)).into_iter().chain([broken(name)])
    };
    [
        usual("a").collect(),
        usual("b").chain([file("b", "a", "rival", "")]).collect(),
        ["one", "harmful"].map(|text| file("heir", "a", text, "formerNames: [a]")).into(),
    ]
}

struct Replica {
    state: State,
    running: Rules,
    /// The versions that this replica must judge edits against.
    trusted: Rules,
    /// These versions were the last of rules that have been removed.
    removed: Rules,
    cases: BTreeMap<String, JudgeRequest>,
    /// Listings are taken one after another, and may arrive late.
    listings: VecDeque<Event>,
    is_listing_due: bool,
    last_listed: Listing,
    restoring: Option<Term>,
    restored: Rules,
    unsaved: Option<Arc<Archive>>,
    term: Term,
    prepared: Term,
}

struct World {
    rng: Rng,
    now: Instant,
    files: BTreeMap<&'static str, Entry>,
    config_map: Rules,
    replicas: [Option<Replica>; 2],
    leader: Option<usize>,
}

impl Replica {
    fn step(&mut self, event: Event, now: Instant) -> Option<()> {
        let approved = match &event {
            Event::Judged { attempt, verdict } => {
                let name = self
                    .cases
                    .iter()
                    .find(|(_, case)| case.attempt == *attempt)
                    .map(|(name, _)| name.clone());
                name.and_then(|name| self.cases.remove(&name)).filter(|_| verdict.is_ok())
            }
            Event::Listed { listing, .. } => {
                self.last_listed = listing.clone();
                None
            }
            _ => None,
        };
        let commands = self.state.step(event, now);
        if commands.iter().any(|command| matches!(command, Command::Lead(_))) {
            self.trusted.extend(self.restored.clone());
        }
        let is_back = |rule: &&Arc<Rule>| {
            let last_good = self.state.rules.get(&rule.name).and_then(RuleState::last_good);
            last_good.is_some_and(|known| known.version == rule.version)
        };
        for rule in self.removed.values().filter(is_back) {
            self.trusted.entry(rule.name.clone()).or_insert_with(|| rule.clone());
        }
        let before = self.trusted.clone();
        for command in commands {
            match command {
                Command::List => self.is_listing_due = true,
                Command::Judge(case) => assert!(self.cases.insert(case.rule.name.clone(), case).is_none()),
                Command::Withdraw(name) => _ = self.cases.remove(&name),
                Command::Start(plan) | Command::Pace(plan) => {
                    let rule = plan.newest.clone();
                    check_start(&rule, approved.as_ref(), &before);
                    self.trusted.insert(rule.name.clone(), rule.clone());
                    self.running.insert(rule.name.clone(), rule);
                }
                Command::Stop(name) => {
                    let has_file =
                        self.last_listed.0.iter().any(|entry| entry.origin.file_stem().unwrap() == &*name);
                    let is_listed = self.last_listed.rules().any(|rule| rule.name == name);
                    let has_successor = approved.as_ref().is_some_and(|case| case.rule.is_named(&name));
                    assert!(!has_file || has_successor && !is_listed, "{name} was stopped for no reason");
                    self.running.remove(&name);
                    self.removed.extend(self.trusted.remove_entry(&name));
                }
                Command::Suspend(name) => assert!(self.running.remove(&name).is_some()),
                Command::Restore(term) => self.restoring = Some(term),
                Command::Save(archive) => self.unsaved = Some(archive),
                Command::Lead(term) => self.prepared = term,
                Command::Report(_) => {}
                Command::GiveUp => return None,
            }
        }
        for (name, rule) in &self.running {
            assert_eq!(
                self.trusted[name].version, rule.version,
                "{name} runs another version than the last leader's"
            );
        }
        assert!(self.state.deadline(now).is_none_or(|deadline| deadline > now), "the supervisor would spin");
        Some(())
    }
}

fn check_start(rule: &Arc<Rule>, approved: Option<&JudgeRequest>, trusted: &Rules) {
    let own = trusted.get(&rule.name).map(|known| &known.version);
    if own == Some(&rule.version) {
        return;
    }
    let case = approved.filter(|case| Arc::ptr_eq(&case.rule, rule));
    let against = &case.unwrap_or_else(|| panic!("{} started with no verdict", rule.name)).predecessor;
    let expected =
        own.or(against.as_ref().and_then(|old| trusted.get(&old.name)).map(|known| &known.version));
    assert_eq!(
        against.as_ref().map(|old| &old.version),
        expected,
        "{} was judged against another version",
        rule.name
    );
}

impl World {
    fn listing(&self) -> Event {
        Event::Listed { listing: Listing(self.files.values().cloned().collect()), began: self.now }
    }

    fn saved(&self) -> Vec<Plan> {
        self.config_map.values().cloned().map(Plan::unproven).collect()
    }

    fn send(&mut self, at: usize, event: Event) {
        if self.replicas[at].as_mut().and_then(|replica| replica.step(event, self.now)).is_none() {
            self.crash(at);
        }
    }

    fn crash(&mut self, at: usize) {
        self.replicas[at] = None;
        self.leader.take_if(|leader| *leader == at);
    }

    fn boot(&mut self, at: usize) {
        self.crash(at);
        self.replicas[at] = Some(Replica {
            state: State::new(self.saved(), self.now),
            running: Rules::new(),
            trusted: self.config_map.clone(),
            removed: Rules::new(),
            cases: BTreeMap::new(),
            listings: VecDeque::new(),
            is_listing_due: false,
            last_listed: Listing::default(),
            restoring: None,
            restored: Rules::new(),
            unsaved: None,
            term: Term::default(),
            prepared: Term::default(),
        });
        self.send(at, self.listing());
    }

    fn elect(&mut self, at: usize) {
        let Some(replica) = &mut self.replicas[at] else { return };
        replica.term = replica.term.next();
        let event = Event::Elected(replica.term);
        self.leader = Some(at);
        self.send(at, event);
    }

    fn edit(&mut self, contents: &[Vec<Entry>; 3]) {
        let at = self.rng.usize(..NAMES.len());
        let Some(entry) = contents[at].get(self.rng.usize(..contents[at].len() + 2)) else {
            self.files.remove(NAMES[at]);
            return;
        };
        let mut rules = entry
            .loaded
            .rules
            .iter()
            .map(|rule| files::load_bytes(&rule.source.name, rule.source.text.as_bytes(), &[]));
        // A file that is read anew gives a new allocation, even for a version that it has held before.
        let loaded = Arc::new(rules.next_back().unwrap_or_else(|| (*entry.loaded).clone()));
        self.files.insert(NAMES[at], Entry { loaded, ..entry.clone() });
    }

    /// Lets one of a replica's tasks get on, if it has something to do. Says whether it had.
    fn work(&mut self, at: usize, task: u8, is_calm: bool) -> bool {
        let (listing, saved, now) = (self.listing(), self.saved(), self.now);
        let Some(replica) = &mut self.replicas[at] else { return false };
        let is_leading = self.leader == Some(at) && replica.prepared == replica.term;
        let event = match task {
            0 if replica.is_listing_due || !is_calm => {
                replica.is_listing_due = false;
                replica.listings.push_back(listing);
                return true;
            }
            1 => replica.listings.pop_front(),
            2 => self.rng.choice(replica.cases.values()).map(|case| {
                let is_unlucky = !is_calm && self.rng.u8(..8) == 0;
                Event::Judged {
                    attempt: case.attempt,
                    verdict: if is_unlucky { refused() } else { verdict(case) },
                }
            }),
            3 => replica.restoring.take().map(|term| {
                replica.restored = self.config_map.clone();
                Event::Restored(term, saved)
            }),
            4 if is_leading => {
                let Some(archive) = replica.unsaved.take() else { return false };
                self.config_map.retain(|name, _| archive.spared.contains(name));
                let in_service = archive.plans.iter().filter(|plan| !plan.is_shelved);
                self.config_map
                    .extend(in_service.map(|plan| (plan.newest.name.clone(), plan.newest.clone())));
                return true;
            }
            5 => replica.state.deadline(now).filter(|deadline| *deadline <= now).map(|_| Event::Tick),
            _ => None,
        };
        event.map(|event| self.send(at, event)).is_some()
    }

    /// With no more faults, one replica leads until every retry has had its turn.
    fn settle(&mut self) {
        let at = self.leader.unwrap_or_default();
        if self.leader.is_none() {
            self.boot(at);
            self.elect(at);
        }
        self.work(at, 0, false);
        for _ in 0..6 {
            while (0..6).any(|task| self.work(at, task, true)) {}
            self.now += SECOND * 61;
        }
        let Some(replica) = &self.replicas[at] else { return };
        assert!(replica.state.is_settled() && replica.prepared == replica.term);
        let versions =
            |rules: &Rules| rules.values().map(|rule| rule.version.clone()).collect::<BTreeSet<_>>();
        assert_eq!(versions(&replica.running), versions(&replica.trusted), "a saved version never started");
        assert_eq!(versions(&replica.running), versions(&self.config_map), "what runs is not what is saved");
        let error = |name: &str| replica.state.rules.get(name).and_then(RuleState::refusal);
        for name in NAMES {
            let listed = self.files.get(name).map(|entry| entry.loaded.rules.first());
            match (listed, replica.running.get(name)) {
                (Some(Some(rule)), Some(running)) if rule.version == running.version => {}
                (Some(Some(rule)), _) => {
                    let is_blameless = name == "b" && ["one", "two"].contains(&&*text(rule));
                    assert!(error(name).is_some() && !is_blameless, "{name} does not run, for no reason");
                }
                (Some(None), _) => assert_eq!(error(name).unwrap().reason(), "Broken"),
                (None, running) => {
                    assert!(running.is_none() || self.files.keys().any(|other| error(other).is_some()))
                }
            }
        }
    }
}

fn run(seed: u64, contents: &[Vec<Entry>; 3]) {
    let (files, config_map, replicas, leader) = Default::default();
    let mut world =
        World { rng: Rng::with_seed(seed), now: Instant::now(), files, config_map, replicas, leader };
    (0..4).for_each(|_| world.edit(contents));
    for _ in 0..STEPS {
        let (at, task) = (world.rng.usize(..2), world.rng.u8(..6));
        world.now += Duration::from_millis([1, 10, 100, 1000][world.rng.usize(..4)]);
        match world.rng.u8(..60) {
            _ if world.replicas[at].is_none() => world.boot(at),
            0 => world.crash(at),
            1..4 => world.elect(at),
            4..12 => world.edit(contents),
            _ => _ = (0..6).any(|next| world.work(at, (task + next) % 6, false)),
        }
    }
    world.settle();
}

#[test]
fn the_invariants_hold_through_reloads_and_changes_of_leader() {
    let contents = contents();
    for seed in SEEDS {
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| run(seed, &contents)));
        assert!(outcome.is_ok(), "seed {seed}");
    }
}
