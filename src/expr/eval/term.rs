//! Evaluates a typed term.

use std::borrow::Cow;
use std::rc::Rc;

use serde_json::Value;

use super::Evaluated;
use super::run::{Env, Slot, Stop};
use crate::expr::analysis::flow::trace;
use crate::expr::datum::{Datum, Refusal};
use crate::expr::functions::time;
use crate::expr::ir::{Call, Expr, Operator, Read};
use crate::expr::term::{Chain, Element, Ending, Link, Start, Term};

/// Why a term has no value. An operator that can do without the value drops the first two.
pub(super) enum Fault<'a> {
    /// The last of so many links leads nowhere.
    Missing(&'a Chain, usize),
    Error(String),
    Stop(Stop),
}

impl From<Stop> for Fault<'_> {
    fn from(stop: Stop) -> Self {
        Fault::Stop(stop)
    }
}

pub(super) type Found<'a> = Result<Datum<'a>, Fault<'a>>;

pub(super) struct Evaluator<'a> {
    pub env: Env<'a>,
    /// Each loop that is open has its key and its value here.
    pub variables: Vec<[Datum<'a>; 2]>,
}

impl Term {
    pub(in crate::expr) fn datum<'a>(&'a self, env: Env<'a>) -> Result<Datum<'a>, Stop> {
        self.datum_with(env, [])
    }

    /// `values` are those of the variables that it was lowered with, outermost first.
    pub(in crate::expr) fn datum_with<'a, const N: usize>(
        &'a self,
        env: Env<'a>,
        values: [Datum<'a>; N],
    ) -> Result<Datum<'a>, Stop> {
        let variables = values.map(|value| [Datum::Null, value]).into();
        Evaluator { env, variables }.eval(self).map_err(|fault| fault.into_stop(env))
    }

    pub(in crate::expr) fn json<'a>(&self, datum: &Datum<'a>, env: Env) -> Evaluated<'a> {
        match datum {
            Datum::Json(value) => Ok(Cow::Borrowed(value)),
            _ => datum.to_json(env.run).map(Cow::Owned).map_err(|why| self.fault(why, &[]).into_stop(env)),
        }
    }

    /// An empty optional and null are false, so that `when: parent.spec.?enabled` needs no default.
    pub(super) fn test(&self, env: Env) -> Result<bool, Stop> {
        let datum = self.datum(env)?;
        match if let Datum::Optional(Some(inner)) = &datum { inner } else { &datum } {
            Datum::Bool(holds) => Ok(*holds),
            Datum::Null | Datum::Optional(None) => Ok(false),
            other => Err(self.not_a("bool", other).into_stop(env)),
        }
    }

    pub(super) fn fault<'a>(&self, refusal: Refusal, given: &[Datum]) -> Fault<'a> {
        let types = || given.iter().map(Datum::type_name).collect::<Vec<_>>().join(" and ");
        let has_optional = given.iter().any(|value| matches!(value, Datum::Optional(_)));
        let cure = if has_optional { "; add `.orValue(…)` to the optional" } else { "" };
        match refusal {
            Refusal::Types => Fault::Error(format!("{}: it cannot take {}{cure}", self.name(), types())),
            Refusal::Value(cause) => Fault::Error(format!("{}: {cause}", self.name())),
            Refusal::Stop(stop) => Fault::Stop(stop),
        }
    }

    pub(super) fn not_a<'a>(&self, wanted: &str, found: &Datum) -> Fault<'a> {
        Fault::Error(format!("{} must have the type {wanted}, not {}", self.name(), found.type_name()))
    }
}

impl Fault<'_> {
    /// Only a missing value that nothing has dropped can make its reader wait.
    fn into_stop(self, env: Env) -> Stop {
        match self {
            Fault::Missing(chain, links) => {
                let paths = match chain.path() {
                    Some(path) => vec![path.clone()],
                    None => trace(&[], |tracer| chain.trace_value(tracer))
                        .into_iter()
                        .map(|flow| flow.path)
                        .collect(),
                };
                let waits = paths.iter().find_map(|path| env.run.scope.missing(path).err());
                waits.unwrap_or_else(|| Stop::Missing(format!("{} is missing", chain.name(links))))
            }
            Fault::Error(message) => Stop::Error(message),
            Fault::Stop(stop) => stop,
        }
    }
}

impl<'a> Evaluator<'a> {
    pub fn eval(&mut self, term: &'a Term) -> Found<'a> {
        let run = self.env.run;
        run.work(1)?;
        match term {
            Term::Literal(value) => Ok(Datum::of(value)),
            Term::Uint(number) => Ok(Datum::Uint(*number)),
            Term::Bytes(bytes) => Ok(Datum::Bytes(bytes.as_slice().into()).paid(run)?),
            Term::Type(name) => Ok(Datum::Type(name)),
            Term::Broken => Err(Fault::Error("the expression has a mistake".into())),
            Term::Chain(chain) => {
                let found = self.chain(chain);
                self.record(chain, &found);
                found
            }
            Term::List(items) => self.list(items),
            Term::Map(entries) => self.map(term, entries),
            Term::Logic { decisive, operands } => {
                self.decide(*decisive, operands.iter(), |evaluator, operand| evaluator.holds(operand))
            }
            Term::Conditional(parts) => {
                let branch = if self.holds(&parts[0])? { &parts[1] } else { &parts[2] };
                self.eval(branch)
            }
            Term::Compare(operator, operands) => self.compare(*operator, operands).map(Datum::Bool),
            Term::Clock(operator, operand) => {
                let given = self.eval(operand)?;
                let time = time::of(&given).map_err(|_| operand.not_a("timestamp", &given))?;
                Ok(Datum::Bool(super::compare_now(*operator, time::nearest(time), self.env)))
            }
            Term::Fallback { unwraps, operands } => match self.eval(&operands[0])? {
                Datum::Optional(None) => self.eval(&operands[1]),
                Datum::Optional(Some(value)) if *unwraps => Ok(Rc::unwrap_or_clone(value)),
                found @ Datum::Optional(_) => Ok(found),
                other => Err(operands[0].not_a("optional (write `.?` before its last field)", &other)),
            },
            Term::Loop(each) => self.repeat(term, each),
            Term::Apply { function, arguments, pattern } => {
                let given = arguments.iter().map(|each| self.eval(each)).collect::<Result<Vec<_>, _>>()?;
                function.call(run, &given, pattern.as_deref()).map_err(|why| term.fault(why, &given))
            }
            Term::Helper(call) => self.helper(call),
        }
    }

    pub fn holds(&mut self, term: &'a Term) -> Result<bool, Fault<'a>> {
        match self.eval(term)? {
            Datum::Bool(holds) => Ok(holds),
            other => Err(term.not_a("bool", &other)),
        }
    }

    /// Gives `decisive` if any operand does, whatever the others fail with.
    pub fn decide<T>(
        &mut self,
        decisive: bool,
        operands: impl Iterator<Item = T>,
        mut test: impl FnMut(&mut Self, T) -> Result<bool, Fault<'a>>,
    ) -> Found<'a> {
        let mut first_fault = None;
        for operand in operands {
            match test(self, operand) {
                Ok(holds) if holds == decisive => return Ok(Datum::Bool(decisive)),
                Ok(_) => {}
                Err(stop @ Fault::Stop(_)) => return Err(stop),
                Err(fault) => {
                    if let Fault::Error(message) = &fault {
                        self.env.run.work(message.len())?;
                    }
                    first_fault.get_or_insert(fault);
                }
            }
        }
        first_fault.map_or(Ok(Datum::Bool(!decisive)), Err)
    }

    fn compare(&mut self, operator: Operator, [left, right]: &'a [Term; 2]) -> Result<bool, Fault<'a>> {
        let (ours, theirs) = (self.eval(left)?, self.eval(right)?);
        if let Operator::Equal | Operator::Unequal = operator {
            return Ok(ours.equals(&theirs, self.env.run)? == matches!(operator, Operator::Equal));
        }
        self.env.run.work(ours.breadth().min(theirs.breadth()))?;
        ours.order(&theirs).map(|ordering| operator.holds(ordering)).map_err(|_| {
            let types = format!("{} and {}", ours.type_name(), theirs.type_name());
            Fault::Error(format!("{} and {} have no order: they are {types}", left.name(), right.name()))
        })
    }

    fn element(&mut self, element: &'a Element) -> Result<Option<Datum<'a>>, Fault<'a>> {
        match self.eval(&element.value)? {
            value if !element.is_optional => Ok(Some(value)),
            Datum::Optional(value) => Ok(value.map(Rc::unwrap_or_clone)),
            other => Err(element.value.not_a("optional", &other)),
        }
    }

    fn list(&mut self, items: &'a [Element]) -> Found<'a> {
        let items = items.iter().filter_map(|item| self.element(item).transpose());
        Ok(Datum::List(items.collect::<Result<_, _>>()?).paid(self.env.run)?)
    }

    fn map(&mut self, term: &Term, written: &'a [(Term, Element)]) -> Found<'a> {
        let mut entries = Vec::with_capacity(written.len());
        for (key, value) in written {
            let key = self.eval(key)?;
            entries.extend(self.element(value)?.map(|value| (key, value)));
        }
        self.made_map(term, entries)
    }

    pub fn made_map(&self, term: &Term, entries: Vec<(Datum<'a>, Datum<'a>)>) -> Found<'a> {
        let run = self.env.run;
        run.work(
            entries.iter().map(|(key, _)| key.breadth()).sum::<usize>()
                * (1 + entries.len().max(1).ilog2() as usize),
        )?;
        Ok(Datum::map(entries).map_err(|why| term.fault(why, &[]))?.paid(run)?)
    }

    fn chain(&mut self, chain: &'a Chain) -> Found<'a> {
        let (mut value, used) = match &chain.start {
            Start::Name(read) => {
                let (origin, path) = read.start.as_ref().ok_or(Fault::Missing(chain, 0))?;
                let (start, used) = self.env.start(*origin, path)?;
                (Datum::of(start), used)
            }
            Start::Variable { up, slot, .. } => {
                let pair = self.variables.iter().rev().nth(*up).ok_or(Fault::Missing(chain, 0))?;
                (pair[usize::from(*slot == Slot::Value)].clone(), 0)
            }
            Start::Value(start, _) => (self.eval(start)?, 0),
        };
        let is_tested = |links: usize| chain.ending == Ending::Presence && links == chain.links.len();
        if used == 1 {
            // A step that has no value is a key that its section lacks.
            let step = Some(value).filter(|value| !matches!(value, Datum::Null));
            value = match step {
                _ if chain.links.first().is_some_and(|link| link.is_optional) || is_tested(1) => {
                    Datum::optional(step)
                }
                None if chain.ending == Ending::Nullable && chain.links.len() == 1 => Datum::Null,
                _ => step.ok_or(Fault::Missing(chain, 1))?,
            };
        }
        for (at, link) in chain.links.iter().enumerate().skip(used) {
            value = self.follow(chain, at, link, value, link.is_optional || is_tested(at + 1))?;
        }
        Ok(match chain.ending {
            Ending::Presence => Datum::Bool(matches!(value, Datum::Optional(Some(_)))),
            Ending::Value | Ending::Nullable => value,
        })
    }

    /// Notes what a path has found, for a test that is explaining itself.
    fn record(&self, chain: &Chain, found: &Found) {
        let (Some(paths_read), Start::Name(Read { start: Some((_, path)), .. })) =
            (&self.env.run.paths_read, &chain.start)
        else {
            return;
        };
        let text = chain.name(usize::MAX).replace('`', "");
        let text = if chain.ending == Ending::Presence { format!("has({text})") } else { text };
        if paths_read.borrow().iter().all(|(known, ..)| *known != text) {
            let value = found.as_ref().ok().filter(|found| !matches!(found, Datum::Optional(None)));
            paths_read.borrow_mut().push((
                text,
                path.clone(),
                value.and_then(|value| value.to_json(self.env.run).ok()),
            ));
        }
    }

    /// After one optional link, all that follow are optional.
    fn follow(
        &mut self,
        chain: &'a Chain,
        at: usize,
        link: &'a Link,
        holder: Datum<'a>,
        asks: bool,
    ) -> Found<'a> {
        let (holder, is_optional) = match holder {
            Datum::Optional(None) => return Ok(holder),
            Datum::Optional(Some(inner)) => (Rc::unwrap_or_clone(inner), true),
            _ => (holder, asks),
        };
        let key = self.eval(&link.key)?;
        self.env.run.work(key.breadth())?;
        match holder.get(&key) {
            Ok(found) if is_optional => Ok(Datum::optional(found)),
            Ok(found) => found.ok_or(Fault::Missing(chain, at + 1)),
            Err(_) if asks && !holder.is_list() => Ok(Datum::Optional(None)),
            Err(_) if matches!(holder, Datum::Null) => Err(Fault::Missing(chain, at)),
            Err(_) => Err(Fault::Error(format!(
                "{} has the type {}, and so has no `{link}`",
                chain.name(at),
                holder.type_name()
            ))),
        }
    }

    /// A helper that exists to cope with a missing argument gets null for one.
    fn helper(&mut self, call: &'a Call) -> Found<'a> {
        let (env, mut fault) = (self.env, None);
        let result = call.eval_with(env, &mut |at, argument| {
            let Expr::Typed(term) = argument else { return argument.eval(env) };
            match self.eval(term) {
                Ok(datum) => term.json(&datum, env),
                Err(Fault::Missing(..)) if call.helper.copes_without(at, call.arguments.len()) => {
                    Ok(Cow::Owned(Value::Null))
                }
                Err(other) => {
                    fault = Some(other);
                    Err(Stop::Blocked)
                }
            }
        });
        match result {
            Ok(Cow::Borrowed(value)) => Ok(Datum::of(value)),
            Ok(Cow::Owned(value)) => Ok(Datum::copied(&value, Datum::number)),
            Err(stop) => Err(fault.unwrap_or(Fault::Stop(stop))),
        }
    }
}
