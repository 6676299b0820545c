//! The HTTP client behind every request to the API server.

use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::ConfigExt;
use tower::{BoxError, ServiceBuilder};

use crate::sandbox::install_tls_provider;

/// Lists are parsed as they arrive, so a larger buffer for each connection would only cost memory.
const BUFFER_BYTES: usize = 32 << 10;

/// It neither retries nor times out: deadlines belong to each request, and retries to the queue.
pub fn connect(mut config: kube::Config) -> Result<kube::Client, kube::Error> {
    install_tls_provider();
    if config.proxy_url.is_some() {
        (config.default_retry, config.read_timeout) = (false, None);
        return config.try_into();
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_connect_timeout(config.connect_timeout);
    // kube's own client leaves this off, and a connection's first request can then wait 40 ms for an ACK.
    tcp.set_nodelay(true);
    let http = Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .http1_max_buf_size(BUFFER_BYTES)
        .build(config.rustls_https_connector_with_connector(tcp)?);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(kube::Client::new(service, config.default_namespace))
}
