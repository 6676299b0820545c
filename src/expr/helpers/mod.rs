//! The helpers of every language, in tables. Each takes its subject first, and quotes no value in an error.

mod arguments;
mod certificates;
mod clock;
mod decoding;
mod encoding;
mod generators;
mod lists;
mod logic;
mod maps;
mod numbers;
mod text;

use jiff::Timestamp;
use regex::Regex;
use serde_json::Value;

use super::Returns;
use super::value::{NODE_BYTES, breadth, weight};

pub(super) use arguments::Arguments;
pub use encoding::{sha256_hex, shorten};

type Outcome = Result<Value, String>;
pub(super) type Select = for<'a> fn(&'a Value, &Arguments) -> Result<Option<&'a Value>, String>;

const MANY: usize = usize::MAX;

#[derive(Debug)]
pub struct Helper {
    pub name: &'static str,
    /// The fewest and the most arguments.
    pub arity: (usize, usize),
    pub returns: Returns,
    pub usage: &'static str,
    pub doc: &'static str,
    pub(super) body: Body,
    /// The work that it is charged before it runs. What it makes is charged afterwards.
    pub(super) cost: fn(&Arguments) -> usize,
}

#[derive(Debug)]
pub(super) enum Body {
    /// Gives a missing value if any argument is missing. So do the next three.
    Pure(fn(&Arguments) -> Outcome),
    /// Costs the same however large its subject is.
    Glance(fn(&Arguments) -> Outcome),
    /// Its second argument is a regular expression.
    Pattern(fn(&Arguments, &Regex) -> Outcome),
    /// Gives a part of its first argument.
    Select(Select),
    /// Sees missing arguments, as null.
    Total(fn(&Arguments) -> Outcome),
    /// Gives the first argument that passes, or else the last, and evaluates no further.
    Fallback(fn(&Value) -> bool),
    /// Answers `gives` at the first argument whose truth is `stop_at`, or else the opposite.
    Logic {
        stop_at: bool,
        gives: bool,
    },
    Ternary,
    Required,
    Fail,
    Random,
    /// Makes a secret that could not be made again.
    Generator(fn(&Arguments, Timestamp) -> Result<String, String>),
    /// Also tells when its result may next change.
    Schedule(fn(&Arguments, Timestamp) -> clock::Outcome),
    Now,
}

/// Makes a row of a table. The name is the first word of the usage.
const fn helper(
    usage: &'static str,
    arity: (usize, usize),
    returns: Returns,
    doc: &'static str,
    body: Body,
) -> Helper {
    let mut length = 0;
    while length < usage.len() && usage.as_bytes()[length] != b' ' {
        length += 1;
    }
    Helper { name: usage.split_at(length).0, arity, returns, usage, doc, body, cost: scan }
}

fn scan(given: &Arguments) -> usize {
    given.iter().map(breadth).sum()
}

/// The cost of a helper that goes through all of its arguments, at every depth.
fn walk(given: &Arguments) -> usize {
    given.iter().map(weight).sum::<usize>() / NODE_BYTES
}

/// The cost of a helper that compares each element of its subject with its last argument.
fn search(given: &Arguments) -> usize {
    let (elements, wanted) =
        (given.get(0).as_array().map_or(0, Vec::len), given.get(given.len().saturating_sub(1)));
    scan(given).saturating_add(elements.saturating_mul(weight(wanted) / (NODE_BYTES * 8)))
}

pub fn all() -> impl Iterator<Item = &'static Helper> {
    let pure =
        [logic::HELPERS, numbers::HELPERS, text::HELPERS, lists::HELPERS, maps::HELPERS, encoding::HELPERS];
    pure.into_iter().chain([decoding::HELPERS, clock::HELPERS, generators::HELPERS]).flatten()
}

pub fn find(name: &str) -> Option<&'static Helper> {
    all().find(|helper| helper.name == name)
}

impl Helper {
    const fn costing(self, cost: fn(&Arguments) -> usize) -> Self {
        Self { cost, ..self }
    }

    /// Tells whether the helper exists to cope with this argument being missing.
    pub fn guards(&self, position: usize, count: usize) -> bool {
        match self.body {
            Body::Fallback(_) => position + 1 < count,
            Body::Logic { .. } => true,
            Body::Ternary => position == 0,
            _ => false,
        }
    }

    /// Tells whether it gets null for this argument where CEL would fail on a missing field.
    pub(super) fn copes_without(&self, position: usize, count: usize) -> bool {
        self.guards(position, count) || matches!(self.body, Body::Required) && position == 0
    }

    pub fn cure(&self) -> String {
        format!("write `{}`. {}", self.usage, self.doc)
    }

    /// Returns what the helper takes, if that is not `count` arguments.
    pub fn wrong_count(&self, count: usize) -> Option<String> {
        let (fewest, most) = self.arity;
        let noun = if fewest == 1 { "argument" } else { "arguments" };
        match most {
            _ if self.name == "dict" && count % 2 == 1 => Some("an even number of arguments".to_owned()),
            _ if self.name == "certificate" && count == 3 => Some("2 or 4 arguments".to_owned()),
            _ if (fewest..=most).contains(&count) => None,
            MANY => Some(format!("at least {fewest} {noun}")),
            _ if most == fewest => Some(format!("{fewest} {noun}")),
            _ => Some(format!("{fewest} to {most} arguments")),
        }
    }
}
