//! Tells which keys and values a place in a file takes: by the rule format, or inside a manifest by its kind's schema.

use std::sync::LazyLock;

use serde_json::Value;

use super::trail::{Trail, Turn};
use crate::expr::DIRECTIVES;
use crate::object::{Kind, items};
use crate::rule::{self, Rule, library};
use crate::ruletest;
use crate::schema::{self, Catalog, Schema};
use crate::yaml::Node;

static RULE: LazyLock<Value> = LazyLock::new(rule::json_schema);
static TEST: LazyLock<Value> = LazyLock::new(|| rule::json_schema_of(ruletest::format::DOCUMENT));

pub enum Expected {
    /// A value must fit one of these parts of the format's JSON Schema. With none, it may be anything.
    Format(Vec<&'static Value>),
    Object(Schema),
}

pub struct Key {
    pub name: String,
    pub detail: Option<String>,
    pub description: Option<String>,
}

pub fn fields_of(schema: &Schema) -> Vec<Key> {
    let Schema::Object(fields) = schema else { return Vec::new() };
    let key = |name: &str| Key {
        name: name.into(),
        detail: fields.get(name).and_then(|field| field.name()),
        description: fields.description(name).map(Into::into),
    };
    fields.names().into_iter().map(key).collect()
}

/// Lists a schema and all those that it leads to by `$ref`, `anyOf` and `allOf`.
fn forms(schema: &'static Value) -> Vec<&'static Value> {
    let linked = schema["$ref"].as_str().and_then(|link| RULE.pointer(link.trim_start_matches('#')));
    let others = linked.into_iter().chain(items(&schema["anyOf"])).chain(items(&schema["allOf"]));
    [schema].into_iter().chain(others.flat_map(forms)).filter(|form| form.is_object()).collect()
}

fn kind_of(node: &Node) -> Option<Kind> {
    Some(Kind::new(node.get("apiVersion")?.as_str()?, node.get("kind")?.as_str()?))
}

/// All kinds have these fields, whether or not their own are known.
fn any_manifest() -> Schema {
    Schema::with_fields(
        [("apiVersion", Schema::Text), ("kind", Schema::Text), ("metadata", schema::described_metadata())],
        true,
    )
}

impl Expected {
    /// Returns what the map must be that has the trail's key, or else what its scalar must be.
    pub fn at(trail: &Trail, rule: Option<&Rule>, catalog: &Catalog) -> Self {
        let is_test = trail.document.get("kind").and_then(Node::as_str) == Some(ruletest::format::KIND);
        let (keys, mut expected) = (trail.keys(), Self::Format(vec![if is_test { &TEST } else { &RULE }]));
        let of_kind = |kind: Option<&Kind>| kind.and_then(|kind| catalog.schema(kind));
        for depth in 0..=trail.turns.len() - usize::from(trail.is_key) {
            let turn = trail.turns.get(depth);
            let written = turn.and_then(|turn| kind_of(turn.holder));
            let object = match keys[..depth] {
                ["spec", "children", _, "template"] => {
                    Some(of_kind(written.as_ref()).unwrap_or_else(any_manifest))
                }
                ["spec", "patches", name, "fields"] => {
                    let mut patches = rule.into_iter().flat_map(Rule::patches);
                    Some(
                        of_kind(
                            patches
                                .find(|(_, step, _)| step.name == name)
                                .and_then(|(_, step, _)| step.kind()),
                        )
                        .unwrap_or_else(any_manifest),
                    )
                }
                ["spec", "status", "fields"] => {
                    of_kind(rule.map(|rule| &rule.parent.kind)).and_then(|parent| parent.field("status"))
                }
                _ if expected.is_free() => {
                    written.map(|kind| of_kind(Some(&kind)).unwrap_or_else(any_manifest))
                }
                _ => None,
            };
            expected = object.map_or(expected, Self::Object);
            if let (Self::Object(Schema::List(item)), Some(Turn { entry: Some(_), .. })) = (&expected, turn) {
                // A map that stands for a list repeats its items.
                let makes_list = turn.is_some_and(|turn| turn.holder.get("$each").is_some());
                if makes_list {
                    expected = Self::Object(Schema::clone(item));
                }
            }
            if let Some(turn) = turn.filter(|_| depth + usize::from(trail.is_key) < trail.turns.len()) {
                expected = expected.inside(
                    turn.entry.map(|entry| entry.key.as_str()),
                    keys[..depth].last() == Some(&"$use"),
                );
            }
        }
        expected
    }

    fn is_free(&self) -> bool {
        match self {
            Self::Format(forms) => forms.iter().all(|form| form["properties"].is_null()),
            Self::Object(schema) => matches!(schema, Schema::Any),
        }
    }

    /// `is_linked` says that this is the map which the linker has put in the place of a template's name.
    fn inside(self, key: Option<&str>, is_linked: bool) -> Self {
        match (self, key) {
            (same, Some("$value" | "$else" | "$once" | "$raw" | "$merge" | "$cases" | "$use")) => same,
            (Self::Format(outer), Some("template"))
                if is_linked && outer.iter().any(|form| form["properties"]["assert"].is_object()) =>
            {
                Self::Format(outer).inside(Some("assert"), false)
            }
            (same, Some("template")) if is_linked => same,
            (_, Some(key)) if DIRECTIVES.iter().any(|(name, _)| *name == key) => Self::Format(Vec::new()),
            (Self::Object(Schema::List(item)), None) => Self::Object(Schema::clone(&item)),
            (same @ Self::Object(_), None) => same,
            (Self::Object(schema), Some(key)) => Self::Object(schema.field(key).unwrap_or(Schema::Any)),
            (Self::Format(outer), key) => {
                let inner = outer.into_iter().map(|form| match key {
                    Some(key) => form["properties"].get(key).unwrap_or(&form["additionalProperties"]),
                    None => &form["items"],
                });
                Self::Format(inner.flat_map(forms).collect())
            }
        }
    }

    pub fn keys(&self, trail: &Trail) -> Vec<Key> {
        let (path, is_library) =
            (trail.keys(), trail.document.get("kind").and_then(Node::as_str) == Some(library::KIND));
        let mut keys = match self {
            Self::Object(schema) => fields_of(schema),
            Self::Format(forms) => {
                let known = forms.iter().filter_map(|form| form["properties"].as_object()).flatten();
                let key = |(name, schema): (&String, &Value)| Key {
                    name: name.clone(),
                    detail: None,
                    description: schema["description"].as_str().map(Into::into),
                };
                known.map(key).collect()
            }
        };
        // One JSON Schema serves rules and libraries.
        if path[..path.len() - usize::from(trail.is_key)] == ["spec"] {
            keys.retain(|key| (key.name == "templates") == is_library);
        }
        let is_tree = match path[..path.len() - usize::from(trail.is_key)] {
            ["spec", "params" | "parent" | "rollout", ..] | [.., "$let" | "$with" | "let" | "defaults"] => {
                false
            }
            ["spec", "labels" | "annotations"] | ["spec", _, _, ..] => {
                matches!(self, Self::Object(_)) || self.is_free()
            }
            _ => false,
        };
        let directives = DIRECTIVES.iter().filter(|_| is_tree);
        keys.extend(directives.map(|(name, text)| Key {
            name: (*name).into(),
            detail: None,
            description: Some((*text).into()),
        }));
        keys
    }

    pub fn values(&self) -> Vec<String> {
        let booleans = || ["true", "false"].map(String::from).to_vec();
        match self {
            Self::Object(Schema::Word(words)) => words.to_vec(),
            Self::Object(Schema::Boolean) => booleans(),
            Self::Object(_) => Vec::new(),
            Self::Format(forms) if forms.iter().any(|form| form["type"] == "boolean") => booleans(),
            Self::Format(forms) => forms
                .iter()
                .flat_map(|form| items(&form["enum"]))
                .filter_map(Value::as_str)
                .map(Into::into)
                .collect(),
        }
    }
}
