//! The pacer on its own.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use super::Condition::*;
use super::*;
use crate::object::Name;
use crate::rollout::observation::Authored;
use crate::rule::files;

const SECOND: Duration = Duration::from_secs(1);

fn rule(edition: &str, rollout: &str) -> Arc<Rule> {
    let text = format!(
        "{{apiVersion: krule.dev/v1, kind: Rule, metadata: {{name: a}},
          spec: {{parent: {{apiVersion: a.b/v1, kind: A}}, params: {{edition: {edition}}}, rollout: {{{rollout}}}}}}}"
    );
    files::load_bytes("a.yaml", text.as_bytes(), &[]).rules.remove(0)
}

fn edition(rule: &Rule) -> &str {
    rule.params["edition"].as_str().unwrap()
}

fn noticeable() -> Outlook {
    Outlook { is_noticeable: true, ..Outlook::default() }
}

/// A fleet whose passes run as soon as they are asked for.
struct Fleet {
    sites: Vec<Site>,
    plan: Arc<Plan>,
    pacer: Pacer,
    /// This gives a parent's condition, from its number and whether it has been changed.
    condition: fn(usize, bool) -> Condition,
    /// Each parent's author has edited it so often.
    edits: u64,
    now: Instant,
    clock: Timestamp,
}

impl Fleet {
    fn new(count: usize, rollout: &str, condition: fn(usize, bool) -> Condition) -> Self {
        let (old, now, clock) = (rule("old", ""), Instant::now(), Timestamp::from_second(1000).unwrap());
        let present =
            Present { now, clock, newest: "old", stable: "old", is_offered: true, is_waiting: &|_| false };
        let stable = Plan::unproven(old).completed(&present, BTreeSet::new());
        let plan = Arc::new(stable.after_edit(rule("new", rollout), &noticeable()));
        let site = |number| Site {
            content: Some("old".into()),
            mark: stable.progress.newest.mark.clone(),
            condition: condition(number, false),
            ..Site::new(number, 0)
        };
        let (sites, pacer) = ((0..count).map(site).collect(), Pacer::new(plan.clone(), Arc::default()));
        let mut fleet = Self { sites, plan, pacer, condition, edits: 0, now, clock: clock + SECOND };
        fleet.preflight();
        fleet
    }

    fn preflight(&mut self) {
        let mut forecast = Forecast::default();
        self.sites.iter().for_each(|site| site.foresee(edition(&self.plan.newest), &mut forecast));
        self.pacer = Pacer::new(self.plan.clone(), forecast.into());
    }

    fn restart(&mut self) {
        self.pacer = Pacer::new(self.plan.clone(), Arc::default());
    }

    fn names(&self) -> Vec<Name> {
        self.sites.iter().map(|site| site.parent.name()).collect()
    }

    fn pass(&mut self, names: &[Name]) {
        for (number, site) in
            self.sites.iter_mut().enumerate().filter(|(_, site)| names.contains(&site.parent.name()))
        {
            let assignment = self.plan.assign(|| Some(site.parent.clone()), false);
            let (rule, content) = (assignment.rule, edition(assignment.rule));
            let staging = assignment.staging(VersionMark::new(content.into(), self.clock), false, true);
            let settle = |site: &Site, _| (self.condition)(number, site.content.as_deref() != Some("old"));
            let (mut seen, _) =
                site.pass((rule, assignment.is_covered, &staging), content, self.clock, settle);
            seen.authored = [Authored { whole: self.edits, spec: self.edits, marks: 0 }; 2];
            self.pacer.see(seen, self.now);
        }
    }

    /// Runs until the pacer waits, and returns how many parents each plan has moved.
    fn run(&mut self) -> Vec<usize> {
        let mut batches = Vec::new();
        while self.plan.is_staged() {
            let read = |name: &Name| {
                self.sites.iter().map(|site| site.parent.clone()).find(|parent| parent.name() == *name)
            };
            let wanted = self.pacer.take_census(self.names().into_iter().collect(), read);
            self.pass(&wanted);
            let (newest, stable) = (edition(&self.plan.newest), edition(self.plan.stable()));
            let present = Present {
                now: self.now,
                clock: self.clock,
                newest,
                stable,
                is_offered: true,
                is_waiting: &|_| false,
            };
            let PacerAction::Propose(plan) = self.pacer.step(&present) else { break };
            let before = self.moved().len();
            self.adopt(plan);
            batches.extend(self.moved().len().checked_sub(before).filter(|moved| *moved > 0));
        }
        batches
    }

    fn adopt(&mut self, plan: Arc<Plan>) {
        (self.plan, self.clock) = (plan, self.clock + Duration::from_millis(2));
        let moved = self.pacer.follow(self.plan.clone());
        self.pass(&moved);
    }

    fn after(&mut self, time: Duration) -> Vec<usize> {
        (self.now, self.clock) = (self.now + time, self.clock + time);
        self.run()
    }

    fn moved(&self) -> BTreeSet<usize> {
        let is_moved =
            |number: &usize| self.plan.assign(|| Some(self.sites[*number].parent.clone()), false).is_covered;
        (0..self.sites.len()).filter(is_moved).collect()
    }

    fn regressed(&self) -> usize {
        self.plan.progress.halt.as_ref().map_or(0, |halt| halt.ranks.len())
    }
}

fn always_well(_: usize, _: bool) -> Condition {
    Well
}

fn sickened(_: usize, is_new: bool) -> Condition {
    if is_new { Sick } else { Well }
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
        for has_forecast in [true, false] {
            let mut fleet = Fleet::new(count, rollout, always_well);
            if !has_forecast {
                fleet.restart();
            }
            assert_eq!(
                (fleet.run().as_slice(), fleet.plan.is_staged()),
                (expected, false),
                "{count} {rollout}"
            );
        }
    }
}

#[test]
fn a_sick_child_halts_at_the_deadline_and_a_failure_soon_and_only_if_it_lasts() {
    let failing = |_, is_new| if is_new { Failing } else { Well };
    let unreachable = |_, is_new| if is_new { Unreachable } else { Well };
    for (condition, seconds) in [(sickened as fn(_, _) -> _, 600), (failing, 2), (unreachable, 600)] {
        let mut fleet = Fleet::new(20, "first: [{tier: dev}]", condition);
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
    for condition in [sickened, always_well] {
        fleet.condition = condition;
        fleet.pass(&fleet.names());
        assert_eq!(fleet.after(SECOND), [0; 0]);
    }
    assert_eq!((fleet.after(SECOND * 59), fleet.after(SECOND)), (vec![], vec![2]));
}

#[test]
fn a_parent_that_was_unhealthy_or_is_not_changed_blocks_nothing_and_proves_nothing() {
    let mostly_broken = |number, is_new| match number % 3 {
        0 => sickened(number, is_new),
        other => [Sick, Paused][other - 1],
    };
    let mut fleet = Fleet::new(40, "", mostly_broken);
    assert_eq!(fleet.run().len(), 1);
    assert_eq!(fleet.moved().iter().filter(|number| *number % 3 == 0).count(), 1);

    assert_eq!(Fleet::new(40, "", |_, _| Sick).run(), [40]);

    let mut fleet = Fleet::new(40, "", |number, is_new| sickened(number, is_new && number < 2));
    fleet.sites.iter_mut().skip(2).for_each(|site| site.content = Some("new".into()));
    fleet.preflight();
    fleet.run();
    assert_eq!(fleet.moved().intersection(&[0, 1].into()).count(), 1);

    // Each of these is paused by the time that the edit reaches it.
    let mut fleet = Fleet::new(5, "maxBatch: 5", |_, is_new| if is_new { Paused } else { Well });
    assert_eq!(fleet.run(), [1; 5]);
}

#[test]
fn a_step_that_was_failing_excuses_no_other() {
    for (condition, expected) in [(sickened as fn(_, _) -> _, &[1][..]), (always_well, &[1, 2, 2, 2, 1])] {
        let mut fleet = Fleet::new(8, "", condition);
        fleet.sites.iter_mut().for_each(|site| site.has_side_failure = true);
        assert_eq!(fleet.run(), expected);
    }
}

#[test]
fn a_workload_that_runs_nothing_makes_no_batch_larger() {
    let condition = |number, is_new| if number % 10 == 3 { Idle } else { sickened(number, is_new) };
    assert_eq!(Fleet::new(40, "first: [{tier: dev}]", condition).run(), [1; 5]);
}

#[test]
fn a_parent_that_its_own_author_breaks_is_passed_over_and_proves_nothing() {
    let mut fleet = Fleet::new(8, "soak: 1m", always_well);
    fleet.run();
    let first = fleet.sites[*fleet.moved().first().unwrap()].parent.name();
    (fleet.edits, fleet.condition) = (1, |_, _| Failing);
    fleet.pass(&[first]);
    (fleet.edits, fleet.condition) = (0, always_well);
    assert_eq!((fleet.after(SECOND * 60), fleet.regressed()), (vec![1], 0));

    // An edit of the parent does not excuse the workload that the change had broken.
    let mut fleet = Fleet::new(8, "", sickened);
    fleet.run();
    fleet.edits = 1;
    fleet.pass(&fleet.names());
    assert_eq!((fleet.after(SECOND * 600), fleet.regressed()), (vec![], 1));
}

#[test]
fn a_fault_of_the_api_server_does_not_make_the_fleet_pass_for_broken() {
    let mut fleet = Fleet::new(8, "", |_, _| Unreachable);
    assert_eq!((fleet.run(), fleet.after(SECOND * 29)), (vec![], vec![]));
    fleet.condition = sickened;
    fleet.pass(&fleet.names());
    assert_eq!(fleet.after(SECOND), [1]);
}

#[test]
fn a_halt_outlasts_a_restart_and_new_parents_and_a_further_edit_begins_with_the_same_parent() {
    let mut fleet = Fleet::new(2, "", sickened);
    fleet.run();
    let first = fleet.moved();
    fleet.restart();
    assert_eq!((fleet.run(), fleet.after(SECOND * 600), fleet.regressed()), (vec![], vec![], 1));
    fleet.sites.extend((2..30).map(|number| Site::new(number, 1)));
    assert_eq!(fleet.moved(), first);

    fleet.sites.truncate(2);
    fleet.plan = Arc::new(fleet.plan.after_edit(rule("worse", ""), &Outlook::default()));
    fleet.restart();
    assert_eq!((fleet.run(), fleet.after(SECOND * 600), fleet.regressed()), (vec![1], vec![], 1));
    assert_eq!((fleet.moved(), fleet.plan.older.len()), (first, 1));
    assert!(!fleet.plan.after_edit(rule("old", ""), &noticeable()).is_staged());
}

#[test]
fn with_no_plan_the_marks_tell_that_a_roll_out_has_halted() {
    let mut fleet = Fleet::new(8, "", sickened);
    fleet.run();
    fleet.after(SECOND * 600);
    let first = fleet.moved();
    fleet.plan = Plan::unproven(fleet.plan.newest.clone()).restarted().into();
    fleet.restart();
    fleet.run();
    assert_eq!((fleet.moved(), fleet.regressed()), (first, 1));
    assert_eq!(fleet.sites.iter().filter(|site| site.condition == Sick).count(), 1);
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
