//! The versions of the simulated rule, and what each wants, said again in plain code.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use serde_json::Value;

use super::model::{Surroundings, child_key};
use crate::object::{Object, ObjectKey, items};
use crate::rule::{Rule, files};

/// A limit that no run reaches.
pub const AMPLE: usize = 999;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Edit {
    /// The whole rule is in CEL.
    Cel,
    Reword,
    /// A param gives several steps' children other names.
    Suffix,
    /// The claim's template gives it another name.
    RenameClaim,
    /// A param changes a field of the claim that cannot be changed in place.
    Class,
    Orphan,
    NoUpdate,
    /// A defined default no longer asks for the claim.
    Default,
    /// The file ends before the step `shared`.
    Truncate,
    /// The file ends before the password.
    TruncatePassword,
    Retire,
    /// Every bin is deleted, whatever its parent says.
    Sweep,
    /// The rule books a room for each parent that asks for `dim`, by a call that runs once.
    Book,
    Limit(usize),
}

fn in_cel(text: &str) -> String {
    let mut rule = crate::yaml::from_str(text).ok().unwrap();
    super::in_cel::restate(&mut rule);
    rule.to_string()
}

/// The edits that set it apart from the rule's file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Version(Vec<Edit>);

impl Version {
    /// Makes the edit, or takes it back.
    pub fn toggle(&mut self, edit: Edit) {
        let had = self.has(edit);
        self.0.retain(|known| std::mem::discriminant(known) != std::mem::discriminant(&edit));
        self.0.extend((!had).then_some(edit));
        self.0.sort();
    }

    pub fn has(&self, edit: Edit) -> bool {
        self.0.contains(&edit)
    }

    pub fn limit(&self) -> Option<usize> {
        self.0.iter().find_map(|edit| if let Edit::Limit(limit) = edit { Some(*limit) } else { None })
    }

    pub fn rule(&self) -> Arc<Rule> {
        static RULES: LazyLock<Mutex<HashMap<Version, Arc<Rule>>>> = LazyLock::new(Mutex::default);
        let known = RULES.lock().get(self).cloned();
        known.unwrap_or_else(|| {
            let rule = self.load();
            RULES.lock().insert(self.clone(), rule.clone());
            rule
        })
    }

    fn load(&self) -> Arc<Rule> {
        let before = |text: &str, line: &str| text.split(line).next().unwrap().to_owned();
        let text = self.0.iter().fold(include_str!("rule.yaml").to_owned(), |text, edit| match edit {
            Edit::Cel => text,
            Edit::Reword => text.replace("edition: one", "edition: two"),
            Edit::Suffix => text.replace(r#"suffix: """#, "suffix: -new"),
            Edit::RenameClaim => text.replace("}}-claim", "}}-volume"),
            Edit::Class => text.replace("class: slow", "class: fast"),
            Edit::Orphan => text.replace("onDelete: delete", "onDelete: orphan"),
            Edit::NoUpdate => text.replace("update: true", "update: false"),
            Edit::Default => text.replace("default: true", "default: false"),
            Edit::Truncate => before(&text, "    # Both parents"),
            Edit::TruncatePassword => before(&text, "          password:"),
            Edit::Retire => {
                before(&text, "    # Both parents")
                    + "  retired: {shared: {apiVersion: v1, kind: ConfigMap}}\n"
            }
            Edit::Sweep => text.replace("$.parent.spec.bin", "true"),
            Edit::Book => text.replace("# CALLS", super::rooms::CALLS),
            Edit::Limit(limit) => text.replace("# LIMIT", &format!("maxReloadDeletions: {limit}")),
        });
        let text = if self.has(Edit::Cel) { in_cel(&text) } else { text };
        let mut loaded = files::load_bytes("rule.yaml", text.as_bytes(), &[]);
        assert!(loaded.problems.is_empty(), "{}", loaded.problems[0].render(false));
        loaded.rules.remove(0)
    }

    /// What each child's `text` should say.
    pub fn text(&self, parent: &Object) -> String {
        format!("{} {}", if self.has(Edit::Reword) { "two" } else { "one" }, parent.value()["spec"]["text"])
    }

    /// The part of the claim's storage class that the rule gives.
    pub fn class(&self) -> &'static str {
        if self.has(Edit::Class) { "fast" } else { "slow" }
    }

    /// The edits that can make a step destroy a child.
    pub fn edits_of(&self, step: &str) -> Vec<Edit> {
        let concerns = |edit: &Edit| match edit {
            Edit::Suffix => ["worker", "item", "many", "disk"].contains(&step),
            Edit::RenameClaim | Edit::Class | Edit::Default | Edit::Reword => step == "claim",
            Edit::TruncatePassword => step == "key",
            _ => false,
        };
        self.0.iter().copied().filter(concerns).collect()
    }

    /// The children that a step should have; `None` where nothing proves what those are.
    pub fn wanted(&self, step: &str, parent: &Object, around: &Surroundings) -> Option<Vec<ObjectKey>> {
        let (spec, name) = (&parent.value()["spec"], parent.name());
        let suffix = if self.has(Edit::Suffix) { "-new" } else { "" };
        let all = |flag: bool, names: Vec<String>| {
            let mut keys: Vec<_> =
                names.iter().filter(|_| flag).map(|child| child_key(name.name(), child)).collect();
            keys.sort();
            Some(keys)
        };
        let each = |list: &Value, prefix: &str, suffix: &str| {
            items(list).iter().map(|item| format!("{prefix}{}{suffix}", item.as_str().unwrap())).collect()
        };
        let disks = around.pool.as_ref().map_or(&Value::Null, |pool| &pool.value()["spec"]["disks"]);
        match step {
            "far" if parent.is_deleting() => all(false, Vec::new()),
            _ if parent.is_deleting() => None,
            "shared" if self.has(Edit::Retire) => all(false, Vec::new()),
            "shared" if self.has(Edit::Truncate) || self.has(Edit::TruncatePassword) => None,
            _ if spec["invalid"] == true => None,
            "token" | "key" => all(true, vec![step.into()]),
            "worker" => all(spec[step] == true, vec![format!("worker{suffix}")]),
            "item" => all(true, each(&spec["items"], "", suffix)),
            "many" => all(spec[step] == true, (0..11).map(|n| format!("many{n}{suffix}")).collect()),
            "gated" => all(
                around.config.as_ref()?.value()["data"]["open"] == "yes" && spec[step] == true,
                vec![step.into()],
            ),
            "claim" => {
                let name = if self.has(Edit::RenameClaim) { "volume" } else { "claim" };
                all(spec[step] == true && !self.has(Edit::Default), vec![name.into()])
            }
            "disk" | "mount" if around.is_pool_unserved => None,
            "disk" => all(spec["disk"] == true, each(disks, "disk-", suffix)),
            "mount" => all(spec["disk"] == true, each(disks, "mount-", "")),
            _ => all(spec[step] == true, vec![step.into()]),
        }
    }
}
