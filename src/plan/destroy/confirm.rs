//! Asks the API server again before a step that cannot be undone. Each kind has a watch of its own, so
//! the caches can show a mix of old and new that never existed in the cluster.

use std::collections::HashSet;
use std::sync::Arc;

use crate::expr::Path;
use crate::object::{Kind, Object, Query, same_versions};
use crate::plan::pass::{Halt, Pass};
use crate::plan::steps::target;
use crate::plan::{Found, Read};
use crate::rule::{Part, Step, StepId};

/// Reads the parent again from the API server. A cached one is no proof, since a newer one may want the
/// object again.
pub fn confirm_parent(pass: &Pass, step: Option<StepId>) -> Result<(), Halt> {
    if pass.progress.guard.is_parent_confirmed.get() {
        return Ok(());
    }
    let read = Read { query: Query::one(&pass.facts.parent.key()), fresh: true, watch: None };
    let theirs = pass.get(step, read)?.first().map(|theirs| pass.rule.with_defaults(theirs));
    // This pass's own patch may or may not have reached the server before the read did.
    let ours =
        [pass.facts.parent.clone(), pass.rule.with_defaults(&target::newest(pass, &pass.facts.parent))];
    let is_same = theirs.map_or(pass.facts.is_parent_gone(), |theirs| {
        ours.iter().any(|ours| is_same_parent(pass, ours, &theirs))
    });
    pass.progress.guard.is_parent_confirmed.set(is_same);
    if is_same { Ok(()) } else { Err(pass.stale()) }
}

fn is_same_parent(pass: &Pass, ours: &Object, theirs: &Object) -> bool {
    let same = |pointer| ours.value().pointer(pointer) == theirs.value().pointer(pointer);
    let mut fields =
        [ours, theirs].into_iter().filter_map(|object| object.value().as_object()).flat_map(|map| map.keys());
    ["/metadata/uid", "/metadata/labels", "/metadata/annotations", "/metadata/deletionTimestamp"]
        .into_iter()
        .all(same)
        && fields.all(|key| {
            key == "metadata"
                || key == "status" && !pass.rule.reads_parent_status
                || ours.value()[key] == theirs.value()[key]
        })
}

/// Reads again each cached lookup that helped to decide which children a step yields, since it too may be
/// outdated.
pub fn confirm_lookups(pass: &Pass, at: Option<StepId>, step: &Step) -> Result<(), Halt> {
    let kinds = deciding_kinds(pass, step);
    let cached = pass.facts.reads.iter().filter(|(read, _)| !read.fresh && kinds.contains(&read.query.kind));
    let mut cached: Vec<_> = cached.filter_map(|(read, found)| Some((read, found.as_ref().ok()?))).collect();
    // The same facts must give the same plan.
    cached.sort_by_cached_key(|(read, _)| format!("{read:?}"));
    let confirm = |(read, found): (&Read, &Arc<Found>)| {
        let current = pass.get(at, Read { fresh: true, ..read.clone() })?;
        if same_versions(found, current) { Ok(()) } else { Err(pass.stale()) }
    };
    // The results are collected first, so that all the reads are asked for at once.
    cached.into_iter().map(confirm).collect::<Vec<_>>().into_iter().collect()
}

/// Returns the kinds of the lookups that a step's list, `when` and name read, directly or through vars.
fn deciding_kinds<'a>(pass: &Pass<'a>, step: &Step) -> HashSet<&'a Kind> {
    let decides = |part| match part {
        Part::Each | Part::When | Part::Name | Part::Namespace => true,
        Part::Body | Part::Metadata | Part::Selector | Part::Ready | Part::OutcomeTest => false,
    };
    let mut paths: Vec<&Path> = pass.rule.reads_of(step, decides).collect();
    let (mut visited, mut kinds) = (HashSet::new(), HashSet::new());
    while let Some(path) = paths.pop() {
        let source = pass.rule.step_of(path).filter(|at| visited.insert(*at)).map(|at| &pass.rule.steps[at]);
        if let Some(source) = source.filter(|source| source.section.is_lazy()) {
            kinds.extend(source.kind());
            paths.extend(source.reads());
        }
    }
    kinds
}
