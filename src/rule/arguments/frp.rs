//! The arguments of the `frp` connector.

use crate::rule::keys::Key;
use crate::rule::keys::Shape::{Boolean, Fields, Integer, Map, OneOf, Text};

pub const PROTOCOLS: &[&str] = &["tcp", "kcp", "quic", "websocket", "wss"];

pub const KEYS: &[Key] = &[
    Key::required("host", Text, "The frp server's name or IP address."),
    Key::required("port", Integer, "The port that the server listens on for this protocol."),
    Key::optional("protocol", OneOf(PROTOCOLS), "The transport. Default tcp."),
    Key::optional(
        "mux",
        Boolean,
        "Use yamux; it must equal the server's tcpMux. Default true. Not for quic.",
    ),
    Key::optional("tls", Fields(TLS), "Turns TLS on. wss and quic always use it."),
    Key::optional(
        "proxy",
        Text,
        "An http:// or socks5:// URL, with user:password@ if needed. Not for kcp or quic.",
    )
    .secret(),
    Key::optional("token", Text, "The server's token. Default empty. Not together with oidc.").secret(),
    Key::optional("oidc", Fields(OIDC), "Log in with an access token, fetched for each call."),
    Key::optional("user", Text, "The user to log in as."),
    Key::optional("metas", Map(&Text), "Metadata for the server's plugins."),
    Key::optional("poolCount", Integer, "How many work connections the server should ask for in advance."),
    Key::optional("sourceAddress", Text, "The local IP address to connect from."),
    Key::optional(
        "keepAliveSeconds",
        Integer,
        "Idle time before TCP keep-alive probes. Off unless positive.",
    ),
    Key::optional(
        "dialSeconds",
        Integer,
        "Time limit for the TCP connection, proxy included. None unless positive.",
    ),
    Key::optional(
        "handshakeSeconds",
        Integer,
        "Time limit for TLS, WebSocket and QUIC set-up. None unless positive.",
    ),
    Key::optional(
        "replySeconds",
        Integer,
        "Time limit for the login's reply, and for the OIDC token. None unless positive.",
    ),
];

const TLS: &[Key] = &[
    Key::optional("enable", Boolean, "false leaves TLS off, except for wss and quic. Default true."),
    Key::optional(
        "ca",
        Text,
        "The PEM certificates to trust. Without it, as in frp, the server is not verified.",
    ),
    Key::optional("serverName", Text, "The name to ask for and to verify. Default: host."),
    Key::optional("certificate", Text, "A PEM client certificate chain."),
    Key::optional("key", Text, "The PEM key of the client certificate.").secret(),
    Key::optional(
        "firstByte",
        Boolean,
        "Send frp's 0x17 before the handshake. Default false. Not for wss or quic.",
    ),
];

const OIDC: &[Key] = &[
    Key::required("tokenURL", Text, "The issuer's token endpoint."),
    Key::optional("clientID", Text, "The client's id."),
    Key::optional("clientSecret", Text, "The client's secret.").secret(),
    Key::optional("audience", Text, "The audience to ask for."),
    Key::optional("scope", Text, "The scope to ask for."),
    Key::optional("params", Map(&Text), "More form fields. They may replace grant_type, but not scope."),
];
