//! The objects that the rule patches and deletes, and what must hold of them.
//!
//! Both parents put their text on one lamp, and `a` also forces its level. Each parent has a bin to delete.

use std::sync::Arc;

use serde_json::{Value, json};

use super::model::{bare, key, parent_key};
use super::promises::{Deed, ensure};
use super::version::{Edit, Version};
use crate::driver::backend::server::Server;
use crate::object::hold::Hold;
use crate::object::{Object, ObjectKey};

/// What their owner does to them.
#[derive(Clone, Copy, Debug)]
pub enum Handling {
    SetLevel,
    /// Takes the parents' texts off the lamp.
    Wipe,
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
            let is_marked = lamp.value()["metadata"].to_string().contains(&format!("default/{name}\\\""));
            ensure(
                spec[name] == text
                    && (name == "b" || spec["level"] == *level)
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
