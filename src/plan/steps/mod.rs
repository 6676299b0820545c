//! The kinds of step.

pub mod call;
pub mod child;
pub mod delete;
pub mod lookup;
pub mod patch;
pub mod target;
