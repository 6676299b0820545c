//! Tells whose an object is.
//!
//! Backup and mirroring tools copy labels, annotations and `managedFields`, so none of those proves that an
//! object is the one that krule made. Only its own name in its provenance does.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::object::provenance::{self, Provenance};
use crate::object::sentinel;
use crate::object::tracking::{self, Owner, PARENT_LABEL, RULE_LABEL};
use crate::object::{ErrorClass, Kind, Name, Object, ObjectKey, Query};
use crate::plan::pass::{Halt, Pass};
use crate::plan::place;
use crate::plan::place::narrow_selector;
use crate::plan::scope::StepScope;
use crate::plan::{Failure, Objects, Read, Span, Verb, Watch};
use crate::rule::{Child, Reach, StepId};

#[derive(PartialEq, Eq)]
pub enum Ownership {
    Ours,
    /// Nobody controls it.
    Free,
    Foreign,
    /// It has this step's `owns` labels, and was made for this other rule and parent.
    Shared(String),
}

pub fn ownership(pass: &Pass, scope: &StepScope, child: &Child, object: &Object) -> Result<Ownership, Halt> {
    if object.has_controller() {
        // An earlier controller may have copied another rule's marks from the parent, but those name another parent.
        let is_ours = object.is_controlled_by(pass.facts.parent.uid())
            && (object.rule().is_none_or(|rule| pass.rule.is_named(rule))
                || !names_parent(pass, object, None));
        return Ok(if is_ours { Ownership::Ours } else { Ownership::Foreign });
    }
    let provenance = Provenance::of(object);
    let provenance = provenance.as_ref();
    let owner = provenance::owner(object, provenance);
    let is_our_rule =
        owner.as_ref().map(|owner| owner.rule).or(object.rule()).is_some_and(|rule| pass.rule.is_named(rule))
            && provenance.is_none_or(|provenance| provenance.has_parent_kind(&pass.rule.parent.kind));
    if is_our_rule && (names_parent(pass, object, provenance) || is_restored(pass, child, object, provenance))
    {
        return Ok(Ownership::Ours);
    }
    if object.label(RULE_LABEL).is_some() {
        return Ok(Ownership::Foreign);
    }
    if provenance.is_none() && super::take_over::was_made_for_parent(pass, object)? {
        return Ok(Ownership::Ours);
    }
    let has_labels =
        child.owns.is_some() && narrow_selector(scope, child.owns.as_ref())?.matches(|key| object.label(key));
    let is_in_use = |provenance: &Provenance| {
        provenance.owner.is_some() && !provenance.orphan && provenance.describes(object)
    };
    Ok(match owner.filter(|_| provenance.is_some_and(is_in_use)) {
        Some(owner) if has_labels && (!is_our_rule || exists(pass, scope, &owner)?) => {
            Ownership::Shared(format!("{} of rule `{}`", owner.parent, owner.rule))
        }
        Some(_) if !is_our_rule => Ownership::Foreign,
        _ if has_labels => Ownership::Ours,
        _ => Ownership::Free,
    })
}

/// Says whose it is, as far as the cure depends on that.
pub fn not_owned(pass: &Pass, object: &Object) -> Failure {
    let provenance = Provenance::of(object);
    let cure = match provenance::owner(object, provenance.as_ref()) {
        Some(Owner { rule, .. })
            if !pass.rule.is_named(rule) && names_parent(pass, object, provenance.as_ref()) =>
        {
            format!(
                " under this rule: rule `{rule}` made it. If that was this rule's name, add `formerNames: [{rule}]`"
            )
        }
        _ => String::new(),
    };
    let message = format!("{} exists and is not controlled by this parent{cure}", object.key());
    Failure::new(Verb::Create, "NotOwned", message)
}

/// Tells whether the object's marks name this parent. Either mark will do, so that one can be lost.
fn names_parent(pass: &Pass, object: &Object, provenance: Option<&Provenance>) -> bool {
    match provenance::owner(object, provenance) {
        Some(owner) => owner.parent == pass.parent_name.as_str(),
        None => object.label(PARENT_LABEL) == Some(&tracking::parent_label(&pass.parent_name)),
    }
}

/// Tells whether it is a copy of a child whose parent had this parent's name, in another namespace.
fn is_restored(pass: &Pass, child: &Child, object: &Object, provenance: Option<&Provenance>) -> bool {
    let Some(parent) = provenance::owner(object, provenance).map(|owner| Name::from(owner.parent)) else {
        return false;
    };
    parent.name() == pass.parent_name.name()
        && provenance.map_or_else(
            || is_astray(child, object, parent.namespace()),
            |provenance| !provenance.describes(object),
        )
}

fn exists(pass: &Pass, scope: &StepScope, owner: &Owner) -> Result<bool, Halt> {
    let key = ObjectKey { kind: pass.rule.parent.kind.clone(), name: owner.parent.into() };
    // Whoever can write the object can write this name, and it must not address anything else.
    if !Name::is_address(owner.parent) {
        return Ok(false);
    }
    let read = Read { query: Query::one(&key), fresh: true, watch: Some(Watch::Changes(Span::Everywhere)) };
    Ok(!pass.get(scope.step, read)?.is_empty())
}

/// Lists the tracked kinds. While the parent is being deleted, those of dropped steps are among them.
pub fn kinds<'a>(pass: &Pass<'a>) -> BTreeSet<&'a Kind> {
    pass.facts.children.keys().collect()
}

/// Returns the cached objects whose marks name this rule and parent, or `None` for a kind that is not
/// installed.
pub fn tracked<'a>(pass: &Pass<'a>, kind: &Kind) -> Result<Option<&'a BTreeMap<Name, Arc<Object>>>, Halt> {
    match pass.facts.children.get(kind) {
        Some(Ok(children)) => Ok(Some(children)),
        Some(Err(error)) if error.class != ErrorClass::NotServed => {
            Err(Failure::api(Verb::Get, error).into())
        }
        _ => Ok(None),
    }
}

/// Returns this parent's tracked children of one kind. `accept` is asked first, which spares most of them a
/// parse.
pub fn ours<'a>(
    pass: &Pass<'a>,
    kind: &Kind,
    accept: impl Fn(&Object) -> bool,
) -> Result<Vec<&'a Arc<Object>>, Halt> {
    let tracked = tracked(pass, kind)?.into_iter().flat_map(BTreeMap::values);
    Ok(tracked
        .filter(|object| accept(object) && is_genuine(pass, object) && is_within_reach(pass, object))
        .collect())
}

/// Tells whether a tracked object was made for this parent, and is no copy of one that was.
fn is_genuine(pass: &Pass, object: &Object) -> bool {
    if object.has_controller() && !object.is_controlled_by(pass.facts.parent.uid()) {
        return false;
    }
    if let Some(provenance) = Provenance::of(object) {
        return provenance.describes(object) && provenance.has_parent_kind(&pass.rule.parent.kind);
    }
    // In format 1, a copy shows only by its place, or by the lack of our field manager.
    let child = object.step().and_then(|step| pass.rule.child(step));
    let is_applied = |name| object.applied_fields(&tracking::field_manager(name)).is_some();
    object.has_controller()
        || !child.is_some_and(|(_, child)| is_astray(child, object, place::own_namespace(pass)))
            && (pass.rule.names().any(is_applied) || object.managed_entries().is_empty())
}

/// Tells whether the rule could have put a child where this one is. Anybody can write a child's marks on an object in
/// a namespace of their own, so a child elsewhere must be where its step reaches, or know its parent's UID.
fn is_within_reach(pass: &Pass, object: &Object) -> bool {
    let (name, parent) = (object.name(), &pass.facts.parent);
    if ["", place::own_namespace(pass)].contains(&name.namespace()) {
        return true;
    }
    let child = object.step().and_then(|step| pass.rule.child(step)).map(|(_, child)| child);
    let is_named_by_rule = |child: &Child| match (&child.place.reach, &child.place.namespace) {
        // A pattern may cover other tenants' namespaces, as `*` does.
        (Reach::Listed(names), _) => names.iter().any(|listed| listed == name.namespace()),
        (Reach::Fixed, Some(tree)) => StepScope::new(pass, None, false)
            .value(tree)
            .is_ok_and(|value| value == Some(name.namespace().into())),
        (Reach::Fixed | Reach::Own | Reach::Any, _) => false,
    };
    let is_owned = is_collectable(pass, &object.key())
        && object.has_controller()
        && !child.is_some_and(Child::stays_home);
    let has_sentinel = || {
        let recorded = Provenance::of(object).and_then(|provenance| provenance.sentinel);
        let is_held = |name: &str| pass.rule.owns_finalizer(name) || name == pass.rule.finalizer_name();
        // A forger gains nothing from a parent that has gone: the forged object is all that can be deleted.
        pass.facts.is_parent_gone() && recorded.is_some()
            || (parent.finalizers().any(is_held) || pass.facts.farewell.is_some())
                && pass
                    .rule
                    .names()
                    .any(|rule| recorded.as_deref() == Some(sentinel::key(rule, parent).name.name()))
    };
    is_owned || has_sentinel() || child.is_some_and(is_named_by_rule)
}

/// Lists the children that krule gave an owner reference, whether or not they still have it.
pub fn once_owned<'a>(pass: &Pass<'a>) -> impl Iterator<Item = &'a Arc<Object>> {
    let tracked = pass
        .rule
        .tracked_kinds()
        .into_iter()
        .filter_map(|kind| tracked(pass, kind).ok()?)
        .flat_map(BTreeMap::values);
    tracked.filter(|object| {
        let child = object.step().and_then(|step| pass.rule.child(step)).map(|(_, child)| child);
        // With its owner reference, such a child has lost all that could vouch for it.
        let may_be_anywhere = child.is_some_and(|child| !child.stays_home());
        is_genuine(pass, object)
            && (object.has_controller()
                || has_lost_its_owner(pass, object) && !super::prune::is_to_stay(child, object))
            && (may_be_anywhere || is_within_reach(pass, object))
    })
}

pub fn step_of<'a>(pass: &Pass<'a>, object: &Object) -> Option<(StepId, &'a Child)> {
    let provenance = Provenance::of(object);
    pass.rule.child(provenance::owner(object, provenance.as_ref())?.step)
}

/// Tells whether a child beside its parent has lost the owner that krule gave it, as `--cascade=orphan` has it.
pub fn has_lost_its_owner(pass: &Pass, object: &Object) -> bool {
    is_collectable(pass, &object.key())
        && !object.has_controller()
        && step_of(pass, object).is_none_or(|(_, child)| !child.goes_by_finalizer())
}

/// Tells whether any of the parent's children may be out of the garbage collector's reach.
pub fn may_need_sentinel(pass: &Pass) -> bool {
    let by_step = pass.rule.children().any(|(step, child)| {
        let is_near = child.stays_home() && pass.kind(&child.place.kind).is_ok_and(|info| info.namespaced);
        step.needs_sentinel(!is_near && !pass.parent_name.namespace().is_empty())
    });
    let has_one =
        |object: &Object| Provenance::of(object).is_some_and(|provenance| provenance.sentinel.is_some());
    by_step || kinds(pass).into_iter().flat_map(|kind| ours(pass, kind, has_one)).flatten().next().is_some()
}

/// Returns the objects that carry a step's `owns` labels.
pub fn labelled<'a>(pass: &Pass<'a>, scope: &StepScope, child: &Child) -> Result<&'a Objects, Halt> {
    let info = pass.kind(&child.place.kind).map_err(|error| Failure::api(Verb::Get, &error))?;
    let query =
        place::selection(pass, scope, &child.place, info, narrow_selector(scope, child.owns.as_ref())?)?;
    pass.get(scope.step, place::watched(pass, query, &child.place))
}

/// Garbage collection follows an owner reference only to a cluster-scoped owner, or one in the same namespace.
pub fn is_collectable(pass: &Pass, key: &ObjectKey) -> bool {
    let namespace = pass.parent_name.namespace();
    namespace.is_empty() || namespace == key.name.namespace()
}

/// A child that must outlast another has no owner either, or a deletion in the foreground would take both at once.
pub fn needs_finalizer(pass: &Pass, child: &Child, key: &ObjectKey) -> bool {
    child.orphan || child.owns.is_some() || child.goes_by_finalizer() || !is_collectable(pass, key)
}

/// Tells whether the object is in a namespace where its step could not have put it for a parent in `home`.
fn is_astray(child: &Child, object: &Object, home: &str) -> bool {
    let name = object.name();
    child.stays_home() && ![home, name.namespace()].contains(&"") && name.namespace() != home
}
