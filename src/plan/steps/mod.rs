//! The kinds of step. Each is a module that implements [`Action`], and keeps its state of a pass to itself.

pub mod call;
mod check;
pub mod child;
mod delete;
mod lookup;
pub mod patch;
pub mod target;
mod var;

use serde_json::Value;

use super::pass::{Content, Halt, Pass, Pending, Settled};
use super::scope::StepScope;
use super::walk::Evaluated;
use super::{Element, Failure};
use crate::expr::Path;
use crate::rule::{ElementId, Step, StepId, StepKind};

/// All that the [walk](super::walk) asks of a kind of step.
pub trait Action {
    /// Runs one element whose `when` holds.
    fn run(&self, scope: &StepScope, step: &Step, id: ElementId) -> Result<Evaluated, Halt>;

    /// Tells whether the step has a value from earlier passes, which can be read while the parent is being deleted.
    fn has_remembered(&self, _: &Pass, _: &Step) -> Result<bool, Halt> {
        Ok(false)
    }

    /// Takes back what the step once did and none of its `elements` now wants. Returns what stood in the way.
    fn prune(&self, _: &StepScope, _: StepId, _elements: &[Element]) -> Vec<Halt> {
        Vec::new()
    }

    /// Debug builds call this once all the elements have run, with the items of `each`.
    fn audit(&self, _: &Pass, _: StepId, _items: Option<&[Value]>) {}

    /// Has the last word on the step's outcome, before any other step can read that.
    fn amend(&self, _: &Pass, _: StepId, settled: Settled) -> Result<Settled, Pending> {
        Ok(settled)
    }

    /// Returns what an element that has failed is read as.
    fn value_of_failure(&self, _: &Failure) -> Content {
        Content::NULL
    }

    /// Returns what stands for an element that ran in the list of a step with `each`, if anything does.
    fn entry(&self, _: &Element, value: Value, _item: Value) -> Option<Value> {
        Some(value)
    }

    /// Tells whether this path can be read although the step has failed. An observer is a status or an event.
    fn is_readable_when_failed(&self, _: &Settled, _: &Path, _is_observer: bool) -> bool {
        false
    }
}

pub fn action(step: &Step) -> &dyn Action {
    match &step.action {
        StepKind::Var(tree) => tree,
        StepKind::Lookup(lookup) => lookup,
        StepKind::Check(check) => &**check,
        StepKind::Call(call) => call,
        StepKind::Child(child) => &**child,
        StepKind::Patch(patch) => &**patch,
        StepKind::Delete(delete) => &**delete,
    }
}
