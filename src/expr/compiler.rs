//! What compiling either language shares: the names in reach, the paths read and the mistakes found.

use std::collections::HashSet;

use super::budget::Budget;
use super::run::{Origin, Slot};
use super::{Depth, Flow, Outline, Path, Root, Segment};
use crate::yaml::{Diagnostic, Span, suggest};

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
    /// With none, compiling may cost anything.
    pub budget: Option<&'a Budget>,
}

/// The parts of an expression that a schema may show to be mistakes.
#[derive(Debug, Default)]
pub struct Pitfalls {
    /// These paths stand alone in a filter, where `false` passes because it is present.
    pub presence_tests: Vec<Path>,
    pub comparisons: Vec<(Span, [Outline; 2])>,
}

/// The names that one `$each`, `#each` or `#with` binds, or one local name.
pub(super) struct Binding {
    pub kind: BindingKind,
    pub names: Vec<(String, Slot)>,
    /// The path of the bound value, when the subject is a plain path.
    pub source: Option<Path>,
    /// For a local name that is no plain path, this tells what flows into each part of its value.
    pub flows: Option<Flows>,
    pub is_read: bool,
}

pub(super) type Flows = Box<dyn Fn(&[Segment]) -> Vec<Flow>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum BindingKind {
    Directive,
    Each,
    With,
    Local { draws: bool },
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

/// Text that is being compiled, and its place in the file.
#[derive(Clone, Copy)]
pub(super) struct Located<'a> {
    pub text: &'a str,
    pub span: Span,
}

impl Located<'_> {
    /// Returns the place of part of the text; or of all of it, when escapes or folding hide where the part is.
    pub fn part(self, start: usize, length: usize) -> Span {
        let written = self.span.end.saturating_sub(self.span.start);
        let breaks = |text: &str| text.split('\n').skip(1).filter(|line| !line.is_empty()).count();
        let body = self.text.trim_ascii_end();
        let shift = match (written.checked_sub(body.len()), breaks(body)) {
            (Some(0), _) => 0,
            (_, 0) if written == self.text.len() + 2 => 1,
            // A block scalar's later lines each lost the same indentation.
            (Some(extra), lines @ 1..) if extra % lines == 0 => {
                extra / lines * breaks(&self.text[..self.text.ceil_char_boundary(start + 1)])
            }
            _ => return self.span,
        };
        let start = (self.span.start + start + shift).min(self.span.end);
        Span { start, end: (start + length).min(self.span.end) }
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

    fn visible(&self) -> &[Binding] {
        self.bindings.get(self.hidden..).unwrap_or_default()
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

    /// Returns where a root name is found: the innermost binding first, then the scope.
    pub fn origin(&self, name: &str) -> Option<Origin> {
        let bound = self.visible().iter().rev().enumerate().find_map(|(up, binding)| {
            let (_, slot) = binding.names.iter().find(|(bound, _)| bound == name)?;
            Some(Origin::Frame { up, slot: *slot })
        });
        bound.or_else(|| self.is_root(name).then_some(Origin::Scope))
    }

    pub fn is_root(&self, name: &str) -> bool {
        let root = Root::of(name);
        root.is_global() || self.context.locals.contains(&root)
    }

    pub fn unknown_root<T>(&mut self, path: &Path, cure: &str) -> Option<T> {
        let bound = self.visible().iter().flat_map(|binding| &binding.names).map(|(name, _)| name.as_str());
        let globals: Vec<Root> = Root::globals().collect();
        let known: Vec<&str> =
            globals.iter().chain(self.context.locals).map(Root::name).chain(bound).collect();
        let help = match path.root.name() {
            _ if path.root == Root::Now => {
                "a test can compare `$.now` with a time, and inside `$once`, `(now)` gives the time"
                    .to_owned()
            }
            "spec" | "metadata" | "status" => format!("did you mean `parent.{}`?", path.root),
            name if name.starts_with('$') => RAW_CURE.to_owned(),
            name => suggest(name, known.iter().copied())
                .unwrap_or_else(|| format!("the names here are {}{cure}", known.join(", "))),
        };
        self.refuse(path.span, format!("unknown name `{}`", path.root), help)
    }

    /// Checks a path and records it as read. `brackets` spells a key with dots in the caller's language.
    pub fn read(&mut self, origin: Origin, path: &Path, brackets: impl Fn(&str) -> String) -> Option<()> {
        let root = &path.root;
        if matches!(origin, Origin::Scope) && root.section().is_some() && path.step().is_none() {
            let message = format!("`{root}` must be followed by the name of a step");
            return self.refuse(path.span, message, format!("write `{root}.NAME`"));
        }
        if let Some(key) = split_label(&path.segments) {
            let message = "a label or annotation is text, and has no fields";
            return self.refuse(
                path.span,
                message,
                format!("a key with dots needs brackets: `{}`", brackets(&key)),
            );
        }
        if let Origin::Frame { up, .. } = origin
            && let Some(binding) = self.bindings.iter_mut().rev().nth(up)
        {
            binding.is_read = true;
            if binding.kind == (BindingKind::Local { draws: true }) {
                self.require_once(root.name(), true, path.span)?;
            }
        }
        let source = self.source(origin, path);
        self.spend(source.as_ref().map_or(0, |source| 4 + source.to_string().len() / 4), path.span)?;
        self.reads.extend(source);
        Some(())
    }

    /// Notes that one read of this path uses less than its whole value.
    pub fn skim(&mut self, path: Option<&Path>, depth: Depth) {
        let Some(path) = path else { return };
        let is_same = |read: &&mut Path| {
            (&read.root, &read.segments, read.span, read.depth)
                == (&path.root, &path.segments, path.span, Depth::Whole)
        };
        self.reads.iter_mut().rev().find(is_same).into_iter().for_each(|read| read.depth = depth);
    }

    /// Returns what flows into a path that starts at a local name.
    pub fn flows(&self, origin: Origin, path: &Path) -> Vec<Flow> {
        let Origin::Frame { up, .. } = origin else { return Vec::new() };
        let flows = self.bindings.iter().rev().nth(up).and_then(|binding| binding.flows.as_ref());
        let flows = flows.filter(|_| self.spend(0, path.span).is_some());
        let mut flows = flows.map_or_else(Vec::new, |flows| flows(&path.segments));
        self.spend(flows.iter().map(|flow| 4 + flow.path.to_string().len() / 4).sum(), path.span);
        // Names that each read the one before twice would double these each time.
        let mut seen = HashSet::new();
        flows.retain(|flow| seen.insert((flow.path.to_string(), flow.is_certain)));
        flows
    }

    /// Returns the path from a root of the scope to the same value, if there is one.
    pub fn source(&self, origin: Origin, path: &Path) -> Option<Path> {
        match origin {
            Origin::Scope => Some(path.clone()),
            Origin::Frame { up, slot: Slot::Value } => {
                let binding = self.bindings.iter().rev().nth(up)?;
                // These may be the pair that `$each` makes of a map's entry, which no schema describes.
                let in_pair = binding.kind == BindingKind::Directive
                    && matches!(path.segments.first(), Some(Segment::Key(key)) if key == "key" || key == "value");
                let rest = if in_pair { &[Segment::Unknown] } else { path.segments.as_slice() };
                Some(binding.source.as_ref()?.join(rest, path.span))
            }
            Origin::Frame { .. } => None,
        }
    }
}

/// Returns the key that was meant by a path such as `metadata.labels.example.com`.
fn split_label(segments: &[Segment]) -> Option<String> {
    let keys: Vec<&str> =
        segments.iter().map(|segment| if let Segment::Key(key) = segment { key } else { "" }).collect();
    let at = keys.windows(2).position(|pair| matches!(pair, ["metadata", "labels" | "annotations"]))?;
    keys.get(at + 2..).filter(|rest| rest.len() > 1 && !rest.contains(&"")).map(|rest| rest.join("."))
}
