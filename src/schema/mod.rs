//! Checks compiled rules against the kinds that they touch, and against each other.

mod rivals;

pub use rivals::clashes;
