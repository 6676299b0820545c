//! Asks the guard before a patch drops or replaces a generated value, and passes its reason on to other rules.

use std::sync::Arc;

use super::Site;
use super::change::Change;
use super::holding::{Holding, part_of};
use crate::object::Object;
use crate::object::hold::Act;
use crate::object::patch::{Author, Record};
use crate::object::stamp::Unasked;
use crate::plan::destroy::holds::Holder;
use crate::plan::destroy::{self, Evidence, Loss, Permit, Request, Witness, worth, writers};
use crate::plan::pass::{Halt, Pass};
use crate::plan::scope::Trail;
use crate::rule::StepId;

pub fn holder(pass: &Pass, author: &Author) -> Holder {
    Holder::step(pass, &format!("patches.{}", author.step))
}

fn request<'r>(
    pass: &Pass,
    at: Option<StepId>,
    object: &'r Arc<Object>,
    author: &Author,
    act: Act,
) -> Request<'r> {
    Request { at, object, act, protect: None, holder: holder(pass, author) }
}

/// Returns what the patch has on record. One that has none is new, so the rule has changed.
pub fn witness(pass: &Pass, target: &Object, author: &Author, record: Option<&Record>) -> Witness<'static> {
    Witness {
        stamp: Some(record.and_then(Record::stamp).unwrap_or_default()),
        birth: record.and_then(|record| record.birth.clone()),
        hold: holder(pass, author).stored(pass, target),
        manager: author.parent.is_none().then(|| author.manager()),
        ..Witness::default()
    }
}

pub fn ask(
    pass: &Pass,
    at: Option<StepId>,
    target: &Arc<Object>,
    author: &Author,
    loss: Loss,
    evidence: impl FnOnce() -> Evidence,
) -> Result<Option<Permit>, Halt> {
    destroy::ask_to_write(pass, loss, |act| Some((request(pass, at, target, author, act), evidence())))
}

/// Tells whether a `replaceWhen` that holds, and has read `trail`, may replace the patch's values.
pub(super) fn may_renew(
    pass: &Pass,
    site: &Site,
    target: &Arc<Object>,
    mut trail: Trail,
) -> Result<bool, Halt> {
    let (records, basis) = (Record::all(target), &site.patch.replacement);
    // The values of a step that has been renamed are still under its former name.
    let is_earlier = |record: &&Record| {
        record.author == site.author || super::is_predecessor(pass, &record.author, target)
    };
    let Some(record) = records.iter().filter(is_earlier).find(|record| !record.drawn.is_empty()) else {
        return Ok(true);
    };
    trail.sources.extend(basis.sources.keys());
    let evidence =
        Evidence::of_order(pass, basis, &trail, &witness(pass, target, &site.author, Some(record)));
    let request = request(pass, Some(site.at), target, &site.author, Act::DropValue);
    Ok(destroy::ask(pass, request, &evidence)?.permit().is_some())
}

/// Returns what the target must list of an undoing, if it is some rule's parent.
pub(super) fn left_unasked(
    pass: &Pass,
    holding: &Holding,
    change: &Change,
    is_leaving: bool,
    evidence: impl FnOnce() -> Evidence,
) -> Unasked {
    let live = &holding.live;
    let is_due = |record: &&Record| record.unasked.is_some() || worth::is_parent(pass, live);
    let is_undoing = is_leaving || change.undone != *live.value();
    let Some(record) = holding.copy.as_ref().filter(|_| is_undoing).filter(is_due) else {
        return Unasked::new();
    };
    let listed = record.unasked.iter().flatten();
    let (mut left, held) = (writers::left_by_patches(live), part_of(live.value(), &holding.field_set()));
    // The record may go now. What it lists of the fields that it gave up earlier must not.
    for (pointer, write) in
        listed.filter(|(pointer, _)| pointer.is_empty() || held.pointer(pointer).is_none())
    {
        left.entry(pointer.clone()).or_insert_with(|| write.clone());
    }
    writers::note_write(&mut left, live, live.value(), &change.undone, &evidence());
    left
}
