//! A path that an expression reads, in one form for both languages.

use std::fmt;

use super::Root;
use crate::yaml::Span;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Segment {
    Key(String),
    Index(i64),
    /// The path goes down one level, through a wildcard, a filter, a slice or a loop.
    Any,
    /// The path goes down any number of levels. Nothing follows this segment.
    Unknown,
}

impl Segment {
    /// In a flow, this stands for the keys of a map, without its values. No key is empty.
    pub const KEYS: Self = Self::Key(String::new());

    /// In a template, this counts a list or text that it stands after.
    pub(super) fn is_length(&self) -> bool {
        matches!(self, Segment::Key(key) if key == "length")
    }
}

#[derive(Clone, Debug)]
pub struct Path {
    pub root: Root,
    pub segments: Vec<Segment>,
    pub span: Span,
    pub depth: Depth,
}

/// How much an expression uses of the value at a path. What it reads further down has a path of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    Whole,
    /// It counts the elements, or loops over them.
    Length,
    /// It tests the value for truth, or counts how many such values there are.
    Presence,
}

impl Path {
    pub fn new(root: Root, segments: Vec<Segment>, span: Span) -> Self {
        Self { root, segments, span, depth: Depth::Whole }
    }

    pub fn reaches_parent_status(&self) -> bool {
        self.root == Root::Parent
            && !matches!(self.segments.first(), Some(Segment::Key(key)) if key != "status")
    }

    /// Tells whether it may read the field that these keys lead to, a part of that, or something around it.
    pub fn may_reach(&self, keys: &[String]) -> bool {
        overlaps(&self.segments, &keys.iter().cloned().map(Segment::Key).collect::<Vec<_>>())
    }

    /// Returns the step that this path reads, if its root holds steps.
    pub fn step(&self) -> Option<&str> {
        match self.segments.first() {
            Some(Segment::Key(name)) if self.root.section().is_some() => Some(name),
            _ => None,
        }
    }

    /// Returns this path, carried on by `rest`.
    pub(super) fn join(&self, rest: &[Segment], span: Span) -> Path {
        let mut segments = [&self.segments, rest].concat();
        if let Some(at) = segments.iter().position(|segment| *segment == Segment::Unknown) {
            segments.truncate(at + 1);
        }
        Path::new(self.root.clone(), segments, span)
    }
}

impl fmt::Display for Path {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.root.name())?;
        self.segments.iter().try_for_each(|segment| match segment {
            Segment::Key(key) if is_word(key) => write!(out, ".{key}"),
            Segment::Key(key) => write!(out, "['{key}']"),
            Segment::Index(index) => write!(out, "[{index}]"),
            Segment::Any => out.write_str("[*]"),
            Segment::Unknown => out.write_str("..*"),
        })
    }
}

/// Tells whether two paths may lead to the same value, or one into the other's.
pub fn overlaps(one: &[Segment], other: &[Segment]) -> bool {
    let pairs = one.iter().zip(other).take_while(|(a, b)| **a != Segment::Unknown && **b != Segment::Unknown);
    pairs.into_iter().all(|pair| !matches!(pair, (Segment::Key(a), Segment::Key(b)) if a != b))
}

/// Tells whether a path into an object stays in metadata that is no secret. Annotations are left out: kubectl keeps a
/// copy of the whole object in one.
pub fn is_metadata(segments: &[Segment]) -> bool {
    let mut keys =
        segments.iter().filter_map(|segment| if let Segment::Key(key) = segment { Some(key) } else { None });
    keys.next().is_some_and(|key| key == "metadata") && keys.next().is_some_and(|key| key != "annotations")
}

fn is_word(key: &str) -> bool {
    !key.is_empty() && key.chars().all(|letter| letter.is_alphanumeric() || matches!(letter, '_' | '-'))
}
