//! Helpers for maps, which are always in key order.

use std::collections::HashSet;

use serde_json::{Map, Value};

use super::Body::{Glance, Pure, Select, Total};
use super::arguments::member;
use super::{Arguments, Helper, MANY, Outcome, Returns, helper};
use crate::expr::value::{as_text, merge};

#[rustfmt::skip]
pub(super) static HELPERS: &[Helper] = &[
    helper("dict key value…", (0, MANY), Returns::Map, "A map of these pairs, without those whose value is missing.", Total(dict)),
    helper("lookup container key…", (2, MANY), Returns::Any, "The value under these keys or indexes, one after another.", Select(lookup)),
    helper("hasKey map key", (2, 2), Returns::Boolean, "Whether the map has the key.", Glance(|given| Ok(given.map(0)?.contains_key(&*given.text(1)?).into()))),
    helper("keys map", (1, 1), Returns::TextList, "The keys, in order.", Pure(|given| Ok(given.map(0)?.keys().cloned().collect()))),
    helper("values map", (1, 1), Returns::List, "The values, in the order of their keys.", Pure(|given| Ok(given.map(0)?.values().cloned().collect()))),
    helper("pick map key…", (2, MANY), Returns::Map, "Only these keys. An argument may be a list of keys.", Pure(|given| filter(given, true))),
    helper("omit map key…", (2, MANY), Returns::Map, "All but these keys. An argument may be a list of keys.", Pure(|given| filter(given, false))),
    helper("merge map…", (1, MANY), Returns::Map, "The maps merged deeply, later ones winning. Missing ones are skipped.", Total(merge_all)),
];

fn dict(given: &Arguments) -> Outcome {
    let mut map = Map::new();
    for at in (0..given.len()).step_by(2) {
        let (key, value) = (given.text(at)?, given.get(at + 1));
        if !value.is_null() {
            map.insert(key.into_owned(), value.clone());
        }
    }
    Ok(map.into())
}

fn lookup<'a>(container: &'a Value, given: &Arguments) -> Result<Option<&'a Value>, String> {
    if !container.is_object() && !container.is_array() {
        return Err(given.wrong(0, "a map or a list"));
    }
    if let Some(at) = (1..given.len()).find(|&at| given.get(at).is_object() || given.get(at).is_array()) {
        return Err(given.wrong(at, "a key or an index"));
    }
    Ok(given.iter().skip(1).try_fold(container, member))
}

fn filter(given: &Arguments, keep: bool) -> Outcome {
    let named = given
        .iter()
        .skip(1)
        .flat_map(|keys| keys.as_array().map_or(std::slice::from_ref(keys), Vec::as_slice));
    let named: HashSet<_> = named.map(as_text).collect::<Option<_>>().ok_or("every key must be text")?;
    let entries = given.map(0)?.iter().filter(|(key, _)| named.contains(key.as_str()) == keep);
    Ok(entries.map(|(key, value)| (key.clone(), value.clone())).collect())
}

fn merge_all(given: &Arguments) -> Outcome {
    let mut merged = Value::Null;
    for at in (0..given.len()).filter(|&at| !given.get(at).is_null()) {
        merge(&mut merged, given.map(at)?.clone().into());
    }
    Ok(merged)
}
