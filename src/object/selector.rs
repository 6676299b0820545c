//! Label selectors. Keys and values are validated, so text from a parent cannot widen a selector.

use std::fmt;

use serde_json::Value;

use super::items;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selector(Vec<Requirement>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Requirement {
    key: String,
    negated: bool,
    /// The list is empty when any value will do.
    values: Vec<String>,
}

impl Selector {
    /// Lists the labels that it reads.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|requirement| requirement.key.as_str())
    }

    /// Lists the values that it requires some label to have.
    pub fn required_values(&self) -> impl Iterator<Item = &str> {
        let required =
            self.0.iter().filter(|requirement| !requirement.negated && requirement.values.len() == 1);
        required.flat_map(|requirement| &requirement.values).map(String::as_str)
    }

    /// Reads a LabelSelector or a plain map of labels. Errors name keys, never values.
    pub fn from_value(value: &Value) -> Result<Self, String> {
        let map = value.as_object().ok_or("a selector must be a map")?;
        let structured = value["matchLabels"].is_object() || value["matchExpressions"].is_array();
        if structured && map.keys().any(|key| key != "matchLabels" && key != "matchExpressions") {
            return Err("a selector has either plain labels, or `matchLabels` and `matchExpressions`".into());
        }
        let labels = if structured { value["matchLabels"].as_object() } else { Some(map) };
        let mut requirements = Vec::new();
        for (key, value) in labels.into_iter().flatten() {
            requirements.push(Requirement::new(key, false, std::slice::from_ref(value))?);
        }
        for expression in items(&value["matchExpressions"]) {
            let values = items(&expression["values"]);
            let negated = match (expression["operator"].as_str(), values.is_empty()) {
                (Some("In"), false) | (Some("Exists"), true) => false,
                (Some("NotIn"), false) | (Some("DoesNotExist"), true) => true,
                _ => {
                    return Err("a selector's operator is `In` or `NotIn` with values, \
                        or `Exists` or `DoesNotExist` without"
                        .into());
                }
            };
            requirements.push(Requirement::new(
                expression["key"].as_str().unwrap_or_default(),
                negated,
                values,
            )?);
        }
        Ok(Self(requirements))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.0.iter().all(|Requirement { key, negated, values }| {
            let found =
                label(key).is_some_and(|found| values.is_empty() || values.iter().any(|v| v == found));
            found != *negated
        })
    }
}

/// Tells whether this text may be the key of a label: a name, perhaps after a domain and a slash.
pub fn is_label_key(text: &str) -> bool {
    let (domain, name) = text.split_once('/').unwrap_or(("a", text));
    domain.split('.').chain([name]).all(|part| !part.is_empty() && is_label_value(part))
}

/// Tells whether this text may be the value of a label.
pub fn is_label_value(text: &str) -> bool {
    let alphanumeric = |c: char| c.is_ascii_alphanumeric();
    text.is_empty()
        || text.len() <= 63
            && text.starts_with(alphanumeric)
            && text.ends_with(alphanumeric)
            && text.chars().all(|c| alphanumeric(c) || "-_.".contains(c))
}

impl Requirement {
    fn parse(term: &str) -> Result<Self, String> {
        let set = term.strip_suffix(')').and_then(|term| term.split_once('('));
        let (key, negated, values) = if let Some((head, values)) = set {
            match head.split_whitespace().collect::<Vec<_>>()[..] {
                [key, operator @ ("in" | "notin")] => (key, operator == "notin", values.split(',').collect()),
                _ => return Err("write a set as `KEY in (A,B)` or `KEY notin (A,B)`".into()),
            }
        } else if let Some((key, value)) = term.split_once("!=") {
            (key, true, vec![value])
        } else if let Some((key, value)) = term.split_once("==").or(term.split_once('=')) {
            (key, false, vec![value])
        } else {
            (term.strip_prefix('!').unwrap_or(term), term.starts_with('!'), Vec::new())
        };
        Self::new(
            key.trim(),
            negated,
            &values.into_iter().map(|value| value.trim().into()).collect::<Vec<_>>(),
        )
    }

    fn new(key: &str, negated: bool, values: &[Value]) -> Result<Self, String> {
        if key.is_empty() || !key.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c)) {
            return Err("a selector has a key that is not a valid label key".into());
        }
        let text = |value: &Value| match value {
            Value::String(text) if is_label_value(text) => Ok(text.clone()),
            Value::Number(_) | Value::Bool(_) if is_label_value(&value.to_string()) => Ok(value.to_string()),
            _ => Err(format!("the selector's value for `{key}` is not a valid label value")),
        };
        Ok(Self { key: key.into(), negated, values: values.iter().map(text).collect::<Result<_, _>>()? })
    }
}

/// Reads what `kubectl --selector` takes.
impl std::str::FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut in_set = false;
        let terms = text.split(|c| {
            in_set = c == '(' || in_set && c != ')';
            c == ',' && !in_set
        });
        terms.map(|term| Requirement::parse(term.trim())).collect::<Result<_, _>>().map(Self)
    }
}

/// The form that `labelSelector` takes in a request.
impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let terms =
            self.0.iter().map(|Requirement { key, negated, values }| match (values.as_slice(), negated) {
                ([], false) => key.clone(),
                ([], true) => format!("!{key}"),
                ([value], false) => format!("{key}={value}"),
                (_, false) => format!("{key} in ({})", values.join(",")),
                (_, true) => format!("{key} notin ({})", values.join(",")),
            });
        f.write_str(&terms.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn prints_and_matches() {
        let expression = |operator, values| json!({"matchExpressions": [{"key": "a", "operator": operator, "values": values}]});
        for (selector, printed, matches) in [
            (json!({}), "", true),
            (json!({"a": "x"}), "a=x", true),
            (json!({"matchLabels": {"a": "x", "b": 1}}), "a=x,b=1", false),
            (expression("In", json!(["x", "y"])), "a in (x,y)", true),
            (expression("NotIn", json!(["x"])), "a notin (x)", false),
            (expression("Exists", json!([])), "a", true),
            (expression("DoesNotExist", json!([])), "!a", false),
        ] {
            let selector = Selector::from_value(&selector).unwrap();
            assert_eq!(selector.to_string(), printed);
            assert_eq!(selector.matches(|key| (key == "a").then_some("x")), matches, "{printed}");
        }
    }

    #[test]
    fn reads_the_form_of_the_command_line() {
        let read = |text: &str| text.parse::<Selector>().ok().map(|selector| selector.to_string());
        assert_eq!(read("a == x, b in (1, 2),!c,d,e!=y").unwrap(), "a=x,b in (1,2),!c,d,e notin (y)");
        for mistake in ["", "a,", "a: x", "a of (x)", "a in (x", "a=x y"] {
            assert_eq!(read(mistake), None, "{mistake}");
        }
    }

    #[test]
    fn refuses_text_that_would_change_the_query() {
        for selector in [
            json!({"a": "x,b"}),
            json!({"a!": "x"}),
            json!({"a": null}),
            json!({"matchLabels": {}, "a": "x"}),
        ] {
            assert!(Selector::from_value(&selector).is_err(), "{selector}");
        }
    }
}
