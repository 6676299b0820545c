//! Tells who has which fields of a target, and works out who should.
//!
//! A patch's manager keeps only the fields that the patch has added. A value that it has displaced belongs to nobody, and a
//! list that it shares goes back to the list's owner. So the owner's next apply meets no conflict.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::{Value, json};

use super::version;
use crate::expr::merge;
use crate::object::claim::Claim;
use crate::object::field_path::{self, is_in};
use crate::object::fields::is_empty;
use crate::object::patch::{self, Author, Owner};
use crate::object::{Kind, Object, unions};
use crate::plan::pass::Pass;
use crate::rule::define::conversion::{Converter, version_of};

/// The server merges its oldest entries under this name, whoever wrote them.
const ANCIENT: &str = "ancient-changes";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Own,
    /// Format 2 applied the patch's fields under this entry.
    Applied,
    OtherPatch,
    /// It has written the patch's own record back, as a restore does, and so has not chosen the values that came with that.
    Restorer,
    Ancient,
    Chooser,
}

pub(super) struct Owners {
    entries: Vec<(Role, Value)>,
    author: Author,
    kind: Kind,
    /// Each entry spells its fields as the version does that its manager has written.
    converters: Vec<Arc<Converter>>,
}

impl Owners {
    pub fn of(pass: &Pass, target: &Object, author: &Author) -> Self {
        let (writer, manager, marks) = (author.writer(), author.manager(), author.mark_paths());
        let role = |entry: &Value| match entry["manager"].as_str().unwrap_or_default() {
            name if name == manager && entry["operation"] == "Apply" => Role::Applied,
            name if name == writer || name == manager => Role::Own,
            name if patch::is_manager(name) => Role::OtherPatch,
            ANCIENT => Role::Ancient,
            _ if marks.first().is_some_and(|record| is_in(&entry["fieldsV1"], record)) => Role::Restorer,
            _ => Role::Chooser,
        };
        let entries = target.managed_entries().into_iter().map(|entry| (role(&entry), entry)).collect();
        let kind = target.kind();
        Self { entries, author: author.clone(), converters: version::known_converters(pass, &kind), kind }
    }

    /// Restates a path from one version to another, where some rule converts between the two.
    fn restated<'p>(&self, path: &'p [String], from: &str, to: &str) -> Cow<'p, [String]> {
        let converter = self.converters.iter().find(|it| from != to && it.has(from) && it.has(to));
        converter.map_or(path.into(), |converter| converter.member_path(path, from, to).into())
    }

    /// Returns one of the target's paths as an entry's version spells it.
    fn spelt<'p>(&self, entry: &Value, path: &'p [String]) -> Cow<'p, [String]> {
        self.restated(path, self.kind.version(), version_of(entry))
    }

    fn is_in(&self, entry: &Value, path: &[String]) -> bool {
        is_in(&entry["fieldsV1"], &self.spelt(entry, path))
    }

    pub fn has(&self, roles: &[Role], path: &[String]) -> bool {
        self.entries.iter().any(|(role, entry)| roles.contains(role) && self.is_in(entry, path))
    }

    /// The server does not start to track the fields of such an object for an update, unless that brings an entry.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn has_restorer(&self) -> bool {
        self.has(&[Role::Restorer], &[])
    }

    /// Lists the managers of a field that are no patches.
    pub fn foreign(&self, path: &[String]) -> Vec<Owner> {
        let is_foreign = |role| matches!(role, Role::Restorer | Role::Ancient | Role::Chooser);
        let entries =
            self.entries.iter().filter(|(role, entry)| is_foreign(*role) && self.is_in(entry, path));
        entries.map(|(_, entry)| Owner::of(entry)).collect()
    }

    /// An object from a file, or from before the server tracked fields, does not tell a default from a choice.
    pub fn is_untracked(&self) -> bool {
        self.foreign(&[]).is_empty()
    }

    /// Tells whether somebody has written, in another version of the kind, a field that cannot be found in the target's version.
    pub fn has_unmatched_field(&self, target: &Value) -> bool {
        let own = self.kind.version();
        let mut others = self.entries.iter().filter(|(role, entry)| {
            *role == Role::Chooser && version_of(entry) != own && entry["subresource"] != "status"
        });
        others.any(|(_, entry)| {
            let paths = field_path::leaves(&entry["fieldsV1"]);
            paths
                .iter()
                .any(|path| field_path::get(target, &self.restated(path, version_of(entry), own)).is_none())
        })
    }

    /// Returns the fields that format 2 has applied for the patch.
    pub fn applied(&self) -> Option<&Value> {
        self.entries.iter().find(|(role, _)| *role == Role::Applied).map(|(_, entry)| &entry["fieldsV1"])
    }

    /// Returns `managedFields` for a patch that has these claims and has given those up, unless it is right already.
    /// Each of those goes to the owners that it lists.
    pub fn settled(&self, claims: &[Claim], given_up: &[Claim], has_marks: bool) -> Option<Vec<Value>> {
        let mut entries = self.entries.clone();
        entries.retain(|(role, _)| *role != Role::Applied);
        let own =
            Owner { manager: self.author.writer(), operation: "Update".into(), subresource: String::new() };
        let mut hand_over = |path: &[String], from: &[Role], heirs: &[Owner]| {
            let mut inside = json!({});
            for (_, entry) in entries.iter_mut().filter(|(role, _)| from.contains(role)) {
                let path = self.spelt(entry, path);
                let held = path.iter().try_fold(&entry["fieldsV1"], |set, member| set.get(member));
                held.into_iter().for_each(|held| merge(&mut inside, held.clone()));
                field_path::take_out(&mut entry["fieldsV1"], &path);
            }
            for heir in heirs {
                // The server keeps a manager's updates apart by version.
                let is_heir = |entry: &Value| {
                    Owner::of(entry) == *heir
                        && (heir.operation != "Update" || version_of(entry) == self.kind.version())
                };
                let at = entries.iter().position(|(_, entry)| is_heir(entry)).unwrap_or_else(|| {
                    let mut entry = json!({"apiVersion": self.kind.api_version(), "fieldsType": "FieldsV1", "fieldsV1": {}});
                    merge(&mut entry, json!(heir));
                    entries.push((if *heir == own { Role::Own } else { Role::Chooser }, entry));
                    entries.len() - 1
                });
                let path = self.spelt(&entries[at].1, path);
                let mut fields = field_path::to_set(&path);
                merge(&mut fields, path.iter().rfold(inside.clone(), |inner, member| json!({member: inner})));
                merge(&mut entries[at].1["fieldsV1"], fields);
            }
        };
        let (ours, inherited) = ([Role::Own, Role::Applied], [Role::Restorer, Role::Applied]);
        for claim in given_up {
            let path = claim.tracked_path();
            hand_over(path, &[Role::Own], if self.has(&ours, path) { &claim.owners } else { &[] });
            unions::alias(path).into_iter().for_each(|alias| hand_over(&alias, &[Role::Own], &[]));
        }
        for claim in claims {
            let path = claim.tracked_path();
            match (claim.list, claim.added) {
                (0, 0) if self.has(&[Role::Own, Role::Restorer], path) => {
                    hand_over(path, &[Role::Own, Role::Restorer], &[]);
                }
                (0, 1..) if self.has(&inherited, path) || self.has(&[Role::OtherPatch], path) => {
                    hand_over(path, &[Role::Restorer], std::slice::from_ref(&own));
                }
                (1.., _) if self.has(&ours, path) => hand_over(path, &[Role::Own], &claim.owners),
                _ => {}
            }
        }
        for (at, path) in self.author.mark_paths().into_iter().enumerate() {
            if has_marks && (self.has(&inherited, &path) || self.is_empty() && at == 0) {
                hand_over(&path, &[Role::Restorer], std::slice::from_ref(&own));
            } else if !has_marks && !self.has(&[Role::Own], &path) {
                // The manager may still hold the map that it made for its marks.
                hand_over(&path, &[Role::Own], &[]);
            }
        }
        entries.retain(|(_, entry)| !is_empty(&entry["fieldsV1"]));
        let is_same =
            entries.iter().eq(self.entries.iter().filter(|(_, entry)| !is_empty(&entry["fieldsV1"])));
        let mut entries: Vec<Value> = entries.into_iter().map(|(_, entry)| entry).collect();
        // The server takes an empty list for no change, and this for none at all.
        entries.resize(entries.len().max(1), json!({}));
        (!is_same).then_some(entries)
    }
}
