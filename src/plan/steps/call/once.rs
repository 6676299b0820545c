//! Makes a call once: it is put on record, then sent, and then its outcome is put on record.
//!
//! An entry with no outcome means that the request may or may not have taken effect. It is never simply sent again:
//!
//! | The rule has | krule |
//! |---|---|
//! | `find` | Asks. If nothing is found once the request's deadline has passed, it calls again |
//! | An idempotency key in the arguments | Sends the request again, with the same key |
//! | Neither | Fails with `OutcomeUnknown`, until a person has the call forgotten |

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::entries::{self, Attempt, News};
use super::{Site, conclude, effect, issued_credentials, keep_secret, reply, settle};
use crate::expr::{Root, Scope};
use crate::object::fields::is_empty;
use crate::object::parent_record::Called;
use crate::object::stamp::Stamp;
use crate::object::tracking::FORGET_ANNOTATION;
use crate::plan::destroy::{confirm, stamp};
use crate::plan::pass::{Content, Halt, Pass};
use crate::plan::scope::StepScope;
use crate::plan::walk::{Evaluated, judge};
use crate::plan::{Aside, Effect, Element, Failure, Reply, State, Verb, record};
use crate::rule::once::{self, Request};
use crate::rule::{self, During, ElementId, Step, basis};

/// After these errors, and any HTTP status but 4xx, nobody knows whether the request has taken effect.
const IN_DOUBT: [&str; 10] = [
    "Timeout",
    "ConnectionFailed",
    "InvalidReply",
    "ReplyTooLarge",
    "MissingPage",
    "Http408",
    "InternalError",
    "InternalFailure",
    "ServiceUnavailable",
    "Unavailable",
];

/// A mistake in `find` makes a new resource each time that a reply is lost, so the pauses between those grow up to this.
const LONGEST_PAUSE: Duration = Duration::from_hours(1);

/// What is known of a call that has an entry.
pub(super) enum Known {
    /// This is its value.
    Made(Value),
    /// It has had no effect. A call that was to be repeated has its earlier entry back.
    NotMade,
    Doubtful,
}

pub(super) fn run(site: &Site, scope: &StepScope, element: ElementId) -> Result<Evaluated, Halt> {
    let (pass, step) = (scope.pass, &scope.pass.rule.steps[site.at]);
    // Whether a credential was among the arguments is not known on later passes.
    pass.progress.slots[site.at].tainted.set(true);
    let may_call = !(pass.is_deleting() && step.during == During::Reconcile);
    let key = match key(site, scope, may_call) {
        Err(Halt::Failed(_)) if !scope.holds(site.once.when.as_ref())? => return Ok(skipped(site, scope)),
        key => key?,
    };
    let id = entries::id(pass, &step.name, &key);
    stamp::note_question(scope, || basis::digest(&key));
    if *pass.progress.calls.wanted.borrow_mut().entry(id.clone()).or_insert(element.index) != element.index {
        return Err(
            Failure::new(Verb::Render, "DuplicateKey", format!("two elements have the key {key}")).into()
        );
    }
    let attempt = pass.progress.calls.attempts.borrow().get(&id).cloned();
    if let Some(Attempt::Sending { sent, before }) = attempt {
        return send(site, scope, element, &id, &sent, before.map(|before| *before));
    }
    let mut before = entries::get(pass, step, site.once, &key)?;
    let known = before.as_ref().map_or(Ok(Known::NotMade), |entry| recall(site, pass, &id, entry))?;
    before = entries::get(pass, step, site.once, &key)?;
    let is_due = |entry: &Called| may_call && entry.is_due;
    let nonce = match (known, &before) {
        (Known::Made(value), Some(entry)) if !is_due(entry) || !scope.holds(site.once.when.as_ref())? => {
            return judge(scope, step, Content::Value(value));
        }
        (Known::Doubtful, Some(entry)) if site.once.is_idempotent => entry.nonce.clone(),
        // Nothing would be done about it.
        (Known::Doubtful, _) if !may_call && !site.once.is_cleaned_up => return Ok(skipped(site, scope)),
        (Known::Doubtful, Some(entry)) => return Err(unknown(pass, entry)),
        _ if !may_call || !scope.holds(site.once.when.as_ref())? => return Ok(skipped(site, scope)),
        _ => entries::draw(pass, &id, "nonce"),
    };
    let wait = pass.facts.elapsed.saturating_add(site.call.timeout);
    let sent = Called {
        step: step.name.clone(),
        key,
        text: site.once.text.clone(),
        nonce,
        deadline: pass.facts.now.checked_add(wait).unwrap_or(Timestamp::MAX).as_millisecond(),
        is_cleaned_up: site.once.is_cleaned_up,
        misses: pass.progress.calls.misses.borrow().get(&id).copied().unwrap_or_default(),
        stamp: stamp(site, pass),
        ..Called::default()
    };
    // A call whose arguments cannot be rendered must leave no doubt behind, nor must one for a parent that has been let go.
    effect(
        &scope.with(&[(&once::root(), &entries::local(pass, &sent))]),
        site.call,
        &site.call.request,
        element,
        None,
    )?;
    confirm::confirm_parent(pass, Some(site.at))?;
    let before = before.map(|before| Called { is_due: false, deadline: sent.deadline, ..before });
    entries::set(pass, &id, Some(sent.clone()))?;
    let attempt = Attempt::Sending { sent: Box::new(sent.clone()), before: before.clone().map(Box::new) };
    pass.progress.calls.attempts.borrow_mut().insert(id.clone(), attempt);
    send(site, scope, element, &id, &sent, before)
}

/// Returns the witness that the parent wants this key. Only a key that can be given up and undone needs one.
pub(super) fn stamp(site: &Site, pass: &Pass) -> Option<Stamp> {
    let (once, trail) = (site.once, pass.progress.slots[site.at].trail.borrow().clone());
    (once.undo.is_some() && once.key.is_some()).then(|| stamp::of(pass, &once.basis, &trail, None, true))
}

fn skipped(site: &Site, scope: &StepScope) -> Evaluated {
    let decided = site.once.when.as_ref().map(|when| scope.decided(State::Skipped, "when", when));
    (decided.unwrap_or_else(|| Element::new(State::Skipped)), Content::NULL)
}

/// While a parent is being deleted, a lone call stands for the last one that was made, whatever its key would be now.
fn key(site: &Site, scope: &StepScope, may_call: bool) -> Result<Value, Halt> {
    let (pass, step) = (scope.pass, &scope.pass.rule.steps[site.at]);
    let key = site.once.key.as_ref().map_or(Ok(None), |key| scope.value(key)).map(Option::unwrap_or_default);
    let record = record::read(pass)?;
    let has_entry =
        key.as_ref().is_ok_and(|key| record.calls.contains_key(&entries::id(pass, &step.name, key)));
    let last =
        || record.calls.values().filter(|entry| entry.step == step.name).max_by_key(|entry| entry.deadline);
    let is_lone = !may_call && step.each.is_none() && !has_entry && !matches!(key, Err(Halt::Pending));
    is_lone.then(last).flatten().map_or(key, |last| Ok(last.key.clone()))
}

fn send(
    site: &Site,
    scope: &StepScope,
    element: ElementId,
    id: &str,
    sent: &Called,
    before: Option<Called>,
) -> Result<Evaluated, Halt> {
    let pass = scope.pass;
    let no_effect =
        || entries::note(pass, id, sent, Some(News::NoEffect { before: before.clone().map(Box::new) }));
    if !pass.facts.replies.contains_key(&element) {
        no_effect();
        record::save(pass)?;
    }
    let (root, local) = (once::root(), entries::local(pass, sent));
    let inner = scope.with(&[(&root, &local)]);
    let replied = reply(&inner, site.call, element)?;
    let is_in_doubt =
        |code: &str| IN_DOUBT.contains(&code) || code.starts_with("Http") && !code.starts_with("Http4");
    let is_in_doubt = matches!(replied, Reply::Failed { code, .. } if is_in_doubt(code));
    // No rule can tolerate a doubt, since what the request may have made would be forgotten.
    let concluded = conclude(scope, site.call.tolerate.as_ref().filter(|_| !is_in_doubt), site.at, replied);
    let step = &pass.rule.steps[site.at];
    match (&concluded, replied) {
        (Ok(Ok(value)), Reply::Succeeded(_)) => {
            let content = entries::content(pass, id, site.once, value);
            entries::store(pass, site.at, id, sent, &content)?;
            return judge(scope, step, Content::Value(entries::value_of(&content)));
        }
        (Err(Halt::Pending), _) => {}
        _ if is_in_doubt => {
            let missed = Called { misses: sent.misses.saturating_add(1), ..sent.clone() };
            entries::set(pass, id, Some(if site.once.find.is_some() { missed } else { sent.clone() }))?;
            entries::note(pass, id, sent, None);
        }
        _ => entries::set(pass, id, before.clone())?,
    }
    settle(scope, step, concluded?)
}

/// Finds out what has come of a call, from the record or by the rule's `find`.
pub(super) fn recall(site: &Site, pass: &Pass, id: &str, entry: &Called) -> Result<Known, Halt> {
    let made = |content: &Value| {
        let value = entries::value_of(content);
        keep_secret(pass, site.at, |found| issued_credentials(&value, found));
        Ok(Known::Made(value))
    };
    let store =
        |content: &Value| entries::store(pass, site.at, id, entry, content).and_then(|()| made(content));
    let attempt = pass.progress.calls.attempts.borrow().get(id).cloned();
    match (attempt, entries::unstored(pass, id, entry)) {
        (Some(Attempt::Answered(content)), _) => return store(&content),
        (_, Some(News::Answered(content))) => return store(content),
        (_, Some(News::NoEffect { before }))
            if entry.outcome.is_none() && before.as_deref() != Some(entry) =>
        {
            entries::set(pass, id, before.as_deref().cloned())?;
            return before.as_ref().map_or(Ok(Known::NotMade), |before| recall(site, pass, id, before));
        }
        _ => {}
    }
    if let Some(content) = entries::load(pass, Some(site.at), entry)? {
        return made(&content);
    }
    let not_made = || entries::set(pass, id, None).map(|()| Known::NotMade);
    if entries::is_named_in(pass, FORGET_ANNOTATION, entry) {
        return not_made();
    }
    let Some(find) = &site.once.find else { return Ok(Known::Doubtful) };
    let (local, root) = (entries::local(pass, entry), once::root());
    let scope = StepScope::new(pass, Some(site.at), false);
    let scope = scope.with(&[(&root, &local)]);
    let result = match (aside(site, &scope, find, Aside::Find, id)?, &site.once.found) {
        (Some(result), Some(found)) => {
            scope.with(&[(&Root::Subject, &json!({"result": result}))]).value(found)?
        }
        (result, _) => result.cloned(),
    };
    let is_nothing = |value: &Value| value.is_null() || is_empty(value);
    let is_found =
        |result: &Value| !is_nothing(result) && (find.connector != "http" || !is_nothing(&result["body"]));
    if let Some(result) = result.filter(is_found) {
        return store(&entries::content(pass, id, site.once, &json!({"result": result, "error": null})));
    }
    let doublings = if pass.is_deleting() { 0 } else { entry.misses.saturating_sub(1) };
    let pause = site.call.timeout.saturating_mul(2_u32.saturating_pow(doublings) - 1).min(LONGEST_PAUSE);
    match Timestamp::from_millisecond(entry.deadline).and_then(|deadline| deadline.checked_add(pause)) {
        Ok(until) if pass.facts.now < until => {
            scope.wake_at(until);
            Err(Halt::blocked("a request whose reply was lost may still take effect"))
        }
        _ => {
            pass.progress.calls.misses.borrow_mut().insert(id.into(), entry.misses);
            not_made()
        }
    }
}

/// Makes a `find` or an `undo`, or gives its result. There is none if the server does not have the thing.
pub(super) fn aside<'a>(
    site: &Site,
    scope: &StepScope<'a>,
    request: &Request,
    aside: Aside,
    id: &str,
) -> Result<Option<&'a Value>, Halt> {
    let (pass, name) = (scope.pass, (aside, id.to_owned()));
    match pass.facts.asides.get(&name) {
        Some(Reply::Succeeded(result)) => {
            keep_secret(pass, site.at, |found| issued_credentials(result, found));
            Ok(Some(result))
        }
        Some(Reply::Failed { code, .. })
            if ["Http404", "Http410"].contains(&code.as_str())
                || code.contains("NotFound")
                || code.starts_with("NoSuch") =>
        {
            Ok(None)
        }
        Some(Reply::Failed { code, message, .. }) => {
            Err(Failure::new(Verb::Call, code, format!("`{}`: {message}", aside.key())).into())
        }
        Some(Reply::Withheld) => Err(super::withheld()),
        None if pass.facts.busy.contains(&site.at) => Err(Halt::Pending),
        None => {
            let call = effect(scope, site.call, request, site.at.element(0), Some(name))?;
            Err(pass.ask(Some(site.at), Effect::Call(call)).into())
        }
    }
}

pub(super) fn unknown(pass: &Pass, entry: &Called) -> Halt {
    let then = if pass.is_deleting() { "let the parent go" } else { "call again" };
    let cause = match (&entry.outcome, entry.deadline) {
        (None, 1..) => "the call may have taken effect, and its reply has been lost. Remove".into(),
        _ => format!(
            "the call has been made, and its result is missing. Restore {} and its Secrets from a backup. Or remove",
            record::key(pass)
        ),
    };
    let message = format!(
        "{cause} whatever the call has made, and then annotate the parent with {FORGET_ANNOTATION}={} to {then}",
        entry.nonce
    );
    Failure::new(Verb::Call, "OutcomeUnknown", message).into()
}

/// Without its `once`, a call that has been made would make another resource in every pass.
pub(super) fn refuse_to_repeat(pass: &Pass, step: &Step, call: &rule::Call) -> Result<(), Halt> {
    if call.read_only || pass.facts.records.is_none() {
        return Ok(());
    }
    let record = record::read(pass)?;
    let is_made =
        |entry: &&Called| entry.step == step.name && !entries::is_named_in(pass, FORGET_ANNOTATION, entry);
    let Some(entry) = record.calls.values().find(is_made) else { return Ok(()) };
    let message = format!(
        "this call has run once, and would now run in every pass. Give it its `once` back, rename the step, or annotate \
         the parent with {FORGET_ANNOTATION}={}",
        entry.nonce
    );
    Err(Failure::new(Verb::Call, "CalledOnce", message).into())
}
