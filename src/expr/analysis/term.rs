//! What flows into a typed term, and what type it has.

use serde_json::{Value, json};

use super::flow::Tracer;
use crate::expr::functions::Carries;
use crate::expr::ir::Expr;
use crate::expr::term::{Chain, Ending, Link, Loop, LoopKind, Start, Term};
use crate::expr::{Outline, Returns, Segment};

/// Follows one element of a list that is being made. Nobody can tell at which index it will stand.
fn into_element(tracer: &mut Tracer, element: &Term) {
    match tracer.part {
        [Segment::Any | Segment::Index(_), rest @ ..] => element.trace(&mut tracer.with(rest)),
        [] | [Segment::Unknown] => element.trace(tracer),
        [Segment::Key(_) | Segment::Unknown, ..] => {}
    }
}

/// Follows a list or a map whose elements are in the result, though perhaps at other indexes.
fn into_elements(tracer: &mut Tracer, holder: &Term) {
    match tracer.part {
        [Segment::Index(_), rest @ ..] => holder.trace(&mut tracer.with(&[&[Segment::Any], rest].concat())),
        _ => holder.trace(tracer),
    }
}

/// Follows the value of one entry of a map that is being made. `key` is there if it is written out.
fn into_value(tracer: &mut Tracer, key: Option<&Value>, value: &Term) {
    match (tracer.part, key) {
        ([wanted, ..], _) if *wanted == Segment::KEYS => {}
        ([Segment::Key(wanted), ..], Some(key)) if key != wanted => {}
        ([] | [Segment::Unknown], _) => value.trace(tracer),
        ([_, rest @ ..], _) => value.trace(&mut tracer.with(rest)),
    }
}

fn wants_keys(tracer: &Tracer) -> bool {
    matches!(tracer.part, [] | [Segment::Unknown | Segment::Any]) || tracer.part == [Segment::KEYS]
}

impl Term {
    pub(in crate::expr) fn trace(&self, tracer: &mut Tracer) {
        match self {
            Term::Literal(_) | Term::Uint(_) | Term::Bytes(_) | Term::Type(_) | Term::Broken => {}
            Term::Logic { .. } | Term::Compare(..) | Term::Clock(..) => {}
            Term::Chain(chain) if chain.ending == Ending::Presence => {}
            Term::Chain(chain) => chain.trace_value(tracer),
            Term::List(items) => items.iter().for_each(|item| into_element(tracer, &item.value)),
            Term::Map(entries) => {
                for (key, entry) in entries {
                    if wants_keys(tracer) {
                        key.trace(&mut tracer.with(&[]));
                    }
                    into_value(
                        tracer,
                        if let Term::Literal(key) = key { Some(key) } else { None },
                        &entry.value,
                    );
                }
            }
            Term::Conditional(parts) => parts[1..].iter().for_each(|branch| branch.trace(tracer)),
            Term::Fallback { operands, .. } => operands.iter().for_each(|operand| operand.trace(tracer)),
            Term::Loop(each) => each.trace(tracer),
            Term::Apply { function, arguments, .. } => {
                for argument in arguments {
                    match function.carries {
                        Carries::Nothing => {}
                        Carries::Whole => argument.trace(&mut tracer.with(&[])),
                        Carries::Shape => into_elements(tracer, argument),
                        Carries::Element => {
                            let part = [&[Segment::Any], tracer.part].concat();
                            argument.trace(&mut tracer.with(&part));
                        }
                        Carries::Conditions => {
                            let part = ["status", "conditions"].map(|key| Segment::Key(key.into()));
                            argument.trace(&mut tracer.with(&part));
                        }
                    }
                }
            }
            Term::Helper(call) => call.trace(tracer),
        }
    }

    pub(in crate::expr) fn outline(&self) -> Outline {
        let of = |returns, terms: &[Term]| Outline::Call(returns, terms.iter().map(Term::outline).collect());
        match self {
            Term::Literal(value) => Outline::Literal(value.clone()),
            Term::Uint(_) => of(Returns::Integer, &[]),
            Term::Bytes(_) | Term::Type(_) | Term::Broken => Outline::Unknown,
            Term::Logic { .. } | Term::Compare(..) | Term::Clock(..) => of(Returns::Boolean, &[]),
            Term::Chain(chain) if chain.ending == Ending::Presence => of(Returns::Boolean, &[]),
            Term::Chain(chain) => chain.path().cloned().map_or(Outline::Unknown, Outline::Path),
            Term::List(items) if items.is_empty() => Outline::Literal(json!([])),
            Term::Map(entries) if entries.is_empty() => Outline::Literal(json!({})),
            Term::List(_) => Outline::Call(Returns::List, vec![Outline::Unknown]),
            Term::Map(_) => Outline::Call(Returns::Map, vec![Outline::Unknown]),
            Term::Conditional(parts) => of(Returns::AnyArgument, &parts[1..]),
            Term::Fallback { operands, .. } => of(Returns::SubjectOrFallback, &**operands),
            Term::Loop(each) => match each.kind {
                LoopKind::All | LoopKind::Exists | LoopKind::ExistsOne => of(Returns::Boolean, &[]),
                LoopKind::Filter | LoopKind::SortBy | LoopKind::ToList => {
                    Outline::Call(Returns::List, vec![Outline::Unknown])
                }
                LoopKind::ToMap | LoopKind::ToEntries => Outline::Call(Returns::Map, vec![Outline::Unknown]),
                LoopKind::Bind | LoopKind::OptionalMap | LoopKind::OptionalFlatMap => each.body.outline(),
            },
            Term::Apply { function, arguments, .. } => of(function.returns, arguments),
            Term::Helper(call) => {
                Outline::Call(call.helper.returns, call.arguments.iter().map(Expr::outline).collect())
            }
        }
    }
}

impl Chain {
    pub(in crate::expr) fn trace_value(&self, tracer: &mut Tracer) {
        match &self.start {
            Start::Name(read) => read.trace(tracer),
            Start::Variable { read, keys, .. } => {
                read.trace(tracer);
                tracer.add_all(keys.as_slice());
            }
            Start::Value(value, _) => {
                let part: Vec<Segment> =
                    self.links.iter().map(Link::segment).chain(tracer.part.to_vec()).collect();
                value.trace(&mut tracer.with(&part));
            }
        }
    }
}

impl Loop {
    /// What the body reads of a variable is traced there.
    fn trace(&self, tracer: &mut Tracer) {
        match self.kind {
            LoopKind::All | LoopKind::Exists | LoopKind::ExistsOne => {}
            LoopKind::Filter | LoopKind::SortBy => into_elements(tracer, &self.subject),
            LoopKind::ToList => into_element(tracer, &self.body),
            LoopKind::ToMap => {
                if wants_keys(tracer) {
                    self.subject.trace(&mut tracer.with(&[Segment::KEYS]));
                }
                into_value(tracer, None, &self.body);
            }
            LoopKind::ToEntries | LoopKind::Bind | LoopKind::OptionalMap | LoopKind::OptionalFlatMap => {
                self.body.trace(tracer)
            }
        }
    }
}
