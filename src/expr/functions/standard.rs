//! The operators, the standard functions and the optionals.

use std::rc::Rc;

use super::Body::{Glance, Library, Own, Pattern};
use super::{Carries, Function, OVERFLOW, global, library, method, time};
use crate::expr::Returns::{Any, AnyArgument, Boolean, Integer, List, Subject, Text};
use crate::expr::datum::{Datum, ELEMENT_BYTES, Outcome, Refusal};
use crate::expr::eval::run::Run;
use crate::expr::pattern;

#[rustfmt::skip]
pub(super) static FUNCTIONS: &[Function] = &[
    global("_+_", AnyArgument, Own(add)).carrying(Carries::Shape),
    global("_-_", Any, Own(|_, given| time::subtract(given).unwrap_or_else(|| arithmetic(given, i128::checked_sub, Some(|a, b| a - b))))),
    global("_*_", AnyArgument, Own(|_, given| arithmetic(given, i128::checked_mul, Some(|a, b| a * b)))),
    global("_/_", AnyArgument, Own(|_, given| arithmetic(given, i128::checked_div, Some(|a, b| a / b)))),
    global("_%_", Integer, Own(|_, given| arithmetic(given, i128::checked_rem, None))),
    global("-_", Subject, Own(negate)),
    global("!_", Boolean, Glance(|_, given| if let [Datum::Bool(flag)] = given { Ok(Datum::Bool(!flag)) } else { Err(Refusal::Types) })),
    global("@in", Boolean, Glance(is_in)),
    global("size(value)", Integer, Glance(size)).carrying(Carries::Nothing),
    method("value.size()", Integer, Glance(size)).carrying(Carries::Nothing),
    global("type(value)", Any, Glance(|_, given| Ok(Datum::Type(given[0].type_name())))).carrying(Carries::Nothing),
    global("dyn(value)", Any, Glance(|_, given| Ok(given[0].clone()))).carrying(Carries::Shape),
    global("int(value)", Integer, Own(int)),
    global("uint(value)", Integer, Library("the value is not a whole number from 0 that fits in 64 bits")),
    global("double(value)", Any, Library("the value is not a number")),
    global("bool(value)", Boolean, Library("the value is neither true nor false")),
    global("bytes(value)", Any, Library("")),
    global("string(value)", Text, Own(string)),
    method("text.contains(part)", Boolean, Own(|_, given| Ok(Datum::Bool(given[0].as_str()?.contains(given[1].as_str()?))))),
    method("text.startsWith(prefix)", Boolean, Own(|_, given| Ok(Datum::Bool(given[0].as_str()?.starts_with(given[1].as_str()?))))),
    method("text.endsWith(suffix)", Boolean, Own(|_, given| Ok(Datum::Bool(given[0].as_str()?.ends_with(given[1].as_str()?))))),
    method("text.matches(regex)", Boolean, Pattern(matches)),
    global("matches(text, regex)", Boolean, Pattern(matches)),
    global("optional.of(value)", Subject, Glance(|_, given| Ok(Datum::optional(Some(given[0].clone()))))).carrying(Carries::Shape),
    global("optional.ofNonZeroValue(value)", Subject, Glance(|_, given| Ok(Datum::optional(Some(given[0].clone()).filter(|value| !is_zero(value)))))).carrying(Carries::Shape),
    global("optional.none()", Any, Glance(|_, _| Ok(Datum::Optional(None)))),
    global("optional.unwrap(list)", List, Own(unwrap_all)).carrying(Carries::Shape),
    method("list.unwrapOpt()", List, Own(unwrap_all)).carrying(Carries::Shape),
    method("optional.hasValue()", Boolean, Glance(|_, given| Ok(Datum::Bool(content(&given[0])?.is_some())))),
    method("optional.value()", Subject, Glance(|_, given| content(&given[0])?.ok_or(Refusal::Value("the optional is empty")))).carrying(Carries::Shape),
];

pub(super) fn add<'a>(run: &Run, given: &[Datum<'a>]) -> Outcome<'a> {
    match given {
        [Datum::Text(left), Datum::Text(right)] => Ok(Datum::text([&**left, right].concat())),
        [Datum::Bytes(left), Datum::Bytes(right)] => Ok(Datum::Bytes([&**left, right].concat().into())),
        [left, right] if left.is_list() => {
            run.afford((left.breadth() + right.breadth()) * ELEMENT_BYTES)?;
            Ok(Datum::List(left.items()?.chain(right.items()?).collect()))
        }
        _ => time::add(given).unwrap_or_else(|| arithmetic(given, i128::checked_add, Some(|a, b| a + b))),
    }
}

/// JSON spells `2.0` as `2`, so an int beside a double counts as one.
fn arithmetic<'a>(
    given: &[Datum],
    whole: fn(i128, i128) -> Option<i128>,
    fractional: Option<fn(f64, f64) -> f64>,
) -> Outcome<'a> {
    let exact = |left: i128, right: i128| match whole(left, right) {
        None if right == 0 => Err(Refusal::Value("it divides by zero")),
        result => result.ok_or(OVERFLOW),
    };
    match (given, fractional) {
        (&[Datum::Int(left), Datum::Int(right)], _) => {
            exact(left.into(), right.into())?.try_into().map(Datum::Int).map_err(|_| OVERFLOW)
        }
        (&[Datum::Uint(left), Datum::Uint(right)], _) => {
            exact(left.into(), right.into())?.try_into().map(Datum::Uint).map_err(|_| OVERFLOW)
        }
        (
            [left @ (Datum::Double(_) | Datum::Int(_)), right @ (Datum::Double(_) | Datum::Int(_))],
            Some(run),
        ) => left
            .float()
            .zip(right.float())
            .map(|(left, right)| Datum::Double(run(left, right)))
            .ok_or(Refusal::Types),
        _ => Err(Refusal::Types),
    }
}

fn negate<'a>(_: &Run, given: &[Datum<'a>]) -> Outcome<'a> {
    match given[0] {
        Datum::Int(number) => number.checked_neg().map(Datum::Int).ok_or(OVERFLOW),
        Datum::Duration(length) => length.checked_neg().map(Datum::Duration).ok_or(OVERFLOW),
        Datum::Double(number) => Ok(Datum::Double(-number)),
        _ => Err(Refusal::Types),
    }
}

fn is_in<'a>(run: &Run, given: &[Datum<'a>]) -> Outcome<'a> {
    let (wanted, holder) = (&given[0], &given[1]);
    run.work(wanted.breadth())?;
    match holder.items() {
        Ok(items) => Ok(Datum::Bool(super::lists::position(run, items, wanted)?.is_some())),
        Err(_) => Ok(Datum::Bool(holder.get(wanted)?.is_some())),
    }
}

fn size<'a>(run: &Run, given: &[Datum<'a>]) -> Outcome<'a> {
    Ok(Datum::count(match &given[0] {
        Datum::Text(text) => run.work(given[0].breadth()).map(|()| text.chars().count())?,
        Datum::Bytes(bytes) => bytes.len(),
        holder @ (Datum::Json(_) | Datum::List(_) | Datum::Map(_)) => holder.breadth(),
        _ => return Err(Refusal::Types),
    }))
}

fn int<'a>(run: &Run, given: &[Datum<'a>]) -> Outcome<'a> {
    match given[0] {
        Datum::Time(time) => time.div_euclid(time::SECOND).try_into().map(Datum::Int).map_err(|_| OVERFLOW),
        Datum::Duration(length) => Ok(Datum::Int(length)),
        _ => library::call(run, "int", false, given, "the value is not a whole number that fits in 64 bits"),
    }
}

fn string<'a>(run: &Run, given: &[Datum<'a>]) -> Outcome<'a> {
    match &given[0] {
        Datum::Text(_) => Ok(given[0].clone()),
        Datum::Int(number) => Ok(Datum::text(number.to_string())),
        Datum::Double(number) => Ok(Datum::text(as_in_go(*number))),
        _ => library::call(run, "string", false, given, "the bytes are not UTF-8"),
    }
}

/// Spells a number as Go's `%g` does. The text may be in a live object that Kubernetes' own CEL has made.
fn as_in_go(number: f64) -> String {
    let scientific = format!("{number:e}");
    match scientific.split_once('e').map(|(digits, exponent)| (digits, exponent.parse::<i32>())) {
        Some((digits, Ok(exponent))) if !(-4..6).contains(&exponent) => format!("{digits}e{exponent:+03}"),
        _ if number.is_infinite() => if number > 0.0 { "+Inf" } else { "-Inf" }.into(),
        _ => number.to_string(),
    }
}

fn matches<'a>(run: &Run, given: &[Datum<'a>], pattern: &pattern::Pattern) -> Outcome<'a> {
    let text = given[0].as_str()?;
    Ok(Datum::Bool(pattern.for_search(run, text)?.is_match(text)))
}

fn content<'a>(optional: &Datum<'a>) -> Result<Option<Datum<'a>>, Refusal> {
    let Datum::Optional(value) = optional else { return Err(Refusal::Types) };
    Ok(value.clone().map(Rc::unwrap_or_clone))
}

fn unwrap_all<'a>(_: &Run, given: &[Datum<'a>]) -> Outcome<'a> {
    given[0].items()?.filter_map(|item| content(&item).transpose()).collect::<Result<_, _>>().map(Datum::List)
}

fn is_zero(value: &Datum) -> bool {
    match value {
        Datum::Null | Datum::Bool(false) | Datum::Duration(0) => true,
        Datum::Text(text) => text.is_empty(),
        Datum::Bytes(bytes) => bytes.is_empty(),
        Datum::Json(_) | Datum::List(_) | Datum::Map(_) => value.breadth() == 0,
        _ => value.whole() == Some(0),
    }
}
