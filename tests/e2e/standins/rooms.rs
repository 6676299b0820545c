//! A REST service that makes a new room for every POST, so that a repeated call shows.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::frps::background::{LOOPBACK, Task, serve_json};

#[derive(Default)]
struct State {
    rooms: Vec<Value>,
    made: usize,
    /// The next POSTs answer with these statuses. A 5xx has made its room all the same.
    mishaps: Vec<u16>,
}

/// Stops when dropped. A POST with an `Idempotency-Key` that it has seen gives the same room again.
pub struct Rooms {
    pub url: String,
    state: Arc<Mutex<State>>,
    _task: Task,
}

impl Rooms {
    pub fn start() -> Self {
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        let (task, port) = serve_json(move |head, body| {
            let (mut state, last) = (shared.lock(), head.uri.path().rsplit('/').next().unwrap());
            let is_it = |room: &Value| room["id"] == last || room["tag"] == last;
            match (head.method.as_str(), state.rooms.iter().position(is_it)) {
                ("POST", _) => {
                    let (status, key) = (
                        state.mishaps.pop().unwrap_or(201),
                        json!(head.headers.get("idempotency-key").map(|key| key.to_str().unwrap())),
                    );
                    let known = state.rooms.iter().find(|room| !key.is_null() && room["key"] == key).cloned();
                    let mut room: Value = serde_json::from_slice(body).unwrap();
                    if known.is_none() && !(400..500).contains(&status) {
                        state.made += 1;
                        (room["id"], room["key"]) = (format!("r{}", state.made).into(), key);
                        (room["pin"], room["unread"]) =
                            (format!("pin-of-r{}", state.made).into(), "never-read".into());
                        state.rooms.push(room.clone());
                    }
                    (status, if status == 201 { known.unwrap_or(room) } else { json!({}) })
                }
                ("DELETE", Some(at)) => (200, state.rooms.remove(at)),
                (_, Some(at)) => (200, state.rooms[at].clone()),
                ("GET", None) if last == "none" => (200, json!([])),
                (_, None) => (404, json!({})),
            }
        });
        Self { url: format!("http://{LOOPBACK}:{port}/rooms"), state, _task: task }
    }

    pub fn answer_next_with(&self, status: u16) {
        self.state.lock().mishaps.push(status);
    }

    pub fn mishaps_left(&self) -> usize {
        self.state.lock().mishaps.len()
    }

    pub fn ids(&self) -> Vec<String> {
        self.state.lock().rooms.iter().map(|room| room["id"].as_str().unwrap().into()).collect()
    }

    pub fn clear(&self) {
        self.state.lock().rooms.clear();
    }
}
