//! Turns the parser's tree into one whose roots, functions and patterns are all checked.

use std::ops::Range;

use jsonpath_rust::parser::model::{
    self as parsed, Comparable, Comparison, Filter, FilterAtom, FnArg, Literal, SingularQuery,
    SingularQuerySegment, TestFunction,
};
use serde_json::Value;

use super::calls::{self, Site};
use super::{Condition, Operand, Operator, PathStep, Selection, Selector, syntax};
use crate::expr::compiler::{Compiler, Located};
use crate::expr::handlebars::Expr;
use crate::expr::helpers;
use crate::expr::pattern::{self, Dialect};
use crate::expr::{Depth, Outline, Path, Returns, Root, Segment};
use crate::yaml::{Data, Node, Span, suggest};

const FUNCTIONS: &str = "the functions are `length`, `count`, `value`, `match`, `search` and the helpers of templates; \
                         to look in a list, write `contains($.list, 'x')`";

impl Condition {
    /// Returns `None` if the test has mistakes, which the compiler then holds.
    pub fn compile(compiler: &mut Compiler, node: &Node) -> Option<Condition> {
        let text = match &node.data {
            Data::Bool(fixed) => return Some(Condition::Fixed(*fixed)),
            Data::Text(text) => text,
            _ => {
                let message = format!("expected a test, found {}", node.describe());
                return compiler.refuse(node.span, message, syntax::TEST_FORM);
            }
        };
        if let Ok(fixed) = text.trim().parse() {
            return Some(Condition::Fixed(fixed));
        }
        let source = Located { text, span: node.span };
        let filter = syntax::filter(compiler, source)?;
        Translator::new(compiler, source, true).condition(&filter)
    }
}

impl Selection {
    /// Returns `None` if the path has mistakes, which the compiler then holds.
    pub fn compile(compiler: &mut Compiler, node: &Node) -> Option<Selection> {
        let Some(text) = node.as_str() else {
            let message = format!("expected a JSONPath, found {}", node.describe());
            return compiler.refuse(node.span, message, syntax::QUERY_FORM);
        };
        let source = Located { text, span: node.span };
        let query = syntax::query(compiler, source)?;
        Translator::new(compiler, source, false).selection(true, &query.segments)
    }
}

struct Translator<'a, 'c> {
    compiler: &'a mut Compiler<'c>,
    source: Located<'a>,
    /// The places of the paths still to come. Paths are visited in the order in which they are written.
    ranges: std::vec::IntoIter<Range<usize>>,
    /// The calls of helpers still to come, for each of which the parser has seen a path.
    calls: Vec<Site>,
    /// For each filter that is open, the path of its `@` if there is one.
    filters: Vec<Option<Path>>,
    is_test: bool,
}

impl<'a, 'c> Translator<'a, 'c> {
    fn new(compiler: &'a mut Compiler<'c>, source: Located<'a>, is_test: bool) -> Self {
        let (rest, calls) = calls::cut_out(source.text);
        let ranges = syntax::path_ranges(&rest).into_iter();
        Translator { compiler, source, ranges, calls, filters: Vec::new(), is_test }
    }

    /// Consumes the next path, if it stands in for a call.
    fn take_call(&mut self) -> Option<Site> {
        let next = self.ranges.as_slice().first()?;
        let site = self.calls.remove(self.calls.iter().position(|site| site.name.start == next.start)?);
        self.ranges.next();
        Some(site)
    }

    fn call(&mut self, Site { name, arguments, end }: Site) -> Option<Operand> {
        let (span, name) = (self.source.part(name.start, name.len()), &self.source.text[name]);
        let Some(helper) = helpers::find(name) else {
            let help = suggest(name, helpers::all().map(|helper| helper.name)).filter(|_| name != "in");
            let help = help.unwrap_or(FUNCTIONS.into());
            return self.compiler.refuse(span, format!("unknown function `{name}`"), help);
        };
        if self.source.text[end..].trim_start().starts_with(['.', '[']) {
            return self.refuse("a path cannot go on after a function", "write `lookup(f(…), 'key')`");
        }
        let arguments = arguments.into_iter().map(|range| self.helper_argument(range)).collect();
        Expr::call(self.compiler, helper, arguments, span).map(Operand::Call)
    }

    fn helper_argument(&mut self, range: Range<usize>) -> Option<Expr> {
        let source =
            Located { span: self.source.part(range.start, range.len()), text: &self.source.text[range] };
        let parsed = syntax::argument(self.compiler, source)?;
        let mut inner = Translator {
            filters: self.filters.clone(),
            ..Translator::new(self.compiler, source, self.is_test)
        };
        Some(match inner.value(&parsed)? {
            Operand::Literal(value) => Expr::Literal(value),
            Operand::Call(call) => call,
            operand => Expr::Operand(operand.into(), source.text.trim().into()),
        })
    }

    /// Compiles whatever can stand between a function's parentheses.
    fn value(&mut self, argument: &FnArg) -> Option<Operand> {
        let test = match argument {
            FnArg::Literal(literal) => return Some(constant(literal)),
            FnArg::Filter(filter) => return Some(Operand::Test(self.condition(filter)?.into())),
            FnArg::Test(test) => test,
        };
        if let parsed::Test::Function(function) = &**test {
            return match **function {
                TestFunction::Match(..) | TestFunction::Search(..) => {
                    Some(Operand::Test(self.test(test)?.into()))
                }
                _ => self.function(function),
            };
        }
        if let Some(site) = self.take_call() {
            return self.call(site);
        }
        let selection = Box::new(self.nodes(argument)?);
        Some(if selection.is_singular() { Operand::Only(selection) } else { Operand::All(selection) })
    }

    fn refuse<T>(&mut self, message: impl Into<String>, help: &str) -> Option<T> {
        self.compiler.refuse(self.source.span, message, help)
    }

    fn next_path(&mut self) -> (String, Span) {
        let range = self.ranges.next().unwrap_or(0..self.source.text.len());
        (self.source.text[range.clone()].to_owned(), self.source.part(range.start, range.len()))
    }

    fn condition(&mut self, filter: &Filter) -> Option<Condition> {
        let mut each = |filters: &[Filter]| {
            let conditions: Vec<_> = filters.iter().map(|filter| self.condition(filter)).collect();
            conditions.into_iter().collect::<Option<Vec<_>>>()
        };
        let (condition, negated) = match filter {
            Filter::Or(filters) => (Condition::Any(each(filters)?), false),
            Filter::And(filters) => (Condition::All(each(filters)?), false),
            Filter::Atom(FilterAtom::Comparison(comparison)) => (self.comparison(comparison)?, false),
            Filter::Atom(FilterAtom::Filter { expr, not }) => (self.condition(expr)?, *not),
            Filter::Atom(FilterAtom::Test { expr, not }) => (self.test(expr)?, *not),
        };
        Some(if negated { Condition::Not(condition.into()) } else { condition })
    }

    fn test(&mut self, test: &parsed::Test) -> Option<Condition> {
        if !matches!(test, parsed::Test::Function(_))
            && let Some(site) = self.take_call()
        {
            return self.call(site).map(Condition::Call);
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
            return Some(Condition::Truthy(selection));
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
        Some(Condition::Present(selection))
    }

    fn matches(&mut self, subject: &FnArg, pattern: &FnArg, dialect: Dialect) -> Option<Condition> {
        let (subject, pattern) = (self.argument(subject), self.argument(pattern)?);
        let compiled = match &pattern {
            // The RFC has a pattern that is no text match nothing.
            Operand::Literal(text) if text.is_string() => {
                Some(pattern::literal(self.compiler, text, dialect, self.source.span)?)
            }
            _ => None,
        };
        Some(Condition::Matches { subject: subject?, pattern, dialect, compiled })
    }

    fn comparison(&mut self, comparison: &Comparison) -> Option<Condition> {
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
        Some(Condition::Compare(left, operator, right))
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

    fn clock(&mut self, operator: Operator, time: Operand) -> Option<Condition> {
        match &time {
            Operand::Only(_) | Operand::Call(_) => {}
            Operand::Literal(Value::String(text)) if text.parse::<jiff::Timestamp>().is_ok() => {}
            _ => {
                return self.refuse(
                    "`$.now` is compared with what is not a time",
                    "write a time as '2030-01-02T03:04:05Z'",
                );
            }
        }
        Some(Condition::Clock(operator, time))
    }

    fn operand(&mut self, comparable: &Comparable) -> Option<Operand> {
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
        Some(Operand::Only(self.selection(absolute, &segments.collect::<Vec<_>>())?.into()))
    }

    fn function(&mut self, function: &TestFunction) -> Option<Operand> {
        match function {
            TestFunction::Length(subject) => {
                let subject = self.argument(subject)?;
                if let Operand::Only(selection) = &subject {
                    self.compiler.skim(selection.source.as_ref(), Depth::Length);
                }
                Some(Operand::Length(subject.into()))
            }
            TestFunction::Count(subject) => {
                let selection = self.nodes(subject)?;
                self.compiler.skim(selection.source.as_ref(), Depth::Presence);
                Some(Operand::Count(selection.into()))
            }
            TestFunction::Value(subject) => Some(Operand::Only(self.nodes(subject)?.into())),
            _ => self.refuse("`match` and `search` are tests, not values", "use them alone, or after `!`"),
        }
    }

    /// Compiles an argument that must be one value.
    fn argument(&mut self, argument: &FnArg) -> Option<Operand> {
        match self.value(argument)? {
            Operand::All(selection) => self.refuse(
                format!("`{}` can match several values, and this function takes one", selection.text),
                "count matches with `count(…)`, or take the only one with `value(…)`",
            ),
            Operand::Test(_) => self.refuse("this function takes a value, not a test", "use the test alone"),
            operand => Some(operand),
        }
    }

    /// Compiles an argument that must be a path.
    fn nodes(&mut self, argument: &FnArg) -> Option<Selection> {
        let is_call = self.take_call().is_some();
        match if let (FnArg::Test(test), false) = (argument, is_call) { Some(&**test) } else { None } {
            Some(parsed::Test::AbsQuery(query)) => self.selection(true, &query.segments),
            Some(parsed::Test::RelQuery(segments)) => self.selection(false, segments),
            _ => self.refuse("this function takes a path", "write it as in `count($.parent.spec.ports[*])`"),
        }
    }

    fn selection(&mut self, absolute: bool, segments: &[parsed::Segment]) -> Option<Selection> {
        let (text, span) = self.next_path();
        let (start, rest, base) = match (absolute, segments.split_first(), self.filters.last()) {
            (true, Some((parsed::Segment::Selector(parsed::Selector::Name(root)), rest)), _) => {
                let bare = Path::new(Root::of(root), Vec::new(), span);
                let path = bare.join(&outline(rest), span);
                let origin = self.compiler.origin(root).or_else(|| self.compiler.unknown_root(&path, ""));
                let origin = origin.filter(|origin| {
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
        }
        let flows = start.as_ref().map_or_else(Vec::new, |(origin, path)| self.compiler.flows(*origin, path));
        Some(Selection { start, steps: self.steps(rest, source_of)?, source, flows, text })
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

impl Operand {
    pub fn outline(&self) -> Outline {
        match self {
            Operand::Literal(value) => Outline::Literal(value.clone()),
            Operand::Only(selection) => selection.source.clone().map_or(Outline::Unknown, Outline::Path),
            Operand::Call(call) => call.outline(),
            Operand::All(selection) => selection.source.clone().map_or(Outline::Unknown, Outline::All),
            Operand::Test(_) => Outline::Call(Returns::Boolean, Vec::new()),
            Operand::Count(_) | Operand::Length(_) => Outline::Call(Returns::Integer, Vec::new()),
        }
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

fn constant(literal: &Literal) -> Operand {
    Operand::Literal(match literal {
        Literal::Int(integer) => (*integer).into(),
        Literal::Float(float) => (*float).into(),
        Literal::String(text) => text.as_str().into(),
        Literal::Bool(flag) => (*flag).into(),
        Literal::Null => Value::Null,
    })
}
