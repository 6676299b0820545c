//! Calls to the world outside the cluster. A connector knows one protocol and makes no decisions.

mod arguments;
mod aws;
mod clients;
mod egress;
mod error;
mod frp;
mod guard;
mod http;
mod net;
mod request;
mod tls;

#[cfg(test)]
mod tests;

use std::time::Duration;

use serde_json::Value;

pub use error::CallError;
pub use guard::{Destination, Guard};
use net::Network;
#[cfg(feature = "internals")]
pub use {aws::fuzz as fuzz_aws, frp::fuzz::read as fuzz_frp};

/// One protocol. It reaches out through `network` alone, and its future may be dropped at any await.
trait Connector {
    fn call(
        &self,
        network: &Network,
        arguments: &Value,
    ) -> impl Future<Output = Result<Value, CallError>> + Send;
}

/// Every connector, with the limits and caches that calls share.
pub struct Connectors {
    network: Network,
    aws: aws::Aws,
}

impl Connectors {
    /// This does no I/O, since clients and credentials are made when a call first needs them.
    pub fn new(guard: Guard) -> Self {
        Self { network: Network::new(guard), aws: aws::Aws::new() }
    }

    /// `timeout` covers everything: queueing, DNS, credentials, retries and all pages.
    pub async fn call(
        &self,
        connector: &str,
        arguments: &Value,
        timeout: Duration,
    ) -> Result<Value, CallError> {
        tokio::time::timeout(timeout, self.dispatch(connector, arguments))
            .await
            .unwrap_or_else(|_| Err(CallError::new("Timeout", format!("no answer within {timeout:?}"))))
    }

    async fn dispatch(&self, connector: &str, arguments: &Value) -> Result<Value, CallError> {
        match connector {
            "aws" => self.aws.call(&self.network, arguments).await,
            "frp" => frp::Frp.call(&self.network, arguments).await,
            "http" => http::Http.call(&self.network, arguments).await,
            _ => Err(CallError::invalid(format!("there is no connector named `{connector}`"))),
        }
    }
}
