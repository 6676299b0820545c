//! Prepares whole objects for display.

use serde_json::Value;

use crate::plan::{MASK, Secrets};

/// kubectl keeps a copy of the whole object here.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Takes out what the server and kubectl keep for themselves.
pub fn tidy(object: &mut Value) {
    let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) else { return };
    metadata.retain(|key, value| {
        if let Some(annotations) = value.as_object_mut().filter(|_| key == "annotations") {
            annotations.remove(LAST_APPLIED);
            return !annotations.is_empty();
        }
        !crate::driver::backend::server::BOOKKEEPING.contains(&key.as_str())
    });
}

/// Masks all of a Secret's data, however short, and each known secret anywhere else.
pub fn mask(object: &mut Value, secrets: &Secrets) {
    let is_secret = object["kind"] == "Secret" && object["apiVersion"] == "v1";
    for (key, value) in object.as_object_mut().into_iter().flatten() {
        match (key.as_str(), value) {
            ("apiVersion" | "kind", _) => {}
            ("data" | "stringData", Value::Object(data)) if is_secret => {
                data.values_mut().filter(|value| **value != "").for_each(|value| *value = MASK.into());
            }
            (_, value) => secrets.mask_value(value),
        }
    }
}
