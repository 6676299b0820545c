//! Turns a rule file into a compiled, checked rule.

pub mod arguments;
pub mod keys;
