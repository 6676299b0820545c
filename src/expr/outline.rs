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
    /// It is the result of a helper, which has these arguments.
    Call(Returns, Vec<Outline>),
}

/// The type of a helper's result. Each helper states it in its row, and the schema check relies on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Returns {
    /// The type depends on the values, so the schema check lets the result stand anywhere.
    Any,
    Text,
    Boolean,
    Integer,
    List,
    TextList,
    Map,
    /// The result has the type of the first argument.
    Subject,
    /// The result is an element of the first argument.
    Element,
    /// The result is the first argument, or a later one that stands in for it. An empty list or map as the
    /// stand-in says nothing of the elements.
    SubjectOrFallback,
    /// The result is one of the arguments.
    AnyArgument,
    /// The result is one of the arguments after the first.
    Branch,
}
