//! A test or a query that stands by itself in a rule, outside any tree.

use std::cell::RefCell;

use serde_json::Value;

use super::compiler::Compiler;
use super::eval::run::{PathRead, Run};
use super::ir::Expr;
use super::{Context, Path, Pitfalls, Scope, Stop};
use crate::yaml::{Diagnostic, Node};

/// `true`, `false`, a filter expression or CEL.
#[derive(Debug)]
pub struct Test {
    condition: Expr,
    text: String,
    reads: Vec<Path>,
    pitfalls: Pitfalls,
}

impl Test {
    /// Reports every mistake. A test that has one is false.
    pub fn compile(node: &Node, context: Context, diagnostics: &mut Vec<Diagnostic>) -> Test {
        let mut compiler = Compiler::new(context, diagnostics);
        let condition = compiler.test(node).unwrap_or(Expr::FALSE);
        let text = node.as_str().map_or_else(|| node.to_value().to_string(), |text| text.trim().to_owned());
        Test { condition, text, reads: compiler.reads, pitfalls: compiler.pitfalls }
    }

    pub fn eval(&self, scope: &dyn Scope) -> Result<bool, Stop> {
        let run = Run::new(scope);
        run.finish(self.condition.holds(run.env()))
    }

    /// Returns each path that evaluation reaches: its text, and what it finds. Several matches make a list.
    pub fn explain(&self, scope: &dyn Scope) -> Vec<PathRead> {
        let mut run = Run::new(scope);
        run.paths_read = Some(RefCell::default());
        // A test that stops early is explained by what it saw until then.
        let _ = self.condition.holds(run.env());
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

/// One JSONPath, or CEL that gives a list or a single value.
#[derive(Debug)]
pub struct Query {
    selection: Option<Expr>,
    reads: Vec<Path>,
    pitfalls: Pitfalls,
}

impl Query {
    /// Reports every mistake. A query that has one finds nothing.
    pub fn compile(node: &Node, context: Context, diagnostics: &mut Vec<Diagnostic>) -> Query {
        let mut compiler = Compiler::new(context, diagnostics);
        let selection = compiler.query(node);
        Query { selection, reads: compiler.reads, pitfalls: compiler.pitfalls }
    }

    pub fn all(&self, scope: &dyn Scope) -> Result<Vec<Value>, Stop> {
        let run = Run::new(scope);
        let Some(selection) = &self.selection else { return Ok(Vec::new()) };
        match run.finish(selection.eval(run.env()).and_then(|found| run.own(found))) {
            Ok(Value::Array(all)) => Ok(all),
            Ok(Value::Null) | Err(Stop::Missing(_)) => Ok(Vec::new()),
            one => one.map(|one| vec![one]),
        }
    }

    /// The main path comes first.
    pub fn reads(&self) -> &[Path] {
        &self.reads
    }

    pub fn pitfalls(&self) -> &Pitfalls {
        &self.pitfalls
    }
}
