//! An frp server on loopback, and what stands around one: an OIDC issuer, proxies and certificates.
//!
//! The server is a stand-in written from the wire format. When `FRPS` names a real `frps` program, that
//! serves in its place wherever no misbehaviour is asked for. Clients reach either through a relay, which
//! records their connections and can be stopped. Nothing here needs an async caller.

pub mod background;
mod issuer;
mod pki;
mod proxy;
mod real;
mod relay;
mod session;
mod udp;
mod websocket;

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;

use background::Task;
pub use issuer::{Issuer, TokenRequest};
pub use pki::{Pair, Pki};
pub use proxy::Proxy;
use real::RealFrps;
pub use relay::Connection;
use relay::Relay;

/// What the server's port speaks.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Listener {
    /// Serves the `tcp` and `websocket` protocols.
    #[default]
    Tcp,
    /// The same, behind a TLS terminator.
    Wss,
    Kcp,
    Quic,
}

impl Listener {
    pub fn for_protocol(protocol: &str) -> Self {
        match protocol {
            "tcp" | "websocket" => Self::Tcp,
            "wss" => Self::Wss,
            "kcp" => Self::Kcp,
            "quic" => Self::Quic,
            other => panic!("frp has no protocol {other}"),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Behaviour {
    /// Like the real server, this sends more bytes straight after it accepts a login.
    #[default]
    Normal,
    /// Accepts connections and never sends a byte.
    Silent,
    /// Sends back whatever it receives. Not for QUIC.
    Echo,
    /// Sends its reply a few bytes to a frame.
    SplitReply,
    /// Withholds its reply until a yamux ping is answered.
    PingFirst,
    /// Announces a reply of 10241 bytes.
    OversizeReply,
    /// Replies with the type byte of a login.
    WrongReplyType,
    /// Refuses with a text that quotes the login's key.
    QuoteKey,
}

#[derive(Clone)]
pub struct Config {
    pub listener: Listener,
    pub mux: bool,
    pub token: String,
    /// Accept this issuer's access tokens in place of `token`.
    pub issuer: Option<Issuer>,
    /// The server's certificate. Without one it makes up a self-signed one.
    pub certificate: Option<Pair>,
    /// Demand TLS, and a client certificate from this authority.
    pub clients_of: Option<Pki>,
    /// Lose every nth datagram in each direction, the first one included.
    pub lose_every: Option<usize>,
    pub behaviour: Behaviour,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listener: Listener::default(),
            mux: true,
            token: "test".into(),
            issuer: None,
            certificate: None,
            clients_of: None,
            lose_every: None,
            behaviour: Behaviour::default(),
        }
    }
}

type Logins = Arc<Mutex<Vec<Value>>>;

/// Stops when dropped.
pub struct Frps {
    relay: Relay,
    logins: Logins,
    server: Server,
}

enum Server {
    StandIn { _task: Task },
    Real { _process: RealFrps },
}

impl Frps {
    pub fn start(config: Config) -> Self {
        let logins = Logins::default();
        // Behind a terminator, the server itself sees plain text.
        let inner = match config.listener {
            Listener::Wss => Config { listener: Listener::Tcp, clients_of: None, ..config.clone() },
            _ => config.clone(),
        };
        let program = std::env::var_os("FRPS").filter(|program| !program.is_empty());
        let (server, port) = match program {
            Some(program) if config.behaviour == Behaviour::Normal => {
                let (process, port) = RealFrps::start(&program, &inner, logins.clone());
                (Server::Real { _process: process }, port)
            }
            _ => {
                let (task, port) = session::start(inner, logins.clone());
                (Server::StandIn { _task: task }, port)
            }
        };
        Self { relay: Relay::start(config, port), logins, server }
    }

    /// The port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.relay.port()
    }

    pub fn is_real(&self) -> bool {
        matches!(self.server, Server::Real { .. })
    }

    /// Closes the port and every connection.
    pub fn stop(&mut self) {
        self.relay.stop();
    }

    /// Opens the same port again.
    pub fn resume(&mut self) {
        self.relay.resume();
    }

    /// Every connection so far, oldest first. Over UDP, each client port counts as one.
    pub fn connections(&self) -> Vec<Connection> {
        self.relay.connections()
    }

    /// The JSON of every login so far, accepted or not.
    pub fn logins(&self) -> Vec<Value> {
        self.logins.lock().clone()
    }
}
