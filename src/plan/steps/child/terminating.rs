//! Stands back while the parent's namespace is being deleted.
//!
//! The namespace controller removes objects in no particular order, and the API server refuses new ones. So a
//! child or a lookup may vanish before its parent does, and a child for the parent's deletion cannot be made.
//! Rules need no right to read namespaces: a dry run of a create tells as much.

use crate::object::{Kind, ObjectKey, hash_of};
use crate::plan::pass::{Halt, Pass, Pending, Settled};
use crate::plan::place;
use crate::plan::{Effect, Element, Question, State};
use crate::rule::{Child, StepId};

const TERMINATING: &str = "the namespace is being deleted";

fn bit(key: &ObjectKey) -> u64 {
    1 << (hash_of(key) % u64::from(u64::BITS))
}

/// Tells whether this pass has found that the parent's namespace is being deleted.
pub fn is_known_to_terminate(pass: &Pass) -> bool {
    pass.progress.children.is_terminating.get()
}

pub fn note_existing(pass: &Pass, key: &ObjectKey) {
    pass.progress.cache.next().existed |= bit(key);
}

/// Tells whether an earlier pass may have seen this child. Only a child that has vanished is worth a request.
pub fn has_existed(pass: &Pass, key: &ObjectKey) -> bool {
    pass.facts.pass_cache.existed & bit(key) != 0
}

/// Holds a write to this object, if it is in the parent's namespace and that is being deleted.
pub fn stop_if_terminating(pass: &Pass, at: StepId, key: &ObjectKey) -> Result<(), Halt> {
    if !pass.is_deleting() && is_at_home(pass, key) && is_terminating(pass, Some(at), &key.kind)? {
        return Err(Halt::blocked(TERMINATING));
    }
    Ok(())
}

/// Takes note of a create that was refused for that reason.
pub fn refused_as_terminating(pass: &Pass, key: &ObjectKey) {
    if is_at_home(pass, key) {
        pass.progress.children.is_terminating.set(true);
        note_existing(pass, key);
    }
}

/// Tells whether the steps of a live parent have met the deletion of its namespace.
pub fn has_met_termination(pass: &Pass) -> Result<bool, Pending> {
    let has_lost_a_lookup = pass.facts.pass_cache.existed != 0
        && pass.failures(&[]).iter().any(|failure| failure.reason == "NotFound");
    match pass.rule.children().find(|(_, child)| makes_at_home(pass, child)) {
        Some((_, child)) if has_lost_a_lookup => is_terminating(pass, None, &child.place.kind),
        _ => Ok(pass.progress.children.is_terminating.get()),
    }
}

/// A child that fails there for a deleted parent can never be made, and would hold the namespace for ever.
/// Its step becomes idle and not skipped, so that nothing runs which relies on it.
pub fn skip_if_terminating(
    pass: &Pass,
    at: StepId,
    child: &Child,
    mut settled: Settled,
) -> Result<Settled, Pending> {
    let step = &pass.rule.steps[at];
    let is_lost = |element: &Element| {
        element.state == State::Failed
            && element.key.as_ref().map_or_else(|| makes_at_home(pass, child), |key| is_at_home(pass, key))
    };
    if pass.is_deleting()
        && settled.elements.iter().any(is_lost)
        && is_terminating(pass, Some(at), &child.place.kind)?
    {
        pass.warn(
            "StepSkipped",
            &format!("{} is skipped: {TERMINATING}, so its child cannot be made", step.id),
        );
        for element in settled.elements.iter_mut().filter(|element| is_lost(element)) {
            *element =
                Element { key: element.key.take(), why: TERMINATING.into(), ..Element::new(State::Idle) };
        }
        settled.state = settled.elements.iter().map(|element| element.state).fold(State::Idle, State::max);
    }
    Ok(settled)
}

fn is_at_home(pass: &Pass, key: &ObjectKey) -> bool {
    !place::own_namespace(pass).is_empty() && key.name.namespace() == place::own_namespace(pass)
}

fn makes_at_home(pass: &Pass, child: &Child) -> bool {
    !place::own_namespace(pass).is_empty()
        && child.stays_home()
        && pass.kind(&child.place.kind).is_ok_and(|info| info.namespaced)
}

fn is_terminating(pass: &Pass, step: Option<StepId>, kind: &Kind) -> Result<bool, Pending> {
    let known = &pass.progress.children.is_terminating;
    if !known.get() {
        let question =
            Question::IsTerminating { kind: kind.clone(), namespace: place::own_namespace(pass).into() };
        let answer =
            pass.facts.answers.get(&question).ok_or_else(|| pass.ask(step, Effect::Ask(question)))?;
        known.set(*answer == Ok(true));
    }
    Ok(known.get())
}
