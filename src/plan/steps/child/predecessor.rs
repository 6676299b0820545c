//! Removes an earlier child of a step that stands in the way of the present one.

use std::sync::Arc;

use serde_json::Value;

use super::prune::is_to_stay;
use super::{Site, being_deleted};
use crate::object::provenance::Provenance;
use crate::object::{ApiError, ErrorClass, Object, quirks};
use crate::plan::destroy::confirm;
use crate::plan::pass::{Halt, Pass};
use crate::plan::steps::child::manifest;
use crate::plan::steps::child::prune;
use crate::plan::{Failure, Operation, Verb, WriteKind, Written};

/// A renamed child keeps its old object until the new one exists, which it cannot while the old one holds its
/// node port or address. `wanted` are the new one's allocations.
pub fn make_way(
    pass: &Pass,
    site: &Site,
    wanted: &[(String, Value)],
    refusal: &ApiError,
) -> Result<(), Halt> {
    let &Site { scope, at, step, child, key } = site;
    let taken: Vec<_> = wanted.iter().filter(|(field, _)| refusal.fields.contains(field)).collect();
    if taken.is_empty() || step.each.is_some() {
        return Ok(());
    }
    let holds_all = |old: &Object| {
        let held = quirks::allocations(old.value());
        !super::is_claimed(pass, &old.key())
            && taken.iter().all(|(_, wanted)| held.iter().any(|(_, has)| has == wanted))
    };
    let made = prune::made_by(pass, scope, &step.name, child, holds_all)?;
    let Some(old) = made.ours.first().filter(|old| !is_to_stay(Some(child), old)) else { return Ok(()) };
    if old.is_deleting() {
        return Err(being_deleted(&old.key()));
    }
    if !child.recreate {
        let message = format!(
            "{refusal}. {} holds that until {key} exists: with `onImmutable: recreate`, it goes first",
            old.key()
        );
        return Err(Failure::new(Verb::Create, &refusal.reason, message).into());
    }
    if refusal.class != ErrorClass::Immutable {
        return Ok(());
    }
    confirm::confirm_lookups(pass, Some(at), step)?;
    prune::give_up(pass, at, child, old)?;
    match pass.written(&old.key(), WriteKind::Remove) {
        Some(_) => Err(pass.stale()),
        None => Ok(()),
    }
}

/// Deletes a finished Job whose template has a time to live and now asks for other work. Says whether it is gone.
pub fn expire(pass: &Pass, site: &Site, live: &Arc<Object>) -> Result<bool, Halt> {
    if !live.kind().is("batch", "Job") || !quirks::is_finished_job(live) {
        return Ok(false);
    }
    match manifest::manifest(pass, site, Some(live), Provenance::default()) {
        Err(Halt::Pending) => Err(Halt::Pending),
        Ok(wanted) if wanted.expires && wanted.has_other_spec_than(live, pass.rule) => {
            match prune::remove(pass, Some(site.at), live, Operation::Delete, false)? {
                Written::Terminating => Err(being_deleted(site.key)),
                _ => Ok(true),
            }
        }
        _ => Ok(false),
    }
}
