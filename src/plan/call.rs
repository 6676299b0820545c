//! Calls to the outside world.

use serde_json::{Value, json};

use super::pass::{Content, Halt, Pass};
use super::scope::Reader;
use super::secrets::texts_in;
use super::step::{Ran, judge};
use super::{Effect, Element, Failure, Reply, State, Verb};
use crate::rule::keys::{Key, Shape};
use crate::rule::{self, Step};

impl Pass<'_> {
    pub fn call(
        &self,
        reader: &Reader,
        step: &Step,
        call: &rule::Call,
        id: (usize, usize),
    ) -> Result<Ran, Halt> {
        let Some(reply) = self.facts.replies.get(&id) else {
            let arguments = reader.value(&call.arguments)?.unwrap_or_default();
            credentials(&arguments, call.keys, &mut self.progress.secrets.borrow_mut());
            let &rule::Call { connector, timeout, every, read_only, .. } = call;
            let call = super::Call { id, connector, arguments, timeout, every, read_only };
            return Err(self.ask(reader.step, Effect::Call(call)).into());
        };
        let (code, message, result) = match reply {
            Reply::Succeeded(result) => {
                return judge(reader, step, Content::Value(json!({"result": result, "error": null})));
            }
            Reply::Withheld => return Err(Halt::Held("a preview makes only `readOnly` calls".into())),
            Reply::Failed { code, message, result } => (code, message, result),
        };
        let failure = self.charge(&step.id, Failure::new(Verb::Call, code, message));
        let content = Content::Value(json!({"result": result, "error": error_value(&failure)}));
        if call.tolerate.is_some() && reader.with(&[("self", content.get())]).holds(call.tolerate.as_ref())? {
            return judge(reader, step, content);
        }
        Ok((Element { failure: Some(failure), ..Element::new(State::Failed) }, content))
    }
}

pub fn error_value(failure: &Failure) -> Value {
    json!({"code": failure.reason, "message": failure.message})
}

fn credentials(arguments: &Value, keys: &[Key], found: &mut Vec<String>) {
    for key in keys {
        match key.shape {
            _ if key.secret => texts_in(&arguments[key.name], found),
            Shape::Fields(keys) => credentials(&arguments[key.name], keys, found),
            _ => {}
        }
    }
}
