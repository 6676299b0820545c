//! What happens between a parent's deletion and its release.

use std::sync::Arc;

use super::lookup::narrow_selector;
use super::pass::{Halt, Pass, Pending};
use super::scope::Reader;
use super::{Failure, Operation, Phase, Read, Verb, Written};
use crate::object::{ErrorClass, Object, tracking};
use crate::rule::{Action, Finalizer, Lookup, Section};

impl<'a> Pass<'a> {
    /// With `matching` false, the rule's steps no longer apply, and only tracked children are cleaned up.
    pub fn finalize(&'a self, matching: bool, failures: &mut Vec<Failure>) -> Result<Phase, Pending> {
        let reader = Reader::new(self, None, false);
        let declared = self.rule.finalizer.as_ref().filter(|_| matching);
        let mut halts = Vec::new();
        if matching {
            self.settle_all()?;
            halts.extend(declared.and_then(|finalizer| hold_while(&reader, finalizer).err()));
            halts.extend(self.unsettled_steps());
        }
        if halts.is_empty() {
            for lookup in declared.iter().flat_map(|finalizer| &finalizer.delete) {
                halts.extend(self.delete_selected(&reader, lookup).unwrap_or_else(|halt| vec![halt]));
            }
            halts.extend(self.remove_children(&reader, matching));
        }
        if halts.is_empty() {
            let ours = [tracking::finalizer(&self.rule.name), self.rule.finalizer_name()];
            let ours = if matching { &ours[..] } else { &ours[..1] };
            let kept = self.facts.parent.finalizers().filter(|name| !ours.iter().any(|ours| ours == name));
            halts.extend(self.write_parent(Operation::Finalizers(kept.map(Into::into).collect())).err());
        }
        let mut reasons = Vec::new();
        for halt in halts {
            reasons.push(match halt {
                Halt::Pending => return Err(Pending),
                Halt::Held(why) | Halt::Idle(why) => self.secrets().mask(&why),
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
            Halt::Held(format!(
                "{} is {}: {}",
                step.id,
                settled.state.as_str(),
                why.map_or("", String::as_str)
            ))
        })
    }

    /// Does not wait for them to go: a pod may hold a claim until the parent itself is gone.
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
    fn remove_children(&self, reader: &Reader, matching: bool) -> Vec<Halt> {
        // `kubectl delete --cascade=orphan`
        let keep_all = self.facts.parent.finalizers().any(|name| name == "orphan");
        let mut halts = Vec::new();
        let mut remove = |found: Result<Vec<(&Arc<Object>, bool)>, Halt>| match found {
            Ok(found) => halts.extend(
                found
                    .into_iter()
                    .filter_map(|(object, orphan)| self.remove_child(object, orphan || keep_all).err()),
            ),
            Err(halt) => halts.push(halt),
        };
        for kind in self.rule.tracked_kinds() {
            remove(self.ours(kind).map(|ours| {
                let ours = ours.map(|object| (object, self.is_orphaned(object)));
                ours.filter(|(object, orphan)| *orphan || !self.is_collectable(&object.key())).collect()
            }));
        }
        for (step, child) in self
            .rule
            .children()
            .filter(|(_, child)| child.owns.is_some() && !child.orphan && matching && !keep_all)
        {
            remove(
                self.made_by(reader, step, child)
                    .map(|made| made.into_iter().map(|object| (object, false)).collect()),
            );
        }
        halts
    }

    fn is_orphaned(&self, object: &Object) -> bool {
        let step = object.step().and_then(|name| self.rule.position(Section::Children, name));
        step.is_some_and(|at| matches!(&self.rule.steps[at].action, Action::Child(child) if child.orphan))
    }

    fn remove_child(&self, object: &Arc<Object>, orphan: bool) -> Result<(), Halt> {
        if orphan {
            return self.remove(None, object, Operation::Release, false).map(|_| ());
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
            return Err(Halt::Held(format!("waiting for {} to go{held_by}", object.key())));
        }
        Ok(())
    }
}

fn hold_while(reader: &Reader, finalizer: &Finalizer) -> Result<(), Halt> {
    let Some(test) = &finalizer.hold_while else { return Ok(()) };
    if !reader.holds(Some(test))? {
        return Ok(());
    }
    Err(Halt::Held(
        reader.text(finalizer.message.as_ref())?.unwrap_or_else(|| format!("holdWhile: {}", test.text())),
    ))
}
