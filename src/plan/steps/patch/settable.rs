//! Tells which fields the copy of a patch's claims can be believed about.
//!
//! Whoever can write a target can write a copy on it. So krule takes back only fields that some version of that step
//! could have set, which the rule's own record remembers.

use serde_json::Value;

use crate::object::claim::Claim;
use crate::object::patch::Author;
use crate::object::{Object, drawn, field_path, unions};
use crate::plan::pass::{Halt, Pass};
use crate::plan::{Failure, Verb};

/// These are the keys that lead to each field.
#[derive(Default)]
pub struct Settable(Vec<Vec<String>>);

impl Settable {
    /// It is empty if the rule has never had such a step for this kind.
    pub fn of(pass: &Pass, author: &Author, target: &Object) -> Result<Self, Halt> {
        let present = pass.rule.patches().filter(|(_, step, _)| step.name == author.step);
        let earlier =
            pass.facts.books.record.iter().flat_map(|record| record.patched.get(&author.step)).flatten();
        let kind = target.kind().with_group();
        let keys = |field: String| {
            let mut segments = field.split('/');
            (segments.next()? == kind)
                .then(|| segments.map(|key| format!("f:{}", drawn::unescape(key))).collect())
        };
        let fields = present.flat_map(|(.., patch)| patch.settable_fields()).chain(earlier.cloned());
        let fields: Vec<_> = fields.filter_map(keys).collect();
        match &pass.facts.books.record {
            // Without the rule's record, a step that has been dropped cannot be told from one that never was.
            Err(error) if fields.is_empty() => Err(Failure::api(Verb::Get, error).into()),
            _ => Ok(Self(fields)),
        }
    }

    fn covers(&self, path: &[String]) -> bool {
        self.0.iter().any(|field| path.starts_with(field))
    }

    /// A map that the server replaces whole counts too, if it holds nothing else and is no section such as `spec`.
    /// So does a default or a rival beside a field that the step sets.
    pub fn has(&self, claim: &Claim, target: &Value) -> bool {
        let Some((_, outer)) = claim.path.split_last() else { return false };
        let is_beside = || !outer.is_empty() && self.0.iter().any(|field| field.starts_with(outer));
        self.covers(&claim.path)
            || !outer.is_empty() && self.has_all_of(&claim.path, target)
            || (claim.is_default && claim.added == 1 || claim.is_eviction() && unions::is_member(&claim.path))
                && is_beside()
            || claim.is_eviction()
                && unions::decider(target, &claim.path).is_some_and(|path| self.covers(&path))
    }

    /// Tells whether the target has nothing at this path but what the step could have set.
    fn has_all_of(&self, path: &[String], target: &Value) -> bool {
        let inside = |key: &String| [path, &[format!("f:{key}")]].concat();
        self.covers(path)
            || self.0.iter().any(|field| field.starts_with(path))
                && field_path::get(target, path)
                    .and_then(Value::as_object)
                    .is_some_and(|map| map.keys().all(|key| self.has_all_of(&inside(key), target)))
    }
}
