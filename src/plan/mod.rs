//! Decides what a pass does, with no I/O.
//!
//! [`plan`] takes a rule and the facts known so far, and returns either the effects that it needs next
//! or its verdict. The driver carries the effects out, records each outcome as a fact and plans again.
//! Time and entropy are facts too, so the same facts always give the same plan.
//!
//! Facts only grow during a pass, so a step that has settled stays settled; [`Progress`] keeps it.

mod books;
mod cache;
mod course;
mod destroy;
mod effect;
mod facts;
mod finalize;
mod footprint;
mod found;
mod fractions;
mod gate;
mod nesting;
mod outcome;
mod parent;
mod pass;
mod peers;
mod place;
mod record;
mod scope;
mod secrets;
mod status;
mod steps;
mod walk;

pub use books::Books;
pub use cache::PassCache;
#[cfg(test)]
pub use destroy::table;
pub use destroy::{Ground, Permit, feeding::feeds, worth};
pub use effect::*;
pub use facts::*;
pub use finalize::withdraw::Withdrawal;
pub use footprint::footprints;
pub use found::Found;
pub use gate::{Gate, Staging, Withheld};
pub use outcome::*;
pub use parent::{Eligibility, eligibility, has_slipped_away, may_concern};
pub use pass::Progress;
pub use peers::Peers;
pub use place::EVERYWHERE;
pub use scope::MAX_WORK;
pub use secrets::{MASK, Secrets, texts_in};
pub use steps::child::marks::differs;

use crate::rule::{Rule, StepId};
use pass::Pass;

pub enum Next {
    /// The planner needs these effects, each for the step given. The list is empty while it only awaits running ones.
    Effects(Vec<(Option<StepId>, Effect)>),
    /// The pass has done more work than the budget allows. A call with a larger budget goes on from there.
    OverBudget,
    Done(Box<Verdict>),
}

/// `budget` bounds the work of the whole pass so far, in the units of [`MAX_WORK`]. It never changes the verdict.
pub fn plan(rule: &Rule, facts: &Facts, progress: &Progress, budget: Option<usize>) -> Next {
    let pass = Pass::new(rule, facts, progress, budget);
    match course::conclude(&pass) {
        Ok(verdict) => Next::Done(Box::new(verdict)),
        // Steps that were not reached have claimed nothing, so no deletion may go ahead.
        Err(pass::Pending) if pass.is_over_budget() => Next::OverBudget,
        Err(pass::Pending) => Next::Effects(pass.into_effects()),
    }
}
