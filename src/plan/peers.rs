//! The rules that run beside a rule, itself included, as far as they could destroy something for its children or targets,
//! or convert those between versions.

use std::sync::Arc;

use super::parent::{Eligibility, eligibility};
use crate::object::{Kind, Object, hash_of};
use crate::rule::define::conversion::Converter;
use crate::rule::{Rule, Step};

#[derive(Clone, Default)]
pub struct Peers {
    rules: Arc<[Arc<Rule>]>,
    /// These define a kind in several versions. They count whether or not they can destroy anything.
    converting: Arc<[Arc<Rule>]>,
}

impl Peers {
    pub fn new<'r>(rules: impl IntoIterator<Item = &'r Arc<Rule>>) -> Self {
        let mut rules: Vec<_> = rules.into_iter().collect();
        rules.sort_by(|one, other| one.version.cmp(&other.version));
        rules.dedup_by(|one, other| one.version == other.version);
        let those =
            |test: fn(&Rule) -> bool| rules.iter().copied().filter(|rule| test(rule)).cloned().collect();
        Self { rules: those(Rule::can_destroy), converting: those(|rule| rule.converter().is_some()) }
    }

    /// Says whether that has changed anything.
    pub fn replace_with(&mut self, other: Self) -> bool {
        let versions = |peers: &Self| -> Vec<_> {
            peers.rules.iter().chain(&*peers.converting).map(|rule| rule.version.clone()).collect()
        };
        let is_same = versions(self) == versions(&other);
        *self = other;
        !is_same
    }

    /// Keeps only those whose parents this rule can write or delete. Any rule may have a patch to take off its own.
    pub fn below(&self, rule: &Rule) -> Self {
        let written = rule.steps.iter().filter(|step| !step.section.is_lazy()).filter_map(Step::kind);
        let cleaned =
            rule.finalizer.iter().flat_map(|finalizer| &finalizer.delete).map(|lookup| &lookup.place.kind);
        let mut rules: Vec<_> = written
            .chain(cleaned)
            .chain([&rule.parent.kind])
            .flat_map(|kind| self.with_parents_of(kind))
            .cloned()
            .collect();
        rules.sort_by_key(Arc::as_ptr);
        rules.dedup_by_key(|rule| Arc::as_ptr(rule));
        Self { rules: rules.into(), converting: self.converting.clone() }
    }

    /// Keeps only those whose parents are children of one of these rules.
    pub fn below_any(&self, rules: &[Arc<Rule>]) -> Self {
        let children = rules.iter().flat_map(|rule| rule.children());
        Self::new(children.flat_map(|(_, child)| self.with_parents_of(&child.place.kind)))
    }

    pub fn with_parents_of<'a>(&'a self, kind: &Kind) -> impl Iterator<Item = &'a Arc<Rule>> + use<'a> {
        let kind = kind.clone();
        self.rules.iter().filter(move |rule| rule.parent.kind.is(kind.group(), kind.name()))
    }

    /// Lists the converters that any version of a rule has for this kind.
    pub fn converters<'a>(&'a self, kind: &'a Kind) -> impl Iterator<Item = &'a Arc<Converter>> {
        let definers = self.converting.iter().filter(|rule| rule.parent.kind.is(kind.group(), kind.name()));
        definers.filter_map(|rule| rule.converter())
    }

    pub fn have_parents_of(&self, kind: &Kind) -> bool {
        self.with_parents_of(kind).next().is_some()
    }

    pub fn has(&self, name: &str) -> bool {
        self.rules.iter().any(|rule| rule.is_named(name))
    }

    /// Lists the rules that have this object as a parent.
    pub fn of<'a>(&'a self, object: &'a Object) -> impl Iterator<Item = &'a Arc<Rule>> {
        self.with_parents_of(&object.kind()).filter(|rule| eligibility(rule, object) != Eligibility::Ignored)
    }

    /// Changes when another object could count as a parent. It is never stored.
    pub fn fingerprint(&self) -> u64 {
        let matching = |rule: &Arc<Rule>| {
            let test = rule.parent.when.as_ref().map(|when| (when.text(), &rule.params));
            hash_of((&rule.parent.kind, &rule.parent.selector, test, rule.orders().next().is_some()))
        };
        hash_of(self.rules.iter().map(matching).collect::<std::collections::BTreeSet<_>>())
    }
}
