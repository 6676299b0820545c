//! Tells a default that a parent's CRD has gained from an edit that comes at the same time.
//!
//! Nobody owns a defaulted field. That is also so once its author has removed it, so a stamp lists the fields that were
//! there.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::stamp::written_fields;
use crate::expr::{Segment, overlaps};
use crate::object::tracking;
use crate::plan::pass::Pass;
use crate::rule::basis::Basis;

const DIGITS: usize = 4;
/// A longer list is cut, so that a stamp stays small.
const MAX_FIELDS: usize = 128;

/// Each field is a path in which all the items of a list are one, and tells whether it is a map.
type Fields = BTreeMap<Vec<String>, bool>;

/// The defaults of a kind that the rule defines are in its digests, and Kubernetes' own kinds gain none that matter.
fn applies(pass: &Pass, basis: &Basis) -> bool {
    basis.reads_parent() && pass.rule.parent.definition.is_none() && pass.facts.parent.kind().is_custom()
}

fn read(parent: &Value, basis: &Basis) -> Fields {
    fn visit(value: &Value, at: &mut Vec<Segment>, basis: &Basis, found: &mut Fields) {
        let members = value.as_object().into_iter().flatten();
        let members =
            members.filter(|(key, _)| !at.is_empty() || !["metadata", "status"].contains(&key.as_str()));
        let mut inner: Vec<_> =
            members.map(|(key, value)| (Segment::Key(key.as_str().into()), value)).collect();
        inner.extend(value.as_array().into_iter().flatten().map(|item| (Segment::Any, item)));
        for (segment, value) in inner {
            at.push(segment);
            if basis.parent_paths.iter().any(|path| overlaps(path, at)) {
                let name = |segment: &Segment| {
                    if let Segment::Key(key) = segment { key.to_string() } else { String::new() }
                };
                found.insert(at.iter().map(name).collect(), value.is_object());
                visit(value, at, basis, found);
            }
            at.pop();
        }
    }
    let mut found = Fields::new();
    visit(parent, &mut Vec::new(), basis, &mut found);
    found
}

fn hash(field: &[String]) -> String {
    tracking::hash(&field.join("/")).chars().take(DIGITS).collect()
}

fn unowned(pass: &Pass, basis: &Basis, all: Fields) -> Vec<Vec<String>> {
    let written = read(&written_fields(pass), basis);
    all.into_keys().filter(|field| !written.contains_key(field)).collect()
}

/// Lists the fields that the decision reads and the parent has.
pub(super) fn present(pass: &Pass, basis: &Basis) -> Option<String> {
    applies(pass, basis).then(|| {
        let mut fields = Vec::from_iter(read(pass.facts.parent.value(), basis).into_keys());
        fields.sort_by_key(Vec::len);
        fields.iter().take(MAX_FIELDS).map(|field| hash(field)).collect()
    })
}

/// Returns a hash that changes when that list must be renewed: for a new default, or a new map that could get one.
pub(super) fn shape(pass: &Pass, basis: &Basis) -> String {
    if !applies(pass, basis) {
        return String::new();
    }
    let all = read(pass.facts.parent.value(), basis);
    let maps: Vec<_> = all.iter().filter(|(_, is_map)| **is_map).map(|(field, _)| field.clone()).collect();
    hash(&[json!([maps, unowned(pass, basis, all)]).to_string()])
}

/// Tells whether a default has appeared in a part of the parent that was there without it.
pub(super) fn has_gained_one(pass: &Pass, basis: &Basis, present: &str) -> bool {
    let was_there = |field: &[String]| {
        field.is_empty() || present.as_bytes().chunks(DIGITS).any(|known| known == hash(field).as_bytes())
    };
    let is_new = |field: &Vec<String>| {
        !was_there(field) && field.split_last().is_some_and(|(_, outer)| was_there(outer))
    };
    unowned(pass, basis, read(pass.facts.parent.value(), basis)).iter().any(is_new)
}
