//! Sends requests to the API server, and loads the credentials again when they stop working.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, HeaderValue};
use http::{Request, Response, StatusCode};
use parking_lot::Mutex;
use tokio::time::Instant;
use tower::{BoxError, ServiceExt};

use super::Access;
use super::api::{unauthorized, unreachable};
use super::single_flight::SingleFlight;
use super::transport::{self, Body, Transport};
use crate::object::ApiError;

/// A reload may run an exec plugin, so a burst of refusals shares the outcome of one.
const RELOAD_GAP: Duration = Duration::from_secs(1);
const TOKEN_FILE_LIFETIME: Duration = Duration::from_secs(60);

pub struct Client {
    pub access: Access,
    state: Mutex<State>,
}

struct State {
    /// There is none until the credentials have first been loaded without a fault.
    connection: Option<Arc<Connection>>,
    last_reload: Option<(Instant, Result<(), ApiError>)>,
    reloading: SingleFlight<Result<Arc<Connection>, ApiError>>,
}

struct Connection {
    transport: Transport,
    /// kube would send this file's final newline, and prefer a stale `token` to it.
    token_file: Option<(String, Mutex<(Instant, HeaderValue)>)>,
}

fn read_token(file: &str) -> Option<HeaderValue> {
    let mut header =
        HeaderValue::try_from(format!("Bearer {}", std::fs::read_to_string(file).ok()?.trim())).ok()?;
    header.set_sensitive(true);
    Some(header)
}

impl Connection {
    fn open(access: &Access) -> Result<Arc<Self>, BoxError> {
        let mut config = access.client_config();
        let token_file = config.auth_info.token_file.clone();
        let token_file = token_file
            .and_then(|file| read_token(&file).map(|token| (file, Mutex::new((Instant::now(), token)))));
        if token_file.is_some() {
            (config.auth_info.token, config.auth_info.token_file, config.auth_info.exec) = (None, None, None);
        }
        Ok(Arc::new(Self { transport: transport::connect(config)?, token_file }))
    }

    async fn send(&self, request: &Request<Bytes>) -> Result<Response<Body>, BoxError> {
        let mut request = request.clone().map(Into::into);
        if let Some((file, known)) = &self.token_file {
            let (read_at, token) = &mut *known.lock();
            if read_at.elapsed() > TOKEN_FILE_LIFETIME {
                (*read_at, *token) = (Instant::now(), read_token(file).unwrap_or_else(|| token.clone()));
            }
            request.headers_mut().insert(AUTHORIZATION, token.clone());
        }
        self.transport.clone().oneshot(request).await
    }
}

impl Client {
    /// A fault in the credentials is reported by each request, since it may be mended later.
    pub fn new(access: Access) -> Self {
        let connection = Connection::open(&access).ok();
        let state = State { connection, last_reload: None, reloading: SingleFlight::default() };
        Self { access, state: Mutex::new(state) }
    }

    #[cfg(test)]
    pub fn over(transport: Transport) -> Self {
        let connection = Some(Arc::new(Connection { transport, token_file: None }));
        let state = State { connection, last_reload: None, reloading: SingleFlight::default() };
        Self { access: Access::nowhere(), state: Mutex::new(state) }
    }

    /// An error that [is unauthorized](ApiError::is_unauthorized) means that the request did nothing, and that
    /// the next one has the credentials as they now are.
    pub async fn send(&self, request: &Request<Bytes>) -> Result<Response<Body>, ApiError> {
        let connection = self.state.lock().connection.clone();
        let Some(connection) = connection else {
            Box::pin(self.reload(None)).await?;
            return Err(unauthorized("they have only just been loaded"));
        };
        let outcome = connection.send(request).await;
        let is_refused = match &outcome {
            Ok(response) => response.status() == StatusCode::UNAUTHORIZED,
            Err(error) => is_about_credentials(&**error),
        };
        if is_refused {
            Box::pin(self.reload(Some(&connection))).await?;
        }
        outcome.map_err(|error| if is_refused { unauthorized(error) } else { unreachable(&*error) })
    }

    async fn reload(&self, refused: Option<&Arc<Connection>>) -> Result<(), ApiError> {
        let reloading = {
            let mut state = self.state.lock();
            match &state.last_reload {
                _ if state.connection.as_ref().map(Arc::as_ptr) != refused.map(Arc::as_ptr) => return Ok(()),
                Some((at, outcome)) if at.elapsed() < RELOAD_GAP => return outcome.clone(),
                _ => {}
            }
            let access = self.access.clone();
            state.reloading.join(async {
                let opened = tokio::task::spawn_blocking(move || Connection::open(&access.reloaded()?)).await;
                opened.map_err(unauthorized)?.map_err(unauthorized)
            })
        };
        let (opened, mut state) = (reloading.await, self.state.lock());
        let outcome = opened.map(|connection| state.connection = Some(connection));
        state.last_reload = Some((Instant::now(), outcome.clone()));
        outcome
    }
}

/// Whether an exec plugin has failed, or one side of a handshake has turned the other's certificate down.
fn is_about_credentials(error: &(dyn std::error::Error + 'static)) -> bool {
    // An I/O error skips what it wraps when it is asked for its source.
    let inner = match error.downcast_ref::<std::io::Error>() {
        Some(error) => error.get_ref().map(|inner| inner as _),
        None => error.source(),
    };
    let is_certificate = |error: &rustls::Error| {
        use rustls::AlertDescription::*;
        matches!(
            error,
            rustls::Error::InvalidCertificate(_)
                | rustls::Error::AlertReceived(
                    BadCertificate | CertificateExpired | CertificateRevoked | UnknownCA
                )
        )
    };
    error.is::<kube::client::AuthError>()
        || error.downcast_ref().is_some_and(is_certificate)
        || inner.is_some_and(is_about_credentials)
}
