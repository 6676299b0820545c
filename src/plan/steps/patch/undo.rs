//! Works out what a patch displaces, and how to undo that.

use serde_json::{Value, json};

use super::owners::{Manager, Owners, managers, set_of};
use super::settable::Settable;
use crate::expr::merge;
use crate::object::Object;
use crate::object::field_path::{self, FieldPath, get, is_in, leaves};
use crate::object::fields::is_empty;
use crate::object::patch::{Author, Owner, Record, Undo};

/// The writes that take back what a patch no longer wants. Each is worked out for the object as it is now.
#[derive(Default)]
pub(super) struct Undoing {
    pub restore: Vec<(FieldPath, Value)>,
    pub remove: Vec<FieldPath>,
    /// The patch's manager loses each of these fields, and the managers listed get it.
    pub disown: Vec<(FieldPath, Vec<Owner>)>,
}

/// These maps gather the keys of many writers, not all of whom the server records. So none is ever removed whole.
fn is_shared_map(path: &[String]) -> bool {
    matches!(path, [first] if first == "f:data" || first == "f:metadata")
        || matches!(path, [first, _] if first == "f:metadata")
}

/// Returns the undo entries for the fields that the rehearsal holds, and the first that somebody else has set
/// to another value.
pub(super) fn displaced(
    live: &Object,
    rehearsed: &Object,
    owners: &Owners,
    record: &Record,
) -> (Vec<Undo>, Option<(FieldPath, String)>) {
    let (mut record, mut conflict, marks) = (record.clone(), None, record.author.mark_paths());
    let inherited = owners.inherited();
    for path in
        leaves(&set_of(rehearsed, &record.author.manager())).into_iter().filter(|path| !marks.contains(path))
    {
        let (before, others) = (get(live.value(), &path), Vec::from_iter(owners.of(&path)));
        let (is_held, is_changed) = (is_in(&owners.own, &path), before != get(rehearsed.value(), &path));
        if is_changed && before.is_some_and(|value| !is_empty(value)) {
            let owner = others
                .iter()
                .find(|other| !other.is_predecessor)
                .map(|other| format!("`{}`", other.id.manager));
            let stranger = (owners.is_untracked() && !is_in(&inherited, &path)).then(|| "somebody".into());
            conflict = conflict.or(owner.or(stranger).map(|owner| (path.clone(), owner)));
        }
        // The value of a patch that is to be removed is no more the field's own than ours is.
        let donor = others.iter().find_map(|other| other.record.as_ref().filter(|record| !record.keep));
        let is_recorded = is_held && record.undo_of(&path).is_some();
        let entry = match (donor, before) {
            (Some(_), _) if is_recorded => None,
            (Some(donor), _) if let Some(entry) = donor.undo_of(&path) => Some(entry.clone()),
            (_, None) => {
                let mut prefixes = (1..=path.len()).map(|length| &path[..length]);
                let absent =
                    prefixes.find(|prefix| !is_shared_map(prefix) && get(live.value(), prefix).is_none());
                absent.map(|path| Undo { path: path.into(), value: None, owners: Vec::new() })
            }
            _ if !is_changed || is_recorded && others.is_empty() => None,
            (_, Some(value)) => {
                let owners = others.iter().map(|other| other.id.clone()).collect();
                Some(Undo { path: path.clone(), value: Some(value.clone()), owners })
            }
        };
        if let Some(entry) = entry {
            record.undo.retain(|known| known.path != entry.path && known.path != path);
            record.undo.push(entry);
        }
    }
    record.undo.sort_by(|one, other| one.path.cmp(&other.path));
    (record.undo, conflict)
}

/// Plans the undoing of each field that the patch holds and `manifest` lacks. With `keep`, the values stay.
pub(super) fn plan(
    live: &Object,
    author: &Author,
    record: Option<&Record>,
    keep: bool,
    manifest: &Value,
    settable: &Settable,
) -> Undoing {
    let (name, marks, mut undoing) = (author.manager(), author.mark_paths(), Undoing::default());
    let (ours, others): (Vec<Manager>, Vec<Manager>) =
        managers(live).partition(|manager| manager.id.manager == name);
    let is_spare = |path: &[String]| {
        get(manifest, path).is_none() && others.iter().all(|other| !is_in(&other.set, path))
    };
    for manager in &ours {
        // Restoring a value is an update, so such an entry shows that a pass got no further than that.
        let is_restored = manager.id.operation != "Apply";
        let is_wanted = |path: &FieldPath| !is_restored && get(manifest, path).is_some();
        for path in leaves(&manager.set).into_iter().filter(|path| !is_wanted(path)) {
            let undo = record.filter(|record| {
                !keep
                    && !record.keep
                    && !marks.contains(&path)
                    && (is_restored || settable.has(&path, live.value()))
            });
            let undo =
                undo.and_then(|record| record.undo_of(&path).or_else(|| around(record, &path, is_restored)));
            let mut heirs = Vec::new();
            match undo {
                Some(Undo { owners, .. }) if is_restored => heirs.clone_from(owners),
                Some(Undo { value: Some(value), owners, path: saved })
                    if *saved == path && is_spare(&path) =>
                {
                    undoing.restore.push((path.clone(), value.clone()));
                    heirs.clone_from(owners);
                }
                Some(Undo { value: None, path: absent, .. }) => {
                    let mut prefixes = (absent.len()..=path.len()).map(|length| &path[..length]);
                    let outermost = prefixes.find(|prefix| {
                        is_spare(prefix)
                            && !field_path::is_item_key(prefix)
                            && (prefix.len() > 1 || settable.has_all_of(prefix, live.value()))
                    });
                    undoing.remove.extend(outermost.map(Vec::from));
                }
                _ => {}
            }
            undoing.disown.push((path, heirs));
        }
    }
    // The record is this patch's even if a backup tool has written it back. Only the label can be another's too.
    let is_stale = |path: &FieldPath| {
        let is_label = path.get(1).is_some_and(|map| map == "f:labels");
        let is_other_patch =
            |other: &Manager| crate::object::patch::is_manager(&other.id.manager) && is_in(&other.set, path);
        get(live.value(), path).is_some()
            && get(manifest, path).is_none()
            && !(is_label && others.iter().any(is_other_patch))
    };
    undoing.remove.extend(marks.iter().filter(|path| is_stale(path)).cloned());
    undoing
}

/// An update can own the whole of what it has restored a part of.
fn around<'a>(record: &'a Record, path: &[String], is_restored: bool) -> Option<&'a Undo> {
    record.undo.iter().find(|undo| is_restored && undo.path.starts_with(path))
}

impl Undoing {
    pub fn is_empty(&self) -> bool {
        self.disown.is_empty() && self.remove.is_empty()
    }

    pub fn restored(&self, live: &Value) -> Value {
        let mut object = live.clone();
        for (path, value) in &self.restore {
            field_path::get_mut(&mut object, path).into_iter().for_each(|field| field.clone_from(value));
        }
        object
    }

    /// Returns the object as the whole undoing would leave it.
    pub fn result(&self, live: &Value) -> Value {
        self.removed(&self.restored(live))
    }

    pub fn removed(&self, live: &Value) -> Value {
        let mut object = live.clone();
        self.remove.iter().for_each(|path| field_path::remove(&mut object, path));
        object
    }

    /// Returns the entries of `managedFields` once the manager has disowned the fields.
    pub fn entries(&self, live: &Object, manager: &str) -> Vec<Value> {
        let mut entries = live.managed_entries();
        entries.retain(|entry| entry["manager"] != manager || entry["operation"] == "Apply");
        for (path, heirs) in &self.disown {
            for entry in entries.iter_mut().filter(|entry| entry["manager"] == manager) {
                field_path::take_out(&mut entry["fieldsV1"], path);
            }
            for heir in heirs {
                let mut entry = json!({"apiVersion": live.kind().api_version(), "fieldsType": "FieldsV1"});
                entry["fieldsV1"] = field_path::to_set(path);
                merge(&mut entry, json!(heir));
                match entries.iter_mut().find(|known| Owner::of(known) == *heir) {
                    Some(known) => merge(&mut known["fieldsV1"], entry["fieldsV1"].take()),
                    None => entries.push(entry),
                }
            }
        }
        entries.retain(|entry| !is_empty(&entry["fieldsV1"]));
        // The server takes an empty list for no change, and this for none at all.
        entries.resize(entries.len().max(1), json!({}));
        entries
    }
}
