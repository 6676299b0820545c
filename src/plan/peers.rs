//! The rules that run beside a rule, itself included, as far as they could destroy something for its children or targets,
//! or convert those between versions.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use super::parent::{Eligibility, eligibility};
use crate::object::{Kind, Object, hash_of};
use crate::rule::define::conversion::Converter;
use crate::rule::{Rule, Step};

#[derive(Clone, Default)]
pub struct Peers {
    /// These are in the order of [`place`].
    rules: Arc<[Arc<Rule>]>,
    fingerprint: Arc<OnceLock<u64>>,
    /// These define a kind in several versions. They count whether or not they can destroy anything.
    converting: Arc<[Arc<Rule>]>,
}

fn place(rule: &Rule) -> (&str, &str) {
    (rule.parent.kind.name(), &rule.version)
}

impl Peers {
    pub fn new<'r>(rules: impl IntoIterator<Item = &'r Arc<Rule>>) -> Self {
        let mut rules: Vec<_> = rules.into_iter().collect();
        rules.sort_by(|one, other| place(one).cmp(&place(other)));
        rules.dedup_by(|one, other| one.version == other.version);
        let those =
            |test: fn(&Rule) -> bool| rules.iter().copied().filter(|rule| test(rule)).cloned().collect();
        let converting = those(|rule| rule.converter().is_some());
        Self { rules: those(Rule::can_destroy), converting, fingerprint: Arc::default() }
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
        let kinds = BTreeSet::from_iter(
            written.chain(cleaned).chain([&rule.parent.kind]).map(|kind| (kind.name(), kind.group())),
        );
        let names = BTreeSet::from_iter(kinds.iter().map(|(name, _)| name));
        let is_wanted =
            |rule: &&Arc<Rule>| kinds.contains(&(rule.parent.kind.name(), rule.parent.kind.group()));
        let rules: Vec<_> =
            names.into_iter().flat_map(|name| self.with_kind_named(name)).filter(is_wanted).collect();
        // Many rules on one kind are all each other's peers, and can share one fingerprint.
        if rules.len() == self.rules.len() {
            return self.clone();
        }
        Self {
            rules: rules.into_iter().cloned().collect(),
            converting: self.converting.clone(),
            fingerprint: Arc::default(),
        }
    }

    fn with_kind_named(&self, name: &str) -> &[Arc<Rule>] {
        let [start, end] = [Ordering::is_lt, Ordering::is_le]
            .map(|is_before| self.rules.partition_point(|rule| is_before(place(rule).0.cmp(name))));
        &self.rules[start..end]
    }

    /// Keeps only those whose parents are children of one of these rules.
    pub fn below_any(&self, rules: &[Arc<Rule>]) -> Self {
        let kinds = BTreeSet::from_iter(
            rules.iter().flat_map(|rule| rule.children()).map(|(_, child)| &child.place.kind),
        );
        Self::new(kinds.into_iter().flat_map(|kind| self.with_parents_of(kind)))
    }

    pub fn with_parents_of<'a>(&'a self, kind: &Kind) -> impl Iterator<Item = &'a Arc<Rule>> + use<'a> {
        let kind = kind.clone();
        self.with_kind_named(kind.name())
            .iter()
            .filter(move |rule| rule.parent.kind.is(kind.group(), kind.name()))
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
        *self.fingerprint.get_or_init(|| hash_of(self.rules.iter().map(matching).collect::<BTreeSet<_>>()))
    }
}
