//! The values of a [typed term](super::term), of which JSON can hold only some.
//!
//! A copy is cheap, since a value borrows its JSON or shares what it has made. A shared value can be far larger than the work that
//! went into it, so whatever goes through one pays for each part.

use std::cmp::Ordering;
use std::ops::Deref;
use std::rc::Rc;

use base64::prelude::*;
use serde_json::{Number, Value};

use super::eval::run::{Run, Stop};
use super::functions::{Opaque, time};
use super::value::{NODE_BYTES, breadth, weight};

/// What one element of a list takes, besides what it shares.
pub(super) const ELEMENT_BYTES: usize = 32;

#[derive(Clone, Debug)]
pub(super) enum Datum<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    Text(Text<'a>),
    Bytes(Rc<[u8]>),
    /// This is a list or a map.
    Json(&'a Value),
    List(Rc<[Datum<'a>]>),
    /// The entries are in the order of their keys, so that a rendering is the same each time.
    Map(Rc<[(Datum<'a>, Datum<'a>)]>),
    Optional(Option<Rc<Datum<'a>>>),
    Type(&'static str),
    /// Nanoseconds since 1970.
    Time(i128),
    /// Nanoseconds.
    Duration(i64),
    Opaque(Rc<Opaque>),
    /// The key or item that has this value is left out.
    Omitted,
}

#[derive(Clone, Debug)]
pub(super) enum Text<'a> {
    Borrowed(&'a str),
    Shared(Rc<str>),
}

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        match self {
            Text::Borrowed(text) => text,
            Text::Shared(text) => text,
        }
    }
}

/// Why an operator or a function gave no value. It quotes none, since one may be secret.
#[derive(Debug)]
pub(super) enum Refusal {
    /// It does not take values of these types.
    Types,
    Value(&'static str),
    Stop(Stop),
}

impl From<Stop> for Refusal {
    fn from(stop: Stop) -> Self {
        Refusal::Stop(stop)
    }
}

pub(super) type Outcome<'a> = Result<Datum<'a>, Refusal>;

impl<'a> Datum<'a> {
    pub fn of(value: &'a Value) -> Self {
        match value {
            Value::Null => Datum::Null,
            Value::Bool(flag) => Datum::Bool(*flag),
            Value::Number(number) => Datum::number(number),
            Value::String(text) => Datum::Text(Text::Borrowed(text)),
            Value::Array(_) | Value::Object(_) => Datum::Json(value),
        }
    }

    /// Copies a value that does not live long enough to be borrowed.
    pub fn copied(value: &Value, number: fn(&Number) -> Self) -> Self {
        match value {
            Value::Null => Datum::Null,
            Value::Bool(flag) => Datum::Bool(*flag),
            Value::Number(found) => number(found),
            Value::String(text) => Datum::text(text),
            Value::Array(items) => {
                Datum::List(items.iter().map(|item| Datum::copied(item, number)).collect())
            }
            Value::Object(map) => Datum::Map(
                map.iter().map(|(key, value)| (Datum::text(key), Datum::copied(value, number))).collect(),
            ),
        }
    }

    pub fn number(number: &Number) -> Self {
        let whole = number.as_i64().map(Datum::Int).or(number.as_u64().map(Datum::Uint));
        whole.unwrap_or_else(|| Datum::Double(number.as_f64().unwrap_or_default()))
    }

    pub fn text(text: impl AsRef<str>) -> Self {
        Datum::Text(Text::Shared(text.as_ref().into()))
    }

    pub fn count(count: usize) -> Self {
        Datum::Int(i64::try_from(count).unwrap_or(i64::MAX))
    }

    pub fn optional(value: Option<Self>) -> Self {
        Datum::Optional(value.map(Rc::new))
    }

    pub fn map(mut entries: Vec<(Self, Self)>) -> Outcome<'a> {
        let is_key =
            |key: &Self| matches!(key, Datum::Bool(_) | Datum::Int(_) | Datum::Uint(_) | Datum::Text(_));
        if !entries.iter().all(|(key, _)| is_key(key)) {
            return Err(Refusal::Value("a key must be a string, a whole number or a bool"));
        }
        entries.sort_by(|(left, _), (right, _)| left.key().cmp(&right.key()));
        if entries.windows(2).any(|pair| pair[0].0.key() == pair[1].0.key()) {
            return Err(Refusal::Value("it has the same key twice"));
        }
        Ok(Datum::Map(entries.into()))
    }

    /// Equal values have equal keys, if they have any.
    pub fn key(&self) -> Option<(u8, i128, &str)> {
        match self {
            Datum::Bool(flag) => Some((0, (*flag).into(), "")),
            Datum::Text(text) => Some((2, 0, text)),
            _ => Some((1, self.whole()?, "")),
        }
    }

    /// Returns a number of any type, if it has no fraction.
    pub fn whole(&self) -> Option<i128> {
        match *self {
            Datum::Int(number) => Some(number.into()),
            Datum::Uint(number) => Some(number.into()),
            Datum::Double(number) if number.fract() == 0.0 && number.abs() < 1e30 => Some(number as i128),
            _ => None,
        }
    }

    pub fn float(&self) -> Option<f64> {
        match *self {
            Datum::Int(number) => Some(number as f64),
            Datum::Uint(number) => Some(number as f64),
            Datum::Double(number) => Some(number),
            _ => None,
        }
    }

    pub fn as_str(&self) -> Result<&str, Refusal> {
        if let Datum::Text(text) = self { Ok(text) } else { Err(Refusal::Types) }
    }

    pub fn as_int(&self) -> Result<i64, Refusal> {
        if let Datum::Int(number) = self { Ok(*number) } else { Err(Refusal::Types) }
    }

    pub fn items(&self) -> Result<impl Iterator<Item = Self> + use<'a, '_>, Refusal> {
        let (borrowed, made): (&'a [Value], &[Self]) = match self {
            Datum::Json(Value::Array(items)) => (items, &[]),
            Datum::List(items) => (&[], items),
            _ => return Err(Refusal::Types),
        };
        Ok(borrowed.iter().map(Datum::of).chain(made.iter().cloned()))
    }

    pub fn entries(&self) -> Result<impl Iterator<Item = (Self, Self)> + use<'a, '_>, Refusal> {
        let (borrowed, made): (_, &[(Self, Self)]) = match *self {
            Datum::Json(Value::Object(map)) => (Some(map), &[]),
            Datum::Map(ref entries) => (None, entries),
            _ => return Err(Refusal::Types),
        };
        let entry =
            |(key, value): (&'a String, &'a Value)| (Datum::Text(Text::Borrowed(key)), Datum::of(value));
        Ok(borrowed.into_iter().flatten().map(entry).chain(made.iter().cloned()))
    }

    pub fn is_list(&self) -> bool {
        matches!(self, Datum::List(_) | Datum::Json(Value::Array(_)))
    }

    /// Returns a map's value or a list's element.
    pub fn get(&self, key: &Datum) -> Result<Option<Self>, Refusal> {
        let index =
            || key.whole().map(|index| usize::try_from(index).unwrap_or(usize::MAX)).ok_or(Refusal::Types);
        Ok(match *self {
            Datum::Json(Value::Object(map)) => key.as_str().ok().and_then(|key| map.get(key)).map(Datum::of),
            Datum::Json(Value::Array(items)) => items.get(index()?).map(Datum::of),
            Datum::List(ref items) => items.get(index()?).cloned(),
            Datum::Map(ref entries) => {
                let found = entries.binary_search_by(|(known, _)| known.key().cmp(&key.key()));
                found.ok().map(|at| entries[at].1.clone())
            }
            _ => return Err(Refusal::Types),
        })
    }

    /// Returns the work of one scan of its top level, which for a list or a map is its length.
    pub fn breadth(&self) -> usize {
        match self {
            Datum::Text(text) => text.len() / NODE_BYTES,
            Datum::Bytes(bytes) => bytes.len() / NODE_BYTES,
            Datum::Json(value) => breadth(value),
            Datum::List(items) => items.len(),
            Datum::Map(entries) => entries.len(),
            Datum::Opaque(opaque) => opaque.breadth(),
            _ => 0,
        }
    }

    /// Pays for a value that has just been made, but not for what is in its elements.
    pub fn paid(self, run: &Run) -> Result<Self, Stop> {
        run.make(match &self {
            Datum::Text(Text::Shared(text)) => text.len(),
            Datum::Bytes(bytes) => bytes.len(),
            Datum::List(items) => items.len() * ELEMENT_BYTES,
            Datum::Map(entries) => entries.len() * ELEMENT_BYTES * 2,
            Datum::Opaque(opaque) => ELEMENT_BYTES + opaque.breadth() * NODE_BYTES,
            _ => 0,
        })?;
        Ok(self)
    }

    pub fn type_name(&self) -> &'static str {
        match self {
            Datum::Null => "null_type",
            Datum::Bool(_) => "bool",
            Datum::Int(_) => "int",
            Datum::Uint(_) => "uint",
            Datum::Double(_) => "double",
            Datum::Text(_) => "string",
            Datum::Bytes(_) => "bytes",
            Datum::List(_) | Datum::Json(Value::Array(_)) => "list",
            Datum::Map(_) | Datum::Json(_) => "map",
            Datum::Optional(_) => "optional_type",
            Datum::Type(_) => "type",
            Datum::Time(_) => "google.protobuf.Timestamp",
            Datum::Duration(_) => "google.protobuf.Duration",
            Datum::Opaque(opaque) => opaque.type_name(),
            Datum::Omitted => "omit()",
        }
    }

    /// Values of different types are unequal, except for numbers.
    pub fn equals(&self, other: &Datum, run: &Run) -> Result<bool, Stop> {
        run.work(1)?;
        if let Ok(ordering) = self.order(other) {
            return run.work(self.breadth().min(other.breadth())).map(|()| ordering == Some(Ordering::Equal));
        }
        if self.breadth() != other.breadth() && !matches!(self, Datum::Opaque(_)) {
            return Ok(false);
        }
        if let (Ok(ours), Ok(theirs)) = (self.items(), other.items()) {
            return all(ours.zip(theirs).map(|(ours, theirs)| ours.equals(&theirs, run)));
        }
        if let (Ok(ours), Ok(theirs)) = (self.entries(), other.entries()) {
            let same = |(ours, theirs): ((Datum, Datum), (Datum, Datum))| {
                Ok(ours.0.equals(&theirs.0, run)? && ours.1.equals(&theirs.1, run)?)
            };
            return all(ours.zip(theirs).map(same));
        }
        Ok(match (self, other) {
            (Datum::Null, Datum::Null) | (Datum::Optional(None), Datum::Optional(None)) => true,
            (Datum::Optional(Some(ours)), Datum::Optional(Some(theirs))) => ours.equals(theirs, run)?,
            (Datum::Type(ours), Datum::Type(theirs)) => ours == theirs,
            (Datum::Opaque(ours), Datum::Opaque(theirs)) => {
                run.work(ours.breadth()).map(|()| ours.equals(theirs))?
            }
            _ => false,
        })
    }

    /// `None` means that one of two numbers is NaN.
    pub fn order(&self, other: &Datum) -> Result<Option<Ordering>, Refusal> {
        Ok(Some(match (self, other) {
            (Datum::Text(ours), Datum::Text(theirs)) => str::cmp(ours, theirs),
            (Datum::Bool(ours), Datum::Bool(theirs)) => ours.cmp(theirs),
            (Datum::Bytes(ours), Datum::Bytes(theirs)) => ours.cmp(theirs),
            (Datum::Duration(ours), Datum::Duration(theirs)) => ours.cmp(theirs),
            (Datum::Time(_), _) | (_, Datum::Time(_)) => time::of(self)?.cmp(&time::of(other)?),
            (Datum::Int(_) | Datum::Uint(_), Datum::Int(_) | Datum::Uint(_)) => {
                self.whole().cmp(&other.whole())
            }
            _ => {
                let (ours, theirs) = self.float().zip(other.float()).ok_or(Refusal::Types)?;
                return Ok(ours.partial_cmp(&theirs));
            }
        }))
    }

    /// Bytes, times and durations are spelt as in a Kubernetes object. An empty optional is null.
    pub fn to_json(&self, run: &Run) -> Result<Value, Refusal> {
        let is_kept = |value: &Datum| !matches!(value, Datum::Omitted);
        let text = |text: String| run.make(text.len()).map(|()| Value::from(text));
        run.make(NODE_BYTES)?;
        Ok(match self {
            Datum::Null | Datum::Optional(None) | Datum::Omitted => Value::Null,
            Datum::Bool(flag) => (*flag).into(),
            Datum::Int(number) => (*number).into(),
            Datum::Uint(number) => (*number).into(),
            Datum::Double(number) => {
                Number::from_f64(*number).ok_or(Refusal::Value("JSON has no NaN or infinity"))?.into()
            }
            Datum::Text(found) => text(found.to_string())?,
            Datum::Bytes(bytes) => text(BASE64_STANDARD.encode(bytes))?,
            Datum::Json(value) => run.make(weight(value)).map(|()| Value::clone(value))?,
            Datum::List(items) => items
                .iter()
                .filter(|item| is_kept(item))
                .map(|item| item.to_json(run))
                .collect::<Result<_, _>>()?,
            Datum::Map(entries) => {
                let entry = |(key, value): &(Datum, Datum)| {
                    let key = key.as_str().map_err(|_| Refusal::Value("a key in JSON must be a string"))?;
                    run.make(key.len())?;
                    Ok::<_, Refusal>((key.to_owned(), value.to_json(run)?))
                };
                entries.iter().filter(|(_, value)| is_kept(value)).map(entry).collect::<Result<_, _>>()?
            }
            Datum::Optional(Some(value)) => value.to_json(run)?,
            Datum::Time(nanoseconds) => {
                text(time::to_rfc3339(nanoseconds - nanoseconds.rem_euclid(time::SECOND)))?
            }
            Datum::Duration(nanoseconds) => text(time::to_go_duration(*nanoseconds))?,
            Datum::Type(_) | Datum::Opaque(_) => {
                return Err(Refusal::Value("JSON has no such type: convert it, as with `string()`"));
            }
        })
    }
}

fn all(mut tests: impl Iterator<Item = Result<bool, Stop>>) -> Result<bool, Stop> {
    tests.find(|test| !matches!(test, Ok(true))).unwrap_or(Ok(true))
}
