//! The guard rules on all that cannot be undone: deleting an object, recreating a child, and a write that drops or
//! replaces a drawn value, which is a value that `random` or another generator made under `$once`.
//!
//! # Data model
//!
//! | Type       | What it says                                                  | Where it comes from              |
//! |------------|---------------------------------------------------------------|----------------------------------|
//! | [`Act`]    | What would be done to the child                               | The caller                       |
//! | [`Cause`]  | What has changed since the child was last wanted as it is     | [Its stamps](crate::plan::destroy::cause)       |
//! | [`Worth`]  | What would be lost with the child                             | Its kind, provenance and step    |
//! | [`Case`]   | The cause and worth, and any consent, hold or approval        | The rule and the child's marks   |
//! | [`Ruling`] | Whether the act goes, is counted, is held or is only reported | [`rule_on`], a pure function     |
//! | [`Hold`]   | That an act waits for a person                                | An annotation on the child       |
//!
//! | Cause        | Holds data | Custom kind | Any other                 |
//! |--------------|------------|-------------|---------------------------|
//! | Parent       | goes       | goes        | goes                      |
//! | Answer       | held       | goes        | goes                      |
//! | Rule         | held       | held        | counted against the limit |
//! | Unknown      | held       | held        | goes                      |
//! | Drift        | reported   | reported    | reported                  |
//!
//! A written `maxReloadDeletions` makes all of the third row counted. `retired`, `replaceWhen` and the parent's
//! deletion ask for the act in so many words, and do not come here.
//!
//! # Invariants
//!
//! - A ruling rests on the rule, the facts and the child's own marks, and on no memory of the process. So it is
//!   the same after a crash, in another process and in every tool. Only [a delete](crate::plan::delete) can be more
//!   lenient with what the process remembers.
//! - Nothing goes and nothing is held until a fresh read has confirmed the parent.
//! - A counted act goes only once the backend has charged it to the rule's version, once for each UID.
//! - A hold is stored on the child before it is reported, and keeps its first cause. It ends when the child is
//!   wanted as it is again, when somebody approves it, or when the rule is given another limit.
//! - A hold or an approval names one UID, so it does not apply to a copy of the child.
//! - Drift destroys nothing, even with an approval.

use std::sync::Arc;

use serde_json::json;

use crate::object::hold::{Act, Cause, Hold};
use crate::object::patch::Record;
use crate::object::provenance::Provenance;
use crate::object::{Kind, Object, ObjectKey, tracking};
use crate::plan::destroy::confirm;
use crate::plan::pass::{Halt, Pass};
use crate::plan::steps::child::terminating;
use crate::plan::{Effect, Failure, HELD, Operation, Purpose, Question, Verb};
use crate::rule::{Child, StepId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Worth {
    Data,
    /// krule cannot know what its controller destroys with it.
    Custom,
    Other,
}

#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub cause: Cause,
    pub worth: Worth,
    /// The rule has a written `maxReloadDeletions`, and it is not the one that the child was held under.
    pub has_consent: bool,
    pub is_held: bool,
    pub is_approved: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ruling {
    Go,
    /// It goes while the rule's version is within its limit, and is held after that.
    Count,
    Hold,
    Report,
}

pub fn rule_on(case: Case) -> Ruling {
    match (case.cause, case.worth) {
        (Cause::Drift, _) => Ruling::Report,
        _ if case.is_approved => Ruling::Go,
        (Cause::Parent, _)
        | (Cause::Answer, Worth::Custom)
        | (Cause::Answer | Cause::Unknown, Worth::Other) => Ruling::Go,
        (Cause::Rule, _) if case.has_consent => Ruling::Count,
        // A held child is not counted, or each later edit, whatever it changed, would let ten more go.
        (Cause::Rule, Worth::Other) if !case.is_held => Ruling::Count,
        (Cause::Answer | Cause::Rule | Cause::Unknown, _) => Ruling::Hold,
    }
}

pub fn is_data_kind(kind: &Kind) -> bool {
    ["PersistentVolumeClaim", "PersistentVolume", "Namespace"].iter().any(|name| kind.is("", name))
        || kind.is("apiextensions.k8s.io", "CustomResourceDefinition")
}

/// Tells whether the step's children are expected to hold data.
pub fn makes_data(child: &Child) -> bool {
    child.protect.unwrap_or_else(|| is_data_kind(&child.place.kind) || child.template.draws())
}

/// An edit that takes `protect` or a draw out of the step does not change what its children hold.
pub fn worth(protect: Option<bool>, draws: bool, object: &Object, act: Act) -> Worth {
    let holds_data = || {
        let is_marked = |provenance: Provenance| provenance.protect || !provenance.drawn.is_empty();
        act == Act::DropValue
            || is_data_kind(&object.kind())
            || Provenance::of(object).map_or(draws, is_marked)
            || Record::all(object).iter().any(|record| !record.drawn.is_empty())
    };
    match protect {
        Some(false) => Worth::Other,
        Some(true) => Worth::Data,
        None if holds_data() => Worth::Data,
        None if object.kind().is_custom() => Worth::Custom,
        None => Worth::Other,
    }
}

/// Rules on an act of the step at `at`, and stores the hold if there is one. It never answers `Count`.
pub fn guard(
    pass: &Pass,
    at: StepId,
    child: &Child,
    object: &Arc<Object>,
    act: Act,
    cause: Cause,
) -> Result<Ruling, Halt> {
    guard_object(
        pass,
        Some(at),
        object,
        act,
        cause,
        worth(child.protect, child.template.draws(), object, act),
        None,
    )
}

/// Does the same for any object. For one that is not a child, `by` is its [holder](Self::holder).
pub fn guard_object(
    pass: &Pass,
    at: Option<StepId>,
    object: &Arc<Object>,
    act: Act,
    cause: Cause,
    worth: Worth,
    by: Option<String>,
) -> Result<Ruling, Halt> {
    let (any, limit) = (Hold::of(object), pass.rule.max_reload_deletions);
    let stored = any.as_ref().filter(|hold| hold.by.is_some() == by.is_some());
    let ruling = (pass.facts.guard)(Case {
        cause,
        worth,
        has_consent: limit.is_some() && stored.is_none_or(|hold| hold.limit != limit),
        is_held: stored.is_some(),
        is_approved: Hold::is_approved(object, act),
    });
    if ruling == Ruling::Report {
        return Ok(ruling);
    }
    confirm::confirm_parent(pass, at)?;
    // Another step may yet claim an object that this one has given up.
    let deferred = act == Act::Delete;
    if ruling == Ruling::Go || ruling == Ruling::Count && may_destroy(pass, at, object, deferred)? {
        return Ok(Ruling::Go);
    }
    let hold = Hold { uid: object.uid().into(), act, cause, limit, by };
    pass.progress.guard.holds.borrow_mut().insert(object.key(), (at, hold.clone()));
    // An object has room for one hold, and two holders must not fight over that.
    let is_taken = any.as_ref().is_some_and(|other| other.by != hold.by);
    if !is_taken && (stored != Some(&hold) || object.label(tracking::HELD) != Some(&pass.rule.name)) {
        if let (Some(at), None) = (at, &hold.by) {
            terminating::stop_if_terminating(pass, at, &object.key())?;
        }
        let marks = json!({
            "labels": {tracking::HELD: pass.rule.name},
            "annotations": {tracking::HELD: hold.to_json()},
        });
        pass.write(at, object, Operation::Patch(Purpose::Hold, json!({"metadata": marks})), deferred)?;
    }
    Ok(Ruling::Hold)
}

fn may_destroy(pass: &Pass, at: Option<StepId>, object: &Object, deferred: bool) -> Result<bool, Halt> {
    let question = Question::MayDestroy { key: object.key(), uid: object.uid().into() };
    match pass.facts.answers.get(&question) {
        Some(answer) => Ok(answer.clone().map_err(|error| Failure::api(Verb::Delete, &error))?),
        None => Err(pass.schedule(at, Effect::Ask(question), deferred).into()),
    }
}

/// Lists each hold of this pass, with its step.
pub fn holds(pass: &Pass) -> Vec<(Option<StepId>, ObjectKey, Hold)> {
    let holds = pass.progress.guard.holds.borrow();
    let current = holds.iter().filter(|(key, (_, hold))| {
        hold.act != Act::Delete || !crate::plan::steps::child::is_claimed(pass, key)
    });
    let mut holds: Vec<_> = current.map(|(key, (at, hold))| (*at, key.clone(), hold.clone())).collect();
    holds.sort_by_key(|(at, ..)| *at);
    holds
}

/// Returns one failure for each step that has holds. The step keeps its state, so that those after it go on.
pub fn hold_failures(pass: &Pass) -> Vec<Failure> {
    let report = |holds: &[(Option<StepId>, ObjectKey, Hold)]| {
        let ((at, key, hold), others) = holds.split_first()?;
        let more = if others.is_empty() { String::new() } else { format!(", with {} more", others.len()) };
        let name = &pass.rule.name;
        let message =
            format!("{key} is held{more}: {hold}. Undo the change, or let it go with `krule approve {name}`");
        let verb = if hold.act == Act::Delete { Verb::Delete } else { Verb::Update };
        Some(
            pass.charge(
                at.map_or("patches", |at| &pass.rule.steps[at].id),
                Failure::new(verb, HELD, message),
            ),
        )
    };
    holds(pass).chunk_by(|one, other| one.0 == other.0).filter_map(report).collect()
}

#[cfg(test)]
mod tests {
    use super::Ruling::*;
    use super::*;

    #[test]
    fn the_table_is_as_documented() {
        let plain = Case {
            cause: Cause::Parent,
            worth: Worth::Data,
            has_consent: false,
            is_held: false,
            is_approved: false,
        };
        let (consented, approved) =
            (Case { has_consent: true, ..plain }, Case { is_approved: true, ..plain });
        for (case, cause, expected) in [
            (plain, Cause::Parent, [Go, Go, Go]),
            (plain, Cause::Answer, [Hold, Go, Go]),
            (plain, Cause::Rule, [Hold, Hold, Count]),
            (plain, Cause::Unknown, [Hold, Hold, Go]),
            (plain, Cause::Drift, [Report, Report, Report]),
            (Case { is_held: true, ..plain }, Cause::Rule, [Hold, Hold, Hold]),
            (consented, Cause::Rule, [Count, Count, Count]),
            (consented, Cause::Answer, [Hold, Go, Go]),
            (consented, Cause::Unknown, [Hold, Hold, Go]),
            (approved, Cause::Rule, [Go, Go, Go]),
            (approved, Cause::Answer, [Go, Go, Go]),
            (approved, Cause::Drift, [Report, Report, Report]),
        ] {
            let rulings = [Worth::Data, Worth::Custom, Worth::Other]
                .map(|worth| rule_on(Case { cause, worth, ..case }));
            assert_eq!(rulings, expected, "{cause:?} {case:?}");
        }
    }

    #[test]
    fn a_kind_is_custom_unless_kubernetes_itself_serves_its_group() {
        for (api_version, expected) in [
            ("v1", false),
            ("apps/v1", false),
            ("networking.k8s.io/v1", false),
            ("rbac.authorization.k8s.io/v1", false),
            ("snapshot.storage.k8s.io/v1", true),
            ("gateway.networking.k8s.io/v1", true),
            ("cert-manager.io/v1", true),
        ] {
            assert_eq!(Kind::new(api_version, "Thing").is_custom(), expected, "{api_version}");
        }
    }
}
