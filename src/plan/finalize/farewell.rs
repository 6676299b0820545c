//! Cleans up after a parent with no finalizer to wait on: it has gone, it has stopped matching, or its rule is being removed.

use std::sync::Arc;

use super::unmatch;
use crate::object::hold::Act;
use crate::object::provenance::Provenance;
use crate::object::{Name, Object, ObjectKey, Query, sentinel};
use crate::plan::destroy::{Evidence, holds};
use crate::plan::pass::{Halt, Pass, Pending, without_pending};
use crate::plan::steps::call::remembered;
use crate::plan::steps::child::{change, marks, ownership, prune};
use crate::plan::steps::patch::removal;
use crate::plan::{Failure, Farewell, Phase, Read, course, record};

pub fn bid<'a>(
    pass: &'a Pass<'a>,
    farewell: Farewell,
    failures: &mut Vec<Failure>,
) -> Result<Phase, Pending> {
    let mut halts = match farewell {
        Farewell::Unmatched => {
            pass.progress.is_unmatched.set(true);
            unmatch::give_up_all(pass)
        }
        Farewell::Gone => [removal::remove_patches(pass, true), remove_children(pass)].concat(),
        Farewell::Release => removal::remove_patches(pass, true),
    };
    halts = without_pending(halts)?;
    halts.extend(record::close(pass).err());
    if farewell == Farewell::Gone {
        halts.extend(remembered::warn_of_all(pass).err());
    }
    failures.extend(holds::failures(pass));
    let is_done = halts.is_empty() && failures.is_empty();
    for halt in halts {
        course::note(pass, "finalizer", Err(halt), failures)?;
    }
    Ok(if is_done { Phase::Released } else { Phase::Reconciled })
}

/// Only the children that garbage collection cannot reach are left to krule. One beside its parent that has no owner has
/// been orphaned or restored, and stays.
fn remove_children(pass: &Pass) -> Vec<Halt> {
    let mut halts = Vec::new();
    for kind in pass.rule.tracked_kinds() {
        let is_left = |object: &Object| {
            !object.is_deleting()
                && (object.has_controller() || !ownership::is_collectable(pass, &object.key()))
        };
        match ownership::ours(pass, kind, is_left) {
            Ok(children) => {
                halts.extend(children.into_iter().filter_map(|child| remove_child(pass, child).err()))
            }
            Err(halt) => halts.push(halt),
        }
    }
    halts
}

fn remove_child(pass: &Pass, object: &Arc<Object>) -> Result<(), Halt> {
    let (Some((at, child)), Some(provenance)) = (ownership::step_of(pass, object), Provenance::of(object))
    else {
        return Ok(());
    };
    let beside = sentinel::key(&pass.rule.name, &pass.facts.parent);
    let is_orphaned = match provenance.sentinel.filter(|name| Name::is_segment(name)) {
        Some(name) => {
            let key = ObjectKey { name: Name::new(beside.name.namespace(), &name), ..beside };
            let found = pass.get(None, Read { query: Query::one(&key), fresh: true, watch: None })?;
            found.iter().any(|sentinel| sentinel::is_orphaned(sentinel))
        }
        None => false,
    };
    if is_orphaned || prune::is_to_stay(Some(child), object) {
        return marks::release(pass, None, object, false);
    }
    let request = change::request(at, child, object, Act::Delete);
    prune::remove(pass, request, &Evidence::of_absent_parent(), false).map(|_| ())
}
