//! Walks a compiled JSONPath over borrowed values, left to right, no further than the answer needs.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::ops::ControlFlow;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::{Condition, Operand, Operator, PathStep, Selection, Selector};
use crate::expr::pattern;
use crate::expr::run::{Env, Stop};
use crate::expr::value::{NULL, breadth, comparison_work, element, equal, order, truthy};

/// The most levels that a walk may go down, which bounds its use of the stack.
const MAX_WALK_DEPTH: usize = 256;

/// A visitor is called with each match, until it breaks.
type Visit<'v, 'a> = &'v mut dyn FnMut(&'a Value) -> Walked;
/// `Break(Ok(()))` is a visitor that has seen enough.
type Walked = ControlFlow<Result<(), Stop>>;

fn attempt<T>(result: Result<T, Stop>) -> ControlFlow<Result<(), Stop>, T> {
    result.map_or_else(|stop| ControlFlow::Break(Err(stop)), ControlFlow::Continue)
}

impl Condition {
    /// `current` is `@`.
    pub fn holds<'a>(&'a self, env: Env<'a>, current: &'a Value) -> Result<bool, Stop> {
        env.run.work(1)?;
        Ok(match self {
            Condition::Fixed(fixed) => *fixed,
            Condition::Any(conditions) => reaches(conditions, true, env, current)?,
            Condition::All(conditions) => !reaches(conditions, false, env, current)?,
            Condition::Not(condition) => !condition.holds(env, current)?,
            Condition::Truthy(selection) if !selection.ends_in_filter() => {
                selection.find(env, current, |value| truthy(Some(value)))?.is_some()
            }
            Condition::Truthy(selection) | Condition::Present(selection) => {
                selection.find(env, current, |_| true)?.is_some()
            }
            Condition::Call(call) => truthy(call.eval(env, current)?.as_deref()),
            Condition::Compare(left, operator, right) => {
                operator.holds(match (left.eval(env, current)?, right.eval(env, current)?) {
                    (None, None) => Some(Ordering::Equal),
                    (Some(left), Some(right)) => {
                        env.run.work(comparison_work(&left, &right))?;
                        let ordering =
                            order(&left, &right).or_else(|| equal(&left, &right).then_some(Ordering::Equal));
                        let needs_order = !matches!(operator, Operator::Equal | Operator::Unequal);
                        if ordering.is_none() && needs_order && !left.is_null() && !right.is_null() {
                            env.run.scope.misread();
                        }
                        ordering
                    }
                    _ => None,
                })
            }
            Condition::Clock(operator, time) => {
                let given = time.eval(env, current)?.filter(|time| !time.is_null());
                let time = given.as_ref().and_then(|time| time.as_str()?.parse().ok());
                if given.is_some() && time.is_none() {
                    env.run.scope.misread();
                }
                time.map_or(operator.holds(None), |time| compare_now(*operator, time, env))
            }
            Condition::Matches { subject, pattern, dialect, compiled } => {
                let subject = subject.eval(env, current)?.unwrap_or_default();
                let Some(text) = subject.as_str() else { return Ok(false) };
                env.run.work(breadth(&subject))?;
                let compiled = match compiled {
                    Some(compiled) => Some(compiled.clone()),
                    None => {
                        let given = pattern.eval(env, current)?.unwrap_or_default();
                        let compiled = pattern::computed(env.run, &given, *dialect)?;
                        if compiled.is_none() && !given.is_null() {
                            env.run.scope.misread();
                        }
                        compiled
                    }
                };
                let Some(compiled) = compiled else { return Ok(false) };
                compiled.for_search(env.run, text)?.is_match(text)
            }
        })
    }
}

/// Tells whether any condition has this truth.
fn reaches(conditions: &[Condition], truth: bool, env: Env, current: &Value) -> Result<bool, Stop> {
    for condition in conditions {
        if condition.holds(env, current)? == truth {
            return Ok(true);
        }
    }
    Ok(false)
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

impl Operand {
    pub fn eval<'a>(&'a self, env: Env<'a>, current: &'a Value) -> Result<Option<Cow<'a, Value>>, Stop> {
        Ok(match self {
            Operand::Literal(value) => Some(Cow::Borrowed(value)),
            Operand::Call(call) => Some(call.eval(Env { current, ..env })?).filter(|value| !value.is_null()),
            Operand::All(selection) => Some(Cow::Owned(selection.all_from(env, current)?.into())),
            Operand::Test(test) => Some(Cow::Owned(test.holds(env, current)?.into())),
            Operand::Only(selection) => {
                let mut first = None;
                let second = selection.find(env, current, |value| first.replace(value).is_some())?;
                first.filter(|_| second.is_none()).map(Cow::Borrowed)
            }
            Operand::Count(selection) => {
                let mut count = 0usize;
                selection.find(env, current, |_| {
                    count += 1;
                    false
                })?;
                Some(Cow::Owned(count.into()))
            }
            Operand::Length(subject) => match subject.eval(env, current)?.as_deref() {
                Some(whole @ Value::String(text)) => {
                    env.run.work(breadth(whole))?;
                    Some(Cow::Owned(text.chars().count().into()))
                }
                Some(many @ (Value::Array(_) | Value::Object(_))) => Some(Cow::Owned(breadth(many).into())),
                _ => None,
            },
        })
    }
}

impl Selection {
    pub fn first<'a>(&'a self, env: Env<'a>) -> Result<Option<&'a Value>, Stop> {
        self.find(env, &NULL, |_| true)
    }

    pub fn all(&self, env: Env) -> Result<Vec<Value>, Stop> {
        self.all_from(env, &NULL)
    }

    fn all_from<'a>(&'a self, env: Env<'a>, current: &'a Value) -> Result<Vec<Value>, Stop> {
        let mut all = Vec::new();
        self.visit(env, current, &mut |value| {
            all.push(attempt(env.run.own(Cow::Borrowed(value)))?);
            ControlFlow::Continue(())
        })?;
        Ok(all)
    }

    pub(super) fn is_singular(&self) -> bool {
        let singular =
            |step: &PathStep| matches!(step.selectors.as_slice(), [Selector::Key(_) | Selector::Index(_)]);
        self.steps.iter().all(|step| !step.descends && singular(step))
    }

    /// What a filter has chosen counts as true, even if it is `false`.
    fn ends_in_filter(&self) -> bool {
        matches!(self.steps.last().map(|step| step.selectors.as_slice()), Some([Selector::Filter(_)]))
    }

    /// Returns the first match that is `wanted`.
    fn find<'a>(
        &'a self,
        env: Env<'a>,
        current: &'a Value,
        mut wanted: impl FnMut(&'a Value) -> bool,
    ) -> Result<Option<&'a Value>, Stop> {
        self.record(env)?;
        let mut found = None;
        self.visit(env, current, &mut |value| {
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

    fn visit<'a>(&'a self, env: Env<'a>, current: &'a Value, visit: Visit<'_, 'a>) -> Result<(), Stop> {
        let (start, used) = match &self.start {
            Some((origin, path)) => env.start(*origin, path)?,
            None => (current, 0),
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
                    if attempt(condition.holds(env, child))? {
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
