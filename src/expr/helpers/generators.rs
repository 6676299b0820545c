//! Helpers whose result differs each time, and so must be kept by `$once`.

use jiff::Timestamp;
use rcgen::KeyPair;
use ring::rand::{SecureRandom, SystemRandom};
use rsa::Generate;
use rsa::pkcs1::DecodeRsaPrivateKey;
use rsa::pkcs8::{EncodePrivateKey, LineEnding};

use super::Body::{Generator, Random};
use super::certificates::certificate;
use super::{Arguments, Helper, Returns, helper};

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
/// This starts an Ed25519 key in PKCS #8 version 1. ring would write version 2, which OpenSSL 3.0 cannot read.
const ED25519_PREFIX: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];
pub(super) const NO_RANDOMNESS: &str = "the system has no source of randomness";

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

pub(super) fn random_bytes<const LENGTH: usize>() -> Option<[u8; LENGTH]> {
    let mut bytes = [0; LENGTH];
    SystemRandom::new().fill(&mut bytes).ok().map(|()| bytes)
}

fn as_pkcs8(key: &rsa::PrivateKey) -> Option<String> {
    key.to_pkcs8_pem(LineEnding::LF).ok().map(|pem| pem.to_string())
}

pub(super) fn key_at(given: &Arguments, at: usize) -> Result<KeyPair, String> {
    let pem = given.text(at)?;
    // cert-manager writes RSA keys in the older form, which ring does not read.
    let converted = rsa::PrivateKey::from_pkcs1_pem(&pem).ok().and_then(|key| as_pkcs8(&key));
    KeyPair::from_pem(converted.as_deref().unwrap_or(&pem)).map_err(|_| {
        let cure = match pem.contains("BEGIN PRIVATE KEY") {
            true => "use RSA of 2048 bits or more, P-256, P-384 or Ed25519",
            false => "convert it with `openssl pkey`",
        };
        format!("argument {} must be a private key in PKCS #8 PEM: {cure}", at + 1)
    })
}
