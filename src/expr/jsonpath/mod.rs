//! JSONPath (RFC 9535) tests and queries.
//!
//! `jsonpath-rust` parses them. Its evaluator needs one document that holds everything, whereas roots here
//! are lazy and borrowed, work is metered and `$.now` is a time; so its tree is checked and walked here.

mod calls;
mod compile;
mod eval;
mod syntax;

use std::cell::RefCell;
use std::sync::Arc;

use serde_json::Value;

use super::compiler::Compiler;
use super::handlebars::Expr;
use super::pattern::{Dialect, Pattern};
use super::run::{Origin, PathRead, Run};
use super::value::NULL;
use super::{Context, Flow, Path, Pitfalls, Scope, Stop};
use crate::yaml::{Diagnostic, Node};

/// `true`, `false` or a filter expression.
#[derive(Debug)]
pub struct Test {
    condition: Condition,
    text: String,
    reads: Vec<Path>,
    pitfalls: Pitfalls,
}

impl Test {
    /// Reports every mistake. A test that has one is false.
    pub fn compile(node: &Node, context: Context, diagnostics: &mut Vec<Diagnostic>) -> Test {
        let mut compiler = Compiler::new(context, diagnostics);
        let condition = Condition::compile(&mut compiler, node).unwrap_or(Condition::Fixed(false));
        let text = node.as_str().map_or_else(|| node.to_value().to_string(), |text| text.trim().to_owned());
        Test { condition, text, reads: compiler.reads, pitfalls: compiler.pitfalls }
    }

    pub fn eval(&self, scope: &dyn Scope) -> Result<bool, Stop> {
        let run = Run::new(scope);
        run.finish(self.condition.holds(run.env(), &NULL))
    }

    /// Returns each path that evaluation reaches: its text, and what it finds. Several matches make a list.
    pub fn explain(&self, scope: &dyn Scope) -> Vec<PathRead> {
        let mut run = Run::new(scope);
        run.paths_read = Some(RefCell::default());
        // A test that stops early is explained by what it saw until then.
        let _ = self.condition.holds(run.env(), &NULL);
        run.paths_read.unwrap_or_default().into_inner()
    }

    pub fn reads(&self) -> &[Path] {
        &self.reads
    }

    pub fn pitfalls(&self) -> &Pitfalls {
        &self.pitfalls
    }

    pub fn text(&self) -> &str {
        &self.text
    }
}

/// One JSONPath.
#[derive(Debug)]
pub struct Query {
    selection: Option<Selection>,
    reads: Vec<Path>,
    pitfalls: Pitfalls,
}

impl Query {
    /// Reports every mistake. A query that has one finds nothing.
    pub fn compile(node: &Node, context: Context, diagnostics: &mut Vec<Diagnostic>) -> Query {
        let mut compiler = Compiler::new(context, diagnostics);
        let selection = Selection::compile(&mut compiler, node);
        Query { selection, reads: compiler.reads, pitfalls: compiler.pitfalls }
    }

    pub fn all(&self, scope: &dyn Scope) -> Result<Vec<Value>, Stop> {
        let run = Run::new(scope);
        run.finish(self.selection.as_ref().map_or(Ok(Vec::new()), |selection| selection.all(run.env())))
    }

    /// The main path comes first.
    pub fn reads(&self) -> &[Path] {
        &self.reads
    }

    pub fn pitfalls(&self) -> &Pitfalls {
        &self.pitfalls
    }
}

#[derive(Debug)]
pub(super) enum Condition {
    Fixed(bool),
    Any(Vec<Condition>),
    All(Vec<Condition>),
    Not(Box<Condition>),
    /// A bare path outside any filter, which has the rule format's truth.
    Truthy(Selection),
    /// A bare path inside a filter, which the RFC makes a test of presence.
    Present(Selection),
    /// A helper's result has the same truth, inside a filter too.
    Call(Operand),
    Compare(Operand, Operator, Operand),
    /// This compares `$.now`, on the left, with a time on the right.
    Clock(Operator, Operand),
    Matches {
        subject: Operand,
        pattern: Operand,
        dialect: Dialect,
        compiled: Option<Arc<Pattern>>,
    },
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
pub(super) enum Operand {
    Literal(Value),
    /// The selection's match, if it has exactly one.
    Only(Box<Selection>),
    Count(Box<Selection>),
    Length(Box<Operand>),
    Call(Expr),
    /// A helper gets the matches of a path that can have several as a list.
    All(Box<Selection>),
    /// A helper gets the outcome of a test as a boolean.
    Test(Box<Condition>),
}

#[derive(Debug)]
pub(super) struct Selection {
    /// `None` starts at `@`.
    start: Option<(Origin, Path)>,
    /// What follows the root's name.
    steps: Vec<PathStep>,
    /// The same values' path from a root of the scope.
    pub source: Option<Path>,
    /// With no such path, this has what flows into the local name that it starts at.
    pub flows: Vec<Flow>,
    pub text: String,
}

#[derive(Debug)]
struct PathStep {
    /// Selects at every depth.
    descends: bool,
    selectors: Vec<Selector>,
}

#[derive(Debug)]
enum Selector {
    Key(String),
    Index(i64),
    Wildcard,
    Slice { start: Option<i64>, end: Option<i64>, step: i64 },
    Filter(Condition),
}
