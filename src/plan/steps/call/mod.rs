//! Calls to the outside world.

mod entries;
mod list;
mod once;
pub mod remembered;

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use url::Url;

use crate::expr::{Path, Root, Segment, Test};
use crate::plan::destroy::stamp;
use crate::plan::pass::{Content, Halt, Pass, Settled};
use crate::plan::scope::StepScope;
use crate::plan::secrets::texts_in;
use crate::plan::walk::{Evaluated, judge};
use crate::plan::{Aside, Effect, Element, Failure, Obstacle, Reply, State, Verb};
use crate::rule::keys::{Key, Shape};
use crate::rule::once::Request;
use crate::rule::{self, ElementId, Step, StepId, names_a_credential};
pub use entries::{Calls, Unstored};

const WITHHELD: &str = "a preview makes only `readOnly` calls";

impl super::Action for rule::Call {
    fn run(&self, scope: &StepScope, step: &Step, id: ElementId) -> Result<Evaluated, Halt> {
        match &self.once {
            Some(once) => once::run(&Site { at: id.step, call: self, once }, scope, id),
            None => {
                once::refuse_to_repeat(scope.pass, step, self)?;
                let replied = reply(scope, self, id)?;
                settle(scope, step, conclude(scope, self.tolerate.as_ref(), id.step, replied)?)
            }
        }
    }

    fn has_remembered(&self, pass: &Pass, step: &Step) -> Result<bool, Halt> {
        self.once.as_ref().map_or(Ok(false), |once| entries::has_any(pass, step, once))
    }

    fn value_of_failure(&self, failure: &Failure) -> Content {
        Content::Value(json!({"error": error_value(failure)}))
    }

    fn entry(&self, element: &Element, mut value: Value, item: Value) -> Option<Value> {
        if let Value::Object(call) = &mut value {
            call.insert("item".into(), item);
        }
        (element.state != State::Failed || !self.partial).then_some(value)
    }

    /// With `partial`, readers go on with the elements that did not fail. A status can always read the error.
    fn is_readable_when_failed(&self, settled: &Settled, path: &Path, is_observer: bool) -> bool {
        let has_ended =
            |element: &Element| matches!(element.state, State::Skipped | State::Ready | State::Failed);
        // There is no list if it was `each` itself that failed.
        self.partial && settled.content.get().is_array() && settled.elements.iter().all(has_ended)
            || is_observer && path.segments.contains(&Segment::Key("error".into()))
    }
}

/// A call that runs once.
struct Site<'s> {
    at: StepId,
    call: &'s rule::Call,
    once: &'s rule::once::Once,
}

fn effect(
    scope: &StepScope,
    call: &rule::Call,
    request: &Request,
    id: ElementId,
    aside: Option<(Aside, String)>,
) -> Result<crate::plan::Call, Halt> {
    let arguments = scope.value(&request.arguments)?.unwrap_or_default();
    keep_secret(scope.pass, id.step, |found| credentials(&arguments, request.keys, found));
    let (&rule::Call { timeout, every, read_only, .. }, once) =
        (call, call.once.is_some() && aside.is_none());
    Ok(crate::plan::Call {
        id,
        connector: request.connector,
        arguments,
        timeout,
        every,
        read_only,
        once,
        aside,
    })
}

/// Makes the step's own request, or gives its reply.
fn reply<'a>(scope: &StepScope<'a>, call: &rule::Call, id: ElementId) -> Result<&'a Reply, Halt> {
    if let Some(reply) = scope.pass.facts.replies.get(&id) {
        return Ok(reply);
    }
    let effect = effect(scope, call, &call.request, id, None)?;
    if call.once.is_none() {
        stamp::note_question(scope, || rule::basis::digest(&effect.arguments));
    }
    Err(scope.pass.ask(scope.step, Effect::Call(effect)).into())
}

/// Returns the step's value if the reply counts as a success, or else the failed element.
fn conclude(
    scope: &StepScope,
    tolerate: Option<&Test>,
    at: StepId,
    reply: &Reply,
) -> Result<Result<Value, Box<Evaluated>>, Halt> {
    let pass = scope.pass;
    if let Reply::Succeeded(result) | Reply::Failed { result: Some(result), .. } = reply {
        keep_secret(pass, at, |found| issued_credentials(result, found));
    }
    let (code, message, result) = match reply {
        Reply::Succeeded(result) => return Ok(Ok(json!({"result": result, "error": null}))),
        Reply::Withheld => return Err(withheld()),
        Reply::Failed { code, message, result } => (code, message, result),
    };
    let failure = pass.charge(&pass.rule.steps[at].id, Failure::new(Verb::Call, code, message));
    let value = json!({"result": result, "error": error_value(&failure)});
    if tolerate.is_some() && scope.with(&[(&Root::Subject, &value)]).holds(tolerate)? {
        return Ok(Ok(value));
    }
    Ok(Err(Box::new((
        Element { failure: Some(failure), ..Element::new(State::Failed) },
        Content::Value(value),
    ))))
}

fn settle(
    scope: &StepScope,
    step: &Step,
    concluded: Result<Value, Box<Evaluated>>,
) -> Result<Evaluated, Halt> {
    concluded.map_or_else(|failed| Ok(*failed), |value| judge(scope, step, Content::Value(value)))
}

fn withheld() -> Halt {
    Halt::Blocked(Obstacle::CallWithheld, WITHHELD.into())
}

/// A server may quote a credential back, so the whole reply of a call that has one is masked.
fn keep_secret(pass: &Pass, at: StepId, find: impl FnOnce(&mut Vec<String>)) {
    let mut found = Vec::new();
    find(&mut found);
    let mut known = pass.progress.scope.secrets.borrow_mut();
    for text in found {
        pass.progress.slots[at].tainted.set(true);
        if !known.contains(&text) {
            known.push(text);
        }
    }
}

fn error_value(failure: &Failure) -> Value {
    json!({"code": failure.reason, "message": failure.message})
}

fn credentials(arguments: &Value, keys: &[Key], found: &mut Vec<String>) {
    // A short password cannot be told apart inside the base64 of this pair.
    if let (Some(user), Some(password)) = (arguments["username"].as_str(), arguments["password"].as_str()) {
        found.push(format!("{user}:{password}"));
    }
    for key in keys {
        let argument = &arguments[key.name];
        found.extend(argument.as_str().and_then(url_passwords).into_iter().flatten());
        match key.shape {
            _ if key.secret => texts_in(argument, found),
            Shape::Fields(keys) => credentials(argument, keys, found),
            _ => {}
        }
    }
}

/// Returns a URL's password: as written, decoded, and as Basic authentication pairs it.
fn url_passwords(text: &str) -> Option<[String; 3]> {
    let url = Url::parse(text).ok()?;
    let password = url.password()?;
    let [user, decoded] = [url.username(), password].map(|part| percent_decode_str(part).decode_utf8_lossy());
    Some([password.into(), decoded.to_string(), format!("{user}:{decoded}")])
}

fn issued_credentials(result: &Value, found: &mut Vec<String>) {
    match result {
        Value::Array(items) => items.iter().for_each(|item| issued_credentials(item, found)),
        Value::Object(map) => {
            for (name, value) in map {
                match value {
                    Value::String(text) if names_a_credential(name) => found.push(text.clone()),
                    _ => issued_credentials(value, found),
                }
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_credentials_in_arguments() {
        let arguments = json!({
            "url": "https://me:p%40ss@example.com/a:b@c",
            "headers": {"accept": "text/plain"},
            "basicAuth": {"username": "me", "password": "word"},
        });
        let mut found = Vec::new();
        credentials(&arguments, rule::arguments::http::KEYS, &mut found);
        assert_eq!(found, ["p%40ss", "p@ss", "me:p@ss", "me:word", "word"]);
    }

    #[test]
    fn finds_credentials_in_a_result() {
        let result = json!([
            {"Credentials": {"Expiration": "soon", "SecretAccessKey": "a", "SessionToken": "b"}},
            {"access_token": "c", "secretName": "public", "token_type": "Bearer"},
        ]);
        let mut found = Vec::new();
        issued_credentials(&result, &mut found);
        assert_eq!(found, ["a", "b", "c"]);
    }
}
