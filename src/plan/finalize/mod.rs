//! What happens between a parent's deletion and its release.

pub mod farewell;
pub mod finalizer;
pub mod unmatch;
pub mod withdraw;

use std::collections::HashSet;
use std::sync::Arc;

use super::destroy::holds::Holder;
use super::destroy::worth::is_data_kind;
use super::destroy::{self, Evidence, Request, Witness, orphaning};
use super::pass::{Halt, Pass, Pending};
use super::place::narrow_selector;
use super::scope::StepScope;
use super::steps::child::prune::is_to_stay;
use super::{Failure, Operation, Phase, Read, Verb, Written};
use crate::object::provenance::Provenance;
use crate::object::{ErrorClass, Object};
use crate::plan::steps::call::remembered;
use crate::plan::steps::child::marks;
use crate::plan::steps::child::ownership;
use crate::plan::steps::child::{prune, take_over};
use crate::plan::steps::patch::removal;
use crate::plan::{place, record};
use crate::rule::basis::Basis;
use crate::rule::{Finalizer, Lookup, StepId};

/// With `matching` false, the rule's steps no longer apply, and only tracked children are cleaned up.
pub fn finalize<'a>(
    pass: &'a Pass<'a>,
    matching: bool,
    failures: &mut Vec<Failure>,
) -> Result<Phase, Pending> {
    let scope = StepScope::new(pass, None, false);
    let declared = pass.rule.finalizer.as_ref().filter(|_| matching);
    let mut halts = Vec::new();
    if matching {
        pass.settle_all()?;
        let held = declared.and_then(|finalizer| hold_while(&scope, finalizer).err());
        // It must not wait for a child that can no longer be made.
        halts.extend(held.filter(|halt| {
            !(matches!(halt, Halt::Idle(_))
                && crate::plan::steps::child::terminating::is_known_to_terminate(pass))
        }));
        halts.extend(unsettled_steps(pass));
    }
    if halts.is_empty() {
        for (lookup, basis) in declared
            .iter()
            .flat_map(|finalizer| finalizer.delete.iter().map(|lookup| (lookup, &finalizer.basis)))
        {
            halts.extend(
                delete_selected(pass, &StepScope::new(pass, None, false), lookup, basis)
                    .unwrap_or_else(|halt| vec![halt]),
            );
        }
        halts.extend(remove_children(pass, &scope, matching).unwrap_or_else(|halt| vec![halt]));
        halts.extend(removal::remove_patches(pass, true));
        halts.extend(remembered::undo_all(pass));
    }
    if halts.is_empty() {
        halts.extend(remembered::forget_all(pass).err());
    }
    // A call that the parent lists and its record lacks is in doubt, so it leaves the list first.
    if !halts.iter().any(|halt| matches!(halt, Halt::Pending)) {
        halts.extend(remembered::update_list(pass).and_then(|()| record::close(pass)).err());
    }
    if halts.is_empty() {
        let is_ours =
            |name: &str| pass.rule.owns_finalizer(name) || matching && name == pass.rule.finalizer_name();
        let kept = pass.facts.parent.finalizers().filter(|name| !is_ours(name));
        halts.extend(pass.write_parent(Operation::Finalizers(kept.map(Into::into).collect())).err());
    }
    let mut reasons = Vec::new();
    for halt in halts {
        reasons.push(match halt {
            Halt::Pending => return Err(Pending),
            Halt::Blocked(_, why) | Halt::Idle(why) => pass.secrets().mask(&why),
            Halt::Failed(failure) => {
                let failure = pass.charge("finalizer", failure);
                let reason = failure.to_string();
                failures.push(failure);
                reason
            }
        });
    }
    Ok(if reasons.is_empty() { Phase::Released } else { Phase::Finalizing(reasons) })
}

fn unsettled_steps(pass: &Pass) -> impl Iterator<Item = Halt> {
    let waiting =
        pass.settled().filter(|(_, step, settled)| !step.section.is_lazy() && settled.state.is_waiting());
    waiting.map(|(_, step, settled)| {
        let why = settled.elements.iter().find(|element| element.state == settled.state);
        let why =
            why.map(|element| element.failure.as_ref().map_or(&element.why, |failure| &failure.message));
        Halt::blocked(format!(
            "{} is {}: {}",
            step.id,
            settled.state.as_str(),
            why.map_or("", String::as_str)
        ))
    })
}

/// Deletes what the selector finds, and does not wait for it to go: a pod may hold a claim until the parent itself is gone.
fn delete_selected(
    pass: &Pass,
    scope: &StepScope,
    lookup: &Lookup,
    basis: &Basis,
) -> Result<Vec<Halt>, Halt> {
    let info = match pass.kind(&lookup.place.kind) {
        Err(error) if error.class == ErrorClass::NotServed => return Ok(Vec::new()),
        info => info.map_err(|error| Failure::api(Verb::Get, &error))?,
    };
    let selector = narrow_selector(scope, lookup.selector.as_ref())?;
    // A selector that is about this very parent can reach no other's objects, however it has been edited.
    let is_named = |value: &str| value.contains(pass.parent_name.name()) || value == pass.facts.parent.uid();
    let evidence = match basis.reads_parent_identity && selector.required_values().any(is_named) {
        true => Evidence::of_deletion(pass),
        false => Evidence::of_order(pass, basis, &scope.trail(), &Witness::default()),
    };
    let query = place::selection(pass, scope, &lookup.place, info, selector)?;
    let found = pass
        .get(None, Read { query, fresh: true, watch: None })?
        .iter()
        .filter(|object| !object.is_deleting());
    let delete = |object: &Arc<Object>| {
        let request = Request { holder: Holder::Finalizer, ..prune::request_of(object) };
        let permit = destroy::ask(pass, request, &evidence)?.permit();
        permit.map(|permit| prune::delete(pass, None, object, permit, false)).transpose()
    };
    Ok(found.filter_map(|object| delete(object).err()).collect())
}

/// Removes the children that garbage collection will not, and waits for them to go.
fn remove_children(pass: &Pass, scope: &StepScope, matching: bool) -> Result<Vec<Halt>, Halt> {
    let (mut children, mut halts) = (Vec::new(), Vec::new());
    for kind in ownership::kinds(pass) {
        match ownership::ours(pass, kind, |_| true) {
            Ok(ours) => {
                let ours = ours.into_iter().map(|object| (object, outlives_parent(pass, object)));
                let is_collected = |object: &Object| {
                    ownership::is_collectable(pass, &object.key())
                        && object.has_controller()
                        && !pass.rule.deletes_in_order()
                        || ownership::has_lost_its_owner(pass, object)
                };
                children.extend(ours.filter(|(object, stays)| *stays || !is_collected(object)));
            }
            Err(halt) => halts.push(halt),
        }
    }
    for (step, child) in pass.rule.children().filter(|(_, child)| child.owns.is_some() && matching) {
        match prune::made_by(pass, scope, &step.name, child, |_| true) {
            Ok(made) => {
                children.extend(made.ours.into_iter().map(|object| (object, is_to_stay(Some(child), object))))
            }
            Err(halt) => halts.push(halt),
        }
    }
    let leftovers = if matching { take_over::leftovers(pass)? } else { Vec::new() };
    let keeps_all = (children.iter().any(|(_, stays)| !stays) || !leftovers.is_empty())
        && orphaning::is_asked_for(pass, None)?;
    let tracked = children
        .into_iter()
        .map(|(object, stays)| (object, ownership::step_of(pass, object).map(|(at, _)| at), stays));
    let leftovers =
        leftovers.into_iter().filter(|_| !keeps_all).map(|(at, object)| (object, Some(at), false));
    let children: Vec<_> = tracked.chain(leftovers).collect();
    let steps: HashSet<StepId> = children
        .iter()
        .filter(|(.., stays)| !stays && pass.rule.deletes_in_order())
        .filter_map(|(_, step, _)| *step)
        .collect();
    for (object, step, stays) in children {
        if stays || keeps_all || !step.is_some_and(|at| must_wait(pass, at, &steps)) {
            halts.extend(remove_child(pass, object, stays || keeps_all).err());
        }
    }
    if !keeps_all && halts.is_empty() && steps.iter().any(|at| must_wait(pass, *at, &steps)) {
        // All the later children have gone at once, and only another pass can see that.
        halts.push(pass.stale());
    }
    Ok(halts)
}

fn must_wait(pass: &Pass, at: StepId, present: &HashSet<StepId>) -> bool {
    pass.rule
        .child(&pass.rule.steps[at].name)
        .is_some_and(|(_, child)| child.outlasts.iter().any(|later| present.contains(later)))
}

fn outlives_parent(pass: &Pass, object: &Object) -> bool {
    let child = object.step().and_then(|step| pass.rule.child(step)).map(|(_, child)| child);
    let is_retired = || pass.rule.retired.iter().any(|retired| object.step() == Some(&retired.step));
    // Format 1 does not tell what `onDelete` a dropped step had.
    let is_in_doubt = || child.is_none() && !is_retired() && Provenance::of(object).is_none();
    // A child with no provenance cannot record that it was orphaned, so only its lack of an owner tells.
    let is_unlinked = || {
        Provenance::of(object).is_none()
            && ownership::is_collectable(pass, &object.key())
            && !object.has_controller()
    };
    is_to_stay(child, object) || is_unlinked() || is_data_kind(&object.kind()) && is_in_doubt()
}

fn remove_child(pass: &Pass, object: &Arc<Object>, orphan: bool) -> Result<(), Halt> {
    if orphan {
        return marks::release(pass, None, object, false);
    }
    if object.is_deleting()
        || matches!(
            prune::remove(pass, prune::request_of(object), &Evidence::of_deletion(pass), false)?,
            Some(Written::Terminating)
        )
    {
        let finalizers: Vec<&str> = object.finalizers().collect();
        let held_by = if finalizers.is_empty() {
            String::new()
        } else {
            format!(" (finalizers: {})", finalizers.join(", "))
        };
        // Nothing watches the kind of a dropped step, so nothing would tell when its child has gone.
        if !pass.rule.tracked_kinds().contains(&&object.kind())
            && ownership::step_of(pass, object).is_none()
            && object.rule().is_some()
        {
            return Ok(());
        }
        return Err(Halt::blocked(format!("waiting for {} to go{held_by}", object.key())));
    }
    Ok(())
}

fn hold_while(scope: &StepScope, finalizer: &Finalizer) -> Result<(), Halt> {
    let Some(test) = &finalizer.hold_while else { return Ok(()) };
    if !scope.holds(Some(test))? {
        return Ok(());
    }
    Err(Halt::blocked(
        scope.text(finalizer.message.as_ref())?.unwrap_or_else(|| format!("holdWhile: {}", test.text())),
    ))
}
