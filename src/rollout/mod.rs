//! Takes a change of a rule to its parents in batches, each of which waits for health. Nothing here does I/O.
//!
//! A [`Plan`] says which version each parent runs. Its oldest version is the *stable* one. Each later one has a
//! *cursor* over a fixed [order](order) of parents, and a parent runs the newest version whose cursor covers it.
//! The [`Pacer`] is shown a [`HealthObservation`] of each pass, and proposes the next plan.
//!
//! A plan may be lost or out of date, so it is checked against the [marks](crate::object::version_mark) on the live
//! objects. Each parent's [`Assignment`] gives its pass a [gate](crate::plan::Gate), which withholds any write that the
//! plan cannot account for. A withheld write starts a roll-out, in which the one version at hand is also the stable one:
//! behind its closed gate, it leaves the waiting parents as they are.
//!
//! # Invariants
//!
//! - A plan takes effect only once it has been saved, so a restart or a new leader never moves a parent back.
//! - No version overwrites a mark that is later than its own, unless the plan has abandoned that mark's version.
//! - Only the newest cursor moves, and only once each parent of the last batch is as healthy as it was before.
//! - A batch has at most one parent with a step that no earlier batch has proved good.
//! - A halt is part of the plan. Only `krule resume` or another change ends it.
//! - A plan holds what was wrong with its batch before the change, since nobody could find that out again.

mod aspect;
mod assignment;
mod batch;
mod changes;
mod coverage;
mod health;
mod observation;
mod order;
mod pacer;
mod plan;
mod preview;
mod survey;
mod suspects;
#[cfg(test)]
pub mod tests;
mod trial;

pub use assignment::Assignment;
pub use changes::Forecast;
pub use coverage::Coverage;
pub use observation::HealthObservation;
pub use pacer::{Pacer, PacerAction, Present};
pub use plan::{Halt, Outlook, Plan, Progress, Regression};
pub use preview::RolloutOrder;
pub use survey::Survey;
