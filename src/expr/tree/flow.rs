//! Traces the values that flow into a tree.

use super::{Fields, Part, Yields};
use crate::expr::Segment;
use crate::expr::analysis::flow::Tracer;
use crate::expr::ir::Expr;

impl Part {
    pub(super) fn trace(&self, tracer: &mut Tracer) {
        match self {
            Part::Fixed(..) | Part::Broken => {}
            Part::Expr { expr, .. } => expr.trace(tracer),
            Part::Once { tree, .. } => tree.trace(tracer),
            Part::Let { body, .. } => body.trace(tracer),
            Part::If { then, otherwise, .. } => {
                [then].into_iter().chain(otherwise).for_each(|part| part.trace(tracer))
            }
            Part::Map(fields) => fields.trace(tracer),
            Part::List(items) if let [Segment::Any, rest @ ..] = tracer.part => {
                items.iter().for_each(|item| item.trace(&mut tracer.with(rest)));
            }
            Part::List(items) => match item_at(items, tracer.part) {
                Some((item, rest)) => item.trace(&mut tracer.with(rest)),
                None => items.iter().for_each(|item| item.trace(&mut tracer.inside())),
            },
            Part::Each { subject, body, yields, .. } => {
                // What the body reads of a plain path is traced there.
                if subject.source().is_none() {
                    subject.trace(&mut tracer.in_doubt());
                }
                if *yields == Yields::Entries && tracer.part == [Segment::KEYS] {
                    return body.trace(tracer);
                }
                body.trace(&mut tracer.inside());
            }
        }
    }
}

/// An item's place is known only if each one up to it always yields one value.
fn item_at<'a, 'p>(items: &'a [Part], part: &'p [Segment]) -> Option<(&'a Part, &'p [Segment])> {
    let [Segment::Index(index), rest @ ..] = part else { return None };
    let so_far = items.get(..=usize::try_from(*index).ok()?)?;
    let is_single =
        |item: &Part| matches!(item, Part::Fixed(..) | Part::Map(_) | Part::Expr { expr: Expr::Text(_), .. });
    Some((so_far.last().filter(|_| so_far.iter().all(is_single))?, rest))
}

impl Fields {
    fn trace(&self, tracer: &mut Tracer) {
        if let Some(Part::List(maps)) = &self.base {
            maps.iter().for_each(|map| map.trace(tracer));
        }
        for field in &self.entries {
            let wants_keys = tracer.part == [Segment::KEYS];
            field.key.trace(&mut if wants_keys { tracer.with(&[]) } else { tracer.inside() });
            match (field.key.fixed(), tracer.part) {
                (Some(key), [Segment::Key(wanted), rest @ ..]) if key == wanted => {
                    field.value.trace(&mut tracer.with(rest));
                }
                (key, [Segment::Key(_), ..]) if key.is_some() || wants_keys => {}
                _ => field.value.trace(&mut tracer.inside()),
            }
        }
    }
}
