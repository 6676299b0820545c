//! One string of Handlebars. The `handlebars` crate parses it; truth, missing values and lazy roots are the
//! rule format's own, so it is evaluated here.

mod call;
mod compile;
mod eval;
mod flow;
mod order;
mod reference;
mod syntax;

use std::sync::Arc;

use serde_json::Value;

use super::helpers::Helper;
use super::jsonpath::Operand;
use super::pattern::Pattern;
use super::run::Origin;
use super::{Flow, Outline, Path};

#[derive(Debug)]
pub(super) enum Template {
    /// Text with nothing to fill in.
    Fixed(String),
    /// Exactly one `{{…}}`, which keeps its value's type.
    Lone(Expr),
    Text(Vec<Piece>),
}

#[derive(Debug)]
pub(super) enum Piece {
    Raw(String),
    Insert(Expr),
    Block { kind: BlockKind, subject: Expr, body: Vec<Piece>, otherwise: Option<Vec<Piece>> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum BlockKind {
    If,
    Unless,
    Each,
    With,
}

#[derive(Debug)]
pub(super) enum Expr {
    Literal(Value),
    Read(Box<Read>),
    Call(Box<Call>),
    /// This is an argument of a helper that a test calls, with its text.
    Operand(Box<Operand>, String),
}

#[derive(Debug)]
pub(super) struct Read {
    origin: Origin,
    path: Path,
    /// The same value's path from a root of the scope.
    source: Option<Path>,
    /// With no such path, this has what flows into the local name that it reads.
    flows: Vec<Flow>,
    /// The template copes with a missing value here, so the scope is not told of one.
    guarded: bool,
    /// A name such as `ready` or `item` is first looked for in the subject of the block around it, as in Handlebars.
    shadow: Option<(Origin, Path)>,
}

#[derive(Debug)]
pub(super) struct Call {
    helper: &'static Helper,
    arguments: Vec<Expr>,
    /// The helper's pattern, when it is a literal.
    pattern: Option<Arc<Pattern>>,
}

impl Template {
    pub fn outline(&self) -> Outline {
        if let Template::Lone(expr) = self { expr.outline() } else { Outline::Text }
    }
}

impl Expr {
    pub fn outline(&self) -> Outline {
        match self {
            Expr::Operand(operand, _) => operand.outline(),
            Expr::Literal(value) => Outline::Literal(value.clone()),
            Expr::Read(read) => read.source.clone().map_or(Outline::Unknown, Outline::Path),
            Expr::Call(call) => {
                Outline::Call(call.helper.returns, call.arguments.iter().map(Expr::outline).collect())
            }
        }
    }

    /// Returns the path from a root of the scope, when the expression is nothing but a path.
    pub fn source(&self) -> Option<&Path> {
        match self {
            Expr::Read(read) => read.source.as_ref(),
            _ => None,
        }
    }

    /// Returns what to call the expression in an error.
    pub fn name(&self) -> String {
        match self {
            Expr::Literal(_) => "a literal".to_owned(),
            Expr::Operand(_, text) => format!("`{text}`"),
            Expr::Read(read) => format!("`{}`", read.path),
            Expr::Call(call) => match call.arguments.first() {
                Some(subject @ (Expr::Read(_) | Expr::Call(_) | Expr::Operand(..))) => {
                    format!("`{}` of {}", call.helper.name, subject.name())
                }
                _ => format!("the result of `{}`", call.helper.name),
            },
        }
    }
}
