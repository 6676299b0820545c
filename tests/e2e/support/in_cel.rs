//! Restates a test's rule in CEL, so that the promise tests and the simulation hold both languages to the same promises.
//! It knows paths, helpers, comparisons and a lone `#if`. It panics at any other block, and at a filter.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

const TEST_KEYS: [&str; 8] =
    ["when", "ready", "require", "$if", "tolerate", "replaceWhen", "keepWhile", "holdWhile"];

pub fn restate(rule: &mut Value) {
    if let Some(spec) = rule.get_mut("spec").filter(|spec| spec.is_object()) {
        *spec = tree("", spec);
        spec["language"] = "cel".into();
    }
}

fn tree(key: &str, value: &Value) -> Value {
    match value {
        Value::String(text) if TEST_KEYS.contains(&key) => test(text).into(),
        Value::String(text) => template(text).into(),
        Value::Array(items) => items.iter().map(|item| tree("", item)).collect(),
        Value::Object(map) => map.iter().map(|(key, value)| (template(key), tree(key, value))).collect(),
        other => other.clone(),
    }
}

fn optional(path: &str) -> String {
    path.replace('.', ".?")
}

/// JSONPath takes a missing value for null, and a bare path for a test.
fn test(text: &str) -> String {
    static PATH: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"([=<>,] |\w\()?\$\.([\w.]+)( [=!<>]|,|\[)?").unwrap());
    let path = |found: &Captures| {
        let [before, path, after] = [1, 2, 3].map(|at| found.get(at).map_or("", |part| part.as_str()));
        assert_ne!(after, "[", "cannot restate a filter: {text}");
        let value =
            if path.contains('.') { format!("{}.orValue(null)", optional(path)) } else { path.into() };
        match (before, after) {
            ("", "") => format!("(!({value} in [null, false, []]))"),
            _ => format!("{before}{value}{after}"),
        }
    };
    PATH.replace_all(text, path).replace("search(", "matches(").replace("match(", "matches(")
}

fn template(text: &str) -> String {
    static TAG: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\{\{(.+?)\}\}").unwrap());
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"'[^']*'|"[^"]*"|[()]|[^\s()]+"#).unwrap());
    static CHOICE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^\{\{#if ([\w.]+)\}\}(.*)\{\{else\}\}(.*)\{\{/if\}\}$").unwrap());
    if let Some(found) = CHOICE.captures(text) {
        let branch = |text: &str| {
            text.strip_prefix("{{")
                .map_or(format!("'{text}'"), |rest| format!("({})", rest.trim_end_matches('}')))
        };
        return template(&format!(
            "{{{{ternary {} {} {}}}}}",
            &found[1],
            branch(&found[2]),
            branch(&found[3])
        ));
    }
    let tag = |found: &Captures| {
        assert!(!found[1].starts_with(['#', '/']), "cannot restate a block: {text}");
        let tokens = &mut TOKEN.find_iter(&found[1]).map(|token| token.as_str());
        let code = call(tokens);
        // A path inside longer text must have a value.
        let is_required = found[0].len() < text.len() && !code.contains('(');
        format!("${{{}}}", if is_required { code.replace(".?", ".") } else { code })
    };
    TAG.replace_all(text, tag).into_owned()
}

/// Reads up to the closing parenthesis.
fn call<'t>(tokens: &mut impl Iterator<Item = &'t str>) -> String {
    let mut parts = Vec::new();
    while let Some(token) = tokens.next().filter(|token| *token != ")") {
        let token = token.replace(".[", "[");
        parts.push(match token.as_str() {
            "(" => call(tokens),
            // A read of a child waits for its field.
            _ if token.starts_with("children.") || !token.starts_with(char::is_alphabetic) => token,
            _ => optional(&token),
        });
    }
    match parts.split_first() {
        Some((helper, arguments)) if !arguments.is_empty() => format!("{helper}({})", arguments.join(", ")),
        _ => parts.concat(),
    }
}
