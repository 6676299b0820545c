//! Kubernetes' libraries for regular expressions, quantities, versions and URLs.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::rc::Rc;

use cel::common::value::Val;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use semver::Version;

use super::Body::{Own, Pattern};
use super::formats::Format;
use super::time::SECOND;
use super::{Function, OVERFLOW, global, method};
use crate::expr::Returns::{Any, Boolean, Integer, Map, Text, TextList};
use crate::expr::datum::{Datum, ELEMENT_BYTES, Outcome, Refusal};
use crate::expr::eval::run::Run;
use crate::expr::pattern;
use crate::expr::units::quantity_in_nanos;
use crate::expr::value::NODE_BYTES;

/// A value that only its own functions can look into.
#[derive(Debug)]
pub(in crate::expr) enum Opaque {
    /// This is an IP address or a CIDR.
    Address(Box<dyn Val>),
    /// Billionths.
    Quantity(i128),
    Version(Version),
    Url(String),
    Format(&'static Format),
}

#[rustfmt::skip]
pub(super) static FUNCTIONS: &[Function] = &[
    method("text.find(regex)", Text, Pattern(find)),
    method("text.findAll(regex, [limit])", TextList, Pattern(find_all)),
    global("quantity(text)", Any, Own(|_, given| made(quantity(given)?))),
    global("isQuantity(text)", Boolean, Own(|_, given| is_valid(quantity(given)))),
    method("quantity.isInteger()", Boolean, Own(|_, given| is_valid(as_integer(given)))),
    method("quantity.asInteger()", Integer, Own(|_, given| as_integer(given).map(Datum::Int))),
    method("quantity.asApproximateFloat()", Any, Own(|_, given| Ok(Datum::Double(nanos(&given[0])? as f64 / 1e9)))),
    method("quantity.sign()", Integer, Own(|_, given| Ok(Datum::Int(nanos(&given[0])?.cmp(&0) as i64)))),
    method("quantity.add(other)", Any, Own(|_, given| combine(given, i128::checked_add))),
    method("quantity.sub(other)", Any, Own(|_, given| combine(given, i128::checked_sub))),
    method("value.compareTo(other)", Integer, Own(|_, given| Ok(Datum::Int(compare(given)? as i64)))),
    method("value.isLessThan(other)", Boolean, Own(|_, given| Ok(Datum::Bool(compare(given)?.is_lt())))),
    method("value.isGreaterThan(other)", Boolean, Own(|_, given| Ok(Datum::Bool(compare(given)?.is_gt())))),
    global("semver(text, [normalize])", Any, Own(|_, given| made(version(given)?))),
    global("isSemver(text, [normalize])", Boolean, Own(|_, given| is_valid(version(given)))),
    method("semver.major()", Integer, Own(|_, given| of_version(given, |version| version.major))),
    method("semver.minor()", Integer, Own(|_, given| of_version(given, |version| version.minor))),
    method("semver.patch()", Integer, Own(|_, given| of_version(given, |version| version.patch))),
    global("url(text)", Any, Own(|_, given| made(url(given)?))),
    global("isURL(text)", Boolean, Own(|_, given| is_valid(url(given)))),
    method("url.getScheme()", Text, Own(|_, given| Ok(Datum::text(parts(given)?.scheme.to_ascii_lowercase())))),
    method("url.getHost()", Text, Own(|_, given| Ok(Datum::text(parts(given)?.host)))),
    method("url.getHostname()", Text, Own(|_, given| Ok(Datum::text(parts(given)?.name_and_port().0)))),
    method("url.getPort()", Text, Own(|_, given| Ok(Datum::text(parts(given)?.name_and_port().1)))),
    method("url.getEscapedPath()", Text, Own(|_, given| Ok(Datum::text(utf8_percent_encode(parts(given)?.path, NOT_IN_PATHS).to_string())))),
    method("url.getQuery()", Map, Own(query)),
];

const NOT_IN_PATHS: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'<')
    .add(b'>')
    .add(b'\\')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');

impl Opaque {
    pub fn type_name(&self) -> &'static str {
        match self {
            Opaque::Address(address) if address.get_type().name() == "net.IP" => "net.IP",
            Opaque::Address(_) => "net.CIDR",
            Opaque::Quantity(_) => "kubernetes.Quantity",
            Opaque::Version(_) => "kubernetes.Semver",
            Opaque::Url(_) => "kubernetes.URL",
            Opaque::Format(_) => "kubernetes.NamedFormat",
        }
    }

    pub fn breadth(&self) -> usize {
        match self {
            Opaque::Url(text) => text.len() / NODE_BYTES,
            Opaque::Version(version) => (version.pre.len() + version.build.len()) / NODE_BYTES,
            Opaque::Address(_) | Opaque::Quantity(_) | Opaque::Format(_) => 0,
        }
    }

    pub fn equals(&self, other: &Self) -> bool {
        match (self, other) {
            (Opaque::Address(ours), Opaque::Address(theirs)) => ours.equals(&**theirs),
            (Opaque::Url(ours), Opaque::Url(theirs)) => ours == theirs,
            (Opaque::Format(ours), Opaque::Format(theirs)) => ours.name == theirs.name,
            _ => self.order(other).is_some_and(Ordering::is_eq),
        }
    }

    fn order(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Opaque::Quantity(ours), Opaque::Quantity(theirs)) => Some(ours.cmp(theirs)),
            (Opaque::Version(ours), Opaque::Version(theirs)) => Some(ours.cmp_precedence(theirs)),
            _ => None,
        }
    }
}

pub(super) fn made<'a>(opaque: Opaque) -> Outcome<'a> {
    Ok(Datum::Opaque(Rc::new(opaque)))
}

pub(super) fn opened<'d>(datum: &'d Datum) -> Result<&'d Opaque, Refusal> {
    if let Datum::Opaque(opaque) = datum { Ok(opaque) } else { Err(Refusal::Types) }
}

fn is_valid<'a, T>(parsed: Result<T, Refusal>) -> Outcome<'a> {
    match parsed {
        Err(Refusal::Value(_)) => Ok(Datum::Bool(false)),
        other => other.map(|_| Datum::Bool(true)),
    }
}

fn find<'a>(run: &Run, given: &[Datum<'a>], pattern: &pattern::Pattern) -> Outcome<'a> {
    let text = given[0].as_str()?;
    Ok(Datum::text(pattern.for_search(run, text)?.find(text).map_or("", |found| found.as_str())))
}

fn find_all<'a>(run: &Run, given: &[Datum<'a>], pattern: &pattern::Pattern) -> Outcome<'a> {
    let (text, limit) = (given[0].as_str()?, given.get(2).map_or(Ok(-1), Datum::as_int)?);
    let found =
        pattern.for_all_matches(run, text)?.find_iter(text).take(limit.try_into().unwrap_or(usize::MAX));
    let copies =
        found.map(|found| run.make(ELEMENT_BYTES + found.len()).map(|()| Datum::text(found.as_str())));
    Ok(Datum::List(copies.collect::<Result<_, _>>()?))
}

fn quantity(given: &[Datum]) -> Result<Opaque, Refusal> {
    let nanos = quantity_in_nanos(given[0].as_str()?);
    nanos.map(Opaque::Quantity).ok_or(Refusal::Value("the text is not a quantity such as 500m or 1Gi"))
}

fn nanos(datum: &Datum) -> Result<i128, Refusal> {
    if let Opaque::Quantity(nanos) = opened(datum)? { Ok(*nanos) } else { Err(Refusal::Types) }
}

fn as_integer(given: &[Datum]) -> Result<i64, Refusal> {
    let nanos = nanos(&given[0])?;
    let whole = i64::try_from(nanos / SECOND).ok().filter(|_| nanos % SECOND == 0);
    whole.ok_or(Refusal::Value("the quantity is not a whole number that fits in 64 bits"))
}

fn combine<'a>(given: &[Datum], run: fn(i128, i128) -> Option<i128>) -> Outcome<'a> {
    let other = given[1].as_int().map(|whole| i128::from(whole) * SECOND).or_else(|_| nanos(&given[1]))?;
    made(Opaque::Quantity(run(nanos(&given[0])?, other).ok_or(OVERFLOW)?))
}

fn compare(given: &[Datum]) -> Result<Ordering, Refusal> {
    opened(&given[0])?.order(opened(&given[1])?).ok_or(Refusal::Types)
}

/// To normalize is to drop a `v` and leading zeros, and to add the numbers that are left out.
fn version(given: &[Datum]) -> Result<Opaque, Refusal> {
    let text = given[0].as_str()?;
    let parsed = match given.get(1) {
        None | Some(Datum::Bool(false)) => Version::parse(text),
        Some(Datum::Bool(true)) => {
            let text = text.strip_prefix('v').unwrap_or(text);
            let (numbers, suffix) = text.split_at(text.find(['-', '+']).unwrap_or(text.len()));
            let plain =
                |number: &str| number.parse::<u64>().map_or(number.into(), |number| number.to_string());
            let mut numbers: Vec<String> = numbers.splitn(4, '.').map(plain).collect();
            if suffix.is_empty() && numbers.len() < 3 {
                numbers.resize(3, "0".into());
            }
            Version::parse(&(numbers.join(".") + suffix))
        }
        Some(_) => return Err(Refusal::Types),
    };
    parsed.map(Opaque::Version).map_err(|_| Refusal::Value("the text is not a version such as 1.2.3"))
}

fn of_version<'a>(given: &[Datum], read: fn(&Version) -> u64) -> Outcome<'a> {
    let Opaque::Version(version) = opened(&given[0])? else { return Err(Refusal::Types) };
    read(version).try_into().map(Datum::Int).map_err(|_| OVERFLOW)
}

/// The parts of a URL as they are written. The `url` crate would respell the host and drop a default port.
pub(super) struct UrlParts<'t> {
    scheme: &'t str,
    host: &'t str,
    path: &'t str,
    query: &'t str,
}

impl<'t> UrlParts<'t> {
    /// Takes a URL with a scheme, or a path from the root.
    pub fn of(text: &'t str) -> Option<Self> {
        let whole = text.split_once('#').map_or(text, |(before, _)| before);
        let (rest, query) = whole.split_once('?').unwrap_or((whole, ""));
        let is_scheme = |scheme: &str| {
            scheme.starts_with(|first: char| first.is_ascii_alphabetic())
                && scheme.chars().all(|letter| letter.is_ascii_alphanumeric() || "+-.".contains(letter))
        };
        let (scheme, rest) = match rest.split_once(':').filter(|(scheme, _)| is_scheme(scheme)) {
            Some(split) => split,
            None => ("", Some(rest).filter(|path| path.starts_with('/'))?),
        };
        let (authority, path) = match rest.strip_prefix("//") {
            Some(rest) => rest.split_at(rest.find('/').unwrap_or(rest.len())),
            None => ("", if rest.starts_with('/') { rest } else { "" }),
        };
        let parts = Self { scheme, host: authority.rsplit('@').next()?, path, query };
        let is_sound = !text.contains(char::is_control)
            && !parts.host.contains([' ', '\\', '^', '`', '{', '|', '}'])
            && parts.name_and_port().1.bytes().all(|byte| byte.is_ascii_digit());
        is_sound.then_some(parts)
    }

    fn name_and_port(&self) -> (&'t str, &'t str) {
        let split = self.host.rsplit_once(':').filter(|(_, port)| !port.contains(']'));
        let (name, port) = split.unwrap_or((self.host, ""));
        (name.trim_matches(['[', ']']), port)
    }
}

fn url(given: &[Datum]) -> Result<Opaque, Refusal> {
    let text = given[0].as_str()?;
    UrlParts::of(text).map(|_| Opaque::Url(text.into())).ok_or(Refusal::Value("the text is not a URL"))
}

fn parts<'d>(given: &'d [Datum]) -> Result<UrlParts<'d>, Refusal> {
    let Opaque::Url(text) = opened(&given[0])? else { return Err(Refusal::Types) };
    UrlParts::of(text).ok_or(Refusal::Types)
}

fn query<'a>(run: &Run, given: &[Datum<'a>]) -> Outcome<'a> {
    let mut values = BTreeMap::<_, Vec<_>>::new();
    for (key, value) in form_urlencoded::parse(parts(given)?.query.as_bytes()) {
        run.make(4 * ELEMENT_BYTES + key.len() + value.len())?;
        values.entry(key).or_default().push(Datum::text(value));
    }
    Ok(Datum::Map(
        values.into_iter().map(|(key, values)| (Datum::text(key), Datum::List(values.into()))).collect(),
    ))
}
