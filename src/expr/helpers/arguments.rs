//! Typed access to a helper's arguments.

use std::borrow::Cow;
use std::cell::Cell;

use serde_json::{Map, Value};

use crate::expr::eval::run::{MAX_RENDERED_BYTES, too_large};
use crate::expr::value::{NULL, as_text, describe, element};

pub(in crate::expr) struct Arguments<'a> {
    values: &'a [Cow<'a, Value>],
    /// This is the work that only running the helper could tell.
    pub charged: Cell<usize>,
}

impl<'a> Arguments<'a> {
    pub fn new(values: &'a [Cow<'a, Value>]) -> Self {
        Arguments { values, charged: Cell::new(0) }
    }

    pub fn charge(&self, units: usize) {
        self.charged.update(|charged| charged.saturating_add(units));
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }

    pub fn get(&self, at: usize) -> &'a Value {
        self.values.get(at).map_or(&NULL, |value| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = &'a Value> + use<'a> {
        self.values.iter().map(|value| &**value)
    }

    pub fn wrong(&self, at: usize, expected: &str) -> String {
        format!("argument {} must be {expected}, not {}", at + 1, describe(self.get(at)))
    }

    /// Numbers and booleans count as text.
    pub fn text(&self, at: usize) -> Result<Cow<'a, str>, String> {
        as_text(self.get(at)).ok_or_else(|| self.wrong(at, "text"))
    }

    pub fn integer(&self, at: usize) -> Result<i64, String> {
        let whole = |float: &f64| float.fract() == 0.0 && float.abs() < i64::MAX as f64;
        match self.get(at) {
            Value::Number(number) => number
                .as_i64()
                .or_else(|| number.as_f64().filter(whole).map(|float| float as i64))
                .ok_or_else(|| format!("argument {} must be a whole number that fits in 64 bits", at + 1)),
            _ => Err(self.wrong(at, "a whole number")),
        }
    }

    pub fn count(&self, at: usize) -> Result<usize, String> {
        usize::try_from(self.integer(at)?).map_err(|_| format!("argument {} must not be negative", at + 1))
    }

    pub fn list(&self, at: usize) -> Result<&'a [Value], String> {
        self.get(at).as_array().map(Vec::as_slice).ok_or_else(|| self.wrong(at, "a list"))
    }

    pub fn map(&self, at: usize) -> Result<&'a Map<String, Value>, String> {
        self.get(at).as_object().ok_or_else(|| self.wrong(at, "a map"))
    }

    /// Returns a path inside each element of a list: `a.b`, `a.[dotted.key]`, or a list of keys.
    pub fn field(&self, at: usize) -> Result<Field, String> {
        if let Value::Array(keys) = self.get(at) {
            return Ok(Field(keys.clone()));
        }
        let text = self.text(at)?;
        let mut rest = &*text;
        let mut keys = Vec::new();
        while !rest.is_empty() {
            let (key, after) = match rest.strip_prefix('[') {
                Some(inner) => inner.split_once(']').ok_or("the path has a `[` with no `]`")?,
                None => rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len())),
            };
            keys.push(key.trim_matches(['\'', '"']).into());
            rest = after.strip_prefix('.').unwrap_or(after);
        }
        Ok(Field(keys))
    }
}

pub(in crate::expr) struct Field(Vec<Value>);

impl Field {
    /// Returns the field's value in one element, or null.
    pub fn of<'a>(&self, item: &'a Value) -> &'a Value {
        self.0.iter().try_fold(item, member).unwrap_or(&NULL)
    }
}

/// Returns a map's value or a list's element.
pub(super) fn member<'a>(container: &'a Value, key: &Value) -> Option<&'a Value> {
    match container {
        Value::Object(map) => map.get(&*as_text(key)?),
        Value::Array(items) => element(items, key.as_i64().or_else(|| as_text(key)?.parse().ok())?),
        _ => None,
    }
}

/// Refuses `count` copies of `bytes` before any is made.
pub(super) fn afford(count: usize, bytes: usize) -> Result<(), String> {
    if count.saturating_mul(bytes) > MAX_RENDERED_BYTES { Err(too_large()) } else { Ok(()) }
}
