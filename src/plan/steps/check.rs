//! A check fails unless its test holds.

use crate::plan::pass::{Content, Halt, Pass};
use crate::plan::scope::Reader;
use crate::plan::walk::{Evaluated, judge};
use crate::plan::{Element, Failure, State, Verb};
use crate::rule::{Check, Step};

impl super::Action for Check {
    fn run(&self, reader: &Reader, step: &Step, _: crate::rule::ElementId) -> Result<Evaluated, Halt> {
        check(reader.pass, reader, step, self)
    }
}

fn check(pass: &Pass, reader: &Reader, step: &Step, check: &Check) -> Result<Evaluated, Halt> {
    if reader.holds(Some(&check.require))? {
        return judge(reader, step, Content::Value(true.into()));
    }
    let reason = reader.text(check.reason.as_ref())?.unwrap_or_else(|| "CheckFailed".into());
    let message = reader
        .text(check.message.as_ref())?
        .unwrap_or_else(|| format!("`{}` does not hold", check.require.text()));
    // The message is masked already, and only as far as it read a secret.
    let failure = Failure { source: step.id.clone(), ..Failure::new(Verb::Check, &reason, message) };
    let failure = Some(pass.charge(&step.id, failure));
    Ok((Element { failure, ..reader.decided(State::Failed, "require", &check.require) }, Content::NULL))
}
