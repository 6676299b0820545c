//! Finds the objects that patches and deletes act on.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::object::hold::Hold;
use crate::object::tracking::{APPROVED_ANNOTATION, HELD};
use crate::object::{ErrorClass, Object, ObjectKey, Query, Selector};
use crate::plan::pass::{Halt, Pass};
use crate::plan::scope::Reader;
use crate::plan::{Effect, Failure, Operation, Purpose, Question, Read, Span, Verb, Watch, Written};
use crate::rule::{ElementId, StepId, Target};

impl Pass<'_> {
    /// Works out an element's target, and claims it for its step.
    pub fn aim(&self, reader: &Reader, target: &Target, id: ElementId) -> Result<ObjectKey, Halt> {
        let Target { place, name } = target;
        let name = match name {
            Some(name) => {
                let info = self.kind(&place.kind).map_err(|error| Failure::api(Verb::Get, &error))?;
                self.name(reader, place, info, name)?
            }
            None => self.parent_name.clone(),
        };
        let key = ObjectKey { kind: place.kind.clone(), name };
        if *self.progress.targets.borrow_mut().entry((id.step, key.clone())).or_insert(id.index) != id.index {
            let message = format!("two elements have {key} as their target");
            return Err(Failure::new(Verb::Render, "DuplicateTarget", message).into());
        }
        Ok(key)
    }

    pub fn target(
        &self,
        reader: &Reader,
        target: &Target,
        key: &ObjectKey,
        fresh: bool,
    ) -> Result<Option<Arc<Object>>, Halt> {
        if *key == self.facts.parent.key() {
            return Ok(Some(self.newest(&self.facts.parent)));
        }
        let read = self.watched(Query::one(key), &target.place);
        let found = self.get(reader.step, Read { fresh: read.fresh || fresh, ..read })?;
        Ok(found.first().map(|object| self.newest(object)))
    }

    /// Returns the objects with these labels that a step could have acted on, whatever its elements are now.
    pub fn marked_targets(
        &self,
        reader: &Reader,
        target: &Target,
        labels: Value,
    ) -> Result<Vec<Arc<Object>>, Halt> {
        if target.name.is_none() {
            return Ok(vec![self.newest(&self.facts.parent)]);
        }
        let (place, selector) = (&target.place, Selector::from_value(&labels).map_err(Failure::render)?);
        let info = match self.kind(&place.kind) {
            Err(error) if error.class == ErrorClass::NotServed => return Ok(Vec::new()),
            info => info.map_err(|error| Failure::api(Verb::Get, &error))?,
        };
        let mut query = Query {
            kind: place.kind.clone(),
            namespace: String::new(),
            target: crate::object::Target::Selector(selector),
        };
        let read = if !info.namespaced || !place.has_one_namespace() {
            Read { query, fresh: false, watch: Some(Watch::Changes(Span::Everywhere)) }
        } else {
            query.namespace = self.home_of(reader, place, info)?;
            self.watched(query, place)
        };
        // Letting a parent go cannot be undone, so no cache is believed then.
        let found = self.get(reader.step, Read { fresh: self.is_leaving(), ..read })?;
        Ok(found.iter().map(|object| self.newest(object)).collect())
    }

    /// Returns an object as this pass's own writes have left it.
    pub fn newest(&self, object: &Arc<Object>) -> Arc<Object> {
        self.facts
            .newest
            .get(&object.key())
            .filter(|newest| newest.uid() == object.uid())
            .unwrap_or(object)
            .clone()
    }

    /// Lets a step go on only once the others have nothing left to do.
    pub fn wait_for_other_steps(&self, at: StepId) -> Result<(), Halt> {
        let question = Question::Turn(at);
        match self.facts.answers.contains_key(&question) {
            true => Ok(()),
            false => Err(self.schedule(Some(at), Effect::Ask(question), true).into()),
        }
    }

    /// Returns what a hold on a target has as its [`Hold::by`].
    pub fn holder(&self, at: StepId) -> String {
        self.holder_of(&self.rule.steps[at].id)
    }

    pub fn holder_of(&self, step: &str) -> String {
        format!("{step} of {}", self.parent_name)
    }

    /// Ends this holder's hold on a target, if there is one. Returns the target as it then is.
    pub fn lift_hold(
        &self,
        at: Option<StepId>,
        target: &Arc<Object>,
        holder: &str,
    ) -> Result<Arc<Object>, Halt> {
        let is_ours = target.label(HELD).is_some_and(|rule| self.rule.is_named(rule))
            && Hold::of(target).is_some_and(|hold| hold.by.as_deref() == Some(holder));
        if !is_ours {
            return Ok(target.clone());
        }
        let marks = json!({"labels": {HELD: null}, "annotations": {HELD: null, APPROVED_ANNOTATION: null}});
        match self.write(at, target, Operation::Patch(Purpose::Mark, json!({"metadata": marks})), false)? {
            Written::Stored(lifted) => Ok(lifted.clone()),
            _ => Err(self.stale()),
        }
    }

    /// Ends a hold on the parent that no step could renew, since the step is gone or the parent does not match.
    pub fn lift_orphaned_hold(&self) -> Result<(), Halt> {
        let parent = self.newest(&self.facts.parent);
        let Some(holder) = Hold::of(&parent).and_then(|hold| hold.by) else { return Ok(()) };
        let is_renewable = self.progress.holds.borrow().contains_key(&parent.key())
            || !holder.ends_with(&self.holder_of(""))
            || !self.is_leaving() && self.rule.steps.ids().any(|at| self.holder(at) == holder);
        if is_renewable { Ok(()) } else { self.lift_hold(None, &parent, &holder).map(|_| ()) }
    }
}
