//! Compiles the parts of a rule that observe its steps: status, events and the finalizer.

use std::collections::BTreeMap;

use super::format::{CASE, CLEAN_UP, EVENT, FINALIZER, STATUS};
use super::reader::{Reader, given};
use super::{ConditionCase, Event, Finalizer, Status, StepId, steps};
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
        let tree = reader
            .tree(Some(&entry.value), Context { locals: IN_STATUS, observes: true, ..Context::default() });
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
            if !reader.language.is_template(text)
                && !["True", "False", "Unknown"].contains(&text.as_str()) =>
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
            "pick the object in a var, and read that",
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

/// Each child must be named once, so that a new one cannot go at a time that nobody chose.
fn deletion_order(reader: &mut Reader, list: &Node, children: &BTreeMap<String, StepId>) -> Vec<StepId> {
    let (mut order, mut open, before) = (Vec::new(), children.clone(), reader.errors.len());
    for item in list.items() {
        let Some(name) = reader.literal(Some(item)) else { continue };
        match open.remove(name.strip_prefix("children.").unwrap_or(name)) {
            Some(at) => order.push(at),
            None if children.contains_key(name) => {
                reader.error(item.span, format!("`{name}` is listed twice"), "remove one")
            }
            None => reader.unknown(item.span, "child", name, children.keys().map(String::as_str)),
        }
    }
    if let Some(name) = open.keys().next().filter(|_| reader.errors.len() == before) {
        reader.error(
            list.span,
            format!("`inOrder` lacks the child `{name}`"),
            "add it before the children that it needs",
        );
    }
    order
}

pub fn finalizer(reader: &mut Reader, node: &Node, children: Option<&BTreeMap<String, StepId>>) -> Finalizer {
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
    let listed = given(node, "inOrder").filter(|order| matches!(order.data, Data::List(_)));
    Finalizer {
        order: listed
            .map_or_else(Vec::new, |list| deletion_order(reader, list, children.unwrap_or(&BTreeMap::new()))),
        name: reader.literal(given(node, "name")).map(Into::into),
        hold_while: reader.test(given(node, "holdWhile"), &[]),
        message: reader.tree(given(node, "message"), Context { strings: true, ..Context::default() }),
        in_order: listed.is_some() || reader.flag(given(node, "inOrder")).unwrap_or(false),
        delete,
        basis: super::basis::Basis::default(),
    }
}
