//! One bidirectional QUIC stream. The connection closes when the stream is dropped.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;

use quinn::crypto::rustls::QuicClientConfig;
use quinn::{ConnectionError, Endpoint, EndpointConfig, TokioRuntime, TransportConfig};
use rustls::AlertDescription;

use super::transport::Wire;
use crate::connectors::CallError;

pub async fn connect(
    socket: UdpSocket,
    server: SocketAddr,
    server_name: &str,
    mut tls: rustls::ClientConfig,
) -> io::Result<impl Wire + use<>> {
    tls.alpn_protocols = vec![b"frp".to_vec()];
    // The server has no reason to open streams, and each one would get a buffer.
    let mut limits = TransportConfig::default();
    limits.max_concurrent_bidi_streams(0u8.into()).max_concurrent_uni_streams(0u8.into());
    let mut config =
        quinn::ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls).map_err(io::Error::other)?));
    config.transport_config(Arc::new(limits));

    let endpoint = Endpoint::new(EndpointConfig::default(), None, socket, Arc::new(TokioRuntime))?;
    let connection = endpoint.connect_with(config, server, server_name).map_err(io::Error::other)?.await?;
    let (send, receive) = connection.open_bi().await?;
    Ok(tokio::io::join(receive, send))
}

/// Says why a connection ended, since its streams only say that it was lost.
pub fn explain(doing: &str, error: &ConnectionError) -> CallError {
    let code = match error {
        ConnectionError::TransportError(error) => Some(error.code),
        ConnectionError::ConnectionClosed(close) => Some(close.error_code),
        _ => None,
    };
    // QUIC carries a TLS alert as the error code 256 + its number.
    let alert = code.and_then(|code| u8::try_from(u64::from(code).checked_sub(256)?).ok());
    let (code, cause) = match (alert.map(AlertDescription::from), error) {
        // The full text quotes the present time, which would differ on every try.
        (Some(AlertDescription::CertificateExpired), _) => {
            ("TlsFailed", "a certificate has expired or is not valid yet".to_owned())
        }
        (Some(_), ConnectionError::TransportError(ours)) => ("TlsFailed", ours.reason.clone()),
        (Some(alert), _) => ("TlsFailed", format!("received fatal alert: {alert:?}")),
        (None, ConnectionError::TimedOut) => ("Timeout", error.to_string()),
        (None, _) => ("ConnectionFailed", error.to_string()),
    };
    CallError::new(code, format!("{doing}: {cause}"))
}
