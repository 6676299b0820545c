//! Sees to the calls on record once all the steps have run: those to repeat, to undo and to warn of.
//!
//! To undo a call destroys something that no guard can hold. So that needs proof: the parent's deletion, an edit of the
//! parent that has changed the key, or a person's word.

use jiff::Timestamp;

use super::once::{self, Known};
use super::{Site, entries, list};
use crate::expr::{Root, Scope};
use crate::object::parent_record::Called;
use crate::object::tracking::{FORGET_ANNOTATION, UNDO_ANNOTATION};
use crate::plan::destroy::{Evidence, Witness, confirm, orphaning};
use crate::plan::pass::{Halt, Pass};
use crate::plan::scope::StepScope;
use crate::plan::{Aside, Failure, State, Verb, record};
use crate::rule::once::root;
pub use entries::carry_over;

const LEFT_BEHIND: &str = "LeftBehind";
/// Of the keys that a step no longer has, and that need no cleaning up, it remembers the latest so many.
const MAX_FORMER_KEYS: usize = 1000;

/// Lists the steps that call once, each before those that it depends on.
fn sites<'a>(pass: &Pass<'a>) -> Vec<Site<'a>> {
    let mut sites: Vec<_> = pass.rule.once_calls().map(|(at, call, once)| Site { at, call, once }).collect();
    sites.sort_by_key(|site| std::cmp::Reverse(site.once.depth));
    sites
}

/// Lists the entries that `accept` wants, the latest first.
fn entries_where(pass: &Pass, accept: impl Fn(&Called) -> bool) -> Result<Vec<(String, Called)>, Halt> {
    let record = record::read(pass)?;
    let mut found: Vec<_> = record
        .calls
        .iter()
        .filter(|(_, entry)| accept(entry))
        .map(|(id, entry)| (id.clone(), entry.clone()))
        .collect();
    found.sort_by_key(|(_, entry)| std::cmp::Reverse(entry.deadline));
    Ok(found)
}

fn of_step(pass: &Pass, site: &Site) -> Result<Vec<(String, Called)>, Halt> {
    entries_where(pass, |entry| entry.step == pass.rule.steps[site.at].name)
}

fn of_dropped_steps(pass: &Pass) -> Result<Vec<(String, Called)>, Halt> {
    entries_where(pass, |entry| pass.rule.once_calls().all(|(at, ..)| pass.rule.steps[at].name != entry.step))
}

/// A rule that has no such calls is not held up by a record that cannot be read. Its patches report that.
fn has_calls(pass: &Pass) -> bool {
    pass.rule.once_calls().next().is_some()
        || entries::has_traces(pass)
        || record::read(pass).is_ok_and(|record| !record.calls.is_empty())
}

pub fn update_list(pass: &Pass) -> Result<(), Halt> {
    if has_calls(pass) { list::write(pass) } else { Ok(()) }
}

pub fn review(pass: &Pass) -> Vec<Halt> {
    if !has_calls(pass) {
        return Vec::new();
    }
    let mut halts = Vec::new();
    for site in sites(pass) {
        let charge = |halt| match halt {
            Halt::Failed(failure) => pass.charge(&pass.rule.steps[site.at].id, failure).into(),
            other => other,
        };
        halts.extend(review_step(pass, &site).unwrap_or_else(|halt| vec![halt]).into_iter().map(charge));
    }
    // A step that waits may be about to take these over under its new name.
    let is_waiting = pass.settled().any(|(at, _, settled)| {
        settled.state.is_waiting() && pass.rule.once_calls().any(|(call, ..)| call == at)
    });
    for (id, entry) in of_dropped_steps(pass).unwrap_or_default().iter().filter(|_| !is_waiting) {
        halts.extend(leave(pass, id, entry, "the rule no longer has that step").err());
    }
    for (id, entry) in entries::only_listed(pass).unwrap_or_default().iter().filter(|_| !is_waiting) {
        halts.extend(leave(pass, id, entry, "its record has been lost, and no step has its key now").err());
    }
    if !halts.iter().any(|halt| matches!(halt, Halt::Pending)) {
        halts.extend(list::write(pass).err());
    }
    halts
}

fn review_step(pass: &Pass, site: &Site) -> Result<Vec<Halt>, Halt> {
    let slot = &pass.progress.slots[site.at];
    let is_decided = slot.cached.get().is_some_and(|settled| settled.state <= State::Ready);
    let is_wanted = |(id, _): &(String, Called)| pass.progress.calls.wanted.borrow().contains_key(id);
    let (wanted, former): (Vec<_>, Vec<_>) = of_step(pass, site)?.into_iter().partition(is_wanted);
    let mut halts: Vec<_> =
        wanted.iter().filter_map(|(id, entry)| renew(pass, site, id, entry).err()).collect();
    for (place, (id, entry)) in former.iter().enumerate().filter(|_| is_decided) {
        let is_asked_for = || {
            let witness = Witness { stamp: entry.stamp.clone(), ..Witness::default() };
            let evidence = Evidence::of_change(pass, &site.once.basis, &slot.trail.borrow(), &witness);
            entries::is_named_in(pass, UNDO_ANNOTATION, entry) || evidence.is_proof()
        };
        let done = match &site.once.undo {
            Some(_) if is_asked_for() => {
                confirm::confirm_parent(pass, None).and_then(|()| undo(pass, site, id, entry))
            }
            Some(_) => {
                let why = format!(
                    "that key is no longer wanted, and no edit of the parent is the cause. Undo the call with {UNDO_ANNOTATION}={}",
                    entry.nonce
                );
                leave(pass, id, entry, &why)
            }
            None if place >= MAX_FORMER_KEYS && !entry.is_cleaned_up => entries::set(pass, id, None),
            None => leave(pass, id, entry, "that key is no longer wanted, and the call has no `undo`"),
        };
        halts.extend(done.err());
    }
    Ok(halts)
}

/// Keeps the evidence of a wanted call up to date, and tests its `repeatWhen`.
fn renew(pass: &Pass, site: &Site, id: &str, entry: &Called) -> Result<(), Halt> {
    let (once, stamp) = (site.once, once::stamp(site, pass));
    let is_same = entry.stamp.as_ref().map(|old| old.essence()) == stamp.as_ref().map(|new| new.essence());
    let is_cleaned_up = entry.is_cleaned_up || once.is_cleaned_up;
    let mut entry = Called { text: once.text.clone(), is_cleaned_up, ..entry.clone() };
    if !is_same {
        entry.stamp = stamp;
    }
    let scope = StepScope::new(pass, None, false);
    let holds = match once.repeat_when.as_ref().filter(|_| entry.outcome.is_some()) {
        Some(test) => scope.with(&[(&root(), &entries::local(pass, &entry))]).holds(Some(test)).map(Some),
        None => Ok(None),
    };
    let is_repeatable = pass.facts.now.as_millisecond() >= entry.deadline;
    entry.has_stood |= matches!(holds, Ok(Some(false)));
    entry.is_due = matches!(holds, Ok(Some(true))) && entry.has_stood && is_repeatable;
    entries::set(pass, id, Some(entry.clone()))?;
    match holds? {
        // Otherwise a mistake in the test would make a new resource in every pass.
        Some(true) if !entry.has_stood && !entries::is_named_in(pass, FORGET_ANNOTATION, &entry) => {
            let message = format!(
                "`repeatWhen` has held ever since the call was made. Mend the test, or call again with {FORGET_ANNOTATION}={}",
                entry.nonce
            );
            Err(Failure::new(Verb::Call, "RepeatWhenAlwaysHolds", message).into())
        }
        Some(true) => {
            scope.wake_at(Timestamp::from_millisecond(entry.deadline).unwrap_or(pass.facts.now));
            if entry.has_stood { Ok(()) } else { entries::set(pass, id, None) }
        }
        Some(false) | None => Ok(()),
    }
}

/// Keeps the entry of a call that nothing will undo for now, and says so if that matters.
fn leave(pass: &Pass, id: &str, entry: &Called, why: &str) -> Result<(), Halt> {
    if entries::is_named_in(pass, FORGET_ANNOTATION, entry) {
        return entries::set(pass, id, None);
    }
    warn(
        pass,
        entry,
        &format!("{why}. To forget the call, annotate the parent with {FORGET_ANNOTATION}={}", entry.nonce),
    );
    Ok(())
}

fn warn(pass: &Pass, entry: &Called, why: &str) {
    if entry.is_cleaned_up {
        let key = if entry.key.is_null() { String::new() } else { format!(" for the key {}", entry.key) };
        let call = if entry.step.is_empty() { "a call".into() } else { format!("calls.{}", entry.step) };
        pass.warn(LEFT_BEHIND, &format!("what {call} has made{key} is left outside the cluster: {why}"));
    }
}

fn undo(pass: &Pass, site: &Site, id: &str, entry: &Called) -> Result<(), Halt> {
    if entries::is_named_in(pass, FORGET_ANNOTATION, entry) {
        return entries::set(pass, id, None);
    }
    let undone = match once::recall(site, pass, id, entry) {
        Ok(Known::Made(value)) => site.once.undo.iter().try_for_each(|request| {
            let (scope, local) = (StepScope::new(pass, Some(site.at), false), entries::local(pass, entry));
            let (root, names) = (root(), Root::Subject);
            once::aside(site, &scope.with(&[(&root, &local), (&names, &value)]), request, Aside::Undo, id)
                .map(|_| ())
        }),
        Ok(Known::NotMade) => return Ok(()),
        Ok(Known::Doubtful) => return Err(once::unknown(pass, entry)),
        Err(halt) => Err(halt),
    };
    match undone {
        Err(Halt::Failed(failure)) => {
            let (cause, nonce) = (&failure.message, &entry.nonce);
            let message = format!(
                "{cause}. To go on without `undo`, annotate the parent with {FORGET_ANNOTATION}={nonce}"
            );
            Err(Failure { message, ..failure }.into())
        }
        undone => undone.and_then(|()| entries::set(pass, id, None)),
    }
}

/// Undoes and forgets all the calls of a parent that is being deleted. Returns what stands in the way.
pub fn undo_all(pass: &Pass) -> Vec<Halt> {
    if !has_calls(pass) {
        return Vec::new();
    }
    undo_in_order(pass).unwrap_or_else(|halt| vec![halt])
}

fn undo_in_order(pass: &Pass) -> Result<Vec<Halt>, Halt> {
    list::recover(pass)?;
    for site in sites(pass) {
        let calls = of_step(pass, &site)?;
        let is_undone =
            site.once.undo.is_some() && !calls.is_empty() && !orphaning::is_asked_for(pass, None)?;
        let done =
            calls.iter().filter(|_| is_undone).map(|(id, entry)| undo_on_deletion(pass, &site, id, entry));
        let halts: Vec<Halt> = done.filter_map(Result::err).collect();
        if !halts.is_empty() {
            return Ok(halts);
        }
    }
    // The others stay on record until nothing else holds the parent, since a later pass may need them again.
    Ok(Vec::new())
}

fn undo_on_deletion(pass: &Pass, site: &Site, id: &str, entry: &Called) -> Result<(), Halt> {
    confirm::confirm_parent(pass, None)?;
    undo(pass, site, id, entry)
}

/// Drops what is still on record of a parent that is about to be let go.
pub fn forget_all(pass: &Pass) -> Result<(), Halt> {
    if !has_calls(pass) {
        return Ok(());
    }
    for (id, entry) in [entries_where(pass, |_| true)?, entries::only_listed(pass)?].concat() {
        let step = pass.rule.once_calls().find(|(at, ..)| pass.rule.steps[*at].name == entry.step);
        let is_wanted = pass.progress.calls.wanted.borrow().contains_key(&id);
        if !step.is_some_and(|(.., once)| once.undo.is_some() || once.is_cleaned_up && is_wanted) {
            warn(pass, &entry, "the parent is being deleted, and no step has cleaned it up");
        }
        entries::set(pass, &id, None)?;
    }
    Ok(())
}

/// The record of a parent that has gone stays, since it alone tells of these calls.
pub fn warn_of_all(pass: &Pass) -> Result<(), Halt> {
    let why = format!(
        "the parent has gone without its finalizer. Create it again to take that over, or delete {}",
        record::key(pass)
    );
    entries_where(pass, |_| true).map(|entries| entries.iter().for_each(|(_, entry)| warn(pass, entry, &why)))
}
