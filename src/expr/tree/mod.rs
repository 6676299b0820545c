//! A YAML tree whose strings and keys are templates, and whose `$` keys are directives.

mod compile;
mod flow;
mod names;
mod place;
mod render;
mod strings;

use std::sync::Arc;

use serde_json::Value;

use super::compiler::Compiler;
use super::eval::run::Run;
use super::ir::Expr;
use super::{Context, Flow, Outline, Path, Pitfalls, Scope, Segment, Stop};
use crate::yaml::{Diagnostic, Node, Span};
pub use compile::DIRECTIVES;
use place::Place;
use strings::Strings;

#[derive(Debug)]
pub struct Tree {
    root: Part,
    strings: Strings,
    reads: Vec<Path>,
    /// For each `$once`, this has the stretch of `reads` that is inside it, and whether it draws.
    once: Vec<(std::ops::Range<usize>, bool)>,
    pitfalls: Pitfalls,
    outlines: Vec<(Span, Outline)>,
    span: Span,
}

/// A child as it should be.
#[derive(Clone, Debug)]
pub struct Rendered {
    pub value: Value,
    /// A JSON pointer into `value` for each `$once` field, whether kept or drawn.
    pub once: Vec<String>,
    /// Those of `once` whose tree can draw a value.
    pub drawn: Vec<String>,
}

impl Tree {
    /// Reports every mistake. A part that has one yields nothing.
    pub fn compile(node: &Node, context: Context, diagnostics: &mut Vec<Diagnostic>) -> Tree {
        let mut compiler = Compiler::new(context, diagnostics);
        let mut root = compile::root(&mut compiler, node);
        let strings = Strings::of(context);
        compiler.outlines.sort_by_key(|(span, _)| *span);
        if let Part::Fixed(value, _) = &mut root {
            strings.apply(value);
        }
        Tree {
            root,
            strings,
            reads: compiler.reads,
            once: compiler.once,
            pitfalls: compiler.pitfalls,
            outlines: compiler.outlines,
            span: node.span,
        }
    }

    /// Returns `None` if the value is missing or null.
    pub fn eval(&self, scope: &dyn Scope) -> Result<Option<Value>, Stop> {
        Ok(Some(self.render(scope, None)?.value).filter(|value| !value.is_null()))
    }

    /// Returns the first item of nested lists and loops, and evaluates nothing that comes after it. `on_found` is called
    /// just before the item is rendered.
    pub fn first_item(&self, scope: &dyn Scope, on_found: &dyn Fn()) -> Result<Option<Value>, Stop> {
        let run = Run::new(scope);
        run.finish(self.root.first_item(run.env(), on_found))
    }

    /// Each `$once` keeps the value at its place in `live`.
    pub fn render(&self, scope: &dyn Scope, live: Option<&Value>) -> Result<Rendered, Stop> {
        let run = Run::new(scope);
        let mut value = run.finish(self.root.value(run.env(), &Place::root(live)))?;
        self.strings.apply(&mut value);
        let mut once = run.once.into_inner();
        once.retain(|(pointer, _)| value.pointer(pointer).is_some());
        let drawn = once.iter().filter(|(_, draws)| *draws).map(|(pointer, _)| pointer.clone()).collect();
        let mut once: Vec<String> = once.into_iter().map(|(pointer, _)| pointer).collect();
        once.sort();
        once.dedup();
        Ok(Rendered { value, once, drawn })
    }

    /// Returns every path that the tree may read, with those through a loop's names traced back to its subject.
    pub fn reads(&self) -> &[Path] {
        &self.reads
    }

    /// Returns what can end up in this part of the tree's value.
    pub fn flows(&self, part: &[Segment]) -> Vec<Flow> {
        super::analysis::flow::trace(part, |tracer| self.root.trace(tracer))
    }

    /// Returns what can end up in this part of any one of its elements.
    pub fn flows_of_element(&self, part: &[Segment]) -> Vec<Flow> {
        super::analysis::flow::trace_element(part, true, &|tracer| self.root.trace(tracer))
    }

    /// Returns those of [`reads`](Self::reads) that stand in a `$once` that draws a random value.
    pub fn uncached_reads(&self) -> impl Iterator<Item = &Path> {
        let drawing = self.once.iter().filter(|(_, draws)| *draws);
        drawing.filter_map(|(stretch, _)| self.reads.get(stretch.clone())).flatten()
    }

    /// Returns those of [`reads`](Self::reads) that stand outside every `$once`, and so can change a live child.
    pub fn lasting_reads(&self) -> impl Iterator<Item = &Path> {
        let is_lasting = |at: &usize| self.once.iter().all(|(stretch, _)| !stretch.contains(at));
        (0..self.reads.len()).filter(is_lasting).map(|at| &self.reads[at])
    }

    /// Tells whether some `$once` in it draws a random value.
    pub fn draws(&self) -> bool {
        self.once.iter().any(|(_, draws)| *draws)
    }

    pub fn pitfalls(&self) -> &Pitfalls {
        &self.pitfalls
    }

    /// Returns what the template or query at this place gives. One that an alias repeats may give several things.
    pub fn outline(&self, span: Span) -> Option<&Outline> {
        let from = self.outlines.partition_point(|(at, _)| *at < span);
        let mut here = self.outlines[from..].iter().take_while(|(at, _)| *at == span);
        here.next().filter(|_| here.next().is_none()).map(|(_, outline)| outline)
    }

    /// Tells whether the scalar at this place is a template or a query, and not a constant.
    pub fn computes(&self, span: Span) -> bool {
        self.outlines.binary_search_by_key(&span, |(at, _)| *at).is_ok()
    }

    pub fn holds_once(&self) -> bool {
        self.root.holds_once()
    }

    /// Returns the tree's value, if it is a constant.
    pub fn literal(&self) -> Option<&Value> {
        match &self.root {
            Part::Fixed(value, _) => Some(value),
            _ => None,
        }
    }

    /// Returns the path whose value the tree gives, if it is nothing but that path.
    pub fn alias(&self) -> Option<&Path> {
        self.root.source()
    }

    pub fn span(&self) -> Span {
        self.span
    }
}

#[derive(Debug)]
enum Part {
    /// A constant, and its weight.
    Fixed(Value, usize),
    /// What stands in for a mistake.
    Broken,
    Expr {
        expr: Expr,
        absence: Absence,
    },
    List(Vec<Part>),
    Map(Box<Fields>),
    If {
        test: Box<Expr>,
        then: Box<Part>,
        otherwise: Option<Box<Part>>,
    },
    Each {
        subject: Arc<Part>,
        body: Box<Part>,
        yields: Yields,
        /// The body is an `$if` that ignores the element, so it is tested before the subject is read.
        guarded: bool,
    },
    Once {
        tree: Box<Part>,
        draws: bool,
    },
    Let {
        local: Box<names::Local>,
        body: Box<Part>,
    },
}

/// What becomes of an expression that gives no value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Absence {
    LeftOut,
    Error,
    /// Its key or item is written as null.
    Null,
    /// It is left out even if it misses a field, and keeps the live value if it must wait.
    Expected,
}

/// What `$each` makes when it is not an item of a list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Yields {
    List,
    Entries,
}

#[derive(Debug)]
struct Fields {
    base: Option<Part>,
    /// The entries are sorted by the key as written, so that the order in the file has no effect.
    entries: Vec<Field>,
    holds_once: bool,
    /// The map describes steps, and is left out while it has nothing to say.
    observes: bool,
}

#[derive(Debug)]
struct Field {
    key: Expr,
    written: String,
    value: Part,
}
