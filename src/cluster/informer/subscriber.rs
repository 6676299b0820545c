//! Which parents a rule wants cached, and who hears of them.

use std::cell::OnceCell;
use std::sync::{Arc, Weak};

use serde_json::Value;

use super::EventHandler;
use crate::cluster::header::{Header, parse};
use crate::expr::{Root, Segment};
use crate::object::{Object, Selector, hash_of, tracking};
use crate::plan;
use crate::rule::Rule;

/// A Bloom filter of a parent's finalizers and label values. With many rules on one kind, it spares each rule unpacking the
/// parents of all the others.
#[derive(Clone, Copy, Default)]
pub struct Signature(u32);

impl Signature {
    pub fn of<'w>(words: impl IntoIterator<Item = &'w str>) -> Self {
        let bits = |hash: u64| (0..3).fold(0, |bits, at| bits | 1 << ((hash >> (at * 5)) % 32));
        Self(words.into_iter().fold(0, |all, word| all | bits(hash_of(word))))
    }

    fn has(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

pub struct Subscriber {
    /// The rule's names, former ones included.
    pub names: Vec<String>,
    finalizers: Vec<String>,
    selector: Selector,
    /// A parent that it wants has at least one of these in its own signature.
    signatures: Vec<Signature>,
    /// This is a rule that has `parent.when`, and a hash of all that goes into that test.
    test: Option<(Arc<Rule>, u64)>,
    handler: Weak<dyn EventHandler>,
}

/// An object that is parsed whole only if a test must read it, and then once for all subscribers.
pub struct Candidate<'a> {
    header: &'a Header<'a>,
    json: &'a [u8],
    parsed: OnceCell<Option<Arc<Object>>>,
}

impl<'a> Candidate<'a> {
    pub fn new(header: &'a Header<'a>, json: &'a [u8]) -> Self {
        Self { header, json, parsed: OnceCell::new() }
    }
}

impl Subscriber {
    pub fn new(names: Vec<String>, selector: Selector, handler: Weak<dyn EventHandler>) -> Self {
        let finalizers: Vec<String> = names.iter().map(|name| tracking::finalizer(name)).collect();
        let marks = names.iter().chain(&finalizers).map(|word| Signature::of([word.as_str()]));
        let signatures = marks.chain([Signature::of(selector.required_values())]).collect();
        Self { names, finalizers, signatures, selector, test: None, handler }
    }

    pub fn to_children(rule: &Rule, handler: Weak<dyn EventHandler>) -> Self {
        Self::new(rule.names().map(Into::into).collect(), Selector::default(), handler)
    }

    pub fn to_parents(rule: &Arc<Rule>, handler: Weak<dyn EventHandler>) -> Self {
        let parent = &rule.parent;
        let test = parent.when.as_ref().map(|when| {
            let params = when.reads().iter().filter(|path| path.root == Root::Params);
            let params = params.map(|path| match path.segments.first() {
                Some(Segment::Key(name)) => &rule.params[name],
                _ => &rule.params,
            });
            let schema = parent.definition.as_ref().map(|definition| &definition.schema);
            let finalizer = parent.cleans_up_on_unmatch.then(|| rule.finalizer_name());
            (rule.clone(), hash_of((when.text(), params.collect::<Vec<&Value>>(), schema, finalizer)))
        });
        Self { test, ..Self::new(rule.names().map(Into::into).collect(), parent.selector.clone(), handler) }
    }

    pub fn may_want(&self, parent: Signature) -> bool {
        self.signatures.iter().any(|own| parent.has(*own))
    }

    pub fn wants(&self, Candidate { header, json, parsed }: &Candidate) -> bool {
        // What cannot be parsed is kept, so that a pass says so.
        let passes = |(rule, _): &(Arc<Rule>, u64)| {
            let parent = parsed.get_or_init(|| parse(&rule.parent.kind, json).ok());
            parent.as_ref().is_none_or(|parent| plan::may_concern(rule, parent))
        };
        self.finalizers.iter().any(|name| header.has_finalizer(name))
            || header.label(tracking::HELD).is_some_and(|rule| self.is_named(rule))
            || self.selector.matches(|key| header.label(key)) && self.test.as_ref().is_none_or(passes)
    }

    pub fn is_named(&self, rule: &str) -> bool {
        self.names.iter().any(|name| name == rule)
    }

    /// Whether it wants all that the other does, whatever the objects are.
    pub fn covers(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|each| each.test.as_ref().map(|(_, hash)| *hash));
        self.selector.is_empty() && ours.is_none()
            || self.names == other.names
                && self.selector == other.selector
                && (ours.is_none() || ours == theirs)
    }

    /// The versions of a rule share a handler during a roll-out, and may want different parents.
    pub fn shares_handler(&self, other: &Self) -> bool {
        self.handler.ptr_eq(&other.handler)
    }

    pub fn tell(&self, tell: impl FnOnce(&dyn EventHandler)) {
        if let Some(handler) = self.handler.upgrade() {
            tell(&*handler);
        }
    }
}
