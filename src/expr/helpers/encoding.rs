//! Helpers that encode, decode and hash.

use std::cell::RefCell;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use serde_json::Value;

use super::Body::Pure;
use super::{Arguments, Helper, Outcome, Returns, helper};
use crate::expr::value::weight;
use crate::yaml;

#[rustfmt::skip]
pub(super) static HELPERS: &[Helper] = &[
    helper("b64enc text", (1, 1), Returns::Text, "In standard base64.", Pure(|given| Ok(STANDARD.encode(given.text(0)?.as_bytes()).into()))),
    helper("b64dec text", (1, 1), Returns::Text, "The UTF-8 text that standard base64 encodes.", Pure(b64dec)),
    helper("urlEncode text", (1, 1), Returns::Text, "Percent-encoded, for one path segment or query value.", Pure(url_encode)),
    helper("toJson value", (1, 1), Returns::Text, "As JSON on one line, with sorted keys.", Pure(|given| Ok(given.get(0).to_string().into()))),
    helper("fromJson text", (1, 1), Returns::Any, "The value that JSON text holds.", Pure(from_json)).costing(|given| 4 * super::walk(given)),
    helper("toYaml value", (1, 1), Returns::Text, "As YAML, with sorted keys and a final line break.", Pure(|given| Ok(yaml::to_string(given.get(0)).into()))).costing(|given| 32 * super::walk(given)),
    helper("fromYaml text", (1, 1), Returns::Any, "The value that one YAML document holds.", Pure(from_yaml)).costing(yaml_cost),
    helper("isYaml text", (1, 1), Returns::Boolean, "Whether `fromYaml` can read the text.", Pure(|given| Ok(parse_yaml(given, &given.text(0)?).is_ok().into()))).costing(yaml_cost),
    helper("sha256 value", (1, 1), Returns::Text, "The SHA-256 of text, or of the JSON of a list or a map, in hexadecimal.", Pure(sha256)).costing(|given| 2 * super::walk(given)),
    helper("adler32 text", (1, 1), Returns::Integer, "The Adler-32 checksum, as a number.", Pure(|given| Ok(adler2::adler32_slice(given.text(0)?.as_bytes()).into()))),
    helper("shorten name [bytes]", (1, 2), Returns::Text, "The name if it fits in that many bytes (or 63); or else its start, `-` and 8 digits of its SHA-256.", Pure(shorten_name)),
];

const HASH_DIGITS: usize = 8;
const REMEMBERED_BYTES: usize = 64 << 10;
const YAML_BYTE_WORK: usize = 2;
const ALIAS_NODE_WORK: usize = 10;
/// Only a parse tells what aliases cost. This much is charged first, so that the parse is not done inline.
const ALIAS_DEPOSIT: usize = 64_000;
const LABEL_BYTES: usize = 63;

pub fn sha256_hex(bytes: &[u8]) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, bytes);
    let digits = digest.as_ref().iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits.filter_map(|digit| char::from_digit(digit.into(), 16)).collect()
}

/// Returns a name of at most `max` bytes. One that is too long ends in a hash of the whole, so that two stay
/// distinct. Names made this way persist in clusters: the form must never change.
pub fn shorten(name: &str, max: usize) -> String {
    if name.len() <= max {
        return name.to_owned();
    }
    let hash = &sha256_hex(name.as_bytes())[..HASH_DIGITS.min(max)];
    let start = &name[..name.floor_char_boundary(max.saturating_sub(HASH_DIGITS + 1))];
    match start.trim_end_matches(['-', '.', '_']) {
        "" => hash.to_owned(),
        start => format!("{start}-{hash}"),
    }
}

fn shorten_name(given: &Arguments) -> Outcome {
    let max = if given.len() > 1 { given.count(1)? } else { LABEL_BYTES };
    Ok(shorten(&given.text(0)?, max).into())
}

fn sha256(given: &Arguments) -> Outcome {
    let text = given.text(0).unwrap_or_else(|_| given.get(0).to_string().into());
    Ok(sha256_hex(text.as_bytes()).into())
}

fn b64dec(given: &Arguments) -> Outcome {
    let text: String = given.text(0)?.split_ascii_whitespace().collect();
    let bytes = STANDARD_NO_PAD.decode(text.trim_end_matches('=')).map_err(|_| "the text is not base64")?;
    Ok(String::from_utf8(bytes).map_err(|_| "the decoded bytes are not UTF-8 text")?.into())
}

fn url_encode(given: &Arguments) -> Outcome {
    // A form's `+` would stay a plus sign in a path.
    let encoded: String = form_urlencoded::byte_serialize(given.text(0)?.as_bytes()).collect();
    Ok(encoded.replace('+', "%20").replace('*', "%2A").replace("%7E", "~").into())
}

fn yaml_cost(given: &Arguments) -> usize {
    let text = given.get(0).as_str().unwrap_or_default();
    text.len() * YAML_BYTE_WORK + if text.contains('&') && text.contains('*') { ALIAS_DEPOSIT } else { 0 }
}

fn parse_yaml(given: &Arguments, text: &str) -> Outcome {
    let mut copied = 0;
    let value = yaml::from_str_counting(text, &mut copied);
    given.charge(copied * ALIAS_NODE_WORK);
    value
}

/// Every parent of a rule tends to read the same configuration, so the last small text is remembered.
fn from_yaml(given: &Arguments) -> Outcome {
    thread_local!(static LAST: RefCell<Option<(String, Value)>> = const { RefCell::new(None) });
    let text = given.text(0)?;
    LAST.with_borrow_mut(|last| match last {
        Some((known, value)) if *known == text => Ok(value.clone()),
        _ => parse_yaml(given, &text).inspect(|value| {
            *last =
                (text.len() + weight(value) <= REMEMBERED_BYTES).then(|| (text.to_string(), value.clone()));
        }),
    })
}

fn from_json(given: &Arguments) -> Outcome {
    serde_json::from_str::<Value>(&given.text(0)?)
        .map_err(|error| format!("invalid JSON on line {}, column {}", error.line(), error.column()))
}
