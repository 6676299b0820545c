//! Seeded roll-outs by two replicas that share a file, a Lease and a ConfigMap.
//!
//! A change arrives as an edit, as a value for `--set`, or as a rule that is removed and put back. Verdicts, passes,
//! saves, elections, crashes, and parents that come and go, are in any order, and the state is lost or rewound at random.

use std::collections::{HashMap, HashSet};

use std::sync::atomic::{AtomicUsize, Ordering};

use fastrand::Rng;
use jiff::Timestamp;

use super::*;
use crate::controller::Proposal;
use crate::driver::simulation::for_each_seed;
use crate::object::Name;
use crate::object::version_mark::VersionMark;
use crate::rollout::tests::{Condition, Site};
use crate::rollout::{Forecast, Pacer, PacerAction, Present, Survey};
use crate::rule::Setting;

const SEEDS: u64 = 200;
const STEPS: usize = 600;
const ROLLOUTS: [&str; 3] = ["{}", "{onFailure: rollBack}", "{first: [{tier: dev}], maxBatch: 3}"];

struct Parent {
    site: Site,
    /// Its workload is unhealthy under every version.
    is_down: bool,
    /// Its workload needs this many more passes to show what it makes of its content.
    starting: u8,
    /// It has been healthy ever since the last change.
    is_sound: bool,
    is_harmed: bool,
}

enum Watch {
    Rollout(Box<Pacer>),
    /// These parents have had a pass since it began.
    Survey(Survey, HashSet<Name>),
}

struct Replica {
    state: State,
    plan: Option<Arc<Plan>>,
    forecast: Arc<Forecast>,
    watch: Option<Watch>,
    /// This says whether a parent is astray, and which version it has been seen to run.
    standings: HashMap<Name, (bool, String)>,
    has_proposed: bool,
    /// These are the last two versions that this process has approved.
    approved: Vec<String>,
    case: Option<JudgeRequest>,
    archive: Option<Arc<Archive>>,
    /// These events are on their way to the supervisor.
    inbox: Vec<Event>,
    started: Timestamp,
    term: Term,
    prepared: Term,
}

struct World {
    rng: Rng,
    now: Instant,
    clock: Timestamp,
    /// This is the rule's file, and whether it is there.
    file: (String, bool),
    settings: Vec<Setting>,
    /// This has every content that has been offered, in order.
    offers: Vec<String>,
    has_resumed: bool,
    /// The state holds the last of these, and held each of the others once.
    saved: Vec<Option<Arc<Plan>>>,
    parents: Vec<Parent>,
    created: usize,
    replicas: [Option<Replica>; 2],
    leader: Option<usize>,
    halts: usize,
    withheld: usize,
}

fn source(text: &str, rollout: &str) -> String {
    let entry = file("a", "a", text, &format!("params: {{image: good, other: x}}, rollout: {rollout}"));
    entry.loaded.rules[0].source.text.clone()
}

/// Returns what a version makes of a workload.
fn content(rule: &Rule) -> String {
    format!("{} {}", text(rule), rule.params["image"].as_str().unwrap())
}

impl World {
    fn load(&self, text: &str) -> Arc<Rule> {
        files::load_bytes("a.yaml", text.as_bytes(), &self.settings).rules.remove(0)
    }

    /// A process that reads the state gets versions and progress of its own, and gives them its own `--set`.
    fn restored(&self) -> Vec<Plan> {
        let Some(Some(plan)) = self.saved.last() else { return Vec::new() };
        let progress = serde_json::from_str(&serde_json::to_string(&plan.progress).unwrap()).unwrap();
        let texts = plan.texts().map(|rule| self.load(&rule.source.text)).collect();
        vec![Plan { is_shelved: plan.is_shelved, ..Plan::resumed_from(texts, progress).unwrap() }]
    }

    fn listing(&self) -> Event {
        let loaded = Arc::new(files::load_bytes("a.yaml", self.file.0.as_bytes(), &self.settings));
        let entry = self.file.1.then(|| Entry { origin: "a.yaml".into(), loaded, ..Entry::default() });
        Event::Listed { listing: Listing(entry.into_iter().collect()), began: self.now }
    }

    fn send(&mut self, at: usize, event: Event) {
        let mut restored = matches!(event, Event::Elected(_)).then(|| self.restored());
        let Some(replica) = &mut self.replicas[at] else { return };
        for command in replica.state.step(event, self.now) {
            match command {
                Command::List => {
                    replica.inbox.push(Event::Listed { listing: Listing::default(), began: self.now })
                }
                Command::Judge(case) => replica.case = Some(case),
                Command::Withdraw(_) => replica.case = None,
                Command::Start(plan) | Command::Pace(plan) => replica.take_up(plan),
                Command::Stop(_) | Command::Suspend(_) => {
                    (replica.plan, replica.watch, replica.standings, replica.forecast) = Default::default()
                }
                Command::Restore(term) => {
                    replica.inbox.extend(restored.take().map(|saved| Event::Restored(term, saved)))
                }
                Command::Save(archive) => replica.archive = Some(archive),
                Command::Lead(term) => {
                    (replica.prepared, replica.watch, replica.standings) = (term, None, HashMap::new());
                    replica.plan.clone().into_iter().for_each(|plan| replica.take_up(plan));
                }
                Command::Report(_) | Command::GiveUp => {}
            }
        }
    }

    fn boot(&mut self, at: usize) {
        let (plan, forecast, watch, standings, has_proposed, case, archive, inbox, term, prepared) =
            Default::default();
        let (state, started) = (State::new(self.restored(), self.now), self.clock);
        self.replicas[at] = Some(Replica {
            state,
            plan,
            forecast,
            watch,
            standings,
            has_proposed,
            approved: Vec::new(),
            case,
            archive,
            inbox,
            started,
            term,
            prepared,
        });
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

    fn note_change(&mut self) {
        self.offers.push(content(&self.load(&self.file.0)));
        self.has_resumed = false;
        for parent in &mut self.parents {
            (parent.is_sound, parent.is_harmed) = (parent.site.condition == Condition::Well, false);
        }
    }

    fn offer(&mut self, text: String) {
        self.file = (text, true);
        self.note_change();
        (0..2).for_each(|at| self.send(at, self.listing()));
    }

    fn edit(&mut self, quality: &str) {
        let rollout = self.rng.choice(ROLLOUTS).unwrap();
        self.offer(source(&format!("{quality}{}", self.offers.len()), rollout));
    }

    /// Restarts both replicas with another value for this param.
    fn set(&mut self, param: &str, quality: &str) {
        self.settings.retain(|setting| setting.param != param);
        self.settings.push(format!("a.{param}={quality}{}", self.rng.u32(..)).parse().unwrap());
        if param == "image" {
            self.note_change();
        }
        (0..2).for_each(|at| self.boot(at));
    }

    fn remove_rule(&mut self) {
        self.file.1 = false;
        for _ in 0..2 {
            self.wait(SECOND);
            (0..2).for_each(|at| self.send(at, self.listing()));
        }
    }

    fn wait(&mut self, time: Duration) {
        (self.now, self.clock) = (self.now + time, self.clock + time);
    }

    fn add_parent(&mut self) {
        self.created += 1;
        let site = Site {
            has_side_failure: self.rng.u8(..4) == 0,
            ..Site::new(self.created, self.clock.as_second())
        };
        let (is_down, starting, is_sound, is_harmed) = (self.rng.u8(..6) == 0, 0, false, false);
        self.parents.push(Parent { site, is_down, starting, is_sound, is_harmed });
    }

    fn leading(&self) -> Option<usize> {
        self.leader
            .filter(|at| self.replicas[*at].as_ref().is_some_and(|replica| replica.prepared == replica.term))
    }

    fn pass(&mut self, number: usize) {
        self.wait(Duration::from_millis(1));
        let Some(replica) = self.leading().and_then(|at| self.replicas[at].as_mut()) else { return };
        let Some(plan) = replica.plan.clone() else { return };
        let Parent { site, is_down, starting, is_sound, is_harmed } = &mut self.parents[number];
        let (name, before) = (site.parent.name(), site.content.clone());
        let (is_astray, admitted) = replica.standings.entry(name.clone()).or_default();
        let assignment = plan.assign(|| Some(site.parent.clone()), *is_astray);
        let (rule, wanted) = (assignment.rule, content(assignment.rule));
        let is_old = site.parent.created_at().is_some_and(|time| time <= replica.started);
        let present = VersionMark::new(rule.version.clone(), replica.started);
        let staging = assignment.staging(present, *admitted == rule.version, is_old);
        let settle = |site: &Site, is_written| {
            *starting = if is_written { self.rng.u8(1..3) } else { starting.saturating_sub(1) };
            let is_good = site.content.as_ref().is_none_or(|content| !content.contains("bad"));
            if is_good && *starting == 0 && !*is_down { Condition::Well } else { Condition::Sick }
        };
        let is_covered = assignment.is_covered && plan.is_staged();
        let (seen, is_withheld) = site.pass((rule, is_covered, &staging), &wanted, self.clock, settle);

        if let Some(before) = before.filter(|before| site.content.as_ref() != Some(before)) {
            let is_later =
                self.offers.iter().skip_while(|offer| **offer != before).any(|offer| *offer == wanted);
            // A roll-out goes on until the change that ends it has been judged.
            let is_lagging = replica.approved.contains(&rule.version);
            let is_rolled_back = plan.progress.halt.as_ref().is_some_and(|halt| halt.is_rolled_back);
            // A parent that has gone back stays there if the roll-out is resumed before its pass.
            let is_going_back = is_rolled_back || plan.abandoned.iter().any(|rule| content(rule) == before);
            assert!(
                is_later || is_lagging || !self.offers.contains(&before) || is_going_back,
                "{name} went back from {before} to {wanted}"
            );
            *is_harmed =
                wanted.contains("bad") && (*is_harmed || *is_sound && self.offers.last() == Some(&wanted));
        }
        *is_sound &= site.condition == Condition::Well;
        self.withheld += usize::from(is_withheld);
        if !is_withheld {
            admitted.clone_from(&rule.version);
        }
        let has_strayed = is_withheld && rule.version != plan.newest.version;
        *is_astray = has_strayed || *is_astray && !assignment.is_covered;
        match &mut replica.watch {
            Some(Watch::Rollout(pacer)) if !has_strayed && plan.progress.halt.is_none() => {
                pacer.see(seen, self.now)
            }
            Some(Watch::Survey(survey, swept)) => {
                survey.see(name.clone(), is_withheld, false, false);
                swept.insert(name);
            }
            _ => {}
        }
        let harmed = self.parents.iter().filter(|parent| parent.is_harmed).count();
        assert!(harmed <= 1 || self.has_resumed, "{wanted} has reached {harmed} healthy parents");
    }

    fn pace(&mut self) {
        let objects: HashMap<_, _> = self
            .parents
            .iter()
            .map(|parent| (parent.site.parent.name(), parent.site.parent.clone()))
            .collect();
        let Some(replica) = self.leading().and_then(|at| self.replicas[at].as_mut()) else { return };
        let Some(basis) = replica.plan.clone().filter(|_| !replica.has_proposed) else { return };
        let (newest, stable) = (&basis.newest.version, &basis.stable().version);
        let is_offered = replica.state.rules.get("a").is_some_and(RuleState::is_current);
        let present =
            Present { now: self.now, clock: self.clock, newest, stable, is_offered, is_waiting: &|_| false };
        let action = match &mut replica.watch {
            _ if basis.is_of_other_than(newest) => Some(PacerAction::Propose(basis.restarted().into())),
            Some(Watch::Rollout(pacer)) => {
                pacer.take_census(objects.keys().cloned().collect(), |name| objects.get(name).cloned());
                Some(pacer.step(&present))
            }
            Some(Watch::Survey(survey, swept)) => {
                survey.step(&present, || objects.keys().all(|name| swept.contains(name)), |_| true)
            }
            None => None,
        };
        if let Some(PacerAction::Propose(next)) = action {
            replica.has_proposed = true;
            replica.inbox.push(Event::Proposed(Proposal { basis, next }));
        }
    }

    fn save(&mut self) {
        let Some(replica) = self.leading().and_then(|at| self.replicas[at].as_mut()) else { return };
        let Some(archive) = replica.archive.take() else { return };
        replica.inbox.push(Event::Saved(archive.clone()));
        self.halts += archive.plans.iter().filter(|plan| plan.progress.halt.is_some()).count();
        self.saved.extend(archive.plans.iter().cloned().map(Some));
    }

    fn deliver(&mut self, at: usize) {
        let replica = self.replicas[at].as_mut().unwrap();
        let event = if !replica.inbox.is_empty() {
            replica.inbox.remove(0)
        } else if let Some(JudgeRequest { attempt, rule, plan, .. }) = replica.case.take() {
            let is_judged = plan.is_some_and(|plan| {
                ![&plan.newest, plan.stable()].iter().any(|known| known.version == rule.version)
            });
            let (mut forecast, mut outlook) = (Forecast::default(), Outlook::default());
            if is_judged {
                self.parents.iter().for_each(|parent| parent.site.foresee(&content(&rule), &mut forecast));
                outlook.is_noticeable = forecast.has_changes();
                outlook.mark = Some(VersionMark::new(rule.version.clone(), self.clock));
            }
            replica.forecast = forecast.into();
            replica.approved = replica.approved.pop().into_iter().chain([rule.version.clone()]).collect();
            Event::Judged { attempt, verdict: Ok(outlook) }
        } else {
            return;
        };
        // A listing that was asked for is read when its turn comes, so it never undoes a later one.
        self.send(at, if matches!(event, Event::Listed { .. }) { self.listing() } else { event });
    }

    /// Gives every task a turn.
    fn get_on(&mut self) {
        (0..2).for_each(|at| self.deliver(at));
        self.save();
        (0..self.parents.len()).for_each(|number| self.pass(number));
        self.pace();
    }

    /// With no more faults, the offered version must reach every parent.
    fn settle(&mut self) {
        if self.leader.is_none() {
            self.elect(0);
        }
        let offered = content(&self.load(&self.file.0));
        for _ in 0..200 {
            self.get_on();
            let is_saved =
                self.restored().iter().any(|saved| saved.vouches_for(&self.load(&self.file.0).version));
            let has_arrived =
                |parent: &Parent| parent.site.content.as_ref() == Some(&offered) && parent.starting == 0;
            if is_saved && self.parents.iter().all(has_arrived) {
                return;
            }
        }
        panic!("{offered} has not reached all: {:?}", self.restored().first().map(|plan| &plan.progress));
    }

    fn act(&mut self) {
        let at = self.rng.usize(..2);
        self.wait(Duration::from_millis(10));
        match self.rng.u16(..300) {
            0 | 1 => self.boot(at),
            2..6 => self.elect(at),
            _ if self.leader.is_none() => self.elect(at),
            6..30 if !self.file.1 => {
                self.file.1 = true;
                (0..2).for_each(|at| self.send(at, self.listing()));
            }
            6 | 7 => self.edit("good"),
            8..11 => self.edit("bad"),
            11 | 12 => self.set("image", "good"),
            13 => self.set("image", "bad"),
            14 => self.set("other", "any"),
            15 => self.remove_rule(),
            16..20 => {
                let earlier = self.rng.bool().then(|| self.rng.choice(&self.saved).unwrap().clone());
                self.saved.push(earlier.flatten());
                (0..2).for_each(|at| self.boot(at));
            }
            20 | 21 => {
                let Some(plan) = self.restored().pop() else { return };
                self.offer(plan.stable().source.text.clone());
                // The stable version may be a bad one that was pushed through, and it returns at once.
                self.has_resumed = true;
            }
            22 | 23 => {
                let Some(halt) = self.restored().pop().and_then(|plan| plan.progress.halt) else { return };
                self.has_resumed = true;
                self.send(at, Event::Resumed { rule: "a".into(), halt: halt.number });
            }
            24 | 25 => self.add_parent(),
            26 | 27 if self.parents.len() > 1 => {
                _ = self.parents.remove(self.rng.usize(..self.parents.len()))
            }
            28..60 => {
                // No healthy workload takes as long as the deadline to start.
                (0..self.parents.len() * 3).for_each(|turn| self.pass(turn / 3));
                self.wait(SECOND * 601);
            }
            60..100 => (0..3).for_each(|_| self.get_on()),
            100..140 => self.deliver(at),
            140..180 => self.save(),
            180..240 => self.pace(),
            _ => (0..self.parents.len()).for_each(|number| {
                if self.rng.bool() {
                    self.pass(number);
                }
            }),
        }
    }
}

impl Replica {
    fn take_up(&mut self, plan: Arc<Plan>) {
        match &mut self.watch {
            Some(Watch::Rollout(pacer)) if pacer.can_follow(&plan) => _ = pacer.follow(plan.clone()),
            _ if plan.is_staged() => {
                self.watch = Some(Watch::Rollout(Pacer::new(plan.clone(), self.forecast.clone()).into()))
            }
            Some(Watch::Survey(survey, _)) if survey.can_follow(&plan) => survey.follow(plan.clone()),
            _ => {
                self.watch = Some(Watch::Survey(Survey::new(plan.clone()), HashSet::new()));
                self.forecast = Arc::default();
            }
        }
        (self.plan, self.has_proposed) = (Some(plan), false);
    }
}

/// Returns how often a halt was saved, and how often a write was withheld.
fn run(seed: u64) -> (usize, usize) {
    let (settings, offers, has_resumed, parents, created, replicas, leader, halts, withheld) =
        Default::default();
    let (rng, now, clock) = (Rng::with_seed(seed), Instant::now(), Timestamp::from_second(1000).unwrap());
    let (file, saved) = ((source("good", "{}"), true), vec![None]);
    let mut world = World {
        rng,
        now,
        clock,
        file,
        settings,
        offers,
        has_resumed,
        saved,
        parents,
        created,
        replicas,
        leader,
        halts,
        withheld,
    };
    (0..12).for_each(|_| world.add_parent());
    world.note_change();
    (0..2).for_each(|at| world.boot(at));
    world.settle();
    (0..STEPS).for_each(|_| world.act());
    world.set("image", "good");
    world.edit("good");
    world.settle();
    (world.halts, world.withheld)
}

#[test]
fn a_bad_change_harms_at_most_one_parent_and_a_good_one_reaches_all() {
    let (halts, withheld) = (AtomicUsize::new(0), AtomicUsize::new(0));
    for_each_seed(0..SEEDS, |seed| {
        let met = std::panic::catch_unwind(|| run(seed))
            .map_err(|_| format!("KRULE_SEEDS={seed}..{}", seed + 1))?;
        halts.fetch_add(met.0, Ordering::Relaxed);
        withheld.fetch_add(met.1, Ordering::Relaxed);
        Ok(())
    });
    let met = [halts, withheld].map(AtomicUsize::into_inner);
    assert!(
        met.iter().all(|count| *count > SEEDS as usize),
        "too few halts or withheld writes were met: {met:?}"
    );
}
