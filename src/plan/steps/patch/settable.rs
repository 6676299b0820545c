//! Tells which fields a patch's record can be believed about.
//!
//! Whoever can write a target can write a record on it. So krule takes back only fields that some version of that step
//! could have set, which the rule's own record remembers.

use serde_json::Value;

use crate::object::patch::Author;
use crate::object::{Object, drawn, field_path};
use crate::plan::pass::Pass;

/// These are the keys that lead to each field.
#[derive(Default)]
pub struct Settable(Vec<Vec<String>>);

impl Settable {
    /// Returns `None` if the rule has never had such a step for this kind.
    pub fn of(pass: &Pass, author: &Author, target: &Object) -> Option<Self> {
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
        Some(Self(fields.filter_map(keys).collect())).filter(|settable| !settable.0.is_empty())
    }

    fn covers(&self, path: &[String]) -> bool {
        self.0.iter().any(|field| path.starts_with(field))
    }

    /// A map that the server replaces whole counts too, if it holds nothing else and is no section such as `spec`.
    pub fn has(&self, path: &[String], target: &Value) -> bool {
        self.covers(path) || path.len() > 1 && self.has_all_of(path, target)
    }

    /// Tells whether the target has nothing at this path but what the step could have set.
    pub fn has_all_of(&self, path: &[String], target: &Value) -> bool {
        let inside = |key: &String| [path, &[format!("f:{key}")]].concat();
        self.covers(path)
            || self.0.iter().any(|field| field.starts_with(path))
                && field_path::get(target, path)
                    .and_then(Value::as_object)
                    .is_some_and(|map| map.keys().all(|key| self.has_all_of(&inside(key), target)))
    }
}
