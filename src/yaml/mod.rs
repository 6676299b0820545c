//! YAML in and out, with positions. No other module names the YAML crate.

mod diagnostic;
mod node;
mod objects;
mod parse;
mod placed;
mod print;
mod repair;
mod scalar;
mod source;
#[cfg(test)]
pub mod tests;

pub use diagnostic::{Diagnostic, suggest};
pub use node::{Data, Entry, Node};
pub use objects::objects;
pub use parse::{from_str, from_str_counting, parse, parse_as_kubectl};
pub use placed::Scalar;
pub use print::{to_string, to_string_in_order};
pub use repair::{Repaired, end_of_block, line_at, parse_around_mistakes};
pub use source::{Files, MAX_FILE_BYTES, Source, Span};
