//! The outside world as a test describes it: replies to calls, and requests that the server refuses.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use super::matching::{as_text, narrow};
use super::{format, names};
use crate::driver::backend::memory::Outside;
use crate::object::{ApiError, ErrorClass, Kind};
use crate::plan::{Aside, Call, Reply, Verb};
use crate::rule::reader::Reader;
use crate::rule::{Rule, Section, Step};
use crate::yaml::{Data, Diagnostic, Node};

#[derive(Default)]
pub struct Script {
    /// Each step name has a reply, or a list of which the first that fits is used.
    replies: Map<String, Value>,
    pub(super) refusals: Vec<Value>,
    /// Each distinct call, as `{step, arguments}`.
    pub(super) calls: Mutex<Vec<Value>>,
    /// These calls had no reply.
    pub(super) unanswered: Mutex<Vec<Value>>,
}

pub(super) fn check_replies(reader: &mut Reader, replies: Option<&Node>) {
    for entry in reader.entries(replies) {
        match &entry.value.data {
            Data::List(replies) => replies.iter().for_each(|reply| reader.shape(reply, &format::REPLY)),
            _ => reader.shape(&entry.value, &format::REPLY),
        }
    }
}

impl Script {
    /// Takes a map of replies. They replace the earlier ones for the same steps.
    pub fn add_replies(&mut self, replies: &Node, rules: &[Arc<Rule>]) -> Result<(), Diagnostic> {
        let steps = rules.iter().flat_map(|rule| &rule.steps).filter(|step| step.section == Section::Calls);
        let asides = rules.iter().flat_map(|rule| {
            let asides = rule
                .once_calls()
                .flat_map(|(at, _, once)| [(at, Aside::Find, &once.find), (at, Aside::Undo, &once.undo)]);
            asides
                .filter(|(.., request)| request.is_some())
                .map(|(at, aside, _)| named(&rule.steps[at].name, Some(aside)))
        });
        let known: Vec<String> = steps.map(|step| step.name.clone()).chain(asides).collect();
        let mut reader = Reader::default();
        check_replies(&mut reader, Some(replies));
        for entry in reader.entries(Some(replies)) {
            if !known.contains(&entry.key) {
                reader.unknown(entry.key_span, "call", &entry.key, known.iter().map(String::as_str));
            }
            self.replies.insert(entry.key.clone(), entry.value.to_value());
        }
        reader.errors.into_iter().next().map_or(Ok(()), Err)
    }
}

/// The requests under `once` go by `STEP.find` and `STEP.undo`.
fn named(step: &str, aside: Option<Aside>) -> String {
    aside.map_or_else(|| step.into(), |aside| format!("{step}.{}", aside.key()))
}

fn note(list: &Mutex<Vec<Value>>, call: &Value) {
    let mut list = list.lock();
    if !list.contains(call) {
        list.push(call.clone());
    }
}

impl Outside for Script {
    fn reply(&self, step: &Step, call: &Call) -> Reply {
        let aside = call.aside.as_ref().map(|(aside, _)| *aside);
        let made = json!({"step": named(&step.id, aside), "arguments": call.arguments});
        note(&self.calls, &made);
        let replies = match self.replies.get(&named(&step.name, aside)) {
            Some(Value::Array(replies)) => replies.as_slice(),
            Some(reply) => std::slice::from_ref(reply),
            None => &[],
        };
        let fits = |wanted: &Value| narrow(&call.arguments, wanted) == *wanted;
        let Some(reply) = replies.iter().find(|reply| reply.get("arguments").is_none_or(fits)) else {
            note(&self.unanswered, &made);
            return Reply::Withheld;
        };
        match &reply["error"] {
            Value::Null => Reply::Succeeded(reply["result"].clone()),
            error => Reply::Failed {
                code: as_text(&error["code"]),
                message: as_text(error.get("message").unwrap_or(&error["code"])),
                result: reply.get("result").cloned(),
            },
        }
    }

    fn admit(&self, verb: Option<Verb>, kind: &Kind, name: Option<&str>) -> Result<(), ApiError> {
        let about_kind = |refusal: &&Value| names::is_kind(&as_text(&refusal["kind"]), kind);
        for refusal in self.refusals.iter().filter(about_kind) {
            let class = match refusal["reason"].as_str() {
                Some("KindNotServed") => return Err(ApiError::not_served(kind)),
                Some("Invalid") => ErrorClass::Invalid,
                Some("Unavailable") => ErrorClass::Unavailable,
                _ => ErrorClass::Forbidden,
            };
            let allows = |key: &str, value| refusal.get(key).is_none_or(|only| only.as_str() == value);
            if verb.is_some() && allows("verb", verb.map(Verb::as_str)) && allows("name", name) {
                return Err(ApiError::new(
                    class,
                    refusal["message"].as_str().unwrap_or("refused by the test"),
                ));
            }
        }
        Ok(())
    }
}
