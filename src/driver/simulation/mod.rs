//! A seeded simulation of the planner and the driver.
//!
//! Each run is a random sequence of edits, drift, reloads, crashes and passes, with stale caches and failing
//! requests. Promises 1 to 5 are checked at every write, against a [`model`] that shares no code with the
//! planner, and convergence at the end. `KRULE_SEEDS=FROM..TO` chooses the runs.

mod engine;
mod model;
mod promises;
mod scenario;

use std::ops::Range;

use proptest::test_runner::{Config, RngSeed, TestCaseError, TestError, TestRunner};

use engine::Simulation;

const SEEDS: Range<u64> = 0..2000;

fn seeds() -> Range<u64> {
    let Ok(given) = std::env::var("KRULE_SEEDS") else { return SEEDS };
    let (from, to) = given.split_once("..").expect("write KRULE_SEEDS=FROM..TO");
    from.parse().unwrap()..to.parse().unwrap()
}

/// The error has the seed, the broken promise and the shortest steps that were found to break it.
fn run(seed: u64) -> Result<(), String> {
    let config = Config {
        cases: 1,
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        max_shrink_iters: 2000,
        ..Config::default()
    };
    let outcome = TestRunner::new(config)
        .run(&scenario::any_scenario(), |scenario| Simulation::play(&scenario).map_err(TestCaseError::fail));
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
        let share = |first| scope.spawn(move || seeds().skip(first).step_by(threads).try_for_each(run));
        let shares: Vec<_> = (0..threads).map(share).collect();
        shares.into_iter().try_for_each(|share| share.join().unwrap())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}
