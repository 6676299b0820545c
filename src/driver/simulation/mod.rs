//! A seeded simulation of the planner and the driver.
//!
//! Each run is a random sequence of edits, drift, reloads, crashes, rollbacks, restores, changes of leader and passes, with stale caches and failing
//! requests. Promises 1 to 5 are checked at every write, against a model that shares no code with the planner.
//! After each step, [nothing may be lost](losses), and at the end all must have converged.
//! `KRULE_SEEDS=FROM..TO` chooses the runs.

mod engine;
#[path = "../../../tests/e2e/support/in_cel.rs"]
mod in_cel;
mod losses;
mod model;
mod promises;
mod rooms;
mod scenario;
mod targets;
mod version;

use std::ops::Range;

use proptest::test_runner::{Config, RngSeed, TestCaseError, TestError, TestRunner};

use crate::object::hold::Cause;
use crate::plan::table::{Outcome, Situation, decide};
use engine::{Guard, Simulation};

const SEEDS: Range<u64> = 0..2000;
/// Each thread stops after this many failures.
const FAILURES_SHOWN: usize = 5;

/// Plays each of the `usual` seeds, or of those in `KRULE_SEEDS`, on all cores.
pub fn for_each_seed(usual: Range<u64>, play: impl Fn(u64) -> Result<(), String> + Sync) {
    let seeds = std::env::var("KRULE_SEEDS").map_or(usual, |given| {
        let (from, to) = given.split_once("..").expect("write KRULE_SEEDS=FROM..TO");
        from.parse().unwrap()..to.parse().unwrap()
    });
    let (threads, play) = (std::thread::available_parallelism().map_or(1, usize::from), &play);
    let failures: Vec<String> = std::thread::scope(|scope| {
        let share = |first| {
            let seeds = seeds.clone().skip(first).step_by(threads);
            scope.spawn(move || {
                seeds.filter_map(|seed| play(seed).err()).take(FAILURES_SHOWN).collect::<Vec<_>>()
            })
        };
        let shares: Vec<_> = (0..threads).map(share).collect();
        shares.into_iter().flat_map(|share| share.join().unwrap()).collect()
    });
    assert!(failures.is_empty(), "{}", failures.join("\n"));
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
    for_each_seed(SEEDS, |seed| run(seed, decide, 2000));
}

/// The guard, with another ruling for the cases that match.
macro_rules! but {
    ($ruling:ident for $($field:ident: $value:pat),+) => {
        (stringify!($ruling for $($field: $value),+), |case| match case {
            Situation { $($field: $value),+, .. } => Outcome::$ruling,
            _ => decide(case),
        })
    };
}

#[test]
fn the_simulation_fails_without_any_one_branch_of_the_guard() {
    use Cause::*;
    let too_lax: [(&str, Guard); 9] = [
        but!(Go for cause: Answer, holds_data: true),
        but!(Count for cause: Rule, holds_data: true),
        but!(Count for cause: Order, holds_data: true),
        but!(Go for cause: Rule, holds_data: false, has_consent: false, is_held: false),
        but!(Count for cause: Rule, holds_data: false, is_held: true),
        but!(Go for cause: Rule, has_consent: true),
        but!(Go for cause: Unknown, holds_data: true),
        but!(Count for cause: Unknown, holds_data: true),
        but!(Go for cause: Drift),
    ];
    let too_strict: [(&str, Guard); 7] = [
        but!(Hold for cause: Asked, holds_data: true),
        but!(Hold for cause: Asked, holds_data: false),
        but!(Hold for cause: Answer, holds_data: false),
        but!(Hold for cause: Rule, holds_data: false, has_consent: false),
        but!(Hold for cause: Rule, has_consent: true),
        but!(Hold for cause: Unknown, holds_data: false),
        but!(Hold for is_approved: true),
    ];
    for (guards, expected) in [(&too_lax[..], "loss: "), (&too_strict, "is held for no reason")] {
        for &(name, guard) in guards {
            // A lax guard can also use up the count, and so hold something else for no reason.
            let mut failures = SEEDS.filter_map(|seed| run(seed, guard, 0).err());
            assert!(failures.any(|failure| failure.contains(expected)), "{name}");
        }
    }
}
