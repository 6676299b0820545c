//! Lowers JSONPath (RFC 9535) tests and queries.
//!
//! The evaluator of `jsonpath-rust` needs one document that holds everything, whereas roots here are lazy and borrowed,
//! work is metered and `$.now` is a time. So only its parser is used.

mod calls;
mod parse;

use std::ops::Range;

use jsonpath_rust::parser::model::{
    self as parsed, Comparable, Comparison, Filter, FilterAtom, FnArg, Literal, SingularQuery,
    SingularQuerySegment, TestFunction,
};
use serde_json::Value;

use super::all;
use crate::expr::compiler::Compiler;
use crate::expr::ir::{Expr, Operator, PathStep, Read, Selector, Take, Truth};
use crate::expr::pattern::{self, Dialect};
use crate::expr::{Depth, Mention, Outline, Path, Root, Segment, helpers};
use crate::yaml::{Data, Node, Scalar, Span, suggest};
pub use calls::OWN_FUNCTIONS;
use calls::Site;
pub use parse::blank_strings;

const FUNCTIONS: &str = "the functions are `length`, `count`, `value`, `match`, `search` and the helpers of templates; \
                         to look in a list, write `contains($.list, 'x')`";

pub(in crate::expr) fn test(compiler: &mut Compiler, node: &Node) -> Option<Expr> {
    let text = match &node.data {
        Data::Bool(fixed) => return Some(Expr::Literal((*fixed).into())),
        Data::Text(text) => text,
        _ => {
            let message = format!("expected a test, found {}", node.describe());
            return compiler.refuse(node.span, message, parse::TEST_FORM);
        }
    };
    if let Ok(fixed) = text.trim().parse::<bool>() {
        return Some(Expr::Literal(fixed.into()));
    }
    let source = compiler.scalar(text, node.span);
    let filter = parse::filter(compiler, &source)?;
    Translator::new(compiler, &source, true).condition(&filter)
}

/// The result takes all its matches.
pub(in crate::expr) fn query(compiler: &mut Compiler, node: &Node) -> Option<Read> {
    let Some(text) = node.as_str() else {
        let message = format!("expected a JSONPath, found {}", node.describe());
        return compiler.refuse(node.span, message, parse::QUERY_FORM);
    };
    let source = compiler.scalar(text, node.span);
    let query = parse::query(compiler, &source)?;
    Translator::new(compiler, &source, false).selection(true, &query.segments)
}

struct Translator<'a, 'c> {
    compiler: &'a mut Compiler<'c>,
    source: &'a Scalar<'a>,
    /// The places of the paths still to come. Paths are visited in the order in which they are written.
    ranges: std::vec::IntoIter<Range<usize>>,
    /// The calls of helpers still to come, for each of which the parser has seen a path.
    calls: Vec<Site>,
    /// For each filter that is open, the path of its `@` if there is one.
    filters: Vec<Option<Path>>,
    is_test: bool,
}

impl<'a, 'c> Translator<'a, 'c> {
    fn new(compiler: &'a mut Compiler<'c>, source: &'a Scalar<'a>, is_test: bool) -> Self {
        let (rest, calls) = calls::cut_out(source.text);
        let ranges = parse::path_ranges(&rest).into_iter();
        Translator { compiler, source, ranges, calls, filters: Vec::new(), is_test }
    }

    /// Consumes the next path, if it stands in for a call.
    fn take_call(&mut self) -> Option<Site> {
        let next = self.ranges.as_slice().first()?;
        let site = self.calls.remove(self.calls.iter().position(|site| site.name.start == next.start)?);
        self.ranges.next();
        Some(site)
    }

    fn call(&mut self, Site { name, arguments, end }: Site) -> Option<Expr> {
        let (span, name) = (self.source.part(name.clone()), &self.source.text[name]);
        let Some(helper) = helpers::find(name) else {
            let help = suggest(name, helpers::all().map(|helper| helper.name)).filter(|_| name != "in");
            let help = help.unwrap_or(FUNCTIONS.into());
            return self.compiler.refuse(span, format!("unknown function `{name}`"), help);
        };
        if self.source.text[end..].trim_start().starts_with(['.', '[']) {
            return self.refuse("a path cannot go on after a function", "write `lookup(f(…), 'key')`");
        }
        let arguments = arguments.into_iter().map(|range| self.helper_argument(range)).collect();
        Expr::call(self.compiler, helper, arguments, span)
    }

    fn helper_argument(&mut self, range: Range<usize>) -> Option<Expr> {
        let source = &self.source.slice(range);
        let parsed = parse::argument(self.compiler, source)?;
        let mut inner = Translator {
            filters: self.filters.clone(),
            ..Translator::new(self.compiler, source, self.is_test)
        };
        Some(match inner.value(&parsed)? {
            plain @ (Expr::Literal(_) | Expr::Call(_)) => plain,
            other => Expr::Named(other.into(), source.text.trim().into()),
        })
    }

    /// Compiles whatever can stand between a function's parentheses.
    fn value(&mut self, argument: &FnArg) -> Option<Expr> {
        let test = match argument {
            FnArg::Literal(literal) => return Some(constant(literal)),
            FnArg::Filter(filter) => return self.condition(filter),
            FnArg::Test(test) => test,
        };
        if let parsed::Test::Function(function) = &**test {
            return match **function {
                TestFunction::Match(..) | TestFunction::Search(..) => self.test(test),
                _ => self.function(function),
            };
        }
        if let Some(site) = self.take_call() {
            return self.call(site);
        }
        let read = self.nodes(argument)?;
        let take = if read.is_singular() { Take::Only } else { Take::All };
        Some(read.taking(take))
    }

    fn refuse<T>(&mut self, message: impl Into<String>, help: &str) -> Option<T> {
        self.compiler.refuse(self.source.span, message, help)
    }

    fn next_path(&mut self) -> (String, Span) {
        let range = self.ranges.next().unwrap_or(0..self.source.text.len());
        (self.source.text[range.clone()].to_owned(), self.source.part(range))
    }

    fn condition(&mut self, filter: &Filter) -> Option<Expr> {
        let mut each = |filters: &[Filter]| all(filters.iter().map(|filter| self.condition(filter)));
        let (condition, negated) = match filter {
            Filter::Or(filters) => (Expr::Any(each(filters)?), false),
            Filter::And(filters) => (Expr::All(each(filters)?), false),
            Filter::Atom(FilterAtom::Comparison(comparison)) => (self.comparison(comparison)?, false),
            Filter::Atom(FilterAtom::Filter { expr, not }) => (self.condition(expr)?, *not),
            Filter::Atom(FilterAtom::Test { expr, not }) => (self.test(expr)?, *not),
        };
        Some(if negated { Expr::Not(condition.into()) } else { condition })
    }

    fn test(&mut self, test: &parsed::Test) -> Option<Expr> {
        if !matches!(test, parsed::Test::Function(_))
            && let Some(site) = self.take_call()
        {
            return self.call(site).map(|call| Expr::Truth(Truth::Test, call.into()));
        }
        let selection = match test {
            parsed::Test::AbsQuery(query) => self.selection(true, &query.segments)?,
            parsed::Test::RelQuery(segments) => self.selection(false, segments)?,
            parsed::Test::Function(function) => {
                return match &**function {
                    TestFunction::Match(subject, pattern) => self.matches(subject, pattern, Dialect::Match),
                    TestFunction::Search(subject, pattern) => self.matches(subject, pattern, Dialect::Search),
                    _ => self.refuse(
                        "this function gives a value, not a test",
                        "compare it, as in `length(…) > 0`",
                    ),
                };
            }
        };
        self.compiler.skim(selection.source.as_ref(), Depth::Presence);
        if self.filters.is_empty() {
            // What a filter has chosen counts as true, even if it is `false`.
            let last = selection.steps.last().map(|step| step.selectors.as_slice());
            let truth =
                if matches!(last, Some([Selector::Filter(_)])) { Truth::Presence } else { Truth::Test };
            return Some(selection.taking(Take::Any(truth)));
        }
        if let Some(path) = &selection.source {
            if matches!(path.root, Root::Deleting | Root::Ready) && path.segments.is_empty() {
                let message = "inside `[?…]` a bare path tests for presence, so `false` passes too";
                return self.compiler.refuse(
                    path.span,
                    message,
                    format!("write `{} == true`", selection.text),
                );
            }
            self.compiler.pitfalls.presence_tests.push(path.clone());
        }
        Some(selection.taking(Take::Any(Truth::Presence)))
    }

    fn matches(&mut self, subject: &FnArg, pattern: &FnArg, dialect: Dialect) -> Option<Expr> {
        let (subject, pattern) = (self.argument(subject), self.argument(pattern)?);
        let compiled = match &pattern {
            // The RFC has a pattern that is no text match nothing.
            Expr::Literal(text) if text.is_string() => {
                Some(pattern::literal(self.compiler, text, dialect, self.source.span)?)
            }
            _ => None,
        };
        Some(Expr::Matches { operands: [subject?, pattern].into(), dialect, compiled })
    }

    fn comparison(&mut self, comparison: &Comparison) -> Option<Expr> {
        let (operator, mirrored) = match comparison {
            Comparison::Eq(..) => (Operator::Equal, Operator::Equal),
            Comparison::Ne(..) => (Operator::Unequal, Operator::Unequal),
            Comparison::Lt(..) => (Operator::Less, Operator::Greater),
            Comparison::Lte(..) => (Operator::LessOrEqual, Operator::GreaterOrEqual),
            Comparison::Gt(..) => (Operator::Greater, Operator::Less),
            Comparison::Gte(..) => (Operator::GreaterOrEqual, Operator::LessOrEqual),
        };
        let (left, right) = comparison.vals();
        if self.take_now(left) {
            let time = self.operand(right)?;
            return self.clock(operator, time);
        }
        let left = self.operand(left);
        if self.take_now(right) {
            return self.clock(mirrored, left?);
        }
        let (right, left) = (self.operand(right)?, left?);
        self.compiler.pitfalls.comparisons.push((self.source.span, [left.outline(), right.outline()]));
        Some(Expr::Compare(operator, [left, right].into()))
    }

    /// Consumes `$.now`, if that is what this is.
    fn take_now(&mut self, comparable: &Comparable) -> bool {
        let Comparable::SingularQuery(SingularQuery::Root(segments)) = comparable else { return false };
        let is_now = self.is_test
            && matches!(segments.as_slice(), [SingularQuerySegment::Name(name)] if name == Root::Now.name());
        if is_now {
            let (_, span) = self.next_path();
            self.compiler.reads.push(Path::new(Root::Now, Vec::new(), span));
        }
        is_now
    }

    fn clock(&mut self, operator: Operator, time: Expr) -> Option<Expr> {
        match &time {
            Expr::Call(_) => {}
            Expr::Read(read) if matches!(read.take, Take::Only) => {}
            Expr::Literal(Value::String(text)) if text.parse::<jiff::Timestamp>().is_ok() => {}
            _ => {
                return self.refuse(
                    "`$.now` is compared with what is not a time",
                    "write a time as '2030-01-02T03:04:05Z'",
                );
            }
        }
        Some(Expr::Clock(operator, time.into()))
    }

    fn operand(&mut self, comparable: &Comparable) -> Option<Expr> {
        let (absolute, segments) = match comparable {
            Comparable::Literal(literal) => return Some(constant(literal)),
            Comparable::Function(function) => return self.function(function),
            Comparable::SingularQuery(SingularQuery::Root(segments)) => (true, segments),
            Comparable::SingularQuery(SingularQuery::Current(segments)) => (false, segments),
        };
        if let Some(site) = self.take_call() {
            return self.call(site);
        }
        let segments = segments.iter().map(|segment| match segment {
            SingularQuerySegment::Name(name) => parsed::Segment::name(name),
            SingularQuerySegment::Index(index) => parsed::Segment::Selector(parsed::Selector::Index(*index)),
        });
        Some(self.selection(absolute, &segments.collect::<Vec<_>>())?.taking(Take::Only))
    }

    fn function(&mut self, function: &TestFunction) -> Option<Expr> {
        match function {
            TestFunction::Length(subject) => {
                let subject = self.argument(subject)?;
                if let Expr::Read(selection) = &subject
                    && matches!(selection.take, Take::Only)
                {
                    self.compiler.skim(selection.source.as_ref(), Depth::Length);
                }
                Some(Expr::Length(subject.into()))
            }
            TestFunction::Count(subject) => {
                let selection = self.nodes(subject)?;
                self.compiler.skim(selection.source.as_ref(), Depth::Presence);
                Some(selection.taking(Take::Count))
            }
            TestFunction::Value(subject) => Some(self.nodes(subject)?.taking(Take::Only)),
            _ => self.refuse("`match` and `search` are tests, not values", "use them alone, or after `!`"),
        }
    }

    /// Compiles an argument that must be one value.
    fn argument(&mut self, argument: &FnArg) -> Option<Expr> {
        match self.value(argument)? {
            Expr::Read(selection) if matches!(selection.take, Take::All) => self.refuse(
                format!("`{}` can match several values, and this function takes one", selection.text),
                "count matches with `count(…)`, or take the only one with `value(…)`",
            ),
            Expr::Read(read) if !matches!(read.take, Take::Any(_)) => Some(Expr::Read(read)),
            value @ (Expr::Literal(_) | Expr::Call(_) | Expr::Length(_)) => Some(value),
            _ => self.refuse("this function takes a value, not a test", "use the test alone"),
        }
    }

    /// Compiles an argument that must be a path.
    fn nodes(&mut self, argument: &FnArg) -> Option<Read> {
        let is_call = self.take_call().is_some();
        match if let (FnArg::Test(test), false) = (argument, is_call) { Some(&**test) } else { None } {
            Some(parsed::Test::AbsQuery(query)) => self.selection(true, &query.segments),
            Some(parsed::Test::RelQuery(segments)) => self.selection(false, segments),
            _ => self.refuse("this function takes a path", "write it as in `count($.parent.spec.ports[*])`"),
        }
    }

    fn selection(&mut self, absolute: bool, segments: &[parsed::Segment]) -> Option<Read> {
        let (text, span) = self.next_path();
        let (start, rest, base) = match (absolute, segments.split_first(), self.filters.last()) {
            (true, Some((parsed::Segment::Selector(parsed::Selector::Name(root)), rest)), _) => {
                let bare = Path::new(Root::of(root), Vec::new(), span);
                let path = bare.join(&outline(rest), span);
                let origin = self.compiler.origin(root).or_else(|| self.compiler.unknown_root(&path, ""));
                let origin = origin.filter(|origin| {
                    self.compiler.mention_path(Some(*origin), &path);
                    self.compiler.read(*origin, &path, |key| format!("['{key}']")).is_some()
                });
                let Some(origin) = origin else {
                    // Its filters are still compiled, for their own mistakes and to keep the places in step.
                    self.steps(rest, |_, _| None);
                    return None;
                };
                (Some((origin, path)), rest, Some(bare))
            }
            (true, ..) => {
                return self.compiler.refuse(
                    span,
                    "a name must follow `$`",
                    "write `$.parent`, `$.vars.NAME` or the like",
                );
            }
            (false, _, Some(current)) => (None, segments, current.clone()),
            (false, _, None) => {
                return self.compiler.refuse(
                    span,
                    "`@` is outside any `[?…]`",
                    "start at a name, as in `$.self` or `$.item`",
                );
            }
        };
        let origin = start.as_ref().map(|(origin, _)| *origin);
        let source_of = |compiler: &Compiler, segments: &[parsed::Segment]| {
            let path = base.as_ref()?.join(&outline(segments), span);
            origin.map_or(Some(path.clone()), |origin| compiler.source(origin, &path))
        };
        let source = source_of(self.compiler, rest);
        if start.is_none() {
            self.compiler.reads.extend(source.clone());
            self.compiler.mention(|| Mention::Path {
                path: Path::new(Root::of("@"), outline(rest), span),
                base: base.clone().map_or(Outline::Unknown, Outline::Path),
                local: None,
                in_reach: Vec::new(),
                is_in_bare_block: false,
            });
        }
        let flows = start.as_ref().and_then(|(origin, path)| self.compiler.flows(*origin, path));
        Some(Read { start, steps: self.steps(rest, source_of)?, take: Take::All, source, flows, text })
    }

    /// `source_of` gives the path that some of the segments lead to.
    fn steps(
        &mut self,
        segments: &[parsed::Segment],
        source_of: impl Fn(&Compiler, &[parsed::Segment]) -> Option<Path>,
    ) -> Option<Vec<PathStep>> {
        let mut steps = Vec::new();
        for (at, segment) in segments.iter().enumerate() {
            let selectors = selectors(segment).iter().map(|selector| {
                Some(match selector {
                    parsed::Selector::Name(key) => Selector::Key(key.clone()),
                    parsed::Selector::Index(index) => Selector::Index(*index),
                    parsed::Selector::Wildcard => Selector::Wildcard,
                    &parsed::Selector::Slice(start, end, step) => {
                        Selector::Slice { start, end, step: step.unwrap_or(1) }
                    }
                    parsed::Selector::Filter(filter) => {
                        self.filters.push(source_of(self.compiler, &segments[..=at]));
                        let condition = self.condition(filter);
                        self.filters.pop();
                        Selector::Filter(condition?)
                    }
                })
            });
            let descends = matches!(segment, parsed::Segment::Descendant(_));
            steps.push(selectors.collect::<Option<_>>().map(|selectors| PathStep { descends, selectors }));
        }
        steps.into_iter().collect()
    }
}

fn selectors(segment: &parsed::Segment) -> &[parsed::Selector] {
    match segment {
        parsed::Segment::Descendant(inner) => selectors(inner),
        parsed::Segment::Selector(selector) => std::slice::from_ref(selector),
        parsed::Segment::Selectors(selectors) => selectors,
    }
}

fn outline(segments: &[parsed::Segment]) -> Vec<Segment> {
    let outline = segments.iter().map(|segment| match segment {
        parsed::Segment::Descendant(_) => Segment::Unknown,
        parsed::Segment::Selector(parsed::Selector::Name(key)) => Segment::Key(key.clone()),
        parsed::Segment::Selector(parsed::Selector::Index(index)) => Segment::Index(*index),
        _ => Segment::Any,
    });
    outline.collect()
}

fn constant(literal: &Literal) -> Expr {
    Expr::Literal(match literal {
        Literal::Int(integer) => (*integer).into(),
        Literal::Float(float) => (*float).into(),
        Literal::String(text) => text.as_str().into(),
        Literal::Bool(flag) => (*flag).into(),
        Literal::Null => Value::Null,
    })
}
