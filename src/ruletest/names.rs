//! How a test names an object: `Kind/name`, with the group or the namespace where that is not enough.

use std::collections::{BTreeSet, HashMap};

use crate::object::{Kind, ObjectKey};
use crate::yaml::suggest;

/// Every object that has existed in a case so far, and every kind that could.
#[derive(Default)]
pub struct Names {
    pub keys: BTreeSet<ObjectKey>,
    by_spelling: HashMap<String, BTreeSet<ObjectKey>>,
    pub kinds: BTreeSet<Kind>,
}

/// Returns `Kind`, then `Kind.group`.
fn kind_spellings(kind: &Kind) -> [String; 2] {
    let group = if kind.group().is_empty() { "core" } else { kind.group() };
    [kind.name().into(), format!("{}.{group}", kind.name())]
}

pub fn is_kind(text: &str, kind: &Kind) -> bool {
    kind_spellings(kind).iter().any(|spelling| spelling == text)
}

/// Lists an object's names from the shortest to the longest.
fn spellings(key: &ObjectKey) -> Vec<String> {
    let with_kinds = |name: &str| kind_spellings(&key.kind).map(|kind| format!("{kind}/{name}"));
    [key.name.name(), key.name.as_str()].into_iter().flat_map(with_kinds).collect()
}

impl Names {
    pub fn add(&mut self, key: &ObjectKey) {
        if self.keys.insert(key.clone()) {
            self.kinds.insert(key.kind.clone());
            for spelling in spellings(key) {
                self.by_spelling.entry(spelling).or_default().insert(key.clone());
            }
        }
    }

    fn called(&self, text: &str) -> impl Iterator<Item = &ObjectKey> {
        self.by_spelling.get(text).into_iter().flatten()
    }

    /// Returns the shortest name that fits this object alone.
    pub fn of(&self, key: &ObjectKey) -> String {
        let unique = spellings(key).into_iter().find(|spelling| self.called(spelling).nth(1).is_none());
        unique.unwrap_or_else(|| key.to_string())
    }

    /// Returns `None` for an object that has never existed. A kind that cannot exist is a slip, not an absence.
    pub fn resolve(&self, text: &str) -> Result<Option<&ObjectKey>, String> {
        let (kind, _) =
            text.split_once('/').ok_or_else(|| format!("`{text}` names no object: write Kind/name"))?;
        self.check_kind(kind)?;
        match Vec::from_iter(self.called(text)).as_slice() {
            [] => Ok(None),
            [key] => Ok(Some(key)),
            keys => {
                let names: Vec<String> = keys.iter().map(|key| self.of(key)).collect();
                Err(format!("`{text}` fits several objects: write {}", names.join(" or ")))
            }
        }
    }

    pub fn check_kind(&self, text: &str) -> Result<(), String> {
        if self.kinds.iter().any(|kind| is_kind(text, kind)) {
            return Ok(());
        }
        let cure = suggest(text, self.kinds.iter().map(Kind::name)).map(|cure| format!(": {cure}"));
        Err(format!("neither the rule nor the test has a kind `{text}`{}", cure.unwrap_or_default()))
    }

    pub fn existing(&self, text: &str) -> Result<ObjectKey, String> {
        self.resolve(text)?.cloned().ok_or_else(|| {
            let known: Vec<String> = self.keys.iter().map(|key| self.of(key)).collect();
            let cure = suggest(text, known.iter().map(String::as_str));
            format!(
                "there is no `{text}`: {}",
                cure.unwrap_or_else(|| format!("there are {}", known.join(", ")))
            )
        })
    }
}
