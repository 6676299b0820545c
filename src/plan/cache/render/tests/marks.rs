//! What reaches a child without passing through its template.

use super::*;
use crate::driver::backend::memory::Outside;
use crate::object::{ApiError, ErrorClass};
use crate::plan::{Call, Reply, Verb};
use crate::rule::Step;

/// The rule, with a param that is `before` and one more key in the child's step.
fn with_param(before: &str, key: &str) -> String {
    RULE.replace("{size: param-1}", &format!("{{size: param-1, it: {before}}}"))
        .replace("    child:\n", &format!("    child:\n      {key}\n"))
}

#[test]
fn owner_references_follow_a_param_that_sets_the_parents_version() {
    for key in ["update: true", "update: false"] {
        let rule = with_param("a.b/v1", key).replace("{apiVersion: a.b/v1,", "{apiVersion: '{{params.it}}',");
        let mut case = Fixture::settled(&rule, "x");
        case.text = case.text.replace("it: a.b/v1", "it: a.b/v2");
        // A real server gives the same object at either version.
        let mut parent = case.world.server.get(&super::key("a.b/v1", "A", "parent")).unwrap().value().clone();
        parent["apiVersion"] = "a.b/v2".into();
        case.world.pass(&case.rule(), Arc::new(parent.into()), &Script::default());
        let child = case.child("child");
        assert!(child.contains("a.b/v2") && !child.contains("a.b/v1"), "{key}: {child}");
    }
}

#[test]
fn a_param_that_sets_protect_reaches_the_provenance() {
    let mut case = Fixture::settled(&with_param("false", "protect: '{{params.it}}'"), "x");
    case.pass_after(&Change::Rule("it: false", "it: true"));
    assert!(case.child("child").contains("protect"), "{}", case.child("child"));
}

#[test]
fn a_param_that_turns_update_on_brings_the_child_up_to_date() {
    let mut case =
        Fixture::settled(&with_param("false", "update: '{{params.it}}'"), "'{{parent.spec.other}}'");
    case.pass_after(&Change::Spec(json!({"other": "fresh"})));
    assert!(!case.child("child").contains("fresh"));
    case.pass_after(&Change::Rule("it: false", "it: true"));
    assert!(case.child("child").contains("fresh"), "{}", case.child("child"));
}

struct NoSentinels;

impl Outside for NoSentinels {
    fn reply(&self, _: &Step, _: &Call) -> Reply {
        Reply::Withheld
    }

    fn admit(&self, _: Option<Verb>, kind: &Kind, _: Option<&str>) -> Result<(), ApiError> {
        match kind.name() {
            "ControllerRevision" => Err(ApiError::new(ErrorClass::Forbidden, "no role allows it")),
            _ => Ok(()),
        }
    }
}

#[test]
fn a_sentinel_that_was_forbidden_is_made_once_it_is_allowed() {
    let mut case = Fixture::settled(RULE, "x");
    case.text = case.text.replace("{name: child,", "{name: child, namespace: elsewhere,");
    let rule = case.rule();
    case.world.settle(&[rule], &NoSentinels).unwrap();
    let kind = Kind::new("apps/v1", "ControllerRevision");
    assert_eq!(case.world.server.of_kind(&kind).count(), 0);
    case.pass_after(&Change::Time);
    assert_eq!(case.world.server.of_kind(&kind).count(), 1);
}
