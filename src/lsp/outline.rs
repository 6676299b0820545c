//! Lists the parts of a file: each document, its sections, and the steps, params, templates or cases in those.

use gen_lsp_types::SymbolKind;
use serde_json::{Value, json};

use super::positions::range_of;
use crate::expr::Section;
use crate::rule;
use crate::yaml::{self, Entry, Node, Source, Span};

pub fn of(source: &Source) -> Vec<Value> {
    // An editor refuses a symbol that has no name, or whose name lies outside it, as an alias's does.
    let symbol = |name: &str, kind: SymbolKind, at: Span, whole: Span, children: Vec<Value>| {
        let whole = Span { start: whole.start.min(at.start), end: whole.end.max(at.end) };
        let name = Some(name).filter(|name| !name.trim().is_empty()).unwrap_or("?");
        let [range, selected] = [whole, at].map(|span| range_of(&source.text, span));
        json!({"name": name, "kind": kind, "range": range, "selectionRange": selected, "children": children})
    };
    let of_entry =
        |entry: &Entry, kind, children| symbol(&entry.key, kind, entry.key_span, entry.value.span, children);
    let section = |entry: &Entry| {
        let kind = match entry.key.as_str() {
            "params" => Some(SymbolKind::Constant),
            "templates" => Some(SymbolKind::Function),
            "status" => Some(SymbolKind::Property),
            key => Section::ALL.iter().any(|section| section.key() == key).then_some(SymbolKind::Field),
        };
        let members =
            kind.into_iter().flat_map(|kind| entry.value.entries().iter().map(move |member| (member, kind)));
        of_entry(
            entry,
            SymbolKind::Namespace,
            members.map(|(member, kind)| of_entry(member, kind, Vec::new())).collect(),
        )
    };
    let case = |case: &Node| {
        let name = case.get("name")?;
        Some(symbol(name.as_str()?, SymbolKind::Method, name.span, case.span, Vec::new()))
    };
    let document = |document: &Node| {
        let name =
            document.get("metadata").and_then(|metadata| metadata.get("name")).or(document.get("kind"))?;
        let sections = document.get("spec").map_or(&[][..], Node::entries).iter().map(section);
        let cases = document.get("cases").map_or(&[][..], Node::items).iter().filter_map(case);
        Some(symbol(
            name.as_str()?,
            SymbolKind::Module,
            name.span,
            document.span,
            sections.chain(cases).collect(),
        ))
    };
    let documents =
        yaml::parse_around_mistakes(source).map(|repaired| repaired.documents).unwrap_or_default();
    documents.iter().flat_map(rule::unlisted).filter_map(document).collect()
}
