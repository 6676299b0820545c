//! Turns a rule file into a compiled, checked [`Rule`]. Every mistake in a file is reported at once,
//! and a rule with any mistake is not returned.

pub mod arguments;
mod as_object;
mod assertions;
pub mod basis;
mod compile;
pub mod define;
mod exposure;
pub mod files;
pub mod format;
mod graph;
mod ids;
mod json_schema;
pub mod keys;
pub mod library;
mod model;
pub mod once;
mod orders;
mod pacing;
mod params;
mod parts;
pub mod reader;
mod reads;
mod status;
mod steps;
mod stray_cel;
mod take_over;
mod targets;

pub use as_object::changed_by_kubectl;
pub use compile::{MAX_MISTAKES, compile, compile_documents, unlisted};
pub use exposure::names_a_credential;
pub use ids::{ElementId, PerStep, StepId};
pub use json_schema::{json_schema, json_schema_of};
pub use model::*;
pub use pacing::Pacing;
pub use params::{Constants, Setting};
pub use parts::Part;
pub use reads::Reads;
