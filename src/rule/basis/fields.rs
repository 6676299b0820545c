//! Finds the part of a template that decides one field, for the orders that read no more than that.

use std::collections::BTreeSet;

use serde_json::json;

use super::{Basis, Linker, below, node_of};
use crate::expr::{Language, Path, Segment};
use crate::rule::reader::given;
use crate::rule::{Rule, StepId};
use crate::yaml::{Data, Entry, Node, Span};

/// Returns the basis of what a child's template puts at these paths, unless it puts nothing there.
pub fn of_fields(rule: &Rule, at: StepId, paths: &[&[Segment]]) -> Option<Basis> {
    let (step, spec) = (&rule.steps[at], given(&rule.document, "spec"));
    let template = below(node_of(rule, step), &["template"])?;
    let shared = |path: &&[Segment]| match path {
        [Segment::Key(outer), Segment::Key(key), rest @ ..]
            if outer == "metadata" && (key == "labels" || key == "annotations") =>
        {
            written_at(below(spec, &[key])?, rest)
        }
        _ => None,
    };
    let parts: Vec<&Node> =
        paths.iter().flat_map(|path| [written_at(template, path), shared(path)]).flatten().collect();
    let reads = rule.expressions_of(step).flat_map(|(_, expression)| expression.reads());
    let reads = reads.filter(|path| parts.iter().any(|part| contains(part, path))).collect();
    let texts: BTreeSet<String> = parts.iter().map(|part| part.to_value().to_string()).collect();
    (!parts.is_empty()).then(|| Linker::new(rule).basis(json!(texts), reads))
}

/// A library's template lies elsewhere than the place that uses it, so each node is asked by itself.
pub(super) fn contains(node: &Node, path: &Path) -> bool {
    let has = |span: Span| (span.start..span.end).contains(&path.span.start);
    match &node.data {
        Data::Map(entries) => entries.iter().any(|entry| has(entry.key_span) || contains(&entry.value, path)),
        Data::List(items) => items.iter().any(|item| contains(item, path)),
        _ => has(node.span),
    }
}

/// Returns the part of a template that decides what the written object has at this path, if any does.
pub(super) fn written_at<'n>(node: &'n Node, path: &[Segment]) -> Option<&'n Node> {
    let is_plain = |entry: &Entry| !Language::is_computed_key(&entry.key);
    match (&node.data, path) {
        (Data::Map(entries), [Segment::Key(key), rest @ ..]) if entries.iter().all(is_plain) => {
            written_at(node.get(key)?, rest)
        }
        _ => Some(node),
    }
}
