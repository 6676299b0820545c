//! Single requests, each with a deadline, and their errors.

use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use serde::Serialize;
use serde_json::Value;
use tower::ServiceExt;

use super::WriteFence;
use super::client::{Body, Client};
use super::coalesce::UnderWay;
use crate::object::{ApiError, ErrorClass, Kind, KindInfo, Name, items};

/// Admission webhooks may take 30 seconds, and the server's own error says more than ours could.
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(35);
const THROTTLED_RETRIES: u32 = 3;

pub(super) const JSON: &str = "application/json";
pub const APPLY: &str = "application/apply-patch+yaml";
pub const MERGE_PATCH: &str = "application/merge-patch+json";
pub const JSON_PATCH: &str = "application/json-patch+json";

#[derive(Clone, Debug)]
pub struct Url(String);

impl Url {
    pub fn path(path: &str) -> Self {
        Self(path.into())
    }

    pub fn group(kind: &Kind) -> Self {
        Self(format!("/{}/{}", if kind.group().is_empty() { "api" } else { "apis" }, kind.api_version()))
    }

    /// An empty namespace is the whole cluster.
    pub fn collection(kind: &Kind, info: &KindInfo, namespace: &str) -> Self {
        let group = Self::group(kind);
        if namespace.is_empty() { group } else { group.join("namespaces").join(namespace) }.join(&info.plural)
    }

    pub fn object(kind: &Kind, info: &KindInfo, name: &Name) -> Self {
        Self::collection(kind, info, name.namespace()).join(name.name())
    }

    pub fn join(mut self, segment: &str) -> Self {
        self.0.push('/');
        self.0.extend(
            form_urlencoded::byte_serialize(segment.as_bytes())
                .map(|part| if part == "+" { "%20" } else { part }),
        );
        self
    }

    /// An empty value adds nothing.
    pub fn with(mut self, name: &str, value: &str) -> Self {
        if !value.is_empty() {
            self.0.push(if self.0.contains('?') { '&' } else { '?' });
            self.0.extend([name, "="].into_iter().chain(form_urlencoded::byte_serialize(value.as_bytes())));
        }
        self
    }
}

#[derive(Clone)]
pub struct Api {
    client: Client,
    fence: WriteFence,
}

impl Api {
    pub fn new(config: kube::Config, fence: WriteFence) -> Result<Self, ApiError> {
        Ok(Self { client: super::client::connect(config).map_err(|error| transport(&error))?, fence })
    }

    pub fn fence(&self) -> &WriteFence {
        &self.fence
    }

    pub async fn get(&self, url: &Url) -> Result<Bytes, ApiError> {
        self.exchange(Method::GET, url, JSON, JSON, Bytes::new()).await
    }

    pub async fn post(&self, url: &Url, body: &Value) -> Result<Bytes, ApiError> {
        self.exchange(Method::POST, url, JSON, JSON, body.to_string().into()).await
    }

    pub async fn patch(
        &self,
        url: &Url,
        content_type: &str,
        body: &impl Serialize,
    ) -> Result<Bytes, ApiError> {
        let json = serde_json::to_string(body).map_err(ApiError::unavailable)?;
        let body = if content_type == APPLY { as_yaml(json) } else { json };
        self.exchange(Method::PATCH, url, JSON, content_type, body.into()).await
    }

    /// Creates an object of the engine's own, or conflicts. Unlike a POST, this can be allowed for one name only.
    pub async fn create(&self, url: &Url, mut object: Value) -> Result<Bytes, ApiError> {
        object["metadata"]["resourceVersion"] = "1".into();
        self.patch(&url.clone().with("fieldManager", "krule"), APPLY, &object).await
    }

    pub async fn delete(&self, url: &Url, options: &Value) -> Result<Bytes, ApiError> {
        self.exchange(Method::DELETE, url, JSON, JSON, options.to_string().into()).await
    }

    async fn exchange(
        &self,
        method: Method,
        url: &Url,
        accept: &str,
        content_type: &str,
        body: Bytes,
    ) -> Result<Bytes, ApiError> {
        let _counted = UnderWay::begin();
        within(REQUEST_TIMEOUT, async {
            collect(self.open(method, url, accept, content_type, body).await?).await
        })
        .await
    }

    /// Sends a request, and gives the unread body of a successful reply.
    pub(super) async fn open(
        &self,
        method: Method,
        url: &Url,
        accept: &str,
        content_type: &str,
        body: Bytes,
    ) -> Result<Body, ApiError> {
        let mut tries = 0;
        loop {
            if method != Method::GET && !self.fence.is_open() {
                return Err(ApiError::unavailable("this process is not the leader"));
            }
            let request = Request::builder().method(&method).uri(&url.0).header(header::ACCEPT, accept);
            let request = request.header(header::USER_AGENT, concat!("krule/", env!("CARGO_PKG_VERSION")));
            let request = request.header(header::CONTENT_TYPE, content_type).body(body.clone().into());
            let sending = self.client.clone().oneshot(request.map_err(ApiError::unavailable)?);
            let response = sending.await.map_err(|error| transport(&*error))?;
            let status = response.status();
            if status.is_success() {
                return Ok(response.into_body());
            }
            let pause = retry_after(&response);
            let reply = collect(response.into_body()).await?;
            tries += 1;
            if status != StatusCode::TOO_MANY_REQUESTS || tries > THROTTLED_RETRIES {
                return Err(refusal(status.as_u16(), &serde_json::from_slice(&reply).unwrap_or_default()));
            }
            tokio::time::sleep(pause).await;
        }
    }
}

/// The server reads an apply as YAML, which refuses some characters that JSON leaves bare and folds others
/// into spaces. They can only stand inside strings, where both languages take the same escape.
fn as_yaml(json: String) -> String {
    let is_unsafe =
        |c| matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    if json.is_ascii() && !json.contains('\u{7f}') {
        return json;
    }
    json.chars().map(|c| if is_unsafe(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() }).collect()
}

fn retry_after(response: &Response<Body>) -> Duration {
    let seconds =
        response.headers().get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    seconds.map_or(Duration::from_millis(200), |seconds: u64| Duration::from_secs(seconds.min(5)))
}

async fn collect(body: Body) -> Result<Bytes, ApiError> {
    Ok(body.collect().await.map_err(|error| transport(&*error))?.to_bytes())
}

pub(super) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, ApiError>>,
) -> Result<T, ApiError> {
    let late = |_| Err(ApiError::unavailable(format!("the API server was silent for {} s", limit.as_secs())));
    tokio::time::timeout(limit, work).await.unwrap_or_else(late)
}

/// The innermost cause is the one that says what went wrong.
pub(super) fn transport(error: &(dyn std::error::Error + 'static)) -> ApiError {
    let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    ApiError::unavailable(format!("cannot reach the API server: {cause}"))
}

/// Reads a `Status`.
pub(super) fn refusal(code: u16, status: &Value) -> ApiError {
    let causes = items(&status["details"]["causes"]);
    let fields: Vec<String> =
        causes.iter().filter_map(|cause| cause["field"].as_str()).map(Into::into).collect();
    let class = match code {
        404 if status["details"]["name"].is_string() => ErrorClass::NotFound,
        404 => ErrorClass::NotServed,
        409 => ErrorClass::Conflict,
        422 if fields.iter().any(|field| field == "metadata.uid") => ErrorClass::Conflict,
        410 => ErrorClass::Expired,
        // A server whose storage was restored is behind the version that we saw.
        _ if causes.iter().any(|cause| cause["reason"] == "ResourceVersionTooLarge") => ErrorClass::Expired,
        403 if causes.iter().any(|cause| cause["reason"] == "NamespaceTerminating") => {
            ErrorClass::NamespaceTerminating
        }
        403 => ErrorClass::Forbidden,
        400 | 413 | 422 => ErrorClass::Invalid,
        // The server reports this as its own error, with nothing but the text to tell it by.
        500 if status["message"].as_str().is_some_and(|text| text.contains("typed patch object")) => {
            ErrorClass::SchemaMismatch
        }
        _ => ErrorClass::Unavailable,
    };
    let message =
        status["message"].as_str().map_or_else(|| format!("the API server answered {code}"), Into::into);
    let mut error = ApiError { fields, ..ApiError::new(class, message) };
    if let Some(reason) =
        status["reason"].as_str().filter(|reason| !reason.is_empty() && class != ErrorClass::NotServed)
    {
        error.reason = reason.into();
    } else if code == 500 {
        error.reason = "InternalError".into();
    }
    error
}

pub(super) fn malformed(error: serde_json::Error) -> ApiError {
    // The error's own text may quote the reply.
    ApiError::unavailable(format!(
        "the API server's reply is not the JSON expected ({:?} error)",
        error.classify()
    ))
}
