//! The conversation on an open wire: a login, its reply and a goodbye.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::message::{ClientSpec, Login, Reply};
use super::settings::{Settings, Transport};
use super::transport::{Wire, explain, is_hang_up, within};
use super::yamux;
use crate::connectors::CallError;

/// The release of frp whose protocol this is.
const VERSION: &str = "0.53.2";

/// The outcome is known by then, so a goodbye is not worth a long wait.
const GOODBYE: Duration = Duration::from_millis(250);

pub async fn exchange(
    wire: &mut impl Wire,
    settings: &Settings,
    privilege_key: &str,
    timestamp: i64,
) -> Result<Reply, CallError> {
    let system = rustix::system::uname();
    let login = Login {
        version: VERSION,
        hostname: &system.nodename().to_string_lossy(),
        os: go_name(std::env::consts::OS),
        arch: go_name(std::env::consts::ARCH),
        user: &settings.user,
        privilege_key,
        timestamp,
        metas: &settings.metas,
        client_spec: ClientSpec {},
        pool_count: settings.pool_count,
    };
    let message = login.encode().map_err(|error| CallError::invalid(error.to_string()))?;
    let doing = format!("login to {}", settings.peer());
    let reply = async {
        send_and_receive(wire, message, settings.mux).await.map_err(|error| no_reply(&doing, &error))
    };
    within(settings.reply_limit, &doing, reply).await.map_err(|error| match settings.transport {
        // frps discards what it has yet to send when it closes a KCP session.
        Transport::Kcp(_) if error.code == "Timeout" => {
            with_hint(error, "over kcp, a refusal can look like this too")
        }
        _ => error,
    })
}

fn no_reply(doing: &str, error: &io::Error) -> CallError {
    match error.kind() {
        // This matches what `malformed` makes, and not a TLS error, which has the same kind.
        io::ErrorKind::InvalidData if error.get_ref().is_some_and(|cause| !cause.is::<rustls::Error>()) => {
            CallError::new("InvalidReply", error.to_string())
        }
        _ if is_hang_up(error) => {
            with_hint(explain(doing, error), "do both sides agree on TLS and multiplexing?")
        }
        _ => explain(doing, error),
    }
}

fn with_hint(error: CallError, hint: &str) -> CallError {
    CallError::new(error.code, format!("{}; {hint}", error.message))
}

pub(super) async fn send_and_receive(wire: &mut impl Wire, message: Vec<u8>, mux: bool) -> io::Result<Reply> {
    wire.write_all(&if mux { yamux::open(&message)? } else { message }).await?;
    wire.flush().await?;
    let mut stream = yamux::FrameReader::default();
    let mut received = Vec::with_capacity(256);
    loop {
        let has_ended = if mux {
            stream.read(wire, &mut received).await? == 0
        } else {
            wire.read_buf(&mut received).await? == 0
        };
        if has_ended {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if let Some(reply) = Reply::decode(&received)? {
            return Ok(reply);
        }
    }
}

/// Lets the server drop the session now and not after its heartbeat timeout.
pub async fn hang_up(mut wire: impl Wire, mux: bool) {
    let goodbye = async {
        if mux {
            wire.write_all(&yamux::close()).await?;
        }
        wire.shutdown().await
    };
    _ = tokio::time::timeout(GOODBYE, goodbye).await;
}

/// Go's word for an operating system or architecture.
fn go_name(name: &str) -> &str {
    match name {
        "macos" => "darwin",
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        same => same,
    }
}
