//! Removes the conditions and fields of a status that another version of the rule wrote, and the running one lacks.

use jiff::Timestamp;
use serde_json::{Map, Value};

use crate::object::items;
use crate::plan::pass::Pass;
use crate::rule::Rule;

/// Returns the parent's status without what the rule's earlier stable versions have left there, if they have.
pub fn without_dropped(pass: &Pass) -> Option<Map<String, Value>> {
    let record = pass.facts.books.record.as_ref().ok()?;
    let began = pass.facts.staging.as_ref().map_or(i64::MAX, |staging| staging.mark.since / 1000);
    // A condition that has changed since then is another controller's now.
    let is_dropped = |name: &str, condition: &Value| {
        let changed = || condition["lastTransitionTime"].as_str()?.parse::<Timestamp>().ok();
        let is_ours =
            |dropped: &Option<i64>| changed().is_none_or(|time| time.as_second() <= dropped.unwrap_or(began));
        record.conditions.get(name).is_some_and(is_ours)
    };
    without(pass, Some(pass.rule), |field| record.status_fields.contains(field), is_dropped)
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
    Some(status)
}
