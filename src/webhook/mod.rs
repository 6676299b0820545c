//! Serves the conversions of defined kinds to the API server.
//!
//! It knows nothing of rules. Each CRD declares its own conversions, so a replica can answer before it has loaded anything, and
//! after the rule has gone. A CRD's path here has a hash of its definition, so a changed CRD is read again at its first request.

mod authority;
mod review;

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::*;
use http::{Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tracing::warn;

use crate::cluster::{Api, Url, is_new_warning};
use crate::lifecycle::crd::CRDS;
use crate::object::{ApiError, ErrorClass, Name, depth};
use crate::rule::define::conversion::Converter;
use authority::Authority;

const PREFIX: &str = "/convert/";
/// The API server sends a whole list at once if its client has asked for no pages.
const MAX_REVIEW_BYTES: usize = 256 << 20;
/// A larger review is converted on another thread, so that passes go on meanwhile.
const INLINE_BYTES: usize = 64 << 10;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// A CRD that is edited by hand keeps its path, and is read again after this time.
const LIFETIME: Duration = Duration::from_secs(60);
/// Anybody who can connect can name a CRD that has not been read.
const MAX_READS: usize = 4;

/// Where the API server finds the webhook.
#[derive(Clone)]
pub enum Address {
    Service(Name),
    Url(url::Url),
}

#[derive(Clone)]
pub struct Options {
    pub listen: SocketAddr,
    /// With none, the API server connects to `listen` itself.
    pub address: Option<Address>,
    /// This Secret holds the certificate authority.
    pub secret: Name,
}

pub struct Webhook {
    api: Api,
    /// This is a CRD's `clientConfig`, without a path or a certificate.
    address: Value,
    authority: Authority,
    /// This has the paths that have been asked for lately, each with the time at which its CRD was read.
    converters: Mutex<HashMap<String, (Arc<Converter>, Instant)>>,
    reads: Semaphore,
}

pub fn path(crd: &str, hash: &str) -> String {
    format!("{PREFIX}{crd}/{hash}")
}

/// Returns the path in a CRD's `clientConfig`, if that names the webhook of some krule.
pub fn path_in(config: &Value) -> Option<&str> {
    let whole = config["service"]["path"].as_str().or(config["url"].as_str())?;
    Some(&whole[whole.rfind(PREFIX)?..])
}

pub fn with_path(config: &Value, path: &str) -> Value {
    let mut changed = config.clone();
    match config["url"].as_str() {
        Some(url) => {
            changed["url"] =
                [url.strip_suffix(path_in(config).unwrap_or("")).unwrap_or(url), path].concat().into()
        }
        None => changed["service"]["path"] = path.into(),
    }
    changed
}

impl Webhook {
    /// `bound` is the address that its listener has got.
    pub fn new(options: Options, bound: SocketAddr, api: Api) -> Arc<Self> {
        let (host, address) = match options.address {
            Some(Address::Service(service)) => (
                format!("{}.{}.svc", service.name(), service.namespace()),
                json!({"service": {"namespace": service.namespace(), "name": service.name(), "port": bound.port()}}),
            ),
            Some(Address::Url(url)) => (
                url.host_str().unwrap_or_default().trim_matches(['[', ']']).into(),
                json!({"url": url.as_str().trim_end_matches('/')}),
            ),
            None => (bound.ip().to_string(), json!({"url": format!("https://{bound}")})),
        };
        let authority = Authority::new(api.clone(), options.secret, host);
        Arc::new(Self {
            api,
            address,
            authority,
            converters: Mutex::default(),
            reads: Semaphore::new(MAX_READS),
        })
    }

    pub fn is_at(&self, config: &Value) -> bool {
        let (ours, theirs) = (with_path(&self.address, ""), with_path(config, ""));
        ours["url"] == theirs["url"] && ours["service"] == theirs["service"]
    }

    /// With `may_write`, it stores the certificate authority first, if there is none.
    pub async fn client_config(&self, path: &str, may_write: bool) -> Result<Value, ApiError> {
        let mut config = with_path(&self.address, path);
        if may_write {
            config["caBundle"] = BASE64_STANDARD.encode(self.authority.certificate().await?).into();
        }
        Ok(config)
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => _ = tokio::spawn(self.clone().converse(stream)),
                Err(_) => sleep(Duration::from_millis(100)).await,
            }
        }
    }

    async fn converse(self: Arc<Self>, stream: TcpStream) -> Option<()> {
        stream.set_nodelay(true).ok()?;
        let config =
            self.authority.server_config().await.inspect_err(|error| complain(&error.message)).ok()??;
        let stream = timeout(HANDSHAKE_TIMEOUT, TlsAcceptor::from(config).accept(stream)).await.ok()?.ok()?;
        let service = service_fn(|request| async {
            let (status, body) =
                self.respond(request).await.map_or_else(|refusal| refusal, |body| (StatusCode::OK, body));
            let mut response = Response::new(body);
            *response.status_mut() = status;
            let content_type = if status == StatusCode::OK { "application/json" } else { "text/plain" };
            response
                .headers_mut()
                .insert(header::CONTENT_TYPE, header::HeaderValue::from_static(content_type));
            Ok::<_, Infallible>(response)
        });
        // The API server closes its idle connections itself. One that we closed first could take a request with it.
        let mut server = http1::Builder::new();
        server.timer(TokioTimer::new()).header_read_timeout(Duration::from_secs(120));
        server.serve_connection(TokioIo::new(stream), service).await.ok()
    }

    async fn respond(&self, request: Request<Incoming>) -> Result<String, (StatusCode, String)> {
        let converter =
            self.converter(request.uri().path()).await.map_err(|cause| (StatusCode::BAD_REQUEST, cause))?;
        let body = Limited::new(request.into_body(), MAX_REVIEW_BYTES).collect().await;
        let body = body.map_err(|error| (StatusCode::PAYLOAD_TOO_LARGE, error.to_string()))?.to_bytes();
        let reply = match body.len() > INLINE_BYTES {
            true => {
                tokio::task::spawn_blocking(move || review::answer(&converter, &body)).await.ok().flatten()
            }
            false => review::answer(&converter, &body),
        };
        reply.ok_or((StatusCode::BAD_REQUEST, "this is not a ConversionReview".into()))
    }

    async fn converter(&self, path: &str) -> Result<Arc<Converter>, String> {
        let path = path.rfind(PREFIX).map_or("", |at| &path[at..]);
        let known = || self.converters.lock().get(path).cloned();
        let fresh =
            || known().filter(|(_, since)| since.elapsed() < LIFETIME).map(|(converter, _)| converter);
        if let Some(converter) = fresh() {
            return Ok(converter);
        }
        let _turn = self.reads.acquire().await;
        if let Some(converter) = fresh() {
            return Ok(converter);
        }
        // An API server that has yet to hear of a change still asks for the path before.
        let converter =
            self.read(path).await.or_else(|cause| known().map(|(converter, _)| converter).ok_or(cause))?;
        let mut converters = self.converters.lock();
        converters.retain(|_, (_, since)| since.elapsed() < LIFETIME * 60);
        converters.insert(path.into(), (converter.clone(), Instant::now()));
        Ok(converter)
    }

    async fn read(&self, path: &str) -> Result<Arc<Converter>, String> {
        const UNKNOWN: &str = "no CRD names this path";
        let name = path.strip_prefix(PREFIX).and_then(|rest| rest.split_once('/')).map(|(name, _)| name);
        let name = name.filter(|name| Name::is_segment(name)).ok_or(UNKNOWN)?;
        let reply = self.api.get(&Url::path(CRDS).join(name)).await.map_err(|error| match error.class {
            ErrorClass::NotFound => UNKNOWN.into(),
            _ => format!("krule cannot read the CRD: {}", error.reason),
        })?;
        let crd = depth::parse_bounded(&reply).map_err(|error| error.to_string())?;
        if path_in(&crd["spec"]["conversion"]["webhook"]["clientConfig"]) != Some(path) {
            return Err(UNKNOWN.into());
        }
        let converter = Converter::of_crd(&crd)
            .map_err(|cause| format!("the conversions of {name} are damaged: {cause}"));
        converter.inspect_err(|error| complain(error)).map(Arc::new)
    }
}

/// The API server asks again and again, so each trouble is logged once.
fn complain(error: &str) {
    if is_new_warning(error) {
        warn!(error, "cannot convert");
    }
}
