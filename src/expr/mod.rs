//! The rule format's languages. By default Handlebars builds values and JSONPath selects and tests. CEL can do all three.
//!
//! Each is lowered once to [one form](ir), which reports every mistake and lists the paths that they read. Evaluation borrows
//! from a [`Scope`], asks it only for what it reaches, and never interprets data. Its errors name paths,
//! helpers and types but no values, which may be secret.

mod analysis;
pub mod budget;
mod compiler;
mod datum;
mod eval;
pub mod functions;
mod go_pattern;
pub mod helpers;
mod ir;
mod language;
mod path;
mod pattern;
mod query;
mod root;
mod schedule;
mod syntax;
mod term;
#[cfg(test)]
mod tests;
mod tree;
mod units;
mod validation;
mod value;

pub use analysis::flow::Flow;
pub use analysis::names::{Mention, Name};
pub use analysis::outline::{Outline, Returns};
pub use compiler::{Context, Pitfalls};
pub use eval::run::{MAX_ELEMENTS, Scope, Stop};
pub use helpers::{sha256_hex, shorten};
pub use language::Language;
pub use path::{Depth, Path, Segment, is_metadata, overlaps};
pub use pattern::{is_schema_pattern, matches_schema_pattern};
pub use query::{Query, Test};
pub use root::{Root, Section};
pub use syntax::cel::{MACROS, binds_variables, scan as cel_scan, stray_handlebars};
pub use syntax::handlebars::{BLOCKS, tags};
pub use syntax::jsonpath::{OWN_FUNCTIONS, blank_strings};
pub use tree::{DIRECTIVES, Rendered, Tree};
pub use units::{parse_duration, parse_quantity};
pub use validation::{Validated, Validation, escape_field};
pub use value::{equal, merge};
