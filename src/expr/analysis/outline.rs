//! What a template or query gives, as far as that is known without evaluating it.

use serde_json::Value;

use crate::expr::Path;
use crate::expr::ir::{Expr, Take};

#[derive(Clone, Debug)]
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
    /// It is what `$each` binds: an item of this list, or a `{key, value}` of this map.
    Entry(Box<Outline>),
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

impl Expr {
    pub(in crate::expr) fn outline(&self) -> Outline {
        let of_type = |returns| Outline::Call(returns, Vec::new());
        match self {
            Expr::Literal(value) => Outline::Literal(value.clone()),
            Expr::Read(read) => match (&read.take, read.source.clone()) {
                (Take::Count, _) => of_type(Returns::Integer),
                (Take::Any(_), _) => of_type(Returns::Boolean),
                (Take::All, source) => source.map_or(Outline::Unknown, Outline::All),
                (_, source) => source.map_or(Outline::Unknown, Outline::Path),
            },
            Expr::Call(call) => {
                Outline::Call(call.helper.returns, call.arguments.iter().map(Expr::outline).collect())
            }
            Expr::Text(_) => Outline::Text,
            Expr::Named(inner, _) => inner.outline(),
            Expr::Typed(term) => term.outline(),
            Expr::TypedTest(_) => of_type(Returns::Boolean),
            Expr::Length(_) => of_type(Returns::Integer),
            Expr::Truth(..) | Expr::Not(_) | Expr::Any(_) | Expr::All(_) => of_type(Returns::Boolean),
            Expr::Compare(..) | Expr::Clock(..) | Expr::Matches { .. } => of_type(Returns::Boolean),
        }
    }
}
