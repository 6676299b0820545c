//! Checks the references between steps, and works out what follows from them: which checks guard
//! which steps, and which namespaces the rule's author chose.

use std::collections::BTreeSet;

use super::reader::Reader;
use super::{PerStep, Place, Reach, Rule, Section, Step, StepId, StepKind};
use crate::expr::{Path, Root, Segment, Test, Tree};

/// Steps are evaluated by recursion, so the length of a chain bounds the stack.
pub const MAX_CHAIN: usize = 64;

pub fn link(reader: &mut Reader, rule: &mut Rule) {
    check_names(reader, rule);
    add_guards(rule);
    if let Some(reached) = reachable(reader, rule) {
        settle_reach(reader, rule, &reached);
        check_keep_while(reader, rule, &reached);
        order_deletion(rule, &reached);
        mark_rehearsed(rule, &reached);
        super::basis::link(rule, &reader.budget);
        super::exposure::check_status_fields(reader, rule);
    }
}

impl Rule {
    /// Returns the steps that this one reads, names in `after`, or is guarded by.
    pub fn dependencies(&self, step: &Step) -> BTreeSet<StepId> {
        let read = self.reads_of(step, |_| true).filter_map(|path| self.step_of(path));
        read.chain(step.after.iter().chain(&step.guards).copied()).collect()
    }
}

fn check_names(reader: &mut Reader, rule: &Rule) {
    for path in rule.reads() {
        if let (Some(section), Some(name), None) = (path.root.section(), path.step(), rule.step_of(path)) {
            let known =
                rule.steps.iter().filter(|step| step.section == section).map(|step| step.name.as_str());
            reader.unknown(path.span, &format!("step in `{}`:", section.key()), name, known);
        } else if let (Root::Params, Some(Segment::Key(name))) = (&path.root, path.segments.first())
            && rule.params.get(name).is_none()
        {
            let known =
                rule.params.as_object().into_iter().flat_map(|params| params.keys().map(String::as_str));
            reader.unknown(path.span, "param", name, known);
        }
    }
}

/// Returns, for each step, all that it depends on, directly or not. It reports a cycle or a chain that is too
/// long.
fn reachable(reader: &mut Reader, rule: &Rule) -> Option<PerStep<BTreeSet<StepId>>> {
    let edges = rule.steps.map(|step| rule.dependencies(step));
    let mut reached: PerStep<Option<BTreeSet<StepId>>> = edges.map(|_| None);
    for _ in 0..MAX_CHAIN {
        let next: Vec<(StepId, &BTreeSet<StepId>)> = edges
            .entries()
            .filter(|(at, direct)| reached[*at].is_none() && direct.iter().all(|&to| reached[to].is_some()))
            .collect();
        for (at, direct) in next {
            let indirect = direct.iter().flat_map(|&to| reached[to].iter().flatten());
            reached[at] = Some(direct.iter().chain(indirect).copied().collect());
        }
    }
    let Some(mut at) = reached.ids().find(|&at| reached[at].is_none()) else {
        return reached.iter_mut().map(Option::take).collect();
    };
    let mut trail = Vec::new();
    while !trail.contains(&at) {
        trail.push(at);
        let Some(&to) = edges[at].iter().find(|&&to| reached[to].is_none()) else {
            let message = format!("this step ends a chain of more than {MAX_CHAIN} steps");
            reader.error(rule.steps[at].span, message, "make the steps depend less on each other");
            return None;
        };
        at = to;
    }
    let cycle: Vec<&str> = trail
        .iter()
        .skip_while(|&&step| step != at)
        .chain([&at])
        .map(|&step| rule.steps[step].id.as_str())
        .collect();
    reader.error(
        rule.steps[at].span,
        format!("steps form a cycle: {}", cycle.join(" -> ")),
        "remove one of these references",
    );
    None
}

/// A check that no step names guards every child, patch, delete and call that it does not itself wait for, be it
/// through another such check.
fn add_guards(rule: &mut Rule) {
    let named: BTreeSet<StepId> = rule.steps.iter().flat_map(|step| &step.after).copied().collect();
    let unnamed =
        rule.steps.ids().filter(|at| rule.steps[*at].section == Section::Checks && !named.contains(at));
    let unnamed: Vec<StepId> = unnamed.collect();
    let is_guarded = |step: &Step| !step.section.is_lazy() && step.section != Section::Checks;
    let direct = rule.steps.map(|step| rule.dependencies(step));
    let awaited: Vec<BTreeSet<StepId>> =
        unnamed.iter().map(|&check| closure(check, |at| direct[at].iter().copied())).collect();
    // One check waits for another when it waits for a step that the other would guard.
    let waits_for = |one: usize| {
        let (steps, awaited) = (&rule.steps, &awaited);
        (0..awaited.len())
            .filter(move |&other| awaited[one].difference(&awaited[other]).any(|&at| is_guarded(&steps[at])))
    };
    let exempt: Vec<BTreeSet<StepId>> = (0..unnamed.len())
        .map(|one| closure(one, waits_for).into_iter().flat_map(|other| awaited[other].clone()).collect())
        .collect();
    for (at, step) in rule.steps.ids().zip(rule.steps.iter_mut()).filter(|(_, step)| is_guarded(step)) {
        step.guards = unnamed
            .iter()
            .zip(&exempt)
            .filter(|(_, exempt)| !exempt.contains(&at))
            .map(|(&check, _)| check)
            .collect();
    }
}

/// `keepWhile` is also tested for a parent that no longer matches, for which no step may act.
fn check_keep_while(reader: &mut Reader, rule: &Rule, reached: &PerStep<BTreeSet<StepId>>) {
    for path in rule.children().flat_map(|(_, child)| &child.keep_while).flat_map(Test::reads) {
        let mut read = rule.step_of(path).into_iter().flat_map(|at| reached[at].iter().copied().chain([at]));
        if let Some(at) = read.find(|&at| !rule.steps[at].section.is_lazy()) {
            let message = format!("`keepWhile` cannot depend on {}", rule.steps[at].id);
            reader.error(path.span, message, "read only `parent`, `params`, `self`, vars and lookups here");
        }
    }
}

/// A template that keeps or reads live values would not come out the same without its live object.
fn mark_rehearsed(rule: &mut Rule, reached: &PerStep<BTreeSet<StepId>>) {
    let only_reads = rule.steps.map(|step| step.section.is_lazy() || step.section == Section::Checks);
    for (at, step) in rule.steps.ids().zip(rule.steps.iter_mut()) {
        if let StepKind::Child(child) = &mut step.action {
            child.is_rehearsed = reached[at].iter().all(|&other| only_reads[other])
                && !child.template.holds_once()
                && child.template.reads().iter().all(|path| path.root != Root::Subject);
        }
    }
}

/// With `finalizer.inOrder`, a child outlasts those that are listed before it, or else those that were made after it.
fn order_deletion(rule: &mut Rule, reached: &PerStep<BTreeSet<StepId>>) {
    let is_deleted = |at: &StepId| matches!(&rule.steps[*at].action, StepKind::Child(child) if !child.orphan);
    let children: Vec<StepId> =
        rule.steps.ids().filter(is_deleted).filter(|_| rule.deletes_in_order()).collect();
    let listed = rule.finalizer.as_ref().map_or_else(Vec::new, |finalizer| finalizer.order.clone());
    for at in &children {
        let first: Option<BTreeSet<_>> =
            listed.iter().position(|step| step == at).map(|end| listed[..end].iter().collect());
        let goes_first = |other: &StepId| {
            first.as_ref().map_or_else(|| reached[*other].contains(at), |first| first.contains(other))
        };
        if let StepKind::Child(child) = &mut rule.steps[*at].action {
            child.outlasts = children.iter().copied().filter(goes_first).collect();
        }
    }
}

pub(super) fn closure<T: Copy + Ord, I: Iterator<Item = T>>(start: T, next: impl Fn(T) -> I) -> BTreeSet<T> {
    let (mut seen, mut open) = (BTreeSet::from([start]), vec![start]);
    while let Some(at) = open.pop() {
        open.extend(next(at).filter(|&to| seen.insert(to)));
    }
    seen
}

fn settle_reach(reader: &mut Reader, rule: &mut Rule, reached: &PerStep<BTreeSet<StepId>>) {
    // A var's origin is the widest of its inputs', and a step reaches more than any step that it reads.
    let mut order: Vec<StepId> = rule.steps.ids().collect();
    order.sort_by_key(|&at| reached[at].len());
    let mut origins = rule.steps.map(|_| Origin::Derived);
    for at in order {
        if let StepKind::Var(tree) = &rule.steps[at].action {
            origins[at] = origin(rule, &origins, tree, None);
        }
    }
    let mut reach_of = |place: &Place, step: Option<&Step>| {
        let tree = place.namespace.as_ref().filter(|_| place.reach == Reach::Own)?;
        match origin(rule, &origins, tree, step) {
            Origin::Author => return Some(Reach::Fixed),
            Origin::OwnNamespace => {}
            Origin::Derived => reader.error(
                tree.span(),
                "whoever writes a parent could choose this namespace",
                "add `namespaces: [NAME, …]` to the step, or `namespaces: [\"*\"]` to allow any",
            ),
        }
        None
    };
    let steps = rule.steps.iter().filter_map(|step| Some((step.place()?, Some(step))));
    let cleaned =
        rule.finalizer.iter().flat_map(|finalizer| &finalizer.delete).map(|lookup| (&lookup.place, None));
    let found: Vec<Option<Reach>> = steps.chain(cleaned).map(|(place, step)| reach_of(place, step)).collect();

    let steps = rule.steps.iter_mut().filter_map(Step::place_mut);
    let cleaned =
        rule.finalizer.iter_mut().flat_map(|finalizer| &mut finalizer.delete).map(|lookup| &mut lookup.place);
    for (place, reach) in steps.chain(cleaned).zip(found) {
        if let Some(reach) = reach {
            place.reach = reach;
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Origin {
    Author,
    /// This is allowed without a list. The planner still checks that the result is the parent's namespace.
    OwnNamespace,
    Derived,
}

fn origin(rule: &Rule, vars: &PerStep<Origin>, tree: &Tree, step: Option<&Step>) -> Origin {
    let own = if rule.parent.kind.is("", "Namespace") { "name" } else { "namespace" };
    let of_path = |path: &Path| match (&path.root, path.segments.as_slice(), step) {
        (Root::Params, _, _) => Origin::Author,
        (Root::Parent, [Segment::Key(metadata), Segment::Key(field)], _)
            if metadata == "metadata" && field == own =>
        {
            Origin::OwnNamespace
        }
        (root, _, Some(Step { each: Some(each), item, .. })) if root == item || *root == Root::Index => {
            origin(rule, vars, each, None)
        }
        _ => rule.step_of(path).map_or(Origin::Derived, |at| vars[at]),
    };
    tree.reads().iter().map(of_path).max().unwrap_or(Origin::Author)
}
