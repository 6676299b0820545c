//! Keeps a pass from writing a change that no roll-out has let reach this parent.
//!
//! Each child and patch has a [mark](VersionMark) of the version that last wrote it. If that has the same step as the running
//! version, any difference comes from the parent, a lookup or a call, and is written at once. So it is if a roll-out has let the
//! running version in since the mark was made. Any other write is *withheld*, and reported so that it can be staged.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;

use super::pass::Pass;
use crate::object::provenance::Provenance;
use crate::object::version_mark::VersionMark;
use crate::object::{Object, ObjectKey, Readiness, hash_of};
use crate::rule::StepId;

/// Where a pass stands in its rule's roll-outs. A preview has none, and so marks nothing and withholds nothing.
#[derive(Clone)]
pub struct Staging {
    /// What the pass writes gets this mark.
    pub mark: VersionMark,
    /// This is the time in the stable version's mark.
    pub stable_since: i64,
    /// The version has been proved good, so what it adds will not be taken back.
    pub is_stable: bool,
    /// The parent is going back from these versions.
    pub abandoned: Vec<VersionMark>,
    /// There is none for a parent that is known to run this version.
    pub gate: Option<Gate>,
}

#[derive(Clone, Default)]
pub struct Gate {
    /// A roll-out has let this version reach the parent, at the time in [`Staging::mark`].
    pub is_open: bool,
    /// These steps could not run on any parent during that roll-out.
    pub untried: BTreeSet<String>,
    /// These of them are known to differ from the version before, so their new children wait too.
    pub hidden: BTreeSet<String>,
    /// The rule has served this parent before, even if it has no children.
    pub is_established: bool,
}

/// A write that waits for a roll-out.
#[derive(Clone)]
pub struct Withheld {
    pub step: Option<StepId>,
    pub key: ObjectKey,
    pub live: Option<Arc<Object>>,
}

/// What the gate has worked out in this pass.
#[derive(Clone, Default)]
pub struct Withholding {
    withheld: RefCell<BTreeMap<(ObjectKey, Option<StepId>), Withheld>>,
    may_add: OnceCell<bool>,
}

impl Staging {
    /// Tells whether this step may change an object with that mark.
    pub fn may_change(&self, step: &str, mark: Option<&VersionMark>, now: Timestamp) -> bool {
        let Some(gate) = &self.gate else { return true };
        let is_older =
            |mark: &VersionMark| !mark.is_later_than(self.mark.since, now) || self.is_abandoned(mark);
        self.is_own(mark) || gate.is_open && !gate.untried.contains(step) && mark.is_none_or(is_older)
    }

    /// Tells whether a parent whose children have these marks may get a further child, which has no mark to go by.
    pub fn may_add(&self, marks: &[Option<VersionMark>], now: Timestamp) -> bool {
        match &self.gate {
            Some(gate) if gate.is_open => marks.iter().all(|mark| self.may_change("", mark.as_ref(), now)),
            Some(gate) if marks.is_empty() => !gate.is_established,
            Some(_) => marks.iter().any(|mark| self.is_own(mark.as_ref())),
            None => true,
        }
    }

    pub fn is_abandoned(&self, mark: &VersionMark) -> bool {
        self.abandoned.iter().any(|other| other.includes(mark))
    }

    fn is_own(&self, mark: Option<&VersionMark>) -> bool {
        mark.is_some_and(|mark| mark.version == self.mark.version)
    }

    /// Returns the mark for a write. One that the version has not caused keeps the mark, which may be evidence of a halt.
    /// An object that was unhealthy already says nothing about the change, unless this roll-out had made it so.
    pub fn mark_for(&self, is_healthy: impl FnOnce() -> bool, earlier: Option<&VersionMark>) -> VersionMark {
        if let Some(earlier) = earlier.filter(|_| self.is_own(earlier)) {
            return earlier.clone();
        }
        let was_watched = earlier.is_some_and(|earlier| earlier.watched && earlier.since > self.stable_since);
        VersionMark { watched: self.mark.watched && (was_watched || is_healthy()), ..self.mark.clone() }
    }
}

/// A parent that is being deleted waits for nothing.
fn gated<'a>(pass: &Pass<'a>) -> Option<&'a Staging> {
    pass.facts.staging.as_ref().filter(|staging| staging.gate.is_some() && !pass.is_deleting())
}

pub fn may_change(pass: &Pass, at: Option<StepId>, mark: impl FnOnce() -> Option<VersionMark>) -> bool {
    gated(pass).is_none_or(|staging| {
        let (step, mark) = (at.map_or("", |at| &pass.rule.steps[at].id), mark());
        staging.may_change(step, mark.as_ref(), pass.facts.now)
            || at.zip(mark).is_some_and(|(at, mark)| is_of_step(&mark, &version_of_step(pass, at)))
    })
}

fn version_of_step(pass: &Pass, at: StepId) -> String {
    pass.facts.books.version_of_step(pass.rule, &pass.rule.steps[at])
}

fn is_of_step(mark: &VersionMark, step: &str) -> bool {
    !step.is_empty() && mark.step == step
}

/// Rules on a write to an object that has no mark: a child's creation, or a delete.
pub fn may_add(pass: &Pass) -> bool {
    let by_children = |staging: &Staging| {
        let children = pass.facts.children.values().flatten().flat_map(BTreeMap::values);
        staging.may_add(&children.map(|child| mark_of(child)).collect::<Vec<_>>(), pass.facts.now)
    };
    gated(pass).is_none_or(|staging| *pass.progress.gate.may_add.get_or_init(|| by_children(staging)))
}

/// A child that has vanished is made again even for a parent that waits, since there is nothing left to spare.
pub fn may_create(pass: &Pass, at: StepId, key: &ObjectKey) -> bool {
    let has_vanished = || {
        pass.facts.pass_cache.present.contains(hash_of(key))
            || pass.written(key, super::WriteKind::Remove).is_some()
    };
    let is_hidden = |staging: &Staging| {
        staging.gate.iter().any(|gate| gate.hidden.contains(&pass.rule.steps[at].id))
            && pass.facts.children.values().flatten().any(|children| !children.is_empty())
    };
    let is_allowed = may_add(pass) && !gated(pass).is_some_and(is_hidden) || has_vanished();
    if is_allowed {
        note_present(pass, key);
    }
    is_allowed
}

pub fn note_present(pass: &Pass, key: &ObjectKey) {
    if gated(pass).is_some() {
        pass.progress.cache.next().present.insert(hash_of(key));
    }
}

pub fn withhold(pass: &Pass, step: Option<StepId>, key: &ObjectKey, live: Option<&Arc<Object>>) {
    let withheld = Withheld { step, key: key.clone(), live: live.cloned() };
    pass.progress.gate.withheld.borrow_mut().insert((key.clone(), step), withheld);
}

pub fn withheld(pass: &Pass) -> Vec<Withheld> {
    pass.progress.gate.withheld.borrow().values().cloned().collect()
}

pub fn mark_of(child: &Object) -> Option<VersionMark> {
    Provenance::of(child)?.written_by
}

/// Returns the mark for a write to this object, which has had the `earlier` one.
pub fn next_mark(
    pass: &Pass,
    at: StepId,
    live: Option<&Object>,
    earlier: Option<VersionMark>,
) -> Option<VersionMark> {
    let is_healthy =
        || live.is_none_or(|live| matches!(live.readiness(), Readiness::Ready | Readiness::Silent));
    let Some(staging) = &pass.facts.staging else { return earlier };
    let step = version_of_step(pass, at);
    match earlier {
        Some(earlier) if is_of_step(&earlier, &step) => Some(earlier),
        earlier => Some(VersionMark { step, ..staging.mark_for(is_healthy, earlier.as_ref()) }),
    }
}

/// Returns the mark for a child that this pass creates or adopts.
pub fn added_by(pass: &Pass) -> Option<VersionMark> {
    let staging = pass.facts.staging.as_ref().filter(|staging| !staging.is_stable)?;
    Some(VersionMark { watched: false, ..staging.mark.clone() })
}

/// Tells whether a version that the parent is going back from has added this child.
pub fn is_taken_back(pass: &Pass, child: &Object) -> bool {
    let staging = pass.facts.staging.as_ref().filter(|staging| !staging.abandoned.is_empty());
    let added_by = staging.and_then(|_| Provenance::of(child)?.added_by);
    staging.zip(added_by).is_some_and(|(staging, mark)| staging.is_abandoned(&mark))
}
