//! Edits to `managedFields` on take-over. A field that another manager also owns is never removed by
//! our apply, so without these a field that the rule stops setting would stay for ever.

use serde_json::{Value, json};

use crate::expr::merge;
use crate::object::{Object, fields, tracking};

fn is_on_object(entry: &Value) -> bool {
    entry["subresource"].as_str().unwrap_or_default().is_empty()
}

/// Moves to our manager all that the object's earlier controller set, what we set by patch, and what we
/// applied under a former name. Only a rule's own child gets here, so any rule's manager is such a name.
/// `former` is the manager of an earlier controller that set no owner.
pub fn inherit(live: &Object, manager: &str, former: Option<&str>, manifest: &Value) -> Option<Vec<Value>> {
    if live.is_only_applied_by(manager) {
        return None;
    }
    let entries = live.managed_entries();
    let is_former = |entry: &Value| {
        entry["operation"] == "Apply" && entry["manager"].as_str().is_some_and(tracking::is_rule_manager)
    };
    let is_ours = |entry: &Value| (entry["manager"] == manager || is_former(entry)) && is_on_object(entry);
    // The earlier controller is whoever made our parent the owner.
    let reference = live.controller_uid().map(|uid| format!("k:{}", json!({"uid": uid})));
    let made_owner = |entry: &&Value| {
        reference
            .as_ref()
            .is_some_and(|key| entry["fieldsV1"]["f:metadata"]["f:ownerReferences"].get(key).is_some())
    };
    let earlier = entries
        .iter()
        .find(made_owner)
        .filter(|_| !entries.iter().any(is_ours))
        .map(|entry| entry["manager"].clone());
    let is_earlier =
        |name: &Value| Some(name) == earlier.as_ref() || former.is_some_and(|former| name == former);
    let (moved, kept): (Vec<Value>, Vec<Value>) = entries
        .into_iter()
        .partition(|entry| is_ours(entry) || is_earlier(&entry["manager"]) && is_on_object(entry));
    if moved.iter().all(|entry| entry["manager"] == manager && entry["operation"] == "Apply") {
        return None;
    }
    Some(with_applier(kept, moved, manager, &manifest["apiVersion"]))
}

/// Returns the entries with all that a rule has applied moved to another controller's manager, whose next apply then
/// removes what it does not want.
pub fn hand_over(child: &Object, heir: &str) -> Vec<Value> {
    let is_moved = |entry: &Value| {
        let is_named =
            entry["manager"].as_str().is_some_and(|name| name == heir || tracking::is_rule_manager(name));
        is_named && entry["operation"] == "Apply" && is_on_object(entry)
    };
    let (moved, kept) = child.managed_entries().into_iter().partition(is_moved);
    with_applier(kept, moved, heir, &child.kind().api_version().into())
}

fn with_applier(mut kept: Vec<Value>, moved: Vec<Value>, manager: &str, api_version: &Value) -> Vec<Value> {
    let mut set = json!({});
    moved.into_iter().for_each(|entry| merge(&mut set, entry["fieldsV1"].clone()));
    kept.push(json!({"manager": manager, "operation": "Apply", "apiVersion": api_version, "fieldsType": "FieldsV1", "fieldsV1": set}));
    kept
}

/// Takes the fields that we have just applied away from those who wrote them before we came. They keep the rest.
pub fn sole_owner(applied: &Object, manager: &str) -> Option<Vec<Value>> {
    let ours: Value = serde_json::from_str(applied.applied_fields(manager)?).ok()?;
    let mut changed = false;
    let mut entries = applied.managed_entries();
    entries.retain_mut(|entry| {
        if entry["manager"] == manager || !is_on_object(entry) {
            return true;
        }
        let Some(set) = entry.get_mut("fieldsV1") else { return true };
        changed |= fields::subtract(set, &ours);
        !fields::is_empty(set)
    });
    changed.then_some(entries)
}
