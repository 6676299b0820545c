//! Tells krule's own writes to a parent from its author's, so that a reason is passed on through a stack of rules.
//!
//! A rule that knows that it writes to a parent lists, in the same write, each field that it changes without proof:
//! the [`Unasked`]. Where there is no such list, any change to a field that krule holds counts as a different answer.

use serde_json::{Value, json};

use super::Evidence;
use super::stamp::{self, read_of};
use crate::expr::{Segment, overlaps};
use crate::object::hold::Cause;
use crate::object::patch::Record;
use crate::object::provenance::Provenance;
use crate::object::stamp::{Unasked, Writers};
use crate::object::{Object, drawn, field_set, items, tracking};
use crate::plan::pass::Pass;
use crate::rule::basis::{Basis, digest};

/// This stands for the hash of something secret, and never counts as unchanged.
const UNTOLD: &str = "?";
const EARLIER: &str = "earlier";
/// A longer list gives way to one entry for the whole object.
const MAX_UNASKED: usize = 64;

/// Returns the writers for a stamp. Without `thorough`, those are left out whose change lets a disposable object go.
pub(super) fn of(pass: &Pass, basis: &Basis, own: Option<&str>, thorough: bool) -> Writers {
    let key = (basis.digest.clone(), thorough);
    if let Some(known) = pass.progress.guard.stamps.borrow().writers.get(&key).filter(|_| own.is_none()) {
        return known.clone();
    }
    let mut writers =
        if thorough { of_rules(pass, basis, own) } else { unasked(&pass.facts.parent, basis, own) };
    // Whoever writes a status, it is not the parent's author.
    let of_status = basis.parent_paths.iter().filter(|path| overlaps(path, &[Segment::Key("status".into())]));
    let of_status: Vec<_> = of_status.map(|path| path.get(1..).unwrap_or_default().to_vec()).collect();
    if thorough && !of_status.is_empty() {
        writers
            .insert("status".into(), hash(basis, &read_of(&pass.facts.parent.value()["status"], &of_status)));
    }
    pass.progress.guard.stamps.borrow_mut().writers.extend(own.is_none().then(|| (key, writers.clone())));
    writers
}

/// Returns what krule has done to the fields that a decision reads, under any manager but `own`.
pub(super) fn of_rules(pass: &Pass, basis: &Basis, own: Option<&str>) -> Writers {
    let parent = &pass.facts.parent;
    let mut writers = unasked(parent, basis, own);
    let may_be_read = |set: &str| {
        basis.parent_paths.iter().any(
            |path| !matches!(path.first(), Some(Segment::Key(key)) if !set.contains(&format!("\"f:{key}\""))),
        )
    };
    // A patch's manager keeps only some of its fields, so its claims tell which it has set.
    let patches: Vec<_> = Record::all(parent).into_iter().filter(|record| record.at.is_some()).collect();
    let claimed =
        patches.iter().map(|record| (record.author.manager(), true, record.field_set().to_string()));
    let is_claimed = |manager: &str| {
        patches.iter().any(|record| record.author.writer() == manager || record.author.manager() == manager)
    };
    let managed = parent.fields_of_rules().filter(|(manager, ..)| !is_claimed(manager));
    let sets = managed.map(|(manager, is_apply, set)| (manager, is_apply, set.to_owned())).chain(claimed);
    for (manager, is_apply, set) in
        sets.filter(|(manager, _, set)| Some(&**manager) != own && set != "{}" && may_be_read(set))
    {
        let mut held = field_set::extract(parent.value(), &serde_json::from_str(&set).unwrap_or_default());
        held.pointer_mut("/metadata/finalizers").into_iter().for_each(|finalizers| *finalizers = Value::Null);
        let read = read_of(&held, &basis.parent_paths);
        if items(&read).iter().all(is_blank) {
            continue;
        }
        let is_listed = match tracking::is_rule_manager(&manager) {
            true => is_apply && Provenance::of(parent).is_some_and(|provenance| provenance.unasked.is_some()),
            false => Record::all(parent)
                .iter()
                .any(|record| record.author.manager() == manager && record.unasked.is_some()),
        };
        if is_listed {
            continue;
        }
        writers.entry(manager).or_default().push_str(&hash(basis, &read));
    }
    writers
}

fn unasked(parent: &Object, basis: &Basis, own: Option<&str>) -> Writers {
    if !basis.reads_parent() {
        return Writers::new();
    }
    let of_patches = Record::all(parent).into_iter().filter(|record| Some(&*record.author.manager()) != own);
    let lists =
        [Provenance::of(parent).and_then(|provenance| provenance.unasked), Some(left_by_patches(parent))];
    let is_read = |(pointer, _): &(String, String)| {
        let field: Vec<_> =
            pointer.split('/').skip(1).map(|key| Segment::Key(drawn::unescape(key))).collect();
        basis.parent_paths.iter().any(|path| overlaps(path, &field))
    };
    let writes = lists.into_iter().chain(of_patches.map(|record| record.unasked)).flatten().flatten();
    writes.filter(is_read).map(|(_, write)| (write, String::new())).collect()
}

/// Starts the list for an object that krule has written before it knew it for a parent, and so with no reasons.
pub fn late_list(pass: &Pass, live: &Object) -> Unasked {
    // Nothing has checked what those writes have told the orders of another process.
    all_of(if pass.facts.peers.of(live).next().is_some() { EARLIER } else { "answer" }, live)
}

/// Lists the whole object, for one reason.
pub(super) fn all_of(reason: &str, live: &Object) -> Unasked {
    [(String::new(), format!("{reason}:{}", write_id(live)))].into()
}

/// An order that was not running at the time of those writes needs an approval anyway.
pub(super) fn without_earlier(mut writers: Writers) -> Writers {
    writers.retain(|write, _| !write.starts_with(EARLIER));
    writers
}

fn write_id(live: &Object) -> String {
    digest(&json!([live.uid(), live.resource_version()]))[..8].into()
}

/// A patch's record goes with its fields, so what it has taken off is listed on the parent itself.
pub fn left_by_patches(parent: &Object) -> Unasked {
    parent
        .annotation(tracking::UNASKED_ANNOTATION)
        .and_then(|json| serde_json::from_str(json).ok())
        .unwrap_or_default()
}

fn hash(basis: &Basis, read: &Value) -> String {
    if basis.reads_parent_secret { UNTOLD.into() } else { digest(read) }
}

fn is_blank(value: &Value) -> bool {
    value.is_null() || value.as_object().is_some_and(|map| map.values().all(is_blank))
}

/// Returns the reason that the writes between two states pass on, if there were any.
pub(super) fn since(then: &Writers, now: &Writers) -> Option<Cause> {
    let news: Vec<_> =
        now.iter().filter(|(key, held)| then.get(*key) != Some(held) || held.contains(UNTOLD)).collect();
    if news.iter().any(|(write, _)| write.starts_with("rule:")) {
        return Some(Cause::Upstream);
    }
    // A listed write is forgotten only for a later one, whereas a manager that is gone has taken its fields along.
    let has_left = then.iter().any(|(key, held)| !held.is_empty() && !now.contains_key(key));
    (has_left || !news.is_empty()).then_some(Cause::Answer)
}

/// Adds to the list the fields that `manifest` changes in `live`, unless there is proof that this was asked for. `held`
/// is the part of `live` that the writer holds so far.
pub fn note_write(unasked: &mut Unasked, live: &Object, held: &Value, manifest: &Value, evidence: &Evidence) {
    let mut changed = Vec::new();
    changes(live.value(), held, manifest, "", &mut changed);
    if evidence.cause() == Cause::Asked && !evidence.is_order() {
        // An edit of one field does not ask that another writer's edit of a second be undone.
        let theirs = stamp::fields_of(live, |manager| !tracking::is_own_manager(manager));
        changed.retain(|field| held.pointer(field).is_none() && theirs.pointer(field).is_some());
    }
    let reason = match evidence.cause() {
        Cause::Asked | Cause::Answer | Cause::Parentless => "answer",
        Cause::Rule | Cause::Order | Cause::Upstream | Cause::Unknown | Cause::Drift => "rule",
    };
    let write = format!("{reason}:{}", write_id(live));
    unasked.extend(changed.into_iter().map(|pointer| (pointer, write.clone())));
    if unasked.len() > MAX_UNASKED {
        *unasked = [(String::new(), write)].into();
    }
}

fn changes(live: &Value, held: &Value, manifest: &Value, at: &str, found: &mut Vec<String>) {
    let is_map = |value: &Value| value.is_object() || value.is_null();
    let keys = [held, manifest].into_iter().filter_map(Value::as_object).flat_map(|map| map.keys());
    let keys: std::collections::BTreeSet<&String> = keys.collect();
    if keys.is_empty() || ![live, held, manifest].into_iter().all(is_map) {
        return found.extend((held != manifest && live != manifest).then(|| at.into()));
    }
    for key in keys.into_iter().filter(|key| !key.starts_with(tracking::PREFIX)) {
        changes(&live[key], &held[key], &manifest[key], &format!("{at}/{}", drawn::escape(key)), found);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_changes_the_fields_that_it_sets_anew_or_drops() {
        let live =
            json!({"spec": {"a": 1, "b": [{"x": 1, "default": 2}], "c": {"d/e": 1}, "theirs": 1, "same": 1}});
        let held = json!({"spec": {"a": 1, "b": [{"x": 1}], "c": {"d/e": 1}}});
        for (spec, expected) in [
            (json!({"a": 1, "b": [{"x": 1}], "c": {"d/e": 1}, "same": 1}), &[][..]),
            (json!({"a": 2, "b": [{"x": 1}], "c": {"d/e": 1}, "theirs": 2}), &["/spec/a", "/spec/theirs"]),
            (json!({"a": 1, "b": [], "new": {}}), &["/spec/b", "/spec/c/d~1e", "/spec/new"]),
        ] {
            let mut found = Vec::new();
            changes(&live, &held, &json!({"spec": spec}), "", &mut found);
            assert_eq!(found, expected);
        }
    }
}
