//! The shape of a value: as much of OpenAPI as it takes to follow a path and compare types.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use crate::expr::{Language, Segment};
use crate::yaml::suggest;

#[derive(Clone, Debug)]
pub enum Schema {
    Any,
    Boolean,
    Integer,
    Number,
    Text,
    /// Text that is one of these.
    Word(Arc<[String]>),
    IntegerOrText,
    Quantity,
    List(Arc<Schema>),
    Map(Arc<Schema>),
    Object(Fields),
}

#[derive(Clone, Debug)]
pub enum Fields {
    /// `open` allows further fields. Only an editor's schemas have descriptions.
    Listed {
        fields: Arc<BTreeMap<String, Schema>>,
        open: bool,
        descriptions: Option<Arc<BTreeMap<String, String>>>,
    },
    /// Each field's schema is worked out when it is asked for.
    Builtin { names: &'static [&'static str], describe: fn(Option<&'static str>) -> Schema },
}

impl Fields {
    /// Returns `None` if there can be no such field.
    pub fn get(&self, name: &str) -> Option<Schema> {
        match self {
            Self::Listed { fields, open, .. } => fields.get(name).cloned().or(open.then_some(Schema::Any)),
            Self::Builtin { names, describe } => {
                names.iter().find(|known| **known == name).map(|name| describe(Some(name)))
            }
        }
    }

    pub fn description(&self, name: &str) -> Option<&str> {
        let Self::Listed { descriptions, .. } = self else { return None };
        descriptions.as_ref()?.get(name).map(String::as_str)
    }

    pub fn is_open(&self) -> bool {
        matches!(self, Self::Listed { open: true, .. })
    }

    pub fn names(&self) -> Vec<&str> {
        match self {
            Self::Listed { fields, .. } => fields.keys().map(String::as_str).collect(),
            Self::Builtin { names, .. } => names.to_vec(),
        }
    }

    /// Returns what to tell someone who wrote this field, which is not there.
    pub fn cure(&self, name: &str) -> String {
        const SHOWN: usize = 12;
        let names = self.names();
        let holds_it = |outer: &&&str| matches!(self.get(outer), Some(Schema::Object(inner)) if inner.names().contains(&name));
        let deeper = || {
            let outer = names.iter().filter(|outer| **outer == "spec").chain(&names).find(holds_it)?;
            Some(format!("did you mean `{outer}.{name}`?"))
        };
        suggest(name, names.iter().copied()).or_else(deeper).unwrap_or_else(|| {
            match names.split_at_checked(SHOWN) {
                _ if names.is_empty() => "it has no fields".into(),
                Some((shown, rest @ [_, ..])) => {
                    format!("it has {} and {} more", shown.join(", "), rest.len())
                }
                _ => format!("it has {}", names.join(", ")),
            }
        })
    }
}

impl Schema {
    pub fn list(item: Schema) -> Self {
        Self::List(item.into())
    }

    pub fn any_map() -> Self {
        Self::Map(Self::Any.into())
    }

    /// Describes an object that has exactly these fields.
    pub fn object<'a>(fields: impl IntoIterator<Item = (&'a str, Schema)>) -> Self {
        Self::with_fields(fields, false)
    }

    pub fn with_fields<'a>(fields: impl IntoIterator<Item = (&'a str, Schema)>, open: bool) -> Self {
        let fields = fields.into_iter().map(|(name, schema)| (name.to_owned(), schema)).collect();
        Self::Object(Fields::Listed { fields: Arc::new(fields), open, descriptions: None })
    }

    /// Takes a value for a sample of its type. Directives and computed keys are no fields.
    pub fn like(value: &Value) -> Self {
        match value {
            Value::Array(items) => Self::list(items.first().map_or(Self::Any, Self::like)),
            Value::Object(map) => {
                let plain = map.iter().filter(|(key, _)| !Language::is_computed_key(key));
                Self::with_fields(plain.map(|(key, value)| (key.as_str(), Self::like(value))), true)
            }
            Value::String(text) if Language::may_be_template(text) => Self::Any,
            _ => Self::of(value),
        }
    }

    /// Returns the type of a value, with nothing said of what it holds.
    pub fn of(value: &Value) -> Self {
        match value {
            Value::Null => Self::Any,
            Value::Bool(_) => Self::Boolean,
            Value::Number(number) if number.is_f64() => Self::Number,
            Value::Number(_) => Self::Integer,
            Value::String(_) => Self::Text,
            Value::Array(_) => Self::list(Self::Any),
            Value::Object(_) => Self::any_map(),
        }
    }

    /// Returns `None` if there can be no such field.
    pub fn field(&self, name: &str) -> Option<Schema> {
        match self {
            Self::Any => Some(Self::Any),
            Self::Map(value) => Some(Schema::clone(value)),
            Self::Object(fields) => fields.get(name),
            _ => None,
        }
    }

    /// Goes down one segment of a path. It returns `None` if there can be nothing there.
    pub fn at(&self, segment: &Segment) -> Option<Schema> {
        match (segment, self) {
            (Segment::Index(_) | Segment::Any, Self::List(inner)) | (Segment::Any, Self::Map(inner)) => {
                Some(Schema::clone(inner))
            }
            (Segment::Key(key), _) => self.field(key),
            // Handlebars writes a key of digits as it does an index.
            (Segment::Index(index), _) => self.field(&index.to_string()),
            (Segment::Any | Segment::Unknown, _) => Some(Self::Any),
        }
    }

    /// Returns the type of what is one or the other.
    pub fn either(&self, other: &Schema) -> Schema {
        match (self, other) {
            (Self::Text | Self::Word(_), Self::Text | Self::Word(_)) => Self::Text,
            (Self::Boolean, Self::Boolean) => Self::Boolean,
            (Self::Integer, Self::Integer) => Self::Integer,
            (Self::Integer | Self::Number, Self::Integer | Self::Number) => Self::Number,
            (Self::List(_), Self::List(_)) => Self::list(Self::Any),
            (Self::Map(_) | Self::Object(_), Self::Map(_) | Self::Object(_)) => Self::any_map(),
            _ => Self::Any,
        }
    }

    /// Tells whether some value of the type `given` fits here.
    pub fn admits(&self, given: &Schema) -> bool {
        use Schema::{Any, Boolean, Integer, IntegerOrText, List, Map, Number, Object, Quantity, Text, Word};
        match (self, given) {
            (List(wanted), List(given)) => wanted.admits(given),
            (Any, _)
            | (_, Any)
            | (Boolean, Boolean)
            | (Integer | Number, Integer | Number | IntegerOrText | Quantity)
            | (Text | Word(_), Text | Word(_) | IntegerOrText | Quantity)
            | (IntegerOrText | Quantity, Integer | Number | Text | Word(_) | IntegerOrText | Quantity)
            | (Map(_) | Object(_), Map(_) | Object(_)) => true,
            _ => false,
        }
    }

    /// Names the type as `parent.define` does. A value that may be anything has none.
    pub fn name(&self) -> Option<String> {
        let name = match self {
            Self::Any => return None,
            Self::Boolean => "boolean",
            Self::Integer => "integer",
            Self::Number => "number",
            Self::Text | Self::Word(_) => "string",
            Self::IntegerOrText => "intOrString",
            Self::Quantity => "quantity",
            Self::List(item) => &format!("[{}]", item.name().unwrap_or("any".into())),
            Self::Map(_) => "map",
            Self::Object(_) => "object",
        };
        Some(name.into())
    }

    /// Names the type in words that can follow "is" or "takes".
    pub fn describe(&self) -> &'static str {
        match self {
            Self::Any => "anything",
            Self::Boolean => "a boolean",
            Self::Integer => "a whole number",
            Self::Number => "a number",
            Self::Text | Self::Word(_) => "text",
            Self::IntegerOrText => "a whole number or text",
            Self::Quantity => "a quantity",
            Self::List(item) => match **item {
                Self::Boolean => "a list of booleans",
                Self::Integer | Self::Number => "a list of numbers",
                Self::Text | Self::Word(_) => "a list of texts",
                Self::List(_) => "a list of lists",
                Self::Map(_) | Self::Object(_) => "a list of maps",
                _ => "a list",
            },
            Self::Map(_) | Self::Object(_) => "a map",
        }
    }
}
