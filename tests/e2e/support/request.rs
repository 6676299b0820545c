//! A request as the proxy recorded it.

use std::fmt;
use std::time::Instant;

use serde_json::Value;

#[derive(Clone)]
pub struct Request {
    pub method: String,
    pub path: String,
    /// Decoded, as in `labelSelector=a=b&watch=true`.
    pub query: String,
    pub headers: http::HeaderMap,
    /// Null if it had none.
    pub body: Value,
    /// What the API server or a fault answered. None until then, and after a reset that came first.
    pub status: Option<u16>,
    /// The size of the answer, or of a watch's events so far.
    pub reply_bytes: usize,
    pub at: Instant,
    pub(super) parameters: Vec<(String, String)>,
}

impl Request {
    pub(super) fn new(head: &http::request::Parts, body: &[u8]) -> Self {
        let query = head.uri.query().unwrap_or_default().as_bytes();
        let parameters: Vec<_> = form_urlencoded::parse(query).into_owned().collect();
        let text = || Value::String(String::from_utf8_lossy(body).into());
        Self {
            method: head.method.to_string(),
            path: head.uri.path().into(),
            query: parameters
                .iter()
                .map(|(name, value)| format!("{name}={value}"))
                .collect::<Vec<_>>()
                .join("&"),
            headers: head.headers.clone(),
            body: if body.is_empty() {
                Value::Null
            } else {
                serde_json::from_slice(body).unwrap_or_else(|_| text())
            },
            status: None,
            reply_bytes: 0,
            at: Instant::now(),
            parameters,
        }
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters.iter().find(|(each, _)| each == name).map(|(_, value)| value.as_str())
    }

    pub fn is_watch(&self) -> bool {
        matches!(self.parameter("watch"), Some("true" | "1"))
    }

    /// Anything but a GET or a dry run.
    pub fn is_write(&self) -> bool {
        self.method != "GET" && self.parameter("dryRun").is_none() && self.body["dryRun"].is_null()
    }

    pub fn is_for_record(&self) -> bool {
        self.query.contains("krule.dev/record")
            || ["/controllerrevisions/krule-rule-", "/secrets/krule-key-"]
                .iter()
                .any(|name| self.path.contains(name))
    }

    /// `verb` is an HTTP method, where `GET` leaves out watches; or `WATCH`, `WRITE` or `*`.
    /// `target` is any part of `PATH?QUERY`, so a final `?` marks the end of the path.
    pub fn is(&self, verb: &str, target: &str) -> bool {
        let verb_fits = match verb {
            "*" => true,
            "WRITE" => self.is_write(),
            "WATCH" => self.is_watch(),
            "GET" | "POST" | "PUT" | "PATCH" | "DELETE" => self.method == verb && !self.is_watch(),
            _ => panic!("{verb} is no verb that the proxy knows"),
        };
        verb_fits && format!("{}?{}", self.path, self.query).contains(target)
    }
}

impl fmt::Display for Request {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let status = self.status.map_or("no answer".into(), |status| status.to_string());
        write!(out, "{} {}?{} -> {status}", self.method, self.path, self.query)
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.body.is_null() { write!(out, "{self}") } else { write!(out, "{self} {}", self.body) }
    }
}
