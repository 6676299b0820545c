//! The spec's checks, its Secret and its credentials.

use super::*;

#[test]
fn an_invalid_spec_is_reported_without_a_connection() {
    const METHOD: &str = "invalid auth method, optional values are [token oidc]";
    const SCOPES: &str = "invalid auth additional scopes, optional values are [HeartBeats NewWorkConns]";
    const HEARTBEAT: &str =
        "invalid transport.heartbeatTimeout, heartbeat timeout should not less than heartbeat interval";
    const PROTOCOL: &str = "invalid transport.protocol, optional values are [tcp kcp quic websocket wss]";

    let (t, server) = (Test::new(), Frps::start(Config::default()));
    let _engine = engine(&t).start();
    for (spec, causes) in [
        // A token that is a word of the message must not be masked there.
        ("{auth: {method: y, token: token}, transport: {protocol: x}}", &[METHOD, PROTOCOL][..]),
        (
            "{auth: {additionalScopes: [HeartBeats, All]}, transport: {heartbeatTimeout: 29}}",
            &[SCOPES, HEARTBEAT],
        ),
        ("serverAddr: ''", &["field spec.serverAddr should not be empty"]),
        ("transport: {heartbeatInterval: 100}", &[HEARTBEAT]),
    ] {
        point_at(&t, "a", &server, spec);
        unhealthy(&t, "a", &causes.join("\n"));
    }
    assert!(server.connections().is_empty());

    t.patch(KIND, &named("a"), "spec: {transport: {heartbeatTimeout: -1}}");
    healthy(&t, "a");
    let zeros = "{auth: {method: '', token: test}, transport: {protocol: '', heartbeatTimeout: 0, poolCount: 0, tcpMux: true}}";
    point_at(&t, "zeros", &server, zeros);
    healthy(&t, "zeros");
}

#[test]
fn no_secret_is_used_until_its_namespace_is_allowed() {
    let (t, server, pki) = (Test::new(), Frps::start(Config::default()), Pki::generate());
    let _engine = with_defaults(&t).start();
    tls_secret(&t, "test", &pki.client, None);
    point_at(&t, "a", &server, "transport: {tls: {secretRef: {name: test, namespace: $NS}}}");
    unhealthy_about(&t, "a", &t.expand("namespace `$NS` is not"));
    assert!(server.connections().is_empty());
}

#[test]
fn the_secret_is_checked_and_followed() {
    let (t, server, pki) = (Test::new(), Frps::start(Config::default()), Pki::generate());
    let _engine = engine(&t).start();
    point_at(&t, "elsewhere", &server, "transport: {tls: {secretRef: {name: s, namespace: kube-system}}}");
    unhealthy_about(
        &t,
        "elsewhere",
        "unable get secret 'kube-system/s', got: 'namespace `kube-system` is not",
    );
    point_at(&t, "half", &server, "transport: {tls: {secretRef: {name: s}}}");
    unhealthy_about(&t, "half", "unable get secret '/s', got: '");

    // The Secret is named as the token is, which must not mask it.
    point_at(&t, "a", &server, "transport: {tls: {secretRef: {name: test, namespace: $NS}}}");
    unhealthy(&t, "a", r#"unable get secret '$NS/test', got: 'Secret "test" not found'"#);
    t.apply("{apiVersion: v1, kind: Secret, metadata: {name: test}}");
    unhealthy(&t, "a", "file 'tls.crt' not found on secret '$NS/test'");
    t.patch("Secret", "test", json!({"stringData": {"tls.crt": pki.client.certificate}}));
    unhealthy(&t, "a", "file 'tls.key' not found on secret '$NS/test'");
    assert!(server.connections().is_empty());

    tls_secret(&t, "test", &pki.client, None);
    healthy(&t, "a");
    assert_eq!(first_bytes(&server)[0], 0x16);
    t.patch(KIND, &named("a"), "spec: {transport: {tls: {disableCustomTLSFirstByte: false}}}");
    healthy(&t, "a");
    assert!(first_bytes(&server).starts_with(&[0x17, 0x16]));

    tls_secret(&t, "test", &pki.client, Some(""));
    unhealthy_about(&t, "a", "the CA holds no PEM certificate");
}

#[test]
fn oidc_fetches_one_token_for_each_check() {
    let (t, issuer) = (Test::new(), Issuer::start("krule", "client-pass"));
    let server = Frps::start(Config { issuer: Some(issuer.clone()), ..Config::default() });
    let engine = engine(&t).start();
    let oidc = json!({
        "tokenEndpointURL": issuer.token_url(), "clientID": "krule", "clientSecret": "client-pass",
        "audience": "frps", "scope": "login", "additionalEndpointParams": {"tenant": "a"},
    });
    point_at(&t, "a", &server, json!({"auth": {"method": "oidc", "token": "unused", "oidc": oidc}}));
    healthy(&t, "a");
    engine.settle();
    assert_match(&json!(server.logins()), json!([{"privilege_key": issuer.tokens()[0]}]));
    let forms: Vec<_> = issuer.requests().into_iter().map(|request| request.form).collect();
    assert_eq!(
        json!(forms),
        yaml("[{grant_type: client_credentials, audience: frps, scope: login, tenant: a}]")
    );

    t.patch(KIND, &named("a"), "spec: {auth: {oidc: {clientSecret: mistyped}}}");
    verdict(&t, "a", |reason| {
        reason.starts_with("Invalid frp config: couldn't generate OIDC token for login: ")
    });
}

#[test]
fn credentials_reach_neither_status_nor_log() {
    let (t, server, pki) = (Test::new(), Frps::start(Config::default()), Pki::generate());
    let (issuer, proxy) = (Issuer::start("krule", "right"), Proxy::start("http", Some(("me", "right"))));
    let engine = engine(&t).trace().start();
    tls_secret(&t, "mismatched", &Pair { certificate: pki.server.certificate, ..pki.client.clone() }, None);
    let oidc =
        json!({"tokenEndpointURL": issuer.token_url(), "clientID": "krule", "clientSecret": "hunter2"});
    let through = |url: String| json!({"transport": {"proxyURL": url}});
    let mut shown = String::new();
    for (spec, part) in [
        (yaml("auth: {token: hunter2}"), WRONG_TOKEN),
        (json!({"auth": {"method": "oidc", "oidc": oidc}}), "OIDC"),
        (through(format!("http://me:hunter2@127.0.0.1:{}", proxy.port())), "407"),
        (through("me:hunter2@127.0.0.1".into()), "`proxy` is not a URL"),
        (yaml("transport: {tls: {secretRef: {name: mismatched, namespace: $NS}}}"), "does not belong"),
    ] {
        point_at(&t, "a", &server, spec);
        shown += &unhealthy_about(&t, "a", part)["status"].to_string();
    }
    engine.wait_log("does not belong");
    shown += &engine.log_text();
    for secret in ["hunter2", pki.client.key.lines().nth(2).unwrap()] {
        assert!(!shown.contains(secret), "{shown}");
    }
    assert!(engine.proxy.find("WRITE", "/events").is_empty());
}
