//! Finds what a real API server would refuse in an object, as far as a schema says.

use base64::prelude::*;
use serde_json::Value;

use super::{Server, invalid};
use crate::object::{ApiError, Kind, Object, ObjectKey, is_label_key, is_label_value};
use crate::rule::define::values::violations;
use crate::schema::misfits;

impl Server {
    /// As on a cluster, a fault that the object had already does not stand in the way of a change.
    pub(super) fn validate(
        &self,
        kind: &Kind,
        live: Option<&Value>,
        value: &Value,
        is_applied: bool,
    ) -> Result<(), ApiError> {
        // A cluster has stored it, and may know fields that the embedded schemas lack.
        if live.is_none() && !kind.is_custom() && value["metadata"]["resourceVersion"].is_string() {
            return Ok(());
        }
        let faults_of = |object| faults(kind, self.schema(kind), object, is_applied);
        let mut faults = faults_of(value);
        if let Some(known) = live.filter(|_| !faults.is_empty()).map(faults_of) {
            faults.retain(|fault| !known.contains(fault));
        }
        if let Some(schema) = self.schema(kind).filter(|_| faults.is_empty()) {
            faults
                .extend(self.kinds.validator.violations(schema, live, value).iter().map(ToString::to_string));
        }
        if faults.is_empty() {
            return Ok(());
        }
        Err(invalid(format!("{} is invalid: {}", Object::from(value.clone()).key(), faults.join("; "))))
    }

    /// Gives what would be stored for an object of a former version, and any other object as it is.
    pub fn to_current(&self, value: Value) -> Result<Value, ApiError> {
        let text = |key: &str| value[key].as_str().unwrap_or_default();
        let kind = &Kind::new(text("apiVersion"), text("kind"));
        let Some(converter) = self.kinds.converter(kind) else { return Ok(value) };
        let (key, mut value) = (Object::from(value.clone()).key(), value);
        if !self.kinds.serves(kind) {
            return Err(invalid(format!(
                "{kind} is no longer served: write {key} as {}",
                converter.current()
            )));
        }
        self.normalise(&mut value)?;
        if self.is_strict {
            let live = self.get(&ObjectKey { kind: kind.at(converter.current()), ..key.clone() });
            let live = live.and_then(|live| converter.convert(live.to_value(), kind.version()).ok());
            self.validate(kind, live.as_ref(), &value, false)?;
        }
        converter
            .convert(value, converter.current())
            .map_err(|cause| invalid(format!("{key} cannot be converted: {cause}")))
    }

    /// Lists the validation rules that have given no verdict, since krule cannot compile them.
    pub fn unevaluated_rules(&self) -> Vec<String> {
        self.kinds.validator.unevaluated()
    }
}

/// `schema` is that of the kind's CRD, if one is known.
fn faults(kind: &Kind, schema: Option<&Value>, object: &Value, is_applied: bool) -> Vec<String> {
    let mut found = misfits(kind, object, is_applied);
    found.extend(
        schema
            .iter()
            .flat_map(|schema| violations(schema, &Value::Null, object))
            .map(|each| each.to_string()),
    );
    let entries = |map: &'static str| object.pointer(map).and_then(Value::as_object).into_iter().flatten();
    if let Some(form) = name_fault(kind, object["metadata"]["name"].as_str().unwrap_or_default()) {
        found.push(format!("`metadata.name` must be {form}"));
    }
    for (key, _) in entries("/metadata/labels").chain(entries("/metadata/annotations")) {
        if !is_label_key(&key.to_lowercase()) {
            found.push(format!("`{key}` is not a valid key for a label or an annotation"));
        }
    }
    let labels = entries("/metadata/labels").filter(|(_, value)| !value.as_str().is_some_and(is_label_value));
    found.extend(labels.map(|(key, _)| {
        format!("the label `{key}` must be up to 63 letters, digits and inner `-`, `_` or `.`")
    }));
    let is_garbled = |value: &Value| {
        value.as_str().is_some_and(|text| BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")).is_err())
    };
    let garbled = entries("/data").filter(|(_, value)| kind.is("", "Secret") && is_garbled(value));
    found.extend(
        garbled.map(|(key, _)| format!("`data.{key}` is not base64: put plain text under `stringData`")),
    );
    found
}

/// Returns the form that the name lacks.
fn name_fault(kind: &Kind, name: &str) -> Option<&'static str> {
    let is_label = |part: &str| {
        !part.is_empty()
            && !part.starts_with('-')
            && !part.ends_with('-')
            && part.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    match (kind.group(), kind.name()) {
        ("rbac.authorization.k8s.io" | "certificates.k8s.io" | "policy", _) | (_, "Event" | "IPAddress") => {
            None
        }
        ("", "Namespace" | "Service") | ("apps", "StatefulSet") => (name.len() > 63 || !is_label(name))
            .then_some("up to 63 lower-case letters, digits and inner `-`"),
        _ => (!name.split('.').all(is_label)).then_some("lower-case letters, digits, and inner `-` or `.`"),
    }
}
