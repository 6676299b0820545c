//! Compiles a check's `assert`, a list of assertions of which the first to fail gives the check's failure.
//!
//! The list is rewritten as a tree whose items are the failures, so loops, local names and libraries work in it as they do
//! in any other.

use super::format::ASSERTION;
use super::reader::{Reader, given};
use crate::expr::{Context, Language, Root, Tree};
use crate::yaml::{Data, Entry, Node};

/// These keys of an assertion are the directives of the same meaning.
const DIRECTIVES: [(&str, &str); 4] = [("each", "$each"), ("as", "$as"), ("let", "$let"), ("when", "$if")];

pub(super) fn compile(reader: &mut Reader, step: &Node, locals: &[Root]) -> Option<Tree> {
    let failures = list(reader, given(step, "assert")?, None);
    reader.tree(Some(&failures), Context { locals, ..Context::default() })
}

fn entry(key: &str, value: Node) -> Entry {
    Entry { key: key.into(), key_span: value.span, value }
}

/// A library's template sees none of its user's local names.
fn is_fixed(reason: &Node) -> bool {
    reason.as_str().is_some_and(|text| !Language::may_be_template(text))
}

/// `reason` is that of the nearest assertion around the list which has one.
fn list(reader: &mut Reader, node: &Node, reason: Option<&Node>) -> Node {
    let items = reader.list(Some(node)).iter().map(|item| assertion(reader, item, reason));
    Node { span: node.span, data: Data::List(items.collect()) }
}

fn assertion(reader: &mut Reader, node: &Node, reason: Option<&Node>) -> Node {
    let map = |entries| Node { span: node.span, data: Data::Map(entries) };
    let nothing = Node { span: node.span, data: Data::Null };
    reader.keys(node, ASSERTION);
    let reason = given(node, "reason").or(reason);
    let bodies = ["require", "assert", "$use"].map(|key| given(node, key));
    let has_body = bodies.iter().flatten().count() == 1;
    let body = match bodies {
        [Some(require), None, None] => {
            let test = entry("test", map(vec![entry("$raw", require.clone())]));
            let wording = [("reason", reason), ("message", given(node, "message"))];
            let wording = wording.into_iter().filter_map(|(key, text)| Some(entry(key, text?.clone())));
            let failure = map(wording.chain([test]).collect());
            map(vec![entry("$if", require.clone()), entry("$value", nothing), entry("$else", failure)])
        }
        [None, Some(inner), None] => list(reader, inner, reason),
        // The linker has reported a template that it could not put here.
        [None, None, Some(used)] => given(used, "template").map_or(nothing, |template| {
            let failures =
                entry("template", list(reader, template, reason.filter(|reason| is_fixed(reason))));
            let language = used.entries().iter().filter(|entry| entry.key == "language").cloned();
            let linked = entry("$use", map([failures].into_iter().chain(language).collect()));
            map([linked]
                .into_iter()
                .chain(node.entries().iter().find(|entry| entry.key == "$with").cloned())
                .collect())
        }),
        _ => {
            if node.entries().iter().all(|entry| ASSERTION.iter().any(|key| key.name == entry.key)) {
                let help =
                    "write `require` with a test, `assert` with a list of further assertions, or `$use`";
                reader.error(
                    node.span,
                    "an assertion needs exactly one of `require`, `assert` and `$use`",
                    help,
                );
            }
            nothing
        }
    };
    for (key, needs, help) in [
        ("message", "require", "give each assertion inside its own"),
        ("as", "each", "add `each`, or remove `as`"),
        ("$with", "$use", "add `$use`, or remove `$with`"),
    ] {
        if let Some(stray) = given(node, key).filter(|_| has_body && given(node, needs).is_none()) {
            reader.error(stray.span, format!("`{key}` needs `{needs}` beside it"), help);
        }
    }
    let directives = DIRECTIVES.into_iter().filter(|(key, _)| *key != "as" || given(node, "each").is_some());
    let mut entries: Vec<_> =
        directives.filter_map(|(key, directive)| Some(entry(directive, given(node, key)?.clone()))).collect();
    if entries.is_empty() {
        return body;
    }
    entries.push(entry("$value", body));
    map(entries)
}
