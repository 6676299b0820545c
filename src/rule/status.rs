//! Compiles the parts of a rule that observe its steps: status, events and the finalizer.

use std::collections::BTreeMap;

use super::format::{CASE, CLEAN_UP, EVENT, FINALIZER, STATUS};
use super::reader::{Reader, given};
use super::{ConditionCase, Event, Finalizer, Status, steps};
use crate::expr::{Context, Query, Root, Segment};
use crate::object::Selector;
use crate::yaml::{Data, Node, suggest};

const IN_STATUS: &[Root] = &[Root::Ready, Root::Waiting, Root::Error];
const IN_MAPPED_CASE: &[Root] = &[Root::Ready, Root::Waiting, Root::Error, Root::Subject];
const IN_EVENTS: &[Root] = &[Root::Ready, Root::Waiting, Root::Error, Root::Wrote];

pub fn status(reader: &mut Reader, node: &Node) -> Status {
    reader.keys(node, STATUS);
    let mut status = Status::default();
    for entry in reader.entries(given(node, "fields")) {
        if entry.key == "conditions" && given(node, "conditions").is_some() {
            reader.error(
                entry.key_span,
                "the conditions are written twice",
                "keep `status.conditions` alone",
            );
        }
        let tree = reader.tree(Some(&entry.value), Context { locals: IN_STATUS, ..Context::default() });
        status.fields.extend(tree.map(|tree| (entry.key.clone(), tree)));
    }
    for entry in reader.entries(given(node, "conditions")) {
        let cases = reader.list(Some(&entry.value)).iter().map(|node| case(reader, node));
        status.conditions.insert(entry.key.clone(), cases.collect());
    }
    status
}

fn case(reader: &mut Reader, node: &Node) -> ConditionCase {
    let from = given(node, "from").map(|node| from(reader, node));
    let locals = if from.is_some() { IN_MAPPED_CASE } else { IN_STATUS };
    let mut fields = BTreeMap::new();
    for entry in reader.entries(Some(node)) {
        let key = entry.key.as_str();
        let known = CASE.iter().any(|known| known.name == key);
        if matches!(key, "type" | "lastTransitionTime") {
            reader.error(entry.key_span, format!("the engine writes `{key}`"), "remove this key");
        } else if !known && let Some(help) = suggest(key, CASE.iter().map(|known| known.name)) {
            reader.error(entry.key_span, format!("unknown key `{key}`"), help);
        } else if !matches!(key, "when" | "from") {
            let context = Context { locals, strings: known, ..Context::default() };
            fields.extend(reader.tree(Some(&entry.value), context).map(|tree| (entry.key.clone(), tree)));
        }
    }
    match node.get("status") {
        None if from.is_none() => {
            reader.error(node.span, "this case has no `status`", "add `status`, or `from`")
        }
        Some(Node { data: Data::Text(text), span })
            if !text.contains("{{") && !["True", "False", "Unknown"].contains(&text.as_str()) =>
        {
            reader.unknown(*span, "status", text, ["True", "False", "Unknown"]);
        }
        _ => {}
    }
    ConditionCase {
        when: reader.test(given(node, "when"), locals),
        from,
        remove: node.get("status").is_some_and(|status| matches!(status.data, Data::Null)),
        fields,
    }
}

fn from(reader: &mut Reader, node: &Node) -> Query {
    let query = reader.compile(Query::compile, node, Context::default());
    // Staleness is judged against the generation of the object that holds the condition.
    let holder = query.reads().first().into_iter().flat_map(|path| &path.segments);
    let mut holder = holder.take_while(|segment| !matches!(segment, Segment::Key(key) if key == "status"));
    let in_status =
        query.reads().first().is_some_and(|path| path.segments.contains(&Segment::Key("status".into())));
    if in_status && holder.any(|segment| matches!(segment, Segment::Any | Segment::Unknown)) {
        reader.error(
            node.span,
            "`from` must lead into one object",
            "pick the object in a var with `$first`, and read that",
        );
    }
    query
}

pub fn events(reader: &mut Reader, node: &Node) -> Vec<Event> {
    let text = Context { locals: IN_EVENTS, strings: true, ..Context::default() };
    let events = reader.list(Some(node)).iter().filter_map(|node| {
        reader.keys(node, EVENT);
        Some(Event {
            when: reader.test(given(node, "when"), IN_EVENTS),
            warning: reader.choice(node, EVENT, "type") == Some("Warning"),
            message: reader.tree(given(node, "message"), text),
            reason: reader.tree(given(node, "reason"), text)?,
        })
    });
    events.collect()
}

pub fn finalizer(reader: &mut Reader, node: &Node) -> Finalizer {
    reader.keys(node, FINALIZER);
    let mut delete = Vec::new();
    for node in reader.list(given(node, "delete")) {
        reader.keys(node, CLEAN_UP);
        let lookup = steps::lookup(reader, node, &[]);
        if let Some(tree) = &lookup.selector
            && tree
                .literal()
                .is_some_and(|value| Selector::from_value(value).is_ok_and(|selector| selector.is_empty()))
        {
            reader.error(
                tree.span(),
                "an empty selector would delete every object of this kind",
                "name the labels",
            );
        }
        delete.push(lookup);
    }
    Finalizer {
        name: reader.literal(given(node, "name")).map(Into::into),
        hold_while: reader.test(given(node, "holdWhile"), &[]),
        message: reader.tree(given(node, "message"), Context { strings: true, ..Context::default() }),
        in_order: reader.flag(given(node, "inOrder")).unwrap_or(false),
        delete,
        basis: super::basis::Basis::default(),
    }
}
