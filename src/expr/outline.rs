//! What a template or query gives, as far as that is known without evaluating it.

use serde_json::Value;

use super::Path;

#[derive(Debug)]
pub enum Outline {
    Unknown,
    Text,
    Literal(Value),
    /// The value at this path.
    Path(Path),
    /// The list of the values at this path.
    All(Path),
    /// A helper's name and arguments.
    Call(&'static str, Vec<Outline>),
}
