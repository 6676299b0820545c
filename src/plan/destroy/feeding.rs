//! A template that sets what another rule's standing order reads, such as a janitor's time to live, is an order too.
//!
//! A typo there would make each new child due, and no edit of an existing child would show it.

use serde_json::Value;

use super::writers;
use crate::object::Kind;
use crate::object::rule_record::FEEDS;
use crate::object::stamp::Unasked;
use crate::plan::pass::{Halt, Pass};
use crate::plan::scope::StepScope;
use crate::plan::{Peers, Question, Verb};
use crate::rule::basis::{self, Basis};
use crate::rule::{Rule, StepId};

pub struct Feed {
    pub name: String,
    pub basis: Basis,
    pub kind: Kind,
}

fn feed(rule: &Rule, at: StepId, reader: &Rule) -> Option<Feed> {
    let paths: Vec<_> =
        reader.orders().flat_map(|order| &order.basis.parent_paths).map(Vec::as_slice).collect();
    let (step, basis) = (&rule.steps[at], basis::of_fields(rule, at, &paths)?);
    Some(Feed { name: format!("{}{FEEDS}{}", step.id, reader.name), basis, kind: step.kind()?.clone() })
}

pub fn feeds(rule: &Rule, peers: &Peers) -> Vec<Feed> {
    let children = rule.steps.ids().filter(|&at| rule.steps[at].section == crate::rule::Section::Children);
    let readers = |at: StepId| rule.steps[at].kind().into_iter().flat_map(|kind| peers.with_parents_of(kind));
    children.flat_map(|at| readers(at).filter_map(move |reader| feed(rule, at, reader))).collect()
}

/// Returns what a child that is created now must list, so that no order takes its fields for proof.
pub fn unasked_at_birth(
    pass: &Pass,
    scope: &StepScope,
    at: StepId,
    manifest: &Value,
) -> Result<Unasked, Halt> {
    let (child, mut unasked) = (manifest.clone().into(), Unasked::new());
    for Feed { name, basis, .. } in
        pass.facts.peers.of(&child).filter_map(|reader| feed(pass.rule, at, reader))
    {
        let digest = pass.facts.books.digest(&basis);
        let question = Question::IsApproved { name, digest: digest.clone(), is_newer: true };
        let is_approved = pass.rule.approved.contains(&digest)
            || match pass.answer(Some(at), question, Verb::Get, false) {
                Err(Halt::Pending) => return Err(Halt::Pending),
                answer => answer.unwrap_or(false),
            };
        if !is_approved {
            return Ok(writers::all_of("rule", &child));
        } else if scope.trail().has_read_any(&basis) {
            unasked = writers::all_of("answer", &child);
        }
    }
    Ok(unasked)
}
