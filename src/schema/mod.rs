//! Checks compiled rules against the kinds that they touch, and against each other.
//!
//! A rule that fails here does not run, so only what is certain is reported: whatever a schema leaves open,
//! or a helper makes of a value, passes.

mod builtin;
mod catalog;
mod conflicts;
mod conform;
mod crd;
mod model;
mod openapi;
mod probe;
mod reads;
mod types;
mod writes;

pub use builtin::described_metadata;
pub use catalog::Catalog;
pub use conflicts::clashes;
pub use conform::{drop_unknown_fields, misfits};
pub use crd::{DEFINED_BY_LABEL, definition};
pub use model::Schema;
pub use types::{Locals, Types};

use crate::rule::Rule;
use crate::yaml::{Diagnostic, Node};

/// Returns every mistake that these schemas show in the rule, in file order.
pub fn check(rule: &Rule, catalog: &Catalog) -> Vec<Diagnostic> {
    let types = types::Types::new(rule, catalog);
    let mut mistakes = builtin::misnamed_kinds(rule, catalog);
    mistakes.extend(conform::check(rule));
    mistakes.extend(crd::check_status_paths(rule));
    mistakes.extend(reads::check(&types));
    mistakes.extend(writes::check(&types));
    mistakes.sort_by(|a, b| (a.span, &a.message).cmp(&(b.span, &b.message)));
    mistakes.dedup_by(|a, b| a.span == b.span && a.message == b.message);
    mistakes
}

/// Returns the mistakes in what a rule writes. To read a field that is gone only gives a missing value.
pub fn check_writes(rule: &Rule, catalog: &Catalog) -> Vec<Diagnostic> {
    writes::check(&types::Types::new(rule, catalog))
}

/// Returns what the rule's file has under these keys of `spec`.
fn in_spec<'a>(rule: &'a Rule, keys: &[&str]) -> Option<&'a Node> {
    keys.iter().try_fold(rule.document.get("spec")?, |node, key| node.get(key))
}
