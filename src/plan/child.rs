//! Brings one child to its wanted state, if it is ours to write.

use std::sync::Arc;

use super::manifest::{Digest, Wanted};
use super::pass::{Content, Halt, Pass};
use super::scope::Reader;
use super::step::{Ran, judge};
use super::unchanged::Inputs;
use super::{
    Effect, Element, Failure, Objects, Operation, Presume, Read, State, Verb, Way, Write, Written, lookup,
    secrets,
};
use crate::object::tracking::{self, OWNER_ANNOTATION, Owner, PARENT_LABEL, RULE_LABEL};
use crate::object::{ApiError, Object, ObjectKey, Query, Readiness, keepsake};
use crate::rule::{Child, Step};

/// An apply that has been asked for.
pub struct Sent {
    live: Option<Arc<Object>>,
    digest: Digest,
    inputs: Option<Inputs>,
}

#[derive(PartialEq, Eq)]
enum Tenure {
    Ours,
    /// Nobody controls it.
    Free,
    Foreign,
}

impl<'a> Pass<'a> {
    pub fn child(
        &self,
        reader: &Reader,
        step: &Step,
        child: &Child,
        id: (usize, usize),
    ) -> Result<Ran, Halt> {
        let info = self.kind(&child.place.kind).map_err(|error| Failure::api(Verb::Create, &error))?;
        let key = ObjectKey {
            kind: child.place.kind.clone(),
            name: self.name(reader, &child.place, info, &child.name)?,
        };
        let ran = self.claim(&key, id).and_then(|()| self.converge(reader, step, child, &key, id));
        let ran = ran.and_then(|object| match self.facts.presume {
            Presume::Nothing => assess(reader, step, object),
            Presume::Changed => match self.before_apply(&key, &object) {
                Some(before) => Ok((assess(reader, step, before)?.0, Content::Object(object))),
                None => Ok((Element::new(State::Ready), Content::Object(object))),
            },
            Presume::All => Ok((Element::new(State::Ready), Content::Object(object))),
        });
        let (element, content) = ran.or_else(|halt| self.halted(step, halt))?;
        Ok((Element { key: Some(key), ..element }, content))
    }

    /// The child as this pass found it; `None` if this pass made it.
    fn before_apply(&self, key: &ObjectKey, object: &Arc<Object>) -> Option<Arc<Object>> {
        match self.progress.sent.borrow().get(key) {
            Some(sent) => sent.live.clone().filter(|live| live.uid() == object.uid()),
            None => Some(object.clone()),
        }
    }

    fn claim(&self, key: &ObjectKey, id: (usize, usize)) -> Result<(), Halt> {
        let first = *self.progress.claims.borrow_mut().entry(key.clone()).or_insert(id);
        let message = match first {
            _ if key.kind == self.rule.parent.kind && key.name == self.parent_name => {
                format!("{key} is the parent itself")
            }
            (step, _) if first != id => format!("{key} is already made by {}", self.rule.steps[step].id),
            _ => return Ok(()),
        };
        Err(Failure::new(Verb::Render, "DuplicateChild", message).into())
    }

    fn converge(
        &self,
        reader: &Reader,
        step: &Step,
        child: &Child,
        key: &ObjectKey,
        id @ (at, _): (usize, usize),
    ) -> Result<Arc<Object>, Halt> {
        if let Some(outcome) = self.written(key, Way::Apply) {
            return self.applied(key, outcome, at);
        }
        let mut live = self.live(reader, child, key)?;
        let mut tenure = None;
        if let Some(object) = &live {
            let tenure = tenure.insert(self.tenure(reader, child, object)?);
            if *tenure == Tenure::Foreign || *tenure == Tenure::Free && !child.adopt {
                return Err(Failure::new(
                    Verb::Create,
                    "NotOwned",
                    format!("{key} exists and is not controlled by this parent"),
                )
                .into());
            }
            if object.is_deleting() {
                return Err(terminating(key));
            }
            if child.replace_when.is_some()
                && reader.with(&[("self", object.value())]).holds(child.replace_when.as_ref())?
            {
                match self.remove(Some(at), object, Operation::Delete, false)? {
                    Written::Terminating => return Err(terminating(key)),
                    _ => live = None,
                }
            }
        }
        if let Some(object) = live.as_ref().filter(|_| !child.update && tenure == Some(Tenure::Ours)) {
            return Ok(object.clone());
        }
        if self.needs_finalizer(child, key) {
            self.hold_parent()?;
        }
        let inputs = self.inputs(id, key);
        if let Some(object) =
            live.as_ref().filter(|live| inputs.is_some_and(|inputs| self.was_met(&inputs, live)))
        {
            return Ok(object.clone());
        }
        let keepsake = child.needs_keepsake().then(|| keepsake::key(self.facts.parent.uid(), key));
        let interrupted = match (&live, &keepsake) {
            (None, Some(keepsake)) => self.interrupted(at, keepsake)?,
            _ => None,
        };
        let wanted = self.manifest(reader, step, child, key, live.as_deref().or(interrupted.as_ref()))?;
        let inputs = inputs.and_then(|inputs| self.rendered_from(inputs, reader, key));
        if let Some(object) = live.as_ref().filter(|object| self.is_converged(&wanted, inputs, object)) {
            return Ok(object.clone());
        }
        if live.as_ref().is_some_and(|live| !live.has_controller()) && !self.needs_finalizer(child, key) {
            // The parent may have been deleted with `--cascade=orphan`. An owner reference would doom the orphan.
            self.confirm_parent(Some(at))?;
        }
        let (manifest, digest) = wanted.into_manifest(self.rule);
        let repair = live
            .as_ref()
            .filter(|live| !self.facts.hints.is_untouched_secret(live))
            .is_some_and(|live| live.annotation(&self.rule.hash_annotation) == Some(&digest.hash));
        self.progress.sent.borrow_mut().insert(key.clone(), Sent { live: live.clone(), digest, inputs });
        let keepsake = keepsake.filter(|_| live.is_some() || interrupted.is_some());
        let operation = Operation::Apply { manifest, recreate: child.recreate, repair, keepsake };
        Err(self.ask(Some(at), Effect::Write(Write { key: key.clone(), live, operation })).into())
    }

    fn is_converged(&self, wanted: &Wanted, inputs: Option<Inputs>, live: &Object) -> bool {
        let applied = live.applied_fields(&self.rule.field_manager());
        let fingerprint = wanted.digest.fingerprint(live, applied, self.rule);
        let is_converged =
            self.facts.hints.accepted.contains(&fingerprint) || wanted.is_met_by(live, applied, self.rule);
        if is_converged {
            self.accept(fingerprint, inputs, live);
        }
        is_converged
    }

    fn applied(
        &self,
        key: &ObjectKey,
        outcome: &'a Result<Written, ApiError>,
        at: usize,
    ) -> Result<Arc<Object>, Halt> {
        let sent = self.progress.sent.borrow();
        let Some(Sent { live, digest, inputs }) = sent.get(key) else { return Err(self.stale()) };
        let verb = if live.is_some() { Verb::Update } else { Verb::Create };
        let written = self.guarded(outcome, verb).map_err(|halt| match halt {
            Halt::Failed(failure) if self.progress.slots[at].tainted.get() || key.kind.is("", "Secret") => {
                Failure { message: secrets::mask_quoted(&failure.message, key.name.name()), ..failure }.into()
            }
            other => other,
        });
        let object = match written? {
            Written::Stored(object) | Written::Recreated(object) => object,
            Written::Terminating | Written::Gone => return Err(terminating(key)),
        };
        // The reply is as near as the server will come, even where admission rewrote it.
        let applied = object.applied_fields(&self.rule.field_manager());
        self.accept(digest.fingerprint(object, applied, self.rule), *inputs, object);
        match live {
            Some(live)
                if live.uid() == object.uid() && !differs(live, object, &self.rule.hash_annotation) => {}
            Some(live) if live.uid() == object.uid() => self.progress.slots[at].wrote.set(Some("updated")),
            _ => self.progress.slots[at].wrote.set(Some("created")),
        }
        Ok(object.clone())
    }

    /// What was to be created when a recreation was cut short.
    fn interrupted(&self, at: usize, keepsake: &ObjectKey) -> Result<Option<Object>, Halt> {
        let found = self.get(Some(at), Read { query: Query::one(keepsake), fresh: true, watch: None })?;
        let Some(secret) = found.first() else { return Ok(None) };
        let message =
            || format!("{keepsake} holds no manifest: delete it, and the `$once` values are drawn anew");
        let manifest = keepsake::manifest_in(secret);
        Ok(Some(manifest.ok_or_else(|| Failure::new(Verb::Get, "InvalidKeepsake", message()))?.into()))
    }

    /// The object that has the child's name, whoever it belongs to.
    ///
    /// The cache holds only our own children, so its "absent" is a guess. The create that follows is
    /// refused if the guess is wrong, and the object is then read.
    fn live(&self, reader: &Reader, child: &Child, key: &ObjectKey) -> Result<Option<Arc<Object>>, Halt> {
        let doubted = self.facts.doubted.contains(key);
        if doubted {
            let found =
                self.get(reader.step, Read { query: Query::one(key), fresh: true, watch: None })?.first();
            match found {
                Some(object)
                    if object.is_deleting() || self.tenure(reader, child, object)? != Tenure::Ours => {}
                _ => return Ok(found.cloned()),
            }
        } else {
            let cached = match child.owns {
                Some(_) => {
                    let owned = self.owned(reader, child)?;
                    owned.binary_search_by(|object| object.name().cmp(&key.name)).ok().map(|at| &owned[at])
                }
                None => self.tracked(&key.kind)?.and_then(|children| children.get(&key.name)),
            };
            if cached.is_some() || !self.facts.hints.taken.contains(key) {
                return Ok(cached.cloned());
            }
        }
        // No other watch would tell us when somebody else's object goes away.
        let found = self
            .get(reader.step, Read { fresh: doubted, ..self.watched(Query::one(key), &child.place) })?
            .first();
        if found.is_some() {
            self.progress.hints.borrow_mut().taken.push(key.clone());
        }
        Ok(found.cloned())
    }

    fn tenure(&self, reader: &Reader, child: &Child, object: &Object) -> Result<Tenure, Halt> {
        if object.has_controller() {
            return Ok(if self.is_free_of_others(object) { Tenure::Ours } else { Tenure::Foreign });
        }
        Ok(match &child.owns {
            _ if self.is_named_by(object) => Tenure::Ours,
            _ if object.label(RULE_LABEL).is_some() => Tenure::Foreign,
            Some(owns) if lookup::narrow_selector(reader, Some(owns))?.matches(|key| object.label(key)) => {
                Tenure::Ours
            }
            _ => Tenure::Free,
        })
    }

    /// Whether the object's marks name this rule and parent. Either mark will do, so that one can be lost.
    fn is_named_by(&self, object: &Object) -> bool {
        match object.annotation(OWNER_ANNOTATION).and_then(Owner::parse) {
            Some(owner) => owner.rule == self.rule.name && owner.parent == self.parent_name.as_str(),
            None => {
                object.label(RULE_LABEL) == Some(&self.rule.name)
                    && object.label(PARENT_LABEL) == Some(&tracking::parent_label(&self.parent_name))
            }
        }
    }

    /// Other controllers copy labels and annotations onto objects of their own; those are not ours.
    pub fn is_free_of_others(&self, object: &Object) -> bool {
        !object.has_controller() || object.is_controlled_by(self.facts.parent.uid())
    }

    /// The objects that carry a step's `owns` labels.
    pub fn owned(&self, reader: &Reader, child: &Child) -> Result<&'a Objects, Halt> {
        let info = self.kind(&child.place.kind).map_err(|error| Failure::api(Verb::Get, &error))?;
        let query = self.selection(
            reader,
            &child.place,
            info,
            lookup::narrow_selector(reader, child.owns.as_ref())?,
        )?;
        self.get(reader.step, self.watched(query, &child.place))
    }

    /// Garbage collection follows an owner reference only to a cluster-scoped owner, or one in the same namespace.
    pub fn is_collectable(&self, key: &ObjectKey) -> bool {
        let namespace = self.parent_name.namespace();
        namespace.is_empty() || namespace == key.name.namespace()
    }

    pub fn needs_finalizer(&self, child: &Child, key: &ObjectKey) -> bool {
        child.orphan || child.owns.is_some() || !self.is_collectable(key)
    }
}

fn terminating(key: &ObjectKey) -> Halt {
    Halt::Held(format!("{key} is being deleted"))
}

fn assess(reader: &Reader, step: &Step, object: Arc<Object>) -> Result<Ran, Halt> {
    if step.ready.is_some() {
        return judge(reader, step, Content::Object(object));
    }
    let element = match object.readiness() {
        Readiness::Ready => Element::new(State::Ready),
        Readiness::Unready(why) => Element { why, ..Element::new(State::Unready) },
        Readiness::Failed(message) => return Err(Failure::new(Verb::Check, "JobFailed", message).into()),
    };
    Ok((element, Content::Object(object)))
}

/// Whether two versions differ in more than the engine's own marks and the server's bookkeeping.
pub fn differs(before: &Object, after: &Object, hash_annotation: &str) -> bool {
    let marks = [RULE_LABEL, PARENT_LABEL, OWNER_ANNOTATION, hash_annotation];
    let same = |path: &[&str], ignored: &[&str]| {
        let [before, after] = [before, after].map(|object| {
            let map = path.iter().fold(object.value(), |value, key| &value[key]).as_object();
            map.into_iter().flatten().filter(|(key, _)| !ignored.contains(&key.as_str()))
        });
        before.eq(after)
    };
    !(same(&[], &["metadata", "status"])
        && same(&["metadata"], &["labels", "annotations", "resourceVersion", "generation"])
        && same(&["metadata", "labels"], &marks)
        && same(&["metadata", "annotations"], &marks))
}
