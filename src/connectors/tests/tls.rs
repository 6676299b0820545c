//! Server verification and client certificates, through the `http` connector.

use std::sync::Arc;

use rcgen::{BasicConstraints, Certificate, CertificateParams, DnType, IsCa, Issuer, KeyPair, date_time_ymd};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use serde_json::{Value, json};

use super::server::{KEEP_ALIVE, Server};
use super::{PATIENCE, call_http};
use crate::connectors::tls::crypto_provider;
use crate::connectors::{Connectors, Guard};

struct Pair {
    params: CertificateParams,
    certificate: Certificate,
    key: KeyPair,
}

fn params(name: &str) -> CertificateParams {
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

fn authority(mut params: CertificateParams) -> Pair {
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let key = KeyPair::generate().unwrap();
    Pair { certificate: params.self_signed(&key).unwrap(), params, key }
}

fn issue(name: &str, ca: &Pair) -> Pair {
    let (params, key) = (params(name), KeyPair::generate().unwrap());
    Pair {
        certificate: params.signed_by(&key, &Issuer::from_params(&ca.params, &ca.key)).unwrap(),
        params,
        key,
    }
}

async fn serve(own: &Pair, client_ca: Option<&Pair>) -> Server {
    let provider = Arc::new(crypto_provider());
    let verifier = client_ca.map_or(WebPkiClientVerifier::no_client_auth(), |ca| {
        let mut roots = RootCertStore::empty();
        roots.add(ca.certificate.der().clone()).unwrap();
        WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap()
    });
    let key = PrivatePkcs8KeyDer::from(own.key.serialize_der());
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(verifier)
        .with_single_cert(vec![own.certificate.der().clone()], key.into())
        .unwrap();
    Server::start_with(KEEP_ALIVE.into(), Some(Arc::new(config).into())).await
}

/// The reply's body, or the error's code and message.
async fn outcome(server: &Server, tls: Value) -> String {
    match call_http(json!({"url": server.url, "tls": tls})).await {
        Ok(result) => result["body"].as_str().unwrap().to_owned(),
        Err(error) => format!("{}: {error}", error.code),
    }
}

#[tokio::test]
async fn the_server_needs_the_right_issuer_and_name() {
    let (ca, other) = (authority(params("ca")), authority(params("other")));
    let server = serve(&issue("127.0.0.1", &ca), None).await;
    assert_eq!(outcome(&server, json!({"ca": other.certificate.pem() + &ca.certificate.pem()})).await, "ok");
    assert!(outcome(&server, json!({"ca": other.certificate.pem()})).await.contains("UnknownIssuer"));
    assert!(outcome(&server, json!({})).await.starts_with("TlsFailed"));
    assert!(outcome(&server, json!({"ca": "garbage"})).await.contains("holds no PEM certificate"));

    let misnamed = serve(&issue("elsewhere", &ca), None).await;
    assert!(outcome(&misnamed, json!({"ca": ca.certificate.pem()})).await.contains("not valid for name"));
}

#[tokio::test]
async fn a_self_signed_ca_may_serve_if_it_is_the_trusted_one_and_otherwise_valid() {
    let trusting = async |own: &Pair, trusted: &Pair| {
        outcome(&serve(own, None).await, json!({"ca": trusted.certificate.pem()})).await
    };
    let own = authority(params("127.0.0.1"));
    assert_eq!(trusting(&own, &own).await, "ok");
    assert!(trusting(&own, &authority(params("127.0.0.1"))).await.starts_with("TlsFailed"));

    let misnamed = authority(params("elsewhere"));
    assert!(trusting(&misnamed, &misnamed).await.contains("not valid for name"));

    let mut old = params("127.0.0.1");
    old.not_after = date_time_ymd(2001, 1, 1);
    let expired = authority(old);
    assert!(trusting(&expired, &expired).await.ends_with("the server's certificate has expired"));
}

#[tokio::test]
async fn a_client_certificate_is_presented() {
    let ca = authority(params("ca"));
    let (server, client) = (serve(&issue("127.0.0.1", &ca), Some(&ca)).await, issue("client", &ca));
    let with_key =
        |key| json!({"ca": ca.certificate.pem(), "certificate": client.certificate.pem(), "key": key});
    assert_eq!(outcome(&server, with_key(client.key.serialize_pem())).await, "ok");
    assert!(outcome(&server, with_key(ca.key.serialize_pem())).await.contains("does not belong"));
    assert!(outcome(&server, with_key("garbage".to_owned())).await.contains("is not a PEM"));
    assert_ne!(outcome(&server, json!({"ca": ca.certificate.pem()})).await, "ok");
    assert_eq!(server.requests().len(), 1);
}

#[tokio::test]
async fn a_kept_connection_serves_only_calls_with_the_same_tls_settings() {
    let (ca, other) = (authority(params("ca")), authority(params("other")));
    let (server, client) = (serve(&issue("127.0.0.1", &ca), Some(&ca)).await, issue("client", &ca));
    let connectors = Connectors::new(Guard::loopback_only());
    let call = async |tls: &Value| {
        connectors.call("http", &json!({"url": server.url, "tls": tls}), PATIENCE).await.map(drop)
    };
    let good = json!({
        "ca": ca.certificate.pem(), "certificate": client.certificate.pem(), "key": client.key.serialize_pem(),
    });
    assert_eq!((call(&good).await, call(&good).await, server.connections()), (Ok(()), Ok(()), 1));

    for (changes, code) in [
        (json!({"certificate": null, "key": null}), "TlsFailed"),
        (json!({"key": other.key.serialize_pem()}), "InvalidArgument"),
        (json!({"ca": other.certificate.pem()}), "TlsFailed"),
        (json!({"ca": null}), "TlsFailed"),
    ] {
        let mut tls = good.clone();
        tls.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        assert_eq!(call(&tls).await.unwrap_err().code, code, "{changes}");
    }
    assert_eq!(server.requests().len(), 2);
}

#[tokio::test]
async fn a_server_that_hangs_up_fails_the_handshake() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let call = call_http(json!({
        "url": format!("https://{}", listener.local_addr().unwrap()),
        "tls": {"ca": authority(params("ca")).certificate.pem()},
    }));
    let (outcome, ()) = tokio::join!(call, async { drop(listener.accept().await) });
    assert_eq!(outcome.unwrap_err().code, "TlsFailed");
}

#[tokio::test]
async fn the_server_is_verified_through_the_egress_proxy() {
    let ca = authority(params("ca"));
    let server = serve(&issue("api.test", &ca), None).await;
    let connectors = super::egress::behind(super::egress::tunnel_to(server.port).await, &[]);
    let call = async |url| {
        let arguments = json!({"url": url, "tls": {"ca": ca.certificate.pem()}});
        connectors.call("http", &arguments, PATIENCE).await
    };
    assert_eq!(call("https://api.test").await.unwrap()["body"], "ok");
    assert!(!server.requests()[0].contains("proxy-authorization"));
    let error = call("https://other.test").await.unwrap_err();
    assert!(error.code == "TlsFailed" && error.message.contains("not valid for name"), "{error:?}");
}
