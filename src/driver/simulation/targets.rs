//! The objects that the rule patches and deletes, and what must hold of them.
//!
//! Both parents put their text on one lamp and an item in its list of tags, and `a` also forces its level. Each parent has a bin to delete.

use std::sync::Arc;

use serde_json::{Value, json};

use super::model::{bare, key, parent_key};
use super::promises::{Deed, ensure};
use super::scenario::Backup;
use super::version::{Edit, Version};
use crate::driver::backend::server::{BOOKKEEPING, Server};
use crate::object::hold::Hold;
use crate::object::topology::Topology;
use crate::object::{Object, ObjectKey, field_set, items, parent_record, patch};

/// What their owner does to them.
#[derive(Clone, Copy, Debug)]
pub enum Handling {
    SetLevel,
    /// Takes the parents' texts off the lamp.
    Wipe,
    /// Replaces its annotations with none, or with those that it had at the rollback before.
    RollBack {
        is_old: bool,
    },
    /// Puts a tag of its own in the list, in place of its last.
    Retag,
    DeleteOrCreateLamp,
    CreateBin(&'static str),
}

fn lamp_key() -> ObjectKey {
    key("example.com/v1", "Lamp", "default", "lamp")
}

fn bin_key(parent: &str) -> ObjectKey {
    key("example.com/v1", "Bin", "default", &format!("{parent}-bin"))
}

pub fn is_target(key: &ObjectKey) -> bool {
    ["Lamp", "Bin"].contains(&key.kind.name())
}

pub fn furnish(server: &mut Server) {
    Handling::DeleteOrCreateLamp.happen(server);
    for parent in ["a", "b"] {
        Handling::CreateBin(parent).happen(server);
    }
}

impl Handling {
    pub fn happen(self, server: &mut Server) {
        // The owner notes each level that it chooses, so that the lamp itself says what must be given back.
        let level = json!({"spec": {"level": server.revision(), "chosen": server.revision()}});
        match self {
            Self::SetLevel => _ = server.patch(&lamp_key(), &level),
            Self::Wipe => _ = server.patch(&lamp_key(), &json!({"spec": {"a": null, "b": null}})),
            Self::RollBack { is_old } => roll_back(server, is_old),
            Self::Retag => {
                let tags = server.get(&lamp_key()).map(|lamp| items(&lamp.value()["spec"]["tags"]).to_vec());
                let mut tags: Vec<_> =
                    tags.into_iter().flatten().filter(|tag| tag["by"] != "owner").collect();
                tags.insert(0, json!({"by": "owner", "at": server.revision()}));
                _ = server.patch(&lamp_key(), &json!({"spec": {"tags": tags}}));
            }
            Self::DeleteOrCreateLamp if server.delete(&lamp_key()).is_err() => {
                server.put(lamp_key().manifest(&level)).unwrap();
            }
            Self::CreateBin(parent) if server.get(&bin_key(parent)).is_none() => {
                server.put(bare(&bin_key(parent))).unwrap();
            }
            Self::DeleteOrCreateLamp | Self::CreateBin(_) => {}
        }
    }
}

/// While the lamp has this label, one of the two places that know its former level may have lost it.
const RESTORED: &str = "restored";

fn roll_back(server: &mut Server, is_old: bool) {
    let Some(lamp) = server.get(&lamp_key()).filter(|lamp| lamp.label(RESTORED).is_none()) else { return };
    let mut lamp = lamp.value().clone();
    let old = std::mem::replace(&mut lamp["spec"]["history"], Value::Null);
    let now = std::mem::replace(&mut lamp["metadata"]["annotations"], if is_old { old } else { Value::Null });
    lamp["spec"]["history"] = now;
    server.put(lamp).unwrap();
}

pub fn restore(server: &mut Server, backup: Backup) {
    _ = server.patch(&lamp_key(), &json!({"metadata": {"labels": {RESTORED: "yes"}}}));
    if let (Some(lamp), Backup::Lamp | Backup::LampWithoutRecords) =
        (server.get(&lamp_key()).cloned(), backup)
    {
        let mut saved = lamp.value().clone();
        saved["metadata"].as_object_mut().unwrap().retain(|key, _| !BOOKKEEPING.contains(&key.as_str()));
        let set = field_set::of(&saved, Topology::of(&lamp.kind(), &Value::Null));
        saved["metadata"]["managedFields"] =
            json!([{"manager": "restorer", "operation": "Apply", "fieldsV1": set}]);
        server.delete(&lamp_key()).unwrap();
        server.put(saved).unwrap();
    }
    let records = server.objects().map(|object| object.key()).filter(parent_record::is_key);
    for key in records.filter(|_| !matches!(backup, Backup::Lamp)).collect::<Vec<_>>() {
        server.delete(&key).unwrap();
    }
}

/// Both places know all again, unless a parent is invalid and so could not run its patch.
pub fn note_settled(server: &mut Server) {
    if can_restore(server) {
        _ = server.patch(&lamp_key(), &json!({"metadata": {"labels": {RESTORED: null}}}));
    }
}

/// A parent that is invalid cannot mend what a rollback has taken, and a restore would then take the rest.
pub fn can_restore(server: &Server) -> bool {
    ["a", "b"]
        .into_iter()
        .all(|name| server.get(&parent_key(name)).is_none_or(|it| it.value()["spec"]["invalid"] != true))
}

fn tags_of(spec: &Value, is_meant: impl Fn(&Value) -> bool) -> Vec<&Value> {
    items(&spec["tags"]).iter().filter(|tag| is_meant(&tag["by"])).collect()
}

fn is_approved(object: &Object) -> bool {
    Hold::of(object).is_some_and(|hold| hold.is_approved(object))
}

fn asks(parent: &Object, flag: &str) -> bool {
    let spec = &parent.value()["spec"];
    spec[flag] == true && spec["invalid"] != true && !parent.is_deleting()
}

pub fn check_deed(&Deed { version, parent, key, before, server, evidence }: &Deed) -> Result<(), String> {
    let before = before.ok_or_else(|| format!("promise 4: {key} was created"))?;
    let Some(after) = server.get(key) else {
        let is_asked_for = evidence.parents.iter().any(|parent| asks(parent, "bin"));
        ensure(*key == bin_key(parent) && (is_asked_for || version.has(Edit::Sweep)), || {
            format!("promise 3: {key} was deleted without proof")
        })?;
        let has_consent = is_approved(before) || version.limit().is_some();
        return ensure(has_consent || is_asked_for && !version.has(Edit::Sweep), || {
            format!("loss: an edit of the rule deleted {key}")
        });
    };
    let (old, new) = (&before.value()["spec"], &after.value()["spec"]);
    let is_ours = |field: &str| *key == lamp_key() && (field == parent || field == "level" && parent == "a");
    ensure(
        ["a", "b", "level", "chosen"].iter().all(|field| is_ours(field) || old[field] == new[field]),
        || format!("promise 2: another writer's field in {key} was overwritten"),
    )?;
    ensure(tags_of(old, |by| by != parent) == tags_of(new, |by| by != parent), || {
        format!("promise 2: another writer's tag in {key} was changed")
    })?;
    ensure(new["level"] == 0 || new["level"] == new["chosen"], || {
        format!("promise 2: {key} got a wrong level")
    })?;
    let is_held = server.get(&parent_key(parent)).is_some_and(|parent| parent.finalizers().next().is_some());
    ensure(is_held || new[parent].is_null() || old[parent] == new[parent], || {
        format!("promise 5: {key} was patched while no finalizer would take that back")
    })
}

/// `was_edited` tells whether any version has had another `when` for its delete.
pub fn check_converged(version: &Version, server: &Server, was_edited: bool) -> Result<(), String> {
    let parent = |name| server.get(&parent_key(name)).map(Arc::as_ref);
    for name in ["a", "b"]
        .into_iter()
        .filter(|name| parent(name).is_none_or(|it| it.value()["spec"]["invalid"] != true))
    {
        let dimming = parent(name).filter(|parent| asks(parent, "dim"));
        if let Some(lamp) = server.get(&lamp_key()) {
            let spec = &lamp.value()["spec"];
            let level = if dimming.is_some() { &json!(0) } else { &spec["chosen"] };
            let text = Value::from(dimming.map(|parent| version.text(parent)));
            // An annotation that a rollback has brought back is in nobody's sight, and means nothing.
            let is_marked = lamp.label(&patch::label(&patch::parent_id(&parent_key(name)))).is_some();
            ensure(
                spec[name] == text
                    && (name == "b" || spec["level"] == *level)
                    && tags_of(spec, |by| by == name).len() == usize::from(dimming.is_some())
                    && is_marked == dimming.is_some(),
                || format!("{name} left the lamp as {}", lamp.value()),
            )?;
        }
        if let (Some(bin), Some(parent)) = (server.get(&bin_key(name)), parent(name)) {
            let (is_due, is_held) =
                (asks(parent, "bin") || version.has(Edit::Sweep), Hold::of(bin).is_some());
            let may_be_held = is_due && was_edited && !is_approved(bin);
            ensure(!is_held || may_be_held, || format!("{} is held for no reason", bin.key()))?;
            ensure(is_held || !is_due, || format!("{} was not deleted", bin.key()))?;
        }
    }
    Ok(())
}
