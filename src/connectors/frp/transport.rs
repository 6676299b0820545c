//! Stacks the layers of each protocol into one byte stream to the server.

use std::error::Error;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::time::Duration;

use ring::rand::{SecureRandom, SystemRandom};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use super::settings::{Settings, Tls, Transport};
use super::{kcp, quic, websocket};
use crate::connectors::net::Network;
use crate::connectors::{CallError, tls};

/// Tells the server that TLS follows. Current servers also know TLS by its own first byte.
const TLS_FOLLOWS: u8 = 0x17;

pub trait Wire: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Wire for T {}

type AnyWire = Box<dyn Wire>;

pub async fn open(network: &Network, settings: &Settings) -> Result<AnyWire, CallError> {
    let peer = settings.peer();
    let (doing, limit) = (format!("handshake with {peer}"), settings.handshake_limit);
    match &settings.transport {
        Transport::Tcp(tls) => {
            let wire = Box::new(dial(network, settings).await?);
            within(limit, &doing, start_frp_tls(wire, tls.as_ref(), &doing)).await
        }
        Transport::WebSocket(tls) => {
            let wire = Box::new(dial(network, settings).await?);
            let layers = async { start_frp_tls(upgrade(wire, &peer).await?, tls.as_ref(), &doing).await };
            within(limit, &doing, layers).await
        }
        Transport::Wss(tls) => {
            let wire = Box::new(dial(network, settings).await?);
            let name = &tls.server_name;
            let host = if name.contains(':') { format!("[{name}]") } else { name.clone() };
            within(limit, &doing, async { upgrade(start_tls(wire, tls).await?, &host).await }).await
        }
        Transport::Kcp(tls) => {
            let (socket, server) = udp_socket(network, settings).await?;
            let wire = Box::new(kcp::connect(socket, server).await.map_err(|error| explain(&doing, &error))?);
            within(limit, &doing, start_frp_tls(wire, tls.as_ref(), &doing)).await
        }
        Transport::Quic(tls) => {
            let (socket, server) = udp_socket(network, settings).await?;
            let doing = format!("QUIC {doing}");
            let stream = async {
                let stream = quic::connect(socket, server, &tls.server_name, tls.config.clone()).await;
                stream.map_err(|error| explain(&doing, &error))
            };
            Ok(Box::new(within(limit, &doing, stream).await?))
        }
    }
}

async fn dial(network: &Network, settings: &Settings) -> Result<TcpStream, CallError> {
    let Settings { host, port, socket, .. } = settings;
    let stream = async {
        match &settings.proxy {
            Some(proxy) => proxy.tunnel(network, host, *port, *socket).await,
            None => network.dial(host, *port, *socket).await,
        }
    };
    let route = if settings.proxy.is_some() { " through the proxy" } else { "" };
    within(settings.dial_limit, &format!("cannot connect to {}{route}", settings.peer()), stream).await
}

/// A socket, and the one address of the server to send to. UDP gives no sign by which to try the
/// next, so this takes IPv4 if there is a choice, as frp's own client does.
async fn udp_socket(network: &Network, settings: &Settings) -> Result<(UdpSocket, SocketAddr), CallError> {
    let source = settings.socket.source;
    let addresses = network.resolve(&settings.host, settings.port).await?;
    let wants_ipv4 = source.is_none_or(|source| source.is_ipv4());
    let bind = || {
        let server = addresses.into_iter().min_by_key(|address| address.is_ipv4() != wants_ipv4);
        let server = server.ok_or(io::ErrorKind::AddrNotAvailable)?;
        let any: IpAddr =
            if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        // A call that stays on this machine opens no port to the network.
        let loopback: IpAddr =
            if server.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() };
        let local = source.unwrap_or(if server.ip().is_loopback() { loopback } else { any });
        Ok((UdpSocket::bind((local, 0))?, server))
    };
    bind().map_err(|error| explain(&format!("cannot connect to {}", settings.peer()), &error))
}

/// Starts the TLS that the frp server itself ends, as opposed to a terminator in front of it.
async fn start_frp_tls(mut wire: AnyWire, tls: Option<&Tls>, doing: &str) -> Result<AnyWire, CallError> {
    let Some(tls) = tls else { return Ok(wire) };
    if tls.first_byte {
        wire.write_u8(TLS_FOLLOWS).await.map_err(|error| explain(doing, &error))?;
    }
    start_tls(wire, tls).await
}

async fn start_tls(wire: AnyWire, tls: &Tls) -> Result<AnyWire, CallError> {
    Ok(Box::new(tls::handshake(tls.config.clone(), &tls.server_name, wire).await?))
}

async fn upgrade(wire: AnyWire, host: &str) -> Result<AnyWire, CallError> {
    match websocket::connect(wire, host).await {
        Ok(wire) => Ok(Box::new(wire)),
        Err(error) => Err(explain(&format!("WebSocket upgrade at {host}"), &error)),
    }
}

/// Runs one stage under its own limit, if it has one, so that a timeout says what stalled.
pub async fn within<T>(
    limit: Option<Duration>,
    doing: &str,
    stage: impl Future<Output = Result<T, CallError>>,
) -> Result<T, CallError> {
    let Some(limit) = limit else { return stage.await };
    let outcome = tokio::time::timeout(limit, stage).await;
    outcome.unwrap_or_else(|_| Err(CallError::new("Timeout", format!("{doing}: no answer within {limit:?}"))))
}

/// Timing decides which error a closed connection gives, so they are all worded alike.
pub fn is_hang_up(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), UnexpectedEof | ConnectionReset | BrokenPipe)
}

pub fn explain(doing: &str, error: &io::Error) -> CallError {
    let inner = error.get_ref().map(|cause| cause as &(dyn Error + 'static));
    let mut causes = std::iter::successors(inner, |&cause| cause.source());
    match causes.find_map(|cause| cause.downcast_ref()) {
        Some(lost) => quic::explain(doing, lost),
        None if is_hang_up(error) => {
            CallError::new("ConnectionFailed", format!("{doing}: the connection was closed with no reply"))
        }
        None => CallError::io(doing, error),
    }
}

pub fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).map_err(|_| io::Error::other("the system has no randomness"))?;
    Ok(bytes)
}
