//! Tells what a rule has to do with a parent, from the parent alone.

use std::sync::Arc;

use crate::expr::{Stop, Test};
use crate::object::hold::Hold;
use crate::object::{Object, tracking};
use crate::rule::{Constants, Rule};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Eligibility {
    Ignored,
    Paused,
    Live,
    /// `parent.when` cannot be evaluated, so the parent fails and nothing else is done.
    Undecided,
    /// It no longer matches, and the rule has something to take back.
    Unmatched,
    Deleting {
        matching: bool,
    },
}

/// Tells what a rule has to do with a parent, from the parent alone.
pub fn eligibility(rule: &Rule, parent: &Object) -> Eligibility {
    let verdict = matches(rule, parent);
    let matching = verdict == Match::Yes;
    // A named finalizer may be another controller's too, so it is ours only on a parent that matches.
    let is_ours = |name: &str| rule.owns_finalizer(name) || matching && name == rule.finalizer_name();
    let has = |is_wanted: &dyn Fn(&str) -> bool| parent.finalizers().any(is_wanted);
    let eligibility = match parent.is_deleting() {
        true if verdict.is_failure() && has(&|name| rule.owns_finalizer(name)) => {
            Eligibility::Deleting { matching: true }
        }
        is_deleting
            if verdict.is_failure() && (!is_deleting || has(&|name| name == rule.finalizer_name())) =>
        {
            Eligibility::Undecided
        }
        false if matching => Eligibility::Live,
        false if is_to_clean_up(rule, parent) => Eligibility::Unmatched,
        false
            if parent.label(tracking::HELD).is_some_and(|name| rule.is_named(name))
                && Hold::of(parent).is_some_and(|hold| hold.by.is_some()) =>
        {
            Eligibility::Unmatched
        }
        true if has(&is_ours) => Eligibility::Deleting { matching },
        _ => return Eligibility::Ignored,
    };
    if is_paused(rule, parent) { Eligibility::Paused } else { eligibility }
}

#[derive(PartialEq, Eq)]
pub enum Match {
    Yes,
    No,
    /// `parent.when` is false because it could not make sense of a value.
    Misread,
    Failed(String),
}

impl Match {
    fn is_failure(&self) -> bool {
        matches!(self, Self::Failed(_))
    }
}

pub fn matches(rule: &Rule, parent: &Object) -> Match {
    if rule.parent.selector.matches(|key| parent.label(key)) { test(rule, parent) } else { Match::No }
}

fn test(rule: &Rule, parent: &Object) -> Match {
    let scope = Constants::new(&rule.params, parent.value());
    match rule.parent.when.as_ref().map_or(Ok(true), |when| when.eval(&scope)) {
        Ok(true) => Match::Yes,
        Ok(false) if scope.has_misread.get() => Match::Misread,
        Ok(false) => Match::No,
        Err(Stop::Error(message) | Stop::Missing(message)) => Match::Failed(message),
        Err(Stop::Blocked) => Match::Failed("it reads more than the parent and the params".into()),
    }
}

/// Tells whether a rule needs to see a parent that its selector matches, and that holds none of its own marks.
pub fn may_concern(rule: &Rule, parent: &Arc<Object>) -> bool {
    is_to_clean_up(rule, parent)
        || !matches!(test(rule, &rule.with_defaults(parent)), Match::No | Match::Misread)
}

/// Under a named finalizer this holds for other controllers' parents too, and only the children tell them apart.
pub fn is_to_clean_up(rule: &Rule, parent: &Object) -> bool {
    rule.parent.cleans_up_on_unmatch
        && parent.finalizers().any(|name| rule.owns_finalizer(name) || name == rule.finalizer_name())
}

/// Tells whether a parent has stopped matching under `onUnmatch: delete`, with no finalizer to keep it in sight.
pub fn has_slipped_away(rule: &Rule, parent: &Object) -> bool {
    rule.parent.cleans_up_on_unmatch
        && !parent.is_deleting()
        && eligibility(rule, parent) == Eligibility::Ignored
        && !is_paused(rule, parent)
}

/// A test that cannot be evaluated pauses the parent, since its author may have meant that.
fn is_paused(rule: &Rule, parent: &Object) -> bool {
    let holds = |test: &Test| test.eval(&Constants::new(&rule.params, parent.value())).unwrap_or(true);
    rule.parent.pausable && parent.annotation(tracking::PAUSED_ANNOTATION) == Some("true")
        || rule.parent.pause_when.as_ref().is_some_and(holds)
}
