//! Tells what a rule has to do with a parent, from the parent alone.

use std::sync::Arc;

use crate::object::hold::Hold;
use crate::object::{Object, tracking};
use crate::rule::{Constants, Rule};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Eligibility {
    Ignored,
    Paused,
    Live,
    /// It no longer matches, and the rule has something to take back.
    Unmatched,
    Deleting {
        matching: bool,
    },
}

/// Tells what a rule has to do with a parent, from the parent alone.
pub fn eligibility(rule: &Rule, parent: &Object) -> Eligibility {
    let matching = rule.parent.selector.matches(|key| parent.label(key)) && passes_test(rule, parent);
    // A named finalizer may be another controller's too, so it is ours only on a parent that matches.
    let is_ours = |name: &str| rule.owns_finalizer(name) || matching && name == rule.finalizer_name();
    let eligibility = match parent.is_deleting() {
        false if matching => Eligibility::Live,
        false if is_to_clean_up(rule, parent) => Eligibility::Unmatched,
        false
            if parent.label(tracking::HELD).is_some_and(|name| rule.is_named(name))
                && Hold::of(parent).is_some_and(|hold| hold.by.is_some()) =>
        {
            Eligibility::Unmatched
        }
        true if parent.finalizers().any(is_ours) => Eligibility::Deleting { matching },
        _ => return Eligibility::Ignored,
    };
    if rule.parent.pausable && parent.annotation(tracking::PAUSED_ANNOTATION) == Some("true") {
        Eligibility::Paused
    } else {
        eligibility
    }
}

fn passes_test(rule: &Rule, parent: &Object) -> bool {
    let scope = Constants::new(&rule.params, parent.value());
    rule.parent.when.as_ref().is_none_or(|when| when.eval(&scope).unwrap_or(false))
}

/// Tells whether a rule needs to see a parent that its selector matches, and that holds none of its own marks.
pub fn may_concern(rule: &Rule, parent: &Arc<Object>) -> bool {
    is_to_clean_up(rule, parent) || passes_test(rule, &rule.with_defaults(parent))
}

/// Under a named finalizer this holds for other controllers' parents too, and only the children tell them apart.
pub fn is_to_clean_up(rule: &Rule, parent: &Object) -> bool {
    rule.parent.cleans_up_on_unmatch
        && parent.finalizers().any(|name| rule.owns_finalizer(name) || name == rule.finalizer_name())
}
