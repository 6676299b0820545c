//! Reads a call's rendered arguments. Unlike serde's, these errors name the key and never quote its
//! value, which may be a credential.

use std::borrow::Cow;

use serde_json::Value;

use super::CallError;

/// One value in the arguments. An absent value and null are the same.
pub struct Argument<'a> {
    value: &'a Value,
    path: String,
}

impl<'a> Argument<'a> {
    pub fn root(value: &'a Value) -> Self {
        Self { value, path: String::new() }
    }

    pub fn get(&self, key: &str) -> Self {
        self.child(key, &self.value[key])
    }

    pub fn value(&self) -> Option<&'a Value> {
        Some(self.value).filter(|value| !value.is_null())
    }

    /// Numbers and booleans count as text, since a template keeps its value's type.
    pub fn text(&self) -> Result<Option<Cow<'a, str>>, CallError> {
        match self.value {
            Value::Null => Ok(None),
            Value::String(text) => Ok(Some(text.into())),
            Value::Bool(_) | Value::Number(_) => Ok(Some(self.value.to_string().into())),
            Value::Array(_) | Value::Object(_) => Err(self.invalid("must be text")),
        }
    }

    /// Empty text counts as absent here, which suits a param whose default is `""`.
    pub fn nonempty_text(&self) -> Result<Option<Cow<'a, str>>, CallError> {
        Ok(self.text()?.filter(|text| !text.is_empty()))
    }

    pub fn required_text(&self) -> Result<Cow<'a, str>, CallError> {
        self.nonempty_text()?.ok_or_else(|| self.invalid("is missing or empty"))
    }

    pub fn boolean(&self) -> Result<Option<bool>, CallError> {
        self.value()
            .map(|value| value.as_bool().ok_or_else(|| self.invalid("must be true or false")))
            .transpose()
    }

    pub fn integer(&self) -> Result<Option<i64>, CallError> {
        self.value().map(|value| value.as_i64().ok_or_else(|| self.invalid("must be an integer"))).transpose()
    }

    /// Returns the entries of a map. An absent map has none.
    pub fn entries(&self) -> Result<Vec<(&'a str, Self)>, CallError> {
        match self.value {
            Value::Null => Ok(Vec::new()),
            Value::Object(map) => {
                Ok(map.iter().map(|(key, value)| (key.as_str(), self.child(key, value))).collect())
            }
            _ => Err(self.invalid("must be a map")),
        }
    }

    /// Returns the elements of a list, or the value itself if it is not a list.
    pub fn one_or_many(&self) -> Vec<Self> {
        let values = self.value.as_array().map_or(std::slice::from_ref(self.value), Vec::as_slice);
        values.iter().map(|value| Self { value, path: self.path.clone() }).collect()
    }

    pub fn invalid(&self, problem: &str) -> CallError {
        CallError::invalid(format!("`{}` {problem}", self.path))
    }

    fn child(&self, key: &str, value: &'a Value) -> Self {
        let path = if self.path.is_empty() { key.to_owned() } else { format!("{}.{key}", self.path) };
        Self { value, path }
    }
}
