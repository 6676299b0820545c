//! A real nats-server, on the configuration and the Secrets of a JetStream bus.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::*;

/// Deploys a persistent bus, and stops the engine.
fn deploy(t: &Test, replicas: u32) -> Value {
    let _engine = engine(t).start();
    let jetstream = json!({"version": "2.9.16", "replicas": replicas, "persistence": {}});
    put(t, "EventBus", "default", json!({"jetstream": jetstream}));
    wait_deployed(t, "EventBus", "default")
}

/// Fills a folder as the bus's pod would have its volume, and returns the command of its server. Only the paths and
/// the listeners are changed.
fn server(t: &Test) -> Command {
    let pod = t.get("StatefulSet", STATEFUL_SET)["spec"]["template"]["spec"].take();
    let here = t.directory().to_str().unwrap();
    let moved = |text: &str| {
        let text = ["/etc/nats-config", "/var/run/nats", "/data/jetstream"]
            .iter()
            .fold(text.to_owned(), |text, path| text.replace(path, here));
        text.replace("port: 4222", "listen: '127.0.0.1:-1'").replace("http: 8222", "http: '127.0.0.1:-1'")
    };
    for source in pod["volumes"][1]["projected"]["sources"].as_array().unwrap() {
        let (kind, source) = source.as_object().unwrap().iter().next().unwrap();
        for item in source["items"].as_array().unwrap() {
            let [name, key, path] =
                [&source["name"], &item["key"], &item["path"]].map(|text| text.as_str().unwrap());
            let text = match kind.as_str() {
                "secret" => secret_text(&t.get("Secret", name), key),
                _ => t.get("ConfigMap", name)["data"][key].as_str().unwrap().into(),
            };
            std::fs::write(t.directory().join(path), moved(&text)).unwrap();
        }
    }
    let mut command = Command::new("nats-server");
    command.args(
        pod["containers"][0]["command"].as_array().unwrap()[1..]
            .iter()
            .map(|word| moved(word.as_str().unwrap())),
    );
    command.env("POD_NAME", format!("{STATEFUL_SET}-0")).env("CLUSTER_ADVERTISE", "localhost");
    command.env("JS_KEY", secret_text(&t.get("Secret", SERVER), "encryption"));
    command
}

struct Client(BufReader<StreamOwned<ClientConnection, TcpStream>>);

impl Client {
    /// It trusts only the bus's CA, and expects the host that the bus's status names.
    fn connect(t: &Test, server: &Process, login: &Value) -> Result<Self, String> {
        let line = server.wait_line("Listening for client connections on 127.0.0.1:");
        server.wait_line("Server is ready");
        let socket = TcpStream::connect(line.rsplit(' ').next().unwrap()).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let mut greeting = String::new();
        BufReader::new(&socket).read_line(&mut greeting).unwrap();
        assert_contains(&greeting, r#""tls_required":true"#);

        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(t.directory().join("ca-cert.pem")).unwrap()).unwrap();
        #[allow(deprecated, reason = "ring is the provider that we build")]
        let config = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let config = config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        let url = t.get("EventBus", "default")["status"]["config"]["jetstream"]["url"].take();
        let host = url.as_str().unwrap().trim_start_matches("nats://").trim_end_matches(":4222").to_owned();
        let tls =
            ClientConnection::new(Arc::new(config.with_no_client_auth()), host.try_into().unwrap()).unwrap();

        let mut client = Self(BufReader::new(StreamOwned::new(tls, socket)));
        let options = json!({"user": login["username"], "pass": login["password"], "verbose": false});
        write!(client.0.get_mut(), "CONNECT {options}\r\nSUB reply 1\r\nPING\r\n").unwrap();
        let answer = client.line("");
        if answer == "PONG" { Ok(client) } else { Err(answer) }
    }

    fn line(&mut self, start: &str) -> String {
        let mut lines = (&mut self.0).lines().map(Result::unwrap);
        lines.find(|line| line.starts_with(start)).expect("the server hung up")
    }

    fn request(&mut self, subject: &str, body: &str) -> Value {
        write!(self.0.get_mut(), "PUB {subject} reply {}\r\n{body}\r\n", body.len()).unwrap();
        self.line("MSG reply");
        serde_json::from_str(&self.line("")).unwrap()
    }
}

fn login(t: &Test) -> Value {
    yaml(secret_text(&t.get("Secret", CLIENT), "client-auth"))
}

fn store_an_order(t: &Test) {
    let (server, login) = (Process::spawn(&mut server(t)), login(t));
    let refused = Client::connect(t, &server, &json!({"username": login["username"], "password": "wrong"}));
    assert_contains(&refused.err().unwrap(), "Authorization Violation");

    let mut client = Client::connect(t, &server, &login).unwrap();
    let stream =
        client.request("$JS.API.STREAM.CREATE.default", r#"{"name": "default", "subjects": ["orders"]}"#);
    assert_match(&stream, "{error: null, config: {storage: file}}");
    assert_match(&client.request("orders", "one order"), "{stream: default, seq: 1}");
    server.interrupt();
    server.wait_exit();
}

#[track_caller]
fn assert_the_order_is_read(t: &Test) {
    let server = Process::spawn(&mut server(t));
    let mut client = Client::connect(t, &server, &login(t)).unwrap();
    let read = client.request("$JS.API.STREAM.MSG.GET.default", r#"{"seq": 1}"#);
    assert_eq!(read["message"]["data"], BASE64_STANDARD.encode("one order"), "{read}");
    server.interrupt();
    server.wait_exit();
}

#[test]
#[ignore = "needs nats-server"]
fn a_message_published_with_the_clients_login_is_read_back_after_a_restart() {
    let t = Test::new();
    deploy(&t, 1);
    store_an_order(&t);
    assert_the_order_is_read(&t);
}

/// argo-events has quoted the variable since 1.9.4, and nats-server takes the quoted text itself for the key.
#[test]
#[ignore = "needs nats-server"]
fn a_stream_outlives_a_take_over_a_lost_configuration_and_a_stray_type_in_both_spellings_of_the_key() {
    for spelling in ["$JS_KEY", "\"$JS_KEY\""] {
        let t = Test::new();
        let bus = deploy(&t, 1);
        let mut theirs: Vec<Value> = children(&t, &bus).iter().map(take_over::bare).collect();
        for child in &mut theirs {
            t.delete(child["kind"].as_str().unwrap(), name_of(child));
            if let Some(Value::String(text)) = child.pointer_mut("/data/nats-js") {
                *text = format!("# by argo-events\n{}", text.replace("$JS_KEY", spelling));
            }
        }
        take_over::stage(&t, &bus, &theirs);
        store_an_order(&t);

        let engine = engine(&t).start();
        t.wait_for("ConfigMap", CONFIG, |config| !config["data"].to_string().contains("by argo-events"));
        engine.settle();
        assert_the_order_is_read(&t);

        t.delete("ConfigMap", CONFIG);
        t.wait("ConfigMap", CONFIG);
        assert_the_order_is_read(&t);

        t.patch("EventBus", "default", "spec: {nats: {}}");
        t.wait_gone("StatefulSet", STATEFUL_SET);
        t.patch("EventBus", "default", "spec: {nats: null}");
        t.wait("StatefulSet", STATEFUL_SET);
        assert_the_order_is_read(&t);
    }
}

/// The routes name pods, which no test may look up, so the servers of a cluster are not started.
#[test]
#[ignore = "needs nats-server"]
fn the_configuration_and_certificates_of_a_cluster_are_valid() {
    let t = Test::new();
    deploy(&t, 3);
    let checked = output(server(&t).arg("-t"));
    assert_eq!(checked.code, Some(0), "{checked:?}");
    let pod = t.expand("eventbus-default-js-2.eventbus-default-js-svc.$NS.svc");
    for (ca, purpose, code) in [
        ("cluster-ca-cert.pem", "sslserver", 0),
        ("cluster-ca-cert.pem", "sslclient", 0),
        ("ca-cert.pem", "sslserver", 2),
    ] {
        let verify = [
            "verify",
            "-CAfile",
            ca,
            "-purpose",
            purpose,
            "-verify_hostname",
            &pod,
            "cluster-server-cert.pem",
        ];
        assert_eq!(t.openssl(&verify).code, Some(code), "{verify:?}");
    }
}

#[test]
#[ignore = "needs nats-server 2.10 or later"]
fn a_store_is_converted_to_the_key_line_of_argo_events_by_naming_the_previous_key() {
    let t = Test::new();
    deploy(&t, 1);
    store_an_order(&t);
    let ours = t.get("ConfigMap", CONFIG)["data"]["nats-js"].take();
    for lines in ["key: \"$JS_KEY\"\n  prev_key: $JS_KEY", "key: \"$JS_KEY\""] {
        t.patch(
            "ConfigMap",
            CONFIG,
            json!({"data": {"nats-js": ours.as_str().unwrap().replace("key: $JS_KEY", lines)}}),
        );
        assert_the_order_is_read(&t);
    }
}
