//! A call's arguments, checked before anything is sent. Nothing here is `Debug`: it holds credentials.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;

use super::oidc;
use super::proxy::Proxy;
use crate::connectors::CallError;
use crate::connectors::arguments::Argument;
use crate::connectors::guard::ip_literal;
use crate::connectors::net::{TcpOptions, host_port};
use crate::connectors::tls::{self, Identity, Trust};
use crate::rule::arguments::frp::PROTOCOLS;

/// Linux refuses a longer idle time.
const MAX_KEEP_ALIVE: Duration = Duration::from_secs(32_767);

pub struct Settings {
    pub host: String,
    pub port: u16,
    pub transport: Transport,
    pub mux: bool,
    pub proxy: Option<Proxy>,
    pub socket: TcpOptions,
    pub auth: Auth,
    pub user: String,
    pub metas: BTreeMap<String, String>,
    pub pool_count: Option<i64>,
    pub dial_limit: Option<Duration>,
    pub handshake_limit: Option<Duration>,
    pub reply_limit: Option<Duration>,
}

pub enum Transport {
    Tcp(Option<Tls>),
    Kcp(Option<Tls>),
    /// TLS, if any, runs inside the WebSocket.
    WebSocket(Option<Tls>),
    Wss(Tls),
    Quic(Tls),
}

pub struct Tls {
    pub config: rustls::ClientConfig,
    pub server_name: String,
    pub first_byte: bool,
}

pub enum Auth {
    Token(String),
    Oidc(oidc::Client),
}

impl Settings {
    pub fn read(arguments: &Value) -> Result<Self, CallError> {
        let arguments = Argument::root(arguments);
        let host = host_name(&arguments.get("host"))?;
        let host = host.ok_or_else(|| arguments.get("host").invalid("is missing or empty"))?;
        let transport = Transport::read(&arguments, &host)?;
        let proxy = Proxy::read(&arguments.get("proxy"))?;
        if let (Some(_), Some(protocol)) = (&proxy, transport.udp_name()) {
            let message = format!("{protocol} runs over UDP and cannot go through a proxy");
            return Err(CallError::new("Unsupported", message));
        }
        Ok(Self {
            port: port(&arguments.get("port"))?,
            mux: arguments.get("mux").boolean()?.unwrap_or(true) && !matches!(transport, Transport::Quic(_)),
            socket: socket_options(&arguments)?,
            auth: Auth::read(&arguments)?,
            user: text(&arguments.get("user"))?,
            metas: text_map(&arguments.get("metas"))?,
            pool_count: arguments.get("poolCount").integer()?,
            dial_limit: seconds(&arguments.get("dialSeconds"))?,
            handshake_limit: seconds(&arguments.get("handshakeSeconds"))?,
            reply_limit: seconds(&arguments.get("replySeconds"))?,
            host,
            transport,
            proxy,
        })
    }

    pub fn peer(&self) -> String {
        host_port(&self.host, self.port)
    }
}

impl Transport {
    fn read(arguments: &Argument, host: &str) -> Result<Self, CallError> {
        let tls = arguments.get("tls");
        // This is read as a map, so that `tls: true` or `tls: false` is an error and not a guess.
        tls.entries()?;
        let is_enabled = tls.get("enable").boolean()?.unwrap_or(tls.value().is_some());
        let optional_tls = || is_enabled.then(|| Tls::read(&tls, host)).transpose();
        match arguments.get("protocol").nonempty_text()?.as_deref() {
            None | Some("tcp") => optional_tls().map(Self::Tcp),
            Some("kcp") => optional_tls().map(Self::Kcp),
            Some("websocket") => optional_tls().map(Self::WebSocket),
            Some("wss") => Tls::read(&tls, host).map(Self::Wss),
            Some("quic") => Tls::read(&tls, host).map(Self::Quic),
            Some(other) => Err(CallError::new(
                "Unsupported",
                format!("the protocol {other:?} is not supported: use one of {}", PROTOCOLS.join(", ")),
            )),
        }
    }

    fn udp_name(&self) -> Option<&'static str> {
        match self {
            Self::Kcp(_) => Some("kcp"),
            Self::Quic(_) => Some("quic"),
            Self::Tcp(_) | Self::WebSocket(_) | Self::Wss(_) => None,
        }
    }
}

impl Tls {
    fn read(tls: &Argument, host: &str) -> Result<Self, CallError> {
        // An empty CA is not an absent one: it must never switch verification off.
        let ca = tls.get("ca").text()?;
        let (certificate, key) = (tls.get("certificate").text()?, tls.get("key").text()?);
        let identity = match (&certificate, &key) {
            (Some(certificate), Some(key)) => Some(Identity { certificate, key }),
            (None, None) => None,
            _ => return Err(tls.invalid("needs both `certificate` and `key`, or neither")),
        };
        Ok(Self {
            config: tls::client_config(ca.as_deref().map_or(Trust::Anyone, Trust::Only), identity)?,
            server_name: host_name(&tls.get("serverName"))?.unwrap_or_else(|| host.to_owned()),
            first_byte: tls.get("firstByte").boolean()?.unwrap_or(false),
        })
    }
}

impl Auth {
    fn read(arguments: &Argument) -> Result<Self, CallError> {
        let (token, oidc) = (text(&arguments.get("token"))?, arguments.get("oidc"));
        match oidc.value() {
            None => Ok(Self::Token(token)),
            Some(_) if token.is_empty() => oidc::Client::read(&oidc).map(Self::Oidc),
            Some(_) => Err(oidc.invalid("and `token` exclude each other")),
        }
    }
}

/// A name or an address without brackets. It is safe to put in a header.
fn host_name(argument: &Argument) -> Result<Option<String>, CallError> {
    let Some(name) = argument.nonempty_text()? else { return Ok(None) };
    match ip_literal(&name) {
        Some(address) => Ok(Some(address.to_string())),
        None if name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) => {
            Ok(Some(name.into_owned()))
        }
        None => Err(argument.invalid("must be a host name or an IP address, with no scheme or port")),
    }
}

fn port(argument: &Argument) -> Result<u16, CallError> {
    let port = argument.integer()?.and_then(|port| u16::try_from(port).ok());
    port.filter(|port| *port != 0).ok_or_else(|| argument.invalid("must be from 1 to 65535"))
}

fn socket_options(arguments: &Argument) -> Result<TcpOptions, CallError> {
    let source = arguments.get("sourceAddress");
    let parse = |text: &str| ip_literal(text).ok_or_else(|| source.invalid("must be an IP address"));
    Ok(TcpOptions {
        source: source.nonempty_text()?.as_deref().map(parse).transpose()?,
        keepalive: seconds(&arguments.get("keepAliveSeconds"))?.map(|idle| idle.min(MAX_KEEP_ALIVE)),
    })
}

fn seconds(argument: &Argument) -> Result<Option<Duration>, CallError> {
    let positive = argument.integer()?.filter(|count| *count > 0);
    Ok(positive.map(|count| Duration::from_secs(count.unsigned_abs())))
}

/// An absent argument gives empty text.
pub fn text(argument: &Argument) -> Result<String, CallError> {
    Ok(argument.text()?.unwrap_or_default().into_owned())
}

pub fn text_map(argument: &Argument) -> Result<BTreeMap<String, String>, CallError> {
    argument.entries()?.iter().map(|(name, value)| Ok(((*name).to_owned(), text(value)?))).collect()
}
