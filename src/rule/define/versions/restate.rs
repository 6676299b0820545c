//! Rewrites a validation rule for a former version's names and values.
//!
//! The API server validates an object in the version that its client has sent. Without these, an old client could store what
//! the current version forbids.

use std::ops::Range;
use std::sync::Arc;

use serde_json::{Value, json};

use super::derive::former_choices;
use crate::expr::{Context, Depth, Path, Segment, Validation, cel_scan, escape_field};
use crate::rule::define::conversion::Conversion;
use crate::rule::define::conversion::paths::{self, EACH, FieldPath};
use crate::rule::define::validations::{field_named, unchanging};
use crate::yaml::{Data, Files, Node, Source, Span};

/// The rule is that of the field `at` in the `current` schema. Gives `None` if it reads what the former version has elsewhere.
pub fn restate(rule: &Value, at: &[String], current: &Value, conversion: &Conversion) -> Option<Value> {
    let (mut restated, place) =
        (rule.clone(), Place { at, current, conversion, is_immutable: *rule == unchanging() });
    restated["rule"] = place.code(rule["rule"].as_str()?)?.into();
    let keys = restated.as_object_mut()?;
    // Without these two the verdict is the same.
    let message = keys.remove("messageExpression").and_then(|code| place.code(code.as_str()?));
    keys.extend(message.map(|code| ("messageExpression".into(), code.into())));
    let field = keys.remove("fieldPath").and_then(|path| {
        let former = place.former(&[at, &paths::parse(path.as_str()?)?].concat());
        Some(format!(".{}", paths::show(former.strip_prefix(place.former(at).as_slice())?)))
    });
    keys.extend(field.map(|path| ("fieldPath".into(), path.into())));
    Some(restated)
}

struct Place<'a> {
    at: &'a [String],
    current: &'a Value,
    conversion: &'a Conversion,
    is_immutable: bool,
}

impl Place<'_> {
    fn former(&self, path: &[String]) -> FieldPath {
        self.conversion.from_current.renamed.follow(path)
    }

    fn code(&self, code: &str) -> Option<String> {
        let files = Files::of(&Arc::new(Source { name: String::new(), text: code.into() }));
        let node = Node { span: Span { start: 0, end: code.len() }, data: Data::Text(code.into()) };
        let compiled = Validation::compile(
            &node,
            Context { files: Some(&files), ..Context::default() },
            &mut Vec::new(),
        )?;
        let mut edits: Vec<(Range<usize>, String)> = Vec::new();
        for read in compiled.reads() {
            let written = code.get(read.span.start..read.span.end)?;
            let chain = self.chain(read, written)?;
            edits.extend((chain != written).then_some((read.span.start..read.span.end, chain)));
        }
        edits.sort_by_key(|(range, _)| range.start);
        edits.dedup();
        let (mut restated, mut done) = (String::new(), 0);
        for (range, chain) in edits {
            restated += &[code.get(done..range.start)?, &chain].concat();
            done = range.end;
        }
        Some(restated + code.get(done..)?)
    }

    /// Rewrites one name with the fields that follow it, such as `self.storage.size`.
    fn chain(&self, read: &Path, written: &str) -> Option<String> {
        let (name, links) = links(written)?;
        let path = self.absolute(&read.segments);
        let (head, tail) = path.split_at(path.len().checked_sub(links.len())?);
        let (former, down) = (self.former(&path), &self.conversion.from_current);
        // A test for an object, or a comparison of it, says something else once a field has left that object.
        let has_left = |[from, to]: &[FieldPath; 2]| from.starts_with(&path) && !to.starts_with(&former);
        if down.renamed.pairs().iter().any(has_left) {
            return None;
        }
        let mut chain = name.to_owned();
        let former_tail = former.strip_prefix(self.former(head).as_slice())?;
        let mut unused: Vec<_> = tail.iter().zip(&links).collect();
        let is_optional =
            links.iter().any(|link| link.trim_start().get(1..).is_some_and(|rest| rest.starts_with('?')));
        for step in former_tail {
            match unused
                .iter()
                .position(|(known, _)| *known == step)
                .filter(|_| step == EACH || former_tail == tail)
            {
                Some(at) => chain += unused.remove(at).1,
                None => chain += &format!(".{}{}", if is_optional { "?" } else { "" }, escape_field(step)),
            }
        }
        let mapped = &self.conversion.to_current.mapped;
        let is_read = read.depth == Depth::Whole && !self.is_immutable;
        match mapped.iter().find(|(field, _)| is_read && field.starts_with(&former)) {
            None => Some(chain),
            Some((field, values)) if *field == former && !is_optional && !name.is_empty() => {
                let field = paths::schema_at(self.current, &path);
                field["enum"].is_array().then(|| format!("{}[{chain}]", json!(former_choices(field, values))))
            }
            Some(_) => None,
        }
    }

    fn absolute(&self, segments: &[Segment]) -> FieldPath {
        segments.iter().fold(self.at.to_vec(), |mut path, segment| {
            let field = if let Segment::Key(key) = segment {
                field_named(paths::schema_at(self.current, &path), key)
            } else {
                None
            };
            path.push(field.unwrap_or(EACH).into());
            path
        })
    }
}

/// Splits a chain into its name, which is empty after a call, and each `.field` or `[index]`.
fn links(chain: &str) -> Option<(&str, Vec<&str>)> {
    let next = |from: usize| Some(chain.get(from..)?.find(['.', '[']).map_or(chain.len(), |at| from + at));
    let (mut start, mut links): (usize, _) = (next(0)?, Vec::new());
    let name = &chain[..start];
    while start < chain.len() {
        let end =
            next(if chain[start..].starts_with('[') { cel_scan::closing(chain, start)? } else { start + 1 })?;
        links.push(&chain[start..end]);
        start = end;
    }
    Some((name, links))
}
