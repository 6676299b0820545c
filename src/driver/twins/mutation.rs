//! The mistakes that people make in rules and in the objects that rules look up. None knows what a rule is about.

use std::sync::LazyLock;

use fastrand::Rng;
use regex::Regex;
use serde_json::{Value, json};

use super::cluster::{Cluster, key_of};
use super::scene::Scene;

/// To change one of these is to consent to a loss.
const CONSENT: [&str; 6] = ["protect", "onDelete", "keepWhile", "retired", "maxReloadDeletions", "approved"];
/// These parts of a rule cannot lead to a loss, or would make it a rule about other objects.
const BESIDE_THE_POINT: [&str; 5] = ["status", "events", "message", "apiVersion", "kind"];
const OPPOSITES: [(&str, &str); 8] = [
    ("==", "!="),
    ("!=", "=="),
    (">=", "<"),
    (" > ", " < "),
    (" < ", " > "),
    ("&&", "||"),
    ("||", "&&"),
    ("!$", "$"),
];
/// Many mutations do not load, so this many are tried.
const TRIES: usize = 4;

/// Makes one mistake, or takes some back, and says what it did.
pub fn shake(cluster: &mut Cluster, scene: &Scene, rng: &mut Rng) -> Option<String> {
    if let (Some(original), 0) = (rng.choice(&scene.around), rng.u8(..4)) {
        return shake_lookup(cluster, original, rng);
    }
    let number = rng.usize(..cluster.texts.len());
    (0..TRIES).find_map(|_| {
        let (texts, name) = (&cluster.texts[number], &scene.rules[number]["metadata"]["name"]);
        let mut text = texts.last()?.clone();
        let what = match rng.u8(..10) {
            0..3 if texts.len() > 1 => {
                let earlier = if rng.bool() { 0 } else { rng.usize(..texts.len()) };
                text = texts[earlier].clone();
                format!("text {earlier} returns")
            }
            3 => add_step(&mut text["spec"], rng),
            _ => mutate(&mut text["spec"], rng)?,
        };
        cluster.edit_rule(number, text).map(|()| format!("rule {name}: {what}"))
    })
}

fn shake_lookup(cluster: &mut Cluster, original: &Value, rng: &mut Rng) -> Option<String> {
    let (server, key) = (&mut cluster.world.server, key_of(original));
    let field = rng.choice(original["data"].as_object()?.keys().collect::<Vec<_>>())?;
    let mut object = original.clone();
    match rng.u8(..4) {
        0 => return server.delete(&key).ok().map(|_| format!("{key} is deleted")),
        1 => object["data"][field] = "".into(),
        2 => object["data"][field] = mistype(original["data"][field].as_str()?, rng)?.into(),
        _ => {}
    }
    let what = format!("{key} has {:.80}", object["data"].to_string());
    server.put(object).ok().map(|_| what)
}

/// Lists a pointer to each value that may be mutated.
fn places(value: &Value, at: &str, found: &mut Vec<String>) {
    let inner: Vec<(String, &Value)> = match value {
        Value::Object(map) => map.iter().map(|(key, value)| (key.replace('/', "~1"), value)).collect(),
        Value::Array(list) => list.iter().enumerate().map(|(at, value)| (at.to_string(), value)).collect(),
        _ => Vec::new(),
    };
    for (key, value) in
        inner.iter().filter(|(key, _)| !CONSENT.iter().chain(&BESIDE_THE_POINT).any(|known| key == known))
    {
        // People edit tests, names and settings more often than the depths of a manifest.
        let weight = if at.matches('/').count() < 3 || key == "name" { 5 } else { 1 };
        found.extend(std::iter::repeat_n(format!("{at}/{key}"), weight));
        places(value, &format!("{at}/{key}"), found);
    }
}

fn mutate(spec: &mut Value, rng: &mut Rng) -> Option<String> {
    let mut found = Vec::new();
    places(spec, "", &mut found);
    let place = rng.choice(found)?;
    let value = spec.pointer_mut(&place)?;
    match value {
        Value::String(text) if rng.u8(..6) > 0 => *text = mistype(text, rng)?,
        Value::Bool(flag) => *flag = !*flag,
        Value::Number(_) => *value = 0.into(),
        _ => {
            let (outer, key) = place.rsplit_once('/')?;
            spec.pointer_mut(outer)?.as_object_mut()?.remove(&key.replace("~1", "/"));
            return Some(format!("{place} is dropped"));
        }
    }
    Some(format!("{place} is {:.200}", value.to_string()))
}

fn mistype(text: &str, rng: &mut Rng) -> Option<String> {
    static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\w+").unwrap());
    let operators = OPPOSITES
        .iter()
        .flat_map(|(from, to)| text.match_indices(from).map(|(at, _)| (at..at + from.len(), *to)));
    let (range, new) = match (rng.choice(operators.collect::<Vec<_>>()), rng.u8(..6)) {
        (Some((range, opposite)), 0..3) => (range, opposite.into()),
        (_, 3) => (0..text.len(), rng.choice(["10s", "", "true", "false"])?.into()),
        _ => {
            let word = rng.choice(WORD.find_iter(text).collect::<Vec<_>>())?;
            (word.range(), format!("{}x", word.as_str()))
        }
    };
    Some([&text[..range.start], &new, &text[range.end..]].concat())
}

fn add_step(spec: &mut Value, rng: &mut Rng) -> String {
    let when = rng.choice(["$.parent.metadata.name != 'scratch'", "inWindow('Mon-Sun 01:00-13:00 UTC')"]);
    let claim =
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "name": "{{parent.metadata.name}}-0"});
    let labels = json!({"order": "x", "state": "done"});
    let (section, step) = match rng.u8(..4) {
        0 => ("deletes", json!({"when": when, "target": "parent"})),
        1 => ("deletes", json!({"when": when, "target": claim})),
        2 => (
            "patches",
            json!({"target": "parent", "force": true, "fields": {"spec": {"disks": [], "zones": []}}}),
        ),
        _ => {
            let metadata = json!({"labels": labels, "annotations": {"example.com/ttl": "1s", "example.com/rotate-after": "10s"}});
            ("patches", json!({"target": "parent", "force": true, "fields": {"metadata": metadata}}))
        }
    };
    spec[section]["added"] = step.clone();
    format!("{section}.added is {step}")
}
