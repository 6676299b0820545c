//! Checks a call of a helper, in whichever language it is written.

use std::borrow::Cow;

use jiff::Timestamp;
use serde_json::Value;

use crate::expr::compiler::Compiler;
use crate::expr::helpers::{Arguments, Body, Helper};
use crate::expr::ir::{Call, Expr};
use crate::expr::pattern::{self, Dialect};
use crate::expr::{Depth, Mention, Path, Root};
use crate::yaml::Span;

/// A time that every cron schedule in use has struck before.
const SAMPLE_TIME: Timestamp = Timestamp::constant(4_000_000_000, 0);

impl Expr {
    /// An argument that has a mistake is `None`.
    pub(super) fn call(
        compiler: &mut Compiler,
        helper: &'static Helper,
        arguments: Vec<Option<Expr>>,
        span: Span,
    ) -> Option<Expr> {
        let (name, count) = (helper.name, arguments.len());
        compiler.mention(|| Mention::Helper(span, name));
        if let Some(expected) = helper.wrong_count(count) {
            return compiler.refuse(span, format!("`{name}` takes {expected}, not {count}"), helper.cure());
        }
        let draws = matches!(helper.body, Body::Random | Body::Generator(_));
        if draws || matches!(helper.body, Body::Now) {
            compiler.require_once(name, draws, span)?;
        }
        if matches!(helper.body, Body::Schedule(_)) {
            compiler.reads.push(Path::new(Root::Now, Vec::new(), span));
        }
        let arguments: Vec<Expr> = arguments.into_iter().collect::<Option<_>>()?;
        if is_swapped(helper, &arguments) {
            let message = format!("`{name}` takes its subject first, unlike in Helm");
            return compiler.refuse(span, message, helper.cure());
        }
        if let ("eq" | "ne" | "lt" | "le" | "gt" | "ge", [left, right]) = (name, arguments.as_slice()) {
            compiler.pitfalls.comparisons.push((span, [left.outline(), right.outline()]));
        }
        if let ("len", [subject]) = (name, arguments.as_slice()) {
            compiler.skim(subject.source(), Depth::Length);
        }
        let pattern = match (&helper.body, arguments.as_slice()) {
            (Body::Pattern(_), [_, Expr::Literal(text), ..]) => {
                Some(pattern::literal(compiler, text, Dialect::Helper, span)?)
            }
            (Body::Schedule(read), [Expr::Literal(text)]) => {
                match read(&Arguments::new(&[Cow::Borrowed(text)]), SAMPLE_TIME) {
                    Ok(_) => None,
                    Err(cause) => return compiler.refuse(span, format!("`{name}`: {cause}"), helper.cure()),
                }
            }
            _ => None,
        };
        Some(Expr::Call(Call { helper, arguments, pattern }.into()))
    }
}

/// Finds the calls whose arguments stand in Helm's order, with the subject last. Only one that could serve no purpose counts.
fn is_swapped(helper: &Helper, arguments: &[Expr]) -> bool {
    let [Expr::Literal(first), .., last] = arguments else { return false };
    if matches!(last, Expr::Literal(_)) {
        return false;
    }
    match (helper.name, first, arguments.get(1)) {
        (_, Value::Null, _) => false,
        ("default" | "ternary" | "required" | "trimPrefix" | "trimSuffix" | "split", ..) => true,
        ("join", Value::String(_), _) | ("indent" | "truncate", Value::Number(_), _) => true,
        ("replace", Value::String(text), Some(Expr::Literal(Value::String(old)))) => !text.contains(old),
        _ => false,
    }
}
