//! Helpers for lists.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashSet};

use serde_json::Value;

use super::Body::{Glance, Pure, Select, Total};
use super::{Arguments, Helper, MANY, Outcome, Returns, helper};
use crate::expr::MAX_ELEMENTS;
use crate::expr::value::{as_text, describe, element, equal, order};

#[rustfmt::skip]
pub(super) static HELPERS: &[Helper] = &[
    helper("list value…", (0, MANY), Returns::List, "A list of the arguments that are not missing.", Total(|given| Ok(given.iter().filter(|value| !value.is_null()).cloned().collect()))),
    helper("range [start] end", (1, 2), Returns::List, "The integers from `start` (or 0) up to but not including `end`.", Pure(range)),
    helper("first list", (1, 1), Returns::Element, "The first element. Missing if there is none.", Select(|list, given| end(list, given, 0))),
    helper("last list", (1, 1), Returns::Element, "The last element. Missing if there is none.", Select(|list, given| end(list, given, -1))),
    helper("slice list start [end]", (2, 3), Returns::Any, "The elements, or the characters of text, from `start` up to `end`. Negative counts from the end.", Glance(slice)),
    helper("sort list [path]", (1, 2), Returns::Subject, "Texts or numbers in order; or elements in the order of a field, those without it first.", Pure(sort)),
    helper("reverse list", (1, 1), Returns::Subject, "Last to first.", Pure(|given| Ok(given.list(0)?.iter().rev().cloned().collect()))),
    helper("unique list", (1, 1), Returns::Subject, "Without repeats, keeping the first of each.", Pure(unique)).costing(super::walk),
    helper("flatten list", (1, 1), Returns::List, "With the elements of inner lists in their place, at any depth.", Pure(flatten)),
    helper("compact list", (1, 1), Returns::List, "Without null and `\"\"`.", Pure(compact)),
    helper("pluck list path", (2, 2), Returns::List, "That field of each element that has it.", Pure(pluck)),
    helper("where list path value", (3, 3), Returns::Subject, "The elements whose field equals the value.", Pure(select_where)).costing(super::search),
    helper("groupBy list path", (2, 2), Returns::Map, "A map from each value of the field to the list of elements that have it.", Pure(group_by)),
    helper("indexBy list path", (2, 2), Returns::Map, "A map from each value of the field to the last element that has it.", Pure(index_by)),
];

fn range(given: &Arguments) -> Outcome {
    let (start, end) =
        if given.len() == 1 { (0, given.integer(0)?) } else { (given.integer(0)?, given.integer(1)?) };
    if end.saturating_sub(start) > MAX_ELEMENTS as i64 {
        return Err(format!("the range has more than {MAX_ELEMENTS} elements"));
    }
    Ok((start..end).collect())
}

fn end<'a>(list: &'a Value, given: &Arguments, index: i64) -> Result<Option<&'a Value>, String> {
    Ok(element(list.as_array().ok_or_else(|| given.wrong(0, "a list"))?, index))
}

fn slice(given: &Arguments) -> Outcome {
    let (start, end) = (given.integer(1)?, if given.len() > 2 { given.integer(2)? } else { i64::MAX });
    let place = |index: i64, length: usize| {
        let distance = usize::try_from(index.unsigned_abs()).unwrap_or(usize::MAX);
        if index < 0 { length.saturating_sub(distance) } else { distance }
    };
    match given.get(0) {
        Value::Array(items) => {
            Ok(items.iter().take(place(end, items.len())).skip(place(start, items.len())).cloned().collect())
        }
        Value::String(text) => {
            let length = text.chars().count();
            Ok(text.chars().take(place(end, length)).skip(place(start, length)).collect::<String>().into())
        }
        _ => Err(given.wrong(0, "a list or text")),
    }
}

fn sort(given: &Arguments) -> Outcome {
    let field = if given.len() > 1 { Some(given.field(1)?) } else { None };
    let keyed = given.list(0)?.iter().map(|item| (field.as_ref().map_or(item, |field| field.of(item)), item));
    let (absent, mut present): (Vec<_>, Vec<_>) = keyed.partition(|(key, _)| key.is_null());
    if !present.iter().all(|(key, _)| key.is_string()) && !present.iter().all(|(key, _)| key.is_number()) {
        return Err("the values to sort by must be all text or all numbers".to_owned());
    }
    present.sort_by(|(left, _), (right, _)| order(left, right).unwrap_or(Ordering::Equal));
    Ok(absent.into_iter().chain(present).map(|(_, item)| item.clone()).collect())
}

fn unique(given: &Arguments) -> Outcome {
    let mut seen = HashSet::new();
    Ok(given.list(0)?.iter().filter(|item| seen.insert(*item)).cloned().collect())
}

fn flatten(given: &Arguments) -> Outcome {
    fn gather(items: &[Value], flat: &mut Vec<Value>) {
        for item in items {
            match item {
                Value::Array(inner) => gather(inner, flat),
                _ => flat.push(item.clone()),
            }
        }
    }
    let mut flat = Vec::new();
    gather(given.list(0)?, &mut flat);
    Ok(flat.into())
}

fn compact(given: &Arguments) -> Outcome {
    Ok(given.list(0)?.iter().filter(|item| !item.is_null() && item.as_str() != Some("")).cloned().collect())
}

fn pluck(given: &Arguments) -> Outcome {
    let field = given.field(1)?;
    Ok(given.list(0)?.iter().map(|item| field.of(item)).filter(|value| !value.is_null()).cloned().collect())
}

fn select_where(given: &Arguments) -> Outcome {
    let field = given.field(1)?;
    Ok(given.list(0)?.iter().filter(|item| equal(field.of(item), given.get(2))).cloned().collect())
}

fn groups<'a>(given: &Arguments<'a>) -> Result<BTreeMap<String, Vec<&'a Value>>, String> {
    let field = given.field(1)?;
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (key, item) in
        given.list(0)?.iter().map(|item| (field.of(item), item)).filter(|(key, _)| !key.is_null())
    {
        let key = as_text(key).ok_or_else(|| format!("an element's field is {}, not text", describe(key)))?;
        groups.entry(key.into_owned()).or_default().push(item);
    }
    Ok(groups)
}

fn group_by(given: &Arguments) -> Outcome {
    Ok(groups(given)?
        .into_iter()
        .map(|(key, items)| (key, items.into_iter().cloned().collect::<Value>()))
        .collect())
}

fn index_by(given: &Arguments) -> Outcome {
    Ok(groups(given)?.into_iter().filter_map(|(key, mut items)| Some((key, items.pop()?.clone()))).collect())
}
