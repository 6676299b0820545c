//! The service that the rule calls once for each parent and class, and what must hold of it.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::model::parent_key;
use super::promises::{Evidence, ensure};
use crate::driver::backend::server::Server;
use crate::object::{Object, parent_record};
use crate::plan::{Aside, Call, Reply};

pub const CALLS: &str = r#"calls:
    room:
      when: $.parent.spec.dim
      http: {url: "http://rooms", json: {of: "{{vars.name}}", class: "{{once.key}}", tag: "{{once.idempotencyKey}}"}}
      timeout: 1s
      once:
        key: "{{parent.spec.class}}"
        find: {http: {url: "http://rooms", query: {tag: "{{once.idempotencyKey}}"}}}
        undo: {http: {method: DELETE, url: "http://rooms", query: {id: "{{self.result.body.id}}"}}}"#;

/// Every request to book makes a further room.
#[derive(Default)]
pub struct Rooms {
    rooms: Vec<Value>,
    made: usize,
    /// These parents have been warned that something is left behind.
    pub warned: HashSet<String>,
}

fn class(parent: &Object) -> &Value {
    &parent.value()["spec"]["class"]
}

impl Rooms {
    pub fn answer(&mut self, call: &Call, evidence: &Evidence) -> Result<Reply, String> {
        let (query, found) =
            (&call.arguments["query"], |room: &Value| Reply::Succeeded(json!({"body": room})));
        let Some((aside, _)) = &call.aside else {
            let mut room = call.arguments["json"].clone();
            let is_same = |other: &Value| other["of"] == room["of"] && other["class"] == room["class"];
            let is_excused = room["of"].as_str().is_some_and(|name| self.warned.contains(name));
            ensure(is_excused || !self.rooms.iter().any(is_same), || {
                format!("once: {room} was booked twice")
            })?;
            self.made += 1;
            room["id"] = self.made.into();
            self.rooms.push(room.clone());
            return Ok(found(&room));
        };
        let Some(at) =
            self.rooms.iter().position(|room| room["tag"] == query["tag"] || room["id"] == query["id"])
        else {
            return Ok(Reply::Failed { code: "Http404".into(), message: String::new(), result: None });
        };
        if *aside == Aside::Find {
            return Ok(found(&self.rooms[at]));
        }
        let room = self.rooms.remove(at);
        let is_asked_for =
            evidence.parents.iter().any(|parent| parent.is_deleting() || *class(parent) != room["class"]);
        ensure(is_asked_for, || format!("loss: {room} was given up without proof")).map(|()| found(&room))
    }

    /// With `is_booking`, the rule has its call now.
    pub fn check_converged(&self, server: &Server, is_booking: bool) -> Result<(), String> {
        for name in ["a", "b"] {
            let parent = server.get(&parent_key(name));
            if parent.is_some_and(|parent| parent.value()["spec"]["invalid"] == true) {
                continue;
            }
            let (wanted, others): (Vec<_>, Vec<_>) = (self.rooms.iter().filter(|room| room["of"] == name))
                .partition(|room| parent.is_some_and(|parent| *class(parent) == room["class"]));
            ensure(others.is_empty() || self.warned.contains(name), || {
                format!("once: {others:?} is left in silence")
            })?;
            let is_due = is_booking && parent.is_some_and(|parent| parent.value()["spec"]["dim"] == true);
            ensure(!is_due || !wanted.is_empty(), || format!("once: {name} has no room"))?;
        }
        let has_parents = ["a", "b"].iter().any(|name| server.get(&parent_key(name)).is_some());
        let record = server.objects().find(|object| parent_record::is_key(&object.key()));
        ensure(has_parents || record.is_none(), || format!("{record:?} has outlived its parent"))
    }
}
