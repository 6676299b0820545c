//! The part of [the common form](super::ir) whose values have types beyond JSON's, and whose errors are values too.
//!
//! CEL needs both: it tells `1` from `1.0`, and `false && x` is false even if `x` fails. A term starts from the same [`Read`] as
//! any other expression, and becomes JSON where it ends.

use std::fmt;
use std::sync::Arc;

use serde_json::Value;

use super::eval::run::Slot;
use super::functions::Function;
use super::ir::{Call, Operator, Read};
use super::pattern::Pattern;
use super::{Flow, Path, Segment};

#[derive(Debug)]
pub(super) enum Term {
    Literal(Value),
    Uint(u64),
    Bytes(Vec<u8>),
    Type(&'static str),
    /// What stands in for a mistake. It fails.
    Broken,
    Chain(Box<Chain>),
    List(Vec<Element>),
    Map(Vec<(Term, Element)>),
    /// This is `||` if `decisive` is true, and else `&&`.
    Logic {
        decisive: bool,
        operands: Box<[Term; 2]>,
    },
    Conditional(Box<[Term; 3]>),
    Compare(Operator, Box<[Term; 2]>),
    /// This compares the clock, on the left, with a time on the right.
    Clock(Operator, Box<Term>),
    /// This is `orValue` if it `unwraps`, and else `or`.
    Fallback {
        unwraps: bool,
        operands: Box<[Term; 2]>,
    },
    Loop(Box<Loop>),
    /// An operator is a function too.
    Apply {
        function: &'static Function,
        arguments: Vec<Term>,
        /// The function's pattern, when it is a literal.
        pattern: Option<Arc<Pattern>>,
    },
    Helper(Box<Call>),
}

/// An item of a list or a value of a map, as it is written.
#[derive(Debug)]
pub(super) struct Element {
    pub value: Term,
    /// The value is an optional, and is left out if that is empty.
    pub is_optional: bool,
}

/// A value, and the fields and indexes that follow it.
#[derive(Debug)]
pub(super) struct Chain {
    pub start: Start,
    pub links: Vec<Link>,
    pub ending: Ending,
}

#[derive(Debug)]
pub(super) enum Start {
    /// The read's path has a segment for each link.
    Name(Read),
    /// A loop that lies `up` loops further out has bound it.
    Variable {
        up: usize,
        slot: Slot,
        read: Read,
        /// Over a map, the variable is one of these keys.
        keys: Option<Flow>,
    },
    /// The path is that of the whole chain, where that is known.
    Value(Term, Option<Path>),
}

#[derive(Debug)]
pub(super) struct Link {
    pub key: Term,
    pub is_optional: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    Value,
    /// It tells whether the last link leads anywhere.
    Presence,
    /// It is compared with null, so a step that has no value is null, and not missing.
    Nullable,
}

/// A macro that binds variables.
#[derive(Debug)]
pub(super) struct Loop {
    pub kind: LoopKind,
    pub subject: Arc<Term>,
    /// It has one variable for the index or key, and one for the value.
    pub has_pair: bool,
    pub filter: Option<Term>,
    pub body: Term,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LoopKind {
    All,
    Exists,
    ExistsOne,
    Filter,
    SortBy,
    ToList,
    /// The body gives the new value of each key.
    ToMap,
    /// The body gives a map of entries.
    ToEntries,
    Bind,
    OptionalMap,
    OptionalFlatMap,
}

impl LoopKind {
    pub fn iterates(self) -> bool {
        !matches!(self, Self::Bind | Self::OptionalMap | Self::OptionalFlatMap)
    }
}

impl Link {
    pub fn segment(&self) -> Segment {
        match &self.key {
            Term::Literal(Value::String(key)) if !key.is_empty() => Segment::Key(key.clone()),
            Term::Literal(index) => index.as_i64().map_or(Segment::Any, Segment::Index),
            _ => Segment::Any,
        }
    }
}

impl Chain {
    /// Returns the path from a root of the scope, in which a computed key stands for any.
    pub fn path(&self) -> Option<&Path> {
        match &self.start {
            _ if self.ending == Ending::Presence => None,
            Start::Name(read) | Start::Variable { read, .. } => read.source.as_ref(),
            Start::Value(_, path) => path.as_ref(),
        }
    }

    /// Returns what to call it, up to so many links, in an error.
    pub fn name(&self, links: usize) -> String {
        let links: String = self.links.iter().take(links).map(Link::to_string).collect();
        match &self.start {
            Start::Name(read) | Start::Variable { read, .. } => format!("`{}{links}`", read.text),
            Start::Value(value, _) if links.is_empty() => value.name(),
            Start::Value(value, _) => format!("`{links}` of {}", value.name()),
        }
    }
}

impl fmt::Display for Link {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.segment() {
            Segment::Key(key) if key.chars().all(|letter| letter.is_alphanumeric() || letter == '_') => {
                write!(out, ".{key}")
            }
            Segment::Key(key) => write!(out, "['{key}']"),
            Segment::Index(index) => write!(out, "[{index}]"),
            Segment::Any | Segment::Unknown => out.write_str("[…]"),
        }
    }
}

impl Term {
    /// Returns the path from a root of the scope, when the term is nothing but a field.
    pub fn source(&self) -> Option<&Path> {
        let Term::Chain(chain) = self else { return None };
        let is_plain = !matches!(chain.start, Start::Value(..))
            && chain.links.iter().all(|link| matches!(link.key, Term::Literal(_)));
        chain.path().filter(|_| is_plain)
    }

    /// Returns the path that each of its elements has, if they all come from one list.
    pub fn elements(&self) -> Option<Path> {
        match self {
            Term::Chain(chain) => chain.path().map(|path| path.join(&[Segment::Any], path.span)),
            Term::Loop(each) if matches!(each.kind, LoopKind::Filter | LoopKind::SortBy) => {
                each.subject.elements()
            }
            Term::Fallback { operands, .. } if operands[1].is_empty_collection() => operands[0].elements(),
            _ => None,
        }
    }

    pub fn is_empty_collection(&self) -> bool {
        matches!(self, Term::List(items) if items.is_empty())
            || matches!(self, Term::Map(map) if map.is_empty())
    }

    /// Returns what to call the term in an error.
    pub fn name(&self) -> String {
        match self {
            Term::Chain(chain) => chain.name(usize::MAX),
            Term::Apply { function, arguments, .. } => {
                match arguments.iter().find(|argument| !matches!(argument, Term::Literal(_))) {
                    Some(subject) => format!("`{}` of {}", function.name(), subject.name()),
                    None => format!("`{}`", function.name()),
                }
            }
            Term::Helper(call) => format!("the result of `{}`", call.helper.name),
            Term::Loop(each) => format!("a macro over {}", each.subject.name()),
            Term::Fallback { operands, .. } => operands[0].name(),
            Term::Literal(_) | Term::Uint(_) | Term::Bytes(_) | Term::Type(_) => "a literal".into(),
            Term::List(_) => "a list".into(),
            Term::Map(_) => "a map".into(),
            _ => "an expression".into(),
        }
    }
}
