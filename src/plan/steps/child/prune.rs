//! Removes children, but only on proof that they are no longer wanted, and only if the guard lets them go.

use std::sync::Arc;

use super::change;
use super::ownership::Ownership;
use crate::expr::Root;
use crate::object::hold::Act;
use crate::object::provenance::Provenance;
use crate::object::{ErrorClass, Kind, Object, ObjectKey};
use crate::plan::destroy::confirm;
use crate::plan::destroy::holds::Holder;
use crate::plan::destroy::{self, Evidence, Permit, Request, Ruling};
use crate::plan::parent::{self, Match};
use crate::plan::pass::{Halt, Pass};
use crate::plan::scope::StepScope;
use crate::plan::scope::Trail;
use crate::plan::steps::child::marks;
use crate::plan::steps::child::ownership;
use crate::plan::{CONTESTED, Failure, Operation, Verb, WriteKind, Written};
use crate::rule::{Child, StepId};

/// Some of the live objects that a step has made.
pub struct Made<'a> {
    pub ours: Vec<&'a Arc<Object>>,
    /// This is set if another parent's child has the step's `owns` labels too.
    pub shared: Option<Failure>,
}

pub fn made_by<'a>(
    pass: &Pass<'a>,
    scope: &StepScope,
    step: &str,
    child: &Child,
    accept: impl Fn(&Object) -> bool,
) -> Result<Made<'a>, Halt> {
    let mut made = Made { ours: Vec::new(), shared: None };
    match (&child.owns, pass.kind(&child.place.kind)) {
        (_, Err(error)) if error.class == ErrorClass::NotServed => {}
        (None, _) => {
            made.ours = ownership::ours(pass, &child.place.kind, |object| {
                object.step() == Some(step) && accept(object)
            })?;
        }
        (Some(_), _) => {
            for object in ownership::labelled(pass, scope, child)?.iter().filter(|object| accept(object)) {
                match ownership::ownership(pass, scope, child, object)? {
                    Ownership::Ours => made.ours.push(object),
                    Ownership::Shared(other) => {
                        let message = format!(
                            "{} has this step's `owns` labels, and belongs to {other}. Give each parent labels of its own",
                            object.key()
                        );
                        made.shared.get_or_insert(Failure::new(Verb::Delete, CONTESTED, message));
                    }
                    Ownership::Free | Ownership::Foreign => {}
                }
            }
        }
    }
    Ok(made)
}

/// Removes what the step at `at` made and no longer yields. Returns what stood in the way.
pub fn prune_children(pass: &Pass, scope: &StepScope, at: StepId, child: &Child) -> Vec<Halt> {
    let step = &pass.rule.steps[at];
    let made = made_by(pass, scope, &step.name, child, |object| is_unwanted(pass, object));
    let confirmed = made.and_then(|made| {
        if made.ours.iter().any(|object| pass.written(&object.key(), WriteKind::Remove).is_none()) {
            super::rehearsal::stop_on_render_error(pass)?;
            confirm::confirm_lookups(pass, Some(at), step)?;
        }
        Ok(made)
    });
    match confirmed {
        Ok(Made { ours, shared }) => {
            let halts = ours.into_iter().filter_map(|object| give_up(pass, at, child, object).err());
            halts.chain(shared.filter(|_| !pass.is_deleting()).map(Halt::from)).collect()
        }
        Err(halt) => vec![halt],
    }
}

/// Tells whether the step's `keepWhile` holds for a child that it no longer wants.
pub fn is_kept(pass: &Pass, at: StepId, child: &Child, object: &Object) -> Result<bool, Halt> {
    let Some(test) = &child.keep_while else { return Ok(false) };
    let subject = pass.typed(object.value());
    let holds = |uncached| {
        StepScope::new(pass, Some(at), uncached).with(&[(&Root::Subject, &subject)]).holds(Some(test))
    };
    // The first read starts the watches, and the second makes sure that no late cache lets the child go.
    Ok(holds(false)? || holds(true)?)
}

pub fn give_up(pass: &Pass, at: StepId, child: &Child, object: &Arc<Object>) -> Result<(), Halt> {
    if is_kept(pass, at, child, object)? {
        // A parent that is leaving must stay in sight until the child can go.
        return if pass.progress.is_unmatched.get() {
            Err(Halt::blocked("`keepWhile` holds"))
        } else {
            Ok(())
        };
    }
    if is_to_stay(Some(child), object) {
        return marks::release(pass, Some(at), object, true);
    }
    let evidence = change::of_existence(pass, child, &trail_of(pass, at), object);
    remove(pass, change::request(at, child, object, Act::Delete), &evidence, true).map(|_| ())
}

/// Returns all that the step has read, or for a parent that no longer matches, what `parent.when` has.
pub fn trail_of(pass: &Pass, at: StepId) -> Trail {
    match pass.progress.is_unmatched.get() {
        true => Trail {
            has_misread: parent::matches(pass.rule, &pass.facts.parent) == Match::Misread,
            ..Trail::default()
        },
        false => pass.progress.slots[at].trail.borrow().clone(),
    }
}

/// Deletes or releases a child, as the guard rules. Gives the outcome of a deletion.
pub fn remove<'a>(
    pass: &Pass<'a>,
    request: Request,
    evidence: &Evidence,
    deferred: bool,
) -> Result<Option<&'a Written>, Halt> {
    let (at, object) = (request.at, request.object);
    match destroy::ask(pass, request, evidence)? {
        Ruling::Go(permit) => delete(pass, at, object, permit, deferred).map(Some),
        Ruling::Leave => marks::release(pass, at, object, deferred).map(|()| None),
        Ruling::Hold | Ruling::Report => Ok(None),
    }
}

/// Asks for a child's deletion that no step decides on.
pub fn request_of(object: &Arc<Object>) -> Request<'_> {
    Request { at: None, object, act: Act::Delete, protect: None, holder: Holder::Child }
}

/// Removes the children of retired steps.
pub fn prune_retired(pass: &Pass) -> Vec<Halt> {
    let mut halts = Vec::new();
    for retired in &pass.rule.retired {
        match ownership::ours(pass, &retired.kind, |object| {
            object.step() == Some(&retired.step) && is_unwanted(pass, object)
        }) {
            Ok(ours) => {
                let remove = |object| remove(pass, request_of(object), &Evidence::of_consent(), true).err();
                halts.extend(ours.into_iter().filter_map(remove));
            }
            Err(halt) => halts.push(halt),
        }
    }
    halts
}

/// Returns children of steps that the rule has dropped without retiring them.
pub fn strays(pass: &Pass) -> Vec<(String, ObjectKey)> {
    let is_known = |step: &str, kind: &Kind| {
        pass.rule.child(step).is_some_and(|(_, child)| child.place.kind == *kind)
            || pass.rule.retired.iter().any(|retired| retired.step == step && retired.kind == *kind)
    };
    let claims = pass.progress.children.claims.borrow();
    let is_stray = |object: &Object| {
        object.step().is_some_and(|step| !is_known(step, &object.kind()))
            && !claims.contains_key(&object.key())
    };
    let strays = pass
        .rule
        .tracked_kinds()
        .into_iter()
        .flat_map(|kind| ownership::ours(pass, kind, is_stray))
        .flatten();
    strays.filter_map(|object| Some((object.step()?.to_owned(), object.key()))).collect()
}

fn is_unwanted(pass: &Pass, object: &Object) -> bool {
    !object.is_deleting() && !super::is_claimed(pass, &object.key())
}

/// Deletes a child, or gives the outcome of having done so.
pub fn delete<'a>(
    pass: &Pass<'a>,
    step: Option<StepId>,
    object: &Arc<Object>,
    permit: Permit,
    deferred: bool,
) -> Result<&'a Written, Halt> {
    let written = pass.write(step, object, Operation::Delete(permit), deferred)?;
    if let Some(at) = step {
        pass.progress.slots[at].wrote.update(|wrote| wrote.or(Some("deleted")));
    }
    Ok(written)
}

/// Tells whether a child has `onDelete: orphan`, by its step as it is now or as it was when the child was last
/// wanted.
pub fn is_to_stay(child: Option<&Child>, object: &Object) -> bool {
    child.is_some_and(|child| child.orphan)
        || Provenance::of(object).is_some_and(|provenance| provenance.orphan)
}
