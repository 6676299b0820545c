//! `rules/frp.yaml` against a stand-in frp server, or against the real one that `FRPS` names.

mod health;
mod settings;
mod transports;

use crate::standins::frps::{Behaviour, Config, Frps, Issuer, Listener, Pair, Pki, Proxy};
use crate::support::*;

const KIND: &str = "FrpServer";
const WRONG_TOKEN: &str = "token in login doesn't match token from configuration";

/// FrpServers are cluster-scoped, so each test's engine is kept to those with its label.
fn engine(t: &Test) -> EngineBuilder<'_> {
    with_defaults(t).set("frp.secretNamespace=$NS")
}

fn with_defaults(t: &Test) -> EngineBuilder<'_> {
    t.engine()
        .rule_file("rules/frp.yaml")
        .set("frp.selector={test: $NS}")
        .args(&["--allow-calls", "127.0.0.1"])
        .least_privilege()
}

fn named(name: &str) -> String {
    format!("$NS-{name}")
}

/// An FrpServer for `server` with the right token, unless `spec` says otherwise.
fn point_at(t: &Test, name: &str, server: &Frps, spec: impl Document) {
    let mut whole =
        json!({"serverAddr": "127.0.0.1", "serverPort": server.port(), "auth": {"token": "test"}});
    whole.as_object_mut().unwrap().extend(t.yaml(spec).as_object().unwrap().clone());
    t.apply(json!({
        "apiVersion": "frp.gofrp.io/v1beta1",
        "kind": KIND,
        "metadata": {"name": named(name), "labels": {"test": "$NS"}},
        "spec": whole,
    }));
}

/// Waits for a verdict on the current spec that `accept` likes, and checks that the status agrees with itself.
#[track_caller]
fn verdict(t: &Test, name: &str, accept: impl Fn(&str) -> bool) -> Value {
    let server = t.wait_for(KIND, &named(name), |server| {
        condition(server, "Initialized")["observedGeneration"] == server["metadata"]["generation"]
            && server["status"]["reason"].as_str().is_some_and(&accept)
    });
    let message = &server["status"]["reason"];
    let (phase, status, reason) = match message == "FrpServer is healthy" {
        true => ("Healthy", "True", "Initialized"),
        false => ("Unhealthy", "False", "InitializeFailed"),
    };
    assert_eq!(server["status"]["phase"], phase);
    assert_match(
        condition(&server, "Initialized"),
        json!({"status": status, "reason": reason, "message": message}),
    );
    server
}

#[track_caller]
fn healthy(t: &Test, name: &str) -> Value {
    verdict(t, name, |reason| reason == "FrpServer is healthy")
}

#[track_caller]
fn unhealthy(t: &Test, name: &str, cause: &str) -> Value {
    let expected = t.expand(format!("Invalid frp config: {cause}"));
    verdict(t, name, |reason| reason == expected)
}

#[track_caller]
fn unhealthy_about(t: &Test, name: &str, part: &str) -> Value {
    verdict(t, name, |reason| {
        reason.strip_prefix("Invalid frp config: ").is_some_and(|cause| cause.contains(part))
    })
}

fn tls_secret(t: &Test, name: &str, client: &Pair, ca: Option<&str>) {
    let mut data = json!({"tls.crt": client.certificate, "tls.key": client.key});
    if let Some(ca) = ca {
        data["tls.ca"] = ca.into();
    }
    t.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data}));
}

fn first_bytes(server: &Frps) -> Vec<u8> {
    server.connections().pop().unwrap().first_bytes
}

fn wait_until_all_are_closed(server: &Frps) {
    eventually("every connection to close", || {
        server.connections().iter().all(|connection| !connection.is_open)
    });
}
