//! The connector against a server on loopback. `FRPS=/path/to/frps` puts a real one in its place.

mod auth;
#[path = "../../../../tests/e2e/standins/frps/mod.rs"]
mod frps;
mod misbehaviour;
mod proxies;
mod tls;
mod transports;

use std::time::{Duration, Instant};

use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::connectors::{CallError, Connectors, Guard};
use crate::rule::arguments::frp::PROTOCOLS;
use frps::{Config, Frps, Listener};

const PATIENCE: Duration = Duration::from_secs(60);

pub fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

fn start(protocol: &str, config: Config) -> Frps {
    Frps::start(Config { listener: Listener::for_protocol(protocol), ..config })
}

/// Calls `server` with the right token, unless `changes` says otherwise.
async fn call(server: &Frps, changes: Value) -> Result<Value, CallError> {
    call_under(Guard::loopback_only(), server, changes).await
}

async fn call_under(guard: Guard, server: &Frps, changes: Value) -> Result<Value, CallError> {
    let mut arguments = json!({"host": "127.0.0.1", "port": server.port(), "token": "test"});
    arguments.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    Connectors::new(guard).call("frp", &arguments, PATIENCE).await
}

async fn logs_in(server: &Frps, changes: Value) {
    match call(server, changes.clone()).await {
        Ok(result) => assert!(result["version"].is_string(), "{result}"),
        Err(error) => panic!("{error:?} with {changes}"),
    }
}

/// The failure as `code: message`, with `PORT` for the server's port.
async fn failure(server: &Frps, changes: Value) -> String {
    let error = call(server, changes.clone()).await.expect_err(&changes.to_string());
    format!("{}: {}", error.code, error.message).replace(&format!(":{}", server.port()), ":PORT")
}

/// Like `failure`, for a login after which the server closes the whole session at once. Over KCP, a
/// real frps mostly does so before its last words are sent. That gives `None`.
async fn last_words(server: &Frps, mut changes: Value) -> Option<String> {
    let may_be_lost = changes["protocol"] == "kcp" && server.is_real();
    if may_be_lost {
        changes["replySeconds"] = 1.into();
    }
    let failure = failure(server, changes).await;
    (!(may_be_lost && failure.ends_with("over kcp, a refusal can look like this too"))).then_some(failure)
}

async fn wait_until_all_are_closed(server: &Frps) {
    let deadline = Instant::now() + PATIENCE;
    while server.connections().iter().any(|connection| connection.is_open) {
        assert!(Instant::now() < deadline, "a connection stayed open");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

#[tokio::test]
async fn bad_arguments_are_named_and_open_no_connection() {
    let server = Frps::start(Config::default());
    let pki = frps::Pki::generate();
    for (changes, expected) in [
        (json!({"host": ""}), "InvalidArgument: `host` is missing or empty"),
        (
            json!({"host": "localhost\r\nX: y"}),
            "InvalidArgument: `host` must be a host name or an IP address",
        ),
        (json!({"port": 65_536}), "InvalidArgument: `port` must be from 1 to 65535"),
        (json!({"port": null}), "InvalidArgument: `port` must be from 1 to 65535"),
        (
            json!({"protocol": "sctp"}),
            "Unsupported: the protocol \"sctp\" is not supported: use one of tcp, ",
        ),
        (json!({"mux": "no"}), "InvalidArgument: `mux` must be true or false"),
        (json!({"sourceAddress": "here"}), "InvalidArgument: `sourceAddress` must be an IP address"),
        (json!({"oidc": {}}), "InvalidArgument: `oidc` and `token` exclude each other"),
        (json!({"tls": true}), "InvalidArgument: `tls` must be a map"),
        (json!({"tls": {"ca": ""}}), "InvalidArgument: the CA holds no PEM certificate"),
        (
            json!({"tls": {"key": pki.client.key}}),
            "InvalidArgument: `tls` needs both `certificate` and `key`",
        ),
        (
            json!({"tls": {"certificate": pki.client.certificate, "key": pki.server.key}}),
            "InvalidArgument: the client key does not belong to the client certificate",
        ),
    ] {
        let failure = failure(&server, changes).await;
        assert!(failure.starts_with(expected), "{failure}");
    }
    assert!(server.connections().is_empty());
}

#[tokio::test]
async fn the_guard_covers_every_protocol() {
    for protocol in PROTOCOLS {
        let server = start(protocol, Config::default());
        let error = call_under(Guard::new(vec![]), &server, json!({"protocol": protocol})).await.unwrap_err();
        assert_eq!(error.code, "NotAllowed", "{protocol}");
        assert!(server.connections().is_empty(), "{protocol}");
    }
}
