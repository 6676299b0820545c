//! The rule format's two small languages: Handlebars trees build values, and JSONPath selects and tests.
//!
//! Both are compiled once, which reports every mistake and lists the paths that they read. Evaluation borrows
//! from a [`Scope`], asks it only for what it reaches, and never interprets data. Its errors name paths,
//! helpers and types but no values, which may be secret.

pub mod budget;
mod compiler;
mod flow;
mod handlebars;
mod helpers;
mod jsonpath;
mod outline;
mod path;
mod pattern;
mod root;
mod run;
mod schedule;
#[cfg(test)]
mod tests;
mod tree;
mod units;
mod value;

pub use compiler::{Context, Pitfalls};
pub use flow::Flow;
pub use helpers::{sha256_hex, shorten};
pub use jsonpath::{Query, Test};
pub use outline::{Outline, Returns};
pub use path::{Depth, Path, Segment, is_metadata, overlaps};
pub use pattern::{is_schema_pattern, matches_schema_pattern};
pub use root::{Root, Section};
pub use run::{MAX_ELEMENTS, Scope, Stop};
pub use tree::{Rendered, Tree};
pub use units::{parse_duration, parse_quantity};
pub use value::merge;
