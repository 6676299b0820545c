//! Makes X.509 certificates, and refuses those that no client would accept.

use std::net::IpAddr;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, DnValue, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyIdMethod, KeyPair, KeyUsagePurpose, PublicKeyData, SanType, SerialNumber, SigningKey,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, UnixTime};
use serde_json::Value;
use x509_parser::prelude::{
    GeneralName, GeneralSubtree, ParsedExtension, X509Certificate, X509Extension, X509Version,
};

use super::Arguments;
use super::generators::{NO_RANDOMNESS, key_at, random_bytes};
use crate::expr::units::parse_duration;
use crate::object::items;

const DEFAULT_VALIDITY: Duration = Duration::from_hours(365 * 24);
/// A peer whose clock is a little behind must accept a new certificate too.
const BACKDATING: SignedDuration = SignedDuration::from_mins(5);
const REQUEST_KEYS: [&str; 5] = ["commonName", "organization", "hosts", "duration", "isCA"];
const UNSIGNABLE: &str = "the certificate cannot be signed";
/// In the signed part of a certificate, the issuer follows the version, the serial number and the algorithm.
const ISSUER_POSITION: usize = 3;

pub(super) fn certificate(given: &Arguments, now: Timestamp) -> Result<String, String> {
    let key = key_at(given, 0)?;
    let mut params = request(given, now)?;
    if key.algorithm() == &rcgen::PKCS_RSA_SHA256 {
        params.key_usages.push(KeyUsagePurpose::KeyEncipherment);
    }
    if given.len() == 2 {
        return Ok(params.self_signed(&key).map_err(|_| UNSIGNABLE)?.pem());
    }
    const UNREADABLE: &str = "argument 3 must be a certificate in PEM";
    let ca_der = CertificateDer::from_pem_slice(given.text(2)?.as_bytes()).map_err(|_| UNREADABLE)?;
    let (ca, ca_key) =
        (x509_parser::parse_x509_certificate(&ca_der).map_err(|_| UNREADABLE)?.1, key_at(given, 3)?);
    if *ca.public_key().subject_public_key.data != *ca_key.der_bytes() {
        return Err("argument 4 is not the key of the CA's certificate".into());
    }
    check_authority(&ca, &params, now)?;
    let signed = sign(params, &key, &ca, &ca_key).ok_or(UNSIGNABLE)?;
    if breaks_constraints(&signed, &ca_der, now) {
        return Err("a host is outside the names that the CA may certify".into());
    }
    let style = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    Ok(pem::encode_config(&pem::Pem::new("CERTIFICATE", signed), style))
}

fn check_authority(
    ca: &X509Certificate,
    params: &CertificateParams,
    now: Timestamp,
) -> Result<(), &'static str> {
    let (signs_a_ca, has_hosts) = (matches!(params.is_ca, IsCa::Ca(_)), !params.subject_alt_names.is_empty());
    let purposes = ca.extended_key_usage().ok().flatten().map(|extension| extension.value);
    let is_unknown = |extension: &X509Extension| {
        extension.critical
            && matches!(extension.parsed_extension(), ParsedExtension::UnsupportedExtension { .. })
    };
    let constraints = ca.basic_constraints().ok().flatten().map(|extension| extension.value);
    // The first version of X.509 had no way to mark a root as a CA.
    let is_old_root = ca.version() == X509Version::V1 && ca.subject() == ca.issuer();
    if !is_old_root && !constraints.is_some_and(|constraints| constraints.ca) {
        Err("argument 3 is not a CA's certificate: make one with `isCA: true`")
    } else if ca.key_usage().ok().flatten().is_some_and(|usage| !usage.value.key_cert_sign()) {
        Err("the CA's key usage does not allow it to sign certificates")
    } else if signs_a_ca && constraints.is_some_and(|constraints| constraints.path_len_constraint == Some(0))
    {
        Err("the CA's path length does not allow it to sign another CA")
    } else if ca.validity().not_after.timestamp() < now.as_second() {
        Err("the CA's certificate has expired")
    } else if ca.validity().not_before.timestamp() > now.as_second() + BACKDATING.as_secs() {
        Err("the CA's certificate is not valid yet")
    } else if purposes.is_some_and(|may| !(may.any || may.server_auth || may.client_auth && !has_hosts)) {
        Err("the CA's extended key usage does not allow it to certify servers")
    } else if ca.extensions().iter().any(is_unknown) {
        Err("the CA's certificate has a critical extension that clients do not know")
    } else if !signs_a_ca && is_common_name_barred(ca, params) {
        Err("the common name is outside the names that the CA may certify: give another `commonName`")
    } else {
        Ok(())
    }
}

/// Where a certificate lists no DNS name, OpenSSL holds a common name that looks like one against the CA's constraints.
fn is_common_name_barred(ca: &X509Certificate, params: &CertificateParams) -> bool {
    let (Some(DnValue::Utf8String(name)), Ok(Some(constraints))) =
        (params.distinguished_name.get(&DnType::CommonName), ca.name_constraints())
    else {
        return false;
    };
    let name = name.to_lowercase();
    let verdicts = |subtrees: &Option<Vec<GeneralSubtree>>| -> Vec<bool> {
        let covers = |domain: String| {
            name == domain || name.ends_with(&format!(".{}", domain.trim_start_matches('.')))
        };
        let domains = subtrees.iter().flatten().filter_map(|subtree| {
            if let GeneralName::DNSName(domain) = subtree.base { Some(domain) } else { None }
        });
        domains.map(|domain| domain.is_empty() || covers(domain.to_lowercase())).collect()
    };
    let (permitted, excluded) =
        (verdicts(&constraints.value.permitted_subtrees), verdicts(&constraints.value.excluded_subtrees));
    let is_host_like = name.contains('.')
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter));
    is_host_like
        && !params.subject_alt_names.iter().any(|host| matches!(host, SanType::DnsName(_)))
        && (!permitted.is_empty() && !permitted.contains(&true) || excluded.contains(&true))
}

/// A client finds the CA by comparing names byte for byte, and rcgen cannot spell one that has an attribute twice. So this
/// puts the CA's own bytes in place of what rcgen has written, and signs again.
fn sign(
    mut params: CertificateParams,
    key: &KeyPair,
    ca: &X509Certificate,
    ca_key: &KeyPair,
) -> Option<Vec<u8>> {
    let key_id = ca.extensions().iter().find_map(|extension| match extension.parsed_extension() {
        ParsedExtension::SubjectKeyIdentifier(id) => Some(id.0.to_vec()),
        _ => None,
    });
    let mut stand_in = CertificateParams::default();
    params.use_authority_key_identifier_extension = key_id.is_some();
    stand_in.key_identifier_method = KeyIdMethod::PreSpecified(key_id.unwrap_or_default());
    let draft = params.signed_by(key, &Issuer::new(stand_in, ca_key)).ok()?;
    let members = |der: &[u8]| {
        yasna::parse_der(der, |reader| reader.collect_sequence_of(|member| member.read_der())).ok()
    };
    let [body, algorithm, _] = <[Vec<u8>; 3]>::try_from(members(draft.der())?).ok()?;
    let mut fields = members(&body)?;
    *fields.get_mut(ISSUER_POSITION)? = ca.subject().as_raw().into();
    let sequence = |parts: &[Vec<u8>]| {
        yasna::construct_der(|writer| {
            writer.write_sequence(|writer| parts.iter().for_each(|part| writer.next().write_der(part)))
        })
    };
    let body = sequence(&fields);
    let signature = ca_key.sign(&body).ok()?;
    let signature = yasna::construct_der(|writer| writer.write_bitvec_bytes(&signature, signature.len() * 8));
    Some(sequence(&[body, algorithm, signature]))
}

fn breaks_constraints(certificate: &[u8], ca: &CertificateDer, now: Timestamp) -> bool {
    let time = UnixTime::since_unix_epoch(Duration::from_secs(now.as_second().unsigned_abs()));
    let (certificate, algorithms) = (certificate.into(), webpki::ALL_VERIFICATION_ALGS);
    let verified = webpki::anchor_from_trusted_cert(ca).and_then(|anchor| {
        let (leaf, usage) = (webpki::EndEntityCert::try_from(&certificate)?, webpki::KeyUsage::server_auth());
        leaf.verify_for_usage(algorithms, &[anchor], &[], time, usage, None, None).map(|_| ())
    });
    verified == Err(webpki::Error::NameConstraintViolation)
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
    let hosts = hosts(&request["hosts"])?;
    // A common name has at most 64 bytes, and clients do not compare it with the host.
    let name = text("commonName")?.or(hosts.first().map(|host| &host[..host.len().min(64)]));
    let mut subject = DistinguishedName::new();
    text("organization")?.into_iter().for_each(|name| subject.push(DnType::OrganizationName, name));
    subject.push(DnType::CommonName, name.ok_or("a request needs `commonName` or `hosts`")?);
    let validity = text("duration")?.map_or(Some(DEFAULT_VALIDITY), parse_duration);
    let validity = validity
        .filter(|validity| !validity.is_zero())
        .ok_or("`duration` must be a positive duration such as `90d`")?;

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

fn hosts(list: &Value) -> Result<Vec<String>, String> {
    if !list.is_array() && !list.is_null() {
        return Err("`hosts` must be a list of DNS names and IP addresses".into());
    }
    let check = |(at, host): (usize, &Value)| match host.as_str().map_or(Some("is not text"), flaw) {
        Some(flaw) => {
            Err(format!("host {} of `hosts` {flaw}: write a DNS name or an IP address alone", at + 1))
        }
        None => Ok(host.as_str().unwrap_or_default().into()),
    };
    items(list).iter().enumerate().map(check).collect()
}

fn flaw(host: &str) -> Option<&'static str> {
    let labels = host.strip_prefix("*.").unwrap_or(host);
    match host {
        _ if host.parse::<IpAddr>().is_ok() => None,
        _ if host.contains('/') => Some("is a URL or a range"),
        _ if host.contains([':', '[']) => Some("has a port or brackets"),
        _ if labels.contains('*') => Some("has a `*` that is not its whole first label"),
        _ if !host.is_ascii() => Some("is not in ASCII, so it needs its `xn--` form"),
        _ if host.ends_with('.') || rustls::pki_types::DnsName::try_from(labels).is_err() => {
            Some("is no valid name")
        }
        _ => None,
    }
}
