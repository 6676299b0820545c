//! Calls the `cel` crate's parser, within limits, and words its complaints.

use cel::common::ast::SourceInfo;
use cel::{Env, IdedExpr, ParseError};

use super::{LITERAL_CURE, scan};
use crate::expr::budget;
use crate::expr::compiler::Compiler;
use crate::yaml::Scalar;

/// Lowering and evaluation recurse too, so this bounds their use of the stack.
const MAX_DEPTH: u16 = 128;

pub(super) fn parse(compiler: &mut Compiler, source: &Scalar) -> Option<(IdedExpr, SourceInfo)> {
    if source.text.trim().is_empty() {
        return compiler.refuse(source.span, "this expression is empty", LITERAL_CURE);
    }
    compiler.spend(budget::of_cel(source.text), source.span)?;
    // With no macros, the parser leaves them as the calls that the author wrote.
    let parser = Env::default().parser().enable_ident_escape_syntax(true).max_recursion_depth(MAX_DEPTH);
    match parser.error_recovery_limit(1).parse_with_source_info(source.text) {
        Ok(parsed) => Some(parsed),
        Err(found) => refuse(compiler, source, found.errors.first()?),
    }
}

fn refuse<T>(compiler: &mut Compiler, source: &Scalar, error: &ParseError) -> Option<T> {
    let (code, [line, column]) =
        (source.text, [error.pos.0, error.pos.1].map(|at| at.max(1).unsigned_abs() - 1));
    let line_start: usize = code.split_inclusive('\n').take(line).map(str::len).sum();
    let at = code[line_start..].char_indices().nth(column).map_or(code.len(), |(at, _)| line_start + at);
    let (bare, rest) = (scan::blank_literals(code), code[at..].trim_end());
    let word = rest
        .split_whitespace()
        .next()
        .and_then(|word| word.get(..word.floor_char_boundary(20)))
        .unwrap_or_default();
    let (message, help) = match error.msg.split_once("reserved identifier: ") {
        _ if error.msg.contains("ecursion limit") => (
            format!("this expression nests more than {MAX_DEPTH} levels deep"),
            "move a part of it to `vars`",
        ),
        Some((_, name)) => (format!("`{name}` is a reserved word in CEL"), "choose another name"),
        _ if bare.contains("$.") => {
            ("this is JSONPath, and the language here is CEL".into(), "leave out `$.`")
        }
        _ if bare.contains("${") => {
            ("`${` cannot stand inside CEL".into(), "write the expression alone, and join strings with `+`")
        }
        _ if code.contains(['\u{2018}', '\u{2019}', '\u{201c}', '\u{201d}'])
            && !rest.starts_with(|first: char| first.is_ascii()) =>
        {
            ("CEL has no curly quotes".into(), "write `'` or `\"`")
        }
        _ if word.is_empty() => {
            ("this CEL ends too soon".into(), "close each bracket, and give each `?` its `:`")
        }
        _ if word.starts_with(['\'', '"']) => (
            format!("CEL cannot have `{word}` here"),
            "close the string, write `\\\\` for a backslash, and join strings with `+`",
        ),
        _ => (
            format!("CEL cannot have `{word}` here"),
            "write `==`, `&&`, `||` and `!` in a test, and `['a-b']` for a key that is no word; or write `${'${'}` for a literal `${`",
        ),
    };
    let span = if word.is_empty() {
        source.span
    } else {
        source.part(at..code.floor_char_boundary(at + word.len()))
    };
    compiler.refuse(span, message, help)
}
