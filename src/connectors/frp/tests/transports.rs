//! Every protocol, with and without yamux and TLS.

use super::frps::{Connection, Pki};
use super::*;

const WRONG_TOKEN: &str = "LoginRefused: token in login doesn't match token from configuration";

async fn accepts_and_refuses(protocol: &str) {
    for mux in [true, false] {
        let server = start(protocol, Config { mux, ..Config::default() });
        for tls in [json!(null), json!({}), json!({"firstByte": true})] {
            let mut arguments = json!({"protocol": protocol, "mux": mux, "tls": tls, "poolCount": 1});
            logs_in(&server, arguments.clone()).await;
            arguments["token"] = "wrong".into();
            let refusal = if mux {
                Some(failure(&server, arguments).await)
            } else {
                last_words(&server, arguments).await
            };
            if let Some(refusal) = refusal {
                assert_eq!(refusal, WRONG_TOKEN, "mux {mux}, tls {tls}");
            }
        }
        assert_eq!(server.logins().len(), 6);
        wait_until_all_are_closed(&server).await;
    }
}

#[tokio::test]
async fn tcp() {
    accepts_and_refuses("tcp").await;
}

#[tokio::test]
async fn websocket() {
    accepts_and_refuses("websocket").await;
}

#[tokio::test]
async fn wss() {
    accepts_and_refuses("wss").await;
}

#[tokio::test]
async fn kcp() {
    accepts_and_refuses("kcp").await;
}

#[tokio::test]
async fn quic() {
    accepts_and_refuses("quic").await;
}

#[tokio::test]
async fn kcp_survives_lost_datagrams() {
    let pki = Pki::generate();
    let tls = json!({"certificate": pki.client.certificate, "key": pki.client.key});
    for period in [3, 5, 10] {
        let config = Config { lose_every: Some(period), clients_of: Some(pki.clone()), ..Config::default() };
        let server = start("kcp", config);
        // This is long enough to fill more than one group of ten KCP datagrams.
        logs_in(&server, json!({"protocol": "kcp", "tls": tls, "metas": {"long": "x".repeat(9000)}})).await;
        assert_eq!(server.logins()[0]["metas"]["long"].as_str().unwrap().len(), 9000);
    }
}

#[tokio::test]
async fn each_stack_starts_with_its_own_bytes() {
    let request =
        |host| format!("GET /~!frp HTTP/1.1\r\nHost: {host}\r\nOrigin: http://{host}\r\n").into_bytes();
    let first_bytes = |server: &Frps| server.connections().pop().unwrap().first_bytes;
    let server = Frps::start(Config::default());
    for (arguments, expected) in [
        (json!({}), vec![0, 1, 0, 1, 0, 0, 0, 1]),
        (json!({"tls": {"enable": false, "firstByte": true}}), vec![0, 1]),
        (json!({"tls": {}}), vec![0x16]),
        (json!({"tls": {"firstByte": true}}), vec![0x17, 0x16]),
        (json!({"protocol": "websocket", "tls": {}}), request(format!("127.0.0.1:{}", server.port()))),
    ] {
        logs_in(&server, arguments.clone()).await;
        assert!(first_bytes(&server).starts_with(&expected), "{arguments}");
    }

    let server = Frps::start(Config { mux: false, ..Config::default() });
    logs_in(&server, json!({"mux": false})).await;
    assert_eq!(first_bytes(&server)[0], 0x6f);

    let server = start("wss", Config::default());
    logs_in(&server, json!({"protocol": "wss", "tls": {"enable": false, "serverName": "frps.test"}})).await;
    assert!(first_bytes(&server).starts_with(&request("frps.test".into())));
}

#[tokio::test]
async fn yamux_on_one_side_only_fails() {
    for mux in [true, false] {
        let server = Frps::start(Config { mux, ..Config::default() });
        assert_eq!(
            failure(&server, json!({"mux": !mux})).await,
            "ConnectionFailed: login to 127.0.0.1:PORT: the connection was closed with no reply; \
             do both sides agree on TLS and multiplexing?"
        );
    }
}

#[tokio::test]
async fn a_stopped_server_fails_until_it_is_back() {
    for (protocol, code) in [("tcp", "Refused"), ("kcp", "Refused"), ("quic", "Timeout")] {
        let mut server = start(protocol, Config::default());
        server.stop();
        let failure = failure(&server, json!({"protocol": protocol, "handshakeSeconds": 1})).await;
        assert!(failure.starts_with(code) && failure.contains("127.0.0.1:PORT"), "{failure}");
        server.resume();
        logs_in(&server, json!({"protocol": protocol})).await;
    }
}

// Only Linux answers on all of 127.0.0.0/8.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_source_address_is_used() {
    for protocol in ["tcp", "kcp", "quic"] {
        let server = start(protocol, Config::default());
        let arguments =
            json!({"protocol": protocol, "sourceAddress": "127.0.0.2", "keepAliveSeconds": i64::MAX});
        logs_in(&server, arguments).await;
        let Connection { from, .. } = server.connections()[0];
        assert_eq!(from.to_string(), "127.0.0.2");
    }
}
