//! Settles what a Handlebars path refers to: a root, a bound name, or the subject of a block.

use crate::expr::analysis::names::BindingKind;
use crate::expr::compiler::{Compiler, RAW_CURE};
use crate::expr::eval::run::{Origin, Slot};
use crate::expr::ir::{Expr, Read, Take};
use crate::expr::{Depth, Path, Root, Segment};
use crate::yaml::Span;

pub(super) fn compile(compiler: &mut Compiler, written: &str, span: Span, guarded: bool) -> Option<Expr> {
    let (origin, path) = locate(compiler, written, span)?;
    compiler.mention_path(Some(origin), &path);
    // To count a list is to read it, and no schema has that as a field.
    let mut read = path.clone();
    let least = usize::from(matches!(origin, Origin::Scope));
    if read.segments.len() > least {
        read.segments.pop_if(|last| last.is_length());
    }
    compiler.read(origin, &read, |key| format!(".[{}]", restore_slash(key, written)))?;
    if read.segments.len() < path.segments.len() {
        compiler.skim(compiler.source(origin, &read).as_ref(), Depth::Length);
    }
    let shadow = shadow(compiler, origin, &path, written);
    compiler.shadows += usize::from(shadow.is_some());
    let (source, flows) = (compiler.source(origin, &path), compiler.flows(origin, &path));
    let (take, text) = (Take::Field { guarded, shadow: shadow.map(Box::new) }, String::new());
    Some(Expr::Read(
        Read { start: Some((origin, path)), steps: Vec::new(), take, source, flows, text }.into(),
    ))
}

/// The names that every expression has are never shadowed, or a parent's data could stand in for them.
fn shadow(compiler: &Compiler, origin: Origin, path: &Path, written: &str) -> Option<(Origin, Path)> {
    let (up, binding) = compiler.bindings.iter().rev().enumerate().next()?;
    let is_block = |kind| matches!(kind, BindingKind::Each | BindingKind::With);
    let is_own_name = match origin {
        Origin::Scope => !path.root.is_global(),
        Origin::Frame { up, .. } => !is_block(compiler.bindings.iter().rev().nth(up)?.kind),
    };
    let segments = [vec![Segment::Key(path.root.name().into())], path.segments.clone()].concat();
    (is_own_name && is_block(binding.kind) && binding.names.is_empty() && !written.starts_with(['@', '.']))
        .then(|| (Origin::Frame { up, slot: Slot::Value }, Path::new(Root::of("this"), segments, path.span)))
}

/// Handlebars splits a path at `/` too, so a key is taken again from the path as written.
fn restore_slash<'a>(key: &'a str, written: &'a str) -> &'a str {
    written.get(written.len().saturating_sub(key.len())..).filter(|_| !written.contains('[')).unwrap_or(key)
}

fn locate(compiler: &mut Compiler, written: &str, span: Span) -> Option<(Origin, Path)> {
    let from_root = written.strip_prefix("@root.").or_else(|| written.strip_prefix("@root/"));
    let mut rest = from_root.unwrap_or(written);
    let is_counter = rest.starts_with('@');
    rest = rest.trim_start_matches('@');
    let mut climbs = 0;
    while let Some(after) = rest.strip_prefix("../") {
        (rest, climbs) = (after, climbs + 1);
    }
    let own =
        if rest == "this" { Some("") } else { rest.strip_prefix("this.").or(rest.strip_prefix("this/")) };
    let own = own.or(rest.strip_prefix("./"));
    let keys = split(own.unwrap_or(rest));
    let path = |root: &str, skip: usize| {
        Path::new(Root::of(root), keys.iter().skip(skip).map(|key| segment(key)).collect(), span)
    };
    let name = keys.first().copied().unwrap_or_default();
    let block = |kinds: &[BindingKind]| {
        let bindings = compiler.bindings.iter().rev().enumerate();
        let (up, binding) = bindings.filter(|(_, binding)| kinds.contains(&binding.kind)).nth(climbs)?;
        from_root.is_none().then_some((up, binding.names.is_empty()))
    };
    if is_counter {
        let slot = match name {
            "index" => Slot::Index,
            "key" => Slot::Key,
            "first" => Slot::First,
            "last" => Slot::Last,
            _ => return compiler.refuse(span, format!("unknown name `{written}`"), COUNTERS),
        };
        return match block(&[BindingKind::Each]) {
            Some((up, _)) => Some((Origin::Frame { up, slot }, path(written, 1))),
            None => compiler.refuse(span, format!("`{written}` is outside any `{{{{#each}}}}`"), COUNTERS),
        };
    }
    let subject = block(&[BindingKind::Each, BindingKind::With]);
    match (own, compiler.origin(name), subject) {
        (None, Some(origin), _) => Some((origin, path(name, 1))),
        // A block that names its subject does not also lend out its fields, so that a typo is found at load.
        (Some(_), _, Some((up, _))) | (None, None, Some((up, true)))
            if own.is_some() || !name.starts_with('$') =>
        {
            Some((Origin::Frame { up, slot: Slot::Value }, path("this", 0)))
        }
        (Some(_), ..) => compiler.refuse(span, "`this` is outside any block", "use it in `#each` or `#with`"),
        _ => {
            let path = path(name, 1);
            compiler.unknown_root(&path, &format!("; {RAW_CURE}"))
        }
    }
}

const COUNTERS: &str = "`{{#each}}` gives `@index`, `@key`, `@first` and `@last`; `$each` gives `index`";

/// The parser's own segments drop every key called `this`, so the written path is split here.
fn split(mut rest: &str) -> Vec<&str> {
    let mut keys = Vec::new();
    while !rest.is_empty() {
        let (key, after) = match rest.strip_prefix('[') {
            Some(inner) => inner.split_once(']').unwrap_or((inner, "")),
            None => rest.split_at(rest.find(['.', '/']).unwrap_or(rest.len())),
        };
        keys.push(key);
        rest = after.strip_prefix(['.', '/']).unwrap_or(after);
    }
    keys
}

fn segment(key: &str) -> Segment {
    match key.parse::<i64>() {
        Ok(index) if index.to_string() == key => Segment::Index(index),
        _ => Segment::Key(key.to_owned()),
    }
}
