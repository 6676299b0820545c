//! Certificates made on the spot, and the server's side of TLS.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, PublicKeyData, SigningKey,
};
use ring::signature::{ECDSA_P256_SHA256_ASN1, UnparsedPublicKey};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, ServerConfig, SignatureScheme};
use tokio_rustls::TlsAcceptor;

use super::Config;

const AUTHORITY: &str = "test authority";

/// A certificate and its key, both PEM.
#[derive(Clone, Debug)]
pub struct Pair {
    pub certificate: String,
    pub key: String,
}

/// An authority and what it has signed. Server certificates name `frps.test` and nothing else.
#[derive(Clone, Debug)]
pub struct Pki {
    pub ca: String,
    pub server: Pair,
    pub expired_server: Pair,
    pub client: Pair,
    /// X.509 version 1, as `openssl x509 -req` long made by default. It has `client`'s key.
    pub client_v1: Pair,
}

impl Pair {
    /// For `frps.test` and marked `CA:TRUE`, as `openssl req -x509` makes it.
    pub fn self_signed() -> Self {
        let (mut params, key) = (params("frps.test"), new_key());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self { certificate: params.self_signed(&key).unwrap().pem(), key: key.serialize_pem() }
    }

    fn der(&self) -> CertificateDer<'static> {
        CertificateDer::from_pem_slice(self.certificate.as_bytes()).unwrap()
    }
}

impl Pki {
    pub fn generate() -> Self {
        let mut authority = CertificateParams::default();
        authority.distinguished_name.push(DnType::CommonName, AUTHORITY);
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(authority, new_key()).unwrap();
        let issue = |params: CertificateParams| {
            let key = new_key();
            Pair { certificate: params.signed_by(&key, &authority).unwrap().pem(), key: key.serialize_pem() }
        };
        let mut expired = params("frps.test");
        expired.not_after = rcgen::date_time_ymd(2001, 1, 1);
        let client = issue(params("client.test"));
        let client_v1 = version_1(&KeyPair::from_pem(&client.key).unwrap(), authority.key());
        Self {
            ca: authority.pem(),
            server: issue(params("frps.test")),
            expired_server: issue(expired),
            client_v1: Pair { certificate: client_v1, key: client.key.clone() },
            client,
        }
    }
}

fn new_key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap()
}

fn params(name: &str) -> CertificateParams {
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

/// rcgen writes version 3 only.
fn version_1(subject: &KeyPair, authority: &KeyPair) -> String {
    fn der(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
        let body = parts.concat();
        let length = match (body.len() as u16).to_be_bytes() {
            [0, short @ ..128] => vec![short],
            [0, low] => vec![0x81, low],
            [high, low] => vec![0x82, high, low],
        };
        [vec![tag], length, body].concat()
    }
    let sequence = |parts: &[&[u8]]| der(0x30, parts);
    let name = |text: &str| {
        let common_name = sequence(&[b"\x06\x03\x55\x04\x03", &der(0x0c, &[text.as_bytes()])]);
        sequence(&[&der(0x31, &[&common_name])])
    };
    let ecdsa_with_sha256 = sequence(&[b"\x06\x08\x2a\x86\x48\xce\x3d\x04\x03\x02"]);
    let validity = sequence(&[&der(0x17, &[b"200101000000Z"]), &der(0x18, &[b"40960101000000Z"])]);
    let serial = der(0x02, &[&[1]]);
    let key = subject.subject_public_key_info();
    let signed =
        sequence(&[&serial, &ecdsa_with_sha256, &name(AUTHORITY), &validity, &name("old client"), &key]);
    let signature = der(0x03, &[&[0], &authority.sign(&signed).unwrap()]);
    let base64 = STANDARD.encode(sequence(&[&signed, &ecdsa_with_sha256, &signature]));
    format!("-----BEGIN CERTIFICATE-----\n{base64}\n-----END CERTIFICATE-----\n")
}

pub fn acceptor(config: &Config) -> TlsAcceptor {
    Arc::new(server_config(config)).into()
}

pub fn server_config(config: &Config) -> ServerConfig {
    #[expect(deprecated, reason = "ring is the only provider in this build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let builder = match &config.clients_of {
        Some(pki) => builder.with_client_cert_verifier(Arc::new(KnownClients(pki.clone()))),
        None => builder.with_no_client_auth(),
    };
    let pair = config.certificate.clone().unwrap_or_else(Pair::self_signed);
    builder
        .with_single_cert(vec![pair.der()], PrivateKeyDer::from_pem_slice(pair.key.as_bytes()).unwrap())
        .unwrap()
}

/// Knows the authority's two client certificates by sight, since rustls cannot parse version 1.
#[derive(Debug)]
struct KnownClients(Pki);

impl ClientCertVerifier for KnownClients {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        let is_known = [self.0.client.der(), self.0.client_v1.der()].contains(certificate);
        is_known.then(ClientCertVerified::assertion).ok_or(CertificateError::UnknownIssuer.into())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.verify_tls13_signature(message, certificate, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        _: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let key = KeyPair::from_pem(&self.0.client.key).unwrap();
        let key = UnparsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, key.public_key_raw());
        key.verify(message, signed.signature()).map_err(|_| CertificateError::BadSignature)?;
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ECDSA_NISTP256_SHA256]
    }
}
