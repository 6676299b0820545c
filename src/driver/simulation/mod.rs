//! A seeded simulation of the planner and the driver.
//!
//! Each run is a random sequence of edits, drift, reloads, crashes, changes of leader and passes, with stale caches and failing
//! requests. Promises 1 to 5 are checked at every write, against a model that shares no code with the planner.
//! After each step, [nothing may be lost](losses), and at the end all must have converged.
//! `KRULE_SEEDS=FROM..TO` chooses the runs.

mod engine;
mod losses;
mod model;
mod promises;
mod scenario;
mod targets;
mod version;

use std::ops::Range;

use proptest::test_runner::{Config, RngSeed, TestCaseError, TestError, TestRunner};

use crate::object::hold::Cause;
use crate::plan::guard::{Case, Ruling, Worth, rule_on};
use engine::{Guard, Simulation};

const SEEDS: Range<u64> = 0..2000;

fn seeds() -> Range<u64> {
    let Ok(given) = std::env::var("KRULE_SEEDS") else { return SEEDS };
    let (from, to) = given.split_once("..").expect("write KRULE_SEEDS=FROM..TO");
    from.parse().unwrap()..to.parse().unwrap()
}

/// The error has the seed, the broken promise and the shortest steps that were found to break it.
fn run(seed: u64, guard: Guard, max_shrink_iters: u32) -> Result<(), String> {
    let rng_seed = RngSeed::Fixed(seed);
    let config =
        Config { cases: 1, rng_seed, failure_persistence: None, max_shrink_iters, ..Config::default() };
    let outcome = TestRunner::new(config).run(&scenario::any_scenario(), |scenario| {
        Simulation::play(&scenario, guard).map_err(TestCaseError::fail)
    });
    outcome.map_err(|error| match error {
        TestError::Fail(cause, (start, steps)) => {
            let steps: String = steps.iter().map(|step| format!("\n  {step:?}")).collect();
            format!("KRULE_SEEDS={seed}..{}: {cause}\n  from {start:?}{steps}", seed + 1)
        }
        TestError::Abort(cause) => cause.to_string(),
    })
}

#[test]
fn the_promises_hold_through_random_faults() {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let outcome = std::thread::scope(|scope| {
        let share = |first| {
            scope.spawn(move || {
                seeds().skip(first).step_by(threads).try_for_each(|seed| run(seed, rule_on, 2000))
            })
        };
        let shares: Vec<_> = (0..threads).map(share).collect();
        shares.into_iter().try_for_each(|share| share.join().unwrap())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}

/// The guard, with another ruling for the cases that match.
macro_rules! but {
    ($ruling:ident for $($field:ident: $value:pat),+) => {
        (stringify!($ruling for $($field: $value),+), |case| match case {
            Case { $($field: $value),+, .. } => Ruling::$ruling,
            _ => rule_on(case),
        })
    };
}

#[test]
fn the_simulation_fails_without_any_one_branch_of_the_guard() {
    use {Cause::*, Worth::*};
    let too_lax: [(&str, Guard); 9] = [
        but!(Go for cause: Answer, worth: Data),
        but!(Count for cause: Rule, worth: Data),
        but!(Count for cause: Rule, worth: Custom),
        but!(Go for cause: Rule, worth: Other, has_consent: false, is_held: false),
        but!(Count for cause: Rule, worth: Other, is_held: true),
        but!(Go for cause: Rule, has_consent: true),
        but!(Go for cause: Unknown, worth: Data),
        but!(Go for cause: Unknown, worth: Custom),
        but!(Go for cause: Drift),
    ];
    let too_strict: [(&str, Guard); 9] = [
        but!(Hold for cause: Parent, worth: Data),
        but!(Hold for cause: Parent, worth: Custom),
        but!(Hold for cause: Parent, worth: Other),
        but!(Hold for cause: Answer, worth: Custom),
        but!(Hold for cause: Answer, worth: Other),
        but!(Hold for cause: Rule, worth: Other, has_consent: false),
        but!(Hold for cause: Rule, has_consent: true),
        but!(Hold for cause: Unknown, worth: Other),
        but!(Hold for is_approved: true),
    ];
    for (guards, expected) in [(too_lax, "loss: "), (too_strict, "is held for no reason")] {
        for (name, guard) in guards {
            let failure = SEEDS.into_iter().find_map(|seed| run(seed, guard, 0).err());
            assert!(
                failure.as_ref().is_some_and(|failure| failure.contains(expected)),
                "{name}: {failure:?}"
            );
        }
    }
}
