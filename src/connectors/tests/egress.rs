//! The egress proxy: which way a URL goes, as a pure function, and calls through a proxy on loopback.

use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};

use super::PATIENCE;
use super::server::{Server, reply};
use crate::connectors::egress::Egress;
use crate::connectors::net::Network;
use crate::connectors::{Connectors, Guard};

fn guard(allowed: &[&str]) -> Guard {
    Guard::new(allowed.iter().map(|text| text.parse().unwrap()).collect())
}

fn egress(variables: &[(&str, &str)]) -> Egress {
    Egress::new(|name| variables.iter().find(|(known, _)| *known == name).map(|(_, value)| (*value).into()))
}

fn way(egress: &Egress, guard: &Guard, url: &str) -> String {
    match egress.route(guard, &url.parse().unwrap()) {
        Ok(Some(_)) => "proxy".into(),
        Ok(None) => "direct".into(),
        Err(error) => error.code,
    }
}

/// The proxy has a password, and a name that the guard would refuse to a call.
pub fn behind(port: u16, allowed: &[&str]) -> Connectors {
    let proxy = format!("http://u:hunter2@localhost:{port}");
    let egress = egress(&[("HTTP_PROXY", &proxy), ("HTTPS_PROXY", &proxy)]);
    Connectors { network: Network::with_egress(guard(allowed), egress), ..Connectors::new(guard(allowed)) }
}

/// The port of a proxy whose every tunnel leads to `port` on loopback.
pub async fn tunnel_to(port: u16) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let own = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(async move {
                let mut client = BufReader::new(stream);
                while client.read_line(&mut String::new()).await? > 2 {}
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                copy_bidirectional(&mut client, &mut TcpStream::connect(("127.0.0.1", port)).await?).await
            });
        }
    });
    own
}

#[test]
fn behind_a_proxy_the_guard_judges_the_name_or_the_literal() {
    let egress = egress(&[("HTTPS_PROXY", "proxy.test:3128"), ("NO_PROXY", ".svc,10.9.0.0/16")]);
    for (allowed, host, expected) in [
        (&[][..], "api.test", "proxy"),
        (&[], "192.0.2.1", "proxy"),
        (&[], "169.254.0.1", "NotAllowed"),
        (&[], "[::ffff:169.254.0.1]", "NotAllowed"),
        (&[], "[64:ff9b::169.254.0.1]", "NotAllowed"),
        (&[], "0x7f.1", "NotAllowed"),
        (&[], "0.0.0.0", "NotAllowed"),
        (&[], "a.LOCALHOST.", "direct"),
        (&[], "web.svc", "direct"),
        (&[], "10.9.0.1", "direct"),
        (&["*.a.test"], "b.a.test", "proxy"),
        (&["*.a.test"], "b.test", "NotAllowed"),
        (&["*.a.test"], "192.0.2.1", "NotAllowed"),
        (&["*.a.test"], "10.9.0.1", "NotAllowed"),
        (&["0.0.0.0/0"], "api.test", "NotAllowed"),
        (&["192.0.2.0/24"], "192.0.2.1", "proxy"),
        (&["127.0.0.1"], "127.0.0.1", "direct"),
        (&["169.254.0.1"], "169.254.0.1", "direct"),
    ] {
        assert_eq!(
            way(&egress, &guard(allowed), &format!("https://{host}/")),
            expected,
            "{allowed:?} {host}"
        );
    }
    for confined in [Guard::loopback_only(), guard(&[]).for_credential_agent()] {
        assert_eq!(way(&egress, &confined, "https://api.test"), "NotAllowed");
        assert_eq!(way(&egress, &confined, "https://127.0.0.1"), "direct");
    }
}

#[test]
fn each_scheme_has_its_variable_in_either_case() {
    for (variable, proxy, expected) in [
        ("HTTP_PROXY", "http://proxy.test", ["proxy", "direct"]),
        ("https_proxy", "http://proxy.test", ["direct", "proxy"]),
        ("HTTPS_PROXY", "", ["direct", "direct"]),
        ("HTTPS_PROXY", "https://proxy.test", ["direct", "Unsupported"]),
        ("HTTPS_PROXY", "socks5://proxy.test", ["direct", "Unsupported"]),
    ] {
        let egress = egress(&[(variable, proxy)]);
        let ways = ["http://api.test", "https://api.test"].map(|url| way(&egress, &guard(&[]), url));
        assert_eq!(ways, expected, "{variable}={proxy}");
    }
}

#[tokio::test]
async fn the_proxy_gets_its_password_and_only_permitted_requests() {
    let proxy = Server::start(reply(200, "text/plain", "ok")).await;
    let connectors = behind(proxy.port, &["api.test"]);
    let get = async |url| connectors.call("http", &json!({"url": url}), PATIENCE).await;
    assert_eq!(get("http://a:b@api.test/path").await.unwrap()["body"], "ok");
    assert_eq!(get("http://other.test").await.unwrap_err().code, "NotAllowed");
    let [request] = &proxy.requests()[..] else { panic!("{:?}", proxy.requests()) };
    assert!(request.starts_with("GET http://api.test/path "), "{request}");
    assert!(request.contains("proxy-authorization: Basic dTpodW50ZXIy\r\n"), "{request}");
}

#[tokio::test]
async fn a_refused_tunnel_fails_by_name_without_the_password() {
    let proxy = Server::start(reply(407, "text/plain", "")).await;
    let ca = rcgen::generate_simple_self_signed(["api.test".to_owned()]).unwrap().cert.pem();
    let arguments = json!({"url": "https://api.test/hunter2", "tls": {"ca": ca}});
    let error = behind(proxy.port, &[]).call("http", &arguments, PATIENCE).await.unwrap_err();
    assert!(error.code == "ProxyFailed" && !error.message.contains("hunter2"), "{error:?}");
    assert!(proxy.requests()[0].starts_with("CONNECT api.test:443 "), "{:?}", proxy.requests());
}
