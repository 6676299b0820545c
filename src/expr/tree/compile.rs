//! Compiles a tree: reads its directives, checks how they combine, and folds its constant parts.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::Value;

use super::{Absence, Field, Fields, Part, Yields, names};
use crate::expr::analysis::names::{Binding, BindingKind};
use crate::expr::compiler::{Compiler, Once};
use crate::expr::eval::run::Slot;
use crate::expr::ir::{Expr, Take};
use crate::expr::syntax::jsonpath;
use crate::expr::value::weight;
use crate::expr::{Depth, Language, Mention, Name, Outline, Path, Root, Segment};
use crate::yaml::{Data, Entry, Node, Span, suggest};

/// Each has what an editor says of it. First come those that say when, how often and with what names a map yields. Then come those that
/// give the value, in place of the map's own keys.
pub const DIRECTIVES: [(&str, &str); 14] = [
    ("$if", "Keep this map only if the test holds."),
    ("$else", "The value to give if `$if` does not hold."),
    ("$each", "Repeat this map for each element of a list, or each `{key, value}` of a map."),
    ("$as", "The name of the element. Default `item`."),
    ("$let", "Local names for this map and all in it."),
    ("$with", "The arguments of the template in `$use`."),
    ("$value", "What `$if`, `$each` or `$let` gives, in place of the map itself."),
    ("$cases", "The first item whose `$if` holds."),
    ("$first", "The first match of a JSONPath."),
    ("$all", "The list of all matches of a JSONPath."),
    ("$once", "Keep the live value, and work this out only if there is none."),
    ("$raw", "The value as it is written, with no templates or directives."),
    ("$use", "A library's template, as `LIBRARY.TEMPLATE`."),
    ("$merge", "Start from this map or list of maps. The keys beside it win."),
];
const CONTROLS: &[(&str, &str)] = DIRECTIVES.split_at(6).0;
const YIELDERS: &[(&str, &str)] = DIRECTIVES.split_at(6).1.split_at(7).0;
/// Each case takes a level of the stack.
const MAX_CASES: usize = 100;
/// JSON Schema's keys, which are data.
const SCHEMA_KEYS: [&str; 4] = ["$ref", "$schema", "$id", "$defs"];

/// Where a node stands, as far as that decides whether it may be missing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Site {
    Manifest,
    Metadata,
    InManifest,
    /// The subject of `$each`: it must be there, though what it holds need not.
    Subject,
    Required,
    Plain,
}

impl Site {
    fn under(self, key: &str) -> Site {
        match (self, key) {
            (Site::Plain | Site::Subject, _) => Site::Plain,
            (Site::Manifest, "metadata") => Site::Metadata,
            // A selector that lost a key would select more than was meant.
            (Site::Required, _)
            | (Site::Metadata, "name" | "namespace")
            | (_, "selector" | "matchLabels") => Site::Required,
            _ => Site::InManifest,
        }
    }

    fn is_required(self) -> bool {
        matches!(self, Site::Required | Site::Subject)
    }
}

pub(super) fn root(compiler: &mut Compiler, node: &Node) -> Part {
    let site = match (compiler.context.required, compiler.context.manifest) {
        (true, _) => Site::Required,
        (false, true) => Site::Manifest,
        (false, false) => Site::Plain,
    };
    part(compiler, node, site)
}

fn fixed(value: Value) -> Part {
    let weight = weight(&value);
    Part::Fixed(value, weight)
}

pub(super) fn part(compiler: &mut Compiler, node: &Node, site: Site) -> Part {
    match &node.data {
        _ if compiler.spend(node.own_size(), node.span).is_none() => Part::Broken,
        Data::Text(text) => match compiler.template(text, node.span) {
            Some(expr) => match expr.fixed() {
                Some(text) => fixed(text.into()),
                None => computed(compiler, expr, node, site),
            },
            None => {
                compiler.outlines.push((node.span, Outline::Unknown));
                Part::Broken
            }
        },
        Data::List(items) => {
            let items: Vec<Part> = items.iter().map(|item| part(compiler, item, site.under(""))).collect();
            match items.iter().all(|item| item.constant().is_some()) {
                true => fixed(items.into_iter().map(Part::into_constant).collect()),
                false => Part::List(items),
            }
        }
        Data::Map(entries) => repeated(compiler, entries, site),
        _ => fixed(node.to_value()),
    }
}

/// The value of a local name has no place in the status.
fn observes(compiler: &Compiler) -> bool {
    compiler.context.observes && compiler.context.language == Language::Cel && compiler.once_here.is_none()
}

fn computed(compiler: &mut Compiler, expr: Expr, node: &Node, site: Site) -> Part {
    compiler.outlines.push((node.span, expr.outline()));
    let (context, is_cel) = (compiler.context, compiler.context.language == Language::Cel);
    let absence = match site {
        _ if site.is_required() => Absence::Error,
        _ if observes(compiler) => Absence::Expected,
        Site::Metadata | Site::InManifest if is_cel && context.keeps_nulls => Absence::Null,
        _ => Absence::LeftOut,
    };
    Part::Expr { expr, absence }
}

fn find<'a>(entries: &'a [Entry], key: &str) -> Option<&'a Entry> {
    entries.iter().find(|entry| entry.key == key)
}

/// Compiles a map with its `$each`, which is outermost so that `$if` is tested for each element.
fn repeated(compiler: &mut Compiler, entries: &[Entry], site: Site) -> Part {
    for (key, needs) in [
        ("$else", &["$if"][..]),
        ("$as", &["$each"]),
        ("$with", &["$use"]),
        ("$value", &["$if", "$each", "$let"]),
    ] {
        if let Some(entry) =
            find(entries, key).filter(|_| needs.iter().all(|key| find(entries, key).is_none()))
        {
            let message = format!("`{key}` needs `{}` beside it", needs.join("` or `"));
            compiler.refuse::<()>(entry.key_span, message, format!("if the key is data, write `${key}`"));
        }
    }
    let Some(each) = find(entries, "$each") else { return named(compiler, entries, site) };
    let subject = Arc::new(part(compiler, &each.value, Site::Subject));
    if subject.constant().is_some_and(|value| !value.is_array() && !value.is_object()) {
        let message = format!("`$each` needs a list or a map, not {}", each.value.describe());
        compiler.refuse::<()>(each.value.span, message, compiler.example("parent.spec.ports"));
    }
    compiler.skim(subject.source(), Depth::Length);
    let source = match &*subject {
        Part::Expr { expr: Expr::Read(read), .. } if matches!(read.take, Take::All) => read.source.clone(),
        Part::Expr { expr: Expr::Typed(term), .. } => term.elements(),
        _ => subject.source().map(|path| path.join(&[Segment::Any], path.span)),
    };
    let name = find(entries, "$as").and_then(|entry| element_name(compiler, &entry.value));
    let names =
        vec![(name.unwrap_or(Name::new("item", None)), Slot::Value), (Name::new("index", None), Slot::Index)];
    let outline = || Outline::Entry(subject.outline(&each.value).into());
    let (traced, binding) = (subject.clone(), Binding::new(BindingKind::Directive, names, source));
    compiler.bind(binding.over(move |tracer| traced.trace(tracer)), outline);
    let (body, guarded) = if find(entries, "$let").is_some() {
        (named(compiler, entries, site), false)
    } else {
        let test = test(compiler, entries);
        let ignores_element = compiler.bindings.last().is_some_and(|binding| !binding.is_read);
        let guarded = test.is_some() && ignores_element && find(entries, "$else").is_none();
        (conditional(compiler, test, entries, site), guarded)
    };
    compiler.bindings.pop();
    let is_own_map = YIELDERS.iter().all(|(key, _)| find(entries, key).is_none());
    let yields = if is_own_map || body.computes_keys() { Yields::Entries } else { Yields::List };
    Part::Each { subject, body: body.into(), yields, guarded }
}

fn element_name(compiler: &mut Compiler, node: &Node) -> Option<Name> {
    let name = node.as_str().unwrap_or_default();
    is_free_name(compiler, name, node.span).then(|| Name::new(name, Some(node.span)))
}

/// Reports a name that cannot be bound.
pub(super) fn is_free_name(compiler: &mut Compiler, name: &str, span: Span) -> bool {
    let root = Root::of(name);
    let (message, help) = if !name.starts_with(char::is_alphabetic)
        || !name.chars().all(|letter| letter.is_alphanumeric() || letter == '_')
    {
        ("this is not a name".to_owned(), "use letters, digits and `_`, as in `port`")
    } else if root.is_global()
        || matches!(root, Root::Now | Root::Index)
        || ["this", "true", "false", "null", "else", "as"].contains(&name)
    {
        (format!("`{name}` is already a name"), "choose another")
    } else {
        compiler.mention(|| Mention::Declaration(Name::new(name, Some(span))));
        return true;
    };
    compiler.refuse::<()>(span, message, help).is_some()
}

/// Compiles a map with its `$let`, whose names its `$if` can read.
fn named(compiler: &mut Compiler, entries: &[Entry], site: Site) -> Part {
    let body = |compiler: &mut Compiler| {
        let test = test(compiler, entries);
        conditional(compiler, test, entries, site)
    };
    match find(entries, "$let") {
        Some(entry) => names::with_names(compiler, &entry.value, body),
        None => body(compiler),
    }
}

/// Chains the cases, each as the `$else` of the one before.
fn cases(compiler: &mut Compiler, node: &Node, site: Site) -> Option<Part> {
    const FORM: &str = "write a list of maps that each have `$if`, and perhaps one last value without";
    let Data::List(items) = &node.data else {
        return compiler.refuse(node.span, format!("`$cases` needs a list, not {}", node.describe()), FORM);
    };
    if items.is_empty() || items.len() > MAX_CASES {
        return compiler.refuse(node.span, format!("`$cases` needs 1 to {MAX_CASES} cases"), FORM);
    }
    let mut parts: Vec<Part> = items.iter().map(|item| part(compiler, item, site)).collect();
    let mut chain = parts.pop()?;
    for (case, item) in parts.into_iter().zip(items).rev() {
        chain = match case {
            Part::If { test, then, otherwise: None } => {
                Part::If { test, then, otherwise: Some(chain.into()) }
            }
            _ => {
                let help = "give it `$if`, with no `$else`, `$each` or `$let` beside that";
                return compiler.refuse(item.span, "the cases after this one could never apply", help);
            }
        };
    }
    Some(chain)
}

fn test(compiler: &mut Compiler, entries: &[Entry]) -> Option<Expr> {
    find(entries, "$if").map(|entry| compiler.test(&entry.value).unwrap_or(Expr::FALSE))
}

fn conditional(compiler: &mut Compiler, test: Option<Expr>, entries: &[Entry], site: Site) -> Part {
    let Some(test) = test else { return yielded(compiler, entries, site) };
    let then = yielded(compiler, entries, site);
    let otherwise = find(entries, "$else").map(|entry| part(compiler, &entry.value, site).into());
    Part::If { test: test.into(), then: then.into(), otherwise }
}

/// Compiles what a map stands for, once its `$each` and `$if` are set aside.
fn yielded(compiler: &mut Compiler, entries: &[Entry], site: Site) -> Part {
    let arguments = find(entries, "$with").map(|entry| &entry.value);
    let entries: Vec<&Entry> =
        entries.iter().filter(|entry| CONTROLS.iter().all(|(key, _)| *key != entry.key)).collect();
    let Some(Entry { key, key_span, value }) =
        entries.iter().find(|entry| YIELDERS.iter().any(|(key, _)| *key == entry.key))
    else {
        return fields(compiler, entries, site);
    };
    for other in entries.iter().filter(|other| other.key != *key) {
        let message = format!("`{}` cannot stand beside `{key}`, which gives the whole value", other.key);
        compiler.refuse::<()>(
            other.key_span,
            message,
            format!("to add keys to it, move `{key}` under `$merge`"),
        );
    }
    let yielded = match key.as_str() {
        "$raw" => compiler.spend(value.size(), value.span).map(|()| fixed(value.to_value())),
        "$first" | "$all" if compiler.context.language == Language::Cel => {
            let help = "write the value itself, as in `${list.filter(x, x.open)}`, and add `.first()` for one element";
            compiler.refuse(
                *key_span,
                format!("`{key}` takes a JSONPath, and the language here is CEL"),
                help,
            )
        }
        "$first" | "$all" => jsonpath::query(compiler, value).map(|read| {
            computed(compiler, read.taking(if key == "$all" { Take::All } else { Take::First }), value, site)
        }),
        "$cases" => cases(compiler, value, site),
        // The loader has put the library's template in place of its name, or has said why it could not.
        "$use" => {
            let unknown = Node { span: value.span, data: Data::Null };
            let template = (value.get("template").unwrap_or(&unknown), Language::of(Some(value)));
            let part = names::with_arguments(compiler, arguments, template, site);
            value.get("template").map(|_| part)
        }
        "$once" => {
            if matches!(compiler.once_here, Some(Once::Name { .. })) {
                let help = "put `$once` where the name is read, since only a field has a live value";
                compiler.refuse::<()>(*key_span, "`$once` is in the value of a local name", help);
            } else if !compiler.context.once {
                let help = "it keeps the value that a live child has; read it elsewhere through `children`";
                compiler.refuse::<()>(*key_span, "`$once` is outside a child's template", help);
            }
            let (outer, first_read) =
                (compiler.once_here.replace(Once::Field { draws: false }), compiler.reads.len());
            let tree = part(compiler, value, site).into();
            let draws = compiler.once_here.is_some_and(Once::draws);
            compiler.once_here = outer.map(|outer| Once::Field { draws: outer.draws() || draws });
            compiler.once.push((first_read..compiler.reads.len(), draws));
            Some(Part::Once { tree, draws })
        }
        _ => Some(part(compiler, value, site)),
    };
    yielded.unwrap_or(Part::Broken)
}

fn fields(compiler: &mut Compiler, written: Vec<&Entry>, site: Site) -> Part {
    let mut base = None;
    let mut entries = Vec::new();
    let mut is_broken = false;
    for entry in written {
        if entry.key == "$merge" {
            base = Some(merged(compiler, &entry.value, site));
            continue;
        }
        let key = key(compiler, entry);
        let value = part(compiler, &entry.value, site.under(&entry.key));
        is_broken |= key.is_none();
        entries.extend(key.map(|key| Field { key, written: entry.key.clone(), value }));
    }
    entries.retain(|field| !field.value.constant().is_some_and(Value::is_null));
    entries.sort_by(|left, right| left.written.cmp(&right.written));
    let keys = entries.iter().map(|field| field.value.constant().and(field.key.fixed()).map(str::to_owned));
    let keys = keys.collect::<Option<Vec<_>>>().filter(|_| base.is_none() && !is_broken);
    // Two spellings of one key are left for rendering to refuse.
    if let Some(keys) = keys.filter(|keys| keys.iter().collect::<HashSet<_>>().len() == keys.len()) {
        return fixed(
            keys.into_iter().zip(entries.into_iter().map(|field| field.value.into_constant())).collect(),
        );
    }
    let holds_once = base.iter().chain(entries.iter().map(|field| &field.value)).any(Part::holds_once);
    Part::Map(Fields { base, entries, holds_once, observes: observes(compiler) }.into())
}

/// The maps of a `$merge` stand where the map itself does.
fn merged(compiler: &mut Compiler, node: &Node, site: Site) -> Part {
    let nodes =
        if let Data::List(items) = &node.data { items.as_slice() } else { std::slice::from_ref(node) };
    let maps = nodes.iter().map(|node| {
        let mut map = part(compiler, node, site);
        match &mut map {
            Part::Expr { absence: absence @ Absence::Error, .. } if site != Site::Required => {
                *absence = Absence::LeftOut
            }
            Part::Fixed(Value::Bool(_) | Value::Number(_) | Value::String(_), _) => {
                let message = format!("`$merge` needs a map or a list of maps, not {}", node.describe());
                compiler.refuse::<()>(node.span, message, compiler.example("parent.spec.labels"));
            }
            _ => {}
        }
        map
    });
    Part::List(maps.collect())
}

fn key(compiler: &mut Compiler, entry: &Entry) -> Option<Expr> {
    let written = entry.key.as_str();
    let text = match written.strip_prefix('$') {
        Some(escaped) if escaped.starts_with('$') => escaped,
        Some(code) if code.starts_with('{') && compiler.context.language == Language::Cel => written,
        Some(_) if !SCHEMA_KEYS.contains(&written) => {
            let known = DIRECTIVES.map(|(name, _)| name);
            let help =
                suggest(written, known).unwrap_or_else(|| format!("if the key is data, write `${written}`"));
            return compiler.refuse(entry.key_span, format!("unknown directive `{written}`"), help);
        }
        _ => written,
    };
    compiler.template(text, entry.key_span)
}

impl Part {
    fn constant(&self) -> Option<&Value> {
        if let Part::Fixed(value, _) = self { Some(value) } else { None }
    }

    pub(super) fn source(&self) -> Option<&Path> {
        if let Part::Expr { expr, .. } = self { expr.source() } else { None }
    }

    /// What is written of a map or a list shows its keys.
    pub(super) fn outline(&self, node: &Node) -> Outline {
        if let Part::Expr { expr, .. } = self { expr.outline() } else { Outline::Literal(node.to_value()) }
    }

    fn into_constant(self) -> Value {
        if let Part::Fixed(value, _) = self { value } else { Value::Null }
    }

    fn computes_keys(&self) -> bool {
        match self {
            Part::Map(fields) => fields.entries.iter().any(|field| field.key.fixed().is_none()),
            Part::If { then, .. } => then.computes_keys(),
            Part::Each { body, .. } | Part::Let { body, .. } => body.computes_keys(),
            _ => false,
        }
    }

    pub(super) fn holds_once(&self) -> bool {
        match self {
            Part::Once { .. } => true,
            Part::Map(fields) => fields.holds_once,
            Part::List(items) => items.iter().any(Part::holds_once),
            Part::If { then, otherwise, .. } => {
                then.holds_once() || otherwise.as_deref().is_some_and(Part::holds_once)
            }
            Part::Each { body, .. } | Part::Let { body, .. } => body.holds_once(),
            _ => false,
        }
    }
}
