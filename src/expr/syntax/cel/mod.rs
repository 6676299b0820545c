//! Lowers CEL, which stands between `${` and `}` in a string, and bare in a test or a query.

mod calls;
mod names;
mod parse;
pub mod scan;

use cel::IdedExpr;
use cel::common::ast::{EntryExpr, Expr as Parsed, LiteralValue, SourceInfo};
use serde_json::Value;

use super::all;
use crate::expr::compiler::Compiler;
use crate::expr::ir::{Expr, Piece};
use crate::expr::term::{Element, Ending, Term};
use crate::expr::{Path, Root, Segment};
use crate::yaml::{Data, Node, Scalar, Span};
pub use calls::{MACROS, binds_variables};

const LITERAL_CURE: &str =
    "if this is meant for another program, put the value under `$raw`, or write `${'${'}` for a literal `${`";

/// Exactly one `${…}` keeps its value's type, and anything else is text.
pub(in crate::expr) fn template(compiler: &mut Compiler, text: &str, span: Span) -> Option<Expr> {
    compiler.spend(text.len() / 64, span)?;
    if !text.contains("${") && !text.contains("{{") {
        return Some(Expr::Text(vec![Piece::Raw(text.into())]));
    }
    let (source, (found, unclosed)) = (compiler.scalar(text, span), scan::expressions(text));
    if let Some(start) = unclosed {
        let help = format!("close it with `}}`; {LITERAL_CURE}");
        return compiler.refuse(source.part(start - 2..start), "this `${` is never closed", help);
    }
    let (mut pieces, mut done) = (Vec::new(), 0);
    for code in found {
        pieces.extend(raw(compiler, &source.slice(done..code.start - 2)));
        done = code.end + 1;
        pieces
            .push(checked(compiler, &source.slice(code), false).map(|term| Piece::Insert(Expr::typed(term))));
    }
    pieces.extend(raw(compiler, &source.slice(done..text.len())));
    Some(match <[Piece; 1]>::try_from(all(pieces.into_iter())?) {
        Ok([Piece::Insert(expr)]) => expr,
        Ok(only) => Expr::Text(only.into()),
        Err(pieces) => Expr::Text(pieces),
    })
}

/// Finds what can only be Handlebars for a rule, and would be written out as it stands.
pub fn stray_handlebars(text: &str) -> Option<usize> {
    let starts_path = |rest: &str| {
        let name = rest.trim_start().split_once('.').map(|(name, _)| name).filter(|name| name.len() < 16);
        name.is_some_and(|name| Root::of(name).is_global())
    };
    text.match_indices("{{")
        .map(|(at, _)| at)
        .find(|at| starts_path(&text[at + 2..text.ceil_char_boundary(at + 32)]))
}

fn raw(compiler: &mut Compiler, source: &Scalar) -> Option<Option<Piece>> {
    Some(match stray_handlebars(source.text) {
        _ if source.text.is_empty() => return None,
        Some(at) => compiler.refuse(
            source.part(at..at + 2),
            "this is Handlebars, and the language here is CEL",
            "write `${…}`; if this is meant for another program, put the value under `$raw`",
        ),
        None => Some(Piece::Raw(source.text.into())),
    })
}

/// A test may also stand between `${` and `}`, as it does in kro.
fn bare(compiler: &mut Compiler, node: &Node, is_test: bool) -> Option<Term> {
    let Data::Text(text) = &node.data else {
        let message = format!("expected CEL, found {}", node.describe());
        return compiler.refuse(
            node.span,
            message,
            "write an expression, and quote it if it starts with `[`, `{` or `!`",
        );
    };
    let code = scan::standalone(text.trim_end()).unwrap_or(0..text.len());
    checked(compiler, &compiler.scalar(text, node.span).slice(code), is_test)
}

pub(in crate::expr) fn test(compiler: &mut Compiler, node: &Node) -> Option<Expr> {
    if let Data::Bool(fixed) = node.data {
        return Some(Expr::Literal(fixed.into()));
    }
    let term = bare(compiler, node, true)?;
    compiler.pitfalls.tests.push((node.span, term.outline()));
    Some(Expr::TypedTest(term.into()))
}

/// A list stands for its elements. The path of what it finds becomes the first read.
pub(in crate::expr) fn query(compiler: &mut Compiler, node: &Node) -> Option<Expr> {
    let term = bare(compiler, node, false)?;
    let is_one = |path: &&Path| matches!(path.segments.last(), Some(Segment::Index(_) | Segment::Any));
    let own = if let Term::Chain(chain) = &term { chain.path().filter(is_one).cloned() } else { None };
    compiler.reads.splice(..0, own.or_else(|| term.elements()));
    Some(Expr::typed(term))
}

fn checked(compiler: &mut Compiler, source: &Scalar, is_test: bool) -> Option<Term> {
    let before = compiler.diagnostics.len();
    lower(compiler, source, is_test, 0).filter(|_| compiler.diagnostics.len() == before)
}

/// Each part that has a mistake is reported, and fails if it is evaluated. So many of the innermost bindings are
/// `variables`, whose values its caller will give.
pub(in crate::expr) fn lower(
    compiler: &mut Compiler,
    source: &Scalar,
    is_test: bool,
    variables: usize,
) -> Option<Term> {
    let (parsed, places) = parse::parse(compiler, source)?;
    Some(Translator { compiler, source, places: &places, is_test, loops: variables }.term(&parsed))
}

struct Translator<'a, 'c> {
    compiler: &'a mut Compiler<'c>,
    source: &'a Scalar<'a>,
    places: &'a SourceInfo,
    is_test: bool,
    /// So many of the innermost bindings are variables of this expression.
    loops: usize,
}

impl Translator<'_, '_> {
    /// Returns where a node's own token starts. That of a call is its parenthesis, and that of a field its dot.
    fn offset(&self, parsed: &IdedExpr) -> usize {
        let start = self.places.offset_for(parsed.id).map_or(0, |(start, _)| start as usize);
        self.source.text.floor_char_boundary(start)
    }

    fn span(&self, start: usize, length: usize) -> Span {
        self.source.part(start..self.source.text.floor_char_boundary(start + length))
    }

    fn refuse(&mut self, span: Span, message: impl Into<String>, help: impl Into<String>) -> Term {
        self.compiler.refuse(span, message, help).unwrap_or(Term::Broken)
    }

    fn term(&mut self, parsed: &IdedExpr) -> Term {
        match &parsed.expr {
            _ if names::is_chain(parsed) => self.chain(parsed, Ending::Value),
            Parsed::Call(call) => self.call(parsed, call),
            Parsed::Literal(literal) => constant(literal),
            Parsed::List(list) => {
                let item = |(at, item)| Element {
                    value: self.term(item),
                    is_optional: list.optional_indices.binary_search(&at).is_ok(),
                };
                Term::List(list.elements.iter().enumerate().map(item).collect())
            }
            Parsed::Map(map) => {
                let entries = map.entries.iter().filter_map(|entry| match &entry.expr {
                    EntryExpr::MapEntry(entry) => Some((
                        self.term(&entry.key),
                        Element { value: self.term(&entry.value), is_optional: entry.optional },
                    )),
                    EntryExpr::StructField(_) => None,
                });
                Term::Map(entries.collect())
            }
            _ => self.refuse(
                self.span(self.offset(parsed), 1),
                "a rule has no message types",
                "write a map, as in `{'a': 1}`",
            ),
        }
    }
}

fn constant(literal: &LiteralValue) -> Term {
    match literal {
        LiteralValue::Null => Term::Literal(Value::Null),
        LiteralValue::Boolean(flag) => Term::Literal((*flag.inner()).into()),
        LiteralValue::Int(number) => Term::Literal((*number.inner()).into()),
        LiteralValue::Double(number) => Term::Literal((*number.inner()).into()),
        LiteralValue::String(text) => Term::Literal(text.inner().into()),
        LiteralValue::UInt(number) => Term::Uint(*number.inner()),
        LiteralValue::Bytes(bytes) => Term::Bytes(bytes.inner().into()),
    }
}
