//! Regular expressions, of bounded size, for helpers and tests.

use std::borrow::Cow;

use regex::{Regex, RegexBuilder};
use serde_json::Value;

use super::compiler::Compiler;
use super::run::{Run, Stop};
use crate::yaml::Span;

/// The longest regular expression, in bytes.
const MAX_PATTERN_BYTES: usize = 4096;
/// The most memory that one compiled expression may take.
const MAX_COMPILED_BYTES: usize = 4 << 20;
/// The work that compiling an expression during a pass counts for.
const COMPILE_WORK: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Dialect {
    Helper,
    /// JSONPath's `search`.
    Search,
    /// JSONPath's `match`, which must cover the whole text.
    Match,
}

/// Compiles a pattern that is written in the rule.
pub(super) fn literal(
    compiler: &mut Compiler,
    pattern: &Value,
    dialect: Dialect,
    span: Span,
) -> Option<Regex> {
    match pattern.as_str().ok_or_else(|| "it must be text".to_owned()).and_then(|text| build(text, dialect)) {
        Ok(regex) => Some(regex),
        Err(cause) => compiler.refuse(span, "invalid regular expression", cause),
    }
}

/// Compiles a pattern that comes from data. The cause of a failure would quote it, so none is given.
pub(super) fn computed(run: &Run, pattern: &Value, dialect: Dialect) -> Result<Option<Regex>, Stop> {
    run.work(COMPILE_WORK)?;
    Ok(pattern.as_str().and_then(|text| build(text, dialect).ok()))
}

fn build(pattern: &str, dialect: Dialect) -> Result<Regex, String> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(format!("it is longer than {MAX_PATTERN_BYTES} bytes"));
    }
    let pattern = if dialect == Dialect::Helper { Cow::Borrowed(pattern) } else { rfc_dots(pattern).into() };
    let compile = |pattern: &str| {
        RegexBuilder::new(pattern).size_limit(MAX_COMPILED_BYTES).build().map_err(|error| {
            error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned()
        })
    };
    // It is compiled alone first, because the anchoring group would make `a)(b` valid.
    let regex = compile(&pattern)?;
    if dialect == Dialect::Match { compile(&format!("^(?:{pattern})$")) } else { Ok(regex) }
}

/// In JSONPath a dot matches neither `\n` nor `\r`.
fn rfc_dots(pattern: &str) -> String {
    let (mut escaped, mut in_class) = (false, false);
    let mut translated = String::new();
    for letter in pattern.chars() {
        match letter {
            '.' if !escaped && !in_class => translated.push_str("[^\\n\\r]"),
            _ => translated.push(letter),
        }
        if !escaped && matches!(letter, '[' | ']') {
            in_class = letter == '[';
        }
        escaped = !escaped && letter == '\\';
    }
    translated
}
