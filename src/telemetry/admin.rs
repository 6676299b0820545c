//! The HTTP routes behind `--listen`.

use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response, StatusCode, header};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::json;
use tokio::net::TcpListener;

use super::metrics::{self, Metrics};
use super::status::Status;

/// What the routes report on.
pub trait Subject: Send + Sync + 'static {
    fn metrics(&self) -> &Metrics;
    fn status(&self) -> Status;
    fn is_ready(&self) -> bool;
    /// Says what is wrong, if a restart may cure it.
    fn stall(&self) -> Option<String>;
}

pub async fn serve(engine: Arc<impl Subject>, listener: TcpListener) {
    loop {
        let Ok((stream, peer)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let engine = engine.clone();
        let service = service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(respond(&*engine, &request, is_local(peer.ip()))))
        });
        tokio::spawn(
            http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service),
        );
    }
}

/// `kubectl port-forward` connects from one of these. A service mesh passes other pods' requests on from elsewhere in
/// the loopback range.
fn is_local(peer: IpAddr) -> bool {
    [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()].contains(&peer.to_canonical())
}

/// Errors name tenants' objects and quote rules, so only a local peer is told them.
fn respond(engine: &impl Subject, request: &Request<Incoming>, is_local: bool) -> Response<String> {
    let (status, content_type, body) = match request.uri().path() {
        "/healthz" => match engine.stall() {
            None => (StatusCode::OK, "text/plain", "ok\n".into()),
            Some(_) if !is_local => (StatusCode::SERVICE_UNAVAILABLE, "text/plain", "stuck\n".into()),
            Some(stall) => (StatusCode::SERVICE_UNAVAILABLE, "text/plain", format!("stuck: {stall}\n")),
        },
        "/metrics" => match engine.metrics().render(&engine.status()) {
            Ok(text) => (StatusCode::OK, metrics::CONTENT_TYPE, text),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, "text/plain", format!("{error}\n")),
        },
        "/readyz" if engine.is_ready() => (StatusCode::OK, "text/plain", "ok\n".into()),
        "/readyz" => (StatusCode::SERVICE_UNAVAILABLE, "text/plain", "the first sync has not ended\n".into()),
        "/rules" => {
            let status = if is_local { engine.status() } else { engine.status().without_details() };
            (StatusCode::OK, "application/json", format!("{:#}\n", json!(status)))
        }
        _ => (StatusCode::NOT_FOUND, "text/plain", "try /healthz, /readyz, /metrics or /rules\n".into()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static(content_type));
    response
}
