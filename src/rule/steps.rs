//! Compiles the steps of every section.

use std::collections::BTreeMap;
use std::time::Duration;

use super::basis::Basis;
use super::format::{CALL, CHECK, CHILD, CONNECTORS, DELETE, LOOKUP, PATCH};
use super::keys::Shape;
use super::once::{self, Request};
use super::reader::{Reader, given};
use super::{
    Call, Check, Child, During, Lookup, PerStep, Place, Reach, Section, Step, StepId, StepKind, targets,
};
use crate::expr::{Context, Root};
use crate::object::{Selector, hash_of};
use crate::yaml::{Data, Entry, Node, Span};

const MAX_STEPS: usize = 1000;
const DEFAULT_CALL_TIMEOUT: Duration = Duration::from_secs(30);

type Positions = BTreeMap<Section, BTreeMap<String, StepId>>;

pub fn compile(reader: &mut Reader, spec: &Node) -> Option<(PerStep<Step>, Positions)> {
    let mut declared: Vec<(Section, &Entry)> = Vec::new();
    for section in Section::ALL {
        declared.extend(reader.entries(given(spec, section.key())).iter().map(|entry| (section, entry)));
    }
    declared.sort_by_key(|(_, entry)| entry.key_span);
    if let Some((_, entry)) = declared.get(MAX_STEPS) {
        reader.error(
            entry.key_span,
            format!("a rule has at most {MAX_STEPS} steps"),
            "use `each`, or split the rule",
        );
        return None;
    }
    let declared: PerStep<_> = declared.into_iter().collect();
    let mut positions = Positions::new();
    for (position, (section, entry)) in declared.entries() {
        positions.entry(*section).or_default().insert(entry.key.clone(), position);
    }
    let steps = declared.iter().filter_map(|&(section, entry)| {
        let (step, constants) = reader.recording(|reader| step(reader, section, entry, &positions));
        Some(Step { digest: hash_of((&entry.key, entry.value.to_value(), constants)), ..step? })
    });
    Some((steps.collect(), positions))
}

fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// A step too broken to compile still takes its place, so that positions hold and its readers add no errors.
fn step(reader: &mut Reader, section: Section, entry: &Entry, positions: &Positions) -> Option<Step> {
    if !is_identifier(&entry.key) {
        let help = "use letters, digits and `_`, as in `serverSecret`, so that paths can name it";
        reader.error(entry.key_span, format!("`{}` is not an identifier", entry.key), help);
    }
    let empty = Node { span: entry.key_span, data: Data::Null };
    let (keys, node) = match section {
        Section::Vars => (&[][..], &empty),
        Section::Lookups => (LOOKUP, &entry.value),
        Section::Checks => (CHECK, &entry.value),
        Section::Calls => (CALL, &entry.value),
        Section::Children => (CHILD, &entry.value),
        Section::Patches => (PATCH, &entry.value),
        Section::Deletes => (DELETE, &entry.value),
    };
    if section != Section::Vars {
        reader.keys(node, keys);
    }
    let each = reader.tree(given(node, "each"), Context { required: true, ..Context::default() });
    let item = Root::of(item_name(reader, node));
    let element = [item.clone(), Root::Index];
    let locals: &[Root] = if each.is_some() { &element } else { &[] };
    let with_self = [locals, &[Root::Subject]].concat();
    let action = match section {
        Section::Vars => reader.tree(Some(&entry.value), Context::default()).map(StepKind::Var),
        Section::Lookups => Some(StepKind::Lookup(lookup(reader, node, locals))),
        Section::Checks => check(reader, entry, locals).map(Box::new).map(StepKind::Check),
        Section::Calls => call(reader, entry, locals, &with_self).map(StepKind::Call),
        Section::Children => {
            child(reader, node, locals, &with_self).map(|child| StepKind::Child(Box::new(child)))
        }
        Section::Patches => {
            targets::patch(reader, node, locals, &with_self).map(Box::new).map(StepKind::Patch)
        }
        Section::Deletes => targets::delete(reader, node, locals).map(Box::new).map(StepKind::Delete),
    };
    Some(Step {
        section,
        name: entry.key.clone(),
        id: format!("{}.{}", section.key(), entry.key),
        span: entry.key_span,
        digest: 0,
        when: reader
            .test(given(node, "when").filter(|_| section != Section::Calls || !once::is_given(node)), locals),
        each,
        item,
        ready: reader.test(given(node, "ready"), &with_self),
        after: reader
            .list(given(node, "after"))
            .iter()
            .filter_map(|node| after(reader, node, positions))
            .collect(),
        guards: Vec::new(),
        during: match reader.choice(node, keys, "during") {
            Some("finalize") => During::Finalize,
            Some("always") => During::Always,
            None if section.is_lazy() => During::Always,
            _ => During::Reconcile,
        },
        action: action.or_else(|| reader.tree(Some(&empty), Context::default()).map(StepKind::Var))?,
    })
}

fn item_name<'n>(reader: &mut Reader, step: &'n Node) -> &'n str {
    let Some(node) = given(step, "as") else { return "item" };
    let name = reader.literal(Some(node)).unwrap_or("item");
    if given(step, "each").is_none() {
        reader.error(node.span, "`as` needs `each`", "add `each`, or remove `as`");
    } else if !is_identifier(name) || Root::of(name).is_reserved() {
        reader.error(
            node.span,
            format!("`{name}` cannot name an element"),
            "choose an identifier that is not a root name",
        );
    }
    name
}

fn after(reader: &mut Reader, node: &Node, positions: &Positions) -> Option<StepId> {
    let id = reader.literal(Some(node))?;
    let ids = || {
        positions.iter().flat_map(|(section, steps)| {
            steps.iter().map(move |(name, at)| (format!("{}.{name}", section.key()), *at))
        })
    };
    let found = id.split_once('.').and_then(|(key, name)| {
        positions.iter().find(|(section, _)| section.key() == key)?.1.get(name).copied()
    });
    if found.is_none() {
        reader.budget.spend(positions.values().map(BTreeMap::len).sum(), node.span)?;
        let known: Vec<String> = ids().map(|(id, _)| id).collect();
        match known.iter().find(|known| known.ends_with(&format!(".{id}"))) {
            Some(full) => {
                reader.error(node.span, format!("unknown step `{id}`"), format!("did you mean `{full}`?"))
            }
            None => reader.unknown(node.span, "step", id, known.iter().map(String::as_str)),
        }
    }
    found
}

pub fn place(
    reader: &mut Reader,
    step: &Node,
    manifest: &Node,
    namespace: Option<&Node>,
    locals: &[Root],
) -> Place {
    let listed = given(step, "namespaces").map(|node| {
        reader.list(Some(node)).iter().filter_map(|node| namespace_pattern(reader, node)).collect::<Vec<_>>()
    });
    Place {
        kind: reader.kind(manifest),
        namespace: reader.tree(namespace, Context { locals, required: true, ..Context::default() }),
        reach: match listed {
            Some(names) if names.iter().any(|name| name == "*") => Reach::Any,
            // An empty param allows nothing.
            Some(names) => Reach::Listed(names.into_iter().filter(|name| !name.is_empty()).collect()),
            None => Reach::Own,
        },
    }
}

fn namespace_pattern(reader: &mut Reader, node: &Node) -> Option<String> {
    let pattern = reader.constant_text(Some(node))?;
    if !pattern
        .bytes()
        .all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-*".contains(&byte))
    {
        let help = "write one name for each item, in which `*` stands for any text, as in `team-*`";
        reader.error(node.span, "no namespace can have this name", help);
    }
    Some(pattern)
}

pub fn lookup(reader: &mut Reader, node: &Node, locals: &[Root]) -> Lookup {
    let required = Context { locals, required: true, strings: true, ..Context::default() };
    let name = reader.tree(given(node, "name"), required);
    let selector = reader.tree(given(node, "selector"), required);
    if let Some(selector) = &selector {
        if name.is_some() {
            reader.error(
                selector.span(),
                "a lookup has `name` or `selector`, not both",
                "remove one of them",
            );
        } else if let Some(Err(message)) = selector.literal().map(Selector::from_value) {
            reader.error(selector.span(), message, "write labels, as in `{team: a}`");
        }
    }
    Lookup {
        place: place(reader, node, node, given(node, "namespace"), locals),
        name,
        selector,
        optional: reader.flag(given(node, "optional")).unwrap_or(false),
    }
}

fn check(reader: &mut Reader, entry: &Entry, locals: &[Root]) -> Option<Check> {
    let node = &entry.value;
    let is_plain = node.entries().iter().all(|entry| CHECK.iter().any(|key| key.name == entry.key));
    if is_plain && given(node, "require").or(given(node, "assert")).is_none() {
        let span = node.entries().first().map_or(entry.key_span, |first| first.key_span);
        reader.error(
            span,
            "`require` is missing",
            "add `require` with a test, or `assert` with a list of assertions",
        );
    }
    let text = Context { locals, strings: true, ..Context::default() };
    Some(Check {
        reason: reader.tree(given(node, "reason"), text),
        message: reader.tree(given(node, "message"), text),
        require: reader.test(given(node, "require"), locals),
        assertions: super::assertions::compile(reader, node, locals),
    })
}

/// Compiles the one connector that a map names, with its arguments.
pub(super) fn request(reader: &mut Reader, node: &Node, span: Span, locals: &[Root]) -> Option<Request> {
    let used: Vec<_> =
        CONNECTORS.iter().filter_map(|&(name, keys)| Some((name, keys, given(node, name)?))).collect();
    let &[(connector, keys, arguments)] = used.as_slice() else {
        let names: Vec<&str> = CONNECTORS.iter().map(|(name, _)| *name).collect();
        reader.error(span, "a call uses exactly one connector", format!("give one of: {}", names.join(", ")));
        return None;
    };
    reader.shape(arguments, &Shape::Fields(keys));
    Some(Request {
        connector,
        keys,
        arguments: reader.tree(Some(arguments), Context { locals, ..Context::default() })?,
    })
}

fn call(reader: &mut Reader, entry: &Entry, locals: &[Root], with_self: &[Root]) -> Option<Call> {
    let node = &entry.value;
    let with_once: Vec<Root> = locals.iter().cloned().chain(once::is_given(node).then(once::root)).collect();
    let request = request(reader, node, entry.key_span, &with_once)?;
    if let (Some(partial), None) = (given(node, "partial"), given(node, "each")) {
        reader.error(partial.span, "`partial` needs `each`", "for a single call, use `tolerate`");
    }
    Some(Call {
        once: once::compile(reader, node, &request, locals).map(Box::new),
        request,
        timeout: reader.duration(given(node, "timeout")).unwrap_or(DEFAULT_CALL_TIMEOUT),
        tolerate: reader.test(given(node, "tolerate"), with_self),
        partial: reader.flag(given(node, "partial")).unwrap_or(false),
        every: reader.duration(given(node, "every")),
        read_only: reader.flag(given(node, "readOnly")).unwrap_or(false),
    })
}

fn child(reader: &mut Reader, node: &Node, locals: &[Root], with_self: &[Root]) -> Option<Child> {
    let manifest = given(node, "template")?;
    let template = reader.tree(
        Some(manifest),
        Context {
            locals: with_self,
            once: true,
            manifest: true,
            keeps_nulls: reader.keeps_nulls,
            ..Context::default()
        },
    )?;
    let in_metadata = |key| given(given(manifest, "metadata")?, key);
    for (found, key) in [
        (given(manifest, "apiVersion"), "apiVersion"),
        (given(manifest, "kind"), "kind"),
        (in_metadata("name"), "metadata.name"),
    ] {
        if found.is_none() {
            let help = format!("write `{key}` in the template itself, outside any directive");
            reader.error(manifest.span, format!("the template has no `{key}`"), help);
        }
    }
    let orphan = reader.choice(node, CHILD, "onDelete") == Some("orphan");
    if let Some(owners) = in_metadata("ownerReferences").filter(|_| orphan) {
        let message = "garbage collection would delete this child with its owners";
        reader.error(owners.span, message, "remove `ownerReferences`, or `onDelete: orphan`");
    }
    let required = Context { locals, required: true, strings: true, ..Context::default() };
    let place = place(reader, node, manifest, in_metadata("namespace"), locals);
    // What `owns` finds must be known with no element at hand, or an empty list could delete nothing.
    let owns = reader.tree(given(node, "owns"), Context { locals: &[], ..required });
    if owns.is_some() {
        for path in
            place.namespace.iter().flat_map(|tree| tree.reads()).filter(|path| locals.contains(&path.root))
        {
            reader.error(
                path.span,
                "with `owns`, all elements share one namespace",
                "take the namespace from elsewhere",
            );
        }
    }
    Some(Child {
        place,
        template,
        owns,
        adopt: reader.flag(given(node, "adopt")).unwrap_or(false),
        recreate: reader.choice(node, CHILD, "onImmutable") == Some("recreate"),
        orphan,
        update: reader.flag(given(node, "update")).unwrap_or(true),
        drops_unknown_fields: reader.choice(node, CHILD, "onUnknownField") == Some("drop"),
        replace_when: reader.test(given(node, "replaceWhen"), with_self),
        // A child that is no longer wanted has no element.
        keep_while: reader.test(given(node, "keepWhile"), &[Root::Subject]),
        protect: reader.flag(given(node, "protect")),
        retains_claims_by_policy: manifest
            .to_value()
            .to_string()
            .contains("persistentVolumeClaimRetentionPolicy"),
        existence: Basis::default(),
        content: Basis::default(),
        replacement: Basis::default(),
        outlasts: Vec::new(),
        sets_owners: in_metadata("ownerReferences").is_some(),
        is_rehearsed: false,
        name: reader.tree(in_metadata("name"), required)?,
    })
}
