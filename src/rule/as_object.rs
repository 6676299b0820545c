//! Keeps a rule's meaning on its way through kubectl and the API server.

use super::Rule;
use crate::expr::Language;
use crate::yaml::{self, Data, Diagnostic, Node, Source};

/// Client-side `kubectl apply` drops each key whose value is null, so this text says the same.
fn null(spec: Option<&Node>) -> String {
    Language::of(spec).embed("null")
}

/// Returns the document as its author meant it, whether it comes from a file or from `kubectl get`.
pub(super) fn normalise(document: &Node) -> Node {
    let mut document = document.clone();
    let is_stored = document.get("metadata").is_some_and(|metadata| metadata.get("uid").is_some());
    if let (true, Data::Map(entries)) = (is_stored, &mut document.data) {
        entries.retain(|entry| entry.key != "status");
        for metadata in entries.iter_mut().filter(|entry| entry.key == "metadata") {
            if let Data::Map(fields) = &mut metadata.value.data {
                fields.retain(|field| field.key == "name");
            }
        }
    }
    let null = null(document.get("spec"));
    read_nulls(&mut document, &null);
    document
}

fn read_nulls(node: &mut Node, null: &str) {
    // A saved rule holds its libraries' templates, in which the text may be data.
    let is_tree = |key: &str| key != "$raw" && key != "$use";
    match &mut node.data {
        Data::Text(text) if text == null => node.data = Data::Null,
        Data::List(items) => items.iter_mut().for_each(|item| read_nulls(item, null)),
        Data::Map(entries) => {
            entries
                .iter_mut()
                .filter(|entry| is_tree(&entry.key))
                .for_each(|entry| read_nulls(&mut entry.value, null));
        }
        _ => {}
    }
}

/// Finds what `kubectl apply` would change in rules of one file. None of it is a mistake in a file.
pub fn changed_by_kubectl(source: &Source, rules: &[&Rule]) -> Vec<Diagnostic> {
    let (Ok(ours), Ok(theirs)) = (yaml::parse(source), yaml::parse_as_kubectl(source)) else {
        return Vec::new();
    };
    let mut found = Vec::new();
    for rule in rules {
        let [ours, theirs] = [&ours, &theirs].map(|documents| {
            documents.iter().find_map(|document| document.twin_of(&rule.document)?.get("spec"))
        });
        ours.zip(theirs)
            .into_iter()
            .for_each(|(ours, theirs)| compare(ours, theirs, &null(Some(ours)), &mut found));
    }
    found.sort_by_key(|change| change.span);
    found.dedup_by_key(|change| change.span);
    found.truncate(super::MAX_MISTAKES);
    found
}

fn compare(ours: &Node, theirs: &Node, null: &str, found: &mut Vec<Diagnostic>) {
    let boolean = |span, word: &str| {
        Diagnostic::new(span, format!("`kubectl apply` would read `{word}` as a boolean"))
            .help("put it in quotes")
    };
    match (&ours.data, &theirs.data) {
        (Data::Text(word), Data::Bool(_)) => found.push(boolean(ours.span, word)),
        (Data::List(ours), Data::List(theirs)) => {
            ours.iter().zip(theirs).for_each(|(ours, theirs)| compare(ours, theirs, null, found));
        }
        (Data::Map(ours), Data::Map(theirs)) => {
            for (ours, theirs) in ours.iter().zip(theirs) {
                if ours.key != theirs.key && ["true", "false"].contains(&theirs.key.as_str()) {
                    found.push(boolean(ours.key_span, &ours.key));
                } else if ours.key != theirs.key {
                    let message =
                        format!("`kubectl apply` would store the key `{}` as `{}`", ours.key, theirs.key);
                    found.push(Diagnostic::new(ours.key_span, message).help("put it in quotes"));
                }
                if matches!(ours.value.data, Data::Null) {
                    let message = format!("`kubectl apply` would drop `{}`, since it is null", ours.key);
                    found.push(Diagnostic::new(ours.key_span, message).help(format!("write \"{null}\"")));
                }
                compare(&ours.value, &theirs.value, null, found);
            }
        }
        _ => {}
    }
}
