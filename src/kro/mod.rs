//! Translates kro's ResourceGraphDefinitions into rules in CEL. No other module knows kro, but for CEL's function library.
//!
//! Each node of a rule keeps the place in the definition that it came from, so a mistake in the rule is shown in the definition.

mod draft;
mod expressions;
mod markers;
mod plural;
mod resources;
mod rule;
mod schema;
mod status;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use serde_json::Value;

use crate::rule::files::Problem;
use crate::rule::{Rule, compile_documents};
use crate::yaml::{self, Data, Diagnostic, Node, Source, Span};
use draft::Draft;

pub const KIND: &str = "ResourceGraphDefinition";

pub struct Imported {
    pub text: String,
    /// There is one if the definition could be translated.
    pub rule: Option<Arc<Rule>>,
    /// These tell what the rule's reader should know.
    pub notes: Vec<Diagnostic>,
    pub errors: Vec<Diagnostic>,
    /// This is the rule with the places of the definition.
    placed: Node,
}

pub fn is_definition(document: &Node) -> bool {
    document.get("kind").and_then(Node::as_str) == Some(KIND)
}

/// `crds` are the cluster's, which tell the plural that kro has really used, and the types of custom kinds' fields.
pub fn import(source: &Source, definition: &Node, crds: &[Value]) -> Imported {
    let mut imported = translate(source, definition, crds, &[]);
    // kro shows whatever a status reads. The rule must say so, or it would not load.
    let exposed = imported.rule.iter().flat_map(|rule| {
        let fields = rule.status.iter().flat_map(|status| &status.fields);
        fields
            .filter(|(_, tree)| rule.exposure(tree.flows(&[])).secret.is_some())
            .map(|(name, _)| name.clone())
    });
    let exposed = Vec::from_iter(exposed);
    if !exposed.is_empty() {
        imported = translate(source, definition, crds, &exposed);
    }
    imported
}

fn translate(source: &Source, definition: &Node, crds: &[Value], revealed: &[String]) -> Imported {
    let mut draft = Draft::default();
    let placed = rule::translate(&mut draft, definition, crds, revealed);
    let Draft { reader, mut notes, .. } = draft;
    notes.sort_by_key(|note| note.span);
    notes.dedup_by(|one, other| (one.span, &one.message) == (other.span, &other.message));
    let comment = |note: &Diagnostic| {
        let line = source.line_col(note.span.start).0;
        format!("# Line {line} of the definition: {}.\n", note.message.replace(char::is_control, " "))
    };
    let text = notes.iter().map(comment).chain([yaml::to_string_in_order(&placed)]).collect();
    let mut imported = Imported { text, rule: None, notes, errors: reader.errors, placed };
    if imported.errors.is_empty() {
        imported.compile(definition.span);
    }
    imported
}

impl Imported {
    /// Reads the text back, so that what is checked is what the user gets.
    fn compile(&mut self, whole: Span) {
        let source = Arc::new(Source { name: String::new(), text: self.text.clone() });
        let loaded = match yaml::parse(&source) {
            Ok(documents) => compile_documents(&source, &documents, &[], &[], false),
            Err(mistake) => return self.errors.push(Diagnostic { span: whole, ..mistake }),
        };
        self.rule = loaded.rules.into_iter().chain(loaded.drafts).next();
        let mistakes = loaded.problems.into_iter().map(|problem| match problem {
            Problem::At(_, mistake) => mistake,
            Problem::File { message, .. } => Diagnostic::new(Span::default(), message),
        });
        self.refuse(mistakes.collect());
    }

    /// Takes mistakes that were found in the rule as errors in the definition.
    pub fn refuse(&mut self, mistakes: Vec<Diagnostic>) {
        for mistake in mistakes {
            let printed = self.rule.as_ref().map(|rule| &rule.document);
            let span =
                printed.map_or(self.placed.span, |printed| origin(printed, &self.placed, mistake.span.start));
            self.errors.push(Diagnostic { span, ..mistake });
        }
        self.errors.dedup_by(|one, other| (one.span, &one.message) == (other.span, &other.message));
    }
}

/// Returns the place in `placed` of the innermost part that holds this offset in `printed`, which has the same shape.
fn origin(printed: &Node, placed: &Node, offset: usize) -> Span {
    let has_begun = |span: Span| span.start <= offset;
    let inner = match &printed.data {
        Data::List(items) => {
            let found = items.iter().zip(placed.items()).rfind(|(item, _)| has_begun(item.span));
            found.map(|(printed, placed)| origin(printed, placed, offset))
        }
        _ => {
            printed.entries().iter().zip(placed.entries()).rfind(|(entry, _)| has_begun(entry.key_span)).map(
                |(printed, placed)| match offset < printed.key_span.end {
                    true => placed.key_span,
                    false => origin(&printed.value, &placed.value, offset),
                },
            )
        }
    };
    inner.unwrap_or(placed.span)
}
