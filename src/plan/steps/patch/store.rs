//! Keeps a patch's claims in its parent's record, and decides where each displaced value goes.
//!
//! | A displaced value that is | In the parent's record | On the target |
//! |---|---|---|
//! | Small, and in the parent's namespace | Itself | Itself |
//! | Small, and in another namespace | A part beside the target | Itself |
//! | Secret | A part beside the target, which is a Secret | In a Secret's own data, if it is small |
//! | Large | A part beside the target | No copy |

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::change::Planner;
use super::holding::Holding;
use crate::object::claim::{self, Claim};
use crate::object::parent_record::{self, ParentRecord, PartKind, Patched};
use crate::object::patch::{Author, Record, is_secret_data};
use crate::object::{Object, ObjectKey, field_path, tracking};
use crate::plan::pass::{Halt, Pass};
use crate::plan::{Farewell, record};
use crate::rule::StepId;

/// A patch keeps so many bytes of displaced values in annotations, since an object's must all fit in 256 KiB.
const INLINE_BYTES: usize = 16 * 1024;
/// The parts for a target that has gone are kept this long, in case it is being restored.
const KEPT_FOR_A_RESTORE: SignedDuration = SignedDuration::from_hours(24);

pub(super) fn id(author: &Author, target: &ObjectKey) -> String {
    let identity = json!([author.manager(), target.kind.with_group(), target.name.as_str()]);
    tracking::hash(&identity.to_string())
}

pub(super) fn uid(target: &Object) -> String {
    claim::digest(Some(&target.uid().into()))
}

/// The name covers the patch and the field, so that a forged claim cannot lead to any other value.
pub(super) fn part_key(pass: &Pass, author: &Author, target: &ObjectKey, claim: &Claim) -> Option<ObjectKey> {
    let (kind, id) = claim.part.as_ref()?;
    let identity = json!([author.manager(), target.kind.with_group(), target.name.name(), claim.path, id]);
    Some(kind.key(parent_record::beside(target, &pass.facts.books.home), &identity))
}

/// Moves the values that need it out of the claims, and returns the parts that the record does not have yet.
pub(super) fn shelve(planner: &Planner, claims: &mut [Claim]) -> Vec<(ObjectKey, Value)> {
    let Holding { live, author, entry, .. } = planner.holding;
    let (pass, target, mut room, mut parts) = (planner.pass, live.key(), INLINE_BYTES, Vec::new());
    let is_far = ![record::key(pass).name.namespace(), ""].contains(&target.name.namespace());
    for claim in claims {
        let Some(was) = claim.was.take().filter(|_| !planner.keep) else { continue };
        let (size, is_secret) = (was.to_string().len(), planner.is_secret(&claim.path));
        let fits = size <= room;
        // Without `force` it is only a default, which tells nothing of the other namespace.
        if claim.part.is_none() && (is_secret || !fits || is_far && !claim.owners.is_empty()) {
            let kind = if is_secret { PartKind::Secret } else { PartKind::ControllerRevision };
            claim.part = Some((kind, claim::digest(Some(&json!([live.uid(), live.resource_version()])))));
        }
        let is_known = entry
            .iter()
            .flat_map(|entry| &entry.claims)
            .any(|known| known.path == claim.path && known.part == claim.part);
        let is_new = !is_known || !planner.holding.claims.contains_key(&claim.path);
        parts.extend(part_key(pass, author, &target, claim).filter(|_| is_new).map(|key| (key, was.clone())));
        if claim.part.is_none() || fits && (!is_secret || is_secret_data(live.value(), &claim.path)) {
            (room, claim.was) = (room.saturating_sub(size), Some(was));
        }
    }
    parts
}

/// The manager of an added field shows whose it is, so a new value for it needs no write to the record.
fn for_record(claim: &Claim) -> Claim {
    let mut claim = claim.clone();
    claim.was.take_if(|_| claim.part.is_some());
    if claim.added > 0 && claim.list == 0 && !claim.is_default {
        (claim.set, claim.stored) = Default::default();
    }
    claim
}

/// Stores the claims, with those that are about to be given up, before the target is written.
pub(super) fn announce(
    pass: &Pass,
    at: Option<StepId>,
    holding: &Holding,
    (claims, drawn): (&[Claim], &[String]),
    parts: &[(ObjectKey, Value)],
) -> Result<(), Halt> {
    let mut all: Vec<Claim> = claims.iter().map(for_record).collect();
    let is_replaced = |held: &Claim| {
        claims.binary_search_by(|claim| claim.path.cmp(&held.path)).is_ok_and(|at| all[at] == *held)
    };
    let is_held = |claim: &Claim| holding.claims.get(&claim.path).map(for_record).as_ref() == Some(claim);
    let recorded = holding.entry.iter().flat_map(|entry| &entry.claims);
    confirm_lapse(
        pass,
        at,
        holding,
        recorded.filter(|claim| !is_replaced(claim) && !is_held(claim)).collect(),
    )?;
    // A value that format 2 kept has no part yet, and may be secret.
    let outgoing = holding.claims.values().map(for_record).filter(|held| !is_replaced(held));
    let outgoing: Vec<_> =
        outgoing.map(|held| Claim { was: held.was.filter(|_| !held.set.is_empty()), ..held }).collect();
    all.extend(outgoing);
    set(pass, holding, all, drawn, true)?;
    record::save(pass)?;
    // The results are collected first, so that all the requests are asked for at once.
    parts
        .iter()
        .map(|(key, value)| record::store_part(pass, at, key, value))
        .collect::<Vec<_>>()
        .into_iter()
        .collect()
}

/// A cached target may be older than the record. So the server is asked before the record gives up claims that seem to have lapsed.
fn confirm_lapse(
    pass: &Pass,
    at: Option<StepId>,
    holding: &Holding,
    claims: Vec<&Claim>,
) -> Result<(), Halt> {
    let Holding { live, author, .. } = holding;
    if claims.is_empty() {
        return Ok(());
    }
    let is_same = |fresh: &Arc<Object>| {
        let is_unchanged = |claim: &&Claim| {
            let [ours, theirs] =
                [live, fresh].map(|object| field_path::get(object.value(), claim.tracked_path()));
            ours == theirs
        };
        Record::of(fresh, author) == Record::of(live, author) && claims.iter().all(is_unchanged)
    };
    if record::fetch(pass, at, &live.key())?.is_some_and(is_same) { Ok(()) } else { Err(pass.stale()) }
}

/// Notes the claims as the target now has them. `has_marks` tells whether it has a copy.
pub(super) fn settle(
    pass: &Pass,
    holding: &Holding,
    claims: &[Claim],
    drawn: &[String],
    has_marks: bool,
) -> Result<(), Halt> {
    set(pass, holding, claims.iter().map(for_record).collect(), drawn, has_marks)
}

fn set(
    pass: &Pass,
    holding: &Holding,
    claims: Vec<Claim>,
    drawn: &[String],
    has_marks: bool,
) -> Result<(), Halt> {
    let Holding { live, author, .. } = holding;
    // The record cannot name the parent that this one has been restored from. Its parts go once its copy has.
    if super::has_moved(pass, author, &live.key()) {
        let parts = holding.claims.values().filter_map(|claim| part_key(pass, author, &live.key(), claim));
        let parts: Vec<_> = parts.filter(|_| !has_marks).collect();
        return record::edit(pass, |record| {
            parts.into_iter().filter(|part| record.discarded.insert(part.clone())).count() > 0
        });
    }
    // Marks on another object must come off too.
    let is_needed = !claims.is_empty() || has_marks && author.parent.is_some();
    let entry = is_needed.then(|| Patched {
        rule: author.rule.clone(),
        step: author.step.clone(),
        target: live.key(),
        uid: uid(live),
        at: pass.facts.now.as_millisecond(),
        claims,
        drawn: drawn.into(),
        missing_since: None,
    });
    record::edit(pass, |record| replace(pass, record, author, &live.key(), entry))
}

fn replace(
    pass: &Pass,
    record: &mut ParentRecord,
    author: &Author,
    target: &ObjectKey,
    new: Option<Patched>,
) -> bool {
    let id = id(author, target);
    let old = record.patches.get(&id);
    if old.map(|old| Patched { at: 0, ..old.clone() })
        == new.as_ref().map(|new| Patched { at: 0, ..new.clone() })
    {
        return false;
    }
    let [before, after] = [old, new.as_ref()].map(|entry| {
        let claims = entry.into_iter().flat_map(|entry| &entry.claims);
        claims.filter_map(|claim| part_key(pass, author, target, claim)).collect::<BTreeSet<_>>()
    });
    record.discarded.extend(before);
    record.discarded.retain(|key| !after.contains(key));
    match new {
        Some(new) => record.patches.insert(id, new),
        None => record.patches.remove(&id),
    };
    true
}

/// Drops the entry for a target that has gone. Returns when to look again, if it is kept for now.
pub(super) fn forget(pass: &Pass, author: &Author, entry: &Patched) -> Result<Option<Timestamp>, Halt> {
    let since = entry.missing_since.unwrap_or(pass.facts.now.as_millisecond());
    let until =
        Timestamp::from_millisecond(since).and_then(|since| since.checked_add(KEPT_FOR_A_RESTORE)).ok();
    let is_only_copy = entry.claims.iter().any(|claim| claim.part.is_some())
        && pass.facts.farewell != Some(Farewell::Release)
        && (!pass.is_deleting() || author.parent.is_none());
    let until = until.filter(|until| is_only_copy && *until > pass.facts.now);
    let kept = until.map(|_| Patched { missing_since: Some(since), ..entry.clone() });
    record::edit(pass, |record| replace(pass, record, author, &entry.target, kept)).map(|()| until)
}
