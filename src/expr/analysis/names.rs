//! The names in reach at each place of an expression, and what each name that is written there refers to.

use super::flow::{Tracer, trace, trace_element};
use crate::expr::compiler::{Compiler, RAW_CURE};
use crate::expr::eval::run::{Origin, Slot};
use crate::expr::{Flow, Outline, Path, Root, Segment};
use crate::yaml::{Span, suggest};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name {
    pub text: String,
    /// A root, or a name such as `item` that nobody chose, is declared nowhere.
    pub declared: Option<Span>,
}

/// A name as it is written in a rule, for an editor. It is noted even if it is a mistake.
#[derive(Debug)]
pub enum Mention {
    Helper(Span, &'static str),
    /// This is one of CEL's functions, with its usage.
    Function(Span, &'static str),
    Declaration(Name),
    Path {
        path: Path,
        /// The value that the path's segments go into.
        base: Outline,
        /// The local name that it starts at.
        local: Option<Name>,
        in_reach: Vec<Name>,
        /// The block around it does not name its subject, whose fields can so hide other names.
        is_in_bare_block: bool,
    },
}

impl Name {
    pub(in crate::expr) fn new(text: &str, declared: Option<Span>) -> Self {
        Self { text: text.into(), declared }
    }
}

/// The names that one `$each`, `#each` or `#with` binds, or one local name.
pub(in crate::expr) struct Binding {
    pub kind: BindingKind,
    pub names: Vec<(Name, Slot)>,
    /// The path of the bound value, when the subject is a plain path.
    pub source: Option<Path>,
    /// This tells what flows into each part of what a name stands for.
    pub(super) flows: Option<Flows>,
    /// This is known only while mentions are gathered.
    pub outline: Outline,
    pub is_read: bool,
}

impl Binding {
    pub fn new(kind: BindingKind, names: Vec<(Name, Slot)>, source: Option<Path>) -> Self {
        Self { kind, names, source, flows: None, outline: Outline::Unknown, is_read: false }
    }

    /// `follow` traces the local name's value, or the subject of the block or loop.
    pub fn over(self, follow: impl Fn(&mut Tracer) + 'static) -> Self {
        let kind = self.kind;
        let flows: Flows = Box::new(move |slot, part| match (slot, kind) {
            (Slot::Key, _) => trace(&[Segment::KEYS], &follow),
            (Slot::Index | Slot::First | Slot::Last, _) => Vec::new(),
            (Slot::Value, BindingKind::With | BindingKind::Local { .. }) => trace(part, &follow),
            (Slot::Value, _) => trace_element(part, kind == BindingKind::Directive, &follow),
        });
        Self { flows: Some(flows), ..self }
    }
}

pub(super) type Flows = Box<dyn Fn(Slot, &[Segment]) -> Vec<Flow>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::expr) enum BindingKind {
    Directive,
    Each,
    With,
    Local { draws: bool },
}

impl Compiler<'_> {
    fn visible(&self) -> &[Binding] {
        self.bindings.get(self.hidden..).unwrap_or_default()
    }

    fn in_reach(&self) -> Vec<Name> {
        let roots = Root::globals().chain(self.context.locals.iter().cloned());
        let bound = self.visible().iter().flat_map(|binding| &binding.names).map(|(name, _)| name.clone());
        roots.map(|root| Name::new(root.name(), None)).chain(bound).collect()
    }

    /// Binds names to a value. Only an editor needs its outline.
    pub fn bind(&mut self, binding: Binding, outline: impl FnOnce() -> Outline) {
        let outline = self.context.mentions.map_or(Outline::Unknown, |_| outline());
        self.bindings.push(Binding { outline, ..binding });
    }

    pub fn mention(&self, mention: impl FnOnce() -> Mention) {
        if let Some(mentions) = self.context.mentions.filter(|_| !self.is_scouting) {
            mentions.borrow_mut().push(mention());
        }
    }

    /// A path with an unknown name has no origin.
    pub fn mention_path(&self, origin: Option<Origin>, path: &Path) {
        self.mention(|| {
            let at_root = Path { segments: Vec::new(), ..path.clone() };
            let (base, local) = match origin {
                Some(Origin::Scope) => (Outline::Path(at_root), None),
                Some(Origin::Frame { up, slot })
                    if let Some(binding) = self.bindings.iter().rev().nth(up) =>
                {
                    let local = binding.names.iter().find(|(name, _)| name.text == path.root.name());
                    let base = if slot == Slot::Value { binding.outline.clone() } else { Outline::Unknown };
                    (base, local.map(|(name, _)| name.clone()))
                }
                _ => (Outline::Unknown, None),
            };
            let is_in_bare_block = self.bindings.last().is_some_and(|binding| binding.names.is_empty());
            Mention::Path { path: path.clone(), base, local, in_reach: self.in_reach(), is_in_bare_block }
        });
    }

    /// Returns where a root name is found: the innermost binding first, then the scope.
    pub fn origin(&self, name: &str) -> Option<Origin> {
        let bound = self.visible().iter().rev().enumerate().find_map(|(up, binding)| {
            let (_, slot) = binding.names.iter().find(|(bound, _)| bound.text == name)?;
            Some(Origin::Frame { up, slot: *slot })
        });
        bound.or_else(|| self.is_root(name).then_some(Origin::Scope))
    }

    pub fn is_root(&self, name: &str) -> bool {
        let root = Root::of(name);
        root.is_global() || self.context.locals.contains(&root)
    }

    pub fn unknown_root<T>(&mut self, path: &Path, cure: &str) -> Option<T> {
        self.mention_path(None, path);
        let in_reach = self.in_reach();
        let known: Vec<&str> = in_reach.iter().map(|name| name.text.as_str()).collect();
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
}
