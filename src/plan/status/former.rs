//! Removes the conditions and fields of a status that another version of the rule wrote, and the running one lacks.

use jiff::Timestamp;
use serde_json::{Map, Value, json};

use crate::object::{Object, items};
use crate::plan::pass::Pass;
use crate::rule::Rule;

/// Returns the parent's status without what the rule's earlier stable versions have left there, if they have.
pub fn without_dropped(pass: &Pass) -> Option<Map<String, Value>> {
    let record = pass.facts.books.record.as_ref().ok()?;
    let staging = pass.facts.staging.as_ref();
    let began = staging.map_or(i64::MAX, |staging| staging.mark.since / 1000);
    let is_dropped = |name: &str, condition: &Value| {
        let Some(dropped) = record.conditions.get(name) else { return false };
        // A condition that has changed since then is another controller's now.
        let is_older =
            second_of(&condition["lastTransitionTime"]).is_none_or(|time| time <= dropped.unwrap_or(began));
        let (manager, writers) = (pass.rule.field_manager(), writers_of(&pass.facts.parent, name));
        let is_ours = |(entry, _): &(Value, bool)| entry["manager"] == manager;
        is_older
            && match staging.is_some_and(|staging| staging.is_stable) {
                // Each write since the roll-out has removed it, so one that is there after such a write has come back.
                true => {
                    writers.iter().any(|writer| is_ours(writer) && second_of(&writer.0["time"]) <= *dropped)
                }
                false => writers.iter().all(|writer| is_ours(writer) || !writer.1),
            }
    };
    without(pass, Some(pass.rule), |field| record.status_fields.contains(field), is_dropped)
}

fn second_of(time: &Value) -> Option<i64> {
    Some(time.as_str()?.parse::<Timestamp>().ok()?.as_second())
}

/// Lists the entries of `managedFields` that hold a condition. The flag says that one names it, and does not just hold the
/// whole list.
fn writers_of(parent: &Object, name: &str) -> Vec<(Value, bool)> {
    let item = format!("k:{}", json!({"type": name}));
    let holding = |entry: Value| {
        let list = entry["fieldsV1"]["f:status"].get("f:conditions")?;
        let is_named = list.get(&item).is_some();
        (is_named || *list == json!({})).then_some((entry, is_named))
    };
    parent.managed_entries().into_iter().filter_map(holding).collect()
}

/// Returns the parent's status without what this version has and its successor lacks, if that differs.
pub fn withdrawn(pass: &Pass, successor: Option<&Rule>) -> Option<Value> {
    let own = pass.rule.status.as_ref()?;
    without(
        pass,
        successor,
        |field| own.fields.contains_key(field),
        |name, _| own.conditions.contains_key(name),
    )
    .map(Value::from)
}

fn without(
    pass: &Pass,
    running: Option<&Rule>,
    is_former_field: impl Fn(&str) -> bool,
    is_former_condition: impl Fn(&str, &Value) -> bool,
) -> Option<Map<String, Value>> {
    let (parent, kept) = (&pass.facts.parent, running.and_then(|rule| rule.status.as_ref()));
    let live = parent.value()["status"].as_object()?;
    let is_field_due = |field: &str| {
        kept.is_none_or(|kept| {
            !kept.fields.contains_key(field) && (field != "conditions" || kept.conditions.is_empty())
        }) && is_former_field(field)
            && parent.is_written_by(&pass.rule.field_manager(), &["f:status", &format!("f:{field}")])
    };
    let is_condition_due = |condition: &Value| {
        let name = condition["type"].as_str().unwrap_or_default();
        kept.is_none_or(|kept| !kept.conditions.contains_key(name) && !kept.fields.contains_key("conditions"))
            && is_former_condition(name, condition)
    };
    let conditions = live.get("conditions").map(items).unwrap_or_default();
    if !live.keys().any(|field| is_field_due(field)) && !conditions.iter().any(is_condition_due) {
        return None;
    }
    let mut status = live.clone();
    status.retain(|field, _| !is_field_due(field));
    if let Some(Value::Array(conditions)) = status.get_mut("conditions") {
        conditions.retain(|condition| !is_condition_due(condition));
    }
    if !conditions.is_empty() && status.get("conditions").is_some_and(|left| items(left).is_empty()) {
        status.remove("conditions");
    }
    Some(status)
}
