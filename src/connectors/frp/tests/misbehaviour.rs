//! Servers that are odd, broken or not frp at all.

use futures::future::join_all;

use super::frps::Behaviour;
use super::*;

fn behaving(behaviour: Behaviour, mux: bool) -> Frps {
    Frps::start(Config { behaviour, mux, ..Config::default() })
}

#[tokio::test]
async fn a_reply_may_be_split_or_follow_a_ping() {
    for (behaviour, mux) in
        [(Behaviour::SplitReply, true), (Behaviour::SplitReply, false), (Behaviour::PingFirst, true)]
    {
        for protocol in ["tcp", "websocket"] {
            logs_in(&behaving(behaviour, mux), json!({"protocol": protocol, "mux": mux})).await;
        }
    }
}

#[tokio::test]
async fn a_bad_reply_is_named() {
    for (behaviour, expected) in [
        (Behaviour::OversizeReply, "InvalidReply: message length exceed the limit"),
        (Behaviour::WrongReplyType, "InvalidReply: message type error"),
        (Behaviour::Echo, "InvalidReply: message type error"),
    ] {
        for mux in [true, false] {
            assert_eq!(failure(&behaving(behaviour, mux), json!({"mux": mux})).await, expected);
        }
    }
    assert_eq!(
        failure(&behaving(Behaviour::Echo, true), json!({"protocol": "websocket"})).await,
        "ConnectionFailed: WebSocket upgrade at 127.0.0.1:PORT: the response is not HTTP"
    );
}

#[tokio::test]
async fn silence_at_any_stage_times_out_and_closes_the_connection() {
    let [tcp, kcp, quic] = ["tcp", "kcp", "quic"]
        .map(|protocol| start(protocol, Config { behaviour: Behaviour::Silent, ..Config::default() }));
    let silent = format!("127.0.0.1:{}", tcp.port());
    let oidc = json!({"tokenURL": format!("http://{silent}")});
    let cases = [
        (&tcp, json!({"replySeconds": 1}), "login to 127.0.0.1:PORT"),
        (&kcp, json!({"replySeconds": 1, "protocol": "kcp"}), "login to 127.0.0.1:PORT"),
        (&tcp, json!({"handshakeSeconds": 1, "tls": {}}), "handshake with 127.0.0.1:PORT"),
        (&tcp, json!({"handshakeSeconds": 1, "protocol": "websocket"}), "handshake with 127.0.0.1:PORT"),
        (&quic, json!({"handshakeSeconds": 1, "protocol": "quic"}), "QUIC handshake with 127.0.0.1:PORT"),
        (
            &tcp,
            json!({"dialSeconds": 1, "proxy": format!("socks5://{silent}")}),
            "cannot connect to 127.0.0.1:PORT through the proxy",
        ),
        (
            &tcp,
            json!({"replySeconds": 1, "token": null, "oidc": oidc}),
            "couldn't generate OIDC token for login: request to the token endpoint",
        ),
    ];
    join_all(cases.map(async |(server, arguments, stage)| {
        let failure = failure(server, arguments).await;
        assert!(failure.starts_with(&format!("Timeout: {stage}: no answer within 1s")), "{failure}");
    }))
    .await;
    wait_until_all_are_closed(&tcp).await;
}

#[tokio::test]
async fn a_crowd_at_a_silent_server_delays_no_other_call() {
    let (silent, healthy) = (behaving(Behaviour::Silent, true), Frps::start(Config::default()));
    let connectors = Connectors::new(Guard::loopback_only());
    let [to_silent, to_healthy] = [&silent, &healthy]
        .map(|server| json!({"host": "127.0.0.1", "port": server.port(), "token": "test"}));
    let crowd = join_all((0..200).map(|_| connectors.call("frp", &to_silent, 2 * PATIENCE)));
    tokio::select! {
        biased;
        _ = crowd => panic!("the silent server answered"),
        outcome = connectors.call("frp", &to_healthy, PATIENCE) => assert_eq!(outcome.err(), None),
    }
    assert!(silent.connections().len() <= crate::connectors::net::CALLS_PER_DESTINATION);
    wait_until_all_are_closed(&silent).await;
}
