//! The certificates of the webhook.
//!
//! The replicas share one certificate authority, which is in a Secret and which CRDs trust. Each replica issues its own
//! short-lived certificate from that, and keeps it in memory. So a renewal changes no CRD, and the replicas need not agree on one.
//! Nothing is read or made until some kind needs the webhook.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::prelude::*;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::PrivatePkcs8KeyDer;
use serde_json::json;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use crate::cluster::{Api, Url};
use crate::lifecycle::store::layout::LABEL;
use crate::object::{ApiError, ErrorClass, Name, depth};

const VALIDITY: Duration = Duration::from_hours(30 * 24);
const RENEW_AFTER: Duration = Duration::from_hours(24);
/// The API server's clock may be behind ours.
const BACKDATING: Duration = Duration::from_hours(24);
/// Another replica may have replaced the Secret, so a new connection reads it again unless it has just been read.
const FRESH_FOR: Duration = Duration::from_secs(1);
const READ_TIMEOUT: Duration = Duration::from_secs(3);
const KEYS: [&str; 2] = ["ca.crt", "ca.key"];

pub struct Authority {
    api: Api,
    secret: Name,
    host: String,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    /// This is the authority's certificate and its key, in PEM.
    pair: Option<[String; 2]>,
    read_at: Option<Instant>,
    issued: Option<(Arc<ServerConfig>, SystemTime)>,
}

impl Authority {
    pub fn new(api: Api, secret: Name, host: String) -> Self {
        Self { api, secret, host, known: Mutex::default() }
    }

    fn url(&self) -> Url {
        Url::path("/api/v1/namespaces").join(self.secret.namespace()).join("secrets").join(self.secret.name())
    }

    /// Tells whether the Secret exists.
    async fn read(&self, known: &mut Known) -> Result<bool, ApiError> {
        known.read_at = Some(Instant::now());
        let secret =
            match timeout(READ_TIMEOUT, self.api.get(&self.url())).await.map_err(ApiError::unavailable)? {
                Err(error) if error.class == ErrorClass::NotFound => return Ok(false),
                reply => depth::parse_bounded(&reply?).map_err(ApiError::malformed)?,
            };
        let text =
            |key: &str| String::from_utf8(BASE64_STANDARD.decode(secret["data"][key].as_str()?).ok()?).ok();
        let pair = KEYS.map(|key| text(key).unwrap_or_default());
        if known.pair.as_ref() != Some(&pair) {
            let damaged = |_| {
                ApiError::malformed(format!(
                    "the Secret {} holds no certificate authority: delete it",
                    self.secret
                ))
            };
            known.issued =
                Some((issue(&pair, &self.host, SystemTime::now()).map_err(damaged)?, SystemTime::now()));
            known.pair = Some(pair);
        }
        Ok(true)
    }

    /// Returns what a CRD must trust, once that is stored. A Secret that has been deleted is put back as it was.
    pub async fn certificate(&self) -> Result<String, ApiError> {
        let known = &mut *self.known.lock().await;
        if !self.read(known).await? {
            let pair = known.pair.clone().map_or_else(generate, Ok).map_err(ApiError::internal)?;
            let data: serde_json::Value =
                KEYS.into_iter().zip(pair.map(|text| BASE64_STANDARD.encode(text))).collect();
            let metadata = json!({"name": self.secret.name(), "labels": {LABEL: "webhook"}});
            let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data});
            self.api.create(&self.url(), secret).await?;
            self.read(known).await?;
        }
        let [certificate, _] = known
            .pair
            .clone()
            .ok_or_else(|| ApiError::unavailable("the webhook's Secret has just been deleted"))?;
        Ok(certificate)
    }

    /// Gives `None` for as long as there is no authority.
    pub async fn server_config(&self) -> Result<Option<Arc<ServerConfig>>, ApiError> {
        let known = &mut *self.known.lock().await;
        if known.pair.is_none() || known.read_at.is_none_or(|time| time.elapsed() > FRESH_FOR) {
            // The authority that is known will do while the Secret cannot be read.
            self.read(known).await.or_else(|error| known.pair.as_ref().map(|_| false).ok_or(error))?;
        }
        known.current(&self.host, SystemTime::now())
    }
}

impl Known {
    fn current(&mut self, host: &str, now: SystemTime) -> Result<Option<Arc<ServerConfig>>, ApiError> {
        let is_young =
            |(_, since): &(_, SystemTime)| now.duration_since(*since).is_ok_and(|age| age < RENEW_AFTER);
        if let Some(pair) = self.pair.as_ref().filter(|_| !self.issued.as_ref().is_some_and(is_young)) {
            self.issued = Some((issue(pair, host, now).map_err(ApiError::internal)?, now));
        }
        Ok(self.issued.as_ref().map(|(config, _)| config.clone()))
    }
}

/// It does not expire, because a CRD whose rule has been removed must go on trusting it.
fn generate() -> Result<[String; 2], rcgen::Error> {
    let (mut params, key) = (CertificateParams::default(), KeyPair::generate()?);
    params.distinguished_name.push(DnType::CommonName, "krule webhook authority");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    Ok([params.self_signed(&key)?.pem(), key.serialize_pem()])
}

fn issue(
    [certificate, key]: &[String; 2],
    host: &str,
    now: SystemTime,
) -> Result<Arc<ServerConfig>, Box<dyn std::error::Error>> {
    let issuer = Issuer::from_ca_cert_pem(certificate, KeyPair::from_pem(key)?)?;
    let (mut params, key) = (CertificateParams::new([host.to_owned()])?, KeyPair::generate()?);
    params.distinguished_name.push(DnType::CommonName, "krule webhook");
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    params.use_authority_key_identifier_extension = true;
    (params.not_before, params.not_after) = ((now - BACKDATING).into(), (now + VALIDITY).into());
    let chain = vec![params.signed_by(&key, &issuer)?.into()];
    let key = PrivatePkcs8KeyDer::from(key.serialize_der());
    let provider = CryptoProvider::get_default().ok_or("TLS has not been set up")?.clone();
    let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    Ok(builder.with_no_client_auth().with_single_cert(chain, key.into())?.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_is_renewed_long_before_it_expires_and_when_the_clock_goes_back() {
        crate::tls::install_provider();
        let (mut known, start) =
            (Known { pair: Some(generate().unwrap()), ..Known::default() }, SystemTime::now());
        let mut at =
            |hours: u64| known.current("krule.test", start + Duration::from_hours(hours)).unwrap().unwrap();
        let configs = [at(0), at(23), at(25), at(48), at(1)];
        let renewed: Vec<bool> = configs.windows(2).map(|pair| !Arc::ptr_eq(&pair[0], &pair[1])).collect();
        assert_eq!(renewed, [false, true, false, true]);
    }
}
