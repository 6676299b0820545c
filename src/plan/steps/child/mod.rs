//! Brings one child to its wanted state, if it is ours to write.

pub mod apply;
pub mod chain;
pub mod manifest;
pub mod marks;
pub mod ownership;
pub mod predecessor;
pub mod prune;
pub mod recreate;
pub mod terminating;

use std::sync::Arc;
use std::time::Duration;

use crate::expr::{Root, Scope};
use crate::object::provenance::{Provenance, Stamp};
use crate::object::{Object, ObjectKey, Query, Readiness};
use crate::plan::cache::render::{Hit, Inputs};
use crate::plan::destroy::cause::Decision;
use crate::plan::pass::{Content, Halt, Pass};
use crate::plan::scope::Reader;
use crate::plan::walk::{Evaluated, judge};
use crate::plan::{Element, Failure, Operation, Presume, Read, State, Verb, WriteKind, Written, nesting};
use crate::rule::{Child, ElementId, Step, StepId};
use ownership::Ownership;

/// No watch tells when a schema is published, so the parent looks again after this time.
const SCHEMA_WAIT: Duration = Duration::from_millis(500);

/// One child that a step wants.
pub struct Site<'s> {
    /// It has the element bound, and has worked out `each`, `when` and the name.
    pub reader: &'s Reader<'s>,
    pub at: StepId,
    pub step: &'s Step,
    pub child: &'s Child,
    pub key: &'s ObjectKey,
}

impl<'a> Pass<'a> {
    pub fn child(
        &self,
        reader: &Reader,
        step: &Step,
        child: &Child,
        id: ElementId,
    ) -> Result<Evaluated, Halt> {
        let info = self.kind(&child.place.kind).map_err(|error| Failure::api(Verb::Create, &error))?;
        let key = ObjectKey {
            kind: child.place.kind.clone(),
            name: self.name(reader, &child.place, info, &child.name)?,
        };
        let site = Site { reader, at: id.step, step, child, key: &key };
        let ran = self.claim(&key, id).and_then(|()| self.converge(&site, id));
        // Admission may have deepened the reply to a write.
        let ran = ran.and_then(|object| Ok(nesting::check_object(&object).map(|()| object)?));
        let live = ran.as_ref().ok().cloned();
        let ran = ran.inspect(|_| self.note_existing(&key)).and_then(|object| match self.facts.presume {
            Presume::Nothing => assess(reader, step, object),
            Presume::Changed => match self.before_apply(&key, &object) {
                Some(before) => Ok((assess(reader, step, before)?.0, Content::Object(object))),
                None => Ok((Element::new(State::Ready), Content::Object(object))),
            },
            Presume::All => Ok((Element::new(State::Ready), Content::Object(object))),
        });
        let (element, content) = ran.or_else(|halt| self.halted(step, halt))?;
        Ok((Element { key: Some(key), child: live, ..element }, content))
    }

    /// Returns the child as this pass found it, or `None` if this pass made it.
    fn before_apply(&self, key: &ObjectKey, object: &Arc<Object>) -> Option<Arc<Object>> {
        match self.progress.sent.borrow().get(key) {
            Some(sent) => sent.live.clone().filter(|live| live.uid() == object.uid()),
            None => Some(object.clone()),
        }
    }

    fn claim(&self, key: &ObjectKey, id: ElementId) -> Result<(), Halt> {
        let first = *self.progress.claims.borrow_mut().entry(key.clone()).or_insert(id);
        let message = match first {
            _ if key.kind == self.rule.parent.kind && key.name == self.parent_name => {
                format!("{key} is the parent itself")
            }
            ElementId { step, .. } if first != id => {
                format!("{key} is already made by {}", self.rule.steps[step].id)
            }
            _ => return Ok(()),
        };
        Err(Failure::new(Verb::Render, "DuplicateChild", message).into())
    }

    fn converge(&self, site: &Site, id: ElementId) -> Result<Arc<Object>, Halt> {
        let &Site { reader, at, child, key, .. } = site;
        if let Some(outcome) = self.written(key, WriteKind::Apply) {
            return self.applied(site, outcome).map_err(|halt| self.masked(reader, key, halt));
        }
        // The stamp is taken first, since the template reads more than the decision did.
        let existence = self.stamp(reader, child, Decision::Existence(at));
        let (live, is_ours) = self.usable(site)?;
        if self.needs_finalizer(child, key) {
            self.hold_parent()?;
        } else if let Some(ownerless) = live.as_ref().filter(|live| !live.has_controller()) {
            // The parent may have been deleted with `--cascade=orphan`. An owner reference would doom the orphan.
            if self.is_deleting() {
                return Ok(ownerless.clone());
            }
            self.confirm_parent(Some(at))?;
        }
        // A question can change while its answer does not, and only a rendering tells.
        let inputs = self.inputs(id, key, (&existence, &child.content.digest));
        let inputs = inputs.filter(|_| !Decision::Content(at).needs_answers(child));
        if let Some(object) =
            live.as_ref().filter(|live| inputs.is_some_and(|inputs| self.was_met(&inputs, live)))
        {
            if cfg!(debug_assertions) {
                self.note_hit(id, Hit { live: object.clone(), is_ours, existence });
            }
            return Ok(object.clone());
        }
        self.render_child(site, live, is_ours, existence, inputs)
    }

    /// Does all that a hit in the render cache spares.
    pub fn render_child(
        &self,
        site: &Site,
        live: Option<Arc<Object>>,
        is_ours: bool,
        existence: Stamp,
        inputs: Option<Inputs>,
    ) -> Result<Arc<Object>, Halt> {
        let &Site { reader, at, child, key, .. } = site;
        let earlier = live.as_deref().and_then(Provenance::of);
        let is_first = earlier.is_none();
        // Another controller made it, and no mark could change a ruling on it.
        let is_theirs =
            |live: &&Arc<Object>| is_first && live.annotation(&self.rule.hash_annotation).is_none();
        if let Some(live) = live.as_ref().filter(is_theirs)
            && is_ours
            && !child.update
            && child.owns.is_some()
            && child.protect == Some(false)
        {
            return Ok(live.clone());
        }
        let mut provenance = self.provenance(site, existence, earlier);
        if live.is_none() {
            self.check_chain(site, &provenance.lineage)?;
            if self.has_existed(key) {
                self.stop_if_terminating(at, key)?;
            }
            // A cached parent may show a finalizer that is gone, and then nothing would ever remove this child.
            let is_just_held = self.written(&self.facts.parent.key(), WriteKind::Finalizers).is_some();
            if self.needs_finalizer(child, key) && !is_just_held {
                self.confirm_parent(Some(at))?;
            }
        }
        provenance.sentinel = self.sentinel(site, provenance.sentinel)?;
        // A role may come to allow the sentinel, and nothing in the inputs would show that.
        let inputs = inputs.filter(|_| provenance.sentinel.is_some() || !self.wants_sentinel(site));
        match live {
            Some(live) if is_ours && !child.update => {
                if is_first && child.template.draws() {
                    provenance.drawn = self.drawn_in(site, &live)?;
                }
                let marked = self.mark(site, &live, &provenance)?;
                let inputs = inputs.and_then(|inputs| self.rendered_from(inputs, reader, key));
                self.accept(marked.version_hash(), inputs, &marked);
                Ok(marked)
            }
            live => self.apply(site, live, provenance, inputs),
        }
    }

    /// Returns the live object, unless it has just been replaced, and whether it was ours already.
    fn usable(&self, site: &Site) -> Result<(Option<Arc<Object>>, bool), Halt> {
        let &Site { reader, at, child, key, .. } = site;
        let Some(object) = self.live(reader, child, key)? else { return Ok((None, false)) };
        let is_ours = match self.ownership(reader, child, &object)? {
            Ownership::Ours => true,
            Ownership::Free if child.adopt => false,
            _ => return Err(self.not_owned(&object).into()),
        };
        if object.is_deleting() {
            return Err(terminating(key));
        }
        nesting::check_object(&object)?;
        if child.replace_when.is_some()
            && reader.with(&[(&Root::Subject, object.value())]).holds(child.replace_when.as_ref())?
        {
            return match self.remove(Some(at), &object, Operation::Delete, false)? {
                Written::Terminating => Err(terminating(key)),
                _ => Ok((None, false)),
            };
        }
        Ok(if is_ours && self.expire(site, &object)? { (None, false) } else { (Some(object), is_ours) })
    }

    /// Returns where the template would have drawn the values of a child that is never updated. That child works
    /// whether or not its template can still be rendered; if not, all that it holds counts as drawn.
    fn drawn_in(&self, site: &Site, live: &Object) -> Result<Vec<String>, Halt> {
        match self.manifest(site, Some(live), Provenance::default()) {
            Ok(wanted) => Ok(wanted.digest.provenance.drawn),
            Err(Halt::Pending) => Err(Halt::Pending),
            Err(_) => Ok(["/data", "/spec"].map(Into::into).into()),
        }
    }

    /// Returns the object that has the child's name, whoever it belongs to.
    ///
    /// The cache holds only our own children, so its "absent" is a guess. The create that follows is refused if
    /// the guess is wrong, and the object is then read.
    fn live(&self, reader: &Reader, child: &Child, key: &ObjectKey) -> Result<Option<Arc<Object>>, Halt> {
        let doubted = self.facts.doubted.contains(key);
        if doubted {
            let found =
                self.get(reader.step, Read { query: Query::one(key), fresh: true, watch: None })?.first();
            match found {
                Some(object)
                    if object.is_deleting() || self.ownership(reader, child, object)? != Ownership::Ours => {}
                _ => return Ok(found.cloned()),
            }
        } else {
            let cached = match child.owns {
                Some(_) => {
                    let owned = self.labelled(reader, child)?;
                    owned.binary_search_by(|object| object.name().cmp(&key.name)).ok().map(|at| &owned[at])
                }
                None => self.tracked(&key.kind)?.and_then(|children| children.get(&key.name)),
            };
            if cached.is_some() || !self.facts.pass_cache.taken.contains(key) {
                return Ok(cached.cloned());
            }
        }
        // No other watch would tell us when somebody else's object goes away.
        let found = self
            .get(reader.step, Read { fresh: doubted, ..self.watched(Query::one(key), &child.place) })?
            .first();
        if found.is_some() {
            self.progress.pass_cache.borrow_mut().taken.push(key.clone());
        }
        Ok(found.cloned())
    }
}

pub fn terminating(key: &ObjectKey) -> Halt {
    Halt::held(format!("{key} is being deleted"))
}

fn assess(reader: &Reader, step: &Step, object: Arc<Object>) -> Result<Evaluated, Halt> {
    if step.ready.is_some() {
        return judge(reader, step, Content::Object(object));
    }
    let (pass, unready) =
        (reader.pass, |why: &str| Element { why: why.into(), ..Element::new(State::Unready) });
    let element = match (object.readiness(), pass.facts.conditions.get(&object.kind())) {
        (Readiness::Silent, Some(schema)) if schema.is_declared => unready("it has no status yet"),
        (Readiness::Silent, None) => {
            reader.wake_at(pass.facts.now.checked_add(SCHEMA_WAIT).unwrap_or(pass.facts.now));
            unready("the cluster has not yet told whether its kind has conditions")
        }
        (Readiness::Ready | Readiness::Silent, _) => Element::new(State::Ready),
        (Readiness::Unready(why), _) => unready(&pass.secrets().mask(&why)),
        (Readiness::Failed { reason, cause }, _) => {
            let failure = Failure::new(Verb::Check, &reason, format!("{} has failed: {cause}", object.key()));
            Element { failure: Some(pass.charge(&step.id, failure)), ..Element::new(State::Failed) }
        }
    };
    Ok((element, Content::Object(object)))
}
