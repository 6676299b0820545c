//! Decides what a pass does, with no I/O.
//!
//! [`plan`] takes a rule and the facts known so far, and returns either the effects that it needs next
//! or its verdict. The driver carries the effects out, records each outcome as a fact and plans again.
//! Time and entropy are facts too, so the same facts always give the same plan.
//!
//! Facts only grow during a pass, so a step that has settled stays settled; [`Progress`] keeps it.

mod apply;
mod call;
mod cause;
mod chain;
mod child;
mod confirm;
mod effect;
mod facts;
mod finalize;
pub mod guard;
mod lookup;
mod manifest;
mod marks;
mod nesting;
mod outcome;
mod ownership;
mod parent;
mod pass;
mod prune;
mod recreate;
mod render_cache;
mod scope;
mod secrets;
mod status;
mod step;
mod terminating;

pub use effect::*;
pub use facts::*;
pub use lookup::EVERYWHERE;
pub use marks::differs;
pub use outcome::*;
pub use parent::{Eligibility, eligibility};
pub use pass::Progress;
pub use scope::MAX_WORK;
pub use secrets::{MASK, Secrets};

use crate::rule::{Rule, StepId};
use pass::Pass;

pub enum Next {
    /// Each effect, with the step that waits for it. Empty while only running effects are awaited, and when
    /// the pass has just turned [heavy](Progress::is_heavy).
    Effects(Vec<(Option<StepId>, Effect)>),
    Done(Box<Verdict>),
}

pub fn plan(rule: &Rule, facts: &Facts, progress: &Progress) -> Next {
    let pass = Pass::new(rule, facts, progress);
    match pass.conclude() {
        Ok(verdict) => Next::Done(Box::new(verdict)),
        Err(pass::Pending) => Next::Effects(pass.into_effects()),
    }
}
