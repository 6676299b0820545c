//! How a call fails.

use std::io;

use serde_json::Value;

/// Rules read this and may copy it into a status, so it holds no credential, and nothing that differs
/// between two tries of one failure, such as a local port.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct CallError {
    /// A CamelCase word of ours, or the service's own code.
    pub code: String,
    pub message: String,
    /// The reply, when one came and it reported the failure.
    pub result: Option<Value>,
}

impl CallError {
    pub fn new(code: impl Into<String>, message: impl Into<String>) -> Self {
        Self { code: code.into(), message: message.into(), result: None }
    }

    /// The arguments are wrong, and nothing was sent.
    pub(super) fn invalid(message: impl Into<String>) -> Self {
        Self::new("InvalidArgument", message)
    }

    /// Classifies a socket or TLS failure met while `doing` something.
    pub(super) fn io(doing: &str, error: &io::Error) -> Self {
        let is_tls = error.get_ref().is_some_and(|cause| cause.is::<rustls::Error>());
        let code = match error.kind() {
            _ if is_tls => "TlsFailed",
            io::ErrorKind::ConnectionRefused => "Refused",
            io::ErrorKind::TimedOut => "Timeout",
            _ => "ConnectionFailed",
        };
        Self::new(code, format!("{doing}: {error}"))
    }
}
