//! Evaluates a compiled string. Values stay borrowed until a helper makes a new one, and null means missing.

use std::borrow::Cow;

use serde_json::Value;

use super::{BlockKind, Call, Expr, Piece, Read, Template};
use crate::expr::flow::trace;
use crate::expr::helpers::{Arguments, Body, Select};
use crate::expr::pattern::{self, Dialect};
use crate::expr::run::{Env, Origin, Stop, check_elements};
use crate::expr::value::{NULL, as_text, breadth, describe, element, truthy_in_templates, weight};
use crate::expr::{Path, Segment};

/// The longest text that `random` draws.
const MAX_RANDOM_LENGTH: usize = 4096;

type Evaluated<'a> = Result<Cow<'a, Value>, Stop>;

impl Template {
    pub fn eval<'a>(&'a self, env: Env<'a>, required: bool) -> Evaluated<'a> {
        let mut text = String::new();
        match self {
            Template::Lone(expr) if required => return expr.require(env),
            Template::Lone(expr) => return expr.eval(env),
            Template::Fixed(fixed) => append(&mut text, fixed, env)?,
            Template::Text(pieces) => write(pieces, env, &mut text)?,
        }
        Ok(Cow::Owned(text.into()))
    }
}

fn append(out: &mut String, text: &str, env: Env) -> Result<(), Stop> {
    env.run.make(text.len())?;
    out.push_str(text);
    Ok(())
}

fn write(pieces: &[Piece], env: Env, out: &mut String) -> Result<(), Stop> {
    env.run.work(1 + pieces.len())?;
    for piece in pieces {
        match piece {
            Piece::Raw(text) => append(out, text, env)?,
            Piece::Insert(expr) => {
                let value = expr.require(env)?;
                let text = as_text(&value).ok_or_else(|| {
                    let (name, found) = (expr.name(), describe(&value));
                    Stop::Error(format!(
                        "{name} is {found}, which cannot be part of text; use `join` or `toJson`"
                    ))
                })?;
                let mask = env.run.scope.conceal(&|| trace(&[], |tracer| expr.trace(tracer)));
                append(out, mask.unwrap_or(&text), env)?;
            }
            Piece::Block { kind, subject, body, otherwise } => {
                let required = *kind == BlockKind::Each && otherwise.is_none();
                let value = if required { subject.require(env)? } else { subject.eval(env)? };
                let holds = truthy_in_templates(&value) || *kind == BlockKind::With && value.is_number();
                match (kind, holds) {
                    (BlockKind::Each, _) if repeat(subject, &value, body, env, out)? => {}
                    (BlockKind::If, true) | (BlockKind::Unless, false) => write(body, env, out)?,
                    (BlockKind::With, true) => write(body, env.within(&env.turn(&value, None, 0, 1)), out)?,
                    _ => write(otherwise.as_deref().unwrap_or_default(), env, out)?,
                }
            }
        }
    }
    Ok(())
}

/// Writes the body once for each element, and says whether there was any.
fn repeat(subject: &Expr, value: &Value, body: &[Piece], env: Env, out: &mut String) -> Result<bool, Stop> {
    let elements: Vec<(Option<&str>, &Value)> = match value {
        Value::Null => Vec::new(),
        Value::Array(items) => items.iter().map(|item| (None, item)).collect(),
        Value::Object(map) => map.iter().map(|(key, item)| (Some(key.as_str()), item)).collect(),
        _ => {
            let (name, found) = (subject.name(), describe(value));
            return Err(Stop::Error(format!("`#each` needs a list or a map, but {name} is {found}")));
        }
    };
    check_elements(elements.len(), "the subject of `#each`")?;
    for (index, (key, item)) in elements.iter().enumerate() {
        write(body, env.within(&env.turn(item, *key, index, elements.len())), out)?;
    }
    Ok(!elements.is_empty())
}

impl Expr {
    pub fn eval<'a>(&'a self, env: Env<'a>) -> Evaluated<'a> {
        env.run.work(1)?;
        match self {
            Expr::Literal(value) => Ok(Cow::Borrowed(value)),
            Expr::Read(read) => read.eval(env),
            Expr::Call(call) => call.eval(env),
            Expr::Operand(operand, _) => Ok(operand.eval(env, env.current)?.unwrap_or(Cow::Borrowed(&NULL))),
        }
    }

    fn require<'a>(&'a self, env: Env<'a>) -> Evaluated<'a> {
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
}

impl Read {
    fn eval<'a>(&self, env: Env<'a>) -> Evaluated<'a> {
        let is_field = |(origin, path): &&(Origin, Path)| {
            let Some(Segment::Key(name)) = path.segments.first() else { return false };
            env.start(*origin, path).is_ok_and(|(subject, _)| subject.get(name).is_some())
        };
        let (origin, path) = self
            .shadow
            .as_ref()
            .filter(is_field)
            .map_or((self.origin, &self.path), |(origin, path)| (*origin, path));
        let (start, used) = env.start(origin, path)?;
        let mut value = start;
        for (at, segment) in path.segments.iter().enumerate().skip(used) {
            let is_length = at + 1 == path.segments.len() && segment.is_length();
            let found = match (segment, value) {
                (Segment::Key(key), Value::Object(map)) => map.get(key),
                (Segment::Index(index), Value::Object(map)) => map.get(&index.to_string()),
                (Segment::Index(index), Value::Array(items)) => element(items, *index),
                (_, Value::Array(items)) if is_length => return Ok(Cow::Owned(items.len().into())),
                (_, Value::String(text)) if is_length => {
                    return env
                        .run
                        .work(breadth(value))
                        .map(|()| Cow::Owned(text.encode_utf16().count().into()));
                }
                _ => None,
            };
            value = found.unwrap_or(&NULL);
        }
        if let (true, Some(source)) = (value.is_null() && !self.guarded, &self.source) {
            env.run.scope.missing(source)?;
        }
        Ok(Cow::Borrowed(value))
    }
}

impl Call {
    fn eval<'a>(&'a self, env: Env<'a>) -> Evaluated<'a> {
        let argument =
            |at: usize| self.arguments.get(at).map_or(Ok(Cow::Borrowed(&NULL)), |each| each.eval(env));
        let holds = |at: usize| argument(at).map(|value| truthy_in_templates(&value));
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
                    if holds(at)? == stop_at {
                        return Ok(Cow::Owned(gives.into()));
                    }
                }
                Value::Bool(!gives)
            }
            Body::Ternary => return argument(if holds(0)? { 1 } else { 2 }),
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
            Body::Select(select) => return self.select(select, env),
            _ => self.compute(env)?,
        };
        env.run.make(weight(&made))?;
        Ok(Cow::Owned(made))
    }

    fn values<'a>(&'a self, env: Env<'a>) -> Result<Vec<Cow<'a, Value>>, Stop> {
        self.arguments.iter().map(|argument| argument.eval(env)).collect()
    }

    /// Runs a helper that gives a part of its subject, which is never copied whole.
    fn select<'a>(&'a self, select: Select, env: Env<'a>) -> Evaluated<'a> {
        let values = self.values(env)?;
        let Some(subject) = values.first().filter(|_| !values.iter().any(|value| value.is_null())) else {
            return Ok(Cow::Borrowed(&NULL));
        };
        let arguments = Arguments::new(&values);
        let part = match subject {
            Cow::Borrowed(subject) => select(subject, &arguments).map(|part| part.map(Cow::Borrowed)),
            Cow::Owned(subject) => select(subject, &arguments).map(|part| part.cloned().map(Cow::Owned)),
        };
        let part = part.map_err(|cause| self.error(&cause))?.unwrap_or(Cow::Borrowed(&NULL));
        if let (true, Some(Expr::Read(read))) = (part.is_null(), self.arguments.first())
            && let (false, Some(source)) = (read.guarded, &read.source)
        {
            env.run.scope.missing(&source.join(&[Segment::Unknown], source.span))?;
        }
        Ok(part)
    }

    fn compute(&self, env: Env) -> Result<Value, Stop> {
        let values = self.values(env)?;
        let (body, scope) = (&self.helper.body, env.run.scope);
        if !matches!(body, Body::Total(_)) && values.iter().any(|value| value.is_null()) {
            return Ok(Value::Null);
        }
        let arguments = Arguments::new(&values);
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
