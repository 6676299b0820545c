//! A check fails unless its test holds.

use crate::plan::pass::{Content, Halt, Pass};
use crate::plan::scope::StepScope;
use crate::plan::walk::{Evaluated, judge};
use crate::plan::{Element, Failure, State, Verb};
use crate::rule::{Check, Step};

impl super::Action for Check {
    fn run(&self, scope: &StepScope, step: &Step, _: crate::rule::ElementId) -> Result<Evaluated, Halt> {
        check(scope.pass, scope, step, self)
    }
}

fn check(pass: &Pass, scope: &StepScope, step: &Step, check: &Check) -> Result<Evaluated, Halt> {
    if scope.holds(Some(&check.require))? {
        return judge(scope, step, Content::Value(true.into()));
    }
    let reason = scope.text(check.reason.as_ref())?.unwrap_or_else(|| "CheckFailed".into());
    let message = scope
        .text(check.message.as_ref())?
        .unwrap_or_else(|| format!("`{}` does not hold", check.require.text()));
    // The message is masked already, and only as far as it read a secret.
    let failure = Failure { source: step.id.clone(), ..Failure::new(Verb::Check, &reason, message) };
    let failure = Some(pass.charge(&step.id, failure));
    Ok((Element { failure, ..scope.decided(State::Failed, "require", &check.require) }, Content::NULL))
}
