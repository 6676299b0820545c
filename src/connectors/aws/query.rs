//! The Query protocol: parameters as a form, one page of XML in return, and resending where that is safe.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use http::{Method, StatusCode};
use ring::rand::{SystemRandom, generate};
use serde_json::Value;

use super::endpoint::Endpoint;
use super::idempotency::{Token, is_read_only, token_parameter};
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

/// A request that is answered so has had no effect.
const THROTTLED: [&str; 9] = [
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
    /// The service has turned it down, and no earlier try can have taken effect.
    pub was_refused: bool,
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
        Ok(Self {
            endpoint,
            action: action.into(),
            version: version.into(),
            parameters: BTreeMap::new(),
            was_refused: false,
        })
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

    pub fn service(&self) -> &str {
        &self.endpoint.service
    }

    /// Gives the action a token if it takes one, and the rule has not.
    pub fn add_token<'t>(
        &mut self,
        token: impl FnOnce() -> Result<Token<'t>, CallError>,
    ) -> Result<Option<Token<'t>>, CallError> {
        let Some(parameter) = token_parameter(self.service(), &self.action).filter(|_| !self.has_token())
        else {
            return Ok(None);
        };
        token().map(|token| {
            self.set(parameter, &token.text);
            Some(token)
        })
    }

    fn has_token(&self) -> bool {
        let names = ["ClientToken", "ClientRequestToken"]
            .into_iter()
            .chain(token_parameter(self.service(), &self.action));
        names.filter_map(|name| self.parameters.get(name)).any(|token| !token.is_empty())
    }

    pub async fn send(&mut self, network: &Network, keys: &Keys, limit: usize) -> Result<Page, CallError> {
        let (mut pauses, may_repeat) = (PAUSES.into_iter(), is_read_only(&self.action) || self.has_token());
        let mut may_have_acted = false;
        loop {
            let request = self.request(keys, limit)?;
            let (status, outcome) = match request.clone().send(network).await {
                Ok(reply) => (Some(reply.status), self.read(reply).await),
                Err(error) => (None, Err(error)),
            };
            let error = match outcome {
                Ok(page) => return Ok(page),
                Err(error) => error,
            };
            let is_throttled =
                status == Some(StatusCode::TOO_MANY_REQUESTS) || THROTTLED.contains(&error.code.as_str());
            may_have_acted |= !is_throttled && !status.is_some_and(|status| status.is_client_error());
            self.was_refused = !may_have_acted && !is_throttled;
            match pauses.next().filter(|_| is_throttled || may_repeat && is_transient(status, &error)) {
                Some(pause) => tokio::time::sleep(jitter(pause)).await,
                None => return Err(redact(error, &request, Some(keys))),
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
    matches!(status.map(|status| status.as_u16()), Some(500 | 502..=504)) || error.code == "ConnectionFailed"
}

/// Keeps parents that were throttled together from returning together.
fn jitter(pause: Duration) -> Duration {
    let [random] = generate(&SystemRandom::new()).map_or([0_u8], |bytes| bytes.expose());
    pause.mul_f32(1.0 - f32::from(random) / 512.0)
}
