//! Lists the expressions of a step, once.
//!
//! The dependency graph, the schema check, the stamps and the render cache each need some of a step's
//! expressions. The patterns here name every field, so a new field does not compile until it is listed or
//! passed over. Each user picks its expressions by a match on [`Part`] that has no catch-all arm, so a new part
//! does not compile until each of them has decided on it.

use super::once::Once;
use super::{Call, Check, Child, Delete, Lookup, Patch, Place, Rule, Step, StepKind, Target};
use crate::expr::{Path, Pitfalls, Test, Tree};

/// What an expression does in its step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    When,
    Each,
    Ready,
    /// This is a var's value, a check's test and texts, a call's arguments, a child's template or a patch's fields.
    Body,
    Name,
    Namespace,
    /// This is a lookup's `selector`, or a child's `owns`.
    Selector,
    /// This is a call's `tolerate`, a `replaceWhen` or a `keepWhile`.
    OutcomeTest,
    /// This is the rule's `labels`, `annotations` or `takeOver`, which go into every child.
    Metadata,
}

#[derive(Clone, Copy)]
pub enum Expression<'a> {
    Tree(&'a Tree),
    Test(&'a Test),
}

impl<'a> Expression<'a> {
    pub fn reads(self) -> &'a [Path] {
        match self {
            Self::Tree(tree) => tree.reads(),
            Self::Test(test) => test.reads(),
        }
    }

    /// Leaves out what is read under `$once`, which cannot change a live child.
    pub fn lasting_reads(self) -> Vec<&'a Path> {
        match self {
            Self::Tree(tree) => tree.lasting_reads().collect(),
            Self::Test(test) => test.reads().iter().collect(),
        }
    }

    pub fn pitfalls(self) -> &'a Pitfalls {
        match self {
            Self::Tree(tree) => tree.pitfalls(),
            Self::Test(test) => test.pitfalls(),
        }
    }
}

type Listed<'a> = (Part, Expression<'a>);

fn tree<'a>(part: Part, tree: impl Into<Option<&'a Tree>>) -> Option<Listed<'a>> {
    Some((part, Expression::Tree(tree.into()?)))
}

fn test<'a>(part: Part, test: impl Into<Option<&'a Test>>) -> Option<Listed<'a>> {
    Some((part, Expression::Test(test.into()?)))
}

impl Step {
    /// Lists the expressions that are written in this step. Stored stamps depend on their order.
    pub fn expressions(&self) -> impl Iterator<Item = Listed<'_>> {
        let Self {
            when,
            each,
            ready,
            action,
            section: _,
            name: _,
            id: _,
            span: _,
            digest: _,
            item: _,
            after: _,
            guards: _,
            during: _,
        } = self;
        let common = [test(Part::When, when), tree(Part::Each, each), test(Part::Ready, ready)];
        common.into_iter().chain(action.expressions()).flatten()
    }

    /// A child's name and namespace are compiled twice: by themselves, and as parts of its template.
    pub(super) fn repeats(&self, part: Part) -> bool {
        matches!(self.action, StepKind::Child(_)) && matches!(part, Part::Name | Part::Namespace)
    }
}

impl StepKind {
    fn expressions(&self) -> Vec<Option<Listed<'_>>> {
        match self {
            Self::Var(value) => vec![tree(Part::Body, value)],
            Self::Lookup(Lookup { place, name, selector, optional: _ }) => {
                vec![place.expression(), tree(Part::Name, name), tree(Part::Selector, selector)]
            }
            Self::Check(check) => {
                let Check { require, assertions, reason, message } = &**check;
                let trees = [reason, message, assertions].map(|each| tree(Part::Body, each));
                [test(Part::Body, require)].into_iter().chain(trees).collect()
            }
            Self::Call(Call { request, tolerate, once, timeout: _, partial: _, every: _, read_only: _ }) => {
                let own = [tree(Part::Body, &request.arguments), test(Part::OutcomeTest, tolerate)];
                own.into_iter().chain(once.iter().flat_map(|once| once.expressions())).collect()
            }
            Self::Child(child) => {
                let Child {
                    template,
                    owns,
                    replace_when,
                    keep_while,
                    place,
                    name,
                    adopt: _,
                    recreate: _,
                    orphan: _,
                    update: _,
                    drops_unknown_fields: _,
                    protect: _,
                    retains_claims_by_policy: _,
                    existence: _,
                    content: _,
                    replacement: _,
                    outlasts: _,
                    sets_owners: _,
                    is_rehearsed: _,
                } = &**child;
                vec![
                    tree(Part::Body, template),
                    tree(Part::Selector, owns),
                    test(Part::OutcomeTest, replace_when),
                    test(Part::OutcomeTest, keep_while),
                    place.expression(),
                    tree(Part::Name, name),
                ]
            }
            Self::Patch(patch) => {
                let Patch {
                    target,
                    fields,
                    replace_when,
                    force: _,
                    keep: _,
                    basis: _,
                    replacement: _,
                    settable: _,
                    merge: _,
                    reads_target: _,
                } = &**patch;
                [target.expressions(), [tree(Part::Body, fields), test(Part::OutcomeTest, replace_when)]]
                    .concat()
            }
            Self::Delete(delete) => {
                let Delete { target, protect: _, basis: _ } = &**delete;
                target.expressions().into()
            }
        }
    }
}

impl Once {
    /// `repeatWhen` is tested after all the steps, as a status is, so it can read those that come after its own.
    fn expressions(&self) -> [Option<Listed<'_>>; 5] {
        let Self {
            key,
            when,
            find,
            found,
            undo,
            repeat_when: _,
            is_idempotent: _,
            text: _,
            read: _,
            is_cleaned_up: _,
            depth: _,
            basis: _,
        } = self;
        let [find, undo] =
            [find, undo].map(|request| tree(Part::Body, request.as_ref().map(|request| &request.arguments)));
        [tree(Part::Name, key), test(Part::When, when), find, tree(Part::Body, found), undo]
    }
}

impl Target {
    fn expressions(&self) -> [Option<Listed<'_>>; 2] {
        let Self { place, name } = self;
        [place.expression(), tree(Part::Name, name)]
    }
}

impl Place {
    fn expression(&self) -> Option<Listed<'_>> {
        let Self { namespace, kind: _, reach: _ } = self;
        tree(Part::Namespace, namespace)
    }
}

impl Rule {
    /// Lists every expression that running this step evaluates, which for a child includes the rule's metadata.
    pub fn expressions_of<'a>(&'a self, step: &'a Step) -> impl Iterator<Item = Listed<'a>> {
        let is_child = matches!(step.action, StepKind::Child(_));
        step.expressions().chain(
            self.metadata().filter(move |_| is_child).map(|map| (Part::Metadata, Expression::Tree(map))),
        )
    }

    /// Lists the labels and annotations that go into every child.
    pub fn metadata(&self) -> impl Iterator<Item = &Tree> {
        let kept =
            self.take_over.iter().flat_map(|take_over| take_over.labels.iter().chain([&take_over.selector]));
        self.labels.iter().chain(&self.annotations).chain(kept)
    }

    /// Lists the paths that are read by those parts of a step that `wanted` accepts.
    pub fn reads_of<'a>(
        &'a self,
        step: &'a Step,
        wanted: fn(Part) -> bool,
    ) -> impl Iterator<Item = &'a Path> {
        self.expressions_of(step)
            .filter(move |(part, _)| wanted(*part))
            .flat_map(|(_, expression)| expression.reads())
    }
}
