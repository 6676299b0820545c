//! Traces the values that flow into a string.

use super::{BlockKind, Call, Expr, Piece, Template};
use crate::expr::flow::Tracer;
use crate::expr::helpers::Body;
use crate::expr::{Returns, Segment};

impl Template {
    pub fn trace(&self, tracer: &mut Tracer) {
        match self {
            Template::Fixed(_) => {}
            Template::Lone(expr) => expr.trace(tracer),
            Template::Text(pieces) => trace_pieces(pieces, &mut tracer.with(&[])),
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

impl Expr {
    pub(super) fn trace(&self, tracer: &mut Tracer) {
        match self {
            Expr::Literal(_) | Expr::Operand(..) => {}
            Expr::Read(read) => {
                read.source.iter().for_each(|path| tracer.add(path));
                tracer.add_all(&read.flows);
            }
            Expr::Call(call) => call.trace(tracer),
        }
    }
}

impl Call {
    fn trace(&self, tracer: &mut Tracer) {
        let each =
            |arguments: &[Expr], tracer: &mut Tracer| arguments.iter().for_each(|each| each.trace(tracer));
        let (subject, others) = self.arguments.split_at(self.arguments.len().min(1));
        match (self.helper.name, &self.helper.body, self.helper.returns) {
            ("reveal" | "len" | "keys" | "typeOf", ..) | (_, Body::Fail, _) | (.., Returns::Boolean) => {}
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
