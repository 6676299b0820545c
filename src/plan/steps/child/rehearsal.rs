//! Carries out `onRenderError: stop`. Before a pass changes its first child, it renders those that wait for no write.

use serde_json::{Value, json};

use crate::expr::Root;
use crate::plan::RENDER_FAILED;
use crate::plan::pass::{Halt, Pass, Pending};
use crate::plan::scope::StepScope;
use crate::rule::{Child, StepId, StepKind};

/// Holds the caller if another child cannot be rendered. That child's own step reports why.
pub fn stop_on_render_error(pass: &Pass) -> Result<(), Halt> {
    if !pass.rule.stops_on_render_error || pass.is_leaving() {
        return Ok(());
    }
    let known = &pass.progress.children.unrenderable;
    let broken = match known.get() {
        Some(broken) => *broken,
        None => first_unrenderable(pass).map(|broken| *known.get_or_init(|| broken))?,
    };
    broken.map_or(Ok(()), |at| Err(Halt::blocked(format!("{} cannot be rendered", pass.rule.steps[at].id))))
}

fn first_unrenderable(pass: &Pass) -> Result<Option<StepId>, Pending> {
    let mut is_pending = false;
    for (at, step) in pass.rule.steps.entries() {
        let StepKind::Child(child) = &step.action else { continue };
        match child.is_rehearsed.then(|| rehearse(&StepScope::new(pass, Some(at), false), at, child)) {
            Some(Err(Halt::Failed(failure))) if failure.reason == RENDER_FAILED => return Ok(Some(at)),
            Some(Err(Halt::Pending)) => is_pending = true,
            _ => {}
        }
    }
    if is_pending { Err(Pending) } else { Ok(None) }
}

fn rehearse(scope: &StepScope, at: StepId, child: &Child) -> Result<(), Halt> {
    let step = &scope.pass.rule.steps[at];
    let render = |scope: &StepScope| match scope.holds(step.when.as_ref())? {
        true => scope.with(&[(&Root::Subject, &Value::Null)]).value(&child.template).map(|_| ()),
        false => Ok(()),
    };
    match scope.pass.admit(scope, step)? {
        None => render(scope),
        Some(items) => items.iter().enumerate().try_for_each(|(index, item)| {
            render(&scope.with(&[(&step.item, item), (&Root::Index, &json!(index))]))
        }),
    }
}
