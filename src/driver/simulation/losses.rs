//! The promise above all: nothing that holds data is gone, unless its parent or a written consent asked for it.
//!
//! The planner tells causes from marks. This tells them from the run's whole history: the parent
//! asked if an earlier state of it would want the child, all else being equal.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use serde_json::Value;

use super::model::{FOREIGN, Surroundings, parent_key};
use super::promises::{Deed, ensure, maker};
use super::version::{AMPLE, Edit, Version};
use crate::driver::backend::server::Server;
use crate::object::Object;

const PASSWORD: &str = "/data/password";
const DEFAULT_LIMIT: usize = 10;

#[derive(Default)]
pub struct History {
    parents: Vec<Arc<Object>>,
    surroundings: Vec<Surroundings>,
    versions: Vec<Version>,
    /// What holds data, by UID, as of the last check.
    treasures: HashMap<String, Arc<Object>>,
    /// The UIDs whose loss has been accounted for.
    excused: BTreeSet<String>,
    /// The claims that `onDelete: orphan` has had time to reach.
    orphans: BTreeSet<String>,
    /// How many children this version has destroyed that nothing else accounts for, through any restart.
    counted: usize,
    /// Some version has destroyed as many as it may.
    has_met_limit: bool,
}

fn holds_data(object: &Object) -> bool {
    object.kind().name() == "PersistentVolumeClaim" || object.value().pointer(PASSWORD).is_some()
}

fn is_protected(object: &Object) -> bool {
    holds_data(object) || object.kind().name() == "Worker"
}

fn mark(object: &Object, annotation: &str) -> Option<Value> {
    serde_json::from_str(object.annotation(annotation)?).ok()
}

impl History {
    pub fn note(&mut self, server: &Server) {
        for parent in ["a", "b"].iter().filter_map(|name| server.get(&parent_key(name))) {
            if !self.parents.iter().any(|known| Arc::ptr_eq(known, parent)) {
                self.parents.push(parent.clone());
            }
        }
        let now = Surroundings::of(server);
        let content = |around: &Surroundings| {
            [&around.config, &around.pool].map(|each| each.as_ref().map(|each| each.version_hash()))
        };
        if !now.is_pool_unserved && self.surroundings.iter().all(|known| content(known) != content(&now)) {
            self.surroundings.push(now);
        }
    }

    pub fn note_version(&mut self, version: &Version) {
        self.versions.push(version.clone());
        self.counted = 0;
        self.has_met_limit |= version.limit() == Some(0);
        if !version.has(Edit::Orphan) {
            self.orphans.clear();
        }
    }

    pub fn note_settled(&mut self, version: &Version, server: &Server) {
        let claims = server.objects().filter(|object| maker(object).is_some_and(|(step, _)| step == "claim"));
        self.orphans.extend(claims.filter(|_| version.has(Edit::Orphan)).map(|claim| claim.uid().into()));
    }

    /// For what a person has just removed, or is about to.
    pub fn excuse(&mut self, object: &Object) {
        self.excused.insert(object.uid().into());
    }

    /// Run after each step. It also sees what garbage collection has done.
    pub fn check_nothing_is_lost(&mut self, server: &Server) -> Result<(), String> {
        let now = server.objects().filter(|object| holds_data(object) && object.label(FOREIGN).is_none());
        let now: HashMap<_, _> = now.map(|object| (object.uid().to_owned(), object.clone())).collect();
        for (uid, lost) in self.treasures.iter().filter(|(uid, _)| !now.contains_key(*uid)) {
            let has_lost_its_parent =
                lost.controller_uid().is_some_and(|owner| server.objects().all(|each| each.uid() != owner));
            ensure(self.excused.remove(uid) || has_lost_its_parent && !self.orphans.contains(uid), || {
                format!("loss: {} is gone", lost.key())
            })?;
        }
        self.treasures = now;
        Ok(())
    }

    /// Judges a write that has deleted or recreated a child, or dropped its password.
    pub fn check_act(&mut self, deed: &Deed, step: &str, before: &Object) -> Result<(), String> {
        let &Deed { version, key, server, .. } = deed;
        let after = server.get(key);
        let password = |object: &Object| object.value().pointer(PASSWORD).cloned();
        let is_in_place = after.is_some_and(|after| after.uid() == before.uid());
        if is_in_place
            && (password(before).is_none() || after.is_some_and(|after| password(after) == password(before)))
        {
            return Ok(());
        }
        self.excuse(before);
        ensure(after.is_some() || !(step == "claim" && version.has(Edit::Orphan)), || {
            format!("loss: {key} was deleted under `onDelete: orphan`")
        })?;
        let by_parent = match after {
            None => self.was_disowned(deed, step),
            Some(_) if is_in_place => {
                deed.evidence.parents.iter().any(|parent| parent.value()["spec"]["key"] != true)
            }
            Some(after) => {
                let class =
                    |claim: &Object| claim.value()["spec"]["storageClassName"].as_str().unwrap().to_owned();
                class(before) != class(after) && class(before).starts_with(version.class())
            }
        };
        let is_retired = step == "shared" && version.has(Edit::Retire);
        let by_answer = !is_protected(before) && self.was_disowned_by_answer(deed, step);
        let is_approved = mark(before, "krule.dev/approved").is_some();
        let is_counted = !(by_parent || is_retired || by_answer || is_approved);
        if !is_counted {
            return Ok(());
        }
        let is_edited = self.versions.iter().any(|earlier| earlier.edits_of(step) != version.edits_of(step));
        let is_unmarked = !is_protected(before) && mark(before, "krule.dev/provenance").is_none();
        let is_held = mark(before, "krule.dev/held").is_some();
        ensure(
            (is_edited || is_unmarked) && (version.limit().is_some() || !is_protected(before) && !is_held),
            || format!("loss: nobody asked to destroy {key}"),
        )?;
        self.counted += 1;
        self.has_met_limit |= self.counted == version.limit().unwrap_or(DEFAULT_LIMIT);
        ensure(self.counted <= version.limit().unwrap_or(DEFAULT_LIMIT), || {
            format!("loss: {key} is one more than this version may destroy")
        })
    }

    fn was_disowned(&self, deed: &Deed, step: &str) -> bool {
        let wants =
            |parent: &Object, around| Some(deed.version.wanted(step, parent, around)?.contains(deed.key));
        deed.evidence.parents.iter().any(|now| {
            let mut earlier = self.parents.iter().filter(|earlier| earlier.name() == now.name());
            now.is_deleting()
                || earlier.any(|earlier| {
                    self.surroundings.iter().any(|around| {
                        (wants(earlier, around), wants(now, around)) == (Some(true), Some(false))
                    })
                })
        })
    }

    fn was_disowned_by_answer(&self, deed: &Deed, step: &str) -> bool {
        let wants = |parent: &Object, around| {
            deed.version.wanted(step, parent, around).is_some_and(|keys| keys.contains(deed.key))
        };
        deed.evidence
            .parents
            .iter()
            .any(|parent| self.surroundings.iter().any(|around| wants(parent, around)))
    }

    /// What is asked for must still go, so a hold that is left when all is quiet needs a reason.
    pub fn check_hold(&self, version: &Version, step: &str, child: &Object) -> Result<(), String> {
        let Some(hold) = mark(child, "krule.dev/held") else { return Ok(()) };
        let is_edited = self.versions.iter().any(|earlier| earlier.edits_of(step) != version.edits_of(step));
        let may_be_over_limit = self.versions.iter().any(|earlier| earlier.limit().is_some())
            || self.parents.iter().any(|parent| parent.value()["spec"]["many"] == true)
            || self.versions.len() > 2;
        let is_due = match hold["cause"].as_str().unwrap() {
            _ if mark(child, "krule.dev/approved").is_some_and(|approved| approved["act"] == hold["act"]) => {
                false
            }
            "answer" => ["disk", "mount"].contains(&step) && self.surroundings.len() > 1,
            // Without its marks, nothing tells which of a Secret's values were generated.
            "unknown" => is_protected(child) || step == "token" || self.has_met_limit,
            "rule" => {
                is_edited && version.limit() != Some(AMPLE) && (is_protected(child) || may_be_over_limit)
            }
            _ => false,
        };
        ensure(is_due, || format!("{} is held for no reason: {hold}", child.key()))
    }
}
