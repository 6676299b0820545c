//! Compiles patches and deletes, the steps that act on an object which is not a child.

use std::collections::{BTreeMap, BTreeSet};

use super::basis::Basis;
use super::format::{PATCH, TARGET};
use super::reader::{Reader, given};
use super::steps::place;
use super::{Delete, Merge, Patch, Place, Reach, Rule, StepKind, Target};
use crate::expr::{Context, Language, Root};
use crate::object::patch::is_patchable;
use crate::object::{Kind, drawn};
use crate::yaml::{Data, Entry, Node, suggest};

fn target(reader: &mut Reader, step: &Node, locals: &[Root]) -> Option<Target> {
    let node = given(step, "target")?;
    if let Data::Map(_) = node.data {
        reader.keys(node, TARGET);
        let name = Context { locals, required: true, strings: true, ..Context::default() };
        let place = place(reader, step, node, given(node, "namespace"), locals);
        return Some(Target { place, name: Some(reader.tree(given(node, "name"), name)?) });
    }
    if node.as_str() != Some("parent") {
        let help = "write `parent`, or a map of `apiVersion`, `kind`, `name` and perhaps `namespace`";
        reader.error(node.span, "this is not a target", help);
    }
    for key in ["each", "namespaces"].into_iter().filter_map(|key| Some((key, given(step, key)?))) {
        let help = "remove it; inside `fields`, `$each` repeats";
        reader.error(key.1.span, format!("`{}` has no meaning with `target: parent`", key.0), help);
    }
    Some(Target {
        place: Place { kind: reader.parent_kind.clone()?, namespace: None, reach: Reach::Own },
        name: None,
    })
}

pub fn patch(reader: &mut Reader, node: &Node, locals: &[Root], with_self: &[Root]) -> Option<Patch> {
    let (target, fields) = (target(reader, node, locals)?, given(node, "fields")?);
    let inner = given(fields, "metadata").map_or(&[][..], Node::entries).iter().map(|entry| (true, entry));
    for (in_metadata, entry) in reader.entries(Some(fields)).iter().map(|entry| (false, entry)).chain(inner) {
        if !Language::is_computed_key(&entry.key) && !is_patchable(&entry.key, in_metadata) {
            let help = "`target` names the object. Its status, and all metadata but labels, annotations and finalizers, are its owner's";
            reader.error(entry.key_span, format!("a patch cannot set `{}`", entry.key), help);
        }
    }
    // Which fields take only strings depends on the kind, so the tree states it as a child's does.
    let (span, kind) = (fields.span, &target.place.kind);
    let entry = |key: &str, data| Entry { key: key.into(), key_span: span, value: Node { span, data } };
    let manifest = Data::Map(vec![
        entry("$merge", fields.data.clone()),
        entry("apiVersion", Data::Text(kind.api_version().into())),
        entry("kind", Data::Text(kind.name().into())),
    ]);
    let context = Context { locals: with_self, once: true, manifest: true, ..Context::default() };
    Some(Patch {
        fields: reader.tree(Some(&Node { span, data: manifest }), context)?,
        force: reader.flag(given(node, "force")).unwrap_or(false),
        keep: reader.choice(node, PATCH, "onDelete") == Some("keep"),
        replace_when: reader.test(given(node, "replaceWhen"), with_self),
        basis: Basis::default(),
        replacement: Basis::default(),
        settable: settable(fields, "", kind.is("", "Secret")),
        merge: merge(reader, node, fields, kind),
        reads_target: false,
        target,
    })
}

/// Adds the keys that are written in a tree, and tells whether a template or a directive may supply others.
fn gather_keys<'n>(node: &'n Node, keys: &mut Vec<&'n str>) -> bool {
    keys.extend(node.entries().iter().map(|entry| entry.key.as_str()));
    let inner: Vec<&Node> = match &node.data {
        Data::Text(text) => return (text.starts_with("{{") || text.starts_with("${")) && text.ends_with('}'),
        Data::List(items) => items.iter().collect(),
        _ => node.entries().iter().map(|entry| &entry.value).collect(),
    };
    let is_open = node
        .entries()
        .iter()
        .any(|entry| Language::may_be_template(&entry.key) || ["$first", "$all"].contains(&&*entry.key));
    inner.into_iter().filter(|node| gather_keys(node, keys)).count() > 0 || is_open
}

fn merge(reader: &mut Reader, step: &Node, fields: &Node, kind: &Kind) -> BTreeMap<String, Merge> {
    let (mut choices, mut written) = (BTreeMap::new(), Vec::new());
    let is_open = gather_keys(fields, &mut written);
    for Entry { key, key_span, value } in reader.entries(given(step, "merge")) {
        if let Some((_, name)) = key.rsplit_once('.') {
            reader.error(*key_span, "`merge` takes a field's name, not its path", format!("write `{name}`"));
        } else if !written.contains(&key.as_str())
            && (!is_open || suggest(key, written.iter().copied()).is_some())
        {
            reader.unknown(*key_span, "field of this patch", key, written.iter().copied());
        }
        let holds_marks = key == "metadata"
            || fields.get("metadata").is_some_and(|metadata| metadata.get(key).is_some())
                && written.iter().filter(|name| *name == key).count() == 1
            || kind.is("", "Secret") && ["data", "stringData"].contains(&key.as_str());
        if holds_marks && value.as_str() == Some("whole") {
            let help = "krule keeps its marks there, so remove this entry";
            reader.error(
                value.span,
                format!("a patch cannot replace the whole of its target's `{key}`"),
                help,
            );
        }
        match reader.literal(Some(value)) {
            Some("items") => _ = choices.insert(key.clone(), Merge::Items),
            Some("whole") => _ = choices.insert(key.clone(), Merge::Whole),
            other => {
                reader.unknown(value.span, "way to merge", other.unwrap_or_default(), ["items", "whole"])
            }
        }
    }
    choices
}

/// Notes which patches have their targets read.
pub fn link(rule: &mut Rule) {
    let read: BTreeSet<_> = rule.reads().into_iter().filter_map(|path| rule.step_of(path)).collect();
    for (at, step) in rule.steps.ids().zip(rule.steps.iter_mut()) {
        let reads_self = step.reads().iter().any(|path| path.root == Root::Subject);
        if let StepKind::Patch(patch) = &mut step.action {
            patch.reads_target = reads_self || read.contains(&at);
        }
    }
}

/// Lists a pointer to each part of the target, at or below `at`, that these fields can fill.
fn settable(fields: &Node, at: &str, is_secret: bool) -> Vec<String> {
    let here = |node: &Node| settable(node, at, is_secret);
    let of_entry = |Entry { key, value, .. }: &Entry| match (key.as_str(), &value.data) {
        ("$if" | "$let" | "$each" | "$as" | "$with", _) => Vec::new(),
        ("$merge" | "$cases", Data::List(parts)) => parts.iter().flat_map(here).collect(),
        ("$use", _) => value.get("template").map_or_else(|| vec![at.into()], here),
        ("$value" | "$else" | "$once" | "$merge", _) => here(value),
        _ if Language::is_computed_key(key) => vec![at.into()],
        ("stringData", _) if is_secret && at.is_empty() => settable(value, "/data", is_secret),
        _ => settable(value, &format!("{at}/{}", drawn::escape(key)), is_secret),
    };
    match &fields.data {
        Data::Map(entries) if !entries.is_empty() => entries.iter().flat_map(of_entry).collect(),
        _ => vec![at.into()],
    }
}

pub fn delete(reader: &mut Reader, node: &Node, locals: &[Root]) -> Option<Delete> {
    let protect = reader.flag(given(node, "protect"));
    Some(Delete { target: target(reader, node, locals)?, protect, basis: Basis::default() })
}
