//! Logins through HTTP and SOCKS5 proxies.

use super::frps::Proxy;
use super::*;

#[tokio::test]
async fn tcp_protocols_go_through_either_kind() {
    for protocol in ["tcp", "websocket", "wss"] {
        let server = start(protocol, Config::default());
        for scheme in ["http", "socks5"] {
            for (credentials, prefix) in [(None, ""), (Some(("me", "p@ss/")), "me:p%40ss%2F@")] {
                let proxy = Proxy::start(scheme, credentials);
                let url = format!("{scheme}://{prefix}127.0.0.1:{}", proxy.port());
                logs_in(&server, json!({"host": "localhost", "protocol": protocol, "proxy": url, "tls": {}}))
                    .await;
                assert_eq!(proxy.targets(), [([127, 0, 0, 1], server.port()).into()]);
            }
        }
    }
}

#[tokio::test]
async fn a_proxys_refusal_is_reported_and_never_bypassed() {
    let mut server = Frps::start(Config::default());
    for (kind, scheme, password, cause) in [
        ("http", "http", "hunter2", "it answered 407 Proxy Authentication Required"),
        ("socks5", "socks5", "hunter2", "Password auth failure, code: 1"),
        ("ntlm", "http", "right", "it wants ntlm authentication, which is not supported"),
        ("http", "http", "right", "it answered 502 Bad Gateway"),
        ("socks5", "socks5", "right", "Connection refused"),
    ] {
        if password == "right" && kind != "ntlm" {
            server.stop();
        }
        let proxy = Proxy::start(kind, Some(("me", "right")));
        let address = format!("127.0.0.1:{}", proxy.port());
        assert_eq!(
            failure(&server, json!({"proxy": format!("{scheme}://me:{password}@{address}")})).await,
            format!("ProxyFailed: proxy {address} gave no tunnel to 127.0.0.1:PORT: {cause}")
        );
    }
    assert!(server.connections().is_empty());
}

#[tokio::test]
async fn what_cannot_work_fails_by_name_without_dialling() {
    let server = Frps::start(Config::default());
    let address = format!("127.0.0.1:{}", server.port());
    let not_a_url = "InvalidArgument: `proxy` is not a URL of the form scheme://[user:password@]host[:port]";
    for (protocol, url, expected) in [
        ("tcp", "ntlm://me:hunter2@", "Unsupported: ntlm proxies are not supported: use http or socks5"),
        ("kcp", "socks5://", "Unsupported: kcp runs over UDP and cannot go through a proxy"),
        ("quic", "http://", "Unsupported: quic runs over UDP and cannot go through a proxy"),
        ("tcp", "me:hunter2@", not_a_url),
        ("tcp", "http://me:hunter2/@", not_a_url),
        ("tcp", "http://me:1234#hunter2@", not_a_url),
    ] {
        assert_eq!(
            failure(&server, json!({"protocol": protocol, "proxy": format!("{url}{address}")})).await,
            expected
        );
    }
    assert!(server.connections().is_empty());
}

#[tokio::test]
async fn the_guard_covers_the_proxy_and_the_server_behind_it() {
    let (server, proxy) = (Frps::start(Config::default()), Proxy::start("http", None));
    for (host, proxy_host, expected) in [
        ("localhost", "127.0.0.1", "proxy: calls to 127.0.0.1 are not allowed"),
        ("127.0.0.1", "localhost", "calls to 127.0.0.1 are not allowed"),
    ] {
        let arguments = json!({"host": host, "proxy": format!("http://{proxy_host}:{}", proxy.port())});
        let guard = Guard::new(vec!["localhost".parse().unwrap()]);
        let error = call_under(guard, &server, arguments).await.unwrap_err();
        assert!(error.code == "NotAllowed" && error.message.starts_with(expected), "{error:?}");
    }
    assert!(proxy.targets().is_empty() && server.connections().is_empty());
}
