//! Reads a value as a typed program would, for kinds whose CRDs keep any field of any type.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::Body::Pure;
use super::arguments::afford;
use super::{Arguments, Helper, MANY, Outcome, Returns, helper};
use crate::expr::units::canonical_quantity;
use crate::expr::value::{as_text, describe, weight};

#[rustfmt::skip]
pub(super) static HELPERS: &[Helper] = &[
    helper("decode value types name wanted…", (3, MANY), Returns::Map, "`{value, errors, unknown, found}`: the value as the type of that name, what did not fit, the fields that the type lacks, and all values of each wanted type.", Pure(decode)).costing(super::walk),
];

/// A type that is only another's name may be so for this many turns, which ends a circle of them.
const MAX_ALIASES: usize = 16;
const NOT_A_TYPE: &str = "a type must be a name, a list of one type, or a map of types";

struct Decoder<'a> {
    types: &'a Map<String, Value>,
    /// The keys and positions that lead to the present value.
    path: Vec<PathPart<'a>>,
    errors: Vec<String>,
    unknown: Vec<String>,
    found: BTreeMap<&'a str, Vec<Value>>,
    /// The bytes in `errors`, `unknown` and `found`, each of which can repeat a part of the value many times.
    made: usize,
}

enum PathPart<'a> {
    Key(&'a str),
    Index(usize),
}

fn decode(given: &Arguments) -> Outcome {
    let types = given.map(1)?;
    let wanted = |at| match given.get(at).as_str().filter(|name| types.contains_key(*name)) {
        Some(name) => Ok((name, Vec::new())),
        None => Err(format!("argument {} must be the name of one of the types", at + 1)),
    };
    let found = (3..given.len()).map(wanted).collect::<Result<_, _>>()?;
    let mut decoder =
        Decoder { types, path: Vec::new(), errors: Vec::new(), unknown: Vec::new(), found, made: 0 };
    let value = decoder.read(given.get(0), given.get(2), 0)?;
    let mut result = json!({"errors": decoder.errors, "unknown": decoder.unknown});
    result["found"] = decoder.found.into_iter().collect();
    result["value"] = value;
    Ok(result)
}

impl<'a> Decoder<'a> {
    /// Returns null for a value that does not fit.
    fn read(&mut self, value: &'a Value, of: &'a Value, aliases: usize) -> Outcome {
        match (of, value) {
            (_, Value::Null) => Ok(Value::Null),
            (Value::String(name), _) => self.read_named(value, name, aliases),
            (Value::Array(of), _) if of.len() != 1 => Err(NOT_A_TYPE.into()),
            (Value::Array(of), Value::Array(items)) => {
                let read = |(index, item)| self.read_part(PathPart::Index(index), item, &of[0]);
                items.iter().enumerate().map(read).collect()
            }
            (Value::Array(_), _) => self.refuse("a list", value),
            (Value::Object(fields), Value::Object(map)) => self.read_fields(map, fields),
            (Value::Object(_), _) => self.refuse("a map", value),
            _ => Err(NOT_A_TYPE.into()),
        }
    }

    fn read_named(&mut self, value: &'a Value, name: &str, aliases: usize) -> Outcome {
        let (fits, expected) = match name {
            "any" => (true, ""),
            "string" => (value.is_string(), "text"),
            "integer" => (value.is_i64() || value.is_u64(), "a whole number"),
            "number" => (value.is_number(), "a number"),
            "boolean" => (value.is_boolean(), "true or false"),
            "quantity" => match as_text(value).and_then(|text| canonical_quantity(&text)) {
                Some(text) => return Ok(text.into()),
                None => (false, "a quantity such as 500m"),
            },
            _ if aliases == MAX_ALIASES => return Err("the types name each other in a circle".into()),
            _ => {
                let of = self.types.get(name).ok_or("a type is named that is not among the types")?;
                let read = self.read(value, of, aliases + 1)?;
                if let Some(found) = self.found.get_mut(name).filter(|_| !read.is_null()) {
                    found.push(read.clone());
                    self.count(weight(&read))?;
                }
                return Ok(read);
            }
        };
        if fits { Ok(value.clone()) } else { self.refuse(expected, value) }
    }

    fn read_fields(&mut self, map: &'a Map<String, Value>, fields: &'a Map<String, Value>) -> Outcome {
        let mut known = Map::new();
        for (key, value) in map {
            let Some(of) = fields.get(key).or_else(|| fields.get("*")) else {
                self.note_unknown(key, value)?;
                continue;
            };
            let read = self.read_part(PathPart::Key(key), value, of)?;
            // Among keys that the author chose, one counts even without a value.
            if !read.is_null() || value.is_null() && !fields.contains_key(key) {
                known.insert(key.clone(), read);
            }
        }
        Ok(known.into())
    }

    fn read_part(&mut self, step: PathPart<'a>, value: &'a Value, of: &'a Value) -> Outcome {
        self.path.push(step);
        let read = self.read(value, of, 0);
        self.path.pop();
        read
    }

    /// A typed program writes some fields as empty although nobody has set them, so those are not worth a word.
    fn note_unknown(&mut self, key: &'a str, value: &Value) -> Result<(), String> {
        if value.is_null() || value == "" {
            return Ok(());
        }
        self.path.push(PathPart::Key(key));
        let path = self.spell_path();
        self.path.pop();
        self.count(path.len()).map(|()| self.unknown.push(path))
    }

    fn spell_path(&self) -> String {
        let text = |(at, step): (usize, &PathPart)| match step {
            PathPart::Key(key) if at == 0 => (*key).to_owned(),
            PathPart::Key(key) => format!(".{key}"),
            PathPart::Index(index) => format!("[{index}]"),
        };
        self.path.iter().enumerate().map(text).collect()
    }

    fn refuse(&mut self, expected: &str, value: &Value) -> Outcome {
        let path = self.spell_path();
        let subject = if self.path.is_empty() { "the value" } else { &path };
        self.errors.push(format!("{subject} must be {expected}, not {}", describe(value)));
        self.count(path.len()).map(|()| Value::Null)
    }

    fn count(&mut self, bytes: usize) -> Result<(), String> {
        self.made = self.made.saturating_add(bytes);
        afford(1, self.made)
    }
}
