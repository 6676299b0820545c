//! The `frp` connector: logs in to an frp server once and hangs up.
//!
//! The result is `{version}`, the server's. A refusal has the code `LoginRefused` and the server's
//! own words as its message.

#[cfg(feature = "internals")]
pub mod fuzz;
mod kcp;
mod login;
mod message;
mod oidc;
mod proxy;
mod quic;
mod settings;
#[cfg(test)]
mod tests;
mod transport;
mod upgrade;
mod websocket;
mod yamux;

use serde_json::{Value, json};

use super::net::Network;
use super::{CallError, Connector};
use settings::{Auth, Settings};

pub struct Frp;

impl Connector for Frp {
    async fn call(&self, network: &Network, arguments: &Value) -> Result<Value, CallError> {
        let settings = Settings::read(arguments)?;
        let timestamp = jiff::Timestamp::now().as_second();
        // The token is fetched first, so that a slow issuer takes up none of the server's turns.
        let key = match &settings.auth {
            Auth::Token(token) => Ok(message::token_key(token, timestamp)),
            Auth::Oidc(client) => client.access_token(network, settings.reply_limit).await,
        };
        let _slot = network.slot(&settings.host, settings.port).await;
        // As in frp's own client, a server out of reach is reported before a missing token.
        let mut wire = transport::open(network, &settings).await?;
        let key = key?;

        let reply = login::exchange(&mut wire, &settings, &key, timestamp).await?;
        let refusal = reply.error.filter(|refusal| !refusal.is_empty());
        // Without yamux, a server that refuses has hung up already.
        if settings.mux || refusal.is_none() {
            login::hang_up(wire, settings.mux).await;
        }
        match refusal {
            // A server's plugin may quote the login.
            Some(refusal) => Err(CallError::new("LoginRefused", refusal.replace(&key, "***"))),
            None => Ok(json!({"version": reply.version})),
        }
    }
}
