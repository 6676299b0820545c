//! The one place that masks secret values before anything is shown.

use std::collections::BTreeSet;
use std::sync::{LazyLock, OnceLock};

use base64::prelude::*;
use regex::{Captures, Regex};
use serde_json::Value;

use super::steps::child::manifest::decode;
use super::{Facts, Objects, Progress, Written};
use crate::rule::{Constants, Rule};

pub const MASK: &str = "***";

/// Masking every `1` or `on` would leave no message readable.
const SHORTEST_SECRET: usize = 4;
/// A run of letters this long inside a secret may be a token that a rule has cut out of it.
const SHORTEST_PART: usize = 12;

#[derive(Clone, Default)]
pub struct Secrets {
    /// These Secrets are decoded only if something is ever shown.
    objects: Objects,
    texts: Vec<String>,
    /// Only a sensitive field can hold a secret that is a number. Any other number just looks like one.
    numbers: Vec<Value>,
    spellings: OnceLock<Vec<String>>,
}

impl Secrets {
    pub fn of(rule: &Rule, facts: &Facts, progress: &Progress) -> Self {
        let mut texts = progress.scope.secrets.borrow().clone();
        let scope = Constants::new(&rule.params, facts.parent.value());
        let mut numbers = Vec::new();
        for value in rule.parent.sensitive.iter().flat_map(|path| path.all(&scope)).flatten() {
            texts_in(&value, &mut texts);
            for_each_scalar(&value, &mut |scalar| {
                if scalar.is_number() && scalar.to_string().len() >= SHORTEST_SECRET {
                    numbers.push(scalar.clone());
                }
            });
        }
        let children = facts.children.values().flatten().flat_map(|children| children.values());
        let written = facts.writes.values().filter_map(|outcome| match outcome {
            Ok(Written::Stored(object) | Written::Recreated(object)) => Some(object),
            _ => None,
        });
        let read = facts.reads.values().flatten().flat_map(|found| found.iter());
        let known = children.chain(read).chain(written).chain([&facts.parent]);
        Self {
            objects: known.filter(|object| object.is_secret()).cloned().collect(),
            texts,
            numbers,
            spellings: OnceLock::new(),
        }
    }

    pub fn with(&self, texts: Vec<String>) -> Self {
        let (objects, numbers) = (self.objects.clone(), self.numbers.clone());
        Self { objects, texts: [&self.texts[..], &texts].concat(), numbers, spellings: OnceLock::new() }
    }

    fn spellings(&self) -> &[String] {
        self.spellings.get_or_init(|| {
            let data = self
                .objects
                .iter()
                .filter_map(|object| object.value()["data"].as_object())
                .flat_map(|data| data.values());
            let decoded: Vec<String> = data.clone().filter_map(decode).collect();
            // One token is met many times: as drawn, as rendered, and in each Secret that holds it.
            let parts: BTreeSet<&str> =
                decoded.iter().chain(&self.texts).flat_map(|text| parts(text)).collect();
            let mut spellings: Vec<String> = data.filter_map(Value::as_str).map(Into::into).collect();
            spellings.extend(parts.into_iter().flat_map(encodings));
            spellings.retain(|spelling| spelling.len() >= SHORTEST_SECRET);
            spellings.sort_unstable();
            spellings.dedup();
            spellings
        })
    }

    /// Secrets that touch or overlap become one mask.
    pub fn mask(&self, text: &str) -> String {
        let (mut masked, mut hidden_to) = (String::new(), None);
        for (at, letter) in text.char_indices() {
            let continues = hidden_to.is_some_and(|end| at <= end);
            if let Some(length) = self.longest_at(&text.as_bytes()[at..]) {
                masked += if continues { "" } else { MASK };
                hidden_to = hidden_to.max(Some(at + length));
            }
            if hidden_to.is_none_or(|end| at >= end) {
                masked.push(letter);
            }
        }
        masked
    }

    /// Returns the length of the longest spelling that the text starts with. A pass can know of thousands.
    fn longest_at(&self, text: &[u8]) -> Option<usize> {
        let (start, spellings) = (text.get(..SHORTEST_SECRET)?, self.spellings());
        let from = spellings.partition_point(|spelling| spelling.as_bytes() < start);
        let alike = spellings[from..].iter().take_while(|spelling| spelling.as_bytes().starts_with(start));
        alike.filter(|spelling| text.starts_with(spelling.as_bytes())).map(String::len).max()
    }

    pub fn mask_value(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.mask(text),
            Value::Number(_) if self.numbers.contains(value) => *value = MASK.into(),
            Value::Array(items) => items.iter_mut().for_each(|item| self.mask_value(item)),
            Value::Object(map) => map.values_mut().for_each(|item| self.mask_value(item)),
            _ => {}
        }
    }
}

/// Returns the text, and its long words and lines.
fn parts(text: &str) -> impl Iterator<Item = &str> {
    let is_edge = |c: char| !c.is_alphanumeric() && !"-_+/.".contains(c);
    let parts = text.split(is_edge).chain(text.lines()).filter(|part| part.len() >= SHORTEST_PART);
    parts.chain([text, text.trim()]).filter(|part| part.len() >= SHORTEST_SECRET)
}

/// Returns the text as it is, in either case, quoted, in a URL, and in base64 at each of the three offsets it can
/// have in longer text.
fn encodings(text: &str) -> impl Iterator<Item = String> {
    let quoted = Value::from(text).to_string();
    let inside = (0..3).filter_map(|offset| {
        let bytes = text.as_bytes().get(offset..)?;
        Some(BASE64_STANDARD.encode(bytes.get(..bytes.len() / 3 * 3)?)).filter(|encoded| encoded.len() >= 8)
    });
    let whole = [
        text.to_owned(),
        text.to_uppercase(),
        text.to_lowercase(),
        quoted.trim_matches('"').to_owned(),
        form_urlencoded::byte_serialize(text.as_bytes()).collect(),
        BASE64_STANDARD.encode(text),
    ];
    whole.into_iter().chain(inside)
}

fn for_each_scalar(value: &Value, visit: &mut impl FnMut(&Value)) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| for_each_scalar(item, visit)),
        Value::Object(map) => map.values().for_each(|item| for_each_scalar(item, visit)),
        scalar => visit(scalar),
    }
}

pub fn texts_in(value: &Value, found: &mut Vec<String>) {
    for_each_scalar(value, &mut |scalar| match scalar {
        Value::String(text) => found.push(text.clone()),
        Value::Number(number) => found.push(number.to_string()),
        _ => {}
    });
}

/// Masks each value that the API server quotes back, for a manifest that may hold a secret in any form.
pub fn mask_quoted(message: &str, name: &str) -> String {
    static QUOTED: LazyLock<Option<Regex>> = LazyLock::new(|| {
        // The authoriser sees no body, so what it says is safe, and it names the permission that is lacking.
        let denial =
            r#"User "[^"]*" cannot \w+ resource "[^"]*" in API group "[^"]*"(?: in the namespace "[^"]*")?"#;
        Regex::new(&format!(r#"{denial}|"((?:[^"\\]|\\.)*)""#)).ok()
    });
    let Some(quoted) = &*QUOTED else { return MASK.into() };
    quoted
        .replace_all(message, |found: &Captures| match found.get(1) {
            Some(value) if value.as_str() != name => format!("\"{MASK}\""),
            _ => found[0].into(),
        })
        .into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn masks_a_secret_in_each_form() {
        let secrets =
            Secrets { texts: vec!["pass \"word\"\ntoken: abcdefghijklmnop".into()], ..Secrets::default() };
        let embedded = BASE64_STANDARD.encode("x:abcdefghijklmnop!");
        for (text, expected) in [
            ("got pass \"word\"\ntoken: abcdefghijklmnop.", "got ***."),
            (r#"got pass \"word\"\ntoken: abcdefghijklmnop."#, "got ***."),
            ("got abcdefghijklmnop alone", "got *** alone"),
            (&embedded, "eDph***IQ=="),
            ("éabcdefghijklmnopabcdefghijklmnopé", "é***é"),
            ("a token is no secret", "a token is no secret"),
        ] {
            assert_eq!(secrets.mask(text), expected);
        }
    }

    #[test]
    fn masks_what_the_server_quotes_but_the_name() {
        let message = r#"Pod "web" is invalid: spec.hostname: Invalid value: "A\"B": must be lower case"#;
        assert_eq!(
            mask_quoted(message, "web"),
            r#"Pod "web" is invalid: spec.hostname: Invalid value: "***": must be lower case"#
        );
    }
}
