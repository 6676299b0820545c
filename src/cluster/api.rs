//! Single requests, each with a deadline, and their errors.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::Value;
use tokio::time::Instant;

use super::client::Client;
use super::coalesce::UnderWay;
use super::transport::Body;
use super::{Access, ApiStats, WriteFence};
use crate::object::{ApiError, ErrorClass, Kind, KindInfo, Name, hash_of, items};

/// Admission webhooks may take 30 seconds, and the server's own error says more than ours could.
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(35);
const THROTTLED_RETRIES: u32 = 3;
const REMEMBERED_WARNINGS: usize = 256;

pub(super) const JSON: &str = "application/json";
pub const APPLY: &str = "application/apply-patch+yaml";
pub const MERGE_PATCH: &str = "application/merge-patch+json";
pub const JSON_PATCH: &str = "application/json-patch+json";

/// What a request does, in the words of RBAC.
#[derive(Clone, Copy)]
pub(super) enum Verb {
    Get,
    List,
    Watch,
    Create,
    Patch,
    Delete,
}

impl Verb {
    fn name_and_method(self) -> (&'static str, Method) {
        match self {
            Self::Get => ("get", Method::GET),
            Self::List => ("list", Method::GET),
            Self::Watch => ("watch", Method::GET),
            Self::Create => ("create", Method::POST),
            Self::Patch => ("patch", Method::PATCH),
            Self::Delete => ("delete", Method::DELETE),
        }
    }
}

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

    pub(super) fn is_dry_run(&self) -> bool {
        self.0.split(['?', '&']).skip(1).any(|parameter| parameter == "dryRun=All")
    }

    pub fn dry_run_if(self, is_dry: bool) -> Self {
        self.with("dryRun", if is_dry { "All" } else { "" })
    }
}

#[derive(Clone)]
pub struct Api {
    client: Arc<Client>,
    fence: WriteFence,
    /// This gets the warnings in replies. With none, each goes to the log once.
    warnings: Option<Arc<Mutex<Vec<String>>>>,
}

impl Api {
    pub fn new(access: Access, fence: WriteFence) -> Self {
        Self { client: Arc::new(Client::new(access)), fence, warnings: None }
    }

    #[cfg(test)]
    pub(super) fn over(transport: super::transport::Transport) -> Self {
        Self { client: Arc::new(Client::over(transport)), fence: WriteFence::open(), warnings: None }
    }

    pub(super) fn stats(&self) -> &ApiStats {
        &self.client.access.stats
    }

    pub(super) fn collecting(&self, warnings: Arc<Mutex<Vec<String>>>) -> Self {
        Self { warnings: Some(warnings), ..self.clone() }
    }

    fn note_warnings(&self, response: &Response<Body>) {
        for header in response.headers().get_all(header::WARNING) {
            // It is written `299 - "text"`, with the escapes of JSON.
            let quoted = header.as_bytes().splitn(3, |&byte| byte == b' ').last().unwrap_or_default();
            let Ok(text) = serde_json::from_slice::<String>(quoted) else { continue };
            match &self.warnings {
                // A rule has such a name on purpose, to take over from another controller.
                _ if text.contains("prefer a domain-qualified finalizer name") => {}
                Some(heard) => heard.lock().push(text),
                None if is_new_warning(&text) => tracing::warn!(detail = text, "the API server warns"),
                None => {}
            }
        }
    }

    pub fn fence(&self) -> &WriteFence {
        &self.fence
    }

    pub async fn get(&self, url: &Url) -> Result<Bytes, ApiError> {
        self.exchange(Verb::Get, url, JSON, JSON, Bytes::new()).await
    }

    /// Returns the server's own time, so that a wrong clock on this machine misleads nobody.
    pub async fn now(&self) -> Result<jiff::Timestamp, ApiError> {
        let request = Request::get("/version").body(Bytes::new()).map_err(ApiError::internal)?;
        let response = within(REQUEST_TIMEOUT, self.client.send(&request)).await?;
        let date = response.headers().get(header::DATE).map_or(&[][..], |date| date.as_bytes());
        jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(date).map_err(ApiError::malformed)
    }

    pub async fn post(&self, url: &Url, body: &Value) -> Result<Bytes, ApiError> {
        self.exchange(Verb::Create, url, JSON, JSON, body.to_string().into()).await
    }

    pub async fn patch(
        &self,
        url: &Url,
        content_type: &str,
        body: &impl Serialize,
    ) -> Result<Bytes, ApiError> {
        let json = serde_json::to_string(body).map_err(ApiError::internal)?;
        let body = if content_type == APPLY { as_yaml(json) } else { json };
        self.exchange(Verb::Patch, url, JSON, content_type, body.into()).await
    }

    /// Creates an object of the engine's own, or conflicts. Unlike a POST, this can be allowed for one name only.
    pub async fn create(&self, url: &Url, mut object: Value) -> Result<Bytes, ApiError> {
        object["metadata"]["resourceVersion"] = "1".into();
        self.patch(&url.clone().with("fieldManager", "krule"), APPLY, &object).await
    }

    pub async fn delete(&self, url: &Url, options: &Value) -> Result<Bytes, ApiError> {
        self.exchange(Verb::Delete, url, JSON, JSON, options.to_string().into()).await
    }

    async fn exchange(
        &self,
        verb: Verb,
        url: &Url,
        accept: &str,
        content_type: &str,
        body: Bytes,
    ) -> Result<Bytes, ApiError> {
        let _counted = UnderWay::begin();
        within(REQUEST_TIMEOUT, async {
            collect(self.open(verb, url, accept, content_type, body).await?).await
        })
        .await
    }

    /// Sends a request, and gives the unread body of a successful reply.
    pub(super) async fn open(
        &self,
        verb: Verb,
        url: &Url,
        accept: &str,
        content_type: &str,
        body: Bytes,
    ) -> Result<Body, ApiError> {
        let (verb, method) = verb.name_and_method();
        let request = Request::builder().method(&method).uri(&url.0).header(header::ACCEPT, accept);
        let request = request.header(header::USER_AGENT, concat!("krule/", env!("CARGO_PKG_VERSION")));
        let request =
            request.header(header::CONTENT_TYPE, content_type).body(body).map_err(ApiError::internal)?;
        let mut tries = 0;
        loop {
            if method != Method::GET && !self.fence.admits(url) {
                return Err(ApiError::unavailable("this process is not the leader"));
            }
            let (started, outcome) = (Instant::now(), self.client.send(&request).await);
            let status = outcome.as_ref().ok().map(Response::status);
            self.stats().request(verb, status.map(|status| status.as_u16()), started.elapsed());
            let (error, pause) = match outcome {
                Ok(response) if response.status().is_success() => {
                    self.note_warnings(&response);
                    return Ok(response.into_body());
                }
                Ok(response) => {
                    let (code, pause) = (response.status().as_u16(), retry_after(&response));
                    let reply = collect(response.into_body()).await?;
                    (refusal(code, &serde_json::from_slice(&reply).unwrap_or_default()), pause)
                }
                Err(error) => (error, Duration::ZERO),
            };
            tries += 1;
            // Neither of these has had any effect, so it is safe to send a write again.
            match status {
                Some(StatusCode::TOO_MANY_REQUESTS) if tries <= THROTTLED_RETRIES => {
                    tokio::time::sleep(pause).await
                }
                _ if error.is_unauthorized() && tries == 1 => {}
                _ => return Err(error),
            }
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

pub(super) async fn next_chunk(body: &mut Body, patience: Duration) -> Result<Option<Bytes>, ApiError> {
    let frame = async { body.frame().await.transpose().map_err(|error| unreachable(&*error)) };
    Ok(within(patience, frame).await?.map(|frame| frame.into_data().unwrap_or_default()))
}

async fn collect(body: Body) -> Result<Bytes, ApiError> {
    Ok(body.collect().await.map_err(|error| unreachable(&*error))?.to_bytes())
}

pub(super) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, ApiError>>,
) -> Result<T, ApiError> {
    let late = |_| Err(ApiError::unavailable(format!("the API server was silent for {} s", limit.as_secs())));
    tokio::time::timeout(limit, work).await.unwrap_or_else(late)
}

/// The innermost cause is the one that says what went wrong.
fn innermost<'a>(error: &'a (dyn std::error::Error + 'static)) -> &'a (dyn std::error::Error + 'static) {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error)
}

pub(super) fn unreachable(error: &(dyn std::error::Error + 'static)) -> ApiError {
    ApiError::unavailable(format!("cannot reach the API server: {}", innermost(error)))
}

pub(super) fn unauthorized(cause: impl Into<tower::BoxError>) -> ApiError {
    let cause = cause.into();
    let outermost: &(dyn std::error::Error + 'static) = &*cause;
    let cause =
        if cause.is::<hyper_util::client::legacy::Error>() { innermost(outermost) } else { outermost };
    ApiError::unauthorized(format!("the credentials for the cluster do not work: {cause}"))
}

/// A whole fleet may draw the same warning, and the log needs it once.
pub fn is_new_warning(text: &str) -> bool {
    static LOGGED: Mutex<VecDeque<u64>> = Mutex::new(VecDeque::new());
    let (mut logged, hash) = (LOGGED.lock(), hash_of(text));
    let is_new = !logged.contains(&hash);
    if is_new {
        logged.truncate(REMEMBERED_WARNINGS - 1);
        logged.push_front(hash);
    }
    is_new
}

/// Reads a `Status`.
pub(super) fn refusal(code: u16, status: &Value) -> ApiError {
    if code == 401 {
        return unauthorized("the API server turns them down, and no others have been given");
    }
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
    if let Some(reason) = status["reason"].as_str().filter(|reason| {
        !reason.is_empty() && !matches!(class, ErrorClass::NotServed | ErrorClass::SchemaMismatch)
    }) {
        error.reason = reason.into();
    } else if code == 500 && class != ErrorClass::SchemaMismatch {
        error.reason = "InternalError".into();
    }
    error
}

pub(super) fn malformed(error: serde_json::Error) -> ApiError {
    // The error's own text may quote the reply.
    ApiError::malformed(format!(
        "the API server's reply is not the JSON expected ({:?} error)",
        error.classify()
    ))
}
