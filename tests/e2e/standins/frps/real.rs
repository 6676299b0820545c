//! Runs a real `frps` on loopback. A server plugin reports the logins that it receives.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::background::{LOOPBACK, Task, bind_udp, serve_json};
use super::relay::reserve_tcp_port;
use super::{Config, Issuer, Listener, Logins};

pub struct RealFrps {
    process: Child,
    _folder: TempDir,
    _plugin: Task,
    /// The server fetches its keys when the first token comes.
    _issuer: Option<Issuer>,
}

impl RealFrps {
    /// Also returns the port of `config.listener`.
    pub fn start(program: &OsStr, config: &Config, logins: Logins) -> (Self, u16) {
        let (plugin, plugin_port) = serve_json(move |_, body| {
            logins.lock().push(serde_json::from_slice::<Value>(body).unwrap()["content"].take());
            (200, json!({"reject": false, "unchange": true}))
        });
        let folder = tempfile::tempdir().unwrap();
        let reservation = reserve_tcp_port();
        let tcp_port = reservation.local_addr().unwrap().port();
        let mut settings = settings(config, folder.path(), tcp_port, plugin_port);
        let mut port = tcp_port;
        if let Listener::Kcp | Listener::Quic = config.listener {
            port = bind_udp(0).1;
            settings[if config.listener == Listener::Kcp { "kcpBindPort" } else { "quicBindPort" }] =
                port.into();
        }
        let (file, log) = (folder.path().join("frps.json"), folder.path().join("log"));
        fs::write(&file, settings.to_string()).unwrap();
        let output = File::create(&log).unwrap();
        let process = Command::new(program)
            .arg("--config")
            .arg(file)
            .env_clear()
            .stdout(output.try_clone().unwrap())
            .stderr(output)
            .spawn()
            .unwrap_or_else(|error| panic!("FRPS names {program:?}, which does not run: {error}"));
        let mut server = Self { process, _folder: folder, _plugin: plugin, _issuer: config.issuer.clone() };
        server.wait_until_started(&log);
        (server, port)
    }

    fn wait_until_started(&mut self, log: &Path) {
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            let has_exited = self.process.try_wait().unwrap().is_some();
            let said = fs::read_to_string(log).unwrap();
            if said.contains("frps started successfully") {
                return;
            }
            assert!(!has_exited && Instant::now() < deadline, "frps did not start:\n{said}");
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

impl Drop for RealFrps {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

fn settings(config: &Config, folder: &Path, tcp_port: u16, plugin_port: u16) -> Value {
    let file = |name: &str, pem: &str| {
        let path = folder.join(name);
        fs::write(&path, pem).unwrap();
        path
    };
    let mut tls = json!({});
    if let Some(pair) = &config.certificate {
        tls = json!({"certFile": file("tls.crt", &pair.certificate), "keyFile": file("tls.key", &pair.key)});
    }
    if let Some(pki) = &config.clients_of {
        tls["trustedCaFile"] = json!(file("ca.crt", &pki.ca));
    }
    let auth = match &config.issuer {
        Some(issuer) => json!({"method": "oidc", "oidc": {"issuer": issuer.url()}}),
        None => json!({"token": config.token}),
    };
    json!({
        "bindAddr": LOOPBACK,
        "bindPort": tcp_port,
        "auth": auth,
        "transport": {"tcpMux": config.mux, "tls": tls},
        "httpPlugins": [{"name": "record", "addr": format!("{LOOPBACK}:{plugin_port}"), "path": "/", "ops": ["Login"]}],
    })
}
