//! Gets an apply past a merge that the server finds invalid.
//!
//! An apply keeps what others own. After a hand edit that can leave two ports of one name, an env var
//! with both `value` and `valueFrom`, or `rollingUpdate` beside `type: Recreate`. The cure is to replace
//! just that element or union with ours first.

use serde_json::{Value, json};

use crate::object::{Object, items};

/// A JSON patch for the fields that the server objected to, if any of them can be cured.
pub fn patch(live: &Object, manifest: &Value, fields: &[String]) -> Option<Value> {
    let mut operations: Vec<Value> =
        fields.iter().filter_map(|field| replacement(live.value(), manifest, field)).collect();
    operations.dedup();
    let guard =
        json!({"op": "replace", "path": "/metadata/resourceVersion", "value": live.resource_version()});
    (!operations.is_empty()).then(|| operations.into_iter().chain([guard]).collect())
}

/// `field` is a path such as `spec.containers[0].env[1].valueFrom`.
fn replacement(mut live: &Value, mut wanted: &Value, field: &str) -> Option<Value> {
    let mut steps: Vec<&str> = field.split(['.', '[', ']']).filter(|step| !step.is_empty()).collect();
    let is_index = |step: &str| step.parse::<usize>().is_ok();
    if !is_index(steps.last()?) {
        steps.pop();
    }
    let in_list = steps.pop_if(|step| is_index(step)).is_some();
    // Replacing all of `spec` would drop what others have set in it.
    if steps.len() < 2 || steps.first() == Some(&"metadata") {
        return None;
    }
    for step in &steps {
        (live, wanted) = match step.parse::<usize>() {
            Ok(index) => (live.get(index)?, namesake(wanted, live.get(index)?).or(wanted.get(index))?),
            Err(_) => (live.get(step)?, wanted.get(step)?),
        };
    }
    let value = match items(wanted) {
        named if in_list && named.iter().all(|item| item["name"].is_string()) => {
            let others = items(live)
                .iter()
                .filter(|item| item["name"].is_string() && namesake(wanted, item).is_none());
            named.iter().chain(others).cloned().collect()
        }
        _ => wanted.clone(),
    };
    (value != *live)
        .then(|| json!({"op": "replace", "path": format!("/{}", steps.join("/")), "value": value}))
}

fn namesake<'a>(list: &'a Value, item: &Value) -> Option<&'a Value> {
    items(list).iter().find(|other| other["name"].is_string() && other["name"] == item["name"])
}
