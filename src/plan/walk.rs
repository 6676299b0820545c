//! Walks the graph of steps, and does what they all share: `during`, `after`, guards, `each`, `when` and `ready`.
//! It knows no kind of step, and reaches them through [`Action`](super::steps::Action).

use serde_json::{Value, json};

use super::pass::{Content, Halt, Pass, Pending, Settled, without_pending};
use super::scope::StepScope;
use super::steps::action;
use super::{Element, Failure, MISSING_FIELD, State};
use crate::expr::{MAX_ELEMENTS, Root};
use crate::rule::{During, ElementId, Step, StepId};

/// One element's result.
pub type Evaluated = (Element, Content);

impl<'a> Pass<'a> {
    pub fn settle(&'a self, at: StepId, uncached: bool) -> Result<&'a Settled, Pending> {
        let (step, slot) = (&self.rule.steps[at], &self.progress.slots[at]);
        let uncached = uncached && step.section.is_lazy();
        let cell = if uncached { &slot.uncached } else { &slot.cached };
        if let Some(settled) = cell.get() {
            return Ok(settled);
        }
        if self.facts.busy.contains(&at) || self.pending.borrow().contains(&(at, uncached)) {
            return Err(Pending);
        }
        let settled = self.run(at, step, uncached).and_then(|settled| action(step).amend(self, at, settled));
        let settled = settled.inspect_err(|_| self.pending.borrow_mut().push((at, uncached)))?;
        Ok(cell.get_or_init(|| settled))
    }

    /// Settles every step but the vars and lookups.
    pub fn settle_all(&'a self) -> Result<(), Pending> {
        let eager = self.rule.steps.ids().filter(|&at| !self.rule.steps[at].section.is_lazy());
        let waiting = eager.filter(|&at| self.settle(at, false).is_err()).count();
        if waiting == 0 { Ok(()) } else { Err(Pending) }
    }

    fn run(&'a self, at: StepId, step: &'a Step, uncached: bool) -> Result<Settled, Pending> {
        let scope = StepScope::new(self, Some(at), uncached);
        let items = match self.admit(&scope, step) {
            Ok(items) => items,
            Err(halt) => {
                let (element, content) = self.halted(step, halt)?;
                return Ok(Settled { state: element.state, content, elements: vec![element] });
            }
        };
        let results: Vec<Result<Evaluated, Pending>> = match &items {
            None => vec![self.element(&scope, step, at.element(0))],
            Some(items) => {
                self.progress.slots[at].elements.set(items.len());
                let run = |(index, item)| {
                    self.element(
                        &scope.with(&[(&step.item, item), (&Root::Index, &json!(index))]),
                        step,
                        at.element(index),
                    )
                };
                items.iter().enumerate().map(run).collect()
            }
        };
        let (mut elements, mut contents): (Vec<Element>, Vec<Content>) =
            results.into_iter().collect::<Result<_, _>>()?;
        if cfg!(debug_assertions) {
            action(step).audit(self, at, items.as_deref());
        }
        let content = match items {
            None => contents.pop().unwrap_or(Content::NULL),
            Some(items) => {
                let ran = elements.iter().zip(contents).zip(items);
                let values = ran.filter(|((element, _), _)| element.state != State::Skipped).filter_map(
                    |((element, content), item)| action(step).entry(element, content.into_value(), item),
                );
                Content::Value(values.collect())
            }
        };
        // A lone child that has been renamed keeps its old object until the new one exists.
        let is_decided = |element: &Element| match element.state {
            State::Skipped | State::Ready | State::Unready => true,
            State::Idle | State::Blocked | State::Failed => element.key.is_some() && step.each.is_some(),
        };
        if elements.iter().all(is_decided) {
            for halt in without_pending(action(step).prune(&scope, at, &elements))? {
                elements.push(self.halted(step, halt)?.0);
            }
        }
        let floor = if step.each.is_some() { State::Ready } else { State::Skipped };
        let state = elements.iter().map(|element| element.state).fold(floor, State::max);
        Ok(Settled { state, content, elements })
    }

    /// Lets the step start, and gives its elements if it has `each`.
    ///
    /// Guards come before `when`, so that an invalid parent deletes nothing.
    pub(super) fn admit(&self, scope: &StepScope, step: &Step) -> Result<Option<Vec<Value>>, Halt> {
        match (step.during, self.is_deleting()) {
            // Nothing that it would wait for runs any more, and the steps that finalize the parent need its value.
            (During::Reconcile, true) if action(step).has_remembered(self, step)? => {
                return self.items(scope, step);
            }
            (During::Reconcile, true) => return Err(Halt::Idle("the parent is being deleted".into())),
            (During::Finalize, false) => return Err(Halt::Idle("the parent is not being deleted".into())),
            _ => {}
        }
        if self.facts.parent.is_too_deep() && !self.is_deleting() && !step.section.is_lazy() {
            return Err(Halt::blocked("the parent is nested too deeply"));
        }
        if self.progress.is_undecided.get() && !step.section.is_lazy() {
            return Err(Halt::blocked("`parent.when` has failed"));
        }
        for &guard in &step.guards {
            match scope.wait_for(guard) {
                Ok(()) | Err(Halt::Idle(_)) => {}
                Err(halt) => return Err(halt),
            }
        }
        step.after.iter().try_for_each(|&at| scope.wait_for(at))?;
        self.items(scope, step)
    }

    fn items(&self, scope: &StepScope, step: &Step) -> Result<Option<Vec<Value>>, Halt> {
        let Some(each) = &step.each else { return Ok(None) };
        let items = match scope.value(each)? {
            Some(Value::Array(items)) => items,
            Some(Value::Object(map)) => {
                map.into_iter().map(|(key, value)| json!({"key": key, "value": value})).collect()
            }
            Some(_) => return Err(Failure::render("`each` needs a list or a map").into()),
            None => {
                return Err(Failure::render("`each` has no value: use `default` to allow for that").into());
            }
        };
        if items.len() > MAX_ELEMENTS {
            return Err(Failure::render(format!(
                "`each` has {} elements; the limit is {MAX_ELEMENTS}",
                items.len()
            ))
            .into());
        }
        Ok(Some(items))
    }

    fn element(&self, scope: &StepScope, step: &Step, id: ElementId) -> Result<Evaluated, Pending> {
        if self.is_over_budget() {
            return Err(Pending);
        }
        let ran = scope.holds(step.when.as_ref()).and_then(|wanted| match &step.when {
            Some(when) if !wanted => Ok((scope.decided(State::Skipped, "when", when), Content::NULL)),
            _ => action(step)
                .run(scope, step, id)
                .map(|(element, content)| (element, self.typed_content(content))),
        });
        ran.or_else(|halt| self.halted(step, halt))
    }

    pub fn halted(&self, step: &Step, halt: Halt) -> Result<Evaluated, Pending> {
        let mut content = Content::NULL;
        let element = match halt {
            Halt::Pending => return Err(Pending),
            Halt::Blocked(obstacle, why) => {
                Element { why, obstacle: Some(obstacle), ..Element::new(State::Blocked) }
            }
            Halt::Idle(why) => Element { why, ..Element::new(State::Idle) },
            Halt::Failed(failure) => {
                let failure = self.charge(&step.id, failure);
                content = action(step).value_of_failure(&failure);
                Element { failure: Some(failure), ..Element::new(State::Failed) }
            }
        };
        Ok((element, content))
    }

    pub fn settled(&self) -> impl Iterator<Item = (StepId, &'a Step, &'a Settled)> {
        let steps = self.rule.steps.entries().zip(&self.progress.slots);
        steps.filter_map(|((at, step), slot)| Some((at, step, slot.cached.get().or(slot.uncached.get())?)))
    }

    /// Returns the failures of steps, then those that belong to none. A var's or lookup's is listed under its
    /// reader.
    pub fn failures(&self, outside: &[Failure]) -> Vec<Failure> {
        let eager = self.settled().filter(|(_, step, _)| !step.section.is_lazy());
        let mut failures: Vec<&Failure> =
            eager.flat_map(|(_, _, settled)| settled.failures()).chain(outside).collect();
        // Thousands of elements can fail in the same words.
        failures.dedup();
        failures.into_iter().cloned().collect()
    }

    pub fn waiting(&self, outside: &[Failure]) -> Vec<String> {
        let steps = self.settled().filter(|(_, step, settled)| match step.section.is_lazy() {
            true => settled.state == State::Unready,
            false => settled.state.is_waiting(),
        });
        let mut waiting: Vec<String> = steps.map(|(_, step, _)| step.id.clone()).collect();
        for failure in outside {
            if !waiting.contains(&failure.step) {
                waiting.push(failure.step.clone());
            }
        }
        waiting
    }
}

/// Applies a step's `ready` test to its value.
pub fn judge(scope: &StepScope, step: &Step, content: Content) -> Result<Evaluated, Halt> {
    let Some(test) = &step.ready else { return Ok((Element::new(State::Ready), content)) };
    // A cached child is parsed when its value is first asked for.
    let is_read = test.reads().iter().any(|path| path.root == Root::Subject);
    let content = scope.pass.typed_content(content);
    let scope = scope.with(is_read.then(|| (&Root::Subject, content.get())).as_slice());
    let element = match scope.holds(Some(test)) {
        Ok(true) => Element::new(State::Ready),
        // An object that has no status yet is simply not ready.
        Err(Halt::Failed(failure)) if failure.reason == MISSING_FIELD && failure.source.is_empty() => {
            scope.decided(State::Unready, "ready", test)
        }
        other => other.map(|_| scope.decided(State::Unready, "ready", test))?,
    };
    Ok((element, content))
}
