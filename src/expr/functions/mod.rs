//! CEL's operators and functions, in tables. Each is charged for a scan of its arguments before it runs, and for its result after.

mod formats;
mod kro;
mod kubernetes;
mod library;
mod lists;
mod standard;
pub(super) mod time;

use super::Returns;
use super::datum::{Datum, Outcome, Refusal};
use super::eval::run::Run;
use super::pattern::{self, Dialect, Pattern};

pub use formats::misfit_of_format;
pub(super) use kubernetes::Opaque;
pub(super) use lists::sort_by_keys;

#[derive(Debug)]
pub struct Function {
    /// This is how it is called, as in `text.split(separator, [limit])`. An operator has the parser's name for it.
    pub usage: &'static str,
    /// The word before the dot is its first argument, and no part of its name.
    pub is_method: bool,
    pub(super) returns: Returns,
    pub(super) carries: Carries,
    body: Body,
}

/// What of its arguments can end up in a function's result.
#[derive(Clone, Copy, Debug)]
pub(super) enum Carries {
    Nothing,
    Whole,
    /// Each part of the result is that part of an argument, but for its index.
    Shape,
    /// The result is an element of an argument.
    Element,
    /// The result is among the conditions of an argument.
    Conditions,
}

type Own = for<'a> fn(&Run, &[Datum<'a>]) -> Outcome<'a>;

#[derive(Clone, Copy, Debug)]
enum Body {
    Own(Own),
    /// It costs the same however large its arguments are, or it pays as it goes.
    Glance(Own),
    /// The `cel` crate has it under the same name. The text says why it can fail.
    Library(&'static str),
    /// Its second argument is a regular expression.
    Pattern(for<'a> fn(&Run, &[Datum<'a>], &Pattern) -> Outcome<'a>),
}

const fn global(usage: &'static str, returns: Returns, body: Body) -> Function {
    let carries = if matches!(returns, Returns::Boolean) { Carries::Nothing } else { Carries::Whole };
    Function { usage, is_method: false, returns, carries, body }
}

const fn method(usage: &'static str, returns: Returns, body: Body) -> Function {
    Function { is_method: true, ..global(usage, returns, body) }
}

fn tables() -> impl Iterator<Item = &'static Function> + Clone {
    let libraries = [library::FUNCTIONS, lists::FUNCTIONS, time::FUNCTIONS, kubernetes::FUNCTIONS];
    [standard::FUNCTIONS].into_iter().chain(libraries).chain([formats::FUNCTIONS, kro::FUNCTIONS]).flatten()
}

/// Lists all but the operators.
pub fn all() -> impl Iterator<Item = &'static Function> + Clone {
    tables().filter(|function| function.usage.ends_with(')'))
}

pub(super) fn find(name: &str, is_method: bool) -> Option<&'static Function> {
    tables().find(|function| function.is_method == is_method && function.key() == name)
}

impl Function {
    const fn carrying(self, carries: Carries) -> Self {
        Self { carries, ..self }
    }

    /// Returns the name that the parser gives it.
    fn key(&self) -> &'static str {
        let head = self.usage.split_once('(').map_or(self.usage, |(head, _)| head);
        head.split_once('.').filter(|_| self.is_method).map_or(head, |(_, name)| name)
    }

    pub fn name(&self) -> &'static str {
        self.key().trim_matches(['_', '@'])
    }

    /// Tells whether it takes so many arguments between its parentheses.
    pub(super) fn takes(&self, count: usize) -> bool {
        let Some((_, list)) = self.usage.split_once('(') else { return true };
        let most = if list == ")" { 0 } else { list.split(',').count() };
        (most - list.matches('[').count()..=most).contains(&count)
    }

    pub(super) fn has_pattern(&self) -> bool {
        matches!(self.body, Body::Pattern(_))
    }

    pub(super) fn call<'a>(&self, run: &Run, given: &[Datum<'a>], literal: Option<&Pattern>) -> Outcome<'a> {
        if let Body::Glance(body) = self.body {
            return body(run, given);
        }
        run.work(CALL_WORK + given.iter().map(Datum::breadth).sum::<usize>())?;
        let made = match (self.body, literal) {
            (Body::Own(body) | Body::Glance(body), _) => body(run, given),
            (Body::Library(cause), _) => library::call(run, self.key(), self.is_method, given, cause),
            (Body::Pattern(body), Some(pattern)) => body(run, given, pattern),
            (Body::Pattern(body), None) => {
                let pattern = pattern::computed(run, &given[1].as_str()?.into(), Dialect::Go)?;
                body(
                    run,
                    given,
                    &*pattern.ok_or(Refusal::Value("the regular expression is invalid or too large"))?,
                )
            }
        };
        Ok(made?.paid(run)?)
    }
}

/// The work of a call, whatever its arguments.
const CALL_WORK: usize = 4;
const OVERFLOW: Refusal = Refusal::Value("the result is out of range");
const OUT_OF_RANGE: Refusal = Refusal::Value("the index is out of range");
