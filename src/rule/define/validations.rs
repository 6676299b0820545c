//! Compiles `validations`, and writes the rules that `immutable` stands for.

use serde_json::{Map, Value, json};

use super::format::VALIDATION;
use super::values::{field_of, fill_defaults};
use super::verdicts::Validator;
use crate::expr::{Context, Path, Segment, Validation, escape_field};
use crate::object::items;
use crate::rule::keys::Shape;
use crate::rule::reader::{Reader, given};
use crate::yaml::Node;

pub const VALIDATIONS: &str = "x-kubernetes-validations";

/// Adds the rules in this list to a field's schema.
pub fn add(reader: &mut Reader, node: Option<&Node>, schema: &mut Value) {
    for rule in reader.list(node) {
        reader.shape(rule, &Shape::Fields(VALIDATION));
        for code in ["rule", "messageExpression"].into_iter().filter_map(|key| given(rule, key)) {
            reader.text(code);
            let compiled = reader.compile(Validation::compile, code, Context::default());
            compiled.iter().flat_map(Validation::reads).for_each(|path| check_read(reader, schema, path));
        }
        push(schema, rule.to_value());
    }
}

pub fn push(schema: &mut Value, rule: Value) {
    schema[VALIDATIONS] = items(&schema[VALIDATIONS]).iter().cloned().chain([rule]).collect();
}

/// Reports a path into a value of this schema that names a field which it lacks.
pub fn check_read(reader: &mut Reader, mut schema: &Value, path: &Path) {
    for segment in &path.segments {
        schema = match (segment, schema["properties"].as_object()) {
            (Segment::Key(key), Some(fields)) => match field_named(schema, key) {
                Some(name) => &fields[name],
                None if super::values::is_open(schema) => return,
                None => return reader.unknown(path.span, "field", key, fields.keys().map(String::as_str)),
            },
            (Segment::Index(_) | Segment::Any, _) if schema["items"].is_object() => &schema["items"],
            (Segment::Unknown, _) => return,
            _ => &schema["additionalProperties"],
        };
    }
}

/// Returns the field that a validation rule means by this key.
pub fn field_named<'a>(schema: &'a Value, key: &str) -> Option<&'a str> {
    let fields = schema["properties"].as_object()?;
    let plain = fields.get_key_value(key).map(|(name, _)| name);
    plain.or_else(|| fields.keys().find(|name| escape_field(name) == key)).map(String::as_str)
}

/// The API server holds a default against the rules without filling in the defaults inside it, so those are written out. A `spec`
/// whose defaults alone do not pass is required instead.
pub fn spell_out_defaults(root: &mut Value) {
    fn visit(schema: &mut Value) -> bool {
        let named =
            schema.get_mut("properties").and_then(Value::as_object_mut).into_iter().flat_map(Map::values_mut);
        let mut has_rules = named.map(visit).fold(false, |any, this| any | this);
        for key in ["items", "additionalProperties"] {
            has_rules |= schema.get_mut(key).is_some_and(visit);
        }
        has_rules |= schema.get(VALIDATIONS).is_some();
        if let Some(mut default) = schema.get("default").filter(|_| has_rules).cloned() {
            fill_defaults(schema, &mut default);
            schema["default"] = default;
        }
        has_rules
    }
    let is_implied = root["properties"]["spec"]["default"] == json!({});
    if !visit(root) || !is_implied {
        return;
    }
    let (spec, validator) =
        (json!({"properties": {"spec": root["properties"]["spec"]}}), Validator::default());
    let object = json!({"spec": spec["properties"]["spec"]["default"]});
    if [None, Some(&object)].into_iter().any(|old| !validator.violations(&spec, old, &object).is_empty()) {
        root["properties"]["spec"].as_object_mut().map(|spec| spec.remove("default"));
        root["required"] = items(&root["required"]).iter().cloned().chain(["spec".into()]).collect();
    }
}

/// This is the rule that `immutable` puts on its field.
pub fn unchanging() -> Value {
    json!({"rule": "self == oldSelf", "message": "the field cannot be changed"})
}

/// The API server runs a field's rules only while the field is there. So the outermost object that cannot itself go gets
/// a rule for each immutable field in it that could.
pub fn forbid_removal(root: &mut Value) {
    let is_fixed = is_always_there(root, "spec");
    match root.pointer_mut("/properties/spec") {
        Some(spec) if is_fixed => guard(spec),
        _ => guard(root),
    }
}

pub fn is_always_there(holder: &Value, name: &str) -> bool {
    items(&holder["required"]).iter().any(|required| required == name)
        || field_of(holder, name).get("default").is_some()
}

fn guard(schema: &mut Value) {
    let mut removable = Vec::new();
    find_removable(schema, &mut Vec::new(), false, &mut removable);
    for names in removable {
        let has = |root: &str| {
            let paths = names.iter().scan(root.to_owned(), |path, name| {
                *path = format!("{path}.{}", escape_field(name));
                Some(format!("has({path})"))
            });
            paths.collect::<Vec<_>>().join(" && ")
        };
        let step =
            |name: &String| if name.contains('.') { format!("['{name}']") } else { format!(".{name}") };
        let rule = json!({
            "rule": format!("!({}) || {}", has("oldSelf"), has("self")),
            "message": "the field cannot be removed",
            "fieldPath": names.iter().map(step).collect::<String>(),
        });
        push(schema, rule);
    }
}

/// An item of a list or a map may be removed whole, so each is guarded by itself.
fn find_removable(schema: &mut Value, at: &mut Vec<String>, may_go: bool, found: &mut Vec<Vec<String>>) {
    if may_go && items(&schema[VALIDATIONS]).contains(&unchanging()) {
        return found.push(at.clone());
    }
    for key in ["items", "additionalProperties"] {
        schema.get_mut(key).filter(|inner| inner.is_object()).into_iter().for_each(guard);
    }
    let names =
        Vec::from_iter(schema["properties"].as_object().into_iter().flatten().map(|(name, _)| name.clone()));
    for name in names {
        // An object that falls back to its default loses what was in it.
        let may_go =
            may_go || !is_always_there(schema, &name) || schema["properties"][&name]["default"].is_object();
        at.push(name.clone());
        find_removable(&mut schema["properties"][&name], at, may_go, found);
        at.pop();
    }
}
