//! Tests of what the connectors share, and of the `http` connector.

mod egress;
mod guard;
mod http;
mod keep_alive;
mod limits;
mod pages;
pub mod server;
mod tls;

use std::time::Duration;

use serde_json::Value;

use super::{CallError, Connectors, Guard};

/// This deadline is so long that even a busy machine never reaches it.
pub const PATIENCE: Duration = Duration::from_secs(60);

async fn call_http(arguments: Value) -> Result<Value, CallError> {
    Connectors::new(Guard::loopback_only()).call("http", &arguments, PATIENCE).await
}
