//! TLS for clients, configured from PEM text.

use std::io;
use std::sync::{Arc, OnceLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, InconsistentKeys, RootCertStore, SignatureScheme,
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::CallError;
use super::guard::ip_literal;

/// Which servers to believe.
#[derive(Clone, Copy, Default)]
pub enum Trust<'a> {
    /// Trusts the machine's roots, which are read on first use.
    #[default]
    System,
    /// Trusts these PEM certificates alone. One of them may be the server's own.
    Only(&'a str),
    Anyone,
    /// This suits a client that must be given TLS settings and never uses them.
    Nobody,
}

/// A client certificate chain and its private key, both PEM.
#[derive(Clone, Copy)]
pub struct Identity<'a> {
    pub certificate: &'a str,
    pub key: &'a str,
}

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but the alternative needs a long C build"
)]
pub fn crypto_provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub fn client_config(trust: Trust<'_>, identity: Option<Identity<'_>>) -> Result<ClientConfig, CallError> {
    let provider = Arc::new(crypto_provider());
    let algorithms = provider.signature_verification_algorithms;
    let verifier = match trust {
        Trust::System => system_verifier(&provider)?,
        Trust::Only(pem) => Arc::new(Verifier { anchors: Some(Anchors::parse(pem)?), algorithms }),
        Trust::Nobody => Arc::new(Verifier { anchors: Some(Anchors::none()), algorithms }),
        Trust::Anyone => Arc::new(Verifier { anchors: None, algorithms }),
    };
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .map_err(|error| CallError::new("TlsFailed", error.to_string()))?
        .dangerous()
        .with_custom_certificate_verifier(verifier);
    Ok(match identity {
        Some(identity) => {
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity.parse(&provider)?)))
        }
        None => builder.with_no_client_auth(),
    })
}

/// Starts TLS on `stream`. `name` is sent as SNI and is the name that the certificate must bear.
pub async fn handshake<S: AsyncRead + AsyncWrite + Unpin>(
    config: ClientConfig,
    name: &str,
    stream: S,
) -> Result<TlsStream<S>, CallError> {
    let server = match ip_literal(name) {
        Some(address) => ServerName::from(address),
        None => ServerName::try_from(name.to_owned())
            .map_err(|_| CallError::invalid(format!("`{name}` is not a valid TLS server name")))?,
    };
    let connector = TlsConnector::from(Arc::new(config));
    connector.connect(server, stream).await.map_err(|error| handshake_failure(name, &error))
}

pub fn handshake_failure(name: &str, mut error: &io::Error) -> CallError {
    // reqwest wraps the error of tokio-rustls in another.
    while let Some(inner) = error.get_ref().and_then(|cause| cause.downcast_ref()) {
        error = inner;
    }
    let cause = match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        // These two quote the present time, which would rewrite a status on every try.
        Some(rustls::Error::InvalidCertificate(CertificateError::ExpiredContext { .. })) => {
            "the server's certificate has expired".to_owned()
        }
        Some(rustls::Error::InvalidCertificate(CertificateError::NotValidYetContext { .. })) => {
            "the server's certificate is not valid yet".to_owned()
        }
        _ => error.to_string(),
    };
    CallError::new("TlsFailed", format!("TLS handshake with {name}: {cause}"))
}

fn system_verifier(provider: &Arc<CryptoProvider>) -> Result<Arc<dyn ServerCertVerifier>, CallError> {
    static VERIFIER: OnceLock<Arc<rustls_platform_verifier::Verifier>> = OnceLock::new();
    if let Some(verifier) = VERIFIER.get() {
        return Ok(verifier.clone());
    }
    let verifier = rustls_platform_verifier::Verifier::new(provider.clone()).map_err(|error| {
        CallError::new("TlsFailed", format!("cannot load the system's CA certificates: {error}"))
    })?;
    Ok(VERIFIER.get_or_init(|| Arc::new(verifier)).clone())
}

fn certificates(pem: &str) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).map_while(Result::ok).collect()
}

impl Identity<'_> {
    fn parse(self, provider: &CryptoProvider) -> Result<CertifiedKey, CallError> {
        let chain = certificates(self.certificate);
        if chain.is_empty() {
            return Err(CallError::invalid("the client certificate is not a PEM certificate"));
        }
        // The parser's own errors quote the offending line.
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes())
            .ok()
            .and_then(|key| provider.key_provider.load_private_key(key).ok())
            .ok_or_else(|| CallError::invalid("the client key is not a PEM RSA, ECDSA or Ed25519 key"))?;
        let pair = CertifiedKey::new(chain, key);
        match pair.keys_match() {
            Err(rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => {
                Err(CallError::invalid("the client key does not belong to the client certificate"))
            }
            // rustls cannot parse X.509 v1, which many servers accept. Let the server judge.
            _ => Ok(pair),
        }
    }
}

#[derive(Debug)]
struct Anchors {
    roots: RootCertStore,
    certificates: Vec<CertificateDer<'static>>,
}

impl Anchors {
    fn none() -> Self {
        Self { roots: RootCertStore::empty(), certificates: Vec::new() }
    }

    fn parse(pem: &str) -> Result<Self, CallError> {
        let certificates = certificates(pem);
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        if roots.is_empty() {
            return Err(CallError::invalid("the CA holds no PEM certificate, so no server can be trusted"));
        }
        Ok(Self { roots, certificates })
    }

    /// `openssl req -x509` marks a self-signed server certificate as a CA, which rustls alone refuses.
    /// It checks the dates first, so this error means that they are good.
    fn excuses(&self, certificate: &CertificateDer<'_>, error: &rustls::Error) -> bool {
        matches!(error, rustls::Error::InvalidCertificate(CertificateError::Other(cause))
            if format!("{cause:?}").contains("CaUsedAsEndEntity"))
            && self.certificates.iter().any(|trusted| trusted == certificate)
    }
}

#[derive(Debug)]
struct Verifier {
    /// `None` accepts any certificate.
    anchors: Option<Anchors>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(anchors) = &self.anchors {
            let parsed = ParsedCertificate::try_from(certificate)?;
            let all = self.algorithms.all;
            match verify_server_cert_signed_by_trust_anchor(&parsed, &anchors.roots, intermediates, now, all)
            {
                Err(error) if !anchors.excuses(certificate, &error) => return Err(error),
                _ => verify_server_name(&parsed, name)?,
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        if self.anchors.is_none() {
            return Ok(HandshakeSignatureValid::assertion());
        }
        rustls::crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        if self.anchors.is_none() {
            return Ok(HandshakeSignatureValid::assertion());
        }
        rustls::crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
