//! An HTTP server that describes each request in its reply. The path `/status/N` sets the reply's status.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::frps::background::{LOOPBACK, Task, serve_json};

/// Stops when dropped.
pub struct Web {
    port: u16,
    requests: Arc<Mutex<Vec<Value>>>,
    _task: Task,
}

impl Web {
    pub fn start() -> Self {
        let requests = Arc::<Mutex<Vec<Value>>>::default();
        let record = requests.clone();
        let (task, port) = serve_json(move |head, body| {
            let request = json!({
                "method": head.method.as_str(),
                "target": head.uri.to_string(),
                "sentAs": head.headers.get("authorization").map(|value| value.to_str().unwrap()),
                "json": serde_json::from_slice::<Value>(body).ok(),
            });
            record.lock().push(request.clone());
            (head.uri.path().strip_prefix("/status/").map_or(200, |status| status.parse().unwrap()), request)
        });
        Self { port, requests, _task: task }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{LOOPBACK}:{}{path}", self.port)
    }

    /// Each as `{method, target, sentAs, json}`, where `sentAs` is the `Authorization` header.
    pub fn requests(&self) -> Vec<Value> {
        self.requests.lock().clone()
    }
}
