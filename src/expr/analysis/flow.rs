//! Which of the values that a tree reads can end up in its result.
//!
//! A value that is only tested, counted or passed to `reveal` does not flow.

use serde_json::Value;

use crate::expr::helpers::Body;
use crate::expr::ir::{BlockKind, Call, Expr, Piece, Read, Take};
use crate::expr::{Path, Returns, Segment};

#[derive(Clone, Debug)]
pub struct Flow {
    pub path: Path,
    /// Without this, it flows into some list or map, and may or may not be in the part of that which is asked for.
    pub is_certain: bool,
}

/// Collects the flows into one part of a result.
pub(in crate::expr) struct Tracer<'a> {
    /// The way from the result down to that part.
    pub part: &'a [Segment],
    pub is_certain: bool,
    pub found: &'a mut Vec<Flow>,
}

impl Tracer<'_> {
    pub fn add(&mut self, path: &Path) {
        self.found.push(Flow { path: path.join(self.part, path.span), is_certain: self.is_certain });
    }

    /// Adds what flows into a value that was traced whole.
    pub fn add_all(&mut self, flows: &[Flow]) {
        let is_certain = self.is_certain && self.part.is_empty();
        self.found.extend(
            flows.iter().map(|flow| Flow { is_certain: is_certain && flow.is_certain, ..flow.clone() }),
        );
    }

    /// Follows a value of which this part is wanted.
    pub fn with<'b>(&'b mut self, part: &'b [Segment]) -> Tracer<'b> {
        Tracer { part, is_certain: self.is_certain, found: self.found }
    }

    /// Follows a value that may play no part.
    pub fn in_doubt(&mut self) -> Tracer<'_> {
        Tracer { part: &[], is_certain: false, found: self.found }
    }

    /// Follows a value that stands at some unknown place in the result.
    pub fn inside(&mut self) -> Tracer<'_> {
        if self.part.is_empty() { self.with(&[]) } else { self.in_doubt() }
    }
}

pub(in crate::expr) fn trace(part: &[Segment], follow: impl FnOnce(&mut Tracer)) -> Vec<Flow> {
    let mut found = Vec::new();
    follow(&mut Tracer { part, is_certain: true, found: &mut found });
    found
}

/// Returns the flows into a part of any one element of a loop's subject. With `makes_pairs`, a map's elements are `{key, value}`.
pub(in crate::expr) fn trace_element(
    part: &[Segment],
    makes_pairs: bool,
    follow: &dyn Fn(&mut Tracer),
) -> Vec<Flow> {
    let of_elements = |part: &[Segment]| trace(&[&[Segment::Any], part].concat(), follow);
    match part {
        [Segment::Key(key), ..] if makes_pairs && key == "key" => {
            [of_elements(part), trace(&[Segment::KEYS], follow)].concat()
        }
        [Segment::Key(key), rest @ ..] if makes_pairs && key == "value" => {
            [of_elements(part), trace_element(rest, false, follow)].concat()
        }
        [] => trace(&[], follow),
        _ => of_elements(part),
    }
}

impl Expr {
    pub(in crate::expr) fn trace(&self, tracer: &mut Tracer) {
        match self {
            Expr::Read(read) => read.trace(tracer),
            Expr::Typed(term) => term.trace(tracer),
            Expr::Call(call) => call.trace(tracer),
            Expr::Text(pieces) => trace_pieces(pieces, &mut tracer.with(&[])),
            Expr::Named(inner, _) => inner.trace(tracer),
            Expr::Literal(_)
            | Expr::Length(_)
            | Expr::Truth(..)
            | Expr::Not(_)
            | Expr::Any(_)
            | Expr::All(_) => {}
            Expr::Compare(..) | Expr::Clock(..) | Expr::Matches { .. } | Expr::TypedTest(_) => {}
        }
    }
}

impl Read {
    pub(super) fn trace(&self, tracer: &mut Tracer) {
        let part = match (&self.take, tracer.part) {
            (Take::Count | Take::Any(_), _) => return,
            // The first segment picks among the matches.
            (Take::All, [first, rest @ ..]) if *first != Segment::Unknown => rest,
            (_, part) => part,
        };
        match (&self.flows, &self.source) {
            (Some([_, keys]), _) if part == [Segment::KEYS] => tracer.with(&[]).add_all(keys),
            (Some([whole, _]), _) => tracer.add_all(whole),
            (None, source) => source.iter().for_each(|path| tracer.with(part).add(path)),
        }
    }
}

fn trace_pieces(pieces: &[Piece], tracer: &mut Tracer) {
    for piece in pieces {
        match piece {
            Piece::Raw(_) => {}
            Piece::Insert(expr) => expr.trace(tracer),
            Piece::Block { kind, subject, body, otherwise } => {
                // What the body reads of a plain path is traced there.
                if matches!(kind, BlockKind::Each | BlockKind::With) && subject.source().is_none() {
                    subject.trace(&mut tracer.in_doubt());
                }
                trace_pieces(body, tracer);
                trace_pieces(otherwise.as_deref().unwrap_or_default(), tracer);
            }
        }
    }
}

impl Call {
    pub(super) fn trace(&self, tracer: &mut Tracer) {
        let each =
            |arguments: &[Expr], tracer: &mut Tracer| arguments.iter().for_each(|each| each.trace(tracer));
        let (subject, others) = self.arguments.split_at(self.arguments.len().min(1));
        match (self.helper.name, &self.helper.body, self.helper.returns) {
            ("reveal" | "len" | "typeOf", ..) | (_, Body::Fail, _) | (.., Returns::Boolean) => {}
            ("keys", ..) => each(subject, &mut tracer.with(&[Segment::KEYS])),
            ("dict", ..) if let [wanted @ Segment::Key(name), rest @ ..] = tracer.part => {
                for pair in self.arguments.chunks(2) {
                    match &pair[0] {
                        key if *wanted == Segment::KEYS => key.trace(&mut tracer.with(&[])),
                        Expr::Literal(key) if key == name => each(&pair[1..], &mut tracer.with(rest)),
                        Expr::Literal(_) => {}
                        _ => each(pair, &mut tracer.in_doubt()),
                    }
                }
            }
            ("indexBy" | "groupBy", ..)
                if tracer.part == [Segment::KEYS]
                    && let [Expr::Literal(Value::String(path))] = others =>
            {
                let inside = path.split('.').map(|key| Segment::Key(key.into()));
                each(subject, &mut tracer.with(&Vec::from_iter([Segment::Any].into_iter().chain(inside))));
            }
            ("merge" | "pick" | "omit", ..) if tracer.part == [Segment::KEYS] => {
                each(&self.arguments, tracer)
            }
            (_, Body::Fallback(_), _) => each(&self.arguments, tracer),
            (_, Body::Ternary, _) => each(others, tracer),
            (_, Body::Required, _) => each(subject, tracer),
            ("dict" | "list" | "merge" | "concat", ..) => each(&self.arguments, &mut tracer.inside()),
            (_, Body::Select(_), _) | (.., Returns::Map | Returns::List | Returns::Subject) => {
                each(subject, &mut tracer.with(&[Segment::Unknown]));
            }
            _ => each(&self.arguments, &mut tracer.with(&[])),
        }
    }
}
