//! Turns numbers and booleans into strings where Kubernetes takes only strings. It works on the rendered
//! value, because a whole map of labels can come from a parent.

use serde_json::Value;

use crate::expr::Context;
use crate::expr::value::as_text;

#[derive(Clone, Copy, Debug)]
pub(super) enum Strings {
    Nowhere,
    Manifest,
    Everywhere,
}

impl Strings {
    pub fn of(context: Context) -> Strings {
        match (context.strings, context.manifest) {
            (true, _) => Strings::Everywhere,
            (false, true) => Strings::Manifest,
            (false, false) => Strings::Nowhere,
        }
    }

    pub fn apply(self, value: &mut Value) {
        match self {
            Strings::Nowhere => {}
            Strings::Manifest => manifest(value),
            Strings::Everywhere => everywhere(value),
        }
    }
}

fn scalar(value: &mut Value) {
    if value.is_number() || value.is_boolean() {
        *value = as_text(value).map(String::from).into();
    }
}

fn map_values(map: &mut Value) {
    map.as_object_mut().into_iter().flat_map(|map| map.values_mut()).for_each(scalar);
}

fn everywhere(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(everywhere),
        Value::Object(map) => map.values_mut().for_each(everywhere),
        _ => scalar(value),
    }
}

fn manifest(object: &mut Value) {
    let text = |key| object.get(key).and_then(Value::as_str);
    let own_map = match (text("apiVersion"), text("kind")) {
        (Some("v1"), Some("ConfigMap")) => Some("/data"),
        (Some("v1"), Some("Secret")) => Some("/stringData"),
        (Some("v1"), Some("Service")) => Some("/spec/selector"),
        _ => None,
    };
    if let Some(map) = own_map.and_then(|pointer| object.pointer_mut(pointer)) {
        map_values(map);
    }
    if let Some(name) = object.get_mut("metadata").and_then(|metadata| metadata.get_mut("name")) {
        scalar(name);
    }
    nested(object);
}

fn nested(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(nested),
        Value::Object(map) => {
            // A CRD's schema may describe fields of these names, and must keep its booleans.
            for (key, value) in map.iter_mut().filter(|(key, _)| *key != "openAPIV3Schema") {
                match (key.as_str(), value) {
                    ("labels" | "annotations" | "matchLabels" | "nodeSelector", map) => map_values(map),
                    ("env", Value::Array(variables)) => {
                        variables
                            .iter_mut()
                            .filter_map(|variable| variable.get_mut("value"))
                            .for_each(scalar);
                    }
                    (_, value) => nested(value),
                }
            }
        }
        _ => {}
    }
}
