//! YAML and JSON as tests write them, and comparisons with what came back.

use std::path::Path;

use base64::Engine;
use serde_json::Value;

/// YAML text, which may be indented as a whole, or a JSON value.
pub trait Document {
    fn text(&self) -> String;
}

impl Document for str {
    fn text(&self) -> String {
        let indent = |line: &str| line.len() - line.trim_start_matches(' ').len();
        let common = self.lines().filter(|line| !line.trim().is_empty()).map(indent).min().unwrap_or(0);
        self.split_inclusive('\n').map(|line| &line[indent(line).min(common)..]).collect()
    }
}

impl Document for String {
    fn text(&self) -> String {
        self.as_str().text()
    }
}

impl Document for Value {
    fn text(&self) -> String {
        self.to_string()
    }
}

impl<T: Document + ?Sized> Document for &T {
    fn text(&self) -> String {
        (**self).text()
    }
}

/// Every document in the text.
#[track_caller]
pub fn yaml_all(document: impl Document) -> Vec<Value> {
    let text = document.text();
    if let Ok(value) = serde_json::from_str(&text) {
        return vec![value];
    }
    match serde_saphyr::from_str_multiple_with_options(
        &text,
        serde_saphyr::options! { strict_booleans: true },
    ) {
        Ok(documents) => documents,
        Err(error) => panic!("bad YAML in a test: {error}"),
    }
}

/// The one document in the text.
#[track_caller]
pub fn yaml(document: impl Document) -> Value {
    let mut documents = yaml_all(document);
    assert_eq!(documents.len(), 1, "expected one YAML document");
    documents.remove(0)
}

/// Every document in a file, or in a folder's `*.yaml` files. A relative path starts at the project's root.
#[track_caller]
pub fn read_yaml(path: impl AsRef<Path>) -> Vec<Value> {
    let path = super::project_path(path);
    let Ok(entries) = std::fs::read_dir(&path) else {
        let text = std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path:?}: {error}"));
        return yaml_all(text);
    };
    let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
        .iter()
        .filter(|file| file.extension().is_some_and(|end| end == "yaml"))
        .flat_map(read_yaml)
        .collect()
}

/// Where `actual` first departs from `pattern`, if anywhere.
pub(super) fn mismatch(actual: &Value, pattern: &Value, path: &str) -> Option<String> {
    match (actual, pattern) {
        (Value::Object(_), Value::Object(fields)) => {
            fields.iter().find_map(|(key, field)| mismatch(&actual[key], field, &format!("{path}.{key}")))
        }
        (Value::Array(items), Value::Array(patterns)) if items.len() == patterns.len() => {
            let mut pairs = items.iter().zip(patterns).enumerate();
            pairs.find_map(|(index, (item, pattern))| mismatch(item, pattern, &format!("{path}[{index}]")))
        }
        _ if actual == pattern => None,
        _ => Some(format!("{path} is {actual}, not {pattern}")),
    }
}

/// Whether `actual` has all that `pattern` has. Maps may have more keys, but lists no more items.
/// `null` asks for a field to be absent.
#[track_caller]
pub fn is_match(actual: &Value, pattern: impl Document) -> bool {
    mismatch(actual, &yaml(pattern), "$").is_none()
}

/// Asserts [`is_match`], and names the field that differs.
#[track_caller]
pub fn assert_match(actual: &Value, pattern: impl Document) {
    if let Some(difference) = mismatch(actual, &yaml(pattern), "$") {
        panic!("{difference}, in {}", show(actual));
    }
}

/// An object for a failure message.
pub(super) fn show(object: &Value) -> String {
    let mut object = object.clone();
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        metadata.remove("managedFields");
    }
    format!("{object:#}")
}

/// The status condition of this type, or null.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

/// One value of a Secret, decoded.
#[track_caller]
pub fn secret_text(secret: &Value, key: &str) -> String {
    let Some(encoded) = secret["data"][key].as_str() else { panic!("no key {key} in {}", show(secret)) };
    String::from_utf8(base64::prelude::BASE64_STANDARD.decode(encoded).unwrap()).unwrap()
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}
