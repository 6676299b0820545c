//! Prepares whole objects for display.

use std::collections::HashSet;

use serde_json::Value;

use crate::expr::Segment;
use crate::plan::{MASK, Secrets};
use crate::rule::{Rule, StepId};

/// kubectl keeps a copy of the whole object here.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Its value is not a valid one, so the API server refuses an object of any kind that has this label.
const MASKED_LABEL: &str = "krule.dev/masked";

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

/// Masks only what comes from a secret in a child of this step, or in the parent, and says whether there was any.
/// The result can then not be stored.
pub fn mask_by_origin(object: &mut Value, rule: &Rule, step: Option<StepId>, secrets: &Secrets) -> bool {
    let plain = object.clone();
    for_each_scalar(object, &mut Vec::new(), &mut |path, value| {
        let exposure = rule.exposure_in(step, path);
        match exposure.secret {
            Some(_) if *value != "" => *value = MASK.into(),
            _ if exposure.is_in_doubt => secrets.mask_value(value),
            _ => {}
        }
    });
    let is_masked = *object != plain;
    if is_masked {
        object["metadata"]["labels"][MASKED_LABEL] = MASK.into();
    }
    is_masked
}

/// Masks what this step may have taken from a secret, unless the object's `next` state has the same text. The values of those
/// secrets are not at hand.
pub fn mask_outgoing(object: &mut Value, next: &Value, rule: &Rule, step: StepId) {
    let mut staying = HashSet::new();
    for_each_scalar(&mut next.clone(), &mut Vec::new(), &mut |_, value| _ = staying.insert(value.take()));
    for_each_scalar(object, &mut Vec::new(), &mut |path, value| {
        if value.is_string() && !staying.contains(value) {
            let exposure = rule.exposure_in(Some(step), path);
            if exposure.secret.is_some() || exposure.is_in_doubt {
                *value = MASK.into();
            }
        }
    });
}

fn for_each_scalar(
    value: &mut Value,
    path: &mut Vec<Segment>,
    visit: &mut impl FnMut(&[Segment], &mut Value),
) {
    let members: Vec<(Segment, &mut Value)> = match value {
        Value::Object(map) => map.iter_mut().map(|(key, value)| (Segment::Key(key.clone()), value)).collect(),
        Value::Array(list) => (0..).map(Segment::Index).zip(list).collect(),
        scalar => return visit(path, scalar),
    };
    for (segment, member) in members {
        path.push(segment);
        for_each_scalar(member, path, visit);
        path.pop();
    }
}
