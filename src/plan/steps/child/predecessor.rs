//! Removes an earlier child of a step that stands in the way of the present one.

use serde_json::Value;

use super::prune::is_to_stay;
use super::{Site, being_deleted};
use crate::object::{ApiError, ErrorClass, Object, quirks};
use crate::plan::destroy::confirm;
use crate::plan::pass::{Halt, Pass};
use crate::plan::steps::child::prune;
use crate::plan::{Failure, Verb, WriteKind};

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
