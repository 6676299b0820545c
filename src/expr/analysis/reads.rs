//! Lists the paths that an expression reads, with those through a local name traced back to a root.

use std::collections::HashSet;

use super::names::BindingKind;
use crate::expr::compiler::Compiler;
use crate::expr::eval::run::{Origin, Slot};
use crate::expr::{Depth, Flow, Path, Segment};

impl Compiler<'_> {
    /// Checks a path and records it as read. `brackets` spells a key with dots in the caller's language.
    pub fn read(&mut self, origin: Origin, path: &Path, brackets: impl Fn(&str) -> String) -> Option<()> {
        let root = &path.root;
        if matches!(origin, Origin::Scope) && root.section().is_some() && path.step().is_none() {
            let message = format!("`{root}` must be followed by the name of a step");
            return self.refuse(path.span, message, format!("write `{root}.NAME`"));
        }
        if let Some(key) = split_label(&path.segments) {
            let message = "a label or annotation is text, and has no fields";
            return self.refuse(
                path.span,
                message,
                format!("a key with dots needs brackets: `{}`", brackets(&key)),
            );
        }
        if let Origin::Frame { up, .. } = origin
            && let Some(binding) = self.bindings.iter_mut().rev().nth(up)
        {
            binding.is_read = true;
            if binding.kind == (BindingKind::Local { draws: true }) {
                self.require_once(root.name(), true, path.span)?;
            }
        }
        let source = self.source(origin, path);
        self.spend(source.as_ref().map_or(0, |source| 4 + source.to_string().len() / 4), path.span)?;
        self.reads.extend(source);
        Some(())
    }

    /// Notes that one read of this path uses less than its whole value.
    pub fn skim(&mut self, path: Option<&Path>, depth: Depth) {
        let Some(path) = path else { return };
        let is_same = |read: &&mut Path| {
            (&read.root, &read.segments, read.span, read.depth)
                == (&path.root, &path.segments, path.span, Depth::Whole)
        };
        self.reads.iter_mut().rev().find(is_same).into_iter().for_each(|read| read.depth = depth);
    }

    /// Returns what flows into a path that starts at a local name.
    pub fn flows(&self, origin: Origin, path: &Path) -> Option<[Vec<Flow>; 2]> {
        let Origin::Frame { up, slot } = origin else { return None };
        let (binding, key) = (self.bindings.iter().rev().nth(up)?, [Segment::Key("key".into())]);
        let is_pair_key = binding.kind == BindingKind::Directive && path.segments.starts_with(&key);
        let follow = binding
            .flows
            .as_ref()
            .filter(|_| binding.source.is_none() || is_pair_key || slot == Slot::Key)?;
        let into = |part: &[Segment]| {
            let mut flows = self.spend(0, path.span).map_or_else(Vec::new, |()| follow(slot, part));
            self.spend(flows.iter().map(|flow| 4 + flow.path.to_string().len() / 4).sum(), path.span);
            // Names that each read the one before twice would double these each time.
            let mut seen = HashSet::new();
            flows.retain(|flow| seen.insert((flow.path.to_string(), flow.is_certain)));
            flows
        };
        Some([into(&path.segments), into(&[&path.segments, &[Segment::KEYS][..]].concat())])
    }

    /// Returns the path from a root of the scope to the same value, if there is one.
    pub fn source(&self, origin: Origin, path: &Path) -> Option<Path> {
        match origin {
            Origin::Scope => Some(path.clone()),
            Origin::Frame { up, slot: Slot::Value } => {
                let binding = self.bindings.iter().rev().nth(up)?;
                // These may be the pair that `$each` makes of a map's entry, which no schema describes.
                let in_pair = binding.kind == BindingKind::Directive
                    && matches!(path.segments.first(), Some(Segment::Key(key)) if key == "key" || key == "value");
                let rest = if in_pair { &[Segment::Unknown] } else { path.segments.as_slice() };
                Some(binding.source.as_ref()?.join(rest, path.span))
            }
            Origin::Frame { .. } => None,
        }
    }
}

/// Returns the key that was meant by a path such as `metadata.labels.example.com`.
fn split_label(segments: &[Segment]) -> Option<String> {
    let keys: Vec<&str> =
        segments.iter().map(|segment| if let Segment::Key(key) = segment { key } else { "" }).collect();
    let at = keys.windows(2).position(|pair| matches!(pair, ["metadata", "labels" | "annotations"]))?;
    keys.get(at + 2..).filter(|rest| rest.len() > 1 && !rest.contains(&"")).map(|rest| rest.join("."))
}
