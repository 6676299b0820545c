//! The guard: the only source of the [`Permit`] that every write needs which could destroy something.
//!
//! Data is destroyed only when krule can show who asked for it. Missing, damaged or doubtful evidence means a hold.
//!
//! | Type | What it says | Where it comes from |
//! |---|---|---|
//! | [`Request`] | What would be done to which object | The step |
//! | [`Evidence`] | Why, as far as that can be shown | The object's [stamps](stamp), and the rule's record |
//! | [`Loss`] | What a write that keeps its object would destroy | The live object and the manifest |
//! | [`Ruling`] | A permit, or what to do without one | The [table], and the object's [worth] |
//! | [`Hold`] | That an act waits for a person | An annotation on the object |
//!
//! # Invariants
//!
//! - No other module can make a `Permit`, an `Evidence` or a `Loss`.
//! - A ruling rests on the rules and the cluster, and on no memory of the process. So it is the same after a crash,
//!   in another process and in every tool.
//! - Nothing goes and nothing is held until a fresh read has confirmed the parent.
//! - A counted act goes only once the rule's record has the new count.
//! - A hold or an approval names one UID, so it does not apply to a copy of the object.

pub mod confirm;
mod defaults;
mod evidence;
pub mod feeding;
pub mod holds;
mod loss;
pub mod orphaning;
pub mod stamp;
pub mod table;
pub mod worth;
pub mod writers;

use std::cell::{Cell, OnceCell, RefCell};
use std::sync::Arc;

pub use evidence::{Evidence, Witness};
pub use loss::Loss;

use super::pass::{Halt, Pass};
use super::{Question, Verb, gate};
use crate::object::hold::{Act, Cause, Hold};
use crate::object::provenance::Provenance;
use crate::object::{Object, parent_record, sentinel};
use crate::rule::StepId;
use evidence::Gap;
use holds::Holder;
use table::{Outcome, Situation};

/// The guard's leave for one write.
#[derive(Clone, Copy, Debug)]
pub struct Permit(Ground);

/// Why the guard gave a permit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ground {
    /// The write destroys nothing.
    Harmless,
    /// An approved standing order has come due, or the object is a pod that its controller replaces.
    Order,
    /// It is charged to this version's limit.
    Counted,
    Other,
}

impl Permit {
    #[cfg(test)]
    pub const FOR_TESTS: Self = Self(Ground::Other);

    pub fn ground(self) -> Ground {
        self.0
    }

    /// A sentinel is krule's own, and so is a part of a record.
    pub(super) fn for_own(object: &Object) -> Option<Self> {
        (sentinel::is_key(&object.key()) || parent_record::is_key(&object.key()))
            .then_some(Self(Ground::Harmless))
    }
}

pub struct Request<'r> {
    pub at: Option<StepId>,
    pub object: &'r Arc<Object>,
    pub act: Act,
    /// This is the step's `protect`.
    pub protect: Option<bool>,
    pub holder: Holder,
}

#[derive(Clone, Copy)]
pub enum Ruling {
    Go(Permit),
    /// The object stays as it is, and waits for a person.
    Hold,
    /// The object stays, and krule lets go of it.
    Leave,
    /// The object stays, and is only reported: another writer's change is the cause, or the act waits for a roll-out.
    Report,
}

impl Ruling {
    pub fn permit(self) -> Option<Permit> {
        if let Self::Go(permit) = self { Some(permit) } else { None }
    }
}

/// What the guard has worked out in this pass.
#[derive(Clone, Default)]
pub struct Rulings {
    holds: RefCell<holds::Holds>,
    stamps: RefCell<stamp::Memo>,
    written_fields: OnceCell<Arc<serde_json::Value>>,
    is_parent_confirmed: Cell<bool>,
}

/// Rules on an act, and stores the hold if there is one.
pub fn ask(pass: &Pass, request: Request, evidence: &Evidence) -> Result<Ruling, Halt> {
    let Request { at, object, act, protect, ref holder } = request;
    match evidence.incomplete().map(|(source, gap)| (&pass.rule.steps[source].id, gap)) {
        Some((call, Gap::UnreadPages)) => {
            let why =
                format!("{call} has read only the first page of its list, so nothing is deleted for it");
            pass.warn(
                "IncompleteReply",
                &format!("{why}. Add `allPages: true`, or `false` if that page is all that counts"),
            );
            return Err(Halt::blocked(why));
        }
        // With `partial` and `protect: false`, the author has said twice that such children may go.
        Some((call, Gap::FailedElements)) if protect != Some(false) => {
            return Err(Halt::blocked(format!("{call} has answered only in part")));
        }
        Some(_) | None => {}
    }
    if pass.is_deleting() && orphaning::is_asked_for(pass, at)? {
        return Ok(Ruling::Leave);
    }
    if act == Act::Delete && protect != Some(true) && worth::is_replaced_at_once(pass, object) {
        if is_withheld(pass, &request) {
            return Ok(Ruling::Report);
        }
        return confirm::confirm_parent(pass, at).map(|()| Ruling::Go(Permit(Ground::Order)));
    }
    let (cause, order) = evidence.weigh(pass, at)?;
    // A version that has been abandoned consents to nothing any more.
    let is_going_back = pass.facts.withdrawal.is_some()
        || act == Act::Delete && *holder == Holder::Child && gate::is_taken_back(pass, object);
    let limit = pass.rule.max_reload_deletions.filter(|_| !is_going_back);
    let hold = Hold { uid: object.uid().into(), act, cause, limit, by: holder.name(), order };
    let stored = holder.stored(pass, object);
    // Only what might go as disposable is worth a request.
    let holds_data = worth::holds_data(pass, &request)
        || protect.is_none()
            && ![Cause::Asked, Cause::Drift].contains(&cause)
            && worth::is_parent_elsewhere(pass, at, object)?;
    let outcome = (pass.facts.guard)(Situation {
        cause,
        holds_data,
        has_consent: limit.is_some() && stored.as_ref().is_none_or(|stored| stored.limit != limit),
        is_held: stored.is_some(),
        is_approved: hold.is_approved(object),
    });
    let is_rules_doing =
        evidence.is_consent() || [Cause::Rule, Cause::Order, Cause::Unknown].contains(&cause);
    let is_staged =
        is_rules_doing && act >= Act::Recreate && outcome != Outcome::Hold && !hold.is_approved(object);
    if outcome == Outcome::Report || is_staged && is_withheld(pass, &request) {
        return Ok(Ruling::Report);
    }
    confirm::confirm_parent(pass, at)?;
    // Another step may yet claim an object that this one has given up.
    let deferred = act == Act::Delete && !pass.is_deleting();
    let may_destroy = || Question::MayDestroy { key: object.key(), uid: object.uid().into() };
    let is_adopted = || Provenance::of(object).is_some_and(|provenance| provenance.adopted);
    Ok(match outcome {
        Outcome::Go if cause == Cause::Asked && evidence.is_order() => Ruling::Go(Permit(Ground::Order)),
        Outcome::Go => Ruling::Go(Permit(Ground::Other)),
        // The way back must not end after ten objects, and it takes only what was added a moment ago.
        Outcome::Count if is_going_back => Ruling::Go(Permit(Ground::Other)),
        Outcome::Count if pass.answer(at, may_destroy(), Verb::Delete, deferred)? => {
            Ruling::Go(Permit(Ground::Counted))
        }
        _ if act == Act::Delete && *holder == Holder::Child && holds_data && is_adopted() => Ruling::Leave,
        _ => holds::store(pass, &request, hold, deferred).map(|()| Ruling::Hold)?,
    })
}

/// Tells whether the act must wait for a roll-out, and if so notes it.
fn is_withheld(pass: &Pass, &Request { at, object, ref holder, .. }: &Request) -> bool {
    let may_go = match holder {
        Holder::Child => gate::may_change(pass, at, || gate::mark_of(object)),
        Holder::Step(_) | Holder::Finalizer => gate::may_add(pass),
    };
    if !may_go {
        gate::withhold(pass, at, &object.key(), Some(object));
    }
    !may_go
}

/// Rules on a write that keeps its object. `request` is called only if the write would destroy something.
pub fn ask_to_write<'r>(
    pass: &Pass,
    loss: Loss,
    request: impl FnOnce(Act) -> Option<(Request<'r>, Evidence)>,
) -> Result<Option<Permit>, Halt> {
    let Some(act) = loss.act() else { return Ok(Some(Permit(Ground::Harmless))) };
    let Some((request, evidence)) = request(act) else { return Ok(None) };
    let is_in_doubt = loss.undoes_scaling() && evidence.cause() == Cause::Asked;
    Ok(ask(pass, request, &if is_in_doubt { evidence.blaming(Cause::Unknown) } else { evidence })?.permit())
}
