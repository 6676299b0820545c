//! The Query protocol: parameters as a form, one page of XML in return, and resending when throttled.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use http::{Method, StatusCode};
use ring::rand::{SystemRandom, generate};
use serde_json::Value;

use super::endpoint::Endpoint;
use super::keys::Keys;
use super::xml::Element;
use crate::connectors::CallError;
use crate::connectors::arguments::Argument;
use crate::connectors::net::Network;
use crate::connectors::request::{Reply, Request};

/// More XML than this is parsed on another thread, or it would stall other parents' passes.
const SMALL_REPLY_BYTES: usize = 64 << 10;

/// The longest pause before each resend. Jitter shortens it by up to half.
pub const PAUSES: [Duration; 3] =
    [Duration::from_millis(200), Duration::from_millis(400), Duration::from_millis(800)];

const TRANSIENT: [&str; 10] = [
    "ConnectionFailed",
    "EC2ThrottledException",
    "IDPCommunicationError",
    "PriorRequestNotComplete",
    "RequestLimitExceeded",
    "RequestThrottled",
    "Throttled",
    "ThrottledException",
    "Throttling",
    "ThrottlingException",
];

const SECRET_HEADERS: [&str; 2] = ["authorization", "x-amz-security-token"];
const SECRET_PARAMETERS: [&str; 2] = ["ExternalId", "WebIdentityToken"];

pub struct Query<'a> {
    endpoint: &'a Endpoint,
    action: String,
    version: String,
    parameters: BTreeMap<String, String>,
}

pub struct Page {
    pub content: Element,
    /// This is the length of the reply's body, in bytes.
    pub size: usize,
}

impl<'a> Query<'a> {
    pub fn new(endpoint: &'a Endpoint, action: &str, version: Option<&str>) -> Result<Self, CallError> {
        let version = version.or(endpoint.default_version()).ok_or_else(|| {
            CallError::invalid(format!("`version` is needed for the service `{}`", endpoint.service))
        })?;
        Ok(Self { endpoint, action: action.into(), version: version.into(), parameters: BTreeMap::new() })
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.parameters.insert(name.to_owned(), value.to_owned());
    }

    pub fn set_tree(&mut self, parameters: &Argument<'_>) -> Result<(), CallError> {
        for (name, argument) in parameters.entries()? {
            if matches!(name, "Action" | "Version") {
                return Err(argument.invalid("belongs beside `parameters`, in lower case"));
            }
            self.flatten(name, argument.value().unwrap_or(&Value::Null));
        }
        Ok(())
    }

    fn flatten(&mut self, name: &str, value: &Value) {
        let is_ec2 = self.endpoint.service == "ec2";
        match value {
            Value::Null => {}
            Value::String(text) => self.set(name, text),
            Value::Bool(_) | Value::Number(_) => self.set(name, &value.to_string()),
            Value::Object(map) => {
                map.iter().for_each(|(key, value)| self.flatten(&format!("{name}.{key}"), value))
            }
            // EC2 has no spelling for an empty list.
            Value::Array(list) if list.is_empty() && !is_ec2 => self.set(name, ""),
            Value::Array(list) => {
                let infix = if is_ec2 { "" } else { ".member" };
                for (number, value) in (1_usize..).zip(list.iter().filter(|value| !value.is_null())) {
                    self.flatten(&format!("{name}{infix}.{number}"), value);
                }
            }
        }
    }

    pub async fn send(&self, network: &Network, keys: &Keys, limit: usize) -> Result<Page, CallError> {
        let mut pauses = PAUSES.into_iter();
        loop {
            let request = self.request(keys, limit)?;
            let (status, outcome) = match request.clone().send(network).await {
                Ok(reply) => (Some(reply.status), self.read(reply).await),
                Err(error) => (None, Err(error)),
            };
            match (outcome, pauses.next()) {
                (Ok(page), _) => return Ok(page),
                (Err(error), Some(pause)) if is_transient(status, &error) => {
                    tokio::time::sleep(jitter(pause)).await;
                }
                (Err(error), _) => return Err(redact(error, &request, Some(keys))),
            }
        }
    }

    fn request(&self, keys: &Keys, limit: usize) -> Result<Request<'static>, CallError> {
        let mut request = Request::new(Method::POST, self.endpoint.url.clone());
        request.reply_limit = limit;
        let parameters = self.parameters.iter().map(|(name, value)| (name.as_str(), value));
        request
            .set_form([("Action", &self.action), ("Version", &self.version)].into_iter().chain(parameters));
        keys.sign(&mut request, self.endpoint, SystemTime::now())?;
        Ok(request)
    }

    async fn read(&self, reply: Reply) -> Result<Page, CallError> {
        let body = reply.body.clone();
        let invalid = |problem: &dyn std::fmt::Display| {
            CallError::new("InvalidReply", format!("the reply to {} {problem}", self.action))
        };
        let root = match body.len() {
            ..SMALL_REPLY_BYTES => Element::parse(&body),
            _ => tokio::task::spawn_blocking(move || Element::parse(&body))
                .await
                .map_err(|_| invalid(&"could not be parsed"))?,
        };
        if !reply.status.is_success() {
            return Err(root.ok().as_ref().and_then(service_error).unwrap_or_else(|| reply.status_error()));
        }
        let mut root = root.map_err(|problem| invalid(&problem))?;
        // Some proxy's "200 OK" page must not read as an empty list.
        if root.name != format!("{}Response", self.action) {
            return Err(service_error(&root).unwrap_or_else(|| invalid(&"is not that action's response")));
        }
        // These differ on every call, and so would anything that a rule made of them.
        root.take("requestId");
        root.take("ResponseMetadata");
        let content = root.take(&format!("{}Result", self.action)).unwrap_or(root);
        Ok(Page { content, size: reply.body.len() })
    }
}

/// AWS quotes a rejected request in its message, session token included.
pub fn redact(mut error: CallError, request: &Request<'_>, keys: Option<&Keys>) -> CallError {
    let headers = SECRET_HEADERS.iter().filter_map(|name| request.headers.get(*name)?.to_str().ok());
    let parameters = form_urlencoded::parse(&request.body)
        .filter_map(|(name, value)| SECRET_PARAMETERS.contains(&&*name).then_some(value));
    for secret in headers.chain(keys.map(Keys::secret)).map(Cow::from).chain(parameters) {
        // Replacing a dummy such as "test" would only garble the text.
        if secret.trim().len() >= 8 {
            error.message = error.message.replace(secret.trim(), "[redacted]");
        }
    }
    error
}

pub fn service_error(root: &Element) -> Option<CallError> {
    let error = root.child("Errors").unwrap_or(root).child("Error")?;
    let code = error.text_of("Code")?;
    Some(CallError::new(code, error.text_of("Message").unwrap_or(code)))
}

fn is_transient(status: Option<StatusCode>, error: &CallError) -> bool {
    matches!(status.map(|status| status.as_u16()), Some(429 | 500 | 502..=504))
        || TRANSIENT.contains(&error.code.as_str())
}

/// Keeps parents that were throttled together from returning together.
fn jitter(pause: Duration) -> Duration {
    let [random] = generate(&SystemRandom::new()).map_or([0_u8], |bytes| bytes.expose());
    pause.mul_f32(1.0 - f32::from(random) / 512.0)
}
