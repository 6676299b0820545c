//! Tells who has which fields of a target.

use serde_json::{Value, json};

use crate::expr::merge;
use crate::object::field_set::extract;
use crate::object::fields::is_empty;
use crate::object::patch::{self, Author, Owner, Record};
use crate::object::{Object, field_path};
use crate::plan::pass::Pass;

/// One entry of `managedFields`.
pub(super) struct Manager {
    pub id: Owner,
    pub set: Value,
    /// It is another patch, with this record.
    pub record: Option<Record>,
    /// It is this patch under a former name of its rule or its step.
    pub is_predecessor: bool,
}

pub(super) struct Owners {
    pub own: Value,
    pub others: Vec<Manager>,
    /// Another of this rule's present steps has a patch on the target too.
    pub has_sibling: bool,
}

pub(super) fn managers(object: &Object) -> impl Iterator<Item = Manager> {
    object.managed_entries().into_iter().map(|mut entry| {
        let set = entry.get_mut("fieldsV1").map(Value::take).unwrap_or_default();
        Manager { id: Owner::of(&entry), set, record: None, is_predecessor: false }
    })
}

pub(super) fn set_of(object: &Object, manager: &str) -> Value {
    object.applied_fields(manager).and_then(|set| serde_json::from_str(set).ok()).unwrap_or_else(|| json!({}))
}

/// Returns the part of an object that a set names.
pub(super) fn part_of(object: &Object, set: &Value) -> Value {
    if is_empty(set) { json!({}) } else { extract(object.value(), set) }
}

pub(super) fn held_by(object: &Object, manager: &str) -> Value {
    part_of(object, &set_of(object, manager))
}

impl Owners {
    pub fn of<'a>(&'a self, path: &'a [String]) -> impl Iterator<Item = &'a Manager> {
        self.others.iter().filter(|other| field_path::is_in(&other.set, path))
    }

    /// Returns the fields that the patch has set under any of its names.
    pub fn inherited(&self) -> Value {
        let mut set = self.own.clone();
        let predecessors = self.others.iter().filter(|other| other.is_predecessor);
        predecessors.for_each(|predecessor| merge(&mut set, predecessor.set.clone()));
        set
    }

    /// An object from a file, or from before the server tracked fields, does not tell a default from a choice.
    pub fn is_untracked(&self) -> bool {
        self.others.iter().all(|other| patch::is_manager(&other.id.manager))
    }
}

/// Tells whether a patch on this target was made for this rule and parent, by whichever step.
pub(super) fn is_ours(pass: &Pass, author: &Author, target: &Object) -> bool {
    pass.rule.is_named(&author.rule) && author.parent == super::author(pass, "", &target.key()).parent
}

/// Tells whether the rule still has the step that made one of its patches.
pub(super) fn is_current(pass: &Pass, author: &Author, target: &Object) -> bool {
    let is_step = |name: &str, kind: &crate::object::Kind| {
        name == author.step && target.kind().is(kind.group(), kind.name())
    };
    author.rule == pass.rule.name
        && pass.rule.patches().any(|(_, step, patch)| is_step(&step.name, &patch.target.place.kind))
}

pub(super) fn owners(pass: &Pass, target: &Object, author: &Author) -> Owners {
    let (name, records) = (author.manager(), Record::all(target));
    let mut owners = Owners { own: set_of(target, &name), others: Vec::new(), has_sibling: false };
    for mut other in managers(target).filter(|other| other.id.manager != name) {
        other.record = records.iter().find(|record| record.author.manager() == other.id.manager).cloned();
        if let Some(Record { author, .. }) =
            other.record.as_ref().filter(|record| is_ours(pass, &record.author, target))
        {
            other.is_predecessor = !is_current(pass, author, target);
            owners.has_sibling |= !other.is_predecessor;
        }
        owners.others.push(other);
    }
    owners
}
