//! Notices CEL in a rule that has not chosen it. That is no mistake, since a child may hold such text for another program.

use super::Rule;
use crate::expr::{Language, Root};
use crate::yaml::{Diagnostic, Node, Span};

impl Rule {
    pub fn stray_cel(&self) -> Option<Diagnostic> {
        let span = first_in(self.document.get("spec").filter(|_| self.language != Language::Cel)?)?;
        let note = Diagnostic::new(span, "this looks like CEL, and is written out as plain text");
        Some(note.help("add `language: cel` to the rule's `spec`; if the text is meant, put it under `$raw`"))
    }
}

fn first_in(node: &Node) -> Option<Span> {
    let starts_path = |code: &str| code.split_once('.').is_some_and(|(name, _)| Root::of(name).is_global());
    if node.as_str().is_some_and(|text| text.split("${").skip(1).any(starts_path)) {
        return Some(node.span);
    }
    // A library has a language of its own.
    let entries = node.entries().iter().filter(|entry| entry.key != "$raw" && entry.key != "$use");
    entries.map(|entry| &entry.value).chain(node.items()).find_map(first_in)
}
