//! An HTTP request as connectors describe it, sent once through a guarded client, and its reply.

use std::error::Error;
use std::io;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use url::Url;

use super::CallError;
use super::net::{Network, host_port};
use super::tls::{self, Identity};

pub const REPLY_LIMIT: usize = 1 << 20;

/// This is not `Debug`, because the URL, headers and body may all hold credentials.
#[derive(Clone)]
pub struct Request<'a> {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// These PEM certificates are trusted in place of the system's.
    pub ca: Option<&'a str>,
    pub identity: Option<Identity<'a>>,
    /// The most bytes of body to accept.
    pub reply_limit: usize,
}

pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Reply {
    /// Makes the error for a status other than 2xx. It leaves out the body, which may echo a credential.
    pub fn status_error(&self) -> CallError {
        let (number, reason) = (self.status.as_u16(), self.status.canonical_reason().unwrap_or_default());
        let note = if self.status.is_redirection() { "; redirects are not followed" } else { "" };
        let message = format!("the server answered {number} {reason}");
        CallError::new(format!("Http{number}"), format!("{}{note}", message.trim_end()))
    }
}

/// Parses an `http` or `https` URL. The error names `field` and not the text, which may hold a password.
pub fn parse_url(field: &str, text: &str) -> Result<Url, CallError> {
    match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        Ok(_) => Err(CallError::invalid(format!("`{field}` must start with http:// or https://"))),
        Err(error) => Err(CallError::invalid(format!("`{field}` is not a URL: {error}"))),
    }
}

/// The value of an `Authorization` header.
pub fn basic_auth(username: &str, password: &str) -> String {
    format!("Basic {}", STANDARD.encode(format!("{username}:{password}")))
}

impl Request<'_> {
    pub fn new(method: Method, url: Url) -> Self {
        Self {
            method,
            url,
            headers: HeaderMap::new(),
            body: Bytes::new(),
            ca: None,
            identity: None,
            reply_limit: REPLY_LIMIT,
        }
    }

    pub fn set_header(&mut self, name: &str, value: &str) -> Result<(), CallError> {
        let name = HeaderName::try_from(name)
            .map_err(|_| CallError::invalid(format!("{name:?} is not a valid header name")))?;
        let value = HeaderValue::try_from(value).map_err(|_| {
            CallError::invalid(format!("the {name} header holds a line break or another control character"))
        })?;
        self.headers.insert(name, value);
        Ok(())
    }

    pub fn set_form(&mut self, pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) {
        let mut form = form_urlencoded::Serializer::new(String::new());
        for (name, value) in pairs {
            form.append_pair(name.as_ref(), value.as_ref());
        }
        self.body = form.finish().into();
        self.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded"));
    }

    /// Any status is a reply. The caller sets the deadline.
    pub async fn send(mut self, network: &Network) -> Result<Reply, CallError> {
        let (Some(host), Some(port)) = (self.url.host_str(), self.url.port_or_known_default()) else {
            return Err(CallError::invalid("the URL has no host"));
        };
        let (client, is_proxied) = network.client(&self)?;
        let peer = Peer { host: host.to_owned(), port, is_proxied };
        let limit = self.reply_limit;
        // Some servers answer 411 to an empty POST that gives no length.
        if matches!(self.method, Method::POST | Method::PUT | Method::PATCH) {
            self.headers.insert(CONTENT_LENGTH, self.body.len().into());
        }
        // reqwest moves a `user:password@` from the URL to a header, which one of ours then replaces.
        let message = client.request(self.method, self.url).headers(self.headers).body(self.body);

        let _slot = network.slot(&peer.host, port).await;
        let response = message.send().await.map_err(|error| peer.explain(&error))?;
        let (head, body) = http::Response::from(response).into_parts();
        let body = Limited::new(body, limit).collect().await.map_err(|error| {
            if error.is::<LengthLimitError>() {
                CallError::new("ReplyTooLarge", format!("the reply from {peer} exceeds {limit} bytes"))
            } else {
                peer.explain(&*error)
            }
        })?;
        Ok(Reply { status: head.status, headers: head.headers, body: body.to_bytes() })
    }
}

/// A message may say only this much of a URL, because its path or query can be a credential.
struct Peer {
    host: String,
    port: u16,
    is_proxied: bool,
}

impl std::fmt::Display for Peer {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&host_port(&self.host, self.port))
    }
}

impl Peer {
    /// Gives a failure its code. It never prints reqwest's own error, which quotes the URL.
    fn explain(&self, error: &(dyn Error + 'static)) -> CallError {
        let causes = || std::iter::successors(Some(error), |&error| error.source());
        if let Some(refusal) = causes().find_map(|cause| cause.downcast_ref::<CallError>()) {
            return refusal.clone();
        }
        let outer = error.downcast_ref::<reqwest::Error>();
        if outer.is_some_and(reqwest::Error::is_builder) {
            return CallError::invalid("the URL cannot be sent: it is too long, or not valid in HTTP");
        }
        let dial = causes()
            .find_map(|cause| cause.downcast_ref::<hyper_util::client::legacy::Error>())
            .filter(|cause| cause.is_connect());
        let io = causes().find_map(|cause| cause.downcast_ref::<io::Error>());
        let root = causes().filter(|cause| !cause.is::<reqwest::Error>()).last();
        let root = root.map_or_else(|| "it failed".to_owned(), ToString::to_string);
        let failed = |code, doing: &str| CallError::new(code, format!("{doing}: {root}"));

        let Some(dial) = dial else {
            let doing = format!("request to {self}");
            let is_garbled = causes().filter_map(|cause| cause.downcast_ref()).any(hyper::Error::is_parse);
            return match io {
                Some(cause) => CallError::io(&doing, cause),
                None => failed(if is_garbled { "InvalidReply" } else { "ConnectionFailed" }, &doing),
            };
        };
        let doing = format!("cannot connect to {self}");
        // A failure of TCP or of the tunnel comes in a type of its own, and only the handshake's comes bare.
        match (dial.source().and_then(|cause| cause.downcast_ref::<io::Error>()), io) {
            _ if outer.is_some_and(reqwest::Error::is_timeout) => failed("Timeout", &doing),
            (Some(handshake), _) => tls::handshake_failure(&self.host, handshake),
            _ if self.is_proxied => failed("ProxyFailed", &format!("the egress proxy gave no way to {self}")),
            (None, Some(cause)) => CallError::io(&doing, cause),
            (None, None) => failed("ConnectionFailed", &doing),
        }
    }
}
