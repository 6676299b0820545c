//! What is known of an expression without evaluating it.

pub(super) mod flow;
pub(super) mod names;
pub(super) mod outline;
mod reads;
mod term;
