//! The one form that every syntax is lowered to.
//!
//! The syntaxes disagree on what is true and on what a missing value means. Each says so in its nodes, with a [`Truth`] and a
//! [`Take`], so the evaluator and the analyses never ask where an expression came from.

use std::sync::Arc;

use serde_json::Value;

use super::eval::run::Origin;
use super::helpers::Helper;
use super::pattern::{Dialect, Pattern};
use super::term::Term;
use super::{Flow, Path};

#[derive(Debug)]
pub(super) enum Expr {
    Literal(Value),
    Read(Box<Read>),
    Call(Box<Call>),
    Text(Vec<Piece>),
    /// The number of characters, items or entries.
    Length(Box<Expr>),
    /// An expression with the text that errors call it by.
    Named(Box<Expr>, String),
    Truth(Truth, Box<Expr>),
    Not(Box<Expr>),
    Any(Vec<Expr>),
    All(Vec<Expr>),
    Compare(Operator, Box<[Expr; 2]>),
    /// This compares the clock, on the left, with a time on the right.
    Clock(Operator, Box<Expr>),
    Matches {
        operands: Box<[Expr; 2]>,
        dialect: Dialect,
        compiled: Option<Arc<Pattern>>,
    },
    Typed(Box<Term>),
    /// The term must give a boolean, or nothing.
    TypedTest(Box<Term>),
}

/// Which values are false.
#[derive(Clone, Copy, Debug)]
pub(super) enum Truth {
    /// None is.
    Presence,
    /// `null`, `false` and `[]` are.
    Test,
    /// Those and `""` are.
    Subject,
    /// Those and `0` are.
    Template,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Operator {
    Equal,
    Unequal,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

#[derive(Debug)]
pub(super) enum Piece {
    Raw(String),
    Insert(Expr),
    Block { kind: BlockKind, subject: Arc<Expr>, body: Vec<Piece>, otherwise: Option<Vec<Piece>> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum BlockKind {
    If,
    Each,
    With,
}

#[derive(Debug)]
pub(super) struct Call {
    pub helper: &'static Helper,
    pub arguments: Vec<Expr>,
    /// The helper's pattern, when it is a literal.
    pub pattern: Option<Arc<Pattern>>,
}

#[derive(Debug)]
pub(super) struct Read {
    /// `None` starts at the element that a filter is testing.
    pub start: Option<(Origin, Path)>,
    /// What follows the root's name. A [field](Take::Field) needs only the segments of its path.
    pub steps: Vec<PathStep>,
    pub take: Take,
    /// The same values' path from a root of the scope.
    pub source: Option<Path>,
    /// Where that path does not tell, this has what flows into the value, and what into its keys.
    pub flows: Option<[Vec<Flow>; 2]>,
    pub text: String,
}

/// What a read makes of the values that its path finds.
#[derive(Debug)]
pub(super) enum Take {
    /// The one value, or else null. Digits can be a key, and a final `length` counts a list or text.
    Field {
        /// The template copes with a missing value here, so the scope is not told of one.
        guarded: bool,
        /// A name such as `ready` or `item` is first looked for in the subject of the block around it.
        shadow: Option<Box<(Origin, Path)>>,
    },
    /// The match, if there is exactly one. Otherwise it is nothing, which in a comparison differs from null.
    Only,
    First,
    All,
    Count,
    /// Whether any match is true.
    Any(Truth),
}

#[derive(Debug)]
pub(super) struct PathStep {
    /// Selects at every depth.
    pub descends: bool,
    pub selectors: Vec<Selector>,
}

#[derive(Debug)]
pub(super) enum Selector {
    Key(String),
    Index(i64),
    Wildcard,
    Slice { start: Option<i64>, end: Option<i64>, step: i64 },
    Filter(Expr),
}

impl Expr {
    pub const FALSE: Self = Self::Literal(Value::Bool(false));

    pub fn typed(term: Term) -> Self {
        match term {
            Term::Literal(value) if !value.is_null() => Self::Literal(value),
            _ => Self::Typed(term.into()),
        }
    }

    /// Returns the text, if it has nothing to fill in.
    pub fn fixed(&self) -> Option<&str> {
        let Expr::Text(pieces) = self else { return None };
        if let [Piece::Raw(text)] = pieces.as_slice() { Some(text) } else { None }
    }

    /// Returns the path from a root of the scope, when the expression is nothing but a field.
    pub fn source(&self) -> Option<&Path> {
        match self {
            Expr::Read(read) if matches!(read.take, Take::Field { .. }) => read.source.as_ref(),
            Expr::Typed(term) => term.source(),
            _ => None,
        }
    }

    /// Returns what to call the expression in an error.
    pub fn name(&self) -> String {
        match self {
            Expr::Named(_, text) => format!("`{text}`"),
            Expr::Read(read) => match (&read.take, &read.start) {
                (Take::Field { .. }, Some((_, path))) => format!("`{path}`"),
                _ => format!("`{}`", read.text),
            },
            Expr::Call(call) => match call.arguments.first() {
                None | Some(Expr::Literal(_)) => format!("the result of `{}`", call.helper.name),
                Some(subject) => format!("`{}` of {}", call.helper.name, subject.name()),
            },
            Expr::Typed(term) => term.name(),
            Expr::Literal(_) => "a literal".to_owned(),
            _ => "its subject".to_owned(),
        }
    }
}

impl Read {
    pub fn taking(self, take: Take) -> Expr {
        Expr::Read(Read { take, ..self }.into())
    }

    pub fn is_singular(&self) -> bool {
        let singular =
            |step: &PathStep| matches!(step.selectors.as_slice(), [Selector::Key(_) | Selector::Index(_)]);
        self.steps.iter().all(|step| !step.descends && singular(step))
    }
}
