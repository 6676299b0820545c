//! Kubernetes' library of named formats, and the formats of a schema.

use std::net::{IpAddr, Ipv6Addr};

use base64::prelude::*;

use super::Body::Own;
use super::kubernetes::{UrlParts, made, opened};
use super::{Carries, Function, Opaque, global, method, time};
use crate::expr::Returns::{Any, TextList};
use crate::expr::datum::{Datum, Outcome, Refusal};
use crate::expr::eval::run::Run;
use crate::object::is_label_value;

#[derive(Debug)]
pub(in crate::expr) struct Format {
    pub name: &'static str,
    /// This is worded to follow "must be".
    wanted: &'static str,
    fits: fn(&str) -> bool,
}

macro_rules! formats {
    ($($name:literal, $wanted:literal, $fits:expr;)*) => {
        static FORMATS: &[Format] = &[$(Format { name: $name, wanted: $wanted, fits: $fits }),*];

        pub(super) static FUNCTIONS: &[Function] = &[
            global("format.named(name)", Any, Own(|_, given| Ok(Datum::optional(named(given[0].as_str()?).ok())))),
            method("format.validate(text)", TextList, Own(validate)).carrying(Carries::Nothing),
            $(global(concat!("format.", $name, "()"), Any, Own(|_, _| named($name)))),*
        ];
    };
}

formats! {
    "dns1123Label", "a DNS label", is_label;
    "dns1123LabelPrefix", "the start of a DNS label", |text| is_label(&completed(text));
    "dns1035Label", "a DNS label that starts with a letter", is_service_name;
    "dns1035LabelPrefix", "the start of a DNS label that starts with a letter", |text| is_service_name(&completed(text));
    "dns1123Subdomain", "a DNS subdomain", is_subdomain;
    "dns1123SubdomainPrefix", "the start of a DNS subdomain", |text| is_subdomain(&completed(text));
    "qualifiedName", "a label's key", |text| text.split_once('/').map_or(is_name(text), |(prefix, name)| is_subdomain(prefix) && is_name(name));
    "labelValue", "a label's value", is_label_value;
    "uri", "a URL", |text| UrlParts::of(text).is_some();
    "uuid", "a UUID", |text| text.split('-').map(str::len).eq([8, 4, 4, 4, 12]) && text.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit());
    "byte", "base64", |text| BASE64_STANDARD.decode(text).is_ok();
    "date", "a date such as 2030-01-02", |text| time::parse(&format!("{text}T00:00:00Z")).is_some();
    "datetime", "a time such as 2030-01-02T03:04:05Z", |text| time::parse(text).is_some();
}

fn named<'a>(name: &str) -> Outcome<'a> {
    made(Opaque::Format(FORMATS.iter().find(|format| format.name == name).ok_or(Refusal::Types)?))
}

/// Gives nothing for a text that fits, and else a list of what is wrong.
fn validate<'a>(_: &Run, given: &[Datum<'a>]) -> Outcome<'a> {
    let Opaque::Format(format) = opened(&given[0])? else { return Err(Refusal::Types) };
    let complaints = || Datum::List([Datum::text(format!("must be {}", format.wanted))].into());
    Ok(Datum::optional((!(format.fits)(given[1].as_str()?)).then(complaints)))
}

/// Tells whether the text has letters or digits at both ends, and only those and hyphens between.
fn is_word(text: &str) -> bool {
    !text.is_empty()
        && text.trim_matches('-') == text
        && text.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '-')
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && is_label_value(text)
}

fn is_subdomain(text: &str) -> bool {
    text.len() <= 253 && !text.contains(char::is_uppercase) && text.split('.').all(is_word)
}

fn is_label(text: &str) -> bool {
    text.len() <= 63 && !text.contains('.') && is_subdomain(text)
}

fn is_service_name(text: &str) -> bool {
    is_label(text) && text.starts_with(char::is_alphabetic)
}

/// A generated name goes on after a final hyphen.
fn completed(prefix: &str) -> String {
    prefix.strip_suffix('-').filter(|stem| !stem.is_empty()).map_or(prefix.into(), |stem| format!("{stem}a"))
}

/// Returns what a text should be, if it does not fit a schema's `format`. The API server ignores a format that it does not know.
pub fn misfit_of_format(format: &str, text: &str) -> Option<&'static str> {
    let is_host =
        |label: &str| label.len() <= 63 && is_word(&label.replace(|letter: char| !letter.is_ascii(), "a"));
    let is_hex = |digits: &str| digits.bytes().all(|byte| byte.is_ascii_hexdigit());
    let (fits, wanted) = match format.replace('-', "").as_str() {
        "ipv4" => (text.contains('.') && without_zeros(text).parse::<IpAddr>().is_ok(), "an IPv4 address"),
        "ipv6" => (text.parse::<Ipv6Addr>().is_ok(), "an IPv6 address"),
        "cidr" => (without_zeros(text).parse::<ipnet::IpNet>().is_ok(), "a network such as 10.0.0.0/8"),
        "hostname" => (text.len() <= 255 && text.split('.').all(is_host), "a host name"),
        "email" => {
            (text.split_once('@').is_some_and(|(user, host)| ![user, host].contains(&"")), "an email address")
        }
        "mac" => {
            let digits = text.replace([':', '-', '.'], "");
            (
                [12, 16, 40].contains(&digits.len()) && digits.len() < text.len() && is_hex(&digits),
                "a MAC address",
            )
        }
        "uuid" => (text.replace('-', "").len() == 32 && is_hex(&text.replace('-', "")), "a UUID"),
        // The server also takes units in words, as in `3 days`.
        "duration" => {
            let has_unit =
                text.contains(|letter: char| letter.is_ascii_digit()) && text.contains(char::is_alphabetic);
            (text == "0" || has_unit, "a duration such as 1h30m")
        }
        name => {
            let name = [("k8sshortname", "dns1123Label"), ("k8slongname", "dns1123Subdomain")]
                .into_iter()
                .chain(["uri", "byte", "date", "datetime"].map(|same| (same, same)))
                .find_map(|(in_schema, in_cel)| (in_schema == name).then_some(in_cel))?;
            let format = FORMATS.iter().find(|format| format.name == name)?;
            ((format.fits)(text), format.wanted)
        }
    };
    (!fits).then_some(wanted)
}

/// The API server reads `010.0.0.1` as `10.0.0.1`.
fn without_zeros(address: &str) -> String {
    let part = |text: &str| {
        text.parse::<u8>().ok().filter(|_| !text.starts_with('+')).map_or(text.into(), |it| it.to_string())
    };
    address.split('.').map(part).collect::<Vec<_>>().join(".")
}
