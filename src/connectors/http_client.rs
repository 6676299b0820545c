//! One guarded HTTP/1.1 exchange on a connection of its own. It follows no redirect and uses no proxy,
//! since either would lead somewhere that the guard has not seen.

use std::error::Error;
use std::io;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, HOST, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncRead, AsyncWrite};
use url::{Position, Url};

use super::CallError;
use super::net::{Network, TcpOptions, host_port};
use super::tls::{self, Identity, Trust};

pub const REPLY_LIMIT: usize = 1 << 20;

/// Not `Debug`: the URL, headers and body may all hold credentials.
#[derive(Clone)]
pub struct Request<'a> {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub trust: Trust<'a>,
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
    /// The error for a status other than 2xx. It leaves out the body, which may echo a credential.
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
            trust: Trust::System,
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
        let host = host.to_owned();
        let peer = host_port(&host, port);
        let message = self.take_message()?;
        let config = (self.url.scheme() == "https").then(|| tls::client_config(self.trust, self.identity));
        let config = config.transpose()?;

        let _slot = network.slot(&host, port).await;
        let stream = network.dial(&host, port, TcpOptions::default()).await?;
        let reply = match config {
            Some(config) => {
                exchange(tls::handshake(config, &host, stream).await?, message, self.reply_limit).await
            }
            None => exchange(stream, message, self.reply_limit).await,
        };
        reply.map_err(|error| explain(&*error, &peer, self.reply_limit))
    }

    fn take_message(&mut self) -> Result<http::Request<Full<Bytes>>, CallError> {
        let url = self.url.clone();
        if !self.headers.contains_key(HOST) {
            self.set_header(HOST.as_str(), &url[Position::BeforeHost..Position::AfterPort])?;
        }
        if !self.headers.contains_key(AUTHORIZATION) && (url.username() != "" || url.password().is_some()) {
            let [username, password] = [url.username(), url.password().unwrap_or_default()]
                .map(|text| percent_decode_str(text).decode_utf8_lossy());
            self.set_header(AUTHORIZATION.as_str(), &basic_auth(&username, &password))?;
        }
        // Some servers answer 411 to an empty POST that gives no length.
        if matches!(self.method, Method::POST | Method::PUT | Method::PATCH) {
            self.headers.insert(CONTENT_LENGTH, self.body.len().into());
        }
        let agent = HeaderValue::from_static(concat!("krule/", env!("CARGO_PKG_VERSION")));
        self.headers.entry(USER_AGENT).or_insert(agent);

        let mut message = http::Request::builder()
            .method(self.method.clone())
            .uri(&url[Position::BeforePath..Position::AfterQuery])
            .body(Full::new(std::mem::take(&mut self.body)))
            .map_err(|error| CallError::invalid(format!("the URL cannot be sent: {error}")))?;
        *message.headers_mut() = std::mem::take(&mut self.headers);
        Ok(message)
    }
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    message: http::Request<Full<Bytes>>,
    limit: usize,
) -> Result<Reply, Box<dyn Error + Send + Sync>> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let reply = async {
        let (head, body) = sender.send_request(message).await?.into_parts();
        let body = Limited::new(body, limit).collect().await?.to_bytes();
        Ok(Reply { status: head.status, headers: head.headers, body })
    };
    // Driven here and not in a task, so that a deadline closes the socket too.
    tokio::pin!(reply);
    tokio::select! {
        reply = &mut reply => reply,
        closed = connection => match (reply.await, closed) {
            (Err(_), Err(cause)) => Err(cause.into()),
            (reply, _) => reply,
        },
    }
}

/// Names the peer only: a URL's path or query can be a credential.
fn explain(error: &(dyn Error + 'static), peer: &str, limit: usize) -> CallError {
    if error.is::<LengthLimitError>() {
        return CallError::new("ReplyTooLarge", format!("the reply from {peer} exceeds {limit} bytes"));
    }
    let doing = format!("request to {peer}");
    let mut causes = std::iter::successors(Some(error), |&error| error.source());
    if let Some(cause) = causes.find_map(|cause| cause.downcast_ref::<io::Error>()) {
        return CallError::io(&doing, cause);
    }
    let is_garbled = error.downcast_ref::<hyper::Error>().is_some_and(hyper::Error::is_parse);
    CallError::new(if is_garbled { "InvalidReply" } else { "ConnectionFailed" }, format!("{doing}: {error}"))
}
