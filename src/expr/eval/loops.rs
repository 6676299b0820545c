//! Evaluates the macros that bind variables.

use std::rc::Rc;

use super::run::check_elements;
use super::term::{Evaluator, Fault, Found};
use crate::expr::datum::{Datum, ELEMENT_BYTES};
use crate::expr::functions::sort_by_keys;
use crate::expr::term::{Loop, LoopKind, Term};

type Pair<'a> = [Datum<'a>; 2];

impl<'a> Evaluator<'a> {
    pub fn repeat(&mut self, term: &'a Term, each: &'a Loop) -> Found<'a> {
        let subject = self.eval(&each.subject)?;
        if !each.kind.iterates() {
            return self.bind(each, subject);
        }
        check_elements(subject.breadth(), &each.subject.name())?;
        let items =
            subject.items().ok().map(|items| items.enumerate().map(|(at, item)| [Datum::count(at), item]));
        // A lone variable goes through the keys of a map.
        let entry =
            |(key, value): (Datum<'a>, Datum<'a>)| [key.clone(), if each.has_pair { value } else { key }];
        let entries = subject.entries().ok().map(|entries| entries.map(entry));
        if items.is_none() && entries.is_none() {
            return Err(each.subject.not_a("list or map", &subject));
        }
        let pairs = items.into_iter().flatten().chain(entries.into_iter().flatten());
        if let LoopKind::All | LoopKind::Exists = each.kind {
            let test = |evaluator: &mut Self, pair| evaluator.with(pair, |inner| inner.holds(&each.body));
            return self.decide(each.kind == LoopKind::Exists, pairs, test);
        }
        let mut turns = Vec::new();
        for pair in pairs {
            let result = self.with(pair.clone(), |inner| inner.turn(each))?;
            turns.extend(result.map(|result| (pair, result)));
        }
        self.gather(term, each, turns)
    }

    fn with<T>(&mut self, pair: Pair<'a>, run: impl FnOnce(&mut Self) -> T) -> T {
        self.variables.push(pair);
        let result = run(self);
        self.variables.pop();
        result
    }

    /// Returns the body's value, unless this element is passed over.
    fn turn(&mut self, each: &'a Loop) -> Result<Option<Datum<'a>>, Fault<'a>> {
        match (&each.filter, each.kind) {
            (_, LoopKind::Filter | LoopKind::ExistsOne) => Ok(self.holds(&each.body)?.then_some(Datum::Null)),
            (Some(filter), _) if !self.holds(filter)? => Ok(None),
            _ => self.eval(&each.body).map(Some),
        }
    }

    fn gather(&self, term: &Term, each: &Loop, turns: Vec<(Pair<'a>, Datum<'a>)>) -> Found<'a> {
        let (run, count, turns) = (self.env.run, turns.len(), turns.into_iter());
        let made = match each.kind {
            LoopKind::ExistsOne => Datum::Bool(count == 1),
            LoopKind::Filter => Datum::List(turns.map(|([_, item], _)| item).collect()),
            LoopKind::SortBy => {
                let keyed = turns.map(|([_, item], key)| (key, item)).collect();
                sort_by_keys(run, keyed).map_err(|why| term.fault(why, &[]))?
            }
            LoopKind::ToMap => {
                return self.made_map(term, turns.map(|([key, _], value)| (key, value)).collect());
            }
            LoopKind::ToEntries => {
                let mut entries = Vec::new();
                for (_, map) in turns {
                    run.make(map.breadth() * ELEMENT_BYTES)?;
                    entries.extend(map.entries().map_err(|_| each.body.not_a("map", &map))?);
                }
                return self.made_map(term, entries);
            }
            _ => Datum::List(turns.map(|(_, result)| result).collect()),
        };
        Ok(made.paid(run)?)
    }

    fn bind(&mut self, each: &'a Loop, subject: Datum<'a>) -> Found<'a> {
        let value = match subject {
            _ if each.kind == LoopKind::Bind => subject,
            Datum::Optional(Some(value)) => Rc::unwrap_or_clone(value),
            Datum::Optional(None) => return Ok(subject),
            other => return Err(each.subject.not_a("optional", &other)),
        };
        let result = self.with([Datum::Null, value], |inner| inner.eval(&each.body))?;
        Ok(if each.kind == LoopKind::OptionalMap { Datum::optional(Some(result)) } else { result })
    }
}
