//! Brings one child to its wanted state, if it is ours to write.

use std::sync::Arc;

use super::cause::Decision;
use super::guard::Ruling;
use super::manifest::{Digest, Wanted};
use super::ownership::Ownership;
use super::pass::{Content, Halt, Pass};
use super::recreate::{Fallback, unusable};
use super::scope::Reader;
use super::step::{Ran, judge};
use super::unchanged::Inputs;
use super::{
    Effect, Element, Failure, Operation, Presume, Read, State, Verb, Way, Write, Written, differs, secrets,
};
use crate::object::hold::{Act, Cause};
use crate::object::provenance::{self, Provenance};
use crate::object::{ApiError, ErrorClass, Object, ObjectKey, Query, Readiness};
use crate::rule::{Child, Step};

/// One child that a step wants.
pub struct Site<'s> {
    /// It has the element bound, and has worked out `each`, `when` and the name.
    pub reader: &'s Reader<'s>,
    /// The step's position.
    pub at: usize,
    pub step: &'s Step,
    pub child: &'s Child,
    pub key: &'s ObjectKey,
}

/// An apply that has been asked for.
pub struct Sent {
    live: Option<Arc<Object>>,
    digest: Digest,
    inputs: Option<Inputs>,
    fallback: Option<Fallback>,
    /// The provenance for a child that refuses the apply. It is still wanted, and holds what it held.
    if_refused: Provenance,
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
        let site = Site { reader, at: id.0, step, child, key: &key };
        let ran = self.claim(&key, id).and_then(|()| self.converge(&site, id));
        let ran = ran.inspect(|_| self.note_existing(&key)).and_then(|object| match self.facts.presume {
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

    fn converge(&self, site: &Site, id: (usize, usize)) -> Result<Arc<Object>, Halt> {
        let &Site { reader, at, child, key, .. } = site;
        if let Some(outcome) = self.written(key, Way::Apply) {
            return self.applied(site, outcome).map_err(|halt| self.masked(site, halt));
        }
        // Taken first, since the template reads more than the decision did.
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
            return Ok(object.clone());
        }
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
        }
        provenance.sentinel = self.sentinel(site, provenance.sentinel)?;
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

    /// The live object, unless it has just been replaced, and whether it was ours already.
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
        if child.replace_when.is_some()
            && reader.with(&[("self", object.value())]).holds(child.replace_when.as_ref())?
        {
            return match self.remove(Some(at), &object, Operation::Delete, false)? {
                Written::Terminating => Err(terminating(key)),
                _ => Ok((None, false)),
            };
        }
        Ok((Some(object), is_ours))
    }

    /// Where the template would have drawn the values of a child that is never updated. That child works
    /// whether or not its template can still be rendered; if not, all that it holds counts as drawn.
    fn drawn_in(&self, site: &Site, live: &Object) -> Result<Vec<String>, Halt> {
        match self.manifest(site, Some(live), Provenance::default()) {
            Ok(wanted) => Ok(wanted.digest.provenance.drawn),
            Err(Halt::Pending) => Err(Halt::Pending),
            Err(_) => Ok(["/data", "/spec"].map(Into::into).into()),
        }
    }

    fn apply(
        &self,
        site: &Site,
        live: Option<Arc<Object>>,
        provenance: Provenance,
        inputs: Option<Inputs>,
    ) -> Result<Arc<Object>, Halt> {
        let &Site { reader, at, child, key, .. } = site;
        let keepsake = self.keepsake(site).filter(|_| live.is_none());
        let interrupted =
            keepsake.as_ref().map(|keepsake| self.interrupted(at, keepsake)).transpose()?.flatten();
        // The content is still that of an earlier generation, so this one must not pass for unedited.
        let if_refused = provenance.essence();
        let wanted = self.manifest(site, live.as_deref().or(interrupted.as_ref()), provenance)?;
        let inputs = inputs.and_then(|inputs| self.rendered_from(inputs, reader, key));
        if let Some(live) = &live {
            if let Some(converged) = self.converged(site, &wanted, inputs, live)? {
                return Ok(converged);
            }
            if !wanted.dropped.is_empty() {
                // No edit to the parent is behind a manifest that has not changed.
                let cause =
                    Some(self.cause_of_change(site, &wanted, live)).filter(|cause| *cause != Cause::Drift);
                if self.guard(at, child, live, Act::DropValue, cause.unwrap_or(Cause::Unknown))? != Ruling::Go
                {
                    return Ok(live.clone());
                }
            }
        } else if let (Some(keepsake), Some(kept)) = (&keepsake, &interrupted)
            && !wanted.dropped.is_empty()
            && self.cause(child, Decision::Content(at), &reader.sources(), kept) != Cause::Parent
        {
            return Err(unusable(keepsake, "holds a drawn value that the rule now leaves out").into());
        }
        let cause =
            live.as_ref().filter(|_| child.recreate).map(|live| self.cause_of_change(site, &wanted, live));
        let (manifest, digest) = wanted.into_manifest(self.rule);
        let repair = live
            .as_ref()
            .filter(|live| !self.facts.hints.is_untouched_secret(live))
            .is_some_and(|live| live.annotation(&self.rule.hash_annotation) == Some(&digest.hash));
        let fallback = cause.map(|cause| Fallback { manifest: manifest.clone(), cause });
        let sent = Sent { live: live.clone(), digest, inputs, fallback, if_refused };
        self.progress.sent.borrow_mut().insert(key.clone(), Arc::new(sent));
        let keepsake = keepsake.filter(|_| interrupted.is_some());
        let operation = Operation::Apply { manifest, recreate: child.recreate, repair, keepsake };
        Err(self.ask(Some(at), Effect::Write(Write { key: key.clone(), live, operation })).into())
    }

    /// The child, with its marks put right, if it needs no other write.
    fn converged(
        &self,
        site: &Site,
        wanted: &Wanted,
        inputs: Option<Inputs>,
        live: &Arc<Object>,
    ) -> Result<Option<Arc<Object>>, Halt> {
        let applied = live.applied_fields(&self.rule.field_manager());
        let fingerprint = wanted.digest.fingerprint(live, applied, self.rule);
        if self.facts.hints.accepted.contains(&fingerprint) {
            self.accept(fingerprint, inputs, live);
            return Ok(Some(live.clone()));
        }
        let is_met = wanted.is_met_by(live, applied, self.rule);
        is_met.then(|| self.finish(site, &wanted.digest, inputs, live)).transpose()
    }

    /// Marks a child that is as near to its manifest as it will come, and remembers that.
    fn finish(
        &self,
        site: &Site,
        digest: &Digest,
        inputs: Option<Inputs>,
        object: &Arc<Object>,
    ) -> Result<Arc<Object>, Halt> {
        let object = self.mark(site, object, &digest.provenance)?;
        let applied = object.applied_fields(&self.rule.field_manager());
        self.accept(digest.fingerprint(&object, applied, self.rule), inputs, &object);
        Ok(object)
    }

    /// Why the manifest is not what the live object holds.
    fn cause_of_change(&self, site: &Site, wanted: &Wanted, live: &Object) -> Cause {
        let &Site { reader, at, step, child, key } = site;
        let applied = live.applied_fields(&self.rule.field_manager());
        if wanted.was_applied_to(live, applied, self.rule) {
            return Cause::Drift;
        }
        // A parent may switch between two steps that make the same object.
        let provenance = Provenance::of(live);
        let maker = provenance::owner(live, provenance.as_ref()).filter(|owner| owner.step != step.name);
        if let Some((at, maker)) = maker.and_then(|owner| self.rule.child(owner.step)) {
            return self.cause(
                maker,
                Decision::Existence(at),
                &maker.existence.sources.keys().copied().collect(),
                live,
            );
        }
        // A restored child differs from its manifest with no edit to the parent, if only by its owner.
        let is_restored = applied.is_none() || !live.has_controller() && !self.needs_finalizer(child, key);
        match self.cause(child, Decision::Content(at), &reader.sources(), live) {
            Cause::Parent if !self.is_deleting() && (is_restored || !child.content.reads_parent) => {
                Cause::Unknown
            }
            cause => cause,
        }
    }

    fn applied(&self, site: &Site, outcome: &'a Result<Written, ApiError>) -> Result<Arc<Object>, Halt> {
        let Some(sent) = self.progress.sent.borrow().get(site.key).cloned() else { return Err(self.stale()) };
        let Sent { live, digest, inputs, fallback, if_refused } = &*sent;
        let written = match (outcome, live, fallback) {
            (Err(refusal), Some(live), Some(fallback)) if refusal.class == ErrorClass::Immutable => {
                match self.recreate(site, live, fallback, refusal).transpose() {
                    Some(written) => written,
                    None => return Ok(live.clone()),
                }
            }
            _ => self.guarded(outcome, if live.is_some() { Verb::Update } else { Verb::Create }),
        };
        match (&written, outcome.as_ref().map_err(|error| error.class), live) {
            (_, Err(ErrorClass::NamespaceTerminating), _) => self.refused_as_terminating(site.key),
            (Err(Halt::Failed(_)), Err(ErrorClass::Invalid | ErrorClass::Immutable), Some(live))
                if self.written(site.key, Way::Recreate).is_none() && Provenance::of(live).is_some() =>
            {
                self.mark_refused(site, live, if_refused)?;
            }
            _ => {}
        }
        let object = match written? {
            Written::Stored(object) | Written::Recreated(object) => object,
            Written::Terminating | Written::Gone => return Err(terminating(site.key)),
        };
        let wrote = &self.progress.slots[site.at].wrote;
        match live {
            Some(live)
                if live.uid() == object.uid() && !differs(live, object, &self.rule.hash_annotation) => {}
            Some(live) if live.uid() == object.uid() => wrote.set(Some("updated")),
            _ => wrote.set(Some("created")),
        }
        // The reply is as near as the server will come, even where admission rewrote it.
        self.finish(site, digest, *inputs, object)
    }

    /// The refusal is what the pass must report, whatever becomes of this write.
    fn mark_refused(&self, site: &Site, live: &Arc<Object>, provenance: &Provenance) -> Result<(), Halt> {
        match self.mark(site, live, provenance) {
            Err(Halt::Pending) => Err(Halt::Pending),
            _ => Ok(()),
        }
    }

    /// The server quotes values back, and those of a manifest that holds a secret may be secret in any form.
    fn masked(&self, site: &Site, halt: Halt) -> Halt {
        match halt {
            Halt::Failed(failure) if site.reader.is_step_tainted() || site.key.kind.is("", "Secret") => {
                let message = secrets::mask_quoted(&failure.message, site.key.name.name());
                Failure { message, ..failure }.into()
            }
            other => other,
        }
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
