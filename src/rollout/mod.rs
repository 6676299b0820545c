//! Takes a new version of a rule to its parents in batches, each of which waits for health. Nothing here does I/O.
//!
//! A [`Plan`] says which version each parent runs. Its oldest version is the *stable* one. Each later one has a
//! *cursor* over a fixed [order](order) of parents, and a parent runs the newest version whose cursor covers it.
//! The [`Pacer`] is shown a [`HealthObservation`] of each pass, and proposes the next plan.
//!
//! # Invariants
//!
//! - A plan takes effect only once it has been saved, so a restart or a new leader never moves a parent back.
//! - Only the newest cursor moves, and only once each parent of the last batch is as healthy as it was before.
//! - A halt is part of the plan. Only `krule resume` or another edit ends it.
//! - A plan holds what its batch was like before the edit, since nobody could find that out again.

mod observation;
mod order;
mod pacer;
mod plan;
#[cfg(test)]
pub mod tests;

pub use observation::{Forecast, HealthObservation, changed_parts};
pub use pacer::{Pacer, PacerAction};
pub use plan::{Halt, Plan, Progress, Regression};
