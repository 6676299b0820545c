//! Follows a path through borrowed values.

use std::borrow::Cow;
use std::ops::ControlFlow;

use serde_json::Value;

use super::run::{Env, Origin, Stop};
use super::{Evaluated, boolean};
use crate::expr::ir::{PathStep, Read, Selector, Take};
use crate::expr::value::{NULL, breadth, element};
use crate::expr::{Path, Segment};

/// The most levels that a walk may go down, which bounds its use of the stack.
const MAX_WALK_DEPTH: usize = 256;

/// A visitor is called with each match, until it breaks.
type Visit<'v, 'a> = &'v mut dyn FnMut(&'a Value) -> Walked;
/// `Break(Ok(()))` is a visitor that has seen enough.
type Walked = ControlFlow<Result<(), Stop>>;

fn attempt<T>(result: Result<T, Stop>) -> ControlFlow<Result<(), Stop>, T> {
    result.map_or_else(|stop| ControlFlow::Break(Err(stop)), ControlFlow::Continue)
}

impl Read {
    pub(super) fn eval<'a>(&'a self, env: Env<'a>) -> Evaluated<'a> {
        let found = match &self.take {
            Take::Field { guarded, shadow } => return self.field(*guarded, shadow.as_deref(), env),
            Take::Only => self.only(env)?,
            Take::First => self.find(env, |_| true)?,
            Take::All => return Ok(Cow::Owned(self.all(env)?.into())),
            Take::Any(truth) => return Ok(boolean(self.find(env, |value| truth.of(value))?.is_some())),
            Take::Count => {
                let mut count = 0usize;
                self.find(env, |_| {
                    count += 1;
                    false
                })?;
                return Ok(Cow::Owned(count.into()));
            }
        };
        Ok(Cow::Borrowed(found.unwrap_or(&NULL)))
    }

    fn field<'a>(&self, guarded: bool, shadow: Option<&(Origin, Path)>, env: Env<'a>) -> Evaluated<'a> {
        let is_field = |(origin, path): &&(Origin, Path)| {
            let Some(Segment::Key(name)) = path.segments.first() else { return false };
            env.start(*origin, path).is_ok_and(|(subject, _)| subject.get(name).is_some())
        };
        let Some((origin, path)) = shadow.filter(is_field).or(self.start.as_ref()) else {
            return Ok(Cow::Borrowed(env.current));
        };
        let (start, used) = env.start(*origin, path)?;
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
        if let (true, Some(source)) = (value.is_null() && !guarded, &self.source) {
            env.run.scope.missing(source)?;
        }
        Ok(Cow::Borrowed(value))
    }

    pub(super) fn only<'a>(&'a self, env: Env<'a>) -> Result<Option<&'a Value>, Stop> {
        let mut first = None;
        let second = self.find(env, |value| first.replace(value).is_some())?;
        Ok(first.filter(|_| second.is_none()))
    }

    fn all(&self, env: Env) -> Result<Vec<Value>, Stop> {
        let mut all = Vec::new();
        self.visit(env, &mut |value| {
            all.push(attempt(env.run.own(Cow::Borrowed(value)))?);
            ControlFlow::Continue(())
        })?;
        Ok(all)
    }

    /// Returns the first match that is `wanted`.
    fn find<'a>(
        &'a self,
        env: Env<'a>,
        mut wanted: impl FnMut(&'a Value) -> bool,
    ) -> Result<Option<&'a Value>, Stop> {
        self.record(env)?;
        let mut found = None;
        self.visit(env, &mut |value| {
            found = wanted(value).then_some(value);
            if found.is_some() { ControlFlow::Break(Ok(())) } else { ControlFlow::Continue(()) }
        })?;
        Ok(found)
    }

    /// Notes what the path finds, for a test that is explaining itself.
    fn record(&self, env: Env) -> Result<(), Stop> {
        let (Some(paths_read), Some((_, path))) = (&env.run.paths_read, &self.start) else { return Ok(()) };
        if paths_read.borrow().iter().any(|(text, ..)| *text == self.text) {
            return Ok(());
        }
        let at = paths_read.borrow().len();
        let mut all = self.all(env)?;
        let found = if self.is_singular() || all.is_empty() { all.pop() } else { Some(all.into()) };
        paths_read.borrow_mut().insert(at, (self.text.clone(), path.clone(), found));
        Ok(())
    }

    fn visit<'a>(&'a self, env: Env<'a>, visit: Visit<'_, 'a>) -> Result<(), Stop> {
        let (start, used) = match &self.start {
            Some((origin, path)) => env.start(*origin, path)?,
            None => (env.current, 0),
        };
        walk(self.steps.get(used..).unwrap_or_default(), start, env, 0, visit).break_value().unwrap_or(Ok(()))
    }
}

fn walk<'a>(
    steps: &'a [PathStep],
    value: &'a Value,
    env: Env<'a>,
    depth: usize,
    visit: Visit<'_, 'a>,
) -> Walked {
    attempt(env.run.work(1))?;
    let Some((step, rest)) = steps.split_first() else { return visit(value) };
    if depth > MAX_WALK_DEPTH {
        return ControlFlow::Break(Err(Stop::Error(format!(
            "a path goes more than {MAX_WALK_DEPTH} levels deep"
        ))));
    }
    let mut next = |child: &'a Value| walk(rest, child, env, depth + 1, visit);
    for selector in &step.selectors {
        let items = value.as_array().map_or(&[][..], Vec::as_slice);
        match selector {
            Selector::Key(key) => value.get(key).into_iter().try_for_each(&mut next)?,
            Selector::Index(index) => element(items, *index).into_iter().try_for_each(&mut next)?,
            Selector::Wildcard => children(value).try_for_each(&mut next)?,
            Selector::Slice { start, end, step } => {
                slice(items, *start, *end, *step).try_for_each(&mut next)?
            }
            Selector::Filter(condition) => {
                for child in children(value) {
                    if attempt(condition.holds(Env { current: child, ..env }))? {
                        next(child)?;
                    }
                }
            }
        }
    }
    if step.descends {
        children(value).try_for_each(|child| walk(steps, child, env, depth + 1, visit))?;
    }
    ControlFlow::Continue(())
}

fn children(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(|map| map.values()))
}

fn slice(items: &[Value], start: Option<i64>, end: Option<i64>, step: i64) -> impl Iterator<Item = &Value> {
    let length = i64::try_from(items.len()).unwrap_or(i64::MAX);
    let (low, high) = if step < 0 { (-1, length - 1) } else { (0, length) };
    let bound = |index: i64| if index < 0 { index + length } else { index }.clamp(low, high);
    let start = start.map_or(if step < 0 { high } else { low }, bound);
    let end = end.map_or(if step < 0 { low } else { high }, bound);
    std::iter::successors(Some(start), move |index| index.checked_add(step))
        .take_while(move |&index| (step > 0 && index < end) || (step < 0 && index > end))
        .filter_map(move |index| element(items, index))
}
