//! Helpers for text. Those that can multiply its size check that first.

use std::net::IpAddr;

use regex::Regex;
use regex_syntax::ast::parse::Parser;
use serde_json::Value;

use super::Body::{Glance, Pattern, Pure};
use super::arguments::afford;
use super::{Arguments, Helper, MANY, Outcome, Returns, helper};
use crate::expr::value::{NODE_BYTES, as_text, describe, equal};

#[rustfmt::skip]
pub(super) static HELPERS: &[Helper] = &[
    helper("concat a b…", (1, MANY), Returns::Any, "Texts, or lists, end to end.", Pure(concat)),
    helper("string value", (1, 1), Returns::Text, "A number or a boolean as text.", Pure(|given| Ok(given.text(0)?.into()))),
    helper("len value", (1, 1), Returns::Integer, "The bytes of text, the elements of a list or the keys of a map.", Glance(len)),
    helper("upper text", (1, 1), Returns::Text, "In upper case.", Pure(|given| Ok(given.text(0)?.to_uppercase().into()))),
    helper("lower text", (1, 1), Returns::Text, "In lower case.", Pure(|given| Ok(given.text(0)?.to_lowercase().into()))),
    helper("trim text", (1, 1), Returns::Text, "Without white space at either end.", Pure(|given| Ok(given.text(0)?.trim().into()))),
    helper("trimPrefix text prefix", (2, 2), Returns::Text, "Without that start, if it is there.", Pure(|given| pair(given, |text, start| text.strip_prefix(start).unwrap_or(text).into()))),
    helper("trimSuffix text suffix", (2, 2), Returns::Text, "Without that end, if it is there.", Pure(|given| pair(given, |text, end| text.strip_suffix(end).unwrap_or(text).into()))),
    helper("startsWith text prefix", (2, 2), Returns::Boolean, "Whether the text starts so.", Pure(|given| pair(given, |text, start| text.starts_with(start).into()))),
    helper("endsWith text suffix", (2, 2), Returns::Boolean, "Whether the text ends so.", Pure(|given| pair(given, |text, end| text.ends_with(end).into()))),
    helper("isIP text", (1, 1), Returns::Boolean, "Whether the text is an IPv4 or IPv6 address.", Pure(|given| Ok(given.text(0)?.parse::<IpAddr>().is_ok().into()))),
    helper("contains whole part", (2, 2), Returns::Boolean, "Whether text holds that text, or a list that element.", Pure(contains)).costing(super::search),
    helper("replace text old new", (3, 3), Returns::Text, "With every `old` replaced.", Pure(replace)),
    helper("split text separator", (2, 2), Returns::TextList, "The list of parts. Empty text gives `[]`.", Pure(split)),
    helper("words text", (1, 1), Returns::TextList, "The parts between commas and white space, as in a list that somebody has typed.", Pure(words)),
    helper("join list separator", (2, 2), Returns::Text, "The elements as one text.", Pure(join)),
    helper("truncate text bytes", (2, 2), Returns::Text, "At most that many bytes, never ending inside a character.", Pure(truncate)),
    helper("quote text", (1, 1), Returns::Text, "In double quotes, escaped as in JSON.", Pure(|given| Ok(Value::from(given.text(0)?).to_string().into()))),
    helper("indent text spaces", (2, 2), Returns::Text, "With that many spaces before each line that is not empty.", Pure(indent)),
    helper("isRegex text", (1, 1), Returns::Boolean, "Whether the text has the syntax of a regular expression.", Pure(|given| Ok(Parser::new().parse(&given.text(0)?).is_ok().into()))).costing(|given| 16 * super::walk(given)),
    helper("matches text regex", (2, 2), Returns::Boolean, "Whether the expression matches any part of the text.", Pattern(|given, regex| Ok(regex.is_match(&given.text(0)?).into()))),
    helper("regexFind text regex", (2, 2), Returns::Text, "The first match's first group, or all of it if there is no group. Missing if there is no match.", Pattern(regex_find)),
    helper("regexReplace text regex new", (3, 3), Returns::Text, "With every match replaced. `${1}` in `new` is the first group.", Pattern(regex_replace)),
];

fn pair(given: &Arguments, run: fn(&str, &str) -> Value) -> Outcome {
    Ok(run(&given.text(0)?, &given.text(1)?))
}

fn concat(given: &Arguments) -> Outcome {
    if given.get(0).is_array() {
        let lists = (0..given.len()).map(|at| given.list(at)).collect::<Result<Vec<_>, _>>()?;
        return Ok(lists.concat().into());
    }
    Ok((0..given.len()).map(|at| given.text(at)).collect::<Result<String, _>>()?.into())
}

fn len(given: &Arguments) -> Outcome {
    match given.get(0) {
        Value::String(text) => Ok(text.len().into()),
        Value::Array(items) => Ok(items.len().into()),
        Value::Object(map) => Ok(map.len().into()),
        _ => Err(given.wrong(0, "text, a list or a map")),
    }
}

fn contains(given: &Arguments) -> Outcome {
    match given.get(0) {
        Value::Array(items) => Ok(items.iter().any(|item| equal(item, given.get(1))).into()),
        Value::String(text) => Ok(text.contains(&*given.text(1)?).into()),
        _ => Err(given.wrong(0, "text or a list")),
    }
}

fn replace(given: &Arguments) -> Outcome {
    let (text, old, new) = (given.text(0)?, given.text(1)?, given.text(2)?);
    afford(text.matches(&*old).count(), new.len())?;
    Ok(text.replace(&*old, &new).into())
}

fn words(given: &Arguments) -> Outcome {
    let text = given.text(0)?;
    let parts = text.split(|letter: char| letter == ',' || letter.is_whitespace());
    let parts = parts.filter(|part| !part.is_empty());
    afford(parts.clone().count(), NODE_BYTES)?;
    Ok(parts.collect())
}

fn split(given: &Arguments) -> Outcome {
    let (text, separator) = (given.text(0)?, given.text(1)?);
    afford(text.matches(&*separator).count(), NODE_BYTES)?;
    if text.is_empty() || separator.is_empty() {
        return Ok(text.chars().map(String::from).collect());
    }
    Ok(text.split(&*separator).collect())
}

fn join(given: &Arguments) -> Outcome {
    let (items, separator) = (given.list(0)?, given.text(1)?);
    afford(items.len(), separator.len())?;
    let text = |item| as_text(item).ok_or_else(|| format!("an element is {}, not text", describe(item)));
    Ok(items.iter().map(text).collect::<Result<Vec<_>, _>>()?.join(&separator).into())
}

fn truncate(given: &Arguments) -> Outcome {
    let text = given.text(0)?;
    Ok(text[..text.floor_char_boundary(given.count(1)?)].into())
}

fn indent(given: &Arguments) -> Outcome {
    let (text, spaces) = (given.text(0)?, given.count(1)?);
    afford(text.lines().count() + 1, spaces)?;
    let margin = " ".repeat(spaces);
    let lines = text.split_inclusive('\n').flat_map(|line| [if line == "\n" { "" } else { &margin }, line]);
    Ok(lines.collect::<String>().into())
}

fn regex_find(given: &Arguments, regex: &Regex) -> Outcome {
    let text = given.text(0)?;
    let group = usize::from(regex.captures_len() > 1);
    Ok(regex.captures(&text).and_then(|groups| groups.get(group)).map(|found| found.as_str()).into())
}

fn regex_replace(given: &Arguments, regex: &Regex) -> Outcome {
    let (text, new) = (given.text(0)?, given.text(2)?);
    // Each `$` can copy a whole match, and the matches together are no longer than the text.
    afford(new.matches('$').count(), text.len())?;
    afford(regex.find_iter(&text).count(), new.len())?;
    Ok(regex.replace_all(&text, &*new).into())
}
