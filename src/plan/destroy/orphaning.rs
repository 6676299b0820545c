//! Tells whether a parent was deleted with `--cascade=orphan`.
//!
//! The garbage collector removes the parent's `orphan` finalizer within moments. After that, only a dependent that
//! has lost its owner reference shows what was asked for: a child, or else the parent's [sentinel].

use std::sync::Arc;

use crate::object::{ApiError, ErrorClass, Object, Query, sentinel};
use crate::plan::pass::{Halt, Pass};
use crate::plan::steps::child::ownership;
use crate::plan::{Effect, Failure, Operation, Read, Verb, Write, WriteKind};
use crate::rule::StepId;

use super::Permit;

pub fn is_asked_for(pass: &Pass, at: Option<StepId>) -> Result<bool, Halt> {
    if pass.facts.parent.finalizers().any(|name| name == "orphan") {
        return Ok(true);
    }
    // A cache may show an owner reference that is gone.
    for cached in ownership::once_owned(pass).filter(|_| pass.rule.destroys_beyond_children()) {
        let read = Read { query: Query::one(&cached.key()), fresh: true, watch: None };
        if let Some(child) = pass.get(at, read)?.first().filter(|child| child.uid() == cached.uid()) {
            if !child.has_controller() {
                return Ok(true);
            }
            break;
        }
    }
    for found in sentinels(pass, at)? {
        match found {
            Ok(sentinel) if sentinel::is_orphaned(sentinel) => return Ok(true),
            // A child has told already, and the rule has none that needs a sentinel.
            Err(error) if error.class == ErrorClass::Forbidden && is_told_by_children(pass) => {}
            Err(error) => return Err(Failure::api(Verb::Get, error).into()),
            Ok(_) => {}
        }
    }
    Ok(false)
}

fn is_told_by_children(pass: &Pass) -> bool {
    ownership::once_owned(pass).next().is_some() && !ownership::may_need_sentinel(pass)
}

/// Reads the parent's sentinels, one for each name that the rule has had.
fn sentinels<'a>(
    pass: &Pass<'a>,
    at: Option<StepId>,
) -> Result<Vec<Result<&'a Arc<Object>, &'a ApiError>>, Halt> {
    let mut found = Vec::new();
    for name in pass
        .rule
        .names()
        .filter(|_| pass.rule.destroys_beyond_children() || ownership::may_need_sentinel(pass))
    {
        let query = Query::one(&sentinel::key(name, &pass.facts.parent));
        found.extend(
            pass.read(at, Read { query, fresh: true, watch: None })?.map(|found| found.first()).transpose(),
        );
    }
    Ok(found)
}

/// Makes sure of the parent's sentinel, and gives its name.
pub fn make_sentinel(pass: &Pass, at: Option<StepId>) -> Result<Option<String>, Halt> {
    let key = sentinel::key(&pass.rule.name, &pass.facts.parent);
    let read = pass.read(at, Read { query: Query::one(&key), fresh: true, watch: None })?;
    let error = match (read, pass.written(&key, WriteKind::Apply)) {
        (Err(error), _) | (_, Some(Err(error))) => error,
        (Ok(found), None) if found.is_empty() => {
            let operation = Operation::Create(sentinel::manifest(&key, &pass.facts.parent));
            return Err(pass.ask(at, Effect::Write(Write { key, live: None, operation })).into());
        }
        (Ok(_), _) => return Ok(Some(key.name.name().into())),
    };
    match error.class {
        ErrorClass::Conflict => Err(pass.stale()),
        // The parent is about to go with its namespace, and so cannot be orphaned.
        ErrorClass::NamespaceTerminating => Ok(None),
        _ => Err(Failure::api(Verb::Create, error).into()),
    }
}

/// Gives a sentinel to a parent whose deletion would destroy something, and that has no child to lose its owner.
pub fn leave_a_trace(pass: &Pass) -> Result<(), Halt> {
    if !pass.rule.destroys_beyond_children() {
        return Ok(());
    }
    let stays = |child: &Arc<Object>| {
        child.has_controller() && pass.written(&child.key(), WriteKind::Remove).is_none()
    };
    let is_made = |object: &Arc<Object>| object.is_controlled_by(pass.facts.parent.uid());
    let tracked = pass.facts.children.values().flatten().flat_map(|children| children.values());
    if tracked.chain(pass.facts.newest.values()).any(|child| is_made(child) && stays(child)) {
        return Ok(());
    }
    let has_sentinel = pass.facts.pass_cache.has_sentinel || make_sentinel(pass, None)?.is_some();
    pass.progress.cache.next().has_sentinel = has_sentinel;
    Ok(())
}

/// Removes the sentinels that garbage collection will not. That waits until the parent has been let go, since a pass
/// without them would take its deletion for a plain one.
pub fn remove_sentinels(pass: &Pass) -> Result<(), Halt> {
    for found in sentinels(pass, None)?.into_iter().flatten().filter(|found| sentinel::is_orphaned(found)) {
        if let Some(permit) = Permit::for_own(found) {
            pass.write(None, found, Operation::Delete(permit), false)?;
        }
    }
    Ok(())
}
