//! Prepares whole objects for display.

use serde_json::Value;

use crate::driver::Report;
use crate::expr::Segment;
use crate::object::drawn;
use crate::object::patch::Record;
use crate::object::provenance::Provenance;
use crate::plan::{MASK, Secrets, texts_in};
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

/// Masks whole each value that this step may have made from a secret. That covers a secret that is not at hand, and one that
/// the rule has cut up or encoded.
pub fn mask_derived(object: &mut Value, rule: &Rule, step: StepId) {
    for_each_scalar(object, &mut Vec::new(), &mut |path, value| {
        let exposure = rule.exposure_in(Some(step), path);
        if (exposure.secret.is_some() || exposure.may_be_secret) && *value != "" {
            *value = MASK.into();
        }
    });
}

/// Adds the generated values of a pass's objects. A pass knows one for secret only while it draws it, or finds it in a Secret.
pub fn with_generated(report: &Report) -> Secrets {
    let changed = report.changes.iter().flat_map(|change| change.before.iter().chain(&change.after));
    let mut texts = Vec::new();
    for object in report.children.iter().chain(changed).filter(|object| !object.is_secret()) {
        let of_patches = Record::all(object).into_iter().flat_map(|record| record.drawn);
        for address in
            Provenance::of(object).into_iter().flat_map(|provenance| provenance.drawn).chain(of_patches)
        {
            drawn::find(object.value(), &address).into_iter().for_each(|value| texts_in(value, &mut texts));
        }
    }
    report.verdict.secrets.with(texts)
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
