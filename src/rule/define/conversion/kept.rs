//! Keeps in an annotation what a conversion and its way back would lose.
//!
//! For each version that the object has been converted from, a *note* has the fields that came back differently: what each
//! `was`, and what the way back `gave`. A field is restored only if the way back still gives the same, so an edit that has
//! been made meanwhile wins.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Map, Value, json};

use super::{ENVELOPE, body_of};
use crate::expr::equal;
use crate::object::items;
use crate::object::tracking::KEPT_ANNOTATION;
use crate::rule::define::values::{field_of, identity_in, prune};

const MAX_PIECES: usize = 200;

/// Takes the notes off an object. Anybody may have written the annotation, so one that is not ours counts as empty.
pub fn take(object: &mut Value) -> Map<String, Value> {
    let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) else { return Map::new() };
    let annotations = metadata.get_mut("annotations").and_then(Value::as_object_mut);
    let Some(text) = annotations.and_then(|annotations| annotations.remove(KEPT_ANNOTATION)) else {
        return Map::new();
    };
    metadata.retain(|key, value| key != "annotations" || *value != json!({}));
    text.as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

pub fn put(object: &mut Value, notes: Map<String, Value>) {
    if !notes.is_empty() {
        let annotation =
            json!({"metadata": {"annotations": {KEPT_ANNOTATION: Value::from(notes).to_string()}}});
        crate::expr::merge(object, annotation);
    }
}

/// There is none if nothing came back differently.
pub fn note(was: &Value, gave: &Value) -> Option<Value> {
    (!equal(was, gave)).then(|| json!({"was": unlike(was, gave), "gave": unlike(gave, was)}))
}

/// Returns the part of a value that the other lacks, or has differently. A list counts whole.
fn unlike(value: &Value, other: &Value) -> Value {
    let (Some(fields), Some(others)) = (value.as_object(), other.as_object()) else { return value.clone() };
    let differing =
        fields.iter().filter(|(key, value)| !others.get(*key).is_some_and(|other| equal(value, other)));
    differing.map(|(key, value)| (key.clone(), unlike(value, &other[key]))).collect()
}

/// A note never reaches the envelope, nor a field that the schema lacks.
pub fn restored(note: &Value, object: &Value, schema: &Value) -> Value {
    let [was, gave] = ["was", "gave"].map(|key| body_of(&note[key]));
    let mut restored = merged(schema, Some(&gave), Some(&was), Some(body_of(object))).unwrap_or_default();
    prune(schema, &mut restored);
    ENVELOPE.into_iter().for_each(|key| restored[key] = object[key].clone());
    restored
}

/// Splits a note into one for each field of `spec` and `status`. Each costs a conversion, so only so many are given.
pub fn pieces(note: &Value) -> impl Iterator<Item = Value> {
    let names = |top: &'static str| {
        let fields = ["was", "gave"]
            .into_iter()
            .filter_map(move |side| note[side][top].as_object())
            .flat_map(Map::keys);
        BTreeSet::from_iter(fields).into_iter().map(move |name| (top, name))
    };
    names("spec").chain(names("status")).take(MAX_PIECES).map(|(top, name)| {
        let side = |side: &str| json!({top: Map::from_iter(note[side][top].get(name).map(|it| (name.clone(), it.clone())))});
        json!({"was": side("was"), "gave": side("gave")})
    })
}

/// Makes in `now` the change that leads from `gave` to `was`, wherever `now` is still as `gave`.
fn merged(schema: &Value, gave: Option<&Value>, was: Option<&Value>, now: Option<Value>) -> Option<Value> {
    let is_map = |value: Option<&Value>| value.is_some_and(Value::is_object);
    let is_unedited = match (gave, &now) {
        (Some(gave), Some(now)) => equal(gave, now),
        (gave, now) => gave.is_none() && now.is_none(),
    };
    match (gave, was, now) {
        _ if is_unedited && !(is_map(gave) && is_map(was)) => was.cloned(),
        (_, Some(Value::Object(before)), Some(Value::Object(mut map)))
            if gave.is_none_or(Value::is_object) =>
        {
            let given = gave.and_then(Value::as_object);
            for name in BTreeSet::from_iter(before.keys().chain(given.into_iter().flat_map(Map::keys))) {
                let (gave, now) = (given.and_then(|given| given.get(name)), map.remove(name));
                let value = merged(field_of(schema, name), gave, before.get(name), now);
                map.extend(value.map(|value| (name.clone(), value)));
            }
            Some(map.into())
        }
        (Some(gave @ Value::Array(_)), Some(was), Some(Value::Array(list)))
            if items(gave).len() == items(was).len() =>
        {
            let places = namesakes(schema, items(gave), &list);
            let item = |(item, at): (Value, Option<usize>)| match at {
                Some(at) => merged(&schema["items"], gave.get(at), was.get(at), Some(item)),
                None => Some(item),
            };
            Some(list.into_iter().zip(places).filter_map(item).collect())
        }
        (.., now) => now,
    }
}

/// Tells an item, at its place in a list, from the others. Null tells nothing.
type Identity<'a> = &'a dyn Fn(usize, &Value) -> Value;

/// Finds for each item of an edited list where it stood before: by its whole value, by its key, or else by its place.
fn namesakes(schema: &Value, before: &[Value], now: &[Value]) -> Vec<Option<usize>> {
    let has_keys = schema["x-kubernetes-list-map-keys"].is_array();
    let key = |item: &Value| if has_keys { identity_in(schema, item) } else { item["name"].clone() };
    // Items that have keys, and differ in them, are different items wherever they stand.
    let place =
        |at: usize, item: &Value| (before.len() == now.len() && key(item).is_null()).then_some(at).into();
    let ways: [Identity; 3] = [&|_, item| item.clone(), &|_, item| key(item), &place];
    let (mut places, mut is_taken) = (vec![None; now.len()], vec![false; before.len()]);
    for identity in ways {
        let mut free: HashMap<Value, Vec<usize>> = HashMap::new();
        for (at, item) in before.iter().enumerate().rev().filter(|(at, _)| !is_taken[*at]) {
            free.entry(identity(at, item)).or_default().push(at);
        }
        free.remove(&Value::Null);
        for ((at, item), place) in
            now.iter().enumerate().zip(&mut places).filter(|(_, place)| place.is_none())
        {
            *place = free.get_mut(&identity(at, item)).and_then(Vec::pop);
            place.iter().for_each(|at| is_taken[*at] = true);
        }
    }
    places
}
