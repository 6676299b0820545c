//! Finds the calls whose arguments stand in Helm's order, with the subject last.

use serde_json::Value;

use super::Expr;
use crate::expr::helpers::Helper;

/// Only a call that could serve no purpose as it stands counts.
pub(super) fn is_swapped(helper: &Helper, arguments: &[Expr]) -> bool {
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
