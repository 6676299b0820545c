//! Puts the keys and certificates in a Secret to use.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned};
use serde_json::Value;

use super::launch::{Output, output};
use super::secret_text;
use super::test::Test;

impl Test {
    /// Runs openssl in the test's folder.
    pub fn openssl(&self, arguments: &[&str]) -> Output {
        output(Command::new("openssl").args(arguments).current_dir(self.directory()))
    }

    /// Asserts that `tls.key` and `tls.crt` serve `localhost` and 127.0.0.1 to a client that trusts the certificate
    /// under `root`. It leaves the three as files of those names.
    #[track_caller]
    pub fn assert_serves_tls(&self, secret: &Value, root: &str) {
        let [key, certificate, root] = ["tls.key", "tls.crt", root].map(|name| {
            let path = self.directory().join(name);
            std::fs::write(&path, secret_text(secret, name)).unwrap();
            path
        });
        let verify = ["verify", "-x509_strict", "-purpose", "sslserver", "-CAfile", root.to_str().unwrap()];
        for (check, code) in [
            (vec!["pkey", "-in", "tls.key", "-check", "-noout"], 0),
            (
                [&verify[..], &["-verify_hostname", "localhost", "-verify_ip", "127.0.0.1", "tls.crt"]]
                    .concat(),
                0,
            ),
            ([&verify[..], &["-verify_hostname", "example.com", "tls.crt"]].concat(), 2),
        ] {
            let ended = self.openssl(&check);
            assert_eq!(ended.code, Some(code), "{check:?}: {ended:?}");
        }

        #[allow(deprecated, reason = "ring is the provider that we build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let server =
            ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions();
        let (chain, key) =
            (CertificateDer::from_pem_file(certificate).unwrap(), PrivateKeyDer::from_pem_file(key).unwrap());
        let server = server.unwrap().with_no_client_auth().with_single_cert(vec![chain], key).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(root).unwrap()).unwrap();
        let client = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let client = client.unwrap().with_root_certificates(roots).with_no_client_auth();

        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let socket = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let serving = std::thread::spawn(move || {
            let connection = ServerConnection::new(server.into()).unwrap();
            StreamOwned::new(connection, listener.accept().unwrap().0).write_all(b"hello").unwrap();
        });
        let connection = ClientConnection::new(client.into(), "localhost".try_into().unwrap()).unwrap();
        let mut greeting = [0; 5];
        StreamOwned::new(connection, socket).read_exact(&mut greeting).unwrap();
        serving.join().unwrap();
        assert_eq!(&greeting, b"hello");
    }
}
