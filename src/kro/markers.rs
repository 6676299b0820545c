//! Reads the markers after a field's type in kro's schema language, as in `required=true description="A name"`.

use serde_json::{Value, json};

/// Splits them into keys and values. White space ends a value, unless it is in quotes or brackets.
pub fn split(text: &str) -> Result<Vec<(&str, String)>, String> {
    let (mut markers, mut rest) = (Vec::new(), text.trim());
    while !rest.is_empty() {
        let (key, after) = rest.split_once('=').ok_or_else(|| format!("the marker `{rest}` has no value"))?;
        let (mut is_quoted, mut is_escaped, mut depth) = (false, false, 0);
        let end = after.find(|letter: char| {
            match letter {
                '"' if !is_escaped => is_quoted = !is_quoted,
                '{' | '[' if !is_quoted => depth += 1,
                '}' | ']' if !is_quoted => depth -= 1,
                _ => {}
            }
            is_escaped = is_quoted && letter == '\\' && !is_escaped;
            letter.is_whitespace() && !is_quoted && depth == 0
        });
        if is_quoted || depth != 0 {
            return Err(format!("the value of `{}` has a quote or a bracket that is not closed", key.trim()));
        }
        let (value, after) = after.split_at(end.unwrap_or(after.len()));
        markers.push((
            key.trim(),
            value.strip_prefix('"').and_then(|value| value.strip_suffix('"')).map_or(value.into(), unescaped),
        ));
        rest = after.trim_start();
    }
    Ok(markers)
}

/// A backslash stays, unless it stands before a quote or another backslash.
fn unescaped(text: &str) -> String {
    text.split("\\\\").map(|part| part.replace("\\\"", "\"")).collect::<Vec<_>>().join("\\")
}

pub const KEYS: [&str; 16] = [
    "required",
    "default",
    "description",
    "minimum",
    "maximum",
    "validation",
    "enum",
    "immutable",
    "pattern",
    "uniqueItems",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "listType",
    "listMapKey",
];

/// Returns the key and value of a field that a marker stands for, if it stands for any. `base` is the field's built-in type.
pub fn translate<'k>(key: &'k str, value: &str, base: &str) -> Result<Option<(&'k str, Value)>, String> {
    let unfit = |wanted: &str| format!("`{key}` takes {wanted}");
    let json = |text: &str, wanted: &str| serde_json::from_str::<Value>(text).map_err(|_| unfit(wanted));
    let flag = || match value {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Ok(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Ok(false),
        _ => Err(unfit("`true` or `false`")),
    };
    let choice = |text: &str| if base == "string" { Ok(text.into()) } else { json(text, "whole numbers") };
    Ok(Some(match key {
        "required" => return Ok(flag()?.then_some((key, true.into()))),
        // Unlike `immutable` in a rule, kro's marker lets the field be removed.
        "immutable" => {
            let rules = json!([{"rule": "self == oldSelf", "message": "field is immutable"}]);
            return Ok(flag()?.then_some(("validations", rules)));
        }
        "uniqueItems" => return Ok(flag()?.then_some(("listType", "set".into()))),
        "default" if base == "string" => {
            (key, json(&format!("\"{value}\""), "text in which each quote is escaped twice")?)
        }
        "default" => (key, json(value, "JSON here")?),
        "description" | "pattern" | "listType" => (key, value.into()),
        "enum" => (key, value.split(',').map(|text| choice(text.trim())).collect::<Result<_, _>>()?),
        "validation" => ("validations", json!([{"rule": value, "message": "validation failed"}])),
        "listMapKey" => ("listMapKeys", json!([value])),
        _ => {
            let number = value.parse::<i64>().map(Value::from).or(value.parse::<f64>().map(Value::from));
            (key, number.map_err(|_| unfit("a number"))?)
        }
    }))
}
