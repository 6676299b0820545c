//! Local names: those of `$let`, and the arguments of a library's template.
//!
//! A name is worked out when it is first read, and at most once. So one that draws gives all its readers the same
//! value, and draws nothing while each of them is a `$once` that has its value.

use std::cell::OnceCell;
use std::sync::Arc;

use serde_json::Value;

use super::Part;
use super::compile::{Site, is_free_name, part};
use super::place::Place;
use crate::expr::analysis::names::{Binding, BindingKind};
use crate::expr::compiler::{Compiler, Once};
use crate::expr::eval::run::{Deferred, Env, Frame, Slot, Stop};
use crate::expr::value::NULL;
use crate::expr::{Language, Name};
use crate::yaml::{Data, Entry, Node};

/// Each name takes a level of the stack.
const MAX_NAMES: usize = 64;

#[derive(Debug)]
pub(super) struct Local {
    value: Arc<Part>,
    draws: bool,
}

/// Compiles `body` with the names of a `$let` in reach. They may read each other, in any order but a circle.
pub(super) fn with_names(
    compiler: &mut Compiler,
    names: &Node,
    body: impl FnOnce(&mut Compiler) -> Part,
) -> Part {
    let entries = entries(compiler, names, "$let");
    let (outer, ordered) =
        (compiler.bindings.len(), (!compiler.is_scouting).then(|| in_order(compiler, &entries)).flatten());
    // With no order, the result is never run, and it is enough that each name is known.
    let ordered = ordered.unwrap_or_else(|| {
        compiler.bindings.extend(entries.iter().map(|entry| binding(entry)));
        entries
    });
    let locals: Vec<Local> =
        ordered.iter().map(|entry| declare(compiler, binding(entry), &entry.value)).collect();
    let body = body(compiler);
    compiler.bindings.truncate(outer);
    wrap(locals, body)
}

/// Compiles a template, which sees its arguments and none of its user's other local names.
pub(super) fn with_arguments(
    compiler: &mut Compiler,
    arguments: Option<&Node>,
    (template, language): (&Node, Language),
    site: Site,
) -> Part {
    let entries = arguments.map_or_else(Vec::new, |node| entries(compiler, node, "$with"));
    let outer = compiler.bindings.len();
    // No path can spell the empty name, so no argument sees another.
    let unnamed =
        || Binding::new(BindingKind::Local { draws: false }, vec![(Name::new("", None), Slot::Value)], None);
    let locals: Vec<Local> = entries.iter().map(|entry| declare(compiler, unnamed(), &entry.value)).collect();
    for (bound, entry) in compiler.bindings.iter_mut().skip(outer).zip(&entries) {
        bound.names = binding(entry).names;
    }
    let sight = (compiler.hidden, compiler.context);
    (compiler.hidden, compiler.context.locals, compiler.context.language) = (outer, &[], language);
    let body = part(compiler, template, site);
    (compiler.hidden, compiler.context) = sight;
    compiler.bindings.truncate(outer);
    wrap(locals, body)
}

fn entries<'n>(compiler: &mut Compiler, node: &'n Node, directive: &str) -> Vec<&'n Entry> {
    if !matches!(node.data, Data::Map(_)) {
        let message = format!("`{directive}` needs a map, not {}", node.describe());
        compiler.refuse::<()>(node.span, message, "write each name with its value");
    } else if compiler.bindings.len() + node.entries().len() > MAX_NAMES {
        let message = format!("more than {MAX_NAMES} local names are in reach here");
        compiler.refuse::<()>(node.span, message, "gather some in a map, or move them to `vars`");
        return Vec::new();
    }
    node.entries().iter().filter(|entry| is_free_name(compiler, &entry.key, entry.key_span)).collect()
}

fn binding(entry: &Entry) -> Binding {
    let name = Name::new(&entry.key, Some(entry.key_span));
    Binding::new(BindingKind::Local { draws: false }, vec![(name, Slot::Value)], None)
}

fn declare(compiler: &mut Compiler, binding: Binding, node: &Node) -> Local {
    let (outer, first_read) = (compiler.once_here.replace(Once::Name { draws: false }), compiler.reads.len());
    let value = part(compiler, node, Site::Plain);
    let draws = std::mem::replace(&mut compiler.once_here, outer).is_some_and(Once::draws);
    if draws {
        compiler.once.push((first_read..compiler.reads.len(), true));
    }
    let (value, mut binding) = (Arc::new(value), binding);
    (binding.kind, binding.source) = (BindingKind::Local { draws }, value.source().cloned());
    let traced = value.clone();
    compiler.bind(binding.over(move |tracer| traced.trace(tracer)), || value.outline(node));
    Local { value, draws }
}

fn wrap(locals: Vec<Local>, body: Part) -> Part {
    locals.into_iter().rfold(body, |body, local| Part::Let { local: local.into(), body: body.into() })
}

/// Puts each name after those that it reads. One that reads itself means the outer name that it hides.
fn in_order<'n>(compiler: &mut Compiler, entries: &[&'n Entry]) -> Option<Vec<&'n Entry>> {
    let reads = |entry: &Entry| {
        let mut ignored = Vec::new();
        let mut scout = Compiler::new(compiler.context, &mut ignored);
        scout.is_scouting = true;
        scout.bindings = entries.iter().map(|other| binding(other)).collect();
        part(&mut scout, &entry.value, Site::Plain);
        let read = entries.iter().zip(scout.bindings).filter(|(_, binding)| binding.is_read);
        read.map(|(other, _)| other.key.as_str()).filter(|name| *name != entry.key).collect::<Vec<_>>()
    };
    let mut open: Vec<_> = entries.iter().map(|entry| (*entry, reads(entry))).collect();
    open.sort_by_key(|(entry, _)| &entry.key);
    let mut ordered: Vec<&Entry> = Vec::new();
    while let Some((first, _)) = open.first() {
        let is_placed = |name: &&str| ordered.iter().any(|entry| entry.key == *name);
        let Some(next) = open.iter().position(|(_, reads)| reads.iter().all(is_placed)) else {
            let message = format!("`{}` depends on names that read each other", first.key);
            return compiler.refuse(first.key_span, message, "remove one of these references");
        };
        ordered.push(open.remove(next).0);
    }
    Some(ordered)
}

struct Pending<'a> {
    local: &'a Local,
    uncached: bool,
    value: OnceCell<Value>,
}

impl Deferred for Pending<'_> {
    fn value(&self, env: Env) -> Result<&Value, Stop> {
        if let Some(value) = self.value.get() {
            return Ok(value);
        }
        let env = Env { uncached: self.uncached || self.local.draws, ..env };
        // Whatever reads the name conceals what it shows of it.
        let value = self.local.value.plain_value(env, &Place::root(None))?;
        Ok(self.value.get_or_init(|| value))
    }
}

impl Local {
    /// Runs `body` with this name bound.
    pub fn bind<T>(&self, env: Env, body: impl FnOnce(Env) -> T) -> T {
        let pending = Pending { local: self, uncached: env.uncached, value: OnceCell::new() };
        body(env.within(&Frame { deferred: Some(&pending), ..env.turn(&NULL, None, 0, 1) }))
    }
}
