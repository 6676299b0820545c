//! What lowering any syntax shares: the names in reach, the paths read and the mistakes found.

use std::cell::{Cell, RefCell};

use super::analysis::names::Binding;
use super::budget::Budget;
use super::{Language, Mention, Outline, Path, Root};
use crate::yaml::{Diagnostic, Files, Scalar, Span};

pub(super) const RAW_CURE: &str =
    "if this is meant for another program, put the value under `$raw`, or write `\\{{` for a literal `{{`";

/// What the place of an expression in a rule allows and demands.
#[derive(Clone, Copy, Default)]
pub struct Context<'a> {
    /// Root names beyond those that every expression has.
    pub locals: &'a [Root],
    /// `$once` is allowed.
    pub once: bool,
    /// A missing value anywhere is an error.
    pub required: bool,
    /// The tree is a Kubernetes object: its name, namespace and selectors are required, and numbers and
    /// booleans become strings in the fields that take only strings.
    pub manifest: bool,
    /// Numbers and booleans become strings everywhere.
    pub strings: bool,
    pub language: Language,
    /// In CEL, a key or an item whose expression gives null is written as null, and not left out.
    pub keeps_nulls: bool,
    /// The tree describes steps that may not have run yet. In CEL, an expression that misses a value is left out, and one that
    /// must wait keeps its live value.
    pub observes: bool,
    /// With none, compiling may cost anything.
    pub budget: Option<&'a Budget>,
    /// The files that the spans lie in. They tell where each part of a folded or escaped scalar is written.
    pub files: Option<&'a Files>,
    pub mentions: Option<&'a RefCell<Vec<Mention>>>,
    /// This is set if CEL divides, which is where an integer and a double with the same value differ.
    pub divides: Option<&'a Cell<bool>>,
}

/// The parts of an expression that a schema may show to be mistakes.
#[derive(Debug, Default)]
pub struct Pitfalls {
    /// These paths stand alone in a filter, where `false` passes because it is present.
    pub presence_tests: Vec<Path>,
    pub comparisons: Vec<(Span, [Outline; 2])>,
    /// These tests are in CEL, and so must give a boolean.
    pub tests: Vec<(Span, Outline)>,
}

/// A place in which a value may be drawn.
#[derive(Clone, Copy)]
pub(super) enum Once {
    Field {
        draws: bool,
    },
    /// A local name that draws can in turn be read only in such a place.
    Name {
        draws: bool,
    },
}

impl Once {
    pub fn draws(self) -> bool {
        matches!(self, Once::Field { draws: true } | Once::Name { draws: true })
    }
}

pub(super) struct Compiler<'a> {
    pub context: Context<'a>,
    pub bindings: Vec<Binding>,
    pub reads: Vec<Path>,
    pub pitfalls: Pitfalls,
    /// What each template and query of a tree gives, by its place.
    pub outlines: Vec<(Span, Outline)>,
    /// This is the innermost `$once` or local name, with whether it has drawn so far.
    pub once_here: Option<Once>,
    /// This many of the bindings, from the outermost on, are out of a template's sight.
    pub hidden: usize,
    /// It only finds out which names are read, and its result is thrown away.
    pub is_scouting: bool,
    /// For each `$once`, this has the stretch of `reads` that is inside it, and whether it draws.
    pub once: Vec<(std::ops::Range<usize>, bool)>,
    /// So many names may turn out to be fields of a block's subject, which no path in `reads` shows.
    pub shadows: usize,
    pub diagnostics: &'a mut Vec<Diagnostic>,
}

impl<'a> Compiler<'a> {
    pub fn new(context: Context<'a>, diagnostics: &'a mut Vec<Diagnostic>) -> Self {
        let (bindings, reads, pitfalls, outlines, once_here, hidden, is_scouting, once) = Default::default();
        Compiler {
            context,
            bindings,
            reads,
            pitfalls,
            outlines,
            once_here,
            hidden,
            is_scouting,
            once,
            shadows: 0,
            diagnostics,
        }
    }

    pub fn spend(&self, units: usize, span: Span) -> Option<()> {
        self.context.budget.map_or(Some(()), |budget| budget.spend(units, span))
    }

    pub fn scalar<'t>(&self, text: &'t str, span: Span) -> Scalar<'t> {
        Scalar::new(text, span, self.context.files.map_or("", |files| files.written(span)))
    }

    /// Refuses what would change on every pass, unless a `$once` will keep it.
    pub fn require_once(&mut self, name: &str, is_draw: bool, span: Span) -> Option<()> {
        match &mut self.once_here {
            Some(Once::Field { draws }) => *draws |= is_draw,
            Some(Once::Name { draws }) if is_draw && self.context.once => *draws = true,
            _ => {
                let help = "put it under `$once` in a child or a patch, or it would change on every pass";
                return self.refuse(span, format!("`{name}` is outside `$once`"), help);
            }
        }
        Some(())
    }

    /// Records a mistake. It returns `None`, for the caller to pass on.
    pub fn refuse<T>(
        &mut self,
        span: Span,
        message: impl Into<String>,
        help: impl Into<String>,
    ) -> Option<T> {
        self.diagnostics.push(Diagnostic::new(span, message).help(help));
        None
    }
}
