//! Each syntax calls its crate's parser, and lowers the result to [the common form](super::ir) with every name, helper and pattern
//! checked. Where it returns `None`, the compiler holds the mistakes.

mod call;
pub(super) mod cel;
pub(super) mod handlebars;
pub(super) mod jsonpath;

/// Collects the results, but goes on after a failure so that every mistake is reported.
fn all<T>(results: impl Iterator<Item = Option<T>>) -> Option<Vec<T>> {
    results.collect::<Vec<_>>().into_iter().collect()
}
