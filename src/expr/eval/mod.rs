//! Evaluates an expression, left to right and no further than the answer needs.
//!
//! Values stay borrowed until a helper makes a new one, and null means missing.

mod call;
mod loops;
mod read;
pub(super) mod run;
mod term;
mod text;

use std::borrow::Cow;
use std::cmp::Ordering;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::helpers::Body;
use super::ir::{Expr, Operator, Take, Truth};
use super::pattern;
use super::value::{NULL, breadth, comparison_work, equal, order, truthy, truthy_in_templates};
use run::{Env, Stop};

type Evaluated<'a> = Result<Cow<'a, Value>, Stop>;

impl Expr {
    pub(super) fn eval<'a>(&'a self, env: Env<'a>) -> Evaluated<'a> {
        env.run.work(1)?;
        let holds = match self {
            Expr::Literal(value) => return Ok(Cow::Borrowed(value)),
            Expr::Read(read) => return read.eval(env),
            Expr::Call(call) => return call.eval(env),
            Expr::Text(pieces) => return text::render(pieces, env).map(|text| Cow::Owned(text.into())),
            Expr::Named(inner, _) => return inner.eval(env),
            Expr::Typed(term) => return term.json(&term.datum(env)?, env),
            Expr::TypedTest(term) => term.test(env)?,
            Expr::Length(subject) => return length(&*subject.eval(env)?, env),
            Expr::Truth(truth, subject) => truth.of(&*subject.eval(env)?),
            Expr::Not(test) => !test.holds(env)?,
            Expr::Any(tests) => reaches(tests, true, env)?,
            Expr::All(tests) => !reaches(tests, false, env)?,
            Expr::Compare(operator, operands) => compare(*operator, operands, env)?,
            Expr::Clock(operator, time) => {
                let given = time.eval(env)?;
                let time = given.as_str().and_then(|time| time.parse().ok());
                if !given.is_null() && time.is_none() {
                    env.run.scope.misread();
                }
                time.map_or(operator.holds(None), |time| compare_now(*operator, time, env))
            }
            Expr::Matches { operands, dialect, compiled } => {
                let subject = operands[0].eval(env)?;
                let Some(text) = subject.as_str() else { return Ok(boolean(false)) };
                env.run.work(breadth(&subject))?;
                let mut compiled = compiled.clone();
                if compiled.is_none() {
                    let given = operands[1].eval(env)?;
                    compiled = pattern::computed(env.run, &given, *dialect)?;
                    if compiled.is_none() && !given.is_null() {
                        env.run.scope.misread();
                    }
                }
                let Some(compiled) = compiled else { return Ok(boolean(false)) };
                compiled.for_search(env.run, text)?.is_match(text)
            }
        };
        Ok(boolean(holds))
    }

    /// Evaluates an expression that gives a boolean.
    pub(super) fn holds(&self, env: Env) -> Result<bool, Stop> {
        Ok(matches!(*self.eval(env)?, Value::Bool(true)))
    }

    pub(super) fn require<'a>(&'a self, env: Env<'a>) -> Evaluated<'a> {
        let value = self.eval(env)?;
        if value.is_null() {
            return Err(Stop::Error(format!("{} is missing", self.culprit(env).name())));
        }
        Ok(value)
    }

    /// Returns the innermost expression whose missing value this one passed on.
    fn culprit(&self, env: Env) -> &Expr {
        let Expr::Call(call) = self else { return self };
        let skip = usize::from(matches!(call.helper.body, Body::Ternary));
        let missing = |argument: &&Expr| argument.eval(env).is_ok_and(|value| value.is_null());
        call.arguments.iter().skip(skip).find(missing).map_or(self, |argument| argument.culprit(env))
    }

    /// Tells nothing from null, which only a literal and a path to one value can give.
    fn operand<'a>(&'a self, env: Env<'a>) -> Result<Option<Cow<'a, Value>>, Stop> {
        Ok(match self {
            Expr::Literal(value) => Some(Cow::Borrowed(value)),
            Expr::Read(read) if matches!(read.take, Take::Only) => read.only(env)?.map(Cow::Borrowed),
            _ => Some(self.eval(env)?).filter(|value| !value.is_null()),
        })
    }
}

fn boolean(flag: bool) -> Cow<'static, Value> {
    Cow::Borrowed(if flag { &Value::Bool(true) } else { &Value::Bool(false) })
}

fn length(subject: &Value, env: Env) -> Evaluated<'static> {
    Ok(match subject {
        Value::String(text) => {
            env.run.work(breadth(subject)).map(|()| Cow::Owned(text.chars().count().into()))?
        }
        Value::Array(_) | Value::Object(_) => Cow::Owned(breadth(subject).into()),
        _ => Cow::Borrowed(&NULL),
    })
}

/// Tells whether any test has this truth.
fn reaches(tests: &[Expr], truth: bool, env: Env) -> Result<bool, Stop> {
    for test in tests {
        if test.holds(env)? == truth {
            return Ok(true);
        }
    }
    Ok(false)
}

fn compare(operator: Operator, [left, right]: &[Expr; 2], env: Env) -> Result<bool, Stop> {
    let (left, right) = match (left.operand(env)?, right.operand(env)?) {
        (Some(left), Some(right)) => (left, right),
        (None, None) => return Ok(operator.holds(Some(Ordering::Equal))),
        _ => return Ok(operator.holds(None)),
    };
    env.run.work(comparison_work(&left, &right))?;
    let ordering = order(&left, &right).or_else(|| equal(&left, &right).then_some(Ordering::Equal));
    let needs_order = !matches!(operator, Operator::Equal | Operator::Unequal);
    if ordering.is_none() && needs_order && !left.is_null() && !right.is_null() {
        env.run.scope.misread();
    }
    Ok(operator.holds(ordering))
}

fn compare_now(operator: Operator, time: Timestamp, env: Env) -> bool {
    let ordering = env.run.scope.now().cmp(&time);
    let holds = operator.holds(Some(ordering));
    if ordering.is_lt() {
        env.run.scope.wake_at(time);
        return holds;
    }
    if holds != operator.holds(Some(Ordering::Greater)) {
        // Woken at the very instant, a strict comparison has yet to turn.
        env.run.scope.wake_at(time.checked_add(SignedDuration::from_millis(1)).unwrap_or(time));
    }
    holds
}

impl Operator {
    /// `None` stands for two values that differ and have no order.
    fn holds(self, ordering: Option<Ordering>) -> bool {
        match self {
            Operator::Equal => ordering.is_some_and(Ordering::is_eq),
            Operator::Unequal => !ordering.is_some_and(Ordering::is_eq),
            Operator::Less => ordering.is_some_and(Ordering::is_lt),
            Operator::LessOrEqual => ordering.is_some_and(Ordering::is_le),
            Operator::Greater => ordering.is_some_and(Ordering::is_gt),
            Operator::GreaterOrEqual => ordering.is_some_and(Ordering::is_ge),
        }
    }
}

impl Truth {
    fn of(self, value: &Value) -> bool {
        match self {
            Truth::Presence => true,
            Truth::Test => truthy(Some(value)),
            Truth::Subject => truthy_in_templates(value) || value.is_number(),
            Truth::Template => truthy_in_templates(value),
        }
    }
}
