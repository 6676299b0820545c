//! What happens between a parent's deletion and its release.

pub mod unmatch;

use std::collections::HashSet;
use std::sync::Arc;

use super::destroy::guard::is_data_kind;
use super::pass::{Halt, Pass, Pending};
use super::scope::Reader;
use super::steps::child::prune::is_to_stay;
use super::steps::lookup::narrow_selector;
use super::{Failure, Operation, Phase, Read, Verb, Written};
use crate::object::provenance::{self, Provenance};
use crate::object::{ErrorClass, Object, Query, sentinel};
use crate::rule::{Child, Finalizer, Lookup, StepId};

impl<'a> Pass<'a> {
    /// With `matching` false, the rule's steps no longer apply, and only tracked children are cleaned up.
    pub fn finalize(&'a self, matching: bool, failures: &mut Vec<Failure>) -> Result<Phase, Pending> {
        let reader = Reader::new(self, None, false);
        let declared = self.rule.finalizer.as_ref().filter(|_| matching);
        let mut halts = Vec::new();
        if matching {
            self.settle_all()?;
            let held = declared.and_then(|finalizer| hold_while(&reader, finalizer).err());
            // It must not wait for a child that can no longer be made.
            halts.extend(
                held.filter(|halt| !(matches!(halt, Halt::Idle(_)) && self.progress.is_terminating.get())),
            );
            halts.extend(self.unsettled_steps());
        }
        if halts.is_empty() {
            for lookup in declared.iter().flat_map(|finalizer| &finalizer.delete) {
                halts.extend(self.delete_selected(&reader, lookup).unwrap_or_else(|halt| vec![halt]));
            }
            halts.extend(self.remove_children(&reader, matching).unwrap_or_else(|halt| vec![halt]));
            halts.extend(self.remove_patches(true));
        }
        if halts.is_empty() {
            let is_ours =
                |name: &str| self.rule.owns_finalizer(name) || matching && name == self.rule.finalizer_name();
            let kept = self.facts.parent.finalizers().filter(|name| !is_ours(name));
            halts.extend(self.write_parent(Operation::Finalizers(kept.map(Into::into).collect())).err());
        }
        let mut reasons = Vec::new();
        for halt in halts {
            reasons.push(match halt {
                Halt::Pending => return Err(Pending),
                Halt::Held(_, why) | Halt::Idle(why) => self.secrets().mask(&why),
                Halt::Failed(failure) => {
                    let failure = self.charge("finalizer", failure);
                    let reason = failure.to_string();
                    failures.push(failure);
                    reason
                }
            });
        }
        Ok(if reasons.is_empty() { Phase::Released } else { Phase::Held(reasons) })
    }

    fn unsettled_steps(&self) -> impl Iterator<Item = Halt> {
        let waiting =
            self.settled().filter(|(_, step, settled)| !step.section.is_lazy() && settled.state.is_waiting());
        waiting.map(|(_, step, settled)| {
            let why = settled.elements.iter().find(|element| element.state == settled.state);
            let why =
                why.map(|element| element.failure.as_ref().map_or(&element.why, |failure| &failure.message));
            Halt::held(format!(
                "{} is {}: {}",
                step.id,
                settled.state.as_str(),
                why.map_or("", String::as_str)
            ))
        })
    }

    /// Deletes what the selector finds, and does not wait for it to go: a pod may hold a claim until the parent itself is gone.
    fn delete_selected(&self, reader: &Reader, lookup: &Lookup) -> Result<Vec<Halt>, Halt> {
        let info = match self.kind(&lookup.place.kind) {
            Err(error) if error.class == ErrorClass::NotServed => return Ok(Vec::new()),
            info => info.map_err(|error| Failure::api(Verb::Get, &error))?,
        };
        let query =
            self.selection(reader, &lookup.place, info, narrow_selector(reader, lookup.selector.as_ref())?)?;
        let found = self
            .get(None, Read { query, fresh: true, watch: None })?
            .iter()
            .filter(|object| !object.is_deleting());
        Ok(found.filter_map(|object| self.remove(None, object, Operation::Delete, false).err()).collect())
    }

    /// Removes the children that garbage collection will not, and waits for them to go.
    fn remove_children(&self, reader: &Reader, matching: bool) -> Result<Vec<Halt>, Halt> {
        let (mut children, mut halts) = (Vec::new(), Vec::new());
        for kind in self.rule.tracked_kinds() {
            match self.ours(kind, |_| true) {
                Ok(ours) => {
                    let ours = ours.into_iter().map(|object| (object, self.outlives_parent(object)));
                    let is_collected = |object: &Object| {
                        self.is_collectable(&object.key())
                            && object.has_controller()
                            && !self.rule.deletes_in_order()
                            || self.is_left_ownerless(object)
                    };
                    children.extend(ours.filter(|(object, stays)| *stays || !is_collected(object)));
                }
                Err(halt) => halts.push(halt),
            }
        }
        for (step, child) in self.rule.children().filter(|(_, child)| child.owns.is_some() && matching) {
            match self.made_by(reader, &step.name, child, |_| true) {
                Ok(made) => children
                    .extend(made.ours.into_iter().map(|object| (object, is_to_stay(Some(child), object)))),
                Err(halt) => halts.push(halt),
            }
        }
        let has_sentinel =
            |object: &Object| Provenance::of(object).is_some_and(|found| found.sentinel.is_some());
        let sentinels = self.sentinels(children.iter().any(|(object, _)| has_sentinel(object)))?;
        // Either of these shows that the parent was deleted with `--cascade=orphan`.
        let keeps_all = self.facts.parent.finalizers().any(|name| name == "orphan")
            || sentinels.iter().any(|found| sentinel::is_orphaned(found));
        let steps: HashSet<StepId> = children
            .iter()
            .filter(|(_, stays)| !stays && self.rule.deletes_in_order())
            .filter_map(|(object, _)| Some(self.step_of(object)?.0))
            .collect();
        for (object, stays) in children {
            if stays || keeps_all || !self.step_of(object).is_some_and(|(at, _)| self.must_wait(at, &steps)) {
                halts.extend(self.remove_child(object, stays || keeps_all).err());
            }
        }
        if !keeps_all && halts.is_empty() && steps.iter().any(|at| self.must_wait(*at, &steps)) {
            // All the later children have gone at once, and only another pass can see that.
            halts.push(self.stale());
        }
        if keeps_all && halts.is_empty() {
            halts.extend(
                sentinels
                    .into_iter()
                    .filter_map(|found| self.remove(None, found, Operation::Delete, false).err()),
            );
        }
        Ok(halts)
    }

    fn step_of(&self, object: &Object) -> Option<(StepId, &'a Child)> {
        let provenance = Provenance::of(object);
        self.rule.child(provenance::owner(object, provenance.as_ref())?.step)
    }

    fn must_wait(&self, at: StepId, present: &HashSet<StepId>) -> bool {
        self.rule
            .child(&self.rule.steps[at].name)
            .is_some_and(|(_, child)| child.outlasts.iter().any(|later| present.contains(later)))
    }

    /// Tells whether a child beside its parent has lost the owner that krule gave it, as `--cascade=orphan` has it.
    fn is_left_ownerless(&self, object: &Object) -> bool {
        self.is_collectable(&object.key())
            && !object.has_controller()
            && self.step_of(object).is_none_or(|(_, child)| child.outlasts.is_empty())
    }

    fn outlives_parent(&self, object: &Object) -> bool {
        let child = object.step().and_then(|step| self.rule.child(step)).map(|(_, child)| child);
        let is_retired = || self.rule.retired.iter().any(|retired| object.step() == Some(&retired.step));
        // Format 1 does not tell what `onDelete` a dropped step had.
        let is_in_doubt = || child.is_none() && !is_retired() && Provenance::of(object).is_none();
        // A child with no provenance cannot record that it was orphaned, so only its lack of an owner tells.
        let is_unlinked = || {
            Provenance::of(object).is_none() && self.is_collectable(&object.key()) && !object.has_controller()
        };
        is_to_stay(child, object) || is_unlinked() || is_data_kind(&object.kind()) && is_in_doubt()
    }

    /// Reads the parent's sentinels, one for each name that the rule has had. `is_known` means that a child says
    /// that it has one.
    fn sentinels(&self, is_known: bool) -> Result<Vec<&'a Arc<Object>>, Halt> {
        let may_have_one = self.rule.children().any(|(step, child)| {
            let is_near =
                child.stays_home() && self.kind(&child.place.kind).is_ok_and(|info| info.namespaced);
            step.needs_sentinel(!is_near && !self.parent_name.namespace().is_empty())
        });
        let mut found = Vec::new();
        for name in self.rule.names().filter(|_| is_known || may_have_one) {
            let query = Query::one(&sentinel::key(name, &self.facts.parent));
            match self.read(None, Read { query, fresh: true, watch: None })? {
                Err(error) if error.class == ErrorClass::Forbidden && !is_known => {}
                read => found.extend(read.map_err(|error| Failure::api(Verb::Get, error))?.iter()),
            }
        }
        Ok(found)
    }

    fn remove_child(&self, object: &Arc<Object>, orphan: bool) -> Result<(), Halt> {
        if orphan {
            return self.release(None, object, false);
        }
        if object.is_deleting()
            || matches!(self.remove(None, object, Operation::Delete, false)?, Written::Terminating)
        {
            let finalizers: Vec<&str> = object.finalizers().collect();
            let held_by = if finalizers.is_empty() {
                String::new()
            } else {
                format!(" (finalizers: {})", finalizers.join(", "))
            };
            return Err(Halt::held(format!("waiting for {} to go{held_by}", object.key())));
        }
        Ok(())
    }
}

fn hold_while(reader: &Reader, finalizer: &Finalizer) -> Result<(), Halt> {
    let Some(test) = &finalizer.hold_while else { return Ok(()) };
    if !reader.holds(Some(test))? {
        return Ok(());
    }
    Err(Halt::held(
        reader.text(finalizer.message.as_ref())?.unwrap_or_else(|| format!("holdWhile: {}", test.text())),
    ))
}
