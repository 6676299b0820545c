//! Keeps krule's own marks on a child right, and its owner reference, without touching anything else.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::Site;
use crate::object::hold::Hold;
use crate::object::provenance::Provenance;
use crate::object::stamp::Stamp;
use crate::object::tracking::{
    self, APPROVED_ANNOTATION, HASH_ANNOTATION, HELD, OWNER_ANNOTATION, Owner, PARENT_LABEL,
    PROVENANCE_ANNOTATION, RULE_LABEL,
};
use crate::object::{Object, items, sentinel};
use crate::plan::destroy::{confirm, orphaning, stamp, worth, writers};
use crate::plan::finalize::finalizer;
use crate::plan::pass::{Halt, Pass};
use crate::plan::steps::child::{chain, ownership, take_over};
use crate::plan::{Operation, Purpose, WriteKind, Written, gate};
use crate::rule::{Step, StepId};

/// What some marks should be. `None` is a mark that should be absent.
#[derive(Default)]
pub struct Marks {
    pub labels: Vec<(&'static str, Option<String>)>,
    pub annotations: Vec<(&'static str, Option<String>)>,
    /// The reference to the parent, if it should have one.
    pub owner: Option<Value>,
    /// The template has the say on its owners.
    leaves_owners: bool,
}

impl Marks {
    /// A hold by a patch or a delete is for that step to lift.
    fn without_hold(mut self, object: &Object) -> Self {
        if Hold::of(object).is_some_and(|hold| hold.by.is_some()) {
            return self;
        }
        self.labels.push((HELD, None));
        self.annotations.extend([(HELD, None), (APPROVED_ANNOTATION, None)]);
        self
    }

    /// Records `onDelete: orphan` in a child that has a provenance.
    fn orphaned(object: &Object) -> Self {
        let provenance = Provenance::of(object).map(|provenance| Provenance::orphaned(provenance).to_json());
        Self {
            annotations: provenance.map(|json| (PROVENANCE_ANNOTATION, Some(json))).into_iter().collect(),
            ..Self::default()
        }
    }

    /// Returns the merge patch that gives an object these marks, or `None` if it has them.
    fn patch(self, object: &Object, parent_uid: &str) -> Option<Value> {
        let live = &object.value()["metadata"];
        let mut metadata = Map::new();
        for (field, marks) in [("labels", self.labels), ("annotations", self.annotations)] {
            let changes =
                marks.into_iter().filter(|(key, wanted)| live[field][key].as_str() != wanted.as_deref());
            let changes: Map<_, _> = changes.map(|(key, wanted)| (key.into(), wanted.into())).collect();
            metadata.extend((!changes.is_empty()).then(|| (field.into(), changes.into())));
        }
        // The garbage collector cannot follow a reference to a version that is no longer served.
        let is_current = |wanted: &Value| {
            let is_same = |owner: &Value| {
                ["uid", "controller", "apiVersion"].iter().all(|key| owner[key] == wanted[key])
            };
            items(&live["ownerReferences"]).iter().any(is_same)
        };
        if !self
            .owner
            .as_ref()
            .map_or_else(|| self.leaves_owners || !object.is_controlled_by(parent_uid), is_current)
        {
            let others = items(&live["ownerReferences"]).iter().filter(|owner| owner["uid"] != parent_uid);
            metadata.insert("ownerReferences".into(), others.cloned().chain(self.owner).collect());
        }
        (!metadata.is_empty()).then(|| json!({"metadata": metadata}))
    }
}

fn owner_mark(pass: &Pass, step: &Step) -> String {
    Owner { rule: &pass.rule.name, step: &step.name, parent: pass.parent_name.as_str() }.to_string()
}

/// Returns the marks that are part of a child's manifest, and so of its hash.
pub fn tracking_marks(pass: &Pass, site: &Site) -> Marks {
    let owner = (!ownership::needs_finalizer(pass, site.child, site.key)).then(|| {
        json!({
            "apiVersion": pass.rule.parent.kind.api_version(),
            "kind": pass.rule.parent.kind.name(),
            "name": pass.parent_name.name(),
            "uid": pass.facts.parent.uid(),
            "controller": true,
            "blockOwnerDeletion": true,
        })
    });
    let leaves_owners = site.child.sets_owners;
    if site.child.owns.is_some() {
        return Marks { owner, leaves_owners, ..Marks::default() };
    }
    let parent = tracking::parent_label(&pass.parent_name);
    Marks {
        labels: vec![(RULE_LABEL, Some(pass.rule.name.clone())), (PARENT_LABEL, Some(parent))],
        annotations: vec![(OWNER_ANNOTATION, Some(owner_mark(pass, site.step)))],
        owner,
        leaves_owners,
    }
}

/// Returns the provenance of a wanted child. What it says of the child's content is still as in `earlier`. `live` has
/// the object, and tells whether it was ours already.
pub fn provenance(
    pass: &Pass,
    site: &Site,
    existence: Stamp,
    live: Option<(&Object, bool)>,
    earlier: Option<Provenance>,
) -> Provenance {
    let child = site.child;
    let mut provenance = Provenance::new(&pass.rule.parent.kind, &site.key.name);
    provenance.owner = child.owns.is_some().then(|| owner_mark(pass, site.step));
    (provenance.orphan, provenance.protect) = (child.orphan, child.protect == Some(true));
    provenance.existence = stamp::filled_in(pass, &child.existence, existence);
    provenance.generation = stamp::generation(pass);
    provenance.adopted = match (live, &earlier) {
        (None, _) => false,
        (Some((_, false)), _) => true,
        (Some(_), Some(earlier)) => earlier.adopted || child.adopt && earlier.may_be_adopted(),
        // The earlier controller made it from the same parent, so it holds no more than one that the rule has made.
        (Some((live, _)), None)
            if !child.adopt && take_over::was_made_for_parent(pass, live).unwrap_or(false) =>
        {
            false
        }
        (Some((live, _)), None) => {
            child.adopt || live.annotation(&pass.rule.hash_annotation).or(live.rule()).is_none()
        }
    };
    match earlier {
        Some(earlier) => {
            (provenance.drawn, provenance.content) = (earlier.drawn, earlier.content);
            (provenance.lineage, provenance.sentinel) = (earlier.lineage, earlier.sentinel);
            (provenance.unasked, provenance.birth) = (earlier.unasked, earlier.birth);
            (provenance.written_by, provenance.added_by) = (earlier.written_by, earlier.added_by);
        }
        None => provenance.lineage = chain::lineage(pass, site),
    }
    if live.is_none_or(|(_, is_ours)| !is_ours) {
        provenance.added_by = gate::added_by(pass);
    }
    match live {
        None => {
            provenance.birth = stamp::birth(
                pass,
                [&child.existence, &child.content, &child.replacement],
                None,
                pass.written(site.key, WriteKind::Remove).is_some(),
            )
        }
        Some((live, _)) if worth::is_parent(pass, live) => {
            _ = provenance.unasked.get_or_insert_with(|| writers::late_list(pass, live))
        }
        Some(_) => {}
    }
    provenance
}

fn wants_sentinel(pass: &Pass, site: &Site) -> bool {
    !pass.is_deleting() && site.step.needs_sentinel(!ownership::is_collectable(pass, site.key))
}

/// Makes sure of the parent's sentinel if this child needs one, and gives its name. `known` is the one
/// that the child has on record.
pub fn sentinel(pass: &Pass, site: &Site, known: Option<String>) -> Result<Option<String>, Halt> {
    if !wants_sentinel(pass, site) {
        return Ok(known);
    }
    let is_current = known.as_deref() == Some(sentinel::key(&pass.rule.name, &pass.facts.parent).name.name());
    if is_current { Ok(known) } else { orphaning::make_sentinel(pass, Some(site.at)) }
}

/// Brings the marks of a wanted child up to date, and lifts any hold on it. Gives the child as it then is.
pub fn mark(
    pass: &Pass,
    site: &Site,
    object: &Arc<Object>,
    provenance: &Provenance,
) -> Result<Arc<Object>, Halt> {
    let mut marks = tracking_marks(pass, site).without_hold(object);
    if Provenance::of(object).is_none_or(|stored| stored.essence() != provenance.essence()) {
        marks.annotations.push((PROVENANCE_ANNOTATION, Some(provenance.to_json())));
    }
    set_marks(pass, site.at, object, marks)
}

fn set_marks(pass: &Pass, at: StepId, object: &Arc<Object>, marks: Marks) -> Result<Arc<Object>, Halt> {
    let Some(patch) = marks.patch(object, pass.facts.parent.uid()) else { return Ok(object.clone()) };
    match pass.write(Some(at), object, Operation::Patch(Purpose::Mark, patch), false)? {
        Written::Stored(marked) => Ok(marked.clone()),
        _ => Err(pass.stale()),
    }
}

/// Stops tracking a child, and leaves it where garbage collection will not take it.
pub fn release(pass: &Pass, step: Option<StepId>, object: &Arc<Object>, deferred: bool) -> Result<(), Halt> {
    // Nothing else would tell a later pass that a child with `owns` is to stay.
    let mut marks = Marks::orphaned(object).without_hold(object);
    marks.labels.extend([(RULE_LABEL, None), (PARENT_LABEL, None)]);
    let_go(pass, step, object, marks, deferred)
}

/// Undoes an adoption. No mark stays, since the step that is left would know the object by any of them.
pub fn disown(pass: &Pass, at: StepId, object: &Arc<Object>) -> Result<(), Halt> {
    let mut marks = Marks::default().without_hold(object);
    marks.labels.extend([(RULE_LABEL, None), (PARENT_LABEL, None)]);
    marks
        .annotations
        .extend([OWNER_ANNOTATION, PROVENANCE_ANNOTATION, HASH_ANNOTATION].map(|key| (key, None)));
    let_go(pass, Some(at), object, marks, false)
}

fn let_go(
    pass: &Pass,
    step: Option<StepId>,
    object: &Arc<Object>,
    marks: Marks,
    deferred: bool,
) -> Result<(), Halt> {
    let Some(patch) = marks.patch(object, pass.facts.parent.uid()) else { return Ok(()) };
    if pass.written(&object.key(), WriteKind::Remove).is_none() {
        confirm::confirm_parent(pass, step)?;
    }
    pass.write(step, object, Operation::Patch(Purpose::Release, patch), deferred).map(|_| ())
}

/// `onDelete: orphan` must hold from the edit on, also for a child that its step could not write.
pub fn unlink_orphans(pass: &Pass) -> Vec<Halt> {
    let mut halts = Vec::new();
    for (at, step, settled) in pass.settled() {
        let Some((_, child)) =
            pass.rule.child(&step.name).filter(|(found, child)| *found == at && child.orphan)
        else {
            continue;
        };
        let is_due = |object: &Object| {
            object.step() == Some(&step.name)
                && !object.is_deleting()
                && (object.has_controller() || settled.state.is_waiting())
        };
        // The step itself reports a kind that cannot be read.
        for object in ownership::ours(pass, &child.place.kind, is_due)
            .into_iter()
            .flatten()
            .filter_map(|object| latest(pass, object))
        {
            let unlinked = finalizer::hold_parent(pass)
                .and_then(|()| set_marks(pass, at, object, Marks::orphaned(object)));
            halts.extend(unlinked.err());
        }
    }
    halts
}

/// Returns a cached child as this pass has left it, or `None` if it has been removed.
fn latest<'a>(pass: &Pass<'a>, object: &'a Arc<Object>) -> Option<&'a Arc<Object>> {
    let write_kinds =
        [WriteKind::Remove, WriteKind::Mark, WriteKind::Hold, WriteKind::Recreate, WriteKind::Apply];
    match write_kinds
        .into_iter()
        .find_map(|write_kind| Some((write_kind, pass.written(&object.key(), write_kind)?.as_ref().ok()?)))
    {
        None => Some(object),
        Some((WriteKind::Remove, _) | (_, Written::Terminating | Written::Gone)) => None,
        Some((_, Written::Stored(latest) | Written::Recreated(latest))) => Some(latest),
    }
}

/// Tells whether two versions differ in more than the engine's own marks and the server's bookkeeping.
pub fn differs(before: &Object, after: &Object, hash_annotation: &str) -> bool {
    let same = |path: &[&str], is_ignored: &dyn Fn(&str) -> bool| {
        let [before, after] = [before, after].map(|object| {
            let map = path.iter().fold(object.value(), |value, key| &value[key]).as_object();
            map.into_iter().flatten().filter(|(key, _)| !is_ignored(key))
        });
        before.eq(after)
    };
    let is_mark = |key: &str| tracking::is_mark(key) || key == hash_annotation;
    !(same(&[], &|key| ["metadata", "status"].contains(&key))
        && same(&["metadata"], &|key| {
            ["labels", "annotations", "resourceVersion", "generation"].contains(&key)
        })
        && same(&["metadata", "labels"], &is_mark)
        && same(&["metadata", "annotations"], &is_mark))
}
