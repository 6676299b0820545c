//! Helpers whose result differs each time, and so must be kept by `$once`.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose, PublicKeyData, SerialNumber,
};
use ring::rand::{SecureRandom, SystemRandom};
use rsa::Generate;
use rsa::pkcs1::DecodeRsaPrivateKey;
use rsa::pkcs8::{EncodePrivateKey, LineEnding};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::Value;

use super::Body::{Generator, Random};
use super::{Arguments, Helper, Returns, helper};
use crate::expr::units::parse_duration;
use crate::object::items;

#[rustfmt::skip]
pub(super) static HELPERS: &[Helper] = &[
    helper("random length", (1, 1), Returns::Text, "That many random letters and digits.", Random),
    helper("bcrypt password", (1, 1), Returns::Text, "A salted bcrypt hash of cost 10, as `htpasswd` files hold it.", Generator(bcrypt)).costing(|_| SLOW),
    helper("privateKey algorithm", (1, 1), Returns::Text, "A key in PKCS #8 PEM: `ecdsa` (P-256), `ed25519` or `rsa` (3,072 bits).", Generator(private_key)).costing(|given| if given.get(0) == "rsa" { SLOW } else { QUICK }),
    helper("certificate key request [caCertificate caKey]", (2, 4), Returns::Text, "An X.509 certificate in PEM for that key, signed by the CA or else by itself.", Generator(certificate)).costing(|given| QUICK + super::walk(given)),
];

/// Either is more than a pass may do on the thread that it shares with the others.
const QUICK: usize = 60_000;
const SLOW: usize = 1_000_000;
const BCRYPT_COST: u32 = 10;
const DEFAULT_VALIDITY: Duration = Duration::from_hours(365 * 24);
/// A peer whose clock is a little behind must accept a new certificate too.
const BACKDATING: SignedDuration = SignedDuration::from_mins(5);
/// This starts an Ed25519 key in PKCS #8 version 1. ring would write version 2, which OpenSSL 3.0 cannot read.
const ED25519_PREFIX: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];
const NO_RANDOMNESS: &str = "the system has no source of randomness";
const REQUEST_KEYS: [&str; 5] = ["commonName", "organization", "hosts", "duration", "isCA"];

type Outcome = Result<String, String>;

fn bcrypt(given: &Arguments, _: Timestamp) -> Outcome {
    let parts = bcrypt::non_truncating_hash_with_result(given.text(0)?.as_bytes(), BCRYPT_COST);
    // Apache and nginx read `2y` everywhere, and `2b` only where the system's library does.
    Ok(parts
        .map_err(|_| "the password must be shorter than 72 bytes")?
        .format_for_version(bcrypt::Version::TwoY))
}

fn private_key(given: &Arguments, _: Timestamp) -> Outcome {
    let key = match &*given.text(0)? {
        "ecdsa" => KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).ok(),
        "ed25519" => random_bytes::<32>()
            .and_then(|seed| KeyPair::try_from([&ED25519_PREFIX[..], &seed].concat()).ok()),
        "rsa" => {
            rsa::PrivateKey::try_generate().ok().and_then(|key| KeyPair::from_pem(&as_pkcs8(&key)?).ok())
        }
        _ => return Err("the algorithm is `ecdsa`, `ed25519` or `rsa`".into()),
    };
    Ok(key.ok_or(NO_RANDOMNESS)?.serialize_pem())
}

fn random_bytes<const LENGTH: usize>() -> Option<[u8; LENGTH]> {
    let mut bytes = [0; LENGTH];
    SystemRandom::new().fill(&mut bytes).ok().map(|()| bytes)
}

fn as_pkcs8(key: &rsa::PrivateKey) -> Option<String> {
    key.to_pkcs8_pem(LineEnding::LF).ok().map(|pem| pem.to_string())
}

fn key_at(given: &Arguments, at: usize) -> Result<KeyPair, String> {
    let pem = given.text(at)?;
    // cert-manager writes RSA keys in the older form, which ring does not read.
    let converted = rsa::PrivateKey::from_pkcs1_pem(&pem).ok().and_then(|key| as_pkcs8(&key));
    KeyPair::from_pem(converted.as_deref().unwrap_or(&pem)).map_err(|_| {
        format!("argument {} must be a private key in PKCS #8 PEM: convert it with `openssl pkey`", at + 1)
    })
}

fn certificate(given: &Arguments, now: Timestamp) -> Outcome {
    let key = key_at(given, 0)?;
    let mut params = request(given, now)?;
    if key.algorithm() == &rcgen::PKCS_RSA_SHA256 {
        params.key_usages.push(KeyUsagePurpose::KeyEncipherment);
    }
    let signed = match given.len() {
        2 => params.self_signed(&key),
        _ => params.signed_by(&key, &issuer(given)?),
    };
    Ok(signed.map_err(|_| "the certificate cannot be signed")?.pem())
}

fn issuer(given: &Arguments) -> Result<Issuer<'static, KeyPair>, String> {
    const UNREADABLE: &str = "argument 3 must be a certificate in PEM";
    let certificate = CertificateDer::from_pem_slice(given.text(2)?.as_bytes()).map_err(|_| UNREADABLE)?;
    let key = key_at(given, 3)?;
    if memchr::memmem::find(&certificate, key.der_bytes()).is_none() {
        return Err("argument 4 is not the key of the CA's certificate".into());
    }
    Ok(Issuer::from_ca_cert_der(&certificate, key).map_err(|_| UNREADABLE)?)
}

fn request(given: &Arguments, now: Timestamp) -> Result<CertificateParams, String> {
    if given.map(1)?.keys().any(|key| !REQUEST_KEYS.contains(&key.as_str())) {
        return Err(format!("the keys of a request are {}", REQUEST_KEYS.join(", ")));
    }
    let request = given.get(1);
    let text = |key: &str| match &request[key] {
        Value::Null => Ok(None),
        value => value.as_str().map(Some).ok_or_else(|| format!("`{key}` must be text")),
    };
    let hosts = hosts(&request["hosts"]).ok_or("`hosts` must be a list of DNS names and IP addresses")?;
    // A common name has at most 64 bytes, and clients do not compare it with the host.
    let name = text("commonName")?.or(hosts.first().map(|host| &host[..host.len().min(64)]));
    let mut subject = DistinguishedName::new();
    text("organization")?.into_iter().for_each(|name| subject.push(DnType::OrganizationName, name));
    subject.push(DnType::CommonName, name.ok_or("a request needs `commonName` or `hosts`")?);
    let validity = text("duration")?.map_or(Some(DEFAULT_VALIDITY), parse_duration);
    let validity = validity.ok_or("`duration` must be a duration such as `90d`")?;

    let mut params = CertificateParams::new(hosts).map_err(|_| "a host is not in ASCII")?;
    let date = |time: Result<Timestamp, _>| {
        let seconds = time.ok().and_then(|time| u64::try_from(time.as_second()).ok());
        let date = seconds.map(|seconds| rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(seconds));
        date.ok_or("the time is out of range")
    };
    params.not_before = date(now.checked_sub(BACKDATING))?;
    params.not_after = date(now.checked_add(validity))?;
    // The default follows from the key, and so would be the same after a renewal.
    params.serial_number = Some(SerialNumber::from_slice(&random_bytes::<16>().ok_or(NO_RANDOMNESS)?));
    params.distinguished_name = subject;
    params.use_authority_key_identifier_extension = true;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    match request["isCA"] {
        Value::Bool(true) => {
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            params.key_usages.extend([KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign]);
        }
        Value::Bool(false) | Value::Null => {
            params.is_ca = IsCa::ExplicitNoCa;
            params.extended_key_usages =
                vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        }
        _ => return Err("`isCA` must be `true` or `false`".into()),
    }
    Ok(params)
}

fn hosts(list: &Value) -> Option<Vec<String>> {
    let is_host = |host: &&str| {
        !host.is_empty() && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.*:".contains(&byte))
    };
    let hosts = items(list).iter().map(|host| host.as_str().filter(is_host).map(Into::into));
    hosts.collect::<Option<_>>().filter(|_| list.is_array() || list.is_null())
}
