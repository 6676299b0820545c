//! Every way of reaching a server.

use super::*;

const PROTOCOLS: [&str; 5] = ["tcp", "websocket", "wss", "kcp", "quic"];

fn start(protocol: &str, config: Config) -> Frps {
    Frps::start(Config { listener: Listener::for_protocol(protocol), ..config })
}

#[test]
fn every_protocol_logs_in_with_and_without_yamux_and_mutual_tls() {
    let (t, pki) = (Test::new(), Pki::generate());
    let _engine = engine(&t).start();
    tls_secret(&t, "client", &pki.client, Some(&pki.ca));
    let strict = Config { certificate: Some(pki.server.clone()), clients_of: Some(pki), ..Config::default() };
    let tls = yaml("{serverName: frps.test, secretRef: {name: client, namespace: $NS}}");
    for protocol in PROTOCOLS {
        for (security, config, tls) in [("plain", &Config::default(), &json!({})), ("mutual", &strict, &tls)]
        {
            for mux in [true, false] {
                let server = start(protocol, Config { mux, ..config.clone() });
                let name = format!("{protocol}-{security}-{mux}");
                point_at(
                    &t,
                    &name,
                    &server,
                    json!({"transport": {"protocol": protocol, "tcpMux": mux, "tls": tls}}),
                );
                healthy(&t, &name);
                assert_eq!(server.logins().len(), 1, "{name}");
                if mux {
                    t.patch(KIND, &named(&name), "spec: {auth: {token: wrong}}");
                    unhealthy(&t, &name, WRONG_TOKEN);
                }
                t.delete(KIND, &named(&name));
            }
        }
    }
}

#[test]
fn yamux_must_be_the_same_on_both_sides() {
    let t = Test::new();
    let _engine = engine(&t).start();
    let (with, without) =
        (Frps::start(Config::default()), Frps::start(Config { mux: false, ..Config::default() }));
    point_at(&t, "neither", &without, "transport: {tcpMux: false}");
    healthy(&t, "neither");
    assert_eq!(first_bytes(&without)[0], 0x6f);
    point_at(&t, "client", &without, "{}");
    point_at(&t, "server", &with, "transport: {tcpMux: false}");
    unhealthy_about(&t, "client", "closed with no reply");
    unhealthy_about(&t, "server", "closed with no reply");
}

#[test]
fn mutual_tls_needs_the_right_authority_name_and_certificate() {
    let (t, pki) = (Test::new(), Pki::generate());
    let _engine = engine(&t).start();
    tls_secret(&t, "right", &pki.client, Some(&pki.ca));
    tls_secret(&t, "other", &pki.client, Some(&Pki::generate().ca));
    let server = Frps::start(Config {
        certificate: Some(pki.server.clone()),
        clients_of: Some(pki),
        ..Config::default()
    });
    let tls = |secret, name| json!({"transport": {"tls": {"serverName": name, "secretRef": {"name": secret, "namespace": "$NS"}}}});
    point_at(&t, "right", &server, tls("right", "frps.test"));
    point_at(&t, "authority", &server, tls("other", "frps.test"));
    point_at(&t, "name", &server, tls("right", "other.example"));
    point_at(&t, "plain", &server, "transport: {tls: {serverName: frps.test}}");
    healthy(&t, "right");
    unhealthy_about(&t, "authority", "certificate");
    unhealthy_about(&t, "name", "certificate");
    unhealthy_about(&t, "plain", "closed with no reply");
    assert_eq!(server.logins().len(), 1);
}

#[test]
fn proxies_are_used_or_refused_by_name() {
    let (t, server, quic) = (Test::new(), Frps::start(Config::default()), start("quic", Config::default()));
    let (http, socks) = (Proxy::start("http", None), Proxy::start("socks5", Some(("me", "word"))));
    let _engine = engine(&t).set(&format!("frp.httpProxy=http://127.0.0.1:{}", http.port())).start();
    let through =
        |scheme| json!({"transport": {"proxyURL": format!("{scheme}://me:word@127.0.0.1:{}", socks.port())}});
    point_at(&t, "default", &server, "{}");
    point_at(&t, "own", &server, through("socks5"));
    point_at(&t, "quic", &quic, "transport: {protocol: quic}");
    point_at(&t, "ntlm", &server, through("ntlm"));
    point_at(&t, "kcp", &server, "transport: {protocol: kcp}");
    for name in ["default", "own", "quic"] {
        healthy(&t, name);
    }
    unhealthy(&t, "ntlm", "ntlm proxies are not supported: use http or socks5");
    unhealthy(&t, "kcp", "kcp runs over UDP and cannot go through a proxy");
    assert_eq!([http.targets().len(), socks.targets().len(), server.connections().len()], [1, 1, 2]);
}

// Only Linux answers on all of 127.0.0.0/8.
#[cfg(target_os = "linux")]
#[test]
fn the_local_address_is_used_if_it_is_one() {
    let (t, server) = (Test::new(), Frps::start(Config::default()));
    let _engine = engine(&t).start();
    for (given, used) in [("127.0.0.2", "127.0.0.2"), ("no address", "127.0.0.1")] {
        point_at(&t, "a", &server, json!({"transport": {"connectServerLocalIP": given}}));
        healthy(&t, "a");
        assert_eq!(server.connections().pop().unwrap().from.to_string(), used);
    }
}
