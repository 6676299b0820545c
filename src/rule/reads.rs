//! Lists the paths that each part of a rule reads.

use super::{ConditionCase, Rule, Step};
use crate::expr::{Path, Pitfalls, Query, Root, Test, Tree};

#[derive(Default)]
pub struct Reads<'a> {
    pub paths: Vec<&'a Path>,
    pub pitfalls: Vec<&'a Pitfalls>,
}

impl<'a> Reads<'a> {
    fn add(&mut self, paths: &'a [Path], pitfalls: &'a Pitfalls) {
        self.paths.extend(paths);
        self.pitfalls.push(pitfalls);
    }

    fn trees(&mut self, trees: impl IntoIterator<Item = &'a Tree>) -> &mut Self {
        trees.into_iter().for_each(|tree| self.add(tree.reads(), tree.pitfalls()));
        self
    }

    fn tests(&mut self, tests: impl IntoIterator<Item = &'a Test>) -> &mut Self {
        tests.into_iter().for_each(|test| self.add(test.reads(), test.pitfalls()));
        self
    }

    pub fn queries(&mut self, queries: impl IntoIterator<Item = &'a Query>) -> &mut Self {
        queries.into_iter().for_each(|query| self.add(query.reads(), query.pitfalls()));
        self
    }
}

impl Rule {
    /// Returns every path that the rule reads.
    pub fn reads(&self) -> Vec<&Path> {
        let parts = self.cases().map(ConditionCase::all_reads).chain(self.steps.iter().map(Step::all_reads));
        [self.shared_reads()].into_iter().chain(parts).flat_map(|reads| reads.paths).collect()
    }

    /// Tells whether the status has something to say about the parent's deletion.
    pub fn reports_deletion(&self) -> bool {
        let fields = self.status.iter().flat_map(|status| status.fields.values()).flat_map(Tree::reads);
        fields
            .chain(self.cases().flat_map(|case| case.all_reads().paths))
            .any(|path| path.root == Root::Deleting)
    }

    /// Returns what is read outside the steps and the cases of conditions.
    pub fn shared_reads(&self) -> Reads<'_> {
        let mut reads = Reads::default();
        reads.trees(self.metadata()).tests(&self.parent.when).tests(&self.parent.pause_when);
        reads.trees(self.status.iter().flat_map(|status| status.fields.values()));
        reads.tests(self.pacing.iter().flat_map(|pacing| &pacing.healthy));
        reads.tests(self.once_calls().flat_map(|(.., once)| &once.repeat_when));
        for event in self.events.iter().flatten() {
            reads.tests(&event.when).trees([&event.reason]).trees(&event.message);
        }
        for finalizer in self.finalizer.iter() {
            reads.tests(&finalizer.hold_while).trees(&finalizer.message);
            for lookup in &finalizer.delete {
                reads.trees(&lookup.place.namespace).trees(&lookup.selector);
            }
        }
        reads
    }
}

impl ConditionCase {
    pub fn all_reads(&self) -> Reads<'_> {
        let mut reads = Reads::default();
        reads.queries(&self.from).tests(&self.when).trees(self.fields.values());
        reads
    }
}

impl Step {
    /// Returns every path that this step reads itself.
    pub fn reads(&self) -> Vec<&Path> {
        self.all_reads().paths
    }

    pub fn all_reads(&self) -> Reads<'_> {
        let mut reads = Reads::default();
        for (_, expression) in self.expressions().filter(|(part, _)| !self.repeats(*part)) {
            reads.add(expression.reads(), expression.pitfalls());
        }
        reads
    }
}
