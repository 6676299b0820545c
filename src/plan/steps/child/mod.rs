//! Brings one child to its wanted state, if it is ours to write.

pub mod apply;
pub mod chain;
pub mod change;
pub mod manifest;
pub mod marks;
pub mod ownership;
pub mod predecessor;
pub mod prune;
pub mod recreate;
mod rehearsal;
mod replacement;
pub mod take_over;
pub mod terminating;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use crate::expr::{Path, Scope};
use crate::object::provenance::Provenance;
use crate::object::stamp::Stamp;
use crate::object::{Object, ObjectKey, Query, Readiness, tracking};
use crate::plan::cache::render;
use crate::plan::cache::render::Inputs;
use crate::plan::cache::render::audit;
use crate::plan::cache::render::audit::Hit;
use crate::plan::destroy::confirm;
use crate::plan::destroy::{stamp, worth};
use crate::plan::finalize::finalizer;
use crate::plan::pass::{Content, Halt, Pass, Pending, Settled};
use crate::plan::place;
use crate::plan::scope::StepScope;
use crate::plan::scope::Trail;
use crate::plan::walk::{Evaluated, judge};
use crate::plan::{Element, Failure, Obstacle, Presume, Read, State, Verb, WriteKind, gate, nesting};
use crate::rule::{Child, ElementId, Step, StepId};
use ownership::Ownership;
use replacement::Replacement;

/// No watch tells when a schema is published, so the parent looks again after this time.
const SCHEMA_WAIT: Duration = Duration::from_millis(500);

/// One child that a step wants.
pub struct Site<'s> {
    /// It has the element bound, and has worked out `each`, `when` and the name.
    pub scope: &'s StepScope<'s>,
    pub at: StepId,
    pub step: &'s Step,
    pub child: &'s Child,
    pub key: &'s ObjectKey,
}

/// What the child steps have worked out in this pass.
#[derive(Clone, Default)]
pub struct Children {
    /// Each child's name, and the step and element that yields it.
    claims: RefCell<HashMap<ObjectKey, ElementId>>,
    /// What each apply was planned against and, where that matters, wanted.
    sent: RefCell<HashMap<ObjectKey, Arc<apply::Sent>>>,
    /// The parent's namespace has turned out to be terminating.
    is_terminating: Cell<bool>,
    /// This is the first step whose rehearsal has failed.
    unrenderable: OnceCell<Option<StepId>>,
}

/// Tells whether any step has so far wanted this object as its child.
pub fn is_claimed(pass: &Pass, key: &ObjectKey) -> bool {
    pass.progress.children.claims.borrow().contains_key(key)
}

impl super::Action for Child {
    fn run(&self, scope: &StepScope, step: &Step, id: ElementId) -> Result<Evaluated, Halt> {
        child(scope.pass, scope, step, self, id)
    }

    fn prune(&self, scope: &StepScope, at: StepId, _: &[Element]) -> Vec<Halt> {
        prune::prune_children(scope.pass, scope, at, self)
    }

    fn audit(&self, pass: &Pass, at: StepId, items: Option<&[serde_json::Value]>) {
        audit::audit_hits(pass, at, self, items);
    }

    fn amend(&self, pass: &Pass, at: StepId, settled: Settled) -> Result<Settled, Pending> {
        terminating::skip_if_terminating(pass, at, self, settled)
    }

    /// A child that is in a bad way exists all the same, and a status must be able to describe it.
    fn is_readable_when_failed(&self, settled: &Settled, _: &Path, _: bool) -> bool {
        settled.elements.iter().all(|element| {
            element.state <= State::Unready
                || element.failure.as_ref().is_some_and(|failure| failure.verb == Verb::Check)
        })
    }
}

fn child(
    pass: &Pass,
    scope: &StepScope,
    step: &Step,
    child: &Child,
    id: ElementId,
) -> Result<Evaluated, Halt> {
    let info = pass.kind(&child.place.kind).map_err(|error| Failure::api(Verb::Create, &error))?;
    let key = ObjectKey {
        kind: child.place.kind.clone(),
        name: place::name(pass, scope, &child.place, info, &child.name)?,
    };
    let site = Site { scope, at: id.step, step, child, key: &key };
    let ran = claim(pass, &key, id).and_then(|()| converge(pass, &site, id));
    // Admission may have deepened the reply to a write.
    let ran = ran.and_then(|object| Ok(nesting::check_object(&object).map(|()| object)?));
    let live = ran.as_ref().ok().cloned();
    let ran =
        ran.inspect(|_| terminating::note_existing(pass, &key)).and_then(|object| match pass.facts.presume {
            Presume::Nothing => assess(scope, step, object),
            presume @ (Presume::Found | Presume::Changed) => match before_apply(pass, &key, &object) {
                Some(before) => Ok((assess(scope, step, before)?.0, Content::Object(object))),
                None if presume == Presume::Found => assess(scope, step, object),
                None => Ok((Element::new(State::Ready), Content::Object(object))),
            },
            Presume::All => Ok((Element::new(State::Ready), Content::Object(object))),
        });
    let (element, content) = ran.or_else(|halt| pass.halted(step, halt))?;
    Ok((Element { key: Some(key), child: live, ..element }, content))
}

/// Returns the child as this pass found it, or `None` if this pass made it.
fn before_apply(pass: &Pass, key: &ObjectKey, object: &Arc<Object>) -> Option<Arc<Object>> {
    match pass.progress.children.sent.borrow().get(key) {
        Some(sent) => sent.live.clone().filter(|live| live.uid() == object.uid()),
        None => Some(object.clone()),
    }
}

fn claim(pass: &Pass, key: &ObjectKey, id: ElementId) -> Result<(), Halt> {
    let first = *pass.progress.children.claims.borrow_mut().entry(key.clone()).or_insert(id);
    let message = match first {
        _ if key.kind == pass.rule.parent.kind && key.name == pass.parent_name => {
            format!("{key} is the parent itself")
        }
        ElementId { step, .. } if first != id => {
            format!("{key} is already made by {}", pass.rule.steps[step].id)
        }
        _ => return Ok(()),
    };
    Err(Failure::new(Verb::Render, "DuplicateChild", message).into())
}

fn converge(pass: &Pass, site: &Site, id: ElementId) -> Result<Arc<Object>, Halt> {
    let &Site { scope, at, child, key, .. } = site;
    if let Some(outcome) = pass.written(key, WriteKind::Apply) {
        return apply::applied(pass, site, outcome).map_err(|halt| apply::masked(scope, key, halt));
    }
    // The stamp is taken first, since the template reads more than the decision did.
    let is_thorough = worth::may_make_data(child, &pass.facts.peers);
    let existence = stamp::outline(pass, &child.existence, &scope.trail(), None, is_thorough);
    let (mut live, is_ours) = usable(pass, site)?;
    if let Some(object) = &live {
        match replacement::replace_if_due(pass, site, object, is_ours)? {
            Replacement::NotDue => {}
            Replacement::Held => return Ok(object.clone()),
            Replacement::Deleted => live = None,
        }
    }
    let is_ours = is_ours && live.is_some();
    if ownership::needs_finalizer(pass, child, key) {
        finalizer::hold_parent(pass)?;
    } else if let Some(ownerless) = live.as_ref().filter(|live| !live.has_controller()) {
        // The parent may have been deleted with `--cascade=orphan`. An owner reference would doom the orphan.
        if pass.is_deleting() {
            return Ok(ownerless.clone());
        }
        confirm::confirm_parent(pass, Some(at))?;
    }
    // A question can change while its answer does not, and only a rendering tells.
    let is_tracked = stamp::tracks_content(child, &pass.facts.peers);
    let content =
        is_tracked.then(|| stamp::outline(pass, &child.content, &Trail::default(), None, is_thorough));
    let inputs = render::inputs(pass, id, key, (&existence, &content, pass.facts.peers.fingerprint()));
    let inputs = inputs.filter(|_| content.is_none_or(|content| content.answers.is_none()));
    if let Some(object) =
        live.as_ref().filter(|live| inputs.is_some_and(|inputs| render::was_met(pass, &inputs, live)))
    {
        if cfg!(debug_assertions) {
            audit::note_hit(pass, id, Hit { live: object.clone(), is_ours, existence });
        }
        return Ok(object.clone());
    }
    render_child(pass, site, live, is_ours, existence, inputs)
}

/// Does all that a hit in the render cache spares.
pub fn render_child(
    pass: &Pass,
    site: &Site,
    live: Option<Arc<Object>>,
    is_ours: bool,
    existence: Stamp,
    inputs: Option<Inputs>,
) -> Result<Arc<Object>, Halt> {
    let &Site { scope, at, child, key, .. } = site;
    let earlier = live.as_deref().and_then(Provenance::of);
    let is_first = earlier.is_none();
    // Another controller made it, and no mark could change a ruling on it.
    let is_theirs = |live: &&Arc<Object>| is_first && live.annotation(&pass.rule.hash_annotation).is_none();
    if let Some(live) = live.as_ref().filter(is_theirs)
        && is_ours
        && !child.update
        && child.owns.is_some()
        && child.protect == Some(false)
    {
        return Ok(live.clone());
    }
    let mut provenance =
        marks::provenance(pass, site, existence, live.as_deref().map(|live| (live, is_ours)), earlier);
    if live.is_none() {
        if !gate::may_create(pass, at, key) {
            gate::withhold(pass, Some(at), key, None);
            return Err(Halt::Blocked(Obstacle::Staged, "it waits for the roll-out".into()));
        }
        chain::check_chain(pass, site, &provenance.lineage)?;
        if terminating::has_existed(pass, key) {
            terminating::stop_if_terminating(pass, at, key)?;
        }
        // A cached parent may show a finalizer that is gone, and then nothing would ever remove this child. And a child
        // that has vanished may have gone with its parent, before the parent's watch says so.
        let is_in_doubt = ownership::needs_finalizer(pass, child, key)
            || terminating::has_existed(pass, key)
            || pass.facts.is_unfamiliar;
        let is_just_held = pass.written(&pass.facts.parent.key(), WriteKind::Finalizers).is_some();
        if is_in_doubt && !is_just_held {
            confirm::confirm_parent(pass, Some(at))?;
        }
    }
    provenance.sentinel = marks::sentinel(pass, site, provenance.sentinel)?;
    match live {
        Some(live) if is_ours && !child.update => {
            if is_first && child.template.draws() {
                provenance.drawn = drawn_in(pass, site, &live)?;
            }
            let marked = marks::mark(pass, site, &live, &provenance)?;
            let inputs = inputs.and_then(|inputs| render::rendered_from(pass, inputs, scope, key));
            render::accept(pass, marked.version_hash(), inputs, &marked);
            Ok(marked)
        }
        live => apply::apply(pass, site, live, provenance, inputs),
    }
}

/// Returns the live object, and whether it was ours already.
fn usable(pass: &Pass, site: &Site) -> Result<(Option<Arc<Object>>, bool), Halt> {
    let &Site { scope, child, key, .. } = site;
    let Some(object) = live(pass, scope, child, key)? else { return Ok((None, false)) };
    gate::note_present(pass, key);
    let is_ours = match ownership::ownership(pass, scope, child, &object)? {
        Ownership::Ours => true,
        Ownership::Free if child.adopt => false,
        _ => return Err(ownership::not_owned(pass, &object).into()),
    };
    if object.is_deleting() {
        return Err(being_deleted(key));
    }
    nesting::check_object(&object)?;
    Ok((Some(object), is_ours))
}

/// Returns where the template would have drawn the values of a child that is never updated. That child works
/// whether or not its template can still be rendered; if not, all that it holds counts as drawn.
fn drawn_in(pass: &Pass, site: &Site, live: &Object) -> Result<Vec<String>, Halt> {
    match manifest::manifest(pass, site, Some(live), Provenance::default()) {
        Ok(wanted) => Ok(wanted.digest.provenance.drawn),
        Err(Halt::Pending) => Err(Halt::Pending),
        Err(_) => Ok(["/data", "/spec"].map(Into::into).into()),
    }
}

/// Returns the object that has the child's name, whoever it belongs to.
///
/// The cache holds only our own children, so its "absent" is a guess. The create that follows is refused if
/// the guess is wrong, and the object is then read.
fn live(pass: &Pass, scope: &StepScope, child: &Child, key: &ObjectKey) -> Result<Option<Arc<Object>>, Halt> {
    let doubted = pass.facts.doubted.contains(key);
    if doubted {
        let found = pass.get(scope.step, Read { query: Query::one(key), fresh: true, watch: None })?.first();
        match found {
            Some(object)
                if object.is_deleting()
                    || ownership::ownership(pass, scope, child, object)? != Ownership::Ours => {}
            // An orphan is not in the cache of children, and stays out of it while a hold keeps it from being taken back.
            Some(object) if child.owns.is_none() && object.label(tracking::RULE_LABEL).is_none() => {
                pass.progress.cache.next().taken.push(key.clone());
                return Ok(found.cloned());
            }
            _ => return Ok(found.cloned()),
        }
    } else {
        let cached = match child.owns {
            Some(_) => {
                let owned = ownership::labelled(pass, scope, child)?;
                owned.binary_search_by(|object| object.name().cmp(&key.name)).ok().map(|at| &owned[at])
            }
            None => ownership::tracked(pass, &key.kind)?.and_then(|children| children.get(&key.name)),
        };
        if cached.is_some() || !pass.facts.pass_cache.taken.contains(key) {
            return Ok(cached.cloned());
        }
    }
    // No other watch would tell us when somebody else's object goes away.
    let found = pass
        .get(scope.step, Read { fresh: doubted, ..place::watched(pass, Query::one(key), &child.place) })?
        .first();
    if found.is_some() {
        pass.progress.cache.next().taken.push(key.clone());
    }
    Ok(found.cloned())
}

pub fn being_deleted(key: &ObjectKey) -> Halt {
    Halt::blocked(format!("{key} is being deleted"))
}

fn assess(scope: &StepScope, step: &Step, object: Arc<Object>) -> Result<Evaluated, Halt> {
    if step.ready.is_some() {
        return judge(scope, step, Content::Object(object));
    }
    let (pass, unready) =
        (scope.pass, |why: &str| Element { why: why.into(), ..Element::new(State::Unready) });
    let element = match (object.readiness(), pass.facts.conditions.get(&object.kind())) {
        (Readiness::Silent, Some(schema)) if schema.is_declared => unready("it has no status yet"),
        (Readiness::Silent, None) => {
            scope.wake_at(pass.facts.now.checked_add(SCHEMA_WAIT).unwrap_or(pass.facts.now));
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
