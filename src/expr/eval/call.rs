//! Runs a helper, and evaluates only the arguments that it needs.

use std::borrow::Cow;

use serde_json::Value;

use super::Evaluated;
use super::run::{Env, Stop};
use crate::expr::Segment;
use crate::expr::helpers::{Arguments, Body, Select};
use crate::expr::ir::{Call, Expr, Take};
use crate::expr::pattern::{self, Dialect};
use crate::expr::value::{NULL, as_text, truthy_in_templates, weight};

/// The longest text that `random` draws.
const MAX_RANDOM_LENGTH: usize = 4096;

/// This works out the argument at a position.
type Evaluate<'e, 'a> = &'e mut dyn FnMut(usize, &'a Expr) -> Evaluated<'a>;

impl Call {
    pub(super) fn eval<'a>(&'a self, env: Env<'a>) -> Evaluated<'a> {
        self.eval_with(env, &mut |_, argument| argument.eval(env))
    }

    pub(super) fn eval_with<'a>(&'a self, env: Env<'a>, evaluate: Evaluate<'_, 'a>) -> Evaluated<'a> {
        let mut argument =
            |at: usize| self.arguments.get(at).map_or(Ok(Cow::Borrowed(&NULL)), |each| evaluate(at, each));
        let count = self.arguments.len();
        let made = match self.helper.body {
            Body::Fallback(accepts) => {
                for at in 0..count.saturating_sub(1) {
                    let value = argument(at)?;
                    if accepts(&value) {
                        return Ok(value);
                    }
                }
                return argument(count.saturating_sub(1));
            }
            Body::Logic { stop_at, gives } => {
                for at in 0..count {
                    if truthy_in_templates(&*argument(at)?) == stop_at {
                        return Ok(Cow::Owned(gives.into()));
                    }
                }
                Value::Bool(!gives)
            }
            Body::Ternary => {
                let holds = truthy_in_templates(&*argument(0)?);
                return argument(if holds { 1 } else { 2 });
            }
            Body::Required => {
                let value = argument(0)?;
                if !value.is_null() {
                    return Ok(value);
                }
                return Err(Stop::Error(
                    as_text(&*argument(1)?).unwrap_or("a value is required".into()).into(),
                ));
            }
            Body::Fail => return Err(Stop::Error(as_text(&*argument(0)?).unwrap_or("failed".into()).into())),
            Body::Select(select) => return self.select(select, &self.values(evaluate)?, env),
            _ => self.compute(&self.values(evaluate)?, env)?,
        };
        env.run.make(weight(&made))?;
        Ok(Cow::Owned(made))
    }

    fn values<'a>(&'a self, evaluate: Evaluate<'_, 'a>) -> Result<Vec<Cow<'a, Value>>, Stop> {
        self.arguments.iter().enumerate().map(|(at, argument)| evaluate(at, argument)).collect()
    }

    /// Runs a helper that gives a part of its subject, which is never copied whole.
    fn select<'a>(&'a self, select: Select, values: &[Cow<'a, Value>], env: Env<'a>) -> Evaluated<'a> {
        let Some(subject) = values.first().filter(|_| !values.iter().any(|value| value.is_null())) else {
            return Ok(Cow::Borrowed(&NULL));
        };
        let arguments = Arguments::new(values);
        let part = match subject {
            Cow::Borrowed(subject) => select(subject, &arguments).map(|part| part.map(Cow::Borrowed)),
            Cow::Owned(subject) => select(subject, &arguments).map(|part| part.cloned().map(Cow::Owned)),
        };
        let part = part.map_err(|cause| self.error(&cause))?.unwrap_or(Cow::Borrowed(&NULL));
        if let (true, Some(Expr::Read(read))) = (part.is_null(), self.arguments.first())
            && let (Take::Field { guarded: false, .. }, Some(source)) = (&read.take, &read.source)
        {
            env.run.scope.missing(&source.join(&[Segment::Unknown], source.span))?;
        }
        Ok(part)
    }

    fn compute(&self, values: &[Cow<Value>], env: Env) -> Result<Value, Stop> {
        let (body, scope) = (&self.helper.body, env.run.scope);
        if !matches!(body, Body::Total(_)) && values.iter().any(|value| value.is_null()) {
            return Ok(Value::Null);
        }
        let arguments = Arguments::new(values);
        if !matches!(body, Body::Glance(_)) {
            env.run.work((self.helper.cost)(&arguments))?;
        }
        let outcome = match body {
            Body::Pure(run) | Body::Total(run) | Body::Glance(run) => run(&arguments),
            Body::Pattern(run) => {
                let pattern = match &self.pattern {
                    Some(pattern) => Some(pattern.clone()),
                    None => pattern::computed(env.run, arguments.get(1), Dialect::Helper)?,
                };
                let text = arguments.get(0).as_str().unwrap_or_default();
                match pattern {
                    // Only a replacement has a third argument.
                    Some(pattern) if values.len() > 2 => {
                        run(&arguments, pattern.for_all_matches(env.run, text)?)
                    }
                    Some(pattern) => run(&arguments, pattern.for_search(env.run, text)?),
                    None => Err("the regular expression is invalid or too large".to_owned()),
                }
            }
            Body::Generator(generate) => {
                generate(&arguments, scope.now()).inspect(|secret| scope.drew(secret)).map(Value::from)
            }
            Body::Schedule(read) => read(&arguments, scope.now()).map(|(value, next)| {
                next.into_iter().for_each(|next| scope.wake_at(next));
                value
            }),
            Body::Now => Ok(format!("{:.0}", scope.now()).into()),
            _ => arguments.count(0).and_then(|length| match length {
                1..=MAX_RANDOM_LENGTH => Ok(scope.random(length).into()),
                _ => Err(format!("the length must be from 1 to {MAX_RANDOM_LENGTH}")),
            }),
        };
        env.run.work(arguments.charged.get())?;
        outcome.map_err(|cause| self.error(&cause))
    }

    fn error(&self, cause: &str) -> Stop {
        let paths: Vec<String> =
            self.arguments.iter().filter(|each| !matches!(each, Expr::Literal(_))).map(Expr::name).collect();
        let given = if paths.is_empty() { String::new() } else { format!(" of {}", paths.join(", ")) };
        Stop::Error(format!("`{}`{given}: {cause}", self.helper.name))
    }
}
