//! The pacer on its own, and stand-ins for parents and passes that the life cycle's simulation uses too.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::time::Instant;

use super::observation::{Problem, READY, Severity, WORKS};
use super::*;
use crate::object::{Name, Object};
use crate::rule::{Rule, files};

const STEP: &str = "children.web";
const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Health {
    Well,
    /// Its child is not ready.
    Sick,
    Failing,
    /// The API server fails its passes.
    Unreachable,
    Paused,
}

pub fn parent(number: usize, created: i64) -> Arc<Object> {
    let metadata = json!({
        "name": format!("p{number}"),
        "uid": format!("uid-{number}"),
        "labels": {"tier": if number % 10 == 3 { "dev" } else { "live" }},
        "creationTimestamp": jiff::Timestamp::from_second(created).unwrap().to_string(),
    });
    Arc::new(json!({"apiVersion": "a.b/v1", "kind": "A", "metadata": metadata}).into())
}

pub fn observation(parent: &Arc<Object>, rule: &Rule, is_changed: bool, health: Health) -> HealthObservation {
    let problem = |severity| Some(Problem { severity, cause: format!("{health:?}") });
    let (works, child) = match health {
        Health::Well | Health::Paused => (None, None),
        Health::Sick => (None, problem(Severity::Unready)),
        Health::Failing => (problem(Severity::Failed), None),
        Health::Unreachable => (problem(Severity::Passing), None),
    };
    let aspects =
        [(WORKS, works), (READY, None), (STEP, child)].map(|(aspect, problem)| (aspect.into(), problem));
    HealthObservation {
        parent: parent.clone(),
        version: rule.version.clone(),
        changed: is_changed.then(|| STEP.into()).into_iter().collect(),
        may_lag: false,
        aspects: Some(aspects.into_iter().filter(|_| health != Health::Paused).collect()),
    }
}

fn rule(edition: &str, rollout: &str) -> Arc<Rule> {
    let text = format!(
        "{{apiVersion: krule.dev/v1, kind: Rule, metadata: {{name: a}},
          spec: {{parent: {{apiVersion: a.b/v1, kind: A}}, params: {{edition: {edition}}}, rollout: {{{rollout}}}}}}}"
    );
    files::load_bytes("a.yaml", text.as_bytes(), &[]).rules.remove(0)
}

/// A fleet whose passes run as soon as they are asked for.
struct Fleet {
    parents: Vec<Arc<Object>>,
    plan: Arc<Plan>,
    pacer: Pacer,
    forecast: Forecast,
    /// This gives a parent's health, from its number and whether it runs the newest version.
    health: fn(usize, bool) -> Health,
    now: Instant,
}

impl Fleet {
    fn new(count: usize, rollout: &str, health: fn(usize, bool) -> Health) -> Self {
        let plan = Arc::new(Plan::at_once(rule("old", "")).after_edit(rule("new", rollout), true));
        let parents = (0..count).map(|number| parent(number, 0)).collect();
        Self {
            parents,
            pacer: Pacer::new(plan.clone(), Arc::default()),
            plan,
            forecast: HashMap::new(),
            health,
            now: Instant::now(),
        }
    }

    fn restart(&mut self) {
        self.pacer = Pacer::new(self.plan.clone(), Arc::new(self.forecast.clone()));
    }

    fn pass(&mut self, names: &[Name]) {
        for (number, parent) in
            self.parents.iter().enumerate().filter(|(_, parent)| names.contains(&parent.name()))
        {
            let rule = self.plan.version_of(parent);
            let is_new = rule.version == self.plan.newest.version;
            self.pacer.see(observation(parent, rule, is_new, (self.health)(number, is_new)), self.now);
        }
    }

    /// Runs until the pacer waits, and returns how many parents each plan has moved.
    fn run(&mut self) -> Vec<usize> {
        let mut batches = Vec::new();
        while self.plan.is_staged() {
            let read = |name: &Name| self.parents.iter().find(|parent| parent.name() == *name).cloned();
            let wanted =
                self.pacer.take_census(self.parents.iter().map(|parent| parent.name()).collect(), read);
            self.pass(&wanted);
            let PacerAction::Propose(plan) = self.pacer.step(self.now) else { break };
            let before = self.moved().len();
            self.adopt(plan);
            batches.extend(self.moved().len().checked_sub(before).filter(|moved| *moved > 0));
        }
        batches
    }

    fn adopt(&mut self, plan: Arc<Plan>) {
        self.plan = plan;
        let moved = self.pacer.follow(self.plan.clone());
        self.pass(&moved);
    }

    fn after(&mut self, time: Duration) -> Vec<usize> {
        self.now += time;
        self.run()
    }

    fn moved(&self) -> BTreeSet<usize> {
        let is_moved =
            |number: &usize| self.plan.version_of(&self.parents[*number]).version == self.plan.newest.version;
        (0..self.parents.len()).filter(is_moved).collect()
    }

    fn regressed(&self) -> usize {
        self.plan.progress.halt.as_ref().map_or(0, |halt| halt.ranks.len())
    }
}

fn always_well(_: usize, _: bool) -> Health {
    Health::Well
}

fn sickened(_: usize, is_new: bool) -> Health {
    if is_new { Health::Sick } else { Health::Well }
}

#[test]
fn batches_double_up_to_their_limit_and_end_with_their_wave() {
    for (count, rollout, expected) in [
        (40, "", &[1, 2, 4, 8, 10, 10, 5][..]),
        (40, "maxBatch: 100%", &[1, 2, 4, 8, 16, 9]),
        (7, "maxBatch: 3", &[1, 2, 3, 1]),
        (40, "first: [{tier: dev}]", &[1, 2, 1, 8, 10, 10, 8]),
        (1, "", &[1]),
        (0, "", &[]),
    ] {
        let mut fleet = Fleet::new(count, rollout, always_well);
        assert_eq!((fleet.run().as_slice(), fleet.plan.is_staged()), (expected, false), "{count} {rollout}");
    }
}

#[test]
fn a_sick_child_halts_at_the_deadline_and_a_failure_soon_and_only_if_it_lasts() {
    let failing = |_, is_new| if is_new { Health::Failing } else { Health::Well };
    let unreachable = |_, is_new| if is_new { Health::Unreachable } else { Health::Well };
    for (health, seconds) in [(sickened as fn(_, _) -> _, 600), (failing, 2), (unreachable, 600)] {
        let mut fleet = Fleet::new(20, "first: [{tier: dev}]", health);
        assert_eq!(fleet.run(), [1]);
        assert!(fleet.moved().is_subset(&[3, 13].into()));
        assert_eq!((fleet.after(SECOND * (seconds - 1)), fleet.regressed()), (vec![], 0));
        assert_eq!((fleet.after(SECOND), fleet.regressed()), (vec![], 1));
    }
}

#[test]
fn a_batch_must_stay_healthy_for_its_soak() {
    let mut fleet = Fleet::new(3, "soak: 1m, maxBatch: 2", always_well);
    assert_eq!((fleet.run(), fleet.after(SECOND * 59)), (vec![1], vec![]));
    let names: Vec<_> = fleet.parents.iter().map(|parent| parent.name()).collect();
    for health in [sickened, always_well] {
        fleet.health = health;
        fleet.pass(&names);
        assert_eq!(fleet.after(SECOND), [0; 0]);
    }
    assert_eq!((fleet.after(SECOND * 59), fleet.after(SECOND)), (vec![], vec![2]));
}

#[test]
fn a_parent_that_was_unhealthy_or_is_not_changed_blocks_nothing_and_proves_nothing() {
    let mostly_broken = |number, is_new| match number % 4 {
        0 => sickened(number, is_new),
        other => [Health::Sick, Health::Failing, Health::Paused][other - 1],
    };
    let mut fleet = Fleet::new(40, "", mostly_broken);
    assert_eq!(fleet.run().len(), 1);
    assert_eq!(fleet.moved().iter().filter(|number| *number % 4 == 0).count(), 1);

    assert_eq!(Fleet::new(40, "", |_, _| Health::Sick).run(), [40]);

    let mut fleet = Fleet::new(40, "", sickened);
    fleet.forecast = fleet.parents.iter().skip(2).map(|parent| (parent.name(), BTreeSet::new())).collect();
    fleet.restart();
    fleet.run();
    assert_eq!(fleet.moved().intersection(&[0, 1].into()).count(), 1);

    // Each of these is paused by the time that the edit reaches it.
    let mut fleet =
        Fleet::new(5, "maxBatch: 5", |_, is_new| if is_new { Health::Paused } else { Health::Well });
    assert_eq!(fleet.run(), [1; 5]);
}

#[test]
fn a_fault_of_the_api_server_does_not_make_the_fleet_pass_for_broken() {
    let mut fleet = Fleet::new(8, "", |_, _| Health::Unreachable);
    assert_eq!((fleet.run(), fleet.after(SECOND * 29)), (vec![], vec![]));
    fleet.health = sickened;
    fleet.pass(&fleet.parents.iter().map(|parent| parent.name()).collect::<Vec<_>>());
    assert_eq!(fleet.after(SECOND), [1]);
}

#[test]
fn a_halt_outlasts_a_restart_and_new_parents_and_a_further_edit_begins_with_the_same_parent() {
    let mut fleet = Fleet::new(2, "", sickened);
    fleet.run();
    let first = fleet.moved();
    fleet.restart();
    assert_eq!((fleet.run(), fleet.after(SECOND * 600), fleet.regressed()), (vec![], vec![], 1));
    fleet.parents.extend((2..30).map(|number| parent(number, 1)));
    assert_eq!(fleet.moved(), first);

    fleet.parents.truncate(2);
    fleet.plan = Arc::new(fleet.plan.after_edit(rule("worse", ""), false));
    fleet.restart();
    assert_eq!((fleet.run(), fleet.after(SECOND * 600), fleet.regressed()), (vec![1], vec![], 1));
    assert_eq!((fleet.moved(), fleet.plan.older.len()), (first, 1));
    assert!(!fleet.plan.after_edit(rule("old", ""), true).is_staged());
}

#[test]
fn resuming_goes_past_the_parents_that_regressed_and_no_further() {
    for (on_failure, moved) in [("halt", 1), ("rollBack", 0)] {
        let mut fleet = Fleet::new(8, &format!("onFailure: {on_failure}"), sickened);
        fleet.run();
        fleet.after(SECOND * 600);
        assert_eq!(fleet.moved().len(), moved);
        assert!(fleet.plan.resumed(2).is_none());
        fleet.adopt(fleet.plan.resumed(1).unwrap().into());
        fleet.run();
        assert_eq!(fleet.moved().len(), 2, "{on_failure}");
    }
}

#[test]
fn saved_progress_keeps_its_form_and_its_order() {
    let mut fleet = Fleet::new(4, "", sickened);
    fleet.run();
    fleet.after(SECOND * 600);
    insta::assert_snapshot!(format!("{:#}", json!(fleet.plan.progress)));
}
