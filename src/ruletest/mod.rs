//! Rule tests: YAML cases that run a rule against a cluster in memory. See docs/tools.md.

mod case;
mod expect;
pub mod format;
mod matching;
mod names;
#[cfg(test)]
mod pinned;
mod record;
mod script;
mod suite;

pub use case::Failure;
pub use record::record;
pub use script::Script;
pub use suite::{File, find};
