//! Corrects a local pass with what the controller has found. The user's machine cannot repeat every call, and has other rights
//! than the controller.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::cluster::{self, Cluster, Url};
use crate::driver::{Action, Report};
use crate::object::{Object, items};
use crate::plan::{Element, Failure, HELD, Obstacle, Phase, State, StepOutcome, Verb};
use crate::rule::Rule;
use crate::telemetry::failures::StepError;

/// A failing pass is tried again within five minutes, and renews its event.
const EVENT_LIFE: SignedDuration = SignedDuration::from_mins(6);

/// Turns each step that this machine could not try into a held one, and returns their IDs. The second list has those
/// among them that have failed for the user's lack of rights, or with `lacks_params`, perhaps for the lack of a value from `--set`.
pub fn set_aside_untried(
    rule: &Rule,
    report: &mut Report,
    is_guest: bool,
    lacks_params: bool,
) -> (Vec<String>, Vec<String>) {
    let (verdict, mut untried) = (&mut report.verdict, Vec::new());
    let denial = |failure: &Failure| match failure.denial().filter(|_| is_guest) {
        Some(denial) => Some(format!("you {denial}")),
        None => lacks_params.then(|| "it may need a value of the engine's `--set`".into()),
    };
    for outcome in &mut verdict.steps {
        let mut is_untried = false;
        for element in &mut outcome.elements {
            let why = match element.failure.as_ref().and_then(denial) {
                Some(denial) => format!("this is not checked, since {denial}"),
                None if element.obstacle == Some(Obstacle::CallWithheld) => {
                    "this call is not repeated here".into()
                }
                None => continue,
            };
            (element.state, element.failure, element.why, is_untried) = (State::Blocked, None, why, true);
        }
        if is_untried {
            outcome.state =
                outcome.elements.iter().map(|element| element.state).max().unwrap_or(State::Blocked);
            untried.push(rule.steps[outcome.step].id.clone());
        }
    }
    let denied = verdict.failures.extract_if(.., |failure| denial(failure).is_some());
    let denied: Vec<String> = denied.map(|failure| failure.step).collect();
    for element in verdict.steps.iter_mut().flat_map(|outcome| &mut outcome.elements) {
        if let Some(step) = denied.iter().find(|step| element.why.strip_prefix(*step) == Some(" is failed")) {
            element.why = format!("{step} is not checked");
        }
    }
    (untried, denied)
}

/// Shows the controller's errors on their steps. Under another text of the rule, only the `untried` steps get theirs.
/// Returns the errors that have found no step.
pub fn add_errors(
    rule: &Rule,
    report: &mut Report,
    errors: &[StepError],
    untried: Option<&[String]>,
) -> Vec<StepError> {
    let Report { verdict, changes, .. } = report;
    let mut left = Vec::new();
    if let Phase::Finalizing(reasons) = &mut verdict.phase {
        *reasons = errors.iter().map(|error| format!("{}: {}", error.step, error.message)).collect();
    }
    for error in errors {
        let is_known = |known: &Failure| known.step == error.step && known.reason == error.reason;
        if verdict.failures.iter().any(|known| is_known(known) && known.verb != Verb::Call) {
            continue;
        }
        let outcome = verdict.steps.iter_mut().find(|outcome| rule.steps[outcome.step].id == error.step);
        let Some(outcome) = outcome.filter(|_| untried.is_none_or(|untried| untried.contains(&error.step)))
        else {
            left.push(error.clone());
            continue;
        };
        let StepError { step, reason, message } = error.clone();
        let verb = if reason == HELD { Verb::Delete } else { Verb::Call };
        let failure = Failure { source: step.clone(), step, verb, reason, message, failed_on: None };
        let is_written = |element: &Element| {
            changes
                .iter()
                .any(|change| Some(&change.key) == element.key.as_ref() && change.action != Action::Marked)
        };
        blame(outcome, &failure, is_written);
        verdict.waiting.push(failure.step.clone());
        verdict.failures.push(failure);
    }
    left
}

/// An error does not say which element of a step has it. It goes to the first that this machine could not finish.
fn blame(outcome: &mut StepOutcome, failure: &Failure, is_written: impl Fn(&Element) -> bool) {
    let is_named = |element: &Element| {
        element.key.as_ref().is_some_and(|key| failure.message.contains(&format!("\"{}\"", key.name.name())))
    };
    let is_open = |element: &Element| {
        element.failure.is_none() && (element.state == State::Blocked || is_written(element))
    };
    let elements = &mut outcome.elements;
    let at = match elements.as_slice() {
        [only] if only.failure.as_ref().is_none_or(|own| own.step == failure.step) => Some(0),
        all => all.iter().position(is_named).or_else(|| all.iter().position(is_open)),
    };
    let failed = Element { failure: Some(failure.clone()), ..Element::new(State::Failed) };
    match at.and_then(|at| elements.get_mut(at)) {
        Some(element) => {
            *element = Element { key: element.key.take(), child: element.child.take(), ..failed }
        }
        None => elements.push(failed),
    }
    outcome.state = State::Failed;
}

/// Without the state, the parent's events are all that tells of errors. They do not say whether one is over.
pub async fn last_warning(
    cluster: &Cluster,
    rule: &Rule,
    parent: &Object,
    steps: &[String],
) -> Option<String> {
    let name = parent.name();
    let namespace =
        Some(name.namespace()).filter(|namespace| !namespace.is_empty()).unwrap_or(cluster::home(&[]));
    let about = format!("involvedObject.uid={},type=Warning", parent.uid());
    let url = Url::path("/api/v1/namespaces").join(namespace).join("events").with("fieldSelector", &about);
    let list: Value = serde_json::from_slice(&cluster.api().get(&url).await.ok()?).ok()?;
    let read = |event: &'_ Value| {
        let (time, message) =
            (event["lastTimestamp"].as_str()?.parse::<Timestamp>().ok()?, event["message"].as_str()?);
        let is_relevant = event["reportingComponent"] == rule.field_manager()
            && steps.iter().any(|step| message.starts_with(&format!("{step}: ")));
        is_relevant.then(|| (time, message.to_owned()))
    };
    let (time, message) = items(&list["items"]).iter().filter_map(read).max()?;
    (cluster.api().now().await.ok()?.duration_since(time) < EVENT_LIFE)
        .then(|| format!("the controller's last warning, at {time}, was {message}"))
}
