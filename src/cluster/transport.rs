//! Carries requests to the API server, with one set of credentials.

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::ConfigExt;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceBuilder, ServiceExt};

/// Lists are parsed as they arrive, so a larger buffer for each connection would only cost memory.
const BUFFER_BYTES: usize = 32 << 10;

pub type Body = UnsyncBoxBody<Bytes, BoxError>;
/// kube's own client would hand each request to a task, and its reply back.
pub type Transport = BoxCloneSyncService<Request<kube::client::Body>, Response<Body>, BoxError>;

/// It neither retries nor times out: deadlines belong to each request, and retries to the queue.
pub fn connect(mut config: kube::Config) -> Result<Transport, kube::Error> {
    crate::tls::install_provider();
    if config.proxy_url.is_some() {
        (config.default_retry, config.read_timeout) = (false, None);
        let client = kube::Client::try_from(config)?;
        let send = move |request| {
            let client = client.clone();
            async move { client.send(request).await.map(boxed) }
        };
        return Ok(Transport::new(tower::service_fn(send).map_err(BoxError::from)));
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_connect_timeout(config.connect_timeout);
    // kube's own client leaves this off, and a connection's first request can then wait 40 ms for an ACK.
    tcp.set_nodelay(true);
    let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .http1_max_buf_size(BUFFER_BYTES)
        .build(config.rustls_https_connector_with_connector(tcp)?);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Transport::new(service.map_response(boxed)))
}

fn boxed<B>(response: Response<B>) -> Response<Body>
where
    B: hyper::body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    response.map(|body| body.map_err(Into::into).boxed_unsync())
}
