//! Who trusts whom, on every protocol.

use super::frps::{Pair, Pki};
use super::*;

fn with_tls(protocol: &str, ca: &str, name: &str, client: Option<&Pair>) -> Value {
    let (certificate, key) = client.map(|pair| (&pair.certificate, &pair.key)).unzip();
    json!({"protocol": protocol, "tls": {"ca": ca, "serverName": name, "certificate": certificate, "key": key}})
}

#[tokio::test]
async fn mutual_tls_checks_both_sides() {
    let (pki, stranger) = (Pki::generate(), Pki::generate());
    for protocol in PROTOCOLS {
        let config = Config {
            certificate: Some(pki.server.clone()),
            clients_of: Some(pki.clone()),
            ..Config::default()
        };
        let server = start(protocol, config);
        for client in [&pki.client, &pki.client_v1] {
            logs_in(&server, with_tls(protocol, &pki.ca, "frps.test", Some(client))).await;
        }
        for (ca, name, client, cause) in [
            (&stranger.ca, "frps.test", Some(&pki.client), "invalid peer certificate"),
            (&pki.ca, "other.test", Some(&pki.client), "not valid for name"),
            (&pki.ca, "", Some(&pki.client), "not valid for name"),
            (&pki.ca, "frps.test", Some(&stranger.client), "received fatal alert"),
            (&pki.ca, "frps.test", None, "received fatal alert"),
        ] {
            let Some(failure) = last_words(&server, with_tls(protocol, ca, name, client)).await else {
                continue;
            };
            assert!(failure.starts_with("TlsFailed") && failure.contains(cause), "{protocol}: {failure}");
        }
        assert_eq!(server.logins().len(), 2, "{protocol}");
    }
}

#[tokio::test]
async fn plain_text_to_a_tls_only_server_fails() {
    let server = Frps::start(Config { clients_of: Some(Pki::generate()), ..Config::default() });
    let failure = failure(&server, json!({})).await;
    assert!(failure.ends_with("do both sides agree on TLS and multiplexing?"), "{failure}");
}

#[tokio::test]
async fn a_self_signed_ca_certificate_can_be_its_own_server() {
    let own = Pair::self_signed();
    for protocol in ["tcp", "quic"] {
        let server = start(protocol, Config { certificate: Some(own.clone()), ..Config::default() });
        logs_in(&server, with_tls(protocol, &own.certificate, "frps.test", None)).await;
        for (ca, name) in [(&own, "other.test"), (&Pair::self_signed(), "frps.test")] {
            let failure = failure(&server, with_tls(protocol, &ca.certificate, name, None)).await;
            assert!(failure.starts_with("TlsFailed"), "{failure}");
        }
    }
}

#[tokio::test]
async fn an_expired_certificate_is_reported_without_the_time() {
    let pki = Pki::generate();
    for (protocol, expected) in [
        ("tcp", "TlsFailed: TLS handshake with frps.test: the server's certificate has expired"),
        (
            "quic",
            "TlsFailed: QUIC handshake with 127.0.0.1:PORT: a certificate has expired or is not valid yet",
        ),
    ] {
        let server =
            start(protocol, Config { certificate: Some(pki.expired_server.clone()), ..Config::default() });
        assert_eq!(failure(&server, with_tls(protocol, &pki.ca, "frps.test", None)).await, expected);
    }
}
