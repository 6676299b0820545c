//! Works out a Rule object's status, whose conditions kstatus can read.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::FINALIZER;
use crate::lifecycle::store::Scope;
use crate::lifecycle::summary::Counts;
use crate::lifecycle::{Phase, Summary};
use crate::object::{ApiError, Object, items};
use crate::plan::Event;

/// What the process of one scope says of a rule.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Part {
    observed_generation: i64,
    #[serde(skip_serializing_if = "String::is_empty")]
    scope: String,
    #[serde(flatten)]
    summary: Summary,
}

const WHOLE: &str = "all";

pub(super) fn shadowed(file: &str) -> Summary {
    let message = format!("the rule file {file} has the same name, and wins. Remove one of them");
    Summary { source: file.into(), ..Summary::default() }.with(Phase::Shadowed, message)
}

/// The counts stay, since they tell the next process that there are parents to free.
pub(super) fn unreleased(object: &Object, scope: &Scope, error: &ApiError) -> Summary {
    let message = format!(
        "it is being deleted, and cannot free its parents: {error}. Mend that, as by applying its roles again, or run `krule release {}`",
        object.name()
    );
    let before = parts(object).remove(&key_of(&scope.tag())).unwrap_or_default().summary;
    Summary { parents: before.parents, ..Summary::default() }.with(Phase::Waiting, message)
}

/// Returns the part of each scope that holds a finalizer. A process that sees everything needs no `shards`.
fn parts(object: &Object) -> BTreeMap<String, Part> {
    let status = &object.value()["status"];
    let part = |tag: &str| {
        let key = key_of(tag);
        let stored =
            if key == WHOLE && status["shards"].is_null() { status } else { &status["shards"][&key] };
        (key, Part::deserialize(stored).unwrap_or_default())
    };
    object.finalizers().filter_map(|name| name.strip_prefix(FINALIZER)).map(part).collect()
}

fn key_of(tag: &str) -> String {
    tag.strip_prefix('.').unwrap_or(WHOLE).into()
}

/// Returns each scope that runs the object, with what it says of the present generation.
pub fn shards_of(object: &Object) -> Vec<(String, Summary)> {
    let mut parts = Vec::from_iter(parts(object).into_values());
    if parts.is_empty() {
        parts.push(Part::default());
    }
    let current = |part: Part| match object.value()["metadata"]["generation"] == part.observed_generation {
        true => (part.scope, part.summary),
        false => (part.scope, behind(part.summary)),
    };
    parts.into_iter().map(current).collect()
}

fn behind(summary: Summary) -> Summary {
    Summary { offered_version: None, ..summary }
        .with(Phase::Pending, "no krule has reported on this generation yet".into())
}

/// Returns the status to write, if one is due, and the event that goes with it.
pub(super) fn next(
    object: &Object,
    scope: &Scope,
    generation: &Value,
    mut summary: Summary,
    may_count: bool,
) -> Option<(Value, Option<Event>)> {
    let (mut parts, observed_generation) = (parts(object), generation.as_i64()?);
    let own = parts.entry(key_of(&scope.tag())).or_default();
    let is_same_edit = own.observed_generation == observed_generation;
    // A process that has just started must not take back what the last one has said.
    if summary.state == Phase::Pending && is_same_edit && own.summary.state != Phase::Pending {
        return None;
    }
    if summary.parents.is_none() && summary.running_version.is_some() {
        (summary.parents, summary.held, summary.waiting) =
            (own.summary.parents, own.summary.held, own.summary.waiting);
    }
    let is_news = !is_same_edit || own.summary.state != summary.state;
    let event = summary.news(object.name().as_str(), Some(&own.summary));
    *own = Part { observed_generation, scope: scope.describe(), summary };
    let status = combine(&parts, &object.value()["status"]);
    (status != object.value()["status"] && (is_news || may_count)).then_some((status, event))
}

/// The part of most concern speaks for all, and the counts are added up.
fn combine(parts: &BTreeMap<String, Part>, before: &Value) -> Value {
    let observed_generation = parts.values().map(|part| part.observed_generation).max().unwrap_or_default();
    let summaries = parts.values().map(|part| match part.observed_generation == observed_generation {
        true => part.summary.clone(),
        false => behind(part.summary.clone()),
    });
    let mut summary = summaries.max_by_key(|summary| summary.state).unwrap_or_default();
    summary.held = parts.values().map(|part| part.summary.held).sum();
    summary.waiting = parts.values().map(|part| part.summary.waiting).sum();
    summary.parents = parts.values().filter_map(|part| part.summary.parents).reduce(|sum, more| Counts {
        total: sum.total + more.total,
        ready: sum.ready + more.ready,
        failed: sum.failed + more.failed,
        held: sum.held + more.held,
    });
    let (is_ready, is_stalled) = (summary.state == Phase::Running, summary.state.is_stalled());
    let condition = |(name, holds): (&str, bool)| {
        let status = if holds { "True" } else { "False" };
        let same =
            items(&before["conditions"]).iter().find(|old| old["type"] == name && old["status"] == status);
        let since = same.map_or_else(
            || format!("{:.0}", Timestamp::now()).into(),
            |old| old["lastTransitionTime"].clone(),
        );
        json!({
            "type": name, "status": status, "reason": summary.state, "observedGeneration": observed_generation,
            "message": if holds || name == "Ready" { &summary.message } else { "" }, "lastTransitionTime": since,
        })
    };
    let conditions =
        [("Ready", is_ready), ("Reconciling", !is_ready && !is_stalled), ("Stalled", is_stalled)]
            .map(condition);
    let mut status = json!(Part { observed_generation, scope: String::new(), summary });
    status["conditions"] = conditions.into();
    if !parts.keys().eq([WHOLE]) {
        status["shards"] = json!(parts);
    }
    status
}
