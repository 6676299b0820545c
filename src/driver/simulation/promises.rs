//! What must hold of each write, and of the cluster once all is quiet.

use std::sync::Arc;

use serde_json::Value;

use super::losses::History;
use super::model::{FOREIGN, SIZE, Surroundings, child_key, parent_key};
use super::targets;
use super::version::{Edit, Version};
use crate::driver::backend::server::Server;
use crate::object::{Object, ObjectKey, parent_record};

const STEPS: [&str; 12] =
    ["token", "copy", "worker", "item", "many", "gated", "far", "claim", "disk", "mount", "key", "shared"];

/// Every state that the parent and its surroundings have really had since a pass began.
#[derive(Default)]
pub struct Evidence {
    pub parents: Vec<Arc<Object>>,
    surroundings: Vec<Surroundings>,
}

impl Evidence {
    pub fn note(&mut self, server: &Server, parent: &str) {
        self.parents.extend(server.get(&parent_key(parent)).cloned());
        self.surroundings.push(Surroundings::of(server));
    }

    fn disowns(&self, version: &Version, step: &str, key: &ObjectKey) -> bool {
        self.parents.iter().any(|parent| {
            let mut wanted =
                self.surroundings.iter().filter_map(|around| version.wanted(step, parent, around));
            wanted.any(|wanted| !wanted.contains(key))
        })
    }
}

/// The step and the parent that made an object.
pub fn maker(object: &Object) -> Option<(&str, &str)> {
    let owner = object.annotation("krule.dev/owner").filter(|_| object.label(FOREIGN).is_none())?;
    owner.strip_prefix("sim/")?.split_once("/default/")
}

pub fn ensure(holds: bool, broken: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(broken()) }
}

/// One write that the server has accepted.
pub struct Deed<'a> {
    pub version: &'a Version,
    pub parent: &'a str,
    pub key: &'a ObjectKey,
    pub before: Option<&'a Object>,
    pub server: &'a Server,
    pub evidence: &'a Evidence,
}

impl Deed<'_> {
    pub fn check(&self, history: &mut History) -> Result<(), String> {
        let &Self { version, parent, key, before, server, evidence } = self;
        let after = server.get(key).map(Arc::as_ref);
        let is_idle = before.zip(after).is_some_and(|(before, after)| before.value() == after.value());
        ensure(!is_idle, || format!("promise 1: a write changed nothing in {key}"))?;
        if *key == parent_key(parent) || key.kind.name() == "ControllerRevision" || parent_record::is_key(key)
        {
            return Ok(());
        }
        if targets::is_target(key) {
            return targets::check_deed(self);
        }
        let made_by = before.and_then(maker).filter(|(_, made_for)| *made_for == parent);
        ensure(before.is_none() || made_by.is_some(), || format!("promise 4: {parent} wrote {key}"))?;
        if let Some(((step, _), before)) = made_by.zip(before) {
            history.check_act(self, step, before)?;
        }
        match (before, after) {
            (Some(before), Some(after)) if before.uid() != after.uid() => Ok(()),
            (Some(_), None) => {
                ensure(made_by.is_some_and(|(step, _)| evidence.disowns(version, step, key)), || {
                    format!("promise 3: {key} was deleted without proof")
                })
            }
            (Some(before), Some(after)) => {
                let keeps = |pointer| {
                    before
                        .value()
                        .pointer(pointer)
                        .is_none_or(|old| after.value().pointer(pointer) == Some(old))
                };
                ensure(keeps("/metadata/labels/theirs") && keeps("/spec/replicas"), || {
                    format!("promise 2: another writer's field in {key} was overwritten")
                })?;
                ensure(*key != child_key(parent, "token") || keeps("/data/token"), || {
                    format!("promise 5: the token in {key} was replaced")
                })
            }
            (None, Some(created)) => self.check_creation(created),
            (None, None) => Ok(()),
        }
    }

    fn check_creation(&self, created: &Object) -> Result<(), String> {
        let &Self { parent, key, server, .. } = self;
        let token = |secret: &Object| secret.value()["data"]["token"].clone();
        if *key == child_key(parent, "token") {
            let copy = server.get(&child_key(parent, "copy")).map_or(Value::Null, |copy| token(copy));
            return ensure(copy.is_null() || copy == token(created), || {
                format!("promise 5: a token was drawn for {key}, although its copy had one")
            });
        }
        let is_held =
            server.get(&parent_key(parent)).is_some_and(|parent| parent.finalizers().next().is_some());
        ensure(key.name.namespace() != "far" || is_held, || {
            format!("promise 5: {key} was made while no finalizer would clean it up")
        })
    }
}

/// With no faults left, each step that can run has exactly the children that it should.
pub fn check_converged(version: &Version, server: &Server, history: &History) -> Result<(), String> {
    for name in ["a", "b"] {
        let made =
            || server.objects().filter(|object| maker(object).is_some_and(|(_, parent)| parent == name));
        // A released claim keeps its annotations.
        let made = || made().filter(|object| object.label("krule.dev/rule").is_some());
        let Some(parent) = server.get(&parent_key(name)) else {
            ensure(made().next().is_none(), || format!("children outlived {name}"))?;
            continue;
        };
        ensure(!parent.is_deleting(), || format!("{name} was never released"))?;
        let is_taken = |key: &ObjectKey| {
            server.get(key).is_some_and(|live| maker(live).is_none_or(|(_, by)| by != name))
        };
        let worker = child_key(name, if version.has(Edit::Suffix) { "worker-new" } else { "worker" });
        let spec = &parent.value()["spec"];
        let is_busy = server.get(&worker).is_some_and(|worker| worker.value()["status"]["busy"] == true);
        let awaits_worker = spec["worker"] == true && (is_busy || is_taken(&worker));
        for step in STEPS {
            let wanted = version.wanted(step, parent, &Surroundings::of(server));
            let Some(mut wanted) = wanted else { continue };
            let is_stuck = match step {
                "copy" => spec["copy"] == true && is_taken(&child_key(name, "token")),
                "item" => spec["broken"] == true || awaits_worker,
                // A lone child that has been renamed keeps its old object until the new one is in order.
                "worker" => wanted.iter().any(is_taken),
                "claim" => awaits_worker || wanted.iter().any(|key| is_taken(key) || is_resized(server, key)),
                _ => false,
            };
            if is_stuck {
                continue;
            }
            wanted.retain(|key| !is_taken(key));
            // An orphan that is wanted again stays one while its recreation is held.
            let is_held_orphan = |child: &&Arc<Object>| {
                child.label("krule.dev/rule").is_none() && child.label("krule.dev/held").is_some()
            };
            let orphans = wanted.iter().filter_map(|key| server.get(key)).filter(is_held_orphan);
            let mut live: Vec<_> = made()
                .chain(orphans)
                .filter(|child| maker(child).is_some_and(|(by, _)| by == step))
                .collect();
            live.sort_by_key(|child| child.key());
            live.iter().try_for_each(|child| history.check_hold(version, step, child))?;
            live.retain(|child| wanted.contains(&child.key()) || child.label("krule.dev/held").is_none());
            let keys: Vec<ObjectKey> = live.iter().map(|child| child.key()).collect();
            ensure(keys == wanted, || format!("{name} settled with {keys:?} for `{step}`, not {wanted:?}"))?;
            for child in live.iter().filter(|child| child.kind().name() == "ConfigMap") {
                ensure(child.value()["data"]["text"] == version.text(parent), || {
                    format!("promise 2: {} was not repaired", child.key())
                })?;
            }
        }
    }
    Ok(())
}

fn is_resized(server: &Server, claim: &ObjectKey) -> bool {
    server.get(claim).is_some_and(|claim| claim.value().pointer(SIZE).is_some_and(|size| size != "1Gi"))
}
