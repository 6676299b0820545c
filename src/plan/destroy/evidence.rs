//! Tells why an object would go. Each constructor of [`Evidence`] is one way in which somebody can ask for that.

use super::{stamp, writers};
use crate::object::hold::{Cause, Hold};
use crate::object::stamp::{Birth, Stamp};
use crate::object::{Object, revision};
use crate::plan::pass::{Halt, Pass};
use crate::plan::scope::Trail;
use crate::plan::{Question, Reply, State, Verb};
use crate::rule::basis::Basis;
use crate::rule::{Section, StepId};

#[derive(Clone)]
pub struct Evidence {
    cause: Cause,
    /// The cause holds only if the rule's record says yes to this.
    order: Option<Question>,
    /// This call took part, and has answered only in part.
    incomplete: Option<(StepId, Gap)>,
    /// It is the rule's own text that asks.
    is_consent: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Gap {
    FailedElements,
    UnreadPages,
}

/// What an object has on record of the decision that last wanted it.
#[derive(Default)]
pub struct Witness<'w> {
    pub stamp: Option<Stamp>,
    /// This is what [`stamp::generation`] then was.
    pub generation: Option<String>,
    pub birth: Option<Birth>,
    /// With no `birth` on record, this object's own age counts.
    pub object: Option<&'w Object>,
    /// This is the hold that the same decision has already put on the object.
    pub hold: Option<Hold>,
    /// A patch is not misled by the fields that it has set itself, under this manager.
    pub manager: Option<String>,
}

impl Evidence {
    fn of(cause: Cause) -> Self {
        Self { cause, order: None, incomplete: None, is_consent: false }
    }

    /// The parent is being deleted. The guard itself sees to `--cascade=orphan`.
    pub fn of_deletion(pass: &Pass) -> Self {
        Self::of(if pass.is_deleting() { Cause::Asked } else { Cause::Unknown })
    }

    /// The rule asks for it in so many words: the step is `retired`, or a finished Job has a time to live.
    pub fn of_consent() -> Self {
        Self { is_consent: true, ..Self::of(Cause::Asked) }
    }

    /// The parent has gone with no finalizer to see it go. It may be about to be restored.
    pub fn of_absent_parent() -> Self {
        Self::of(Cause::Parentless)
    }

    /// Another writer has changed the object.
    pub fn of_drift() -> Self {
        Self::of(Cause::Drift)
    }

    /// A patch is set for the first time, or over another writer's value, and nothing tells that its parent is why.
    pub fn of_new_patch() -> Self {
        Self::of(Cause::Answer)
    }

    /// The rule no longer has the step that made it.
    pub fn of_dropped_step(pass: &Pass) -> Self {
        Self::of(if pass.is_deleting() { Cause::Asked } else { Cause::Rule })
    }

    /// A decision no longer comes out as it did. That is proof only if the parent's author has changed what it reads,
    /// and nothing else has changed.
    pub fn of_change(pass: &Pass, basis: &Basis, trail: &Trail, witness: &Witness) -> Self {
        if pass.is_deleting() {
            return Self::of(Cause::Asked);
        }
        if basis.reads_clock && trail.read_clock {
            return Self::of_order(pass, basis, trail, witness);
        }
        let has_asked = trail.has_read_any(basis);
        // What caused a hold can later look like an edit, as a new default does once the parent has been written.
        let first_cause = witness.hold.as_ref().map(|hold| hold.cause);
        let first_cause = first_cause.filter(|cause| match cause {
            Cause::Asked | Cause::Order | Cause::Parentless => false,
            Cause::Answer => has_asked,
            Cause::Rule | Cause::Upstream | Cause::Unknown | Cause::Drift => true,
        });
        let cause = first_cause.unwrap_or_else(|| {
            let Some(stamp) = &witness.stamp else { return Cause::Unknown };
            if !stamp::has_same_rule(pass, basis, stamp) {
                return Cause::Rule;
            }
            let written =
                writers::since(&stamp.writers, &writers::of(pass, basis, witness.manager.as_deref(), true));
            match written {
                Some(cause) => cause,
                None if has_asked && !stamp::has_same_answers(pass, basis, trail, stamp) => Cause::Answer,
                None if trail.has_misread
                    || !stamp::is_edited(pass, basis, stamp, witness.generation.as_deref()) =>
                {
                    Cause::Unknown
                }
                None => Cause::Asked,
            }
        });
        Self { incomplete: incomplete(pass, basis, trail), ..Self::of(cause) }
    }

    /// A standing order has come due. That is proof only if its text is approved for this object, and all that made it
    /// due is the clock, the object itself, or the parent as others than krule have written it.
    pub fn of_order(pass: &Pass, basis: &Basis, trail: &Trail, witness: &Witness) -> Self {
        let born = witness.birth.as_ref().map(|birth| &birth.writers);
        let written = writers::since(
            born.unwrap_or(&Default::default()),
            &writers::without_earlier(writers::of_rules(pass, basis, witness.manager.as_deref())),
        );
        let cause = match (&witness.hold, written) {
            // Format 2 held it for an edit of the rule, and the upgrade must not lift that.
            (Some(hold), _) if hold.cause == Cause::Rule => return Self::of(Cause::Rule),
            (_, Some(cause)) => cause,
            _ if basis.order.is_none() || trail.has_read_any(basis) => Cause::Answer,
            _ if trail.has_misread || stamp::is_pruned(pass, basis) => Cause::Unknown,
            _ => Cause::Asked,
        };
        let is_newer = pass.facts.books.record.as_ref().is_ok_and(|record| {
            // A hold is a write too, and must not make its object newer.
            let version = |object: &Object| {
                if witness.hold.is_some() { 0 } else { revision(object.resource_version()) }
            };
            let is_created_later = |object: &Object| {
                object.created_at().is_some_and(|time| record.is_older_than(time, version(object)))
            };
            pass.is_deleting()
                || witness
                    .birth
                    .as_ref()
                    .is_some_and(|birth| !record.id.is_empty() && birth.record == record.id)
                || witness.object.is_some_and(is_created_later)
        });
        let digest = pass.facts.books.digest(basis);
        let order = basis.order.clone().map(|name| Question::IsApproved { name, digest, is_newer });
        Self { order, incomplete: incomplete(pass, basis, trail), ..Self::of(cause) }
    }

    /// Lets a caller who knows of a further cause blame that. It cannot turn anything into proof.
    pub fn blaming(self, cause: Cause) -> Self {
        if cause == Cause::Asked { self } else { Self { cause, ..self } }
    }

    /// Returns the cause, supposing that any order is approved.
    pub fn cause(&self) -> Cause {
        self.cause
    }

    /// Tells whether it shows, with no approval, that somebody has asked.
    pub fn is_proof(&self) -> bool {
        self.cause == Cause::Asked && self.order.is_none() && self.incomplete.is_none()
    }

    pub fn is_order(&self) -> bool {
        self.order.is_some()
    }

    pub(super) fn is_consent(&self) -> bool {
        self.is_consent
    }

    pub(super) fn incomplete(&self) -> Option<(StepId, Gap)> {
        self.incomplete
    }

    /// Returns the cause, and the digest of the order if that is not approved.
    pub(super) fn weigh(&self, pass: &Pass, at: Option<StepId>) -> Result<(Cause, Option<String>), Halt> {
        match &self.order {
            Some(question @ Question::IsApproved { digest, .. })
                if self.cause != Cause::Drift
                    && !pass.rule.approved.contains(digest)
                    && !pass.answer(at, question.clone(), Verb::Get, false)? =>
            {
                Ok((Cause::Order, Some(digest.clone())))
            }
            _ => Ok((self.cause, None)),
        }
    }
}

/// A call's readers may go on without some of its answer, whose absence then means nothing.
fn incomplete(pass: &Pass, basis: &Basis, trail: &Trail) -> Option<(StepId, Gap)> {
    let is_call = |at: &StepId| trail.sources.contains(at) && pass.rule.steps[*at].section == Section::Calls;
    let calls = || basis.sources.keys().copied().filter(is_call);
    let has_more = |at: &StepId| {
        let mut replies = pass.facts.replies.iter().filter(|(id, _)| id.step == *at);
        replies.any(|(_, reply)| matches!(reply, Reply::Succeeded(result) if result["incomplete"] == true))
    };
    let has_failed = |at: &StepId| {
        pass.progress.slots[*at].cached.get().is_some_and(|settled| settled.state == State::Failed)
    };
    let unread = calls().find(has_more).map(|at| (at, Gap::UnreadPages));
    unread.or_else(|| Some((calls().find(has_failed)?, Gap::FailedElements)))
}
