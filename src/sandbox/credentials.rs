//! The keys, certificates and token of one sandbox, and the files that hold them.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use ring::rand::{SecureRandom, SystemRandom};
use serde_json::json;

use super::error::{Context, Error, Result};

pub const AUTHORITY: &str = "ca.crt";
pub const SERVER_CERTIFICATE: &str = "server.crt";
pub const SERVER_KEY: &str = "server.key";
pub const ACCOUNT_KEY: &str = "service-account.key";
pub const ACCOUNT_PUBLIC_KEY: &str = "service-account.pub";
pub const TOKENS: &str = "tokens.csv";
pub const AUDIT_POLICY: &str = "audit-policy.json";
pub const KUBECONFIG: &str = "kubeconfig";

pub struct Credentials {
    authority: String,
    server_certificate: String,
    server_key: KeyPair,
    account_key: KeyPair,
    token: String,
}

impl Credentials {
    pub fn generate() -> Result<Self> {
        let token = BASE64_URL_SAFE_NO_PAD.encode(random::<24>()?);
        Self::with_token(token).context("make the sandbox's certificates")
    }

    fn with_token(token: String) -> std::result::Result<Self, rcgen::Error> {
        let mut authority = CertificateParams::default();
        authority.distinguished_name.push(DnType::CommonName, "krule sandbox authority");
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority =
            CertifiedIssuer::self_signed(authority, KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)?;

        let mut server = CertificateParams::new(["127.0.0.1".to_owned(), "localhost".to_owned()])?;
        server.distinguished_name.push(DnType::CommonName, "kube-apiserver");
        server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        server.use_authority_key_identifier_extension = true;
        let server_key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let server_certificate = server.signed_by(&server_key, &authority)?.pem();

        let account_key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        Ok(Self { authority: authority.pem(), server_certificate, server_key, account_key, token })
    }

    /// Writes every file that the programs read, and returns the kubeconfig's path.
    pub fn write(self, directory: &Path, port: u16) -> Result<PathBuf> {
        let name = "krule-sandbox";
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": "default"}}],
            "users": [{"name": name, "user": {"token": self.token}}],
            "clusters": [{"name": name, "cluster": {
                "server": format!("https://127.0.0.1:{port}"),
                "certificate-authority-data": BASE64_STANDARD.encode(&self.authority),
            }}],
        });
        let audit_policy = json!({
            "apiVersion": "audit.k8s.io/v1",
            "kind": "Policy",
            "omitStages": ["RequestReceived"],
            "rules": [{"level": "Metadata"}],
        });
        for (file, text) in [
            (AUTHORITY, self.authority),
            (SERVER_CERTIFICATE, self.server_certificate),
            (SERVER_KEY, self.server_key.serialize_pem()),
            (ACCOUNT_KEY, self.account_key.serialize_pem()),
            (ACCOUNT_PUBLIC_KEY, self.account_key.public_key_pem()),
            (TOKENS, format!("{},admin,admin,system:masters\n", self.token)),
            (AUDIT_POLICY, audit_policy.to_string()),
            (KUBECONFIG, format!("{kubeconfig:#}\n")),
        ] {
            let path = directory.join(file);
            let opened = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path);
            opened
                .and_then(|mut file| file.write_all(text.as_bytes()))
                .context(format_args!("write {}", path.display()))?;
        }
        Ok(directory.join(KUBECONFIG))
    }
}

pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    SystemRandom::new()
        .fill(&mut bytes)
        .map_err(|_| Error::failed("draw random bytes", "the system has no source of them"))?;
    Ok(bytes)
}
