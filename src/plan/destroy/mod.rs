//! Decides on all that cannot be undone.

pub mod cause;
pub mod confirm;
pub mod guard;
