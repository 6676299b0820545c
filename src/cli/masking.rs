//! Prepares whole objects for display.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::Value;

use crate::driver::Report;
use crate::expr::Segment;
use crate::object::patch::Record;
use crate::object::provenance::Provenance;
use crate::object::{Object, drawn, field_path};
use crate::plan::{MASK, Secrets, texts_in};
use crate::rule::{Rule, StepId, names_a_credential};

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
            (_, value) => {
                secrets.mask_value(value);
                mask_keys(value, secrets);
            }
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
        if is_derived(value, rule, step, path) {
            *value = MASK.into();
        }
    });
}

fn is_derived(value: &Value, rule: &Rule, step: StepId, path: &[Segment]) -> bool {
    let exposure = rule.exposure_in(Some(step), path);
    // A call's whole result may have been turned into text.
    let has_credential = |text: &str| text.rsplit(':').skip(1).any(names_a_credential);
    !value.is_null()
        && *value != ""
        && (exposure.is_suspect() || exposure.is_in_doubt && value.as_str().is_some_and(has_credential))
}

/// Returns a pass's secrets, with those that only the marks on its objects tell of: generated values, and what the patches of
/// these rules have copied from a secret. The pass itself knows one only while it draws it, or finds it in a Secret.
pub fn secrets_of(report: &Report, rules: &[Arc<Rule>]) -> Secrets {
    let changed = report.changes.iter().flat_map(|change| change.before.iter().chain(&change.after));
    let elements = report.verdict.steps.iter().flat_map(|step| &step.elements);
    let objects = report.children.iter().chain(changed).chain(elements.filter_map(|it| it.child.as_ref()));
    let (mut texts, mut seen) = (Vec::new(), HashSet::new());
    for object in objects.chain([&report.parent]) {
        if object.is_secret() || !seen.insert(Arc::as_ptr(object)) {
            continue;
        }
        let records = Record::all(object);
        texts.extend(records.iter().flat_map(|record| copied_secrets(object, record, rules)));
        let of_patches = records.into_iter().flat_map(|record| record.drawn);
        for address in
            Provenance::of(object).into_iter().flat_map(|provenance| provenance.drawn).chain(of_patches)
        {
            drawn::find(object.value(), &address).into_iter().for_each(|value| texts_in(value, &mut texts));
        }
    }
    report.verdict.secrets.with(texts)
}

/// Lists the texts that one patch may have made from a secret, under any of these versions of its rule.
fn copied_secrets(target: &Object, record: &Record, rules: &[Arc<Rule>]) -> Vec<String> {
    let mut texts = Vec::new();
    for rule in rules.iter().filter(|rule| rule.is_named(&record.author.rule)) {
        let Some((at, ..)) = rule.patches().find(|(_, step, _)| step.name == record.author.step) else {
            continue;
        };
        for claim in &record.claims {
            let mut value = field_path::get(target.value(), &claim.path).cloned().unwrap_or_default();
            for_each_scalar(&mut value, &mut field_path::segments(&claim.path), &mut |path, value| {
                if is_derived(value, rule, at, path) {
                    texts_in(value, &mut texts);
                }
            });
        }
    }
    texts
}

fn mask_keys(value: &mut Value, secrets: &Secrets) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| mask_keys(item, secrets)),
        Value::Object(map) => {
            for (key, mut inner) in std::mem::take(map) {
                mask_keys(&mut inner, secrets);
                let mut key = secrets.mask(&key);
                // Two masked keys must stay two.
                while map.contains_key(&key) {
                    key += "*";
                }
                map.insert(key, inner);
            }
        }
        _ => {}
    }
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
