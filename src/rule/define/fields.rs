//! Turns the short form of a schema into OpenAPI.

use serde_json::{Map, Value, json};

use super::PRESERVE;
use super::format::{FIELD, TYPES};
use super::validations::{self, unchanging};
use super::values::{fill_defaults_while, violations};
use super::verdicts::Validator;
use crate::expr::is_schema_pattern;
use crate::object::items;
use crate::rule::reader::{Reader, given};
use crate::yaml::{Data, Entry, Node, suggest};

/// Each field is a map in the CRD, and in the schemas that the rule is checked against.
const UNITS_PER_FIELD: usize = 60;

/// The keys that only some types have.
const TYPED_KEYS: [(&[&str], &[&str]); 5] = [
    (&["minimum", "maximum"], &["integer", "number"]),
    (&["minLength", "maxLength", "pattern"], &["string", "intOrString", "quantity"]),
    (&["items", "minItems", "maxItems", "listType", "listMapKeys"], &["array"]),
    (&["fields"], &["object"]),
    (&["values"], &["map"]),
];

/// A CRD whose fields nest more deeply than this could not be read back.
const MAX_DEPTH: usize = 56;
/// This is a number, and then a binary suffix, a decimal one or an exponent.
const QUANTITY: &str = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$";

/// The named types, and how far into them a field lies.
#[derive(Clone, Copy)]
pub struct Types<'a> {
    named: &'a [Entry],
    /// This is the type that is being written out, and what lies around that.
    open: Option<(&'a str, &'a Types<'a>)>,
    depth: usize,
}

impl<'a> Types<'a> {
    /// Checks each type, since one that is not used is never written out.
    pub fn read(reader: &mut Reader, node: Option<&'a Node>) -> Self {
        let types = Self { named: reader.entries(node), open: None, depth: 0 };
        for entry in types.named {
            if is_fixed_type(&entry.key) {
                reader.error(
                    entry.key_span,
                    format!("`{}` is already a type", entry.key),
                    "choose another name",
                );
            }
            types.schema(reader, &Node { span: entry.key_span, data: Data::Text(entry.key.clone()) });
        }
        types
    }

    /// Returns the schema of the type that this names.
    fn schema(self, reader: &mut Reader, node: &Node) -> Value {
        let Some(name) = reader.text(node) else { return bare("any") };
        let is_open =
            || std::iter::successors(self.open, |(_, outer)| outer.open).any(|(open, _)| open == name);
        match self.named.iter().find(|entry| entry.key == name) {
            found if TYPES.contains(&name) && (found.is_none() || is_fixed_type(name)) => return bare(name),
            None => reader.unknown(
                node.span,
                "type",
                name,
                TYPES.iter().copied().chain(self.named.iter().map(|entry| &*entry.key)),
            ),
            Some(_) if is_open() => reader.error(
                node.span,
                format!("the type `{name}` holds itself"),
                "a CRD cannot say that: use `object` here",
            ),
            Some(entry)
                if reader.budget.spend(entry.value.size() + self.named.len() / 16, node.span).is_some() =>
            {
                return field(reader, &entry.value, Types { open: Some((name, &self)), ..self });
            }
            Some(_) => {}
        }
        bare("any")
    }
}

/// `quantity` is only text with a pattern, so a rule may have its own type of that name.
fn is_fixed_type(name: &str) -> bool {
    name != "quantity" && TYPES.contains(&name)
}

/// Returns the schema of an object with these fields.
pub fn object(reader: &mut Reader, node: &Node, types: Types) -> Value {
    let (mut properties, mut required) = (Map::new(), Vec::new());
    for Entry { key, value, .. } in reader.entries(Some(node)) {
        if reader.budget.spend(UNITS_PER_FIELD, value.span).is_none() {
            break;
        }
        properties.insert(key.clone(), field(reader, value, types));
        if reader.flag(given(value, "required")) == Some(true) {
            required.push(key.as_str());
        }
    }
    required.sort_unstable();
    let mut schema = json!({"type": "object", "properties": properties});
    if !required.is_empty() {
        schema["required"] = required.into();
    }
    schema
}

fn field(reader: &mut Reader, node: &Node, types: Types) -> Value {
    let types = Types { depth: types.depth + 1, ..types };
    match &node.data {
        _ if types.depth > MAX_DEPTH && types.open.is_some() => {
            reader.error(
                node.span,
                format!("types nest more than {MAX_DEPTH} levels deep here"),
                "use `object` here",
            );
            bare("any")
        }
        // A list of lists holds no named field, and is charged here.
        Data::List(_) if reader.budget.spend(UNITS_PER_FIELD, node.span).is_none() => Value::Null,
        Data::Text(_) => types.schema(reader, node),
        Data::List(items) if items.len() == 1 => {
            json!({"type": "array", "items": items.first().map(|item| field(reader, item, types))})
        }
        Data::Map(_) => described(reader, node, types),
        _ => {
            let help = "write a type, such as `string`, `[string]` or `{type: integer, default: 1}`";
            reader.error(node.span, format!("expected a field's type, found {}", node.describe()), help);
            bare("any")
        }
    }
}

/// Returns the built-in type that a schema is of.
fn type_of(schema: &Value) -> &str {
    match schema["type"].as_str() {
        Some(_) if schema["additionalProperties"].is_object() => "map",
        Some(name) => name,
        None if schema[PRESERVE] == true => "any",
        None if schema["pattern"] == QUANTITY => "quantity",
        None => "intOrString",
    }
}

fn bare(type_name: &str) -> Value {
    match type_name {
        "any" => json!({PRESERVE: true}),
        "intOrString" => json!({"x-kubernetes-int-or-string": true}),
        "quantity" => json!({"x-kubernetes-int-or-string": true, "pattern": QUANTITY}),
        "object" => json!({"type": "object", PRESERVE: true}),
        "map" => json!({"type": "object", "additionalProperties": bare("any")}),
        "array" => json!({"type": "array", "items": bare("any")}),
        scalar => json!({"type": scalar}),
    }
}

fn described(reader: &mut Reader, node: &Node, types: Types) -> Value {
    let before = reader.errors.len();
    let implied = [("fields", "object"), ("items", "array"), ("values", "map")];
    let implied = implied.into_iter().find(|(key, _)| given(node, key).is_some()).map(|(_, name)| name);
    let Some(base) = given(node, "type").map(|node| types.schema(reader, node)).or(implied.map(bare)) else {
        let misspelt = node
            .entries()
            .iter()
            .find_map(|entry| suggest(&entry.key, ["type", "fields", "items", "values"]));
        let help = misspelt.unwrap_or_else(|| "add `type`; the fields of an object go under `fields`".into());
        reader.error(node.span, "this field has no `type`", help);
        return bare("any");
    };
    let (name, is_named) = (type_of(&base), reader.errors.len() == before);
    reader.keys(node, FIELD);
    let mut schema =
        given(node, "fields").map_or_else(|| base.clone(), |fields| object(reader, fields, types));
    for Entry { key, key_span, value } in
        node.entries().iter().filter(|entry| given(node, &entry.key).is_some())
    {
        let typed = TYPED_KEYS.iter().find(|(keys, _)| keys.contains(&key.as_str()));
        if let Some((_, types)) = typed.filter(|(_, types)| is_named && !types.contains(&name)) {
            let help = format!("it goes with `{}`", types.join("` or `"));
            reader.error(*key_span, format!("the type `{name}` has no `{key}`"), help);
        } else if let Some((key, value)) = keyword(reader, key, value, types) {
            schema[key] = value;
        }
    }
    // A field's rules add to those of its type.
    for Entry { key, .. } in node.entries() {
        match key.as_str() {
            "validations" => validations::add(reader, given(node, key), &mut schema),
            "immutable" if reader.flag(given(node, key)) == Some(true) => {
                validations::push(&mut schema, unchanging())
            }
            _ => {}
        }
    }
    if reader.errors.len() == before {
        check_values(reader, node, &schema);
    }
    schema
}

/// Returns what one key of a field comes to in OpenAPI.
fn keyword<'k>(reader: &mut Reader, key: &'k str, node: &Node, types: Types) -> Option<(&'k str, Value)> {
    let written_as = [("listType", "x-kubernetes-list-type"), ("listMapKeys", "x-kubernetes-list-map-keys")];
    if let Some((_, name)) = written_as.into_iter().find(|(short, _)| *short == key) {
        reader.shape(node, &FIELD.iter().find(|known| known.name == key)?.shape);
        return Some((name, node.to_value()));
    }
    match key {
        "items" => return Some((key, field(reader, node, types))),
        "values" => return Some(("additionalProperties", field(reader, node, types))),
        "fields" => return None,
        _ => {}
    }
    let value = node.to_value();
    let wanted = match key {
        "default" => None,
        "description" | "format" => (!value.is_string()).then_some("text"),
        "pattern" => {
            let is_valid = |text| is_schema_pattern(text, |units| reader.budget.spend(units, node.span));
            (!value.as_str().map_or(Some(false), is_valid)?).then_some("a regular expression")
        }
        "enum" => value.as_array().is_none_or(Vec::is_empty).then_some("a list of values"),
        "minimum" | "maximum" => (!value.is_number()).then_some("a number"),
        "minLength" | "maxLength" | "minItems" | "maxItems" => (!value.is_u64()).then_some("a count"),
        _ => return None,
    };
    if let Some(wanted) = wanted {
        reader.error(node.span, format!("`{key}` takes {wanted}"), format!("write {wanted} here"));
    }
    Some((key, value))
}

/// The field's own default and choices must fit it.
fn check_values(reader: &mut Reader, node: &Node, schema: &Value) {
    let choices = reader.list(given(node, "enum")).iter().map(|choice| (choice, false));
    for (node, is_default) in choices.chain(given(node, "default").map(|default| (default, true))) {
        let mut value = node.to_value();
        let spend = |schema: &Value, value: &Value| reader.budget.spend(units_of(schema, value), node.span);
        if fill_defaults_while(schema, &mut value, &spend).is_none() {
            return;
        }
        let mut found = violations(schema, &Value::Null, &value);
        // The API server refuses a CRD in which a default fails its field's validations.
        if found.is_empty() && is_default {
            found = Validator::default().violations_of_value(schema, None, &value);
        }
        if let Some(violation) = found.first() {
            let message = format!("this value does not fit its field: {violation}");
            reader.error(node.span, message, "change the value, or the field");
        }
    }
}

/// Returns what it costs to copy one value, without what is in it, and to hold it against its schema.
fn units_of(schema: &Value, value: &Value) -> usize {
    let choices = items(&schema["enum"]).len() / 16;
    let own = match value {
        Value::Object(map) => 10 + map.keys().map(|key| 1 + key.len() / 64).sum::<usize>(),
        Value::String(text) => {
            text.len() / 64 + schema["pattern"].as_str().map_or(0, |pattern| text.len() + pattern.len())
        }
        _ => 0,
    };
    1 + own + choices + schema["properties"].as_object().map_or(0, Map::len)
}
