//! Translates kro's schema language into `parent.define`, so that the CRD accepts and defaults the same objects.

use serde_json::{Value, json};

use super::draft::{At, Draft, set};
use super::markers;
use crate::rule::define::format::TYPES;
use crate::rule::reader::given;
use crate::yaml::{Data, Entry, Node};

/// kro allows no more levels of lists and maps in one type. Named types may not lie deeper in each other either.
const MAX_DEPTH: usize = 16;

/// A field, with what the object around it needs to know.
#[derive(Clone)]
struct Field {
    node: Node,
    base: &'static str,
    has_default: bool,
    is_required: bool,
}

struct Schema<'a> {
    draft: &'a mut Draft,
    types: &'a [Entry],
    /// Each named type is here once it has been translated.
    known: Vec<Option<Field>>,
    depth: usize,
}

/// Returns the keys of `define` that hold the schema.
pub fn translate(draft: &mut Draft, written: &Node) -> [(&'static str, Option<Node>); 3] {
    let (types, at) = (draft.reader.entries(given(written, "types")), At(written.span));
    let mut schema = Schema { draft, types, known: vec![None; types.len()], depth: 0 };
    let named = types
        .iter()
        .enumerate()
        .map(|(position, entry)| (type_name(&entry.key), schema.named(position).node));
    let named = at.map(Vec::from_iter(named));
    let spec = schema.object(given(written, "spec").unwrap_or(&at.value(json!({}))));
    // A rule must say that its spec has no fields, or it would take any.
    let fields = spec.node.get("fields").filter(|fields| !fields.entries().is_empty()).cloned();
    let closed = json!({"type": "object", "properties": {"spec": {"type": "object"}}});
    [
        ("types", Some(named)),
        ("optionalSpec", (!spec.has_default && fields.is_some()).then(|| at.value(true))),
        fields.map_or(("openAPIV3Schema", Some(at.value(closed))), |fields| ("spec", Some(fields))),
    ]
}

fn type_name(name: &str) -> String {
    if TYPES.contains(&name) { format!("{name}Type") } else { name.into() }
}

impl Field {
    fn of(base: &'static str, node: Node) -> Self {
        Self { node, base, has_default: false, is_required: false }
    }

    /// A list adds to one that is there.
    fn set(&mut self, key: &str, value: Value) {
        let at = At(self.node.span);
        self.node = match &self.node.data {
            Data::List(items) => at.map(items.iter().map(|item| ("items", item.clone()))),
            Data::Text(_) => at.map([("type", self.node.clone())]),
            _ => self.node.clone(),
        };
        let mut value = at.value(value);
        if let (Some(earlier), "validations" | "listMapKeys") = (self.node.get(key), key) {
            value = at.list([earlier.items(), value.items()].concat());
        }
        set(&mut self.node, key, value);
        self.has_default |= key == "default";
        self.is_required |= key == "required";
    }
}

impl Schema<'_> {
    fn field(&mut self, node: &Node) -> Field {
        let found = match &node.data {
            Data::Map(_) => return self.object(node),
            Data::Text(text) => self.marked(text, At(node.span)),
            _ => Err(format!("expected a field's type, found {}", node.describe())),
        };
        found.unwrap_or_else(|message| {
            self.draft.error(
                node.span,
                message,
                "write a field as in `string | default=\"a b\" required=true`",
            );
            Field::of("any", At(node.span).text("any"))
        })
    }

    /// kro gives an object an empty default if that lets the defaults of its fields apply.
    fn object(&mut self, node: &Node) -> Field {
        let entries = self.draft.reader.entries(Some(node));
        let mut fields: Vec<Field> = entries.iter().map(|entry| self.field(&entry.value)).collect();
        let takes_default =
            fields.iter().any(|field| field.has_default) && !fields.iter().any(|field| field.is_required);
        fields
            .iter_mut()
            .filter(|field| field.is_required)
            .for_each(|field| field.set("required", true.into()));
        let entries =
            entries.iter().zip(fields).map(|(entry, field)| Entry { value: field.node, ..entry.clone() });
        let fields = Node { span: node.span, data: Data::Map(entries.collect()) };
        let mut object = Field::of("object", At(node.span).map([("fields", fields)]));
        if takes_default {
            object.set("default", json!({}));
        }
        object
    }

    fn marked(&mut self, text: &str, at: At) -> Result<Field, String> {
        let (name, marks) = text.split_once('|').unwrap_or((text, ""));
        let mut field = self.of_type(name.trim(), at, 0)?;
        for (key, value) in markers::split(marks)? {
            if !markers::KEYS.contains(&key) {
                self.draft.reader.unknown(at.0, "marker", key, markers::KEYS);
            } else if ["minimum", "maximum"].contains(&key) && !["integer", "number"].contains(&field.base) {
                self.draft.note(
                    at.0,
                    format!("`{key}` has no effect on a field that is not a number, and is left out"),
                );
            } else if let Some((key, value)) = markers::translate(key, &value, field.base)? {
                field.set(key, value);
            }
        }
        Ok(field)
    }

    fn of_type(&mut self, name: &str, at: At, depth: usize) -> Result<Field, String> {
        if depth > MAX_DEPTH {
            return Err(format!("this type nests more than {MAX_DEPTH} levels deep"));
        }
        if let Some(item) = name.strip_prefix("[]") {
            return Ok(Field::of("array", at.list([self.of_type(item.trim(), at, depth + 1)?.node])));
        }
        if let Some(value) = name.strip_prefix("map[string]") {
            return Ok(Field::of(
                "map",
                at.map([("values", self.of_type(value.trim(), at, depth + 1)?.node)]),
            ));
        }
        let built_in = [
            ("string", "string"),
            ("integer", "integer"),
            ("boolean", "boolean"),
            ("float", "number"),
            ("object", "object"),
        ];
        if let Some((_, base)) = built_in.iter().find(|(known, _)| *known == name) {
            return Ok(Field::of(base, at.text(*base)));
        }
        let Some(position) = self.types.iter().position(|entry| entry.key == name) else {
            let known =
                built_in.iter().map(|(known, _)| *known).chain(self.types.iter().map(|entry| &*entry.key));
            self.draft.reader.unknown(at.0, "type", name, known);
            return Ok(Field::of("any", at.text("any")));
        };
        Ok(Field { node: at.text(type_name(name)), ..self.named(position) })
    }

    /// A type that holds itself is cut short here, and refused when the rule is compiled.
    fn named(&mut self, position: usize) -> Field {
        let written = &self.types[position].value;
        let stand_in = Field::of("any", At(written.span).text("any"));
        if let Some(known) = &self.known[position] {
            return known.clone();
        }
        if self.depth > MAX_DEPTH {
            self.draft.error(
                written.span,
                format!("named types nest more than {MAX_DEPTH} levels deep here"),
                "use `object` here",
            );
            return stand_in;
        }
        (self.known[position], self.depth) = (Some(stand_in), self.depth + 1);
        let field = self.field(written);
        (self.known[position], self.depth) = (Some(field.clone()), self.depth - 1);
        field
    }
}
