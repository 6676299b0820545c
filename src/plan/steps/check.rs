//! A check fails unless its test and its assertions hold.

use serde_json::Value;

use crate::plan::pass::{Content, Halt};
use crate::plan::scope::StepScope;
use crate::plan::walk::{Evaluated, judge};
use crate::plan::{Element, Failure, State, Verb};
use crate::rule::{Check, ElementId, Step};

impl super::Action for Check {
    fn run(&self, scope: &StepScope, step: &Step, _: ElementId) -> Result<Evaluated, Halt> {
        if let Some(require) = self.require.as_ref()
            && !scope.holds(Some(require))?
        {
            let element = scope.decided(State::Failed, "require", require);
            return fail(scope, step, self, element, &Value::Null, require.text());
        }
        let Some(failed) = self.assertions.as_ref().map_or(Ok(None), |tree| scope.first_item(tree))? else {
            return judge(scope, step, Content::Value(true.into()));
        };
        let test = as_text(&failed["test"]).unwrap_or_default();
        let element = Element { why: format!("require: {test}"), ..Element::new(State::Failed) };
        fail(scope, step, self, element, &failed, &test)
    }
}

fn as_text(value: &Value) -> Option<String> {
    Some(value.as_str().map_or_else(|| value.to_string(), Into::into)).filter(|_| !value.is_null())
}

/// `own` has what the assertion that has failed says itself.
fn fail(
    scope: &StepScope,
    step: &Step,
    check: &Check,
    element: Element,
    own: &Value,
    test: &str,
) -> Result<Evaluated, Halt> {
    let wording =
        |key: &str, tree| as_text(&own[key]).map_or_else(|| scope.text(tree), |text| Ok(Some(text)));
    let reason = wording("reason", check.reason.as_ref())?.unwrap_or_else(|| "CheckFailed".into());
    let message =
        wording("message", check.message.as_ref())?.unwrap_or_else(|| format!("`{test}` does not hold"));
    // The message is masked already, and only as far as it read a secret.
    let failure = Failure { source: step.id.clone(), ..Failure::new(Verb::Check, &reason, message) };
    Ok((Element { failure: Some(scope.pass.charge(&step.id, failure)), ..element }, Content::NULL))
}
